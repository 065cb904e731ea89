//! From facts to a diagnosis, in named passes. This is the only place where one finding affects another.

pub mod build;
mod explain;
mod grade;
mod overrule;
pub mod prove;
mod reconcile;
mod requirement;
mod stages;

pub use self::requirement::Requirement;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::checks::hardware::Usability;
use crate::checks::{CHECKS, Context, Draft, hardware};
use crate::facts::Facts;
use crate::finding::{Diagnosis, Finding, Topic, gate};
use crate::rules::Rules;

/// The first passes, which settle what is wrong. `investigate` goes on from their findings.
pub fn judge(context: &Context) -> (Vec<Finding>, Usability) {
    // 1. Predict: each check says what the files and settings will do.
    let mut drafts: Vec<Draft> = CHECKS.iter().flat_map(|check| check(context)).collect();
    // 2. Overrule: drop a prediction that the probe has shown to be wrong.
    drafts.retain(|draft| !overrule::is_overruled(context, draft));
    // 3. Reconcile: each failure that the probe saw confirms a prediction, or is a finding of its own.
    reconcile::with_probe(context, &mut drafts, &|_| true);
    // 4. Look behind: the same two passes, for the probe that ran with the proven fixes.
    let mut drafts = prove::look_behind(context, drafts);
    // 5. Find the gaps: now that it is known what works, say what is not installed.
    let usability = overrule::usability(context, &drafts);
    drafts.extend(hardware::gaps(context, &usability).into_iter().map(Draft::from));
    // 6. Explain: drop what only repeats its cause.
    let drafts = explain::causes_only(drafts);
    // 7. Grade: settle each severity from what the fault blocks, and put the findings in order.
    (grade::grade(context, &usability, drafts), usability)
}

/// Fails only if a requirement cannot be checked.
pub fn diagnose(facts: &Facts, rules: &Rules, requirements: &[Requirement]) -> anyhow::Result<Diagnosis> {
    let context = &Context::new(facts, rules);
    let (mut findings, usability) = judge(context);
    // 8. Prove: rank each fix by what its experiment showed.
    prove::rank_fixes(context, &mut findings);
    // 9. Require: an unmet --require goes beneath the first error.
    requirement::check(context, requirements, &mut findings)?;
    // 10. Persist: move each fix to the place where it lasts.
    for finding in &mut findings {
        context.advisor.make_lasting(&mut finding.fixes);
    }
    // 11. Doubt: a newer report gets a note. Where its values had to be guessed, nothing is certain or automatic.
    if !facts.not_understood.values.is_empty() {
        findings = findings.into_iter().map(Finding::doubted).collect();
    }
    if !facts.not_understood.is_empty() {
        findings.push(not_checked(&Unchecked::NewerReport(&facts.not_understood)));
    }
    // 12. Gate: say which fixes the script may take.
    gate::decide(Some(facts), &mut findings);
    let stages = stages::summarise(context, &usability, &findings);
    let diagnosis = Diagnosis::new(Topic::System, &describe(facts, rules), stages, findings, usability.ran_a_kernel);
    Ok(Diagnosis { on_target: context.advisor.on_target(facts.target.way_in()), ..diagnosis })
}

/// "Debian 11 (Torizon), aarch64, in Docker".
fn describe(facts: &Facts, rules: &Rules) -> String {
    let unnamed = if facts.is_android() { "Android" } else { "Linux" };
    let mut parts = vec![facts.system.describe(rules).unwrap_or(unnamed.to_owned()), facts.linker.abi.to_string()];
    parts.extend(facts.confinement.runtime.map(|runtime| format!("in {}", runtime.name())));
    parts.extend(facts.target.describe(&facts.target_name));
    parts.extend(facts.software.app.iter().map(|app| format!("for {}", app.path)));
    parts.join(", ")
}
