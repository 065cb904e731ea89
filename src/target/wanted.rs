//! The files that will be read from end to end. A compressed image streams past only once, so it
//! must be told.
//!
//! Each module that reads files lists its own, so that the list cannot fall behind the readers.

use wildmatch::WildMatch;

use crate::path;

#[derive(Clone, Default)]
pub struct Wanted {
    names: Vec<WildMatch>,
    /// Text anywhere in the path, and text at its end. A root may lie inside one directory of its
    /// archive.
    paths: Vec<(&'static str, &'static str)>,
    words: Vec<&'static str>,
}

fn has_word(file: &str, word: &str) -> bool {
    file.as_bytes()
        .windows(word.len())
        .any(|at| at.eq_ignore_ascii_case(word.as_bytes()))
}

impl Wanted {
    /// Patterns for a file's own name.
    pub fn named<P: AsRef<str>>(mut self, patterns: impl IntoIterator<Item = P>) -> Self {
        self.names.extend(
            patterns
                .into_iter()
                .map(|pattern| WildMatch::new(pattern.as_ref())),
        );
        self
    }

    /// Parts of paths. What follows a `*` must end the path.
    pub fn within(mut self, parts: impl IntoIterator<Item = &'static str>) -> Self {
        self.paths.extend(
            parts
                .into_iter()
                .map(|part| part.split_once('*').unwrap_or((part, ""))),
        );
        self
    }

    /// A word anywhere in the path, in any case.
    pub fn mentioning(mut self, word: &'static str) -> Self {
        self.words.push(word);
        self
    }

    pub(super) fn includes(&self, file: &str) -> bool {
        self.paths
            .iter()
            .any(|(part, ending)| file.contains(part) && file.ends_with(ending))
            || self.words.iter().any(|word| has_word(file, word))
            || self
                .names
                .iter()
                .any(|pattern| pattern.matches(path::name(file)))
    }
}
