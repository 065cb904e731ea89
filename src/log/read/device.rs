//! What clinfo says of each device, in its usual form and with `--raw`. That is what a program's
//! needs are checked against.

use super::Cues;
use crate::fit::Listed;
use crate::log::paste::Cursor;
use crate::log::seen::{MAX_ITEMS, Seen};
use crate::probe::{DeviceInfo, DeviceType};
use crate::rules::{DeviceKind, Stack, Switch};
use crate::text;

pub const CUES: Cues = &[
    (&["Device Version", "CL_DEVICE_VERSION"], version),
    (&["Driver Version", "CL_DRIVER_VERSION"], driver_version),
    (
        &["Device OpenCL C Version", "CL_DEVICE_OPENCL_C_VERSION"],
        c_version,
    ),
    (&["Device Type", "CL_DEVICE_TYPE"], device_type),
    (&["Device Profile", "CL_DEVICE_PROFILE"], profile),
    (&["Device Extensions", "CL_DEVICE_EXTENSIONS"], extensions),
    (&["Image support", "CL_DEVICE_IMAGE_SUPPORT"], images),
    (
        &[
            "Non-uniform work-groups",
            "CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT",
        ],
        non_uniform_groups,
    ),
    (
        &["Local memory type", "CL_DEVICE_LOCAL_MEM_TYPE"],
        local_memory_type,
    ),
    (
        &["Max compute units", "CL_DEVICE_MAX_COMPUTE_UNITS"],
        |seen, at| keep(&mut current(seen)?.limits.compute_units, number(at)?),
    ),
    (
        &["Max work group size", "CL_DEVICE_MAX_WORK_GROUP_SIZE"],
        |seen, at| keep(&mut current(seen)?.limits.work_group_size, number(at)?),
    ),
    (
        &["Global memory size", "CL_DEVICE_GLOBAL_MEM_SIZE"],
        |seen, at| keep(&mut current(seen)?.limits.global_memory_bytes, number(at)?),
    ),
    (
        &["Max memory allocation", "CL_DEVICE_MAX_MEM_ALLOC_SIZE"],
        |seen, at| keep(&mut current(seen)?.limits.allocation_bytes, number(at)?),
    ),
    (
        &["Local memory size", "CL_DEVICE_LOCAL_MEM_SIZE"],
        |seen, at| keep(&mut current(seen)?.limits.local_memory_bytes, number(at)?),
    ),
    (
        &[
            "Max constant buffer size",
            "CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE",
        ],
        |seen, at| {
            let limits = &mut current(seen)?.limits;
            keep(&mut limits.constant_buffer_bytes, number(at)?)
        },
    ),
];

const MAX_EXTENSIONS: usize = 256;

/// `clinfo -l` gives no type.
fn usual_type(stack: &Stack, name: &str) -> DeviceType {
    let switch = stack.switch.as_ref();
    let of_cpu = switch.and_then(|switch| switch.values.get(Switch::CPU));
    let mut of_cpu = of_cpu.into_iter().flatten();
    if stack.device == DeviceKind::Cpu || of_cpu.any(|word| name.starts_with(&**word)) {
        DeviceType::Cpu
    } else {
        DeviceType::Gpu
    }
}

/// Its name follows. A paste may list the same device twice, in short and in full.
pub fn begin(seen: &mut Seen, at: Cursor) -> Option<()> {
    let platform = seen.run.platform.as_ref()?;
    let name = value(at);
    let devices = &mut seen.run.devices;
    let is_same = |known: &Listed| known.info.name == name && known.platform == platform.full_name;
    seen.run.device = devices.iter().position(is_same);
    if seen.run.device.is_some() || devices.len() >= MAX_ITEMS {
        return Some(());
    }
    let mut names = seen.run.platform_names.iter();
    let info = DeviceInfo {
        device_type: platform
            .stack
            .map_or(DeviceType::Other, |stack| usual_type(stack, &name)),
        name,
        ..DeviceInfo::default()
    };
    seen.run.device = Some(devices.len());
    devices.push(Listed {
        platform: platform.full_name.clone(),
        platform_number: names.position(|known| *known == platform.full_name),
        stack: platform.stack.map(|stack| stack.id.to_string()),
        info,
        ..Listed::default()
    });
    Some(())
}

fn current<'s>(seen: &'s mut Seen) -> Option<&'s mut DeviceInfo> {
    Some(&mut seen.run.devices.get_mut(seen.run.device?)?.info)
}

/// A later line with a like label, as in a vendor's own section, does not replace the first.
fn keep<T>(field: &mut Option<T>, value: T) -> Option<()> {
    field.get_or_insert(value);
    Some(())
}

fn value(mut at: Cursor) -> String {
    at.skip(":");
    text::shorten(&at.rest_of_line().spaced(), 200)
}

fn number<N: std::str::FromStr>(mut at: Cursor) -> Option<N> {
    at.skip(":");
    at.piece().parse().ok()
}

fn answer(at: Cursor) -> Option<bool> {
    if at.sees("Yes") || at.sees("CL_TRUE") {
        Some(true)
    } else if at.sees("No") || at.sees("CL_FALSE") {
        Some(false)
    } else {
        None
    }
}

fn version(seen: &mut Seen, at: Cursor) -> Option<()> {
    if at.sees("OpenCL") {
        current(seen)?.version = value(at);
    }
    Some(())
}

fn driver_version(seen: &mut Seen, at: Cursor) -> Option<()> {
    let info = current(seen).filter(|info| info.driver_version.is_empty())?;
    info.driver_version = value(at);
    Some(())
}

fn c_version(seen: &mut Seen, at: Cursor) -> Option<()> {
    keep(&mut current(seen)?.c_version, value(at))
}

fn device_type(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    if !at.is_before_space() {
        return None;
    }
    let info = current(seen)?;
    at.eat("Default,");
    at.eat("CL_DEVICE_TYPE_DEFAULT |");
    at.eat("CL_DEVICE_TYPE_");
    if at.sees("GPU") {
        info.device_type = DeviceType::Gpu;
    } else if at.sees("CPU") {
        info.device_type = DeviceType::Cpu;
    }
    Some(())
}

fn profile(seen: &mut Seen, at: Cursor) -> Option<()> {
    if at.sees("FULL") || at.sees("EMBEDDED") {
        current(seen)?.has_full_profile = at.sees("FULL");
    }
    Some(())
}

fn extensions(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let mut names = Vec::new();
    while at.sees("cl") && names.len() < MAX_EXTENSIONS {
        // A line that was wrapped just between two names has joined them.
        let word = at.identifier().replace("cl_", " cl_");
        let word = word.replace("open cl_", "opencl_");
        names.extend(word.split_whitespace().map(str::to_owned));
    }
    if names.is_empty() {
        return None;
    }
    keep(&mut current(seen)?.extensions, names)
}

fn images(seen: &mut Seen, at: Cursor) -> Option<()> {
    keep(&mut current(seen)?.has_images, answer(at)?)
}

fn non_uniform_groups(seen: &mut Seen, at: Cursor) -> Option<()> {
    keep(&mut current(seen)?.has_non_uniform_groups, answer(at)?)
}

fn local_memory_type(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    at.eat("CL_");
    keep(&mut current(seen)?.has_own_local_memory, at.sees("Local"))
}
