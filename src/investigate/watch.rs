//! Watches a failing driver alone, and hands what it was refused to the facts, where the usual checks judge it.

use anyhow::Result;

use super::lab::Lab;
use super::memory;
use crate::facts::Facts;
use crate::facts::investigation::{Change, Memory, Watched};
use crate::facts::learnt::{Basis, Learnt};
use crate::gather;
use crate::gather::learnt::{self, Lesson};
use crate::packages::Packages;
use crate::path;
use crate::probe::{Ending, Limit, Watch};
use crate::trace::{self, Circumstances, Errno, Refused, Suspect, Wanted};

/// In the facts. Earlier ones are neither shown nor blamed again.
const KEPT_REFUSALS: usize = 12;

/// One watched run, weighed.
pub struct Sighting<'l> {
    driver: Option<String>,
    watch: Watch,
    suspects: Vec<Suspect>,
    memory: Option<Memory>,
    packages: Packages<'l>,
}

impl Sighting<'_> {
    pub fn is_certain(&self) -> bool {
        self.memory.is_some() || self.suspects.iter().any(|suspect| suspect.is_certain)
    }

    /// The driver's output, a refused path or the driver's own name points to this variable.
    pub fn may_be_about(&self, lab: &Lab, variable: &str) -> bool {
        let value = lab.target.variable(variable).filter(|value| value.len() > 3);
        let family = variable.split_once('_').map(|(first, _)| first.to_lowercase()).filter(|first| first.len() > 2);
        self.watch.output.contains(variable)
            || value.is_some_and(|value| self.watch.refused.iter().any(|it| it.path.contains(value)))
            || self
                .driver
                .as_ref()
                .zip(family)
                .is_some_and(|(file, family)| path::name(file).to_lowercase().contains(&family))
    }

    /// The refusals to act on, oldest first.
    fn blamed(&self, lab: &Lab) -> Vec<&Refused> {
        let refused = &self.watch.refused;
        let has_limit = lab.record.limits.iter().any(|it| matches!(it.limit, Limit::AddressSpace | Limit::Data));
        // Without memory, whatever the driver does next can fail.
        if let Some(memory) = refused.iter().find(|it| has_limit && it.wanted() == Wanted::Memory) {
            return vec![memory];
        }
        let suspects: Vec<&Refused> = self.suspects.iter().rev().map(|suspect| &refused[suspect.index]).collect();
        let is_absent_node = |it: &&Refused| it.wanted() == Wanted::Node && it.errno == Errno::Absent && !it.went_on;
        // A driver tries several nodes, and the first is its own choice.
        if suspects.first().is_some_and(is_absent_node) {
            refused.iter().filter(is_absent_node).collect()
        } else {
            suspects
        }
    }
}

#[derive(Default)]
pub struct Watcher {
    /// Each driver that was watched, with the number of changes that had helped by then.
    seen: Vec<(Option<String>, usize)>,
    lessons: Vec<Lesson>,
}

/// The changes that leave a driver alone with the loader, so that no other's calls are taken for its own.
fn alone(lab: &Lab, key: Option<&str>) -> Vec<Change> {
    let others = lab.facts.software.drivers.iter().filter(|it| it.reached && key.is_some_and(|key| key != it.key()));
    let files = others.flat_map(|it| it.icd_file().into_iter().chain(it.also_named_by.iter().map(String::as_str)));
    files.map(|file| Change::IcdFile { file: file.to_owned(), library: None }).collect()
}

impl Watcher {
    pub fn has_seen(&self, lab: &Lab, driver: Option<&str>) -> bool {
        self.seen.iter().any(|(key, applied)| key.as_deref() == driver && *applied == lab.applied.len())
    }

