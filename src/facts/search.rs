//! What the search of the disk found for a file that does not load: where it really is, whose it
//! is, who defines a symbol.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::linker::Library;
use crate::packages::{Owner, Provider};
use crate::path;

/// A file that could serve for a missing name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Candidate {
    pub path: String,
    pub soname: Option<String>,
    /// `ldconfig` indexes its directory.
    pub is_configured: bool,
    /// Only root can change it.
    #[serde(rename = "is_roots")]
    pub root_owned: bool,
    /// Libraries of the system that its directory would hide, were it registered.
    pub shadows: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LibrarySearch {
    /// Usable files of this very name, nearest first.
    pub copies: Vec<Candidate>,
    /// A file of another name with the same ABI.
    pub twin: Option<Candidate>,
    /// Files of the same stem that cannot serve, each with the reason.
    pub unsuitable: Vec<String>,
    /// The package that lists the file, which is lost or damaged.
    pub owner: Option<Owner>,
    pub provider: Provider,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SearchResults {
    /// By the name that was asked for.
    pub missing: BTreeMap<String, LibrarySearch>,
    /// From an undefined symbol to a library that defines it.
    pub symbol_providers: BTreeMap<String, String>,
    /// From a library that lacks a version, a symbol or the entry point to another copy that has
    /// it.
    pub newer_copies: BTreeMap<String, String>,
    /// From a path to its package, for files that a fix may have to replace.
    pub owners: BTreeMap<String, Owner>,
    /// A package's `.icd` file that is gone, where a driver is not registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_icd_file: Option<Owner>,
    /// `ld.so.conf` includes the usual directory of further files.
    pub reads_conf_directory: bool,
    /// The first default directory that exists.
    pub library_directory: Option<String>,
    /// The dependencies of any installed package that are not met.
    pub unmet_dependencies: Vec<String>,
    /// The packages that dpkg has not finished. Nothing unless it was interrupted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished_packages: Option<Vec<String>>,
    /// The libraries without which the package manager itself does not start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manager_lacks: Vec<Library>,
    /// What to add to a package's name where the examined architecture is not dpkg's own, such as
    /// `:armhf`.
    pub package_suffix: String,
    pub search_was_cut_short: bool,
    /// The network and FUSE mounts that the search did not enter.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped_mounts: Vec<String>,
}

fn best_stand_in(name: &str, library_search: &LibrarySearch) -> Option<(String, String)> {
    Some((
        name.to_owned(),
        library_search
            .copies
            .first()
            .or(library_search.twin.as_ref())?
            .path
            .clone(),
    ))
}

impl SearchResults {
    pub fn stand_ins(&self) -> BTreeMap<String, String> {
        self.missing
            .iter()
            .filter_map(|(name, library_search)| best_stand_in(name, library_search))
            .collect()
    }
}

pub fn stem(name: &str) -> &str {
    path::soname_parts(name).map_or(name, |(stem, _)| stem)
}
