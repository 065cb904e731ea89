//! From the chip to the driver: a chip without OpenCL, a GPU without its driver, no driver at all.

use super::context::Context;
use super::grading::{Draft, Impact, Usability};
use super::linking::NO_PLATFORMS;
use super::{device, kernel_driver, loader, switch};
use crate::facts::confinement::Runtime;
use crate::facts::hardware::Chip;
use crate::facts::registry::{Content, IcdFile};
use crate::finding::{Finding, Fix, Kind, Severity, StageName};
use crate::probe::DeviceType;
use crate::rules::{DeviceKind, Stack};
use crate::tree::Miss;

pub const NO_OPENCL_HARDWARE: Kind = Kind {
    id: "no-opencl-hardware",
    stage: StageName::Hardware,
    title: "This chip has no OpenCL",
    explanation: "Some GPUs cannot run OpenCL, or their maker ships no driver for it: the i.MX 8M Mini, Mali-400 and Jetson \
        Nano among them. No package changes that. PoCL runs the same programs on the CPU.",
};

pub const GPU_WITHOUT_DRIVER: Kind = Kind {
    id: "gpu-without-driver",
    stage: StageName::Driver,
    title: "There is a GPU, and no driver for it",
    explanation: "The loader and the headers are not a driver. The right one depends on the GPU and on the kernel driver \
        that is bound to it; cldoctor names its packages where they are known for this distribution and release.",
};

pub const CPU_ONLY: Kind = Kind {
    id: "cpu-only",
    stage: StageName::Driver,
    title: "Only the CPU is used, although there is a GPU",
    explanation: "OpenCL works, but through a CPU driver such as PoCL, and far more slowly than it could. The GPU's own \
        driver is not installed. `--require gpu` makes this an error.",
};

pub const NO_DRIVER: Kind = Kind {
    id: "no-driver",
    stage: StageName::Driver,
    title: "No OpenCL driver is installed",
    explanation: "The vendor directory is missing or empty, no driver was found on disk, and no known GPU is in sight. \
        PoCL runs OpenCL on any CPU; a GPU needs its vendor's driver.",
};

/// What lacks OpenCL and where that was read, if nothing on this board has it.
fn lacking<'c>(context: &Context<'c>) -> Option<(String, &'c str)> {
    let has_gpu_device = context
        .platforms()
        .flat_map(|platform| &platform.devices)
        .any(|device| device.info.device_type == DeviceType::Gpu && Context::is_sound(device));
    if has_gpu_device || context.chips.iter().any(|chip| !chip.rule.stacks.is_empty()) {
        return None;
    }
    match (context.chips.first(), context.facts.hardware.soc(context.rules)) {
        (Some(chip), Some((soc, source))) => {
            Some((format!("the {} of the {} has no OpenCL", chip.rule.name, soc.name), source.file()))
        }
        (Some(chip), None) => Some((format!("the {} has no OpenCL", chip.rule.name), chip.source)),
        (None, Some((soc, source))) => {
            Some((format!("the {} has no GPU, and so no OpenCL on one", soc.name), source.file()))
        }
        (None, None) => None,
    }
}

fn no_opencl(context: &Context) -> Option<Finding> {
    let (summary, source) = lacking(context)?;
    let subject = context
        .facts
        .hardware
        .soc(context.rules)
        .map(|(soc, _)| &soc.name)
        .or(context.chips.first().map(|chip| &chip.rule.name))?;
    let mut finding = NO_OPENCL_HARDWARE
        .finding(subject, summary)
        .evidence(source, subject)
        .likely_if(source == "/sys/bus/platform/devices");
    for remark in context.chips.iter().filter_map(|chip| chip.rule.remark.as_ref()) {
        finding = finding.evidence("rules", remark);
    }
    Some(finding)
}

