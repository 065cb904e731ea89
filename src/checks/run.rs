//! What the user's own command showed under `run`: its messages, how it ended, and what could not
//! be watched.

use super::hardware::Usability;
use super::{Context, calls};
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::catalog::{paste, probe, program, runtime};
use crate::facts::investigation::Reach;
use crate::facts::run::Run;
use crate::finding::{Basis, Fault, Severity, Source};

/// Of a stopped container's log, so many lines are shown.
const LAST_LINES: usize = 4;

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
    if let Some(calls) = run.calls.as_ref().filter(|_| run.is_about_opencl) {
        gaps.extend(calls.missed.map(Unchecked::Calls));
        if calls.may_launch_unseen() && !calls.has_launched() {
            gaps.push(Unchecked::CommandBuffers);
        }
    }
    if run.ended_daemons {
        gaps.push(Unchecked::EndedJobs);
    }
    if run.left_jobs {
        gaps.push(Unchecked::LeftJobs);
    }
    gaps
}

/// A program that goes on without its cache only builds its kernels at each start.
fn own_cache(context: &Context, run: &Run) -> Option<Fault> {
    let fault = runtime::own_cache_unusable(&context.advisor, &run.command, run.cache.as_ref()?);
    let fault = fault.stopping_program(Reach::Kernel);
    if run.has_failed() && run.launched() != Some(true) {
        Some(fault.based_on(Basis::LastResort))
    } else {
        Some(fault.at_most(Severity::Note))
    }
}

fn unrelated(context: &Context, run: &Run) -> Fault {
    let mut fault = program::unrelated(run).based_on(Basis::LastResort);
    if run.is_about_opencl {
        fault = program::with_progress(fault, run);
    }
    for rule in run
        .idle_programs
        .iter()
        .filter_map(|id| context.rules.program(id))
    {
        fault = program::with_enabling(fault, rule);
    }
    // Nobody has just seen a container's log go by.
    if context.facts.target.is_guest() {
        let last = run.lines.len().saturating_sub(LAST_LINES);
        fault = fault.quote(Source::ProgramOutput, &run.lines[last..]);
    }
    fault
}

pub fn check(context: &Context, usability: &Usability) -> Vec<Fault> {
    let Some(run) = &context.facts.run else {
        return Vec::new();
    };
    let mut faults = calls::check(context, run);
    let is_explained = faults.iter().any(|fault| fault.ceiling != Severity::Note);
    for fault in shown(context, run) {
        if calls::is_in_record(run, &fault, is_explained) {
            if let Some(first) = faults
                .first_mut()
                .filter(|first| first.kind == &paste::NO_PLATFORMS)
            {
                first.evidence.extend(fault.evidence);
            }
        } else {
            faults.push(program::watched(fault, usability.ran_a_kernel));
        }
    }
    faults.extend(own_cache(context, run));
    let is_unused = !run.is_about_opencl && run.unwatched.is_none();
    let says_why = |fault: &Fault| fault.ceiling != Severity::Note || fault.gap.is_some();
    if !faults.iter().any(says_why) && (run.has_failed() || is_unused) {
        faults.insert(0, unrelated(context, run));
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
