//! Pass 3: has each fault said once. A failure that was predicted becomes evidence, and an echo of
//! a cause is dropped.

use std::collections::HashMap;

use super::grade::Scale;
use crate::catalog::causes::{self, Outcome, Shared};
use crate::catalog::probe::NO_DEVICES;
use crate::catalog::runtime::PART_MISSING;
use crate::facts::investigation::Reach;
use crate::finding::{Basis, Confidence, Confirmation, Fault, Fix, Party, Scope, Severity};

/// Whether `known` could be what the probe met as `failure`.
fn could_predict(known: &Fault, failure: &Fault) -> bool {
    if known.blocks.is_none() || known.scope == Scope::Device || known.party != failure.party {
        return false;
    }
    // A part that only kernels need is not opened before there is a device.
    if known.kind == &PART_MISSING
        && known.blocks == Some(Reach::Kernel)
        && failure.kind == &NO_DEVICES
    {
        return false;
    }
    // A failure must not vanish into a milder fault. One that stops everything raises that fault, and
    // an absent GPU matters only as much as the machine needs it.
    let keeps_its_weight =
        known.ceiling <= failure.ceiling || failure.stops_all() || failure.scope == Scope::Gpu;
    keeps_its_weight && (known.driver().is_some() || known.stops_all())
}

fn confirm(prediction: &mut Fault, failure: &Fault, confirmation: &Confirmation) {
    if failure.stops_all() && !prediction.stops_all() {
        // It is no longer this driver's trouble alone. Switching it off stays a choice, after the
        // cure.
        prediction.scope = Scope::Everything;
        prediction.blocks = failure.blocks;
        prediction.ceiling = Severity::Error;
        let has_cure = prediction.fixes.iter().any(Fix::has_steps);
        prediction.fixes.extend(
            confirmation
                .way_around
                .clone()
                .map(|fix| fix.manual_unless(!has_cure)),
        );
    }
    prediction.is_open |= prediction.confidence == Confidence::Likely;
    prediction
        .evidence
        .extend(confirmation.evidence.iter().cloned());
}

/// Adds the probe's failures. One that is among the faults already becomes evidence.
pub fn with_failures(mut faults: Vec<Fault>, failures: Vec<Fault>) -> Vec<Fault> {
    for failure in failures {
        let prediction = causes::find(failure.kind, Outcome::Evidence, &faults, &|_, index| {
            could_predict(&faults[index], &failure)
        });
        match (prediction, &failure.basis) {
            (Some(index), Basis::Probed(confirmation)) => {
                confirm(&mut faults[index], &failure, confirmation)
            }
            _ => faults.push(failure),
        }
    }
    faults
}

fn shares(shared: Shared, cause: &Fault, effect: &Fault) -> bool {
    let driver = effect.stopped_driver();
    match shared {
        Shared::System => true,
        Shared::Stack => cause.stack.is_some() && cause.stack == effect.stack,
        Shared::Driver => driver.is_some() && cause.stopped_driver() == driver,
        Shared::MeantDriver => driver.is_some() && cause.meant == driver,
    }
}

fn is_echo(effect: &Fault, faults: &[Fault]) -> bool {
    let cause = causes::find(effect.kind, Outcome::Replaced, faults, &|shared, index| {
        faults[index].kind != effect.kind && shares(shared, &faults[index], effect)
    });
    effect.is_checked() && cause.is_some()
}

/// Drops the faults that only repeat their cause.
pub fn without_echoes(faults: &[Fault]) -> Vec<Fault> {
    faults
        .iter()
        .filter(|fault| !is_echo(fault, faults))
        .cloned()
        .collect()
}

/// One fault can block several parties. It stays once, for the party to which it matters most.
pub fn without_twins(faults: Vec<Fault>, scale: &Scale) -> Vec<Fault> {
    let mut kept: Vec<Fault> = Vec::new();
    let mut first_seen: HashMap<_, (usize, Party)> = HashMap::new();
    for fault in faults {
        let key = (fault.id(), fault.subject.clone());
        let (position, party) = *first_seen.entry(key).or_insert((kept.len(), fault.party));
        if party == fault.party {
            kept.push(fault);
        } else if scale.weigh(&fault) < scale.weigh(&kept[position]) {
            kept[position] = fault;
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{icd_file, probe};
    use crate::finding::DriverId;

    #[test]
    fn a_kernel_that_fails_is_evidence_only_for_a_fault_that_blocks_and_is_as_grave() {
        let driver = DriverId(0);
        let failure = Fault {
            scope: Scope::Device,
            basis: Basis::Probed(Box::default()),
            ..probe::KERNEL_FAILED
                .about_name("gpu", "")
                .blaming(driver)
                .blocking(Reach::Kernel)
        };
        let known = icd_file::MALFORMED.about_file("a.icd", "");
        for (prediction, faults_left) in [
            (known.clone().stopping(driver), 1),
            (known.clone().stopping(DriverId(1)), 2),
            (known.clone().stopping(driver).at_most(Severity::Warning), 2),
            (known.blaming(driver), 2),
        ] {
            assert_eq!(
                with_failures(vec![prediction], vec![failure.clone()]).len(),
                faults_left
            );
        }
    }
}
