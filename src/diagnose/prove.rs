//! The experiments against the fixes: which fix stands for which changes, and what its trial showed.

use super::{overrule, reconcile};
use crate::advice::library::LIBRARY_PATH;
use crate::catalog::investigation;
use crate::checks::{Context, Draft};
use crate::facts::investigation::{Change, Experiment};
use crate::facts::loader::VENDORS;
use crate::finding::{Action, Confidence, Finding, Fix, Step, Work};
use crate::{path, trace};

fn search(directory: &str) -> Change {
    Change::Search { directory: directory.to_owned() }
}

/// What `ldconfig` would find for the libraries that a finding misses.
fn after_ldconfig(context: &Context, finding: &Finding) -> Option<Vec<Change>> {
    let change = |name: &str| {
        let lead = context.advisor.lead(name)?;
        match (lead.copies.first(), &lead.twin) {
            (Some(copy), _) => Some(search(path::parent(&copy.path))),
            (_, Some(twin)) => {
                Some(Change::Link { link: path::join(path::parent(&twin.path), name), to: twin.path.clone() })
            }
            _ => None,
        }
    };
    finding.cause.culprits.iter().map(|culprit| change(culprit.text())).collect()
}

fn of_variable(context: &Context, variable: &str, value: &str) -> Option<Change> {
    let (first, rest) = value.split_once(':').unwrap_or((value, ""));
    if variable == LIBRARY_PATH && rest == context.facts.variable(LIBRARY_PATH).unwrap_or("") {
        return Some(search(first));
    }
    // The probe has a cache of its own.
    let is_seen = context.rules.cache_variables().all(|name| name != variable);
    is_seen.then(|| Change::Set { variable: variable.to_owned(), value: value.to_owned() })
}

fn of_step(context: &Context, step: &Step, is_best: bool) -> Option<Change> {
    let action = match &step.work {
        Work::SetVariable(variable, value) => return of_variable(context, variable, value),
        Work::UnsetVariable(variable) => return Some(Change::Unset { variable: variable.clone() }),
        Work::RaiseLimit(limit) => return Some(Change::Raise { limit: *limit }),
        _ => step.action()?,
    };
    let is_asked_by_path = |link: &str| context.advisor.lead(link).is_some();
    Some(match action {
        Action::AppendLine { line, .. } => search(line),
        Action::WriteLine { file, line, .. } if file.ends_with(".icd") => {
            Change::IcdFile { file: file.clone(), library: Some(line.clone()) }
        }
        // Switching a driver off must never come before a cure.
        Action::Rename { from, .. } if from.ends_with(".icd") && is_best => {
            Change::IcdFile { file: from.clone(), library: None }
        }
        Action::Rename { from, .. } if from.ends_with(".lay") => Change::LayerOff { file: from.clone() },
        Action::Link { link, to, .. }
            if link == context.advisor.vendor_directory && context.facts.variable(VENDORS).is_none() =>
        {
            Change::Set { variable: VENDORS.to_owned(), value: path::join(path::parent(link), to) + "/" }
        }
        Action::Link { link, to, .. } if trace::is_library(link) && !is_asked_by_path(link) => {
            Change::Link { link: link.clone(), to: path::join(path::parent(link), to) }
        }
        _ => return None,
    })
}

/// What the probe would need to see a fix in effect. Nothing if the system itself would have to change.
pub fn changes(context: &Context, finding: &Finding, fix: &Fix) -> Option<Vec<Change>> {
    let (ldconfig, others): (Vec<&Step>, _) = fix.steps.iter().partition(|it| it.action() == Some(&Action::Ldconfig));
    let is_best = finding.fixes.first() == Some(fix);
    let mut changes: Vec<Change> = others.iter().map(|step| of_step(context, step, is_best)).collect::<Option<_>>()?;
    if changes.is_empty() && !ldconfig.is_empty() {
        changes = after_ldconfig(context, finding)?;
    }
    Some(changes).filter(|changes| !changes.is_empty())
}

