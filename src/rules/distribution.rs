//! A `[[distribution]]`: how to recognise it, and its names for the general packages. Fixes take
//! package names from here, and never make one up.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::values::{AbsolutePath, Id, PackageName, Word};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Manager {
    Apt,
    Dnf,
    Pacman,
    Apk,
    Termux,
    Yocto,
    Buildroot,
}

/// One of `os_ids`, `os_release_marks` and `markers` finds it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Distribution {
    /// Letters, digits and dashes. Example: `"acme-os"`
    pub id: Id,
    /// The name in findings. Example: `"Acme OS"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme OS manual"`
    pub source: String,
    /// `apt`, `dnf`, `pacman`, `apk`, `termux`, `yocto` or `buildroot`. Example: `"apt"`
    pub manager: Option<Manager>,
    /// Values of `ID` or `ID_LIKE` in os-release. Example: `["acmeos"]`
    #[serde(default)]
    pub os_ids: Vec<String>,
    /// Its values of `ID` that keep OpenCL in containers. Example: `["acmeos-host"]`
    #[serde(default)]
    pub container_hosts: Vec<String>,
    /// Text anywhere in os-release. Example: `["acme linux"]`
    #[serde(default)]
    pub os_release_marks: Vec<String>,
    /// Files that show it. Example: `["/etc/acme-release"]`
    #[serde(default)]
    pub markers: Vec<AbsolutePath>,
    /// Only for one that runs on Android: words that show it in a paste.
    /// Example: `["com.acme.shell"]`
    #[serde(default)]
    pub android_words: Vec<String>,
    /// The distribution whose `libraries` apply too. Example: `"debian"`
    pub like: Option<Id>,
    /// Where its packages go, if not to `/usr`. Example: `"/opt/acme"`
    pub prefix: Option<AbsolutePath>,
    /// Where its `.icd` files are, if not in the usual place. Example: `"/run/acme/vendors"`
    pub vendor_directory: Option<AbsolutePath>,
    /// The package of the loader. Example: `"ocl-icd-libopencl1"`
    pub loader: Option<PackageName>,
    /// The packages to build a C program. Example: `["gcc", "libc6-dev"]`
    #[serde(default)]
    pub compiler: Vec<PackageName>,
    /// The packages with the headers and `libOpenCL.so`. Example: `["ocl-icd-opencl-dev"]`
    #[serde(default)]
    pub development: Vec<PackageName>,
    /// The same, where the Khronos loader is installed. Example: `["opencl-headers"]`
    #[serde(default)]
    pub khronos_development: Vec<PackageName>,
    #[serde(default)]
    pub releases: Vec<Release>,
    /// The archive for other architectures. Example: `"http://ports.acme.example"`
    pub ports_archive: Option<String>,
    /// The package of each common library. Example: `{ "libz.so.1" = "zlib1g" }`
    #[serde(default)]
    pub libraries: BTreeMap<String, PackageName>,
    /// For each edition, the files that show it. Example: `{ Pro = ["/etc/acme-pro"] }`
    #[serde(default)]
    pub editions: BTreeMap<String, Vec<AbsolutePath>>,
}

/// Oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// As in `VERSION_ID`. Example: `"3"`
    pub number: String,
    /// Its code name. Example: `"cedar"`
    pub name: Word,
    /// The name is also a common word, so alone in a paste it shows nothing. Example: `true`
    #[serde(default)]
    pub ambiguous: bool,
}
