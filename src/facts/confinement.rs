//! What the process is shut into: a container or service, a user namespace, a device cgroup. The
//! same fault needs another fix in each of these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::service::{Service, Unit};
use crate::target::user::{Credentials, Ownership, READ, UNMAPPED_ID, WRITE};
use crate::tree::DeviceNumber;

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
        matches!(
            self,
            Self::Docker | Self::Podman | Self::Kubernetes | Self::Balena | Self::Other
        )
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

fn in_range(id: u32, first: u32, count: u32) -> bool {
    id.checked_sub(first).is_some_and(|offset| offset < count)
}

impl Confinement {
    /// The units whose settings refuse a node.
    pub fn denying(&self, node: &str, number: Option<DeviceNumber>) -> Vec<Unit> {
        let own = Unit {
            name: self.name.clone().unwrap_or_default(),
            settings: self.unit_settings.clone(),
            pending: None,
        };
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
        let overrides_modes =
            user.overrides_modes && self.maps_user(node.uid) && self.maps_group(node.gid);
        Credentials {
            overrides_modes,
            ..user.clone()
        }
        .may(READ | WRITE, node)
    }

    fn maps_user(&self, uid: u32) -> bool {
        self.maps(&self.mapped_users, uid)
    }

    pub fn maps_group(&self, gid: u32) -> bool {
        self.maps(&self.mapped_groups, gid)
    }

    fn maps(&self, ranges: &[(u32, u32)], id: u32) -> bool {
        !self.user_namespace
            || id != UNMAPPED_ID
                && (ranges.is_empty()
                    || ranges
                        .iter()
                        .any(|(first, count)| in_range(id, *first, *count)))
    }
}
