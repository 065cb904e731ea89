//! Another process of this machine, seen through `/proc`. Nothing is copied into it or run there.

use std::io;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::directory::Directory;
use super::{Engines, Opening, Target, TargetKind};
use crate::tree::Tree;

impl Target {
    /// A process of `host` that sees `files`. Its environment, user and mounts are those in the
    /// host's `/proc`.
    pub fn guest(host: Self, kind: TargetKind, name: &str, pid: u32, files: Box<dyn Tree>) -> Self {
        let directory = host.link(&format!("/proc/{pid}/cwd"));
        let mut target = Self {
            pid: Some(pid),
            host: Some(Rc::new(host)),
            ..Self::bare(kind, name, files)
        };
        target.read_process();
        target.set_environment(
            target
                .process_file("environ")
                .unwrap_or_default()
                .split('\0'),
        );
        if let Some(directory) = directory.filter(|directory| target.is_directory(directory)) {
            target.working_directory = directory;
        }
        target
    }

    pub(super) fn through_proc(kind: TargetKind, name: &str, pid: u32) -> io::Result<Self> {
        let root = format!("/proc/{pid}/root");
        std::fs::read_dir(&root)?;
        std::fs::File::open(format!("/proc/{pid}/environ"))?;
        Ok(Self::guest(
            Self::host(),
            kind,
            name,
            pid,
            Box::new(Directory::new(&root)),
        ))
    }

    pub fn process(pid: u32, opening: &Opening) -> Result<Self> {
        let host = Self::host();
        let Some(cgroup) = ["cgroup", "status"]
            .iter()
            .find_map(|file| host.text(&format!("/proc/{pid}/{file}")))
        else {
            bail!("there is no process {pid}");
        };
        let engines = Engines::new(opening.timeout);
        let container = engines.container_of_cgroup(&cgroup);
        match (
            Self::through_proc(TargetKind::Process, &pid.to_string(), pid),
            container,
        ) {
            (Ok(mut target), container) => {
                target.launch = container.map(|container| container.launch);
                Ok(target)
            }
            (Err(_), Some(container)) => {
                Self::from_engine(&pid.to_string(), container, &engines, opening)
            }
            (Err(error), None) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("process {pid} belongs to another user; run cldoctor as that user or as root")
            }
            (Err(error), None) => bail!(
                "cannot examine process {pid}, which has ended or is a kernel thread: {error}"
            ),
        }
    }
}
