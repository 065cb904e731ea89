//! Errors of compilers, of GNU ld, gold and lld, and of CMake. They show whether the build is a
//! cross build, which needs another fix.

use super::Cues;
use crate::elf::Abi;
use crate::facts::loader::is_opencl_function;
use crate::log::paste::Cursor;
use crate::log::seen::{Seen, is_loader, note, push_new};
use crate::trace::is_library;

pub const CUES: Cues = &[
    (
        &["cannot find -lOpenCL", "unable to find library -lOpenCL"],
        library,
    ),
    (
        &[
            "when searching for -lOpenCL",
            "libOpenCL.so is incompatible with",
        ],
        incompatible,
    ),
    (
        &[
            "libOpenCL.so: file not recognized",
            "libOpenCL.so: error adding symbols: file in wrong format",
        ],
        |seen, at| incompatible(seen, at).and(library(seen, at)),
    ),
    (&["Could NOT find OpenCL (missing:"], cmake),
    (&["CL/cl", "CL/opencl"], header),
    (&["undefined reference to"], undefined),
    (&[", needed by"], dependency),
    (
        &["-gcc", "-g++", "/bin/ld", "-ld", "/gcc-cross/"],
        toolchain,
    ),
];

fn quote(seen: &mut Seen, at: Cursor) {
    let quote = at.quote();
    push_new(
        &mut seen.build.library,
        |known| known.text == quote.text,
        || quote.clone(),
    );
}

fn library(seen: &mut Seen, at: Cursor) -> Option<()> {
    if !at.ends_word() || at.sees("_") {
        return None;
    }
    seen.build.is_library_missing = true;
    quote(seen, at);
    Some(())
}

/// By itself this is harmless: the linker goes on, and may find a copy that fits.
fn incompatible(seen: &mut Seen, at: Cursor) -> Option<()> {
    seen.build.is_cross = true;
    quote(seen, at);
    Some(())
}

fn cmake(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    // CMake goes on after a line that starts with two dashes.
    if at.follows("--") {
        return None;
    }
    let missing = at.until(b')')?.squeezed();
    if missing.contains("INCLUDE") {
        seen.build
            .header
            .get_or_insert_with(|| ("CL/cl.h".to_owned(), at.quote()));
    }
    if !missing.contains("LIBRARY") {
        return None;
    }
    library(seen, at)
}

fn header(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    at.until(b'.').filter(|rest| rest.squeezed().len() < 16)?;
    at.expect_any(&["hpp", "h"])?;
    let name = at.squeezed().into_owned();
    at.expect_any(&[": No such file", "' file not found"])?;
    seen.build.header.get_or_insert_with(|| (name, at.quote()));
    Some(())
}

pub fn undefined(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    at.eat("symbol");
    at.skip("`':");
    let symbol = at.identifier();
    let is_vendors = memchr::memmem::find(at.behind(32), b"libOpenCL.so").is_some();
    if is_opencl_function(&symbol) || is_vendors || seen.rules.library_with(&symbol).is_some() {
        note(&mut seen.build.undefined, &symbol, &at);
    }
    Some(())
}

/// `warning: libx.so, needed by /vendor/lib64/libOpenCL.so, not found`.
fn dependency(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let library = at.path_back();
    let user = at.until(b',')?.squeezed();
    if is_library(&library) && is_loader(&user) && at.eat("not found") {
        note(&mut seen.build.dependencies, &library, &at);
    }
    Some(())
}

/// A tool named for its target, as cross tools are.
fn toolchain(seen: &mut Seen, mut at: Cursor) -> Option<()> {
    let triplet = if at.squeezed().ends_with('/') {
        at.until(b'/')?.squeezed()
    } else if at.ends_word() {
        at.path_back()
    } else {
        return None;
    };
    let triplet = triplet
        .rsplit('/')
        .next()
        .filter(|triplet| triplet.contains("-linux"))?;
    seen.build.target = Some(Abi::named(triplet)?);
    // Native toolchains of Debian's keep their linker in /usr/bin.
    seen.build.is_cross |= !triplet.contains("android") && !triplet.starts_with("x86_64");
    Some(())
}
