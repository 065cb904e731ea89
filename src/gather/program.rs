//! Looks at known programs: whether OpenCL was built in, and what their settings say. It also tries
//! the switches that give a device the extensions that they need.

use std::collections::BTreeMap;

use super::{Options, live, strings};
use crate::facts::Facts;
use crate::facts::program::{Settings, SwitchTrial};
use crate::probe::{self, Device};
use crate::rules::{Backend, Extension, Program, Rules, Stack, file_fits};
use crate::target::Target;
use crate::{path, text};

/// Nothing if a file could not be read.
fn has_backend(
    target: &Target,
    program: &Program,
    backend: &Backend,
    files: &[&str],
) -> Option<bool> {
    let fitting = |patterns: &[String]| {
        let all = files.iter().copied();
        Vec::from_iter(all.filter(|file| patterns.iter().any(|pattern| file_fits(file, pattern))))
    };
    let own = [fitting(&program.files), fitting(&backend.files)].concat();
    if !fitting(&backend.libraries).is_empty() || !fitting(&backend.plug_ins).is_empty() {
        return Some(true);
    }
    for file in own {
        let real = target.real(file)?;
        for pattern in &backend.plug_ins {
            let beside = path::join(path::parent(&real), pattern);
            if !target.if_all_read(|| target.glob(&beside))?.is_empty() {
                return Some(true);
            }
        }
        if let Some(text) = &backend.text
            && !strings::containing(target, file, text).ok()?.is_empty()
        {
            return Some(true);
        }
    }
    Some(false)
}

/// The ids of those that were built without OpenCL. `libraries` is all that the program loads.
pub fn without_backend(
    target: &Target,
    rules: &Rules,
    ids: &[String],
    program: &str,
    libraries: &[String],
) -> Vec<String> {
    let files = Vec::from_iter(libraries.iter().map(String::as_str).chain([program]));
    let mut lacking = Vec::new();
    for rule in ids.iter().filter_map(|id| rules.program(id)) {
        if let Some(backend) = &rule.backend
            && target.ignoring_unread(|| has_backend(target, rule, backend, &files)) == Some(false)
        {
            lacking.push(rule.id.to_string());
        }
    }
    lacking
}

/// Nothing if the user's directory is not known, or the file cannot be read.
fn settings_of(target: &Target, program: &Program) -> Option<BTreeMap<String, bool>> {
    let name = program.settings_file.as_ref()?;
    let directory = match target.variable("XDG_CONFIG_HOME") {
        Some(directory) if !directory.is_empty() => directory.to_owned(),
        _ => path::join(target.variable("HOME")?, ".config"),
    };
    let content = target.if_all_read(|| target.text(&path::join(&directory, name)))?;
    let mut settings = BTreeMap::new();
    for line in content.iter().flat_map(|content| content.lines()) {
        let mut keys = program.needs.iter().flat_map(|need| &need.setting);
        if let Some((key, value)) = line.split_once('=')
            && keys.any(|known| known == key.trim())
        {
            let is_on = value.trim().eq_ignore_ascii_case("true");
            settings.insert(key.trim().to_owned(), is_on);
        }
    }
    Some(settings)
}

pub fn settings(target: &Target, programs: &[&Program]) -> Settings {
    let mut all = Settings::new();
    for program in programs {
        let own = target.ignoring_unread(|| settings_of(target, program));
        all.extend(own.map(|own| (program.id.to_string(), own)));
    }
    all
}

fn try_stack(
    mut plan: probe::Plan,
    stack: &Stack,
    devices: &[&Device],
    wanted: &[&Extension],
) -> Vec<SwitchTrial> {
    let mut trials = Vec::new();
    for extension in wanted {
        let Some(switch) = extension.switch_of(&stack.id) else {
            continue;
        };
        let present = plan
            .environment
            .entry(switch.variable.to_string())
            .or_default();
        let Some(value) = switch.added_to(present) else {
            continue;
        };
        for device in devices {
            if device.info.has_extension(&extension.name) == Some(false) {
                present.clone_from(&value);
                trials.push(SwitchTrial {
                    device: device.info.name.clone(),
                    extension: extension.name.clone(),
                    is_offered: false,
                });
            }
        }
    }
    if trials.is_empty() {
        return trials;
    }
    plan.run_kernels = false;
    let result = probe::run(&plan).ok();
    // A trial that broke off proves nothing.
    let Some(result) = result.filter(|result| result.failures().next().is_none()) else {
        return Vec::new();
    };
    for trial in &mut trials {
        let mut listed = result
            .platforms
            .iter()
            .flat_map(|platform| &platform.devices);
        trial.is_offered = listed.any(|device| {
            device.info.name == trial.device
                && device.info.has_extension(&trial.extension) == Some(true)
        });
    }
    trials
}

/// One more listing for each driver that lacks a wanted extension, and has a switch for it.
pub fn try_switches(
    target: &Target,
    rules: &Rules,
    options: &Options,
    facts: &Facts,
    programs: &[&Program],
) -> Vec<SwitchTrial> {
    let Some(listing) = facts.probe.result() else {
        return Vec::new();
    };
    let needs = programs.iter().flat_map(|program| &program.needs);
    let of_programs = needs.flat_map(|need| &need.extensions).map(|name| &**name);
    let names = text::unique(of_programs.chain(options.extensions.iter().map(String::as_str)));
    let mut wanted = Vec::from_iter(&rules.extensions);
    wanted.retain(|extension| options.for_report || names.contains(&&*extension.name));
    let mut trials = Vec::new();
    for platform in &listing.platforms {
        let mut stacks = rules.stacks.iter();
        if let Some(stack) = stacks.find(|stack| stack.names_platform(&platform.name))
            && let Some(plan) = live::plan(target, rules, &facts.linker, &facts.software, options)
        {
            let devices = Vec::from_iter(platform.devices.iter().filter(|own| own.is_sound()));
            trials.extend(try_stack(plan, stack, &devices, &wanted));
        }
    }
    trials
}
