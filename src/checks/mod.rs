//! Pure functions from facts and rules to findings. Each file holds its findings' ids, explanations and fixes.

pub mod android;
pub mod catalog;
pub mod context;
mod cure;
pub mod dev;
pub mod device;
pub mod driver;
mod grading;
pub mod grant;
pub mod hardware;
pub mod icd_file;
pub mod install;
pub mod kernel_driver;
pub mod limits;
pub mod linking;
pub mod loader;
pub mod messages;
mod node_fix;
mod obstacle;
pub mod passthrough;
mod placement;
pub mod probe;
pub mod registration;
pub mod requirement;
pub mod runtime;
mod stages;
pub mod status;
pub mod switch;

use self::context::Context;
use self::grading::Usability;
pub use self::requirement::Requirement;
use crate::facts::Facts;
use crate::finding::{Diagnosis, Topic};
use crate::rules::Rules;

/// Fails only if a requirement cannot be checked.
pub fn diagnose(facts: &Facts, rules: &Rules, requirements: &[Requirement]) -> anyhow::Result<Diagnosis> {
    let context = Context::new(facts, rules);
    let checks = [
        loader::check,
        android::check,
        registration::check,
        icd_file::check,
        driver::check,
        runtime::check,
        kernel_driver::check,
        device::check,
        switch::check,
        messages::check,
        limits::check,
    ];
    let mut drafts: Vec<_> = checks.iter().flat_map(|check| check(&context)).collect();
    drafts.retain(|draft| !draft.is_overruled(&context));
    // A program that cannot start here makes every other fault its own echo.
    if let Some(unsuited) = drafts.iter().position(|draft| draft.finding.kind == &loader::PROGRAM_UNSUITED) {
        drafts = vec![drafts.swap_remove(unsuited)];
    }
    probe::check(&context, &mut drafts);
    hardware::rule_out_drivers(&context, &mut drafts);

    let usability = Usability::of(&context, &drafts);
    drafts.extend(hardware::check(&context, &usability, &drafts));
    let mut findings = usability.grade(&context, drafts);
    findings.extend(requirement::check(&context, requirements, &findings)?);
    findings.iter_mut().for_each(|finding| placement::adapt(&context, finding));

    let stages = stages::summarise(&context, &usability, &findings);
    let diagnosis = Diagnosis::new(Topic::System, &context.describe_system(), stages, findings, usability.ran_a_kernel);
    Ok(Diagnosis { on_target: placement::on_target(&context), ..diagnosis })
}
