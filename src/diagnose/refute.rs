//! Pass 2: drops the predictions that the probe has shown to be wrong, and says what can be counted
//! on to work. The probe counts only where it met the same conditions as the program.

use crate::catalog::probe::NO_DEVICES;
use crate::checks::hardware::Usability;
use crate::checks::{Context, Installed};
use crate::facts::investigation::Reach;
use crate::finding::{Disproof, Fault, Scope};
use crate::probe::{Device, Failure, KernelResult};

fn got_past(device: &Device, step: Reach) -> bool {
    match step {
        Reach::Kernel => device.is_sound() && device.kernel == KernelResult::Passed,
        Reach::SoundDevice => device.is_sound(),
        _ => true,
    }
}

pub fn is_refuted(context: &Context, fault: &Fault) -> bool {
    let Some(step) = fault.blocks else {
        return false;
    };
    if !context.probe_is_faithful() || fault.disproof == Disproof::Nothing {
        return false;
    }
    let Some(id) = fault.driver().filter(|_| !fault.stops_all()) else {
        return context.platforms().next().is_some();
    };
    let installed = context.driver(id);
    let devices: Vec<&Device> = context.devices_of(installed).collect();
    if fault.disproof == Disproof::AllDevices {
        return !devices.is_empty() && devices.iter().all(|device| device.is_sound());
    }
    if step <= Reach::Platform {
        return context.has_platform(installed);
    }
    let has_both_kinds =
        installed.stack.is_some() && !installed.is_cpu_only() && !installed.is_gpu_only();
    let needs_gpu = fault.disproof == Disproof::Gpu && has_both_kinds;
    devices
        .iter()
        .any(|device| got_past(device, step) && !(needs_gpu && device.is_cpu()))
}

/// Whether the driver has a fault that the probe did not meet, so that its success there does not
/// count.
fn has_unmet_fault(context: &Context, installed: Installed, faults: &[Fault]) -> bool {
    faults.iter().any(|fault| {
        fault.stopped_driver() == Some(installed.id)
            && fault.scope == Scope::Party
            && fault.blocks != Some(Reach::Registered)
            && (fault.disproof == Disproof::Nothing || !context.probe_is_faithful())
    })
}

fn is_busy(failure: &Option<Failure>) -> bool {
    failure.as_ref().is_some_and(Failure::is_busy)
}

pub fn usability(context: &Context, faults: &[Fault]) -> Usability {
    if !context.judges_drivers() {
        return Usability {
            is_sound: vec![false; context.drivers.len()],
            finds_nothing: vec![false; context.drivers.len()],
            any_device: false,
            ran_a_kernel: false,
        };
    }
    let judges_hardware = context.facts.judges_hardware();
    let is_down = faults.iter().any(Fault::stops_all);
    let mut is_sound: Vec<bool> = context
        .drivers()
        .map(|installed| installed.driver.reached)
        .collect();
    for fault in faults {
        let Some(id) = fault.hindered_driver() else {
            continue;
        };
        // A note about hardware that cannot be seen blocks nothing.
        if fault.scope != Scope::Device && (fault.scope != Scope::Gpu || judges_hardware) {
            is_sound[id.0] = false;
        }
    }
    let mut devices: Vec<&Device> = Vec::new();
    for platform in context.platforms() {
        let mut owners = context
            .drivers()
            .filter(|installed| context.owns(*installed, platform));
        if !is_down && !owners.any(|owner| has_unmet_fault(context, owner, faults)) {
            devices.extend(&platform.devices);
        }
    }
    let any_device = match context.probe() {
        Some(probe) if judges_hardware && !is_busy(&probe.failure) => devices
            .iter()
            .any(|device| device.is_sound() || is_busy(&device.failure)),
        _ => !is_down && is_sound.contains(&true),
    };
    let finds_nothing = context.drivers().map(|installed| {
        let own = faults.iter();
        let own = Vec::from_iter(own.filter(|fault| fault.hindered_driver() == Some(installed.id)));
        !is_down && matches!(own[..], [only] if only.kind == &NO_DEVICES)
    });
    Usability {
        finds_nothing: finds_nothing.collect(),
        is_sound,
        any_device,
        ran_a_kernel: devices
            .iter()
            .any(|device| device.kernel == KernelResult::Passed),
    }
}
