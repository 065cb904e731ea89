//! The screen of `cldoctor devices`.

use super::Style;
use crate::finding::survey::{DeviceRow, Outlook, ProgramRow, Survey};
use crate::probe::{DeviceInfo, DeviceType};
use crate::text;

fn limits(info: &DeviceInfo) -> Vec<String> {
    let limits = &info.limits;
    let mut parts = Vec::new();
    if let Some(count) = limits.compute_units {
        parts.push(text::count(count as usize, "compute unit", "compute units"));
    }
    parts.extend(
        limits
            .work_group_size
            .map(|size| format!("work-group {size}")),
    );
    for (label, bytes) in [
        ("memory", limits.global_memory_bytes),
        ("one buffer", limits.allocation_bytes),
        ("local memory", limits.local_memory_bytes),
    ] {
        parts.extend(bytes.map(|bytes| format!("{label} {}", text::size(bytes))));
    }
    match (info.has_images, limits.image_2d) {
        (_, Some([width, height])) => parts.push(format!("images {width}x{height}")),
        (Some(true), None) => parts.push("images".to_owned()),
        (Some(false), None) => parts.push("no images".to_owned()),
        (None, None) => {}
    }
    parts
}

fn extensions(device: &DeviceRow) -> Vec<String> {
    let mut parts = device.notable_extensions.clone();
    let all = device.info.extensions.as_ref().map_or(0, Vec::len);
    if all > parts.len() {
        parts.push(text::count(all - parts.len(), "other", "others"));
    }
    parts
}

fn device(style: &Style, device: &DeviceRow) -> String {
    let info = &device.info;
    let kind = match info.device_type {
        DeviceType::Gpu => "GPU",
        DeviceType::Cpu => "CPU",
        DeviceType::Other => "other type",
    };
    let name = if info.name.is_empty() {
        "A device"
    } else {
        &info.name
    };
    let hedge = if device.predicted {
        ", expected from its driver's files"
    } else if device.fails {
        ", fails the test program"
    } else {
        ""
    };
    let number = device.platform_number;
    let platform = number.map_or(String::new(), |number| format!("{number}: ")) + &device.platform;
    let version = device.release.as_ref().unwrap_or(&info.driver_version);
    let driver = [device.driver.as_deref().unwrap_or(""), version].join(" ");
    let versions = [&info.version].into_iter().chain(&info.c_version);
    let mut out = style.prose("", "  ", &format!("{name} ({kind}{hedge})"));
    for (label, mut parts) in [
        ("Platform", vec![platform]),
        ("Driver", vec![driver.trim().to_owned()]),
        ("Versions", Vec::from_iter(versions.cloned())),
        ("Limits", limits(info)),
        ("Extensions", extensions(device)),
    ] {
        parts.retain(|part| !part.is_empty());
        if !parts.is_empty() {
            out += &style.prose(&format!("  {label:12}"), &" ".repeat(14), &parts.join(", "));
        }
    }
    out
}

/// Programs with the same answer share a line.
fn answer(program: &ProgramRow) -> String {
    let needs = text::and_list(&program.needs);
    match (program.outlook, &program.device) {
        (Outlook::No, _) if program.likely => format!("needs {needs} (likely)"),
        (Outlook::No, _) | (_, None) => format!("needs {needs}"),
        (_, Some(device)) if needs.is_empty() => format!("on {device}"),
        (_, Some(device)) => format!("on {device}, if it has {needs}"),
    }
}

fn programs(style: &Style, all: &[ProgramRow]) -> String {
    let mut groups = text::unique(all.iter().map(|row| (row.outlook as u8, answer(row))));
    groups.sort_by_key(|(rank, _)| *rank);
    let mut out = String::new();
    for (rank, words) in groups {
        let mut rows = Vec::from_iter(all);
        rows.retain(|row| row.outlook as u8 == rank && answer(row) == words);
        let label = match rows[0].outlook {
            Outlook::Yes => "yes",
            Outlook::Maybe => "maybe",
            Outlook::Cpu => "CPU",
            Outlook::No => "no",
        };
        let names = Vec::from_iter(rows.iter().map(|row| row.name.as_str())).join(", ");
        let line = format!("{names}: {words}");
        out += &style.prose(&format!("  {label:7}"), &" ".repeat(11), &line);
    }
    out
}

pub fn render(survey: &Survey, style: &Style) -> String {
    let mut out = style.prose("", "  ", &survey.system);
    for row in &survey.devices {
        out += &format!("\n{}", device(style, row));
    }
    let mut last = Vec::new();
    if !survey.has_sound_device() {
        last.push("No device works.".to_owned());
    } else {
        out += "\nWill a program use it, if it was built with OpenCL?\n";
        out += &programs(style, &survey.programs);
        last.push("For one program's fixes, run `cldoctor --program NAME`.".to_owned());
    }
    if survey.errors > 0 {
        let errors = text::count(survey.errors, "error", "errors");
        last.push(format!("Run cldoctor without `devices` to see {errors}."));
    }
    out + "\n" + &style.prose("", "", &last.join(" "))
}
