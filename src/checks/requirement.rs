//! `--require`: a device that must work, which only the probe can show. For what does not run yet,
//! it is a driver that must be there and be sound. Under `run`, the user's program must have launched
//! a kernel on it.

use anyhow::{Result, bail, ensure};

use super::hardware::Usability;
use super::{Context, Installed, listed};
use crate::catalog::{needs, probe};
use crate::facts::ProbeFacts;
use crate::facts::investigation::Reach;
use crate::facts::run::Run;
use crate::finding::{Basis, Demand, DriverId, Fault};
use crate::fit::Listed;
use crate::probe::{Device, DeviceInfo, DeviceType, Failure, KernelResult};
use crate::rules::Stack;

#[derive(Clone, Debug)]
pub enum Requirement {
    Type(DeviceType),
    Named(String),
    /// On a device that meets one of the other requirements, if there are any.
    Extension(String),
}

impl std::str::FromStr for Requirement {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.to_lowercase().as_str() {
            "" => Err("give gpu, cpu, an extension, or part of a device's name"),
            "gpu" => Ok(Self::Type(DeviceType::Gpu)),
            "cpu" => Ok(Self::Type(DeviceType::Cpu)),
            lower if lower.starts_with("cl_") => Ok(Self::Extension(word.to_owned())),
            _ => Ok(Self::Named(word.to_owned())),
        }
    }
}

fn has_part(name: &str, part: &str) -> bool {
    name.to_lowercase().contains(&part.to_lowercase())
}

/// Whether a vendor's name has the part, or the name of a chip that it serves here.
fn is_named(context: &Context, stack: &Stack, part: &str) -> bool {
    let chips = context
        .chips
        .iter()
        .filter(|chip| chip.accepts(stack))
        .map(|chip| &chip.rule.name);
    has_part(&stack.id, part)
        || stack
            .platforms
            .iter()
            .chain([&stack.name])
            .chain(chips)
            .any(|name| has_part(name, part))
}

/// The drivers that `is_wanted` picks, but for one of an unknown vendor that has shown itself to be
/// a CPU's.
fn candidates(context: &Context, is_wanted: impl Fn(Installed) -> bool) -> Vec<DriverId> {
    let mut ids = Vec::new();
    for installed in context.drivers() {
        let has_cpu = context
            .devices_of(installed)
            .any(|device| device.is_sound() && device.is_cpu());
        if is_wanted(installed) && (installed.stack.is_some() || !has_cpu) {
            ids.push(installed.id);
        }
    }
    ids
}

/// The demand for any GPU.
pub fn gpu(context: &Context) -> Demand {
    let drivers = candidates(context, |installed| {
        // A driver that only lies on the disk was never passed over, unless its GPU is here.
        let is_meant = !installed.is_unregistered();
        installed.stack.map_or(is_meant, |stack| {
            is_meant && !stack.can_use_cpu() || context.has_chip_for(stack)
        })
    });
    Demand {
        drivers,
        is_for_gpu: true,
        has_no_device: false,
    }
}

impl Requirement {
    /// `platform` has the platform's names.
    fn matches(&self, platform: &[&str], device: &DeviceInfo) -> bool {
        match self {
            Self::Type(wanted) => device.device_type == *wanted,
            Self::Named(part) => {
                has_part(&device.name, part) || platform.iter().any(|name| has_part(name, part))
            }
            Self::Extension(name) => device.has_extension(name) == Some(true),
        }
    }

    /// Whether a driver could offer such a device. One that no rule knows is taken for a GPU's.
    fn is_for(&self, context: &Context, installed: Installed) -> bool {
        match self {
            Self::Extension(_) => false,
            Self::Type(DeviceType::Gpu) => !installed.is_cpu_only(),
            Self::Type(_) => installed.stack.is_some_and(|stack| stack.can_use_cpu()),
            Self::Named(part) => {
                has_part(&installed.driver.name, part)
                    || installed
                        .stack
                        .is_some_and(|stack| is_named(context, stack, part))
            }
        }
    }

