//! Another process of this machine, seen through `/proc`.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};

use anyhow::{Result, bail};

use super::directory::Directory;
use super::{Target, TargetKind};
use crate::text;

/// The mounts of a large container host take a few MiB.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub(super) fn read_file(pid: impl Display, name: &str) -> io::Result<String> {
    // These files claim to be empty, so `fs::read` would start with many small reads.
    let mut bytes = Vec::with_capacity(4096);
    File::open(format!("/proc/{pid}/{name}"))?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(text::from_vec(bytes))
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
