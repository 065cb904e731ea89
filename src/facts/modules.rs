//! A kernel module: whether it is loaded, is there to be loaded, and what would keep it from
//! loading at boot.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// Where a kernel option keeps a module out.
pub const COMMAND_LINE: &str = "/proc/cmdline";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Module {
    pub loaded: bool,
    /// Unknown where the modules' index is not visible, as in a container.
    pub installed: Option<bool>,
    /// The first file that keeps it from loading.
    pub blacklisted_in: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_blacklisted_in: Vec<String>,
    /// The device tree nodes that it takes, where no GPU is bound.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compatibles: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misfit: Option<Misfit>,
    /// Where `nomodeset` or `modeset=0` is set. The module then loads, and takes no GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modeset_off_in: Option<String>,
}

/// A module that its kernel will refuse.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Misfit {
    pub file: String,
    /// The release in its vermagic.
    pub version: String,
}

pub fn is_same(given: &str, name: &str) -> bool {
    given.replace('-', "_") == name.replace('-', "_")
}

pub fn compatibles(aliases: &str, name: &str) -> Vec<String> {
    let own = aliases
        .lines()
        .filter_map(|line| line.strip_prefix("alias of:N*T*C")?.split_once(' '));
    text::unique(
        own.filter(|(_, module)| is_same(module, name))
            .map(|(pattern, _)| pattern.trim_end_matches("C*").to_owned()),
    )
}

impl Module {
    pub fn blacklists(&self) -> impl Iterator<Item = &String> {
        self.blacklisted_in.iter().chain(&self.also_blacklisted_in)
    }
}
