//! The decisions of `log`: which faults a paste shows, and how sure that is. The words come from `catalog`.
//!
//! A paste is not turned into facts, because facts are a closed world and a paste is not: what it does not show may
//! still be there.

mod build;
mod devices;
mod lacks;
mod libraries;
mod linker;
mod nodes;
mod outcome;
mod refusals;
mod registry;
mod system;

use self::system::Revealed;
use super::paste::Quote;
use super::seen::Seen;
use crate::advice::Advisor;
use crate::catalog::error_codes::{DEVICE_NOT_FOUND, OUT_OF_HOST_MEMORY};
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::catalog::{causes, paste, program};
use crate::finding::{Diagnosis, Finding, Severity, Source, Topic};
use crate::rules::{DeviceKind, Stack};
use crate::{problems, text};

const MAX_QUOTES: usize = 8;

/// What the paste shows outright.
const CHECKS: &[fn(&Case) -> Vec<Finding>] =
    &[devices::hardware, registry::check, linker::check, nodes::check, devices::messages];

struct Case<'c> {
    seen: &'c Seen<'c>,
    system: &'c Revealed<'c>,
    advisor: &'c Advisor<'c>,
    /// Some program found no platform, or no device.
    found_nothing: bool,
    /// A device is listed, and no program went without one.
    is_healthy: bool,
}

impl Finding {
    /// Adds lines of the paste as evidence.
    fn citing<'q>(self, quotes: impl IntoIterator<Item = &'q Quote>) -> Self {
        let mut quotes: Vec<&Quote> = quotes.into_iter().take(MAX_QUOTES).collect();
        quotes.sort_by_key(|quote| quote.line);
        let source = Source::Lines(text::unique(quotes.iter().map(|quote| quote.line)));
        self.quote(source, text::unique(quotes.iter().map(|quote| &quote.text)))
    }

    /// Makes these lines the evidence. Of the rest, only the rules' own knowledge holds for a system never examined.
    fn quoting<'q>(mut self, quotes: impl IntoIterator<Item = &'q Quote>) -> Self {
        let earlier = std::mem::take(&mut self.evidence);
        self = self.citing(quotes);
        self.evidence
            .extend(earlier.into_iter().filter(|it| matches!(it.source, Source::Rules | Source::UsualMeaning)));
        self
    }
}

impl Case<'_> {
    /// Beside a device that works, a fault blocks nothing that the paste shows.
    fn graded(&self, finding: Finding, when_healthy: Severity) -> Finding {
        if self.is_healthy { finding.severity(when_healthy) } else { finding }
    }

    /// For a driver that says that it cannot open its node. It is an error if a CPU has taken the GPU's place.
    fn beside_a_device(&self) -> Severity {
        let is_cpu =
            |name: &String| self.seen.rules.stacks.iter().any(|it| it.name == *name && it.device == DeviceKind::Cpu);
        if self.seen.run.with_devices.iter().all(is_cpu) { Severity::Error } else { Severity::Warning }
    }

    fn lists_device_of(&self, stack: &Stack) -> bool {
        let is_namesake = |other: &&Stack| other.id == stack.id || other.platforms == stack.platforms;
        self.seen.rules.stacks.iter().filter(is_namesake).any(|stack| self.seen.run.with_devices.contains(&stack.name))
    }
}

/// The passes, for one of the systems that the paste may come from. Only the fixes depend on which.
fn judge(seen: &Seen, system: &Revealed, advisor: &Advisor) -> Vec<Finding> {
    let run = &seen.run;
    let has_device = !run.with_devices.is_empty();
    let was_refused = run.failures.iter().any(|failure| matches!(failure.code, DEVICE_NOT_FOUND | OUT_OF_HOST_MEMORY));
    let found_nothing = !run.no_platforms.is_empty() || !has_device && (was_refused || !run.without_devices.is_empty());
    let case = &Case { seen, system, advisor, found_nothing, is_healthy: has_device && !found_nothing };
    // 1. Read: what the paste shows outright.
    let mut findings: Vec<Finding> = CHECKS.iter().flat_map(|check| check(case)).collect();
    // 2. Infer: weaker signs count only while no error explains the failure.
    for infer in [libraries::check, devices::check, refusals::check] {
        findings.extend(infer(case, findings.iter().any(Finding::is_error)));
    }
    findings.sort_by_key(|finding| finding.kind.stage);
    // 3. Explain: what programs reported goes beneath its cause.
    let (symptoms, mut reported) = (outcome::symptoms(case), Vec::new());
    for mut symptom in symptoms {
        causes::file_beneath(&mut symptom, &findings);
        // A program's own sentence often only repeats the error before it.
        if symptom.caused_by.is_none() && symptom.kind == &program::MESSAGE {
            causes::file_beneath(&mut symptom, &reported);
        }
        reported.push(refusals::with_loose_ends(case, symptom));
    }
    findings.extend(reported);
    // 4. Build errors stand by themselves.
    findings.extend(build::check(case));
    findings
}

pub fn diagnose(seen: &Seen) -> Diagnosis {
    let system = Revealed::by(seen);
    let advisors = system.advisors(seen);
    let judged: Vec<Vec<Finding>> = advisors.iter().map(|advisor| judge(seen, &system, advisor)).collect();
    let mut findings = judged[0].clone();
    for (index, finding) in findings.iter_mut().enumerate() {
        let by_system: Vec<_> =
            advisors.iter().zip(&judged).map(|(advisor, all)| (advisor, &all[index].fixes)).collect();
        // A paste is a stranger's text, and shows too little for anything to run unread. So no fix sees the gate.
        finding.fixes = paste::choices(&by_system);
        // The paste itself shows what programs report.
        finding.symptom = None;
    }
    // 5. Recall: what the rules know of such a system and its messages.
    problems::apply(&system.situation(seen), seen.rules, &mut findings);
    // 6. Admit: a failure that nothing explains is still one, and silence proves nothing.
    findings.extend(outcome::last_word(seen, &findings));
    for finding in &mut findings {
        finding.fixes.extend(paste::next_steps(finding));
    }
    findings.extend(seen.is_full().then(|| not_checked(&Unchecked::LongLog)));
    Diagnosis::new(Topic::Log, &system.describe(seen), Vec::new(), findings, seen.run.ran_a_kernel)
}
