//! Bytes as text. Names and paths are kept whole; a document that a person saved or pasted is
//! decoded.
//!
//! File names need not be UTF-8, yet facts are saved as JSON. Each byte that is not part of a
//! character is therefore held as one private-use character, and turned back at the system call.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

const RAW_BYTE_BASE: u32 = 0x10_FE00;

pub(super) fn raw_byte(character: char) -> Option<u8> {
    let offset = u32::from(character).checked_sub(RAW_BYTE_BASE)?;
    u8::try_from(offset).ok().filter(|byte| !byte.is_ascii())
}

fn push_raw(text: &mut String, bytes: &[u8]) {
    let held = |byte: &u8| char::from_u32(RAW_BYTE_BASE + u32::from(*byte));
    text.extend(bytes.iter().filter_map(held));
}

/// Turns any bytes into a string from which [`to_bytes`] gives them back.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        if chunk.valid().is_ascii() {
            text.push_str(chunk.valid());
        } else {
            for character in chunk.valid().chars() {
                match raw_byte(character) {
                    Some(_) => push_raw(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes()),
                    None => text.push(character),
                }
            }
        }
        push_raw(&mut text, chunk.invalid());
    }
    text
}

pub fn to_bytes(text: &str) -> Vec<u8> {
    if text.is_ascii() {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match raw_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

pub fn from_os(name: impl Into<OsString>) -> String {
    from_bytes(&name.into().into_vec())
}

pub fn to_os(text: &str) -> OsString {
    OsString::from_vec(to_bytes(text))
}

/// Decodes a document piece by piece: UTF-8, or what its byte order mark says.
pub struct Decoder(encoding_rs::Decoder);

impl Default for Decoder {
    fn default() -> Self {
        Self(encoding_rs::UTF_8.new_decoder())
    }
}

impl Decoder {
    /// NUL characters are dropped. Serial captures have them, and so has UTF-16 without a byte
    /// order mark.
    pub fn decode(&mut self, bytes: &[u8], is_last: bool) -> String {
        let mut text =
            String::with_capacity(self.0.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
        let _ = self.0.decode_to_string(bytes, &mut text, is_last);
        if text.contains('\0') {
            text.replace('\0', "")
        } else {
            text
        }
    }
}

/// A whole file that may have been through a Windows editor.
pub fn decode(bytes: &[u8]) -> String {
    Decoder::default().decode(bytes, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_survive_the_round_trip() {
        for bytes in [&b"caf\xe9"[..], "é\u{10fe80}".as_bytes(), b"\xff\xfe\0"] {
            assert_eq!(to_bytes(&from_bytes(bytes)), bytes);
        }
    }

    #[test]
    fn a_document_reads_the_same_in_each_encoding() {
        for bytes in [
            &b"ok"[..],
            b"\xef\xbb\xbfok",
            b"\xff\xfeo\0k\0",
            b"\xfe\xff\0o\0k",
            b"o\0k\0",
            b"\0o\0k",
        ] {
            assert_eq!(decode(bytes), "ok");
        }
    }
}
