//! Findings on the kernel's half of a driver: bound, the right one, with its firmware, and of a
//! matching release.

use crate::advice::{Advisor, DriverName};
use crate::facts::hardware::{Binding, Chip};
use crate::finding::{Fault, Fix, Kind, Source, StageName, Step};
use crate::rules::{Firmware, Gpu, Stack};

/// The kernel driver that a stack needs, in words.
fn needed(stack: &Stack) -> &str {
    stack
        .modules
        .first()
        .map_or("the open one", |module| module)
}

pub const DRIVER_MISSING: Kind = Kind {
    id: "kernel-driver-missing",
    stage: StageName::Hardware,
    title: "The GPU's kernel driver is not loaded",
    explanation: "A driver's libraries talk to a Linux kernel module. The module must be built \
        for the running kernel, and it must be loaded. The device tree must enable the GPU. A \
        container uses the kernel of its host, so the fix is always on the host.",
    example: "no kernel driver is bound to the Vivante GPU; the Vivante driver needs galcore",
    usual_fix: "Enable the GPU in the device tree, and load the module. For Vivante:\n\
        modprobe galcore",
};

pub enum Absence<'a> {
    /// Nothing holds this chip, which the stack needs.
    OnChip(&'a Chip<'a, 'a>, &'a Stack),
    /// The kernel of an image cannot serve the stack.
    NotInImage(&'a Stack),
    /// The kernel's log says that this driver failed.
    DidNotStart(&'a str),
}

pub fn driver_missing(advisor: &Advisor, absence: Absence) -> Fault {
    let is_unbooted = advisor.is_unbooted();
    match absence {
        Absence::OnChip(
            Chip {
                binding: Binding::Disabled,
                rule: Gpu { name: gpu, .. },
                source,
            },
            stack,
        ) => DRIVER_MISSING
            .about_name(gpu, format!("the device tree switches the {gpu} off"))
            .of_stack(stack)
            .likely_if(is_unbooted)
            .evidence(Source::at(source), "is disabled")
            .advice(format!(
                "Set status = \"okay\" for the node {source}, in the device tree or an overlay."
            )),
        Absence::OnChip(
            Chip {
                binding: Binding::NoDevice,
                rule: Gpu { name: gpu, .. },
                ..
            },
            stack,
        ) if is_unbooted => DRIVER_MISSING
            .about_name(
                gpu,
                format!(
                    "this SoC has a {gpu}, but the device tree has no node \
                    for it"
                ),
            )
            .of_stack(stack)
            .likely()
            .advice(
                "Use a device tree that has the GPU. Some variants of a SoC have it \
                    fused off.",
            ),
        Absence::OnChip(_, stack) if is_unbooted => {
            driver_missing(advisor, Absence::NotInImage(stack))
        }
        Absence::NotInImage(stack) => DRIVER_MISSING
            .about_name(
                &stack.name,
                format!(
                    "the {} driver needs the kernel driver {}, which this image lacks or does not load",
                    stack.name,
                    needed(stack)
                ),
            )
            .of_stack(stack)
            .fix(advisor.load_module(stack)),
        Absence::OnChip(
            Chip {
                binding: Binding::NoDevice,
                rule: Gpu { name: gpu, .. },
                ..
            },
            stack,
        ) => DRIVER_MISSING
            .about_name(
                gpu,
                format!("this SoC has a {gpu}, but the kernel has no device for it"),
            )
            .of_stack(stack)
            .likely()
            .evidence(Source::at("/sys/bus/platform/devices"), "lists no GPU")
            .advice(
                "Enable the GPU's node in the device tree. Some variants of a SoC have the \
                GPU fused off.",
            ),
        Absence::OnChip(
            Chip {
                rule: Gpu { name: gpu, .. },
                source,
                ..
            },
            stack,
        ) => {
            let summary = format!(
                "no kernel driver is bound to the {gpu}; the {} driver needs {}",
                stack.name,
                needed(stack)
            );
            let fault = DRIVER_MISSING.about_name(gpu, summary).of_stack(stack);
            fault
                .evidence(Source::at(source), "has no driver")
                .fix(advisor.load_module(stack))
        }
        Absence::DidNotStart(driver) => {
            let advice = "Use the module that was built for the running kernel, and check the \
                GPU's node in the device tree. The lines before this one in dmesg say more.";
            DRIVER_MISSING
                .about_name(driver, format!("the kernel driver {driver} did not start"))
                .advice(advice)
        }
    }
}

pub const RIVAL: Kind = Kind {
    id: "rival-kernel-driver",
    stage: StageName::Hardware,
    title: "The wrong kernel driver is bound to the GPU",
    explanation: "A vendor's libraries work only with the vendor's kernel driver. Mesa works \
        only with the open one. For Mali, the vendor's is kbase, and the open ones are panfrost \
        and panthor. For Vivante, they are galcore and etnaviv.",
    example: "the kernel driver panthor is bound to the Mali-G610, but the Mali driver needs \
        mali_kbase",
    usual_fix: "Install the libraries that fit the kernel driver. Or boot a Linux kernel that \
        has the driver for your libraries.",
};

pub fn rival(
    advisor: &Advisor,
    chip: &Chip,
    rival: &str,
    stack: &Stack,
    is_installed: bool,
) -> Fault {
    let gpu = &chip.rule.name;
    let name = &stack.name;
    let summary = format!(
        "the kernel driver {rival} is bound to the {gpu}, but the {name} driver needs {}",
        needed(stack)
    );
    let keep_kernel = format!("Keep {rival}, and use the driver that goes with it.");
    let mut fixes: Vec<Fix> = advisor
        .driver_fixes(chip)
        .into_iter()
        .map(|fix| fix.introduced_by(&keep_kernel))
        .collect();
    let wanted = stack
        .modules
        .first()
        .or(stack.kernel_drivers.first())
        .map_or("", |driver| driver);
    let how = stack
        .binding_advice
        .clone()
        .unwrap_or_else(|| format!("Blacklist {rival}, load {wanted}, and reboot."));
    let keep_libraries = if is_installed {
        format!("Keep the {name} driver, and change the kernel driver.")
    } else {
        format!("Change the kernel driver, so that the {name} driver can be used.")
    };
    fixes.push(Fix::manual(
        keep_libraries,
        [Step::words(advisor.kernel_place(), how)],
    ));
    if let 1 = fixes.len()
        && let Some(cpu_driver) = advisor.install_cpu_driver()
    {
        fixes.push(
            cpu_driver.introduced_by(&format!("Keep {rival}, which no OpenCL driver supports.")),
        );
    }
    let fault = RIVAL.about_name(rival, summary).of_stack(stack);
    fault
        .evidence(Source::at(chip.source), format!("DRIVER={rival}"))
        .fixes(fixes.into_iter().map(Fix::into_manual))
}

pub const FIRMWARE_MISSING: Kind = Kind {
    id: "firmware-missing",
    stage: StageName::Hardware,
    title: "The GPU's firmware is missing",
    explanation: "Linux loads firmware from /lib/firmware on the host, never from a container. \
        Some kernels have the firmware built in. So cldoctor reports a missing file only where \
        that is not possible, or where the kernel log says so.",
    example: "the firmware that pvrsrvkm needs for the PowerVR AXE-1-16M, \
        /lib/firmware/rgx.fw.33.15.11.3, is missing",
    usual_fix: "Copy the file to /lib/firmware on the host, and reboot.",
};

/// `name` is the file's path below the firmware directory.
pub fn firmware_missing(name: &str, rule: Option<&Firmware>, gpu: Option<&Gpu>) -> Fault {
    let file = format!("/lib/firmware/{name}");
    let what = match rule.zip(gpu) {
        Some((rule, gpu)) => format!(
            "the firmware that {} needs for the {}",
            rule.kernel_driver, gpu.name
        ),
        None => "the GPU's firmware".to_owned(),
    };
    FIRMWARE_MISSING
        .about_file(&file, format!("{what}, {file}, is missing"))
        .likely()
        .evidence(
            Source::at("/lib/firmware"),
            "has no such file, plain or compressed",
        )
        .fixes(rule.map(|rule| Fix::advice(format!("Install it, and reboot. {}", rule.obtain))))
}

pub fn with_stray_firmware(mut missing: Fault, copies: &[String]) -> Fault {
    let Some(copy) = copies.first() else {
        return missing;
    };
    let file = copy.trim_start_matches("/usr");
    let [directory, from, to] =
        [crate::path::parent(file), copy, file].map(crate::text::shell_word);
    let link = format!("mkdir -p {directory} && ln -s {from} {to}");
    missing.fixes.insert(
        0,
        Fix::command(
            "Link it to where the kernel looks, and reboot.",
            crate::finding::Place::Target,
            link,
        ),
    );
    missing.evidence(
        Source::at(copy),
        "is there, but the kernel does not read that place",
    )
}

pub const VERSION_MISMATCH: Kind = Kind {
    id: "driver-version-mismatch",
    stage: StageName::Driver,
    title: "The kernel module and the libraries have different versions",
    explanation: "A container's libraries use the kernel module of the host, and an update may \
        change only one of them. With NVIDIA, a difference always fails. With Vivante and \
        PowerVR, it often fails. With Mali, it usually works.",
    example: "the NVIDIA libraries are version 580.65.06, but the kernel module is 575.57.08",
    usual_fix: "Install the module and the libraries from one release, and reboot.",
};

pub struct Halves<'h> {
    pub libraries: &'h str,
    pub kernel: &'h str,
    /// Where the kernel's version was read.
    pub source: &'h str,
    /// Such a pair often fails, and this one has not been seen to work.
    pub is_suspect: bool,
}

