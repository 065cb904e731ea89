//! Which `[[problem]]` rules hold. A live system, a report and a paste each say what they know as a
//! `RuleInputs`, so one rule serves them all. A condition on something that is not known does not
//! hold.

use std::collections::BTreeSet;

use crate::catalog;
use crate::catalog::problem::{self, Met};
use crate::facts::investigation::Reach;
use crate::finding::{Basis, Fault, Kind, RuleLinks, Severity, Source};
use crate::rules::{Captures, Certainty, Id, Pattern, Problem, Rules, Sign, Versions};
use crate::text::glob_matches;

#[derive(Clone, Default)]
pub struct RuleInputs {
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
    pub signs: BTreeSet<Sign>,
    /// The commands whose output is there already.
    pub commands: Vec<String>,
    pub in_container: bool,
    pub is_android: bool,
    /// The stacks that were seen to offer a GPU that works.
    pub working: Vec<String>,
    /// A GPU is listed, and the probe found no fault with it, so no message can be fatal.
    pub is_proven: bool,
    /// The watched program failed, so its own messages can be fatal all the same.
    pub program_failed: bool,
}

fn is_within(range: &Option<Versions>, version: &str) -> bool {
    range.as_ref().is_none_or(|range| range.contains(version))
}

impl RuleInputs {
    fn is_called_for(&self, rule: &Problem, id: &Id) -> bool {
        rule.certainty == Certainty::Possible
            && self.called_for.iter().any(|called| *id == **called)
    }

    /// A statement for each condition on a fact, if all of them hold.
    fn facts(&self, rule: &Problem) -> Option<Vec<String>> {
        let mut shown = Vec::new();

        if let Some(stack) = rule
            .stack
            .as_ref()
            .filter(|id| !self.is_called_for(rule, id) || rule.driver_version.is_some())
        {
            let (_, version) = self
                .stacks
                .iter()
                .find(|(id, version)| *stack == **id && is_within(&rule.driver_version, version))?;
            shown.push(
                format!("the driver {stack} {version}")
                    .trim_end()
                    .to_owned(),
            );
        }
        if let Some(package) = &rule.package {
            let mut known = self
                .packages
                .iter()
                .filter(|(name, _)| name.split(':').next() == Some(package));
            shown.push(format!(
                "{package} {}",
                known
                    .find(|(_, version)| is_within(&rule.package_version, version))?
                    .1
            ));
        }
        if let Some(range) = &rule.kernel_version {
            shown.push(format!(
                "Linux {}",
                self.kernel
                    .as_ref()
                    .filter(|version| range.contains(version))?
            ));
        }
        if let Some(chip) = &rule.chip {
            shown.push(format!(
                "the chip {}",
                self.chips.iter().find(|id| *chip == ***id)?
            ));
        }
        if let Some(pattern) = &rule.kernel_driver {
            shown.push(format!(
                "the kernel driver {}",
                self.kernel_drivers
                    .iter()
                    .find(|driver| glob_matches(pattern, driver))?
            ));
        }
        if let Some(fact) = rule.file_fact() {
            shown.push(self.files.iter().find(|known| **known == fact)?.clone());
        }
        if let Some(name) = &rule.variable {
            let mut set = self.variables.iter().filter(|(known, _)| *name == **known);
            let (_, value) = set.find(|(_, value)| {
                rule.value
                    .as_ref()
                    .is_none_or(|pattern| glob_matches(pattern, value))
            })?;
            shown.push(format!("{name}={value}"));
        }
        let places = [
            (rule.container, self.in_container),
            (rule.android, self.is_android),
        ];
        if !places
            .iter()
            .all(|(wanted, is)| wanted.is_none_or(|wanted| wanted == *is))
        {
            return None;
        }
        Some(shown)
    }

    /// Adds the first line that has one of the patterns. Nothing if there is none.
    fn add_line(&self, met: &mut Met, patterns: &[Pattern]) -> Option<()> {
        for pattern in patterns {
            for line in &self.lines {
                if let Some(captures) = pattern.find(&line.1) {
                    met.lines.push(line.clone());
                    met.captures.extend(captures);
                    return Some(());
                }
            }
        }
        None
    }

