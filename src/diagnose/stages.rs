//! Pass 8: the overview at the top of a report: one status and a few words for each stage. It shows
//! how far things work, which a list of faults does not.

use crate::catalog::probe::UNMET;
use crate::catalog::{self, crash, program};
use crate::checks::hardware::Usability;
use crate::checks::{Context, Installed, device, listed, needs, switch};
use crate::facts::ProbeFacts;
use crate::facts::investigation::Reach;
use crate::facts::run::Run;
use crate::finding::Status::{self, Failed, NotChecked, Passed};
use crate::finding::{Basis, Finding, Party, Severity, Stage, StageName, Subject};
use crate::fit::{Fit, Knowledge};
use crate::probe::{Device, KernelResult};
use crate::{path, text};

const MAX_LINES: usize = 8;
const LONG_BUILDS_MILLISECONDS: u64 = 1000;

/// The status if there is no error, and what was seen.
struct Seen {
    status: Status,
    lines: Vec<String>,
    /// It is bad news, even if it is no error.
    is_poor: bool,
}

fn just(status: Status, line: &str) -> Seen {
    Seen {
        status,
        lines: vec![line.to_owned()],
        is_poor: false,
    }
}

fn poor(status: Status, line: &str) -> Seen {
    Seen {
        is_poor: true,
        ..just(status, line)
    }
}

/// The errors of a stage, ignored or not.
fn errors(findings: &[Finding], name: StageName) -> impl Iterator<Item = &Finding> {
    findings
        .iter()
        .filter(move |finding| finding.unignored == Severity::Error && finding.stage() == name)
}

/// A stage fails if it has an error, whatever else was seen.
pub fn with_findings(
    name: StageName,
    status: Status,
    lines: Vec<String>,
    findings: &[Finding],
) -> Stage {
    if errors(findings, name).next().is_none() {
        return Stage::new(name, status, lines);
    }
    Stage::new(name, Failed, lines)
        .ignored_if(errors(findings, name).all(|error| error.is_ignored()))
}

fn hardware(context: &Context) -> Seen {
    let hardware = &context.facts.hardware;
    if !context.facts.judges_hardware() || !hardware.visible && context.chips.is_empty() {
        return just(NotChecked, "not checked");
    }
    let on_soc = hardware
        .soc(context.rules)
        .map_or(String::new(), |(soc, _)| format!(" on {}", soc.name));
    let mut lines = Vec::new();
    for chip in &context.chips {
        let driver = chip
            .kernel_driver()
            .map_or(String::new(), |driver| format!(", kernel driver {driver}"));
        lines.push(format!("{}{on_soc}{driver}", chip.rule.name));
    }
    if lines.is_empty() {
        lines.push(format!("no known GPU{on_soc}"));
    }
    lines.extend(hardware.model.clone());
    let is_sure = hardware.skipped_trees.is_empty() && hardware.ambiguous_trees.is_empty();
    if !is_sure {
        lines.push("the device tree that boots is not known".to_owned());
    }
    Seen {
        status: if is_sure { Passed } else { NotChecked },
        lines,
        is_poor: context.chips.iter().all(|chip| chip.rule.stacks.is_empty()),
    }
}

fn nodes(context: &Context, findings: &[Finding]) -> Seen {
    let errors: Vec<_> = errors(findings, StageName::Device).collect();
    let closed = errors
        .iter()
        .map(|error| &error.subject)
        .filter(|subject| matches!(subject, Subject::Node(_)));
    let closed = text::unique(closed.map(Subject::text));
    let stacks = context
        .known_drivers()
        .map(|(_, stack)| stack)
        .filter(|stack| switch::wants_gpu(context, stack));
    let rules: Vec<_> = stacks
        .flat_map(|stack| stack.required_nodes().map(move |rule| (stack, rule)))
        .collect();
    let open = rules
        .iter()
        .flat_map(|(stack, rule)| device::open_nodes(context, stack, rule));
    let open = text::unique(open.map(|(node, _)| &node.path));
    let state = if context.facts.user.is_some() {
        "accessible"
    } else {
        "present"
    };
    if !closed.is_empty() {
        let are_missing = errors
            .iter()
            .all(|error| error.kind == &catalog::device::NODE_MISSING);
        let state = match (are_missing, closed.len()) {
            (true, 1) => "is missing",
            (true, _) => "are missing",
            (false, _) => "cannot be opened",
        };
        return just(Failed, &format!("{} {state}", text::and_list(closed)));
    }
    if !errors.is_empty() {
        return just(Failed, "a driver offers no device");
    }
    if context.known_drivers().next().is_none() {
        return just(NotChecked, "not checked");
    }
    if !device::uncertain_nodes(context).is_empty() {
        return just(
            NotChecked,
            "it is not known whether the nodes can be opened",
        );
    }
    if rules.is_empty() {
        return just(Passed, "the installed drivers need no device node");
    }
    match open.len() {
        0 if context.facts.nodes.sought.is_empty() => just(NotChecked, "not checked"),
        0 => poor(NotChecked, "no GPU node can be opened"),
        count => just(
            Passed,
            &format!(
                "{} {} {state}",
                text::and_list(open),
                if count == 1 { "is" } else { "are" }
            ),
        ),
    }
}

