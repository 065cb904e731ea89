//! Why a device that is wanted does not work while another does. Alone, such a fault is a note or a warning. Once
//! `--require` or the program needs that device, it is an error.

use crate::catalog::{causes, hardware, probe, program};
use crate::checks::{Context, Installed};
use crate::facts::driver::Origin;
use crate::finding::{Finding, Fix, Severity};

pub fn is_for_gpu(context: &Context, installed: Installed) -> bool {
    // A driver that only lies on the disk was never passed over, unless its GPU is here.
    let is_meant = installed.driver.origin != Origin::Unregistered;
    installed.stack.map_or(is_meant, |stack| is_meant && !stack.can_use_cpu() || context.has_chip_for(stack))
}

/// The gravest fault of the drivers that are wanted. Of equals, grading has put the likeliest driver's first.
pub fn reason(context: &Context, findings: &[Finding], is_wanted: &dyn Fn(Installed) -> bool) -> Option<usize> {
    let is_idle = |installed: &Installed| {
        !context.devices_of(*installed).any(|it| it.is_sound() && it.is_cpu() && installed.stack.is_none())
    };
    let keys: Vec<&str> =
        context.drivers().filter(|it| is_wanted(*it)).filter(is_idle).map(|it| it.driver.key()).collect();
    let blocks = |finding: &Finding| finding.blocks.as_deref().is_some_and(|key| keys.contains(&key));
    (0..findings.len()).filter(|at| blocks(&findings[*at])).min_by_key(|at| findings[*at].severity)
}

pub fn reason_for_no_gpu(context: &Context, findings: &[Finding]) -> Option<usize> {
    let of_chip =
        findings.iter().position(|it| [&hardware::CPU_ONLY, &hardware::NO_OPENCL_HARDWARE].contains(&it.kind));
    of_chip.or_else(|| reason(context, findings, &|installed| is_for_gpu(context, installed)))
}

/// Puts `effect` beneath the finding at `reason`, and makes errors of all the faults of that driver.
pub fn blame(effect: &mut Finding, findings: &mut [Finding], reason: Option<usize>) {
    let Some(reason) = reason else { return causes::file_beneath(effect, findings) };
    let (driver, kind) = (findings[reason].blocks.clone(), findings[reason].kind);
    for (at, finding) in findings.iter_mut().enumerate() {
        if at == reason || driver.is_some() && finding.blocks == driver {
            // A note's hardware is not in sight, so its fix may be for nothing.
            if finding.severity == Severity::Note {
                finding.fixes = finding.fixes.iter().cloned().map(Fix::for_a_person).collect();
            }
            finding.severity = Severity::Error;
        }
    }
    (effect.caused_by, effect.blocks) = (Some(kind), driver);
}

pub fn explain_programs(context: &Context, findings: &mut Vec<Finding>) {
    let needs_gpu = |finding: &mut Finding| finding.kind == &program::NEEDS_GPU && finding.is_error();
    for mut effect in Vec::from_iter(findings.extract_if(.., needs_gpu)) {
        if let reason @ Some(_) = reason_for_no_gpu(context, findings) {
            blame(&mut effect, findings, reason);
        }
        findings.push(effect);
    }
}

/// What lacks a device gets the fix of its cause, so that a reader of JSON need not look for it.
pub fn lend_fixes(findings: &mut [Finding]) {
    for at in 0..findings.len() {
        let effect = &findings[at];
        let is_cause = |it: &&Finding| {
            Some(it.kind) == effect.caused_by && (effect.blocks.is_none() || it.blocks == effect.blocks)
        };
        let best = findings.iter().find(is_cause).and_then(|cause| cause.fixes.first()).map(Fix::borrowed);
        if [&probe::UNMET, &program::NEEDS_GPU].contains(&effect.kind) {
            findings[at].fixes.splice(0..0, best);
        }
    }
}
