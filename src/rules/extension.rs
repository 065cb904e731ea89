//! `[[extension]]`: an OpenCL extension, with the names by which a kernel's source uses it.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{Id, Variable};
use crate::text;

/// A variable that makes a driver offer the extension. It holds a list, with commas.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtensionSwitch {
    /// The driver's stack. Example: `"rusticl"`
    pub stack: Id,
    /// Its name. Example: `"RUSTICL_FEATURES"`
    pub variable: Variable,
    /// What to add to the list. Example: `"dot"`
    pub value: String,
}

/// An OpenCL extension, so that a failed build can name it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    /// Letters, digits and dashes. Example: `"acme-dot"`
    pub id: Id,
    /// As devices list it. Example: `"cl_acme_dot"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme GPU manual"`
    pub source: String,
    /// Its types and built-in functions. Example: `["acme_dot*"]`
    pub words: Vec<String>,
    /// How to change a kernel for a device that lacks it. Example: `"Use dot in its place."`
    pub advice: Option<String>,
    /// Whose devices have it, if only one vendor's do. Example: `"Acme"`
    pub vendor: Option<String>,
    #[serde(default, rename = "switch")]
    pub switches: Vec<ExtensionSwitch>,
}

impl ExtensionSwitch {
    /// The variable's value with this switch on. Nothing if it is on already.
    pub fn added_to(&self, present: &str) -> Option<String> {
        let mut values = Vec::from_iter(present.split(',').filter(|value| !value.is_empty()));
        if values.contains(&&*self.value) {
            return None;
        }
        values.push(&self.value);
        Some(values.join(","))
    }
}

impl Extension {
    pub fn switch_of(&self, stack: &Id) -> Option<&ExtensionSwitch> {
        self.switches.iter().find(|switch| switch.stack == *stack)
    }
    pub fn defines(&self, word: &str) -> bool {
        let mut patterns = self.words.iter();
        patterns.any(|pattern| text::glob_matches(pattern, word))
    }
}
