//! The settings that a container was, or will be, started with. They are saved in reports, and predict what the device
//! cgroup allows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Launch {
    pub engine: Engine,
    pub image: String,
    pub running: bool,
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
    pub compose_service: Option<String>,
}
