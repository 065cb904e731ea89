//! The device nodes that the installed drivers need.

use super::context::Context;
use super::grading::{Draft, Impact};
use super::grant::Grant;
use super::obstacle::{self, Obstacle};
use super::{kernel_driver, node_fix, switch};
use crate::examined::user::{READ, WRITE};
use crate::facts::confinement::{DeviceCgroup, Runtime};
use crate::facts::nodes::{Node, NodeFile};
use crate::facts::system::User;
use crate::finding::{Finding, Fix, Kind, Place, StageName, Step};
use crate::rules::{NodeRule, Stack};
use crate::text::shell_word;
use crate::tree::Kind as FileKind;
use crate::tree::Miss;

pub const NODE_MISSING: Kind = Kind {
    id: "device-node-missing",
    stage: StageName::Device,
    title: "The driver's device node does not exist",
    explanation: "A container gets no GPU node unless it is passed one, and /dev/dri alone does not serve drivers that use \
        /dev/galcore, /dev/mali0 or /dev/kfd. A service with PrivateDevices gets none either. On a host, a missing node \
        means that the kernel driver is not loaded or found no GPU.",
};

pub const NODE_WRONG: Kind = Kind {
    id: "device-node-wrong",
    stage: StageName::Device,
    title: "The node is not the device that it should be",
    explanation: "Docker makes a directory when -v names a path that the host lacks, and a node made by hand goes stale when \
        the kernel assigns other numbers at the next boot.",
};

pub const PERMISSION: Kind = Kind {
    id: "device-permission",
    stage: StageName::Device,
    title: "The node's mode, group or ACL refuses the user",
    explanation: "open fails with EACCES, and drivers often report that as error -6. On a host the user needs the node's \
        group, from a new login; a desktop's ACL covers the console but not ssh. In a container only the group's number \
        counts, so give that to --group-add: a name is looked up inside the container.",
};

pub const CGROUP: Kind = Kind {
    id: "device-cgroup",
    stage: StageName::Device,
    title: "The device cgroup refuses the node",
    explanation: "The node is visible, and open fails with EPERM even for root. A bind mount such as -v /dev:/dev shows a \
        node without allowing it; --device does both. Version 1 lists its rules in devices.list. Version 2 keeps them in \
        an eBPF program, so cldoctor asks the kernel with access(2), or the engine for its settings.",
};

pub const NODEV_MOUNT: Kind = Kind {
    id: "device-nodev-mount",
    stage: StageName::Device,
    title: "The node lies on a mount that refuses devices",
    explanation: "On a file system mounted nodev no device node opens, whatever its mode, and root is refused too.",
};

pub const WITHOUT_DRIVER: Kind = Kind {
    id: "device-without-driver",
    stage: StageName::Device,
    title: "The node has no kernel driver behind it",
    explanation: "The node was made by hand or came with an image, and no kernel driver has its number, so open fails \
        with ENXIO or ENODEV. The module is not loaded on the host, or it took another number.",
};

pub const SECURITY_POLICY: Kind = Kind {
    id: "device-security-policy",
    stage: StageName::Device,
    title: "A security module refuses the node",
    explanation: "The mode allows the user, and the kernel still answers EACCES. SELinux or Smack is the usual cause; its \
        audit log names the rule.",
};

const SYMPTOM: &str = "no platform or no device, often with CL_OUT_OF_HOST_MEMORY (-6)";

/// A line as `ls -l` would give it, with numbers.
fn listing(file: &NodeFile) -> String {
    let ownership = &file.ownership;
    let group = file.group_name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    let acl = if ownership.acl.is_empty() { "" } else { ", with an ACL" };
    format!(
        "character device {}, mode {:04o}, owner {}, group {}{group}{acl}",
        file.number,
        ownership.mode & 0o777,
        ownership.uid,
        ownership.gid
    )
}