    fn meets<'r>(&self, rule: &'r Problem) -> Option<Met<'r>> {
        let is_disproved = self
            .working
            .iter()
            .any(|id| rule.stack.as_ref().is_none_or(|stack| *stack == **id));
        if is_disproved && rule.messages.is_empty() && rule.after.is_empty()
            || rule.unless.iter().any(|sign| self.signs.contains(sign))
        {
            return None;
        }
        let mut met = Met {
            rule,
            facts: self.facts(rule)?,
            lines: Vec::new(),
            captures: Captures::new(),
        };
        if !rule.messages.is_empty() {
            self.add_line(&mut met, &rule.messages)?;
        }
        for pattern in &rule.also {
            self.add_line(&mut met, std::slice::from_ref(pattern))?;
        }
        Some(met)
    }

    /// Those of a rule's checks whose output is not there yet.
    fn open_checks<'r>(&self, rule: &'r Problem) -> Vec<&'r str> {
        let checks = rule.check.iter().flat_map(|check| check.split("; "));
        let was_run = |check: &&str| {
            let start = check.split(" |").next().unwrap_or(check);
            self.commands.iter().any(|typed| typed.contains(start))
        };
        checks.filter(|check| !was_run(check)).collect()
    }

    fn fault(&self, met: &Met, rules: &Rules) -> Fault {
        let rule = met.rule;
        let is_possible = rule.certainty == Certainty::Possible;
        let links = RuleLinks {
            after: kinds(&rule.after),
            replaces: kinds(&rule.replaces),
            is_possible,
        };
        let mut fault = problem::known(met).based_on(Basis::Rule(links));
        fault.vendors = vendors(met, rules);
        fault.fixes.extend(problem::check(self.open_checks(rule)));
        let is_programs = met
            .lines
            .iter()
            .any(|(source, _)| *source == Source::ProgramOutput);
        if self.is_proven && !(is_programs && self.program_failed) {
            fault.ceiling = fault.ceiling.at_most(Severity::Warning);
        }
        if is_programs {
            fault.stopping_program(Reach::Kernel)
        } else {
            fault
        }
    }
}

fn kinds(ids: &[Id]) -> Vec<&'static Kind> {
    ids.iter().filter_map(|id| catalog::find(id)).collect()
}

/// The stacks that a rule is about: its own, those that print its lines, and those of its chip or
/// kernel driver.
fn vendors(met: &Met, rules: &Rules) -> Vec<String> {
    let rule = met.rule;
    if let Some(stack) = &rule.stack {
        return vec![stack.to_string()];
    }
    let soc = rules
        .socs
        .iter()
        .find(|soc| Some(&soc.id) == rule.chip.as_ref());
    let gpu = soc
        .and_then(|soc| soc.gpu.as_ref())
        .or(rule.chip.as_ref())
        .and_then(|id| rules.gpu(id));
    let mut vendors = Vec::new();
    for stack in &rules.stacks {
        let prints_it = met
            .lines
            .iter()
            .any(|(_, line)| stack.message(line).is_some());
        let serves_it = gpu.is_some_and(|gpu| gpu.stacks.contains(&stack.id));
        let uses_it = rule
            .kernel_driver
            .as_ref()
            .is_some_and(|driver| stack.uses_kernel_driver(driver));
        if prints_it || serves_it || uses_it {
            vendors.push(stack.id.to_string());
        }
    }
    vendors
}

/// The problems whose conditions hold, apart from `after`. The possible causes come last, likeliest
/// first.
pub fn faults(rule_inputs: &RuleInputs, rules: &Rules) -> Vec<Fault> {
    let mut met: Vec<Met> = rules
        .problems
        .iter()
        .filter_map(|rule| rule_inputs.meets(rule))
        .collect();
    met.sort_by_key(|met| match met.rule.certainty {
        Certainty::Possible => Some(std::cmp::Reverse(met.rule.conditions())),
        Certainty::Certain | Certainty::Likely => None,
    });
    met.iter()
        .map(|met| rule_inputs.fault(met, rules))
        .collect()
}
