//! From what a paste shows to findings, with the ids that the live checks give the same causes.

mod build;
mod devices;
mod libraries;
mod linker;
mod nodes;
mod outcome;
mod registry;
mod system;

pub use self::outcome::{NO_PLATFORMS, NOTHING_RECOGNISED, OPENCL_ERROR};
use self::system::Revealed;
use super::paste::Quote;
use super::seen::Seen;
use crate::finding::{Diagnosis, Finding, Fix, Place, Severity, Step, Topic};
use crate::rules::Stack;
use crate::text;

const MAX_QUOTES: usize = 8;

struct Case<'c> {
    seen: &'c Seen<'c>,
    system: Revealed<'c>,
    /// Some program found no platform, or no device.
    found_nothing: bool,
    /// A device is listed, and no program went without one.
    is_healthy: bool,
}

trait Quoting {
    fn quoting<'q>(self, quotes: impl IntoIterator<Item = &'q Quote>) -> Self;
}

impl Quoting for Finding {
    fn quoting<'q>(self, quotes: impl IntoIterator<Item = &'q Quote>) -> Self {
        let mut quotes: Vec<&Quote> = quotes.into_iter().take(MAX_QUOTES).collect();
        quotes.sort_by_key(|quote| quote.line);
        let numbers = text::unique(quotes.iter().map(|quote| quote.line.to_string()));
        let source = format!("{} {}", if numbers.len() == 1 { "line" } else { "lines" }, text::and_list(&numbers));
        self.quote(&source, text::unique(quotes.iter().map(|quote| &quote.text)))
    }
}

/// Commands whose output would settle the matter.
fn run_next<L: AsRef<str>>(description: &str, commands: impl IntoIterator<Item = L>) -> Fix {
    Fix::manual(description, [Step::lines(Place::Environment, commands)])
}

impl Case<'_> {
    /// Beside a device that works, a fault blocks nothing that the paste shows.
    fn graded(&self, finding: Finding, when_healthy: Severity) -> Finding {
        if self.is_healthy { finding.severity(when_healthy) } else { finding }
    }

    fn lists_device_of(&self, stack: &Stack) -> bool {
        let mut namesakes =
            self.seen.rules.stacks.iter().filter(|other| other.id == stack.id || other.platforms == stack.platforms);
        namesakes.any(|stack| self.seen.run.with_devices.contains(&stack.name))
    }
}

fn has_error(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Error)
}

pub fn diagnose(seen: &Seen) -> Diagnosis {
    let run = &seen.run;
    let has_device = !run.with_devices.is_empty();
    let lacks_device =
        !run.without_devices.is_empty() || run.failures.iter().any(|failure| matches!(failure.code, -1 | -6));
    let found_nothing = !run.no_platforms.is_empty() || lacks_device && !has_device;
    let case = Case { seen, system: Revealed::by(seen), found_nothing, is_healthy: has_device && !found_nothing };

    let mut findings = devices::hardware(&case);
    findings.extend(registry::check(&case));
    findings.extend(linker::check(&case));
    findings.extend(nodes::check(&case));
    devices::messages(&case, &mut findings);
    findings.extend(libraries::check(&case, has_error(&findings)));
    findings.extend(devices::check(&case, has_error(&findings)));
    findings.sort_by_key(|finding| finding.kind.stage);
    outcome::add(&case, &mut findings);
    findings.extend(build::check(&case));
    if findings.is_empty() && !has_device {
        findings.push(outcome::nothing(&case));
    }
    // A paste is a stranger's text, and shows too little for anything to run unread.
    findings.iter_mut().flat_map(|finding| &mut finding.fixes).for_each(|fix| fix.automatic = false);
    Diagnosis::new(Topic::Log, &case.system.describe(), Vec::new(), findings, run.ran_a_kernel)
}
