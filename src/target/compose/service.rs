//! The keys of a Compose service that decide what it can open, merged as Compose merges files
//! (compose-spec, 13-merge.md).

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::json;

use super::variables;
use super::yaml::{Location, Node, Value};
use crate::path;
use crate::target::Environment;
use crate::target::engine::Inspection;
use crate::target::image::Settings;

const WORDS: [&str; 6] = [
    "image",
    "platform",
    "user",
    "working_dir",
    "runtime",
    "userns_mode",
];
const SWITCHES: [&str; 2] = ["privileged", "read_only"];
const LISTS: [&str; 4] = ["group_add", "device_cgroup_rules", "cap_add", "cap_drop"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Mounted {
    Bind {
        source: String,
        read_only: bool,
    },
    /// It starts as a copy of the image's directory.
    Volume,
    /// With its options.
    Tmpfs(String),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Service {
    pub name: String,
    words: BTreeMap<String, String>,
    switched_on: BTreeSet<String>,
    lists: BTreeMap<String, Vec<String>>,
    /// From the path inside to the value of `--device`.
    devices: BTreeMap<String, String>,
    mounts: BTreeMap<String, Mounted>,
    /// A name with no value is unset, also where `env_file` or the image sets it.
    environment: BTreeMap<String, Option<String>>,
    /// From `env_file`, which `environment` overrides.
    #[serde(skip)]
    from_files: Environment,
    wants_gpu: bool,
    /// Where the service, each key and each variable was last set.
    #[serde(skip)]
    pub locations: BTreeMap<String, Location>,
}

/// What a file's values are read against.
pub struct Scope<'s> {
    pub variables: &'s Environment,
    /// Relative paths start here.
    pub directory: &'s str,
}

impl Scope<'_> {
    pub fn text(&self, node: &Node) -> Result<String> {
        match &node.value {
            Value::Null => Ok(String::new()),
            Value::Text(text) => {
                variables::interpolate(text, self.variables).with_context(|| node.at.to_string())
            }
            _ => bail!("{}: a single value is expected here", node.at),
        }
    }

    pub fn field(&self, node: &Node, key: &str) -> Result<String> {
        node.get(key)
            .map_or(Ok(String::new()), |field| self.text(field))
    }

    pub fn path(&self, given: &str) -> String {
        let given = given.strip_prefix('~').map_or(given.to_owned(), |rest| {
            format!(
                "{}{rest}",
                self.variables.get("HOME").map_or("", String::as_str)
            )
        });
        let mut parts = Vec::new();
        for part in path::join(self.directory, &given).split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                _ => parts.push(part.to_owned()),
            }
        }
        format!("/{}", parts.join("/"))
    }

    /// An item in either form: `SOURCE:TARGET:OPTIONS`, or a map with these keys.
    fn triple(&self, item: &Node, options: &str) -> Result<[String; 3]> {
        if let Value::Map(_) = item.value {
            return Ok([
                self.field(item, "source")?,
                self.field(item, "target")?,
                self.field(item, options)?,
            ]);
        }
        let text = self.text(item)?;
        let mut parts = text.splitn(3, ':').map(str::to_owned);
        Ok(std::array::from_fn(|_| parts.next().unwrap_or_default()))
    }
}

fn is_true(word: &str) -> bool {
    ["true", "yes", "on", "y"].contains(&word.to_lowercase().as_str())
}

fn mount_entry(target: &str, mounted: &Mounted) -> serde_json::Value {
    match mounted {
        Mounted::Bind { source, read_only } => {
            json!({"Source": source, "Destination": target, "RW": !read_only})
        }
        Mounted::Volume => json!({"Type": "volume", "Destination": target}),
        Mounted::Tmpfs(options) => {
            json!({"Type": "tmpfs", "Destination": target, "Mode": options})
        }
    }
}

impl Service {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub fn word(&self, key: &str) -> Option<&str> {
        self.words
            .get(key)
            .map(String::as_str)
            .filter(|word| !word.is_empty())
    }

    pub fn has_cgroup_rules(&self) -> bool {
        self.lists.contains_key("device_cgroup_rules")
    }

    fn forget(&mut self, key: &str) {
        self.words.remove(key);
        self.lists.remove(key);
        match key {
            "devices" => self.devices.clear(),
            "volumes" => self.mounts.clear(),
            "tmpfs" => self
                .mounts
                .retain(|_, mounted| !matches!(mounted, Mounted::Tmpfs(_))),
            "environment" => self.environment.clear(),
            "env_file" => self.from_files.clear(),
            "gpus" | "deploy" => self.wants_gpu = false,
            _ => {}
        }
    }

    fn add_volume(&mut self, item: &Node, scope: &Scope) -> Result<()> {
        let [source, target, options] = scope.triple(item, "read_only")?;
        let read_only = is_true(&options) || options.split(',').any(|option| option == "ro");
        let mounted = match scope.field(item, "type")?.as_str() {
            "tmpfs" => Mounted::Tmpfs(String::new()),
            kind if !target.is_empty()
                && (kind == "bind" || source.starts_with(['/', '.', '~'])) =>
            {
                Mounted::Bind {
                    source: scope.path(&source),
                    read_only,
                }
            }
            _ => Mounted::Volume,
        };
        self.mounts.insert(
            scope.path(if target.is_empty() { &source } else { &target }),
            mounted,
        );
        Ok(())
    }

