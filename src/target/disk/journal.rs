//! The journal of an ext3 or ext4 that was not unmounted. Linux replays it at the next boot, so its
//! blocks count in place of the disk's (linux Documentation/filesystems/ext4/journal.rst).
//! ext4-view reads only one of the journal's forms.

use std::collections::HashMap;
use std::io;

use super::medium::{Medium, number};

pub const MARK: [u8; 4] = [0xc0, 0x3b, 0x39, 0x98];
const DESCRIPTOR: u64 = 1;
const COMMIT: u64 = 2;
const REVOCATION: u64 = 5;
const HAS_64_BITS: u64 = 0x2;
const CHECKSUM_2: u64 = 0x8;
const CHECKSUM_3: u64 = 0x10;
const ESCAPED: u64 = 0x1;
const SAME_UUID: u64 = 0x2;
const LAST_TAG: u64 = 0x8;
const EXTENT_MARK: u64 = 0xf30a;
/// A journal of 4 GiB.
const MAX_BLOCKS: usize = 1 << 20;
/// Reads of the blocks that say where the journal lies.
const MAX_MAP_READS: usize = 4096;

/// Where the newer content of a block is.
#[derive(Clone, Copy)]
pub struct Replacement {
    pub block: u64,
    /// It started with the journal's mark, which was wiped in the copy.
    pub is_escaped: bool,
}

fn big_endian(bytes: &[u8], at: usize, width: usize) -> u64 {
    let field = bytes.get(at..at + width).unwrap_or_default();
    field
        .iter()
        .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

struct Journal<'j> {
    medium: &'j Medium,
    block_bytes: u64,
    /// Its blocks on the disk, in order.
    blocks: Vec<u64>,
    map_reads: usize,
    features: u64,
}

impl Journal<'_> {
    fn read(&self, block: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.block_bytes as usize];
        let offset = block.saturating_mul(self.block_bytes);
        self.medium.read_exactly(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn read_map(&mut self, block: u64) -> io::Result<Vec<u8>> {
        self.map_reads += 1;
        if self.map_reads > MAX_MAP_READS || self.blocks.len() > MAX_BLOCKS {
            return Err(io::Error::other("its journal is too large"));
        }
        self.read(block)
    }

    fn add_extents(&mut self, node: &[u8], depth: u64) -> io::Result<()> {
        let entries = node.chunks_exact(12).skip(1);
        for entry in entries.take(number(node, 2, 2) as usize) {
            if depth > 0 {
                let child = self.read_map(number(entry, 4, 6))?;
                self.add_extents(&child, depth - 1)?;
            } else if self.blocks.len() <= MAX_BLOCKS {
                let first = number(entry, 6, 2) << 32 | number(entry, 8, 4);
                self.blocks.extend(first..first + number(entry, 4, 2));
            }
        }
        Ok(())
    }

    fn add_pointers(&mut self, pointers: &[u8], depth: u64) -> io::Result<()> {
        for pointer in pointers.chunks_exact(4) {
            match number(pointer, 0, 4) {
                0 => break,
                block if depth == 0 => self.blocks.push(block),
                block => {
                    let below = self.read_map(block)?;
                    self.add_pointers(&below, depth - 1)?;
                }
            }
        }
        Ok(())
    }

    /// `map` is the block map of the journal's inode.
    fn locate(&mut self, map: &[u8]) -> io::Result<()> {
        if number(map, 0, 2) == EXTENT_MARK {
            return self.add_extents(map, number(map, 6, 2).min(5));
        }
        self.add_pointers(&map[..48], 0)?;
        for (depth, pointer) in (1..).zip(map[48..].chunks_exact(4)) {
            self.add_pointers(pointer, depth)?;
        }
        Ok(())
    }

    fn has(&self, feature: u64) -> bool {
        self.features & feature != 0
    }

    /// The blocks whose copies follow a descriptor, and whether each is escaped.
    fn tags(&self, descriptor: &[u8]) -> Vec<(u64, bool)> {
        let is_wide = self.has(HAS_64_BITS);
        let tag_bytes = if self.has(CHECKSUM_3) {
            16
        } else {
            8 + 4 * usize::from(is_wide) + 2 * usize::from(self.has(CHECKSUM_2))
        };
        let end = descriptor.len() - 4 * usize::from(self.has(CHECKSUM_2 | CHECKSUM_3));
        let mut tags = Vec::new();
        let mut at = 12;
        while at + tag_bytes <= end {
            let flags = big_endian(descriptor, at + 6, 2);
            let high = big_endian(descriptor, at + 8, 4 * usize::from(is_wide));
            let block = high << 32 | big_endian(descriptor, at, 4);
            tags.push((block, flags & ESCAPED != 0));
            if flags & LAST_TAG != 0 {
                break;
            }
            at += tag_bytes + 16 * usize::from(flags & SAME_UUID == 0);
        }
        tags
    }

    fn revoked(&self, revocation: &[u8]) -> Vec<u64> {
        let width = if self.has(HAS_64_BITS) { 8 } else { 4 };
        let end = big_endian(revocation, 12, 4) as usize;
        let records = revocation.get(16..end).unwrap_or_default();
        let records = records.chunks_exact(width);
        Vec::from_iter(records.map(|record| big_endian(record, 0, width)))
    }

    fn replay(&mut self) -> io::Result<HashMap<u64, Replacement>> {
        let head = self.read(self.blocks.first().copied().unwrap_or(u64::MAX))?;
        if !head.starts_with(&MARK) {
            return Err(io::Error::other("its journal has no header"));
        }
        self.features = big_endian(&head, 0x28, 4);
        let [end, first, mut sequence, start] =
            [0x10, 0x14, 0x18, 0x1c].map(|at| big_endian(&head, at, 4) as usize);
        let mut committed = HashMap::new();
        if start == 0 {
            return Ok(committed);
        }
        // The log is a ring, which ends before the blocks for fast commits.
        let fast = match big_endian(&head, 0x54, 4) {
            _ if !self.has(0x20) => 0,
            0 => 256,
            blocks => blocks as usize,
        };
        let ring = (start..end.saturating_sub(fast)).chain(first..start);
        let mut ring = ring.map_while(|index| self.blocks.get(index).copied());
        let mut written = Vec::new();
        let mut revoked = Vec::new();
        while let Some(place) = ring.next() {
            let block = self.read(place)?;
            if !block.starts_with(&MARK) || big_endian(&block, 8, 4) as usize != sequence {
                break;
            }
            match big_endian(&block, 4, 4) {
                DESCRIPTOR => {
                    let copies = self.tags(&block).into_iter().zip(ring.by_ref());
                    for ((target, is_escaped), block) in copies {
                        written.push((target, Replacement { block, is_escaped }));
                    }
                }
                REVOCATION if revoked.len() <= MAX_BLOCKS => revoked.extend(self.revoked(&block)),
                COMMIT => {
                    committed.extend(written.drain(..));
                    for target in revoked.drain(..) {
                        committed.remove(&target);
                    }
                    sequence = (sequence as u32).wrapping_add(1) as usize;
                }
                _ => break,
            }
        }
        Ok(committed)
    }
}

/// By the block that each replaces. The superblock has a copy of the journal's block map.
pub fn replacements(
    medium: &Medium,
    superblock: &[u8; 1024],
    block_bytes: u64,
) -> io::Result<HashMap<u64, Replacement>> {
    let mut journal = Journal {
        medium,
        block_bytes,
        blocks: Vec::new(),
        map_reads: 0,
        features: 0,
    };
    journal.locate(&superblock[0x10c..0x148])?;
    journal.replay()
}
