//! What a known program needs, against what the system has. What a watched program really did
//! outranks its rule.

use super::hardware::Usability;
use super::{Context, listed, program, requirement};
use crate::catalog::{self, needs};
use crate::facts::app;
use crate::facts::calls::Calls;
use crate::facts::investigation::Reach;
use crate::facts::loader::{LINK_NAME, SONAME};
use crate::facts::run::Run;
use crate::finding::{Basis, Confidence, Fault, Severity};
use crate::fit::{self, Fit, Listed, Situation};
use crate::path;
use crate::rules::Program;

/// That of its package, unless the program in question lies elsewhere.
fn version<'c>(context: &Context<'c>, rule: &Program) -> Option<&'c str> {
    let app = context.software.app.as_ref();
    if app.is_some_and(|app| !path::without_usr(&app.path).starts_with("/bin/")) {
        return None;
    }
    let number = context.facts.packages.get(&**rule.package.as_ref()?)?;
    Some(number)
}

pub fn assess<'c>(context: &Context<'c>, rule: &'c Program, devices: &'c [Listed]) -> Fit<'c> {
    let situation = Situation {
        devices,
        variables: &context.facts.environment,
        settings: context.facts.program_settings.get(&*rule.id),
        version: version(context, rule),
    };
    fit::assess(context.rules, rule, situation)
}

/// The name to add, if the program finds OpenCL by none of its own. Nothing for a system without a
/// loader, which has a finding for that.
pub fn missing_name(context: &Context, rule: &Program) -> Option<String> {
    let loader = &context.software.loader;
    let usual = path::name(loader.closure.path()?);
    let value_of = |name: &str| context.facts.variable(name);
    let mut names = Vec::new();
    for part in context.rules.lineage(rule) {
        if part.named_loader(&value_of).is_some() {
            return None;
        }
        names.extend(&part.opens);
    }
    let is_found = names.iter().any(|name| match name.as_str() {
        LINK_NAME => loader.has_link_name,
        SONAME => usual == SONAME,
        _ => loader.other_names.contains(name),
    });
    let plainest = names.iter().min_by_key(|name| **name != LINK_NAME);
    plainest.filter(|_| !is_found).map(ToString::to_string)
}

/// The programs in question, without those that another of them builds on.
pub fn in_question<'c>(context: &Context<'c>) -> Vec<&'c Program> {
    let all = context.facts.programs(context.rules);
    let mut own = all.clone();
    own.retain(|rule| {
        let mut others = all.iter();
        others.all(|other| other.builds_on.as_ref() != Some(&rule.id))
    });
    own
}

fn of_devices(context: &Context, rule: &Program, devices: &[Listed]) -> Vec<Fault> {
    match assess(context, rule, devices) {
        Fit::NeedsGpu => {
            let fault = catalog::program::needs_gpu(rule, devices);
            let demand = Basis::Demand(requirement::gpu(context));
            vec![fault.stopping_program(Reach::Device).based_on(demand)]
        }
        Fit::Refused(closest) => needs::refusals(&context.advisor, rule, &closest),
        Fit::NoDevice | Fit::Accepted(_) => Vec::new(),
    }
}

fn of_builds(context: &Context) -> Vec<Fault> {
    let Some(app) = &context.software.app else {
        return Vec::new();
    };
    let view = &app.view;
    // The program may use OpenCL by itself, or through another library.
    let has_other_way = view.loader.is_some()
        || app::linked_loader(&app.closure).is_some()
        || view.without_backend.len() < view.programs.len();
    let is_only_mapped = view.is_seen && context.facts.run.is_none();
    let severity = if has_other_way || is_only_mapped || view.is_guess() {
        Severity::Warning
    } else {
        Severity::Error
    };
    let mut faults = Vec::new();
    for id in &view.without_backend {
        if let Some(rule) = context.rules.program(id)
            && let Some(backend) = &rule.backend
        {
            let fault = needs::without_backend(rule, backend, &app.path, view.is_seen);
            faults.push(fault.at_most(severity));
        }
    }
    faults
}

pub fn check(context: &Context, usability: &Usability) -> Vec<Fault> {
    let run = context.facts.run.as_ref();
    if !context.facts.is_about_opencl() || run.and_then(Run::launched) == Some(true) {
        return Vec::new();
    }
    let devices = listed::devices(context, usability);
    let app = context.software.app.as_ref();
    // A program that builds has taken a device, so a need that it only may have is met.
    let calls = run.and_then(|run| run.calls.as_ref());
    let has_built = calls.is_some_and(Calls::has_tried_build);
    let mut faults = of_builds(context);
    for rule in in_question(context) {
        let lacks_backend = app.is_some_and(|app| app.lacks_backend(&rule.id));
        if !lacks_backend {
            let limit = program::severity_for(context, rule).unwrap_or(Severity::Warning);
            let own = of_devices(context, rule, &devices).into_iter();
            let own = own.filter(|fault| !has_built || fault.confidence != Confidence::Likely);
            faults.extend(own.map(|fault| fault.at_most(limit)));
        }
    }
    faults
}
