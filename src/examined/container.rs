//! A container, examined from its host. Nothing is run in it, so it needs no shell and may be stopped.

use std::rc::Rc;

use anyhow::{Context, Result};

use super::engine::{self, Container};
use super::launch::Mapping;
use super::overlay::Overlay;
use super::{Target, TargetKind, Wanted, image};

impl Target {
    pub fn container(name: &str, wanted: &Wanted) -> Result<Self> {
        let (name, container) = engine::find(name)?;
        let name = &name;
        let open = |pid| Self::through_proc(TargetKind::Container, name, pid).ok();
        // The workload may end meanwhile.
        match container.pid.and_then(|first| open(Self::host().workload_of(first)).or_else(|| open(first))) {
            Some(mut target) => {
                target.launch = Some(container.launch);
                Ok(target)
            }
            None => Self::from_engine(name, container, wanted),
        }
    }

    /// Rebuilds the container's view from its files and settings: it is stopped, or `/proc` refuses.
    pub(super) fn from_engine(name: &str, container: Container, wanted: &Wanted) -> Result<Self> {
        let launch = container.launch;
        let files =
            engine::read_output(launch.engine, &["export", &container.id], |output| image::read_flat(output, wanted))
                .with_context(|| format!("cannot read the files of the container {name}"))?;
        let files = Self::bare(TargetKind::Container, name, files);
        let host = Self::host();
        let same_path = |path: &str| Mapping { host: path.to_owned(), inside: path.to_owned() };
        // The engine follows links on both sides before it mounts.
        let real = |mapping: &Mapping| Mapping {
            host: host.resolve(&mapping.host).map_or(mapping.host.clone(), |entry| entry.real),
            inside: files.resolve(&mapping.inside).map_or(files.in_real_directory(&mapping.inside), |entry| entry.real),
        };
        let mut volumes = vec![same_path("/sys"), same_path("/proc")];
        volumes.extend(launch.privileged.then(|| same_path("/dev")));
        volumes.extend(launch.volumes.iter().map(real));
        let devices = launch.devices.iter().map(real).collect();
        let remote_mounts: Vec<String> =
            volumes.iter().flat_map(|volume| host.remote_mounts_through(&volume.host, &volume.inside)).collect();

        let tree = Overlay::new(files.tree, volumes, devices, remote_mounts.clone());
        let mut target = Self { remote_mounts, ..Self::bare(TargetKind::Container, name, Box::new(tree)) };
        target.host = Some(Rc::new(host));
        target.start_as(&launch.user, &launch.group_add, &container.environment)?;
        if let Some(user) = &mut target.user {
            user.overrides_modes &= !container.drops_mode_override;
        }
        if container.working_directory.starts_with('/') {
            target.working_directory = container.working_directory;
        }
        target.launch = Some(launch);
        Ok(target)
    }
}
