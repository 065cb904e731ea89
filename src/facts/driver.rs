//! A driver: how it is registered, what loading it would do, and which stack it belongs to.
//! Registered and unregistered drivers share this type, so that both get the same checks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::loader::LINK_NAME;
use super::parts::Part;
use crate::linker::{Closure, Library};
use crate::probe::Platform;
use crate::rules::{Rules, Stack};
use crate::{path, text};

/// The one function that a driver must export. Every other can be handed out by it.
pub const ENTRY_POINT: &str = "clGetExtensionFunctionAddress";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "name", rename_all = "kebab-case")]
pub enum Origin {
    IcdFile(String),
    Variable(String),
    /// It is the `libOpenCL` that programs get.
    Direct,
    /// It is on disk, and nothing names it.
    #[default]
    Unregistered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EntryPoint {
    #[default]
    Unknown,
    Present,
    Absent,
    /// The lookup lands on the loader's own copy.
    InThisLoader,
    InKhronosLoader,
    InOclIcd,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Driver {
    /// The name that is, or was meant to be, passed to `dlopen`.
    pub name: String,
    pub origin: Origin,
    /// The loader does pass it.
    pub reached: bool,
    /// Other `.icd` files that the loader reads and that lead to the same file.
    pub also_named_by: Vec<String>,
    pub real_path: Option<String>,
    /// Only root can change the library.
    #[serde(rename = "is_roots")]
    pub root_owned: bool,
    pub closure: Closure,
    pub entry_point: EntryPoint,
    /// Libraries beside it that show its vendor, where its own name does not.
    pub neighbours: Vec<String>,
    /// File names of its libraries that say which GPU they were built for.
    pub variant_names: Vec<String>,
    pub version: Option<String>,
    pub parts: Vec<Part>,
    pub cache: Option<Cache>,
    /// The nodes that it was seen to ask for in vain. One that opens would be enough.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Of the nodes that only some builds need, those that its files name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub named_nodes: Vec<String>,
    /// Libraries that its strings name, that cannot be loaded, and that nothing shows it to need.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub absent_libraries: Vec<String>,
}

fn find_stack<'a>(
    rules: &'a Rules,
    android: bool,
    belongs: &dyn Fn(&Stack) -> bool,
) -> Option<&'a Stack> {
    rules
        .stacks
        .iter()
        .find(|stack| stack.android == android && belongs(stack))
}

impl Driver {
    pub fn file(&self) -> Option<&str> {
        self.closure.root().and_then(Library::file)
    }

    /// Its own closure, then those of its run-time parts.
    pub fn closures(&self) -> impl Iterator<Item = &Closure> {
        [&self.closure]
            .into_iter()
            .chain(self.parts.iter().flat_map(|part| &part.closure))
    }

    /// Its name in the probe's results. That is a path where one is known: the loader's own RUNPATH
    /// may be what finds a bare name.
    pub fn probed_as(&self) -> &str {
        self.closure.path().unwrap_or(&self.name)
    }

    /// What it is known by, whichever name or link leads to it.
    pub fn key(&self) -> &str {
        self.real_path.as_deref().unwrap_or(&self.name)
    }

    /// Whether the probe's platform is this driver's.
    pub fn owns(&self, platform: &Platform, stack: Option<&Stack>) -> bool {
        let is_unclaimed = platform.drivers.is_empty() && self.reached;
        self.origin == Origin::Direct
            || platform
                .drivers
                .iter()
                .any(|name| name == self.probed_as() || *name == self.name)
            || is_unclaimed && stack.is_some_and(|stack| stack.names_platform(&platform.name))
    }

    pub fn icd_file(&self) -> Option<&str> {
        match &self.origin {
            Origin::IcdFile(file) => Some(file),
            _ => None,
        }
    }

    /// The nodes that it was seen to need, as a rule.
    pub fn stack_of_nodes(&self) -> Option<Stack> {
        if self.nodes.is_empty() {
            None
        } else {
            Stack::needing_nodes(path::name(&self.name), &self.nodes)
        }
    }

    pub fn stack<'r>(&self, rules: &'r Rules, android: bool) -> Option<&'r Stack> {
        let names = [
            path::name(&self.name),
            self.real_path.as_deref().map_or("", path::name),
        ];
        let loaded = self
            .closure
            .libraries
            .iter()
            .skip(1)
            .map(|library| library.name.as_str());
        let companions: Vec<&str> = loaded
            .chain(self.neighbours.iter().map(String::as_str))
            .collect();
        let icd_name = self.icd_file().map_or("", path::name).to_lowercase();
        let is_its_file = |pattern: &str| text::glob_matches(&pattern.to_lowercase(), &icd_name);
        // Any vendor may call its library libOpenCL, so that name says least.
        find_stack(rules, android, &|stack| {
            names
                .iter()
                .any(|name| !name.starts_with(LINK_NAME) && stack.names_library(name))
        })
        .or_else(|| {
            find_stack(rules, android, &|stack| {
                companions.iter().any(|name| stack.is_linked_by(name))
            })
        })
        .or_else(|| {
            find_stack(rules, android, &|stack| {
                stack.icd_files.iter().any(|pattern| is_its_file(pattern))
            })
        })
        .or_else(|| {
            find_stack(rules, android, &|stack| {
                names.iter().any(|name| stack.names_library(name))
            })
        })
    }
}
