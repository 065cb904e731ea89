//! `[stack.release]`: how to tell a driver's release, and which releases serve which GPU.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::Pattern;
use super::values::{Number, Word};

/// How to tell the driver's release. The version that `[stack.version]` finds comes first.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReleaseTable {
    /// Packages whose version is the release, each with the path of its driver.
    /// Example: `{ acme-opencl = "/usr/lib/*" }`
    pub packages: BTreeMap<String, String>,
    /// Paths and file names that hold the release. Example: `["/opt/acme-{release}/"]`
    pub paths: Vec<Pattern>,
    /// Words in the path or package of a build that serves other GPUs than the usual one.
    /// Example: `["legacy"]`
    pub editions: Vec<Word>,
    /// With such a variable, a release may serve any GPU. Example: `["ACME_FORCE_GPU=*"]`
    pub overrides: Vec<String>,
    #[serde(rename = "gpu")]
    pub generations: Vec<Generation>,
}

/// The releases that serve one generation of GPUs. `pci` or `chips` finds it. A release that fails
/// on some kernels is a `[[problem]]`, with `kernel_version` and `package_version`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Generation {
    /// The name in findings. Example: `"Acme A1"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme release notes 2.0"`
    pub source: String,
    /// `vendor:device`, in lower case. Example: `["1abc:00a?"]`
    #[serde(default)]
    pub pci: Vec<String>,
    /// Ids of `[[gpu]]` entries, or compatibles of the board or its GPU. Example: `["acme-a1"]`
    #[serde(default)]
    pub chips: Vec<String>,
    /// The first release that serves it. Example: `"2.0"`
    pub first: Option<Number>,
    /// The last one. `4` includes 4.9. Example: `"4"`
    pub last: Option<Number>,
    /// The edition that serves it in any release. Example: `"legacy"`
    pub edition: Option<Word>,
    /// The source leaves room for doubt. Example: `false`
    #[serde(default)]
    pub likely: bool,
    /// A sentence for findings. Example: `"Release 5 has dropped it."`
    pub remark: Option<String>,
}
