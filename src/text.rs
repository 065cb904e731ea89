//! Text from the examined system: kept whole inside, made harmless on the way out.
//!
//! File names need not be UTF-8, yet facts are saved as JSON. Each byte that is not part of a
//! character is therefore held as one private-use character, and turned back at the system call.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;

const RAW_BYTE_BASE: u32 = 0x10_FE00;

fn raw_byte(character: char) -> Option<u8> {
    let offset = u32::from(character).checked_sub(RAW_BYTE_BASE)?;
    u8::try_from(offset).ok().filter(|byte| !byte.is_ascii())
}

fn push_raw(text: &mut String, bytes: &[u8]) {
    let held = |byte: &u8| char::from_u32(RAW_BYTE_BASE + u32::from(*byte));
    text.extend(bytes.iter().filter_map(held));
}

/// Turns any bytes into a string from which [`to_bytes`] gives them back.
pub fn from_bytes(bytes: &[u8]) -> String {
    if let Some(plain) = str::from_utf8(bytes).ok().filter(|text| text.is_ascii()) {
        return plain.to_owned();
    }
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

/// Like [`from_bytes`], with no copy of plain ASCII.
pub fn from_vec(bytes: Vec<u8>) -> String {
    if bytes.is_ascii() { String::from_utf8(bytes).unwrap_or_default() } else { from_bytes(&bytes) }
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
    from_vec(name.into().into_vec())
}

pub fn to_os(text: &str) -> OsString {
    OsString::from_vec(to_bytes(text))
}

/// A file that may have been through a Windows editor: UTF-8 or UTF-16, with or without a byte order mark.
pub fn decode_document(bytes: &[u8]) -> anyhow::Result<String> {
    let wide = |decode: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.chunks_exact(2).map(|pair| decode([pair[0], pair[1]])).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => wide(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => wide(u16::from_be_bytes)?,
        // An editor that saves in a legacy code page spoils only the letters outside ASCII.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Whether a terminal would act on the character, hide it, or reorder the line around it.
pub fn is_hazard(character: char) -> bool {
    character.is_control()
        || raw_byte(character).is_some()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Spells out every hazard, so that the result is one inert line.
pub fn printable(text: &str) -> String {
    escape(text, is_hazard)
}

/// Like [`printable`], for terminals that only know ASCII.
pub fn printable_ascii(text: &str) -> String {
    escape(text, |character| !character.is_ascii() || is_hazard(character))
}

fn escape(text: &str, must_escape: fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let code = raw_byte(character).map_or(u32::from(character), u32::from);
        let _ = match character {
            _ if !must_escape(character) => shown.write_char(character),
            '\n' => shown.write_str("\\n"),
            '\r' => shown.write_str("\\r"),
            '\t' => shown.write_str("\\t"),
            _ if code <= 0xff => write!(shown, "\\x{code:02x}"),
            _ => write!(shown, "\\u{{{code:x}}}"),
        };
    }
    shown
}

/// One POSIX shell word that means exactly `value` and is itself printable ASCII.
pub fn shell_word(value: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
    if !value.is_empty() && value.chars().all(plain) {
        return value.to_owned();
    }
    if value.chars().all(|c| matches!(c, ' '..='~')) {
        return format!("'{}'", value.replace('\'', r"'\''"));
    }
    // POSIX sh has no $'..', so printf makes the bytes. A final newline would be dropped by the
    // substitution; `is_safe_path` keeps such values out of commands.
    let mut format = String::new();
    for byte in to_bytes(value) {
        let _ = match byte {
            b'/' | b'.' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => format.write_char(byte.into()),
            _ => write!(format, "\\{byte:03o}"),
        };
    }
    format!("\"$(printf '{format}')\"")
}

/// Whether a command may use this path unattended. A report writes masked values as `<name>`.
pub fn is_safe_path(path: &str) -> bool {
    let is_odd = |c: char| c.is_control() || c == '<';
    path.starts_with('/') && path.len() < 4096 && !path.contains(is_odd) && !path.split('/').any(|part| part == "..")
}

/// Cuts text to `limit` characters, marking the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// "1 library", "2 libraries".
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// "a", "a and b", "a, b and c".
pub fn and_list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// Matches `*` and `?`.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern == text;
    }
    wildmatch::WildMatch::new(pattern).matches(text)
}

/// The numbers in a version, for comparing: `2.3.1-1` gives 2, 3, 1, 1.
pub fn version_numbers(version: &str) -> Vec<u32> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

/// Drops later repeats and keeps the order.
pub fn unique<T: Clone + Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = hashbrown::HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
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
    fn hazards_are_spelt_out() {
        let hostile = from_bytes(b"a\x1b[2J\r\xff\xe2\x80\xae");
        assert_eq!(printable(&hostile), r"a\x1b[2J\r\xff\u{202e}");
    }

    #[test]
    fn the_shell_reads_a_word_back_unchanged() {
        for value in ["", "a b", "$(id)", "it's", "-n", "`x`\\%s\n\x1b;", "é*", "~"] {
            let script = format!("printf %s {}", shell_word(value));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, value.as_bytes(), "{script}");
        }
    }
}
