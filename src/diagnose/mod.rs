//! From facts to a diagnosis, in named passes. No check sees the findings of another; only these passes do.

pub mod build;
pub mod compose;
mod explain;
mod fallback;
mod grade;
mod overrule;
pub mod prove;
mod reconcile;
mod requirement;
mod situation;
mod stages;
mod testimony;

pub use self::requirement::Requirement;
use crate::catalog::probe;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::checks::hardware::Usability;
use crate::checks::{CHECKS, Context, Draft, hardware, loader};
use crate::facts::Facts;
use crate::finding::{Diagnosis, Finding, ProgramEnd, StageName, Topic, gate};
use crate::probe::KernelResult;
use crate::rules::Rules;
use crate::{problems, text};

/// The first passes, which settle what is wrong. `investigate` goes on from their findings.
pub fn judge(context: &Context) -> (Vec<Finding>, Usability) {
    let nothing = Usability { is_sound: vec![false; context.drivers.len()], any_device: false, ran_a_kernel: false };
    if !context.facts.is_about_opencl() {
        return (loader::program(context).into_iter().map(|draft| draft.finding).collect(), nothing);
    } else if context.facts.is_container_host(context.rules) {
        return (hardware::container_host(context), nothing);
    }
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
    // 9. Require: what --require or the program needs goes beneath the fault that keeps it away.
    fallback::explain_programs(context, &mut findings);
    if facts.is_about_opencl() {
        requirement::check(context, &usability, requirements, &mut findings)?;
    } else if let Some(requirement) = requirements.first() {
        findings.push(probe::requirement_unmet(requirement.word(), &[]));
    }
    // 10. Listen: what the user's command printed is evidence, or a finding.
    testimony::weigh(context, usability.ran_a_kernel, &mut findings);
    // 11. Recall: add what the rules know of such a system, and of what it printed.
    if facts.is_about_opencl() {
        problems::apply(&situation::of(context), rules, &mut findings);
    }
    // 12. Persist: move each fix to the place where it lasts.
    for finding in &mut findings {
        context.advisor.make_lasting(&mut finding.fixes);
    }
    // 13. Doubt: a newer report gets a note. Where its values had to be guessed, nothing is certain or automatic.
    if !facts.not_understood.values.is_empty() {
        findings = findings.into_iter().map(Finding::doubted).collect();
    }
    if !facts.not_understood.is_empty() {
        findings.push(not_checked(&Unchecked::NewerReport(&facts.not_understood)));
    }
    // 14. Gate: say which fixes the script may take.
    gate::decide(Some(facts), &mut findings);
    fallback::lend_fixes(&mut findings);
    let is_kept_out = findings.iter().any(|finding| finding.is_error() && finding.kind.stage == StageName::Program);
    let works = usability.ran_a_kernel && !is_kept_out;
    let reason = if works && context.has_only_cpu() { fallback::reason_for_no_gpu(context, &findings) } else { None };
    if let Some(at) = reason {
        findings[at].keeps_gpu_away = true;
    }
    let stages = stages::summarise(context, &usability, &findings);
    let program = facts.run.as_ref().map(|run| ProgramEnd {
        command: text::printable(&run.command),
        exit: run.exit.clone(),
        stopped: run.was_stopped,
        uses_opencl: run.is_about_opencl,
    });
    Ok(Diagnosis {
        on_target: context.advisor.on_target(facts.target.way_in()),
        cpu_fallback: reason.map(|at| findings[at].summary.clone()),
        program,
        ran_on: text::unique(
            context.devices().filter(|it| works && it.kernel == KernelResult::Passed).map(|it| it.info.device_type),
        ),
        ..Diagnosis::new(Topic::System, &describe(facts, rules), stages, findings, works)
    })
}

/// "Debian 11 (Torizon), aarch64, in Docker".
fn describe(facts: &Facts, rules: &Rules) -> String {
    let unnamed = if facts.is_android() { "Android" } else { "Linux" };
    let mut parts = vec![facts.system.describe(rules).unwrap_or(unnamed.to_owned()), facts.linker.abi.to_string()];
    parts.extend(facts.confinement.runtime.map(|runtime| format!("in {}", runtime.name())));
    parts.extend(facts.target.describe(&facts.target_name));
    parts.extend(facts.target_parts.iter().cloned());
    parts.extend(facts.hardware.predicted_from.iter().map(|board| format!("for the hardware of {board}")));
    parts.extend(facts.software.app.iter().map(|app| format!("for {}", app.path)));
    let launcher = facts.run.as_ref().and_then(|run| run.launcher.as_ref());
    match (&facts.workload.judged, &facts.user) {
        (Some(worker), Some(user)) => {
            parts.push(format!("process {} ({}) as {}", worker.pid, worker.name, user.describe()))
        }
        (_, Some(user)) if launcher.is_some_and(|it| !it.has_ids_of(&user.credentials)) => {
            parts.push(format!("as {}", user.describe()))
        }
        _ => {}
    }
    parts.join(", ")
}
