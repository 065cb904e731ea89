//! What shows the drivers and their `.icd` files: `ldconfig -p`, `ls` and `find`, and the loaders'
//! own traces (`OCL_ICD_DEBUG`, `OCL_ICD_ENABLE_TRACE`).

use super::Cues;
use crate::facts::loader::STANDARD_DIRECTORY;
use crate::log::paste::Cursor;
use crate::log::seen::{Seen, note};
use crate::path;
use crate::rules::Sign;
use crate::trace::Errno;

pub const CUES: Cues = &[
    (&["(libc6"], in_cache),
    (&[".icd"], icd_file),
    (&["Reading icd list from '"], |seen, mut at| {
        let directory = at.until(b'\'')?.squeezed().into_owned();
        seen.registry.listed = Some((directory, at.quote()));
        Some(())
    }),
    (
        &["Loading ICD '", "attempting to add vendor"],
        |seen, mut at| {
            seen.rule_inputs.signs.insert(Sign::IcdFile);
            seen.ldd_subject = Some(at.path().trim_end_matches('.').to_owned());
            Some(())
        },
    ),
    (&["Failed to open path"], |seen, mut at| {
        let directory = at.path().trim_end_matches([',', '/']).to_owned();
        if directory == STANDARD_DIRECTORY {
            seen.registry.failure = Some((directory, Errno::Absent, at.quote()));
        }
        Some(())
    }),
];

/// `libX.so.1 (libc6,x86-64) => /usr/lib/libX.so.1`
fn in_cache(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let name = at.path_back().into_owned();
    is_on_disk(seen, &name, at.line())
}

pub fn is_on_disk(seen: &mut Seen, file: &str, at: Cursor) -> Option<()> {
    let name = path::name(file);
    if seen.is_driver(name) {
        note(&mut seen.drivers_on_disk, name, &at);
    }
    Some(())
}

/// A line of `find` or `dpkg -L` is a path and nothing else.
pub fn library_named(seen: &mut Seen, at: Cursor) -> Option<()> {
    let line = at.line().spaced();
    if !line.starts_with('/') || line.contains([' ', ':']) {
        return None;
    }
    is_on_disk(seen, &line, at.line())
}

fn icd_file(seen: &mut Seen, at: Cursor) -> Option<()> {
    let is_absent = at.line().squeezed().contains("Nosuchfile");
    if at.follows("/etc/OpenCL/vendors/*") && is_absent {
        seen.registry.empty = Some((STANDARD_DIRECTORY.to_owned(), at.line().quote()));
    } else if !is_absent && at.ends_word() && !at.follows("*") && !at.follows("ocl") {
        seen.rule_inputs.signs.insert(Sign::IcdFile);
    }
    Some(())
}

/// ocl-icd names each file that it loads. So a trace with none has found the directory empty.
pub fn settle_directory(seen: &mut Seen) {
    if !seen.rule_inputs.signs.contains(&Sign::IcdFile) && !seen.run.no_platforms.is_empty() {
        let registry = &mut seen.registry;
        registry.empty = registry.empty.take().or(registry.listed.take());
    }
}
