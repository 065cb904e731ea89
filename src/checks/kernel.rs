//! The kernel's half of a driver: whether it is bound, is the right one, has its firmware and is of
//! the same release. Sound libraries find no device if any of these is wrong.

use super::{Context, Installed};
use crate::catalog::kernel::{self, Absence, Halves};
use crate::facts::hardware::Hardware;
use crate::facts::hardware::{Binding, Chip};
use crate::facts::investigation::Reach;
use crate::finding::{Disproof, Fault, Severity};
use crate::rules::{Mismatch, Stack, Word};
use crate::text;

fn suited_chips<'c>(
    context: &'c Context,
    stack: &'c Stack,
) -> impl Iterator<Item = &'c Chip<'c, 'c>> {
    context
        .chips
        .iter()
        .filter(|chip| chip.accepts(stack) && !stack.kernel_drivers.is_empty())
}

fn is_ready_for(would_bind: bool, stack: &Stack, chip: &Chip) -> bool {
    would_bind
        && chip.can_run(stack)
        && matches!(chip.binding, Binding::Bound(_) | Binding::Unknown)
}

/// The chip whose kernel driver is absent or a rival, unless another chip can run the stack.
fn faulty_chip<'c>(context: &'c Context, stack: &'c Stack) -> Option<&'c Chip<'c, 'c>> {
    let would_bind = !context.facts.hardware.is_unbooted(context.facts.target)
        || context.facts.hardware.would_bind(stack);

    let mut nodes = stack
        .nodes
        .iter()
        .take(1)
        .flat_map(|rule| context.facts.nodes.matching(stack, rule));
    if suited_chips(context, stack).any(|chip| is_ready_for(would_bind, stack, chip))
        || nodes.any(|node| node.in_kernel.is_some())
    {
        return None;
    }
    suited_chips(context, stack).next()
}

/// The finding for a stack whose kernel driver does not hold the chip.
pub fn fault(context: &Context, stack: &Stack) -> Option<Fault> {
    let chip = faulty_chip(context, stack)?;
    Some(match chip.binding {
        Binding::Bound(rival) => {
            let mut drivers = context.drivers();
            let is_installed = drivers.any(|installed| installed.is_of(stack));
            kernel::rival(&context.advisor, chip, rival, stack, is_installed)
        }
        _ => kernel::driver_missing(&context.advisor, Absence::OnChip(chip, stack)),
    })
}

fn binding(context: &Context, stack: &Stack) -> Option<Fault> {
    let chip = faulty_chip(context, stack)?;
    let fault = fault(context, stack)?;
    // Where another installed driver fits the kernel, this one is only a bystander.
    if chip.kernel_driver().is_some()
        && context
            .known_drivers()
            .any(|(installed, other)| chip.can_run(other) || context.lists_gpu_of(installed, chip))
    {
        return Some(fault.at_most(if stack.modules.is_empty() {
            Severity::Note
        } else {
            Severity::Warning
        }));
    }
    Some(fault)
}

pub fn firmware(context: &Context, stack: &Stack) -> Option<Fault> {
    // A container's /lib/firmware is not the one that the kernel reads.
    if context.advisor.is_in_container() {
        return None;
    }
    suited_chips(context, stack).find_map(|chip| {
        let lost = chip.rule.firmware.iter().find(|wanted| {
            stack.uses_kernel_driver(&wanted.kernel_driver)
                && chip
                    .kernel_driver()
                    .is_none_or(|driver| wanted.kernel_driver == *driver)
                && context.facts.hardware.firmware.get(&wanted.file) == Some(&false)
                && !(wanted.may_be_built_in && context.facts.hardware.stray_firmware.is_empty())
        })?;
        let fault = kernel::firmware_missing(&lost.file, Some(lost), Some(chip.rule));
        Some(kernel::with_stray_firmware(
            fault,
            &context.facts.hardware.stray_firmware,
        ))
    })
}

