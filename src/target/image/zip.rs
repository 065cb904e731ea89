//! The one file of a zip archive. The list of files is at the archive's end, so a pipe goes to a
//! temporary file first.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use flate2::Crc;
use flate2::bufread::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::bundle;
use super::input::{self, Input};
use super::limits::{self, MAX_SPOOL_BYTES};
use super::spool::Temporary;
use crate::text;

/// Where the Finder of macOS puts a file's attributes.
const MACOS_ATTRIBUTES: &str = "__MACOSX/";

enum Data<'r> {
    Stored(Input<'r>),
    Deflated(DeflateDecoder<Input<'r>>),
}

/// The crate's own reader borrows its archive and bypasses the meter, so the crate only says where
/// the data is.
pub struct Member<'r> {
    data: Data<'r>,
    checksum: Crc,
    stated_checksum: u32,
}

fn unsupported(what: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::Unsupported,
        format!("it is a zip file {what}; unpack it with `unzip FILE`"),
    )
}

fn damaged(error: zip::result::ZipError) -> io::Error {
    input::corrupt(format!(
        "its list of zipped files is damaged or cut off ({error})"
    ))
}

fn seekable(mut input: Input) -> io::Result<Rc<File>> {
    if let Some((file, 0)) = input.in_place() {
        return Ok(Rc::clone(file));
    }
    let temporary = Temporary::create(&Temporary::directories())?;
    let mut buffer = vec![0; 64 << 10];
    loop {
        let offset = input.position();
        let length = input.read(&mut buffer)?;
        if length == 0 {
            return Ok(Rc::new(temporary.file));
        }
        if input.position() > MAX_SPOOL_BYTES {
            return Err(limits::exceeded(format!(
                "{} GiB for a zip file; unpack it first",
                MAX_SPOOL_BYTES >> 30
            )));
        }
        temporary
            .file
            .write_all_at(&buffer[..length], offset)
            .map_err(|error| temporary.refusal(error))?;
    }
}

fn only_file(archive: &mut ZipArchive<BufReader<&File>>) -> io::Result<usize> {
    let mut found = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        let name = entry.name_raw();
        if entry.is_dir()
            || name.starts_with(MACOS_ATTRIBUTES.as_bytes())
            || name.ends_with(b".DS_Store")
        {
            continue;
        }
        found.push((index, text::from_bytes(name)));
    }
    if found.iter().any(|(_, name)| !bundle::is_companion(name)) {
        found.retain(|(_, name)| !bundle::is_companion(name));
    }
    match &found[..] {
        [] => Err(io::Error::other("it is a zip file with no file in it")),
        [(only, _)] => Ok(*only),
        _ => Err(unsupported("with several files")),
    }
}

impl<'r> Member<'r> {
    pub fn open(input: Input<'r>) -> io::Result<Self> {
        let meter = input.meter;
        let file = seekable(input)?;
        let mut archive = ZipArchive::new(BufReader::new(&*file)).map_err(damaged)?;
        let index = only_file(&mut archive)?;
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        if entry.encrypted() {
            return Err(unsupported("with a password"));
        }
        let start = entry.data_start().ok_or_else(input::cut_short)?;
        let end = start.saturating_add(entry.compressed_size());
        let packed = Input::file(Rc::clone(&file), start..end, meter);
        let data = match entry.compression() {
            CompressionMethod::STORE => Data::Stored(packed),
            CompressionMethod::DEFLATE => Data::Deflated(DeflateDecoder::new(packed)),
            _ => return Err(unsupported("with another method than deflate")),
        };
        Ok(Self {
            data,
            checksum: Crc::new(),
            stated_checksum: entry.crc32(),
        })
    }

    pub fn input(&mut self) -> &mut Input<'r> {
        match &mut self.data {
            Data::Stored(input) => input,
            Data::Deflated(decoder) => decoder.get_mut(),
        }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match &mut self.data {
            Data::Stored(input) => input.read(buffer)?,
            Data::Deflated(decoder) => decoder.read(buffer)?,
        };
        self.checksum.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() && self.checksum.sum() != self.stated_checksum {
            return Err(input::corrupt("its zipped file has a wrong checksum"));
        }
        Ok(length)
    }
}
