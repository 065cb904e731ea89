//! The decisions of `log`: which faults a paste shows, and how sure that is. The words come from
//! `catalog`.
//!
//! A paste is not turned into facts, because facts are a closed world and a paste is not: what it
//! does not show may still be there.

mod build;
mod devices;
mod lacks;
mod libraries;
mod linker;
mod nodes;
mod outcome;
mod refusals;
mod registry;
mod release;
mod system;

use self::system::PastedSystem;
use super::paste::Quote;
use super::seen::Seen;
use super::{Messages, Paste};
use crate::advice::Advisor;
use crate::catalog::error_codes::{DEVICE_NOT_FOUND, OUT_OF_HOST_MEMORY};
use crate::catalog::paste;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::finding::{Basis, Fault, Party, Severity, Source};
use crate::rules::{DeviceKind, Stack};
use crate::{problems, text};

const MAX_QUOTES: usize = 8;

/// What the paste shows outright.
const CHECKS: &[fn(&PasteContext) -> Vec<Fault>] = &[
    devices::hardware,
    release::check,
    registry::check,
    linker::check,
    nodes::check,
    devices::messages,
];

struct PasteContext<'c> {
    seen: &'c Seen<'c>,
    system: &'c PastedSystem<'c>,
    advisor: &'c Advisor<'c>,
    /// Some program found no platform, or no device.
    found_nothing: bool,
    /// A device is listed, and no program went without one.
    is_healthy: bool,
}

impl Fault {
    /// Adds lines of the paste as evidence.
    fn citing<'q>(self, quotes: impl IntoIterator<Item = &'q Quote>) -> Self {
        let mut quotes: Vec<&Quote> = quotes.into_iter().take(MAX_QUOTES).collect();
        quotes.sort_by_key(|quote| quote.line);
        let source = Source::Lines(text::unique(quotes.iter().map(|quote| quote.line)));
        self.quote(source, text::unique(quotes.iter().map(|quote| &quote.text)))
    }

    /// Makes these lines the evidence. Of the rest, only the rules' own knowledge holds for a
    /// system never examined.
    fn quoting<'q>(mut self, quotes: impl IntoIterator<Item = &'q Quote>) -> Self {
        let earlier = std::mem::take(&mut self.evidence);
        self = self.citing(quotes);
        self.evidence.extend(
            earlier
                .into_iter()
                .filter(|evidence| matches!(evidence.source, Source::Rules | Source::UsualMeaning)),
        );
        self
    }
}

impl<'c> PasteContext<'c> {
    fn new(seen: &'c Seen<'c>, system: &'c PastedSystem<'c>, advisor: &'c Advisor<'c>) -> Self {
        let run = &seen.run;
        let has_device = !run.with_devices.is_empty();
        let was_refused = run
            .failures
            .iter()
            .any(|failure| matches!(failure.code, DEVICE_NOT_FOUND | OUT_OF_HOST_MEMORY));
        let found_nothing = !run.no_platforms.is_empty()
            || !has_device && (was_refused || !run.without_devices.is_empty());
        Self {
            seen,
            system,
            advisor,
            found_nothing,
            is_healthy: has_device && !found_nothing,
        }
    }

    /// Beside a device that works, a fault blocks nothing that the paste shows.
    fn graded(&self, fault: Fault, when_healthy: Severity) -> Fault {
        if self.is_healthy {
            fault.at_most(when_healthy)
        } else {
            fault
        }
    }

    fn is_cpu_platform(&self, name: &str) -> bool {
        self.seen
            .rules
            .stacks
            .iter()
            .any(|stack| stack.name == *name && stack.device == DeviceKind::Cpu)
    }

