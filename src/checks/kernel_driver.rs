//! The kernel's half of a driver: bound, the right one, with its firmware, and of a matching release.

use super::context::{Context, Installed};
use super::grading::{Draft, Impact};
use super::hardware;
use crate::facts::hardware::{Binding, Chip};
use crate::finding::{Finding, Fix, Kind, Place, Severity, StageName, Step};
use crate::rules::{Mismatch, Stack};
use crate::text::{self, shell_word};

pub const MISSING: Kind = Kind {
    id: "kernel-driver-missing",
    stage: StageName::Hardware,
    title: "The GPU's kernel driver is not loaded",
    explanation: "A driver's libraries talk to a kernel module, which must be built for the running kernel, loaded, and bound \
        to a GPU that the device tree enables. A container uses its host's kernel, so the cure is always on the host.",
};

pub const RIVAL: Kind = Kind {
    id: "rival-kernel-driver",
    stage: StageName::Hardware,
    title: "Another kernel driver holds the GPU",
    explanation: "A vendor's libraries work only with the vendor's kernel driver, and Mesa only with the open one: kbase \
        against panfrost and panthor, galcore against etnaviv. There are two ways out: change the libraries to fit the \
        kernel, or the kernel to fit the libraries.",
};

pub const FIRMWARE_MISSING: Kind = Kind {
    id: "firmware-missing",
    stage: StageName::Hardware,
    title: "The GPU's firmware is missing",
    explanation: "The kernel loads firmware from /lib/firmware on the host, never from a container. Some kernels have it \
        built in, so an absent file is reported only for drivers that cannot, or where the kernel's log says so.",
};

pub const VERSION_MISMATCH: Kind = Kind {
    id: "driver-version-mismatch",
    stage: StageName::Driver,
    title: "The kernel and user halves of the driver differ",
    explanation: "A container's libraries meet its host's kernel module, and an update may change only one of them. A \
        difference is fatal for NVIDIA, often for Vivante and PowerVR, and usually harmless for Mali.",
};

pub const WRONG_DRIVER: Kind = Kind {
    id: "wrong-driver-for-chip",
    stage: StageName::Driver,
    title: "The driver is built for another GPU",
    explanation: "Each build of libmali serves one GPU model, and refuses every other. Its file and package names say which.",
};

fn suited_chips<'c>(context: &'c Context, stack: &'c Stack) -> impl Iterator<Item = &'c Chip<'c, 'c>> {
    context.chips.iter().filter(|chip| chip.accepts(stack) && !stack.kernel_drivers.is_empty())
}

/// The chip whose kernel driver is absent or a rival, unless another chip can run the stack.
fn faulty_chip<'c>(context: &'c Context, stack: &'c Stack) -> Option<&'c Chip<'c, 'c>> {
    let is_faulty = |chip: &&Chip| !chip.can_run(stack) || matches!(chip.binding, Binding::Unbound | Binding::NoDevice);
    let has_device = stack
        .nodes
        .iter()
        .take(1)
        .flat_map(|rule| context.facts.nodes.matching(stack, rule))
        .any(|node| node.in_kernel.is_some());
    suited_chips(context, stack)
        .next()
        .filter(|_| suited_chips(context, stack).all(|chip| is_faulty(&chip)) && !has_device)
}

pub fn is_at_fault(context: &Context, stack: &Stack) -> bool {
    faulty_chip(context, stack).is_some()
}

