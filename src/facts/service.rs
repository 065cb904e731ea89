//! The systemd units that hold a process, and their settings as they are in force. A slice's limit binds every service in
//! it, and a changed file counts only once systemd has loaded it.

use std::process::Command;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::settings;
use crate::examined::{Target, helper};
use crate::tree::{DeviceNumber, Kind};
use crate::{path, text};

const MAX_SETTINGS: usize = 512;
const PATIENCE: Duration = Duration::from_secs(10);
const DEVICE_KEYS: [&str; 3] = ["DeviceAllow", "DevicePolicy", "PrivateDevices"];
/// These make directories read-only, or hide them.
const FILE_KEYS: [&str; 3] = ["ProtectHome", "ProtectSystem", "DynamicUser"];
/// It forbids the code that a driver's compiler makes at run time.
const MEMORY_KEY: &str = "MemoryDenyWriteExecute";
/// Services that only hold somebody's login or terminal.
const LOGINS: [&str; 11] = [
    "ssh*",
    "dropbear*",
    "*getty*",
    "cron*",
    "telnet*",
    "user@*",
    "session-*",
    "app-*",
    "dbus*",
    "plasma-*",
    "*terminal*",
];
/// The first wins (systemd.unit(5)).
const DIRECTORIES: [&str; 10] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Unit {
    pub name: String,
    /// Lines of the form `KEY=VALUE`.
    pub settings: Vec<String>,
    /// What its files say, if systemd has not loaded them since they changed.
    pub pending: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Service {
    /// The system manager's units that hold the process, outermost first. A user's manager cannot limit devices.
    pub units: Vec<Unit>,
    /// The settings are systemd's own answer, and not read from files.
    pub is_in_force: bool,
    /// The uid whose manager runs it.
    pub manager: Option<u32>,
    /// `systemd-run` made it, so it has no file.
    pub is_transient: bool,
    /// The kernel's character drivers with their majors, if a setting names one.
    pub classes: Vec<(String, u32)>,
}

/// The units along the process's cgroup, outermost first.
fn units_of(cgroups: &str) -> Vec<&str> {
    let paths = cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let is_unit = |name: &&str| [".slice", ".service", ".scope"].iter().any(|ending| name.ends_with(ending));
    paths.map(|path| Vec::from_iter(path.split('/').filter(is_unit))).max_by_key(Vec::len).unwrap_or_default()
}

/// The service that the process belongs to, unless that is only a login.
pub fn name(cgroups: &str) -> Option<String> {
    let unit = units_of(cgroups).pop().filter(|unit| unit.ends_with(".service"))?;
    (!LOGINS.iter().any(|login| text::glob_matches(login, unit))).then(|| unit.to_owned())
}

fn manager_of(unit: &str) -> Option<u32> {
    unit.strip_prefix("user@")?.strip_suffix(".service")?.parse().ok()
}

/// A device that is named through a link is allowed as the node itself.
fn setting(host: &Target, line: &str) -> Option<String> {
    let (key, value) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
    DEVICE_KEYS.iter().chain(&FILE_KEYS).chain([&MEMORY_KEY]).find(|known| **known == key)?;
    let device = value.split_whitespace().next().unwrap_or("");
    match host.as_hint(|| host.resolve(device)) {
        Ok(node) if node.meta.kind == Kind::CharDevice && !device.starts_with("/dev/char/") => {
            Some(format!("{key}={}{}", node.real, &value[device.len()..]))
        }
        _ => Some(format!("{key}={value}")),
    }
}

fn from_files(host: &Target, unit: &str) -> Vec<String> {
    let (stem, kind) = unit.rsplit_once('.').unwrap_or((unit, ""));
    let mut names = vec![unit.to_owned()];
    names.extend(stem.split_once('@').map(|(template, _)| format!("{template}@.{kind}")));
    let main =
        names.iter().find_map(|name| DIRECTORIES.iter().find_map(|directory| host.text(&path::join(directory, name))));
    // Drop-ins also come from each start of the name that ends in a dash, and from the kind of unit.
    names.extend(stem.rmatch_indices('-').map(|(at, _)| format!("{}.{kind}", &stem[..=at])).chain([kind.to_owned()]));
    let directories = names.iter().flat_map(|name| DIRECTORIES.map(|directory| format!("{directory}/{name}.d")));
    let files =
        main.into_iter().chain(settings::files(host, directories, ".conf").into_iter().map(|(_, content)| content));
    files
        .flat_map(|file| Vec::from_iter(file.lines().filter_map(|line| setting(host, line))))
        .take(MAX_SETTINGS)
        .collect()
}

fn from_systemd(host: &Target, names: &[&str]) -> Option<Vec<Unit>> {
    if !host.is_this_process() || !host.is_directory("/run/systemd/system") {
        return None;
    }
    let properties =
        format!("--property=NeedDaemonReload,{MEMORY_KEY},{},{}", DEVICE_KEYS.join(","), FILE_KEYS.join(","));
    let mut command = Command::new("systemctl");
    let ended = helper::run(command.args(["show", &properties, "--"]).args(names), PATIENCE, helper::as_text).ok()?;
    let unit = |(name, answer): (&&str, &str)| {
        let given = answer.lines().filter(|line| !["=", "=no", "=auto"].iter().any(|unset| line.ends_with(unset)));
        Unit {
            name: (*name).to_owned(),
            settings: given.filter_map(|line| setting(host, line)).take(MAX_SETTINGS).collect(),
            pending: answer.contains("NeedDaemonReload=yes").then(|| from_files(host, name)),
        }
    };
    ended.succeeded.then_some(names.iter().zip(ended.read.ok()?.split("\n\n")).map(unit).collect())
}

/// The character drivers of `/proc/devices` or `/proc/misc`, each with its number.
pub fn device_classes(list: &str) -> impl Iterator<Item = (String, u32)> {
    let lines = list.lines().take_while(|line| !line.starts_with("Block"));
    lines.filter_map(|line| {
        line.trim().split_once(' ').and_then(|(major, name)| Some((name.to_owned(), major.parse().ok()?)))
    })
}

impl Service {
    /// Whether its processes may not run code that they have written to memory.
    pub fn forbids_new_code(&self) -> bool {
        let settings = self.units.iter().flat_map(|unit| &unit.settings);
        let last = settings.filter_map(|line| line.strip_prefix(MEMORY_KEY)?.strip_prefix('=')).next_back();
        last.is_some_and(|value| ["yes", "true", "on", "1"].contains(&value))
    }
    /// `host` shows systemd's files, and `cgroups` is the process's `/proc/PID/cgroup`.
    pub fn gather(host: &Target, cgroups: &str) -> Self {
        let mut names = units_of(cgroups);
        let Some(own) = names.last().copied() else { return Self::default() };
        let manager = names.iter().find_map(|name| manager_of(name));
        names.truncate(names.iter().position(|name| manager_of(name).is_some()).map_or(names.len(), |at| at + 1));
        let answer = from_systemd(host, &names);
        let of_files = |name: &&str| Unit { name: (*name).to_owned(), settings: from_files(host, name), pending: None };
        let run = manager.map_or("/run".to_owned(), |uid| format!("/run/user/{uid}"));
        let mut service = Self {
            is_in_force: answer.is_some(),
            units: answer.unwrap_or_else(|| names.iter().map(of_files).collect()),
            manager,
            is_transient: host.as_hint(|| host.exists(&format!("{run}/systemd/transient/{own}"))),
            classes: Vec::new(),
        };
        let mut all = service.units.iter().flat_map(|unit| unit.settings.iter().chain(unit.pending.iter().flatten()));
        if all.any(|line| line.contains("=char-")) {
            service.classes = device_classes(&host.text("/proc/devices").unwrap_or_default()).collect();
        }
        service
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    fn names_node(&self, device: &str, node: &str, number: Option<DeviceNumber>) -> bool {
        match (device.strip_prefix("char-"), number) {
            (Some(pattern), Some(number)) if !self.classes.is_empty() => {
                let is_its_class =
                    |(name, major): &(String, u32)| *major == number.major && text::glob_matches(pattern, name);
                ["*", &number.major.to_string()].contains(&pattern) || self.classes.iter().any(is_its_class)
            }
            (Some(_), _) => true,
            (None, _) => device == node || number.is_some_and(|number| device == format!("/dev/char/{number}")),
        }
    }

    /// One `DeviceAllow=` turns a unit into an allow list; an empty one clears it (systemd.resource-control(5)).
    pub fn denies(&self, settings: &[String], node: &str, number: Option<DeviceNumber>) -> bool {
        let values = |key: &'static str| settings.iter().rev().filter_map(move |line| line.strip_prefix(key));
        let entries: Vec<&str> = values("DeviceAllow=").take_while(|value| !value.is_empty()).collect();
        let is_closed = !entries.is_empty()
            || matches!(values("DevicePolicy=").next(), Some("closed" | "strict"))
            || matches!(values("PrivateDevices=").next(), Some("yes" | "true" | "on" | "1"));
        let entries = entries.iter().map(|entry| entry.split_once(char::is_whitespace).unwrap_or((entry, "rw")));
        let access: String =
            entries.filter(|(device, _)| self.names_node(device, node, number)).map(|(_, access)| access).collect();
        is_closed && !(access.contains('r') && access.contains('w'))
    }

    /// The settings that keep the service from writing files.
    pub fn protections(&self) -> Vec<&str> {
        let all = self.units.iter().flat_map(|unit| &unit.settings).map(String::as_str);
        let is_on = |line: &&str| !["=", "=no", "=false", "=off", "=0"].iter().any(|off| line.ends_with(off));
        all.filter(|line| FILE_KEYS.iter().any(|key| line.starts_with(key))).filter(is_on).collect()
    }
}
