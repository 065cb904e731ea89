//! Runs the probe with changes, within the limits on trials, time and trust, and keeps the changes
//! that help.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::Progress;
use super::score::{self, Score, Scores};
use super::setup::TrialSetup;
use crate::advice::library::PRELOAD;
use crate::facts::driver::Driver;
use crate::facts::investigation::{Change, Experiment, Investigation};
use crate::facts::registry::IcdLocation;
use crate::facts::{Facts, ProbeFacts, Software};
use crate::gather::{self, Options};
use crate::probe::{self, Failure, Interrupts, Limit, Plan, Probe, Watch};
use crate::rules::Rules;
use crate::target::{Need, Target};
use crate::{path, trace};

const MAX_TRIALS: usize = 20;
/// The time for all trials is this many times `--timeout`, and this many times the longest trial
/// that did not hang.
const TIME_IN_TIMEOUTS: u32 = 2;
const TIME_IN_TRIALS: u32 = 10;
/// A driver that is known to hang gets this part of `--timeout`, or a search would spend all its
/// time waiting.
const SHORT_TIMEOUT_DIVISOR: u32 = 5;

pub struct Experiments<'l> {
    pub target: &'l Target,
    pub rules: &'l Rules,
    pub options: &'l Options,
    /// As they were before any experiment.
    pub facts: Facts,
    pub record: Investigation,
    /// The changes that have helped so far, and how far they get each driver.
    pub applied: Vec<Change>,
    scores: Scores,
    /// What was tried on top of those.
    tried: Vec<Vec<Change>>,
    spent: Duration,
    longest: Duration,
    progress: Progress<'l>,
    /// Held from the first trial, so that Ctrl-C leaves no temporary directory.
    interrupts: Option<Interrupts>,
}

/// A trial's result.
pub struct Outcome {
    /// It ran out of time, where more time might have shown something else.
    proves_nothing: bool,
    experiment: Experiment,
    probe: Probe,
    scores: Scores,
}

impl Outcome {
    pub fn helped(&self) -> bool {
        !self.experiment.helped.is_empty()
    }

    fn keeps_up_with(&self, other: &Outcome, key: &str) -> bool {
        self.scores
            .get(key)
            .is_some_and(|own| !other.scores[key].is_beyond(own))
    }

    pub fn is_as_good_as(&self, other: &Self) -> bool {
        self.helped()
            && other
                .experiment
                .helped
                .iter()
                .all(|key| self.keeps_up_with(other, key))
    }
}

fn driver_loads(software: &Software, driver: &Driver) -> bool {
    driver.reached && driver.closure.loads() && software.loader.closure.loads()
}

/// The files whose code the probe runs, and those that choose them.
fn code_run(software: &Software) -> impl Iterator<Item = &str> {
    let of_drivers = software
        .drivers
        .iter()
        .filter(|driver| driver_loads(software, driver))
        .flat_map(Driver::closures);
    let closures = of_drivers
        .chain([&software.loader.closure])
        .filter(|closure| closure.loads());
    let libraries = closures
        .flat_map(|closure| &closure.libraries)
        .filter_map(|library| library.path.as_deref());
    libraries.chain(
        software
            .registry
            .files_at(IcdLocation::Read)
            .map(|file| &*file.path),
    )
}

impl<'l> Experiments<'l> {
    /// Nothing unless the probe met the program's conditions, and some driver fell short in it.
    pub fn open(
        target: &'l Target,
        rules: &'l Rules,
        options: &'l Options,
        facts: &Facts,
        progress: Progress<'l>,
    ) -> Option<Self> {
        let scores = match &facts.probe {
            ProbeFacts::Ran {
                faithful: true,
                probe,
            } if !probe
                .failures()
                .any(|failure| failure.unkillable || failure.is_busy()) =>
            {
                score::all(&facts.software, probe, rules, facts.is_android())
            }
            ProbeFacts::NoLoader => score::all(
                &facts.software,
                &Probe {
                    refusal: Some(probe::Refusal::CannotLoad {
                        dlerror: String::new(),
                    }),
                    ..Probe::default()
                },
                rules,
                facts.is_android(),
            ),
            _ => return None,
        };
        if scores.values().all(|score| score.is_complete) {
            return None;
        }
        let record = Investigation {
            limits: Limit::lowered(),
            ..Investigation::default()
        };
        let (applied, tried, spent, longest) = Default::default();
        Some(Self {
            target,
            rules,
            options,
            facts: facts.clone(),
            record,
            applied,
            scores,
            tried,
            spent,
            longest,
            progress,
            interrupts: None,
        })
    }

