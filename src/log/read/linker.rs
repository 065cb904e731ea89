//! `ldd`, and the messages of the run-time linkers of glibc, musl and bionic. Each words the same
//! fault in its own way; here they become one `LinkerError`.

use super::{Cues, reason};
use crate::log::paste::Cursor;
use crate::log::seen::{Defect, LinkerError, LinkerMessage, MAX_ITEMS, Seen, remember};
use crate::path;
use crate::trace::{Errno, is_library};

pub const CUES: Cues = &[
    (&["ldd"], ldd_command),
    (&["=> not found", "= not found"], ldd_miss),
    (&["=> /"], ldd_hit),
    (&[": cannot open shared object file"], glibc_miss),
    (
        &[
            ": wrong ELF class",
            ": file too short",
            ": invalid ELF header",
            ": ELF file OS ABI invalid",
            ": ELF file ABI version invalid",
            ": ELF file data encoding not little-endian",
            ": ELF load command alignment not page-aligned",
            ": ELF load command address/offset not page-aligned",
            ": failed to map segment from shared object",
            ": cannot enable executable stack",
            ": cannot allocate memory in static TLS block",
            ": object file has no dynamic section",
            ": cannot read file data",
        ],
        glibc_refusal,
    ),
    (&["' not found (required by"], version),
    (&["not defined in file"], unbound_version),
    (&[": no version information available"], unversioned),
    (&["undefined symbol:"], glibc_symbol),
    (&["cannot be preloaded"], preload),
    (&["Error loading shared library"], musl_miss),
    (&[": symbol not found"], musl_symbol),
    (&["library \""], bionic_miss),
    (&["cannot locate symbol \""], bionic_symbol),
    (
        &[
            "\" is 32-bit instead of 64-bit",
            "\" is 64-bit instead of 32-bit",
            "\" has bad ELF magic",
            "\" is too small to be an ELF",
        ],
        bionic_refusal,
    ),
];

fn record(
    seen: &mut Seen,
    error: LinkerError,
    file: &str,
    wanted_by: Option<String>,
    mut at: Cursor,
) -> Option<()> {
    let is_fatal = at.eat_back("error while loading shared libraries:")
        || at.eat_back("symbol lookup error:")
        || memchr::memmem::find(at.behind(100), b"CANNOTLINKEXECUTABLE").is_some();

    if !file.is_empty()
        && seen.linker.len() < MAX_ITEMS
        && !seen.linker.iter().any(|known: &LinkerMessage| {
            known.error == error && known.file == file && known.is_fatal >= is_fatal
        })
    {
        seen.linker.push(LinkerMessage {
            error,
            file: file.to_owned(),
            wanted_by,
            is_fatal,
            quote: at.quote(),
        });
    }
    Some(())
}

fn library_before(at: &mut Cursor) -> Option<String> {
    Some(at.path_back().into_owned()).filter(|file| is_library(file))
}

/// The file in `(required by FILE)`, given what follows the `by`.
fn requester(at: &mut Cursor) -> Option<String> {
    Some(at.until(b')')?.squeezed().into_owned())
}

fn ldd_command(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    if !at.starts_word() || !at.ends_word() {
        return None;
    }
    while at.sees("-") {
        at.piece();
    }
    seen.ldd_subject =
        Some(at.path().into_owned()).filter(|file| file.contains('/') || is_library(file));
    Some(())
}

fn ldd_miss(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = library_before(&mut at)?;
    record(
        seen,
        LinkerError::Listed,
        &file,
        seen.ldd_subject.clone(),
        at,
    )
}

fn ldd_hit(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = library_before(&mut at)?;
    remember(&mut seen.opened, path::name(&file));
    Some(())
}

fn defect(errno: Option<Errno>) -> Defect {
    match errno {
        Some(Errno::Denied) => Defect::Unusable("permission is denied".to_owned()),
        _ => Defect::Absent,
    }
}

fn glibc_miss(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = library_before(&mut at)?;
    at.skip(":");
    // A loader's trace repeats the linker's words for the driver that it has just named.
    let line = at.line().squeezed();
    let is_of_loader = line.contains("ocl-icd(") || line.contains("KHRICDtrace");
    let driver = seen.ldd_subject.clone();
    record(
        seen,
        LinkerError::Library(defect(reason(&mut at))),
        &file,
        driver.filter(|driver| is_of_loader && *driver != file),
        at,
    )
}

/// The cue itself, in the words that it has in the table.
fn refusal(at: &Cursor) -> Option<Defect> {
    let cue = CUES
        .iter()
        .flat_map(|(cues, _)| *cues)
        .find(|cue| at.rewound().sees(cue))?;
    Some(Defect::Unusable(format!(
        "the linker says \"{}\"",
        cue.trim_start_matches([':', '"', ' '])
    )))
}

fn glibc_refusal(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let defect = refusal(&at)?;
    let file = library_before(&mut at)?;
    record(seen, LinkerError::Library(defect), &file, None, at)
}

