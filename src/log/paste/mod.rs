//! From bytes to text in which spacing, wrapping and decoration no longer matter. A paste has often
//! been through a terminal, a mail program and a web page.

mod clean;
mod cursor;
mod decode;
mod envelope;
mod page;
mod prefix;

pub use self::cursor::{Cursor, Quote};
pub use self::decode::each_line;
pub use self::page::{MARGIN_BYTES, PAGE_BYTES, Page, Text, squeeze};

/// The lines of a short text as they were first printed, each at the index of its number less one.
pub fn plain_lines(mut text: &[u8]) -> std::io::Result<Vec<String>> {
    let mut lines = Vec::new();
    let mut whole = Vec::new();
    let mut cleaned = String::new();
    each_line(&mut text, |line| {
        whole.extend(line.bytes);
        if !line.is_cut && !line.bytes.is_empty() {
            clean::clean(&std::mem::take(&mut whole), &mut cleaned);
            lines.resize(lines.len().max(line.number as usize - 1), String::new());
            lines.push(String::from_utf8_lossy(prefix::strip(cleaned.as_bytes())).into_owned());
        }
    })?;
    Ok(lines)
}
