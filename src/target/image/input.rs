//! Buffered bytes that only go forward: from part of a file, where skipping is free, or from a
//! stream. An image may come from a pipe, so no reader may need to go back.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use super::meter::Meter;

const BUFFER: usize = 128 << 10;
/// Most of what follows a header in a file is skipped, so reading further ahead is waste.
const PEEK_AHEAD: usize = 4096;

enum Origin<'r> {
    File {
        file: Rc<File>,
        range: Range<u64>,
    },
    /// Comes from outside the program.
    Pipe(&'r mut dyn Read),
    /// Comes from another input, which has counted it.
    Derived(Box<dyn Read + 'r>),
}

pub struct Input<'r> {
    origin: Origin<'r>,
    pub meter: &'r Meter,
    buffer: Vec<u8>,
    unread: Range<usize>,
    position: u64,
    ran_out: bool,
    /// A decoder that has failed must not be asked again.
    failure: Option<(io::ErrorKind, String)>,
}

pub fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short")
}

pub fn corrupt(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("it is corrupt: {cause}"),
    )
}

impl<'r> Input<'r> {
    fn new(origin: Origin<'r>, meter: &'r Meter) -> Self {
        Self {
            origin,
            meter,
            buffer: vec![0; BUFFER],
            unread: 0..0,
            position: 0,
            ran_out: false,
            failure: None,
        }
    }

    pub fn file(file: Rc<File>, range: Range<u64>, meter: &'r Meter) -> Self {
        Self::new(Origin::File { file, range }, meter)
    }

    pub fn pipe(pipe: &'r mut dyn Read, meter: &'r Meter) -> Self {
        Self::new(Origin::Pipe(pipe), meter)
    }

    pub fn derived(stream: impl Read + 'r, meter: &'r Meter) -> Self {
        Self::new(Origin::Derived(Box::new(stream)), meter)
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether more was asked for than there is.
    pub fn ran_out(&self) -> bool {
        self.ran_out
    }

    /// The file in which these bytes can be read again later, and the offset of the first.
    pub fn in_place(&self) -> Option<(&Rc<File>, u64)> {
        match &self.origin {
            Origin::File { file, range } => Some((file, range.start)),
            _ => None,
        }
    }

    /// Adds to the buffer, and says whether there was anything to add.
    fn read_more(&mut self, from_file: usize) -> io::Result<bool> {
        if let Some((kind, message)) = &self.failure {
            return Err(io::Error::new(*kind, message.clone()));
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let space = &mut self.buffer[self.unread.end..];
        let result = loop {
            let result = match &mut self.origin {
                Origin::File { file, range } => {
                    let offset = range.start + self.position + self.unread.end as u64;
                    let length = range
                        .end
                        .saturating_sub(offset)
                        .min(from_file.min(space.len()) as u64);
                    file.read_at(&mut space[..length as usize], offset)
                        .inspect(|read| self.meter.count_read(*read))
                }
                Origin::Pipe(pipe) => pipe
                    .read(space)
                    .inspect(|read| self.meter.count_read(*read)),
                Origin::Derived(stream) => stream.read(space),
            };
            if !result
                .as_ref()
                .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
            {
                break result;
            }
        };
        let length =
            result.inspect_err(|error| self.failure = Some((error.kind(), error.to_string())))?;
        self.unread.end += length;
        Ok(length > 0)
    }

    /// The next few bytes, without taking them. Fewer only at the end.
    pub fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        while self.unread.len() < length && self.read_more(PEEK_AHEAD)? {}
        Ok(&self.buffer[self.unread.clone()][..length.min(self.unread.len())])
    }

    /// Hands the next `length` bytes to `sink`, in pieces.
    pub fn copy(
        &mut self,
        mut length: u64,
        sink: &mut dyn FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while length > 0 {
            let available = self.fill_buf()?;
            let piece = length.min(available.len() as u64) as usize;
            if piece == 0 {
                return Err(cut_short());
            }
            sink(&available[..piece])?;
            self.consume(piece);
            length -= piece as u64;
        }
        Ok(())
    }

    pub fn skip_to(&mut self, position: u64) -> io::Result<()> {
        let length = position
            .checked_sub(self.position)
            .ok_or_else(|| corrupt("its entries overlap"))?;
        match &self.origin {
            Origin::File { range, .. } if position > range.end - range.start => {
                self.ran_out = true;
                Err(cut_short())
            }
            Origin::File { .. } if length > self.unread.len() as u64 => {
                self.position = position;
                self.unread = 0..0;
                Ok(())
            }
            _ => self.copy(length, &mut |_| Ok(())),
        }
    }

    /// Passes over up to about `limit` zero bytes, and says whether something else follows.
    pub fn skip_zeros(&mut self, limit: u64) -> io::Result<bool> {
        let end = self.position.saturating_add(limit);
        while self.position < end {
            let available = self.fill_buf()?;
            let length = available.len();
            let other = available.iter().position(|byte| *byte != 0);
            self.consume(other.unwrap_or(length));
            if length == 0 || other.is_some() {
                return Ok(other.is_some());
            }
        }
        Ok(false)
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() {
            self.ran_out = !self.read_more(BUFFER)?;
        }
        Ok(&self.buffer[self.unread.clone()])
    }

    fn consume(&mut self, length: usize) {
        self.unread.start += length;
        self.position += length as u64;
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}
