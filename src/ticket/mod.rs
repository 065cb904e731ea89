//! Whatever a customer sends: a report, a log or cldoctor's own screen, however it was packed or
//! captured.

mod capture;
mod mail;
mod screen;
mod sieve;
pub mod triage;

use std::io::Read;

use anyhow::{Result, anyhow, bail};

use self::sieve::Sieve;
use crate::diagnose::{self, Request};
use crate::finding::Diagnosis;
use crate::log::Paste;
use crate::report::{Saved, compact};
use crate::rules::Rules;
use crate::target::image;
use crate::{log, text};

/// A file's kind, and cldoctor's own output, must show within this.
const HEAD_BYTES: u64 = 1 << 20;
/// The first line that the manual's block of shell commands prints. What stands before it is the
/// block itself.
const SURVEY: &str = "== survey 1";
const OTHER_FILES: [(&[u8], &str); 8] = [
    (b"\x89PNG", "a picture; ask for the text"),
    (b"\xff\xd8\xff", "a picture; ask for the text"),
    (b"%PDF", "a PDF document; ask for the text"),
    (b"{\\rtf", "an RTF document; save it as plain text"),
    (
        b"\xd0\xcf\x11\xe0",
        "an Office or Outlook file; save it as plain text",
    ),
    (b"7z\xbc\xaf", "a 7-Zip archive; unpack it first"),
    (b"Rar!", "a RAR archive; unpack it first"),
    (
        b"\x7fELF",
        "a program or library; `cldoctor deps` examines those",
    ),
];

fn regex(pattern: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(pattern).expect("the pattern is constant and valid")
}

pub enum Ticket {
    Report(Box<Saved>),
    Paste(Paste),
}

/// `head` is the start of `whole`.
fn of_text(head: &[u8], whole: &mut dyn Read, rules: &Rules) -> Result<Paste> {
    let start = text::decode(head);
    let is_whole = (head.len() as u64) < HEAD_BYTES;
    if !is_whole || !start.contains("survey") && !screen::may_be_in(&start) {
        return log::read(whole, rules);
    }
    let mut lines = log::plain_lines(head)?;
    let commands = lines
        .iter()
        .rposition(|line| line.trim() == SURVEY)
        .unwrap_or(0);
    lines[..commands].fill(String::new());
    let screen = screen::take(&mut lines)?;
    if screen.is_none() && commands == 0 {
        return log::read(whole, rules);
    }
    let rest = log::read(&mut lines.join("\n").as_bytes(), rules)?;
    Ok(match screen {
        Some(screen) => screen.beside(rest),
        None => rest,
    })
}

/// What a file is that holds no text, and what to do with it.
fn other_kind(head: &[u8]) -> Option<&'static str> {
    if head.get(257..262) == Some(b"ustar") {
        return Some("a tar archive; unpack it, and give the directory to `cldoctor triage`");
    }
    OTHER_FILES
        .iter()
        .find(|(mark, _)| head.starts_with(mark))
        .map(|(_, what)| *what)
}

fn read_head(input: &mut dyn Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn read_plain(head: &[u8], rest: &mut dyn Read, rules: &Rules) -> Result<Ticket> {
    if let Some(what) = other_kind(head) {
        bail!("it is {what}");
    }
    let start = text::decode(head);
    if start.trim().is_empty() && (head.len() as u64) < HEAD_BYTES {
        bail!("it is empty");
    }
    let has_words = |words: &[&str]| words.iter().all(|word| start.contains(word));
    let has_json = has_words(&["format_version", "cldoctor-report"])
        || has_words(&["facts_checksum", "\"facts\""]);
    let mut sieve = Sieve::new(head.chain(rest), has_json);
    let paste = if has_json || compact::is_in(&start) {
        Err(anyhow!("it holds no report that can be read"))
    } else {
        Ok(of_text(head, &mut sieve, rules)?)
    };
    log::skip_rest(&mut sieve)?;
    match sieve.report() {
        Some(saved) => Ok(Ticket::Report(saved?.into())),
        None => Ok(Ticket::Paste(paste?)),
    }
}

pub fn read(input: &mut dyn Read, rules: &Rules) -> Result<Ticket> {
    image::expanded(input, |input| {
        let head = read_head(input)?;
        if !mail::is_encoded(&head) {
            return read_plain(&head, input, rules);
        }
        let text = mail::text(&mut head.as_slice().chain(input))?;
        let mut rest = text.as_bytes();
        let head = read_head(&mut rest)?;
        read_plain(&head, &mut rest, rules)
    })
}

impl Ticket {
    pub fn diagnose(self, rules: &Rules, request: &Request) -> Result<Diagnosis> {
        match self {
            Self::Report(mut saved) => {
                let saved_with = saved.facts.program.take();
                saved.facts.program = request.program.clone().or(saved_with);
                diagnose::diagnose(&saved.facts, rules, request)
            }
            Self::Paste(_) if !request.requirements.is_empty() => {
                bail!("--require cannot be checked on pasted output")
            }
            Self::Paste(paste) => match request.program.as_ref().and_then(|id| rules.program(id)) {
                Some(rule) => diagnose::paste::for_program(paste, rules, rule, &request.ignored),
                None => Ok(diagnose::paste::diagnose(paste, &request.ignored)),
            },
        }
    }
}
