//! From the chip to the driver: whether the chip has OpenCL at all, and whether it has a driver. On
//! such boards, mending files would be wasted work.

use super::{Context, Installed, device, kernel};
use crate::catalog::device::PERMISSION;
use crate::catalog::hardware::{self, Board};
use crate::facts::hardware::{Chip, SocSign};
use crate::finding::Disproof;
use crate::finding::{Fault, Severity};
use crate::probe::DeviceType;
use crate::rules::Stack;

/// What is left working once the predictions and the probe are put together.
pub struct Usability {
    /// By driver: no fault stands in its way, whatever becomes of the loader.
    pub is_sound: Vec<bool>,
    /// By driver: its only fault is a platform with no device.
    pub finds_nothing: Vec<bool>,
    pub any_device: bool,
    pub ran_a_kernel: bool,
}

impl Usability {
    /// A sound driver of an unknown vendor is given the benefit of the doubt.
    pub fn serves(&self, context: &Context, chip: &Chip) -> bool {
        context
            .drivers()
            .filter(|installed| self.is_sound[installed.id.0])
            .any(|installed| match installed.stack {
                Some(stack) => {
                    chip.can_run(stack)
                        || stack.android && stack.platforms.is_empty()
                        || context.lists_gpu_of(installed, chip)
                }
                None => {
                    context.probe().is_none()
                        || context.devices_of(installed).any(|device| !device.is_cpu())
                }
            })
    }
}

/// The finding for a board on which nothing has OpenCL.
pub(super) fn no_opencl(context: &Context, has_cpu_driver: bool) -> Option<Fault> {
    let has_gpu_device = context
        .devices()
        .any(|device| device.info.device_type == DeviceType::Gpu && device.is_sound());
    let is_served = context
        .known_drivers()
        .any(|(_, stack)| context.has_chip_for(stack));
    if has_gpu_device
        || is_served
        || context
            .chips
            .iter()
            .any(|chip| !chip.rule.stacks.is_empty())
    {
        return None;
    }
    let (soc, sign) = context.facts.hardware.soc(context.rules).unzip();
    let source = sign
        .map(SocSign::file)
        .or(context.chips.first().map(|chip| chip.source))?;
    let source = context
        .facts
        .hardware
        .predicted_from
        .as_deref()
        .unwrap_or(source);
    let board = Board {
        soc,
        gpus: context.chips.iter().map(|chip| chip.rule).collect(),
        source,
    };
    Some(
        hardware::no_opencl(&context.advisor, &board, has_cpu_driver)?
            .likely_if(sign == Some(SocSign::DeviceNames)),
    )
}

/// A GPU's driver on a chip without OpenCL.
pub fn useless_drivers(context: &Context) -> Vec<Fault> {
    let has_cpu_driver = context
        .known_drivers()
        .any(|(installed, _)| installed.is_cpu_only());
    let Some(fault) = no_opencl(context, has_cpu_driver) else {
        return Vec::new();
    };
    let useless = context
        .drivers()
        .filter(|installed| installed.is_gpu_only());
    useless
        .map(|installed| {
            fault
                .clone()
                .stopping_gpu_of(installed.id)
                .disproved_by(Disproof::Nothing)
        })
        .collect()
}

fn without_driver(context: &Context, chip: &Chip, cpu_works: bool) -> Vec<Fault> {
    let Some(stack) = context.advisor.best_stack(chip) else {
        return Vec::new();
    };
    let mut faults = vec![hardware::without_driver(
        &context.advisor,
        chip,
        stack,
        cpu_works,
    )];
    // What would stop the driver next is said now.
    faults.extend(
        kernel::fault(context, stack)
            .into_iter()
            .chain(device::of_stack(context, stack)),
    );
    let severity = if cpu_works {
        Severity::Warning
    } else {
        Severity::Error
    };
    faults
        .into_iter()
        .map(|fault| fault.at_most(severity))
        .collect()
}

