//! Findings on device nodes: missing, not the right device, or refused by a mode, a cgroup, a mount
//! or a policy.

use crate::advice::Advisor;
use crate::advice::grant::Grant;
use crate::advice::node::Refusal;
use crate::advice::passthrough::usual_path;
use crate::audit;
use crate::facts::confinement::Confinement;
use crate::facts::confinement::{DeviceCgroup, Runtime};
use crate::facts::nodes::{Node, NodeFile};
use crate::facts::service::Unit;
use crate::facts::workload::Worker;
use crate::finding::{
    Fault, Fix, Kind, Place, Severity, Source, StageName, Step, Subject, Symptom,
};
use crate::rules::Stack;
use crate::target::launch::Engine;
use crate::text::{self, shell_word};
use crate::tree::{self, DeviceNumber, Miss};

/// A node that a driver needs.
#[derive(Clone, Copy)]
pub struct Needed<'n> {
    pub stack: &'n Stack,
    pub path: &'n str,
    /// Nothing if it is not there, or is known only from a paste.
    pub file: Option<&'n NodeFile>,
}

impl Needed<'_> {
    fn fault(self, kind: &'static Kind, summary: String) -> Fault {
        kind.about(Subject::Node(self.path.to_owned()), summary)
            .of_stack(self.stack)
    }

    /// With a line as `ls -l` would give it, in numbers.
    fn listed(self, kind: &'static Kind, summary: String) -> Fault {
        let fault = self.fault(kind, summary);
        let Some(NodeFile {
            number,
            ownership,
            group_name,
            ..
        }) = self.file
        else {
            return fault;
        };
        let mode = ownership.mode & 0o777;
        let uid = ownership.uid;
        let gid = ownership.gid;
        let name = group_name
            .as_ref()
            .map_or(String::new(), |name| format!(" ({name})"));
        let acl = if ownership.acl.is_empty() {
            ""
        } else {
            ", with an ACL"
        };
        let listing = format!(
            "character device {number}, mode {mode:04o}, owner {uid}, group {gid}{name}{acl}"
        );
        fault.evidence(Source::at(self.path), listing)
    }

    fn mknod(self, number: DeviceNumber) -> String {
        format!(
            "mknod -m 0660 {} c {} {}",
            shell_word(self.path),
            number.major,
            number.minor
        )
    }

    /// For a finding whose kind is a guess: the driver says that the node does not open, and not
    /// why.
    pub fn for_unknown_reason(self, fault: Fault) -> Fault {
        let name = &self.stack.name;
        let path = self.path;
        let summary = format!(
            "the {name} driver cannot open {path}: it is missing, or the user may not open it"
        );
        Fault {
            summary: text::printable(&summary),
            ..fault.likely()
        }
    }
}

pub const NODE_MISSING: Kind = Kind {
    id: "device-node-missing",
    stage: StageName::Device,
    title: "The driver's device node does not exist",
    explanation: "A driver reaches the GPU through a device node, such as /dev/galcore. A \
        container has only the nodes that it was given. On a host, a missing node means that the \
        kernel driver is not loaded, or that it found no GPU.",
    example: "the host has this GPU, but the container was not given /dev/galcore",
    usual_fix: "On a host, load the kernel module. For a container, add the node to `docker run`:\n\
        --device /dev/galcore",
};

fn offered_by_kernel(node: &Node) -> Option<String> {
    Some(format!(
        "the kernel has {} as character device {}",
        node.path, node.in_kernel?
    ))
}

