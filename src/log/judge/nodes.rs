//! Device nodes that do not open, or by their listing would not.

use super::{Case, Quoting, run_next};
use crate::checks::grant::Grant;
use crate::checks::{device, kernel_driver};
use crate::finding::{Action, Finding, Fix, Place, Severity, Step};
use crate::log::paste::Quote;
use crate::log::seen::{Entry, Errno, Identity, Node, names_node};
use crate::rules::{NodeRule, Stack};
use crate::text::shell_word;

/// Nothing can be said of a node with an ACL.
fn allows(entry: &Entry, identity: &Identity) -> bool {
    let class = match () {
        () if identity.user[0] == "0" || entry.mode.ends_with('+') => return true,
        () if identity.user.contains(&entry.owner) => 1..3,
        () if identity.groups.contains(&entry.group) => 4..6,
        () => 7..9,
    };
    &entry.mode[class] == "rw"
}

/// What stands in the way, and whether an attempt showed it.
fn obstacle(case: &Case, node: &Node) -> Option<(Errno, bool)> {
    let predicted = node.entry.as_ref().and_then(|entry| match &case.seen.identity {
        _ if !entry.mode.starts_with('c') => Some((Errno::WrongKind, true)),
        Some(identity) if !allows(entry, identity) => Some((Errno::Denied, false)),
        _ => None,
    });
    // A node that is listed and yet absent is on the host, and not in the container.
    node.failure.as_ref().map(|(errno, _)| (*errno, true)).filter(|(errno, _)| *errno != Errno::Other).or(predicted)
}

pub fn pass(case: &Case, node: &str) -> Fix {
    let start = if case.system.container.is_some() {
        "Start the container again"
    } else {
        "If it runs in a container, start that again"
    };
    let grant = Grant { devices: vec![(node.to_owned(), None)], ..Grant::default() };
    Fix::manual(format!("{start}, adding to `docker run` or `podman run`:"), [Step::new(Place::Launch, grant.flags())])
}

pub fn load(stack: &Stack) -> Fix {
    match stack.modules.first() {
        Some(module) => Fix::manual(
            "If the host lacks the node too, load the kernel driver, and read its lines in dmesg.",
            [Step::new(Place::Target, format!("modprobe {}", shell_word(module)))],
        ),
        None => Fix::advice(
            "If the host lacks the node too, enable the GPU's kernel driver and its node in the device tree.",
        ),
    }
}

fn permission(case: &Case, rule: &NodeRule, node: &str, entry: Option<&Entry>) -> Vec<Fix> {
    let usual = rule.group.as_deref().unwrap_or("video");
    let user = case
        .seen
        .identity
        .as_ref()
        .and_then(|identity| identity.user.get(1))
        .map_or("\"$USER\"".to_owned(), |name| shell_word(name));
    let join = |group: &str| Step::new(Place::Target, format!("usermod -aG {} {user}", shell_word(group)));
    let is_number = |entry: &&Entry| entry.group.bytes().all(|byte| byte.is_ascii_digit());
    let number =
        entry.filter(is_number).map_or(format!("\"$(stat -c %g {})\"", shell_word(node)), |entry| entry.group.clone());
    let in_container = Fix::manual(
        "In a container, give it the number of the node's group on the host.",
        [Step::new(Place::Launch, format!("--group-add {number}"))],
    );
    let on_host = match entry {
        Some(entry) if &entry.mode[4..6] != "rw" || entry.group == "root" || entry.group == "0" => {
            let give = Action::GiveToGroup { node: node.to_owned(), group: usual.to_owned() };
            return vec![Fix::manual(
                "Give the node to a group, join it and log in again. A udev rule makes the change last.",
                [give.into(), join(usual)],
            )];
        }
        Some(entry) if is_number(&entry) => return vec![in_container],
        Some(entry) => Fix::manual("Join the node's group, and log in again.", [join(&entry.group)]),
        None => {
            Fix::manual(format!("Join the node's group, which is usually {usual}, and log in again."), [join(usual)])
        }
    };
    if case.system.container.is_some() { vec![in_container, on_host] } else { vec![on_host, in_container] }
}

/// A kernel driver that took the GPU in place of the stack's.
fn rival<'c>(case: &Case<'c>, stack: &Stack) -> Option<(&'c String, &'c Quote)> {
    let gpus = || case.seen.rules.gpus.iter().filter(|gpu| gpu.stacks.contains(&stack.id));
    let is_rival = |driver: &str| {
        !stack.uses_kernel_driver(driver) && gpus().any(|gpu| gpu.kernel_drivers.iter().any(|name| name == driver))
    };
    case.seen.kernel.bound.iter().find(|(driver, _)| is_rival(driver))
}

