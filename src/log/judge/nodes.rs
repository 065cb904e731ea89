//! Device nodes that do not open, or by their listing would not, and kernel drivers that do not
//! start. Drivers try several nodes, so one failure alone is no fault.

use super::PasteContext;
use crate::advice::node::{NodeGroup, Refusal, group_suffices, is_for_other_use};
use crate::catalog::device::{self, CgroupSign, Denial, Needed};
use crate::catalog::kernel::{self, Absence};
use crate::facts::hardware::{Binding, Chip};
use crate::finding::{Fault, Severity, StageName, Subject};
use crate::log::paste::Quote;
use crate::log::seen::{Entry, Node, names_node};
use crate::rules::{Meaning, NodeRule, Stack};
use crate::target::user::{Credentials, Ownership, READ, WRITE};
use crate::trace::Errno;

/// A listing and `id` show names, so these numbers stand in for the kernel's rule: the user's own,
/// and any other.
const OWN_ID: u32 = 1;
const OTHER_ID: u32 = 2;

fn id_for(names: &[String], name: &str) -> u32 {
    if names.iter().any(|known| known == name) {
        OWN_ID
    } else {
        OTHER_ID
    }
}

fn in_numbers(context: &PasteContext, entry: &Entry) -> (Credentials, Ownership) {
    let (user, groups) = context
        .seen
        .identity
        .as_ref()
        .map_or((&[][..], &[][..]), |id| (&id.user, &id.groups));

    let mode = entry
        .mode
        .bytes()
        .skip(1)
        .take(9)
        .fold(0, |mode, letter| mode << 1 | u32::from(letter != b'-'));
    let uid = if user.first().is_some_and(|uid| uid == "0") {
        0
    } else {
        OWN_ID
    };
    let ownership = Ownership {
        mode,
        uid: id_for(user, &entry.owner),
        gid: id_for(groups, &entry.group),
        acl: Vec::new(),
    };
    (Credentials::new(uid, OWN_ID, Vec::new()), ownership)
}

/// What stands in the way, and whether that is certain.
fn barrier(context: &PasteContext, node: &Node) -> Option<(Errno, bool)> {
    // A node that is listed and yet absent is on the host, and not in the container.
    if let Some((errno, _)) = node
        .failure
        .as_ref()
        .filter(|(errno, _)| *errno >= Errno::Absent)
    {
        return Some((*errno, true));
    }
    let entry = node.entry.as_ref()?;
    let (user, ownership) = in_numbers(context, entry);
    if !entry.mode.starts_with('c') {
        return Some((Errno::WrongKind, true));
    }
    // The host's number for its GPU group is that of another group here.
    let is_closed_to_others = ownership.mode & (READ | WRITE) != READ | WRITE;
    if context.seen.identity.is_none() && is_closed_to_others && is_for_other_use(&entry.group) {
        return Some((Errno::Denied, false));
    }
    // Nothing can be said of a node with an ACL.
    let is_known = context.seen.identity.is_some() && !entry.mode.ends_with('+');
    if is_known && !user.may(READ | WRITE, &ownership) {
        Some((Errno::Denied, false))
    } else {
        None
    }
}

fn refusal<'r>(context: &PasteContext<'r>, rule: &'r NodeRule, node: &'r str) -> Refusal<'r> {
    let group = context
        .seen
        .nodes
        .get(node)
        .and_then(|known| known.entry.as_ref())
        .map(|entry| {
            let (user, ownership) = in_numbers(context, entry);
            let gid = entry.group.parse().ok();
            let name = if gid.is_none() {
                Some(entry.group.as_str())
            } else {
                None
            };
            NodeGroup {
                name,
                gid,
                suffices: group_suffices(&user, &ownership),
            }
        });
    let user_name = context
        .seen
        .identity
        .as_ref()
        .and_then(|identity| identity.user.get(1))
        .map(String::as_str);
    Refusal {
        node,
        usual_group: rule.group.as_deref(),
        group,
        user_name,
        user: None,
        udev_rules: &[],
    }
}