/// `known` are the nodes that the kernel or the host has. `has_gpu` says that the GPU is there,
/// with its driver.
pub fn node_missing(advisor: &Advisor, node: Needed, known: &[&Node], has_gpu: bool) -> Fault {
    let path = node.path;
    let name = &node.stack.name;
    let is_confined = advisor.is_in_container() || advisor.runtime.is_some() && !known.is_empty();
    let guest = if advisor.runtime == Some(Runtime::Systemd) {
        "service"
    } else {
        "container"
    };
    let summary = match (is_confined, has_gpu) {
        (true, true) => format!("the host has this GPU, but the {guest} was not given {path}"),
        (true, false) => format!("the {name} driver needs {path}, which is not in the container"),
        (false, _) => format!("the {name} driver needs {path}, which does not exist"),
    };

    let mut fault = node
        .fault(&NODE_MISSING, summary)
        .symptom(Symptom::NodeUnavailable);
    if advisor
        .facts
        .is_none_or(|facts| facts.hardware.predicted_from.is_none())
    {
        fault = fault.statements(
            Source::at("/sys"),
            known.iter().filter_map(|node| offered_by_kernel(node)),
        );
    }
    let (is_seen_from_host, shares_dev) = advisor.facts.map_or((false, false), |facts| {
        (facts.target.is_guest(), facts.confinement.shares_dev)
    });
    let host_lacks_it = is_confined && known.is_empty() && (is_seen_from_host || shares_dev);
    if host_lacks_it {
        fault.summary = text::printable(&format!(
            "the {name} driver needs {path}, which the host does not have"
        ));
    } else if !has_gpu && advisor.facts.is_some_and(|facts| facts.hardware.visible) {
        let doubt = if is_confined {
            ", so the node may be missing on the host too"
        } else {
            ""
        };
        fault = fault.evidence(
            Source::at("/sys"),
            format!("shows no device that has this node{doubt}"),
        );
    }
    if advisor.is_from_paste() {
        let load = advisor
            .load_module(node.stack)
            .introduced_by("The host may lack the node too.");
        pass_nodes(advisor, fault, node, known).fix(load)
    } else if host_lacks_it {
        let load = advisor.load_module(node.stack);
        let pass = if shares_dev {
            None
        } else {
            pass_nodes(advisor, fault.clone(), node, known)
                .fixes
                .into_iter()
                .next()
        };
        match pass {
            Some(pass) => fault.fix(load.and_then(pass)),
            None => fault.fix(load),
        }
    } else if is_confined && !has_gpu && advisor.facts.is_some_and(|facts| facts.hardware.visible) {
        let mut fault = pass_nodes(advisor, fault, node, known);
        let doubt = "First check that the host has this node, or the container will not start.";
        let fixes = fault.fixes.drain(..).map(|fix| fix.introduced_by(doubt));
        fault.fixes = fixes.collect();
        fault
    } else if is_confined {
        pass_nodes(advisor, fault, node, known)
    } else if let Some(number) = known.first().and_then(|known| known.in_kernel) {
        let how = "The kernel has the device, but nothing made its node. Mount devtmpfs on /dev, \
            or make the node for this boot.";
        fault.fix(Fix::command(how, Place::Target, node.mknod(number)))
    } else if let Some(advice) = node
        .stack
        .node_rules(node.path)
        .find_map(|rule| rule.advice.as_ref())
    {
        fault.advice(advice)
    } else {
        fault.fix(advisor.load_module(node.stack))
    }
}

/// Adds what gives a container the nodes, and the groups that its user will need for them.
fn pass_nodes(advisor: &Advisor, fault: Fault, node: Needed, known: &[&Node]) -> Fault {
    let mut grant = Grant::of_node(&usual_path(node.path), None);
    if !known.is_empty() {
        grant.devices = known
            .iter()
            .map(|node| (node.path.clone(), node.in_kernel))
            .collect();
    }
    let is_inside = advisor
        .facts
        .is_some_and(|facts| facts.target.can_be_probed());
    if known.is_empty() && is_inside {
        advisor.admit(&mut grant, node.stack, &usual_path(node.path), None);
    }
    let found = advisor.facts.map(|facts| &facts.nodes);
    let optional = node.stack.nodes.iter().filter(|rule| rule.optional);
    let optional = optional.flat_map(|rule| {
        found
            .map(|all| all.matching(node.stack, rule))
            .unwrap_or_default()
    });
    let optional: Vec<&Node> = optional
        .filter(|node| node.file.is_err() && !known.is_empty())
        .collect();
    grant.devices.extend(
        optional
            .iter()
            .map(|node| (node.path.clone(), node.in_kernel)),
    );
    for known in known.iter().chain(&optional) {
        advisor.admit(&mut grant, node.stack, &known.path, known.on_host.as_ref());
    }
    fault
        .fixes(advisor.container_advice(node.stack))
        .fixes(advisor.launch(&grant))
}

