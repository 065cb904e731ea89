//! What drivers and their kernel halves print, and values that only look wrong.

use super::context::Context;
use super::grading::{Draft, Impact};
use super::{device, kernel_driver, runtime};
use crate::finding::{Finding, Fix, Kind, Severity, StageName};
use crate::rules::{Meaning, Message, Stack};
use crate::text;

pub const HARMLESS: Kind = Kind {
    id: "harmless-message",
    stage: StageName::Kernel,
    title: "A message or value that looks wrong and is not",
    explanation: "Some drivers print their version on every start, or report a clock of 1 MHz or 5 MHz. None of it affects \
        results or speed.",
};

pub fn kind(meaning: Meaning) -> &'static Kind {
    match meaning {
        Meaning::Harmless => &HARMLESS,
        Meaning::NodeUnavailable => &device::NODE_MISSING,
        Meaning::WrongDriver => &kernel_driver::WRONG_DRIVER,
        Meaning::VersionMismatch => &kernel_driver::VERSION_MISMATCH,
        Meaning::FirmwareMissing => &kernel_driver::FIRMWARE_MISSING,
        Meaning::PartMissing => &runtime::PART_MISSING,
        Meaning::CacheUnusable => &runtime::CACHE_UNUSABLE,
    }
}

/// A known message, quoted from `source` and explained.
pub fn explain(stack: &Stack, message: &Message, source: &str, line: &str) -> Finding {
    let explanation = message.explanation.trim_end_matches('.');
    let finding = kind(message.means)
        .finding(&stack.name, format!("{}: {explanation}", stack.name))
        .quote(source, [text::shorten(line.trim(), 300)]);
    match (message.means, &stack.obtain) {
        (Meaning::Harmless, _) => finding.severity(Severity::Note),
        (Meaning::WrongDriver | Meaning::VersionMismatch, Some(obtain)) => finding.fix(Fix::advice(obtain)),
        _ => finding,
    }
}

pub fn check(context: &Context) -> Vec<Draft> {
    let mut drafts = Vec::new();
    let logged = context.facts.hardware.kernel_log.iter().flatten().map(|line| ("the kernel log", line.as_str()));
    let devices = context
        .platforms()
        .flat_map(|platform| platform.devices.iter().map(|device| &device.output).chain([&platform.output]));
    let printed =
        context.probe().map(|probe| &probe.output).into_iter().chain(devices).flat_map(|output| output.lines());
    for (source, line) in logged.chain(printed.map(|line| ("the driver's output", line))) {
        let Some((stack, message)) = context.rules.message(line) else { continue };
        let finding = explain(stack, message, source, line);
        match context.known_drivers().find(|(_, installed)| installed.id == stack.id) {
            _ if message.means == Meaning::Harmless => drafts.push(finding.into()),
            // The log may be older than the last repair. What the driver printed is the probe's to judge.
            Some((installed, _)) if source == "the kernel log" => {
                drafts.push(Impact::Access(installed.index).of(finding.likely()))
            }
            _ => {}
        }
    }
    for (installed, stack) in context.known_drivers() {
        // Without a probe on Android, the note comes before the user meets the value.
        let is_seen = |clock: u32| {
            context.devices_of(installed).iter().any(|device| device.info.clock_mhz == Some(clock))
                || stack.android && context.probe().is_none()
        };
        let quirks = stack.quirks.iter().filter(|quirk| is_seen(quirk.clock_mhz));
        drafts.extend(quirks.map(|quirk| {
            HARMLESS.finding(&stack.name, quirk.explanation.trim_end_matches('.')).severity(Severity::Note).into()
        }));
    }
    drafts
}
