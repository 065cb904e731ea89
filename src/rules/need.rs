//! What a `[[program]]` asks of a device, and of its own build.

use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::Versions;
use super::values::{Variable, Word};

/// Of the keys from `names` to `setting`, one that holds is enough. With none of them, it is a
/// condition that cannot be checked.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Need {
    /// Follows "needs" in a sentence.
    pub what: String,
    pub advice: Option<String>,

    /// The device's name, version or platform has one of these words.
    #[serde(default)]
    pub names: Vec<String>,
    /// They have none of these.
    #[serde(default)]
    pub never: Vec<String>,
    pub opencl: Option<Versions>,
    pub driver_version: Option<Versions>,
    #[serde(default)]
    pub extensions: Vec<Word>,
    #[serde(default)]
    pub features: Vec<Feature>,
    pub global_memory_kib: Option<u64>,
    pub local_memory_kib: Option<u64>,
    pub constant_buffer_kib: Option<u64>,
    /// This key is true in the program's settings file.
    pub setting: Option<Word>,
    #[serde(default)]
    pub is_on_by_default: bool,

    /// It is asked only of devices with one of these words.
    #[serde(default)]
    pub only_on: Vec<String>,
    #[serde(default)]
    pub except_on: Vec<String>,
    /// The versions of the program that ask it.
    pub versions: Option<Versions>,
    /// A variable that lifts it.
    pub unless: Option<Variable>,
    /// Some devices that do not meet it work all the same.
    #[serde(default)]
    pub likely: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    Gpu,
    FirstPlatform,
    FullProfile,
    Images,
    NonUniformWorkGroups,
    /// Its local memory is a part of the global memory.
    SharedLocalMemory,
}

impl Need {
    /// No switch and no newer driver meets such a need.
    pub fn is_of_vendor(&self) -> bool {
        !self.names.is_empty() || !self.never.is_empty()
    }
}

/// What shows that OpenCL was built in. One sign is enough.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backend {
    /// Text in one of the program's files.
    pub text: Option<String>,
    /// More files that may hold that text, beside the program's `files`.
    #[serde(default)]
    pub files: Vec<String>,
    /// Libraries that count only if the process has loaded them.
    #[serde(default)]
    pub libraries: Vec<String>,
    /// Libraries that it loads by itself, as patterns that start at the directory of its files.
    #[serde(default)]
    pub plug_ins: Vec<String>,
    pub advice: String,
}
