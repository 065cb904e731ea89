//! A report for a serial console: its facts, deflated, in short lines of Base64. Each line has the
//! report's mark, its own number and a checksum, so that order, repeats and any text between them
//! do no harm.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use regex::bytes::Regex;
use serde_json::Value;

use super::{MAX_BYTES, Report, Saved, crc};
use crate::text;

/// With the rest of the line, this fits 80 columns.
const BYTES_A_LINE: usize = 42;
pub const LINE_BYTES: usize = 80;
const MAX_NAMED: usize = 12;
/// cldoctor reads only the facts back.
const LEFT_OUT: [&str; 7] = [
    "left_out",
    "system",
    "verdict",
    "cpu_fallback",
    "program",
    "stages",
    "findings",
];

static LINE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(?-u)CL1\s+([0-9a-f]{4})\s+(\d{1,4})/(\d{1,4})\s+([A-Za-z0-9+/]+)\s+([0-9a-f]{4})";
    Regex::new(pattern).expect("the pattern is constant and valid")
});

fn short_sum(bytes: &[u8]) -> String {
    format!("{:04x}", crc(bytes) & 0xffff)
}

fn numbered_line(mark: &str, count: usize, number: usize, bytes: &[u8]) -> String {
    let body = format!("{mark} {number}/{count} {}", BASE64.encode(bytes));
    format!("CL1 {body} {}\n", short_sum(body.as_bytes()))
}

pub fn write(report: &Report) -> Result<String> {
    let mut value = serde_json::to_value(report)?;
    if let Value::Object(fields) = &mut value {
        fields.retain(|key, _| !LEFT_OUT.contains(&key.as_str()));
    }
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(value.to_string().as_bytes())?;
    let packed = encoder.finish()?;
    let mark = short_sum(&packed);
    let count = packed.len().div_ceil(BYTES_A_LINE);

    Ok((1..)
        .zip(packed.chunks(BYTES_A_LINE))
        .map(|(number, bytes)| numbered_line(&mark, count, number, bytes))
        .collect())
}

/// What looks like a line of a compact report.
pub struct Line {
    /// In ASCII.
    pub text: String,
    /// That of its report. Nothing if the line is damaged.
    pub mark: Option<String>,
}

pub fn lines(capture: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    for found in LINE.captures_iter(capture.replace('\u{a0}', " ").as_bytes()) {
        let [mark, number, count, data, sum] = found.extract().1.map(text::from_bytes);
        let body = format!("{mark} {number}/{count} {data}");
        let is_sound = short_sum(body.as_bytes()) == sum;
        lines.push(Line {
            text: format!("CL1 {body} {sum}"),
            mark: if is_sound { Some(mark) } else { None },
        });
    }
    lines
}

pub fn is_in(capture: &str) -> bool {
    capture.contains("CL1") && LINE.is_match(capture.replace('\u{a0}', " ").as_bytes())
}

/// Of several reports, the last. Its lines may come from several tries.
pub fn read(capture: &str) -> Result<Saved> {
    let mut sound = BTreeMap::new();
    let mut last = (String::new(), 0);
    for found in LINE.captures_iter(capture.replace('\u{a0}', " ").as_bytes()) {
        let [mark, number, count, data, sum] = found.extract().1.map(text::from_bytes);
        if short_sum(format!("{mark} {number}/{count} {data}").as_bytes()) == sum {
            sound.insert(
                (mark.clone(), number.parse::<usize>()?),
                BASE64.decode(data)?,
            );
            last = (mark, count.parse()?);
        }
    }
    let (mark, count) = last;
    ensure!(
        count > 0,
        "each line of this compact report is damaged; check the speed of the serial line"
    );
    let mut packed = Vec::new();
    let mut lost = Vec::new();
    for number in 1..=count {
        match sound.remove(&(mark.clone(), number)) {
            Some(bytes) => packed.extend(bytes),
            None => lost.push(number.to_string()),
        }
    }
    let more = if lost.len() > MAX_NAMED {
        Some(format!("{} more", lost.len() - MAX_NAMED))
    } else {
        None
    };
    ensure!(
        lost.is_empty(),
        "of the {count} lines of this compact report, these are damaged or missing: {}; ask for \
        it again",
        text::and_list(lost.iter().take(MAX_NAMED).chain(&more))
    );
    let mut json = Vec::new();
    flate2::read::ZlibDecoder::new(&packed[..])
        .take(MAX_BYTES + 1)
        .read_to_end(&mut json)?;
    super::parse(&json)
}
