//! A diagnosis from output that somebody pasted.
//!
//! `paste` undoes what terminals and web pages do to text, `read` collects what the text shows in bounded
//! memory, and `judge` turns that into findings.

mod judge;
mod paste;
mod read;
mod seen;

use std::io::Read;

use anyhow::Result;

pub use self::paste::{MARGIN_BYTES, PAGE_BYTES, plain_lines};
use crate::finding::Diagnosis;
use crate::rules::Rules;

/// Reads to the end, within the limits for a log.
pub fn skip_rest(input: &mut dyn Read) -> std::io::Result<()> {
    paste::each_line(input, |_| ())
}

/// Whether a line names OpenCL, or one of its calls, constants or extensions.
pub fn is_about_opencl(line: &str) -> bool {
    let is_of_opencl = |word: &str| {
        let lower = word.to_ascii_lowercase();
        let is_call = word.strip_prefix("cl").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()));
        is_call || lower.contains("opencl") || lower.starts_with("cl_") || lower.starts_with("ocl")
    };
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(is_of_opencl)
}

pub fn diagnose(input: &mut dyn Read, rules: &Rules) -> Result<Diagnosis> {
    let mut reader = read::Reader::new(rules)?;
    let mut page = paste::Page::default();
    paste::each_line(input, |line| {
        page.push(line);
        if page.is_full() {
            page.turn(|text, fresh| reader.read(text, fresh));
        }
    })?;
    page.finish(|text, fresh| reader.read(text, fresh));
    Ok(judge::diagnose(&reader.finish()))
}
