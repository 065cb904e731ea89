//! Strings that are checked as a rule file is read, so that a bad one is reported with its line.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::text;

macro_rules! checked_string {
    ($name:ident, $expected:literal, $is_valid:expr) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(value: String) -> Result<Self, String> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if is_valid(&value) {
                    Ok(Self(value))
                } else {
                    Err(format!("`{value}` is not {}", $expected))
                }
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, other: &str) -> bool {
                self.0 == other
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

/// Letters and digits, with `extra` allowed after the first.
fn is_word(value: &str, extra: &str) -> bool {
    value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

/// apt reads a final `-` as "remove", and any tool reads a leading one as an option.
pub fn is_package_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.ends_with('-')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+-._:".contains(c))
}

checked_string!(Id, "an id (letters, digits and dashes)", |value| is_word(
    value, "-"
));
checked_string!(Word, "a plain word (letters, digits and `-_.*`)", |value| {
    is_word(value, "-_.*")
});
checked_string!(Number, "a version's number", |value| {
    value.starts_with(|c: char| c.is_ascii_digit())
});
checked_string!(Variable, "a variable's name", |value| is_word(value, "_"));
checked_string!(PackageName, "a package's name", is_package_name);
checked_string!(AbsolutePath, "an absolute path", text::is_safe_path);