pub const NODE_WRONG: Kind = Kind {
    id: "device-node-wrong",
    stage: StageName::Device,
    title: "The node is not the right device",
    explanation: "Docker makes a directory when -v names a path that the host does not have. A \
        node that was made with mknod is wrong once Linux gives the device other numbers.",
    example: "/dev/galcore is a directory, not a character device",
    usual_fix: "Remove the wrong node, or reboot. Give a container the node with --device, not \
        with -v.",
};

/// `in_kernel` is the number that the node should have.
pub fn node_wrong(advisor: &Advisor, node: Needed, in_kernel: Option<DeviceNumber>) -> Fault {
    let path = node.path;
    let kind = node.file.map(|file| file.kind);
    let about = |problem: &str| node.fault(&NODE_WRONG, format!("{path} is {problem}"));
    let mut fault = match (node.file, in_kernel) {
        (
            Some(NodeFile {
                kind: tree::Kind::CharDevice,
                number,
                ..
            }),
            Some(right),
        ) => about(&format!(
            "stale: it is device {number}, and the kernel's is {right}"
        )),
        (Some(file), _) => about(&format!("{}, not a character device", file.kind.describe()))
            .symptom(Symptom::NodeUnavailable),
        (None, _) => about("not a character device"),
    };
    if kind.is_none_or(|kind| kind == tree::Kind::Directory) {
        let why = "Docker makes a directory when -v names a path that the host lacks; --device \
            reports that instead";
        fault = fault.evidence(
            if kind.is_some() {
                Source::at(path)
            } else {
                Source::Rules
            },
            why,
        );
    }
    fault = fault.fixes(advisor.launch(&Grant::of_node(path, in_kernel)));
    // A container's own copy says nothing about the host's node.
    if advisor.is_in_container() && node.file.is_some_and(|file| !file.is_mounted_in) {
        return fault;
    }
    let make = in_kernel.map_or(String::new(), |number| {
        format!(" && {}", node.mknod(number))
    });
    let command = format!(
        "mv {} {}{make}",
        shell_word(path),
        shell_word(&format!("{path}.old"))
    );
    let how = "Rename it, so that the real node can be made. A reboot does the same.";
    fault.fix(Fix::command(how, advisor.kernel_place(), command))
}

pub const PERMISSION: Kind = Kind {
    id: "device-permission",
    stage: StageName::Device,
    title: "The user has no permission to open the node",
    explanation: "open fails with EACCES. Drivers often report that as error -6. On a host, the \
        user must be in the node's group. A desktop's ACL covers the console, but not ssh. In a \
        container, only the group's number counts.",
    example: "alice (uid 1000) has no permission to open /dev/galcore",
    usual_fix: "For a container, give the group's number to --group-add. On a host, add the user \
        to the group, and log in again:\n\
        usermod -aG video USER",
};

