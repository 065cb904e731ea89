//! Keeps the pages of an ELF file that a linker reads, as the file streams past.
//!
//! The dynamic segment says where the tables are, but comes after most of them. So the start of
//! each loaded segment, where linkers and patchelf put tables, is staged until it has been seen.

use std::io;
use std::ops::Range;

use super::catalog::{Piece, Volume};
use super::entries::Entry;
use super::input::Input;
use super::limits::MAX_STAGED_BYTES;
use super::spool::Spool;
use crate::elf::{Layout, TABLES_REACH, span};
use crate::tree::Contents;

pub const PAGE: u64 = 4096;

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

/// The whole pages that cover `parts`, in order and without repeats.
fn pages(parts: impl IntoIterator<Item = Range<u64>>, size: u64) -> Vec<Range<u64>> {
    let mut parts: Vec<_> = parts
        .into_iter()
        .filter_map(|part| overlap(&part, &(0..size)))
        .collect();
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
        _ => pieces.push(Piece {
            in_file,
            volume: Volume::Spool,
            start,
        }),
    }
}

impl Stage {
    pub fn new() -> Self {
        Self {
            bytes: Spool::new(MAX_STAGED_BYTES),
            pieces: Vec::new(),
            reached: 0,
        }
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
                entry
                    .segments
                    .copy(input, ahead.clone(), &mut |bytes| spool.append(bytes))?;
                note(&mut kept, ahead, spool);
            }
        }
        Ok(kept)
    }

    /// The parts that matter. Of a damaged file they are those in which the linker finds the
    /// damage.
    fn survey(
        &mut self,
        entry: &Entry,
        head: &[u8],
        input: &mut Input,
    ) -> io::Result<Vec<Range<u64>>> {
        let mut wanted = Vec::from([span(0, PAGE)]);
        let Ok(mut layout) = Layout::of_header(head, entry.size) else {
            return Ok(wanted);
        };
        let Ok(headers) = layout.program_headers() else {
            return Ok(wanted);
        };

        // patchelf may move even the program headers to the end, among the tables that it moved.
        wanted.push(headers.clone());
        let around = [
            0..TABLES_REACH,
            headers.start.saturating_sub(TABLES_REACH)..headers.end,
        ];
        if layout
            .add_segments(&self.advance(entry, input, around.into(), headers)?)
            .is_err()
        {
            return Ok(wanted);
        }

        wanted.extend(layout.interpreter());
        let Some(tags) = layout.dynamic() else {
            return Ok(wanted);
        };
        wanted.push(tags.clone());
        let starts = layout
            .loads()
            .map(|load| span(load.p_offset, load.p_filesz.min(TABLES_REACH)));
        let parts = starts.chain(wanted.clone()).collect();
        if layout
            .add_tags(&self.advance(entry, input, parts, tags)?)
            .is_ok()
        {
            wanted.extend(layout.tables());
        }
        Ok(wanted)
    }

    /// Streams on to the end of `goal`, staging `parts` on the way, and gives its bytes if it has
    /// them all.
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
        for part in pages(parts, entry.size)
            .iter()
            .filter_map(|part| overlap(part, &way))
        {
            entry
                .segments
                .copy(input, part.clone(), &mut |bytes| self.bytes.append(bytes))?;
            note(&mut self.pieces, part, &self.bytes);
        }
        self.reached = self.reached.max(way.end);
        if let Some(piece) = self
            .pieces
            .iter()
            .find(|piece| overlap(&piece.in_file, &goal) == Some(goal.clone()))
        {
            self.copy(piece, goal, &mut |staged| {
                io::Write::write_all(&mut bytes, staged)
            })?;
        }
        Ok(bytes)
    }

    fn copy(
        &self,
        piece: &Piece,
        part: Range<u64>,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        const CHUNK: usize = 16 << 10;
        let mut buffer = [0; CHUNK];
        for offset in part.clone().step_by(CHUNK) {
            let chunk = &mut buffer[..(part.end - offset).min(CHUNK as u64) as usize];
            if self
                .bytes
                .fill_at(chunk, piece.start + (offset - piece.in_file.start))?
                < chunk.len()
            {
                return Err(io::Error::other("a temporary file has shrunk"));
            }
            sink(chunk)?;
        }
        Ok(())
    }
}
