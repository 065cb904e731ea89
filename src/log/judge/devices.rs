//! The hardware, vendors' messages, and what clinfo says of platforms and devices. A platform
//! without a device has many causes, so each is only likely.

use super::PasteContext;
use crate::catalog::hardware::{self, Board};
use crate::catalog::messages::{self, Oddity};
use crate::catalog::probe::{self, Culprit};
use crate::catalog::runtime::{self, Off};
use crate::catalog::{kernel, loader};
use crate::facts::cache::{Cache, CacheFault};
use crate::finding::{Fault, Severity};
use crate::log::paste::Quote;
use crate::rules::{Meaning, Stack};
use crate::{path, text};

pub fn hardware(context: &PasteContext) -> Vec<Fault> {
    let system = context.system;
    let seen = context.seen;
    let mut faults = Vec::new();
    if system.soc.is_some()
        && context.found_nothing
        && system.gpus.iter().all(|gpu| gpu.stacks.is_empty())
    {
        let board = Board {
            soc: system.soc,
            gpus: system.gpus.clone(),
            source: "the paste",
        };
        faults.extend(hardware::no_opencl(context.advisor, &board, false).map(Fault::likely));
    }
    for (file, quote) in &seen.kernel.firmware {
        let mut known = system
            .gpus
            .iter()
            .copied()
            .chain(&seen.rules.gpus)
            .flat_map(|gpu| &gpu.firmware);
        let rule = known.find(|known| text::glob_matches(&known.file, file));
        faults.push(context.graded(
            kernel::firmware_missing(file, rule, None).quoting([quote]),
            Severity::Note,
        ));
    }
    faults
}

pub fn messages(context: &PasteContext) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (stack, message, quote) in &context.seen.messages {
        let when_healthy = match (message.means, context.lists_device_of(stack)) {
            // The kernel's own line has the file's exact name.
            (Meaning::FirmwareMissing, _) if !context.seen.kernel.firmware.is_empty() => continue,
            // That is judged with what else is known of the node.
            (Meaning::NodeUnavailable, _) if !stack.nodes.is_empty() => continue,
            (Meaning::PartMissing | Meaning::CacheUnusable, true) => Severity::Error,
            (Meaning::Harmless, _) | (_, true) => Severity::Note,
            _ => Severity::Warning,
        };
        faults.push(context.graded(
            messages::known(context.advisor, stack, message).quoting([quote]),
            when_healthy,
        ));
    }
    faults
}

/// Why a platform of this stack may have no device.
fn without_device(context: &PasteContext, stack: &Stack, quote: &Quote) -> Option<Fault> {
    if let Some((directory, attempt)) = &context.seen.trace.unmade
        && let [_, ..] = &stack.cache_directories[..]
    {
        let existing = path::parent(directory).to_owned();
        let alternative = Some("/tmp".to_owned());
        let cache = Cache {
            directory: directory.clone(),
            fault: None,
            existing,
            alternative,
            movable: None,
        };
        return Some(
            runtime::cache_unusable(context.advisor, stack, &cache, CacheFault::CannotCreate)
                .quoting([attempt]),
        );
    }
    let switch = stack.switch.as_ref().filter(|switch| switch.opt_in)?;
    let (value, setting) = context
        .seen
        .clues
        .variables
        .get(&*switch.variable)
        .map(|(value, quote)| (&**value, quote))
        .unzip();
    if value.is_some_and(|value| switch.enables_any(value)) {
        return None;
    }
    let of_gpus = context
        .system
        .gpus
        .iter()
        .flat_map(|gpu| &gpu.kernel_drivers)
        .map(|name| &**name);
    let mut drivers = context
        .seen
        .kernel
        .bound
        .keys()
        .map(String::as_str)
        .chain(of_gpus);
    let gpu = drivers.find(|driver| switch.values.contains_key(*driver));
    let fault = runtime::not_enabled(
        context.advisor,
        stack,
        switch,
        Off::Devices(value, gpu.as_slice()),
    );
    Some(fault.quoting(setting.into_iter().chain([quote])))
}

fn notes(context: &PasteContext) -> Vec<Fault> {
    let seen = context.seen;
    let run = &context.seen.run;
    let mut notes = Vec::new();
    for (clock, quote) in &run.clocks {
        let listed = seen
            .rules
            .stacks
            .iter()
            .filter(|stack| context.lists_device_of(stack));
        let mut quirks = listed.filter_map(|stack| {
            Some((
                stack,
                stack
                    .quirks
                    .iter()
                    .find(|quirk| quirk.clock_mhz == *clock)?,
            ))
        });
        notes.extend(quirks.next().map(|(stack, quirk)| {
            messages::harmless(Oddity::Value(stack, quirk)).quoting([quote])
        }));
    }
    if !run.unknown_properties.is_empty() && run.failures.is_empty() {
        notes.push(messages::harmless(Oddity::UnknownProperty).quoting(&run.unknown_properties));
    }
    for (stack, switch) in seen
        .rules
        .stacks
        .iter()
        .filter_map(|stack| Some((stack, stack.switch.as_ref()?)))
    {
        let older = switch
            .older_variables
            .values()
            .filter_map(|name| Some(&seen.clues.variables.get(&**name)?.1));
        if older.clone().next().is_some() {
            notes.push(
                runtime::not_enabled(context.advisor, stack, switch, Off::OlderVariables)
                    .quoting(older),
            );
        }
    }
    notes
}

pub fn check(context: &PasteContext, is_explained: bool) -> Vec<Fault> {
    let run = &context.seen.run;
    let mut faults = notes(context);
    if let Some((has, offered, quote)) = &run.version_gap {
        let severity = if run.failures.is_empty() {
            Severity::Note
        } else {
            Severity::Warning
        };
        faults.push(
            loader::outdated(None, has, None, offered)
                .quoting([quote])
                .at_most(severity),
        );
    }
    if is_explained {
        return faults;
    }
    for (platform, quote) in run.empty_platforms() {
        let fault = platform
            .stack
            .and_then(|stack| without_device(context, stack, quote));
        faults.extend(fault.map(|fault| context.graded(fault.likely(), Severity::Note)));
    }
    if let Some((failure, quote)) = &run.crash {
        faults.push(
            probe::failed(context.advisor, Culprit::Program, failure)
                .likely()
                .quoting([quote]),
        );
    }
    faults
}
