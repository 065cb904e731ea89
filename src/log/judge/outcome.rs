//! What programs reported: the symptoms, which are filed beneath their cause where the paste shows one.

use super::Case;
use crate::catalog::error_codes::DEVICE_NOT_FOUND;
use crate::catalog::{messages, paste, probe, program};
use crate::finding::{Finding, Severity};
use crate::log::paste::Quote;
use crate::log::seen::{Failure, Seen};

const MAX_FAILURES: usize = 4;
/// How far a wrapped message of the linker reaches.
const MESSAGE_LINES: u64 = 3;
/// From CL_INVALID_MEM_OBJECT to CL_INVALID_VALUE.
const INVALID_HANDLES: std::ops::RangeInclusive<i32> = -38..=-30;

pub fn symptoms(case: &Case) -> Vec<Finding> {
    let (run, mut symptoms) = (&case.seen.run, Vec::new());
    if !run.no_platforms.is_empty() {
        let is_of_root = run.no_platforms.iter().any(|quote| run.is_under_sudo(quote));
        symptoms.push(Finding { is_of_root, ..paste::no_platforms().quoting(&run.no_platforms) });
    }
    for (platform, quote) in run.empty_platforms() {
        symptoms
            .push(case.graded(probe::no_devices(Some(&platform.name), None, None).quoting([quote]), Severity::Note));
    }
    // Programs ask each platform for each type of device, and go on after a failure with handles that they never got.
    let got_nothing = case.found_nothing && !symptoms.is_empty();
    let is_noise = |failure: &&Failure| {
        failure.code == DEVICE_NOT_FOUND && (case.is_healthy || !run.without_devices.is_empty())
            || got_nothing && INVALID_HANDLES.contains(&failure.code)
    };
    for failure in run.failures.iter().filter(|failure| !is_noise(failure)).take(MAX_FAILURES) {
        let platform = if failure.is_drivers_fault { failure.platform.as_deref() } else { None };
        symptoms.push(paste::failed_call(&failure.call, failure.code, platform).quoting([&failure.quote]));
    }
    symptoms
        .extend(run.of_programs.iter().map(|(rule, message, quote)| program::message(rule, message).quoting([quote])));
    symptoms
}

/// For a paste in which no error was found.
pub fn last_word(seen: &Seen, findings: &[Finding]) -> Option<Finding> {
    let (run, has_device) = (&seen.run, !seen.run.with_devices.is_empty());
    // Sound drivers complain too, so a listed device or a known reading of the paste outweighs mere words.
    let is_open = !has_device && findings.iter().all(|finding| finding.kind == &messages::HARMLESS);
    let is_weighed =
        |quote: &&Quote| seen.linker.iter().any(|message| message.quote.line.abs_diff(quote.line) <= MESSAGE_LINES);
    let complaints = Vec::from_iter(run.complaints.iter().filter(|quote| !is_weighed(quote)));
    if findings.iter().any(Finding::is_error) {
        None
    } else if !run.crashes.is_empty() {
        Some(paste::program_failed(true).quoting(&run.crashes))
    } else if is_open && !complaints.is_empty() {
        Some(paste::program_failed(false).quoting(complaints))
    } else {
        (!has_device)
            .then(|| paste::nothing_recognised(seen.trace.has_calls || !seen.opened.is_empty() || !findings.is_empty()))
    }
}
