//! What a running driver was refused, in an strace. `trace` weighs it, by the same rules as for a
//! watched driver, so a vendor needs no rule here either.

use super::{PasteContext, nodes};
use crate::advice::DriverName;
use crate::catalog::device::Needed;
use crate::catalog::{investigation, paste, runtime};
use crate::facts::discovered;
use crate::facts::parts::Part;
use crate::finding::Fault;
use crate::log::paste::Quote;
use crate::rules::{PartRule, Purpose, Stack};
use crate::trace::{self, Circumstances, Errno, Refused, Wanted};

const MAX_LOOSE_ENDS: usize = 5;

fn fault(context: &PasteContext, driver: DriverName, refused: &Refused) -> Option<Fault> {
    Some(match refused.wanted() {
        Wanted::Node if context.seen.nodes.contains_key(&refused.path) => return None,
        Wanted::Node if refused.errno >= Errno::Absent => {
            let stack = &Stack::needing_nodes(driver.name, std::slice::from_ref(&refused.path))?;
            nodes::explain(
                context,
                Needed {
                    stack,
                    path: &refused.path,
                    file: None,
                },
                &stack.nodes[0],
                refused.errno,
                Vec::new(),
            )
        }
        Wanted::Node | Wanted::NodeCall => investigation::device_call_fails(driver, refused),
        Wanted::Daemon => investigation::daemon_unreachable(context.advisor, driver, refused),
        Wanted::Memory => return None,
        Wanted::Program | Wanted::Library | Wanted::File => {
            let needed_for = if context.found_nothing {
                Purpose::Devices
            } else {
                Purpose::Kernels
            };
            let rule = PartRule {
                needed_for,
                ..discovered::as_rule(refused, None)
            };
            let sought = vec![
                if refused.is_search {
                    refused.name()
                } else {
                    &refused.path
                }
                .to_owned(),
            ];
            let denied_at = if refused.errno == Errno::Denied {
                Some(refused.path.clone())
            } else {
                None
            };
            let part = Part {
                name: rule.name.clone(),
                sought,
                denied_at,
                is_mentioned: true,
                ..Part::default()
            };
            runtime::part_missing(context.advisor, driver, &rule, &part)
        }
    })
}

pub fn check(context: &PasteContext, is_explained: bool) -> Vec<Fault> {
    let seen = context.seen;
    let run = &context.seen.run;
    let gave_up =
        context.found_nothing || run.failures.iter().any(|failure| failure.is_drivers_fault);
    // With several drivers, a paste does not show whose call it is.
    if is_explained {
        return Vec::new();
    }
    if !gave_up {
        return Vec::new();
    }
    let [name] = &Vec::from_iter(&seen.drivers)[..] else {
        return Vec::new();
    };
    let stack = super::libraries::stack_of(context, name);
    let mut all = seen.trace.failed_calls.refused();
    all.retain(|(refused, _)| !context.advisor.rules.is_optional_file(&refused.path));
    let (refused, quotes): (Vec<Refused>, Vec<&Quote>) = all.into_iter().unzip();
    let suspects = trace::suspects(
        &refused,
        &Circumstances {
            gave_up,
            ..Circumstances::default()
        },
    );

    suspects
        .iter()
        .filter_map(|suspect: &trace::Suspect| {
            let fault = fault(
                context,
                DriverName {
                    name,
                    stack,
                    found: None,
                },
                &refused[suspect.index],
            )?;
            Some(
                fault
                    .likely_if(!suspect.is_certain)
                    .quoting([quotes[suspect.index]]),
            )
        })
        .collect()
}

/// A symptom without a cause gets the last things that were refused.
pub fn with_loose_ends(context: &PasteContext, symptom: Fault) -> Fault {
    let refused = context.seen.trace.failed_calls.refused();
    if !symptom.may_be_error() || !context.found_nothing || refused.is_empty() {
        return symptom;
    }
    let last = refused
        .into_iter()
        .rev()
        .take(MAX_LOOSE_ENDS)
        .map(|(_, quote)| quote);
    symptom.unless_explained(|symptom| paste::with_optional_misses(symptom).citing(last))
}
