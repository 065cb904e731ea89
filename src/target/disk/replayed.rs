//! An ext4 partition as ext4-view is to see it: with its journal replayed, and without the feature
//! flags that the crate refuses although they mean nothing to a reader.

use std::collections::HashMap;
use std::io;

use ext4_view::Ext4Read;

use super::journal::{self, Replacement};
use super::medium::{Medium, number};

const SUPERBLOCK: u64 = 1024;
const INODE_BYTES: usize = 0x58;
const INCOMPATIBLE: usize = 0x60;
const READ_ONLY_COMPATIBLE: usize = 0x64;
const CHECKSUM: usize = 0x3fc;
const NEEDS_RECOVERY: u64 = 0x4;
/// mmp, ea_inode and large_dir.
const HARMLESS: u64 = 0x100 | 0x400 | 0x4000;
const METADATA_CHECKSUMS: u64 = 0x400;

pub struct Replayed {
    medium: Medium,
    block_bytes: u64,
    replacements: HashMap<u64, Replacement>,
    superblock: [u8; 1024],
}

fn checksum(superblock: &[u8; 1024]) -> u32 {
    crc::Crc::<u32>::new(&crc::CRC_32_ISCSI).checksum(&superblock[..CHECKSUM])
}

impl Replayed {
    pub fn open(medium: Medium) -> io::Result<Self> {
        let mut superblock = [0; 1024];
        medium.read_exactly(&mut superblock, SUPERBLOCK)?;
        let mut replayed = Self {
            block_bytes: 1024 << number(&superblock, 0x18, 4).min(6),
            replacements: HashMap::new(),
            medium,
            superblock,
        };
        if number(&superblock, INCOMPATIBLE, 4) & NEEDS_RECOVERY != 0 {
            replayed.replacements =
                journal::replacements(&replayed.medium, &superblock, replayed.block_bytes)?;
            replayed.read_blocks(SUPERBLOCK, &mut superblock)?;
            replayed.superblock = superblock;
        }
        replayed.clear(INCOMPATIBLE, NEEDS_RECOVERY | HARMLESS);
        // The crate looks for an inode's checksum past the end of a small inode.
        if number(&superblock, INODE_BYTES, 2) == 128 {
            replayed.clear(READ_ONLY_COMPATIBLE, METADATA_CHECKSUMS);
        }
        Ok(replayed)
    }

    /// The checksum changes by the same amount, so one that was wrong stays wrong.
    fn clear(&mut self, field: usize, flags: u64) {
        let block = &mut self.superblock;
        let before = checksum(block);
        let value = (number(block, field, 4) & !flags) as u32;
        block[field..field + 4].copy_from_slice(&value.to_le_bytes());
        let stated = number(block, CHECKSUM, 4) as u32 ^ before ^ checksum(block);
        block[CHECKSUM..].copy_from_slice(&stated.to_le_bytes());
    }

    fn read_blocks(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        if self.replacements.is_empty() {
            return self.medium.read_exactly(buffer, offset);
        }
        while !buffer.is_empty() {
            let within = offset % self.block_bytes;
            let length = buffer.len().min((self.block_bytes - within) as usize);
            let (piece, rest) = buffer.split_at_mut(length);
            let copy = self.replacements.get(&(offset / self.block_bytes));
            let start = copy.map(|copy| copy.block.saturating_mul(self.block_bytes));
            let place = start.map_or(offset, |start| start.saturating_add(within));
            self.medium.read_exactly(piece, place)?;
            if copy.is_some_and(|copy| copy.is_escaped) {
                let mark = journal::MARK.iter().skip(within as usize);
                for (byte, wiped) in piece.iter_mut().zip(mark) {
                    *byte = *wiped;
                }
            }
            offset += length as u64;
            buffer = rest;
        }
        Ok(())
    }
}

impl Ext4Read for Replayed {
    fn read(
        &mut self,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        if offset == SUPERBLOCK && buffer.len() == self.superblock.len() {
            buffer.copy_from_slice(&self.superblock);
            return Ok(());
        }
        Ok(self.read_blocks(offset, buffer)?)
    }
}
