//! One diagnosis for a Compose project, from those of its services.

use anyhow::Result;

use super::grade::Scale;
use super::{Request, fixes, judge, judge_system};
use crate::catalog::compose;
use crate::catalog::unchecked::{NOT_CHECKED, Unchecked, not_checked};
use crate::checks::Context;
use crate::facts::Facts;
use crate::finding::{
    Confidence, Diagnosis, Finding, Gap, Graded, Severity, Stage, StageName, Status, Subject,
    Topic, gate,
};
use crate::rules::Rules;
use crate::target::compose::Service;
use crate::text;

/// How far a service could be examined.
pub enum Examined {
    NoImage(String),
    CannotStart(String),
    /// The second says that its nodes are only the usual ones.
    Facts(Box<Facts>, bool),
}

impl Examined {
    fn facts(&self) -> Option<&Facts> {
        match self {
            Self::Facts(facts, _) => Some(facts),
            Self::NoImage(_) | Self::CannotStart(_) => None,
        }
    }

    /// Why the service gets no verdict.
    fn gap(&self, request: &Request) -> Option<Unchecked<'_>> {
        if let Self::NoImage(reason) = self {
            return Some(Unchecked::ImageAbsent(reason));
        }
        let facts = self.facts()?;
        let software = &facts.software;
        let has_opencl = software.loader.identity.is_some()
            || !software.drivers.is_empty()
            || !software.registry.files.is_empty();
        if has_opencl || !request.requirements.is_empty() {
            return None;
        }
        Some(Unchecked::NoOpenclInImage(
            facts.launch.as_ref().map_or("", |launch| &launch.image),
        ))
    }
}

/// The last line says that no kernel was run. Other notes are for `--image`.
fn is_for_compose(fault: &Graded) -> bool {
    let is_gap = fault.kind == &NOT_CHECKED && fault.subject != Subject::Name("probe".to_owned());
    fault.unignored != Severity::Note || is_gap || matches!(fault.subject, Subject::Node(_))
}

fn of_facts(
    facts: &Facts,
    has_guessed_nodes: bool,
    rules: &Rules,
    request: &Request,
) -> Result<Vec<Graded>> {
    let context = &Context::new(facts, rules);
    let (mut faults, _) = judge_system(context, request)?;

    faults.retain(is_for_compose);
    for fault in &mut faults {
        if has_guessed_nodes
            && fault.kind.stage == StageName::Device
            && matches!(fault.subject, Subject::Node(_))
        {
            fault.confidence = Confidence::Likely;
        }
    }
    Ok(faults)
}

fn stage(service: &Service, findings: &[Finding], was_judged: bool) -> Stage {
    let errors = findings
        .iter()
        .filter(|finding| finding.unignored == Severity::Error)
        .count();
    let (status, result) = match errors {
        0 if was_judged => (Status::Passed, "no error was found".to_owned()),
        0 => (Status::NotChecked, "not checked".to_owned()),
        _ => (Status::Failed, text::count(errors, "error", "errors")),
    };
    let is_poor = findings
        .iter()
        .any(|finding| finding.is_flaw() || finding.kind.stage == StageName::Device);
    Stage::new(
        StageName::Service,
        status,
        [format!("{}: {result}", service.name)],
    )
    .ignored_if(errors > 0 && !findings.iter().any(|finding| finding.is_error()))
    .caution_if(is_poor)
}

/// `title` names the files and the host.
pub fn diagnose(
    title: &str,
    services: &[(&Service, Examined)],
    rules: &Rules,
    request: &Request,
) -> Result<Diagnosis> {
    let is_any_judged = services
        .iter()
        .any(|(_, examined)| examined.gap(request).is_none());
    let mut stages = Vec::new();
    let mut all = Vec::new();
    for (service, examined) in services {
        let gap = examined.gap(request);
        let alone = |fault| judge(vec![fault], &Scale::default(), &request.ignored);
        let mut faults = match (&gap, examined) {
            (Some(gap), _) => alone(not_checked(gap)),
            (None, Examined::Facts(facts, has_guessed_nodes)) => {
                of_facts(facts, *has_guessed_nodes, rules, request)?
            }
            (None, Examined::CannotStart(reason) | Examined::NoImage(reason)) => {
                alone(compose::cannot_start(reason))
            }
        };
        fixes::hand_down(&mut faults);
        compose::join_fixes(&mut faults, service);
        for fault in &mut faults {
            compose::place(fault, service);
            if !is_any_judged {
                fault.gap = Some(Gap::LeavesNothing);
            }
        }
        let findings = gate::decide(examined.facts(), faults);
        stages.push(stage(service, &findings, gap.is_none()));
        all.extend(findings);
    }
    Ok(Diagnosis {
        on_target: "in the image, as root",
        ..Diagnosis::new(Topic::Compose, title, stages, all, false)
    })
}
