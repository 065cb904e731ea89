//! Findings that lead from the chip to the driver: a chip without OpenCL, a GPU without its driver,
//! no driver at all.

use crate::advice::Advisor;
use crate::facts::hardware::Chip;
use crate::finding::{Fault, Fix, Kind, Place, Severity, Source, StageName, Step, Symptom};
use crate::rules::{Gpu, Soc, Stack};
use crate::text;

pub const NO_OPENCL_HARDWARE: Kind = Kind {
    id: "no-opencl-hardware",
    stage: StageName::Hardware,
    title: "This chip has no OpenCL",
    explanation: "Some GPUs cannot run OpenCL, or their maker has no OpenCL driver for them. \
        Examples are the i.MX 8M Mini, Mali-400 and Jetson Nano. No package changes that.",
    example: "the Vivante GPU of the i.MX 8M Mini has no OpenCL",
    usual_fix: "Use another chip, or run OpenCL on the CPU with PoCL. On Debian:\n\
        apt-get install pocl-opencl-icd",
};

/// A board on which nothing runs OpenCL.
pub struct Board<'b> {
    pub soc: Option<&'b Soc>,
    pub gpus: Vec<&'b Gpu>,
    /// Where the SoC, or else the GPU, was read.
    pub source: &'b str,
}

/// Nothing for a board of which neither the SoC nor a GPU is known.
pub fn no_opencl(advisor: &Advisor, board: &Board, has_cpu_driver: bool) -> Option<Fault> {
    let (subject, summary) = match (board.gpus.first(), board.soc) {
        (Some(gpu), Some(soc)) => (
            &soc.name,
            format!("the {} of the {} has no OpenCL", gpu.name, soc.name),
        ),
        (Some(gpu), None) => (&gpu.name, format!("the {} has no OpenCL", gpu.name)),
        (None, Some(soc)) => (
            &soc.name,
            format!("the {} has no GPU, and so no OpenCL on one", soc.name),
        ),
        (None, None) => return None,
    };
    let cpu_driver = if has_cpu_driver {
        None
    } else {
        advisor.install_cpu_driver().map(Fix::into_manual)
    };
    let fault = NO_OPENCL_HARDWARE
        .about_name(subject, summary)
        .evidence(Source::at(board.source), subject);
    Some(
        fault
            .statements(Source::Rules, board.gpus.iter().flat_map(|gpu| &gpu.remark))
            .fixes(cpu_driver),
    )
}

pub const CONTAINER_HOST: Kind = Kind {
    id: "container-host",
    stage: StageName::Loader,
    title: "This system keeps OpenCL in its containers",
    explanation: "Torizon OS has only the GPU's kernel driver. The loader and the driver's \
        libraries come in a container image. So on the host, cldoctor checks only the kernel \
        driver, its firmware and the device node.",
    example: "this system has no OpenCL of its own, by design: the libraries belong in a container",
    usual_fix: "Nothing is wrong. Check the container that runs your program:\n\
        cldoctor --container NAME",
};

/// `base_image` has the vendor's packages for this GPU.
pub fn container_host(base_image: Option<&str>) -> Fault {
    let build = base_image.map_or(String::new(), |image| {
        format!(" Build your image FROM {image}.")
    });
    let how =
        format!("Check a container that exists, or start one with the flags for the GPU.{build}");
    let commands = [
        "cldoctor --container NAME",
        "docker run $(cldoctor passthrough) IMAGE",
    ];
    CONTAINER_HOST
        .about_name(
            "containers",
            "this system has no OpenCL of its own, by design: the libraries belong in a container",
        )
        .at_most(Severity::Note)
        .fix(Fix::manual(
            how,
            commands.map(|command| Step::command(Place::Host, command)),
        ))
}

pub const GPU_WITHOUT_DRIVER: Kind = Kind {
    id: "gpu-without-driver",
    stage: StageName::Driver,
    title: "There is a GPU, but no OpenCL driver for it",
    explanation: "The loader and the headers are not a driver. The right driver depends on the \
        GPU, and on the kernel driver that is bound to it.",
    example: "no OpenCL driver is installed for the Vivante GPU",
    usual_fix: "Install the OpenCL driver for the GPU. cldoctor names the packages if it knows \
        them for this distribution.",
};

pub const CPU_ONLY: Kind = Kind {
    id: "cpu-only",
    stage: StageName::Driver,
    title: "Only the CPU is used, although there is a GPU",
    explanation: "OpenCL works, but only through a CPU driver such as PoCL. That is usually much \
        slower. The GPU's own driver is not installed. `--require gpu` makes this an error.",
    example: "only the CPU is used: no OpenCL driver is installed for the Mali-G610",
    usual_fix: "Install the OpenCL driver for the GPU.",
};

