//! The shape of the facts, from the checked-in list of every field and value. Reading and masking
//! both go by it, so neither has a list of its own that could fall behind.

use std::collections::HashMap;
use std::sync::LazyLock;

/// From a place, such as `facts.drivers[].origin.kind`, to its values and its types in angle
/// brackets.
static PLACES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    include_str!("../../formats/facts.txt")
        .lines()
        .filter_map(|line| line.split_once(':'))
        .collect()
});

pub const ROOT: &str = "facts";

/// The place of a field of an object, or of an entry of a map. Nothing for a field that this build
/// does not know.
pub fn below(place: &str, key: &str) -> Option<String> {
    [key, "*"]
        .iter()
        .map(|key| format!("{place}.{key}"))
        .find(|below| PLACES.contains_key(below.as_str()))
}

/// The place holds one of a fixed set of words, and this is one of them.
pub fn is_tag(place: &str, word: &str) -> bool {
    PLACES
        .get(place)
        .is_some_and(|held| held.split_whitespace().any(|known| known == word))
}

/// The place holds an enumeration.
pub fn has_tags(place: &str) -> bool {
    PLACES
        .get(place)
        .is_some_and(|held| held.split_whitespace().any(|known| !known.starts_with('<')))
}