pub fn load(context: &Context, stack: &Stack) -> Fix {
    let state = |name: &str| context.facts.hardware.modules.get(name).cloned().unwrap_or_default();
    let module = stack.modules.iter().find(|name| state(name).installed == Some(true)).or(stack.modules.first());
    let Some((name, state)) = module.map(|name| (name, state(name))) else {
        return Fix::advice(format!(
            "Enable the GPU's kernel driver ({}) and its node in the device tree.",
            stack.kernel_drivers.iter().map(|name| &**name).collect::<Vec<_>>().join(", ")
        ));
    };
    match state.installed {
        _ if state.loaded => Fix::advice(format!(
            "The module {name} is loaded, but has not taken the GPU. Its lines in dmesg say why; check the GPU's node in the device tree."
        )),
        Some(false) => Fix::advice(format!(
            "The running kernel has no module {name}. Install the one built for this kernel, or boot the board vendor's kernel."
        )),
        _ => {
            let blacklist = state.blacklisted_in.map_or(String::new(), |file| format!(" It is blacklisted in {file}."));
            let steps = [
                format!("modprobe {}", shell_word(name)),
                format!("echo {0} > /etc/modules-load.d/{0}.conf", shell_word(name)),
            ];
            Fix::manual(
                format!("Load the kernel module, now and at each boot.{blacklist}"),
                steps.map(|command| Step::new(context.kernel_place(), command)),
            )
        }
    }
}

/// The finding for a stack whose kernel driver does not hold the chip.
pub fn fault(context: &Context, stack: &Stack) -> Option<Finding> {
    let chip = faulty_chip(context, stack)?;
    let (gpu, wanted) = (&chip.rule.name, stack.modules.first().or(stack.kernel_drivers.first())?);
    let needs = if stack.modules.is_empty() { "the open one".to_owned() } else { wanted.to_string() };
    Some(match chip.binding {
        Binding::Bound(rival) => {
            let finding = RIVAL.finding(
                rival,
                format!("the kernel driver {rival} holds the {gpu}, but the {} driver needs {needs}", stack.name),
            );
            let keep_kernel = hardware::driver_fixes(context, chip).into_iter().map(|fix| {
                fix.introduced_by(&format!("Keep {rival}, and use the driver that goes with it.")).manual_unless(false)
            });
            let advice = stack
                .binding_advice
                .clone()
                .unwrap_or_else(|| format!("Blacklist {rival}, load {wanted}, and reboot."));
            let keep_libraries = Fix::manual(
                format!("Keep the {} driver, and change the kernel's.", stack.name),
                [Step::words(context.kernel_place(), advice)],
            );
            let mut fixes: Vec<Fix> = keep_kernel.chain([keep_libraries]).collect();
            if fixes.len() == 1 {
                fixes.extend(context.installer.cpu_driver().map(|cpu| {
                    cpu.introduced_by(&format!("Keep {rival}, which no OpenCL driver supports.")).manual_unless(false)
                }));
            }
            finding.evidence(chip.source, format!("DRIVER={rival}")).fixes(fixes)
        }
        Binding::NoDevice => MISSING
            .finding(gpu, format!("this SoC has a {gpu}, but the kernel has no device for it"))
            .likely()
            .evidence("/sys/bus/platform/devices", "lists no GPU")
            .fix(Fix::advice(
                "Enable the GPU's node in the device tree. Some variants of a SoC have the GPU fused off.",
            )),
        _ => MISSING
            .finding(gpu, format!("no kernel driver is bound to the {gpu}; the {} driver needs {needs}", stack.name))
            .evidence(chip.source, "has no driver")
            .fix(load(context, stack)),
    })
}

fn binding(context: &Context, installed: Installed, stack: &Stack) -> Option<Draft> {
    let finding = fault(context, stack)?;
    // Where another installed driver fits the kernel, this one is only a bystander.
    let fits =
        |chip: &Chip| context.known_drivers().any(|(_, other)| chip.kernel_driver().is_some() && chip.can_run(other));
    let severity = match faulty_chip(context, stack).is_some_and(fits) {
        true if stack.modules.is_empty() => Severity::Note,
        true => Severity::Warning,
        false => Severity::Error,
    };
    Some(Impact::Access(installed.index).of(finding.severity(severity)))
}

