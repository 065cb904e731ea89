//! Device nodes that do not open, or by their listing would not, and kernel drivers that do not start. Drivers try
//! several nodes, so one failure alone is no fault.

use super::Case;
use crate::advice::node::{NodeGroup, Refusal, group_suffices};
use crate::catalog::device::{self, CgroupSign, Denial, Needed};
use crate::catalog::kernel::{self, Absence};
use crate::examined::user::{Credentials, Ownership, READ, WRITE};
use crate::facts::hardware::{Binding, Chip};
use crate::finding::{Fault, Severity, StageName, Subject};
use crate::log::paste::Quote;
use crate::log::seen::{Entry, Node, names_node};
use crate::rules::{Meaning, NodeRule, Stack};
use crate::trace::Errno;

/// A listing and `id` show names, so these numbers stand in for the kernel's rule: the user's own, and any other.
const OWN_ID: u32 = 1;
const OTHER_ID: u32 = 2;

fn in_numbers(case: &Case, entry: &Entry) -> (Credentials, Ownership) {
    let (user, groups) = case.seen.identity.as_ref().map_or((&[][..], &[][..]), |id| (&id.user, &id.groups));
    let id = |names: &[String], name| if names.contains(name) { OWN_ID } else { OTHER_ID };
    let mode = entry.mode.bytes().skip(1).take(9).fold(0, |mode, letter| mode << 1 | u32::from(letter != b'-'));
    let uid = if user.first().is_some_and(|uid| uid == "0") { 0 } else { OWN_ID };
    let ownership = Ownership { mode, uid: id(user, &entry.owner), gid: id(groups, &entry.group), acl: Vec::new() };
    (Credentials::new(uid, OWN_ID, Vec::new()), ownership)
}

/// What stands in the way, and whether that is certain.
fn barrier(case: &Case, node: &Node) -> Option<(Errno, bool)> {
    // A node that is listed and yet absent is on the host, and not in the container.
    if let Some((errno, _)) = node.failure.as_ref().filter(|(errno, _)| *errno >= Errno::Absent) {
        return Some((*errno, true));
    }
    let entry = node.entry.as_ref()?;
    let (user, ownership) = in_numbers(case, entry);
    if !entry.mode.starts_with('c') {
        return Some((Errno::WrongKind, true));
    }
    // Nothing can be said of a node with an ACL.
    let is_known = case.seen.identity.is_some() && !entry.mode.ends_with('+');
    (is_known && !user.may(READ | WRITE, &ownership)).then_some((Errno::Denied, false))
}

fn refusal<'r>(case: &Case<'r>, rule: &'r NodeRule, node: &'r str) -> Refusal<'r> {
    let group = case.seen.nodes.get(node).and_then(|known| known.entry.as_ref()).map(|entry| {
        let ((user, ownership), gid) = (in_numbers(case, entry), entry.group.parse().ok());
        let name = if gid.is_none() { Some(entry.group.as_str()) } else { None };
        NodeGroup { name, gid, suffices: group_suffices(&user, &ownership) }
    });
    let user_name = case.seen.identity.as_ref().and_then(|identity| identity.user.get(1)).map(String::as_str);
    Refusal { node, usual_group: rule.group.as_deref(), group, user_name, user: None, udev_rules: &[] }
}

/// A kernel driver that took the GPU in place of the stack's, and the line that shows it.
fn rival<'c>(case: &Case<'c>, stack: &Stack) -> Option<(Fault, &'c Quote)> {
    let mut others = case.seen.kernel.bound.iter().filter(|(driver, _)| !stack.uses_kernel_driver(driver));
    others.find_map(|(driver, quote)| {
        let mut gpus = case.seen.rules.gpus.iter().filter(|gpu| gpu.stacks.contains(&stack.id));
        let family = gpus.find(|gpu| gpu.kernel_drivers.iter().any(|name| name == driver.as_str()))?;
        let rule = case.system.gpus.iter().find(|gpu| gpu.stacks.contains(&stack.id)).unwrap_or(&family);
        let chip = Chip { rule, binding: Binding::Bound(driver), source: "" };
        Some((kernel::rival(case.advisor, &chip, driver, stack).likely(), quote))
    })
}

/// The finding for a node that gives `errno`, with `quotes` and any other lines that it rests on.
pub fn explain<'c>(case: &Case<'c>, node: Needed, rule: &NodeRule, errno: Errno, mut quotes: Vec<&'c Quote>) -> Fault {
    let advisor = case.advisor;
    let finding = match (errno, case.seen.kernel.refused_nodes.get(node.path), rival(case, node.stack)) {
        (Errno::Denied, Some(denial), _) => {
            quotes.push(denial);
            device::security_policy(node, Some(&denial.text))
        }
        (Errno::Denied, ..) => device::permission(advisor, node, Denial::Node(refusal(case, rule, node.path))),
        (Errno::NotPermitted, ..) => {
            device::cgroup(advisor, node, CgroupSign::Kernel).likely_if(advisor.runtime.is_none())
        }
        (Errno::WrongKind, ..) => device::node_wrong(advisor, node, None),
        (_, _, Some((finding, quote))) => {
            quotes.push(quote);
            finding
        }
        (Errno::NoDevice, ..) => device::without_driver(advisor, node),
        _ => device::node_missing(advisor, node, &[], false),
    };
    finding.quoting(quotes)
}

