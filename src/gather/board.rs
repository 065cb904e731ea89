//! `--board`: the hardware of a target that has none, from a name, a compiled device tree or a
//! report.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{device_tree, hardware};
use crate::facts::Facts;
use crate::facts::hardware::{Device, Hardware};
use crate::facts::nodes::{Node, Nodes};
use crate::rules::{NodeRule, Rules};
use crate::target::user::{Accounts, Ownership};
use crate::target::{StandInNode, Target};
use crate::text;
use crate::tree::DeviceNumber;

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
        let is_gpu = !device.compatibles.is_empty()
            && (device.rule(rules).is_some() || hardware::looks_like_gpu(&source, rules));
        if is_gpu && found.len() < MAX_DEVICES {
            found.push(device);
        }
        add_gpus(child, &source, disabled, rules, found);
    }
}

/// A tree that could boot as it is.
pub fn parse_base(bytes: &[u8]) -> Result<device_tree::Node<'_>> {
    let root = device_tree::parse(bytes)?;
    ensure!(
        root.child("images").is_none() || !root.strings("compatible").is_empty(),
        "it is a FIT image; take the device tree out with dumpimage"
    );
    let mut children = root.children.iter();
    ensure!(
        children.all(|child| child.child("__overlay__").is_none()),
        "it is an overlay; apply it to its base with fdtoverlay first"
    );
    Ok(root)
}

pub fn hardware_of_tree(file: &str, root: &device_tree::Node, rules: &Rules) -> Hardware {
    let mut devices = Vec::new();
    add_gpus(root, &format!("{file}:"), false, rules, &mut devices);
    Hardware {
        visible: true,
        lists_platform_devices: true,
        model: root.strings("model").pop(),
        compatibles: root.strings("compatible"),
        devices,
        ..Hardware::default()
    }
}

pub fn read_device_tree(file: &str, bytes: &[u8], rules: &Rules) -> Result<Hardware> {
    Ok(hardware_of_tree(file, &parse_base(bytes)?, rules))
}

fn usual_node(accounts: &Accounts, rule: &NodeRule) -> Option<StandInNode> {
    let path = rule.usual_path()?;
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
            // No device tree tells some variants from their family.
            soc_id: Some(soc.id.to_string()).filter(|_| soc.compatibles.is_empty()),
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
