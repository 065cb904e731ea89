//! Small reads from a large file, a block at a time.

use super::Defect;
use crate::target::Miss;
use crate::target::tree::Contents;
use crate::text;

/// Headers and names are small and scattered, and copying whole pages for them was most of the cost.
const BLOCK: usize = 1024;
const PAGE: usize = 4096;
const MAX_BLOCKS: usize = 64;
/// The longest C++ symbol names in Debian are near 10 KiB.
const MAX_STRING: usize = 64 << 10;

pub struct Blocks {
    file: Box<dyn Contents>,
    pub size: u64,
    pub big_endian: bool,
    block: usize,
    /// Each with its offset, the last one used at the end.
    held: Vec<(u64, Vec<u8>)>,
}

fn unreadable(error: std::io::Error) -> Defect {
    Miss::Unchecked { reason: error.to_string() }.into()
}

impl Blocks {
    pub fn new(file: Box<dyn Contents>, size: u64) -> Self {
        Self { file, size, big_endian: false, block: BLOCK, held: Vec::with_capacity(8) }
    }

    /// For long tables.
    pub fn read_whole_pages(&mut self) {
        self.block = PAGE;
        self.held.clear();
    }

    /// From `offset` to the end of its block; empty past the end of the file.
    pub fn rest_of_block(&mut self, offset: u64) -> Result<&[u8], Defect> {
        let start = offset & !(self.block as u64 - 1);
        if start >= self.size {
            return Ok(&[]);
        }
        if let Some(position) = self.held.iter().rposition(|(at, _)| *at == start) {
            if position + 1 < self.held.len() {
                self.held[position..].rotate_left(1);
            }
        } else {
            if self.held.len() == MAX_BLOCKS {
                self.held.remove(0);
            }
            let mut block = vec![0; (self.size - start).min(self.block as u64) as usize];
            let length = self.file.fill_at(&mut block, start).map_err(unreadable)?;
            block.truncate(length);
            self.held.push((start, block));
        }
        Ok(self.held.last().and_then(|(_, block)| block.get((offset - start) as usize..)).unwrap_or(&[]))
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
    pub fn decode(&self, bytes: &[u8]) -> u64 {
        match (bytes, self.big_endian) {
            (&[a, b, c, d], false) => return u32::from_le_bytes([a, b, c, d]).into(),
            (&[a, b, c, d, e, f, g, h], false) => return u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            _ => {}
        }
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    pub fn number(&mut self, offset: u64, width: usize, part: &str) -> Result<u64, Defect> {
        // The fields of a table mostly lie in the block that was used last.
        let at_hand = self
            .held
            .last()
            .and_then(|(start, block)| block.get(usize::try_from(offset.checked_sub(*start)?).ok()?..)?.get(..width));
        if let Some(bytes) = at_hand {
            return Ok(self.decode(bytes));
        }
        let bytes = self.bytes(offset, width, part)?;
        Ok(self.decode(&bytes))
    }

    pub fn string(&mut self, offset: u64) -> Result<String, Defect> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_STRING {
            let rest = self.rest_of_block(offset.saturating_add(bytes.len() as u64))?;
            match memchr::memchr(0, rest) {
                Some(end) if bytes.is_empty() => return Ok(text::from_bytes(&rest[..end])),
                Some(end) => return Ok(text::from_bytes(&[&bytes, &rest[..end]].concat())),
                None if rest.is_empty() => break,
                None => bytes.extend(rest),
            }
        }
        Err(Defect::corrupt("string table"))
    }
}
