//! Another process of this machine, seen through `/proc`.

use std::io;

use anyhow::{Result, bail};

use super::directory::Directory;
use super::{Target, TargetKind};
use crate::text;

pub(super) fn read_file(pid: u32, name: &str) -> io::Result<String> {
    std::fs::read(format!("/proc/{pid}/{name}")).map(|bytes| text::from_bytes(&bytes))
}

impl Target {
    /// Uses the process's root, environment, user and mounts. Nothing is copied into it.
    pub(super) fn through_proc(kind: TargetKind, name: &str, pid: u32) -> io::Result<Self> {
        let root = format!("/proc/{pid}/root");
        std::fs::read_dir(&root)?;
        let environment = read_file(pid, "environ")?;
        let mut target = Self::bare(kind, name, Box::new(Directory::new(&root)));
        target.pid = Some(pid);
        target.read_process();
        target.set_environment(environment.split('\0'));
        if let Ok(directory) = std::fs::read_link(format!("/proc/{pid}/cwd")).map(text::from_os)
            && target.is_directory(&directory)
        {
            target.working_directory = directory;
        }
        Ok(target)
    }

    pub fn process(pid: u32) -> Result<Self> {
        let Ok(cgroup) = read_file(pid, "cgroup").or_else(|_| read_file(pid, "status")) else {
            bail!("there is no process {pid}");
        };
        let container = super::engine::container_of_cgroup(&cgroup);
        match (Self::through_proc(TargetKind::Process, &pid.to_string(), pid), container) {
            (Ok(mut target), container) => {
                target.launch = container.map(|container| container.launch);
                Ok(target)
            }
            (Err(_), Some(container)) => Self::from_engine(&pid.to_string(), container),
            (Err(error), None) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("process {pid} belongs to another user; run cldoctor as that user or as root")
            }
            (Err(error), None) => bail!("cannot examine process {pid}, which has ended or is a kernel thread: {error}"),
        }
    }
}
