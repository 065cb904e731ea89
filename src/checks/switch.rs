//! Variables that choose which devices a driver offers, such as `RUSTICL_ENABLE`. A platform with
//! no device is often only switched off.

use super::{Context, Installed};
use crate::catalog::runtime::{self, Off};
use crate::facts::hardware::Chip;
use crate::facts::investigation::Reach;
use crate::finding::Disproof;
use crate::finding::Fault;
use crate::rules::{Stack, Switch};
use crate::text;

/// The kernel drivers of this machine's GPUs that the stack can use.
fn gpu_drivers<'c>(context: &'c Context, stack: &'c Stack) -> Vec<&'c str> {
    let of_chips = context
        .chips
        .iter()
        .filter(|chip| chip.accepts(stack))
        .filter_map(Chip::kernel_driver);
    let of_nodes = context
        .facts
        .nodes
        .found
        .iter()
        .filter_map(|node| node.kernel_driver.as_deref());
    text::unique(
        of_chips
            .chain(of_nodes)
            .filter(|driver| stack.uses_kernel_driver(driver)),
    )
}

/// A driver that can also use the CPU needs nodes only where it has, or is asked for, a GPU.
pub fn wants_gpu(context: &Context, stack: &Stack) -> bool {
    let Some(switch) = &stack.switch else {
        return true;
    };
    if !stack.can_use_cpu() {
        return true;
    }
    let value = context.facts.variable(&switch.variable).unwrap_or("");
    let mut nodes = stack
        .nodes
        .iter()
        .flat_map(|rule| context.facts.nodes.matching(stack, rule));
    let may_want = nodes.any(|node| node.file.is_ok()) || switch.enables_any(value);
    !gpu_drivers(context, stack).is_empty() || may_want && !switch.enables(value, Switch::CPU)
}

fn examine(context: &Context, installed: Installed, stack: &Stack) -> Option<Fault> {
    let switch = stack.switch.as_ref()?;
    let gpus = gpu_drivers(context, stack);
    let value = context.facts.variable(&switch.variable);
    let is_enabled = match value {
        None => !switch.opt_in,
        // Without a GPU in sight, a value for one is taken at its word, unless the probe lists the
        // platform with no device.
        Some(value) if gpus.is_empty() => {
            let is_empty =
                context.has_platform(installed) && context.devices_of(installed).next().is_none();
            switch.enables_any(value) && !(is_empty && installed.is_cpu_only())
        }
        Some(value) => gpus.iter().any(|gpu| switch.enables(value, gpu)),
    };
    if is_enabled {
        return None;
    }
    let fault = runtime::not_enabled(&context.advisor, stack, switch, Off::Devices(value, &gpus));
    let fault = Fault {
        rests_on_fix: !gpus.is_empty(),
        ..fault
    };
    let disproof = if gpus.is_empty() {
        Disproof::Success
    } else {
        Disproof::Gpu
    };
    Some(
        installed
            .without_device(fault)
            .blocking(Reach::Device)
            .disproved_by(disproof),
    )
}

pub fn check(context: &Context) -> Vec<Fault> {
    context
        .known_drivers()
        .filter_map(|(installed, stack)| examine(context, installed, stack))
        .collect()
}
