//! What the process is shut into: a container or service, a user namespace, a device cgroup. The same fault needs
//! another fix in each of these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::nodes::Nodes;
use super::service::{self, Service, Unit};
use crate::examined::ids::IdMap;
use crate::examined::launch::Launch;
use crate::examined::user::{Credentials, Ownership, READ, UNMAPPED_ID, WRITE};
use crate::examined::{Access, Target};
use crate::tree::DeviceNumber;

const MAX_RULES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Runtime {
    Docker,
    Podman,
    Kubernetes,
    Lxc,
    Balena,
    Flatpak,
    Snap,
    Systemd,
    /// A container whose engine is unknown.
    Other,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "Docker",
            Self::Podman => "Podman",
            Self::Kubernetes => "Kubernetes",
            Self::Lxc => "LXC",
            Self::Balena => "balena",
            Self::Flatpak => "Flatpak",
            Self::Snap => "Snap",
            Self::Systemd => "a systemd service",
            Self::Other => "a container",
        }
    }

    /// Its files come from an image, so a change to them is lost with the container.
    pub fn uses_dockerfile(self) -> bool {
        matches!(self, Self::Docker | Self::Podman | Self::Kubernetes | Self::Balena | Self::Other)
    }

    /// The kernel, its modules and udev belong to a host outside the target's files.
    pub fn has_host(self) -> bool {
        self != Self::Systemd
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "version", rename_all = "kebab-case")]
pub enum DeviceCgroup {
    #[default]
    Unknown,
    /// The lines of `devices.list`, if it could be read.
    V1 { file: String, rules: Vec<String> },
    /// The rules are an eBPF program, which no file shows.
    V2,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Confinement {
    pub runtime: Option<Runtime>,
    /// The unit, Flatpak application or snap.
    pub name: Option<String>,
    /// The unit's lines that limit devices, in a report that has no `service`.
    pub unit_settings: Vec<String>,
    #[serde(skip_serializing_if = "Service::is_empty")]
    pub service: Service,
    /// Its `/dev` is the host's own, mounted in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_dev: bool,
    pub user_namespace: bool,
    /// As `(first, count)`: the user and group ids that the namespace maps, as `stat` shows them.
    pub mapped_users: Vec<(u32, u32)>,
    pub mapped_groups: Vec<(u32, u32)>,
    pub cgroup: DeviceCgroup,
    /// The SELinux context or AppArmor profile.
    pub security_label: Option<String>,
}

impl Confinement {
    pub fn gather(target: &Target) -> Self {
        if target.kind.is_archive() {
            return Self::default();
        }
        let cgroups = target.process_file("cgroup").unwrap_or_default();
        let (runtime, name) = recognise(target, &cgroups);
        // From outside the namespace, `stat` shows the outer ids.
        let ranges = |map: &IdMap| {
            Vec::from_iter(map.0.iter().map(|it| (if target.kind.is_guest() { it.outer } else { it.inner }, it.count)))
        };
        // Another process's cgroup and unit are found through this machine's own files.
        let outside = target.pid.and(target.guests_host()).unwrap_or(target);
        // With no security module, reading this is an error.
        let label = target.as_hint(|| target.process_file("attr/current"));
        let label = label.map(|label| label.trim_end_matches(['\0', '\n']).to_owned());
        Self {
            runtime,
            unit_settings: Vec::new(),
            service: if runtime == Some(Runtime::Systemd) {
                Service::gather(outside, &cgroups)
            } else {
                Service::default()
            },
            shares_dev: runtime.is_some()
                && target.mount_of("/dev").is_some_and(|mount| mount.file_system == "devtmpfs"),
            name,
            user_namespace: target.ids.is_some(),
            mapped_groups: target.ids.iter().flat_map(|ids| ranges(&ids.groups)).collect(),
            mapped_users: target.ids.iter().flat_map(|ids| ranges(&ids.users)).collect(),
            cgroup: device_cgroup(outside, &cgroups, target.pid.is_none()),
            security_label: label.filter(|label| !["", "unconfined", "kernel"].contains(&label.as_str())),
        }
    }

    /// A login has no service, but the slices above it can limit devices too. They are read once the kernel refuses.
    pub fn follow_up(&mut self, target: &Target, nodes: &Nodes) {
        let mut files = nodes.found.iter().flat_map(|node| &node.file);
        if self.runtime.is_none() && files.any(|file| target.pid.is_some() || file.access == Some(Access::NotPermitted))
        {
            let cgroups = target.process_file("cgroup").unwrap_or_default();
            self.service = Service::gather(target.guests_host().unwrap_or(target), &cgroups);
        }
    }

    /// The units whose settings refuse a node.
    pub fn denying(&self, node: &str, number: Option<DeviceNumber>) -> Vec<Unit> {
        let own =
            Unit { name: self.name.clone().unwrap_or_default(), settings: self.unit_settings.clone(), pending: None };
        self.service
            .units
            .iter()
            .cloned()
            .chain([own])
            .filter(|unit| self.service.denies(&unit.settings, node, number))
            .collect()
    }

