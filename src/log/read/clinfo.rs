//! clinfo's listing, and the parts of clpeak's that say the same. It prints errors on healthy
//! systems too, so the section that they stand in is tracked.

use super::Cues;
use crate::log::paste::{Cursor, squeeze};
use crate::log::seen::{MAX_ITEMS, Platform, Seen, push_new, remember};
use crate::text::glob_matches;

pub const CUES: Cues = &[
    (&["Number of platforms"], platform_count),
    (
        &["Platform Name", "Platform:", "CL_PLATFORM_NAME"],
        platform,
    ),
    (&["Platform #"], |seen, at| platform(seen, numbered(at)?)),
    (&["Number of devices"], device_count),
    (&["Device #"], |seen, at| device(seen, numbered(at)?)),
    (&["Device Name"], device),
    (&["CL_DEVICE_NAME"], |seen, at| {
        if at.is_before_space() {
            device(seen, at)
        } else {
            None
        }
    }),
    (&["found"], found_devices),
    (
        &[
            "Global memory bandwidth (GBPS)",
            "Single-precision compute (GFLOPS)",
        ],
        measurement,
    ),
    (&["NULL platform behavior"], null_section),
    (&[": error -"], error),
    (&["Max clock frequency", "Clock frequency"], clock),
    (&["your OpenCL library only supports OpenCL"], version_gap),
    (
        &["OCL Icd free software", "Khronos OpenCL ICD Loader"],
        general_loader,
    ),
];

fn numbered(mut at: Cursor) -> Option<Cursor> {
    at.number()?;
    if !at.sees(":") {
        return None;
    }
    Some(at)
}

/// Whether the count that follows is zero. Only its first digit is read: a stamp may begin the next
/// line.
fn is_zero(at: &mut Cursor) -> Option<bool> {
    at.skip(":=.");
    let digit = at.ahead(1).first().filter(|byte| byte.is_ascii_digit())?;
    at.advance(1);
    Some(*digit == b'0')
}

fn platform_count(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    seen.run.is_in_null_section = false;
    if !is_zero(&mut at)? {
        return None;
    }
    super::programs::no_platforms(seen, at)
}

fn platform(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    // Source code names the query too.
    if seen.run.is_in_null_section || !at.starts_word() || at.sees(",") || at.sees(")") {
        return None;
    }
    at.skip(":");
    let ahead = String::from_utf8_lossy(at.ahead(60));
    let mut stacks = seen.rules.stacks.iter().filter(|stack| !stack.android);
    let stack = stacks.find(|stack| {
        stack
            .platforms
            .iter()
            .any(|name| glob_matches(&format!("{}*", squeeze(name)), &ahead))
    });
    seen.clues
        .stacks
        .extend(stack.filter(|stack| seen.clues.stacks.iter().all(|known| known.id != stack.id)));
    let full_name = at.rest_of_line().spaced();
    let name = stack.map_or(&full_name, |stack| &stack.name).clone();
    let names = &mut seen.run.platform_names;
    push_new(names, |known| *known == full_name, || full_name.clone());
    seen.run.device = None;
    seen.run.platform = Some(Platform {
        name,
        full_name,
        stack,
    });
    Some(())
}

fn platform_has_device(seen: &mut Seen) -> Option<()> {
    if seen.run.is_in_null_section {
        return None;
    }
    let platform = seen.run.platform.as_ref()?;
    remember(&mut seen.run.with_devices, &platform.name);
    Some(())
}

fn device(seen: &mut Seen, at: Cursor) -> Option<()> {
    platform_has_device(seen)?;
    super::device::begin(seen, at)
}

/// As in "found 1 device", which other programs print.
fn found_devices(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let count = at.number()?;
    at.eat("OpenCL");
    if count > 0 && at.sees("device") {
        remember(&mut seen.run.with_devices, "");
    }
    Some(())
}

fn device_count(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let platform = seen.run.platform.clone()?;
    if is_zero(&mut at)? {
        let is_like = |(known, _): &(Platform, _)| known.name == platform.name;
        push_new(&mut seen.run.without_devices, is_like, || {
            (platform.clone(), at.quote())
        });
    } else {
        remember(&mut seen.run.with_devices, &platform.name);
    }
    Some(())
}

fn measurement(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    at.expect("float :")?;
    at.number()?;
    seen.run.ran_a_kernel = true;
    platform_has_device(seen)
}

/// Whatever fails here is the loader's choice of a default, and no fault.
fn null_section(seen: &mut Seen, _: Cursor) -> Option<()> {
    seen.run.is_in_null_section = true;
    seen.run.device = None;
    Some(())
}

/// `<function:line: what : error -30>` in place of a value, or the same without brackets when
/// clinfo gives up.
fn error(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let code = -i32::try_from(at.number()?).ok()?;
    let what = at
        .back_until(b':')
        .filter(|what| what.squeezed().len() < 80)?;
    let line = at.back_until(b':')?.squeezed();
    if line.parse::<u32>().is_err() || seen.run.is_in_null_section {
        return None;
    }
    let starts = |text: &str| what.rewound().sees(text);
    let steps = [
        "create context",
        "create program",
        "build program",
        "create kernel",
    ];
    let step = steps.into_iter().find(|step| starts(step));
    let query = ["number of platforms", "number of devices", "device IDs"]
        .into_iter()
        .find(|query| starts(query));
    if code == -1001 {
        return super::programs::no_platforms(seen, at);
    }
    match step.or(query) {
        // Nothing but a lack of memory, which stands for a closed node, makes a failed property
        // matter.
        None if code != -6 => push_new(&mut seen.run.unknown_properties, |_| false, || at.quote()),
        call => {
            let call = format!("clinfo's \"{}\"", call.unwrap_or("get property"));
            seen.run
                .call_failed(&call, code, step.is_some() && code != -6, &at);
        }
    }
    Some(())
}

fn clock(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    at.skip(":");
    let digits = at
        .ahead(6)
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let megahertz = at.advance(digits).squeezed().parse().ok()?;
    if at.eat("MHz") && seen.run.clocks.len() < MAX_ITEMS {
        seen.run
            .clocks
            .entry(megahertz)
            .or_insert_with(|| at.quote());
    }
    Some(())
}

fn version_gap(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let loader = at.advance(3).squeezed().into_owned();
    at.expect(", but some installed platforms support OpenCL")?;
    let platform = at.advance(3).squeezed().into_owned();
    seen.run.version_gap = Some((loader, platform, at.quote()));
    Some(())
}

fn general_loader(seen: &mut Seen, _: Cursor) -> Option<()> {
    seen.run.has_general_loader = true;
    Some(())
}
