//! Whether the user can open the device nodes that the installed drivers need. No node is opened,
//! since opening one can disturb a GPU in use.

use super::access::{self, Barrier};
use super::{Context, kernel, switch};
use crate::advice::node::{NodeGroup, Refusal, group_suffices};
use crate::catalog::device::{self, Denial, Needed};
use crate::facts::Facts;
use crate::facts::hardware::Chip;
use crate::facts::nodes::{Node, NodeFile};
use crate::facts::system::User;
use crate::finding::{Fault, Severity};
use crate::rules::{NodeRule, Stack};
use crate::target::launch::Launch;
use crate::tree::Miss;
use crate::{path, text};

fn refusal<'r>(
    rule: &'r NodeRule,
    node: &'r Node,
    file: &'r NodeFile,
    user: &'r User,
) -> Refusal<'r> {
    let suffices = group_suffices(&user.credentials, &file.ownership);
    let group = Some(NodeGroup {
        name: file.group_name.as_deref(),
        gid: Some(file.ownership.gid),
        suffices,
    });
    Refusal {
        node: &node.path,
        usual_group: rule.group.as_deref(),
        group,
        user_name: user.name.as_deref(),
        user: Some(user),
        udev_rules: &node.udev_rules,
    }
}

fn is_predicted(facts: &Facts) -> bool {
    facts.hardware.is_unbooted(facts.target)
        && (facts.target.is_archive() || facts.hardware.predicted_from.is_some())
}

fn of_node(context: &Context, stack: &Stack, rule: &NodeRule, node: &Node) -> Vec<Fault> {
    let advisor = &context.advisor;
    let facts = context.facts;
    let needed = Needed {
        stack,
        path: &node.path,
        file: node.file.as_ref().ok(),
    };
    let file = match &node.file {
        Ok(file) => file,
        Err(Miss::Denied { at }) => {
            return vec![device::permission(advisor, needed, Denial::Directory(at))];
        }
        Err(_) => return Vec::new(),
    };

    access::barriers(facts, rule, node, file)
        .into_iter()
        .filter_map(|barrier| {
            Some(match barrier {
                Barrier::WrongNode => device::node_wrong(advisor, needed, node.in_kernel),
                Barrier::Nodev(mount) => device::nodev_mount(advisor, needed, mount),
                Barrier::Mode => {
                    let refusal = refusal(rule, node, file, facts.user.as_ref()?);
                    let mut others = facts.workload.others.iter();
                    let is_alone = context.probe().is_none()
                        && others.any(|worker| {
                            access::mode_allows(facts, &worker.user.credentials, file)
                        });
                    let denial = match &facts.workload.judged {
                        Some(worker) if is_alone => Denial::NodeToWorker(refusal, worker),
                        _ => Denial::Node(refusal),
                    };
                    // A script may change the node at boot, and a login at the seat gets an ACL.
                    device::permission(advisor, needed, denial).likely_if(is_predicted(facts))
                }
                Barrier::Policy => {
                    device::security_policy(needed, facts.confinement.security_label.as_deref())
                        .likely()
                }
                Barrier::Cgroup(sign) => device::cgroup(advisor, needed, sign),
                Barrier::NoDriver => device::without_driver(advisor, needed),
            })
        })
        .collect()
}

/// Root's driver makes the node by itself.
fn without_helper(context: &Context, stack: &Stack, rule: &NodeRule) -> Option<Fault> {
    let facts = context.facts;
    let helper = rule.made_by.as_deref()?;
    let is_root = facts.user.as_ref()?.credentials.uid == 0;
    let is_running = facts.hardware.visible && context.has_chip_for(stack);
    if is_root || !is_running || !facts.nodes.lost_helpers.contains(helper) {
        return None;
    }
    let needed = Needed {
        stack,
        path: rule.paths.first()?,
        file: None,
    };
    Some(device::helper_missing(needed, helper))
}

