//! Watches a failing driver alone, and hands what it was refused to the facts, where the usual
//! checks judge it.

use anyhow::Result;

use super::experiments::Experiments;
use crate::facts::Facts;
use crate::facts::discovered::{Basis, Discovery};
use crate::facts::investigation::{Change, Memory, Watched};
use crate::gather::discovered::{self, DiscoveredPart};
use crate::gather::{self, memory};
use crate::packages::Packages;
use crate::path;
use crate::probe::{Ending, Limit, Watch};
use crate::trace::{self, Circumstances, Errno, Refused, Suspect, Wanted};

/// In the facts. Earlier ones are neither shown nor blamed again.
const KEPT_REFUSALS: usize = 12;

/// One watched run, weighed.
pub struct WatchedRun<'l> {
    driver: Option<String>,
    watch: Watch,
    suspects: Vec<Suspect>,
    memory: Option<Memory>,
    packages: Packages<'l>,
}

fn is_absent_node(refused: &Refused) -> bool {
    refused.wanted() == Wanted::Node && refused.errno == Errno::Absent && !refused.went_on
}

impl WatchedRun<'_> {
    pub fn is_certain(&self) -> bool {
        self.memory.is_some() || self.suspects.iter().any(|suspect| suspect.is_certain)
    }

    /// The driver's output, a refused path or the driver's own name points to this variable.
    pub fn may_be_about(&self, experiments: &Experiments, variable: &str) -> bool {
        let value = experiments
            .target
            .variable(variable)
            .filter(|value| value.len() > 3);
        let family = variable
            .split_once('_')
            .map(|(first, _)| first.to_lowercase())
            .filter(|first| first.len() > 2);
        self.watch.output.contains(variable)
            || value.is_some_and(|value| {
                self.watch
                    .refused
                    .iter()
                    .any(|refused| refused.path.contains(value))
            })
            || self
                .driver
                .as_ref()
                .zip(family)
                .is_some_and(|(file, family)| path::name(file).to_lowercase().contains(&family))
    }

    /// The refusals to act on, oldest first.
    fn blamed(&self, experiments: &Experiments) -> Vec<&Refused> {
        let refused = &self.watch.refused;
        let has_limit = experiments
            .record
            .limits
            .iter()
            .any(|lowered| matches!(lowered.limit, Limit::AddressSpace | Limit::Data));
        // Without memory, whatever the driver does next can fail.
        if let Some(memory) = refused
            .iter()
            .find(|refused| has_limit && refused.wanted() == Wanted::Memory)
        {
            return vec![memory];
        }
        let suspects: Vec<&Refused> = self
            .suspects
            .iter()
            .rev()
            .map(|suspect| &refused[suspect.index])
            .collect();

        // A driver tries several nodes, and the first is its own choice.
        if suspects
            .first()
            .is_some_and(|refused| is_absent_node(refused))
        {
            refused
                .iter()
                .filter(|refused| is_absent_node(refused))
                .collect()
        } else {
            suspects
        }
    }
}

#[derive(Default)]
pub struct Watcher {
    /// Each driver that was watched, with the number of changes that had helped by then.
    seen: Vec<(Option<String>, usize)>,
    discovered_parts: Vec<DiscoveredPart>,
}

/// The changes that leave a driver alone with the loader, so that no other's calls are taken for
/// its own.
fn alone(experiments: &Experiments, key: Option<&str>) -> Vec<Change> {
    let others = experiments
        .facts
        .software
        .drivers
        .iter()
        .filter(|driver| driver.reached && key.is_some_and(|key| key != driver.key()));
    let files = others.flat_map(|driver| {
        driver
            .icd_file()
            .into_iter()
            .chain(driver.also_named_by.iter().map(String::as_str))
    });
    files
        .map(|file| Change::IcdFile {
            file: file.to_owned(),
            library: None,
        })
        .collect()
}

/// A healthy run misses it too, or it was the loader that looked for it.
fn is_routine(experiments: &Experiments, refused: &Refused) -> bool {
    let loader = experiments.facts.software.loader.icd_loader();
    let is_loaders = || {
        let held = gather::strings::containing(experiments.target, &loader?.path, &refused.path);
        Some(held.ok()?.contains(&refused.path))
    };
    refused.errno == Errno::Absent
        && (experiments.rules.is_optional_file(&refused.path) || is_loaders() == Some(true))
}

impl Watcher {
    pub fn has_seen(&self, experiments: &Experiments, driver: Option<&str>) -> bool {
        self.seen
            .iter()
            .any(|(key, applied)| key.as_deref() == driver && *applied == experiments.applied.len())
    }