/// Whether a node's absence says anything. Mesa tries every render node on every machine, NVIDIA makes its nodes on
/// first use, and people list nodes that they do not need.
fn is_missed(case: &Case, stack: &Stack, rule: &NodeRule, path: &str, node: &Node) -> bool {
    let tries_all = |stack: &Stack| stack.can_use_cpu() && stack.nodes.iter().any(|rule| names_node(rule, path));
    if case.system.installed.iter().any(|stack| tries_all(stack)) {
        return false;
    }
    let is_surely_needed = node.is_wanted && !rule.on_demand && !case.seen.rules.stacks.iter().any(tries_all);
    is_surely_needed || case.found_nothing && case.system.installed.iter().any(|known| known.id == stack.id)
}

/// The lines in which a stack's driver says that its node does not open.
fn complaints<'c>(case: &Case<'c>, stack: &Stack) -> Vec<&'c Quote> {
    let of_stack = case.seen.messages.iter().filter(|(speaker, ..)| speaker.id == stack.id);
    of_stack.filter(|(_, message, _)| message.means == Meaning::NodeUnavailable).map(|(.., quote)| quote).collect()
}

fn of_rule(case: &Case, stack: &Stack, rule: &NodeRule) -> Option<Fault> {
    let nodes: Vec<_> = case.seen.nodes.iter().filter(|(path, _)| names_node(rule, path)).collect();
    // One of the alternatives is enough.
    if nodes.iter().any(|(_, node)| node.is_opened || node.entry.is_some() && barrier(case, node).is_none()) {
        return None;
    }
    let barriers = nodes.iter().rev().filter_map(|(path, node)| Some((barrier(case, node)?, *path, *node)));
    let ((errno, is_certain), path, node) = barriers.max_by_key(|(barrier, ..)| *barrier)?;
    if errno == Errno::Absent && !is_missed(case, stack, rule, path, node) || !is_certain && case.is_healthy {
        return None;
    }
    let mut quotes = complaints(case, stack);
    let when_healthy = if quotes.is_empty() { Severity::Warning } else { case.beside_a_device() };
    quotes.extend(node.failure.iter().map(|(_, quote)| quote).chain(node.entry.iter().map(|entry| &entry.quote)));
    if let (Errno::Denied, Some(identity)) = (errno, &case.seen.identity) {
        quotes.push(&identity.quote);
    }
    let finding = explain(case, Needed { stack, path, file: None }, rule, errno, quotes).likely_if(!is_certain);
    let is_harmless = errno == Errno::Absent || case.lists_device_of(stack);
    Some(case.graded(finding, if is_harmless { Severity::Note } else { when_healthy }))
}

/// Where only the driver's own word shows that its node does not open. It may give the reason.
fn of_complaints(case: &Case, stack: &Stack) -> Option<Fault> {
    let (rule, quotes) = (stack.nodes.first()?, complaints(case, stack));
    let node = Needed { stack, path: rule.paths.first()?, file: None };
    let said: String = quotes.iter().flat_map(|quote| quote.text.split(' ')).collect();
    let reason = Errno::of_files().find(|(_, words)| said.contains(&words.replace(' ', "")));
    // A node that is listed exists, so it is the user or the container that is refused.
    let is_listed = case.seen.nodes.get(node.path).is_some_and(|known| known.entry.is_some());
    let guess = if is_listed && case.advisor.runtime.is_none() { Errno::Denied } else { Errno::Absent };
    quotes.first()?;
    let mut finding = explain(case, node, rule, reason.map_or(guess, |(errno, _)| errno), quotes);
    if reason.is_none() && finding.kind.stage == StageName::Device {
        finding = node.for_unknown_reason(finding);
    }
    Some(case.graded(finding, if case.lists_device_of(stack) { Severity::Note } else { case.beside_a_device() }))
}

pub fn check(case: &Case) -> Vec<Fault> {
    let stacks = || case.system.stacks.iter().chain(&case.system.possible).copied();
    let rules = || stacks().flat_map(|stack| stack.nodes.iter().map(move |rule| (stack, rule)));
    let mut findings: Vec<Fault> = rules().filter_map(|(stack, rule)| of_rule(case, stack, rule)).collect();
    for path in case.seen.kernel.refused_nodes.keys() {
        if let Some((stack, rule)) = rules().find(|(_, rule)| names_node(rule, path)) {
            let finding = explain(case, Needed { stack, path, file: None }, rule, Errno::Denied, Vec::new());
            findings.push(case.graded(finding.likely(), Severity::Note));
        }
    }
    for stack in &case.system.installed {
        if findings.iter().all(|finding| finding.stack.as_deref() != Some(&*stack.id)) {
            findings.extend(of_complaints(case, stack));
        }
    }
    // Several stacks can need one node.
    let mut subjects = std::collections::HashSet::<Subject>::new();
    findings.retain(|finding| subjects.insert(finding.subject.clone()));
    // Kernels with two drivers for a GPU let one of them fail.
    let is_spare = case.is_healthy || !case.found_nothing && !case.seen.kernel.bound.is_empty();
    for (driver, quote) in &case.seen.kernel.failed {
        let finding = kernel::driver_missing(case.advisor, Absence::DidNotStart(driver)).likely().quoting([quote]);
        findings.push(if is_spare { finding.at_most(Severity::Note) } else { finding });
    }
    findings
}
