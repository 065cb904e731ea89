//! The nodes that an image will have after its boot, worked out from its udev rules and groups.

use super::udev;
use crate::facts::nodes::{Node, NodeFile, Nodes};
use crate::facts::udev::{UdevRule, terms};
use crate::rules::{NodeRule, Stack};
use crate::target::Target;
use crate::target::user::{Accounts, Ownership};
use crate::tree::{DeviceNumber, Kind};
use crate::{path, text};

/// A unit with one of these has other groups or devices than a login of its user.
const UNIT_KEYS: [&str; 5] = [
    "SupplementaryGroups=",
    "Group=",
    "PrivateDevices=",
    "DeviceAllow=",
    "DevicePolicy=",
];

fn assigned<'r>(rules: &'r [UdevRule], wanted: &str) -> Option<&'r str> {
    let all = rules.iter().flat_map(|rule| terms(&rule.line));
    let mut values = all.filter(|(key, ..)| *key == wanted);
    values.next().map(|(.., value)| value)
}

/// Nothing without a rule, since the node then has the mode that its kernel driver gives it.
fn ownership(accounts: &Accounts, rules: &[UdevRule]) -> Option<Ownership> {
    let group = assigned(rules.get(rules.len().checked_sub(1)?..)?, "GROUP");
    let group = group.or(assigned(rules, "GROUP"));
    // udev's own choice for a node that has a group.
    let mode = assigned(rules, "MODE").unwrap_or("0660");
    Some(Ownership {
        mode: u32::from_str_radix(mode, 8).ok()?,
        uid: accounts
            .resolve(assigned(rules, "OWNER").unwrap_or(""))?
            .uid,
        gid: accounts.group_id(group.unwrap_or("0"))?,
        acl: Vec::new(),
    })
}

fn predicted_node(target: &Target, accounts: &Accounts, rule: &NodeRule) -> Option<Node> {
    let path = rule.usual_path()?;
    let name = path::name(&path);
    let subsystem = if path.starts_with("/dev/dri/") {
        "drm"
    } else {
        ""
    };
    if udev::has_unclear_rule(target, name, subsystem) {
        return None;
    }
    let udev_rules = udev::winning_rules(target, name, subsystem);
    let ownership = ownership(accounts, &udev_rules)?;
    let is_closed = ownership.is_closed_to_groups();
    let file = NodeFile {
        kind: Kind::CharDevice,
        number: DeviceNumber {
            major: rule.major.unwrap_or(0),
            minor: 0,
        },
        group_name: accounts.group_name(ownership.gid),
        ownership,
        nodev_mount: None,
        is_mounted_in: false,
        has_driver: None,
        access: None,
        one_way_access: None,
    };
    Some(Node {
        path,
        in_kernel: None,
        kernel_driver: None,
        on_host: None,
        file: Ok(file),
        udev_rules: if is_closed { udev_rules } else { Vec::new() },
    })
}

/// The enabled services of this user that change its groups or devices.
fn confining_units(target: &Target, user: &str) -> Vec<String> {
    let mut found = Vec::new();
    for link in target.glob("/etc/systemd/system/*.wants/*.service") {
        let unit = path::name(&link);
        let additions = target.glob(&format!("/etc/systemd/system/{unit}.d/*.conf"));
        let files = [&link].into_iter().chain(&additions);
        let content = Vec::from_iter(files.filter_map(|file| target.text(file))).join("\n");
        let lines = || content.lines().map(str::trim);
        let own_group = format!("Group={user}");
        if lines().any(|line| line.strip_prefix("User=") == Some(user))
            && lines()
                .any(|line| line != own_group && UNIT_KEYS.iter().any(|key| line.starts_with(key)))
        {
            found.push(unit.to_owned());
        }
    }
    text::unique(found)
}

impl Nodes {
    /// None unless a user was given.
    pub fn before_boot(target: &Target, stacks: &[&Stack]) -> Self {
        let mut nodes = Self::default();
        let Some(user) = &target.user else {
            return nodes;
        };
        let accounts = Accounts::read(target);
        if let Some(account) = accounts.user(user.uid) {
            nodes.confining_units = confining_units(target, &account.name);
        }
        if !nodes.confining_units.is_empty() {
            return nodes;
        }
        for rule in stacks.iter().flat_map(|stack| stack.required_nodes()) {
            let Some(node) = predicted_node(target, &accounts, rule) else {
                continue;
            };
            nodes
                .sought
                .extend(rule.paths.iter().map(ToString::to_string));
            if let Some(name) = &rule.group {
                let group = accounts.group_id(name).map(|gid| (name.to_string(), gid));
                nodes.groups.extend(group);
            }
            if nodes.found.iter().all(|known| known.path != node.path) {
                nodes.found.push(node);
            }
        }
        nodes
    }
}
