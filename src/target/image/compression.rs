//! The ways to pack one file, known by their first bytes. A layer's name and media type cannot be
//! trusted to say which it is.

use std::io::{self, BufRead, Read};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::GzDecoder;
use lz4_flex::frame::FrameDecoder as Lz4Decoder;
use lzma_rust2::{LzmaReader, XzReader};
use ruzstd::decoding::errors::FrameDecoderError;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::input::{self, Input};
use super::limits::{self, MAX_WINDOW_BYTES};
use super::{android, entries, lzop, zip};

/// Such as a sparse image in a gzip file in a zip file.
const MAX_NESTING: usize = 3;

/// What the xz decoder needs beside its window.
const XZ_OVERHEAD_KIB: u32 = 1024;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
    Zip,
    Lz4,
    Lzo,
    Lzma,
    AndroidSparse,
}

impl Compression {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            [b'P', b'K', 3, 4, ..] => Some(Self::Zip),
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Some(Self::Lz4),
            [0x5d, 0, 0, ..] => Some(Self::Lzma),
            _ if start.starts_with(lzop::MARK) => Some(Self::Lzo),
            _ if start.starts_with(android::MARK) => Some(Self::AndroidSparse),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Bzip2 => "bzip2",
            Self::Zip => "zip",
            Self::Lz4 => "LZ4",
            Self::Lzo => "LZO",
            Self::Lzma => "LZMA",
            Self::AndroidSparse => "Android sparse",
        }
    }
}

/// The input itself if it is not compressed.
pub fn expand(mut input: Input<'_>) -> io::Result<Input<'_>> {
    for _ in 0..MAX_NESTING {
        let start = input.peek(entries::BLOCK)?;
        match Compression::of(start) {
            Some(compression) if !entries::is_header(start) => input = decode(input, compression)?,
            _ => break,
        }
    }
    Ok(input)
}

fn window_exceeded(compression: Compression) -> io::Error {
    limits::exceeded(format!(
        "{} MiB for the {} window; decompress it first, for zstd with `zstd -d --long=31 FILE`",
        MAX_WINDOW_BYTES >> 20,
        compression.name()
    ))
}

fn decode(input: Input<'_>, compression: Compression) -> io::Result<Input<'_>> {
    let limit = (MAX_WINDOW_BYTES >> 10) as u32 + XZ_OVERHEAD_KIB;
    let meter = input.meter;
    let mut decoder = match compression {
        Compression::Gzip => Decoder::Gzip(Some(Box::new(GzDecoder::new(input)))),
        Compression::Zstd => {
            let mut frame = Box::new(FrameDecoder::new());
            frame.set_max_window_size(MAX_WINDOW_BYTES);
            Decoder::Zstd(input, frame)
        }
        Compression::Bzip2 => Decoder::Bzip2(Box::new(MultiBzDecoder::new(input))),
        Compression::Zip => Decoder::Zip(Box::new(zip::Member::open(input)?)),
        Compression::Xz => Decoder::Xz(Box::new(XzReader::new_mem_limit(input, true, limit))),
        Compression::Lzma => {
            Decoder::Lzma(Box::new(LzmaReader::new_mem_limit(input, limit, None)?))
        }
        Compression::Lz4 => Decoder::Lz4(Box::new(Lz4Decoder::new(input))),
        Compression::Lzo => Decoder::Lzo(Box::new(lzop::Lzop::new(input))),
        Compression::AndroidSparse => Decoder::Sparse(Box::new(android::SparseImage::open(input)?)),
    };
    let read = move |buffer: &mut [u8]| {
        let length = decoder
            .read(buffer)
            .map_err(|error| decoder.explain(compression, error))?;
        meter.count_expanded(length)?;
        Ok(length)
    };
    Ok(Input::derived(Reader(read), meter))
}

struct Reader<F>(F);

impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for Reader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0(buffer)
    }
}

