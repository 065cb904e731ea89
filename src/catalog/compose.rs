//! A service's findings, as those of its Compose file: each with its line, and with all changes to
//! the file in one block.

use super::{device, runtime, start};
use crate::finding::compose::ServiceKeys;
use crate::finding::{Fault, Fix, Graded, Place, ServicePlace, Severity, Step, Subject, Work};
use crate::target::compose::Service;
use crate::text;

/// The keys that bear on a finding, nearest first.
fn keys(fault: &Fault) -> Vec<&str> {
    if fault.kind == &device::CGROUP {
        return vec!["device_cgroup_rules", "volumes"];
    }
    if let (true, Subject::Name(key)) = (fault.kind == &start::CANNOT_START, &fault.subject) {
        return vec![key];
    }
    if fault.kind == &device::PERMISSION {
        return vec!["user", "group_add", "devices"];
    }
    if fault.kind == &runtime::CACHE_UNUSABLE {
        return vec!["read_only", "user"];
    }
    match &fault.subject {
        Subject::Variable(name) => vec![name, "env_file", "environment"],
        Subject::Node(_) => vec!["devices"],
        _ => vec!["image", "build"],
    }
}

/// Adds the service, and the line that is nearest to the cause.
pub fn place(fault: &mut Fault, service: &Service) {
    let at = keys(fault)
        .into_iter()
        .chain([""])
        .find_map(|key| service.locations.get(key))
        .cloned()
        .unwrap_or_default();
    let name = text::printable(&service.name);
    let file = text::printable(&at.file);
    let line = match at.line {
        0 => String::new(),
        line => format!(":{line}"),
    };
    fault.summary = format!("{name} ({file}{line}): {}", fault.summary);
    fault.service = Some(ServicePlace {
        name,
        file,
        line: at.line,
    });
}

/// Moves a step into the block, if Compose has a key for it.
fn absorb(block: &mut ServiceKeys, step: &Step) -> bool {
    match &step.work {
        Work::Compose(keys) => block.merge(keys),
        Work::SetVariable(name, value) => block.add("environment", [format!("{name}={value}")]),
        Work::UnsetVariable(name) => {
            block.add("environment", [name.clone()]);
            let name = text::shell_word(name);
            block.others.push(format!(
                "# With no value, {name} is unset, unless .env or the shell sets it."
            ));
        }
        _ => return false,
    }
    true
}

/// Gives the first fault that needs a change to the file all such changes of the service.
pub fn join_fixes(faults: &mut [Graded], service: &Service) {
    let mut block = ServiceKeys::of(service);
    let mut changed: Vec<&mut Graded> = Vec::new();
    for fault in faults
        .iter_mut()
        .filter(|fault| fault.severity != Severity::Note)
    {
        let Some(mut best) = fault.fixes.first().cloned() else {
            continue;
        };
        if best.is_shown_elsewhere {
            continue;
        }
        best.steps.retain(|step| !absorb(&mut block, step));
        if best.steps.len() < fault.fixes[0].steps.len() {
            fault.fixes = Vec::from_iter(if best.has_steps() { Some(best) } else { None });
            changed.push(fault);
        }
    }
    let verb = if block.replaced.is_empty() {
        "Add these lines to"
    } else {
        "Use these lines in"
    };
    let all = Fix::manual(
        format!("{verb} the service. They have all its changes:"),
        [Step {
            place: Place::Launch,
            work: Work::Compose(block),
        }],
    );
    for (index, fault) in changed.into_iter().enumerate() {
        let own = if index == 0 {
            all.clone()
        } else {
            all.shown_elsewhere()
        };
        fault.fixes = match fault.fixes.pop() {
            Some(elsewhere) if index == 0 => vec![Fix::combined(vec![elsewhere, own])],
            elsewhere => elsewhere.into_iter().chain([own]).collect(),
        };
    }
}
