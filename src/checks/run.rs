//! What the user's own command showed under `run`: its messages, how it ended, and what could not
//! be watched.

use super::Context;
use super::hardware::Usability;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::catalog::{paste, probe, program};
use crate::facts::run::Run;
use crate::finding::{Basis, Fault, Severity};

/// For a program that ended well. It may try a call or a platform, and go on with another. A driver
/// may complain of one device, while it or another driver has a device that works.
fn may_be_routine(context: &Context, fault: &Fault) -> bool {
    let Some(speaker) = &fault.stack else {
        return [&paste::OPENCL_ERROR, &probe::NO_DEVICES].contains(&fault.kind);
    };
    let has_gpu = context
        .devices()
        .any(|device| device.is_sound() && !device.is_cpu());
    has_gpu
        || context.known_drivers().any(|(installed, stack)| {
            stack.id == **speaker
                && context
                    .devices_of(installed)
                    .any(|device| device.is_sound())
        })
}

fn shown(context: &Context, run: &Run) -> Vec<Fault> {
    let mut faults = context.messages.faults.clone();
    for fault in &mut faults {
        if !run.has_failed() && may_be_routine(context, fault) {
            fault.ceiling = fault.ceiling.at_most(Severity::Warning);
        }
    }
    if faults.is_empty() && run.found_no_driver && context.platforms().next().is_some() {
        faults.push(program::read_no_icd_file());
    }
    faults
}

fn gaps(run: &Run) -> Vec<Unchecked<'_>> {
    let mut gaps: Vec<Unchecked> = run.released.iter().map(Unchecked::Released).collect();
    gaps.extend(run.unwatched.as_deref().map(Unchecked::Unwatched));
    gaps.extend(run.set_uid_program.as_deref().map(Unchecked::SetUid));
    if run.ended_daemons {
        gaps.push(Unchecked::EndedJobs);
    }
    if run.left_jobs {
        gaps.push(Unchecked::LeftJobs);
    }
    gaps
}

pub fn check(context: &Context, usability: &Usability) -> Vec<Fault> {
    let Some(run) = &context.facts.run else {
        return Vec::new();
    };
    let mut faults = Vec::new();
    for fault in shown(context, run) {
        faults.push(program::watched(fault, usability.ran_a_kernel));
    }
    let is_unused = !run.is_about_opencl && run.unwatched.is_none();
    if faults.is_empty() && (run.has_failed() || is_unused) {
        faults.push(program::unrelated(run).based_on(Basis::LastResort));
    }
    if let Some(first) = faults
        .first_mut()
        .filter(|first| first.may_be_error() || run.has_failed())
    {
        *first = program::with_refusals(first.clone(), run);
    }
    faults.extend(gaps(run).iter().map(not_checked));
    faults
}