fn missing(
    context: &Context,
    stack: &Stack,
    rule: &NodeRule,
    mut nodes: Vec<&Node>,
) -> Option<Fault> {
    let is_unknown = nodes
        .iter()
        .any(|node| matches!(node.file, Err(Miss::Unchecked { .. })));
    let is_injected = context
        .facts
        .launch
        .as_ref()
        .is_some_and(Launch::hides_devices);
    if is_unknown || is_injected {
        return None;
    } else if rule.on_demand && context.advisor.runtime.is_none() {
        return without_helper(context, stack, rule);
    }
    // Beside another vendor's GPU, the node of this name is that one's, and passing it would change
    // nothing.
    let is_of_rule = |node: &Node| rule.names(&node.path);
    if nodes.is_empty()
        && !context.has_chip_for(stack)
        && context.facts.nodes.found.iter().any(is_of_rule)
    {
        return None;
    }
    nodes.retain(|node| node.in_kernel.is_some() || node.on_host.is_some());
    let path = nodes
        .first()
        .map_or(&**rule.paths.first()?, |node| &node.path);
    let has_gpu = !nodes.is_empty()
        || context
            .chips
            .iter()
            .any(|chip| chip.can_run(stack) && chip.kernel_driver().is_some());
    Some(device::node_missing(
        &context.advisor,
        Needed {
            stack,
            path,
            file: None,
        },
        &nodes,
        has_gpu,
    ))
}

/// The nodes of a rule that have nothing in their way.
pub fn open_nodes<'c>(
    context: &Context<'c>,
    stack: &Stack,
    rule: &NodeRule,
) -> Vec<(&'c Node, &'c NodeFile)> {
    let nodes = context.facts.nodes.matching(stack, rule).into_iter();
    let files = nodes.filter_map(|node| Some((node, node.file.as_ref().ok()?)));
    files
        .filter(|(node, file)| access::barriers(context.facts, rule, node, file).is_empty())
        .collect()
}

/// Where the user is not known, those that root needs.
pub fn needed_nodes<'s>(context: &Context, stack: &'s Stack) -> Vec<&'s NodeRule> {
    let user = context.facts.user.as_ref();
    let uid = user.map_or(0, |user| user.credentials.uid);
    let is_named = |rule: &NodeRule| {
        let drivers = context.drivers().map(|installed| installed.driver);
        let mut named = drivers.flat_map(|driver| &driver.named_nodes);
        named.any(|node| rule.names(node))
    };
    let mut rules = Vec::from_iter(stack.required_nodes());
    rules.extend(
        stack
            .nodes
            .iter()
            .filter(|rule| rule.if_named && is_named(rule)),
    );
    rules.retain(|rule| rule.is_for(uid));
    rules
}

/// What keeps the user from a stack's nodes. One that opens is enough for a rule.
pub(super) fn of_stack(context: &Context, stack: &Stack) -> Vec<Fault> {
    let known = &context.facts.nodes;
    let mut faults = Vec::new();
    for rule in needed_nodes(context, stack) {
        if rule.paths.iter().all(|path| known.sought.contains(&**path))
            && open_nodes(context, stack, rule).is_empty()
        {
            let nodes = known.matching(stack, rule);
            let refused: Vec<Fault> = nodes
                .iter()
                .flat_map(|node| of_node(context, stack, rule, node))
                .collect();
            faults.extend(if refused.is_empty() {
                Vec::from_iter(missing(context, stack, rule, nodes))
            } else {
                refused
            });
        }
    }
    faults
}

/// A denial may have been mended since, so it is an error only for the program that is asked about.
pub fn past_denials(context: &Context) -> Vec<Fault> {
    let facts = context.facts;
    let app = context
        .software
        .app
        .as_ref()
        .map(|app| path::name(&app.path));
    let user = facts.user.as_ref().and_then(|user| user.name.as_deref());
    let mut faults = Vec::new();
    for (_, stack) in context.known_drivers() {
        let rules = needed_nodes(context, stack).into_iter();
        for (node, file) in rules.flat_map(|rule| open_nodes(context, stack, rule)) {
            let mut denials = facts.nodes.denials.iter();
            let Some(denial) = denials.find(|denial| denial.is_of(&node.path)) else {
                continue;
            };
            let needed = Needed {
                stack,
                path: &node.path,
                file: Some(file),
            };
            let is_meant = [app, user].contains(&Some(&denial.program)) && facts.run.is_none();
            let severity = if is_meant {
                Severity::Error
            } else {
                Severity::Warning
            };
            faults.push(device::past_denial(needed, denial).at_most(severity));
        }
    }
    faults
}

/// For a service whose image is not here. It may not want OpenCL at all, so these are warnings.
pub fn without_image(context: &Context) -> Vec<Fault> {
    let chips = context.chips.iter();
    let stacks = chips.filter_map(|chip| context.advisor.best_stack(chip));
    let faults = stacks.flat_map(|stack| of_stack(context, stack));
    Vec::from_iter(faults.map(|fault| fault.at_most(Severity::Warning).likely()))
}

