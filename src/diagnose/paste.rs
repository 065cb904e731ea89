//! The diagnosis of a paste. `log` has collected its faults, and the other passes are those of a
//! live run.

use super::grade::Scale;
use super::{finish, judge};
use crate::catalog::paste;
use crate::finding::{Diagnosis, Topic};
use crate::log::Paste;

pub fn diagnose(paste: Paste, ignored: &[String]) -> Diagnosis {
    let mut faults = judge(paste.faults, &Scale::default(), ignored);
    for fault in &mut faults {
        let steps = paste::next_steps(fault);
        fault.fixes.extend(steps);
    }
    let findings = finish(None, faults);
    let diagnosis = Diagnosis::new(
        Topic::Log,
        &paste.system,
        Vec::new(),
        findings,
        paste.ran_a_kernel,
    );
    Diagnosis {
        cpu_fallback: paste.cpu_fallback,
        ..diagnosis
    }
}
