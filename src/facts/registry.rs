//! The vendor directory: what the loader reads, and the `.icd` files that it does not reach.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::icd::Reading;
use super::loader::{Identity, LoaderKind};
use crate::tree::Miss;

pub const MAX_FILES: usize = 1000;

/// Where the loader looks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "path", rename_all = "kebab-case")]
pub enum Source {
    Directory(String),
    File(String),
    Library(String),
    /// The variable's value means nothing to this loader, and hides the usual directory all the
    /// same.
    #[default]
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IcdLocation {
    Read,
    /// In the right directory, without the ending `.icd`.
    Misnamed,
    /// In a directory whose name is nearly right.
    MisspeltDirectory,
    Misplaced,
    /// In the usual directory, which a variable replaces.
    Hidden,
    /// In the standard directory, or the distribution's, where this loader has another compiled in.
    StandardDirectory,
    /// Where a variable points that this loader ignores, or cannot use as it is written.
    NamedByVariable,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    Text(String),
    /// The file is, or links to, the library itself.
    Library(String),
    /// A link to text that names no library. It may be a private file, and must not end up in a
    /// report.
    Withheld,
    Unusable(Miss),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IcdFile {
    pub path: String,
    #[serde(rename = "placement")]
    pub location: IcdLocation,
    pub content: Content,
    /// Its mode, or that of its directory, keeps ordinary users out: the path to blame.
    #[serde(default)]
    pub private_at: Option<String>,
    #[serde(default)]
    pub is_link: bool,
    /// Only root can change it.
    #[serde(default, rename = "is_roots")]
    pub root_owned: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Registry {
    pub source: Source,
    /// The variable that chose the source.
    pub chosen_by: Option<String>,
    /// Why the source directory cannot be listed.
    pub miss: Option<Miss>,
    /// The same for the loader's own directory.
    pub default_miss: Option<Miss>,
    /// What stands in the place of a directory above the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<(String, Miss)>,
    pub files: Vec<IcdFile>,
    pub has_too_many_files: bool,
}

impl IcdFile {
    pub fn reading(&self, loader: &Identity) -> Option<Reading> {
        match &self.content {
            Content::Text(content) => {
                Some(Reading::of(content, loader.kind != LoaderKind::Khronos))
            }
            _ => None,
        }
    }

    /// The libraries that it is meant to name.
    pub fn names(&self) -> Vec<String> {
        match &self.content {
            Content::Text(content) => Reading::of(content, true).names,
            Content::Library(real) => vec![real.clone()],
            Content::Withheld | Content::Unusable(_) => Vec::new(),
        }
    }
}

impl Registry {
    pub fn files_at(&self, location: IcdLocation) -> impl Iterator<Item = &IcdFile> {
        self.files
            .iter()
            .filter(move |file| file.location == location)
    }

    pub fn file(&self, path: &str) -> Option<&IcdFile> {
        self.files.iter().find(|file| file.path == path)
    }

    /// The loader's own directory is there, whether or not it can be read.
    pub fn has_directory(&self) -> bool {
        self.default_miss != Some(Miss::Absent)
    }

    /// The directory or one of its files could not be read, or not whole, so it may name any
    /// driver.
    pub fn may_name_more(&self) -> bool {
        let is_unread = |file: &IcdFile| matches!(&file.content, Content::Unusable(miss) if miss.hides_content());
        self.is_out_of_sight() || self.has_too_many_files || self.files.iter().any(is_unread)
    }

    /// The source may not, or could not, be listed, so drivers may well be registered in it.
    pub fn is_out_of_sight(&self) -> bool {
        self.miss.as_ref().is_some_and(Miss::hides_content)
    }
}