fn missing(context: &Context, stack: &Stack, rule: &NodeRule, nodes: &[&Node]) -> Finding {
    let facts = context.facts;
    let known: Vec<&&Node> = nodes.iter().filter(|node| node.in_kernel.is_some() || node.on_host.is_some()).collect();
    let pattern = rule.paths.first().map_or("", |path| path);
    let path = known.first().map_or(pattern, |node| &node.path);
    let is_confined = context.runtime().is_some_and(|runtime| runtime.has_host() || !known.is_empty());
    let has_gpu =
        !known.is_empty() || context.chips.iter().any(|chip| chip.can_run(stack) && chip.kernel_driver().is_some());
    let summary = match (is_confined, has_gpu) {
        (true, true) => format!(
            "the host has this GPU, but the {} was not given {path}",
            if context.runtime() == Some(Runtime::Systemd) { "service" } else { "container" }
        ),
        (true, false) => format!("the {} driver needs {path}, which is not in the container", stack.name),
        (false, _) => format!("the {} driver needs {path}, which does not exist", stack.name),
    };
    let mut finding = NODE_MISSING.finding(path, summary).symptom(SYMPTOM);
    for (node, number) in known.iter().filter_map(|node| Some((node, node.in_kernel?))) {
        finding = finding.evidence("/sys", format!("the kernel has {} as character device {number}", node.path));
    }
    if !has_gpu && facts.hardware.visible {
        finding = finding.evidence("/sys", "shows no GPU for this driver, so the node may be missing on the host too");
    }
    if !is_confined {
        return finding.fix(match known.first().and_then(|node| node.in_kernel) {
            Some(number) => Fix::manual(
                "The kernel has the device, but nothing made its node. Mount devtmpfs on /dev, or make the node for this boot.",
                [Step::new(Place::Target, format!("mknod -m 0660 {} c {} {}", shell_word(path), number.major, number.minor))],
            ),
            None => kernel_driver::load(context, stack),
        });
    }
    // Without a name from the kernel, the whole directory stands for a pattern.
    let usual = if path.contains('*') { crate::path::parent(path).to_owned() } else { path.replace('?', "0") };
    let devices = if known.is_empty() {
        vec![(usual, None)]
    } else {
        known.iter().map(|node| (node.path.clone(), node.in_kernel)).collect()
    };
    let refused = |user: &User| {
        known
            .iter()
            .filter_map(|node| node.on_host.as_ref())
            .filter(|host| !user.credentials.may(READ | WRITE, host) && node_fix::group_suffices(user, host))
            .map(|host| host.gid)
            .collect::<Vec<_>>()
    };
    let groups: Vec<u32> = crate::text::unique(facts.user.as_ref().map(refused).unwrap_or_default());
    if let Some(user) = facts
        .user
        .as_ref()
        .filter(|user| !user.credentials.overrides_modes && known.iter().all(|node| node.on_host.is_none()))
    {
        finding = finding.evidence(
            "user",
            format!(
                "{} may also need the node's group: the number that `stat -c %g` gives for it on the host",
                user.describe()
            ),
        );
    }
    let keeps_groups = !groups.is_empty() && facts.launch.as_ref().is_some_and(|launch| launch.rootless);
    finding
        .fixes(
            stack
                .container_advice
                .iter()
                .filter(|_| context.runtime().is_some_and(Runtime::uses_dockerfile))
                .map(Fix::advice),
        )
        .fixes(node_fix::launch(context, &Grant { devices, groups, keeps_groups, ..Grant::default() }))
}

fn refused(context: &Context, node: &Node, file: &NodeFile, rule: &NodeRule, user: &User) -> Finding {
    let (path, credentials) = (&node.path, &user.credentials);
    let groups = crate::text::unique(std::iter::once(&credentials.gid).chain(&credentials.groups).map(u32::to_string))
        .join(", ");
    let mut finding = PERMISSION
        .finding(path, format!("{} has no permission to open {path}", user.describe()))
        .evidence(path, listing(file))
        .evidence("user", format!("in the groups {groups}"))
        .symptom(format!("Permission denied (EACCES); {SYMPTOM}"));
    if !context.facts.confinement.maps_group(file.ownership.gid) {
        finding = finding.evidence("user namespace", "the node's group is unmapped here");
    }
    let is_hidden = matches!(context.facts.confinement.cgroup, DeviceCgroup::V2)
        && file.one_way_access.is_none()
        && context.facts.launch.is_none();
    if is_hidden && file.is_mounted_in && context.runtime().is_some_and(Runtime::uses_dockerfile) {
        finding = finding.evidence(
            "not checked",
            format!(
                "this refusal hides the cgroup's answer; a node that is only mounted in also needs the rule c {} rwm",
                file.number
            ),
        );
    }
    finding.fixes(node_fix::permission(context, path, file, rule, user))
}

