//! Turns a stream into lines of text of bounded length, so that memory does not grow with the
//! input.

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

/// Zeros decode to nothing, and random bytes to many control characters that no terminal output
/// has.
fn looks_binary(text: &str) -> bool {
    let sample = &text.as_bytes()[text.len().saturating_sub(512)..];
    sample.is_empty()
        || sample
            .iter()
            .filter(|byte| matches!(byte, 0..=6 | 14..=26 | 28..=31))
            .count()
            * 40
            > sample.len()
}

pub fn each_line(input: &mut dyn Read, mut opened: impl FnMut(RawLine)) -> io::Result<()> {
    let mut take = |line: RawLine| super::envelope::open(line, &mut opened);
    let mut chunk = Vec::new();
    let mut pending = Vec::new();
    let mut decoder = crate::text::Decoder::default();
    let mut number = 1;
    let mut bytes = 0;
    let mut binary_bytes = 0;
    loop {
        chunk.clear();
        let is_last = input.take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0;
        let text = decoder.decode(&chunk, is_last);
        pending.extend(text.as_bytes());
        if is_last {
            take(RawLine {
                bytes: &pending,
                number,
                is_cut: false,
            });
            return Ok(());
        }
        bytes += chunk.len() as u64;
        binary_bytes += if looks_binary(&text) {
            chunk.len() as u64
        } else {
            0
        };
        if binary_bytes > MAX_BINARY_BYTES {
            return Err(io::Error::other(format!(
                "more than {} MiB of it is not text",
                MAX_BINARY_BYTES >> 20
            )));
        } else if bytes > MAX_BYTES {
            return Err(io::Error::other(format!(
                "it is longer than {} GiB; give its last part",
                MAX_BYTES >> 30
            )));
        }
        let mut start = 0;
        loop {
            let window = &pending[start..pending.len().min(start + MAX_LINE_BYTES)];
            match memchr::memchr2(b'\n', b'\r', window) {
                Some(end) => {
                    take(RawLine {
                        bytes: &window[..end],
                        number,
                        is_cut: false,
                    });
                    number += u64::from(window[end] == b'\n');
                    start += end + 1;
                }
                None if window.len() == MAX_LINE_BYTES => {
                    take(RawLine {
                        bytes: window,
                        number,
                        is_cut: true,
                    });
                    start += MAX_LINE_BYTES;
                }
                None => break,
            }
        }
        pending.drain(..start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_random_bytes_are_refused() {
        let error =
            each_line(&mut std::fs::File::open("/dev/urandom").unwrap(), |_| ()).unwrap_err();
        assert!(error.to_string().contains("not text"), "{error}");
    }
}
