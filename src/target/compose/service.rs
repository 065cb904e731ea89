//! The keys of a Compose service that decide what it can open.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use super::yaml::{Location, Node};
use crate::target::engine::Inspection;
use crate::target::image::Settings;

/// What becomes of a bind mount whose source is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creation {
    /// The engine makes a directory there.
    Made,
    Refused,
    /// Versions of Compose differ.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mounted {
    Bind {
        source: String,
        read_only: bool,
        creation: Creation,
    },
    /// It starts as a copy of the image's directory.
    Volume,
    /// With its options.
    Tmpfs(String),
    /// A file whose text is in the project.
    Content(String),
}

/// How a service asks a vendor's toolkit for a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuRequest {
    Driver {
        /// `gpus` or `deploy`.
        key: &'static str,
        /// Empty for any.
        driver: String,
        capabilities: Vec<String>,
    },
    /// The name of a CDI device.
    Cdi(String),
}

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub name: String,
    /// The names that its image may have.
    pub images: Vec<String>,
    pub platform: Option<String>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub runtime: String,
    pub userns_mode: String,
    pub privileged: bool,
    pub read_only: bool,
    pub group_add: Vec<String>,
    pub cgroup_rules: Vec<String>,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    /// As `--device` takes them.
    pub devices: Vec<String>,
    pub gpu_requests: Vec<GpuRequest>,
    pub mounts: BTreeMap<String, Mounted>,
    /// A name with no value is unset, also where the image sets it.
    pub environment: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    /// Keys that may change what it can open.
    pub not_understood: Vec<String>,
    /// Where each key and each variable was last set. The empty key is the service's own.
    pub locations: BTreeMap<String, Location>,
    /// Its Compose knows `!override`.
    pub has_tags: bool,
}

fn mount_entry(target: &str, mounted: &Mounted) -> Option<serde_json::Value> {
    Some(match mounted {
        Mounted::Bind {
            source, read_only, ..
        } => json!({"Source": source, "Destination": target, "RW": !read_only}),
        Mounted::Volume => json!({"Type": "volume", "Destination": target}),
        Mounted::Tmpfs(options) => json!({"Type": "tmpfs", "Destination": target, "Mode": options}),
        Mounted::Content(_) => return None,
    })
}

impl Service {
    /// A service that none of these documents has gets the line 0 of `first_file`.
    pub(super) fn locate(&mut self, documents: &[Node], first_file: &str) {
        let own = documents.iter();
        for keys in own.filter_map(|document| document.get("services")?.get(&self.name)) {
            self.locations
                .entry(String::new())
                .or_insert(keys.at.clone());
            let environment = keys.get("environment").cloned().unwrap_or_default();
            for (name, node) in keys.entries().iter().chain(environment.entries()) {
                self.locations.insert(name.clone(), node.at.clone());
            }
            for item in environment.items() {
                if let Some((name, _)) = item.text().and_then(|pair| pair.split_once('=')) {
                    self.locations.insert(name.to_owned(), item.at.clone());
                }
            }
        }
        self.locations.entry(String::new()).or_insert(Location {
            file: first_file.into(),
            line: 0,
        });
    }

    pub(super) fn given_files(&self) -> Vec<(String, Vec<u8>)> {
        let mut files = Vec::new();
        for (point, mounted) in &self.mounts {
            if let Mounted::Content(content) = mounted {
                files.push((point.clone(), content.clone().into_bytes()));
            }
        }
        files
    }

    fn variables(&self, settings: &Settings) -> Vec<String> {
        let mut pairs = settings.env.clone().unwrap_or_default();
        pairs.retain(|pair| {
            let name = pair.split('=').next().unwrap_or(pair);
            !self.environment.contains_key(name)
        });
        for (name, value) in &self.environment {
            pairs.extend(value.as_ref().map(|value| format!("{name}={value}")));
        }
        pairs
    }

    /// What the engine would say of the container, once Compose has made it from an image with
    /// these settings.
    pub(super) fn inspection(&self, image: &str, settings: &Settings) -> Result<Inspection> {
        let requests = self.gpu_requests.iter().map(|request| match request {
            GpuRequest::Cdi(name) => json!({"Driver": "cdi", "DeviceIDs": [name]}),
            GpuRequest::Driver { .. } => json!({}),
        });
        let annotations = self.annotations.keys().map(|name| (name, ""));
        let devices = self.devices.iter();
        let mounts = self.mounts.iter();
        Ok(serde_json::from_value(json!({
            "Config": {
                "Image": image,
                "User": self.user.as_deref().or(settings.user.as_deref()).unwrap_or(""),
                "Env": self.variables(settings),
                "WorkingDir": self.working_dir.as_deref().or(settings.working_dir.as_deref()).unwrap_or(""),
                "Labels": {"com.docker.compose.service": self.name},
            },
            "HostConfig": {
                "Privileged": self.privileged,
                "ReadonlyRootfs": self.read_only,
                "Runtime": self.runtime,
                "UsernsMode": self.userns_mode,
                "Annotations": BTreeMap::from_iter(annotations),
                "GroupAdd": self.group_add,
                "CapAdd": self.cap_add,
                "CapDrop": self.cap_drop,
                "DeviceCgroupRules": self.cgroup_rules,
                "Devices": Vec::from_iter(devices.map(|value| json!({"PathOnHost": value}))),
                "DeviceRequests": Vec::from_iter(requests),
            },
            "Mounts": Vec::from_iter(mounts.filter_map(|(point, mounted)| mount_entry(point, mounted))),
        }))?)
    }
}