fn describe(
    context: &Context,
    stack: &Stack,
    rule: &NodeRule,
    node: &Node,
    file: &NodeFile,
    obstacle: Obstacle,
) -> Option<Finding> {
    let (path, place) = (&node.path, context.kernel_place());
    let pass_again =
        || node_fix::launch(context, &Grant { devices: vec![(path.clone(), node.in_kernel)], ..Grant::default() });
    let remake = || {
        let make = node
            .in_kernel
            .map(|number| format!(" && mknod -m 0660 {} c {} {}", shell_word(path), number.major, number.minor))
            .unwrap_or_default();
        let command = format!("mv {} {}{make}", shell_word(path), shell_word(&format!("{path}.old")));
        let fix = Fix::manual(
            "Move it out of the way, so that the real node can be made; a reboot does the same.",
            [Step::new(place, command)],
        );
        // A container's own copy says nothing about the host's node.
        (place == Place::Target || file.is_mounted_in).then_some(fix)
    };
    Some(match obstacle {
        Obstacle::WrongKind => {
            let mut finding = NODE_WRONG
                .finding(path, format!("{path} is {}, not a character device", file.kind.describe()))
                .symptom(SYMPTOM);
            if file.kind == FileKind::Directory {
                finding = finding.evidence(
                    path,
                    "Docker makes a directory when -v names a path that the host lacks; --device reports that instead",
                );
            }
            finding.fixes(pass_again()).fixes(remake())
        }
        Obstacle::Stale(number) => NODE_WRONG
            .finding(path, format!("{path} is stale: it is device {}, and the kernel's is {number}", file.number))
            .fixes(pass_again())
            .fixes(remake()),
        Obstacle::Nodev(mount) => {
            let remount = Fix::manual(
                "Mount it without nodev.",
                [Step::new(place, format!("mount -o remount,dev {}", shell_word(&mount)))],
            );
            NODEV_MOUNT
                .finding(path, format!("{path} cannot be opened: {mount} is mounted nodev"))
                .evidence(path, listing(file))
                .fixes(pass_again())
                .fix(remount)
        }
        Obstacle::Mode => refused(context, node, file, rule, context.facts.user.as_ref()?),
        Obstacle::Policy => {
            let label = context.facts.confinement.security_label.as_deref();
            let finding = SECURITY_POLICY
                .finding(path, format!("{path} is refused by a security module, although its mode allows it"))
                .likely()
                .evidence(path, listing(file));
            label.iter().fold(finding, |finding, label| finding.evidence("security label", label)).fix(match label {
                Some(label) if label.contains("container_t") => Fix::manual("Let containers use the devices that they are given.", [Step::new(Place::Host, "setsebool -P container_use_devices=true")]),
                _ => Fix::advice("Find the denial in the audit log (`ausearch -m avc`, or dmesg), and allow the node in that policy."),
            })
        }
        Obstacle::Cgroup { source, statement, certain } => {
            let version = match context.facts.confinement.cgroup {
                DeviceCgroup::V1 { .. } => " (v1)",
                DeviceCgroup::V2 => " (v2)",
                DeviceCgroup::Unknown => "",
            };
            let mut fixes =
                node_fix::launch(context, &Grant { rules: vec![(path.clone(), file.number)], ..Grant::default() });
            if fixes.is_empty() {
                let rule = format!("--device-cgroup-rule 'c {} rwm'", file.number);
                fixes.push(Fix::manual(format!("Allow it in whatever started this process. For systemd that is DeviceAllow={path} rw; for Docker:"), [Step::new(Place::Launch, rule)]));
            }
            let finding = CGROUP
                .finding(path, format!("the device cgroup{version} does not allow {path}, although it is visible"))
                .likely_if(!certain);
            finding
                .evidence(path, listing(file))
                .evidence(&source, statement)
                .symptom(format!("Operation not permitted (EPERM); {SYMPTOM}"))
                .fixes(fixes)
        }
        Obstacle::NoDriver => WITHOUT_DRIVER
            .finding(path, format!("no kernel driver is behind {path}"))
            .evidence("/proc/devices", format!("nothing is registered as character device {}", file.number))
            .symptom("No such device or address (ENXIO)")
            .fix(kernel_driver::load(context, stack)),
    })
}

