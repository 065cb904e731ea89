//! Where a file's bytes lie in a tar archive: in one run, or around the holes of a sparse file. The
//! holes are never written out, so a huge sparse file costs nothing.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use tar::{GnuExtSparseHeader, GnuHeader, GnuSparseHeader};

use super::entries::{BLOCK, decimal, number};
use super::input::{self, Input};
use super::limits::{self, MAX_SPARSE_SEGMENTS};

static ZEROS: [u8; 4096] = [0; 4096];

#[derive(Default)]
pub struct Map {
    pub size: u64,
    /// The offset and the length of each run of data, in turn.
    numbers: Vec<u64>,
}

impl Map {
    fn push(&mut self, number: u64) -> io::Result<()> {
        if self.numbers.len() == 2 * MAX_SPARSE_SEGMENTS {
            return Err(limits::exceeded(format!(
                "{MAX_SPARSE_SEGMENTS} pieces in a sparse file"
            )));
        }
        self.numbers.push(number);
        Ok(())
    }

    fn extend(&mut self, runs: &[GnuSparseHeader]) -> io::Result<()> {
        let mut used = runs.iter().filter(|run| !run.is_empty());
        used.try_for_each(|run| {
            self.push(number(&run.offset)?)
                .and(self.push(number(&run.numbytes)?))
        })
    }
}

pub fn read_gnu_map(header: &GnuHeader, input: &mut Input) -> io::Result<Map> {
    let mut map = Map {
        size: number(&header.realsize)?,
        numbers: Vec::new(),
    };
    map.extend(&header.sparse)?;
    let mut continues = header.is_extended();
    while continues {
        if input.peek(BLOCK)?.len() < BLOCK {
            return Err(input::cut_short());
        }
        let mut block = GnuExtSparseHeader::new();
        input.read_exact(block.as_mut_bytes())?;
        map.extend(block.sparse())?;
        continues = block.is_extended();
    }
    Ok(map)
}

/// GNU's three ways of putting a map in a PAX archive: 0.0, 0.1 and 1.0.
#[derive(Default)]
pub struct PaxMap {
    pub path: Option<Vec<u8>>,
    map: Option<Map>,
    precedes_data: bool,
}

impl PaxMap {
    pub fn note(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        match key.strip_prefix(b"GNU.sparse.").unwrap_or_default() {
            b"name" => self.path = Some(value.to_vec()),
            b"major" => self.precedes_data = value == b"1",
            b"size" | b"realsize" => self.map.get_or_insert_default().size = decimal(value)?,
            b"offset" | b"numbytes" | b"map" => {
                for digits in value.split(|byte| *byte == b',') {
                    self.map.get_or_insert_default().push(decimal(digits)?)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Leaves the input at the first byte of real data.
    pub fn finish(mut self, input: &mut Input) -> io::Result<Option<Map>> {
        if self.precedes_data
            && let Some(map) = &mut self.map
        {
            for _ in 0..read_line(input)?.saturating_mul(2) {
                map.push(read_line(input)?)?;
            }
            input.skip_to(input.position().next_multiple_of(BLOCK as u64))?;
        }
        Ok(self.map)
    }
}

fn read_line(input: &mut Input) -> io::Result<u64> {
    const LONGEST: usize = 21;
    let ahead = input.peek(LONGEST)?;
    let cause = if ahead.len() < LONGEST {
        input::cut_short
    } else {
        bad_map
    };
    let length = memchr::memchr(b'\n', ahead).ok_or_else(cause)?;
    let value = decimal(&ahead[..length])?;
    input.consume(length + 1);
    Ok(value)
}

fn bad_map() -> io::Error {
    input::corrupt("the map of a sparse file is malformed")
}

pub struct Segment {
    pub in_file: Range<u64>,
    /// Where it starts in the input. Nothing for a hole.
    pub stored_at: Option<u64>,
}

/// In order, and together the whole file.
#[derive(Default)]
pub struct Segments(pub Vec<Segment>);

impl Segments {
    pub fn set(&mut self, map: Option<Map>, stored: Range<u64>) -> io::Result<()> {
        self.0.clear();
        let Some(map) = map else {
            self.push(0..stored.end - stored.start, Some(stored.start));
            return Ok(());
        };
        let mut reached = 0;
        let mut stored_at = stored.start;
        for run in map.numbers.chunks(2) {
            let &[offset, length] = run else {
                return Err(bad_map());
            };
            let end = offset
                .checked_add(length)
                .filter(|end| offset >= reached && *end <= map.size);
            let end = end.ok_or_else(bad_map)?;
            self.push(reached..offset, None);
            self.push(offset..end, Some(stored_at));
            reached = end;
            stored_at = stored_at.saturating_add(length);
        }
        self.push(reached..map.size, None);
        if stored_at == stored.end && i64::try_from(map.size).is_ok() {
            Ok(())
        } else {
            Err(bad_map())
        }
    }

    fn push(&mut self, in_file: Range<u64>, stored_at: Option<u64>) {
        if !in_file.is_empty() {
            self.0.push(Segment { in_file, stored_at });
        }
    }

    /// Hands part of the file to `sink`. Parts must be asked for in order.
    pub fn copy(
        &self,
        input: &mut Input,
        part: Range<u64>,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let first = self
            .0
            .partition_point(|segment| segment.in_file.end <= part.start);
        for segment in self.0[first..]
            .iter()
            .take_while(|segment| !part.is_empty() && segment.in_file.start < part.end)
        {
            let start = part.start.max(segment.in_file.start);
            let end = part.end.min(segment.in_file.end);
            if let Some(stored_at) = segment.stored_at {
                input.skip_to(stored_at + (start - segment.in_file.start))?;
                input.copy(end - start, sink)?;
                continue;
            }
            for offset in (start..end).step_by(ZEROS.len()) {
                let zeros = &ZEROS[..(end - offset).min(ZEROS.len() as u64) as usize];
                input.meter.count_expanded(zeros.len())?;
                sink(zeros)?;
            }
        }
        Ok(())
    }
}
