//! How far each driver got in a probe, so that two runs can be compared.

use std::collections::BTreeMap;

use crate::facts::Software;
use crate::facts::driver::Driver;
use crate::facts::investigation::Reach;
use crate::probe::{Device, KernelResult, Probe, Refusal};
use crate::rules::{Rules, Stack};

/// The calls that a device can fail in, in the probe's order. Any other comes before or between
/// them.
const MILESTONES: [&str; 4] = [
    "clBuildProgram",
    "clCreateKernel",
    "clEnqueueNDRangeKernel",
    "clEnqueueReadBuffer",
];

#[derive(Clone, Debug, Default)]
pub struct Score {
    pub reach: Reach,
    pub sound_devices: usize,
    milestone: usize,
    /// Every device is sound, and there is one.
    pub is_complete: bool,
    pub device: Option<String>,
}

/// By each driver's key.
pub type Scores = BTreeMap<String, Score>;

fn progress(device: &Device) -> (Reach, usize) {
    let call = match (&device.failure, &device.kernel) {
        (Some(failure), _) => &failure.call,
        (_, KernelResult::CallFailed { call, .. }) => call,
        (_, KernelResult::WrongResult { .. }) => return (Reach::Device, MILESTONES.len() + 1),
        (_, KernelResult::Passed) => return (Reach::Kernel, 0),
        _ => return (Reach::SoundDevice, 0),
    };
    (
        Reach::Device,
        MILESTONES
            .iter()
            .position(|known| known == call)
            .map_or(0, |index| index + 1),
    )
}

fn is_refused(refusal: &Option<Refusal>) -> bool {
    matches!(
        refusal,
        Some(Refusal::CannotLoad { .. } | Refusal::LacksFunction { .. })
    )
}

impl Score {
    fn of(driver: &Driver, probe: &Probe, stack: Option<&Stack>) -> Self {
        let platforms = probe
            .platforms
            .iter()
            .filter(|platform| driver.owns(platform, stack));
        let devices: Vec<&Device> = platforms
            .clone()
            .flat_map(|platform| &platform.devices)
            .collect();
        let trial = probe
            .trials
            .iter()
            .find(|trial| trial.driver == driver.probed_as());

        let best = devices
            .iter()
            .max_by_key(|device| (progress(device), !device.is_cpu()));
        let (reach, milestone) = match best {
            Some(device) => progress(device),
            None if platforms.count() > 0 => (Reach::Platform, 0),
            None if !driver.reached
                || is_refused(&probe.refusal)
                || trial.is_some_and(|trial| is_refused(&trial.refusal)) =>
            {
                (Reach::Nothing, 0)
            }
            None => (Reach::Loaded, 0),
        };
        let sound_devices = devices.iter().filter(|device| device.is_sound()).count();
        let is_complete = sound_devices == devices.len().max(1);
        Self {
            reach,
            sound_devices,
            milestone,
            is_complete,
            device: best.map(|device| device.info.name.clone()),
        }
    }

    pub fn is_beyond(&self, other: &Self) -> bool {
        (self.sound_devices, self.reach, self.milestone)
            > (other.sound_devices, other.reach, other.milestone)
    }
}

pub fn all(software: &Software, probe: &Probe, rules: &Rules, is_android: bool) -> Scores {
    let mut scores = Scores::new();
    for driver in &software.drivers {
        let score = Score::of(driver, probe, driver.stack(rules, is_android));
        scores.insert(driver.key().to_owned(), score);
    }
    scores
}
