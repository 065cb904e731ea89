//! What was found of known programs, and of the switches that give a device what they need.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A driver's variable was set for the test program, to see whether a device then has an extension.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SwitchTrial {
    pub device: String,
    pub extension: String,
    pub is_offered: bool,
}

/// From a program's id to the keys that its settings file has, of those that its rule names.
pub type Settings = std::collections::BTreeMap<String, std::collections::BTreeMap<String, bool>>;
