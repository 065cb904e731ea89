//! Reads the nodes of `/dev`, and the kernel's list of them. None is ever opened.

use std::collections::{BTreeMap, BTreeSet};

use super::{hardware, udev};
use crate::facts::nodes::{Node, NodeFile, Nodes};
use crate::facts::service;
use crate::rules::{NodeRule, Stack};
use crate::target::user::{Accounts, READ, WRITE};
use crate::target::{Access, Entry, Target};
use crate::tree::{DeviceNumber, Kind, Miss};
use crate::{path, text};

const MISC_MAJOR: u32 = 10;
const MAX_NODES: usize = 64;

impl Nodes {
    pub fn gather(target: &Target, stacks: &[&Stack]) -> Self {
        let rules: Vec<&NodeRule> = stacks.iter().flat_map(|stack| &stack.nodes).collect();
        // A card's own /dev is filled at boot; an engine fills that of a stopped container.
        if rules.is_empty() || !target.kind.has_hardware() && target.names("/dev").is_empty() {
            return Self::default();
        }
        let accounts = Accounts::read(target);
        let sought: BTreeSet<String> = rules
            .iter()
            .flat_map(|rule| &rule.paths)
            .map(ToString::to_string)
            .collect();
        let host = target.guests_host();
        let mut found = Vec::new();
        for pattern in &sought {
            let in_kernel = kernel_devices(host.unwrap_or(target), pattern);
            let on_host = host.iter().flat_map(|host| host.glob(pattern));
            let paths: BTreeSet<String> = target
                .glob(pattern)
                .into_iter()
                .chain(in_kernel.keys().cloned())
                .chain(on_host)
                .collect();
            for path in paths.into_iter().take(MAX_NODES) {
                if is_left_over(target, stacks, &path) {
                    continue;
                }
                let file = examine(target, &accounts, &path);
                let (number, directory) = in_kernel.get(&path).cloned().unzip();
                let by_number = file
                    .as_ref()
                    .ok()
                    .map(|file| format!("/sys/dev/char/{}", file.number));
                let is_closed = file
                    .as_ref()
                    .is_ok_and(|file| file.ownership.is_closed_to_groups());
                let subsystem = directory
                    .as_deref()
                    .map_or("", |directory| path::name(path::parent(directory)));
                found.push(Node {
                    udev_rules: if is_closed {
                        udev::winning_rules(host.unwrap_or(target), path::name(&path), subsystem)
                    } else {
                        Vec::new()
                    },
                    kernel_driver: directory.or(by_number).and_then(|directory| {
                        hardware::bound_driver(target, &path::join(&directory, "device"))
                    }),
                    on_host: host.and_then(|host| {
                        host.resolve(&path)
                            .ok()
                            .map(|entry| host.ownership(&entry.real, &entry.meta))
                    }),
                    in_kernel: number,
                    path,
                    file,
                });
            }
        }
        let names = rules.iter().filter_map(|rule| rule.group.as_ref());
        let groups = names.filter_map(|name| Some((name.to_string(), accounts.group_id(name)?)));
        let helpers = rules.iter().filter_map(|rule| rule.made_by.as_deref());
        let lost = helpers.filter(|helper| target.ignoring_unread(|| !target.exists(helper)));
        Self {
            lost_helpers: lost.map(str::to_owned).collect(),
            denials: super::denials::gather(target, &found),
            sought,
            found,
            groups: groups.collect(),
            confining_units: Vec::new(),
        }
    }
}

fn is_bare_node(target: &Target, entry: Entry) -> bool {
    let has_driver = has_driver(target.guests_host().unwrap_or(target), entry.meta.device);
    entry.meta.kind == Kind::CharDevice && !has_driver.unwrap_or(!target.kind.can_be_probed())
}

