//! The hardware of a target that has none: from a name, a compiled device tree or a report, or from
//! the device trees that an image holds itself.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{device_tree, hardware};
use crate::facts::Facts;
use crate::facts::hardware::{Device, Hardware};
use crate::facts::nodes::{Node, Nodes};
use crate::rules::{NodeRule, Rules};
use crate::target::disk::MAX_BOOT_FILES;
use crate::target::user::{Accounts, Ownership};
use crate::target::{StandInNode, Target};
use crate::tree::DeviceNumber;
use crate::{path, text};

const MAX_DEVICES: usize = 64;
/// Stands for a major that the kernel chooses at boot.
pub const UNKNOWN_MAJOR: u32 = 0;
/// `video`, on Debian and on Yocto.
const USUAL_GROUP: u32 = 44;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Board {
    /// What the user typed, or the file that it was read from.
    pub source: String,
    /// Nothing for a name that no rule knows, which may still be that of a device tree in the
    /// image.
    pub hardware: Option<Hardware>,
    pub is_name: bool,
    /// From a report.
    pub nodes: Option<Nodes>,
}

/// A node is off if any node above it is.
fn add_gpus(
    node: &device_tree::Node,
    place: &str,
    is_off: bool,
    rules: &Rules,
    found: &mut Vec<Device>,
) {
    for child in &node.children {
        let disabled = is_off
            || child
                .strings("status")
                .first()
                .is_some_and(|status| !status.starts_with("ok"));
        let source = format!("{place}/{}", child.name());
        let device = Device {
            source: source.clone(),
            compatibles: child.strings("compatible"),
            disabled,
            ..Device::default()
        };
        let is_gpu = device.rule(rules).is_some()
            || hardware::looks_like_gpu(&source, rules) && !device.compatibles.is_empty();
        if is_gpu && found.len() < MAX_DEVICES {
            found.push(device);
        }
        add_gpus(child, &source, disabled, rules, found);
    }
}

pub fn read_device_tree(file: &str, bytes: &[u8], rules: &Rules) -> Result<Hardware> {
    let root = device_tree::parse(bytes)?;
    let compatibles = root.strings("compatible");
    ensure!(
        !root.has_child("images") || !compatibles.is_empty(),
        "it is a FIT image; take the device tree out with dumpimage"
    );
    let mut children = root.children.iter();
    ensure!(
        !children.any(|child| child.has_child("__overlay__")),
        "it is an overlay; apply it to its base with fdtoverlay first"
    );
    let mut devices = Vec::new();
    add_gpus(&root, &format!("{file}:"), false, rules, &mut devices);
    let model = root.strings("model").pop();
    Ok(Hardware {
        visible: true,
        lists_platform_devices: true,
        model,
        compatibles,
        devices,
        ..Hardware::default()
    })
}

fn usual_node(accounts: &Accounts, rule: &NodeRule) -> Option<StandInNode> {
    let path = rule.paths.first()?.replace('*', "128").replace('?', "0");
    let number = DeviceNumber {
        major: rule.major.unwrap_or(UNKNOWN_MAJOR),
        minor: text::version_numbers(&path).pop().unwrap_or(0),
    };
    let gid = rule
        .group
        .as_ref()
        .map(|group| accounts.group_id(group).unwrap_or(USUAL_GROUP));
    let ownership = Ownership {
        mode: if gid.is_some() { 0o660 } else { 0o666 },
        uid: 0,
        gid: gid.unwrap_or(0),
        acl: Vec::new(),
    };
    Some(StandInNode {
        path,
        number,
        ownership,
        kernel_driver: None,
    })
}

fn real_node(node: &Node) -> Option<StandInNode> {
    let file = node.file.as_ref().ok()?;
    let kernel_driver = node.kernel_driver.clone();
    Some(StandInNode {
        path: node.path.clone(),
        number: file.number,
        ownership: file.ownership.clone(),
        kernel_driver,
    })
}

impl Board {
    pub fn of_device_tree(file: &str, bytes: &[u8], rules: &Rules) -> Result<Self> {
        Ok(Self {
            source: file.to_owned(),
            hardware: Some(read_device_tree(file, bytes, rules)?),
            ..Self::default()
        })
    }

    pub fn of_report(file: &str, facts: Facts) -> Result<Self> {
        ensure!(
            facts.hardware.visible,
            "it shows no hardware; make it on the board itself"
        );
        Ok(Self {
            source: file.to_owned(),
            hardware: Some(facts.hardware),
            is_name: false,
            nodes: Some(facts.nodes),
        })
    }

    /// The nodes of its GPU: a report's own, or else the usual ones, with the groups that the image
    /// has for them.
    pub fn nodes(&self, rules: &Rules, image: &Target) -> Vec<StandInNode> {
        if let Some(nodes) = &self.nodes {
            return nodes.found.iter().filter_map(real_node).collect();
        }
        let chips = self
            .hardware
            .iter()
            .flat_map(|hardware| hardware.chips(rules));
        let accounts = Accounts::read(image);
        let stacks = chips
            .flat_map(|chip| &chip.rule.stacks)
            .filter_map(|id| rules.stack(id))
            .filter(|stack| !stack.android);

        stacks
            .flat_map(|stack| stack.required_nodes())
            .filter_map(|rule| usual_node(&accounts, rule))
            .collect()
    }

