//! Reads a service's settings from systemd, or else from its files.

use std::process::Command;
use std::time::Duration;

use super::settings;
use crate::facts::service::{FILE_KEYS, MEMORY_KEY, Service, Unit, device_classes, units_of};
use crate::path;
use crate::target::{Target, helper};
use crate::tree::Kind;

const MAX_SETTINGS: usize = 512;
const PATIENCE: Duration = Duration::from_secs(10);
const DEVICE_KEYS: [&str; 3] = ["DeviceAllow", "DevicePolicy", "PrivateDevices"];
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

fn manager_of(unit: &str) -> Option<u32> {
    unit.strip_prefix("user@")?
        .strip_suffix(".service")?
        .parse()
        .ok()
}

/// A device that is named through a link is allowed as the node itself.
fn setting(host: &Target, line: &str) -> Option<String> {
    let (key, value) = line
        .split_once('=')
        .map(|(key, value)| (key.trim(), value.trim()))?;
    DEVICE_KEYS
        .iter()
        .chain(&FILE_KEYS)
        .chain([&MEMORY_KEY])
        .find(|known| **known == key)?;
    let device = value.split_whitespace().next().unwrap_or("");
    match host.ignoring_unread(|| host.resolve(device)) {
        Ok(node) if node.meta.kind == Kind::CharDevice && !device.starts_with("/dev/char/") => {
            Some(format!("{key}={}{}", node.real, &value[device.len()..]))
        }
        _ => Some(format!("{key}={value}")),
    }
}

fn from_files(host: &Target, unit: &str) -> Vec<String> {
    let (stem, kind) = unit.rsplit_once('.').unwrap_or((unit, ""));
    let mut names = vec![unit.to_owned()];
    names.extend(
        stem.split_once('@')
            .map(|(template, _)| format!("{template}@.{kind}")),
    );
    let main = names.iter().find_map(|name| {
        DIRECTORIES
            .iter()
            .find_map(|directory| host.text(&path::join(directory, name)))
    });
    // Drop-ins also come from each start of the name that ends in a dash, and from the kind of
    // unit.
    names.extend(
        stem.rmatch_indices('-')
            .map(|(at, _)| format!("{}.{kind}", &stem[..=at]))
            .chain([kind.to_owned()]),
    );
    let directories = names
        .iter()
        .flat_map(|name| DIRECTORIES.map(|directory| format!("{directory}/{name}.d")));
    let files = main.into_iter().chain(
        settings::files(host, directories, ".conf")
            .into_iter()
            .map(|(_, content)| content),
    );
    files
        .flat_map(|file| Vec::from_iter(file.lines().filter_map(|line| setting(host, line))))
        .take(MAX_SETTINGS)
        .collect()
}

fn unit_of_answer(host: &Target, name: &str, answer: &str) -> Unit {
    let given = answer.lines().filter(|line| {
        !["=", "=no", "=auto"]
            .iter()
            .any(|unset| line.ends_with(unset))
    });
    Unit {
        name: name.to_owned(),
        settings: given
            .filter_map(|line| setting(host, line))
            .take(MAX_SETTINGS)
            .collect(),
        pending: if answer.contains("NeedDaemonReload=yes") {
            Some(from_files(host, name))
        } else {
            None
        },
    }
}

fn from_systemd(host: &Target, names: &[&str]) -> Option<Vec<Unit>> {
    if !host.is_this_process() || !host.is_directory("/run/systemd/system") {
        return None;
    }
    let properties = format!(
        "--property=NeedDaemonReload,{MEMORY_KEY},{},{}",
        DEVICE_KEYS.join(","),
        FILE_KEYS.join(",")
    );
    let mut command = Command::new("systemctl");
    let ended = helper::run(
        command.args(["show", &properties, "--"]).args(names),
        PATIENCE,
        helper::as_text,
    )
    .ok()?;

    if !ended.succeeded {
        return None;
    }
    Some(
        names
            .iter()
            .zip(ended.read.ok()?.split("\n\n"))
            .map(|(name, answer)| unit_of_answer(host, name, answer))
            .collect(),
    )
}

fn unit_of_files(host: &Target, name: &str) -> Unit {
    Unit {
        name: name.to_owned(),
        settings: from_files(host, name),
        pending: None,
    }
}

impl Service {
    /// `host` shows systemd's files, and `cgroups` is the process's `/proc/PID/cgroup`.
    pub fn gather(host: &Target, cgroups: &str) -> Self {
        let mut names = units_of(cgroups);
        let Some(own) = names.last().copied() else {
            return Self::default();
        };
        let manager = names.iter().find_map(|name| manager_of(name));
        names.truncate(
            names
                .iter()
                .position(|name| manager_of(name).is_some())
                .map_or(names.len(), |at| at + 1),
        );
        let answer = from_systemd(host, &names);

        let run = manager.map_or("/run".to_owned(), |uid| format!("/run/user/{uid}"));
        let mut service = Self {
            is_in_force: answer.is_some(),
            units: answer
                .unwrap_or_else(|| names.iter().map(|name| unit_of_files(host, name)).collect()),
            manager,
            is_transient: host
                .ignoring_unread(|| host.exists(&format!("{run}/systemd/transient/{own}"))),
            classes: Vec::new(),
        };
        let mut all = service
            .units
            .iter()
            .flat_map(|unit| unit.settings.iter().chain(unit.pending.iter().flatten()));
        if all.any(|line| line.contains("=char-")) {
            service.classes =
                device_classes(&host.text("/proc/devices").unwrap_or_default()).collect();
        }
        service
    }
}
