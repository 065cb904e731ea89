//! The board, the SoC and the GPUs, and what the rules know of them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::modules::Module;
use crate::rules::{Gpu, Rules, Soc, Stack};
use crate::target::TargetKind;
use crate::text::glob_matches;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    /// Where it was read.
    pub source: String,
    pub compatibles: Vec<String>,
    pub pci: Option<String>,
    pub driver: Option<String>,
    /// Only the device tree describes it: the kernel made no device of it.
    pub only_in_tree: bool,
    /// The device tree switches it off.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disabled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Hardware {
    /// `/sys` has content, so what it does not show is absent.
    pub visible: bool,
    pub lists_platform_devices: bool,
    /// The name, device tree or report that stands for hardware which is not here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted_from: Option<String>,
    /// The image's device trees, if they are for different hardware.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ambiguous_trees: Vec<String>,
    /// Device trees of the image that were not read, each with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped_trees: Vec<String>,
    pub model: Option<String>,
    pub compatibles: Vec<String>,
    pub soc_id: Option<String>,
    /// Where the tree is masked: the commonest start of the devices' compatibles, such as
    /// `fsl,imx8mm`.
    pub soc_guess: Option<String>,
    pub devices: Vec<Device>,
    /// The files that exist, of those that `[[gpu]]` and `[[problem]]` rules name.
    pub markers: BTreeSet<String>,
    /// The hooks and CDI kinds of the rules' container toolkits that are installed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub toolkits: BTreeSet<String>,
    pub modules: BTreeMap<String, Module>,
    /// From a firmware file of the rules to whether it is installed.
    pub firmware: BTreeMap<String, bool>,
    /// Copies of missing firmware that lie where the kernel does not look.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stray_firmware: Vec<String>,
    /// From a stack to the version of its kernel half, and where that was read.
    pub kernel_versions: BTreeMap<String, (String, String)>,
    /// The GPU drivers' lines. Nothing if the log cannot be read.
    pub kernel_log: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding<'f> {
    Bound(&'f str),
    Unbound,
    /// The SoC has the GPU, but the kernel has no device for it.
    NoDevice,
    Disabled,
    Unknown,
}

/// How the SoC was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocSign {
    DeviceTree,
    SocId,
    /// Only a guess.
    DeviceNames,
}

impl SocSign {
    pub fn file(self) -> &'static str {
        match self {
            Self::DeviceTree => "/proc/device-tree/compatible",
            Self::SocId => "/sys/devices/soc0/soc_id",
            Self::DeviceNames => "/sys/bus/platform/devices",
        }
    }
}

/// A GPU that the rules know.
#[derive(Clone, Copy)]
pub struct Chip<'f, 'r> {
    pub rule: &'r Gpu,
    pub binding: Binding<'f>,
    pub source: &'f str,
}

impl Chip<'_, '_> {
    pub fn kernel_driver(&self) -> Option<&str> {
        match self.binding {
            Binding::Bound(driver) => Some(driver),
            _ => None,
        }
    }

    pub fn accepts(&self, stack: &Stack) -> bool {
        self.rule.stacks.contains(&stack.id) || any_matches(&stack.also_serves, &self.rule.id)
    }

    /// The stack suits this chip, and no rival of its kernel driver is bound.
    pub fn can_run(&self, stack: &Stack) -> bool {
        self.accepts(stack)
            && (stack.kernel_drivers.is_empty()
                || self
                    .kernel_driver()
                    .is_none_or(|driver| stack.uses_kernel_driver(driver)))
    }
}

fn any_matches(patterns: &[String], value: &str) -> bool {
    patterns.iter().any(|pattern| glob_matches(pattern, value))
}

fn gpu_by_compatible<'a>(rules: &'a Rules, compatible: &str) -> Option<&'a Gpu> {
    rules
        .gpus
        .iter()
        .find(|gpu| any_matches(&gpu.compatibles, compatible))
}

impl Device {
    fn by_driver<'a>(&self, rules: &'a Rules) -> Option<&'a Gpu> {
        let is_bound = |driver: &str| self.driver.as_deref() == Some(driver);
        rules
            .gpus
            .iter()
            .find(|gpu| gpu.kernel_drivers.iter().any(|driver| is_bound(driver)))
    }

    fn by_pci<'a>(&self, rules: &'a Rules) -> Option<&'a Gpu> {
        rules.gpus.iter().find(|gpu| {
            self.pci
                .as_deref()
                .is_some_and(|id| any_matches(&gpu.pci, id))
        })
    }

    /// A device lists its most exact compatible first.
    pub fn rule<'r>(&self, rules: &'r Rules) -> Option<&'r Gpu> {
        // Vivante's NPUs have the compatible and the kernel driver of its GPUs.
        let mut words = crate::path::name(&self.source).split(['.', '@']);
        if words.any(|word| word == "npu") {
            return None;
        }
        self.compatibles
            .iter()
            .find_map(|compatible| gpu_by_compatible(rules, compatible))
            .or_else(|| self.by_pci(rules))
            .or_else(|| self.by_driver(rules))
    }
}

fn is_same_family(rule: &Gpu, chip: &Chip) -> bool {
    chip.rule.stacks.is_empty() || chip.rule.stacks.first() == rule.stacks.first()
}

/// A driver that the rules do not know may be the right one under another name.
fn is_known_driver(rules: &Rules, driver: &str) -> bool {
    rules
        .stacks
        .iter()
        .any(|stack| stack.uses_kernel_driver(driver))
        || rules
            .gpus
            .iter()
            .flat_map(|gpu| &gpu.kernel_drivers)
            .any(|known| known == driver)
        || driver.starts_with("vfio")
}