fn hosts_nodes(context: &Context) -> Seen {
    let stacks = context
        .chips
        .iter()
        .filter_map(|chip| context.advisor.best_stack(chip));
    let rules = stacks.flat_map(|stack| stack.required_nodes().map(move |rule| (stack, rule)));
    let nodes = rules.flat_map(|(stack, rule)| context.facts.nodes.matching(stack, rule));
    match &text::unique(
        nodes
            .filter(|node| node.file.is_ok())
            .map(|node| &node.path),
    )[..]
    {
        [] => poor(NotChecked, "no GPU node"),
        paths => just(
            Passed,
            &format!("containers can be given {}", text::and_list(paths)),
        ),
    }
}

fn loader(context: &Context) -> Seen {
    match (
        context.software.loader.closure.path(),
        &context.software.loader.identity,
    ) {
        (Some(path), Some(identity)) => just(Passed, &format!("{path} ({})", identity.describe())),
        (path, _) => poor(
            if path.is_some() { NotChecked } else { Failed },
            "no usable libOpenCL",
        ),
    }
}

fn driver_line(context: &Context, installed: Installed) -> String {
    let name = installed
        .stack
        .map_or(path::name(&installed.driver.name), |stack| &stack.name);
    match installed.driver {
        driver if !driver.closure.loads() && context.toolkit_with(&driver.name).is_some() => {
            format!("{name} comes with its container toolkit")
        }
        driver if !driver.closure.loads() => format!("{name} cannot be loaded"),
        driver if !driver.reached => format!("{name}, which the loader does not find"),
        _ => {
            if installed.stack.is_none() {
                installed.file().to_owned()
            } else {
                format!("{name} ({})", installed.file())
            }
        }
    }
}

fn drivers(context: &Context, findings: &[Finding]) -> Seen {
    if context.drivers.is_empty() {
        return poor(NotChecked, "none");
    }
    let any_loads = context
        .drivers()
        .any(|installed| installed.driver.reached && installed.driver.closure.loads());
    let status = if any_loads { Passed } else { NotChecked };
    // The mark stands beside the first line, so that is for a driver that has failed.
    let mut drivers = Vec::from_iter(context.drivers());
    drivers.sort_by_key(|installed| {
        let mut errors = errors(findings, StageName::Driver);
        !errors.any(|error| error.party == Party::Driver(installed.id))
    });
    Seen {
        status,
        lines: drivers
            .into_iter()
            .map(|installed| driver_line(context, installed))
            .collect(),
        is_poor: !any_loads,
    }
}

fn kernel_outcome<'a>(usability: &'a Usability, device: &'a Device) -> &'a str {
    match &device.kernel {
        KernelResult::Passed if usability.ran_a_kernel => "ran on",
        KernelResult::Passed => "ran, but not as your program would, on",
        KernelResult::WrongResult { .. } => "gave a wrong result on",
        _ => {
            if device.is_sound() {
                "not run on"
            } else {
                "did not run on"
            }
        }
    }
}

fn kernel(context: &Context, usability: &Usability) -> Seen {
    let mut lines = Vec::new();
    for platform in context.platforms() {
        for device in &platform.devices {
            let name = &device.info.name;
            let mut others = context
                .platforms()
                .filter(|other| other.name != platform.name);
            let is_shared =
                others.any(|other| other.devices.iter().any(|own| own.info.name == *name));
            let by = if is_shared {
                &format!(", with {}", platform.name)
            } else {
                ""
            };
            lines.push(format!("{} {name}{by}", kernel_outcome(usability, device)));
        }
    }
    match context.facts.probe {
        ProbeFacts::NotAsked => just(NotChecked, "not run (--probe none)"),
        ProbeFacts::Ran { .. } if lines.is_empty() => just(NotChecked, "found no device"),
        _ if lines.is_empty() => just(NotChecked, "not run"),
        _ => Seen {
            status: if usability.ran_a_kernel {
                Passed
            } else {
                NotChecked
            },
            lines,
            is_poor: context.devices().any(|device| {
                !device.is_sound()
                    || device.kernel == KernelResult::Passed && !usability.ran_a_kernel
            }),
        },
    }
}

/// What the program's calls did.
fn activity(run: &Run) -> Option<String> {
    let calls = run.calls.as_ref().filter(|_| run.is_about_opencl)?;
    let mut parts = Vec::from_iter(program::launches(run));
    if calls.build_milliseconds >= LONG_BUILDS_MILLISECONDS {
        parts.push(format!(
            "builds took {}",
            crash::seconds(calls.build_milliseconds)
        ));
    }
    if let Some(wait) = calls.wait.as_ref().filter(|_| run.was_stopped) {
        parts.push(format!("was in {}", wait.call));
    }
    Some(parts.join("; ")).filter(|line| !line.is_empty())
}

