//! Pass 6: settles the fixes that each fault is left with.

use super::prove;
use crate::catalog::program;
use crate::checks::Context;
use crate::finding::{Basis, Confidence, Fix, Graded, Severity};

/// For a system whose facts are known: ranks the fixes by their trials, and moves each to the place
/// where it lasts.
pub fn fit_to_system(context: &Context, faults: &mut [Graded]) {
    prove::rank_fixes(context, faults);
    // Values of a newer report had to be guessed, so nothing is certain or automatic.
    let is_guessed = !context.facts.not_understood.values.is_empty();
    for fault in faults {
        if let Some(run) = &context.facts.run {
            fault.fixes = fault
                .fixes
                .drain(..)
                .map(|fix| program::in_wrapper(run, fix))
                .collect();
        }
        context.advisor.make_lasting(&mut fault.fixes);
        if is_guessed {
            fault.fixes = fault.fixes.drain(..).map(Fix::into_manual).collect();
            if fault.unignored != Severity::Note {
                fault.confidence = Confidence::Likely;
            }
        }
    }
}

/// The best fix of a fault's cause, if the fault is to have it too.
fn inherited(effect: &Graded, faults: &[Graded]) -> Option<Fix> {
    let id = effect.cause.as_ref()?;
    let cause = faults
        .iter()
        .find(|cause| cause.kind == id.kind && cause.id() == *id)?;
    let best = cause.fixes.first()?;
    if cause.is_ignored() {
        return Some(best.clone());
    }
    // A reader of JSON then need not look for it.
    if !matches!(effect.basis, Basis::Demand(_)) {
        return None;
    }
    Some(best.shown_elsewhere())
}

/// An ignored fault loses its fixes, and leaves the best of them to the faults that it causes.
pub fn hand_down(faults: &mut [Graded]) {
    for index in 0..faults.len() {
        if let Some(fix) = inherited(&faults[index], faults) {
            faults[index].fixes.insert(0, fix);
        }
    }
    for fault in faults.iter_mut().filter(|fault| fault.is_ignored()) {
        fault.summary += " (ignored)";
        fault.fixes.clear();
    }
}