fn soc_by_compatible<'a>(rules: &'a Rules, compatible: &str) -> Option<&'a Soc> {
    rules
        .socs
        .iter()
        .find(|soc| any_matches(&soc.compatibles, compatible))
}

fn binding_to<'a>(rules: &Rules, driver: &'a str) -> Binding<'a> {
    if is_known_driver(rules, driver) {
        Binding::Bound(driver)
    } else {
        Binding::Unknown
    }
}

impl Hardware {
    /// The target holds a kernel that has never met this hardware.
    pub fn is_unbooted(&self, kind: TargetKind) -> bool {
        kind.has_own_kernel() && (self.predicted_from.is_some() || !self.visible)
    }

    /// Whether a module's list of device tree nodes has this GPU's. True where either is unknown.
    pub fn is_taken_by(&self, module: &Module) -> bool {
        let mut given = self
            .devices
            .iter()
            .filter(|device| self.lists_platform_devices && !device.disabled)
            .flat_map(|device| &device.compatibles)
            .peekable();
        module.compatibles.is_empty()
            || given.peek().is_none()
            || given.any(|name| any_matches(&module.compatibles, name))
    }

    fn works(&self, module: &Module) -> bool {
        module.installed != Some(false)
            && module.misfit.is_none()
            && module.blacklisted_in.is_none()
            && self.is_taken_by(module)
    }

    /// Whether the kernel in an image has a driver for the stack that would load and take the GPU.
    /// True where unknown.
    pub fn would_bind(&self, stack: &Stack) -> bool {
        stack.kernel_halves().is_empty()
            || stack.kernel_halves().iter().any(|name| {
                self.modules
                    .get(&**name)
                    .is_none_or(|module| self.works(module))
            })
    }

    /// All that the board, its SoC and its GPUs are called.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.compatibles
            .iter()
            .chain(&self.soc_id)
            .chain(self.devices.iter().flat_map(|device| &device.compatibles))
    }

    pub fn soc<'r>(&self, rules: &'r Rules) -> Option<(&'r Soc, SocSign)> {
        if let Some(soc) = self
            .compatibles
            .iter()
            .find_map(|compatible| soc_by_compatible(rules, compatible))
        {
            return Some((soc, SocSign::DeviceTree));
        }
        match &self.soc_id {
            Some(id) => Some((
                rules
                    .socs
                    .iter()
                    .find(|soc| any_matches(&soc.soc_ids, id) || soc.id == **id)?,
                SocSign::SocId,
            )),
            None => Some((
                soc_by_compatible(rules, self.soc_guess.as_ref()?)?,
                SocSign::DeviceNames,
            )),
        }
    }

    fn marked<'r>(&self, gpu: &'r Gpu) -> Option<(&'r Gpu, &String)> {
        Some((
            gpu,
            gpu.markers
                .iter()
                .find_map(|marker| self.markers.get(&**marker))?,
        ))
    }

    pub fn chips<'r>(&self, rules: &'r Rules) -> Vec<Chip<'_, 'r>> {
        let soc = self.soc(rules);
        let of_soc = soc.and_then(|(soc, sign)| Some((rules.gpu(soc.gpu.as_ref()?)?, sign.file())));
        let without_device = if self.lists_platform_devices {
            Binding::NoDevice
        } else {
            Binding::Unknown
        };
        let mut chips: Vec<Chip> = Vec::new();
        for (device, rule) in self
            .devices
            .iter()
            .filter_map(|device| Some((device, device.rule(rules)?)))
        {
            // Vendor kernels label a GPU by its family; the SoC names the model.
            let rule = if let Some((model, _)) = of_soc
                && device.pci.is_none()
            {
                model
            } else {
                rule
            };

            let unbound = match device {
                Device { disabled: true, .. } => Binding::Disabled,
                Device {
                    only_in_tree: true, ..
                } => without_device,
                _ => {
                    if self.predicted_from.is_some() {
                        Binding::Unknown
                    } else {
                        Binding::Unbound
                    }
                }
            };
            let chip = Chip {
                rule,
                binding: device
                    .driver
                    .as_deref()
                    .map_or(unbound, |driver| binding_to(rules, driver)),
                source: &device.source,
            };
            // One GPU can be several devices, of which only some are bound.
            match chips.iter_mut().find(|known| known.rule.id == rule.id) {
                Some(known) if known.kernel_driver().is_none() && device.driver.is_some() => {
                    *known = chip
                }
                Some(known) if known.binding == Binding::Disabled && !device.disabled => {
                    *known = chip
                }
                Some(_) => {}
                None => chips.push(chip),
            }
        }

        let marked: Vec<(&Gpu, &String)> = rules
            .gpus
            .iter()
            .filter_map(|gpu| self.marked(gpu))
            .collect();
        if let Some((rule, source)) =
            of_soc.filter(|(rule, _)| chips.iter().all(|chip| chip.rule.id != rule.id))
        {
            let binding = if marked.is_empty() {
                without_device
            } else {
                Binding::Unknown
            };
            chips.push(Chip {
                rule,
                binding,
                source,
            });
        }
        for (rule, source) in marked {
            if !chips.iter().any(|chip| is_same_family(rule, chip)) {
                chips.push(Chip {
                    rule,
                    binding: Binding::Unknown,
                    source,
                });
            }
        }
        chips
    }
}

/// The first word that looks like a version: a digit first, and a dot in it.
pub fn version_in(line: &str) -> Option<String> {
    let mut words = line.split(|c: char| !c.is_ascii_alphanumeric() && !".:".contains(c));
    let word =
        words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'))?;
    // Vivante's marker may end in a commit hash, after a second colon.
    Some(
        word.split(':')
            .take(2)
            .collect::<Vec<_>>()
            .join(":")
            .trim_end_matches(['.', ':'])
            .to_owned(),
    )
}