    /// For a driver that says that it cannot open its node. It is an error if a CPU has taken the
    /// GPU's place.
    fn beside_a_device(&self) -> Severity {
        if self
            .seen
            .run
            .with_devices
            .iter()
            .all(|name| self.is_cpu_platform(name))
        {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    fn lists_device_of(&self, stack: &Stack) -> bool {
        let is_namesake =
            |other: &&Stack| other.id == stack.id || other.platforms == stack.platforms;
        self.seen
            .rules
            .stacks
            .iter()
            .filter(is_namesake)
            .any(|stack| self.seen.run.with_devices.contains(&stack.name))
    }
}

/// Whether two faults are surely about different drivers.
fn are_apart(context: &PasteContext, fault: &Fault, other: &Fault) -> bool {
    let rules = context.seen.rules;
    let own = fault.stack.as_ref().and_then(|id| rules.stack(id));
    let others = other.stack.as_ref().and_then(|id| rules.stack(id));
    own.zip(others)
        .is_some_and(|(own, others)| !own.is_akin_to(others))
}

/// Weaker signs count only while no error explains the failure. Another vendor's error explains
/// nothing.
fn inferred(
    context: &PasteContext,
    infer: fn(&PasteContext, bool) -> Vec<Fault>,
    known: &[Fault],
) -> Vec<Fault> {
    let errors: Vec<&Fault> = known.iter().filter(|fault| fault.may_be_error()).collect();
    let mut faults = infer(context, !errors.is_empty());
    if errors.is_empty() {
        return faults;
    }
    for weak in infer(context, false) {
        let is_new = faults.iter().all(|fault| fault.id() != weak.id());
        if is_new && errors.iter().all(|error| are_apart(context, error, &weak)) {
            faults.push(weak);
        }
    }
    faults
}

/// The faults, for one of the systems that the paste may come from. Only the fixes depend on which.
fn faults(context: &PasteContext) -> Vec<Fault> {
    let mut faults: Vec<Fault> = CHECKS.iter().flat_map(|check| check(context)).collect();
    for infer in [libraries::check, devices::check, refusals::check] {
        faults.extend(inferred(context, infer, &faults));
    }
    faults.sort_by_key(|fault| fault.kind.stage);
    for symptom in outcome::symptoms(context) {
        faults.push(refusals::with_loose_ends(context, symptom).based_on(Basis::Pasted));
    }
    faults.extend(build::check(context));
    faults.extend(registry::unregistered_suspect(context));
    faults
}

pub fn paste(seen: &Seen) -> Paste {
    let system = PastedSystem::by(seen);
    let advisors = system.advisors(seen);
    let by_system: Vec<Vec<Fault>> = advisors
        .iter()
        .map(|advisor| faults(&PasteContext::new(seen, &system, advisor)))
        .collect();
    let mut faults = Vec::new();
    for (index, fault) in by_system[0].iter().enumerate() {
        let fixes: Vec<_> = advisors
            .iter()
            .zip(&by_system)
            .map(|(advisor, all)| (advisor, &all[index].fixes))
            .collect();
        // The paste itself shows what programs report.
        let fault = Fault {
            fixes: paste::choices(&fixes),
            symptom: None,
            ..fault.clone()
        };
        // A paste is a stranger's text, and shows too little for anything to run unread.
        faults.push(fault.with_manual_fixes());
    }
    faults.extend(problems::faults(&system.rule_inputs(seen), seen.rules));
    faults.extend(outcome::last_word(seen, &faults));
    if seen.is_full() {
        faults.push(not_checked(&Unchecked::LongLog));
    }
    Paste {
        system: system.describe(seen),
        faults,
        ran_a_kernel: seen.run.ran_a_kernel,
        cpu_fallback: None,
        failed_command: outcome::failed_command(seen),
        devices: seen.run.devices.clone(),
    }
}

pub fn messages(seen: &Seen, advisor: &Advisor) -> Messages {
    let system = PastedSystem::by(seen);
    let context = &PasteContext::new(seen, &system, advisor);
    let mut faults = nodes::check(context);
    faults.extend(devices::messages(context));
    faults.extend(outcome::symptoms(context));
    faults.retain(|fault| fault.ceiling != Severity::Note);
    for fault in &mut faults {
        fault.party = Party::Program;
        fault.symptom = None;
        for evidence in fault
            .evidence
            .iter_mut()
            .filter(|evidence| matches!(evidence.source, Source::Lines(_)))
        {
            evidence.source = Source::ProgramOutput;
        }
    }
    let lines = seen
        .rule_inputs
        .lines
        .iter()
        .map(|(_, line)| (Source::ProgramOutput, line.clone()));
    Messages {
        faults,
        lines: lines.collect(),
    }
}
