//! Looking for text in a binary, a piece at a time. A driver can be larger than a board's free
//! memory.

use std::io::Read;

use memchr::memmem;

use crate::target::Target;
use crate::text;
use crate::tree::Miss;

const PIECE: usize = 128 << 10;
/// How far a string may reach on either side of the text that was sought.
const REACH: usize = 1024;
/// Above the largest drivers, which are near 200 MiB.
const MAX_BYTES: u64 = 512 << 20;
const MAX_STRINGS: usize = 64;

/// The C strings that contain `needle`.
pub fn containing(target: &Target, path: &str, needle: &str) -> Result<Vec<String>, Miss> {
    let mut file = target.stream(path)?.take(MAX_BYTES);
    let finder = memmem::Finder::new(needle);
    let mut window = Vec::new();
    let mut found = Vec::new();
    let mut searched = 0;
    loop {
        let read = file.by_ref().take(PIECE as u64).read_to_end(&mut window);
        let is_last = read.map_err(|error| Miss::Unchecked {
            reason: error.to_string(),
        })? < PIECE;
        // A match near the end waits for the next piece, which holds the rest of its string.
        let limit = if is_last {
            window.len()
        } else {
            window.len() - REACH
        };
        for at in finder
            .find_iter(&window[searched..])
            .map(|at| searched + at)
            .take_while(|at| *at < limit)
            .take(MAX_STRINGS)
        {
            found.push(around(&window, at));
        }
        if is_last || found.len() >= MAX_STRINGS {
            return Ok(text::unique(found));
        }
        window.drain(..limit - REACH);
        searched = REACH;
    }
}

/// The C string that holds the byte at `at`.
pub fn around(bytes: &[u8], at: usize) -> String {
    let is_text = |byte: &&u8| **byte >= b' ' && **byte != 0x7f;
    let before = bytes[..at]
        .iter()
        .rev()
        .take(REACH)
        .take_while(is_text)
        .count();
    let after = bytes[at..].iter().take(REACH).take_while(is_text).count();
    text::from_bytes(&bytes[at - before..at + after])
}
