//! The state of what the proposed fixes would touch: whose it is, whether it can be written, and
//! what installing a package would come to. The gate decides from this which fixes are automatic.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::packages;
use crate::target::PathTrust;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Preflight {
    pub paths: BTreeMap<String, PathState>,
    pub packages: BTreeMap<String, packages::State>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Mounting {
    Writable,
    ReadOnly {
        point: String,
    },
    /// Something is mounted on the path itself, so it cannot be replaced.
    MountPoint,
    /// It is below a bind mount or a volume, so it is not this system's alone. `source` is its path
    /// on the host.
    Shared {
        point: String,
        source: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PathState {
    /// Of the directory that holds it.
    pub directory: PathTrust,
    /// Of what it leads to. For a directory, that includes its libraries and `.icd` files.
    pub content: PathTrust,
    /// The top directory of the environment that it belongs to.
    pub environment: Option<String>,
    /// Nothing where the mounts do not decide: they are unknown, or OSTree owns the files.
    pub mounting: Option<Mounting>,
}

impl Preflight {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.packages.is_empty()
    }
}