/// On a chip without OpenCL, mending a GPU driver would be wasted work: the chip is its one fault.
pub fn rule_out_drivers(context: &Context, drafts: &mut Vec<Draft>) {
    let Some(finding) = no_opencl(context) else { return };
    let has_cpu_driver = context.known_drivers().any(|(_, stack)| stack.device == DeviceKind::Cpu);
    let finding =
        finding.fixes(context.installer.cpu_driver().filter(|_| !has_cpu_driver).map(|fix| fix.manual_unless(false)));
    for installed in
        context.drivers.iter().filter(|installed| installed.stack.is_some_and(|stack| !stack.can_use_cpu()))
    {
        drafts.retain(|draft| draft.impact.driver() != Some(installed.index));
        drafts.push(Impact::Access(installed.index).of(finding.clone()));
    }
    for draft in drafts.iter_mut().filter(|draft| draft.finding.kind == &loader::LOADER_MISSING) {
        draft.finding.fixes.iter_mut().for_each(|fix| fix.automatic &= has_cpu_driver);
    }
}

fn candidates<'c>(context: &Context<'c>, chip: &Chip) -> Vec<&'c Stack> {
    let stacks = chip.rule.stacks.iter().filter_map(|id| context.rules.stack(id));
    stacks.filter(|stack| stack.android == context.facts.is_android()).collect()
}

/// Each driver that fits the chip and its kernel driver, those with packages first.
pub fn driver_fixes(context: &Context, chip: &Chip) -> Vec<Fix> {
    let fix = |stack: &Stack| {
        let stack = context.rules.stack(&stack.id)?;
        if let Some(advice) =
            stack.container_advice.as_ref().filter(|_| context.runtime().is_some_and(Runtime::uses_dockerfile))
        {
            return Some(Fix::advice(advice));
        }
        let is_installed = context.known_drivers().any(|(_, other)| other.id == stack.id);
        let mut fix = if is_installed {
            Fix::advice(format!("{} is installed already.", stack.name))
        } else {
            context.installer.stack(stack)?
        };
        fix.description.extend(
            chip.rule
                .variant
                .iter()
                .filter(|_| stack.variant_pattern.is_some() && fix.steps.is_empty())
                .map(|variant| format!(" This chip needs a build with {variant} in its name.")),
        );
        fix.steps.extend(switch::enabling_step(stack, chip));
        Some(fix)
    };
    let mut fixes: Vec<Fix> =
        candidates(context, chip).into_iter().filter(|stack| chip.can_run(stack)).filter_map(fix).collect();
    match chip.kernel_driver() {
        Some(_) => fixes.sort_by_key(|fix| !fix.automatic),
        // Until a kernel driver is bound, only the vendor's own stack is more than a guess.
        None => fixes.iter_mut().skip(1).for_each(|fix| fix.automatic = false),
    }
    fixes
}

fn without_driver(context: &Context, chip: &Chip, has_cpu: bool) -> Vec<Finding> {
    let candidates = candidates(context, chip);
    let mut fitting = candidates.iter().filter(|stack| chip.can_run(stack));
    let is_packaged = |stack: &&&Stack| {
        chip.kernel_driver().is_some() && context.installer.stack(stack).is_some_and(|fix| fix.automatic)
    };
    let Some(stack) = fitting.clone().find(is_packaged).or(fitting.next()).or(candidates.first()) else {
        return Vec::new();
    };
    let severity = if has_cpu { Severity::Warning } else { Severity::Error };
    let gpu = &chip.rule.name;
    let mut finding = match has_cpu {
        true => CPU_ONLY.finding(gpu, format!("only the CPU is used: no OpenCL driver is installed for the {gpu}")),
        false => GPU_WITHOUT_DRIVER
            .finding(gpu, format!("no OpenCL driver is installed for the {gpu}"))
            .symptom(NO_PLATFORMS),
    };
    finding = finding.evidence(
        chip.source,
        chip.kernel_driver().map_or(gpu.clone(), |driver| format!("{gpu}, kernel driver {driver}")),
    );
    finding = chip
        .rule
        .remark
        .iter()
        .fold(finding, |finding, remark| finding.evidence("rules", remark))
        .fixes(driver_fixes(context, chip));
    if finding.fixes.is_empty() {
        finding = finding.fixes(context.installer.stack(stack).map(|fix| fix.manual_unless(false)));
    }
    // What would stop the driver next is said now.
    let next = kernel_driver::fault(context, stack).into_iter().chain(device::findings(context, stack));
    std::iter::once(finding).chain(next).map(|finding| finding.severity(severity)).collect()
}

