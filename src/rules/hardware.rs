//! `[[gpu]]` and `[[soc]]`: from what the kernel shows to a chip, and from a chip to its drivers. The chip decides
//! which driver to advise when none is installed.

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{AbsolutePath, Id, Word};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub id: Id,
    pub name: String,
    pub source: String,
    /// Of the GPU's own node in the device tree.
    #[serde(default)]
    pub compatibles: Vec<String>,
    /// `vendor:device`, in lower-case hexadecimal.
    #[serde(default)]
    pub pci: Vec<String>,
    /// Kernel drivers that are bound to nothing else.
    #[serde(default)]
    pub kernel_drivers: Vec<Word>,
    /// Files that show it where no bus does.
    #[serde(default)]
    pub markers: Vec<AbsolutePath>,
    /// Best first. With none, the chip has no OpenCL.
    #[serde(default)]
    pub stacks: Vec<Id>,
    /// The word for it in the names of a vendor's builds.
    pub variant: Option<Word>,
    pub remark: Option<String>,
    #[serde(default)]
    pub firmware: Vec<Firmware>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Firmware {
    pub kernel_driver: Word,
    /// Below the firmware directory.
    pub file: String,
    pub obtain: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Soc {
    pub id: Id,
    pub name: String,
    pub source: String,
    /// Of the device tree's root.
    #[serde(default)]
    pub compatibles: Vec<String>,
    /// Values of `soc0/soc_id`.
    #[serde(default)]
    pub soc_ids: Vec<String>,
    /// Absent if it has none.
    pub gpu: Option<Id>,
}
