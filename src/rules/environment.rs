//! `[[environment]]`: a tree that belongs to a program and not to the system, such as conda's. Its files are no fault of
//! the system's, and no fix uses them.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Rules;
use super::values::{Id, Variable};
use crate::examined::Target;
use crate::{path, text};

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
}

impl Rules {
    /// The top directory of the outermost environment that holds a file.
    pub fn environment_of(&self, target: &Target, file: &str) -> Option<String> {
        let is_top = |directory: &&str| {
            self.environments.iter().any(|rule| {
                rule.directories.iter().any(|pattern| text::glob_matches(pattern, path::name(directory)))
                    || rule
                        .markers
                        .iter()
                        .any(|marker| target.as_hint(|| target.exists(&path::join(directory, marker))))
            })
        };
        let real = target.as_hint(|| target.in_real_directory(file));
        // The system's own prefix is never one, even where conda was installed into it.
        let is_below_system = |directory: &&str| !["/", ".", "/usr", "/usr/local"].contains(directory);
        let above = std::iter::successors(Some(real.as_str()), |it| Some(path::parent(it))).take_while(is_below_system);
        above.filter(is_top).last().map(str::to_owned)
    }
}
