//! The systemd units that hold a process, and their settings as they are in force. A slice's limit
//! binds every service in it, and a changed file counts only once systemd has loaded it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;
use crate::tree::DeviceNumber;

/// These make directories read-only, or hide them.
pub const FILE_KEYS: [&str; 3] = ["ProtectHome", "ProtectSystem", "DynamicUser"];
/// It forbids the code that a driver's compiler makes at run time.
pub const MEMORY_KEY: &str = "MemoryDenyWriteExecute";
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
    /// The system manager's units that hold the process, outermost first. A user's manager cannot
    /// limit devices.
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

fn is_unit_name(name: &str) -> bool {
    [".slice", ".service", ".scope"]
        .iter()
        .any(|ending| name.ends_with(ending))
}

/// The units along the process's cgroup, outermost first.
pub fn units_of(cgroups: &str) -> Vec<&str> {
    let paths = cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2));

    paths
        .map(|path| Vec::from_iter(path.split('/').filter(|name| is_unit_name(name))))
        .max_by_key(Vec::len)
        .unwrap_or_default()
}

/// The service that the process belongs to, unless that is only a login.
pub fn name(cgroups: &str) -> Option<String> {
    let unit = units_of(cgroups)
        .pop()
        .filter(|unit| unit.ends_with(".service"))?;
    if LOGINS.iter().any(|login| text::glob_matches(login, unit)) {
        return None;
    }
    Some(unit.to_owned())
}

/// The character drivers of `/proc/devices` or `/proc/misc`, each with its number.
pub fn device_classes(list: &str) -> impl Iterator<Item = (String, u32)> {
    let lines = list.lines().take_while(|line| !line.starts_with("Block"));
    lines.filter_map(|line| {
        line.trim()
            .split_once(' ')
            .and_then(|(major, name)| Some((name.to_owned(), major.parse().ok()?)))
    })
}

fn is_on(line: &str) -> bool {
    !["=", "=no", "=false", "=off", "=0"]
        .iter()
        .any(|off| line.ends_with(off))
}

impl Service {
    /// Whether its processes may not run code that they have written to memory.
    pub fn forbids_new_code(&self) -> bool {
        let settings = self.units.iter().flat_map(|unit| &unit.settings);
        let last = settings
            .filter_map(|line| line.strip_prefix(MEMORY_KEY)?.strip_prefix('='))
            .next_back();
        last.is_some_and(|value| ["yes", "true", "on", "1"].contains(&value))
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    fn names_node(&self, device: &str, node: &str, number: Option<DeviceNumber>) -> bool {
        match (device.strip_prefix("char-"), number) {
            (Some(pattern), Some(number)) if !self.classes.is_empty() => {
                ["*", &number.major.to_string()].contains(&pattern)
                    || self.classes.iter().any(|(name, major): &(String, u32)| {
                        *major == number.major && text::glob_matches(pattern, name)
                    })
            }
            (Some(_), _) => true,
            (None, _) => {
                device == node
                    || number.is_some_and(|number| device == format!("/dev/char/{number}"))
            }
        }
    }

    /// One `DeviceAllow=` turns a unit into an allow list; an empty one clears it
    /// (systemd.resource-control(5)).
    pub fn denies(&self, settings: &[String], node: &str, number: Option<DeviceNumber>) -> bool {
        let values = |key: &'static str| {
            settings
                .iter()
                .rev()
                .filter_map(move |line| line.strip_prefix(key))
        };
        let entries: Vec<&str> = values("DeviceAllow=")
            .take_while(|value| !value.is_empty())
            .collect();
        let is_closed = !entries.is_empty()
            || matches!(values("DevicePolicy=").next(), Some("closed" | "strict"))
            || matches!(
                values("PrivateDevices=").next(),
                Some("yes" | "true" | "on" | "1")
            );
        let entries = entries.iter().map(|entry| {
            entry
                .split_once(char::is_whitespace)
                .unwrap_or((entry, "rw"))
        });
        let access: String = entries
            .filter(|(device, _)| self.names_node(device, node, number))
            .map(|(_, access)| access)
            .collect();
        is_closed && !(access.contains('r') && access.contains('w'))
    }

    /// The settings that keep the service from writing files.
    pub fn protections(&self) -> Vec<&str> {
        let all = self
            .units
            .iter()
            .flat_map(|unit| &unit.settings)
            .map(String::as_str);

        all.filter(|line| FILE_KEYS.iter().any(|key| line.starts_with(key)))
            .filter(|line| is_on(line))
            .collect()
    }
}
