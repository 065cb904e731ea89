//! Takes lines out of the encodings that they travel in: the JSON logs of Docker and journald, and
//! the hexadecimal strings of `strace -xx`.

use std::borrow::Cow;

use serde::Deserialize;

use super::decode::RawLine;

#[derive(Deserialize)]
struct Record {
    #[serde(alias = "MESSAGE")]
    log: String,
}

/// The byte that `\xNN` at the start stands for, if it can stand plainly between quotes.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    let digits = text.strip_prefix(b"\\x")?.get(..2)?;
    let byte = u8::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()?;
    let is_plain = matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte);
    if !is_plain {
        return None;
    }
    Some(byte)
}

fn unescaped(line: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let mut rest = line;
    while let [first, others @ ..] = rest {
        if let Some(byte) = escaped_byte(rest) {
            plain.push(byte);
            rest = &rest[4..];
        } else {
            plain.push(*first);
            rest = others;
        }
    }
    plain
}

pub fn open(line: RawLine, take: &mut impl FnMut(RawLine)) {
    let mut bytes = Cow::Borrowed(line.bytes);
    if line.bytes.starts_with(b"{\"")
        && let Ok(Record { log }) = serde_json::from_slice(line.bytes)
    {
        bytes = log
            .trim_end_matches(['\n', '\r'])
            .as_bytes()
            .to_vec()
            .into();
    } else if memchr::memchr(b'"', line.bytes)
        .is_some_and(|at| line.bytes[at..].starts_with(b"\"\\x"))
    {
        bytes = unescaped(line.bytes).into();
    }
    take(RawLine {
        bytes: &bytes,
        ..line
    });
}
