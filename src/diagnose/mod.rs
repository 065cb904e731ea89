//! From faults to a diagnosis. A live run, a report, a Compose file, a paste and `dev` each collect
//! their own faults, and then take the same passes:
//!
//! 1. Collect: each source returns its faults (`checks`, or `log` for a paste).
//! 2. Refute: drop a prediction that the probe has shown to be wrong (`refute`).
//! 3. Merge: have each fault said once (`merge`).
//! 4. Link: say which fault explains which (`link`).
//! 5. Grade: settle each severity (`grade`).
//! 6. Choose the fixes (`fixes`).
//! 7. Gate: say which fixes the script may take (`finding::gate`). This makes the findings, which
//!    never change again.
//! 8. Summarise: the checklist (`stages`) and the verdict.

pub mod build;
pub mod compose;
pub mod devices;
mod fixes;
mod grade;
mod link;
mod merge;
pub mod paste;
pub mod prove;
mod refute;
mod stages;

use anyhow::Result;

use self::grade::Scale;
use crate::checks::hardware::Usability;
pub use crate::checks::requirement::Requirement;
use crate::checks::{self, Context, requirement};
use crate::facts::Facts;
use crate::facts::run::Run;
use crate::finding::{
    DeviceLaunches, Diagnosis, Fault, Finding, Gap, Graded, Party, ProgramEnd, Topic, gate,
};
use crate::probe::KernelResult;
use crate::rules::Rules;
use crate::{catalog, text};

/// What the user asks of a diagnosis.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub requirements: Vec<Requirement>,
    /// The ids of `--ignore`.
    pub ignored: Vec<String>,
    /// The id of `--program`, for what was sent. A system's facts are gathered with it.
    pub program: Option<String>,
}

/// Passes 1 and 2: the faults that stand once the probe has had its say, and what works.
fn collect(context: &Context) -> (Vec<Fault>, Usability) {
    let mut faults = checks::predictions(context);
    faults.retain(|fault| !refute::is_refuted(context, fault));
    let standing = faults.clone();
    faults.retain(|fault| !prove::is_disproved(context, fault, &standing));
    let faults = merge::with_failures(faults, checks::probe::failures(context));
    let mut faults = prove::look_behind(context, faults);
    let usability = refute::usability(context, &faults);

    faults.extend(checks::conclusions(context, &usability));
    for fault in &mut faults {
        let stack = fault
            .driver()
            .and_then(|driver| context.driver(driver).stack);
        fault
            .vendors
            .extend(stack.map(|stack| stack.id.to_string()));
    }
    (merge::without_echoes(&faults), usability)
}

/// Passes 3 to 5.
fn judge(faults: Vec<Fault>, scale: &Scale, ignored: &[String]) -> Vec<Graded> {
    let faults = merge::without_twins(faults, scale);
    let faults = link::link(faults, scale);
    grade::grade(faults, scale, ignored)
}

/// The end of pass 6, and pass 7.
fn finish(facts: Option<&Facts>, mut faults: Vec<Graded>) -> Vec<Finding> {
    fixes::hand_down(&mut faults);
    gate::decide(facts, faults)
}

fn judge_collected(
    context: &Context,
    usability: &Usability,
    mut faults: Vec<Fault>,
    ignored: &[String],
) -> Vec<Graded> {
    let scale = Scale::of(context, usability, &faults);
    scale.sort(&mut faults);
    judge(faults, &scale, ignored)
}

/// The faults of a system, when nothing is asked of it. `investigate` goes on from these.
pub fn faults(context: &Context) -> Vec<Graded> {
    let (faults, usability) = collect(context);
    judge_collected(context, &usability, faults, &[])
}

/// Passes 1 to 6 for a system. Fails only if a requirement cannot be checked.
fn judge_system(context: &Context, request: &Request) -> Result<(Vec<Graded>, Usability)> {
    let (faults, usability) = collect(context);
    let unmet = requirement::check(context, &usability, &request.requirements)?;
    let mut faults = judge_collected(
        context,
        &usability,
        [unmet, faults].concat(),
        &request.ignored,
    );
    fixes::fit_to_system(context, &mut faults);
    Ok((faults, usability))
}

