//! The devices that a program would find: those of the probe, or else one for each sound driver.

use super::hardware::Usability;
use super::{Context, Installed};
use crate::facts::loader::LoaderKind;
use crate::fit::{Knowledge, Listed};
use crate::path;
use crate::probe::{Device, DeviceInfo, DeviceType};

fn of_driver(context: &Context, installed: Option<Installed>) -> Listed {
    // The Khronos loader takes only a directory in that variable.
    let icd_file = installed
        .and_then(|installed| installed.driver.icd_file())
        .filter(|_| context.icd_loader.kind == LoaderKind::OclIcd);
    let stack = installed.and_then(|installed| installed.stack);
    Listed {
        stack: stack.map(|stack| stack.id.to_string()),
        icd_file: icd_file.map(str::to_owned),
        ..Listed::default()
    }
}

/// Those that the probe found no fault with.
pub fn probed(context: &Context) -> Vec<Listed> {
    of_probe(context, Device::is_sound)
}

pub fn failing(context: &Context) -> Vec<Listed> {
    of_probe(context, |device| !device.is_sound())
}

fn of_probe(context: &Context, is_wanted: fn(&Device) -> bool) -> Vec<Listed> {
    let mut listed = Vec::new();
    for (number, platform) in context.platforms().enumerate() {
        let mut drivers = context.drivers();
        let installed = drivers.find(|installed| context.owns(*installed, platform));
        for device in platform.devices.iter().filter(|device| is_wanted(device)) {
            listed.push(Listed {
                knowledge: Knowledge::Probed,
                platform: platform.name.clone(),
                platform_vendor: platform.vendor.clone(),
                platform_number: Some(number),
                info: device.info.clone(),
                ..of_driver(context, installed)
            });
        }
    }
    listed
}

/// Nothing for a driver that has no GPU here, and cannot use the CPU.
fn expected_device(context: &Context, installed: Installed) -> Option<DeviceInfo> {
    let mut info = DeviceInfo {
        device_type: DeviceType::Gpu,
        ..DeviceInfo::default()
    };
    let Some(stack) = installed.stack else {
        return Some(info);
    };
    let mut chips = context.chips.iter();
    if let Some(chip) = chips.find(|chip| chip.can_run(stack)) {
        info.name = chip.rule.name.clone();
    } else if installed.is_cpu_only() || context.facts.hardware.visible && stack.can_use_cpu() {
        info.name = "CPU".to_owned();
        info.device_type = DeviceType::Cpu;
    } else if context.facts.hardware.visible && !stack.android {
        return None;
    } else if !stack.bundled && stack.also_serves.is_empty() && !stack.platforms.is_empty() {
        info.name = format!("{} GPU", stack.name);
    }
    Some(info)
}

fn predicted(context: &Context, usability: &Usability) -> Vec<Listed> {
    let mut sound = Vec::from_iter(context.drivers());
    sound.retain(|installed| usability.any_device && usability.is_sound[installed.id.0]);
    let mut listed = Vec::new();
    for installed in &sound {
        let Some(info) = expected_device(context, *installed) else {
            continue;
        };
        let of_rule = installed.stack.and_then(|stack| stack.platforms.first());
        let platform = of_rule.map_or(path::name(&installed.driver.name), String::as_str);
        listed.push(Listed {
            knowledge: Knowledge::Predicted,
            platform: platform.replace('*', " ").trim().to_owned(),
            platform_number: Some(0).filter(|_| sound.len() == 1),
            info,
            ..of_driver(context, Some(*installed))
        });
    }
    listed
}

pub fn devices(context: &Context, usability: &Usability) -> Vec<Listed> {
    if context.probe().is_some() && !context.facts.no_hardware {
        probed(context)
    } else {
        predicted(context, usability)
    }
}
