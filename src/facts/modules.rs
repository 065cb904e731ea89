//! A kernel module: whether it is loaded, is there to be loaded, and what would keep it from loading at boot.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::settings;
use crate::examined::Target;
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
}

fn is_same(given: &str, name: &str) -> bool {
    given.replace('-', "_") == name.replace('-', "_")
}

fn blacklists(target: &Target, name: &str) -> Vec<String> {
    let blocks = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["blacklist", given, ..] => is_same(given, name),
        // The command runs in place of the loading, unless it loads the module itself.
        ["install", given, ..] => is_same(given, name) && !line.contains("modprobe") && !line.contains("insmod"),
        _ => false,
    };
    let files = settings::files(target, settings::directories("modprobe.d"), ".conf").into_iter();
    let mut found: Vec<String> =
        files.filter(|(_, content)| content.lines().any(blocks)).map(|(file, _)| file).collect();
    let options = target.as_hint(|| target.text(COMMAND_LINE)).unwrap_or_default();
    let mut lists = options.split_whitespace().filter_map(|option| option.split_once("blacklist="));
    if lists.any(|(_, names)| names.split(',').any(|given| is_same(given, name))) {
        found.push(COMMAND_LINE.to_owned());
    }
    found
}

fn compatibles(aliases: &str, name: &str) -> Vec<String> {
    let own = aliases.lines().filter_map(|line| line.strip_prefix("alias of:N*T*C")?.split_once(' '));
    text::unique(
        own.filter(|(_, module)| is_same(module, name)).map(|(pattern, _)| pattern.trim_end_matches("C*").to_owned()),
    )
}

impl Module {
    /// `host` is the system whose kernel runs, and `release` that kernel's.
    pub fn gather(host: &Target, release: Option<&str>, name: &str, is_gpu_unbound: bool) -> Self {
        let is_listed = |modules: String| modules.lines().any(|line| line.split(' ').next() == Some(name));
        let loaded = host.exists(&format!("/sys/module/{name}")) || host.text("/proc/modules").is_some_and(is_listed);
        let indexes = |kind: &str| host.glob(&format!("/lib/modules/{}/modules.{kind}", release.unwrap_or("*")));
        let mut module = Self { loaded, installed: loaded.then_some(true), ..Self::default() };
        if is_gpu_unbound {
            let aliases = indexes("alias").into_iter().filter_map(|index| host.as_hint(|| host.text(&index)));
            module.compatibles = aliases.flat_map(|aliases| compatibles(&aliases, name)).collect();
        }
        if !loaded {
            let lists = |index: &String| {
                host.text(index).is_some_and(|all| all.replace('-', "_").contains(&format!("/{name}.ko")))
            };
            let all = indexes("dep");
            module.installed = if all.is_empty() { None } else { host.surely(|| all.iter().any(lists)) };
            let mut files = blacklists(host, name).into_iter();
            (module.blacklisted_in, module.also_blacklisted_in) = (files.next(), files.collect());
        }
        module
    }

    pub fn blacklists(&self) -> impl Iterator<Item = &String> {
        self.blacklisted_in.iter().chain(&self.also_blacklisted_in)
    }
}
