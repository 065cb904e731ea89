//! The state of what the proposed fixes would touch: whose it is, whether it can be written, and what installing a
//! package would come to. The gate decides from this which fixes are automatic.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{registry, system};
use crate::examined::{Custody, Need, Target};
use crate::rules::Rules;
use crate::{packages, path, trace};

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
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PathState {
    /// Of the directory that holds it.
    pub directory: Custody,
    /// Of what it leads to. For a directory, that includes its libraries and `.icd` files.
    pub content: Custody,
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

fn mounting(target: &Target, file: &str) -> Option<Mounting> {
    let mut above = std::iter::successors(Some(path::parent(file)), |it| (it.len() > 1).then(|| path::parent(it)));
    let (nearest, real) = above.find_map(|directory| Some((directory, target.real(directory)?)))?;
    let real = format!("{}/{}", real.trim_end_matches('/'), file.strip_prefix(nearest)?.trim_start_matches('/'));
    let mount = target.mount_of(&real).filter(|_| !system::is_ostree(target))?;
    Some(match mount.read_only {
        true => Mounting::ReadOnly { point: mount.point.clone() },
        false if mount.point == real => Mounting::MountPoint,
        false => Mounting::Writable,
    })
}

impl PathState {
    pub fn read(target: &Target, rules: &Rules, file: &str) -> Self {
        let names = target.names(file).into_iter().filter(|name| trace::is_library(name) || name.ends_with(".icd"));
        let entries = names.take(registry::MAX_FILES).map(|name| path::join(file, &name));
        let mut all = [file.to_owned()].into_iter().chain(entries).map(|it| target.custody(&it, Need::Lasting, 0));
        Self {
            directory: target.custody(path::parent(file), Need::Now, 0),
            content: all.find(|custody| *custody != Custody::Trusted).unwrap_or(Custody::Trusted),
            environment: super::active::environment_of(rules, target, file),
            mounting: mounting(target, file),
        }
    }
}
