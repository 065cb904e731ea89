//! What stands between a user and a device node, in the order in which the kernel asks (linux fs/namei.c). It only
//! decides; `catalog::device` has the words.

use crate::catalog::device::CgroupSign;
use crate::examined::Access;
use crate::examined::user::{Credentials, READ, WRITE};
use crate::facts::Facts;
use crate::facts::confinement::DeviceCgroup;
use crate::facts::nodes::{Node, NodeFile};
use crate::tree::{DeviceNumber, Kind};

pub enum Barrier<'b> {
    /// It is no character device, or has another number than the kernel's.
    WrongNode,
    Nodev(&'b str),
    Mode,
    /// The mode allows it, and the kernel still answers EACCES.
    Policy,
    Cgroup(CgroupSign<'b>),
    NoDriver,
}

/// One line must cover both reading and writing (linux security/device_cgroup.c).
fn allows(rule: &str, number: DeviceNumber) -> bool {
    let words: Vec<&str> = rule.split_whitespace().collect();
    let covers = |wanted: u32, part: &str| part == "*" || part.parse() == Ok(wanted);
    match words[..] {
        ["a", ..] => true,
        ["c", numbers, access] if access.contains('r') && access.contains('w') => numbers
            .split_once(':')
            .is_some_and(|(major, minor)| covers(number.major, major) && covers(number.minor, minor)),
        _ => false,
    }
}

/// Every engine allows these: null, zero, full, random, urandom, tty, console, ptmx, pts and tun.
const ENGINE_DEFAULTS: [&str; 10] = ["1:3", "1:5", "1:7", "1:8", "1:9", "5:0", "5:1", "5:2", "136:*", "10:200"];

/// One `DeviceAllow=` turns a unit into an allow list; an empty one clears it (systemd.resource-control(5)).
fn unit_denies(settings: &[String], path: &str) -> bool {
    let values = |key: &'static str| settings.iter().rev().filter_map(move |line| line.strip_prefix(key));
    let allowed: Vec<&str> = values("DeviceAllow=").take_while(|value| !value.is_empty()).collect();
    let is_closed = !allowed.is_empty()
        || matches!(values("DevicePolicy=").next(), Some("closed" | "strict"))
        || matches!(values("PrivateDevices=").next(), Some("yes" | "true" | "on" | "1"));
    is_closed
        && !allowed.iter().any(|entry| entry.starts_with("char-") || entry.split_whitespace().next() == Some(path))
}

/// What the rules say, for when the kernel cannot be asked.
fn cgroup_refusal<'f>(facts: &'f Facts, path: &str, number: DeviceNumber) -> Option<CgroupSign<'f>> {
    let any_allows = |rules: &[String]| rules.iter().any(|rule| allows(rule, number));
    let settings = &facts.confinement.unit_settings;
    match (&facts.confinement.cgroup, &facts.launch) {
        (DeviceCgroup::V1 { file, rules }, _) if !file.is_empty() => {
            (!any_allows(rules)).then_some(CgroupSign::List(file))
        }
        (_, Some(launch)) if launch.privileged || launch.rootless || launch.injects_devices => None,
        (_, Some(launch)) => {
            let defaults = ENGINE_DEFAULTS.map(|numbers| format!("c {numbers} rw"));
            (!any_allows(&launch.cgroup_rules) && !any_allows(&defaults)).then_some(CgroupSign::Engine(launch.engine))
        }
        _ => unit_denies(settings, path).then_some(CgroupSign::Unit(settings)),
    }
}

pub fn mode_allows(facts: &Facts, user: &Credentials, file: &NodeFile) -> bool {
    let confinement = &facts.confinement;
    // Root of a user namespace has no power over a file whose owner it does not map.
    let overrides_modes =
        user.overrides_modes && confinement.maps_user(file.ownership.uid) && confinement.maps_group(file.ownership.gid);
    Credentials { overrides_modes, ..user.clone() }.may(READ | WRITE, &file.ownership)
}

/// The first refusal hides the later ones from the program, so all are collected.
pub fn barriers<'f>(facts: &'f Facts, node: &Node, file: &'f NodeFile) -> Vec<Barrier<'f>> {
    if file.kind != Kind::CharDevice {
        return vec![Barrier::WrongNode];
    }
    let is_stale = node.in_kernel.is_some_and(|number| number != file.number);
    let mut found = if is_stale { vec![Barrier::WrongNode] } else { Vec::new() };
    found.extend(file.nodev_mount.as_deref().map(Barrier::Nodev));
    let by_mode = facts.user.as_ref().is_none_or(|user| mode_allows(facts, &user.credentials, file));
    // All unmapped ids look alike, so there the kernel's answer is the only one.
    let is_mapped = facts.confinement.maps_group(file.ownership.gid);
    match file.access {
        Some(Access::Denied) => found.push(if by_mode && is_mapped { Barrier::Policy } else { Barrier::Mode }),
        None if !by_mode => found.push(Barrier::Mode),
        _ => {}
    }
    let by_rules = cgroup_refusal(facts, &node.path, file.number);
    if [file.access, file.one_way_access].contains(&Some(Access::NotPermitted)) {
        found.push(Barrier::Cgroup(by_rules.unwrap_or(CgroupSign::Kernel)));
    } else if file.access != Some(Access::Granted) {
        found.extend(by_rules.map(Barrier::Cgroup));
    }
    if file.has_driver == Some(false) && !is_stale {
        found.push(Barrier::NoDriver);
    }
    found
}
