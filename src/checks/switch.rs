//! Variables that choose which devices a driver offers, such as `RUSTICL_ENABLE`.

use super::context::{Context, Installed};
use super::grading::{Draft, Impact, Proof};
use crate::facts::hardware::Chip;
use crate::finding::{Fix, Kind, Place, StageName, Step};
use crate::rules::{DeviceKind, Stack, Switch};
use crate::text;

pub const NOT_ENABLED: Kind = Kind {
    id: "driver-not-enabled",
    stage: StageName::Device,
    title: "A variable must enable the device",
    explanation: "Mesa's rusticl lists a platform with no device until RUSTICL_ENABLE names the Mesa driver for the GPU, \
        which is not always the kernel driver's name; llvmpipe is the CPU. Before that variable there were \
        IRIS_ENABLE_CLOVER, NOUVEAU_ENABLE_CL and LP_CL. PoCL's POCL_DEVICES limits its devices in the same way.",
};

const CPU: &str = "cpu";

/// The names in the variable, if it is set. `name:0,2` picks devices of one driver.
fn chosen<'c>(context: &Context<'c>, switch: &Switch) -> Option<Vec<&'c str>> {
    Some(context.facts.variable(&switch.variable)?.split([',', ' ', ':']).collect())
}

fn enables(switch: &Switch, chosen: &[&str], device: &str) -> bool {
    switch.values.get(device).is_some_and(|values| values.iter().any(|value| chosen.contains(&&**value)))
}

/// The kernel drivers of this machine's GPUs that the stack can use.
fn gpu_drivers<'c>(context: &'c Context, stack: &'c Stack) -> Vec<&'c str> {
    let of_chips = context.chips.iter().filter(|chip| chip.accepts(stack)).filter_map(Chip::kernel_driver);
    let of_nodes = context.facts.nodes.found.iter().filter_map(|node| node.kernel_driver.as_deref());
    text::unique(of_chips.chain(of_nodes).filter(|driver| stack.uses_kernel_driver(driver)))
}

/// A driver that can also use the CPU needs nodes only where it has, or is asked for, a GPU.
pub fn wants_gpu(context: &Context, stack: &Stack) -> bool {
    let Some(switch) = stack.switch.as_ref().filter(|_| stack.can_use_cpu()) else { return true };
    let chosen = chosen(context, switch).unwrap_or_default();
    let has_node =
        stack.nodes.iter().flat_map(|rule| context.facts.nodes.matching(stack, rule)).any(|node| node.file.is_ok());
    !gpu_drivers(context, stack).is_empty()
        || !enables(switch, &chosen, CPU)
            && (has_node || switch.values.keys().any(|device| enables(switch, &chosen, device)))
}

/// The step that enables a chip, for a stack that needs one.
pub fn enabling_step(stack: &Stack, chip: &Chip) -> Option<Step> {
    let switch = stack.switch.as_ref().filter(|switch| switch.opt_in)?;
    Some(Step::export(&switch.variable, switch.values.get(chip.kernel_driver()?)?.first()?))
}

fn examine(context: &Context, installed: Installed, stack: &Stack, switch: &Switch) -> Option<Draft> {
    let (variable, chosen) = (&switch.variable, chosen(context, switch));
    if chosen.is_none() && !switch.opt_in {
        return None;
    }
    let names = chosen.clone().unwrap_or_default();
    let mut wanted = gpu_drivers(context, stack);
    let has_gpu = !wanted.is_empty();
    if !has_gpu {
        wanted.push(CPU);
    }
    // Without a GPU in sight, a value for one is taken at its word.
    let is_enabled = if has_gpu {
        wanted.iter().any(|device| enables(switch, &names, device))
    } else {
        switch.values.keys().any(|device| enables(switch, &names, device))
    };
    if is_enabled && (has_gpu || context.probe().is_none() || stack.device == DeviceKind::Gpu) {
        return None;
    }
    let state = context
        .facts
        .variable(variable)
        .map_or(format!("{variable} is not set"), |value| format!("{variable} is '{value}'"));
    let device =
        if has_gpu { format!("the GPU (kernel driver {})", wanted.join(", ")) } else { "any device".to_owned() };
    let mut finding = NOT_ENABLED
        .finding(variable, format!("{} does not offer {device}: {state}", installed.title()))
        .symptom("a platform with 0 devices");
    let fix = if switch.opt_in {
        let values = wanted.iter().filter_map(|device| switch.values.get(*device)?.first()).map(|value| &**value);
        let kept = names.iter().copied().filter(|name| switch.values.values().flatten().any(|value| value == *name));
        let description = if has_gpu {
            "Enable this GPU's Mesa driver."
        } else if !context.judges_hardware() {
            "Name the Mesa driver of the GPU that it will run on; cldoctor there says which. For the CPU:"
        } else {
            "No GPU that it supports is in sight. Enable its CPU device."
        };
        Fix::manual(description, [Step::export(variable, &text::unique(values.chain(kept)).join(","))])
    } else {
        Fix::manual(
            "Unset it, so that every device is offered.",
            [Step::new(Place::Environment, format!("unset {variable}"))],
        )
    };
    for (device, older) in switch
        .older_variables
        .iter()
        .filter(|(device, older)| wanted.contains(&device.as_str()) || context.facts.variable(older).is_some())
    {
        finding = finding
            .evidence("rules", format!("releases from before {variable} enable {device} with {older}=1 instead"));
    }
    let may_be_on =
        chosen.is_none() && wanted.iter().any(|device| switch.on_by_default.iter().any(|known| known == *device));
    if may_be_on && context.probe().is_none() {
        finding = finding.likely().evidence("rules", "some newer builds enable this GPU by themselves");
    }
    let impact =
        if stack.device == DeviceKind::Cpu { Impact::Files(installed.index) } else { Impact::Access(installed.index) };
    Some(impact.of(finding.fix(fix)).overruled_by(Proof::Listing { gpu: has_gpu }))
}

pub fn check(context: &Context) -> Vec<Draft> {
    context
        .known_drivers()
        .filter_map(|(installed, stack)| examine(context, installed, stack, stack.switch.as_ref()?))
        .collect()
}