    /// `assumed` is a fix that is needed, though it did not help by itself.
    pub fn watch<'l>(
        &mut self,
        experiments: &mut Experiments<'l>,
        driver: Option<&str>,
        assumed: &[Change],
    ) -> Option<WatchedRun<'l>> {
        self.seen
            .push((driver.map(str::to_owned), experiments.applied.len()));
        let target = experiments.target;
        let kills = memory::kills(experiments.target);
        let mut watch = experiments
            .watch(&[assumed, &alone(experiments, driver)].concat())
            .or_else(|| experiments.watch(assumed))?;
        watch
            .refused
            .retain(|refused| !is_routine(experiments, refused));
        let has_killed = memory::kills(target) > kills;
        let was_killed = experiments.last_probe()?.failures().any(
            |failure| matches!(&failure.ending, Ending::Crashed { signal } if signal == "SIGKILL"),
        );
        let limit = if has_killed || was_killed {
            memory::limit(target)
        } else {
            None
        };
        let memory = if has_killed || limit.is_some() {
            Some(Memory { limit, has_killed })
        } else {
            None
        };
        let mut packages = Packages::new(target, experiments.rules, experiments.facts.linker.abi);
        let earlier = self
            .discovered_parts
            .iter()
            .filter_map(|discovered_part| discovered_part.refused.as_ref());
        packages.watched = earlier
            .chain(&watch.refused)
            .map(|refused| refused.path.clone())
            .collect();
        let files = watch.refused.iter().filter(|refused| {
            matches!(
                refused.wanted(),
                Wanted::File | Wanted::Library | Wanted::Program
            )
        });
        let lost = files
            .filter(|refused| discovered::lost_file(target, &packages, refused).is_some())
            .map(|refused| refused.name().to_owned());
        let home = target.variable("HOME").unwrap_or("").trim_end_matches('/');
        let known = Circumstances {
            home,
            output: &watch.output,
            lost: &Vec::from_iter(lost),
            gave_up: watch.gave_up,
        };
        let suspects = trace::suspects(&watch.refused, &known);
        Some(WatchedRun {
            driver: driver.map(str::to_owned),
            watch,
            suspects,
            memory,
            packages,
        })
    }

    /// Reads the facts again, now that more is known of what the driver needs.
    pub fn learn(
        &mut self,
        experiments: &mut Experiments,
        watched_run: WatchedRun,
        facts: &mut Facts,
    ) -> Result<()> {
        let driver = facts
            .software
            .drivers
            .iter()
            .find(|driver| Some(driver.key()) == watched_run.driver.as_deref());
        let stack = driver.and_then(|driver| facts.stack_of(driver, experiments.rules));
        let is_by_rule =
            |node: &str| stack.is_some_and(|stack| stack.node_rules(node).next().is_some());
        let mut blamed = None;
        let mut for_checks = Vec::new();
        for refused in watched_run.blamed(experiments) {
            match refused.wanted() {
                Wanted::Node if refused.errno < Errno::Absent => blamed = Some(refused.clone()),
                Wanted::Node if is_by_rule(&refused.path) => {}
                Wanted::NodeCall | Wanted::Memory | Wanted::Daemon => {
                    blamed = Some(refused.clone())
                }
                Wanted::Node | Wanted::Program | Wanted::Library | Wanted::File => {
                    for_checks.push(refused)
                }
            }
        }
        if let Some(driver) = &watched_run.driver
            && blamed.is_none()
            && watched_run.memory.is_none()
        {
            let basis = if watched_run.is_certain() {
                Basis::Watched
            } else {
                Basis::Suspected
            };
            let discovered = Discovery {
                basis,
                is_for_devices: !watched_run.watch.listed_a_device,
            };
            let discovered_part = |loading: &[String], refused| DiscoveredPart {
                driver: driver.clone(),
                discovered,
                loading: loading.to_vec(),
                refused,
            };
            let known = self.discovered_parts.len();
            self.discovered_parts.extend(
                for_checks
                    .iter()
                    .map(|refused| discovered_part(&refused.loading, Some((*refused).clone()))),
            );
            // A library can fail to load with no call refused: it may be damaged, or lack a symbol.
            if for_checks.is_empty()
                && watched_run
                    .watch
                    .loading
                    .last()
                    .is_some_and(|file| is_unjudged(facts, file))
            {
                self.discovered_parts
                    .push(discovered_part(&watched_run.watch.loading, None));
            }
            if self.discovered_parts.len() > known {
                let read = gather::read(
                    experiments.target,
                    experiments.rules,
                    experiments.options,
                    Some((&self.discovered_parts, &watched_run.packages)),
                )?;
                *facts = Facts {
                    probe: facts.probe.clone(),
                    preflight: facts.preflight.clone(),
                    ..read
                };
            }
        }
        let WatchedRun {
            driver,
            mut watch,
            memory,
            ..
        } = watched_run;
        watch
            .refused
            .drain(..watch.refused.len().saturating_sub(KEPT_REFUSALS));
        for refused in &mut watch.refused {
            refused.loading.clear();
        }
        watch.loading.clear();
        experiments.record.watched.push(Watched {
            driver,
            watch,
            blamed,
            memory,
        });
        Ok(())
    }
}

/// The file is none of those that the facts have judged already.
fn is_unjudged(facts: &Facts, file: &str) -> bool {
    let mut libraries = facts
        .software
        .closures()
        .flat_map(|closure| &closure.libraries);
    !libraries.any(|library| path::name(&library.name) == path::name(file))
}