/// The nodes of a rule that have nothing in their way.
pub fn open_nodes<'c>(context: &Context<'c>, stack: &Stack, rule: &NodeRule) -> Vec<&'c Node> {
    let is_open =
        |node: &&Node| node.file.as_ref().is_ok_and(|file| obstacle::obstacles(context.facts, node, file).is_empty());
    context.facts.nodes.matching(stack, rule).into_iter().filter(is_open).collect()
}

/// What keeps the user from a stack's nodes. A fault of the kernel driver is reported as that, not here.
pub fn findings(context: &Context, stack: &Stack) -> Vec<Finding> {
    let facts = context.facts;
    let mut findings = Vec::new();
    let is_sought =
        |rule: &&NodeRule| !rule.optional && rule.paths.iter().all(|path| facts.nodes.sought.contains(&**path));
    for rule in stack.nodes.iter().filter(is_sought).filter(|rule| open_nodes(context, stack, rule).is_empty()) {
        let nodes = facts.nodes.matching(stack, rule);
        let before = findings.len();
        for node in &nodes {
            match &node.file {
                Ok(file) => findings.extend(
                    obstacle::obstacles(facts, node, file)
                        .into_iter()
                        .filter_map(|found| describe(context, stack, rule, node, file, found)),
                ),
                Err(miss @ Miss::Denied { at }) => {
                    let fix = Fix::manual(
                        "Let everyone enter the directory.",
                        [Step::new(context.kernel_place(), format!("chmod a+rx {}", shell_word(at)))],
                    );
                    findings.push(PERMISSION.finding(&node.path, format!("{} {miss}", node.path)).fix(fix));
                }
                Err(_) => {}
            }
        }
        let is_unknown = nodes.iter().any(|node| matches!(node.file, Err(Miss::Unchecked { .. })));
        let appears_later = rule.on_demand && context.runtime().is_none()
            || facts.launch.as_ref().is_some_and(|launch| launch.injects_devices && !launch.running);
        if findings.len() == before && !is_unknown && !appears_later && !kernel_driver::is_at_fault(context, stack) {
            findings.push(missing(context, stack, rule, &nodes));
        }
    }
    findings.retain(|finding| finding.kind != &WITHOUT_DRIVER || !kernel_driver::is_at_fault(context, stack));
    findings
}

/// Root's own success says nothing about the user who called `sudo`.
fn for_caller(context: &Context, stack: &Stack, caller: &User) -> Vec<Finding> {
    let of_rule = |rule: &NodeRule| {
        let nodes = open_nodes(context, stack, rule);
        let mut files = nodes.iter().filter_map(|node| Some((*node, node.file.as_ref().ok()?)));
        let (node, file) = files
            .clone()
            .next()
            .filter(|_| files.all(|(_, file)| !obstacle::mode_allows(context.facts, &caller.credentials, file)))?;
        Some(
            refused(context, node, file, rule, caller)
                .evidence("SUDO_UID", "root can open it, but the user who called cannot"),
        )
    };
    stack.nodes.iter().filter(|rule| !rule.optional).filter_map(of_rule).collect()
}

pub fn check(context: &Context) -> Vec<Draft> {
    let mut drafts = Vec::new();
    // A driver that the rules do not know is most likely the vendor's one for the board's GPU.
    let of_board = context
        .chips
        .iter()
        .find_map(|chip| context.rules.stack(chip.rule.stacks.first()?).filter(|stack| chip.can_run(stack)));
    let unknown = context
        .drivers
        .iter()
        .filter(|installed| installed.stack.is_none() && installed.driver.reached && installed.driver.file().is_some());
    let known = context.known_drivers().filter(|(_, stack)| switch::wants_gpu(context, stack));
    let has_own = context.known_drivers().any(|(_, stack)| context.chips.iter().any(|chip| chip.can_run(stack)));
    for (installed, stack) in
        known.chain(unknown.filter(|_| !has_own).filter_map(|installed| Some((*installed, of_board?))))
    {
        drafts.extend(findings(context, stack).into_iter().map(|finding| Impact::Access(installed.index).of(finding)));
        drafts
            .extend(context.facts.caller.iter().flat_map(|caller| for_caller(context, stack, caller)).map(Draft::from));
    }
    drafts
}