pub fn version_mismatch(advisor: &Advisor, file: &str, stack: &Stack, halves: &Halves) -> Fault {
    let Halves {
        libraries, kernel, ..
    } = halves;
    let summary = format!(
        "the {} libraries are version {libraries}, but the kernel module is {kernel}",
        stack.name
    );
    let mut fault = VERSION_MISMATCH
        .about_file(file, summary)
        .evidence(Source::at(halves.source), kernel);
    if halves.is_suspect {
        fault = fault.likely().evidence(
            Source::Rules,
            "different versions often do not work together, and may print no error",
        );
    }
    if advisor.is_in_container() {
        return fault
            .advice("Use a container image whose libraries match the host's kernel module.");
    }
    fault.advice("Install the module and the libraries from one release. After an update, reboot.")
}

pub const WRONG_DRIVER: Kind = Kind {
    id: "wrong-driver-for-chip",
    stage: StageName::Driver,
    title: "The driver is built for another GPU",
    explanation: "A vendor's driver works only on that vendor's GPUs. Each build of libmali \
        works on one GPU model. Its file and package names say which.",
    example: "the Mali driver is built for the Mali-G52, but this chip has a Mali-G610",
    usual_fix: "Install the build for this GPU.",
};

/// `build` is the file or package whose name shows that it is for `other`.
pub fn wrong_driver(driver: DriverName, chip: &Chip, build: &str, other: &Gpu) -> Fault {
    let wanted = chip.rule.variant.as_deref().unwrap_or(&chip.rule.name);
    let obtain = driver
        .stack
        .and_then(|stack| stack.obtain.as_deref())
        .unwrap_or("");
    let summary = format!(
        "{driver} is built for the {}, but this chip has a {}",
        other.name, chip.rule.name
    );
    WRONG_DRIVER
        .about_file(driver.file(), summary)
        .evidence(Source::Label("installed"), build)
        .evidence(Source::at(chip.source), &chip.rule.name)
        .advice(format!("Replace it with the build that has {wanted} in its name. {obtain}").trim())
}

pub fn for_another_gpu(driver: DriverName, chip: &Chip) -> Fault {
    WRONG_DRIVER
        .about_file(
            driver.file(),
            format!(
                "{driver} is for another GPU: this board has a {}",
                chip.rule.name
            ),
        )
        .evidence(Source::at(chip.source), &chip.rule.name)
        .advice("Replace it with this GPU's own driver.")
}
