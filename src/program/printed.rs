//! What one process prints. It is read piece by piece as it passes, so a long run loses no line and
//! takes no more memory.

use std::collections::VecDeque;

use crate::advice::Advisor;
use crate::finding::{Fault, Source};
use crate::rules::Rules;
use crate::{log, text};

const PIECE_BYTES: usize = 128 << 10;
const MAX_MATCHED_LINES: usize = 32;
/// Of a program that failed, so many last lines are kept, whatever they are about.
const LAST_LINES: usize = 8;
/// Of the other lines about OpenCL, so many of the first and so many of the last are kept.
const KEPT_AT_EACH_END: usize = 16;
const MAX_LINE_CHARACTERS: usize = 400;

#[derive(Default)]
pub struct Printed {
    unread: Vec<u8>,
    /// The lines that hold a failed call or a rule's message.
    pub matched: Vec<String>,
    /// One of them tells of an error.
    pub has_error: bool,
    /// The other lines about OpenCL, oldest first.
    pub lines: VecDeque<String>,
    last_lines: VecDeque<String>,
}

fn quoted_lines(fault: &Fault) -> impl Iterator<Item = &str> {
    let quotes = fault
        .evidence
        .iter()
        .filter(|evidence| evidence.source == Source::ProgramOutput);
    quotes.flat_map(|quote| quote.text.lines())
}

fn with_single_spaces(line: &str) -> String {
    text::shorten(
        &line.split_whitespace().collect::<Vec<_>>().join(" "),
        MAX_LINE_CHARACTERS,
    )
}

/// A line that only counts up is the same line again.
fn is_alike(line: &str, other: &str) -> bool {
    let is_kept = |character: &char| !character.is_ascii_digit();
    line.chars()
        .filter(is_kept)
        .eq(other.chars().filter(is_kept))
}

/// The same, unless the two differ in a status.
fn is_repeat(line: &str, other: &str) -> bool {
    is_alike(line, other) && statuses(line).eq(statuses(other))
}

fn statuses(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|character: char| !character.is_ascii_digit() && character != '-');
    words.filter(|word| word.starts_with('-'))
}

impl Printed {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
    }

    pub fn is_full(&self) -> bool {
        self.unread.len() >= PIECE_BYTES
    }

    /// Whether the last piece names a library, as the linker does when one is missing.
    pub fn names_library(&self) -> bool {
        memchr::memmem::find(&self.unread, b".so").is_some()
    }

    /// Whether the last piece has the words of a C++ runtime that gives up on an exception.
    pub fn has_uncaught_exception(&self) -> bool {
        let mut all = super::calls::LAST_WORDS.iter();
        all.any(|words| memchr::memmem::find(&self.unread, words.as_bytes()).is_some())
    }

    /// Takes the whole lines. One that goes on waits for its end, unless it fills half a piece.
    fn take_lines(&mut self) -> Vec<u8> {
        let end = memchr::memrchr2(b'\n', b'\r', &self.unread).map_or(0, |at| at + 1);
        let end = if self.unread.len() - end > PIECE_BYTES / 2 {
            self.unread.len()
        } else {
            end
        };
        self.unread.drain(..end).collect()
    }

    /// For a process that has had nothing to do with OpenCL so far.
    pub fn skip_piece(&mut self) {
        self.take_lines();
    }

    pub fn read_piece(&mut self, rules: &Rules) {
        let piece = self.take_lines();
        self.read(&piece, rules);
    }

    pub fn read_rest(&mut self, rules: &Rules) {
        let rest = std::mem::take(&mut self.unread);
        self.read(&rest, rules);
    }

    /// The message that says why a program failed need not name OpenCL.
    pub fn keep_last_lines(&mut self) {
        for line in std::mem::take(&mut self.last_lines) {
            self.keep_line(line);
        }
    }

    fn read(&mut self, piece: &[u8], rules: &Rules) {
        if piece.is_empty() {
            return;
        }
        let messages = log::messages(piece, &Advisor::new(rules));
        let of_problems = messages.lines.iter().map(|(_, line)| line.as_str());
        for line in messages
            .faults
            .iter()
            .flat_map(quoted_lines)
            .chain(of_problems)
        {
            if self.matched.len() < MAX_MATCHED_LINES
                && !self.matched.iter().any(|known| is_repeat(known, line))
            {
                self.matched.push(line.to_owned());
            }
        }
        self.has_error |= messages.faults.iter().any(Fault::may_be_error);
        let mut lines = log::plain_lines(piece).unwrap_or_default();
        lines.retain(|line| !line.trim().is_empty());
        for line in lines.iter().filter(|line| log::is_about_opencl(line)) {
            self.keep_line(with_single_spaces(line));
        }
        self.last_lines.extend(
            lines[lines.len().saturating_sub(LAST_LINES)..]
                .iter()
                .map(|line| with_single_spaces(line)),
        );
        self.last_lines
            .drain(..self.last_lines.len().saturating_sub(LAST_LINES));
    }

    fn keep_line(&mut self, line: String) {
        if self
            .matched
            .iter()
            .any(|matched| is_alike(matched, &line) || line.contains(matched.as_str()))
        {
            return;
        }
        if self.lines.iter().any(|known| is_alike(known, &line)) {
            return;
        }
        if self.lines.len() == 2 * KEPT_AT_EACH_END {
            self.lines.remove(KEPT_AT_EACH_END);
        }
        self.lines.push_back(line);
    }
}
