//! The file format of lzop, which Yocto's `.lzo` images have: a header, then blocks of LZO1X.

use std::io::{self, Read};

use super::input::Input;

pub const MARK: &[u8] = b"\x89LZO\0\r\n\x1a\n";
const ADLER_OF_DATA: u32 = 0x1;
const ADLER_OF_PACKED: u32 = 0x2;
const HAS_EXTRA_FIELD: u32 = 0x40;
const CRC_OF_DATA: u32 = 0x100;
const CRC_OF_PACKED: u32 = 0x200;
const HAS_FILTER: u32 = 0x800;
/// lzop writes blocks of 256 KiB.
const MAX_BLOCK_BYTES: u32 = 8 << 20;

pub struct Lzop<'r> {
    pub input: Input<'r>,
    /// Nothing before a header.
    flags: Option<u32>,
    block: io::Cursor<Vec<u8>>,
}

impl<'r> Lzop<'r> {
    pub fn new(input: Input<'r>) -> Self {
        Self {
            input,
            flags: None,
            block: io::Cursor::default(),
        }
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn number(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn number_if(&mut self, is_there: bool) -> io::Result<Option<u32>> {
        if is_there {
            self.number().map(Some)
        } else {
            Ok(None)
        }
    }

    /// Returns its flags.
    fn header(&mut self) -> io::Result<u32> {
        // The mark, three versions, the method and the level.
        let start = self.bytes::<17>()?;
        let flags = self.number()?;
        if !start.starts_with(MARK) || flags & (HAS_FILTER | HAS_EXTRA_FIELD) != 0 {
            return Err(io::Error::other("an unknown header"));
        }
        // The mode and the time stand before the name, and a checksum after it.
        let [.., name_length] = self.bytes::<13>()?;
        let end = self.input.position() + u64::from(name_length) + 4;
        self.input.skip_to(end)?;
        Ok(flags)
    }

    /// Nothing at the end of one file.
    fn next_block(&mut self, flags: u32) -> io::Result<Option<Vec<u8>>> {
        let length = self.number()?;
        if length == 0 {
            return Ok(None);
        }
        let packed_length = self.number()?;
        if length > MAX_BLOCK_BYTES || packed_length > length {
            return Err(io::Error::other("an impossible block size"));
        }
        let is_packed = packed_length < length;
        let adler = self.number_if(flags & ADLER_OF_DATA != 0)?;
        let crc = self.number_if(flags & CRC_OF_DATA != 0)?;
        self.number_if(is_packed && flags & ADLER_OF_PACKED != 0)?;
        self.number_if(is_packed && flags & CRC_OF_PACKED != 0)?;
        let mut block = vec![0; packed_length as usize];
        self.input.read_exact(&mut block)?;
        if is_packed {
            block = unpack(&block, length as usize)?;
        }
        if adler.is_some_and(|stated| stated != adler2::adler32_slice(&block))
            || crc.is_some_and(|stated| stated != crc_of(&block))
        {
            return Err(io::Error::other("wrong checksum"));
        }
        Ok(Some(block))
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 {
            match self.flags {
                None if self.input.peek(1)?.is_empty() => return Ok(0),
                None => self.flags = Some(self.header()?),
                Some(flags) => match self.next_block(flags)? {
                    Some(block) => self.block = io::Cursor::new(block),
                    None => self.flags = None,
                },
            }
        }
        self.block.read(buffer)
    }
}

fn crc_of(block: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(block);
    crc.sum()
}

/// One block of LZO1X, of at most `limit` bytes.
pub fn unpack(packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut block = vec![0; limit];
    let length = lzokay::decompress::decompress(packed, &mut block)
        .map_err(|_| io::Error::other("a bad LZO block"))?;
    block.truncate(length);
    Ok(block)
}
