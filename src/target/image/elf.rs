//! Keeps the pages of an ELF file that a linker reads, as the file streams past.
//!
//! The dynamic segment says where the tables are, but comes after most of them. So the start of
//! each loaded segment, where linkers and patchelf put tables, is staged until it has been seen.

use std::io;
use std::ops::Range;

use goblin::container::Ctx;
use goblin::elf::dynamic::{self, Dynamic};
use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_LOAD, ProgramHeader};
use goblin::elf::{Elf, header};

use super::catalog::{Piece, Volume};
use super::entries::Entry;
use super::input::Input;
use super::limits::MAX_STAGED_BYTES;
use super::spool::Spool;
use crate::target::tree::Contents;

pub const PAGE: u64 = 4096;
/// How far into a segment its tables may reach. Those of the largest libraries take half of it.
const TABLES_REACH: u64 = 64 << 20;
const MAX_DYNAMIC_BYTES: u64 = 256 << 10;
const MAX_PROGRAM_HEADERS: u16 = 1024;

/// The dynamic segment gives no size for these, so each is taken to last until the next table.
const UNSIZED_TABLES: [u64; 6] = [
    dynamic::DT_SYMTAB,
    dynamic::DT_HASH,
    dynamic::DT_GNU_HASH,
    dynamic::DT_VERSYM,
    dynamic::DT_VERNEED,
    dynamic::DT_VERDEF,
];
const SIZED_TABLES: [(u64, u64); 4] = [
    (dynamic::DT_STRTAB, dynamic::DT_STRSZ),
    (dynamic::DT_JMPREL, dynamic::DT_PLTRELSZ),
    (dynamic::DT_RELA, dynamic::DT_RELASZ),
    (dynamic::DT_REL, dynamic::DT_RELSZ),
];

pub fn is_shared(head: &[u8]) -> bool {
    Elf::parse_header(head).is_ok_and(|header| header.e_type == header::ET_DYN)
}

fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

/// The whole pages that cover `parts`, in order and without repeats.
fn pages(parts: impl IntoIterator<Item = Range<u64>>, size: u64) -> Vec<Range<u64>> {
    let mut parts: Vec<_> = parts.into_iter().filter_map(|part| overlap(&part, &(0..size))).collect();
    parts.sort_by_key(|part| part.start);
    let mut merged: Vec<Range<u64>> = Vec::new();
    for part in parts {
        let part = part.start - part.start % PAGE..part.end.next_multiple_of(PAGE).min(size);
        match merged.last_mut() {
            Some(last) if part.start <= last.end => last.end = last.end.max(part.end),
            _ => merged.push(part),
        }
    }
    merged
}

fn tables(tags: &[dynamic::Dyn], loads: &[&ProgramHeader], context: Ctx) -> Vec<Range<u64>> {
    let tag = |wanted: u64| tags.iter().rfind(|entry| entry.d_tag == wanted).map(|entry| entry.d_val);
    // From the table to the end of its segment.
    let locate = |table: u64| {
        let address = tag(table)?;
        loads.iter().find_map(|load| {
            let inside = address.checked_sub(load.p_vaddr).filter(|inside| *inside < load.p_filesz)?;
            Some(span(load.p_offset.saturating_add(inside), load.p_filesz - inside))
        })
    };
    let every_table = UNSIZED_TABLES.into_iter().chain(SIZED_TABLES.map(|(table, _)| table));
    let starts: Vec<u64> = every_table.filter_map(locate).map(|room| room.start).collect();
    let until_next = |room: Range<u64>| {
        let next = starts.iter().copied().filter(|start| *start > room.start).fold(room.end, u64::min);
        span(room.start, (next - room.start).min(TABLES_REACH))
    };
    let by_size = |(table, size): (u64, u64)| {
        let room = locate(table)?;
        let Some(size) = tag(size) else { return Some(until_next(room)) };
        // The leading relative relocations name no symbol, and are most of a large library's.
        let (relative, words) = match table {
            dynamic::DT_RELA => (tag(dynamic::DT_RELACOUNT), 3),
            dynamic::DT_REL => (tag(dynamic::DT_RELCOUNT), 2),
            _ => (None, 0),
        };
        let skipped = relative.unwrap_or(0).saturating_mul(words * context.size() as u64);
        Some(room.start.saturating_add(skipped)..span(room.start, size).end.min(room.end))
    };
    let mut parts: Vec<_> = UNSIZED_TABLES.into_iter().filter_map(locate).map(until_next).collect();
    parts.extend(SIZED_TABLES.into_iter().filter_map(by_size));
    parts
}

pub struct Stage {
    bytes: Spool,
    pieces: Vec<Piece>,
    /// How far the file has streamed past.
    reached: u64,
}

/// Notes what has been appended to a spool, where the bytes of one file follow each other.
fn note(pieces: &mut Vec<Piece>, in_file: Range<u64>, spool: &Spool) {
    let start = spool.end() - (in_file.end - in_file.start);
    match pieces.last_mut() {
        Some(last) if last.in_file.end == in_file.start => last.in_file.end = in_file.end,
        _ => pieces.push(Piece { in_file, volume: Volume::Spool, start }),
    }
}

