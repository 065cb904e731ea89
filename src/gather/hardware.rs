//! The board, the SoC and the GPUs, from the device tree, `uevent` files, `soc0` and PCI.
//! Containers and vendor kernels each hide some of these, so several are read.

use std::collections::{BTreeMap, BTreeSet};

use super::modules::Kernel;
use super::{nodes, strings};
use crate::facts::hardware::{Binding, Chip, Device, Hardware, version_in};
use crate::facts::system::System;
use crate::rules::{Folded, Rules, Stack, VersionRule};
use crate::target::Target;
use crate::{path, text};

const DEVICE_TREES: [&str; 2] = ["/sys/firmware/devicetree/base", "/proc/device-tree"];
const SOC_DIRECTORIES: [&str; 2] = ["/sys/devices/soc0", "/sys/bus/soc/devices/soc0"];
const PCI_DISPLAY_CLASS: u32 = 0x03;
const MAX_BUS_DEVICES: usize = 4096;
const MAX_STRAY_FIRMWARE: usize = 4;
const MAX_LOG_LINES: usize = 60;

fn uevent_value(pairs: &[(&str, &str)], wanted: &str) -> Option<String> {
    pairs
        .iter()
        .find(|(key, _)| *key == wanted)
        .map(|(_, value)| (*value).to_owned())
}

impl Device {
    fn read(target: &Target, directory: &str) -> Self {
        let uevent = target
            .text(&path::join(directory, "uevent"))
            .unwrap_or_default();
        let pairs: Vec<(&str, &str)> = uevent
            .lines()
            .filter_map(|line| line.split_once('='))
            .collect();

        let compatibles = pairs
            .iter()
            .filter(|(key, _)| key.starts_with("OF_COMPATIBLE_") && *key != "OF_COMPATIBLE_N");
        Self {
            source: directory.to_owned(),
            compatibles: compatibles
                .take(16)
                .map(|(_, value)| text::shorten(value, 100))
                .collect(),
            pci: uevent_value(&pairs, "PCI_ID").map(|id| id.to_lowercase()),
            driver: uevent_value(&pairs, "DRIVER").or_else(|| {
                target
                    .link(&path::join(directory, "driver"))
                    .map(|link| path::name(&link).to_owned())
            }),
            ..Self::default()
        }
    }
}

pub fn bound_driver(target: &Target, device_directory: &str) -> Option<String> {
    Device::read(target, device_directory).driver
}

fn string_list(target: &Target, file: &str) -> Vec<String> {
    let list = target.value(file).unwrap_or_default();
    list.split(['\0', '\n'])
        .filter(|part| !part.is_empty())
        .map(str::to_owned)
        .collect()
}

fn bus(target: &Target, name: &str) -> Vec<String> {
    let directory = format!("/sys/bus/{name}/devices");
    let devices = target
        .needed(&directory, target.list(&directory))
        .unwrap_or_default();
    devices
        .iter()
        .take(MAX_BUS_DEVICES)
        .map(|(device, _)| path::join(&directory, device))
        .collect()
}

pub(super) fn looks_like_gpu(path: &str, rules: &Rules) -> bool {
    path::name(path).contains("gpu") || rules.has_vendors_word(path::name(path))
}

fn pci_id_in_uevent(target: &Target, directory: &str) -> Option<String> {
    let uevent = target.text(&path::join(directory, "uevent"))?;
    uevent
        .lines()
        .find_map(|line| line.strip_prefix("PCI_CLASS="))
        .map(str::to_owned)
}

fn pci_value(target: &Target, directory: &str, name: &str) -> Option<String> {
    target
        .value(&path::join(directory, name))
        .map(|value| value.trim_start_matches("0x").to_lowercase())
}

fn pci_display(target: &Target, directory: &str) -> Option<Device> {
    let class = u32::from_str_radix(
        &pci_value(target, directory, "class").or_else(|| pci_id_in_uevent(target, directory))?,
        16,
    )
    .ok()?;
    if class >> 16 != PCI_DISPLAY_CLASS {
        return None;
    }
    let mut device = Device::read(target, directory);
    device.pci = device.pci.or_else(|| {
        Some(format!(
            "{}:{}",
            pci_value(target, directory, "vendor")?,
            pci_value(target, directory, "device")?
        ))
    });
    Some(device)
}

