//! `[stack.release]`: how to tell a driver's release, and which releases serve which GPU.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::Pattern;
use super::values::{Number, Word};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReleaseTable {
    /// From a package whose version is the release, to a pattern for the path of its driver.
    pub packages: BTreeMap<String, String>,
    /// Paths and file names that hold the release, as `{release}`.
    pub paths: Vec<Pattern>,
    /// Words in the path or the package of a build that serves other GPUs than the usual one.
    pub editions: Vec<Word>,
    /// Patterns for `NAME=VALUE`. With such a variable, a release may serve any GPU.
    pub overrides: Vec<String>,
    #[serde(rename = "gpu")]
    pub generations: Vec<Generation>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Generation {
    pub name: String,
    pub source: String,
    /// `vendor:device`, in lower-case hexadecimal.
    #[serde(default)]
    pub pci: Vec<String>,
    /// Patterns for the id of a `[[gpu]]`, or for a compatible of the board or its GPU.
    #[serde(default)]
    pub chips: Vec<String>,
    pub first: Option<Number>,
    pub last: Option<Number>,
    /// The edition that serves it, in any release.
    pub edition: Option<Word>,
    /// The source leaves room for doubt.
    #[serde(default)]
    pub likely: bool,
    pub remark: Option<String>,
}
