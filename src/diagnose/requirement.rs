//! `--require`: a device that must work. Only the probe can show that, so without it the run fails rather than guess.

use anyhow::{Result, bail};

use crate::catalog::{causes, hardware, probe};
use crate::checks::Context;
use crate::facts::ProbeFacts;
use crate::finding::{Finding, Severity};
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
        ProbeFacts::OtherSystem => ": the probe runs only on the system that cldoctor runs on",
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
            causes::file_beneath(&mut finding, findings);
            unmet.push(finding);
        }
    }
    if unmet.iter().any(|finding| finding.caused_by.is_none()) {
        for finding in findings.iter_mut().filter(|finding| finding.severity == Severity::Warning) {
            finding.blocks_requirement = finding.blocks.is_some() || finding.kind == &hardware::CPU_ONLY;
        }
    }
    findings.extend(unmet);
    Ok(())
}
