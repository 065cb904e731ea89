//! What programs reported: the symptoms, which are filed beneath their cause where the paste shows one.

use super::Case;
use crate::catalog::error_codes::DEVICE_NOT_FOUND;
use crate::catalog::{paste, probe, program};
use crate::finding::{Finding, Severity};
use crate::log::seen::Failure;

const MAX_FAILURES: usize = 4;
/// From CL_INVALID_MEM_OBJECT to CL_INVALID_VALUE.
const INVALID_HANDLES: std::ops::RangeInclusive<i32> = -38..=-30;

pub fn symptoms(case: &Case) -> Vec<Finding> {
    let (run, mut symptoms) = (&case.seen.run, Vec::new());
    if !run.no_platforms.is_empty() {
        symptoms.push(paste::no_platforms().quoting(&run.no_platforms));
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
