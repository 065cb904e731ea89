//! The entries of a tar archive.
//!
//! The tar crate's own reader takes a cut between entries for the end, holds extended headers of
//! any size, and knows no PAX sparse files. So only its header layouts are used.

use std::io::{self, BufRead};

use tar::Header;

use super::input::{self, Input};
use super::limits::{self, MAX_EXTENSION_BYTES, MAX_EXTENSIONS_PER_ENTRY, MAX_PATH_BYTES};
use super::sparse::{PaxMap, Segments};
use crate::tree::{DeviceNumber, Kind};

pub const BLOCK: usize = 512;
/// How far zeros are followed after the end. Writers pad to a record, usually of 10 KiB.
pub const MAX_PADDING: u64 = 16 << 20;
const CHECKSUM: std::ops::Range<usize> = 148..156;

#[derive(Default)]
pub struct Entry {
    /// Without `.`, `..` and outer slashes, so empty for the root.
    pub path: Vec<u8>,
    pub link: Vec<u8>,
    /// Nothing for a hard link.
    pub kind: Option<Kind>,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub device: DeviceNumber,
    pub size: u64,
    pub segments: Segments,
}

/// What extended headers say of the entry that follows them.
#[derive(Default)]
struct Overrides {
    path: Option<Vec<u8>>,
    link: Option<Vec<u8>>,
    size: Option<u64>,
    uid: Option<u64>,
    gid: Option<u64>,
    sparse: PaxMap,
}

pub struct Entries<'r> {
    pub input: Input<'r>,
    /// The entry that [`Self::advance`] came to. Its buffers are used again.
    pub entry: Entry,
    pub has_end_mark: bool,
    data_end: u64,
}

fn header_sum(block: &[u8], value: for<'a> fn(&'a u8) -> i32) -> i32 {
    block.iter().map(value).sum::<i32>() - block[CHECKSUM].iter().map(value).sum::<i32>()
        + 8 * i32::from(b' ')
}

/// Some old writers summed signed bytes.
fn matches_checksum(block: &[u8], stated: i32) -> bool {
    stated == header_sum(block, |byte| i32::from(*byte))
        || stated == header_sum(block, |byte| i32::from(*byte as i8))
}

pub fn is_header(block: &[u8]) -> bool {
    block.len() == BLOCK
        && number(&block[CHECKSUM])
            .ok()
            .and_then(|stated| stated.try_into().ok())
            .is_some_and(|stated| matches_checksum(block, stated))
}

/// Octal, or GNU's base 256. A blank field is zero.
pub fn number(field: &[u8]) -> io::Result<u64> {
    let value = match field {
        [0x80, rest @ ..] => rest.iter().try_fold(0u64, |value, byte| {
            Some(value.checked_mul(256)? | u64::from(*byte))
        }),
        _ => (until_nul(field).trim_ascii().iter()).try_fold(0, |value, digit| {
            Some(value << 3 | u64::from(char::from(*digit).to_digit(8)?))
        }),
    };
    value.ok_or_else(|| input::corrupt("a tar header holds a bad number"))
}

pub fn decimal(digits: &[u8]) -> io::Result<u64> {
    let value = str::from_utf8(digits)
        .ok()
        .and_then(|digits| digits.parse().ok());
    value.ok_or_else(|| input::corrupt("an extended tar header holds a bad number"))
}

fn until_nul(field: &[u8]) -> &[u8] {
    &field[..memchr::memchr(0, field).unwrap_or(field.len())]
}

/// Resolves `.` and `..` by the text alone, as engines do, so that no name leaves the root.
pub fn clean_path(path: &[u8], clean: &mut Vec<u8>) {
    clean.clear();
    for part in path.split(|byte| *byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => clean.truncate(memchr::memrchr(b'/', clean).unwrap_or(0)),
            _ => {
                if !clean.is_empty() {
                    clean.push(b'/');
                }
                clean.extend_from_slice(part);
            }
        }
    }
}

const NO_ARCHIVE: &str =
    "it is not a tar archive, nor a disk image of a known kind; `file FILE` may say what it is";