fn experiment<'c>(context: &Context<'c>, finding: &Finding, fix: &Fix) -> Option<&'c Experiment> {
    let (all, changes) = (context.facts.investigation.as_ref()?, changes(context, finding, fix)?);
    // The probe may have lacked the right to raise a hard limit.
    let is_hard = all.limits.iter().any(|it| it.is_hard && changes.contains(&Change::Raise { limit: it.limit }));
    all.of(&changes).filter(|tried| !is_hard || !tried.helped.is_empty())
}

pub fn is_cured(context: &Context, finding: &Finding) -> bool {
    finding.fixes.iter().filter_map(|fix| experiment(context, finding, fix)).any(|it| !it.helped.is_empty())
}

/// Judges the faults that have no proven fix by the probe that ran with the proven ones, and adds what that probe met.
pub fn look_behind(context: &Context, drafts: Vec<Draft>) -> Vec<Draft> {
    let (Some(behind), Some(all)) = (context.behind_fixes(), &context.facts.investigation) else { return drafts };
    let (mut cured, mut rest): (Vec<Draft>, _) = drafts.into_iter().partition(|it| is_cured(context, &it.finding));
    // A fault falls only to a cure of its own driver that is as serious, or a failure would pass for none.
    let is_covered = |draft: &Draft| {
        let is_alike = |cure: &Draft| cure.driver.zip(draft.driver).is_none_or(|(cured, own)| cured == own);
        cured.is_empty() || cured.iter().any(|cure| cure.finding.severity <= draft.finding.severity && is_alike(cure))
    };
    rest.retain(|draft| !is_covered(draft) || !overrule::is_overruled(&behind, draft));
    let known = rest.len();
    reconcile::with_probe(&behind, &mut rest, &|installed| all.has_helped(installed.driver.key()));
    for draft in &mut rest[known..] {
        draft.finding = investigation::seen_behind_a_fix(draft.finding.clone());
    }
    // Of several libraries that look like a driver, the one that works is the one that was meant.
    if behind.devices().any(|device| device.is_sound()) {
        let is_spare = |id| context.driver(id).stack.is_none() && context.driver(id).is_unregistered();
        rest.retain(|draft| !draft.driver.is_some_and(is_spare));
    }
    cured.extend(rest);
    cured
}

/// With every proven fix in effect, what the finding blocks still has no device that works.
fn still_fails(context: &Context, finding: &Finding) -> bool {
    let behind = context.behind_fixes();
    let last = behind.as_ref().unwrap_or(context);
    let blocked = last.drivers().filter(|it| finding.blocks.as_deref().is_none_or(|key| key == it.driver.key()));
    !blocked.flat_map(|installed| last.devices_of(installed)).any(|device| device.is_sound())
}

/// Proven fixes go first, and those that failed last.
pub fn rank_fixes(context: &Context, findings: &mut [Finding]) {
    let uncured: Vec<_> = findings
        .iter()
        .filter(|it| it.is_error() && !is_cured(context, it))
        .map(|it| (it.cause.clone(), it.blocks.clone()))
        .collect();
    for finding in findings {
        // A trial says nothing against a fix while another fault is in its way.
        let is_in_way =
            |blocks: &Option<String>| blocks.is_none() || finding.blocks.is_none() || *blocks == finding.blocks;
        let is_blocked = uncured.iter().any(|(cause, blocks)| *cause != finding.cause && is_in_way(blocks));
        let had_fair_trial = !is_blocked && still_fails(context, finding);
        let (mut proven, mut untried, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for fix in finding.fixes.iter().cloned() {
            match experiment(context, finding, &fix) {
                Some(tried) if !tried.helped.is_empty() => proven.push(investigation::proven(fix, tried)),
                Some(tried) if tried.did_harm || had_fair_trial => failed.push(investigation::disproven(fix, tried)),
                _ => untried.push(fix),
            }
        }
        if !proven.is_empty() {
            finding.confidence = Confidence::Certain;
        } else if !failed.is_empty() && untried.is_empty() {
            untried.push(investigation::no_fix_known());
        }
        finding.fixes = [proven, untried, failed].concat();
    }
}
