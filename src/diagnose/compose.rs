//! One diagnosis for a Compose project, from those of its services.

use anyhow::Result;

use super::Requirement;
use crate::catalog::compose;
use crate::catalog::unchecked::{NOT_CHECKED, Unchecked, not_checked};
use crate::examined::compose::Service;
use crate::facts::Facts;
use crate::finding::{Diagnosis, Finding, Gap, Severity, Stage, StageName, Status, Subject, Topic};
use crate::rules::Rules;
use crate::text;

/// How far a service could be examined.
pub enum Examined {
    NoImage(String),
    CannotStart(String),
    /// The second says that its nodes are only the usual ones.
    Facts(Box<Facts>, bool),
}

fn of_service(examined: &Examined, rules: &Rules, requirements: &[Requirement]) -> Result<(Vec<Finding>, bool)> {
    let (facts, has_guessed_nodes) = match examined {
        Examined::NoImage(reason) => return Ok((vec![not_checked(&Unchecked::ImageAbsent(reason))], false)),
        Examined::CannotStart(reason) => return Ok((vec![compose::cannot_start(reason)], true)),
        Examined::Facts(facts, has_guessed_nodes) => (facts, *has_guessed_nodes),
    };
    let software = &facts.software;
    let has_opencl =
        software.loader.identity.is_some() || !software.drivers.is_empty() || !software.registry.files.is_empty();
    if !has_opencl && requirements.is_empty() {
        let image = facts.launch.as_ref().map_or("", |launch| &launch.image);
        return Ok((vec![not_checked(&Unchecked::NoOpenclInImage(image))], false));
    }
    let mut findings = super::diagnose(facts, rules, requirements)?.findings;
    // The last line says that no kernel was run. Other notes are for `--image`.
    findings.retain(|it| {
        let is_gap = it.kind == &NOT_CHECKED && it.subject != Subject::Name("probe".to_owned());
        it.severity != Severity::Note || is_gap || matches!(it.subject, Subject::Node(_))
    });
    let hedged = |finding: Finding| {
        let is_of_node = finding.kind.stage == StageName::Device && matches!(finding.subject, Subject::Node(_));
        finding.likely_if(has_guessed_nodes && is_of_node)
    };
    Ok((findings.into_iter().map(hedged).collect(), true))
}

/// `title` names the files and the host.
pub fn diagnose(
    title: &str,
    services: &[(&Service, Examined)],
    rules: &Rules,
    requirements: &[Requirement],
) -> Result<Diagnosis> {
    let (mut stages, mut all) = (Vec::new(), Vec::new());
    for (service, examined) in services {
        let (mut findings, was_judged) = of_service(examined, rules, requirements)?;
        compose::join_fixes(&mut findings, service);
        let (status, result) = match findings.iter().filter(|finding| finding.is_error()).count() {
            0 if was_judged => (Status::Passed, "no error was found".to_owned()),
            0 => (Status::NotChecked, "not checked".to_owned()),
            errors => (Status::Failed, text::count(errors, "error", "errors")),
        };
        stages.push(Stage::new(StageName::Service, status, [format!("{}: {result}", service.name)]).caution_if(
            findings.iter().any(|it| it.severity == Severity::Warning || it.kind.stage == StageName::Device),
        ));
        all.extend(findings.into_iter().map(|finding| compose::place(finding, service)));
    }
    if stages.iter().all(|stage| stage.status == Status::NotChecked) {
        all.iter_mut().for_each(|finding| finding.gap = Some(Gap::LeavesNothing));
    }
    Ok(Diagnosis { on_target: "in the image, as root", ..Diagnosis::new(Topic::Compose, title, stages, all, false) })
}
