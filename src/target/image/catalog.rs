//! Every entry read so far, and where its bytes can be found. Kept small, since there may be
//! millions.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use super::entries::Entry;
use super::limits::{self, MAX_ENTRIES, MAX_NAME_BYTES, MAX_SPOOL_BYTES};
use super::spool::Spool;
use crate::tree::{Contents, DeviceNumber, Kind};

/// A stretch of the catalog's names.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

/// Where bytes are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Volume {
    Spool,
    /// One of the archive's own files.
    File(u16),
    /// A hole in a sparse file.
    Zeros,
}

#[derive(Clone)]
pub struct Piece {
    pub in_file: Range<u64>,
    pub volume: Volume,
    pub start: u64,
}

#[derive(Clone, Copy)]
pub enum Data {
    Nothing,
    Whole {
        volume: Volume,
        start: u64,
    },
    /// In order. What lies between them was not kept.
    Pieces {
        first: u32,
        end: u32,
    },
    Symlink(Span),
    HardLink(Span),
    Device(DeviceNumber),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RecordId(pub u32);

pub struct Record {
    pub directory: Span,
    pub name: Span,
    pub kind: Kind,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub data: Data,
}

pub struct Catalog {
    records: Vec<Record>,
    names: Vec<u8>,
    pieces: Vec<Piece>,
    files: Vec<Rc<File>>,
    pub spool: Spool,
    /// Neighbours in an archive mostly share it.
    last_directory: Span,
}

impl Catalog {
    pub fn new() -> Self {
        Self {
            records: Vec::new(),
            names: Vec::new(),
            pieces: Vec::new(),
            files: Vec::new(),
            spool: Spool::new(MAX_SPOOL_BYTES),
            last_directory: Span::default(),
        }
    }

    pub fn record(&self, id: RecordId) -> &Record {
        &self.records[id.0 as usize]
    }

    pub fn name(&self, span: Span) -> &[u8] {
        &self.names[span.start as usize..span.end as usize]
    }

    fn add_name(&mut self, name: &[u8]) -> io::Result<Span> {
        if self.names.len() + name.len() > MAX_NAME_BYTES {
            return Err(limits::exceeded(format!(
                "{} MiB of file names",
                MAX_NAME_BYTES >> 20
            )));
        }
        let start = self.names.len() as u32;
        self.names.extend_from_slice(name);
        Ok(Span {
            start,
            end: self.names.len() as u32,
        })
    }

    /// `contents` is used for a regular file.
    pub fn add(&mut self, entry: &Entry, contents: Data) -> io::Result<RecordId> {
        if self.records.len() == MAX_ENTRIES {
            return Err(limits::too_many_entries());
        }
        let (directory, name) = match memchr::memrchr(b'/', &entry.path) {
            Some(slash) => (&entry.path[..slash], &entry.path[slash + 1..]),
            None => (&[][..], &entry.path[..]),
        };
        if !self.name(self.last_directory).starts_with(directory) {
            self.last_directory = self.add_name(directory)?;
        }
        let directory = Span {
            end: self.last_directory.start + directory.len() as u32,
            ..self.last_directory
        };
        let (data, size) = match entry.kind {
            None => (Data::HardLink(self.add_name(&entry.link)?), 0),
            Some(Kind::Link) => (
                Data::Symlink(self.add_name(&entry.link)?),
                entry.link.len() as u64,
            ),
            Some(Kind::CharDevice | Kind::BlockDevice) => (Data::Device(entry.device), 0),
            Some(Kind::File) => (contents, entry.size),
            Some(_) => (Data::Nothing, 0),
        };
        let name = self.add_name(name)?;
        let kind = entry.kind.unwrap_or(Kind::File);
        self.records.push(Record {
            directory,
            name,
            kind,
            mode: entry.mode,
            uid: entry.uid,
            gid: entry.gid,
            size,
            data,
        });
        Ok(RecordId(self.records.len() as u32 - 1))
    }

    pub fn add_pieces(&mut self, pieces: impl IntoIterator<Item = Piece>) -> io::Result<Data> {
        let first = self.pieces.len() as u32;
        self.pieces.extend(pieces);
        if self.pieces.len() > MAX_ENTRIES {
            return Err(limits::exceeded(format!("{MAX_ENTRIES} pieces of files")));
        }
        Ok(Data::Pieces {
            first,
            end: self.pieces.len() as u32,
        })
    }

    /// There is at most one file for the archive and one for each layer.
    pub fn add_file(&mut self, file: &Rc<File>) -> Volume {
        self.files.push(Rc::clone(file));
        Volume::File(self.files.len() as u16 - 1)
    }

    /// The part of the archive's own file that holds a whole entry.
    pub fn in_place(&self, id: RecordId) -> Option<(Rc<File>, Range<u64>)> {
        let &Record {
            data:
                Data::Whole {
                    volume: Volume::File(file),
                    start,
                },
            size,
            ..
        } = self.record(id)
        else {
            return None;
        };
        Some((
            Rc::clone(&self.files[usize::from(file)]),
            start..start + size,
        ))
    }

    pub fn read_at(&self, id: RecordId, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let record = self.record(id);
        if offset >= record.size || buffer.is_empty() {
            return Ok(0);
        }
        let piece = match record.data {
            Data::Whole { volume, start } => Some(Piece {
                in_file: 0..record.size,
                volume,
                start,
            }),
            Data::Pieces { first, end } => {
                let pieces = &self.pieces[first as usize..end as usize];
                pieces
                    .get(pieces.partition_point(|piece| piece.in_file.end <= offset))
                    .cloned()
            }
            _ => None,
        };
        let Some(piece) = piece.filter(|piece| piece.in_file.contains(&offset)) else {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "this part was not kept when the archive was read",
            ));
        };
        let length = (piece.in_file.end - offset).min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..length];
        let position = piece.start + (offset - piece.in_file.start);
        let read = match piece.volume {
            Volume::Spool => self.spool.read_at(buffer, position)?,
            Volume::File(file) => self.files[usize::from(file)].read_at(buffer, position)?,
            Volume::Zeros => io::Read::read(&mut io::repeat(0), buffer)?,
        };
        if read == 0 {
            Err(io::Error::other(
                "the archive has shrunk since it was opened",
            ))
        } else {
            Ok(read)
        }
    }
}
