//! The result of loading a file: plain data, saved in reports. It keeps every place that was tried,
//! since that is a finding's evidence.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Libc;
use crate::elf::Defect;

/// The mechanism that led to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Via {
    Path,
    Preload,
    Interpreter,
    BuiltIn,
    Rpath,
    LibraryPath,
    Runpath,
    Cache,
    PathFile,
    Default,
    Namespace,
}

impl Via {
    pub fn label(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Preload => "preload",
            Self::Interpreter => "interpreter",
            Self::BuiltIn => "built in",
            Self::Rpath => "RPATH",
            Self::LibraryPath => "LD_LIBRARY_PATH",
            Self::Runpath => "RUNPATH",
            Self::Cache => "ld.so.cache",
            Self::PathFile => "musl path file",
            Self::Default => "default directory",
            Self::Namespace => "namespace",
        }
    }
}

/// A place where the linker looked and went on, or stopped.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub via: Via,
    pub path: String,
    /// Nothing if there was no such file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defect: Option<Defect>,
    /// The linker gives up here, even if a good copy lies later in the search.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fatal: bool,
}

impl Attempt {
    /// The cache has no entry for the name. Such an attempt has the cache's own path as its
    /// directory.
    pub fn is_cache_miss(&self) -> bool {
        self.via == Via::Cache && crate::path::parent(&self.path).ends_with("ld.so.cache")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Library {
    pub name: String,
    /// Nothing if it was not found or cannot be loaded.
    pub path: Option<String>,
    /// The name of the file behind the links, which often holds the full version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub real_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
    /// The index of the first library that needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed_by: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub libc: Option<Libc>,
    /// Every place tried if it was not found; else only the files that were passed over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<Attempt>,
    /// A copy outside the search, followed to find the faults that this one hides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<String>,
}

impl Library {
    /// The file that is to blame, if one is: the fatal one, else the first that was passed over.
    pub fn rejected(&self) -> Option<(&Attempt, &Defect)> {
        let mut rejected = self
            .tried
            .iter()
            .filter_map(|attempt| Some((attempt, attempt.defect.as_ref()?)));
        rejected
            .clone()
            .find(|(attempt, _)| attempt.fatal)
            .or_else(|| rejected.next())
    }

    /// The file that is, or once mended would be, loaded.
    pub fn file(&self) -> Option<&str> {
        self.path.as_deref().or(self.stand_in.as_deref())
    }

    /// cldoctor could not read a candidate, so it does not know the linker's answer.
    pub fn is_unchecked(&self) -> bool {
        self.path.is_none()
            && self
                .rejected()
                .is_some_and(|(_, defect)| defect.is_unchecked())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum VersionFault {
    /// The provider has versions, but not this one.
    Missing,
    /// The provider defines no versions. The linker warns and goes on.
    Unversioned,
    /// It has no version table at all, on which glibc before 2.41 aborts.
    NoVersionTable,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VersionProblem {
    pub fault: VersionFault,
    pub user: String,
    pub provider: String,
    /// The provider's name, as the user asks for it.
    pub name: String,
    pub versions: Vec<String>,
    /// The provider's newest version of the same family.
    pub newest: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Undefined {
    pub user: String,
    pub symbol: String,
    pub version: Option<String>,
    /// The load succeeds, and the first call ends the program.
    pub deferred: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Closure {
    /// In load order. The first is the file that was asked for.
    pub libraries: Vec<Library>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub version_problems: Vec<VersionProblem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undefined: Vec<Undefined>,
    /// How many more undefined symbols there are than are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_undefined: Option<usize>,
    /// Preloads that cannot be loaded, which the linker passes over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_preloads: Vec<String>,
    /// What could not be examined, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    /// A limit ended the search, so more libraries may be missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_short: bool,
}

impl Closure {
    pub fn root(&self) -> Option<&Library> {
        self.libraries.first()
    }

    /// The file that was asked for, if it was found and is usable in itself.
    pub fn path(&self) -> Option<&str> {
        self.root()?.path.as_deref()
    }

    pub fn missing(&self) -> impl Iterator<Item = (usize, &Library)> {
        self.libraries
            .iter()
            .enumerate()
            .filter(|(_, library)| library.path.is_none())
    }

    pub fn loads(&self) -> bool {
        self.missing().next().is_none()
            && self
                .version_problems
                .iter()
                .all(|problem| problem.fault == VersionFault::Unversioned)
            && self.undefined.iter().all(|symbol| symbol.deferred)
    }

    /// The library that needs the one at `index`. A parent always comes earlier, so chains end.
    pub fn parent(&self, index: usize) -> Option<(usize, &Library)> {
        let parent = self
            .libraries
            .get(index)?
            .needed_by
            .filter(|parent| *parent < index)?;
        Some((parent, &self.libraries[parent]))
    }

    /// The shown libraries as a tree, depth first, each with the branches to draw before it.
    pub fn outline(&self, is_shown: &dyn Fn(usize) -> bool) -> Vec<(usize, String)> {
        const MAX_INDENT: usize = 240;
        let mut children = vec![Vec::new(); self.libraries.len()];
        for index in (0..self.libraries.len()).filter(|index| is_shown(*index)) {
            if let Some((parent, _)) = self.parent(index) {
                children[parent].push(index);
            }
        }
        let mut rows = Vec::new();
        let mut pending = Vec::from_iter(self.root().map(|_| (0, String::new(), String::new())));
        while let Some((index, branches, indent)) = pending.pop() {
            rows.push((index, branches));
            for (position, child) in children[index].iter().rev().enumerate() {
                let (branch, below) = if position == 0 {
                    ("└─ ", "   ")
                } else {
                    ("├─ ", "│  ")
                };
                let below = if indent.len() < MAX_INDENT { below } else { "" };
                pending.push((
                    *child,
                    [&indent, branch].concat(),
                    [&indent, below].concat(),
                ));
            }
        }
        rows
    }

    /// The libraries that lead to the one at `index`, nearest first.
    pub fn ancestors(&self, index: usize) -> impl Iterator<Item = (usize, &Library)> {
        std::iter::successors(self.parent(index), |(index, _)| self.parent(*index))
    }
}
