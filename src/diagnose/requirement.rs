//! `--require`: a device that must work. Only the probe can show that, so without it the run fails rather than guess.

use anyhow::{Result, bail};

use super::fallback;
use crate::catalog::probe;
use crate::checks::{Context, Installed};
use crate::facts::ProbeFacts;
use crate::finding::Finding;
use crate::probe::{Device, DeviceType, Failure, Platform};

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

    /// The position of the finding that says why no such device works.
    fn reason(&self, context: &Context, findings: &[Finding]) -> Option<usize> {
        let is_named = |installed: Installed| {
            let names = installed.stack.into_iter().flat_map(|stack| stack.platforms.iter().chain([&stack.name]));
            names.chain([&installed.driver.name]).any(|name| name.to_lowercase().contains(&self.word().to_lowercase()))
        };
        match self {
            Self::Type(DeviceType::Gpu) => fallback::reason_for_no_gpu(context, findings),
            Self::Type(_) => {
                fallback::reason(context, findings, &|it| it.stack.is_some_and(|stack| stack.can_use_cpu()))
            }
            Self::Named(_) => match fallback::reason(context, findings, &is_named) {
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

fn is_met(context: &Context, requirement: &Requirement) -> Result<bool> {
    let mut matching = Vec::new();
    for platform in context.platforms() {
        matching.extend(platform.devices.iter().filter(|device| requirement.matches(platform, device)));
    }
    let mut failures =
        matching.iter().map(|device| &device.failure).chain(context.probe().map(|it| &it.failure)).flatten();
    let reason = match &context.facts.probe {
        _ if matching.iter().any(|device| device.is_sound()) => return Ok(true),
        ProbeFacts::NotAsked => " without the probe; use --probe list or --probe kernel",
        ProbeFacts::OtherSystem => ": the probe runs only on the system that cldoctor runs on, or with --enter",
        ProbeFacts::Impossible { reason } => &format!(": {reason}"),
        _ if failures.any(Failure::is_busy) => ": a driver had not finished at the deadline; raise --timeout",
        _ => return Ok(false),
    };
    bail!("--require {} cannot be checked{reason}", requirement.word())
}

pub fn check(context: &Context, requirements: &[Requirement], findings: &mut Vec<Finding>) -> Result<()> {
    let working: Vec<&str> = context.devices().filter(|device| device.is_sound()).map(|it| &*it.info.name).collect();
    let mut unmet = Vec::new();
    for requirement in requirements {
        if !is_met(context, requirement)? {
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
