//! What to keep of a file that streams past only once: all of what is wanted, small files while
//! there is room, and the tables of every ELF file. A read of anything else fails, and is reported
//! as not checked.

use std::io;

use super::catalog::{Catalog, Data, Piece, Volume};
use super::entries::Entry;
use super::input::Input;
use super::stage::{PAGE, Stage};
use crate::elf::{self, Layout};
use crate::target::Wanted;
use crate::{path, text};

/// The largest package lists are near 80 MiB, and the largest drivers near 200 MiB.
const MAX_WANTED_BYTES: u64 = 256 << 20;
const MAX_LIBRARY_BYTES: u64 = 8 << 20;
const MAX_TEXT_BYTES: u64 = 64 << 10;
/// For all the libraries and text files that are kept only in case they are asked for.
const SPARE_LIBRARY_BYTES: u64 = 256 << 20;
const SPARE_TEXT_BYTES: u64 = 64 << 20;

pub struct Keeper {
    spare_for_libraries: u64,
    spare_for_text: u64,
    stage: Stage,
    wanted: Wanted,
}

fn afford(spare: &mut u64, size: u64) -> bool {
    spare.checked_sub(size).map(|left| *spare = left).is_some()
}

impl Keeper {
    pub fn new(wanted: &Wanted) -> Self {
        Self {
            spare_for_libraries: SPARE_LIBRARY_BYTES,
            spare_for_text: SPARE_TEXT_BYTES,
            stage: Stage::new(),
            wanted: wanted.clone(),
        }
    }

    fn wants_whole(&mut self, path: &str, size: u64, head: &[u8]) -> bool {
        if self.wanted.includes(path) && size <= MAX_WANTED_BYTES {
            true
        } else if elf::has_magic(head) {
            // The name may be only the first of several hard links, so a library is known by its
            // header.
            let is_library = Layout::of_header(head, size).is_ok_and(|layout| layout.is_shared())
                && !path.contains("bin/");
            is_library && size <= MAX_LIBRARY_BYTES && afford(&mut self.spare_for_libraries, size)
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
        entry.segments.copy(input, 0..PAGE, &mut |piece| {
            io::Write::write_all(&mut head, piece)
        })?;
        let path = format!("/{}", text::from_bytes(&entry.path));
        let start = into.spool.end();
        if in_any_case || self.wants_whole(&path, entry.size, &head) {
            into.spool.append(&head)?;
            entry.segments.copy(input, PAGE..entry.size, &mut |piece| {
                into.spool.append(piece)
            })?;
            Ok(Data::Whole {
                volume: Volume::Spool,
                start,
            })
        } else if elf::has_magic(&head) {
            let pieces = self
                .stage
                .keep_tables(entry, &head, input, &mut into.spool)?;
            into.add_pieces(pieces)
        } else if path::name(&path).contains(".so") || path.contains("bin/") {
            // Enough to say what a supposed library or program really is.
            into.spool.append(&head)?;
            into.add_pieces([Piece {
                in_file: 0..head.len() as u64,
                volume: Volume::Spool,
                start,
            }])
        } else {
            Ok(Data::Nothing)
        }
    }
}
