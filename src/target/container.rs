//! A container, examined from its host. Nothing is run in it, so it needs no shell and may be
//! stopped.

use std::rc::Rc;

use anyhow::{Context, Result};

use super::engine::{Container, Engines};
use super::ids::IdMaps;
use super::launch::{Launch, Mapping};
use super::mounts::Mount;
use super::overlay::{Additions, Overlay};
use super::user::Credentials;
use super::{Opening, Target, TargetKind, image};

/// Podman keeps these writable on a read-only root.
const PODMAN_SCRATCH: [&str; 3] = ["/tmp", "/var/tmp", "/run"];

fn tmpfs_mount(launch: &Launch, point: &str, options: &str) -> Mount {
    let has = |wanted: &str| options.split(',').any(|option| option == wanted);
    // Docker adds noexec by itself, and Podman does not.
    let noexec = has("noexec") || !launch.uses_podman() && !has("exec");
    Mount {
        read_only: has("ro"),
        noexec,
        ..Mount::of(point, "tmpfs")
    }
}

/// The empty file systems that the engine will mount.
fn scratch_mounts(launch: &Launch) -> Vec<Mount> {
    let mut mounts = vec![tmpfs_mount(launch, "/dev/shm", "noexec")];
    if launch.read_only && launch.uses_podman() {
        mounts.extend(PODMAN_SCRATCH.map(|point| tmpfs_mount(launch, point, "")));
    }
    mounts.extend(
        launch
            .tmpfs
            .iter()
            .map(|(point, options)| tmpfs_mount(launch, point, options)),
    );
    mounts
}

/// The engine follows links on both sides before it mounts.
fn real_mapping(host: &Rc<Target>, files: &Target, mapping: &Mapping) -> Mapping {
    Mapping {
        host: host.real(&mapping.host).unwrap_or(mapping.host.clone()),
        inside: files
            .real(&mapping.inside)
            .unwrap_or(files.in_real_directory(&mapping.inside)),
        read_only: mapping.read_only,
    }
}

impl Target {
    pub fn container(name: &str, opening: &Opening) -> Result<Self> {
        let engines = Engines::new(opening.timeout);
        let (name, container) = engines.find(name)?;
        let open = |pid| Self::through_proc(TargetKind::Container, &name, pid).ok();
        // The workload may end meanwhile.
        match container
            .launch
            .pid
            .and_then(|first| open(Self::host().workload_of(first)).or_else(|| open(first)))
        {
            Some(target) => Ok(Self {
                launch: Some(container.launch),
                ..target
            }),
            None => {
                let last_run = engines.last_run(&container);
                let mut target = Self::from_engine(&name, container, &engines, opening)?;
                target.origin.last_run = last_run;
                Ok(target)
            }
        }
    }

    /// For a container that is stopped, or whose files `/proc` refuses.
    pub(super) fn from_engine(
        name: &str,
        container: Container,
        engines: &Engines,
        opening: &Opening,
    ) -> Result<Self> {
        let files = engines.export(&container, |output| {
            image::read_flat(output, &opening.wanted)
        });
        let files =
            files.with_context(|| format!("cannot read the files of the container {name}"))?;
        Self::as_launched(
            &Self::bare(TargetKind::Container, name, files),
            container,
            Rc::new(Self::host()),
        )
    }

    /// Puts a container's view together from its files and settings.
    pub(super) fn as_launched(files: &Self, container: Container, host: Rc<Self>) -> Result<Self> {
        let launch = container.launch;

        let shared = ["/sys", "/proc"].into_iter().chain(if launch.privileged {
            Some("/dev")
        } else {
            None
        });
        let volumes: Vec<Mapping> = shared
            .map(|path| Mapping::new(path, path))
            .chain(
                launch
                    .volumes
                    .iter()
                    .map(|mapping| real_mapping(&host, files, mapping)),
            )
            .collect();
        let remote_mounts: Vec<String> = volumes
            .iter()
            .flat_map(|volume| host.remote_mounts_through(&volume.host, &volume.inside))
            .collect();

        let scratch = scratch_mounts(&launch);
        let mut mounts = vec![
            Mount {
                read_only: launch.read_only,
                ..Mount::of("/", "overlay")
            },
            Mount::of("/dev", "tmpfs"),
        ];
        mounts.extend(
            scratch.iter().cloned().chain(
                launch
                    .new_volumes
                    .iter()
                    .map(|point| Mount::of(point, "volume")),
            ),
        );
        for volume in &volumes {
            // A volume that is not there yet will be writable.
            let on_host = host.mount_of(&volume.host).cloned().unwrap_or_default();
            mounts.push(Mount {
                point: volume.inside.clone(),
                read_only: volume.read_only || on_host.read_only,
                ..on_host
            });
        }

        // Anyone may read who a process is, even where its files are closed.
        let of_process = |file: &str| host.text(&format!("/proc/{}/{file}", launch.pid?));
        let ids = if launch.pid.is_some() {
            IdMaps::of_process(of_process)
        } else {
            container.ids
        };
        let running_user =
            of_process("status").and_then(|status| Credentials::from_status(&status));
        let additions = Additions {
            devices: launch
                .devices
                .iter()
                .map(|mapping| real_mapping(&host, files, mapping))
                .collect(),
            volumes,
            files: Vec::from_iter(
                container
                    .files
                    .into_iter()
                    .map(|(file, content)| (files.in_real_directory(&file), content)),
            ),
            empty: scratch.into_iter().map(|mount| mount.point).collect(),
            remote_mounts: remote_mounts.clone(),
            ids: ids.clone(),
        };
        let tree = Box::new(Overlay::new(
            Rc::clone(&files.tree),
            Rc::clone(&host.tree),
            additions,
        ));
        let mut target = Self {
            remote_mounts,
            mounts,
            ids,
            ..Self::bare(TargetKind::Container, &files.name, tree)
        };
        target.start_as(&launch.user, &launch.group_add, &container.environment)?;
        if let Some(user) = &mut target.user {
            user.overrides_modes &= !container.drops_mode_override;
            if launch.keeps_groups()
                && let Some(owner) = &host.user
            {
                user.groups.clone_from(&owner.groups);
            }
        }
        if container.working_directory.starts_with('/') {
            target.working_directory = container.working_directory;
        }
        Ok(Self {
            user: running_user.or(target.user),
            host: Some(host),
            launch: Some(launch),
            ..target
        })
    }
}