    pub fn of_name(name: &str, rules: &Rules) -> Self {
        let plain = |patterns: &[String]| Vec::from_iter(patterns.first().cloned());
        let of_soc = rules.soc_named(name).map(|soc| Hardware {
            compatibles: plain(&soc.compatibles),
            ..Hardware::default()
        });
        let of_gpu = rules.gpu_named(name).map(|gpu| {
            let device = Device {
                source: "--board".to_owned(),
                compatibles: plain(&gpu.compatibles),
                pci: gpu.pci.first().cloned(),
                ..Device::default()
            };
            Hardware {
                devices: vec![device],
                ..Hardware::default()
            }
        });
        let hardware = of_soc.or(of_gpu).map(|hardware| Hardware {
            visible: true,
            ..hardware
        });
        Self {
            source: name.to_owned(),
            hardware,
            is_name: true,
            nodes: None,
        }
    }
}

/// What a diagnosis would make of it.
fn essence(hardware: &Hardware, rules: &Rules) -> String {
    let chips = hardware
        .chips(rules)
        .into_iter()
        .map(|chip| format!("{} {:?}", chip.rule.id, chip.binding));
    hardware
        .soc(rules)
        .map(|(soc, _)| soc.id.to_string())
        .into_iter()
        .chain(chips)
        .collect()
}

pub struct Prediction {
    /// What the target is meant for, if that is known.
    pub hardware: Option<Hardware>,
    /// The device trees that disagree.
    pub ambiguous: Vec<String>,
    /// Those that were not read, each with the reason.
    pub skipped: Vec<String>,
}

fn tree_name(tree: &Hardware) -> String {
    path::name(tree.predicted_from.as_deref().unwrap_or(""))
        .trim_end_matches(".dtb")
        .to_owned()
}

fn given_hardware(board: &Board) -> Option<Hardware> {
    board.hardware.clone().map(|hardware| Hardware {
        predicted_from: Some(board.source.clone()),
        ..hardware
    })
}

pub fn predict(target: &Target, rules: &Rules, board: Option<&Board>) -> Result<Prediction> {
    let files = if target.kind.has_own_kernel() && board.is_none_or(|board| board.is_name) {
        // By its name, a tree is found among any number of others.
        let name = board.map(|board| board.source.trim_end_matches(".dtb"));
        let named = name.map(|name| target.boot_files(&format!("{name}.dtb")));
        let named = named.filter(|files| !files.is_empty());
        named.unwrap_or_else(|| target.boot_files("*.dtb"))
    } else {
        Default::default()
    };
    let mut trees = Vec::new();
    let mut skipped = Vec::new();
    let lists = if files.is_empty() {
        Vec::new()
    } else {
        target.overlay_lists()
    };
    let overlays: Vec<String> = lists
        .iter()
        .map(|file| format!("the overlays that {file} names"))
        .collect();
    if files.len() >= MAX_BOOT_FILES {
        skipped.push(format!("only the first {MAX_BOOT_FILES} are read"));
    }
    for (file, bytes) in &files {
        match read_device_tree(file, bytes, rules) {
            Ok(tree) => trees.push(Hardware {
                predicted_from: Some(file.clone()),
                ..tree
            }),
            Err(error) => skipped.push(format!("{file}: {error:#}")),
        }
    }
    if let Some(board) = board {
        if let Some(named) = trees
            .iter()
            .find(|tree| tree_name(tree) == board.source.trim_end_matches(".dtb"))
        {
            return Ok(Prediction {
                hardware: Some(named.clone()),
                ambiguous: Vec::new(),
                skipped: overlays,
            });
        }
        let known = board.hardware.as_ref().with_context(|| {
            format!(
                "--board: {} is no file, and no board or chip that cldoctor knows; name its \
                SoC, or give its device tree",
                board.source
            )
        })?;
        let soc = |hardware: &Hardware| hardware.soc(rules).map(|(soc, _)| soc.id.clone());
        trees.retain(|tree| soc(known).is_some() && soc(tree) == soc(known));
    }
    let do_agree = text::unique(trees.iter().map(|tree| essence(tree, rules))).len() == 1;
    // With no board to go by, a tree that was skipped may be the real one.
    let is_known = do_agree && (skipped.is_empty() || board.is_some());
    skipped.extend(overlays);
    if is_known {
        return Ok(Prediction {
            hardware: trees.into_iter().next(),
            ambiguous: Vec::new(),
            skipped,
        });
    }
    let ambiguous = if do_agree {
        Vec::new()
    } else {
        trees
            .into_iter()
            .filter_map(|tree| tree.predicted_from)
            .collect()
    };
    Ok(Prediction {
        hardware: board.and_then(given_hardware),
        ambiguous,
        skipped,
    })
}
