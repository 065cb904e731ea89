//! What drivers and their kernel halves printed, as far as the rules know it, and values that only
//! look wrong. A known message can name a cause that no file shows.

use super::Context;
use crate::catalog::messages::{self, Oddity};
use crate::finding::Fault;
use crate::finding::Source;
use crate::rules::{Meaning, Message};

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    let mut said: Vec<(&Message, bool)> = Vec::new();
    for (source, line) in context.printed() {
        let Some((stack, message)) = context.rules.message(line) else {
            continue;
        };
        let is_logged = source == Source::KernelLog;
        // A driver repeats its message for each try.
        if said.iter().any(|(known, was_logged)| {
            std::ptr::eq(*known, message) && (*was_logged || message.means == Meaning::Harmless)
        }) {
            continue;
        }
        said.push((message, is_logged));
        let fault = messages::known(&context.advisor, stack, message);
        let fault = fault.quote(source, [crate::text::shorten(line.trim(), 300)]);
        let driver = context
            .known_drivers()
            .find(|(installed, _)| installed.is_of(stack));
        if message.means == Meaning::Harmless {
            faults.push(fault);
        } else if let Some((installed, _)) = driver
            && is_logged
        {
            // The log may be older than the last repair. What the driver printed is the probe's to
            // judge.
            faults.push(fault.likely().stopping_gpu_of(installed.id));
        }
    }
    for (installed, stack) in context.known_drivers() {
        for quirk in &stack.quirks {
            let is_seen = context
                .devices_of(installed)
                .any(|device| device.info.clock_mhz == Some(quirk.clock_mhz));
            // A phone is seldom probed, so there the note comes before the user meets the value.
            if is_seen || stack.android && context.probe().is_none() {
                faults.push(messages::harmless(Oddity::Value(stack, quirk)));
            }
        }
    }
    faults
}