fn pci_displays(target: &Target) -> Vec<Device> {
    bus(target, "pci")
        .iter()
        .filter_map(|directory| pci_display(target, directory))
        .collect()
}

/// The text of all of them.
pub fn cdi_specifications(target: &Target) -> String {
    let files = ["/etc/cdi/*", "/run/cdi/*"]
        .iter()
        .flat_map(|pattern| target.ignoring_unread(|| target.glob(pattern)));
    files
        .filter_map(|file| target.ignoring_unread(|| target.text(&file)))
        .collect()
}

fn toolkits(target: &Target, rules: &Rules) -> BTreeSet<String> {
    let specifications = cdi_specifications(target);
    let mut found = BTreeSet::new();
    for toolkit in rules.stacks.iter().flat_map(|stack| &stack.toolkit) {
        found.extend(
            toolkit
                .hooks
                .iter()
                .filter(|hook| target.exists(hook))
                .map(ToString::to_string),
        );
        if specifications.contains(&toolkit.cdi_kind) {
            found.insert(toolkit.cdi_kind.clone());
        }
    }
    found
}

fn version_after_marker(rule: &VersionRule, line: &str) -> Option<String> {
    rule.kernel_markers
        .iter()
        .find_map(|marker| version_in(line.split_once(marker)?.1))
}

/// These name a GPU driver in passing, among the machine's other settings.
fn is_aside(line: &str) -> bool {
    ["ommand line", "Modules linked", "audit"]
        .iter()
        .any(|words| line.contains(words))
}

fn is_relevant_line(names: &[&str], rules: &Rules, line: &str) -> bool {
    let lower = line.to_lowercase();
    let mut words = lower.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
    let folded = Folded::new(line);
    let mut of_problems = rules.problems.iter().flat_map(|rule| rule.patterns());
    words.any(|word| names.contains(&word))
        || rules.message(line).is_some()
        || of_problems.any(|pattern| pattern.is_in(&folded))
}

/// The last lines of a log that any known GPU driver wrote.
pub fn lines_of_gpus(rules: &Rules, log: &str) -> Vec<String> {
    const MAX_LINES: usize = 8;
    let drivers = rules
        .stacks
        .iter()
        .flat_map(|stack| stack.kernel_drivers.iter().chain(&stack.modules));
    // NVIDIA's driver signs its lines as NVRM, and a scheduler or an IOMMU speaks for any GPU.
    let names = Vec::from_iter(drivers.map(|name| &**name).chain(["nvrm", "drm", "gpu"]));
    let lines = log
        .lines()
        .filter(|line| is_relevant_line(&names, rules, line) && !is_aside(line));
    let mut lines = text::unique(lines.map(|line| text::shorten(line, 300)));
    lines.split_off(lines.len().saturating_sub(MAX_LINES))
}

fn soc_value(target: &Target, name: &str) -> Option<String> {
    SOC_DIRECTORIES
        .iter()
        .find_map(|soc| target.value(&path::join(soc, name)))
}

fn version_in_file(target: &Target, rule: &VersionRule, file: String) -> Option<(String, String)> {
    if !file.ends_with(".ko") {
        return Some((version_in(&target.value(&file)?)?, file));
    }
    let lines = rule
        .kernel_markers
        .iter()
        .flat_map(|marker| strings::containing(target, &file, marker));
    Some((
        lines
            .flatten()
            .find_map(|line| version_after_marker(rule, &line))?,
        file,
    ))
}

