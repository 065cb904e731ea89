//! What to keep of a file that streams past only once.

use std::io;

use goblin::elf::header::ELFMAG;

use super::catalog::{Catalog, Data, Piece, Volume};
use super::elf::{self, PAGE, Stage};
use super::entries::Entry;
use super::input::Input;
use crate::{path, text};

/// The largest package lists are near 80 MiB.
const MAX_SETTINGS_BYTES: u64 = 256 << 20;
const MAX_LIBRARY_BYTES: u64 = 8 << 20;
const MAX_TEXT_BYTES: u64 = 64 << 10;
/// For all the libraries and text files that are kept only in case they are asked for.
const SPARE_LIBRARY_BYTES: u64 = 256 << 20;
const SPARE_TEXT_BYTES: u64 = 64 << 20;

/// Libraries that are searched for strings, beside those with OpenCL in their path.
const SEARCHED_LIBRARIES: [&str; 6] = ["ld-*.so*", "linker", "linker64", "libc.so*", "libc-*.so", "libGAL*"];
const SETTINGS_NAMES: [&str; 9] = [
    "*.icd",
    "*.pc",
    "ld.so.cache",
    "ld.config*.txt",
    "public.libraries*.txt",
    "build.prop",
    "os-release",
    "ld-musl-*.path",
    "*Packages*",
];
/// Found anywhere in a path, so that a root inside one directory and Android's `/vendor/etc` count too.
const SETTINGS_PATHS: [&str; 9] = [
    "/etc/",
    "/CL/",
    "/boot/config-",
    "/lib/apk/db/installed",
    "/lib/dpkg/status",
    "/lib/dpkg/arch",
    "/lib/dpkg/diversions",
    "/lib/opkg/status",
    "/lib/opkg/info/",
];

pub struct Keeper {
    spare_for_libraries: u64,
    spare_for_text: u64,
    stage: Stage,
    searched_libraries: Vec<wildmatch::WildMatch>,
    settings_names: Vec<wildmatch::WildMatch>,
}

fn afford(spare: &mut u64, size: u64) -> bool {
    spare.checked_sub(size).map(|left| *spare = left).is_some()
}

impl Keeper {
    pub fn new() -> Self {
        Self {
            spare_for_libraries: SPARE_LIBRARY_BYTES,
            spare_for_text: SPARE_TEXT_BYTES,
            stage: Stage::new(),
            searched_libraries: SEARCHED_LIBRARIES.map(wildmatch::WildMatch::new).into(),
            settings_names: SETTINGS_NAMES.map(wildmatch::WildMatch::new).into(),
        }
    }

    fn wants_whole(&mut self, path: &str, size: u64, head: &[u8]) -> bool {
        let name = path::name(path);
        let is_named = |patterns: &[wildmatch::WildMatch]| patterns.iter().any(|pattern| pattern.matches(name));
        let concerns_opencl = path.as_bytes().windows(6).any(|word| word.eq_ignore_ascii_case(b"opencl"));
        let is_setting = concerns_opencl
            || is_named(&self.settings_names)
            || SETTINGS_PATHS.iter().any(|part| path.contains(part))
            || name.ends_with(".list") && path.contains("/lib/dpkg/info/");
        if is_setting {
            size <= MAX_SETTINGS_BYTES
        } else if head.starts_with(ELFMAG) {
            // The name may be only the first of several hard links, so a library is known by its header.
            let is_library = elf::is_shared(head) && !path.contains("bin/");
            size <= MAX_LIBRARY_BYTES
                && (is_named(&self.searched_libraries) || is_library && afford(&mut self.spare_for_libraries, size))
        } else {
            size <= MAX_TEXT_BYTES && !head.contains(&0) && afford(&mut self.spare_for_text, size)
        }
    }

    /// `in_any_case` is for a file that the caller knows it will read.
    pub fn keep(
        &mut self,
        entry: &Entry,
        input: &mut Input,
        in_any_case: bool,
        into: &mut Catalog,
    ) -> io::Result<Data> {
        let mut head = Vec::with_capacity(PAGE as usize);
        entry.segments.copy(input, 0..PAGE, &mut |piece| io::Write::write_all(&mut head, piece))?;
        let path = format!("/{}", text::from_bytes(&entry.path));
        let start = into.spool.end();
        if in_any_case || self.wants_whole(&path, entry.size, &head) {
            into.spool.append(&head)?;
            entry.segments.copy(input, PAGE..entry.size, &mut |piece| into.spool.append(piece))?;
            Ok(Data::Whole { volume: Volume::Spool, start })
        } else if head.starts_with(ELFMAG) {
            let pieces = self.stage.keep_tables(entry, &head, input, &mut into.spool)?;
            into.add_pieces(pieces)
        } else if path::name(&path).contains(".so") || path.contains("bin/") {
            // Enough to say what a supposed library or program really is.
            into.spool.append(&head)?;
            into.add_pieces([Piece { in_file: 0..head.len() as u64, volume: Volume::Spool, start }])
        } else {
            Ok(Data::Nothing)
        }
    }
}