enum Decoder<'r> {
    /// Nothing after the last member.
    Gzip(Option<Box<GzDecoder<Input<'r>>>>),
    Zstd(Input<'r>, Box<FrameDecoder>),
    Xz(Box<XzReader<Input<'r>>>),
    Bzip2(Box<MultiBzDecoder<Input<'r>>>),
    Zip(Box<zip::Member<'r>>),
    Lz4(Box<Lz4Decoder<Input<'r>>>),
    Lzo(Box<lzop::Lzop<'r>>),
    Lzma(Box<LzmaReader<Input<'r>>>),
    Sparse(Box<android::SparseImage<'r>>),
}

impl Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Gzip(member) => read_gzip(member, buffer),
            Self::Zstd(input, frame) => read_zstd(input, frame, buffer),
            Self::Xz(reader) => reader.read(buffer),
            Self::Bzip2(reader) => reader.read(buffer),
            Self::Zip(member) => member.read(buffer),
            Self::Lz4(reader) => read_lz4(reader, buffer),
            Self::Lzo(reader) => reader.read(buffer),
            Self::Lzma(reader) => reader.read(buffer),
            Self::Sparse(reader) => reader.read(buffer),
        }
    }

    /// Decoders wrap the errors of their input, each in its own way, so the input is asked
    /// directly.
    fn explain(&mut self, compression: Compression, error: io::Error) -> io::Error {
        let input = match self {
            Self::Gzip(None) => return error,
            Self::Gzip(Some(member)) => member.get_mut(),
            Self::Zstd(input, _) => input,
            Self::Xz(reader) => reader.inner_mut(),
            Self::Bzip2(reader) => reader.get_mut(),
            Self::Zip(_) if error.kind() == io::ErrorKind::InvalidData => return error,
            Self::Zip(member) => member.input(),
            Self::Lz4(reader) => reader.get_mut(),
            Self::Lzo(reader) => &mut reader.input,
            Self::Lzma(reader) => reader.inner_mut(),
            Self::Sparse(reader) => &mut reader.input,
        };
        let ran_out = input.ran_out();
        match (input.fill_buf(), error.kind()) {
            (Err(cause), _) => cause,
            (_, io::ErrorKind::OutOfMemory) => window_exceeded(compression),
            _ => {
                if ran_out {
                    input::cut_short()
                } else {
                    input::corrupt(format!(
                        "its {} data does not decode ({error})",
                        compression.name()
                    ))
                }
            }
        }
    }
}

/// Unlike `MultiGzDecoder`, this accepts the zeros with which bsdtar pads its output.
fn read_gzip(member: &mut Option<Box<GzDecoder<Input>>>, buffer: &mut [u8]) -> io::Result<usize> {
    while let Some(decoder) = member {
        if let length @ 1.. = decoder.read(buffer)? {
            return Ok(length);
        }
        let has_more = decoder.get_mut().skip_zeros(entries::MAX_PADDING)?;
        *member = if has_more {
            member
                .take()
                .map(|done| Box::new(GzDecoder::new(done.into_inner())))
        } else {
            None
        };
    }
    Ok(0)
}

/// The crate's reader answers "end" after each frame.
fn read_lz4(reader: &mut Lz4Decoder<Input>, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        let length = reader.read(buffer)?;
        if length > 0 || buffer.is_empty() || reader.get_mut().peek(1)?.is_empty() {
            return Ok(length);
        }
    }
}

fn zstd_failure(error: FrameDecoderError) -> io::Error {
    match error {
        FrameDecoderError::WindowSizeTooBig { .. } => io::ErrorKind::OutOfMemory.into(),
        other => io::Error::other(other),
    }
}

/// ruzstd's own reader stops after one frame and does not compare checksums.
fn read_zstd(input: &mut Input, frame: &mut FrameDecoder, buffer: &mut [u8]) -> io::Result<usize> {
    while frame.can_collect() == 0 {
        if !frame.is_finished() {
            frame
                .decode_blocks(&mut *input, BlockDecodingStrategy::UptoBlocks(1))
                .map_err(zstd_failure)?;
            continue;
        }
        if frame
            .get_checksum_from_data()
            .is_some_and(|stated| Some(stated) != frame.get_calculated_checksum())
        {
            return Err(io::Error::other("wrong checksum"));
        }
        if !input.skip_zeros(entries::MAX_PADDING)? {
            return Ok(0);
        }
        if let &[0x50..=0x5f, 0x2a, 0x4d, 0x18, a, b, c, d] = input.peek(8)? {
            // A skippable frame.
            input.skip_to(input.position() + 8 + u64::from(u32::from_le_bytes([a, b, c, d])))?;
        } else {
            frame.reset(&mut *input).map_err(zstd_failure)?;
        }
    }
    frame.read(buffer)
}
