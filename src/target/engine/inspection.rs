//! What `inspect` says of a container, turned into the settings that decide what it can open.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::created::Flags;
use super::{Daemon, SERVICE_LABEL};
use crate::target::Target;
use crate::target::ids::{IdMap, IdMaps};
use crate::target::launch::{Engine, KEEP_GROUPS, KEEP_GROUPS_ANNOTATION, Launch, Mapping};
use crate::target::user::Accounts;

pub struct Container {
    pub id: String,
    pub environment: Vec<String>,
    pub working_directory: String,
    /// Files that Compose writes into it.
    pub files: Vec<(String, Vec<u8>)>,
    /// The time of its last start, if it has run and has stopped.
    pub started_at: Option<String>,
    pub was_out_of_memory: bool,
    pub drops_mode_override: bool,
    /// Those of its user namespace, if it gets one.
    pub ids: Option<IdMaps>,
    pub launch: Launch,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Inspection {
    id: String,
    image: String,
    state: State,
    config: Config,
    host_config: HostConfig,
    mounts: Option<Vec<MountPoint>>,
    /// Only Podman's own command shows it.
    #[serde(rename = "OCIRuntime")]
    pub(in crate::target) oci_runtime: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct State {
    running: bool,
    pid: u32,
    exit_code: i32,
    status: String,
    started_at: String,
    #[serde(rename = "OOMKilled")]
    oom_killed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    user: String,
    env: Option<Vec<String>>,
    image: String,
    working_dir: String,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    create_command: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    privileged: bool,
    readonly_rootfs: bool,
    runtime: String,
    userns_mode: String,
    #[serde(rename = "IDMappings")]
    id_mappings: IdMappings,
    annotations: Option<BTreeMap<String, String>>,
    tmpfs: Option<BTreeMap<String, String>>,
    group_add: Option<Vec<String>>,
    cap_drop: Option<Vec<String>>,
    cap_add: Option<Vec<String>>,
    devices: Option<Vec<Device>>,
    device_cgroup_rules: Option<Vec<String>>,
    device_requests: Option<Vec<DeviceRequest>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct IdMappings {
    uid_map: Option<Vec<String>>,
    gid_map: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Device {
    path_on_host: String,
    path_in_container: String,
    cgroup_permissions: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeviceRequest {
    driver: String,
    #[serde(rename = "DeviceIDs")]
    device_ids: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct MountPoint {
    #[serde(rename = "Type")]
    kind: String,
    source: String,
    destination: String,
    mode: String,
    #[serde(rename = "RW")]
    is_writable: Option<bool>,
}

fn names_container(host: &Target, pid: u32, id: &str, file: &str) -> bool {
    host.text(&format!("/proc/{pid}/{file}"))
        .is_some_and(|content| content.contains(id))
}

/// An engine on another machine, or outside this container, gives a number that means nothing here.
fn runs_here(host: &Target, pid: u32, id: &str) -> bool {
    ["cgroup", "mountinfo"]
        .iter()
        .any(|file| names_container(host, pid, id, file))
}

fn names_override(list: &Option<Vec<String>>) -> bool {
    list.iter().flatten().any(|name| {
        matches!(
            name.to_uppercase().trim_start_matches("CAP_"),
            "ALL" | "DAC_OVERRIDE"
        )
    })
}

impl Inspection {
    /// Through its socket, Podman calls every runtime `oci`.
    fn is_podman(&self) -> bool {
        self.oci_runtime.is_some() || self.host_config.runtime == "oci"
    }

    fn ids(&self, launch: &Launch, daemon: Option<&Daemon>, host: &Target) -> Option<IdMaps> {
        let IdMappings { uid_map, gid_map } = &self.host_config.id_mappings;
        let own = uid_map.as_ref().zip(gid_map.as_ref());
        let own = own.map(|(users, groups)| IdMaps {
            users: IdMap::parse(users),
            groups: IdMap::parse(groups),
        });
        if launch.rootless {
            let owner = host.user.as_ref()?;
            let accounts = Accounts::read(host);
            let engines = IdMaps::rootless(
                host,
                accounts.user(owner.uid).map_or("", |account| &account.name),
                owner,
            );
            return Some(own.map_or(engines.clone(), |own| own.within(&engines)));
        }
        if self.host_config.userns_mode == "host" {
            None
        } else {
            own.or_else(|| daemon?.remapping())
        }
    }

    fn add_devices(&self, launch: &mut Launch, host: &Target) {
        let config = &self.config;
        let settings = &self.host_config;
        launch
            .cgroup_rules
            .extend(settings.device_cgroup_rules.iter().flatten().cloned());
        launch.injects_devices = settings.runtime == "nvidia";
        for request in settings.device_requests.iter().flatten() {
            launch.injects_devices = true;
            if request.driver == "cdi" {
                launch
                    .cdi_devices
                    .extend(request.device_ids.iter().flatten().cloned());
            }
        }
        let flags = Flags::of(
            config.create_command.as_deref().unwrap_or_default(),
            &config.image,
            &self.image,
        );
        launch.hides_rules = self.is_podman() && flags.is_none();
        if let Some(flags) = flags {
            launch
                .cgroup_rules
                .extend(flags.values("--device-cgroup-rule"));
            launch.injects_devices |= !flags.values("--gpus").is_empty();
            for device in flags.values("--device").iter() {
                launch.add_device(device, host);
            }
        }
        // Podman also takes devices from a pod and from containers.conf.
        for Device {
            path_on_host,
            path_in_container,
            cgroup_permissions,
        } in settings.devices.iter().flatten()
        {
            launch.add_device(
                &format!("{path_on_host}:{path_in_container}:{cgroup_permissions}"),
                host,
            );
        }
    }

    fn add_mounts(&self, launch: &mut Launch) {
        launch.tmpfs = self.host_config.tmpfs.clone().unwrap_or_default();
        for MountPoint {
            kind,
            source,
            destination,
            mode,
            is_writable,
        } in self.mounts.iter().flatten()
        {
            if kind == "tmpfs" {
                launch
                    .tmpfs
                    .entry(destination.clone())
                    .or_insert(mode.clone());
            } else if source.starts_with('/') {
                let read_only = *is_writable == Some(false);
                launch.volumes.push(Mapping {
                    read_only,
                    ..Mapping::new(source, destination)
                });
            } else if kind == "volume" {
                launch.new_volumes.push(destination.clone());
            }
        }
    }

    /// `daemon` is what Docker's command says of its server.
    pub fn into_container(
        self,
        engine: Engine,
        daemon: Option<&Daemon>,
        host: &Target,
    ) -> Container {
        let config = &self.config;
        let settings = &self.host_config;
        let is_own_podman = self.oci_runtime.is_some() && !nix::unistd::geteuid().is_root();
        let mut launch = Launch {
            engine,
            is_podman: self.is_podman(),
            image: config.image.clone(),
            running: self.state.running,
            pid: Some(self.state.pid)
                .filter(|pid| self.state.running && runs_here(host, *pid, &self.id)),
            exit_code: if !self.state.running {
                Some(self.state.exit_code)
            } else {
                None
            },
            rootless: is_own_podman || daemon.is_some_and(Daemon::is_rootless),
            privileged: settings.privileged,
            read_only: settings.readonly_rootfs,
            user: config.user.clone(),
            group_add: settings.group_add.clone().unwrap_or_default(),
            compose_service: config
                .labels
                .as_ref()
                .and_then(|labels| labels.get(SERVICE_LABEL).cloned()),
            ..Launch::default()
        };
        if config
            .annotations
            .iter()
            .chain(&settings.annotations)
            .any(|all| all.contains_key(KEEP_GROUPS_ANNOTATION))
        {
            launch.group_add.push(KEEP_GROUPS.to_owned());
        }
        self.add_devices(&mut launch, host);
        self.add_mounts(&mut launch);

        Container {
            ids: self.ids(&launch, daemon, host),
            drops_mode_override: names_override(&settings.cap_drop)
                && !names_override(&settings.cap_add)
                && !launch.privileged,
            started_at: Some(self.state.started_at)
                .filter(|_| ["exited", "stopped", "restarting"].contains(&&*self.state.status)),
            was_out_of_memory: self.state.oom_killed,
            id: self.id,
            files: Vec::new(),
            environment: self.config.env.unwrap_or_default(),
            working_directory: self.config.working_dir,
            launch,
        }
    }
}
