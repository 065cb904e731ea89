//! The overview at the top of a report: one status and a few words for each stage.

use super::context::Context;
use super::grading::Usability;
use super::{device, switch};
use crate::facts::ProbeFacts;
use crate::finding::{Finding, Severity, Stage, StageName, Status};
use crate::probe::KernelResult;
use crate::text;

const MAX_LINES: usize = 8;

/// Whether the stage was looked at, and what was seen.
type Seen = (bool, Vec<String>);

fn hardware(context: &Context) -> Seen {
    let hardware = &context.facts.hardware;
    if !context.judges_hardware() || !hardware.visible && context.chips.is_empty() {
        return (false, vec!["not checked".to_owned()]);
    }
    let on_soc = hardware.soc(context.rules).map_or(String::new(), |(soc, _)| format!(" on {}", soc.name));
    let describe = |chip: &crate::facts::hardware::Chip| {
        format!(
            "{}{on_soc}{}",
            chip.rule.name,
            chip.kernel_driver().map_or(String::new(), |driver| format!(", kernel driver {driver}"))
        )
    };
    let mut lines: Vec<String> = context.chips.iter().map(describe).collect();
    if lines.is_empty() {
        lines.push(format!("no known GPU{on_soc}"));
    }
    lines.extend(hardware.model.clone());
    (true, lines)
}

fn nodes(context: &Context) -> Seen {
    let stacks = context.known_drivers().map(|(_, stack)| stack).filter(|stack| switch::wants_gpu(context, stack));
    let rules: Vec<_> = stacks
        .flat_map(|stack| stack.nodes.iter().filter(|rule| !rule.optional).map(move |rule| (stack, rule)))
        .collect();
    let open = text::unique(
        rules.iter().flat_map(|(stack, rule)| device::open_nodes(context, stack, rule)).map(|node| node.path.as_str()),
    );
    let state = if context.facts.user.is_some() { "accessible" } else { "present" };
    match open.len() {
        _ if context.known_drivers().next().is_none() => (false, vec!["not checked".to_owned()]),
        _ if rules.is_empty() => (true, vec!["no device node is needed".to_owned()]),
        0 if context.facts.nodes.sought.is_empty() => (false, vec!["not checked".to_owned()]),
        0 => (false, vec!["no GPU node opens".to_owned()]),
        count => (true, vec![format!("{} {} {state}", text::and_list(open), if count == 1 { "is" } else { "are" })]),
    }
}

fn loader(context: &Context) -> Seen {
    let loader = &context.facts.software.loader;
    match (loader.closure.path(), &loader.identity) {
        (Some(path), Some(identity)) => (true, vec![format!("{path} ({})", identity.describe())]),
        _ => (false, vec!["no usable libOpenCL".to_owned()]),
    }
}

fn drivers(context: &Context) -> Seen {
    let describe = |installed: &super::context::Installed| match installed.driver {
        driver if !driver.closure.loads() => format!("{} cannot be loaded", installed.name()),
        driver if !driver.reached => format!("{} is not reached by the loader", installed.name()),

        _ if installed.stack.is_none() => installed.subject().to_owned(),
        _ => format!("{} ({})", installed.name(), installed.subject()),
    };
    let lines: Vec<String> = context.drivers.iter().map(describe).collect();
    (
        context.drivers.iter().any(|installed| installed.driver.reached && installed.driver.closure.loads()),
        if lines.is_empty() { vec!["none".to_owned()] } else { lines },
    )
}

fn kernel(context: &Context, usability: &Usability) -> Seen {
    let devices = context.platforms().flat_map(|platform| &platform.devices);
    let outcome = |device: &crate::probe::Device| match &device.kernel {
        KernelResult::Passed if usability.ran_a_kernel => "ran on",
        KernelResult::Passed => "ran only for the probe, on",
        _ if Context::is_sound(device) => "not run on",
        _ => "did not run on",
    };
    let lines: Vec<String> = devices.map(|device| format!("{} {}", outcome(device), device.info.name)).collect();
    let not_run =
        if matches!(context.facts.probe, ProbeFacts::NotAsked) { "not run (--probe none)" } else { "not run" };
    (usability.ran_a_kernel, if lines.is_empty() { vec![not_run.to_owned()] } else { lines })
}

pub fn summarise(context: &Context, usability: &Usability, findings: &[Finding]) -> Vec<Stage> {
    let has_loader = context.facts.software.loader.closure.path().is_some();
    let stage = |name: StageName, (was_checked, mut lines): Seen| {
        let is_error = |finding: &&Finding| finding.severity == Severity::Error && finding.kind.stage == name;
        let has_error = findings.iter().any(|finding| is_error(&finding));
        let status = match was_checked {
            _ if has_error || name == StageName::Loader && !has_loader => Status::Failed,
            true => Status::Passed,
            false => Status::NotChecked,
        };
        if name == StageName::Device && has_error {
            let nodes = text::unique(
                findings
                    .iter()
                    .filter(is_error)
                    .map(|finding| &finding.subject)
                    .filter(|subject| subject.starts_with("/dev/")),
            );
            lines = vec![if nodes.is_empty() {
                "a driver offers no device".to_owned()
            } else {
                format!("{} cannot be opened", text::and_list(nodes))
            }];
        }
        if lines.len() > MAX_LINES {
            let more = lines.len() - MAX_LINES + 1;
            lines.splice(MAX_LINES - 1.., [format!("and {more} more")]);
        }
        Stage::new(name, status, lines)
    };
    vec![
        stage(StageName::Hardware, hardware(context)),
        stage(StageName::Device, nodes(context)),
        stage(StageName::Loader, loader(context)),
        stage(StageName::Driver, drivers(context)),
        stage(StageName::Kernel, kernel(context, usability)),
    ]
}
