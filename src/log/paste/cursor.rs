//! A stretch of a page that grows in both directions as a message is parsed around its cue. Parsers
//! use it in place of lines, since wrapping moves the ends of lines.

use std::borrow::Cow;
use std::ops::Range;

use super::page::{Gap, Text};

const MAX_WORD_BYTES: usize = 300;
/// How far a line is followed beyond the stretch.
const MAX_LINE_REACH: usize = 160;
const MAX_QUOTE_CHARACTERS: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quote {
    pub line: u64,
    pub text: String,
}

/// Literals are compared without regard to case or white space.
#[derive(Clone, Copy)]
pub struct Cursor<'t> {
    text: &'t Text,
    start: usize,
    end: usize,
}

fn is_path_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"/._+-~".contains(&byte) || !byte.is_ascii()
}

fn solid(literal: &str) -> impl DoubleEndedIterator<Item = u8> {
    literal.bytes().filter(|byte| *byte != b' ')
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t Text, range: Range<usize>) -> Self {
        Self {
            text,
            start: range.start,
            end: range.end,
        }
    }

    fn gap(&self, at: usize) -> Gap {
        if at == 0 {
            Gap::Break
        } else {
            self.text.gaps.get(at).copied().unwrap_or(Gap::Break)
        }
    }

    fn string(&self, range: Range<usize>) -> Cow<'t, str> {
        String::from_utf8_lossy(&self.text.bytes[range])
    }

    pub fn squeezed(&self) -> Cow<'t, str> {
        self.string(self.start..self.end)
    }

    pub fn ahead(&self, limit: usize) -> &'t [u8] {
        &self.text.bytes[self.end..self.text.bytes.len().min(self.end + limit)]
    }

    pub fn behind(&self, limit: usize) -> &'t [u8] {
        &self.text.bytes[self.start.saturating_sub(limit)..self.start]
    }

    /// Takes `count` bytes, and gives them as a stretch of their own.
    pub fn advance(&mut self, count: usize) -> Self {
        let start = self.end;
        self.end += self.ahead(count).len();
        Self { start, ..*self }
    }

    pub fn retreat(&mut self, count: usize) -> Self {
        let end = self.start;
        self.start -= self.behind(count).len();
        Self { end, ..*self }
    }

    /// The empty stretch at the start, from which the cue can be parsed again.
    pub fn rewound(self) -> Self {
        Self {
            end: self.start,
            ..self
        }
    }

    pub fn starts_word(&self) -> bool {
        self.gap(self.start) != Gap::None
            || !self.text.bytes[self.start - 1].is_ascii_alphanumeric()
    }

    pub fn ends_word(&self) -> bool {
        self.gap(self.end) != Gap::None || !self.text.bytes[self.end].is_ascii_alphanumeric()
    }

    /// Whether white space, and no mere wrap, follows.
    pub fn is_before_space(&self) -> bool {
        !matches!(self.gap(self.end), Gap::None | Gap::Wrap)
    }

    /// Whether there is white space inside or at either end, other than a line break.
    pub fn touches_space(&self) -> bool {
        (self.start..=self.end).any(|at| self.gap(at) == Gap::Space)
    }

    pub fn starts_with_space(&self) -> bool {
        self.gap(self.start) == Gap::Space
    }

    pub fn eat(&mut self, literal: &str) -> bool {
        let mut ahead = self.text.bytes[self.end..].iter();
        let matches = solid(literal).all(|wanted| {
            ahead
                .next()
                .is_some_and(|byte| byte.eq_ignore_ascii_case(&wanted))
        });
        self.end += if matches { solid(literal).count() } else { 0 };
        matches
    }

    pub fn eat_back(&mut self, literal: &str) -> bool {
        let mut behind = self.text.bytes[..self.start].iter().rev();
        let matches = solid(literal).rev().all(|wanted| {
            behind
                .next()
                .is_some_and(|byte| byte.eq_ignore_ascii_case(&wanted))
        });
        self.start -= if matches { solid(literal).count() } else { 0 };
        matches
    }

    pub fn eat_any(&mut self, literals: &[&str]) -> bool {
        literals.iter().any(|literal| self.eat(literal))
    }

    pub fn expect(&mut self, literal: &str) -> Option<()> {
        self.expect_any(&[literal])
    }

    pub fn expect_any(&mut self, literals: &[&str]) -> Option<()> {
        if self.eat_any(literals) {
            Some(())
        } else {
            None
        }
    }

    pub fn sees(mut self, literal: &str) -> bool {
        self.eat(literal)
    }

    pub fn follows(mut self, literal: &str) -> bool {
        self.eat_back(literal)
    }

    pub fn skip(&mut self, marks: &str) {
        self.end += self
            .ahead(8)
            .iter()
            .take_while(|byte| marks.as_bytes().contains(byte))
            .count();
    }

    pub fn skip_back(&mut self, marks: &str) {
        self.start -= self
            .behind(8)
            .iter()
            .rev()
            .take_while(|byte| marks.as_bytes().contains(byte))
            .count();
    }

    /// Everything before the next `end`, which is taken too.
    pub fn until(&mut self, end: u8) -> Option<Self> {
        let inside = self.advance(memchr::memchr(end, self.ahead(MAX_WORD_BYTES))?);
        self.end += 1;
        Some(inside)
    }

    pub fn back_until(&mut self, start: u8) -> Option<Self> {
        let inside = self.retreat(
            self.behind(MAX_WORD_BYTES)
                .iter()
                .rev()
                .position(|byte| *byte == start)?,
        );
        self.start -= 1;
        Some(inside)
    }

    fn run(&mut self, crosses_wraps: bool, belongs: impl Fn(u8) -> bool) -> Cow<'t, str> {
        let is_joined = |gap: Gap| gap == Gap::None || crosses_wraps && gap == Gap::Wrap;

        let length = self
            .ahead(MAX_WORD_BYTES)
            .iter()
            .enumerate()
            .take_while(|(offset, byte): &(usize, &u8)| {
                belongs(**byte) && (*offset == 0 || is_joined(self.gap(self.end + offset)))
            })
            .count();
        self.advance(length).squeezed()
    }

    pub fn word(&mut self) -> Cow<'t, str> {
        self.run(true, |_| true)
    }

    /// A word, or as much of it as is on this line.
    pub fn piece(&mut self) -> Cow<'t, str> {
        self.run(false, |_| true)
    }

    pub fn path(&mut self) -> Cow<'t, str> {
        self.run(true, is_path_byte)
    }

    pub fn identifier(&mut self) -> Cow<'t, str> {
        self.run(true, |byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }

    /// Leaves the cursor where it was if no number follows.
    pub fn number(&mut self) -> Option<u32> {
        self.run(true, |byte| byte.is_ascii_digit()).parse().ok()
    }

    fn path_piece_before(&self, from: usize) -> usize {
        let bytes = self.text.bytes[from.saturating_sub(MAX_WORD_BYTES)..from]
            .iter()
            .rev()
            .enumerate();
        from - bytes
            .take_while(|(offset, byte)| {
                is_path_byte(**byte) && (*offset == 0 || self.gap(from - offset) == Gap::None)
            })
            .count()
    }

    /// The path that ends here. A line break is crossed where the name would be incomplete without
    /// it.
    pub fn path_back(&mut self) -> Cow<'t, str> {
        let end = self.start;

        let mut start = self.path_piece_before(end);
        while self.gap(start) >= Gap::Wrap
            && end - start < MAX_WORD_BYTES
            && self.path_piece_before(start) < start
        {
            let earlier = self.path_piece_before(start);
            let found = self.string(start..end);
            let is_whole =
                found.starts_with('/') || found.starts_with("lib") && found.contains(".so");
            let is_in_path = self.gap(start) == Gap::Wrap
                && (self.text.bytes[start - 1] == b'/'
                    || found.contains('/') && self.text.bytes[earlier..start].contains(&b'/'));
            if is_whole && !is_in_path || !is_whole && self.gap(start) == Gap::Break {
                break;
            }
            start = earlier;
        }
        self.retreat(end - start).squeezed()
    }

    fn widened(self, edge: Gap) -> Self {
        let is_edge = |at: &usize| self.gap(*at) >= edge;
        let first = self.start.saturating_sub(MAX_LINE_REACH);
        let last = self.end + MAX_LINE_REACH;
        let start = (first..=self.start).rev().find(is_edge).unwrap_or(first);
        Self {
            start,
            end: (self.end..last)
                .find(is_edge)
                .unwrap_or(last.min(self.text.bytes.len())),
            ..self
        }
    }

    /// The lines that the stretch touches.
    pub fn line(self) -> Self {
        self.widened(Gap::Wrap)
    }

    /// The same, with the lines that may have been wrapped from them.
    pub fn unwrapped_line(self) -> Self {
        self.widened(Gap::Break)
    }

    /// From the end of the stretch to the end of its line.
    pub fn rest_of_line(self) -> Self {
        let start = self.end;
        Self {
            start,
            end: Self {
                end: self.text.bytes.len().min(start + 1),
                ..self
            }
            .widened(Gap::Fold)
            .end,
            ..self
        }
    }

    /// With single spaces.
    pub fn spaced(&self) -> String {
        let mut bytes = Vec::with_capacity((self.end - self.start) * 5 / 4);
        for at in self.start..self.end {
            if at > self.start && !matches!(self.gap(at), Gap::None | Gap::Wrap) {
                bytes.push(b' ');
            }
            bytes.push(self.text.bytes[at]);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn quote(&self) -> Quote {
        let text = crate::text::shorten(&self.line().spaced(), MAX_QUOTE_CHARACTERS);
        Quote {
            line: self.text.line_number(self.start),
            text,
        }
    }
}