    /// Without a value, a variable is taken from where Compose runs.
    fn add_variable(&mut self, name: &str, value: Option<String>, node: &Node, scope: &Scope) {
        self.locations.insert(name.to_owned(), node.at.clone());
        if node.replaces && value.is_none() {
            self.environment.remove(name);
        } else {
            self.environment.insert(
                name.to_owned(),
                value.or(scope.variables.get(name).cloned()),
            );
        }
    }

    fn add_item(&mut self, key: &str, item: &Node, scope: &Scope) -> Result<()> {
        match key {
            "volumes" => self.add_volume(item, scope)?,
            "tmpfs" => {
                let [point, options, _] = scope.triple(item, "")?;
                self.mounts.insert(point, Mounted::Tmpfs(options));
            }
            "devices" => {
                let [source, target, permissions] = scope.triple(item, "permissions")?;
                let (target, permissions) = if target.starts_with('/') {
                    (target, permissions)
                } else {
                    (source.clone(), target + &permissions)
                };
                let permissions = if permissions.is_empty() {
                    "rwm"
                } else {
                    &permissions
                };
                let value = if source.starts_with('/') {
                    format!("{source}:{target}:{permissions}")
                } else {
                    source
                };
                self.devices.insert(target, value);
            }
            "environment" if item.text().is_none() => {
                for (name, node) in item.entries() {
                    self.add_variable(
                        name,
                        node.text().map(|_| scope.text(node)).transpose()?,
                        node,
                        scope,
                    );
                }
            }
            "environment" => {
                let pair = scope.text(item)?;
                let (name, value) = pair
                    .split_once('=')
                    .map_or((&*pair, None), |(name, value)| {
                        (name, Some(value.to_owned()))
                    });
                self.add_variable(name, value, item, scope);
            }
            "env_file" => {
                let file = scope.path(&scope.text(item.get("path").unwrap_or(item))?);
                match super::read_text(&file) {
                    Err(_)
                        if item.get("required").is_some()
                            && !is_true(&scope.field(item, "required")?) => {}
                    content => self.from_files.extend(variables::of_file(
                        &file,
                        &content.context(item.at.to_string())?,
                        scope.variables,
                    )?),
                }
            }
            "gpus" => self.wants_gpu = true,
            "deploy" => {
                self.wants_gpu |= ["resources", "reservations", "devices"]
                    .iter()
                    .try_fold(item, |node, key| node.get(key))
                    .is_some()
            }
            _ => {
                if LISTS.contains(&key) {
                    let list = self.lists.entry(key.to_owned()).or_default();
                    let value = scope.text(item)?;
                    if !list.contains(&value) {
                        list.push(value);
                    }
                }
            }
        }
        Ok(())
    }

    /// Lays one file's keys over those before.
    pub fn apply(&mut self, keys: &Node, scope: &Scope) -> Result<()> {
        for (key, node) in keys.entries() {
            self.locations.insert(key.clone(), node.at.clone());
            if node.replaces {
                self.forget(key);
            }
            if WORDS.contains(&key.as_str()) {
                self.words.insert(key.clone(), scope.text(node)?);
            } else if SWITCHES.contains(&key.as_str()) && is_true(&scope.text(node)?) {
                self.switched_on.insert(key.clone());
            } else {
                self.switched_on.remove(key);
            }
            node.items()
                .iter()
                .try_for_each(|item| self.add_item(key, item, scope))?;
        }
        Ok(())
    }

    /// Once all files are applied.
    pub fn finish(mut self) -> Self {
        for (name, value) in std::mem::take(&mut self.from_files) {
            self.environment.entry(name).or_insert(Some(value));
        }
        for list in self.lists.values_mut() {
            list.sort();
        }
        self
    }

    fn is_not_overridden(&self, pair: &str) -> bool {
        !pair
            .split_once('=')
            .is_some_and(|(name, _)| self.environment.contains_key(name))
    }

    /// What the engine would say of the container, once Compose has made it from an image with
    /// these settings.
    pub(super) fn inspection(&self, image: &str, settings: &Settings) -> Result<Inspection> {
        let is_on = |key: &str| self.switched_on.contains(key);
        let own = self
            .environment
            .iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));

        Ok(serde_json::from_value(json!({
            "Config": {
                "Image": image,
                "User": self.word("user").or(settings.user.as_deref()).unwrap_or(""),
                "Env": Vec::from_iter(settings.env.iter().flatten().filter(|pair| self.is_not_overridden(pair)).cloned().chain(own)),
                "WorkingDir": self.word("working_dir").or(settings.working_dir.as_deref()).unwrap_or(""),
                "Labels": {"com.docker.compose.service": self.name},
            },
            "HostConfig": {
                "Privileged": is_on("privileged"),
                "ReadonlyRootfs": is_on("read_only"),
                "Runtime": self.word("runtime").unwrap_or(""),
                "UsernsMode": self.word("userns_mode").unwrap_or(""),
                "GroupAdd": self.lists.get("group_add"),
                "CapAdd": self.lists.get("cap_add"),
                "CapDrop": self.lists.get("cap_drop"),
                "DeviceCgroupRules": self.lists.get("device_cgroup_rules"),
                "Devices": Vec::from_iter(self.devices.values().map(|value| json!({"PathOnHost": value}))),
                "DeviceRequests": self.wants_gpu.then(|| [json!({})]),
            },
            "Mounts": Vec::from_iter(self.mounts.iter().map(|(target, mounted)| mount_entry(target, mounted))),
        }))?)
    }
}