pub fn explain(case: &Case, stack: &Stack, rule: &NodeRule, node: &str, errno: Errno) -> Finding {
    let entry = case.seen.nodes.get(node).and_then(|known| known.entry.as_ref());
    let denial = case.seen.kernel.refused_nodes.get(node);
    let finding = match (errno, rival(case, stack)) {
        (Errno::Denied, _) if denial.is_some() => device::SECURITY_POLICY
            .finding(node, format!("SELinux refuses {node}"))
            .quoting(denial)
            .fix(Fix::advice("Allow the node in the policy. For containers: setsebool -P container_use_devices=true")),
        (Errno::Denied, _) => device::PERMISSION.finding(node, format!("the user has no permission to open {node}")).fixes(permission(case, rule, node, entry)),
        (Errno::NotPermitted, _) => device::CGROUP
            .finding(node, format!("the device cgroup does not allow {node}, although it is visible"))
            .likely_if(case.system.container.is_none())
            .fix(pass(case, node))
            .fix(Fix::manual("For a systemd service, add to its unit:", [Step::new(Place::Launch, format!("DeviceAllow={node} rw"))])),
        (Errno::WrongKind, _) => device::NODE_WRONG
            .finding(node, format!("{node} is not a character device"))
            .fix(Fix::advice("Docker makes a directory when -v names a path that the host lacks. Remove it on the host, load the kernel driver, and pass the node with --device.")),
        (_, Some((driver, quote))) => kernel_driver::RIVAL
            .finding(driver, format!("the kernel driver {driver} has the GPU, and the {} driver needs {node}", stack.name))
            .likely()
            .quoting([quote])
            .fixes(stack.binding_advice.iter().map(Fix::advice)),
        (Errno::NoDevice, None) => device::WITHOUT_DRIVER.finding(node, format!("no kernel driver is behind {node}")).fix(load(stack)),
        (Errno::Absent | Errno::Other, None) => {
            let summary = format!("the {} driver needs {node}, which does not exist where the program runs", stack.name);
            device::NODE_MISSING.finding(node, summary).fix(pass(case, node)).fixes(stack.container_advice.iter().map(Fix::advice)).fix(load(stack))
        }
    };
    finding.fix(run_next("Confirm it with these.", [format!("ls -l {}", shell_word(node)), "id".to_owned()]))
}

fn of_rule(case: &Case, stack: &Stack, rule: &NodeRule) -> Option<Finding> {
    let nodes: Vec<_> = case.seen.nodes.iter().filter(|(name, _)| names_node(rule, name)).collect();
    // One of the alternatives is enough.
    if nodes.iter().any(|(_, node)| node.is_opened || node.entry.is_some() && obstacle(case, node).is_none()) {
        return None;
    }
    let obstacles = nodes.iter().rev().filter_map(|(name, node)| Some((obstacle(case, node)?, *name, *node)));
    let ((errno, is_certain), name, node) = obstacles.max_by_key(|(obstacle, ..)| *obstacle)?;
    let is_installed = case.system.installed.iter().any(|known| known.id == stack.id);
    let is_shared = case
        .seen
        .rules
        .stacks
        .iter()
        .any(|other| other.can_use_cpu() && other.nodes.iter().any(|rule| names_node(rule, name)));
    // Mesa tries every render node on every machine, and NVIDIA makes its nodes on first use.
    let is_probe = is_shared
        && case.system.installed.iter().any(|stack| stack.can_use_cpu() && !stack.nodes.is_empty())
        || (is_shared || rule.on_demand || !node.is_wanted) && !(case.found_nothing && is_installed);
    if errno == Errno::Absent && is_probe || !is_certain && case.is_healthy {
        return None;
    }
    let listed = node
        .entry
        .iter()
        .map(|entry| &entry.quote)
        .chain(case.seen.identity.iter().map(|identity| &identity.quote).filter(|_| errno == Errno::Denied));
    let finding = explain(case, stack, rule, name, errno)
        .likely_if(!is_certain)
        .quoting(node.failure.iter().map(|(_, quote)| quote).chain(listed));
    Some(case.graded(
        finding,
        if errno == Errno::Absent || case.lists_device_of(stack) { Severity::Note } else { Severity::Warning },
    ))
}

pub fn check(case: &Case) -> Vec<Finding> {
    let others = case.seen.rules.stacks.iter().filter(|stack| stack.android == case.system.is_android);
    let stacks: Vec<&Stack> = case.system.stacks.iter().copied().chain(others).collect();
    let mut findings: Vec<Finding> = Vec::new();
    for finding in stacks.iter().flat_map(|stack| stack.nodes.iter().filter_map(|rule| of_rule(case, stack, rule))) {
        if findings.iter().all(|known| known.subject != finding.subject) {
            findings.push(finding);
        }
    }
    for node in case.seen.kernel.refused_nodes.keys() {
        let user =
            stacks.iter().find_map(|stack| Some((stack, stack.nodes.iter().find(|rule| names_node(rule, node))?)));
        if let Some((stack, rule)) = user.filter(|_| findings.iter().all(|known| known.subject != *node)) {
            findings.push(case.graded(explain(case, stack, rule, node, Errno::Denied).likely(), Severity::Note));
        }
    }
    for (driver, quote) in &case.seen.kernel.failed {
        let finding = kernel_driver::MISSING
            .finding(driver, format!("the kernel driver {driver} did not start"))
            .likely()
            .quoting([quote])
            .fix(Fix::advice("Use the module that was built for the running kernel, and check the GPU's node in the device tree. The lines before this one in dmesg say more."));
        // Kernels with two drivers for a GPU let one of them fail.
        let is_spare = !case.found_nothing && !case.seen.kernel.bound.is_empty();
        findings.push(if is_spare { finding.severity(Severity::Note) } else { case.graded(finding, Severity::Note) });
    }
    findings
}
