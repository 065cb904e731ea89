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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Distribution {
    pub id: Id,
    pub name: String,
    pub source: String,
    pub manager: Option<Manager>,
    /// Values of `ID` or `ID_LIKE` in os-release.
    #[serde(default)]
    pub os_ids: Vec<String>,
    /// Those of its `ID`s whose systems keep OpenCL in containers, and have only the kernel driver
    /// on the host.
    #[serde(default)]
    pub container_hosts: Vec<String>,
    /// Text anywhere in os-release, for systems whose vendors each choose their own `ID`.
    #[serde(default)]
    pub os_release_marks: Vec<String>,
    #[serde(default)]
    pub markers: Vec<AbsolutePath>,
    /// For one that runs on Android: words that show it in a paste.
    #[serde(default)]
    pub android_words: Vec<String>,
    /// The distribution whose `libraries` apply here too.
    pub like: Option<Id>,
    /// Where its packages go, if not to `/usr`.
    pub prefix: Option<AbsolutePath>,
    /// Where it registers its drivers, if not in the standard directory.
    pub vendor_directory: Option<AbsolutePath>,
    pub loader: Option<PackageName>,
    /// What it takes to build a C program.
    #[serde(default)]
    pub compiler: Vec<PackageName>,
    /// The headers and the link name.
    #[serde(default)]
    pub development: Vec<PackageName>,
    /// The same where the Khronos loader is installed, if those packages conflict with it.
    #[serde(default)]
    pub khronos_development: Vec<PackageName>,
    /// Oldest first.
    #[serde(default)]
    pub releases: Vec<Release>,
    /// The archive for other architectures, where the main one lacks them.
    pub ports_archive: Option<String>,
    /// From a library's name to the package that holds it.
    #[serde(default)]
    pub libraries: BTreeMap<String, PackageName>,
    /// From the name of a vendor's edition to the files that show it.
    #[serde(default)]
    pub editions: BTreeMap<String, Vec<AbsolutePath>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub number: String,
    pub name: Word,
    /// Its name also means other things, so alone in a paste it shows nothing.
    #[serde(default)]
    pub ambiguous: bool,
}