pub enum Denial<'d> {
    Node(Refusal<'d>),
    /// The same, for the user who called `sudo`.
    NodeToCaller(Refusal<'d>),
    /// The same, for one process of a container in which another can open it.
    NodeToWorker(Refusal<'d>, &'d Worker),
    /// A directory on the way to the node.
    Directory(&'d str),
}

pub fn permission(advisor: &Advisor, node: Needed, denial: Denial) -> Fault {
    let refusal = match &denial {
        Denial::Node(refusal)
        | Denial::NodeToCaller(refusal)
        | Denial::NodeToWorker(refusal, _) => refusal,
        Denial::Directory(at) => {
            let command = format!("chmod a+rx {}", shell_word(at));
            let fix = Fix::command(
                "Let everyone enter the directory.",
                advisor.kernel_place(),
                command,
            );
            return node
                .fault(
                    &PERMISSION,
                    format!("{} {}", node.path, Miss::Denied { at: at.to_string() }),
                )
                .fix(fix);
        }
    };
    let who = refusal
        .user
        .map_or(refusal.user_name.unwrap_or("the user").to_owned(), |user| {
            user.describe()
        });
    let mut fault = node.listed(
        &PERMISSION,
        format!("{who} has no permission to open {}", node.path),
    );
    if let Some(facts) = advisor.facts
        && let Some(user) = refusal.user
        && let Some(file) = node.file
    {
        let groups = text::unique(
            [&user.credentials.gid]
                .into_iter()
                .chain(&user.credentials.groups)
                .map(u32::to_string),
        );
        fault = fault.evidence(
            Source::Label("user"),
            format!("in the groups {}", groups.join(", ")),
        );
        if !facts.confinement.maps_group(file.ownership.gid) {
            fault = fault.evidence(
                Source::Label("user namespace"),
                "the node's group has no number in it",
            );
        }
        if advisor.may_hide_cgroup(file) {
            fault = fault.evidence(
                Source::Label("not checked"),
                "the device cgroup may block the node too",
            );
        }
    }
    for rule in refusal.udev_rules {
        fault = fault.quote(Source::at(&rule.file), [&rule.line]);
    }
    if let Denial::NodeToCaller(_) = denial {
        fault = fault.evidence(
            Source::at("SUDO_UID"),
            "root can open it, but the user who called cannot",
        );
    }
    if let Denial::NodeToWorker(_, Worker { pid, name, .. }) = denial {
        let statement = format!(
            "{name} (process {pid}) runs as this user; another process of the container can open \
            the node"
        );
        fault = fault
            .evidence(Source::Label("container"), statement)
            .at_most(Severity::Warning);
    }
    fault
        .symptom(Symptom::NodeDenied)
        .fixes(advisor.for_refusal(refusal, node.file))
}

pub const CGROUP: Kind = Kind {
    id: "device-cgroup",
    stage: StageName::Device,
    title: "The device cgroup does not allow the node",
    explanation: "The node is visible, but open fails with EPERM, even for root. A bind mount \
        such as -v /dev:/dev shows a node, but does not allow it. --device does both. cgroup v1 \
        lists its rules in devices.list. With cgroup v2, cldoctor asks Linux with access(2), or \
        asks the engine for its settings.",
    example: "the device cgroup (v1) does not allow /dev/galcore, although it is visible",
    usual_fix: "Add the node to `docker run`. For a systemd service, use DeviceAllow=.\n\
        --device /dev/galcore",
};

/// What shows that the device cgroup refuses a node.
#[derive(Clone, Copy)]
pub enum CgroupSign<'c> {
    /// This `devices.list`.
    List(&'c str),
    Engine(Engine),
    /// The settings of systemd units.
    Units,
    /// The kernel answers EPERM.
    Kernel,
}

fn is_mended_in_file(
    confinement: &Confinement,
    path: &str,
    number: DeviceNumber,
    unit: &Unit,
) -> bool {
    unit.pending
        .as_ref()
        .is_some_and(|pending| !confinement.service.denies(pending, path, Some(number)))
}

/// Names each unit that refuses the node. One whose files allow it already only has to be loaded
/// again.
fn by_units(advisor: &Advisor, mut fault: Fault, path: &str, number: DeviceNumber) -> Fault {
    let Some(confinement) = advisor.facts.map(|facts| &facts.confinement) else {
        return fault;
    };
    let units = confinement.denying(path, Some(number));

    for unit in &units {
        fault = fault.evidence(Source::at(&unit.name), unit.settings.join(", "));
    }
    if units
        .iter()
        .all(|unit| is_mended_in_file(confinement, path, number, unit))
    {
        fault = fault.fix(advisor.reload_service());
    }
    fault.likely_if(!confinement.service.is_in_force)
}

pub fn cgroup(advisor: &Advisor, node: Needed, sign: CgroupSign) -> Fault {
    let version = match advisor.facts.map(|facts| &facts.confinement.cgroup) {
        Some(DeviceCgroup::V1 { .. }) => " (v1)",
        Some(DeviceCgroup::V2) => " (v2)",
        _ => "",
    };
    let summary = format!(
        "the device cgroup{version} does not allow {}, although it is visible",
        node.path
    );
    let fault = node
        .listed(&CGROUP, summary)
        .symptom(Symptom::NodeNotPermitted);
    let allow = format!("DeviceAllow={} rw", node.path);
    let Some(NodeFile { number, .. }) = node.file else {
        let unit = Fix::command(
            "For a systemd service, add to its unit:",
            Place::Launch,
            allow,
        );
        return fault
            .fixes(advisor.launch(&Grant::of_node(node.path, None)))
            .fix(unit);
    };
    let lacks_rule = format!("no rule allows reading and writing c {number}");
    let fault = match sign {
        CgroupSign::List(file) => fault.evidence(Source::at(file), lacks_rule),
        CgroupSign::Engine(engine) => {
            let is_planned = advisor.facts.is_some_and(|facts| facts.is_yet_to_run());
            let source = if is_planned {
                "the service".to_owned()
            } else {
                format!("{} inspect", engine.program())
            };
            fault.evidence(Source::Place(source), lacks_rule)
        }
        CgroupSign::Units => by_units(advisor, fault, node.path, *number),
        CgroupSign::Kernel => fault.evidence(
            Source::at("access(2)"),
            "fails with EPERM, which only the device cgroup gives, even to root",
        ),
    };
    let mut fixes = advisor.launch(&Grant {
        rules: vec![(node.path.to_owned(), *number)],
        ..Grant::default()
    });
    if fixes.is_empty() {
        let how = format!(
            "Allow it in whatever started this process. For systemd that is {allow}; for Docker:"
        );
        fixes.push(Fix::command(
            how,
            Place::Launch,
            format!("--device-cgroup-rule 'c {number} rwm'"),
        ));
    }
    fault.fixes(fixes)
}

pub const NODEV_MOUNT: Kind = Kind {
    id: "device-nodev-mount",
    stage: StageName::Device,
    title: "The node is on a nodev mount",
    explanation: "On a file system that is mounted with nodev, no device node can be opened. \
        That is also true for root.",
    example: "/dev/galcore cannot be opened: /dev is mounted nodev",
    usual_fix: "Mount the file system without nodev. Give a container the node with --device.",
};

pub fn nodev_mount(advisor: &Advisor, node: Needed, mount: &str) -> Fault {
    let remount = Step::command(
        advisor.kernel_place(),
        format!("mount -o remount,dev {}", shell_word(mount)),
    );
    let fault = node.listed(
        &NODEV_MOUNT,
        format!("{} cannot be opened: {mount} is mounted nodev", node.path),
    );
    fault
        .fixes(advisor.launch(&Grant::of_node(node.path, None)))
        .fix(Fix::manual("Mount it without nodev.", [remount]))
}

pub const WITHOUT_DRIVER: Kind = Kind {
    id: "device-without-driver",
    stage: StageName::Device,
    title: "The node has no kernel driver behind it",
    explanation: "The node was made by hand, or came with an image. No kernel driver has its \
        number, so open fails with ENXIO or ENODEV. The module is not loaded on the host, or it \
        has another number.",
    example: "no kernel driver is behind /dev/galcore",
    usual_fix: "Load the module on the host. For Vivante:\n\
        modprobe galcore",
};

pub fn without_driver(advisor: &Advisor, node: Needed) -> Fault {
    let unregistered = node
        .file
        .map(|file| format!("nothing is registered as character device {}", file.number));
    node.fault(
        &WITHOUT_DRIVER,
        format!("no kernel driver is behind {}", node.path),
    )
    .statements(Source::at("/proc/devices"), unregistered)
    .symptom(Symptom::NodeWithoutDevice)
    .fix(advisor.load_module(node.stack))
}

pub const SECURITY_POLICY: Kind = Kind {
    id: "device-security-policy",
    stage: StageName::Device,
    title: "A security module blocks the node",
    explanation: "The node's mode allows the user, but open still fails with EACCES. The usual \
        cause is SELinux or Smack.",
    example: "/dev/galcore is blocked by a security module, although its mode allows it",
    usual_fix: "Find the rule in the audit log, and allow the node in that policy:\n\
        ausearch -m avc",
};

/// `label` is the process's SELinux context or AppArmor profile, or the audit line that holds it.
pub fn helper_missing(node: Needed, helper: &str) -> Fault {
    let summary = format!(
        "{} does not exist, and only root can make it, since {helper} is not installed",
        node.path
    );
    let name = crate::path::name(helper);
    node.fault(&NODE_MISSING, summary)
        .advice(format!("Install the package that has {name}."))
}

/// For a pasted listing, which may be of a host or of a container.
pub fn in_foreign_group(refused: Fault, node: &str, group: &str) -> Fault {
    let summary = format!(
        "{node} belongs to the group {group}, and not to render or video. In a container, the \
        host's number for that group has another name"
    );
    let flag = Step::flag(format!(
        "--group-add \"$(stat -c %g {})\"",
        shell_word(node)
    ));
    let how = format!(
        "In LXC, give the node the gid of the container's render group. In Docker, add this. The \
        files of {group} then open too."
    );
    Fault {
        summary: text::printable(&summary),
        fixes: vec![Fix::manual(how, [flag])],
        ..refused
    }
}

/// The log shows that a program with a label of its own was refused.
pub fn past_denial(node: Needed, denial: &audit::Denial) -> Fault {
    let audit::Denial { program, label, .. } = denial;
    let path = node.path;
    let module = if denial.is_selinux {
        "SELinux"
    } else {
        "AppArmor"
    };
    let summary =
        format!("{module} has denied {program} ({label}) the use of {path}, since the last boot");
    let fault = node.fault(&SECURITY_POLICY, summary).likely();
    if label == "container_t" {
        return fault.fixes(security_policy(node, Some(label)).fixes);
    } else if !denial.is_selinux {
        return fault.advice(format!("Add the line `{path} rw,` to the profile {label}, and load it again with apparmor_parser -r."));
    }
    let make = format!(
        "ausearch -m avc -c {} --raw | grep {} | audit2allow -M gpu-access",
        shell_word(program),
        shell_word(crate::path::name(path))
    );
    let steps = [
        Step::command(Place::Target, make),
        Step::words(Place::Target, "Read gpu-access.te before you go on."),
        Step::command(Place::Target, "semodule -i gpu-access.pp"),
    ];
    fault.fix(Fix::manual("Allow it in a policy module.", steps))
}

pub fn security_policy(node: Needed, label: Option<&str>) -> Fault {
    let summary = format!(
        "{} is blocked by a security module, although its mode allows it",
        node.path
    );
    let fault = node
        .listed(&SECURITY_POLICY, summary)
        .statements(Source::Label("security label"), label);
    if label.is_some_and(|label| label.contains("container_t")) {
        let how = "Let containers use the devices that they are given.";
        return fault.fix(Fix::command(
            how,
            Place::Host,
            "setsebool -P container_use_devices=true",
        ));
    }
    fault.advice(
        "Find the denial in the audit log (`ausearch -m avc`, or dmesg), and allow the \
        node in that policy.",
    )
}
