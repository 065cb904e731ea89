//! Splits a stream of UTF-8 or UTF-16 into lines of bounded length.

use std::io::{self, Read};

const CHUNK_BYTES: u64 = 64 << 10;
/// A longer line is handed on in pieces.
const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_BYTES: u64 = 2 << 30;
/// A log may hold some: zeros after a crash, or the noise of a serial line.
const MAX_BINARY_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub struct RawLine<'l> {
    pub bytes: &'l [u8],
    pub number: u64,
    /// The next piece belongs to the same line.
    pub is_cut: bool,
}

type Unit = fn([u8; 2]) -> u16;

/// Without a byte order mark, UTF-16 shows in the zero half of each ASCII character.
fn wide_encoding(start: &[u8]) -> Option<Unit> {
    let sample = &start[..start.len().min(512)];
    let is_zero_at = |half: usize| {
        sample.chunks_exact(2).filter(|pair| pair[half] == 0 && pair[1 - half] != 0).count() * 4 > sample.len()
    };
    match sample {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ if is_zero_at(1) => Some(u16::from_le_bytes),
        _ if is_zero_at(0) => Some(u16::from_be_bytes),
        _ => None,
    }
}

/// A surrogate pair that straddles two chunks is lost; no message depends on one.
fn narrow(chunk: &[u8], unit: Unit) -> String {
    let units = chunk.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
    char::decode_utf16(units).map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

/// A tenth of random bytes are control characters that no terminal output has.
fn looks_binary(text: &[u8]) -> bool {
    let sample = &text[text.len().saturating_sub(512)..];
    sample.iter().filter(|byte| matches!(byte, 0..=6 | 14..=26 | 28..=31)).count() * 20 > sample.len()
}

pub fn each_line(input: &mut dyn Read, mut take: impl FnMut(RawLine)) -> io::Result<()> {
    let (mut chunk, mut pending) = (Vec::new(), Vec::new());
    let mut encoding = None;
    let (mut number, mut bytes, mut binary_bytes) = (1, 0, 0);
    loop {
        chunk.clear();
        if input.take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 {
            take(RawLine { bytes: &pending, number, is_cut: false });
            return Ok(());
        }
        match *encoding.get_or_insert_with(|| wide_encoding(&chunk)) {
            Some(unit) => pending.extend(narrow(&chunk, unit).as_bytes()),
            None => pending.extend(&chunk),
        }
        bytes += chunk.len() as u64;
        binary_bytes += if looks_binary(&pending) { chunk.len() as u64 } else { 0 };
        if binary_bytes > MAX_BINARY_BYTES {
            return Err(io::Error::other(format!("more than {} MiB of it is not text", MAX_BINARY_BYTES >> 20)));
        } else if bytes > MAX_BYTES {
            return Err(io::Error::other(format!("it is longer than {} GiB; give its last part", MAX_BYTES >> 30)));
        }
        let mut start = 0;
        loop {
            let window = &pending[start..pending.len().min(start + MAX_LINE_BYTES)];
            match memchr::memchr2(b'\n', b'\r', window) {
                Some(end) => {
                    take(RawLine { bytes: &window[..end], number, is_cut: false });
                    number += u64::from(window[end] == b'\n');
                    start += end + 1;
                }
                None if window.len() == MAX_LINE_BYTES => {
                    take(RawLine { bytes: window, number, is_cut: true });
                    start += MAX_LINE_BYTES;
                }
                None => break,
            }
        }
        pending.drain(..start);
    }
}