fn version(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let mut version = at.path_back().into_owned();
    if !at.eat_back("`") && !at.eat_back("'") {
        // Markdown takes the backtick.
        version = version.trim_start_matches("version").to_owned();
    }
    at.eat_back("version");
    if at.follows("weak") {
        return None;
    }
    at.skip_back(":");
    at.eat_back(": error: version lookup error");
    let file = library_before(&mut at)?;
    record(
        seen,
        LinkerError::Version(version),
        &file,
        requester(&mut at),
        at,
    )
}

/// `symbol S, version V not defined in file NAME with link time reference`. An earlier line may have
/// the file's path.
fn unbound_version(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let version = at.path_back().into_owned();
    let version = version.rsplit("version").next()?.to_owned();
    let length = memchr::memmem::find(at.ahead(200), b"withlinktime")?;
    let name = at.advance(length).squeezed().into_owned();
    let mut earlier = seen.linker.iter().map(|message| &message.file);
    let file = earlier.rfind(|file| path::name(file) == name).cloned();
    record(
        seen,
        LinkerError::Version(version),
        &file.unwrap_or(name),
        None,
        at.line(),
    )
}

fn unversioned(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = library_before(&mut at)?;
    record(seen, LinkerError::Unversioned, &file, None, at)
}

fn glibc_symbol(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    // lld has the same words.
    if at.follows("error:") && !at.follows("lookup error:") {
        return super::build::undefined(seen, at);
    }
    let symbol = at.identifier().into_owned();
    if at.eat_back(": error: symbol lookup error:") {
        let file = library_before(&mut at)?;
        if seen.initialised.contains(path::name(&file)) {
            return None;
        }
        return record(seen, LinkerError::Lookup(symbol), &file, None, at);
    }
    if at.eat(", version") {
        at.path();
    }
    let file = if at.eat_back(":") {
        at.path_back().into_owned()
    } else {
        at.expect("(").and_then(|()| requester(&mut at))?
    };
    record(seen, LinkerError::Symbol(symbol), &file, None, at)
}

fn preload(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    at.back_until(b'\'')?;
    let file = at.back_until(b'\'')?.squeezed();
    record(seen, LinkerError::Preload, &file, None, at)
}

fn musl_miss(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = at.until(b':')?.squeezed();
    let errno = reason(&mut at);
    let error = if path::name(&file).starts_with("ld-linux") {
        LinkerError::GlibcOnMusl
    } else {
        match errno {
            None if at.eat("Exec format error") => LinkerError::Library(Defect::Unusable(
                "it is no library for this architecture".to_owned(),
            )),
            errno => LinkerError::Library(defect(Some(errno?))),
        }
    };
    let wanted_by = at.expect("(needed by").and_then(|()| requester(&mut at));
    match (error, wanted_by) {
        (LinkerError::GlibcOnMusl, Some(user)) => {
            record(seen, LinkerError::GlibcOnMusl, &user, None, at)
        }
        (error, wanted_by) => record(seen, error, &file, wanted_by, at),
    }
}

fn musl_symbol(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let symbol = at.back_until(b':')?.squeezed();
    let file = at.path_back();
    at.eat_back("Error relocating");
    let is_glibcs = symbol.starts_with("__")
        && (symbol.ends_with("_chk") || symbol.starts_with("__isoc") || symbol.contains("xstat"))
        || symbol.starts_with("gnu_get_libc");
    let error = if is_glibcs {
        LinkerError::GlibcOnMusl
    } else {
        LinkerError::Symbol(symbol.into_owned())
    };
    record(seen, error, file.trim_start_matches("relocating"), None, at)
}

fn bionic_miss(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let file = at
        .until(b'"')
        .map(|name| name.squeezed())
        .filter(|file| is_library(file))?;
    if at.eat("(\"") {
        at.until(b')')?;
    }
    let error = if at.eat("not found") {
        LinkerError::Library(Defect::Absent)
    } else {
        at.expect("needed or dlopened by \"")?;
        at.until(b'"')?;
        at.expect("is not accessible")?;
        let mut name = at;
        name.eat("for the namespace");
        name.skip(":[");
        name.eat("name=");
        seen.clues.is_app |= name.sees("\"classloader") || name.sees("\"clns");
        LinkerError::Namespace
    };
    seen.clues.is_android = true;
    let wanted_by = if at.eat(": needed by") {
        Some(at.path().into_owned())
    } else {
        None
    };
    let wanted_by = wanted_by.filter(|user| is_library(user));
    record(seen, error, &file, wanted_by, at)
}

fn bionic_symbol(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let symbol = at.until(b'"')?.squeezed().into_owned();
    at.expect("referenced by \"")?;
    let file = at.until(b'"')?.squeezed();
    seen.clues.is_android = true;
    record(seen, LinkerError::Symbol(symbol), &file, None, at)
}

fn bionic_refusal(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let defect = refusal(&at)?;
    let file = at.back_until(b'"')?.squeezed();
    seen.clues.is_android = true;
    record(seen, LinkerError::Library(defect), &file, None, at)
}
