//! What the user's command did, against the findings. What it printed is evidence where a check has found the cause, and
//! a finding of its own where none has.

use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::catalog::{paste, probe, program};
use crate::checks::Context;
use crate::facts::run::Run;
use crate::finding::{Finding, Fix, Severity, Source, Work};

fn unexplained(context: &Context, run: &Run, ran_a_kernel: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for complaint in &run.complaints {
        let finding = program::complaint(context.rules, complaint, ran_a_kernel);
        // Programs try a call or a platform, and go on with another.
        let may_be_routine = [&paste::OPENCL_ERROR, &probe::NO_DEVICES].contains(&finding.kind) && !run.has_failed();
        findings.push(if may_be_routine { finding.severity(Severity::Warning) } else { finding });
    }
    if findings.is_empty() && run.found_no_driver && context.platforms().next().is_some() {
        findings.push(program::read_no_icd_file(ran_a_kernel));
    }
    let is_unused = !run.is_about_opencl && run.unwatched.is_none();
    if findings.is_empty() && (run.has_failed() || is_unused) {
        findings.push(program::unrelated(run));
    }
    findings
}

/// A variable that a wrapper script sets cannot be changed from the shell.
fn in_wrapper(run: &Run, fix: &Fix) -> Fix {
    let inside = fix.steps.iter().find_map(|step| match &step.work {
        Work::SetVariable(name, _) | Work::UnsetVariable(name) => run.set_inside.contains(name).then_some(name),
        _ => None,
    });
    inside.into_iter().fold(fix.clone(), |fix, name| {
        fix.introduced_by(&format!("The command itself sets {name}, so change it there."))
    })
}

pub fn weigh(context: &Context, ran_a_kernel: bool, findings: &mut Vec<Finding>) {
    let Some(run) = &context.facts.run else { return };
    let first = findings.iter().position(Finding::is_error);
    let at = first.unwrap_or(findings.len());
    match first {
        Some(at) => {
            let lines = run.complaints.iter().flat_map(|complaint| &complaint.lines);
            findings[at] = findings[at].clone().quote(Source::ProgramOutput, lines);
        }
        None => findings.extend(unexplained(context, run, ran_a_kernel)),
    }
    if let Some(finding) = findings.get_mut(at).filter(|finding| finding.is_error() || run.has_failed()) {
        let refused = run.refused.iter().filter(|it| !it.is_search).map(ToString::to_string);
        *finding = finding.clone().quote(Source::Label("the program was refused"), refused);
    }
    for fix in findings.iter_mut().flat_map(|finding| &mut finding.fixes) {
        *fix = in_wrapper(run, fix);
    }
    let gaps = [
        run.unwatched.as_deref().map(Unchecked::Unwatched),
        run.set_uid_program.as_deref().map(Unchecked::SetUid),
        run.ended_daemons.then_some(Unchecked::EndedJobs),
        run.left_jobs.then_some(Unchecked::LeftJobs),
    ];
    findings.extend(run.released.iter().map(|released| not_checked(&Unchecked::Released(released))));
    findings.extend(gaps.iter().flatten().map(not_checked));
}