fn no_driver(context: &Context) -> Finding {
    let (facts, directory) = (context.facts, context.reader.directory());
    let state = if facts.software.registry.default_miss == Some(Miss::Absent) {
        "does not exist"
    } else {
        "holds no .icd file that names one"
    };
    let knows_no_gpu = context.judges_hardware() && facts.hardware.visible;
    let mut finding = NO_DRIVER
        .finding(directory, format!("no OpenCL driver is installed: {directory} {state}"))
        .symptom(NO_PLATFORMS);
    let of_vendor = context.installer.stacks.first().and_then(|stack| context.installer.stack(stack));
    if facts.is_android() {
        return finding.fix(Fix::advice(super::android::NO_VENDOR_DRIVER));
    } else if !knows_no_gpu && of_vendor.is_none() {
        finding = finding
            .fix(Fix::advice("Install the driver for the board's GPU. Run cldoctor on the board to have it named."));
    }
    let is_only_way = knows_no_gpu && of_vendor.is_none() && facts.hardware.devices.is_empty();
    finding = finding.evidence(
        "hardware",
        if knows_no_gpu { "no GPU that cldoctor knows is visible" } else { "not visible from here" },
    );
    finding.fixes(of_vendor).fixes(context.installer.cpu_driver().map(|fix| fix.manual_unless(is_only_way)))
}

pub fn check(context: &Context, usability: &Usability, drafts: &[Draft]) -> Vec<Draft> {
    let has_finding = |kind: &Kind| drafts.iter().any(|draft| draft.finding.kind == kind);
    let software = &context.facts.software;
    let is_unread = |file: &IcdFile| matches!(&file.content, Content::Unusable(miss) if miss.hides_content());
    let is_blind = software.registry.is_out_of_sight() || software.registry.files.iter().any(is_unread);
    if is_blind || has_finding(&loader::PROGRAM_UNSUITED) {
        return Vec::new();
    }
    if let Some(finding) = no_opencl(context) {
        let has_cpu_driver = context.known_drivers().any(|(_, stack)| stack.can_use_cpu());
        let finding = match has_cpu_driver || usability.any_device {
            true => finding.severity(Severity::Note),
            false => finding.fixes(context.installer.cpu_driver().map(|fix| fix.manual_unless(false))),
        };
        return Vec::from_iter((!has_finding(&NO_OPENCL_HARDWARE)).then(|| finding.into()));
    }
    let is_meant_for = |chip: &Chip| {
        context.drivers.iter().any(|installed| match installed.stack {
            Some(stack) => chip.accepts(stack) || stack.android,
            None => !usability.is_sound[installed.index] && installed.driver.file().is_some(),
        })
    };
    let waiting = context.chips.iter().filter(|chip| !usability.serves(context, chip) && !is_meant_for(chip));
    // With another GPU at work, one that has no driver is the owner's choice.
    let has_gpu = context.chips.iter().any(|chip| usability.serves(context, chip));
    let mut findings: Vec<Finding> =
        waiting.filter(|_| !has_gpu).flat_map(|chip| without_driver(context, chip, usability.any_device)).collect();
    if findings.is_empty()
        && context.drivers.is_empty()
        && !usability.any_device
        && !(context.facts.is_android() && has_finding(&loader::LOADER_MISSING))
    {
        findings.push(no_driver(context));
    }
    findings.into_iter().map(Draft::from).collect()
}
