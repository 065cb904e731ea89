//! Android's sparse image, which fastboot and Rockchip's tools take: a disk as a row of chunks
//! (platform/system/core, libsparse/sparse_format.h).

use std::io::{self, Read};

use super::input::Input;
use crate::target::disk::number;

pub const MARK: &[u8] = b"\x3a\xff\x26\xed";
const RAW: u64 = 0xcac1;
const FILL: u64 = 0xcac2;
const SKIP: u64 = 0xcac3;
const CHECKSUM: u64 = 0xcac4;

pub struct SparseImage<'r> {
    pub input: Input<'r>,
    block_bytes: u64,
    chunk_header_bytes: u64,
    chunks_left: u64,
    /// What is left of the present chunk.
    bytes_left: u64,
    /// Nothing for a chunk with data of its own.
    pattern: Option<[u8; 4]>,
}

impl<'r> SparseImage<'r> {
    pub fn open(mut input: Input<'r>) -> io::Result<Self> {
        let header = input.peek(28)?.to_vec();
        input.skip_to(number(&header, 8, 2).max(28))?;
        Ok(Self {
            input,
            chunk_header_bytes: number(&header, 10, 2).max(12),
            block_bytes: number(&header, 12, 4),
            chunks_left: number(&header, 20, 4),
            bytes_left: 0,
            pattern: None,
        })
    }

    fn next_chunk(&mut self) -> io::Result<()> {
        let header = self.input.peek(12)?.to_vec();
        let data = self.input.position() + self.chunk_header_bytes;
        self.input.skip_to(data)?;
        self.chunks_left -= 1;
        self.bytes_left = number(&header, 4, 4) * self.block_bytes;
        let mut word = [0; 4];
        self.pattern = match number(&header, 0, 2) {
            RAW => None,
            SKIP => Some(word),
            FILL | CHECKSUM => {
                self.input.read_exact(&mut word)?;
                Some(word)
            }
            _ => return Err(io::Error::other("an unknown chunk")),
        };
        Ok(())
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.bytes_left == 0 && self.chunks_left > 0 {
            self.next_chunk()?;
        }
        let length = self.bytes_left.min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..length];
        match &mut self.pattern {
            None => self.input.read_exact(buffer)?,
            Some([0, 0, 0, 0]) => buffer.fill(0),
            Some(pattern) => {
                for (index, byte) in buffer.iter_mut().enumerate() {
                    *byte = pattern[index % 4];
                }
                pattern.rotate_left(length % 4);
            }
        }
        self.bytes_left -= length as u64;
        Ok(length)
    }
}