/// A kernel driver that took the GPU in place of the stack's, and the line that shows it.
fn rival<'c>(context: &PasteContext<'c>, stack: &Stack) -> Option<(Fault, &'c Quote)> {
    let mut others = context
        .seen
        .kernel
        .bound
        .iter()
        .filter(|(driver, _)| !stack.uses_kernel_driver(driver));
    others.find_map(|(driver, quote)| {
        let mut gpus = context
            .seen
            .rules
            .gpus
            .iter()
            .filter(|gpu| gpu.stacks.contains(&stack.id));
        let family = gpus.find(|gpu| {
            gpu.kernel_drivers
                .iter()
                .any(|name| name == driver.as_str())
        })?;
        let rule = context
            .system
            .gpus
            .iter()
            .find(|gpu| gpu.stacks.contains(&stack.id))
            .unwrap_or(&family);
        let chip = Chip {
            rule,
            binding: Binding::Bound(driver),
            source: "",
        };
        Some((
            kernel::rival(context.advisor, &chip, driver, stack, true).likely(),
            quote,
        ))
    })
}

/// The finding for a node that gives `errno`, with `quotes` and any other lines that it rests on.
pub fn explain<'c>(
    context: &PasteContext<'c>,
    node: Needed,
    rule: &NodeRule,
    errno: Errno,
    mut quotes: Vec<&'c Quote>,
) -> Fault {
    let advisor = context.advisor;
    let fault = match (
        errno,
        context.seen.kernel.refused_nodes.get(node.path),
        rival(context, node.stack),
    ) {
        (Errno::Denied, Some(denial), _) => {
            quotes.push(denial);
            device::security_policy(node, Some(&denial.text))
        }
        (Errno::Denied, ..) => device::permission(
            advisor,
            node,
            Denial::Node(refusal(context, rule, node.path)),
        ),
        (Errno::NotPermitted, ..) => {
            device::cgroup(advisor, node, CgroupSign::Kernel).likely_if(advisor.runtime.is_none())
        }
        (Errno::WrongKind, ..) => device::node_wrong(advisor, node, None),
        (_, _, Some((fault, quote))) => {
            quotes.push(quote);
            fault
        }
        (Errno::NoDevice, ..) => device::without_driver(advisor, node),
        _ => device::node_missing(advisor, node, &[], false),
    };
    fault.quoting(quotes)
}

fn tries_all_nodes(path: &str, stack: &Stack) -> bool {
    stack.can_use_cpu() && stack.nodes.iter().any(|rule| names_node(rule, path))
}

/// Whether a node's absence says anything. Mesa tries every render node on every machine, NVIDIA
/// makes its nodes on first use, and people list nodes that they do not need.
fn is_missed(
    context: &PasteContext,
    stack: &Stack,
    rule: &NodeRule,
    path: &str,
    node: &Node,
) -> bool {
    if context
        .system
        .installed
        .iter()
        .any(|stack| tries_all_nodes(path, stack))
    {
        return false;
    }
    let is_surely_needed = node.is_wanted
        && !rule.on_demand
        && !context
            .seen
            .rules
            .stacks
            .iter()
            .any(|stack| tries_all_nodes(path, stack));
    is_surely_needed
        || context.found_nothing
            && context
                .system
                .installed
                .iter()
                .any(|known| known.id == stack.id)
}

/// The lines in which a stack's driver says that its node does not open.
fn complaints<'c>(context: &PasteContext<'c>, stack: &Stack) -> Vec<&'c Quote> {
    let of_stack = context
        .seen
        .messages
        .iter()
        .filter(|(speaker, ..)| speaker.id == stack.id);
    of_stack
        .filter(|(_, message, _)| message.means == Meaning::NodeUnavailable)
        .map(|(.., quote)| quote)
        .collect()
}