/// Fails only if a requirement cannot be checked.
pub fn diagnose(facts: &Facts, rules: &Rules, request: &Request) -> Result<Diagnosis> {
    let context = &Context::new(facts, rules);
    let (faults, usability) = judge_system(context, request)?;
    let findings = finish(Some(facts), faults);

    let program_fails = findings
        .iter()
        .any(|finding| finding.is_error() && finding.party == Party::Program);
    let has_error = findings.iter().any(|finding| finding.is_error());
    let is_cut_short = findings
        .iter()
        .any(|finding| finding.gap == Some(Gap::LeavesNothing));
    // The verdict is about the user's program, as far as its calls are known.
    let has_run = match facts.run.as_ref().and_then(Run::launched) {
        Some(true) => true,
        Some(false) => usability.ran_a_kernel && has_error,
        None => usability.ran_a_kernel,
    };
    let works = has_run && !program_fails && !is_cut_short;
    let stages = stages::summarise(context, &usability, &findings);
    let reason = findings.iter().find(|finding| finding.keeps_gpu_away);
    let passed = context
        .devices()
        .filter(|device| usability.ran_a_kernel && device.kernel == KernelResult::Passed);
    let program = facts.run.as_ref().map(program_end);
    Ok(Diagnosis {
        on_target: context.advisor.on_target(facts.target.way_in()),
        cpu_fallback: reason.map(|finding| finding.summary.clone()),
        program,
        ran_on: text::unique(passed.map(|device| device.info.device_type)),
        ..Diagnosis::new(
            Topic::System,
            &describe(facts, rules),
            stages,
            findings,
            works,
        )
    })
}

fn program_end(run: &Run) -> ProgramEnd {
    let calls = run.calls.as_ref();
    let mut launches = Vec::new();
    for (device, count) in calls.iter().flat_map(|calls| calls.launches_by_device()) {
        launches.push(DeviceLaunches {
            device: device.map(|used| text::printable(&used.info.name)),
            device_type: device.map(|used| used.info.device_type),
            count,
        });
    }
    ProgramEnd {
        command: text::printable(&run.command),
        exit: run.exit.clone(),
        stopped: run.was_stopped,
        uses_opencl: run.is_about_opencl,
        calls_watched: run.saw_all_calls(),
        launches,
        build_milliseconds: calls.map_or(0, |calls| calls.build_milliseconds),
        activity: catalog::program::launches(run).map(|words| text::printable(&words)),
    }
}

/// "Debian 11 (Torizon), aarch64, in Docker".
fn describe(facts: &Facts, rules: &Rules) -> String {
    let unnamed = if facts.is_android() {
        "Android"
    } else {
        "Linux"
    };
    let mut parts = vec![
        facts.system.describe(rules).unwrap_or(unnamed.to_owned()),
        facts.linker.abi.to_string(),
    ];
    parts.extend(
        facts
            .confinement
            .runtime
            .map(|runtime| format!("in {}", runtime.name())),
    );
    parts.extend(facts.target.describe(&facts.target_name));
    parts.extend(facts.target_parts.iter().cloned());
    parts.extend(
        facts
            .hardware
            .predicted_from
            .iter()
            .map(|board| format!("for the hardware of {board}")),
    );
    parts.extend(
        facts
            .software
            .app
            .iter()
            .map(|app| format!("for {}", app.path)),
    );
    let launcher = facts.run.as_ref().and_then(|run| run.launcher.as_ref());
    match (&facts.workload.judged, &facts.user) {
        (Some(worker), Some(user)) => parts.push(format!(
            "process {} ({}) as {}",
            worker.pid,
            worker.name,
            user.describe()
        )),
        (_, Some(user))
            if launcher.is_some_and(|launcher| !launcher.has_ids_of(&user.credentials)) =>
        {
            parts.push(format!("as {}", user.describe()))
        }
        _ => {}
    }
    parts.join(", ")
}