    /// Nothing if nothing was tried.
    pub fn results(&self) -> Option<Investigation> {
        if self.record.trials > 0 || !self.record.untrusted.is_empty() {
            Some(self.record.clone())
        } else {
            None
        }
    }

    /// The probe with the changes that have helped so far.
    pub fn last_probe(&self) -> Option<&Probe> {
        self.record.behind.as_ref().or(self.facts.probe.result())
    }

    fn hangs(&self) -> bool {
        self.last_probe()
            .is_some_and(|probe| probe.failures().any(Failure::is_timeout))
    }

    /// The first file that the changes would make the probe load or obey, and that another user can
    /// change.
    fn untrusted(&self, changes: &[Change], software: &Software) -> Option<String> {
        let target = self.target;
        let known: HashSet<String> = code_run(&self.facts.software)
            .filter_map(|file| target.real(file))
            .collect();
        let new = code_run(software)
            .filter(|file| target.real(file).is_none_or(|real| !known.contains(&real)));
        let mut files: Vec<String> = new.map(str::to_owned).collect();
        for change in changes {
            match change {
                // A driver can open any library there at run time.
                Change::Search { directory } => {
                    let libraries = target
                        .names(directory)
                        .into_iter()
                        .filter(|name| trace::is_library(name));
                    let libraries = libraries
                        .map(|name| path::join(directory, &name))
                        .filter(|file| target.exists(file));
                    files.extend([directory.clone()].into_iter().chain(libraries));
                }
                Change::Link { link, to } => {
                    files.extend([path::parent(link).to_owned(), to.clone()])
                }
                Change::Set { variable, value } => {
                    let before = target.variable(variable).unwrap_or("");
                    let added = value
                        .split(':')
                        .filter(|part| before.split(':').all(|known| known != *part));
                    files.extend(
                        added
                            .filter(|part| {
                                part.starts_with('/') && target.exists(part) || variable == PRELOAD
                            })
                            .map(str::to_owned),
                    );
                }
                _ => {}
            }
        }
        // The target remembers what it has seen, and this setup is new.
        let host = Target::host();
        files
            .into_iter()
            .find(|file| !host.is_trusted(file, Need::Now))
    }

    fn has_time(&mut self) -> bool {
        let allowed = self.options.timeout * TIME_IN_TIMEOUTS + self.longest * TIME_IN_TRIALS;
        self.record.ran_out_of_trials |= self.record.trials >= MAX_TRIALS || self.spent > allowed;
        !self.record.ran_out_of_trials
    }

    /// Sets the changes up on top of those that have helped, and counts one trial. Nothing if they
    /// cannot be tried.
    fn prepare(
        &mut self,
        changes: &[Change],
        purpose: &str,
    ) -> Option<(TrialSetup, Software, Plan)> {
        if !self.has_time() {
            return None;
        }
        self.interrupts.get_or_insert_with(Interrupts::hold);
        let mut places = gather::cache::scratch_directories(self.target);
        places.retain(|directory| self.target.is_trusted(directory, Need::Scratch));
        let all = [&self.applied, changes].concat();
        let setup = TrialSetup::set_up(
            self.target,
            self.facts.software.loader.icd_loader(),
            probe::scratch(&places)?,
            &all,
        )?;
        let mut target = Target::host();
        target.environment.clone_from(&setup.environment);
        let (linker, program) = gather::linker_for(&target, self.options).ok()?;
        let software = Software::as_loaded(
            &linker,
            self.rules,
            &self.facts.system,
            program.as_deref().zip(Some(&self.options.view)),
        )
        .ok()?;
        if let Some(file) = self.untrusted(changes, &software) {
            let file = setup.in_real_terms(&file)?;
            if !self.record.untrusted.contains(&file) {
                self.record.untrusted.push(file);
            }
            return None;
        }
        let plan = gather::plan(&target, self.rules, &linker.facts, &software, self.options)?;
        let timeout = if self.hangs() {
            (plan.timeout / SHORT_TIMEOUT_DIVISOR).max(plan.timeout.min(Duration::from_secs(1)))
        } else {
            plan.timeout
        };
        self.record.trials += 1;
        (self.progress)(&format!(
            "trial {} of at most {MAX_TRIALS}: {purpose}",
            self.record.trials
        ));
        let plan = Plan {
            raised: setup.raised.clone(),
            timeout,
            scratch_directories: places,
            ..plan
        };
        Some((setup, software, plan))
    }

