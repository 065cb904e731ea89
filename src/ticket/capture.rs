//! JSON out of a capture: with prompts around it, marks before its lines, lines that were cut, and
//! the kernel's messages in between.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::bytes::Regex;

use super::regex;
use crate::report::{self, Saved};
use crate::{log, text};

/// The kernel writes to the console in the middle of any line. One that ends with a quote is the
/// report's own copy.
pub fn without_kernel_messages(capture: &str) -> String {
    static MESSAGE: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"(?-u)\[ *\d+\.\d{6}\] [^\n]*[^",\r\n]\r*\n"#));
    text::from_bytes(&MESSAGE.replace_all(capture.as_bytes(), b""))
}

pub fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The line that opens the object of the key in the last line. Its keys may have been sorted, so
/// other objects may stand between the two. Those are further in, unless the paste lost its indents.
fn opening(lines: &[String]) -> Option<usize> {
    let keyed = lines.last()?;
    let outer = lines
        .iter()
        .rposition(|line| line.contains('{') && indent(line) < indent(keyed));
    outer
        .filter(|_| !keyed.contains('{'))
        .or_else(|| lines.iter().rposition(|line| line.contains('{')))
}

/// The object that has `key`, and the lines that it takes.
pub fn object(lines: &[String], key: &str) -> Result<(String, Range<usize>)> {
    static OF_JSON: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"(?-u)^\s*(["{}\[\]:]|[-\w.]*,?\s*$)"#));

    let keyed = lines
        .iter()
        .position(|line| line.contains(key))
        .context("it holds no JSON")?;
    let first = opening(&lines[..=keyed]).context("its first line is missing")?;
    let mut joined = String::new();
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    for (index, line) in lines.iter().enumerate().skip(first) {
        let line = if index == first {
            &line[line.find('{').unwrap_or(0)..]
        } else {
            line
        };
        if !in_string && !OF_JSON.is_match(line.as_bytes()) {
            continue;
        }
        for character in line.chars() {
            joined.push(character);
            if std::mem::take(&mut is_escaped) {
                continue;
            }
            match character {
                '\\' => is_escaped = true,
                '"' => in_string = !in_string,
                '{' if !in_string => depth += 1,
                '}' if !in_string && depth == 1 => return Ok((joined, first..index + 1)),
                '}' if !in_string => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
    }
    Ok((joined, first..lines.len()))
}

fn recovered(capture: &str) -> Result<Saved> {
    let (json, _) = object(&log::plain_lines(capture.as_bytes())?, "cldoctor-report\"")?;
    report::parse(json.as_bytes())
}

/// The first reading that agrees with the report's checksum, else the first that can be used.
pub fn report(bytes: &[u8]) -> Result<Saved> {
    let content = text::decode(bytes);
    let direct = report::parse(bytes);
    if direct.is_ok() {
        return direct;
    }

    let cleaned = recovered(&without_kernel_messages(&content));
    if cleaned.as_ref().is_ok_and(|saved| !saved.is_edited) {
        return cleaned;
    }
    match (cleaned, recovered(&content)) {
        (_, Ok(saved)) | (Ok(saved), _) => Ok(saved),
        (Err(_), Err(_)) if content.trim_start().starts_with('{') => direct,
        (_, failure) => failure,
    }
}