/// The nodes of the installed drivers of which it cannot be told whether they open.
pub fn uncertain_nodes<'c>(context: &Context<'c>) -> Vec<&'c str> {
    let facts = context.facts;
    let mut paths = Vec::new();
    let is_injected = facts.launch.as_ref().is_some_and(Launch::hides_devices);
    for (_, stack) in context
        .known_drivers()
        .filter(|(_, stack)| switch::wants_gpu(context, stack))
    {
        for rule in needed_nodes(context, stack) {
            match &open_nodes(context, stack, rule)[..] {
                [] if is_injected => paths.extend(rule.paths.first().map(|path| &**path)),
                open if open
                    .iter()
                    .all(|(node, file)| access::is_cgroup_unknown(facts, node, file)) =>
                {
                    paths.extend(open.iter().map(|(node, _)| node.path.as_str()));
                }
                _ => {}
            }
        }
    }
    text::unique(paths)
}

fn is_refused_by_all(nodes: &[(&Node, &NodeFile)], facts: &Facts, user: &User) -> bool {
    !nodes
        .iter()
        .any(|(_, file)| access::mode_allows(facts, &user.credentials, file))
}

/// One user's success says nothing of the one who called `sudo`, or of the container's other
/// processes.
fn for_others(context: &Context, stack: &Stack, rule: &NodeRule) -> Vec<Fault> {
    let facts = context.facts;
    let nodes = open_nodes(context, stack, rule);
    let Some(&(node, file)) = nodes.first() else {
        return Vec::new();
    };

    let is_refused =
        |user: &User| rule.is_for(user.credentials.uid) && is_refused_by_all(&nodes, facts, user);
    let caller = facts
        .caller
        .iter()
        .filter(|caller| is_refused(caller))
        .map(|caller| Denial::NodeToCaller(refusal(rule, node, file, caller)));
    let workers = facts
        .workload
        .others
        .iter()
        .filter(|worker| is_refused(&worker.user));
    let workers =
        workers.map(|worker| Denial::NodeToWorker(refusal(rule, node, file, &worker.user), worker));
    let needed = Needed {
        stack,
        path: &node.path,
        file: Some(file),
    };
    caller
        .chain(workers)
        .map(|denial| device::permission(&context.advisor, needed, denial))
        .collect()
}

/// A driver that the rules do not know is most likely the vendor's one for the board's GPU.
fn vendors_stack<'a>(context: &'a Context<'a>, chip: &'a Chip<'a, 'a>) -> Option<&'a Stack> {
    context
        .rules
        .stack(chip.rule.stacks.first()?)
        .filter(|stack| chip.can_run(stack))
}

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    // A driver that is mounted from the board needs its nodes too.
    let unread = context.drivers().filter(|installed| {
        let root = installed.driver.closure.root();
        root.is_some_and(|library| library.is_unchecked())
    });
    let mut users: Vec<_> = context
        .known_drivers()
        .chain(unread.filter_map(|installed| Some((installed, installed.stack?))))
        .filter(|(_, stack)| switch::wants_gpu(context, stack))
        .collect();

    if let Some(stack) = context
        .chips
        .iter()
        .find_map(|chip| vendors_stack(context, chip))
        && !context
            .known_drivers()
            .any(|(_, stack)| context.has_chip_for(stack))
    {
        for unknown in context.drivers().filter(|installed| {
            installed.stack.is_none()
                && installed.driver.reached
                && installed.driver.file().is_some()
        }) {
            faults.extend(
                kernel::fault(context, stack).map(|fault| fault.stopping_gpu_of(unknown.id)),
            );
            users.push((unknown, stack));
        }
    }
    let watched: Vec<_> = context
        .drivers()
        .filter_map(|installed| Some((installed, installed.driver.stack_of_nodes()?)))
        .collect();
    for (installed, stack) in users
        .into_iter()
        .chain(watched.iter().map(|(installed, stack)| (*installed, stack)))
    {
        for fault in of_stack(context, stack) {
            // A driver whose own nodes are known may well do without one more.
            let is_guess = installed.stack.is_some_and(|own| own.id != stack.id);
            faults.push(fault.likely_if(is_guess).stopping_gpu_of(installed.id));
        }
        faults.extend(
            stack
                .required_nodes()
                .flat_map(|rule| for_others(context, stack, rule)),
        );
    }
    faults
}
