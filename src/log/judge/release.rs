//! The packages of a paste against its GPUs, by the stacks' release tables.

use super::PasteContext;
use crate::catalog::release;
use crate::finding::{Fault, Severity};
use crate::releases::Release;
use crate::rules::Stack;

/// Nothing if one of the pasted releases serves one of the GPUs.
fn examine(context: &PasteContext, stack: &Stack) -> Option<Fault> {
    let packages = context.seen.rule_inputs.packages.iter();
    let own = packages.filter(|(name, _)| stack.release.packages.contains_key(name));
    let mut faults = Vec::new();
    for (package, number) in own {
        let release = Release::new(stack, number, package);
        let units = context.advisor.units.iter();
        for unit in units.filter(|unit| unit.chip.accepts(stack)) {
            let misfit = release.misfit(stack, unit)?;
            let fault = release::unsuited(context.advisor, stack, &release, unit, misfit);
            faults.push(fault);
        }
    }
    faults.into_iter().next()
}

pub fn check(context: &PasteContext) -> Vec<Fault> {
    let mut faults = Vec::new();
    for stack in &context.system.possible {
        // One package brings such a driver for many GPUs, so it may be there for another reason.
        let is_bystander = stack.bundled && !context.found_nothing;
        if !is_bystander && !context.lists_device_of(stack) {
            let fault = examine(context, stack).map(Fault::likely);
            faults.extend(fault.map(|fault| context.graded(fault, Severity::Warning)));
        }
    }
    faults
}