impl Stage {
    pub fn new() -> Self {
        Self { bytes: Spool::new(MAX_STAGED_BYTES), pieces: Vec::new(), reached: 0 }
    }

    /// `head` is the first page, which has been taken from the input.
    pub fn keep_tables(
        &mut self,
        entry: &Entry,
        head: &[u8],
        input: &mut Input,
        spool: &mut Spool,
    ) -> io::Result<Vec<Piece>> {
        self.bytes.clear();
        self.pieces.clear();
        self.bytes.append(head)?;
        self.reached = head.len() as u64;
        note(&mut self.pieces, 0..self.reached, &self.bytes);

        let mut kept = Vec::new();
        for part in pages(self.survey(entry, head, input)?, entry.size) {
            for piece in &self.pieces {
                if let Some(staged) = overlap(&part, &piece.in_file) {
                    self.copy(piece, staged.clone(), &mut |bytes| spool.append(bytes))?;
                    note(&mut kept, staged, spool);
                }
            }
            if let Some(ahead) = overlap(&part, &(self.reached..entry.size)) {
                entry.segments.copy(input, ahead.clone(), &mut |bytes| spool.append(bytes))?;
                note(&mut kept, ahead, spool);
            }
        }
        Ok(kept)
    }

    /// The parts that matter. Of a damaged file they are those in which the linker finds the damage.
    fn survey(&mut self, entry: &Entry, head: &[u8], input: &mut Input) -> io::Result<Vec<Range<u64>>> {
        let mut wanted = Vec::from([span(0, PAGE)]);
        let Some((header, context)) = Elf::parse_header(head)
            .and_then(|header| Ok((header, Ctx::new(header.container()?, header.endianness()?))))
            .ok()
            .filter(|(header, _)| header.e_phnum <= MAX_PROGRAM_HEADERS)
        else {
            return Ok(wanted);
        };

        // patchelf may move even the program headers to the end, among the tables that it moved.
        let count = usize::from(header.e_phnum);
        let headers = span(header.e_phoff, (count * ProgramHeader::size(context)) as u64);
        wanted.push(headers.clone());
        let around = [0..TABLES_REACH, headers.start.saturating_sub(TABLES_REACH)..headers.end];
        let bytes = self.advance(entry, input, around.into(), headers)?;
        let segments = ProgramHeader::parse(&bytes, 0, count, context).unwrap_or_default();

        let of_type = |kind: u32| segments.iter().filter(move |segment| segment.p_type == kind);
        let interpreter = of_type(PT_INTERP).next().map(|segment| span(segment.p_offset, segment.p_filesz.min(PAGE)));
        wanted.extend(interpreter);
        let Some(segment) = of_type(PT_DYNAMIC).next() else { return Ok(wanted) };
        let tags = span(segment.p_offset, segment.p_filesz.min(MAX_DYNAMIC_BYTES));
        wanted.push(tags.clone());
        let loads: Vec<_> = of_type(PT_LOAD).collect();
        let starts = loads.iter().map(|load| span(load.p_offset, load.p_filesz.min(TABLES_REACH)));
        let bytes = self.advance(entry, input, starts.chain(wanted.clone()).collect(), tags)?;
        let moved = ProgramHeader { p_offset: 0, p_filesz: bytes.len() as u64, ..segment.clone() };
        if let Ok(Some(parsed)) = Dynamic::parse(&bytes, &[moved], context) {
            wanted.extend(tables(&parsed.dyns, &loads, context));
        }
        Ok(wanted)
    }

    /// Streams on to the end of `goal`, staging `parts` on the way, and gives its bytes if it has them all.
    fn advance(
        &mut self,
        entry: &Entry,
        input: &mut Input,
        parts: Vec<Range<u64>>,
        goal: Range<u64>,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if goal.is_empty() || goal.end > entry.size {
            return Ok(bytes);
        }
        let way = self.reached..goal.end.next_multiple_of(PAGE).min(entry.size);
        for part in pages(parts, entry.size).iter().filter_map(|part| overlap(part, &way)) {
            entry.segments.copy(input, part.clone(), &mut |bytes| self.bytes.append(bytes))?;
            note(&mut self.pieces, part, &self.bytes);
        }
        self.reached = self.reached.max(way.end);
        if let Some(piece) = self.pieces.iter().find(|piece| overlap(&piece.in_file, &goal) == Some(goal.clone())) {
            self.copy(piece, goal, &mut |staged| io::Write::write_all(&mut bytes, staged))?;
        }
        Ok(bytes)
    }

    fn copy(&self, piece: &Piece, part: Range<u64>, sink: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        const CHUNK: usize = 16 << 10;
        let mut buffer = [0; CHUNK];
        for offset in part.clone().step_by(CHUNK) {
            let chunk = &mut buffer[..(part.end - offset).min(CHUNK as u64) as usize];
            if self.bytes.fill_at(chunk, piece.start + (offset - piece.in_file.start))? < chunk.len() {
                return Err(io::Error::other("a temporary file has shrunk"));
            }
            sink(chunk)?;
        }
        Ok(())
    }
}
