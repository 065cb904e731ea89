//! Which `[[problem]]` rules hold. A live system, a report and a paste each say what they know as a `Situation`, so one
//! rule serves them all. A condition on something that is not known does not hold.

use crate::catalog::causes;
use crate::catalog::problem::{self, Met};
use crate::finding::{Finding, Severity, Source};
use crate::rules::{Captures, Certainty, Id, Pattern, Problem, Rules, Versions};
use crate::text::glob_matches;

const MAX_SUSPECTS: usize = 3;

#[derive(Clone, Default)]
pub struct Situation {
    /// The ids of the installed stacks, each with a version of its driver, or an empty one.
    pub stacks: Vec<(String, String)>,
    /// The stacks that the hardware calls for. They are enough for a possible cause.
    pub called_for: Vec<String>,
    pub packages: Vec<(String, String)>,
    pub kernel: Option<String>,
    pub chips: Vec<String>,
    pub kernel_drivers: Vec<String>,
    pub files: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub lines: Vec<(Source, String)>,
    pub in_container: bool,
    pub is_android: bool,
    /// The stacks that were seen to offer a GPU that works.
    pub working: Vec<String>,
    /// A GPU is listed, and the probe found no fault with it, so no message can be fatal.
    pub is_proven: bool,
}

fn is_within(range: &Option<Versions>, version: &str) -> bool {
    range.as_ref().is_none_or(|range| range.contains(version))
}

impl Situation {
    /// A statement for each condition on a fact, if all of them hold.
    fn facts(&self, rule: &Problem) -> Option<Vec<String>> {
        let mut shown = Vec::new();
        let may_be_there =
            |id: &&Id| rule.certainty == Certainty::Possible && self.called_for.iter().any(|it| **id == **it);
        if let Some(stack) = rule.stack.as_ref().filter(|id| !may_be_there(id) || rule.driver_version.is_some()) {
            let (_, version) =
                self.stacks.iter().find(|(id, it)| *stack == **id && is_within(&rule.driver_version, it))?;
            shown.push(format!("the driver {stack} {version}").trim_end().to_owned());
        }
        if let Some(package) = &rule.package {
            let mut known = self.packages.iter().filter(|(name, _)| name.split(':').next() == Some(package));
            shown.push(format!("{package} {}", known.find(|(_, it)| is_within(&rule.package_version, it))?.1));
        }
        if let Some(range) = &rule.kernel_version {
            shown.push(format!("Linux {}", self.kernel.as_ref().filter(|version| range.contains(version))?));
        }
        if let Some(chip) = &rule.chip {
            shown.push(format!("the chip {}", self.chips.iter().find(|id| *chip == ***id)?));
        }
        if let Some(pattern) = &rule.kernel_driver {
            shown.push(format!(
                "the kernel driver {}",
                self.kernel_drivers.iter().find(|it| glob_matches(pattern, it))?
            ));
        }
        if let Some(file) = &rule.file {
            shown.push(self.files.iter().find(|known| *file == ***known)?.clone());
        }
        if let Some(name) = &rule.variable {
            let mut set = self.variables.iter().filter(|(known, _)| *name == **known);
            let (_, value) = set.find(|(_, it)| rule.value.as_ref().is_none_or(|pattern| glob_matches(pattern, it)))?;
            shown.push(format!("{name}={value}"));
        }
        let places = [(rule.container, self.in_container), (rule.android, self.is_android)];
        places.iter().all(|(wanted, is)| wanted.is_none_or(|wanted| wanted == *is)).then_some(shown)
    }

    fn line_with(&self, pattern: &Pattern) -> Option<(&(Source, String), Captures)> {
        self.lines.iter().find_map(|line| Some((line, pattern.find(&line.1)?)))
    }

    fn meets<'r>(&self, rule: &'r Problem, findings: &[Finding]) -> Option<Met<'r>> {
        let is_disproved = self.working.iter().any(|id| rule.stack.as_ref().is_none_or(|stack| *stack == **id));
        let is_due = rule.after.is_empty() || findings.iter().any(|finding| comes_after(rule, finding));
        if !is_due || is_disproved && rule.messages.is_empty() && rule.after.is_empty() {
            return None;
        }
        let mut met = Met { rule, facts: self.facts(rule)?, lines: Vec::new(), captures: Captures::new() };
        let first = (!rule.messages.is_empty()).then(|| rule.messages.iter().find_map(|it| self.line_with(it)));
        for found in first.into_iter().chain(rule.also.iter().map(|pattern| self.line_with(pattern))) {
            let (line, captures) = found?;
            met.lines.push(line.clone());
            met.captures.extend(captures);
        }
        Some(met)
    }
}

fn comes_after(rule: &Problem, finding: &Finding) -> bool {
    finding.severity != Severity::Note
        && finding.caused_by.is_none()
        && rule.after.iter().any(|id| id == finding.kind.id)
}

/// Adds the problems that hold. A symptom that is still without a cause then gets the possible ones, likeliest first.
pub fn apply(situation: &Situation, rules: &Rules, findings: &mut Vec<Finding>) {
    let (possible, others): (Vec<_>, Vec<_>) =
        rules.problems.iter().partition(|rule| rule.certainty == Certainty::Possible);
    let sure = Vec::from_iter(others.into_iter().filter_map(|rule| situation.meets(rule, findings)));
    let mildest = if situation.is_proven { Severity::Warning } else { Severity::Error };
    let graded = |finding: Finding| Finding { severity: finding.severity.at_most(mildest), ..finding };
    let known: Vec<Finding> = sure.iter().map(problem::known).map(graded).collect();
    let is_replaced = |id: &str| sure.iter().flat_map(|met| &met.rule.replaces).any(|replaced| replaced == id);
    findings.retain(|finding| !is_replaced(finding.kind.id));
    for finding in findings.iter_mut().filter(|it| it.caused_by.is_none_or(|cause| is_replaced(cause.id))) {
        causes::file_beneath(finding, &known);
    }
    let mut suspects = Vec::from_iter(possible.into_iter().filter_map(|rule| situation.meets(rule, findings)));
    suspects.sort_by_key(|met| std::cmp::Reverse(met.rule.conditions()));
    for finding in findings.iter_mut() {
        let own: Vec<&Met> = suspects.iter().filter(|met| comes_after(met.rule, finding)).take(MAX_SUSPECTS).collect();
        problem::add_suspects(finding, &own);
        // Two symptoms of one fault need one list.
        let listed = Vec::from_iter(own.iter().map(|met| &met.rule.id));
        suspects.retain(|met| !listed.contains(&&met.rule.id));
    }
    findings.splice(0..0, known);
}
