//! What the terminal can show: its width, colour and character set. A serial console may have none of these, so every
//! line is printed through here.

use colored::{Color, Colorize};

use crate::text;

const MIN_WIDTH: usize = 30;
const MAX_WIDTH: usize = 120;

#[derive(Clone, Copy, Default)]
pub struct Style {
    /// Nothing where the output is not for a terminal, and so is not wrapped.
    pub width: Option<usize>,
    pub colour: bool,
    pub ascii: bool,
    pub verbose: bool,
}

impl Style {
    /// One line as this terminal can show it.
    pub fn plain(&self, line: &str) -> String {
        if line.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return line.to_owned();
        } else if !self.ascii {
            return text::printable(line);
        }
        let drawn = line.chars().map(|glyph| match glyph {
            '├' | '│' => '|',
            '└' => '`',
            '─' => '-',
            other => other,
        });
        text::printable_ascii(&drawn.collect::<String>())
    }

    pub fn paint(&self, words: &str, colour: Option<Color>) -> String {
        if !self.colour {
            return words.to_owned();
        }
        colored::control::set_override(true);
        colour.map_or(words.bold(), |colour| words.color(colour).bold()).to_string()
    }

    /// Wraps at spaces only, so that no path is ever split. `first` and `rest` start the lines.
    pub fn prose(&self, first: &str, rest: &str, prose: &str) -> String {
        let prose = self.plain(prose);
        let Some(width) = self.width else { return format!("{first}{prose}\n") };
        let options = textwrap::Options::new(width.clamp(MIN_WIDTH, MAX_WIDTH))
            .initial_indent(first)
            .subsequent_indent(rest)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(&prose, options) + "\n"
    }

    /// Commands and quoted lines, which are never wrapped.
    pub fn verbatim(&self, indent: &str, lines: &str) -> String {
        lines.lines().map(|line| format!("{indent}{}\n", self.plain(line))).collect()
    }
}
