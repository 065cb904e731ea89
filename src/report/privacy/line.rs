//! What stays of a line that a program printed. No list of the forms of secrets is complete, so a
//! word stays only if it is known to be harmless.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::vocabulary::{self, Vocabulary};
use super::{Mask, allowed, replace_all, scrub};
use crate::catalog::paste::{NOTHING_RECOGNISED, PROGRAM_FAILED};
use crate::finding::Kind;
use crate::rules::Rules;
use crate::{facts, log, text};

/// Stands for what was dropped.
pub const GAP: &str = "<...>";
/// Keys whose plain values are part of a message.
const MESSAGE_KEYS: [&str; 12] = [
    "uid", "gid", "groups", "errno", "err", "error", "code", "status", "ret", "result", "file",
    "mode",
];
/// Words that a secret follows without a mark.
const SCHEMES: [&str; 2] = ["bearer", "basic"];
/// A quoted value with so many words is a sentence, as the message of a JSON log is.
const SENTENCE_WORDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// The line holds a known message, whose codes, paths and libraries are evidence.
    Message,
    /// Only plain words.
    Words,
}

/// What the text before a word makes of it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Prose,
    /// The value of a key that belongs to messages.
    KnownValue,
    Value,
    Secret,
}

/// A quoted string, or a word.
static PIECE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?-u)"(?:[^"\\]|\\.)*"|\B'[^']*'\B|[^\s"'`,;()\[\]{}=:|\\]+"#;
    Regex::new(pattern).expect("the pattern is constant and valid")
});

fn role_after(key: &str, between: &str, vocabulary: &Vocabulary) -> Role {
    let mark = between.trim_matches(['"', '\'', '\\']);
    let is_flag = key.starts_with('-')
        && key.trim_start_matches('-').starts_with(char::is_alphabetic)
        && !is_mode(key);
    let name = key.trim_matches(['"', '\'']);
    let is_assigned = mark == "="
        || mark == ":"
        || mark.trim() == ":" && name != key
        || is_flag && mark.trim().is_empty();
    let is_labelled = ["", ":", "=", "=>"].contains(&mark.trim());
    let is_secret =
        facts::is_secret(name) && (is_assigned || !vocabulary.has(name) || !mark.trim().is_empty());
    if is_labelled
        && !name.contains([' ', '/'])
        && (is_secret || SCHEMES.contains(&name.to_lowercase().as_str()))
    {
        Role::Secret
    } else if !is_assigned {
        Role::Prose
    } else if MESSAGE_KEYS.contains(&name) || is_variable(name) && vocabulary.has(name) {
        Role::KnownValue
    } else {
        Role::Value
    }
}

fn is_variable(name: &str) -> bool {
    name.contains('_') && !name.contains(char::is_lowercase) && !name.starts_with('-')
}

/// As `ls -l` prints it.
fn is_mode(word: &str) -> bool {
    (10..=11).contains(&word.len()) && word.chars().skip(1).all(|c| "-rwxsStT.+".contains(c))
}

fn is_placeholder(word: &str) -> bool {
    let name = word
        .strip_prefix('<')
        .and_then(|rest| rest.strip_suffix('>'))
        .unwrap_or("");
    ["...", "id", "name", "user", "host", "address", "dir"]
        .contains(&name.trim_end_matches(|c: char| c.is_ascii_digit()))
}

/// The kinds of finding that a text gives by itself.
fn kinds(text: &str, rules: &Rules) -> Vec<&'static Kind> {
    let faults = log::read(&mut text.as_bytes(), rules).map(|paste| paste.faults);
    let kinds = faults.into_iter().flatten().map(|fault| fault.kind);
    kinds
        .filter(|kind| ![&NOTHING_RECOGNISED, &PROGRAM_FAILED].contains(kind))
        .collect()
}

/// Leaves out the stretches before and after the message. A gap in quotes is part of its sentence.
fn message_alone(line: &str, rules: &Rules) -> String {
    let is_boundary = |at: &usize| !line[..*at].ends_with(['\'', '/']);
    let gaps: Vec<usize> = line
        .match_indices(GAP)
        .map(|(at, _)| at)
        .filter(is_boundary)
        .collect();
    let whole = if gaps.is_empty() {
        Vec::new()
    } else {
        kinds(line, rules)
    };
    if whole.is_empty() {
        return line.to_owned();
    }
    let mut start = 0;
    for gap in gaps
        .iter()
        .take_while(|gap| kinds(&line[**gap..], rules) == whole)
    {
        start = *gap;
    }
    let mut end = line.len();
    for gap in gaps
        .iter()
        .rev()
        .take_while(|gap| **gap > start && kinds(&line[start..**gap], rules) == whole)
    {
        end = gap + GAP.len();
    }
    line[start..end].to_owned()
}