pub fn without_driver(advisor: &Advisor, chip: &Chip, stack: &Stack, cpu_works: bool) -> Fault {
    let gpu = &chip.rule.name;
    let summary = format!("no OpenCL driver is installed for the {gpu}");
    let fault = if cpu_works {
        CPU_ONLY.about_name(gpu, format!("only the CPU is used: {summary}"))
    } else {
        GPU_WITHOUT_DRIVER
            .about_name(gpu, summary)
            .symptom(Symptom::NoPlatforms)
    };
    let seen = chip.kernel_driver().map_or(gpu.clone(), |driver| {
        format!("{gpu}, kernel driver {driver}")
    });
    let mut fixes = advisor.driver_fixes(chip);
    if fixes.is_empty() {
        fixes.extend(advisor.install_stack(stack).map(Fix::into_manual));
    }
    fault
        .evidence(Source::at(chip.source), seen)
        .statements(Source::Rules, &chip.rule.remark)
        .fixes(fixes)
}

pub const NO_DRIVER: Kind = Kind {
    id: "no-driver",
    stage: StageName::Driver,
    title: "No OpenCL driver is installed",
    explanation: "The vendor directory is missing or empty, and no driver was found on the disk. \
        cldoctor sees no GPU that it knows.",
    example: "no OpenCL driver is installed: /etc/OpenCL/vendors does not exist",
    usual_fix: "Install the GPU vendor's driver. PoCL runs OpenCL on any CPU. On Debian:\n\
        apt-get install pocl-opencl-icd",
};

pub fn no_driver(advisor: &Advisor, directory_exists: bool) -> Fault {
    let directory = advisor.vendor_directory;
    let state = if directory_exists {
        "holds no .icd file that names one"
    } else {
        "does not exist"
    };
    let verb = if advisor.is_from_paste() {
        "registered"
    } else {
        "installed"
    };
    let summary = format!("no OpenCL driver is {verb}: {directory} {state}");
    let mut fault = NO_DRIVER
        .about_file(directory, summary)
        .symptom(Symptom::NoPlatforms);
    if let Some(fix) = advisor.no_vendor_driver() {
        return fault.fix(fix);
    }
    let hardware = advisor
        .facts
        .filter(|facts| facts.judges_hardware() && facts.hardware.visible)
        .map(|facts| &facts.hardware);
    let of_vendor = advisor
        .stacks
        .first()
        .and_then(|stack| advisor.install_stack(stack));
    if hardware.is_none() && of_vendor.is_none() {
        fault = fault.advice(
            "Install the driver for the board's GPU. Run cldoctor on the board. It shows the name.",
        );
    }
    let is_only_way =
        of_vendor.is_none() && hardware.is_some_and(|hardware| hardware.devices.is_empty());
    let cpu_driver = advisor
        .install_cpu_driver()
        .map(|fix| fix.manual_unless(is_only_way));
    let seen = if hardware.is_some() {
        "no GPU that cldoctor knows is visible"
    } else {
        "not visible from here"
    };
    fault
        .evidence(Source::Label("hardware"), seen)
        .fixes(of_vendor)
        .fixes(cpu_driver)
}

pub const NOT_SERVED: Kind = Kind {
    id: "gpu-not-served",
    stage: StageName::Driver,
    title: "No installed driver serves this GPU",
    explanation: "Mesa's package has drivers for many GPUs, but not for all of each vendor. Here \
        they load, are enabled and may open the device node, and still offer no device. The GPU \
        is too old for them, or newer than their release.",
    example: "no installed OpenCL driver serves the Adreno 2xx or 3xx",
    usual_fix: "For a new GPU, install a newer Mesa. For an old one, use the vendor's driver or \
        the CPU.",
};

/// `stacks` are the installed ones that are for such GPUs.
pub fn not_served(advisor: &Advisor, chip: &Chip, stacks: &[&Stack]) -> Fault {
    let gpu = &chip.rule.name;
    let summary = format!("no installed OpenCL driver serves the {gpu}");
    let names = text::and_list(stacks.iter().map(|stack| &stack.name));
    let statement = format!("no device came from {names}, even when enabled; nothing was refused");
    let mut fixes = vec![Fix::advice(format!(
        "If the GPU is newer than {names}, install a newer release. An old GPU may have no OpenCL."
    ))];
    for other in advisor.stacks_for(chip) {
        if stacks.iter().all(|stack| stack.id != other.id) && chip.can_run(other) {
            fixes.extend(advisor.install_stack(other));
        }
    }
    fixes.extend(advisor.install_cpu_driver());
    NOT_SERVED
        .about_name(gpu, summary)
        .likely()
        .evidence(Source::Probe, statement)
        .statements(Source::Rules, &chip.rule.remark)
        .symptom(Symptom::NoDevices)
        .fixes(fixes.into_iter().map(Fix::into_manual))
}