fn firmware(context: &Context, stack: &Stack) -> Option<Finding> {
    // A container's /lib/firmware is not the one that the kernel reads.
    let chips = suited_chips(context, stack).filter(|_| context.kernel_place() == Place::Target);
    let (chip, wanted) =
        chips.flat_map(|chip| chip.rule.firmware.iter().map(move |wanted| (chip, wanted))).find(|(chip, wanted)| {
            let is_for_driver = stack.uses_kernel_driver(&wanted.kernel_driver)
                && chip.kernel_driver().is_none_or(|driver| wanted.kernel_driver == *driver);
            is_for_driver && context.facts.hardware.firmware.get(&wanted.file) == Some(&false)
        })?;
    let file = format!("/lib/firmware/{}", wanted.file);
    let finding = FIRMWARE_MISSING.finding(
        &file,
        format!("the firmware that {} needs for the {}, {file}, is missing", wanted.kernel_driver, chip.rule.name),
    );
    Some(
        finding
            .likely()
            .evidence("/lib/firmware", "has no such file, plain or compressed")
            .fix(Fix::advice(format!("Install it, and reboot. {}", wanted.obtain))),
    )
}

fn versions(context: &Context, installed: Installed, stack: &Stack) -> Option<Draft> {
    let (rule, user) = (stack.version.as_ref()?, installed.driver.version.as_ref()?);
    let (kernel, source) = context.facts.hardware.kernel_versions.get(&*stack.id)?;
    let (ours, theirs) = (text::version_numbers(user), text::version_numbers(kernel));
    if ours == theirs || rule.by_build_number && ours.last() == theirs.last() {
        return None;
    }
    let place = if context.kernel_place() == Place::Host {
        "Use a container image whose libraries match the host's kernel module."
    } else {
        "Install both halves from one release; after an update, reboot."
    };
    let finding = VERSION_MISMATCH
        .finding(
            installed.subject(),
            format!("the {} libraries are version {user}, and the kernel's half is {kernel}", stack.name),
        )
        .evidence(source, kernel)
        .fix(Fix::advice(place));
    let works = context.devices_of(installed).into_iter().any(Context::is_sound);
    Some(match rule.mismatch {
        Mismatch::Fatal => Impact::Access(installed.index).of(finding),
        Mismatch::OftenFatal if !works => finding
            .severity(Severity::Warning)
            .likely()
            .evidence("rules", "these often fail together, and may do so silently")
            .into(),
        _ => finding.severity(Severity::Note).into(),
    })
}

fn wrong_variant(context: &Context, installed: Installed, stack: &Stack) -> Option<Finding> {
    let pattern = stack.variant_pattern.as_ref()?;
    let chip = context.chips.iter().find(|chip| chip.accepts(stack))?;
    let wanted = chip.rule.variant.as_deref()?;
    let packages = context.facts.packages.keys().filter(|name| text::glob_matches(pattern, name));
    let names: Vec<&String> = if installed.driver.variant_names.is_empty() {
        packages.collect()
    } else {
        installed.driver.variant_names.iter().collect()
    };
    let says = |name: &str, variant: &str| name.split(['-', '_', '.']).any(|word| word == variant);
    let built_for = |name: &&'_ String| {
        context.rules.gpus.iter().find(|gpu| gpu.variant.as_deref().is_some_and(|variant| says(name, variant)))
    };
    let (name, other) = names
        .iter()
        .find_map(|name| Some((name, built_for(name)?)))
        .filter(|_| !names.iter().any(|name| says(name, wanted)))?;
    let finding = WRONG_DRIVER.finding(
        installed.subject(),
        format!("{} is built for the {}, but this chip has a {}", installed.title(), other.name, chip.rule.name),
    );
    let advice =
        format!("Replace it with the build that has {wanted} in its name. {}", stack.obtain.as_deref().unwrap_or(""));
    Some(finding.evidence("installed", name).evidence(chip.source, &chip.rule.name).fix(Fix::advice(advice.trim())))
}

pub fn check(context: &Context) -> Vec<Draft> {
    let mut drafts = Vec::new();
    for (installed, stack) in context.known_drivers() {
        let access = Impact::Access(installed.index);
        drafts.extend(firmware(context, stack).map(|finding| access.of(finding)));
        drafts.extend([binding(context, installed, stack), versions(context, installed, stack)].into_iter().flatten());
        drafts.extend(
            wrong_variant(context, installed, stack)
                .map(|finding| Impact::Files(installed.index).of(finding).overruled_by(super::grading::Proof::Kernel)),
        );
    }
    drafts
}