impl Mask<'_> {
    /// A path keeps only known words, wherever it is.
    fn plain_path(&mut self, original: &str) -> String {
        let masked = self.path(original);
        let mut names = Vec::new();
        for name in masked.split('/') {
            let stays =
                is_placeholder(name) || allowed::is_library(name) || self.vocabulary.has(name);
            names.push(if stays { name } else { self.drop_word(name) });
        }
        names.join("/")
    }

    fn drop_word(&mut self, word: &str) -> &'static str {
        if !self.vocabulary.has(word) && !self.dropped.iter().any(|known| known == word) {
            self.dropped.push(word.to_owned());
        }
        GAP
    }

    /// Nothing if it is dropped.
    fn word(&mut self, word: &str, role: Role, keep: Keep) -> Option<String> {
        let core = word.trim_end_matches(['.', '!', '?']);
        if role == Role::Secret {
            return None;
        } else if is_placeholder(core) || !core.contains(char::is_alphanumeric) {
            return Some(word.to_owned());
        }
        let is_plain = self.vocabulary.has(core) && self.alias(core).is_none();
        if keep == Keep::Words {
            let is_word = core.starts_with(char::is_alphabetic)
                && (role == Role::Prose || log::is_about_opencl(core));
            return if is_plain && is_word {
                Some(word.to_owned())
            } else {
                None
            };
        }
        if let Some(at @ ..=2) = core.find('/')
            && (at == 0 || core.starts_with(['-', '~', '.']))
        {
            return Some(format!(
                "{}{}{}",
                &core[..at],
                self.plain_path(&core[at..]),
                &word[core.len()..]
            ));
        }
        let is_status = core
            .strip_prefix('-')
            .is_some_and(vocabulary::is_short_number);
        let is_evidence =
            is_status || is_mode(core) || allowed::is_library(core) && !core.contains('/');
        let is_known = self.values.iter().any(|value| value == core);
        let stays = is_evidence
            || is_known
            || is_plain && (role != Role::Value || log::is_about_opencl(core));
        if stays {
            Some(word.to_owned())
        } else {
            self.alias(core)
        }
    }

    fn quoted(&mut self, string: &str, role: Role, keep: Keep) -> String {
        let quote = &string[..1];
        let inner = &string[1..string.len() - 1];
        let is_sentence = inner.split(' ').count() >= SENTENCE_WORDS;
        let inner = if role == Role::Secret || keep == Keep::Words && !log::is_about_opencl(inner) {
            self.pieces(inner, Role::Secret, keep)
        } else if is_sentence || log::is_about_opencl(inner) {
            self.pieces(inner, Role::Prose, keep)
        } else {
            self.pieces(inner, role, keep)
        };
        format!("{quote}{inner}{quote}")
    }

    /// Unless `outer` is prose, it is the role of every word.
    fn pieces(&mut self, original: &str, outer: Role, keep: Keep) -> String {
        let mut masked = String::new();
        let mut copied = 0;
        let mut key = "";
        let mut role = outer;
        for found in PIECE.find_iter(original.as_bytes()) {
            let between = &original[copied..found.start()];
            let piece = &original[found.range()];
            // A value goes on to the next space or quote.
            let goes_on = matches!(role, Role::Value | Role::Secret)
                && !piece.starts_with('"')
                && !key.ends_with('"');
            if outer == Role::Prose && (!goes_on || between.contains([' ', '"'])) {
                role = role_after(key, between, &self.vocabulary);
            }
            let kept = if piece.starts_with(['"', '\'']) {
                self.quoted(piece, role, keep)
            } else {
                self.word(piece, role, keep)
                    .unwrap_or_else(|| self.drop_word(piece).to_owned())
            };
            if kept != GAP || !masked.ends_with(GAP) {
                masked += between;
                masked += &kept;
            }
            copied = found.end();
            key = piece;
        }
        masked + &original[copied..]
    }

    pub(super) fn words_of(&mut self, original: &str, keep: Keep) -> String {
        let line = scrub::identifiers(&replace_all(&text::printable(original), &self.phrases));
        self.pieces(&line, Role::Prose, keep)
    }

    pub(super) fn line(&mut self, original: &str, keep: Keep) -> String {
        let masked = self.words_of(original, keep);
        if keep == Keep::Message {
            message_alone(&masked, self.rules)
        } else {
            masked
        }
    }

    /// For cldoctor's own sentences, which may repeat a word that was dropped from a line.
    pub(super) fn sentence(&mut self, original: &str) -> String {
        let mut masked = self.text(original);
        for word in &self.dropped {
            masked = scrub::replace_word(&masked, word, GAP);
        }
        masked
    }
}
