//! Makes text from the examined system harmless for a terminal and for a shell.
//!
//! A file name can hold escape sequences or `$(...)`, and the output is read on consoles and piped
//! into root shells.

use std::fmt::Write;

use super::bytes::{raw_byte, to_bytes};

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
    escape(text, |character| {
        !character.is_ascii() || is_hazard(character)
    })
}

fn escape(text: &str, must_escape: fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let code = raw_byte(character).map_or(u32::from(character), u32::from);
        let _ = if !must_escape(character) {
            shown.write_char(character)
        } else {
            match character {
                '\n' => shown.write_str("\\n"),
                '\r' => shown.write_str("\\r"),
                '\t' => shown.write_str("\\t"),
                _ => {
                    if code <= 0xff {
                        write!(shown, "\\x{code:02x}")
                    } else {
                        write!(shown, "\\u{{{code:x}}}")
                    }
                }
            }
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
            b'/' | b'.' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
                format.write_char(byte.into())
            }
            _ => write!(format, "\\{byte:03o}"),
        };
    }
    format!("\"$(printf '{format}')\"")
}

/// Whether a command may use this path unattended. A report writes masked values as `<name>`.
pub fn is_safe_path(path: &str) -> bool {
    let is_odd = |c: char| c.is_control() || c == '<';
    path.starts_with('/')
        && path.len() < 4096
        && !path.contains(is_odd)
        && !path.split('/').any(|part| part == "..")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::from_bytes;

    #[test]
    fn hazards_are_spelt_out() {
        let hostile = from_bytes(b"a\x1b[2J\r\xff\xe2\x80\xae");
        assert_eq!(printable(&hostile), r"a\x1b[2J\r\xff\u{202e}");
    }

    #[test]
    fn the_shell_reads_a_word_back_unchanged() {
        for value in [
            "",
            "a b",
            "$(id)",
            "it's",
            "-n",
            "`x`\\%s\n\x1b;",
            "é*",
            "~",
        ] {
            let script = format!("printf %s {}", shell_word(value));
            let output = std::process::Command::new("sh")
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(output.stdout, value.as_bytes(), "{script}");
        }
    }
}
