//! What a program's own file does not show: what its process has loaded, or the interpreter that it
//! runs in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct View {
    /// It comes from a live process, and not from files alone.
    pub is_seen: bool,
    /// The library that it got OpenCL from: its name if a search finds it, else its path.
    pub loader: Option<String>,
    /// The library that is linked with the loader, where the program is not.
    pub importer: Option<String>,
    /// The libraries that it had loaded. Once narrowed, only those that the program's search would
    /// not find.
    pub libraries: Vec<String>,
    /// The names by which it asked for OpenCL in vain.
    pub sought: Vec<String>,
    /// The ids of its rules.
    pub programs: Vec<String>,
    /// Those of them that have no OpenCL backend.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without_backend: Vec<String>,
    /// The program that loads it, if it is a module.
    pub interpreter: Option<String>,
    /// The script that was named.
    pub script: Option<String>,
}

impl View {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Only an interpreter was named, and this module is installed for it.
    pub fn is_guess(&self) -> bool {
        self.interpreter.is_some() && self.script.is_none()
    }
}