fn of_rule(context: &PasteContext, stack: &Stack, rule: &NodeRule) -> Option<Fault> {
    let nodes: Vec<_> = context
        .seen
        .nodes
        .iter()
        .filter(|(path, _)| names_node(rule, path))
        .collect();
    // One of the alternatives is enough.
    if nodes
        .iter()
        .any(|(_, node)| node.is_opened || node.entry.is_some() && barrier(context, node).is_none())
    {
        return None;
    }
    let barriers = nodes
        .iter()
        .rev()
        .filter_map(|(path, node)| Some((barrier(context, node)?, *path, *node)));
    let ((errno, is_certain), path, node) = barriers.max_by_key(|(barrier, ..)| *barrier)?;
    if errno == Errno::Absent && !is_missed(context, stack, rule, path, node)
        || !is_certain && context.is_healthy
    {
        return None;
    }
    let mut quotes = complaints(context, stack);
    let when_healthy = if quotes.is_empty() {
        Severity::Warning
    } else {
        context.beside_a_device()
    };
    quotes.extend(
        node.failure
            .iter()
            .map(|(_, quote)| quote)
            .chain(node.entry.iter().map(|entry| &entry.quote)),
    );
    if let Errno::Denied = errno
        && let Some(identity) = &context.seen.identity
    {
        quotes.push(&identity.quote);
    }
    let fault = explain(
        context,
        Needed {
            stack,
            path,
            file: None,
        },
        rule,
        errno,
        quotes,
    )
    .likely_if(!is_certain);
    let group = node.entry.as_ref().map(|entry| &*entry.group);
    let fault = match group.filter(|name| errno == Errno::Denied && is_for_other_use(name)) {
        Some(group) => device::in_foreign_group(fault, path, group),
        None => fault,
    };
    let is_harmless = errno == Errno::Absent || context.lists_device_of(stack);
    Some(context.graded(
        fault,
        if is_harmless {
            Severity::Note
        } else {
            when_healthy
        },
    ))
}

/// Where only the driver's own word shows that its node does not open. It may give the reason.
fn of_complaints(context: &PasteContext, stack: &Stack) -> Option<Fault> {
    let rule = stack.nodes.first()?;
    let quotes = complaints(context, stack);
    let node = Needed {
        stack,
        path: rule.paths.first()?,
        file: None,
    };
    let said: String = quotes
        .iter()
        .flat_map(|quote| quote.text.split(' '))
        .collect();
    let reason = Errno::of_files().find(|(_, words)| said.contains(&words.replace(' ', "")));
    // A node that is listed exists, so it is the user or the container that is refused.
    let is_listed = context
        .seen
        .nodes
        .get(node.path)
        .is_some_and(|known| known.entry.is_some());
    let guess = if is_listed && context.advisor.runtime.is_none() {
        Errno::Denied
    } else {
        Errno::Absent
    };
    quotes.first()?;
    // A driver without its firmware says the same of a node that is there.
    let mut messages = context.seen.messages.iter();
    let lacks_firmware = !context.seen.kernel.firmware.is_empty()
        || messages.any(|(_, message, _)| message.means == Meaning::FirmwareMissing);
    if reason.is_none() && lacks_firmware {
        return None;
    }
    let mut fault = explain(
        context,
        node,
        rule,
        reason.map_or(guess, |(errno, _)| errno),
        quotes,
    );
    if reason.is_none() && fault.kind.stage == StageName::Device {
        fault = node.for_unknown_reason(fault);
    }
    Some(context.graded(
        fault,
        if context.lists_device_of(stack) {
            Severity::Note
        } else {
            context.beside_a_device()
        },
    ))
}

pub fn check(context: &PasteContext) -> Vec<Fault> {
    let stacks = || {
        context
            .system
            .stacks
            .iter()
            .chain(&context.system.possible)
            .copied()
    };
    let rules = || stacks().flat_map(|stack| stack.nodes.iter().map(move |rule| (stack, rule)));
    let mut faults: Vec<Fault> = rules()
        .filter_map(|(stack, rule)| of_rule(context, stack, rule))
        .collect();
    for path in context.seen.kernel.refused_nodes.keys() {
        if let Some((stack, rule)) = rules().find(|(_, rule)| names_node(rule, path)) {
            let fault = explain(
                context,
                Needed {
                    stack,
                    path,
                    file: None,
                },
                rule,
                Errno::Denied,
                Vec::new(),
            );
            faults.push(context.graded(fault.likely(), Severity::Note));
        }
    }
    for stack in &context.system.installed {
        if faults
            .iter()
            .all(|fault| fault.stack.as_deref() != Some(&*stack.id))
        {
            faults.extend(of_complaints(context, stack));
        }
    }
    // Several stacks can need one node.
    let mut subjects = std::collections::HashSet::<Subject>::new();
    faults.retain(|fault| subjects.insert(fault.subject.clone()));
    // Kernels with two drivers for a GPU let one of them fail.
    let is_spare =
        context.is_healthy || !context.found_nothing && !context.seen.kernel.bound.is_empty();
    for (driver, quote) in &context.seen.kernel.failed {
        let fault = kernel::driver_missing(context.advisor, Absence::DidNotStart(driver))
            .likely()
            .quoting([quote]);
        faults.push(if is_spare {
            fault.at_most(Severity::Note)
        } else {
            fault
        });
    }
    faults
}
