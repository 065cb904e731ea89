//! `[[environment]]`: a tree that belongs to a program and not to the system, such as conda's. Its
//! files are no fault of the system's, and no fix uses them.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Id, Variable};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Environment {
    pub id: Id,
    pub name: String,
    pub source: String,
    /// Files below its top directory that show it.
    #[serde(default)]
    pub markers: Vec<String>,
    /// Names of its top directory.
    #[serde(default)]
    pub directories: Vec<String>,
    /// Names its top directory while it is active.
    pub variable: Option<Variable>,
    /// Patterns for its own loaders, below its top directory.
    #[serde(default)]
    pub loaders: Vec<String>,
    /// The command that lets its loader see the system's drivers.
    pub loader_fix: Option<String>,
    /// Its loader also reads the directories inside its vendor directory.
    #[serde(default)]
    pub loader_descends: bool,
}