    pub fn watch(&mut self, changes: &[Change]) -> Option<Watch> {
        let started = Instant::now();
        let (setup, _, plan) = self.prepare(changes, "watching the driver")?;
        let watch = probe::watch(&plan).ok()?;
        self.spent += started.elapsed();
        Some(Watch {
            output: setup.in_real_terms(&watch.output)?,
            ..setup.in_real_terms(&watch)?
        })
    }

    /// Gives each driver the name that it has in the facts, by which the checks find its results.
    fn rename_drivers(&self, probe: &mut Probe, software: &Software) {
        let of_platforms = probe
            .platforms
            .iter_mut()
            .flat_map(|platform| &mut platform.drivers);
        for name in of_platforms.chain(probe.trials.iter_mut().map(|trial| &mut trial.driver)) {
            let key = software
                .drivers
                .iter()
                .find(|driver| driver.probed_as() == name)
                .map(Driver::key);
            if let Some(known) = self
                .facts
                .software
                .drivers
                .iter()
                .find(|driver| Some(driver.key()) == key)
            {
                *name = known.probed_as().to_owned();
            }
        }
    }

    /// Nothing if the changes cannot be tried, or the result says nothing.
    pub fn trial(&mut self, changes: &[Change], purpose: &str) -> Option<Outcome> {
        let started = Instant::now();
        let (setup, software, plan) = self.prepare(changes, purpose)?;
        let mut probe = probe::run(&plan).ok()?;
        let timed_out = probe.failures().any(Failure::is_timeout);
        self.spent += started.elapsed();
        if !timed_out {
            self.longest = self.longest.max(started.elapsed());
        } else if probe
            .failures()
            .any(|failure| failure.unkillable || failure.is_busy())
        {
            // More trials would leave more processes stuck, or only add to the load.
            self.record.ran_out_of_trials = true;
            return None;
        }
        let scores = score::all(&software, &probe, self.rules, self.facts.is_android());
        let none = Score::default();
        let mut experiment = Experiment {
            changes: changes.to_vec(),
            ..Experiment::default()
        };
        experiment.did_harm = self
            .scores
            .iter()
            .any(|(key, old)| scores.get(key).unwrap_or(&none).sound_devices < old.sound_devices);
        // A program that hangs is worse off than one that fails.
        experiment.did_harm |=
            probe.failure.as_ref().is_some_and(Failure::is_timeout) && !self.hangs();
        // With less time than the user allows, a slow call is no new fault.
        let was_hurried = timed_out && plan.timeout < self.options.timeout;
        let is_cut_short = was_hurried || probe.failures().any(Failure::was_computing);
        if !experiment.did_harm && !was_hurried {
            let helped = scores
                .iter()
                .filter(|(key, new)| new.is_beyond(self.scores.get(*key).unwrap_or(&none)));
            if let Some((_, best)) = helped.clone().max_by_key(|(_, score)| score.reach) {
                experiment.reach = best.reach;
                experiment.device = best.device.clone();
            }
            experiment.helped = helped.map(|(key, _)| key.clone()).collect();
        }
        self.rename_drivers(&mut probe, &software);
        Some(Outcome {
            proves_nothing: is_cut_short && experiment.helped.is_empty(),
            experiment,
            probe: setup.in_real_terms(&probe)?,
            scores,
        })
    }

    /// Records a trial. If it helped, later ones build on it.
    pub fn keep(&mut self, outcome: Outcome, is_discovery: bool) {
        if outcome.proves_nothing {
            return;
        }
        if outcome.helped() {
            self.applied
                .extend(outcome.experiment.changes.iter().cloned());
            self.scores = outcome.scores;
            self.record.behind = Some(outcome.probe);
            self.tried.clear();
        }
        self.record.experiments.push(Experiment {
            is_discovery,
            ..outcome.experiment
        });
    }

    /// Says whether it helped. The same changes are tried again only after something else has
    /// helped.
    pub fn try_fix(&mut self, changes: &[Change]) -> bool {
        if changes.is_empty() || self.tried.iter().any(|known| known == changes) {
            return false;
        }
        self.tried.push(changes.to_vec());
        let Some(outcome) = self.trial(changes, "trying a fix") else {
            return false;
        };
        let helped = outcome.helped();
        self.keep(outcome, false);
        helped
    }

    pub fn has_failed(&self, changes: &[Change]) -> bool {
        self.record
            .of(changes)
            .is_some_and(|experiment| experiment.helped.is_empty() && !experiment.did_harm)
    }
}

impl Drop for Experiments<'_> {
    fn drop(&mut self) {
        if self.record.trials > 0 {
            (self.progress)("");
        }
    }
}
