//! The one file of a zip archive, read as a stream. The crates for zip need to seek, which a pipe cannot.

use std::io::{self, BufRead, Read};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;

use super::input::{self, Input};

const HEADER_BYTES: usize = 30;
const DEFLATED: u16 = 8;
/// The checksum and the sizes, which may follow the data, and the mark of what comes then.
const TRAILER_BYTES: usize = 28;

pub struct Member<'r> {
    data: CrcReader<DeflateDecoder<Input<'r>>>,
    stated_sum: [u8; 4],
}

fn unsupported(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("it is a zip file {what}; unpack it first"))
}

impl<'r> Member<'r> {
    pub fn open(mut input: Input<'r>) -> io::Result<Self> {
        let header: [u8; HEADER_BYTES] = *input.peek(HEADER_BYTES)?.first_chunk().ok_or_else(input::cut_short)?;
        let field = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
        if field(6) & 1 != 0 {
            return Err(unsupported("with a password"));
        } else if field(8) != DEFLATED {
            return Err(unsupported("that does not start with a deflated file"));
        }
        input.consume(HEADER_BYTES);
        input.skip_to(input.position() + u64::from(field(26)) + u64::from(field(28)))?;
        let stated_sum = [header[14], header[15], header[16], header[17]];
        Ok(Self { data: CrcReader::new(DeflateDecoder::new(input)), stated_sum })
    }

    pub fn input(&mut self) -> &mut Input<'r> {
        self.data.get_mut().get_mut()
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.data.read(buffer)?;
        if length > 0 || buffer.is_empty() {
            return Ok(length);
        }
        let (sum, stated) = (self.data.crc().sum().to_le_bytes(), self.stated_sum);
        let mut trailer = self.input().peek(TRAILER_BYTES)?.windows(4).take(TRAILER_BYTES - 3);
        if trailer.clone().any(|bytes| bytes == b"PK\x03\x04") {
            Err(unsupported("with several files"))
        } else if sum == stated || trailer.any(|bytes| bytes == sum) {
            Ok(0)
        } else {
            Err(io::Error::other("wrong checksum"))
        }
    }
}
