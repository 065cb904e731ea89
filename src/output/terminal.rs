//! What the terminal can show: its width, colour and character set. A serial console may have none
//! of these, so every line is printed through here.

use colored::{Color, Colorize};

use crate::text;

const MIN_WIDTH: usize = 30;
const MAX_WIDTH: usize = 120;

/// The values of `TERM` for terminals with colour. A serial console is usually a vt100, vt102 or
/// vt220, which have none.
const WITH_COLOUR: [&str; 14] = [
    "*color*",
    "xterm*",
    "screen*",
    "tmux*",
    "rxvt*",
    "linux*",
    "ansi",
    "putty*",
    "konsole*",
    "alacritty*",
    "foot*",
    "wezterm",
    "st",
    "*-direct",
];

/// Whether the terminal of these variables shows colour, and its user wants it.
pub fn has_colour() -> bool {
    let [term, refusal] = ["TERM", "NO_COLOR"].map(|name| std::env::var(name).unwrap_or_default());
    let is_mono = term.split('-').any(|part| ["m", "mono"].contains(&part));
    refusal.is_empty()
        && !is_mono
        && WITH_COLOUR
            .iter()
            .any(|pattern| text::glob_matches(pattern, &term))
}

/// The pieces of a command between which a line may be continued: its words, up to a comment.
pub fn shell_words(command: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut start = 0;
    let mut quote = None;
    let mut is_escaped = false;
    for (at, character) in command.char_indices() {
        if is_escaped {
            is_escaped = false
        } else {
            match (quote, character) {
                (Some(open), _) if open == character => quote = None,
                (Some('\''), _) => {}
                (_, '\\') => is_escaped = true,
                (None, '#') => break,
                // Quotes start anew inside a nested command.
                (_, '(')
                    if command[at + 1..]
                        .split(')')
                        .next()
                        .is_some_and(|inner| inner.contains(['\'', '"', '\\', '('])) =>
                {
                    break;
                }
                (None, '\'' | '"') => quote = Some(character),
                (None, ' ') => {
                    words.push(&command[start..at]);
                    start = at + 1;
                }
                _ => {}
            }
        }
    }
    words.push(&command[start..]);
    words
}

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
        colour
            .map_or(words.bold(), |colour| words.color(colour).bold())
            .to_string()
    }

    /// Wraps at spaces only, so that no path is ever split. `first` and `rest` start the lines.
    pub fn prose(&self, first: &str, rest: &str, prose: &str) -> String {
        let prose = self.plain(prose);
        let Some(width) = self.width else {
            return format!("{first}{prose}\n");
        };
        let options = textwrap::Options::new(width.clamp(MIN_WIDTH, MAX_WIDTH))
            .initial_indent(first)
            .subsequent_indent(rest)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(&prose, options) + "\n"
    }

    /// A command, continued with a backslash where the terminal would cut a word.
    pub fn command<W: AsRef<str>>(&self, indent: &str, words: &[W]) -> String {
        let width = self.width.map_or(usize::MAX, |width| width.max(MIN_WIDTH));
        let mut lines = Vec::<String>::new();
        for (index, word) in words
            .iter()
            .map(|word| self.plain(word.as_ref()))
            .enumerate()
        {
            let ending = if index + 1 < words.len() {
                " \\".len()
            } else {
                0
            };
            match lines.last_mut() {
                Some(line) if line.chars().count() + 1 + word.chars().count() + ending <= width => {
                    *line += &format!(" {word}")
                }
                Some(_) => lines.push(format!("{indent}  {word}")),
                None => lines.push(format!("{indent}{word}")),
            }
        }
        lines.join(" \\\n") + "\n"
    }

    /// Quoted lines and those of a file, which are never wrapped.
    pub fn verbatim(&self, indent: &str, lines: &str) -> String {
        lines
            .lines()
            .map(|line| format!("{indent}{}\n", self.plain(line)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_continued_command_gives_the_shell_the_same_words() {
        let command = r#"printf '%s\n' 'a b c d e f g h i j k l m n o p' it\'s\ one "x y z" 'it'\''s "so' "$(echo 'a" b c d e f g h i j')" # a b c"#;
        let run = |script: &str| {
            std::process::Command::new("sh")
                .args(["-c", script])
                .output()
                .unwrap()
                .stdout
        };
        let continued = Style {
            width: Some(MIN_WIDTH),
            ..Style::default()
        }
        .command("", &shell_words(command));
        assert!(continued.lines().count() > 2, "{continued}");
        assert_eq!(
            text::from_bytes(&run(&continued)),
            text::from_bytes(&run(command))
        );
    }
}
