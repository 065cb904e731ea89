//! A window on the paste, with all white space taken out and remembered beside the text.
//!
//! A message is then found however it was spaced or wrapped, and the gaps still tell where a name
//! ends.

use std::ops::Range;

use super::decode::RawLine;
use super::{clean, prefix};

pub const PAGE_BYTES: usize = 256 << 10;
/// How far before and after a cue a message may reach, at the edge of a page.
pub const MARGIN_BYTES: usize = 4 << 10;
const MIN_WIDTH: usize = 30;

/// What stood before a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    None,
    Space,
    /// A line break at the full width, so probably in the middle of a word.
    Wrap,
    /// A line break before a word that would not have fitted.
    Fold,
    Break,
}

struct Line {
    start: usize,
    number: u64,
    /// In characters, and in columns with tabs expanded.
    widths: [usize; 2],
    is_indented: bool,
    ends_in_space: bool,
    is_cut: bool,
}

#[derive(Default)]
pub struct Text {
    pub bytes: Vec<u8>,
    pub(super) gaps: Vec<Gap>,
    lines: Vec<Line>,
}

#[derive(Default)]
pub struct Page {
    text: Text,
    /// Cues that end before this were read with the last page.
    done: usize,
    cleaned: String,
}

/// A message in the form in which a page holds it.
pub fn squeeze(message: &str) -> String {
    message.split_whitespace().collect()
}

fn widths(line: &[u8], is_ascii: bool) -> [usize; 2] {
    if is_ascii && memchr::memchr(b'\t', line).is_none() {
        return [line.len(); 2];
    }
    let characters = line.iter().filter(|byte| !matches!(byte, 0x80..=0xbf));
    characters.fold([0, 0], |[count, column], byte| {
        [
            count + 1,
            if *byte == b'\t' {
                (column | 7) + 1
            } else {
                column + 1
            },
        ]
    })
}

impl Text {
    pub(super) fn line_number(&self, at: usize) -> u64 {
        self.lines[..self.lines.partition_point(|line| line.start <= at)]
            .last()
            .map_or(1, |line| line.number)
    }

    fn push(&mut self, raw: RawLine, line: &[u8], is_ascii: bool) {
        let is_row = line.starts_with(b"|") && line.trim_ascii_end().ends_with(b" |");
        let framed = if is_row {
            line.trim_ascii_end().strip_suffix(b" |").unwrap_or(line)
        } else {
            line
        };
        let content = prefix::strip(framed);
        let start = self.bytes.len();
        self.bytes.resize(start + content.len(), 0);
        self.gaps.resize(start + content.len(), Gap::None);
        let bytes = &mut self.bytes[start..];
        let gaps = &mut self.gaps[start..];
        let mut length = 0;
        let mut gap = Gap::None;
        let cell_mark = if is_row { b'|' } else { b' ' };
        // Free of branches, because every byte of the input comes through here.
        for byte in content {
            bytes[length] = *byte;
            gaps[length] = gap;
            let is_space = (*byte <= b' ') | (*byte == cell_mark) & (gap == Gap::Space);
            length += usize::from(!is_space);
            gap = if is_space { Gap::Space } else { Gap::None };
        }
        self.bytes.truncate(start + length);
        self.gaps.truncate(start + length);
        if length > 0 {
            self.lines.push(Line {
                start,
                number: raw.number,
                widths: widths(framed, is_ascii),
                is_indented: content[0] <= b' ',
                ends_in_space: gap == Gap::Space,
                is_cut: raw.is_cut,
            });
            self.gaps[start] = Gap::Break;
        }
    }

    /// The longest lines of a wrapped paste are many, and differ; a repeated line shows nothing.
    fn is_wrapped_at(&self, width: usize) -> bool {
        let full = self
            .lines
            .windows(2)
            .filter(|pair| pair[0].widths.contains(&width));
        let mut contents = full.map(|pair| &self.bytes[pair[0].start..pair[1].start]);
        contents
            .next()
            .is_some_and(|first| contents.any(|other| other != first))
    }

    fn mark_wraps(&mut self) {
        let longest = self
            .lines
            .iter()
            .map(|line| line.widths[0])
            .max()
            .unwrap_or(0)
            .max(MIN_WIDTH);
        // Prose around a terminal's output may be longer than the terminal was wide.
        let full_width = [longest, 80]
            .into_iter()
            .find(|width| self.is_wrapped_at(*width));
        for pair in self.lines.windows(2) {
            let line = &pair[0];
            let next = &pair[1];
            let is_joined = !line.ends_in_space && !next.is_indented;
            let word = 1 + self.gaps[next.start + 1..]
                .iter()
                .take_while(|gap| **gap == Gap::None)
                .count();
            let is_full = full_width.is_some_and(|width| line.widths.contains(&width));
            self.gaps[next.start] = match (line.is_cut, is_joined) {
                (true, true) => Gap::None,
                (true, false) => Gap::Space,
                (false, true) if is_full => Gap::Wrap,
                _ => {
                    if is_full || line.widths[1] + 1 + word >= longest {
                        Gap::Fold
                    } else {
                        Gap::Break
                    }
                }
            };
        }
    }
}

impl Page {
    pub fn push(&mut self, line: RawLine) {
        if clean::is_plain(line.bytes) {
            self.text.push(line, line.bytes, true);
        } else {
            clean::clean(line.bytes, &mut self.cleaned);
            self.text.push(line, self.cleaned.as_bytes(), false);
        }
    }

    pub fn is_full(&self) -> bool {
        self.text.bytes.len() > PAGE_BYTES || self.text.lines.len() > 4 * MARGIN_BYTES
    }

    /// Has all but the margin read, and keeps the end for the next page.
    pub fn turn(&mut self, read: impl FnOnce(&Text, Range<usize>)) {
        let text = &mut self.text;
        let end = text.bytes.len().saturating_sub(MARGIN_BYTES).max(self.done);
        text.mark_wraps();
        read(text, self.done..end);
        let first = text
            .lines
            .partition_point(|line| line.start + MARGIN_BYTES <= end)
            .saturating_sub(1);
        let dropped = text.lines.get(first).map_or(0, |line| line.start);
        text.lines.drain(..first);
        for line in &mut text.lines {
            line.start -= dropped;
        }
        text.bytes.drain(..dropped);
        text.gaps.drain(..dropped);
        self.done = end - dropped;
    }

    pub fn finish(mut self, read: impl FnOnce(&Text, Range<usize>)) {
        self.text.mark_wraps();
        read(&self.text, self.done..self.text.bytes.len());
    }
}
