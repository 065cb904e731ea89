//! The release of each driver against the GPUs that it is for. A release that does not know a GPU
//! loads well, and then lists nothing.

use super::{Context, Installed, device};
use crate::catalog::release;
use crate::facts::investigation::Reach;
use crate::finding::{Fault, Severity};
use crate::releases::{self, Release, Unit};
use crate::rules::Stack;

pub fn of(context: &Context, installed: Installed) -> Option<Release> {
    Release::of_driver(context.facts, installed.driver, installed.stack?)
}

fn units_for<'c>(context: &'c Context, stack: &Stack) -> Vec<&'c Unit<'c>> {
    let units = context.advisor.units.iter();
    units.filter(|unit| unit.chip.can_run(stack)).collect()
}

/// Intel's usual and legacy drivers can stand side by side.
fn is_served_by_sibling(context: &Context, installed: Installed, unit: &Unit) -> bool {
    context.known_drivers().any(|(other, stack)| {
        let serves = of(context, other).is_none_or(|own| own.misfit(stack, unit).is_none());
        other.id != installed.id && installed.is_of(stack) && serves
    })
}

fn examine(context: &Context, installed: Installed, stack: &Stack) -> Vec<Fault> {
    let Some(own) = of(context, installed) else {
        return Vec::new();
    };
    let units = units_for(context, stack);
    let serves_some = units.iter().any(|unit| own.misfit(stack, unit).is_none());
    let listed = context.devices_of(installed);
    let lists_all = listed.filter(|device| !device.is_cpu()).count() >= units.len();
    let mut faults = Vec::new();
    for unit in units {
        let Some(misfit) = own.misfit(stack, unit) else {
            continue;
        };
        let fault = release::unsuited(&context.advisor, stack, &own, unit, misfit);
        if !serves_some {
            faults.push(fault.stopping_gpu_of(installed.id).blocking(Reach::Device));
        } else if !lists_all && !is_served_by_sibling(context, installed, unit) {
            faults.push(fault.at_most(Severity::Warning));
        }
    }
    faults
}

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (installed, stack) in context.known_drivers() {
        if !releases::is_overridden(context.facts, stack) {
            faults.extend(examine(context, installed, stack));
        }
    }
    faults
}

/// For a driver that offers nothing for no known reason. If its GPU is here and its nodes open, the
/// likeliest cause is that this release does not know the GPU.
pub fn with_suspicion(context: &Context, installed: Installed, fault: Fault) -> Fault {
    let Some(stack) = installed.stack else {
        return fault;
    };
    let mut nodes = device::needed_nodes(context, stack).into_iter();
    let is_open = nodes.all(|rule| !device::open_nodes(context, stack, rule).is_empty());
    match units_for(context, stack).first() {
        Some(unit) if is_open => {
            let own = of(context, installed);
            release::suspected(fault, stack, own.as_ref(), unit)
        }
        _ => fault,
    }
}
