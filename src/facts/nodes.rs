//! Device nodes: what is in `/dev`, and what the kernel says there should be. None is ever opened.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::udev::UdevRule;
use crate::rules::{NodeRule, Stack};
use crate::target::Access;
use crate::target::user::Ownership;
use crate::text;
use crate::tree::{DeviceNumber, Kind, Miss};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nodes {
    /// The patterns that were looked for. None if `/dev` has no content.
    pub sought: BTreeSet<String>,
    pub found: Vec<Node>,
    /// From name to number, for the groups that the rules give nodes to.
    pub groups: BTreeMap<String, u32>,
    /// What SELinux or AppArmor has refused of these nodes since the last boot, latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<crate::audit::Denial>,
    /// The programs that make nodes on demand, and are not installed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub lost_helpers: BTreeSet<String>,
    /// In an image: the user's enabled services that have other groups or devices than a login.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confining_units: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    pub path: String,
    /// The number under which the kernel offers a device of this name.
    pub in_kernel: Option<DeviceNumber>,
    pub kernel_driver: Option<String>,
    /// The same node outside the container or service, when it is examined from there.
    pub on_host: Option<Ownership>,
    pub file: Result<NodeFile, Miss>,
    /// The rules that gave it a mode or group which shuts ordinary users out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub udev_rules: Vec<UdevRule>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeFile {
    pub kind: Kind,
    pub number: DeviceNumber,
    pub ownership: Ownership,
    pub group_name: Option<String>,
    /// The mount point, if that mount refuses devices.
    pub nodev_mount: Option<String>,
    /// It was mounted in from elsewhere, which by itself adds no cgroup rule.
    pub is_mounted_in: bool,
    /// Whether any kernel driver has this number. Unknown without `/proc`.
    pub has_driver: Option<bool>,
    /// The kernel's answer for reading and writing.
    pub access: Option<Access>,
    /// Where the mode refuses both but allows one, that one still reaches the cgroup.
    #[serde(rename = "half_access")]
    pub one_way_access: Option<Access>,
}

impl Nodes {
    /// The nodes that a rule means, leaving out those that another vendor's kernel driver is
    /// behind.
    pub fn matching<'n>(&'n self, stack: &Stack, rule: &NodeRule) -> Vec<&'n Node> {
        let is_shared = |node: &Node| node.path.starts_with("/dev/dri/");
        let is_foreign = |node: &Node| {
            is_shared(node)
                && !stack.kernel_drivers.is_empty()
                && node
                    .kernel_driver
                    .as_deref()
                    .is_some_and(|driver| !stack.uses_kernel_driver(driver))
        };
        let named = |pattern: &str| {
            Vec::from_iter(
                self.found
                    .iter()
                    .filter(|node| text::glob_matches(pattern, &node.path) && !is_foreign(node)),
            )
        };
        rule.paths
            .iter()
            .flat_map(|pattern| named(pattern))
            .collect()
    }
}
