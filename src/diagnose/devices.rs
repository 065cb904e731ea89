//! `cldoctor devices`: the devices of a system or a paste, and what each known program makes of them.

use anyhow::Result;

use super::{Request, collect, paste};
use crate::advice::Advisor;
use crate::catalog::needs::switch_for;
use crate::checks::{Context, listed, needs, release};
use crate::facts::Facts;
use crate::finding::survey::{DeviceRow, Outlook, ProgramRow, Survey};
use crate::finding::{Diagnosis, Severity};
use crate::fit::{DeviceFit, Fit, Knowledge, Listed};
use crate::log::Paste;
use crate::rules::{Need, Program, Rules};

/// Those that a rule names, since some program or kernel asks for them.
fn notable_extensions(rules: &Rules, device: &Listed) -> Vec<String> {
    let mut names = device.info.extensions.clone().unwrap_or_default();
    let needs = rules.programs.iter().flat_map(|rule| &rule.needs);
    let needed = Vec::from_iter(needs.flat_map(|need| &need.extensions));
    names
        .retain(|name| rules.extension(name).is_some() || needed.iter().any(|own| *own == &**name));
    names
}

fn device_row(rules: &Rules, device: &Listed, release: Option<String>) -> DeviceRow {
    let stack = device.stack.as_ref().and_then(|id| rules.stack(id));
    DeviceRow {
        platform: device.platform.clone(),
        platform_number: device.platform_number,
        driver: stack.map(|stack| stack.name.clone()),
        release,
        predicted: device.knowledge == Knowledge::Predicted,
        fails: false,
        notable_extensions: notable_extensions(rules, device),
        info: device.info.clone(),
    }
}

fn with_switch(advisor: &Advisor, fit: &DeviceFit, need: &Need) -> String {
    let switch = switch_for(advisor, fit, need);
    match switch.as_ref().and_then(|fix| fix.steps.first()) {
        Some(step) => format!("{} ({})", need.what, step.work),
        None => need.what.clone(),
    }
}

fn program_row(advisor: &Advisor, rule: &Program, fit: &Fit) -> ProgramRow {
    let mut row = ProgramRow {
        id: rule.id.to_string(),
        name: rule.name.clone(),
        outlook: Outlook::No,
        likely: false,
        device: None,
        needs: Vec::new(),
        enable: rule.enable.clone(),
    };
    match fit {
        Fit::NoDevice => row.needs.push("a device".to_owned()),
        Fit::NeedsGpu => row.needs.push("a GPU".to_owned()),
        Fit::Refused(closest) => {
            row.likely = closest.unmet.iter().all(|gap| !gap.is_certain);
            for gap in &closest.unmet {
                row.needs.push(with_switch(advisor, closest, gap.need));
            }
        }
        Fit::Accepted(best) => {
            row.device = Some(best.device.name());
            row.needs
                .extend(best.open.iter().map(|need| need.what.clone()));
            row.outlook = if best.device.is_cpu() {
                Outlook::Cpu
            } else if best.open.is_empty() {
                Outlook::Yes
            } else {
                Outlook::Maybe
            };
        }
    }
    row
}

/// What stands between a program and any device: a variable, or the name that it opens.
fn obstacles(context: &Context, rule: &Program) -> Vec<String> {
    let value_of = |name: &str| context.facts.variable(name);
    let mut wanted = Vec::new();
    for part in context.rules.lineage(rule) {
        for (variable, value) in part.settings(&value_of) {
            if variable.off.iter().any(|off| off == value) {
                wanted.push(format!("{} unset", variable.name));
            }
        }
    }
    wanted.extend(needs::missing_name(context, rule).map(|name| format!("a link called {name}")));
    wanted
}

fn survey(diagnosis: &Diagnosis, devices: Vec<DeviceRow>, programs: Vec<ProgramRow>) -> Survey {
    let errors = diagnosis.count(Severity::Error);
    Survey::new(&diagnosis.system, errors, devices, programs)
}

pub fn of_facts(facts: &Facts, rules: &Rules) -> Result<Survey> {
    let context = &Context::new(facts, rules);
    let (_, usability) = collect(context);
    let devices = listed::devices(context, &usability);
    let mut device_rows = Vec::new();
    let failing = listed::failing(context);
    for (position, device) in devices.iter().chain(&failing).enumerate() {
        let mut drivers = context.known_drivers();
        let own = drivers.find(|(_, stack)| device.stack.as_deref() == Some(&stack.id));
        let release = own.and_then(|(installed, _)| release::of(context, installed));
        let number = release.map(|release| release.number);
        device_rows.push(DeviceRow {
            fails: position >= devices.len(),
            ..device_row(rules, device, number)
        });
    }
    let mut program_rows = Vec::new();
    for rule in &rules.programs {
        let fit = needs::assess(context, rule, &devices);
        let mut row = program_row(&context.advisor, rule, &fit);
        let obstacles = obstacles(context, rule);
        if !obstacles.is_empty() {
            if row.outlook != Outlook::No {
                row.needs.clear();
            }
            row.needs.extend(obstacles);
            row.outlook = Outlook::No;
            row.likely = false;
            row.device = None;
        }
        program_rows.push(row);
    }
    let diagnosis = super::diagnose(facts, rules, &Request::default())?;
    Ok(survey(&diagnosis, device_rows, program_rows))
}

pub fn of_paste(mut paste: Paste, rules: &Rules) -> Survey {
    let devices = std::mem::take(&mut paste.devices);
    let advisor = Advisor::new(rules);
    let device_rows = devices.iter().map(|device| device_row(rules, device, None));
    let program_rows = rules.programs.iter().map(|rule| {
        let fit = paste::assess(rules, rule, &devices);
        program_row(&advisor, rule, &fit)
    });
    let diagnosis = paste::diagnose(paste, &[]);
    survey(&diagnosis, device_rows.collect(), program_rows.collect())
}