    /// `assumed` is a fix that is needed, though it did not help by itself.
    pub fn watch<'l>(&mut self, lab: &mut Lab<'l>, driver: Option<&str>, assumed: &[Change]) -> Option<Sighting<'l>> {
        self.seen.push((driver.map(str::to_owned), lab.applied.len()));
        let (target, kills) = (lab.target, memory::kills(lab.target));
        let watch = lab.watch(&[assumed, &alone(lab, driver)].concat()).or_else(|| lab.watch(assumed))?;
        let has_killed = memory::kills(target) > kills;
        let was_killed = lab
            .last_probe()?
            .failures()
            .any(|it| matches!(&it.ending, Ending::Crashed { signal } if signal == "SIGKILL"));
        let limit = if has_killed || was_killed { memory::limit(target) } else { None };
        let memory = (has_killed || limit.is_some()).then_some(Memory { limit, has_killed });
        let mut packages = Packages::new(target, lab.rules, lab.facts.linker.abi);
        let earlier = self.lessons.iter().filter_map(|lesson| lesson.refused.as_ref());
        packages.watched = earlier.chain(&watch.refused).map(|refused| refused.path.clone()).collect();
        let files =
            watch.refused.iter().filter(|it| matches!(it.wanted(), Wanted::File | Wanted::Library | Wanted::Program));
        let lost = files.filter(|it| learnt::lost_file(target, &packages, it).is_some()).map(|it| it.name().to_owned());
        let home = target.variable("HOME").unwrap_or("").trim_end_matches('/');
        let known = Circumstances { home, output: &watch.output, lost: &Vec::from_iter(lost), gave_up: watch.gave_up };
        let suspects = trace::suspects(&watch.refused, &known);
        Some(Sighting { driver: driver.map(str::to_owned), watch, suspects, memory, packages })
    }

    /// Reads the facts again, now that more is known of what the driver needs.
    pub fn learn(&mut self, lab: &mut Lab, sighting: Sighting, facts: &mut Facts) -> Result<()> {
        let driver = facts.software.drivers.iter().find(|it| Some(it.key()) == sighting.driver.as_deref());
        let stack = driver.and_then(|driver| facts.stack_of(driver, lab.rules));
        let is_by_rule = |node: &str| stack.is_some_and(|stack| stack.node_rules(node).next().is_some());
        let (mut blamed, mut for_checks) = (None, Vec::new());
        for refused in sighting.blamed(lab) {
            match refused.wanted() {
                Wanted::Node if refused.errno < Errno::Absent => blamed = Some(refused.clone()),
                Wanted::Node if is_by_rule(&refused.path) => {}
                Wanted::NodeCall | Wanted::Memory | Wanted::Daemon => blamed = Some(refused.clone()),
                Wanted::Node | Wanted::Program | Wanted::Library | Wanted::File => for_checks.push(refused),
            }
        }
        if let (Some(driver), None, None) = (&sighting.driver, &blamed, sighting.memory) {
            let basis = if sighting.is_certain() { Basis::Watched } else { Basis::Suspected };
            let learnt = Learnt { basis, is_for_devices: !sighting.watch.listed_a_device };
            let lesson = |loading: &[String], refused| Lesson {
                driver: driver.clone(),
                learnt,
                loading: loading.to_vec(),
                refused,
            };
            let known = self.lessons.len();
            self.lessons.extend(for_checks.iter().map(|it| lesson(&it.loading, Some((*it).clone()))));
            // A library can fail to load with no call refused: it may be damaged, or lack a symbol.
            if for_checks.is_empty() && sighting.watch.loading.last().is_some_and(|file| is_unjudged(facts, file)) {
                self.lessons.push(lesson(&sighting.watch.loading, None));
            }
            if self.lessons.len() > known {
                let read = gather::read(lab.target, lab.rules, lab.options, Some((&self.lessons, &sighting.packages)))?;
                *facts = Facts { probe: facts.probe.clone(), preflight: facts.preflight.clone(), ..read };
            }
        }
        let Sighting { driver, mut watch, memory, .. } = sighting;
        watch.refused.drain(..watch.refused.len().saturating_sub(KEPT_REFUSALS));
        watch.refused.iter_mut().for_each(|refused| refused.loading.clear());
        watch.loading.clear();
        lab.record.watched.push(Watched { driver, watch, blamed, memory });
        Ok(())
    }
}

/// The file is none of those that the facts have judged already.
fn is_unjudged(facts: &Facts, file: &str) -> bool {
    let mut libraries = facts.software.closures().flat_map(|closure| &closure.libraries);
    !libraries.any(|library| path::name(&library.name) == path::name(file))
}