/// A host that keeps OpenCL in containers owes them only the kernel driver, its firmware and the
/// node.
pub fn container_host(context: &Context) -> Vec<Fault> {
    if let Some(fault) = no_opencl(context, true) {
        return vec![
            fault.at_most(Severity::Note),
            hardware::container_host(None),
        ];
    }
    let stacks: Vec<_> = context
        .chips
        .iter()
        .filter_map(|chip| context.advisor.best_stack(chip))
        .collect();
    let mut faults = Vec::new();
    for stack in &stacks {
        faults.extend(kernel::firmware(context, stack));
        match kernel::fault(context, stack) {
            Some(fault) => faults.push(fault),
            // The engine opens the node, and not this user.
            None => faults.extend(
                device::of_stack(context, stack)
                    .into_iter()
                    .filter(|fault| fault.kind != &PERMISSION),
            ),
        }
    }
    faults.push(hardware::container_host(
        stacks
            .first()
            .and_then(|stack| context.advisor.base_image(stack)),
    ));
    faults
}

fn chip_has_driver(context: &Context, usability: &Usability, chip: &Chip) -> bool {
    context.drivers().any(|installed| match installed.stack {
        Some(stack) => {
            chip.accepts(stack) || stack.android || context.lists_gpu_of(installed, chip)
        }
        None => !usability.is_sound[installed.id.0] && installed.driver.file().is_some(),
    })
}

/// One package has drivers for many GPUs, so its being there does not mean that it serves this one.
/// That shows only when each has been watched, and has met no obstacle.
fn unserved(context: &Context, usability: &Usability, chip: &Chip) -> Vec<Fault> {
    let mut fitting = Vec::from_iter(context.known_drivers());
    let shares_kernel_driver = |stack: &Stack| {
        let bound = chip.kernel_driver();
        chip.rule.stacks.is_empty() && bound.is_some_and(|name| stack.uses_kernel_driver(name))
    };
    fitting.retain(|(_, stack)| chip.can_run(stack) || shares_kernel_driver(stack));
    let has_given_up = |(installed, stack): &(Installed, &Stack)| {
        stack.bundled
            && usability.finds_nothing[installed.id.0]
            && context.watch_of(*installed).is_some()
    };
    if !fitting.iter().all(has_given_up) {
        return Vec::new();
    }
    let stacks = Vec::from_iter(fitting.iter().map(|(_, stack)| *stack));
    let fault = hardware::not_served(&context.advisor, chip, &stacks);
    let each = fitting.iter();
    Vec::from_iter(each.map(|(installed, _)| fault.clone().stopping_gpu_of(installed.id)))
}

/// What is not installed. Unlike the other checks, this one needs to know what works.
pub fn gaps(context: &Context, usability: &Usability) -> Vec<Fault> {
    let registry = &context.software.registry;
    if !context.judges_drivers() || registry.may_name_more() || context.passed_by().is_some() {
        return Vec::new();
    }
    let has_cpu_driver = usability.any_device
        || context
            .known_drivers()
            .any(|(_, stack)| stack.can_use_cpu());
    let mut faults = Vec::new();
    for chip in &context.chips {
        faults.extend(unserved(context, usability, chip));
    }
    if let Some(fault) = no_opencl(context, has_cpu_driver) {
        let severity = if has_cpu_driver {
            Severity::Note
        } else {
            Severity::Error
        };
        if !context.drivers().any(|installed| installed.is_gpu_only()) {
            faults.push(fault.at_most(severity));
        }
        return faults;
    }

    // With another GPU at work, one that has no driver is the owner's choice.
    if !context
        .chips
        .iter()
        .any(|chip| usability.serves(context, chip))
    {
        let waiting = context
            .chips
            .iter()
            .filter(|chip| !chip_has_driver(context, usability, chip));
        faults.extend(waiting.flat_map(|chip| without_driver(context, chip, usability.any_device)));
    }
    // Where the driver would be libOpenCL itself, its absence is reported as the loader's.
    let is_the_loader =
        !context.facts.expects_icd_files() && context.software.loader.identity.is_none();
    if faults.is_empty() && context.drivers.is_empty() && !usability.any_device && !is_the_loader {
        faults.push(hardware::no_driver(
            &context.advisor,
            registry.has_directory(),
        ));
    }
    faults
}
