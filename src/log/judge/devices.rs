//! The hardware, vendors' messages, and what clinfo says of platforms and devices.

use super::{Case, Quoting, nodes};
use crate::checks::{hardware, kernel_driver, loader, messages, probe, runtime, switch};
use crate::facts::loader::SONAME;
use crate::finding::{Finding, Fix, Severity, StageName, Step};
use crate::log::paste::Quote;
use crate::log::seen::Errno;
use crate::rules::{Meaning, Stack, Switch};
use crate::text;

pub fn hardware(case: &Case) -> Vec<Finding> {
    let (system, seen) = (&case.system, case.seen);
    let mut findings = Vec::new();
    if let Some(soc) = system.soc.filter(|_| case.found_nothing && system.gpus.iter().all(|gpu| gpu.stacks.is_empty()))
    {
        let finding = hardware::NO_OPENCL_HARDWARE
            .finding(&soc.name, format!("the {} has no GPU that runs OpenCL", soc.name))
            .likely();
        let remarks = system.gpus.iter().filter_map(|gpu| gpu.remark.as_ref());
        let finding = remarks
            .fold(finding.evidence("the paste", format!("names the {}", soc.name)), |finding, remark| {
                finding.evidence("rules", remark)
            });
        findings.push(finding.fixes(system.packages(&[], |installer| installer.cpu_driver())));
    }
    let has_message = seen.messages.iter().any(|(_, message, _)| message.means == Meaning::FirmwareMissing);
    for (file, quote) in seen.kernel.firmware.iter().filter(|_| !has_message) {
        let known = system
            .gpus
            .iter()
            .copied()
            .chain(&seen.rules.gpus)
            .flat_map(|gpu| &gpu.firmware)
            .find(|known| text::glob_matches(&known.file, file));
        let fix = known.map(|known| Fix::advice(format!("Put it under /lib/firmware on the host. {}", known.obtain)));
        let finding = kernel_driver::FIRMWARE_MISSING
            .finding(file, format!("the kernel could not load the GPU's firmware, {file}"));
        findings.push(case.graded(finding.likely().quoting([quote]).fixes(fix), Severity::Note));
    }
    findings
}

/// A driver's word that its node does not open, for which it may give the reason.
fn closed_node(case: &Case, stack: &Stack, quotes: &[&Quote]) -> Option<Finding> {
    let rule = stack.nodes.first()?;
    let node = rule.paths.first()?;
    let reasons = [
        ("Permissiondenied", Errno::Denied),
        ("Operationnotpermitted", Errno::NotPermitted),
        ("Nosuchdevice", Errno::NoDevice),
        ("Isadirectory", Errno::WrongKind),
        ("Nosuchfile", Errno::Absent),
    ];
    let said: String = quotes.iter().flat_map(|quote| quote.text.split(' ')).collect();
    let reason = reasons.into_iter().find(|(words, _)| said.contains(words)).map(|(_, errno)| errno);
    // A node that is listed exists, so it is the user or the container that is refused.
    let is_listed = case.seen.nodes.get(&**node).is_some_and(|known| known.entry.is_some());
    let guess = if is_listed && case.system.container.is_none() { Errno::Denied } else { Errno::Absent };
    let mut finding = nodes::explain(case, stack, rule, node, reason.unwrap_or(guess)).likely_if(reason.is_none());
    if reason.is_none() && finding.kind.stage == StageName::Device {
        finding.summary =
            format!("the {} driver cannot open {node}: it is missing, or the user may not open it", stack.name);
    }
    Some(finding)
}

pub fn messages(case: &Case, findings: &mut Vec<Finding>) {
    let all = &case.seen.messages;
    for (index, (stack, message, _)) in all.iter().enumerate() {
        let is_alike = |other: usize| {
            all[other].0.id == stack.id
                && all[other].1.means == message.means
                && (message.means == Meaning::NodeUnavailable || other == index)
        };
        if (0..index).any(is_alike) {
            continue;
        }
        let quotes: Vec<&Quote> =
            (index..all.len()).filter(|other| is_alike(*other)).map(|other| &all[other].2).collect();
        let mut finding = messages::explain(stack, message, "", "");
        if message.means == Meaning::NodeUnavailable {
            let is_its_node = |known: &&mut Finding| {
                known.kind == &kernel_driver::RIVAL
                    || stack.nodes.iter().any(|rule| crate::log::seen::names_node(rule, &known.subject))
            };
            if let Some(known) = findings.iter_mut().find(is_its_node) {
                *known = known.clone().quoting(quotes);
                continue;
            }
            finding = closed_node(case, stack, &quotes).unwrap_or(finding);
        } else if message.means == Meaning::PartMissing {
            let libraries = stack.parts.iter().flat_map(|part| &part.libraries);
            let named = libraries.filter(|name| message.text.contains(name.trim_end_matches(".so")));
            finding = finding.fixes(
                named.flat_map(|name| case.system.packages(&[stack], |installer| installer.vendor_library(name))),
            );
        }
        let when_healthy = match message.means {
            Meaning::PartMissing | Meaning::CacheUnusable if case.lists_device_of(stack) => Severity::Error,
            _ if message.means == Meaning::Harmless || case.lists_device_of(stack) => Severity::Note,
            _ => Severity::Warning,
        };
        findings.push(case.graded(finding.quoting(quotes), when_healthy));
    }
}

