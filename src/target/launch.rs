//! The settings that a container was, or will be, started with. They are saved in reports, and
//! predict what the device cgroup allows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::path;
use crate::tree::Kind;

/// What Podman's `--group-add` takes for the groups of the host's user, and the annotation that it
/// becomes.
pub const KEEP_GROUPS: &str = "keep-groups";
pub const KEEP_GROUPS_ANNOTATION: &str = "run.oci.keep_original_groups";
/// How far below a directory given to `--device` nodes are sought.
const MAX_DEVICE_DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    #[default]
    Docker,
    Podman,
}

impl Engine {
    pub const ALL: [Self; 2] = [Self::Docker, Self::Podman];

    pub fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

/// A host path that shows inside the container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mapping {
    pub host: String,
    pub inside: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

impl Mapping {
    pub fn new(host: &str, inside: &str) -> Self {
        Self {
            host: host.to_owned(),
            inside: inside.to_owned(),
            read_only: false,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Launch {
    /// The command that answered.
    pub engine: Engine,
    /// Podman runs it, even if Docker's command answered.
    pub is_podman: bool,
    pub image: String,
    pub running: bool,
    /// Its first process, if it runs on this machine.
    pub pid: Option<u32>,
    pub exit_code: Option<i32>,
    pub rootless: bool,
    pub privileged: bool,
    pub read_only: bool,
    /// As given to `--user`, or by the image.
    pub user: String,
    pub group_add: Vec<String>,
    /// One entry a node; a directory given to `--device` is spread out.
    pub devices: Vec<Mapping>,
    pub volumes: Vec<Mapping>,
    /// The rules that were given, and those that `--device` implies.
    pub cgroup_rules: Vec<String>,
    /// A GPU request or CDI adds nodes and rules that the settings do not show.
    pub injects_devices: bool,
    /// The names by which CDI devices were asked for.
    pub cdi_devices: Vec<String>,
    /// It may have more rules than `cgroup_rules`.
    pub hides_rules: bool,
    /// Where volumes that do not exist yet will be.
    pub new_volumes: Vec<String>,
    /// From a mount point to its options.
    pub tmpfs: BTreeMap<String, String>,
    pub compose_service: Option<String>,
}

impl Launch {
    /// It has stopped, and may have had nodes that its settings do not show. Rootless Podman lists
    /// them only in the command that made the container, and one that was made through its socket
    /// has none.
    pub fn hides_devices(&self) -> bool {
        !self.running && (self.injects_devices || self.rootless && self.hides_rules)
    }

    pub fn uses_podman(&self) -> bool {
        self.is_podman || self.engine == Engine::Podman
    }

    pub fn keeps_groups(&self) -> bool {
        self.group_add.iter().any(|group| group == KEEP_GROUPS)
    }

    /// Takes the value of `--device`: `HOST[:INSIDE][:PERMISSIONS]`, or a CDI name.
    pub fn add_device(&mut self, value: &str, host: &Target) {
        let mut parts = value.split(':');
        let on_host = parts.next().unwrap_or("");
        if !on_host.starts_with('/') {
            self.injects_devices = true;
            return self
                .cdi_devices
                .push(value.trim_end_matches(':').to_owned());
        }
        let (paths, permissions): (Vec<&str>, Vec<&str>) =
            parts.partition(|part| part.starts_with('/'));
        let permissions = Some(permissions.concat())
            .filter(|given| !given.is_empty())
            .unwrap_or("rwm".to_owned());
        self.add_nodes(
            Mapping::new(on_host, paths.first().unwrap_or(&on_host)),
            &permissions,
            host,
            MAX_DEVICE_DEPTH,
        );
    }

    /// Adds the node, or each node below the directory, with the rule that the engine makes for it.
    fn add_nodes(&mut self, mapping: Mapping, permissions: &str, host: &Target, depth: usize) {
        let Ok(entry) = host.resolve(&mapping.host) else {
            return;
        };
        if entry.meta.kind == Kind::CharDevice
            && self
                .devices
                .iter()
                .all(|known| known.inside != mapping.inside)
        {
            self.cgroup_rules
                .push(format!("c {} {permissions}", entry.meta.device));
            self.devices.push(mapping);
        } else if entry.meta.kind == Kind::Directory && depth > 0 {
            for (name, kind) in host.list(&mapping.host).unwrap_or_default() {
                if kind != Kind::Link {
                    let below = Mapping::new(
                        &path::join(&mapping.host, &name),
                        &path::join(&mapping.inside, &name),
                    );
                    self.add_nodes(below, permissions, host, depth - 1);
                }
            }
        }
    }
}