    /// Root of a user namespace has no power over a file whose owner it does not map.
    pub fn mode_allows(&self, user: &Credentials, node: &Ownership) -> bool {
        let overrides_modes = user.overrides_modes && self.maps_user(node.uid) && self.maps_group(node.gid);
        Credentials { overrides_modes, ..user.clone() }.may(READ | WRITE, node)
    }

    fn maps_user(&self, uid: u32) -> bool {
        self.maps(&self.mapped_users, uid)
    }

    pub fn maps_group(&self, gid: u32) -> bool {
        self.maps(&self.mapped_groups, gid)
    }

    fn maps(&self, ranges: &[(u32, u32)], id: u32) -> bool {
        let in_range = |(first, count): &(u32, u32)| id.checked_sub(*first).is_some_and(|offset| offset < *count);
        !self.user_namespace || id != UNMAPPED_ID && (ranges.is_empty() || ranges.iter().any(in_range))
    }
}

/// The more specific signs come first: balena and Kubernetes also look like Docker.
fn recognise(target: &Target, cgroups: &str) -> (Option<Runtime>, Option<String>) {
    let variable = |name: &str| target.variable(name).map(str::to_owned);
    let manager = variable("container")
        .or_else(|| target.value("/run/systemd/container"))
        .or_else(|| target.value("/run/host/container-manager"));
    let manager = manager.or_else(|| {
        let of_init = target.as_hint(|| target.text("/proc/1/environ"))?;
        Some(of_init.split('\0').find_map(|pair| pair.strip_prefix("container="))?.to_owned())
    });
    let manager = manager.unwrap_or_default();
    let is_podman = target.launch.as_ref().is_some_and(Launch::uses_podman);
    if let Some(info) = target.text("/.flatpak-info").or_else(|| variable("FLATPAK_ID").map(|_| String::new())) {
        let named = info.lines().find_map(|line| line.strip_prefix("name=")).map(str::to_owned);
        return (Some(Runtime::Flatpak), variable("FLATPAK_ID").or(named));
    }
    if variable("SNAP").is_some() && variable("SNAP_NAME").is_some() {
        return (Some(Runtime::Snap), variable("SNAP_NAME"));
    }
    let has_pod_mount = target.mounts.iter().any(|mount| mount.root.contains("/kubelet/pods/"));
    let has_docker_mark = target.exists("/.dockerenv") && !boots_from_disk(target);
    let signs = [
        (Runtime::Balena, variable("BALENA").or(variable("BALENA_APP_ID")).is_some()),
        (
            Runtime::Kubernetes,
            variable("KUBERNETES_SERVICE_HOST").is_some() || cgroups.contains("kubepods") || has_pod_mount,
        ),
        (Runtime::Podman, is_podman || manager == "podman" || target.exists("/run/.containerenv")),
        (Runtime::Lxc, manager.starts_with("lxc") || cgroups.contains("/lxc.payload")),
        (Runtime::Docker, target.launch.is_some() || manager == "docker" || has_docker_mark),
        (Runtime::Other, !manager.is_empty() && manager != "wsl"),
    ];
    match signs.into_iter().find(|(_, is_shown)| *is_shown) {
        Some((runtime, _)) => (Some(runtime), None),
        None => service::name(cgroups).map_or((None, None), |unit| (Some(Runtime::Systemd), Some(unit))),
    }
}

/// A root file system that was exported from a container keeps `/.dockerenv`. A real container
/// has no whole disk as its root, and has `/etc/hostname` mounted in.
fn boots_from_disk(target: &Target) -> bool {
    const DISK_FILE_SYSTEMS: [&str; 7] = ["ext2", "ext3", "ext4", "f2fs", "squashfs", "ubifs", "erofs"];
    let root =
        target.mount_of("/").filter(|root| root.root == "/" && DISK_FILE_SYSTEMS.contains(&root.file_system.as_str()));
    root.is_some() && target.mount_of("/etc/hostname") == root
}

/// `is_own_view`: a container sees its own cgroup at the top of the mount, whatever its path.
fn device_cgroup(viewer: &Target, cgroups: &str, is_own_view: bool) -> DeviceCgroup {
    let of_devices = |line: &str| {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|controller| controller == "devices").then(|| cgroup.to_owned())
    };
    let Some(cgroup) = cgroups.lines().find_map(of_devices) else {
        return if cgroups.lines().any(|line| line.starts_with("0::")) {
            DeviceCgroup::V2
        } else {
            DeviceCgroup::Unknown
        };
    };
    let mount = viewer.mounts.iter().rfind(|mount| mount.device_controller);
    let (point, root) = mount.map_or(("/sys/fs/cgroup/devices", "/"), |mount| (&mount.point, &mount.root));
    let below = cgroup.strip_prefix(root.trim_end_matches('/')).unwrap_or(&cgroup).trim_end_matches('/');
    let files = [Some(format!("{point}{below}/devices.list")), is_own_view.then(|| format!("{point}/devices.list"))];
    let list = files.into_iter().flatten().find_map(|file| Some((viewer.text(&file)?, file)));
    let (rules, file) = list.unwrap_or_default();
    DeviceCgroup::V1 { file, rules: rules.lines().take(MAX_RULES).map(str::to_owned).collect() }
}
