//! `--require`: a device that must work, which only the probe can show. For what does not run yet, it is a driver that must
//! be there and be sound.

use anyhow::{Result, bail};

use super::fallback;
use crate::catalog::probe;
use crate::checks::hardware::Usability;
use crate::checks::{Context, Installed};
use crate::facts::ProbeFacts;
use crate::finding::Finding;
use crate::probe::{Device, DeviceType, Failure, KernelResult, Platform};

#[derive(Clone, Debug)]
pub enum Requirement {
    Type(DeviceType),
    Named(String),
}

impl std::str::FromStr for Requirement {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word.to_lowercase().as_str() {
            "" => Err("give gpu, cpu, or part of a device's name"),
            "gpu" => Ok(Self::Type(DeviceType::Gpu)),
            "cpu" => Ok(Self::Type(DeviceType::Cpu)),
            _ => Ok(Self::Named(word.to_owned())),
        }
    }
}

impl Requirement {
    fn matches(&self, platform: &Platform, device: &Device) -> bool {
        match self {
            Self::Type(wanted) => device.info.device_type == *wanted,
            Self::Named(part) => {
                let names = [&device.info.name, &platform.name, &platform.vendor];
                names.iter().any(|name| name.to_lowercase().contains(&part.to_lowercase()))
            }
        }
    }

    /// Whether a driver could offer such a device. One that no rule knows is taken for a GPU's.
    fn is_for(&self, installed: Installed) -> bool {
        let names = installed.stack.into_iter().flat_map(|stack| stack.platforms.iter().chain([&stack.name]));
        let ids = installed.stack.map(|stack| stack.id.to_string());
        match self {
            Self::Type(DeviceType::Gpu) => !installed.is_cpu_only(),
            Self::Type(_) => installed.stack.is_some_and(|stack| stack.can_use_cpu()),
            Self::Named(part) => {
                let mut names = names.chain([&installed.driver.name]).cloned().chain(ids);
                names.any(|name| name.to_lowercase().contains(&part.to_lowercase()))
            }
        }
    }

    /// The position of the finding that says why no such device works.
    fn reason(&self, context: &Context, findings: &[Finding]) -> Option<usize> {
        let is_wanted = |installed: Installed| self.is_for(installed);
        match self {
            Self::Type(DeviceType::Gpu) => fallback::reason_for_no_gpu(context, findings),
            Self::Type(_) => fallback::reason(context, findings, &is_wanted),
            Self::Named(_) => match fallback::reason(context, findings, &is_wanted) {
                None if context.has_only_cpu() => fallback::reason_for_no_gpu(context, findings),
                reason => reason,
            },
        }
    }

    pub fn word(&self) -> &str {
        match self {
            Self::Type(DeviceType::Gpu) => "gpu",
            Self::Type(_) => "cpu",
            Self::Named(part) => part,
        }
    }
}

fn is_installed(context: &Context, usability: &Usability, requirement: &Requirement) -> bool {
    let fits_board = |installed: Installed| {
        let needs_gpu = matches!(requirement, Requirement::Type(DeviceType::Gpu)) || installed.is_gpu_only();
        !needs_gpu
            || !context.facts.judges_hardware()
            || installed.stack.is_none_or(|stack| context.has_chip_for(stack))
    };
    let mut sound =
        context.drivers().filter(|installed| usability.is_sound[installed.id.0] && installed.driver.closure.loads());
    usability.any_device && sound.any(|installed| requirement.is_for(installed) && fits_board(installed))
}

/// The test program has run on it. `--probe list` asks only that it is listed, and could build a kernel.
fn is_proven(context: &Context, device: &Device) -> bool {
    let is_only_listing = context.probe().is_some_and(|probe| !probe.ran_kernels);
    let enough = if is_only_listing { KernelResult::NotRun } else { KernelResult::Passed };
    device.is_sound() && [enough, KernelResult::Passed].contains(&device.kernel)
}

fn is_met(context: &Context, requirement: &Requirement) -> Result<bool> {
    let mut matching = Vec::new();
    for platform in context.platforms() {
        matching.extend(platform.devices.iter().filter(|device| requirement.matches(platform, device)));
    }
    let mut failures =
        matching.iter().map(|device| &device.failure).chain(context.probe().map(|it| &it.failure)).flatten();
    let reason = match &context.facts.probe {
        _ if matching.iter().any(|device| is_proven(context, device)) => return Ok(true),
        ProbeFacts::NotAsked => " without the test program; use --probe list or --probe kernel",
        ProbeFacts::OtherSystem => ": the test program runs only on the system that cldoctor runs on, or with --enter",
        ProbeFacts::Impossible { reason } => &format!(": {reason}"),
        _ if failures.any(Failure::is_busy) => ": a driver had not finished at the deadline; raise --timeout",
        _ => return Ok(false),
    };
    bail!("--require {} cannot be checked{reason}", requirement.word())
}

pub fn check(
    context: &Context,
    usability: &Usability,
    requirements: &[Requirement],
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let working: Vec<&str> =
        context.devices().filter(|device| is_proven(context, device)).map(|device| &*device.info.name).collect();
    let mut unmet = Vec::new();
    for requirement in requirements {
        let is_by_files = context.facts.is_yet_to_run();
        if is_by_files && !is_installed(context, usability, requirement) {
            let mut finding = probe::driver_required(requirement.word());
            let reason = requirement.reason(context, findings);
            fallback::blame(&mut finding, findings, reason);
            unmet.push(finding);
        } else if !is_by_files && !is_met(context, requirement)? {
            let mut finding = probe::requirement_unmet(requirement.word(), &working);
            // Where nothing works, the errors are the cause already.
            let reason = if working.is_empty() { None } else { requirement.reason(context, findings) };
            fallback::blame(&mut finding, findings, reason);
            unmet.push(finding);
        }
    }
    findings.extend(unmet);
    Ok(())
}