    /// Ties the fault of an unmet requirement to the drivers that could have met it.
    fn unmet(&self, context: &Context, mut fault: Fault, has_no_device: bool) -> Fault {
        let mut demand = match self {
            Self::Type(DeviceType::Gpu) => gpu(context),
            _ => Demand {
                drivers: candidates(context, |installed| self.is_for(context, installed)),
                ..Demand::default()
            },
        };
        demand.has_no_device = has_no_device;
        if let Self::Named(part) = self {
            let named = context
                .rules
                .stacks
                .iter()
                .filter(|stack| is_named(context, stack, part));
            fault.vendors = named.map(|stack| stack.id.to_string()).collect();
        }
        fault.based_on(Basis::Demand(demand))
    }

    pub fn word(&self) -> &str {
        match self {
            Self::Type(DeviceType::Gpu) => "gpu",
            Self::Type(_) => "cpu",
            Self::Named(word) | Self::Extension(word) => word,
        }
    }

    pub fn extension(&self) -> Option<&str> {
        match self {
            Self::Extension(name) => Some(name),
            _ => None,
        }
    }
}

fn fits_board(requirement: &Requirement, context: &Context, installed: Installed) -> bool {
    let needs_gpu =
        matches!(requirement, Requirement::Type(DeviceType::Gpu)) || installed.is_gpu_only();
    !needs_gpu
        || !context.facts.judges_hardware()
        || installed
            .stack
            .is_none_or(|stack| context.has_chip_for(stack))
}

fn is_installed(context: &Context, usability: &Usability, requirement: &Requirement) -> bool {
    let mut sound = context
        .drivers()
        .filter(|installed| usability.is_sound[installed.id.0] && context.will_load(*installed));
    usability.any_device
        && sound.any(|installed| {
            requirement.is_for(context, installed) && fits_board(requirement, context, installed)
        })
}

/// The test program has run on it. `--probe list` asks only that it is listed, and could build a
/// kernel.
fn is_proven(context: &Context, device: &Device) -> bool {
    let is_only_listing = context.probe().is_some_and(|probe| !probe.ran_kernels);
    let enough = if is_only_listing {
        KernelResult::NotRun
    } else {
        KernelResult::Passed
    };
    device.is_sound() && [enough, KernelResult::Passed].contains(&device.kernel)
}

fn is_met(context: &Context, requirement: &Requirement) -> Result<bool> {
    let mut matching = Vec::new();
    for platform in context.platforms() {
        matching.extend(platform.devices.iter().filter(|device| {
            requirement.matches(&[&platform.name, &platform.vendor], &device.info)
        }));
    }
    let mut failures = matching
        .iter()
        .map(|device| &device.failure)
        .chain(context.probe().map(|probe| &probe.failure))
        .flatten();
    let reason = if matching.iter().any(|device| is_proven(context, device)) {
        return Ok(true);
    } else {
        match &context.facts.probe {
            ProbeFacts::NotAsked => " without the test program; use --probe list or --probe kernel",
            ProbeFacts::OtherSystem => {
                ": the test program runs only on the system that cldoctor runs on, or with --enter"
            }
            ProbeFacts::Impossible { reason } => &format!(": {reason}"),
            _ => {
                if failures.any(Failure::is_busy) {
                    ": a driver had not finished at the deadline; raise --timeout"
                } else {
                    return Ok(false);
                }
            }
        }
    };
    bail!("--require {} cannot be checked{reason}", requirement.word())
}

/// Whether the program has launched a kernel on such a device. Nothing if that is not known.
fn is_used(context: &Context, run: &Run, requirement: &Requirement) -> Option<bool> {
    let mut is_known = run.saw_all_calls();
    for (device, _) in run.calls.as_ref()?.launches_by_device() {
        let Some(device) = device else {
            is_known = false;
            continue;
        };
        let mut platforms = context.platforms();
        let listed = platforms.find(|platform| platform.name == device.platform);
        let vendor = listed.map_or("", |platform| &platform.vendor);
        if requirement.matches(&[&device.platform, vendor], &device.info) {
            return Some(true);
        }
    }
    if is_known { Some(false) } else { None }
}

