//! glibc's `LD_DEBUG=libs` and `files`. It never says that a search failed: that shows in what
//! follows.

use super::Cues;
use crate::log::paste::{Cursor, Quote};
use crate::log::seen::{Defect, Phase, Seen, is_loader, remember};
use crate::path;
use crate::trace::is_library;

pub const CUES: Cues = &[
    (&["find library="], find),
    (&["(system search path)"], system_path),
    (&["trying file="], trying),
    (&["]; needed by", "]; dynamically loaded by"], requested),
    (&["]; generating link map"], mapped),
    (&["calling init:"], initialised),
];

/// The search that is under way.
pub struct Search {
    name: String,
    quote: Quote,
    /// Known once the search has come to the system's directories.
    last_directory: Option<String>,
    is_exhausted: bool,
    /// With `files`, a library that is found is also reported as mapped.
    is_needed: bool,
}

pub fn end_search(seen: &mut Seen) {
    let Some(search) = seen.search.take() else {
        return;
    };
    if search.is_exhausted || search.is_needed {
        seen.library_missed(&search.name, Defect::Absent, || search.quote);
        if let Some(miss) = seen.misses.get_mut(&search.name) {
            miss.is_needed |= search.is_needed;
        }
    } else if search.name.starts_with("lib") {
        seen.library_opened(&search.name);
    }
}

fn start_search(seen: &mut Seen, name: &str, is_needed: bool, at: &Cursor) {
    if seen
        .search
        .as_ref()
        .is_none_or(|search| search.name != name)
    {
        end_search(seen);
        // A driver's name ends the last driver's turn, whatever became of it.
        if seen.phase != Phase::Naming
            && !is_needed
            && !seen.opened.contains(name)
            && seen.is_driver(name)
        {
            seen.enter(Phase::Naming, None);
        }
        let search = Search {
            name: name.to_owned(),
            quote: at.quote(),
            last_directory: None,
            is_exhausted: false,
            is_needed,
        };
        seen.search = Some(search);
    }
}

fn find(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let name = at.until(b'[')?.squeezed();
    start_search(seen, &name, false, &at);
    Some(())
}

fn system_path(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let directory = at.back_until(b':')?.squeezed();
    seen.search.as_mut()?.last_directory = Some(directory.rsplit('=').next()?.to_owned());
    Some(())
}

fn trying(seen: &mut Seen, at: Cursor) -> Option<()> {
    let search = seen.search.as_mut()?;
    search.is_exhausted = at.sees(&path::join(search.last_directory.as_ref()?, &search.name));
    Some(())
}

/// The name in `file=NAME [0];`.
fn file_before(at: &mut Cursor) -> Option<String> {
    at.back_until(b'[')?;
    Some(at.back_until(b'=')?.squeezed().into_owned())
}

fn requested(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let is_needed = at.squeezed().contains("needed");
    let file = file_before(&mut at)?;
    let requester = at.until(b'[')?.squeezed();
    end_search(seen);
    match is_needed {
        false if is_loader(&requester) => seen.enter(Phase::Naming, None),
        false => seen.enter(Phase::Running, None),
        true if seen.phase != Phase::Loading => seen.subject = Some(requester.into_owned()),
        true => {}
    }
    start_search(seen, &file, is_needed || seen.phase == Phase::Naming, &at);
    Some(())
}

fn mapped(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = file_before(&mut at)?;
    seen.search.take_if(|search| search.name == file);
    seen.library_opened(&file);
    Some(())
}

fn initialised(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = at.path();
    let name = path::name(&file);
    end_search(seen);
    seen.misses.remove(name);
    remember(&mut seen.opened, name);
    remember(&mut seen.initialised, name);
    // The program's own libraries come first; a driver given by its path is not announced.
    if is_library(name) && matches!(seen.phase, Phase::Naming | Phase::Loading) {
        seen.enter(Phase::Running, None);
    }
    Some(())
}
