//! What an expert does when the probe fails: try the fix, watch the driver, change one thing and try again.
//!
//! All that is found goes into the facts, and no finding is made here. So a saved report gives the same diagnosis.

mod bench;
mod lab;
mod memory;
mod preflight;
mod score;
mod search;
mod watch;

use anyhow::Result;

use self::lab::Lab;
pub use self::preflight::preflight;
use self::watch::Watcher;
use crate::checks::Context;
use crate::diagnose::{self, prove};
use crate::examined::Target;
use crate::facts::Facts;
use crate::facts::investigation::Change;
use crate::finding::{Graded, Severity};
use crate::gather::{self, Options};
use crate::rules::Rules;

/// Shows what is being tried. An empty text ends the display.
pub type Progress<'p> = &'p dyn Fn(&str);

/// A fault that has no proven fix yet.
struct Lead {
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
        Severity::Note => fault.is_open && blocked.is_some_and(|installed| installed.stack.is_none()),
    }
}

fn leads(facts: &Facts, rules: &Rules) -> Vec<Lead> {
    let context = &Context::new(facts, rules);
    let faults = diagnose::faults(context);
    let mut leads = Vec::new();
    for fault in &faults {
        if !fault.is_checked() || !is_worth_a_trial(context, fault) || prove::is_cured(context, fault) {
            continue;
        }
        leads.push(Lead {
            driver: fault.driver().map(|driver| context.driver(driver).driver.key().to_owned()),
            is_error: fault.is_error(),
            is_open: fault.is_open,
            fixes: fault.fixes.iter().filter_map(|fix| prove::changes(context, fault, fix)).collect(),
        });
    }
    leads
}

/// Each fix alone, and then the best of each error together, since one fault can hide the cure of another.
fn try_fixes(lab: &mut Lab, leads: &[&Lead]) -> bool {
    let together = leads.iter().filter(|lead| lead.is_error).filter_map(|lead| lead.fixes.first()).flatten();
    let together: Vec<Change> = together.cloned().collect();
    leads.iter().flat_map(|lead| &lead.fixes).chain([&together]).any(|changes| lab.try_fix(changes))
}

/// Takes the next step. Says whether there was one to take.
fn step(lab: &mut Lab, watcher: &mut Watcher, facts: &mut Facts) -> Result<bool> {
    let leads = leads(facts, lab.rules);
    // The only fix for an unknown cause is a way around it, so that waits until the cause has been sought.
    let ready: Vec<&Lead> =
        leads.iter().filter(|lead| !lead.is_open || watcher.has_seen(lab, lead.driver.as_deref())).collect();
    if try_fixes(lab, &ready) {
        return Ok(true);
    }
    // A fix that does not help, with no other fault in sight, leaves the failure open too.
    let is_alone = |lead: &Lead| leads.iter().all(|other| std::ptr::eq(other, lead) || !other.is_error);
    let is_open = |lead: &&Lead| {
        lead.is_open || is_alone(lead) && lead.driver.is_some() && lead.fixes.iter().any(|it| lab.has_failed(it))
    };
    let Some(lead) = leads.iter().filter(is_open).find(|lead| !watcher.has_seen(lab, lead.driver.as_deref())) else {
        return Ok(false);
    };
    let assumed = if lead.is_open { &[] } else { &lead.fixes[0][..] };
    let Some(sighting) = watcher.watch(lab, lead.driver.as_deref(), assumed) else { return Ok(true) };
    // A variable or a limit can send a driver to the wrong file, so a mere suspect waits for the search.
    if sighting.is_certain() || !search::environment(lab, &sighting) {
        watcher.learn(lab, sighting, facts)?;
    }
    Ok(true)
}

/// The facts of a target. Where the probe fails, they include what watching and experiments show.
pub fn gather(target: &Target, rules: &Rules, options: &Options, progress: Progress) -> Result<Facts> {
    let mut facts = gather::gather(target, rules, options)?;
    preflight(target, rules, &mut facts);
    let Some(mut lab) = Lab::open(target, rules, options, &facts, progress) else { return Ok(facts) };
    let mut watcher = Watcher::default();
    loop {
        let goes_on = step(&mut lab, &mut watcher, &mut facts)?;
        facts.investigation = lab.results();
        if !goes_on {
            preflight(target, rules, &mut facts);
            return Ok(facts);
        }
    }
}
