//! What one process prints. It is read piece by piece as it passes, so a long run loses no line and takes no more memory.

use std::collections::VecDeque;

use crate::catalog::{paste, probe, problem, program};
use crate::facts::run::Complaint;
use crate::finding::{Finding, Form, StageName};
use crate::rules::Rules;
use crate::{log, text};

const PIECE_BYTES: usize = 128 << 10;
const MAX_COMPLAINTS: usize = 8;
/// Of the other lines about OpenCL, so many of the first and so many of the last are kept.
const KEPT_AT_EACH_END: usize = 16;
const MAX_LINE_CHARACTERS: usize = 400;

#[derive(Default)]
pub struct Printed {
    unread: Vec<u8>,
    pub complaints: Vec<Complaint>,
    /// The other lines about OpenCL, oldest first.
    pub lines: VecDeque<String>,
}

fn complaint(finding: Finding) -> Option<Complaint> {
    let of_calls =
        [&paste::NO_PLATFORMS, &paste::OPENCL_ERROR, &probe::KERNEL_FAILED, &program::MESSAGE, &problem::KNOWN_PROBLEM];
    // What a program says of other libraries and files is seldom about OpenCL.
    let is_relevant = of_calls.contains(&finding.kind) || finding.kind.stage == StageName::Device;
    if !is_relevant || !finding.is_error() {
        return None;
    }
    let quotes = finding.evidence.iter().filter(|evidence| evidence.form == Form::Quote);
    Some(Complaint {
        id: finding.kind.id.to_owned(),
        subject: finding.subject.text().to_owned(),
        summary: finding.summary.clone(),
        lines: quotes.flat_map(|quote| quote.text.lines()).map(str::to_owned).collect(),
    })
}

/// A line that only counts up is the same line again.
fn is_alike(line: &str, other: &str) -> bool {
    let is_kept = |character: &char| !character.is_ascii_digit();
    line.chars().filter(is_kept).eq(other.chars().filter(is_kept))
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

    /// Takes the whole lines. One that goes on waits for its end, unless it fills half a piece.
    fn take_lines(&mut self) -> Vec<u8> {
        let end = memchr::memrchr2(b'\n', b'\r', &self.unread).map_or(0, |at| at + 1);
        let end = if self.unread.len() - end > PIECE_BYTES / 2 { self.unread.len() } else { end };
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

    fn read(&mut self, piece: &[u8], rules: &Rules) {
        let findings = log::diagnose(&mut &piece[..], rules).map(|diagnosis| diagnosis.findings);
        let complaints: Vec<Complaint> = findings.into_iter().flatten().filter_map(complaint).collect();
        let quoted: Vec<&String> = complaints.iter().flat_map(|complaint| &complaint.lines).collect();
        for line in log::plain_lines(piece).unwrap_or_default() {
            if log::is_about_opencl(&line) {
                let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
                if !quoted.iter().any(|quote| line.contains(quote.as_str())) {
                    self.keep_line(text::shorten(&line, MAX_LINE_CHARACTERS));
                }
            }
        }
        for complaint in complaints {
            let is_known = self.complaints.iter().any(|known| known.summary == complaint.summary);
            if !is_known && self.complaints.len() < MAX_COMPLAINTS {
                self.complaints.push(complaint);
            }
        }
    }

    fn keep_line(&mut self, line: String) {
        if self.lines.iter().any(|known| is_alike(known, &line)) {
            return;
        }
        if self.lines.len() == 2 * KEPT_AT_EACH_END {
            self.lines.remove(KEPT_AT_EACH_END);
        }
        self.lines.push_back(line);
    }
}
