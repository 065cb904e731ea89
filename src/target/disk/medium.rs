//! A stretch of a disk image that can be read at any place: the whole of it, or one partition.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[derive(Clone)]
pub struct Medium {
    file: Arc<File>,
    start: u64,
    pub length: u64,
    position: u64,
}

impl Medium {
    pub fn new(file: File, start: u64, length: u64) -> Self {
        Self {
            file: Arc::new(file),
            start,
            length,
            position: 0,
        }
    }

    /// Nothing if it does not lie within.
    pub fn part(&self, start: u64, length: u64) -> Option<Self> {
        if start.checked_add(length)? <= self.length {
            Some(Self {
                file: Arc::clone(&self.file),
                start: self.start + start,
                length,
                position: 0,
            })
        } else {
            None
        }
    }

    pub fn read_exactly(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let part = self
            .part(offset, buffer.len() as u64)
            .ok_or_else(|| io::Error::other("it points past its own end"))?;
        self.file.read_exact_at(buffer, part.start)
    }

    /// Fewer at the end.
    pub fn slice(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length.saturating_sub(offset).min(length as u64) as usize];
        self.read_exactly(&mut bytes, offset.min(self.length))?;
        Ok(bytes)
    }
}

impl Read for Medium {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self
            .length
            .saturating_sub(self.position)
            .min(buffer.len() as u64) as usize;
        self.read_exactly(&mut buffer[..length], self.position.min(self.length))?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Medium {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// The FAT reader asks for this, and is never asked to write.
impl Write for Medium {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A little-endian number of `width` bytes; 0 if the bytes end before it.
pub fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes
        .get(at..at + width)
        .unwrap_or_default()
        .iter()
        .rev()
        .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}
