//! Says each cause once: drops the findings that the table of causes calls an echo of another.

use crate::catalog::causes::{self, Outcome, Scope};
use crate::checks::Draft;
use crate::finding::Finding;

fn shares(scope: Scope, cause: &Draft, effect: &Draft) -> bool {
    let driver = effect.impact.driver();
    match scope {
        Scope::System => true,
        Scope::Stack => cause.finding.cause.stack.is_some() && cause.finding.cause.stack == effect.finding.cause.stack,
        Scope::Driver => driver.is_some() && cause.impact.driver() == driver,
        Scope::MeantDriver => driver.is_some() && cause.meant == driver,
    }
}

pub fn causes_only(drafts: Vec<Draft>) -> Vec<Draft> {
    let findings: Vec<&Finding> = drafts.iter().map(|draft| &draft.finding).collect();
    let is_echo = |effect: &Draft| {
        let kind = effect.finding.kind;
        let applies = |scope, index: usize| findings[index].kind != kind && shares(scope, &drafts[index], effect);
        causes::find(kind, Outcome::Replaced, &findings, &applies).is_some()
    };
    let echoes: Vec<bool> = drafts.iter().map(is_echo).collect();
    drafts.into_iter().zip(echoes).filter(|(_, is_echo)| !is_echo).map(|(draft, _)| draft).collect()
}
