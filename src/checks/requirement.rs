//! `--require`: a device that must work.

use anyhow::{Result, bail};

use super::context::Context;
use crate::facts::ProbeFacts;
use crate::finding::{Finding, Kind, Severity, StageName};
use crate::probe::{Device, DeviceType, Ending, Failure, Platform};
use crate::text;

pub const UNMET: Kind = Kind {
    id: "requirement-unmet",
    stage: StageName::Kernel,
    title: "No working device meets --require",
    explanation: "--require takes gpu, cpu, or text that a device's or platform's name must contain, in any case. It needs \
        the probe: where none can run, cldoctor exits with status 2 rather than guess.",
};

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
            Self::Named(part) => [&device.info.name, &platform.name, &platform.vendor]
                .iter()
                .any(|name| name.to_lowercase().contains(&part.to_lowercase())),
        }
    }

    fn word(&self) -> &str {
        match self {
            Self::Type(DeviceType::Gpu) => "gpu",
            Self::Type(_) => "cpu",
            Self::Named(part) => part,
        }
    }
}

pub fn check(context: &Context, requirements: &[Requirement], findings: &[Finding]) -> Result<Vec<Finding>> {
    let is_busy = |failure: &Option<Failure>| {
        failure.as_ref().is_some_and(|failure| matches!(failure.ending, Ending::Busy { .. }))
    };
    let devices =
        || context.platforms().flat_map(|platform| platform.devices.iter().map(move |device| (platform, device)));
    let mut unmet = Vec::new();
    for requirement in requirements {
        let (word, matching) =
            (requirement.word(), devices().filter(|(platform, device)| requirement.matches(platform, device)));
        let matching: Vec<&Device> = matching.map(|(_, device)| device).collect();
        match &context.facts.probe {
            _ if matching.iter().any(|device| Context::is_sound(device)) => continue,
            ProbeFacts::NotAsked => {
                bail!("--require {word} cannot be checked without the probe; use --probe list or --probe kernel")
            }
            ProbeFacts::OtherSystem => {
                bail!("--require {word} cannot be checked: the probe runs only on the system that cldoctor runs on")
            }
            ProbeFacts::Impossible { reason } => bail!("--require {word} cannot be checked: {reason}"),
            ProbeFacts::Ran { probe, .. }
                if is_busy(&probe.failure) || matching.iter().any(|device| is_busy(&device.failure)) =>
            {
                bail!(
                    "--require {word} cannot be checked: a driver was still computing at the deadline; raise --timeout"
                )
            }
            _ => {}
        }
        let working: Vec<&str> = devices()
            .filter(|(_, device)| Context::is_sound(device))
            .map(|(_, device)| device.info.name.as_str())
            .collect();
        let finding = UNMET.finding(word, format!("--require {word} is not met by any working device"));
        let mut finding = finding.evidence(
            "probe",
            if working.is_empty() {
                "no device works".to_owned()
            } else {
                format!("found only {}", text::and_list(working))
            },
        );
        finding.caused_by = findings.iter().find(|cause| cause.severity == Severity::Error).map(|cause| cause.kind);
        unmet.push(finding);
    }
    Ok(unmet)
}