fn versions(context: &Context, installed: Installed, stack: &Stack) -> Option<Fault> {
    let rule = stack.version.as_ref()?;
    let libraries = installed.driver.version.as_ref()?;
    let (kernel, source) = context.facts.hardware.kernel_versions.get(&*stack.id)?;
    let ours = text::version_numbers(libraries);
    let theirs = text::version_numbers(kernel);
    if ours == theirs || rule.by_build_number && ours.last() == theirs.last() {
        return None;
    }
    let is_suspect = rule.mismatch == Mismatch::OftenFatal
        && !context
            .devices_of(installed)
            .any(|device| device.is_sound());
    let halves = Halves {
        libraries,
        kernel,
        source,
        is_suspect,
    };
    let fault = kernel::version_mismatch(&context.advisor, installed.file(), stack, &halves);
    Some(match rule.mismatch {
        Mismatch::Fatal => fault.stopping_gpu_of(installed.id),
        _ => fault.at_most(if is_suspect {
            Severity::Warning
        } else {
            Severity::Note
        }),
    })
}

fn wrong_variant(context: &Context, installed: Installed, stack: &Stack) -> Option<Fault> {
    let pattern = stack.variant_pattern.as_ref()?;
    let chip = context.chips.iter().find(|chip| chip.accepts(stack))?;
    let mut builds: Vec<&String> = installed.driver.variant_names.iter().collect();
    if builds.is_empty() {
        builds.extend(
            context
                .facts
                .packages
                .keys()
                .filter(|name| text::glob_matches(pattern, name)),
        );
    }
    let is_for =
        |build: &str, variant: &str| build.split(['-', '_', '.']).any(|word| word == variant);
    let wanted = chip.rule.variant.as_deref()?;
    if builds.iter().any(|build| is_for(build, wanted)) {
        return None;
    }
    builds.iter().find_map(|build| {
        let other = context.rules.gpus.iter().find(|gpu| {
            gpu.variant
                .as_deref()
                .is_some_and(|variant| is_for(build, variant))
        })?;
        let fault = kernel::wrong_driver(installed.name(), chip, build, other);
        Some(fault.stopping(installed.id).blocking(Reach::Kernel))
    })
}

fn is_module_absent(hardware: &Hardware, name: &Word) -> bool {
    hardware
        .modules
        .get(&**name)
        .is_some_and(|module| module.installed == Some(false) || module.misfit.is_some())
}

/// With no board known, the image's only GPU driver still cannot work without its kernel half.
fn never_built(context: &Context) -> Option<Fault> {
    let hardware = &context.facts.hardware;
    let [(installed, stack)] = Vec::from_iter(
        context
            .known_drivers()
            .filter(|(installed, _)| !installed.is_cpu_only()),
    )[..] else {
        return None;
    };

    let is_certain = installed.is_gpu_only()
        && !stack.modules.is_empty()
        && stack
            .modules
            .iter()
            .all(|name| is_module_absent(hardware, name));
    if is_certain && !hardware.visible && hardware.is_unbooted(context.facts.target) {
        Some(
            kernel::driver_missing(&context.advisor, Absence::NotInImage(stack))
                .stopping(installed.id),
        )
    } else {
        None
    }
}

/// Before a boot no node can be missed, so the drivers that are for another GPU are named as such.
fn for_other_gpus(context: &Context) -> Vec<Fault> {
    let is_served = context
        .known_drivers()
        .any(|(_, stack)| context.chips.iter().any(|chip| chip.accepts(stack)));
    let chip = context
        .chips
        .iter()
        .find(|chip| !chip.rule.stacks.is_empty());
    let Some(chip) = chip else {
        return Vec::new();
    };
    if is_served || context.facts.hardware.predicted_from.is_none() {
        return Vec::new();
    }
    let others = context
        .known_drivers()
        .filter(|(installed, _)| installed.is_gpu_only());
    others
        .map(|(installed, _)| kernel::for_another_gpu(installed.name(), chip).blaming(installed.id))
        .collect()
}

pub fn check(context: &Context) -> Vec<Fault> {
    let mut faults = Vec::from_iter(
        never_built(context)
            .into_iter()
            .chain(for_other_gpus(context)),
    );
    for (installed, stack) in context.known_drivers() {
        // A GPU is not listed without its firmware, wherever the kernel has taken that from.
        faults.extend(firmware(context, stack).map(|fault| {
            let fault = fault.stopping_gpu_of(installed.id);
            fault.blocking(Reach::Device).disproved_by(Disproof::Gpu)
        }));
        faults.extend(binding(context, stack).map(|fault| fault.stopping_gpu_of(installed.id)));
        faults.extend(
            versions(context, installed, stack)
                .into_iter()
                .chain(wrong_variant(context, installed, stack)),
        );
    }
    faults
}
