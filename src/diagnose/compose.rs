//! One diagnosis for a Compose project, from those of its services.

use anyhow::Result;

use super::grade::Scale;
use super::{Request, fixes, judge, judge_system};
use crate::catalog::unchecked::{NOT_CHECKED, Unchecked, not_checked};
use crate::catalog::{compose, start};
use crate::checks::{Context, device};
use crate::facts::Facts;
use crate::finding::{
    Confidence, Diagnosis, Fault, Finding, Gap, Graded, Severity, Stage, StageName, Status,
    Subject, Topic, gate,
};
use crate::rules::Rules;
use crate::target::compose::{Obstacle, Service};
use crate::text;

pub struct Examined {
    /// With its obstacles put right.
    pub service: Service,
    pub obstacles: Vec<Obstacle>,
    /// This machine has no GPU, and the image is made for a toolkit that it lacks.
    pub is_for_other_host: bool,
    /// It is given a GPU's node, or all of `/dev`.
    pub wants_gpu: bool,
    /// With this, the facts are those of an empty image.
    pub why_no_image: Option<String>,
    pub facts: Facts,
    /// Its nodes are only the usual ones of the chip.
    pub has_guessed_nodes: bool,
}

impl Examined {
    /// Why the service gets no verdict.
    fn gap(&self, request: &Request) -> Option<Unchecked<'_>> {
        if let Some(reason) = &self.why_no_image {
            return Some(Unchecked::ImageAbsent(reason));
        }
        let software = &self.facts.software;
        let has_opencl = software.loader.identity.is_some()
            || !software.drivers.is_empty()
            || !software.registry.files.is_empty();
        if has_opencl || !request.requirements.is_empty() {
            return None;
        }
        let launch = self.facts.launch.as_ref();
        Some(Unchecked::NoOpenclInImage(
            launch.map_or("", |launch| &launch.image),
        ))
    }

    /// What the file shows by itself.
    fn file_faults(&self, context: &Context, is_judged: bool) -> Vec<Fault> {
        let mut faults = Vec::new();
        for obstacle in &self.obstacles {
            if is_judged || obstacle.is_about_gpu() {
                let fault = start::cannot_start(obstacle, &self.service, self.is_for_other_host);
                let is_guess = self.has_guessed_nodes && obstacle.is_about_gpu();
                faults.push(fault.likely_if(is_guess));
            }
        }
        if is_judged && !self.service.not_understood.is_empty() {
            faults.push(not_checked(&Unchecked::Keys(&self.service.not_understood)));
        }
        if self.why_no_image.is_some() && self.wants_gpu {
            faults.extend(device::without_image(context));
        }
        faults
    }

    fn faults(&self, rules: &Rules, request: &Request) -> Result<Vec<Graded>> {
        let context = &Context::new(&self.facts, rules);
        let gap = self.gap(request);
        let mut own = self.file_faults(context, gap.is_none());
        own.extend(gap.as_ref().map(not_checked));
        let mut faults = judge(own, &Scale::default(), &request.ignored);
        if gap.is_none() {
            let (of_system, _) = judge_system(context, request)?;
            faults.extend(of_system.into_iter().filter(is_for_compose));
        }
        for fault in &mut faults {
            if self.has_guessed_nodes
                && fault.kind.stage == StageName::Device
                && matches!(fault.subject, Subject::Node(_))
            {
                fault.confidence = Confidence::Likely;
            }
        }
        Ok(faults)
    }
}

/// The last line says that no kernel was run. Other notes are for `--image`.
fn is_for_compose(fault: &Graded) -> bool {
    let is_gap = fault.kind == &NOT_CHECKED && fault.subject != Subject::Name("probe".to_owned());
    fault.unignored != Severity::Note || is_gap || matches!(fault.subject, Subject::Node(_))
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
    let is_poor = findings.iter().any(|finding| {
        finding.is_flaw() || finding.gap.is_some() || finding.kind.stage == StageName::Device
    });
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
    services: &[Examined],
    rules: &Rules,
    request: &Request,
) -> Result<Diagnosis> {
    let is_any_judged = services
        .iter()
        .any(|examined| examined.gap(request).is_none());
    let mut stages = Vec::new();
    let mut all = Vec::new();
    for examined in services {
        let service = &examined.service;
        let mut faults = examined.faults(rules, request)?;
        fixes::hand_down(&mut faults);
        compose::join_fixes(&mut faults, service);
        for fault in &mut faults {
            compose::place(fault, service);
            if !is_any_judged && fault.kind == &NOT_CHECKED {
                fault.gap = Some(Gap::LeavesNothing);
            }
        }
        let findings = gate::decide(Some(&examined.facts), faults);
        stages.push(stage(service, &findings, examined.gap(request).is_none()));
        all.extend(findings);
    }
    Ok(Diagnosis {
        on_target: "in the image, as root",
        ..Diagnosis::new(Topic::Compose, title, stages, all, false)
    })
}