/// The fault of a program that did not use such a device. Nothing if no such device works, which
/// says more.
fn unused(context: &Context, run: &Run, requirement: &Requirement) -> Result<Option<Fault>> {
    let word = requirement.word();
    let works = is_met(context, requirement).ok();
    if works == Some(false) && run.is_about_opencl {
        return Ok(None);
    }
    if is_used(context, run, requirement).is_none() {
        bail!(
            "--require {word} cannot be checked: not all OpenCL calls of the program were \
            watched. Without a command, cldoctor checks that such a device works"
        );
    }
    let fault = probe::requirement_unused(word, run, works == Some(true));
    let fault = fault.stopping_program(Reach::Kernel);
    Ok(Some(fault.based_on(Basis::Demand(Demand::default()))))
}

/// The devices that an extension is asked of: those that the program used, or else those that work.
fn asked_devices(context: &Context, run: Option<&Run>, all: &[Requirement]) -> Vec<Listed> {
    let mut devices = listed::probed(context);
    let calls = run.and_then(|run| run.calls.as_ref());
    if let Some(calls) = calls.filter(|calls| calls.has_launched()) {
        let launches = calls.launches_by_device();
        let used = Vec::from_iter(launches.iter().filter_map(|(device, _)| *device));
        devices.retain(|device| used.iter().any(|used| used.info.name == device.info.name));
    }
    let kinds = Vec::from_iter(all.iter().filter(|other| other.extension().is_none()));
    devices.retain(|device| {
        let platform = [&*device.platform, &device.platform_vendor];
        kinds.is_empty()
            || kinds
                .iter()
                .any(|kind| kind.matches(&platform, &device.info))
    });
    devices
}

/// The fault of a device that would do, but for the extension. Fails if that cannot be checked.
fn lacking(
    context: &Context,
    run: Option<&Run>,
    all: &[Requirement],
    name: &str,
) -> Result<Option<Fault>> {
    ensure!(
        !context.facts.is_yet_to_run(),
        "--require {name} cannot be checked: only a running system shows a device's extensions"
    );
    let devices = asked_devices(context, run, all);
    ensure!(
        devices
            .iter()
            .all(|device| device.info.extensions.is_some()),
        "--require {name} cannot be checked: the device's extensions are not known"
    );
    let wanted = Vec::from_iter(all.iter().filter_map(Requirement::extension));
    let closest = devices.iter().min_by_key(|device| {
        let lacked = wanted
            .iter()
            .filter(|name| device.info.has_extension(name) != Some(true));
        (lacked.count(), device.is_cpu())
    });
    let Some(device) = closest.filter(|device| device.info.has_extension(name) != Some(true))
    else {
        return Ok(None);
    };
    let fault = needs::extension_unmet(&context.advisor, name, device, &wanted);
    Ok(Some(fault.based_on(Basis::Demand(Demand::default()))))
}

/// Fails if a requirement cannot be checked.
pub fn check(
    context: &Context,
    usability: &Usability,
    requirements: &[Requirement],
) -> Result<Vec<Fault>> {
    // A container's log shows no launch.
    let run = context.facts.run.as_ref();
    let run = run.filter(|_| !context.facts.target.is_guest());
    let working: Vec<&str> = context
        .devices()
        .filter(|device| is_proven(context, device))
        .map(|device| &*device.info.name)
        .collect();
    let mut faults = Vec::new();
    for requirement in requirements {
        let word = requirement.word();
        if let Some(name) = requirement.extension()
            && let Some(fault) = lacking(context, run, requirements, name)?
        {
            faults.push(fault);
        } else if let Some(run) = run {
            if is_used(context, run, requirement) == Some(true) {
                continue;
            }
            let none_works = probe::requirement_unmet(word, &working);
            let none_works = requirement.unmet(context, none_works, working.is_empty());
            faults.push(unused(context, run, requirement)?.unwrap_or(none_works));
        } else if context.facts.is_yet_to_run() {
            if !is_installed(context, usability, requirement) {
                faults.push(requirement.unmet(context, probe::driver_required(word), false));
            }
        } else if !is_met(context, requirement)? {
            faults.push(requirement.unmet(
                context,
                probe::requirement_unmet(word, &working),
                working.is_empty(),
            ));
        }
    }
    Ok(faults)
}