impl Hardware {
    pub fn gather(target: &Target, rules: &Rules) -> Self {
        let tree = DEVICE_TREES
            .into_iter()
            .find(|tree| target.exists(&path::join(tree, "compatible")));

        let has_content =
            |name: &String| name != "fs" && !target.names(&path::join("/sys", name)).is_empty();
        let markers = rules
            .gpus
            .iter()
            .flat_map(|gpu| &gpu.markers)
            .filter(|marker| {
                target.exists(marker)
                    && !nodes::is_left_over(target, &Vec::from_iter(&rules.stacks), marker)
            });
        let platform = bus(target, "platform");
        let mut hardware = Self {
            visible: tree.is_some() || target.names("/sys").iter().any(has_content),
            lists_platform_devices: !platform.is_empty(),
            model: tree
                .and_then(|tree| target.value(&path::join(tree, "model")))
                .or_else(|| soc_value(target, "machine")),
            compatibles: tree
                .map(|tree| string_list(target, &path::join(tree, "compatible")))
                .unwrap_or_default(),
            // TI gives only the family.
            soc_id: soc_value(target, "soc_id").or_else(|| soc_value(target, "family")),
            devices: pci_displays(target),
            toolkits: toolkits(target, rules),
            markers: markers.map(ToString::to_string).collect(),
            ..Self::default()
        };
        // A board has hundreds of platform devices. All are read only if the likely names do not
        // settle it.
        let (likely, others): (Vec<String>, Vec<String>) = platform
            .into_iter()
            .partition(|directory| looks_like_gpu(directory, rules));
        hardware.devices.extend(
            likely
                .iter()
                .map(|directory| Device::read(target, directory)),
        );
        let knows_soc = tree.is_some()
            || hardware.soc_id.is_some()
            || hardware.devices.iter().any(|device| device.pci.is_some());
        if !(knows_soc && hardware.has_known_gpu(rules)) {
            let others: Vec<Device> = others
                .iter()
                .map(|directory| Device::read(target, directory))
                .collect();
            if tree.is_none() {
                hardware.soc_guess = guess_soc(hardware.devices.iter().chain(&others));
            }
            hardware.devices.extend(
                others
                    .into_iter()
                    .filter(|device| device.rule(rules).is_some()),
            );
        }
        if !hardware.has_known_gpu(rules) {
            let behind_nodes = target.glob("/sys/class/drm/renderD*/device");
            hardware.devices.extend(
                behind_nodes
                    .iter()
                    .map(|directory| Device::read(target, directory)),
            );
        }
        if let Some(tree) = tree
            && !hardware.has_known_gpu(rules)
        {
            let nodes = ["*", "soc*/*", "bus*/*"]
                .iter()
                .flat_map(|depth| target.glob(&path::join(tree, depth)));
            for source in nodes.filter(|node| looks_like_gpu(node, rules)) {
                let compatibles = string_list(target, &path::join(&source, "compatible"));
                if !compatibles.is_empty() {
                    let disabled = target
                        .value(&path::join(&source, "status"))
                        .is_some_and(|status| !status.starts_with("ok"));
                    hardware.devices.push(Device {
                        source,
                        compatibles,
                        only_in_tree: true,
                        disabled,
                        ..Device::default()
                    });
                }
            }
        }
        hardware
    }

    fn has_known_gpu(&self, rules: &Rules) -> bool {
        self.devices
            .iter()
            .any(|device| device.rule(rules).is_some())
    }

