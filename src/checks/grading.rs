//! From what a fault blocks to how serious it is. The same fault is an error on a board that needs
//! the driver, and a warning on one that has no such GPU and another driver that works.

use super::context::{Context, Installed};
use super::{hardware, limits, linking};
use crate::facts::driver::Origin;
use crate::facts::hardware::Chip;
use crate::finding::{Finding, Severity};
use crate::probe::{DeviceType, Ending, KernelResult};
use crate::rules::DeviceKind;

/// What a fault blocks. A number is a driver's index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    /// No program can use any device.
    Everything,
    /// The driver's own files are at fault.
    Files(usize),
    /// The loader never gets to the driver.
    Unreached(usize),
    /// The driver lacks what only the machine it runs on can give: a node, a module, a variable.
    Access(usize),
    /// Nothing; the finding's severity stands.
    Stated,
}

/// What the probe must have seen of a driver to overrule a prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The probe does not meet the same conditions.
    None,
    Platform,
    /// A device is listed: a GPU, or any.
    Listing {
        gpu: bool,
    },
    Device,
    Gpu,
    Kernel,
}

/// A finding whose severity is not settled yet. Grading can only lower the one that it has.
pub struct Draft {
    pub finding: Finding,
    pub impact: Impact,
    /// The driver that it is about.
    pub driver: Option<usize>,
    proof: Proof,
}

impl Impact {
    pub fn of(self, finding: Finding) -> Draft {
        let proof = match self {
            Self::Files(_) | Self::Unreached(_) => Proof::Platform,
            Self::Access(_) => Proof::Gpu,
            Self::Everything | Self::Stated => Proof::None,
        };
        Draft { finding, impact: self, driver: self.driver(), proof }
    }

    pub fn driver(self) -> Option<usize> {
        match self {
            Self::Files(index) | Self::Unreached(index) | Self::Access(index) => Some(index),
            Self::Everything | Self::Stated => None,
        }
    }
}

impl From<Finding> for Draft {
    fn from(finding: Finding) -> Self {
        Impact::Stated.of(finding)
    }
}

impl Draft {
    pub fn overruled_by(self, proof: Proof) -> Self {
        Self { proof, ..self }
    }

    /// Names the driver behind a fault that blocks more than itself.
    pub fn blaming(self, driver: usize) -> Self {
        Self { driver: Some(driver), ..self }
    }

    pub fn is_overruled(&self, context: &Context) -> bool {
        if !context.probe_is_faithful() {
            return false;
        }
        let Some(installed) = self.impact.driver().map(|index| context.drivers[index]) else {
            return self.proof != Proof::None && context.platforms().next().is_some();
        };
        let devices = context.devices_of(installed);
        let mut sound = devices.iter().filter(|device| Context::is_sound(device));
        match self.proof {
            Proof::None => false,
            Proof::Platform => context.platforms().any(|platform| context.owns(installed, platform)),
            Proof::Listing { gpu } => devices.iter().any(|device| !gpu || device.info.device_type != DeviceType::Cpu),
            // A CPU device of a driver that has both kinds says nothing about its GPU.
            Proof::Gpu
                if installed.stack.is_some_and(|stack| stack.device == DeviceKind::Gpu && stack.can_use_cpu()) =>
            {
                sound.any(|device| device.info.device_type != DeviceType::Cpu)
            }
            Proof::Device | Proof::Gpu => sound.next().is_some(),
            Proof::Kernel => sound.any(|device| device.kernel == KernelResult::Passed),
        }
    }