/// What the rules expect of the known programs, which have no error.
fn outlook(context: &Context, usability: &Usability) -> Option<Seen> {
    let app = context.software.app.as_ref();
    if context.facts.program.is_none() && app.is_some_and(|app| app.view.is_guess()) {
        return None;
    }
    let devices = listed::devices(context, usability);
    let mut seen = Seen {
        status: Passed,
        lines: Vec::new(),
        is_poor: false,
    };
    for rule in needs::in_question(context) {
        let is_shut_out = app.is_some_and(|app| app.lacks_backend(&rule.id))
            || needs::missing_name(context, rule).is_some();
        match needs::assess(context, rule, &devices) {
            Fit::Accepted(best) if !is_shut_out => {
                if !best.open.is_empty() || best.device.knowledge == Knowledge::Predicted {
                    seen.status = NotChecked;
                }
                seen.is_poor |= best.device.is_cpu();
                seen.lines.extend(catalog::needs::acceptance(rule, &best));
            }
            _ => {
                seen.status = NotChecked;
                seen.is_poor = true;
                seen.lines.push(format!("{} gets no device", rule.name));
            }
        }
    }
    Some(seen).filter(|seen| !seen.lines.is_empty())
}

/// The line of the user's program. Nothing if none was run or is known, and none has an error.
fn program(context: &Context, usability: &Usability, findings: &[Finding]) -> Option<Seen> {
    let mut own = errors(findings, StageName::Program).filter(|error| error.kind != &UNMET);
    let reason = own.next().map(|error| match (&error.basis, error.blocks) {
        _ if error.kind == &crash::CRASH => "crashed",
        _ if error.kind == &crash::HANG => "hung",
        _ if error.kind == &catalog::needs::REFUSES_DEVICE => "does not accept the device",
        _ if error.kind == &catalog::needs::WITHOUT_BACKEND => "has no OpenCL backend",
        (Basis::Rule(_), _) => "printed a known error",
        (_, Some(Reach::Platform)) => "found no OpenCL platform",
        (Basis::Watched, Some(Reach::Kernel)) => "had an OpenCL call fail",
        (Basis::Demand(_), _) => "got no GPU",
        _ => "cannot use OpenCL",
    });
    let Some(run) = &context.facts.run else {
        let failure = reason.map(|reason| just(Failed, reason));
        return failure.or_else(|| outlook(context, usability));
    };
    let mut lines = Vec::from_iter(activity(run));
    match reason {
        Some(reason) => lines.insert(0, format!("{reason}; {}", run.ending())),
        None => lines.push(run.ending()),
    }
    let status = if run.has_failed() || !run.is_about_opencl {
        NotChecked
    } else {
        Passed
    };
    Some(Seen {
        status,
        lines,
        is_poor: run.has_failed() || run.is_about_opencl && run.launched() == Some(false),
    })
}

fn stage(name: StageName, seen: Seen, findings: &[Finding]) -> Stage {
    let Seen {
        status,
        mut lines,
        is_poor,
    } = seen;
    if lines.len() > MAX_LINES {
        lines.splice(
            MAX_LINES - 1..,
            [format!("and {} more", lines.len() - MAX_LINES + 1)],
        );
    }
    let unmet = errors(findings, name).filter(|error| error.kind == &UNMET);
    lines.splice(
        0..0,
        unmet.map(|error| format!("--require {} is not met", error.subject)),
    );
    let has_flaw = findings
        .iter()
        .any(|finding| finding.is_flaw() && finding.stage() == name);
    with_findings(name, status, lines, findings).caution_if(is_poor || has_flaw)
}

pub fn summarise(context: &Context, usability: &Usability, findings: &[Finding]) -> Vec<Stage> {
    let stage = |name, seen| stage(name, seen, findings);
    let program = program(context, usability, findings).map(|seen| stage(StageName::Program, seen));
    if !context.facts.is_about_opencl() {
        return program.into_iter().collect();
    }
    if context.facts.is_container_host(context.rules) {
        let elsewhere = |name| stage(name, just(NotChecked, "the container image must have it"));
        let own = [
            stage(StageName::Hardware, hardware(context)),
            stage(StageName::Device, hosts_nodes(context)),
        ];
        return own
            .into_iter()
            .chain([StageName::Loader, StageName::Driver].map(elsewhere))
            .chain(program)
            .collect();
    }
    let stages = [
        stage(StageName::Hardware, hardware(context)),
        stage(StageName::Device, nodes(context, findings)),
        stage(StageName::Loader, loader(context)),
        stage(StageName::Driver, drivers(context, findings)),
        stage(StageName::Kernel, kernel(context, usability)),
    ];
    stages.into_iter().chain(program).collect()
}
