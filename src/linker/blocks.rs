//! Small reads from a large file, a block at a time.

use super::Defect;
use crate::target::Miss;
use crate::target::tree::Contents;
use crate::text;

/// Headers and names are small and scattered, and copying whole pages for them was most of the cost.
const BLOCK: usize = 1024;
const PAGE: usize = 4096;
const MAX_BLOCKS: usize = 8;
const MAX_PAGES: usize = 64;
/// Marks a slot whose read failed; no block starts at an odd offset.
const NO_BLOCK: u64 = 1;
/// The longest C++ symbol names in Debian are near 10 KiB.
const MAX_STRING: usize = 64 << 10;
/// For the names of one file's needed libraries, search paths and versions together.
const MAX_NAME_BYTES: usize = 1 << 20;

pub struct Blocks {
    file: Box<dyn Contents>,
    pub size: u64,
    pub big_endian: bool,
    block: usize,
    /// The offset and length of each block in `buffer`. The oldest is replaced first.
    held: Vec<(u64, usize)>,
    buffer: Vec<u8>,
    oldest: usize,
}

fn unreadable(error: std::io::Error) -> Defect {
    Miss::Unchecked { reason: error.to_string() }.into()
}

impl Blocks {
    pub fn new(file: Box<dyn Contents>, size: u64) -> Self {
        let (held, buffer) = (Vec::with_capacity(MAX_BLOCKS), Vec::with_capacity(MAX_BLOCKS * BLOCK));
        Self { file, size, big_endian: false, block: BLOCK, held, buffer, oldest: 0 }
    }

    /// For long tables.
    pub fn read_whole_pages(&mut self) {
        self.block = PAGE;
        self.held.clear();
        self.oldest = 0;
    }

    /// From `offset` to the end of its block; empty past the end of the file.
    pub fn rest_of_block(&mut self, offset: u64) -> Result<&[u8], Defect> {
        let start = offset & !(self.block as u64 - 1);
        if start >= self.size {
            return Ok(&[]);
        }
        let slot = match self.held.iter().rposition(|(at, _)| *at == start) {
            Some(slot) => slot,
            None => self.read_block(start)?,
        };
        Ok(self.buffer[slot * self.block..][..self.held[slot].1].get((offset - start) as usize..).unwrap_or(&[]))
    }

    /// Returns its slot.
    fn read_block(&mut self, start: u64) -> Result<usize, Defect> {
        let mut slot = self.held.len();
        if slot == if self.block == PAGE { MAX_PAGES } else { MAX_BLOCKS } {
            (slot, self.oldest) = (self.oldest, (self.oldest + 1) % slot);
        } else {
            self.held.push((NO_BLOCK, 0));
            self.buffer.resize(self.held.len() * self.block, 0);
        }
        self.held[slot] = (NO_BLOCK, 0);
        let space = &mut self.buffer[slot * self.block..][..(self.size - start).min(self.block as u64) as usize];
        self.held[slot] = (start, self.file.fill_at(space, start).map_err(unreadable)?);
        Ok(slot)
    }

    /// The caller bounds `length`. `part` names the table for an error.
    pub fn bytes(&mut self, offset: u64, length: usize, part: &str) -> Result<Vec<u8>, Defect> {
        if offset.checked_add(length as u64).is_none_or(|end| end > self.size) {
            return Err(Defect::corrupt(part));
        }
        if length > self.block {
            let mut bytes = vec![0; length];
            let filled = self.file.fill_at(&mut bytes, offset).map_err(unreadable)?;
            return if filled == length { Ok(bytes) } else { Err(Defect::corrupt(part)) };
        }
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            match self.rest_of_block(offset + bytes.len() as u64)? {
                [] => return Err(Defect::corrupt(part)),
                rest => bytes.extend(&rest[..rest.len().min(length - bytes.len())]),
            }
        }
        Ok(bytes)
    }

    /// Decodes an integer of 1 to 8 bytes in the file's byte order.
    #[inline]
    pub fn decode(&self, bytes: &[u8]) -> u64 {
        match (bytes, self.big_endian) {
            (&[a, b, c, d], false) => return u32::from_le_bytes([a, b, c, d]).into(),
            (&[a, b, c, d, e, f, g, h], false) => return u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            _ => {}
        }
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    pub fn record<const SIZE: usize>(&mut self, offset: u64, part: &str) -> Result<[u8; SIZE], Defect> {
        match self.rest_of_block(offset)?.first_chunk() {
            Some(record) => Ok(*record),
            None => self.bytes(offset, SIZE, part)?.try_into().map_err(|_| Defect::corrupt(part)),
        }
    }

    pub fn number<const WIDTH: usize>(&mut self, offset: u64, part: &str) -> Result<u64, Defect> {
        let bytes: [u8; WIDTH] = self.record(offset, part)?;
        Ok(self.decode(&bytes))
    }

    pub fn string(&mut self, offset: u64) -> Result<String, Defect> {
        let mut bytes = Vec::new();
        self.append_string(offset, &mut bytes)?;
        Ok(text::from_vec(bytes))
    }

    fn append_string(&mut self, offset: u64, to: &mut Vec<u8>) -> Result<(), Defect> {
        let mut length = 0;
        while length < MAX_STRING {
            let rest = self.rest_of_block(offset.saturating_add(length as u64))?;
            let end = memchr::memchr(0, rest);
            to.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            match end {
                Some(_) => return Ok(()),
                None if rest.is_empty() => break,
                None => length += rest.len(),
            }
        }
        Err(Defect::corrupt("string table"))
    }
}

/// Reads names from the string table, within a budget that a lying file cannot exceed.
pub struct Names<'f> {
    pub file: &'f mut Blocks,
    strings: u64,
    budget: usize,
}

impl<'f> Names<'f> {
    pub fn new(file: &'f mut Blocks, strings: u64) -> Self {
        Self { file, strings, budget: MAX_NAME_BYTES }
    }

    pub fn append(&mut self, index: u64, to: &mut Vec<u8>) -> Result<(), Defect> {
        let start = to.len();
        self.file.append_string(self.strings.saturating_add(index), to)?;
        // An empty name costs something too.
        let cost = to.len() - start + 8;
        self.budget = self.budget.checked_sub(cost).ok_or_else(|| Defect::corrupt("dynamic section"))?;
        Ok(())
    }

    pub fn at(&mut self, index: u64) -> Result<String, Defect> {
        let mut name = Vec::new();
        self.append(index, &mut name)?;
        Ok(text::from_vec(name))
    }
}
