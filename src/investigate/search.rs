//! Seeks the variable, layer or limit that stops a driver: first all are taken away, and if that
//! helps, the list is halved until only what matters is left.

use super::experiments::{Experiments, Outcome};
use super::setup::layer_files;
use super::watch::WatchedRun;
use crate::advice::library::LIBRARY_PATH;
use crate::facts::investigation::Change;
use crate::facts::loader::VARIABLES;
use crate::text;

const PURPOSE: &str = "seeking the setting that stops the driver";
const MAX_SINGLES: usize = 6;
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A shell or a login sets these, and taking one away is no fix.
const HARMLESS: &str = "HOME USER LOGNAME SHELL SHLVL PWD OLDPWD _ TERM LS_COLORS HOSTNAME MAIL \
    SUDO_* SSH_* container";

fn unset(variable: &str) -> Change {
    Change::Unset {
        variable: variable.to_owned(),
    }
}

fn set(variable: &str, value: &str) -> Change {
    Change::Set {
        variable: variable.to_owned(),
        value: value.to_owned(),
    }
}

/// A driver may well need these to be found, or to offer a device.
fn is_essential(experiments: &Experiments, variable: &str) -> bool {
    let mut switches = experiments
        .rules
        .stacks
        .iter()
        .filter_map(|stack| stack.switch.as_ref());
    variable == LIBRARY_PATH
        || VARIABLES.contains(&variable)
        || switches.any(|switch| switch.opt_in && switch.variable == *variable)
}

fn is_kept(experiments: &Experiments, name: &str) -> bool {
    HARMLESS
        .split(' ')
        .any(|pattern| text::glob_matches(pattern, name))
        || name == "PATH"
        || experiments
            .rules
            .cache_variables()
            .any(|cache| cache == name)
        || is_essential(experiments, name)
}

/// All that sets this environment apart from a minimal one.
fn differences(experiments: &Experiments) -> Vec<Change> {
    let mut changes: Vec<Change> = experiments
        .target
        .environment
        .keys()
        .filter(|name| !is_kept(experiments, name))
        .map(|name| unset(name))
        .collect();
    if experiments.target.variable("PATH") != Some(USUAL_PATH) && !experiments.facts.is_android() {
        changes.push(set("PATH", USUAL_PATH));
    }
    changes.extend(
        layer_files(experiments.target)
            .into_iter()
            .map(|file| Change::LayerOff { file }),
    );
    changes.extend(
        experiments
            .record
            .limits
            .iter()
            .map(|lowered| Change::Raise {
                limit: lowered.limit,
            }),
    );
    changes
}

fn is_telling_variable(experiments: &Experiments, watched_run: &WatchedRun, name: &str) -> bool {
    experiments.facts.variable(name).is_some() || watched_run.may_be_about(experiments, name)
}

fn without_directory(directories: &[&str], left_out: &str) -> Change {
    match Vec::from_iter(
        directories
            .iter()
            .copied()
            .filter(|directory| *directory != left_out),
    ) {
        rest if rest.is_empty() => unset(LIBRARY_PATH),
        rest => set(LIBRARY_PATH, &rest.join(":")),
    }
}

/// Where a minimal environment fails too, one variable may be needed while another does harm.
fn singles(experiments: &Experiments, watched_run: &WatchedRun) -> Vec<Change> {
    let directories: Vec<&str> = experiments
        .target
        .variable(LIBRARY_PATH)
        .iter()
        .flat_map(|value| value.split(':'))
        .collect();

    let mut changes: Vec<Change> = directories
        .iter()
        .filter(|directory| experiments.target.is_directory(directory))
        .map(|left_out| without_directory(&directories, left_out))
        .collect();

    let telling: Vec<Change> = experiments
        .target
        .environment
        .keys()
        .filter(|name| is_telling_variable(experiments, watched_run, name))
        .map(|name| unset(name))
        .collect();
    changes.extend(
        differences(experiments)
            .into_iter()
            .filter(|change| telling.contains(change)),
    );
    changes
}

/// The fewest of `changes` that do as well as all of them.
fn narrow(
    experiments: &mut Experiments,
    mut changes: Vec<Change>,
    all: Outcome,
) -> Option<Outcome> {
    let mut needed = Vec::new();
    let mut best = all;
    loop {
        // With the first `enough` changes it works, and with the first `too_few` it does not.
        let mut too_few = 0;
        let mut enough = changes.len();
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            match experiments.trial(&[&needed, &changes[..middle]].concat(), PURPOSE)? {
                outcome if outcome.is_as_good_as(&best) => {
                    enough = middle;
                    best = outcome;
                }
                _ => too_few = middle,
            }
        }
        changes.truncate(enough);
        needed.extend(changes.pop());
        if changes.is_empty() {
            return Some(best);
        }
        let alone = experiments.trial(&needed, PURPOSE)?;
        if alone.helped() {
            return Some(alone);
        }
    }
}

/// Says whether a cause was found.
pub fn environment(experiments: &mut Experiments, watched_run: &WatchedRun) -> bool {
    let mut all = differences(experiments);
    all.retain(|change| !experiments.applied.contains(change));
    let minimal = if all.is_empty() {
        None
    } else {
        experiments.trial(&all, "trying a minimal environment")
    };
    let found = match minimal.filter(Outcome::helped) {
        Some(outcome) => narrow(experiments, all, outcome),
        None => {
            let mut singles = singles(experiments, watched_run);
            singles.retain(|change| {
                !experiments.applied.contains(change) && all != std::slice::from_ref(change)
            });
            singles.into_iter().take(MAX_SINGLES).find_map(|change| {
                experiments
                    .trial(&[change], PURPOSE)
                    .filter(Outcome::helped)
            })
        }
    };
    found
        .map(|outcome| experiments.keep(outcome, true))
        .is_some()
}
