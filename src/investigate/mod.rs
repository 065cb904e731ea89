//! What an expert does when the probe fails: try the fix, watch the driver, change one thing and
//! try again.
//!
//! All that is found goes into the facts, and no finding is made here. So a saved report gives the
//! same diagnosis.

mod experiments;
mod preflight;
mod score;
mod search;
mod setup;
mod watch;

use anyhow::Result;

use self::experiments::Experiments;
pub use self::preflight::preflight;
use self::watch::Watcher;
use crate::checks::Context;
use crate::diagnose::{self, prove};
use crate::facts::Facts;
use crate::facts::investigation::Change;
use crate::finding::{Graded, Severity};
use crate::gather::{self, Options};
use crate::rules::Rules;
use crate::target::Target;

/// Shows what is being tried. An empty text ends the display.
pub type Progress<'p> = &'p dyn Fn(&str);

/// A fault that has no proven fix yet.
struct OpenFault {
    driver: Option<String>,
    is_error: bool,
    is_open: bool,
    /// The fixes that can be tried, best first.
    fixes: Vec<Vec<Change>>,
}

fn is_worth_a_trial(context: &Context, fault: &Graded) -> bool {
    let blocked = fault.driver().map(|driver| context.driver(driver));
    match fault.severity {
        Severity::Error => true,
        Severity::Warning => blocked.is_some(),
        // With no rule, only watching can show whether its hardware is there.
        Severity::Note => {
            fault.is_open && blocked.is_some_and(|installed| installed.stack.is_none())
        }
    }
}

fn open_faults(facts: &Facts, rules: &Rules) -> Vec<OpenFault> {
    let context = &Context::new(facts, rules);
    let faults = diagnose::faults(context);
    let mut open_faults = Vec::new();
    for fault in &faults {
        if !fault.is_checked()
            || !is_worth_a_trial(context, fault)
            || prove::is_cured(context, fault)
        {
            continue;
        }
        open_faults.push(OpenFault {
            driver: fault
                .driver()
                .map(|driver| context.driver(driver).driver.key().to_owned()),
            is_error: fault.is_error(),
            is_open: fault.is_open,
            fixes: fault
                .fixes
                .iter()
                .filter_map(|fix| prove::changes(context, fault, fix))
                .collect(),
        });
    }
    open_faults
}

/// Each fix alone, and then the best of each error together, since one fault can hide the cure of
/// another.
fn try_fixes(experiments: &mut Experiments, open_faults: &[&OpenFault]) -> bool {
    let together = open_faults
        .iter()
        .filter(|open| open.is_error)
        .filter_map(|open| open.fixes.first())
        .flatten();
    let together: Vec<Change> = together.cloned().collect();
    open_faults
        .iter()
        .flat_map(|open| &open.fixes)
        .chain([&together])
        .any(|changes| experiments.try_fix(changes))
}

/// A fix that does not help, with no other fault in sight, leaves the failure open too.
fn is_only_error(open_faults: &[OpenFault], open: &OpenFault) -> bool {
    open_faults.iter().all(|other| {
        let is_of_another = other.driver.is_some() && other.driver != open.driver;
        std::ptr::eq(other, open) || !other.is_error || is_of_another
    })
}

fn is_still_open(open_faults: &[OpenFault], experiments: &Experiments, open: &OpenFault) -> bool {
    open.is_open
        || is_only_error(open_faults, open)
            && open.driver.is_some()
            && open
                .fixes
                .iter()
                .any(|changes| experiments.has_failed(changes))
}

/// Takes the next step. Says whether there was one to take.
fn step(experiments: &mut Experiments, watcher: &mut Watcher, facts: &mut Facts) -> Result<bool> {
    let open_faults = open_faults(facts, experiments.rules);
    // The only fix for an unknown cause is a way around it, so that waits until the cause has been
    // sought.
    let ready: Vec<&OpenFault> = open_faults
        .iter()
        .filter(|open| !open.is_open || watcher.has_seen(experiments, open.driver.as_deref()))
        .collect();
    if try_fixes(experiments, &ready) {
        return Ok(true);
    }

    let Some(open) = open_faults
        .iter()
        .filter(|open| is_still_open(&open_faults, experiments, open))
        .find(|open| !watcher.has_seen(experiments, open.driver.as_deref()))
    else {
        return Ok(false);
    };
    let assumed = if open.is_open {
        &[]
    } else {
        &open.fixes[0][..]
    };
    let Some(watched_run) = watcher.watch(experiments, open.driver.as_deref(), assumed) else {
        return Ok(true);
    };
    // A variable or a limit can send a driver to the wrong file, so a mere suspect waits for the
    // search.
    if watched_run.is_certain() || !search::environment(experiments, &watched_run) {
        watcher.learn(experiments, watched_run, facts)?;
    }
    Ok(true)
}

/// The facts of a target. Where the probe fails, they include what watching and experiments show.
pub fn gather(
    target: &Target,
    rules: &Rules,
    options: &Options,
    progress: Progress,
) -> Result<Facts> {
    let mut facts = gather::gather(target, rules, options)?;
    preflight(target, rules, &mut facts);
    let Some(mut experiments) = Experiments::open(target, rules, options, &facts, progress) else {
        return Ok(facts);
    };
    let mut watcher = Watcher::default();
    loop {
        let goes_on = step(&mut experiments, &mut watcher, &mut facts)?;
        facts.investigation = experiments.results();
        if !goes_on {
            preflight(target, rules, &mut facts);
            return Ok(facts);
        }
    }
}