/// Some drivers make their node whenever they are loaded, also by the probe. Such a node shows no
/// hardware unless a kernel driver stands behind it.
pub fn is_left_over(target: &Target, stacks: &[&Stack], node: &str) -> bool {
    let mut rules = stacks
        .iter()
        .flat_map(|stack| &stack.nodes)
        .filter(|rule| rule.on_demand);
    let is_self_made = rules.any(|rule| rule.names(node));

    is_self_made
        && target
            .resolve(node)
            .is_ok_and(|entry| is_bare_node(target, entry))
}

fn described_device(
    target: &Target,
    pattern: &str,
    directory: String,
) -> Option<(String, (DeviceNumber, String))> {
    let uevent = target
        .text(&path::join(&directory, "uevent"))
        .unwrap_or_default();
    let value = |key: &str| uevent.lines().find_map(|line| line.strip_prefix(key));
    let path = value("DEVNAME=").map_or_else(
        || path::join(path::parent(pattern), path::name(&directory)),
        |name| path::join("/dev", name),
    );
    let number = value("MAJOR=")
        .zip(value("MINOR="))
        .map(|(major, minor)| format!("{major}:{minor}"));
    let number = number
        .or_else(|| target.value(&path::join(&directory, "dev")))
        .unwrap_or_else(|| path::name(&directory).to_owned());
    Some((path, (DeviceNumber::parse(&number)?, directory)))
        .filter(|(path, _)| text::glob_matches(pattern, path))
}

/// From the node's usual path to its number and its directory in `/sys`.
fn kernel_devices(target: &Target, pattern: &str) -> BTreeMap<String, (DeviceNumber, String)> {
    let class = if pattern.starts_with("/dev/dri/") {
        "drm"
    } else {
        "*"
    };
    let by_class: BTreeMap<_, _> = target
        .glob(&format!("/sys/class/{class}/{}", path::name(pattern)))
        .into_iter()
        .filter_map(|directory| described_device(target, pattern, directory))
        .collect();
    // Only a saved tree can lack /sys/class, and there the long way round is cheap.
    if by_class.is_empty() && !target.is_this_process() {
        target
            .glob("/sys/dev/char/*")
            .into_iter()
            .filter_map(|directory| described_device(target, pattern, directory))
            .collect()
    } else {
        by_class
    }
}

/// A filter that refuses the call itself would refuse it for /dev/null too.
fn is_meaningful(target: &Target, answer: &Access) -> bool {
    *answer != Access::NotPermitted
        || target.access("/dev/null", READ | WRITE) != Some(Access::NotPermitted)
}

fn examine(target: &Target, accounts: &Accounts, path: &str) -> Result<NodeFile, Miss> {
    let entry = target.resolve(path)?;
    let mount = target.mount_of(&entry.real);
    let access = target.access(path, READ | WRITE);
    let ways: &[u32] = if access == Some(Access::Denied) {
        &[READ, WRITE]
    } else {
        &[]
    };
    let halves = ways.iter().filter_map(|way| target.access(path, *way));

    Ok(NodeFile {
        kind: entry.meta.kind,
        number: entry.meta.device,
        ownership: target.ownership(&entry.real, &entry.meta),
        group_name: accounts.group_name(entry.meta.gid),
        nodev_mount: mount
            .filter(|mount| mount.nodev)
            .map(|mount| mount.point.clone()),
        is_mounted_in: mount
            .is_some_and(|mount| mount.point != "/dev" || mount.file_system == "devtmpfs"),
        has_driver: has_driver(target, entry.meta.device),
        one_way_access: halves
            .filter(|answer| is_meaningful(target, answer))
            .find(|answer| *answer != Access::Denied),
        access: access.filter(|answer| is_meaningful(target, answer)),
    })
}

fn has_driver(target: &Target, number: DeviceNumber) -> Option<bool> {
    if target.exists(&format!("/sys/dev/char/{number}")) {
        return Some(true);
    }
    let (file, wanted) = if number.major == MISC_MAJOR {
        ("/proc/misc", number.minor)
    } else {
        ("/proc/devices", number.major)
    };
    let list = target.text(file).filter(|list| !list.is_empty())?;
    Some(service::device_classes(&list).any(|(_, number)| number == wanted))
}