/// Which value enables which device, now and in older releases.
fn with_values(finding: Finding, switch: &Switch) -> Finding {
    let values = switch.values.iter().filter_map(|(device, values)| Some(format!("{} for {device}", values.first()?)));
    let older = switch.older_variables.iter().map(|(device, variable)| format!("{variable}=1 for {device}"));
    finding
        .evidence("rules", format!("by kernel driver, {} takes {}", switch.variable, text::and_list(values)))
        .evidence("rules", format!("releases from before it take {}", text::and_list(older)))
}

fn not_enabled(case: &Case, stack: &Stack, quote: &Quote) -> Option<Finding> {
    let switch = stack.switch.as_ref().filter(|switch| switch.opt_in)?;
    let set = case.seen.clues.variables.get(&*switch.variable);
    let is_known = |name: &str| switch.values.values().flatten().any(|value| value == name);
    if set.is_some_and(|(value, _)| value.split([',', ':']).any(is_known)) {
        return None;
    }
    let of_gpus = case.system.gpus.iter().flat_map(|gpu| gpu.kernel_drivers.iter().map(|name| &**name));
    let value = case
        .seen
        .kernel
        .bound
        .keys()
        .map(String::as_str)
        .chain(of_gpus)
        .find_map(|driver| switch.values.get(driver)?.first());
    let fix = match value {
        Some(value) => Fix::manual("Enable this GPU's Mesa driver.", [Step::export(&switch.variable, value)]),
        None => Fix::manual(
            "Name the GPU's Mesa driver in it. This value is the CPU, which is always there.",
            [Step::export(&switch.variable, switch.values.get("cpu")?.first()?)],
        ),
    };
    let finding = switch::NOT_ENABLED
        .finding(&switch.variable, format!("{} offers no device until {} names one", stack.name, switch.variable));
    Some(with_values(finding.likely().quoting(set.map(|(_, quote)| quote).into_iter().chain([quote])), switch).fix(fix))
}

fn without_device(case: &Case, stack: &Stack, quote: &Quote) -> Option<Finding> {
    let Some((directory, attempt)) = case.seen.trace.unmade.as_ref().filter(|_| !stack.cache_directories.is_empty())
    else {
        return not_enabled(case, stack, quote);
    };
    let fix = stack
        .cache_variables
        .first()
        .map(|name| Fix::manual("Give it a directory that it can write.", [Step::export(name, "/tmp/opencl-cache")]));
    let finding = runtime::CACHE_UNUSABLE
        .finding(directory, format!("{} cannot create its kernel cache in {directory}", stack.name));
    Some(finding.likely().quoting([attempt]).fixes(fix))
}

fn notes(case: &Case) -> Vec<Finding> {
    let (seen, run) = (case.seen, &case.seen.run);
    let mut notes = Vec::new();
    for (clock, quote) in &run.clocks {
        let mut quirks = seen
            .rules
            .stacks
            .iter()
            .filter(|stack| case.lists_device_of(stack))
            .flat_map(|stack| stack.quirks.iter().map(move |quirk| (stack, quirk)));
        if let Some((stack, quirk)) = quirks.find(|(_, quirk)| quirk.clock_mhz == *clock) {
            notes.push(
                messages::HARMLESS.finding(&stack.name, quirk.explanation.trim_end_matches('.')).quoting([quote]),
            );
        }
    }
    if !run.unknown_properties.is_empty() && run.failures.is_empty() {
        let summary = "clinfo shows an error for a property that the driver does not know, which is no fault";
        notes.push(messages::HARMLESS.finding("clinfo", summary).quoting(&run.unknown_properties));
    }
    for switch in seen.rules.stacks.iter().filter_map(|stack| stack.switch.as_ref()) {
        let older: Vec<_> =
            switch.older_variables.values().filter_map(|name| seen.clues.variables.get(&**name)).collect();
        if !older.is_empty() {
            let finding = switch::NOT_ENABLED.finding(
                &switch.variable,
                format!("only old releases enable devices with these variables; today it is {}", switch.variable),
            );
            notes.push(with_values(finding.quoting(older.iter().map(|(_, quote)| quote)), switch));
        }
    }
    notes.into_iter().map(|note| note.severity(Severity::Note)).collect()
}

pub fn check(case: &Case, is_explained: bool) -> Vec<Finding> {
    let run = &case.seen.run;
    let mut findings = notes(case);
    for (platform, quote) in
        run.without_devices.iter().filter(|(platform, _)| !is_explained && !run.with_devices.contains(&platform.name))
    {
        findings.extend(
            platform
                .stack
                .and_then(|stack| without_device(case, stack, quote))
                .map(|finding| case.graded(finding, Severity::Note)),
        );
    }
    if let Some((offered, platform, quote)) = &run.version_gap {
        let finding = loader::LOADER_OUTDATED
            .finding(
                SONAME,
                format!("the loader has the functions of OpenCL {offered}, but a platform offers {platform}"),
            )
            .quoting([quote])
            .fix(Fix::advice(format!("Only programs that call the functions of {platform} need a newer loader.")));
        findings.push(finding.severity(if run.failures.is_empty() { Severity::Note } else { Severity::Warning }));
    }
    if let Some((what, quote)) = run.crash.as_ref().filter(|_| !is_explained) {
        let how = if what.starts_with("SIG") {
            format!("with {what} after it loaded a driver")
        } else {
            format!("in {what}")
        };
        let finding = probe::CRASH.finding(what, format!("the program crashed {how}")).likely().quoting([quote]);
        findings.push(
            finding.fix(super::run_next("Find the driver and the call: this tries each driver alone.", ["cldoctor"])),
        );
    }
    findings
}
