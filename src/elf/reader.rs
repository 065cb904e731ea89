//! Small reads from a large file, a block at a time. A driver can be 200 MiB, of which a linker
//! needs a few pages.

use std::ops::Range;

use hashbrown::HashMap;

use super::Defect;
use crate::text;
use crate::tree::{Contents, Miss};

const BLOCK: u64 = 4096;
/// In a large library, the symbols that are asked for lie far apart. Most of a whole block would be
/// read in vain.
const SMALL_BLOCK: u64 = 512;
const LARGE_FILE_BYTES: u64 = 8 << 20;
const MAX_BLOCKS: usize = 256;
/// The longest C++ symbol names in Debian are near 10 KiB.
const MAX_STRING: usize = 64 << 10;
/// For the names of one file's needed libraries, search paths and versions together.
const MAX_NAME_BYTES: usize = 1 << 20;

pub struct Reader {
    file: Box<dyn Contents>,
    pub(super) size: u64,
    pub(super) big_endian: bool,
    block: u64,
    /// Blocks by their offset.
    held: HashMap<u64, Vec<u8>>,
}

impl Reader {
    pub fn new(file: Box<dyn Contents>, size: u64) -> Self {
        let block = if size > LARGE_FILE_BYTES {
            SMALL_BLOCK
        } else {
            BLOCK
        };
        Self {
            file,
            size,
            big_endian: false,
            block,
            held: HashMap::new(),
        }
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Defect> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        let filled = self.file.fill_at(&mut bytes, range.start);
        bytes.truncate(filled.map_err(|error| Miss::Unchecked {
            reason: error.to_string(),
        })?);
        Ok(bytes)
    }

    /// From `offset` to the end of its block; empty past the end of the file.
    pub(super) fn rest_of_block(&mut self, offset: u64) -> Result<&[u8], Defect> {
        let start = offset - offset % self.block;
        if !self.held.contains_key(&start) {
            let block = self.read(start..start.saturating_add(self.block).min(self.size))?;
            if self.held.len() == MAX_BLOCKS {
                self.held.clear();
            }
            self.held.insert(start, block);
        }
        Ok(self.held[&start]
            .get((offset - start) as usize..)
            .unwrap_or(&[]))
    }

    /// The caller bounds the range. `part` names the table for an error.
    pub(super) fn bytes(&mut self, range: Range<u64>, part: &str) -> Result<Vec<u8>, Defect> {
        if range.end > self.size {
            return Err(Defect::corrupt(part));
        }
        let length = (range.end - range.start) as usize;
        let is_in_one_block = range.start % self.block + length as u64 <= self.block;
        let bytes = if is_in_one_block {
            self.rest_of_block(range.start)?
                .get(..length)
                .unwrap_or(&[])
                .to_vec()
        } else {
            self.read(range)?
        };
        if bytes.len() == length {
            Ok(bytes)
        } else {
            Err(Defect::corrupt(part))
        }
    }

    /// Decodes an integer of 1 to 8 bytes in the file's byte order.
    pub(super) fn decode(&self, bytes: &[u8]) -> u64 {
        let push = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        if self.big_endian {
            bytes.iter().fold(0, push)
        } else {
            bytes.iter().rev().fold(0, push)
        }
    }

    /// For one entry of a table. There are thousands, so nothing is allocated.
    pub(super) fn fill(&mut self, offset: u64, entry: &mut [u8], part: &str) -> Result<(), Defect> {
        let mut filled = 0;
        while filled < entry.len() {
            let rest = self.rest_of_block(offset.saturating_add(filled as u64))?;
            let length = rest.len().min(entry.len() - filled);
            if length == 0 {
                return Err(Defect::corrupt(part));
            }
            entry[filled..][..length].copy_from_slice(&rest[..length]);
            filled += length;
        }
        Ok(())
    }

    pub(super) fn number(&mut self, offset: u64, width: u64, part: &str) -> Result<u64, Defect> {
        let bytes = &mut [0; 8][..width as usize];
        self.fill(offset, bytes, part)?;
        Ok(self.decode(bytes))
    }

    pub(super) fn string(&mut self, offset: u64) -> Result<String, Defect> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_STRING {
            let rest = self.rest_of_block(offset.saturating_add(bytes.len() as u64))?;
            let end = memchr::memchr(0, rest);
            bytes.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() {
                return Ok(text::from_bytes(&bytes));
            } else if rest.is_empty() {
                break;
            }
        }
        Err(Defect::corrupt("string table"))
    }
}

/// Reads names from the string table, within a budget that a lying file cannot exceed.
pub struct Names<'f> {
    pub file: &'f mut Reader,
    strings: u64,
    budget: usize,
}

impl<'f> Names<'f> {
    pub fn new(file: &'f mut Reader, strings: u64) -> Self {
        Self {
            file,
            strings,
            budget: MAX_NAME_BYTES,
        }
    }

    pub fn at(&mut self, index: u64) -> Result<String, Defect> {
        let name = self.file.string(self.strings.saturating_add(index))?;
        // An empty name costs something too.
        self.budget = self
            .budget
            .checked_sub(name.len() + 8)
            .ok_or_else(|| Defect::corrupt("dynamic section"))?;
        Ok(name)
    }
}
