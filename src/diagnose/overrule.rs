//! The probe's successes against the predictions: which predictions fall, and what can be counted on to work. The probe
//! counts only where it met the same conditions as the program.

use crate::checks::hardware::Usability;
use crate::checks::{Context, Draft, Impact, Proof};
use crate::probe::{Failure, KernelResult, Platform};

pub fn is_overruled(context: &Context, draft: &Draft) -> bool {
    if !context.probe_is_faithful() || draft.proof == Proof::None {
        return false;
    }
    let Some(id) = draft.impact.driver() else { return context.platforms().next().is_some() };
    let installed = context.driver(id);
    // A CPU device of a driver that has both kinds says nothing about its GPU.
    let has_both = installed.stack.is_some() && !installed.is_cpu_only() && !installed.is_gpu_only();
    let mut devices = context.devices_of(installed);
    match draft.proof {
        Proof::None | Proof::Platform => context.has_platform(installed),
        Proof::ListedDevice => devices.next().is_some(),
        Proof::ListedGpu => devices.any(|device| !device.is_cpu()),
        Proof::SoundGpu if has_both => devices.any(|device| device.is_sound() && !device.is_cpu()),
        Proof::SoundDevice | Proof::SoundGpu => devices.any(|device| device.is_sound()),
        Proof::AllSound => devices.all(|device| device.is_sound()) && context.devices_of(installed).next().is_some(),
        Proof::Kernel => devices.any(|device| device.is_sound() && device.kernel == KernelResult::Passed),
    }
}

pub fn usability(context: &Context, drafts: &[Draft]) -> Usability {
    let judges_hardware = context.facts.judges_hardware();
    let is_down = drafts.iter().any(|draft| draft.impact == Impact::Everything);
    let mut is_sound: Vec<bool> = context.drivers().map(|installed| installed.driver.reached).collect();
    // Drivers with a fault that the probe did not meet, so that its success does not count.
    let mut vetoed = Vec::new();
    for draft in drafts {
        // A note about hardware that cannot be seen blocks nothing.
        let (Some(id), true) = (draft.driver, judges_hardware || !matches!(draft.impact, Impact::Access(_))) else {
            continue;
        };
        is_sound[id.0] = false;
        if matches!(draft.impact, Impact::Files(_)) && (draft.proof == Proof::None || !context.probe_is_faithful()) {
            vetoed.push(context.driver(id));
        }
    }
    let counts = |platform: &&Platform| !is_down && !vetoed.iter().any(|installed| context.owns(*installed, platform));
    let devices: Vec<_> = context.platforms().filter(counts).flat_map(|platform| &platform.devices).collect();
    let is_busy = |failure: &Option<Failure>| failure.as_ref().is_some_and(Failure::is_busy);
    let any_device = match context.probe() {
        Some(probe) if judges_hardware && !is_busy(&probe.failure) => {
            devices.iter().any(|device| device.is_sound() || is_busy(&device.failure))
        }
        _ => !is_down && is_sound.contains(&true),
    };
    Usability { is_sound, any_device, ran_a_kernel: devices.iter().any(|device| device.kernel == KernelResult::Passed) }
}