    /// Notes about hardware that cannot be seen block nothing.
    fn blocks(&self, context: &Context) -> Option<usize> {
        self.driver.filter(|_| context.judges_hardware() || !matches!(self.impact, Impact::Access(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hardware {
    /// A GPU that this driver is for is there, and no other driver serves it.
    Waiting,
    Unknown,
    Cpu,
    /// There is no such GPU, or another driver serves it.
    NotNeeded,
}

pub struct Usability {
    /// By driver: no fault stands in its way, whatever becomes of the loader.
    pub is_sound: Vec<bool>,
    pub any_device: bool,
    pub ran_a_kernel: bool,
}

impl Usability {
    pub fn of(context: &Context, drafts: &[Draft]) -> Self {
        let is_down = drafts.iter().any(|draft| draft.impact == Impact::Everything);
        let mut is_sound: Vec<bool> = context.drivers.iter().map(|installed| installed.driver.reached).collect();
        // The probe builds in a cache of its own, so its success does not lift every fault.
        let mut is_vetoed = vec![false; is_sound.len()];
        for (draft, index) in drafts.iter().filter_map(|draft| Some((draft, draft.blocks(context)?))) {
            is_sound[index] = false;
            is_vetoed[index] |= matches!(draft.impact, Impact::Files(_))
                && (draft.proof == Proof::None || !context.probe_is_faithful());
        }
        let counts = |platform: &&crate::probe::Platform| {
            !is_down
                && !context
                    .drivers
                    .iter()
                    .any(|installed| is_vetoed[installed.index] && context.owns(*installed, platform))
        };
        let devices: Vec<_> = context.platforms().filter(counts).flat_map(|platform| &platform.devices).collect();
        let is_unfinished = |failure: &Option<crate::probe::Failure>| {
            failure.as_ref().is_some_and(|failure| matches!(failure.ending, Ending::Busy { .. }))
        };
        let any_device =
            match context.probe().filter(|probe| context.judges_hardware() && !is_unfinished(&probe.failure)) {
                Some(_) => devices.iter().any(|device| Context::is_sound(device) || is_unfinished(&device.failure)),
                None => !is_down && is_sound.contains(&true),
            };
        Self { is_sound, any_device, ran_a_kernel: devices.iter().any(|device| device.kernel == KernelResult::Passed) }
    }

    /// A sound driver of an unknown vendor is given the benefit of the doubt.
    pub fn serves(&self, context: &Context, chip: &Chip) -> bool {
        let mut sound = context.drivers.iter().filter(|installed| self.is_sound[installed.index]);
        sound.any(|installed| match installed.stack {
            Some(stack) => chip.can_run(stack) || stack.android && stack.platforms.is_empty(),
            None => {
                context.probe().is_none()
                    || context.devices_of(*installed).iter().any(|device| device.info.device_type != DeviceType::Cpu)
            }
        })
    }

    fn hardware(&self, context: &Context, installed: Installed) -> Hardware {
        if !context.judges_hardware() {
            return Hardware::Unknown;
        } else if installed.stack.is_some_and(|stack| stack.device == DeviceKind::Cpu) {
            return Hardware::Cpu;
        }
        let suits = |chip: &&Chip| installed.stack.map_or(!chip.rule.stacks.is_empty(), |stack| chip.accepts(stack));
        let chips: Vec<&Chip> = context.chips.iter().filter(suits).collect();
        let has_node = installed.stack.is_some_and(|stack| {
            let mut required = stack.nodes.iter().filter(|rule| !rule.optional);
            required.next().is_some_and(|rule| {
                context
                    .facts
                    .nodes
                    .matching(stack, rule)
                    .iter()
                    .any(|node| node.file.is_ok() || node.in_kernel.is_some())
            })
        });
        let has_sound_twin = context.drivers.iter().any(|other| {
            self.is_sound[other.index] && other.stack.map(|stack| &stack.id) == installed.stack.map(|stack| &stack.id)
        });
        match () {
            () if chips.iter().any(|chip| !self.serves(context, chip))
                || chips.is_empty() && has_node && !has_sound_twin =>
            {
                Hardware::Waiting
            }
            () if !context.facts.hardware.visible => Hardware::Unknown,
            () => Hardware::NotNeeded,
        }
    }

    /// Settles each severity, and puts the findings that matter most first.
    pub fn grade(&self, context: &Context, drafts: Vec<Draft>) -> Vec<Finding> {
        let mut hardware: Vec<Hardware> =
            context.drivers.iter().map(|installed| self.hardware(context, *installed)).collect();
        for installed in context
            .drivers
            .iter()
            .filter(|installed| !self.any_device && installed.stack.is_some_and(|stack| stack.can_use_cpu()))
        {
            hardware[installed.index] = hardware[installed.index].min(Hardware::Cpu);
        }
        // With nothing usable, every fault is an error but those of drivers that could not help anyway,
        // and of those that merely lie on the disk while another was meant.
        let is_meant = |installed: &Installed| {
            installed.driver.origin != Origin::Unregistered && installed.driver.file().is_some()
        };
        let is_spare = |index: usize| {
            context.drivers[index].driver.origin == Origin::Unregistered && context.drivers.iter().any(is_meant)
        };
        let is_hopeful = |index: usize| hardware[index] != Hardware::NotNeeded && !is_spare(index);
        let has_hope = (0..hardware.len()).any(is_hopeful);
        let is_last_resort = |index: usize| !self.any_device && (is_hopeful(index) || !has_hope && !is_spare(index));
        let unreached: Vec<Impact> =
            drafts.iter().map(|draft| draft.impact).filter(|impact| matches!(impact, Impact::Unreached(_))).collect();
        let severity = |impact: Impact| match (impact, impact.driver().map(|index| hardware[index])) {
            (Impact::Access(_), _) if !context.judges_hardware() => Severity::Note,
            (Impact::Files(index) | Impact::Unreached(index) | Impact::Access(index), _) if is_last_resort(index) => {
                Severity::Error
            }
            (_, None | Some(Hardware::Waiting)) | (Impact::Files(_), Some(Hardware::Unknown)) => Severity::Error,
            (Impact::Files(_), _) | (Impact::Unreached(_), Some(Hardware::Unknown)) => Severity::Warning,
            _ => Severity::Note,
        };
        let mut graded: Vec<(Hardware, Finding)> = drafts
            .into_iter()
            .map(|Draft { mut finding, impact, .. }| {
                if self.any_device && finding.symptom.as_deref() == Some(linking::NO_PLATFORMS) {
                    finding = finding.symptom("a platform that is missing from the list");
                }
                // What is wrong inside a driver matters no more than that the loader does not reach it.
                let unreached = unreached.iter().copied().filter(|other| other.driver() == impact.driver());
                let severity = unreached.chain([impact]).map(severity).fold(finding.severity, Severity::max);
                (impact.driver().map_or(Hardware::Waiting, |index| hardware[index]), finding.severity(severity))
            })
            .collect();
        graded.sort_by_key(|(hardware, finding)| {
            (
                finding.kind != &hardware::NO_OPENCL_HARDWARE,
                finding.kind == &limits::NOT_CHECKED,
                *hardware,
                finding.kind.stage,
            )
        });
        // One cause can block several drivers. It is said once, as seriously as it is for any of them.
        let mut findings: Vec<Finding> = Vec::new();
        let mut positions = std::collections::HashMap::new();
        for (_, finding) in graded {
            match *positions
                .entry((finding.kind.id, finding.subject.clone(), finding.summary.clone()))
                .or_insert(findings.len())
            {
                new if new == findings.len() => findings.push(finding),
                known => findings[known].severity = findings[known].severity.min(finding.severity),
            }
        }
        findings
    }
}
