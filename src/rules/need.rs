//! What a `[[program]]` asks of a device, and of its own build.

use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::Versions;
use super::values::{Variable, Word};

/// What it asks of a device. Its conditions are `names`, `never`, `opencl`, `driver_version`,
/// `extensions`, `features`, `setting` and the sizes. One that holds is enough. A need with none is
/// named as not checked.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Need {
    /// It follows "needs" in a sentence. Example: `"half precision"`
    pub what: String,
    /// What to do. Example: `"Use the CPU."`
    pub advice: Option<String>,
    /// The device's name, version or platform has one of these words. Example: `["Acme"]`
    #[serde(default)]
    pub names: Vec<String>,
    /// They have none of these. Example: `["Clover"]`
    #[serde(default)]
    pub never: Vec<String>,
    /// The device's OpenCL version is in this range. Example: `">=2"`
    pub opencl: Option<Versions>,
    /// The version that the driver reports is in this range. Example: `">=5"`
    pub driver_version: Option<Versions>,
    /// The device has one of these. Example: `["cl_khr_fp16"]`
    #[serde(default)]
    pub extensions: Vec<Word>,
    /// One of `gpu`, `first-platform`, `full-profile`, `images`, `non-uniform-work-groups` and
    /// `shared-local-memory`.
    /// Example: `["images"]`
    #[serde(default)]
    pub features: Vec<Feature>,
    /// It has at least this much memory. Example: `524288`
    pub global_memory_kib: Option<u64>,
    /// The same for local memory. Example: `32`
    pub local_memory_kib: Option<u64>,
    /// The same for constant memory. Example: `64`
    pub constant_buffer_kib: Option<u64>,
    /// This key is true in `settings_file`. Example: `"use_opencl"`
    pub setting: Option<Word>,
    /// The setting is true if the file lacks it. Example: `false`
    #[serde(default)]
    pub is_on_by_default: bool,
    /// It is asked only of devices with one of these words. Example: `["Mali"]`
    #[serde(default)]
    pub only_on: Vec<String>,
    /// It is not asked of those. Example: `["NVIDIA"]`
    #[serde(default)]
    pub except_on: Vec<String>,
    /// The versions of the program that ask it. If the version is unknown, the finding is likely.
    /// Example: `"<3"`
    pub versions: Option<Versions>,
    /// A variable that lifts it. Example: `"ACME_ANY_DEVICE"`
    pub unless: Option<Variable>,
    /// Some devices that do not meet it work all the same. Example: `false`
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
    /// Text in one of its files. Take a long one, since a compiler may cut a short one into pieces.
    /// Example: `"acme: OpenCL build failed"`
    pub text: Option<String>,
    /// More files that may hold that text. Example: `["libacmebase.so*"]`
    #[serde(default)]
    pub files: Vec<String>,
    /// Libraries that count only if the process loads them. Example: `["libacmevision_cl.so"]`
    #[serde(default)]
    pub libraries: Vec<String>,
    /// Libraries that it loads by itself. The path starts at the directory of its files.
    /// Example: `["plugins/opencl.so"]`
    #[serde(default)]
    pub plug_ins: Vec<String>,
    /// What to do without it. Example: `"Build it with -DACME_OPENCL=ON."`
    pub advice: String,
}
