//! The diagnosis of a paste. `log` has collected its faults, and the other passes are those of a
//! live run.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::grade::Scale;
use super::{finish, judge, stages};
use crate::advice::Advisor;
use crate::catalog::{needs, paste, program};
use crate::facts::investigation::Reach;
use crate::finding::{Diagnosis, Fault, StageName, Status, Topic};
use crate::fit::{self, Fit, Listed, Situation};
use crate::log::Paste;
use crate::rules::{Program, Rules};

pub fn diagnose(paste: Paste, ignored: &[String]) -> Diagnosis {
    let mut faults = judge(paste.faults, &Scale::default(), ignored);
    for fault in &mut faults {
        let step = paste::next_step(fault);
        fault.fixes.extend(step);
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
        failed_command: paste.failed_command,
        ..diagnosis
    }
}

/// A paste shows only the devices.
pub fn assess<'p>(rules: &'p Rules, rule: &'p Program, devices: &'p [Listed]) -> Fit<'p> {
    static NO_VARIABLES: BTreeMap<String, String> = BTreeMap::new();
    let situation = Situation {
        devices,
        variables: &NO_VARIABLES,
        settings: None,
        version: None,
    };
    fit::assess(rules, rule, situation)
}

/// Fails if the paste shows neither a device nor a fault.
pub fn for_program(
    mut paste: Paste,
    rules: &Rules,
    rule: &Program,
    ignored: &[String],
) -> Result<Diagnosis> {
    let devices = std::mem::take(&mut paste.devices);
    ensure!(
        !devices.is_empty() || paste.faults.iter().any(Fault::may_be_error),
        "--program cannot be checked: the paste lists no device. Paste the output of clinfo"
    );
    let mut lines = vec![format!("{} cannot use OpenCL", rule.name)];
    let mut status = Status::NotChecked;
    match assess(rules, rule, &devices) {
        Fit::NoDevice => {}
        Fit::NeedsGpu => {
            let fault = program::needs_gpu(rule, &devices);
            paste.faults.push(fault.stopping_program(Reach::Device));
        }
        Fit::Refused(closest) => {
            let advisor = Advisor::new(rules);
            paste
                .faults
                .extend(needs::refusals(&advisor, rule, &closest));
        }
        Fit::Accepted(best) => {
            lines = needs::acceptance(rule, &best);
            if best.open.is_empty() {
                status = Status::Passed;
            }
        }
    }
    let mut diagnosis = diagnose(paste, ignored);
    let stage = stages::with_findings(StageName::Program, status, lines, &diagnosis.findings);
    diagnosis.stages.push(stage);
    Ok(diagnosis)
}
