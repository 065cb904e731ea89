//! Whether a release of a driver serves a GPU, by its stack's table. The checks, the advice and
//! `log` all ask here.

use std::cmp::Ordering;

use crate::facts::Facts;
use crate::facts::driver::Driver;
use crate::facts::hardware::{Chip, Hardware};
use crate::rules::{Generation, Rules, Stack, compare_versions};
use crate::text::{self, glob_matches};

/// One GPU. A PC may have several of one chip rule, and of different generations.
#[derive(Clone)]
pub struct Unit<'u> {
    pub chip: Chip<'u, 'u>,
    pub pci: Option<&'u str>,
    /// What the board and its devices are called.
    pub board: Vec<&'u str>,
}

#[derive(Clone, Debug)]
pub struct Release {
    pub number: String,
    pub edition: Option<String>,
    /// The package or the file that shows it.
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    TooOld,
    TooNew,
    OtherEdition,
}

pub fn units<'u>(hardware: &'u Hardware, rules: &'u Rules) -> Vec<Unit<'u>> {
    let board = Vec::from_iter(hardware.names().map(String::as_str));
    let mut units = Vec::new();
    for chip in hardware.chips(rules) {
        let devices = hardware.devices.iter();
        let own = devices.filter(|device| {
            let rule = device.rule(rules);
            rule.is_some_and(|rule| rule.id == chip.rule.id)
        });
        for pci in text::unique(own.map(|device| device.pci.as_deref())) {
            let board = board.clone();
            units.push(Unit { chip, pci, board });
        }
        if units.iter().all(|unit| unit.chip.rule.id != chip.rule.id) {
            units.push(Unit {
                chip,
                pci: None,
                board: board.clone(),
            });
        }
    }
    units
}

fn any_matches(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| glob_matches(pattern, name))
}

impl Unit<'_> {
    fn is_of(&self, generation: &Generation) -> bool {
        let mut names = self.board.iter().copied().chain([&*self.chip.rule.id]);
        self.pci.is_some_and(|id| any_matches(&generation.pci, id))
            || names.any(|name| any_matches(&generation.chips, name))
    }

    pub fn generations<'s>(&self, stack: &'s Stack) -> Vec<&'s Generation> {
        let all = stack.release.generations.iter();
        all.filter(|generation| self.is_of(generation)).collect()
    }

    /// "Meteor Lake GPU (8086:7d55)".
    pub fn describe(&self, stack: &Stack) -> String {
        let generations = self.generations(stack);
        let own = &self.chip.rule.name;
        let name = generations.first().map_or(own, |known| &known.name);
        match self.pci {
            Some(id) => format!("{name} ({id})"),
            None => name.clone(),
        }
    }
}

impl Release {
    /// `source` is a package or a path.
    pub fn new(stack: &Stack, number: &str, source: &str) -> Self {
        let mut editions = stack.release.editions.iter();
        let edition = editions.find(|word| source.contains(&***word));
        // A package's epoch and revision are no part of the vendor's number.
        let upstream = text::without_epoch(number).split(['-', '~', '+']).next();
        Self {
            number: upstream.unwrap_or(number).to_owned(),
            edition: edition.map(ToString::to_string),
            source: source.to_owned(),
        }
    }

    fn of_path(stack: &Stack, file: &str) -> Option<Self> {
        let mut patterns = stack.release.paths.iter();
        let captures = patterns.find_map(|pattern| pattern.find(file))?;
        let number = captures.get("release")?;
        if text::version_numbers(number).is_empty() {
            return None;
        }
        Some(Self::new(stack, number, file))
    }

    /// Nothing if no sign shows it.
    pub fn of_driver(facts: &Facts, driver: &Driver, stack: &Stack) -> Option<Self> {
        let file = driver.real_path.as_ref()?;
        if let Some(number) = &driver.version {
            return Some(Self::new(stack, number, file));
        }
        let mut names = driver.variant_names.iter().chain([file]);
        if let Some(release) = names.find_map(|name| Self::of_path(stack, name)) {
            return Some(release);
        }
        let mut packages = stack.release.packages.iter();
        packages.find_map(|(package, pattern)| {
            let number = facts.packages.get(package)?;
            Some(Self::new(stack, number, package)).filter(|_| glob_matches(pattern, file))
        })
    }

    fn is(&self, order: Ordering, bound: Option<&str>) -> bool {
        bound.is_some_and(|bound| compare_versions(&self.number, bound) == Some(order))
    }

    fn misfit_for(&self, generation: &Generation) -> Option<Misfit> {
        if let Some(edition) = &self.edition {
            let is_right = generation.edition.as_deref() == Some(edition);
            Some(Misfit::OtherEdition).filter(|_| !is_right)
        } else if self.is(Ordering::Less, generation.first.as_deref()) {
            Some(Misfit::TooOld)
        } else if self.is(Ordering::Greater, generation.last.as_deref()) {
            Some(Misfit::TooNew)
        } else {
            None
        }
    }

    /// The first row of the table that rules this release out for a GPU.
    pub fn misfit<'s>(&self, stack: &'s Stack, unit: &Unit) -> Option<(&'s Generation, Misfit)> {
        let mut generations = unit.generations(stack).into_iter();
        generations.find_map(|generation| Some((generation, self.misfit_for(generation)?)))
    }
}

/// Whether a variable makes the stack take GPUs that its table does not give it.
pub fn is_overridden(facts: &Facts, stack: &Stack) -> bool {
    let mut variables = facts.environment.iter();
    variables.any(|(name, value)| any_matches(&stack.release.overrides, &format!("{name}={value}")))
}
