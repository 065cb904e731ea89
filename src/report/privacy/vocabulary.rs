//! The words that a program's line may keep: those of error messages, and those of the rules. Any
//! other word may be a secret.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::catalog::error_codes::STATUSES;
use crate::rules::Rules;

/// An ending, and what the word had in its place.
const ENDINGS: [(&str, &str); 9] = [
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("d", ""),
    ("ed", ""),
    ("ied", "y"),
    ("ing", ""),
    ("ing", "e"),
    ("ly", ""),
];
/// The rules have many scraps of this length, which random letters could be made of.
const SCRAP_BYTES: usize = 2;
const MAX_DIGITS: usize = 4;

static USUAL: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let of_statuses = STATUSES.iter().flat_map(|status| status.name.split('_'));
    include_str!("words.txt")
        .split_whitespace()
        .chain(of_statuses)
        .map(str::to_lowercase)
        .collect()
});

#[derive(Default)]
pub struct Vocabulary {
    /// Of the user's own rules, and of the devices' names.
    added: HashSet<String>,
}

/// `clCreateKernel` is "cl", "Create" and "Kernel". `NDRange` is "ND" and "Range".
fn camel_parts(word: &str) -> Vec<&str> {
    let bytes = word.as_bytes();
    let is_upper = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_uppercase);
    let mut parts = Vec::new();
    let mut start = 0;
    for at in 1..bytes.len() {
        // The plural of an abbreviation stays with it, as in `IDs`.
        let starts_word =
            bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase) && &bytes[at + 1..] != b"s";
        if is_upper(at) && (!is_upper(at - 1) || starts_word) {
            parts.push(&word[start..at]);
            start = at;
        }
    }
    parts.push(&word[start..]);
    parts
}

pub fn is_short_number(word: &str) -> bool {
    (1..=MAX_DIGITS).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_digit())
}

impl Vocabulary {
    pub fn add(&mut self, text: &str) {
        self.added.extend(
            text.split(|c: char| !c.is_alphanumeric())
                .map(str::to_lowercase),
        );
    }

    fn lists(&self, word: &str) -> bool {
        USUAL.contains(word)
            || word.len() > SCRAP_BYTES
                && (self.added.contains(word) || Rules::is_common_word(word))
    }

    fn has_stem(&self, word: &str, ending: &str, instead: &str) -> bool {
        let Some(stem) = word
            .strip_suffix(ending)
            .filter(|stem| stem.len() > SCRAP_BYTES)
        else {
            return false;
        };
        // As in "mapped".
        let undoubled = stem.strip_suffix(|last| stem.ends_with(&format!("{last}{last}")));
        self.lists(&format!("{stem}{instead}")) || undoubled.is_some_and(|stem| self.lists(stem))
    }

    fn has_word(&self, word: &str) -> bool {
        let word = word.to_lowercase();

        self.lists(&word)
            || ENDINGS
                .iter()
                .any(|(ending, instead)| self.has_stem(&word, ending, instead))
    }

    fn is_compound(&self, letters: &str) -> bool {
        let pieces = camel_parts(letters);
        // One letter may end it, as in `renderD128`.
        let named =
            pieces.len() - usize::from(pieces.len() > 1 && pieces[pieces.len() - 1].len() == 1);
        pieces[..named]
            .iter()
            .all(|piece| piece.len() > 1 && self.has_word(piece))
    }

    /// Letters, which a short number may follow.
    fn has_part(&self, part: &str) -> bool {
        let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_number_short = part.len() - letters.len() <= MAX_DIGITS;

        self.has_word(part) || is_number_short && (letters.len() <= 1 || self.is_compound(letters))
    }

    /// Whether it is made of known words and short numbers, such as `CL_OUT_OF_RESOURCES`,
    /// `Mali-G52` or `6.4.3`.
    pub fn has(&self, token: &str) -> bool {
        token
            .split(|c: char| !c.is_alphanumeric())
            .all(|part| self.has_part(part))
    }
}
