//! The values of rules that have a syntax of their own: a message with captured values, and a range
//! of versions.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::text;

const MIN_FIXED_BYTES: usize = 4;
const MAX_VALUE_CHARACTERS: usize = 120;
/// In a JSON log, the next field follows a message with no space between.
const WORD_ENDS: [char; 3] = [' ', '"', ';'];

/// Text in a line. `*` stands for any text, and `{name}` for a value to keep. Case and spaces do
/// not count.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Pattern {
    #[schemars(skip)]
    source: String,
    /// Each fixed piece, with the name of the value that follows it.
    pieces: Vec<(String, Option<String>)>,
}

pub type Captures = BTreeMap<String, String>;

/// The name at the start of `{name}...`.
fn placeholder(text: &str) -> Option<&str> {
    let name = text.strip_prefix('{')?.split_once('}')?.0;
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || c == '_') {
        Some(name)
    } else {
        None
    }
}

/// The names that a text asks for. `${name}` is the shell's.
pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('{')
        .filter(|(at, _)| !text[..*at].ends_with('$'))
        .filter_map(|(at, _)| placeholder(&text[at..]))
}

/// A line as patterns see it: in lower case, and without spaces.
pub struct Folded(String);

impl Folded {
    pub fn new(line: &str) -> Self {
        Self(
            line.split_whitespace()
                .collect::<String>()
                .to_ascii_lowercase(),
        )
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let pattern = Self::new(&source);
        if pattern.longest_piece().len() < MIN_FIXED_BYTES {
            return Err(format!(
                "`{source}` would fit too many lines; give at least {MIN_FIXED_BYTES} fixed letters"
            ));
        }
        Ok(pattern)
    }
}

impl Pattern {
    /// For the message of a stack or a program, which rule format 1 allows to be of any length.
    pub(super) fn of_any_length<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Self, D::Error> {
        Ok(Self::new(&String::deserialize(deserializer)?))
    }

    fn new(source: &str) -> Self {
        let mut pieces = Vec::new();
        let mut fixed = String::new();
        let mut rest = source;
        while let Some(character) = rest.chars().next() {
            let name = placeholder(rest);
            if name.is_some() || character == '*' {
                pieces.push((std::mem::take(&mut fixed), name.map(str::to_owned)));
            } else if !character.is_whitespace() {
                fixed.push(character.to_ascii_lowercase());
            }
            rest = &rest[name.map_or(character.len_utf8(), |name| name.len() + 2)..];
        }
        pieces.push((fixed, None));
        Self {
            source: source.to_owned(),
            pieces,
        }
    }

    pub fn is_in(&self, line: &Folded) -> bool {
        let mut rest = line.0.as_bytes();
        for (fixed, _) in &self.pieces {
            let Some(start) = memchr::memmem::find(rest, fixed.as_bytes()) else {
                return false;
            };
            rest = &rest[start + fixed.len()..];
        }
        true
    }

    /// As the rule has it.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// In lower case, and without spaces.
    pub fn longest_piece(&self) -> &str {
        self.pieces
            .iter()
            .map(|(fixed, _)| fixed.as_str())
            .max_by_key(|fixed| fixed.len())
            .unwrap_or("")
    }

    pub fn keeps(&self, name: &str) -> bool {
        self.pieces
            .iter()
            .any(|(_, kept)| kept.as_deref() == Some(name))
    }

    /// A value at either end of the pattern is one word.
    pub fn find(&self, line: &str) -> Option<Captures> {
        let solid: String = line.split(' ').collect::<String>().to_ascii_lowercase();
        let places = Vec::from_iter(
            line.bytes()
                .enumerate()
                .filter(|(_, byte)| *byte != b' ')
                .map(|(at, _)| at),
        );
        let place = |at: usize| places.get(at).copied().unwrap_or(line.len());
        let mut captures = Captures::new();
        let mut at = 0;
        let mut open = None;
        for (fixed, name) in &self.pieces {
            let start = if fixed.is_empty() {
                at
            } else {
                at + solid[at..].find(fixed.as_str())?
            };
            let value = if fixed.is_empty() {
                line[place(at)..]
                    .split(WORD_ENDS)
                    .find(|word| !word.is_empty())
                    .unwrap_or("")
            } else {
                match line[place(at)..place(start)].trim() {
                    before if at == 0 => before
                        .rsplit(WORD_ENDS)
                        .find(|word| !word.is_empty())
                        .unwrap_or(""),
                    between => between,
                }
            };
            captures.extend(
                open.map(|name: &String| {
                    (name.clone(), text::shorten(value, MAX_VALUE_CHARACTERS))
                }),
            );
            at = start + fixed.len();
            open = name.as_ref();
        }
        Some(captures)
    }
}

/// Such as `>=6.8, <6.9`. A bound is compared with as many numbers as it has itself.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Versions {
    #[schemars(skip)]
    source: String,
    #[schemars(skip)]
    bounds: Vec<(&'static [Ordering], String)>,
}

fn parse_bound(part: &str) -> Option<(&'static [Ordering], String)> {
    use Ordering::{Equal, Greater, Less};
    const SIGNS: [(&str, &[Ordering]); 6] = [
        (">=", &[Greater, Equal]),
        ("<=", &[Less, Equal]),
        (">", &[Greater]),
        ("<", &[Less]),
        ("=", &[Equal]),
        ("", &[Equal]),
    ];
    let (version, allowed) = SIGNS
        .iter()
        .find_map(|(sign, allowed)| Some((part.trim().strip_prefix(sign)?, *allowed)))?;
    if version.trim().starts_with(|c: char| c.is_ascii_digit()) {
        Some((allowed, version.to_owned()))
    } else {
        None
    }
}

impl TryFrom<String> for Versions {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let bounds = source.split(',').map(parse_bound).collect::<Option<_>>();
        match bounds {
            Some(bounds) => Ok(Self { source, bounds }),
            None => Err(format!("`{source}` is not a range such as `>=6.8, <6.9`")),
        }
    }
}

impl std::fmt::Display for Versions {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.source.fmt(formatter)
    }
}

/// Compares as many numbers as the bound has. Nothing if the version has no number.
pub fn compare_versions(version: &str, bound: &str) -> Option<Ordering> {
    let mut numbers = text::version_numbers(text::without_epoch(version));
    if numbers.is_empty() {
        return None;
    }
    let bound = text::version_numbers(bound);
    numbers.resize(bound.len(), 0);
    Some(numbers.cmp(&bound))
}

impl Versions {
    pub fn contains(&self, version: &str) -> bool {
        self.bounds.iter().all(|(allowed, bound)| {
            compare_versions(version, bound).is_some_and(|order| allowed.contains(&order))
        })
    }
}