/// pixz adds its list of files after the archive.
const PIXZ_INDEX: [u8; 8] = 0xdbae_14d6_2e32_4ca6_u64.to_le_bytes();

fn not_an_archive(start: &[u8]) -> io::Error {
    let cause = match start {
        [] => "it is empty",
        _ => {
            if start.get(257..262) != Some(b"ustar") {
                NO_ARCHIVE
            } else if start.len() < BLOCK {
                return input::cut_short();
            } else {
                return input::corrupt("the first tar header has a wrong checksum");
            }
        }
    };
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

impl<'r> Entries<'r> {
    pub fn new(input: Input<'r>) -> Self {
        Self {
            input,
            entry: Entry::default(),
            has_end_mark: false,
            data_end: 0,
        }
    }

    /// Moves to the next entry, if there is one, and leaves the input at its data.
    pub fn advance(&mut self) -> io::Result<bool> {
        let mut overrides = Overrides::default();
        for extensions in 0..=MAX_EXTENSIONS_PER_ENTRY {
            let Some(header) = self.header()? else {
                return if extensions == 0 || self.has_end_mark {
                    Ok(false)
                } else {
                    Err(input::cut_short())
                };
            };
            let size = number(&header.as_old().size)?;
            match header.as_old().linkflag[0] {
                b'L' => overrides.path = Some(self.extension(size)?),
                b'K' => overrides.link = Some(self.extension(size)?),
                b'x' | b'X' => overrides.read_pax(&self.extension(size)?)?,
                // A global header or a volume label.
                b'g' | b'V' => drop(self.extension(size)?),
                b'M' => {
                    return Err(io::Error::other(
                        "it is one volume of a multi-volume archive",
                    ));
                }
                _ => return self.describe(&header, size, overrides).map(|()| true),
            }
        }
        Err(limits::exceeded(format!(
            "{MAX_EXTENSIONS_PER_ENTRY} extended headers for one entry"
        )))
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        self.input.skip_to(self.data_end)?;
        // Some image builders end a layer right after the last byte of data.
        if self.data_end > 0 && self.input.peek(1)?.is_empty() {
            return Ok(None);
        }
        let position = self.data_end.next_multiple_of(BLOCK as u64);
        self.input.skip_to(position)?;
        let block = self.input.peek(BLOCK)?;
        if is_header(block) {
            let header = Header::from_byte_slice(block).clone();
            self.input.consume(BLOCK);
            return Ok(Some(header));
        }
        if block.len() == BLOCK && block.iter().all(|byte| *byte == 0) {
            return self.finish(position).map(|()| None);
        }
        if position == 0 {
            return Err(not_an_archive(block));
        }
        match block.len() {
            0 => Ok(None),
            BLOCK => Err(input::corrupt(format!(
                "the tar header at byte {position} has a wrong checksum"
            ))),
            _ => Err(input::cut_short()),
        }
    }

    /// Reading to the very end makes a decompressor compare its checksum, and shows a wiped header.
    fn finish(&mut self, position: u64) -> io::Result<()> {
        self.has_end_mark = true;
        match self.input.skip_zeros(MAX_PADDING)? {
            true if position == 0 => Err(io::Error::other(NO_ARCHIVE)),
            true if self.input.peek(8)? == PIXZ_INDEX => {
                io::copy(&mut self.input, &mut io::sink()).map(drop)
            }
            true => Err(input::corrupt(format!(
                "data follows the end mark at byte {position}"
            ))),
            false => Ok(()),
        }
    }

    fn expect_data(&mut self, size: u64) -> io::Result<()> {
        let end = self
            .input
            .position()
            .checked_add(size)
            .filter(|end| i64::try_from(*end).is_ok());
        self.data_end = end.ok_or_else(|| input::corrupt("an entry has an impossible size"))?;
        Ok(())
    }

    fn extension(&mut self, size: u64) -> io::Result<Vec<u8>> {
        if size > MAX_EXTENSION_BYTES {
            return Err(limits::exceeded(format!(
                "{} MiB for an extended tar header",
                MAX_EXTENSION_BYTES >> 20
            )));
        }
        self.input.meter.count_extension(size)?;
        self.expect_data(size)?;
        let mut bytes = Vec::with_capacity(size as usize);
        self.input
            .copy(size, &mut |piece| io::Write::write_all(&mut bytes, piece))?;
        Ok(bytes)
    }

    fn describe(&mut self, header: &Header, size: u64, mut overrides: Overrides) -> io::Result<()> {
        let fields = header.as_old();
        let path = overrides
            .sparse
            .path
            .take()
            .or(overrides.path)
            .map_or_else(|| header.path_bytes(), Into::into);
        let path = until_nul(&path);
        let link = until_nul(overrides.link.as_deref().unwrap_or(&fields.linkname));
        if path.len().max(link.len()) > MAX_PATH_BYTES {
            return Err(limits::exceeded(format!(
                "{MAX_PATH_BYTES} bytes for a path"
            )));
        }
        let flag = fields.linkflag[0];
        let entry = &mut self.entry;
        entry.kind = match flag {
            b'1' => None,
            b'2' => Some(Kind::Link),
            b'3' => Some(Kind::CharDevice),
            b'4' => Some(Kind::BlockDevice),
            b'5' | b'D' => Some(Kind::Directory),
            b'6' => Some(Kind::Fifo),
            _ => {
                if path.ends_with(b"/") {
                    Some(Kind::Directory)
                } else {
                    Some(Kind::File)
                }
            }
        };
        clean_path(path, &mut entry.path);
        match entry.kind {
            None => clean_path(link, &mut entry.link),
            Some(_) => link.clone_into(&mut entry.link),
        }
        let narrow = |value: u64| u32::try_from(value).unwrap_or(u32::MAX);
        entry.mode = (number(&fields.mode)? & 0o7777) as u16;
        entry.uid = narrow(overrides.uid.map_or_else(|| number(&fields.uid), Ok)?);
        entry.gid = narrow(overrides.gid.map_or_else(|| number(&fields.gid), Ok)?);
        if matches!(flag, b'3' | b'4') {
            let (major, minor) = header.as_bytes()[329..345].split_at(8);
            entry.device = DeviceNumber {
                major: narrow(number(major)?),
                minor: narrow(number(minor)?),
            };
        }

        let stored = if matches!(flag, b'1'..=b'6') {
            0
        } else {
            overrides.size.unwrap_or(size)
        };
        let gnu_map = match header.as_gnu() {
            Some(gnu) if flag == b'S' => Some(super::sparse::read_gnu_map(gnu, &mut self.input)?),
            _ => None,
        };
        self.expect_data(stored)?;
        let map = if gnu_map.is_some() {
            gnu_map
        } else {
            overrides.sparse.finish(&mut self.input)?
        };
        self.entry.size = map.as_ref().map_or(stored, |map| map.size);
        self.entry
            .segments
            .set(map, self.input.position()..self.data_end)
    }
}

impl Overrides {
    /// Each record is `LENGTH KEY=VALUE\n`, and a value may hold any byte.
    fn read_pax(&mut self, mut records: &[u8]) -> io::Result<()> {
        let malformed = || input::corrupt("a PAX header is malformed");
        while !matches!(records, [] | [0, ..]) {
            let space = memchr::memchr(b' ', records).ok_or_else(malformed)?;
            let length = usize::try_from(decimal(&records[..space])?).map_err(|_| malformed())?;
            let record = records
                .get(space + 1..length)
                .and_then(|rest| rest.strip_suffix(b"\n"))
                .ok_or_else(malformed)?;
            let equals = memchr::memchr(b'=', record).ok_or_else(malformed)?;
            match (&record[..equals], &record[equals + 1..]) {
                (_, b"") => {}
                (b"path", value) => self.path = Some(value.to_vec()),
                (b"linkpath", value) => self.link = Some(value.to_vec()),
                (b"size", value) => self.size = Some(decimal(value)?),
                (b"uid", value) => self.uid = Some(decimal(value)?),
                (b"gid", value) => self.gid = Some(decimal(value)?),
                (key, value) => self.sparse.note(key, value)?,
            }
            records = &records[length..];
        }
        Ok(())
    }
}
