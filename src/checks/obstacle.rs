//! What stands between a user and a device node, in the order in which the kernel asks (linux fs/namei.c).

use crate::examined::Access;
use crate::examined::user::{Credentials, READ, WRITE};
use crate::facts::Facts;
use crate::facts::confinement::DeviceCgroup;
use crate::facts::nodes::{Node, NodeFile};
use crate::tree::{DeviceNumber, Kind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    WrongKind,
    Stale(DeviceNumber),
    Nodev(String),
    Mode,
    /// The mode allows it, and the kernel still answers EACCES.
    Policy,
    /// Where that was read, and what it says.
    Cgroup {
        source: String,
        statement: String,
        certain: bool,
    },
    NoDriver,
}

/// One line must cover both reading and writing (linux security/device_cgroup.c).
fn allows(rule: &str, number: DeviceNumber) -> bool {
    let words: Vec<&str> = rule.split_whitespace().collect();
    let covers = |wanted: u32, part: &str| part == "*" || part.parse() == Ok(wanted);
    match words[..] {
        ["a", ..] => true,
        ["c", numbers, access] => {
            access.contains('r')
                && access.contains('w')
                && numbers
                    .split_once(':')
                    .is_some_and(|(major, minor)| covers(number.major, major) && covers(number.minor, minor))
        }
        _ => false,
    }
}

/// Every engine allows these: null, zero, full, random, urandom, tty, console, ptmx, pts and tun.
const ENGINE_DEFAULTS: [&str; 10] = [
    "c 1:3 rw",
    "c 1:5 rw",
    "c 1:7 rw",
    "c 1:8 rw",
    "c 1:9 rw",
    "c 5:0 rw",
    "c 5:1 rw",
    "c 5:2 rw",
    "c 136:* rw",
    "c 10:200 rw",
];

/// One `DeviceAllow=` turns a unit into an allow list; an empty one clears it (systemd.resource-control(5)).
fn unit_denies(settings: &[String], path: &str) -> bool {
    let last = |key: &str| settings.iter().rev().find_map(|line| line.strip_prefix(key)).unwrap_or("");
    let allowed: Vec<&str> = settings
        .iter()
        .rev()
        .filter_map(|line| line.strip_prefix("DeviceAllow="))
        .take_while(|value| !value.is_empty())
        .collect();
    let is_closed =
        !allowed.is_empty() || ["closed", "strict"].contains(&last("DevicePolicy=")) || has_private_devices(settings);
    is_closed
        && !allowed.iter().any(|entry| entry.starts_with("char-") || entry.split_whitespace().next() == Some(path))
}

fn has_private_devices(settings: &[String]) -> bool {
    settings
        .iter()
        .rev()
        .find_map(|line| line.strip_prefix("PrivateDevices="))
        .is_some_and(|value| ["yes", "true", "on", "1"].contains(&value))
}

/// What the rules say, for when the kernel cannot be asked.
fn cgroup_refusal(facts: &Facts, path: &str, number: DeviceNumber) -> Option<Obstacle> {
    let refusal = |source: &str, statement: String, certain| {
        Some(Obstacle::Cgroup { source: source.to_owned(), statement, certain })
    };
    let lacks_rule = format!("no rule allows reading and writing c {number}");
    match (&facts.confinement.cgroup, &facts.launch) {
        (DeviceCgroup::V1 { file, rules }, _) if !file.is_empty() => {
            refusal(file, lacks_rule, true).filter(|_| !rules.iter().any(|rule| allows(rule, number)))
        }
        (_, Some(launch)) if launch.privileged || launch.rootless || launch.injects_devices => None,
        (_, Some(launch)) => {
            let mut rules = launch.cgroup_rules.iter().map(String::as_str).chain(ENGINE_DEFAULTS);
            refusal(&format!("{} inspect", launch.engine.program()), lacks_rule, true)
                .filter(|_| !rules.any(|rule| allows(rule, number)))
        }
        _ => refusal("the unit", facts.confinement.unit_settings.join(", "), false)
            .filter(|_| unit_denies(&facts.confinement.unit_settings, path)),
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
pub fn obstacles(facts: &Facts, node: &Node, file: &NodeFile) -> Vec<Obstacle> {
    if file.kind != Kind::CharDevice {
        return vec![Obstacle::WrongKind];
    }
    let stale = node.in_kernel.filter(|number| *number != file.number);
    let mut found = Vec::from_iter(stale.map(Obstacle::Stale));
    found.extend(file.nodev_mount.clone().map(Obstacle::Nodev));
    let by_mode = facts.user.as_ref().is_none_or(|user| mode_allows(facts, &user.credentials, file));
    match file.access {
        // All unmapped ids look alike, so there the kernel's answer is the only one.
        Some(Access::Denied) if by_mode && facts.confinement.maps_group(file.ownership.gid) => {
            found.push(Obstacle::Policy)
        }
        Some(Access::Denied) => found.push(Obstacle::Mode),
        None if !by_mode => found.push(Obstacle::Mode),
        _ => {}
    }
    let by_rules = cgroup_refusal(facts, &node.path, file.number);
    if [file.access, file.one_way_access].contains(&Some(Access::NotPermitted)) {
        let statement = "fails with EPERM, which only the device cgroup gives, even to root".to_owned();
        found.push(by_rules.unwrap_or(Obstacle::Cgroup { source: "access(2)".to_owned(), statement, certain: true }));
    } else if file.access != Some(Access::Granted) {
        found.extend(by_rules);
    }
    found.extend((file.has_driver == Some(false) && stale.is_none()).then_some(Obstacle::NoDriver));
    found
}
