//! The faults that watching and experiments found, and that no file shows. Lost files and nodes are
//! not among them: those have become parts and nodes of their driver, for the other checks to
//! judge.

use super::{Context, Installed};
use crate::advice::Advisor;
use crate::advice::DriverName;
use crate::catalog::investigation::{self, Layer};
use crate::catalog::loader;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::facts::investigation::{Change, Experiment, Investigation, Watched};
use crate::facts::loader::LAYERS;
use crate::finding::Disproof;
use crate::finding::Fault;
use crate::probe::Limit;
use crate::text;
use crate::trace::Wanted;

fn blocking(installed: Option<Installed>, fault: Fault) -> Fault {
    let fault = match installed {
        Some(installed) => fault.stopping(installed.id),
        None => fault.stopping_all(),
    };
    fault.disproved_by(Disproof::AllDevices)
}

fn of_change(
    advisor: &Advisor,
    names: &[DriverName],
    all: &Investigation,
    change: &Change,
) -> Option<Fault> {
    match change {
        Change::Unset { variable } if variable == LAYERS => Some(investigation::layer_breaks(
            advisor,
            Layer::Variable(variable),
            names,
        )),
        Change::Unset { variable } => Some(investigation::variable_breaks(
            advisor, variable, None, names,
        )),
        Change::Set { variable, value } => Some(investigation::variable_breaks(
            advisor,
            variable,
            Some(value),
            names,
        )),
        Change::LayerOff { file } => Some(investigation::layer_breaks(
            advisor,
            Layer::File(file),
            names,
        )),
        Change::Raise { limit } => Some(investigation::limit_breaks(
            advisor,
            all.limits.iter().find(|lowered| lowered.limit == *limit)?,
            names,
        )),
        Change::Search { .. }
        | Change::Link { .. }
        | Change::Copy { .. }
        | Change::IcdFile { .. } => None,
    }
}

fn discovered(context: &Context, all: &Investigation, experiment: &Experiment) -> Vec<Fault> {
    let advisor = &context.advisor;
    let helped: Vec<Installed> = context
        .drivers()
        .filter(|installed| {
            experiment
                .helped
                .iter()
                .any(|key| key == installed.driver.key())
        })
        .collect();
    let names = &Vec::from_iter(helped.iter().map(|installed| installed.name()));

    let mut faults = Vec::new();
    for fault in experiment
        .changes
        .iter()
        .filter_map(|change| of_change(advisor, names, all, change))
    {
        // Discovery fails as a whole, and no driver fails alone.
        if context.probe().is_some_and(|probe| {
            probe.failure.is_some() && probe.trials.iter().all(|trial| trial.failure.is_none())
        }) {
            faults.push(fault.clone().stopping_all());
        }
        faults.extend(helped.iter().map(|installed| {
            fault
                .clone()
                .stopping(installed.id)
                .disproved_by(Disproof::AllDevices)
        }));
    }
    faults
}

fn blamed(context: &Context, all: &Investigation, watched: &Watched) -> Option<Fault> {
    let advisor = &context.advisor;
    let installed = context
        .drivers()
        .find(|installed| Some(installed.driver.key()) == watched.driver.as_deref());
    if let Some(memory) = watched.memory {
        return Some(blocking(
            installed,
            investigation::out_of_memory(advisor, memory, installed.map(Installed::name)),
        ));
    }
    let refused = watched.blamed.as_ref()?;
    let driver = installed?.name();
    let fault = match refused.wanted() {
        Wanted::Daemon => investigation::daemon_unreachable(advisor, driver, refused),
        Wanted::Memory => {
            let lowered = all
                .limits
                .iter()
                .find(|lowered| matches!(lowered.limit, Limit::AddressSpace | Limit::Data))?;
            investigation::limit_breaks(advisor, lowered, &[driver]).likely()
        }
        _ => {
            return Some(
                investigation::device_call_fails(driver, refused).stopping_gpu_of(installed?.id),
            );
        }
    };
    Some(blocking(installed, fault))
}

/// A driver that a newer loader would take.
fn needs_newer_loader(context: &Context, installed: Installed) -> Option<Fault> {
    let trial = context.trial(installed)?;
    let loader = &context.icd_loader;
    let is_old = loader
        .version
        .as_ref()
        .is_some_and(|version| text::version_numbers(version) < vec![2, 3, 3]);
    if trial.needs_icd2 && is_old {
        Some(loader::too_old_for(loader, installed.name()).stopping(installed.id))
    } else {
        None
    }
}

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::from_iter(
        context
            .drivers()
            .filter_map(|installed| needs_newer_loader(context, installed)),
    );
    let Some(all) = &context.facts.investigation else {
        return faults;
    };
    faults.extend(
        all.helpful()
            .filter(|experiment| experiment.is_discovery)
            .flat_map(|experiment| discovered(context, all, experiment)),
    );
    faults.extend(
        all.watched
            .iter()
            .filter_map(|watched| blamed(context, all, watched)),
    );
    let mut gaps = Vec::from_iter(
        all.watched
            .iter()
            .find_map(|watched| watched.watch.untraced.as_deref())
            .map(Unchecked::Untraced),
    );
    if !all.untrusted.is_empty() {
        gaps.push(Unchecked::Untrusted(&all.untrusted));
    }
    if all.ran_out_of_trials {
        gaps.push(Unchecked::OutOfTrials);
    }
    faults
        .into_iter()
        .chain(gaps.iter().map(|gap| not_checked(gap)))
        .collect()
}
