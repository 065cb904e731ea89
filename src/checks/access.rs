//! What stands between a user and a device node, in the order in which the kernel asks (linux
//! fs/namei.c). It only decides; `catalog::device` has the words.

use crate::catalog::device::CgroupSign;
use crate::facts::Facts;
use crate::facts::confinement::{DeviceCgroup, Runtime};
use crate::facts::nodes::{Node, NodeFile};
use crate::rules::NodeRule;
use crate::target::Access;
use crate::target::user::Credentials;
use crate::tree::{DeviceNumber, Kind};

const READ_BY_ALL: u32 = 0o004;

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
        ["c", numbers, access] if access.contains('r') && access.contains('w') => {
            numbers.split_once(':').is_some_and(|(major, minor)| {
                covers(number.major, major) && covers(number.minor, minor)
            })
        }
        _ => false,
    }
}

/// Every engine allows these: null, zero, full, random, urandom, tty, console, ptmx, pts and tun.
const ENGINE_DEFAULTS: [&str; 10] = [
    "1:3", "1:5", "1:7", "1:8", "1:9", "5:0", "5:1", "5:2", "136:*", "10:200",
];

/// What the rules say, for when the kernel cannot be asked.
fn cgroup_refusal<'f>(
    facts: &'f Facts,
    path: &str,
    number: DeviceNumber,
) -> Option<CgroupSign<'f>> {
    let any_allows = |rules: &[String]| rules.iter().any(|rule| allows(rule, number));

    match (&facts.confinement.cgroup, &facts.launch) {
        (DeviceCgroup::V1 { file, rules }, _) if !file.is_empty() => {
            if !any_allows(rules) {
                Some(CgroupSign::List(file))
            } else {
                None
            }
        }
        (_, Some(launch))
            if launch.privileged
                || launch.rootless
                || launch.injects_devices
                || launch.hides_rules =>
        {
            None
        }
        (_, Some(launch)) => {
            let defaults = ENGINE_DEFAULTS.map(|numbers| format!("c {numbers} rw"));
            if !any_allows(&launch.cgroup_rules) && !any_allows(&defaults) {
                Some(CgroupSign::Engine(launch.engine))
            } else {
                None
            }
        }
        _ => {
            if !facts.confinement.denying(path, Some(number)).is_empty() {
                Some(CgroupSign::Units)
            } else {
                None
            }
        }
    }
}

/// Neither the kernel nor any list of rules can say whether the cgroup allows the node.
pub fn is_cgroup_unknown(facts: &Facts, node: &Node, file: &NodeFile) -> bool {
    let has_list =
        matches!(&facts.confinement.cgroup, DeviceCgroup::V1 { file, .. } if !file.is_empty());
    if file.access.is_some() || has_list || !facts.target.is_guest() {
        return false;
    }
    match &facts.launch {
        Some(launch) if launch.privileged || launch.rootless => false,
        // A node that an engine has made comes with its rule.
        Some(launch) => {
            let is_given = !file.is_mounted_in
                || launch
                    .devices
                    .iter()
                    .any(|device| device.inside == node.path);
            let is_allowed = is_given
                || launch
                    .cgroup_rules
                    .iter()
                    .any(|rule| allows(rule, file.number));
            !is_allowed && (launch.hides_rules || launch.injects_devices)
        }
        None => facts
            .confinement
            .runtime
            .is_some_and(Runtime::uses_dockerfile),
    }
}

pub fn mode_allows(facts: &Facts, user: &Credentials, file: &NodeFile) -> bool {
    facts.confinement.mode_allows(user, &file.ownership)
}

/// The first refusal hides the later ones from the program, so all are collected.
pub fn barriers<'f>(
    facts: &'f Facts,
    rule: &NodeRule,
    node: &Node,
    file: &'f NodeFile,
) -> Vec<Barrier<'f>> {
    if file.kind != Kind::CharDevice {
        return vec![Barrier::WrongNode];
    }
    let is_stale = node.in_kernel.is_some_and(|number| number != file.number);
    let mut found = if is_stale {
        vec![Barrier::WrongNode]
    } else {
        Vec::new()
    };
    found.extend(file.nodev_mount.as_deref().map(Barrier::Nodev));
    let by_mode = facts
        .user
        .as_ref()
        .is_none_or(|user| mode_allows(facts, &user.credentials, file));
    // All unmapped ids look alike, so there the kernel's answer is the only one.
    let is_mapped = facts.confinement.maps_group(file.ownership.gid);
    match file.access {
        _ if rule.read_only && file.ownership.mode & READ_BY_ALL != 0 => {}
        Some(Access::Denied) => found.push(if by_mode && is_mapped {
            Barrier::Policy
        } else {
            Barrier::Mode
        }),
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
