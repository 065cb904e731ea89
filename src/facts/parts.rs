//! What a driver needs beyond `DT_NEEDED`: libraries opened at run time, data and programs. `ldd`
//! shows none of these, so the rules say what to look for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::discovered::Discovery;
use crate::linker::Closure;
use crate::path;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Part {
    pub name: String,
    pub path: Option<String>,
    /// For a library: the search for it, and its dependencies.
    pub closure: Option<Closure>,
    /// The paths or patterns that were tried, if it is missing.
    pub sought: Vec<String>,
    /// It is missing, and the driver's binary shows that this build uses it.
    pub is_mentioned: bool,
    /// It is missing only to this user, who is refused here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_at: Option<String>,
    /// It was not found, but a read on the way could not be made.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unknown: bool,
    /// The files of its kind beside it that this user is refused too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_denied: Vec<String>,
    /// It is a program whose mode lets nobody run it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_not_executable: bool,
    /// No rule lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "learnt")]
    pub discovered: Option<Discovery>,
}

impl Part {
    /// It is nowhere in the linker's search, and nothing shows that this build of the driver wants
    /// it.
    pub fn is_of_other_builds(&self) -> bool {
        let root = self.closure.as_ref().and_then(Closure::root);
        self.path.is_none()
            && !self.is_mentioned
            && root.is_none_or(|root| root.rejected().is_none())
    }
}

/// Joins a pattern to a real directory, where `..` can be taken at its word.
pub fn beside(mut directory: &str, mut pattern: &str) -> String {
    while let Some(rest) = pattern.strip_prefix("../") {
        directory = path::parent(directory);
        pattern = rest;
    }
    path::join(directory, pattern)
}
