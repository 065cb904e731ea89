//! The loaders of the conda or virtual environment that is active. Its programs get those, and not
//! the system's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::loader::Identity;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ActiveLoader {
    /// The variable that shows the environment.
    pub variable: String,
    pub identity: Identity,
    /// The drivers that its `.icd` files name.
    pub sees: Vec<String>,
}
