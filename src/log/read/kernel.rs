//! The kernel's own lines about GPU drivers, and modprobe's. Vendors' lines come from the rules.

use super::Cues;
use crate::log::paste::Cursor;
use crate::log::seen::{Seen, note};

pub const CUES: Cues = &[
    (&["[drm] Initialized"], bound),
    (&[": probe of"], |seen, mut at| {
        let driver = driver_before(seen, &mut at)?;
        probe_failed(seen, driver, at)
    }),
    (&["probe with driver"], |seen, mut at| {
        let driver = driver_after(seen, &mut at)?;
        probe_failed(seen, driver, at)
    }),
    (
        &[
            ": disagrees about version of symbol",
            ": version magic '",
            ": Unknown symbol",
        ],
        refused_module,
    ),
    (&["FATAL: Module"], absent_module),
    (&["Direct firmware load for"], firmware),
    (&["segfault at"], segfault),
    (&["tclass=chr_file permissive=0"], selinux_denial),
    (&["apparmor=\"DENIED\""], |seen, at| {
        denial(seen, at.unwrapped_line())
    }),
];

/// The kernel tries again later after this status.
const PROBE_DEFERRED: u32 = 517;

/// Longest first, since one name can begin or end another.
fn drivers<'r>(seen: &Seen<'r>) -> Vec<&'r str> {
    let of_stacks = seen
        .rules
        .stacks
        .iter()
        .flat_map(|stack| stack.kernel_drivers.iter().chain(&stack.modules));
    let mut names: Vec<&str> = of_stacks
        .chain(seen.rules.gpus.iter().flat_map(|gpu| &gpu.kernel_drivers))
        .map(|name| &**name)
        .collect();
    let of_problems = seen
        .rules
        .problems
        .iter()
        .filter_map(|rule| rule.kernel_driver.as_deref());
    names.extend(
        of_problems
            .map(|pattern| pattern.trim_end_matches('*'))
            .filter(|name| !name.is_empty()),
    );
    names.sort_by_key(|name| std::cmp::Reverse(name.len()));
    names
}

fn driver_before<'r>(seen: &Seen<'r>, at: &mut Cursor) -> Option<&'r str> {
    let name = drivers(seen).into_iter().find(|name| at.eat_back(name));
    if at.starts_word() { name } else { None }
}

fn driver_after<'r>(seen: &Seen<'r>, at: &mut Cursor) -> Option<&'r str> {
    let name = drivers(seen).into_iter().find(|name| at.eat(name));
    if at.ends_word() && !at.sees("-") && !at.sees("_") {
        name
    } else {
        None
    }
}

fn bound(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let driver = driver_after(seen, &mut at)?;
    seen.kernel.failed.remove(driver);
    note(&mut seen.kernel.bound, driver, &at);
    Some(())
}

fn probe_failed(seen: &mut Seen, driver: &str, mut at: Cursor) -> Option<()> {
    at.advance(memchr::memmem::find(at.ahead(80), b"failedwitherror-")?);
    at.expect("failed with error -")?;
    if at.number()? != PROBE_DEFERRED {
        note(&mut seen.kernel.failed, driver, &at);
    }
    Some(())
}

fn refused_module(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let driver = driver_before(seen, &mut at)?;
    note(&mut seen.kernel.failed, driver, &at);
    Some(())
}

fn absent_module(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let driver = driver_after(seen, &mut at)?;
    if at.eat("not found") {
        note(&mut seen.kernel.failed, driver, &at);
    }
    Some(())
}

fn firmware(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = at
        .advance(memchr::memmem::find(at.ahead(160), b"failedwitherror")?)
        .squeezed();
    let mut known = seen.rules.gpus.iter().flat_map(|gpu| &gpu.firmware);
    if known.any(|firmware| crate::text::glob_matches(&firmware.file, &file)) {
        note(&mut seen.kernel.firmware, &file, &at);
    }
    Some(())
}

fn segfault(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let library = at.until(b'[')?.squeezed();
    let name = &library[library.find("inlib")? + 2..];
    let is_drivers = seen.is_driver(name)
        || seen
            .rules
            .stacks
            .iter()
            .any(|stack| stack.replaces_loader && stack.is_linked_by(name));
    if is_drivers {
        seen.crashed("SEGV", name, &at);
    }
    Some(())
}

fn selinux_denial(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let behind = at.behind(400);
    at.retreat(behind.len() - memchr::memmem::rfind(behind, b"avc:denied")?);
    denial(seen, at)
}

fn denial(seen: &mut Seen, at: Cursor) -> Option<()> {
    let denial = crate::audit::denial(&at.squeezed())?;
    let nodes = ["/dev", "/dev/dri"].map(|directory| crate::path::join(directory, &denial.node));
    let node = nodes.into_iter().find(|node| seen.node(node).is_some())?;
    note(&mut seen.kernel.refused_nodes, &node, &at);
    Some(())
}
