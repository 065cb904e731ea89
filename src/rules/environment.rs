//! `[[environment]]`: a tree that belongs to a program and not to the system, such as conda's. Its
//! files are no fault of the system's, and no fix uses them.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Id, Variable};

/// A tree with its own libraries, such as conda's. It is not part of the system, and no automatic
/// fix uses its files.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Environment {
    /// Letters, digits and dashes. Example: `"acme-sdk"`
    pub id: Id,
    /// The name in findings. Example: `"Acme SDK"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme SDK manual"`
    pub source: String,
    /// Files in its top directory that show it. Example: `["acme-sdk.cfg"]`
    #[serde(default)]
    pub markers: Vec<String>,
    /// Names of its top directory. Example: `["acme-sdk-*"]`
    #[serde(default)]
    pub directories: Vec<String>,
    /// It names the top directory of the active one. Example: `"ACME_SDK"`
    pub variable: Option<Variable>,
    /// Its own loaders. Example: `["lib/libOpenCL.so.1"]`
    #[serde(default)]
    pub loaders: Vec<String>,
    /// A command that lets its loader see the system's drivers.
    /// Example: `"acme-sdk use-system-drivers"`
    pub loader_fix: Option<String>,
    /// Its loader also reads the directories inside its vendor directory. Example: `false`
    #[serde(default)]
    pub loader_descends: bool,
}
