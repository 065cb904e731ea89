//! The experiments against the fixes: which fix stands for which changes, and what its trial
//! showed.

use super::{merge, refute};
use crate::advice::library::LIBRARY_PATH;
use crate::catalog::investigation;
use crate::checks::{self, Context};
use crate::facts::investigation::{Change, Experiment};
use crate::facts::loader::VENDORS;
use crate::finding::{Action, Basis, Confidence, Fault, Fix, Graded, Scope, Severity, Step, Work};
use crate::{path, trace};

fn search(directory: &str) -> Change {
    Change::Search {
        directory: directory.to_owned(),
    }
}

fn change_for_library(context: &Context, name: &str) -> Option<Change> {
    let library_search = context.advisor.library_search(name)?;
    match (library_search.copies.first(), &library_search.twin) {
        (Some(copy), _) => Some(search(path::parent(&copy.path))),
        (_, Some(twin)) => Some(Change::Link {
            link: path::join(path::parent(&twin.path), name),
            to: twin.path.clone(),
        }),
        _ => None,
    }
}

/// What `ldconfig` would find for the libraries that a finding misses.
fn after_ldconfig(context: &Context, fault: &Fault) -> Option<Vec<Change>> {
    fault
        .culprits
        .iter()
        .map(|culprit| change_for_library(context, culprit.text()))
        .collect()
}

fn of_variable(context: &Context, variable: &str, value: &str) -> Option<Change> {
    let (first, rest) = value.split_once(':').unwrap_or((value, ""));
    if variable == LIBRARY_PATH && rest == context.facts.variable(LIBRARY_PATH).unwrap_or("") {
        return Some(search(first));
    }
    // The probe has a cache of its own.
    let is_seen = context.rules.cache_variables().all(|name| name != variable);
    if !is_seen {
        return None;
    }
    Some(Change::Set {
        variable: variable.to_owned(),
        value: value.to_owned(),
    })
}

fn of_step(context: &Context, step: &Step, is_best: bool) -> Option<Change> {
    let action = match &step.work {
        Work::SetVariable(variable, value) => return of_variable(context, variable, value),
        Work::UnsetVariable(variable) => {
            return Some(Change::Unset {
                variable: variable.clone(),
            });
        }
        Work::RaiseLimit(limit) => return Some(Change::Raise { limit: *limit }),
        _ => step.action()?,
    };
    let is_asked_by_path = |link: &str| context.advisor.library_search(link).is_some();
    Some(match action {
        Action::AppendLine { line, .. } => search(line),
        Action::WriteLine { file, line, .. } if file.ends_with(".icd") => Change::IcdFile {
            file: file.clone(),
            library: Some(line.clone()),
        },
        // Switching a driver off must never come before a cure.
        Action::Rename { from, .. } if from.ends_with(".icd") && is_best => Change::IcdFile {
            file: from.clone(),
            library: None,
        },
        Action::Rename { from, .. } if from.ends_with(".lay") => {
            Change::LayerOff { file: from.clone() }
        }
        Action::Link { link, to, .. }
            if link == context.advisor.vendor_directory
                && context.facts.variable(VENDORS).is_none() =>
        {
            Change::Set {
                variable: VENDORS.to_owned(),
                value: path::join(path::parent(link), to) + "/",
            }
        }
        Action::Link { link, to, .. } if trace::is_library(link) && !is_asked_by_path(link) => {
            Change::Link {
                link: link.clone(),
                to: path::join(path::parent(link), to),
            }
        }
        _ => return None,
    })
}

/// What the probe would need to see a fix in effect. Nothing if the system itself would have to
/// change.
pub fn changes(context: &Context, fault: &Fault, fix: &Fix) -> Option<Vec<Change>> {
    // The second step puts that directory on the search path, as the trial does by itself.
    if let [first, _] = &fix.steps[..]
        && let Work::Copy(files, directory) = &first.work
    {
        let copy = |file: &String| Change::Copy {
            file: file.clone(),
            directory: directory.clone(),
        };
        return Some(files.iter().map(copy).collect());
    }
    let (ldconfig, others): (Vec<&Step>, _) = fix
        .steps
        .iter()
        .partition(|step| step.action() == Some(&Action::Ldconfig));
    let is_best = fault.fixes.first() == Some(fix);
    let mut changes: Vec<Change> = others
        .iter()
        .map(|step| of_step(context, step, is_best))
        .collect::<Option<_>>()?;
    if changes.is_empty() && !ldconfig.is_empty() {
        changes = after_ldconfig(context, fault)?;
    }
    Some(changes).filter(|changes| !changes.is_empty())
}

fn experiment<'c>(context: &Context<'c>, fault: &Fault, fix: &Fix) -> Option<&'c Experiment> {
    let all = context.facts.investigation.as_ref()?;
    let changes = changes(context, fault, fix)?;
    // The probe may have lacked the right to raise a hard limit.
    let is_hard = all.limits.iter().any(|lowered| {
        lowered.is_hard
            && changes.contains(&Change::Raise {
                limit: lowered.limit,
            })
    });
    all.of(&changes)
        .filter(|tried| !is_hard || !tried.helped.is_empty())
}

