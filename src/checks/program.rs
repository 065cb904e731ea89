//! A known program's variables, which switch its OpenCL off or choose its device.

use super::{Context, listed, needs};
use crate::catalog::program::{self, Setting};
use crate::finding::{Fault, Severity};
use crate::fit::{self, Fit};
use crate::rules::Program;

fn of_variables(context: &Context, rule: &Program) -> Vec<Fault> {
    let value_of = |name: &str| context.facts.variable(name);
    let devices = listed::probed(context);
    let has_only_cpu = context.has_only_cpu();
    let app = context.software.app.as_ref();
    let opens_nothing = is_in_use(context, rule) && app.is_some_and(|app| app.opens_nothing);
    // A program may never ask for the device that its variable chooses.
    let run = context.facts.run.as_ref();
    let got_by = run.is_some_and(|run| !run.has_failed() && context.messages.faults.is_empty());
    let mut faults = Vec::new();
    for (variable, value) in rule.settings(&value_of) {
        let about = |setting| program::variable(rule, (variable, value), setting, has_only_cpu);
        if variable.off.iter().any(|off| off == value) {
            faults.push(about(Setting::Off));
        } else if variable.names_loader && opens_nothing {
            faults.push(about(Setting::NoLibrary));
        } else if !variable.selects.is_empty()
            && !devices.is_empty()
            && context.devices().count() == devices.len()
            && fit::selected(&Vec::from_iter(&devices), &variable.selects, value).is_empty()
        {
            let severity = if got_by {
                Severity::Warning
            } else {
                Severity::Error
            };
            faults.push(about(Setting::NoDevice(&devices)).at_most(severity));
        }
    }
    faults
}

pub fn is_in_use(context: &Context, rule: &Program) -> bool {
    let mut programs = context.facts.programs(context.rules).into_iter();
    programs.any(|own| own.id == rule.id)
}

/// The gravest that a program's fault can be. Nothing if that program is known not to be there.
pub fn severity_for(context: &Context, rule: &Program) -> Option<Severity> {
    let is_in_use = is_in_use(context, rule);
    let is_named = context.facts.program.is_some();
    match &context.software.app {
        _ if is_in_use && is_named => Some(Severity::Error),
        Some(app) if is_in_use && !app.view.is_guess() => Some(Severity::Error),
        Some(app) if app.view.is_seen => None,
        None if !context.facts.target.is_guest() => Some(Severity::Note),
        _ => Some(Severity::Warning),
    }
}

/// For a program that has asked for a GPU in vain. Nothing if its own rule has a fault for that.
pub fn wants_gpu(context: &Context, command: &str, call: &str) -> Option<Fault> {
    let devices = listed::probed(context);
    for rule in context.facts.programs(context.rules) {
        let needs_gpu = matches!(needs::assess(context, rule, &devices), Fit::NeedsGpu);
        if needs_gpu || !of_variables(context, rule).is_empty() {
            return None;
        }
    }
    Some(program::asked_for_gpu(command, call, &devices))
}

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for rule in &context.rules.programs {
        let Some(limit) = severity_for(context, rule) else {
            continue;
        };
        for fault in of_variables(context, rule) {
            let ceiling = fault.ceiling.at_most(limit);
            faults.push(fault.at_most(ceiling));
        }
    }
    faults
}
