//! A known program's own ways: the variables that switch its OpenCL off or choose its device, and
//! the devices that it takes.

use super::{Context, requirement};
use crate::catalog::program::{self, Setting};
use crate::facts::investigation::Reach;
use crate::finding::Basis;
use crate::finding::{Fault, Severity};
use crate::probe::{Device, DeviceType, Platform};
use crate::rules::{Accepts, Program, Selector};

fn word_fits(position: usize, names: &[&str], word: &str) -> bool {
    word.parse() == Ok(position) || names.iter().any(|name| name.to_lowercase().contains(word))
}

/// A choice is a position in the list, or a part of a name. Programs differ in details, so any
/// reading counts.
fn is_chosen(choice: &str, position: usize, names: &[&str]) -> bool {
    choice
        .split(',')
        .any(|word| word_fits(position, names, word.trim()))
}

fn is_of_type(choice: &str, device: &Device) -> bool {
    choice.split('|').any(|word| match word {
        "cpu" => device.is_cpu(),
        "gpu" | "dgpu" | "igpu" => device.info.device_type == DeviceType::Gpu,
        "" | "all" => true,
        _ => !device.is_cpu(),
    })
}

fn choice_of<'a>(selectors: &'a [Selector], value: &'a str, wanted: Selector) -> &'a str {
    selectors
        .iter()
        .zip(value.split(':'))
        .find(|(selector, _)| **selector == wanted)
        .map_or("", |(_, choice)| choice)
}

fn is_platform_chosen(
    selectors: &[Selector],
    value: &str,
    position: usize,
    platform: &Platform,
) -> bool {
    is_chosen(
        choice_of(selectors, value, Selector::Platform),
        position,
        &[&platform.name, &platform.vendor],
    )
}

fn selects_any(context: &Context, selectors: &[Selector], value: &str) -> bool {
    let value = value.to_lowercase();

    let devices = context
        .platforms()
        .enumerate()
        .filter(|(position, platform)| is_platform_chosen(selectors, &value, *position, platform))
        .flat_map(|(_, platform)| &platform.devices);
    let mut of_type = devices
        .filter(|device| is_of_type(choice_of(selectors, &value, Selector::Type), device))
        .enumerate();
    of_type.any(|(position, device)| {
        is_chosen(
            choice_of(selectors, &value, Selector::Device),
            position,
            &[&device.info.name],
        )
    })
}

/// One line a device, with the numbers by which programs choose it.
fn listing(context: &Context) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, platform) in context.platforms().enumerate() {
        for (position, device) in platform.devices.iter().enumerate() {
            let kind = if device.is_cpu() { ", a CPU" } else { "" };
            lines.push(format!(
                "platform {number} is {}; its device {position} is {}{kind}",
                platform.name, device.info.name
            ));
        }
    }
    lines
}

fn of_program(context: &Context, rule: &Program, is_in_use: bool) -> Vec<Fault> {
    let value_of = |name: &str| context.facts.variable(name);
    let devices = listing(context);
    let has_only_cpu = context.has_only_cpu();
    let mut faults = Vec::new();
    let opens_nothing = is_in_use
        && context
            .software
            .app
            .as_ref()
            .is_some_and(|app| app.opens_nothing);
    // A program may never ask for the device that its variable chooses.
    let got_by = context
        .facts
        .run
        .as_ref()
        .is_some_and(|run| !run.has_failed() && context.messages.faults.is_empty());
    let settings = rule.settings(&value_of);
    for &(variable, value) in &settings {
        let about = |setting| program::variable(rule, (variable, value), setting, has_only_cpu);
        if variable.off.iter().any(|off| off == value) {
            faults.push(about(Setting::Off));
        } else if variable.names_loader && opens_nothing {
            faults.push(about(Setting::NoLibrary));
        } else if !variable.selects.is_empty()
            && !devices.is_empty()
            && !selects_any(context, &variable.selects, value)
        {
            faults.push(about(Setting::NoDevice(&devices)).at_most(if got_by {
                Severity::Warning
            } else {
                Severity::Error
            }));
        }
    }
    let has_chosen = settings
        .iter()
        .any(|(variable, _)| !variable.selects.is_empty());
    let run = context.facts.run.as_ref();
    let has_launched = run.is_some_and(|run| run.launched() == Some(true));
    if is_in_use && rule.device == Accepts::Gpu && has_only_cpu && !has_chosen && !has_launched {
        let fault = program::needs_gpu(rule, &devices).stopping_program(Reach::Device);
        faults.push(fault.based_on(Basis::Demand(requirement::gpu(context))));
    }
    faults
}

pub fn is_in_use(context: &Context, rule: &Program) -> bool {
    let app = context.software.app.as_ref();
    app.is_some_and(|app| app.view.programs.iter().any(|id| rule.id == **id))
}

/// For a program that has asked for a GPU in vain. Nothing if its own rule has a fault for that.
pub fn wants_gpu(context: &Context, command: &str, call: &str) -> Option<Fault> {
    let mut rules = context.rules.programs.iter();
    if rules.any(|rule| is_in_use(context, rule) && !of_program(context, rule, true).is_empty()) {
        return None;
    }
    Some(program::asked_for_gpu(command, call, &listing(context)))
}

pub fn check(context: &Context) -> Vec<Fault> {
    let app = context.software.app.as_ref();
    let mut faults = Vec::new();
    for rule in &context.rules.programs {
        let is_in_use = is_in_use(context, rule);
        let limit = match app {
            Some(app) if is_in_use && !app.view.is_guess() => Severity::Error,
            Some(app) if app.view.is_seen => continue,
            None if !context.facts.target.is_guest() => Severity::Note,
            _ => Severity::Warning,
        };
        for fault in of_program(context, rule, is_in_use) {
            let ceiling = fault.ceiling.at_most(limit);
            faults.push(fault.at_most(ceiling));
        }
    }
    faults
}