    /// Reads what only matters once the stacks are known: modules, firmware, versions and the log.
    pub fn follow_up(
        &mut self,
        target: &Target,
        rules: &Rules,
        stacks: &[&Stack],
        system: &System,
    ) {
        let is_gpu_unbound = self
            .chips(rules)
            .iter()
            .any(|chip| chip.binding == Binding::Unbound);
        let is_unbooted = self.is_unbooted(target.kind);
        let host = target.guests_host().unwrap_or(target);
        let kernel = Kernel::of(host, system.kernel.as_deref(), is_unbooted);
        // A container's kernel is its board's, of which a report has all that is known.
        if self.predicted_from.is_some() && !is_unbooted || target.kind.changes_by_dockerfile() {
            return;
        }
        for stack in stacks {
            for name in if is_unbooted {
                stack.kernel_halves()
            } else {
                &stack.modules
            } {
                self.modules.insert(
                    name.to_string(),
                    kernel.module(name, &stack.kernel_options, is_gpu_unbound || is_unbooted),
                );
            }
        }

        let chips = self.chips(rules);
        if chips.is_empty() {
            return;
        }
        let mut firmware = BTreeMap::new();
        if target.exists("/lib") || target.exists("/usr/lib") {
            let files = chips
                .iter()
                .flat_map(|chip| &chip.rule.firmware)
                .map(|wanted| &wanted.file);
            firmware
                .extend(files.filter_map(|file| Some((file.clone(), has_firmware(target, file)?))));
        }
        let names = stacks
            .iter()
            .flat_map(|stack| stack.kernel_drivers.iter().chain(&stack.modules))
            .map(|name| &**name);
        let names: Vec<&str> = names
            .chain(chips.iter().filter_map(Chip::kernel_driver))
            .collect();

        let log = target.kernel_log().map(|log| {
            let lines = log
                .lines()
                .filter(|line| is_relevant_line(&names, rules, line))
                .filter(|line| !is_aside(line));
            let mut lines = text::unique(lines.map(|line| text::shorten(line, 300)));
            // The start has the probe and the versions, and the end the latest trouble.
            if lines.len() > MAX_LOG_LINES {
                lines.drain(MAX_LOG_LINES / 2..lines.len() - MAX_LOG_LINES / 2);
            }
            lines
        });
        let lost = firmware
            .iter()
            .filter(|(_, is_there)| !**is_there)
            .map(|(file, _)| file);
        let copies = lost.flat_map(|file| {
            target.ignoring_unread(|| target.glob(&format!("/usr/lib/firmware/{file}*")))
        });
        self.stray_firmware = copies.take(MAX_STRAY_FIRMWARE).collect();
        self.firmware = firmware;
        self.kernel_log = log;
        for stack in stacks {
            let version = stack
                .version
                .as_ref()
                .and_then(|rule| self.kernel_version(target, rule));
            self.kernel_versions
                .extend(version.map(|version| (stack.id.to_string(), version)));
        }
    }

    /// The running kernel's word counts before that of a module on disk.
    fn kernel_version(&self, target: &Target, rule: &VersionRule) -> Option<(String, String)> {
        if let Some(version) = self
            .kernel_log
            .iter()
            .flatten()
            .rev()
            .find_map(|line| version_after_marker(rule, line))
        {
            return Some((version, "the kernel log".to_owned()));
        }

        // debugfs is for root alone.
        target.ignoring_unread(|| {
            rule.kernel_files
                .iter()
                .flat_map(|pattern| target.glob(pattern))
                .find_map(|file| version_in_file(target, rule, file))
        })
    }
}

/// Devices often also claim an older SoC's block, so only each one's first compatible votes.
fn guess_soc<'d>(devices: impl Iterator<Item = &'d Device>) -> Option<String> {
    let mut votes: BTreeMap<&str, usize> = BTreeMap::new();
    for compatible in devices.filter_map(|device| device.compatibles.first()) {
        let soc = compatible.split('-').next().unwrap_or("");
        if soc.contains(',')
            && !soc.starts_with("arm,")
            && soc.contains(|c: char| c.is_ascii_digit())
        {
            *votes.entry(soc).or_default() += 1;
        }
    }
    let most = *votes.values().max()?;
    let mut winners = votes.iter().filter(|(_, count)| **count == most);
    let (soc, _) = winners.next()?;
    if winners.next().is_some() {
        return None;
    }
    Some((*soc).to_owned())
}

fn holds_firmware(file: &str, target: &Target, directory: &str) -> bool {
    // The kernel also takes the file with .xz or .zst added.
    let pattern = format!("{directory}/{file}*");
    target.needed(path::parent(&pattern), target.list(path::parent(&pattern)));
    target
        .glob(&pattern)
        .iter()
        .any(|found| target.exists(found))
}

/// Unknown if a directory that could hold it cannot be read.
fn has_firmware(target: &Target, file: &str) -> Option<bool> {
    // The kernel does not read /usr/lib/firmware, unless /lib leads there.
    let directories = ["/lib/firmware", "/lib/firmware/updates", "/vendor/firmware"];

    let mut is_there = false;
    let is_sure = target
        .if_all_read(|| {
            is_there = directories
                .iter()
                .any(|directory| holds_firmware(file, target, directory))
        })
        .is_some();
    if is_there || is_sure {
        Some(is_there)
    } else {
        None
    }
}
