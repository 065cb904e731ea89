//! The faults that a text shows: output that somebody pasted, or the lines of a watched program.
//!
//! `paste` undoes what terminals and web pages do to text, `read` collects what the text shows in
//! bounded memory, and `judge` turns that into faults.

mod judge;
mod paste;
mod read;
mod seen;

use std::io::Read;

use anyhow::Result;

pub use self::paste::{MARGIN_BYTES, PAGE_BYTES, plain_lines};
use self::seen::Seen;
use crate::advice::Advisor;
use crate::finding::{Fault, Source};
use crate::fit::Listed;
use crate::rules::Rules;

/// All that a paste gives to a diagnosis.
pub struct Paste {
    /// As far as the paste shows it, in one line.
    pub system: String,
    pub faults: Vec<Fault>,
    pub ran_a_kernel: bool,
    /// Why no GPU is used, where cldoctor's own output says so.
    pub cpu_fallback: Option<String>,
    /// The last one that was typed before a program failed.
    pub failed_command: Option<String>,
    /// Those that clinfo lists.
    pub devices: Vec<Listed>,
}

/// What the lines of a watched program say.
#[derive(Default)]
pub struct Messages {
    /// Failed calls, and the known messages of drivers and programs.
    pub faults: Vec<Fault>,
    /// The lines that `[[problem]]` rules look for.
    pub lines: Vec<(Source, String)>,
}

/// Reads to the end, within the limits for a log.
pub fn skip_rest(input: &mut dyn Read) -> std::io::Result<()> {
    paste::each_line(input, |_| ())
}

fn is_opencl_word(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    let is_call = word
        .strip_prefix("cl")
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()));
    is_call || lower.contains("opencl") || lower.starts_with("cl_") || lower.starts_with("ocl")
}

/// Whether a line names OpenCL, or one of its calls, constants or extensions.
pub fn is_about_opencl(line: &str) -> bool {
    line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .any(is_opencl_word)
}

pub fn read(input: &mut dyn Read, rules: &Rules) -> Result<Paste> {
    Ok(judge::paste(&scan(input, rules)?))
}

/// What a program says of other libraries and files is seldom about OpenCL, so less is read than in
/// a paste.
pub fn messages(mut output: &[u8], advisor: &Advisor) -> Messages {
    match scan(&mut output, advisor.rules) {
        Ok(seen) => judge::messages(&seen, advisor),
        // It is not text.
        Err(_) => Messages::default(),
    }
}

fn scan<'r>(input: &mut dyn Read, rules: &'r Rules) -> Result<Seen<'r>> {
    let mut reader = read::Reader::new(rules)?;
    let mut page = paste::Page::default();
    paste::each_line(input, |line| {
        page.push(line);
        if page.is_full() {
            page.turn(|text, fresh| reader.read(text, fresh));
        }
    })?;
    page.finish(|text, fresh| reader.read(text, fresh));
    Ok(reader.finish())
}