pub fn is_cured(context: &Context, fault: &Fault) -> bool {
    fault
        .fixes
        .iter()
        .filter_map(|fix| experiment(context, fault, fix))
        .any(|tried| !tried.helped.is_empty())
}

/// Its only ground was that its fix would help. That was tried and watched with nothing else in the
/// way, and changed nothing.
pub fn is_disproved(context: &Context, fault: &Fault, all: &[Fault]) -> bool {
    let Some(driver) = fault.driver().filter(|_| fault.rests_on_fix) else {
        return false;
    };
    let mut others = all.iter().filter(|other| other.id() != fault.id());
    let is_alone =
        !others.any(|other| other.stops_all() || other.hindered_driver() == Some(driver));
    let mut trials = fault
        .fixes
        .iter()
        .map(|fix| experiment(context, fault, fix));
    is_alone
        && context.watch_of(context.driver(driver)).is_some()
        && trials.all(|tried| tried.is_some_and(|tried| tried.helped.is_empty()))
}

/// Judges the faults that have no proven fix by the probe that ran with the proven ones, and adds
/// what that probe met.
pub fn look_behind(context: &Context, faults: Vec<Fault>) -> Vec<Fault> {
    let Some(behind) = context.behind_fixes() else {
        return faults;
    };
    let Some(all) = &context.facts.investigation else {
        return faults;
    };
    let (mut cured, mut rest): (Vec<Fault>, _) = faults
        .into_iter()
        .partition(|fault| is_cured(context, fault));
    rest.retain(|fault| !is_covered(fault, &cured) || !refute::is_refuted(&behind, fault));

    let mut failures = checks::probe::failures(&behind);
    failures.retain(|failure| {
        let is_helped = failure
            .driver()
            .is_none_or(|driver| all.has_helped(context.driver(driver).driver.key()));
        matches!(failure.basis, Basis::Probed(_)) && is_helped
    });
    // A device that fails again is known by its newer failure.
    rest.retain(|known| {
        known.scope != Scope::Device
            || !failures
                .iter()
                .any(|failure| failure.party == known.party && failure.subject == known.subject)
    });
    let known = rest.len();
    let mut rest = merge::with_failures(rest, failures);
    let new = rest.split_off(known);
    rest.extend(new.into_iter().map(investigation::seen_behind_a_fix));

    // Of several libraries that look like a driver, the one that works is the one that was meant.
    if behind.devices().any(|device| device.is_sound()) {
        rest.retain(|fault| {
            let installed = fault.driver().map(|driver| context.driver(driver));
            installed
                .is_none_or(|installed| installed.stack.is_some() || !installed.is_unregistered())
        });
    }
    cured.extend(rest);
    cured
}

/// Whether two faults may stop the same driver.
fn may_share_driver(fault: &Fault, other: &Fault) -> bool {
    fault
        .driver()
        .zip(other.driver())
        .is_none_or(|(own, others)| own == others)
}

/// A fault falls only to a cure of its own driver that is as serious, or a failure would pass for
/// none.
fn is_covered(fault: &Fault, cured: &[Fault]) -> bool {
    cured.is_empty()
        || cured
            .iter()
            .any(|cure| cure.ceiling <= fault.ceiling && may_share_driver(cure, fault))
}

/// With every proven fix in effect, what the fault blocks still has no device that works.
fn still_fails(last: &Context, fault: &Fault) -> bool {
    let blocked = last
        .drivers()
        .filter(|installed| fault.driver().is_none_or(|driver| driver == installed.id));
    !blocked
        .flat_map(|installed| last.devices_of(installed))
        .any(|device| device.is_sound())
}

/// Proven fixes go first, and those that failed last.
pub fn rank_fixes(context: &Context, faults: &mut [Graded]) {
    if context.facts.investigation.is_none() {
        return;
    }
    let behind = context.behind_fixes();
    let errors = faults
        .iter()
        .filter(|fault| fault.unignored == Severity::Error && fault.is_checked());
    let uncured: Vec<Fault> = errors
        .filter(|fault| !is_cured(context, fault))
        .map(|fault| fault.fault.clone())
        .collect();
    for fault in faults {
        // A trial says nothing against a fix while another fault is in its way.
        let is_blocked = uncured
            .iter()
            .any(|other| other.id() != fault.id() && may_share_driver(other, fault));
        let had_fair_trial = !is_blocked && still_fails(behind.as_ref().unwrap_or(context), fault);
        let mut proven = Vec::new();
        let mut untried = Vec::new();
        let mut failed = Vec::new();
        for fix in fault.fixes.iter().cloned() {
            match experiment(context, fault, &fix) {
                Some(tried) if !tried.helped.is_empty() => {
                    proven.push(investigation::proven(fix, tried))
                }
                Some(tried) if tried.did_harm || had_fair_trial => {
                    failed.push(investigation::disproven(fix, tried))
                }
                _ => untried.push(fix),
            }
        }
        if !proven.is_empty() {
            fault.confidence = Confidence::Certain;
        } else if !failed.is_empty() && untried.is_empty() {
            untried.push(investigation::no_fix_known());
        }
        fault.fixes = [proven, untried, failed].concat();
    }
}
