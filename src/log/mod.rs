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
