//! `[[gpu]]` and `[[soc]]`: from what the kernel shows to a chip, and from a chip to its drivers.
//! The chip decides which driver to advise when none is installed.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Rules;
use super::values::{AbsolutePath, Id, Word};

/// One of `compatibles`, `pci`, `kernel_drivers` and `markers` finds it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    /// Letters, digits and dashes. Example: `"acme-a1"`
    pub id: Id,
    /// The name in findings. Example: `"Acme A1"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme BSP device tree"`
    pub source: String,
    /// Boards that have it, as people write them. Example: `["Acme Nano"]`
    #[serde(default)]
    pub names: Vec<String>,
    /// Of its node in the device tree. Example: `["acme,a1-gpu"]`
    #[serde(default)]
    pub compatibles: Vec<String>,
    /// `vendor:device`, in lower case. Example: `["1abc:00a1"]`
    #[serde(default)]
    pub pci: Vec<String>,
    /// Kernel drivers that are bound to nothing else. Example: `["acmegpu"]`
    #[serde(default)]
    pub kernel_drivers: Vec<Word>,
    /// Files that show it. Example: `["/sys/class/acme"]`
    #[serde(default)]
    pub markers: Vec<AbsolutePath>,
    /// Its drivers, best first. With none, it has no OpenCL. Example: `["acme"]`
    #[serde(default)]
    pub stacks: Vec<Id>,
    /// Its word in the names of the vendor's builds. Example: `"a1"`
    pub variant: Option<Word>,
    /// A sentence for findings. Example: `"Only release 3 supports it."`
    pub remark: Option<String>,
    #[serde(default)]
    pub firmware: Vec<Firmware>,
}

/// A file that its kernel driver loads.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Firmware {
    /// The kernel driver that needs it. Example: `"acmegpu"`
    pub kernel_driver: Word,
    /// The path below `/lib/firmware`. Example: `"acme/a1.bin"`
    pub file: String,
    /// Where to get it. Example: `"It is part of linux-firmware."`
    pub obtain: String,
    /// It is missed only if a copy is in `/usr/lib/firmware`, where Linux does not look.
    /// Example: `false`
    #[serde(default)]
    pub may_be_built_in: bool,
}

/// `compatibles` or `soc_ids` finds it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Soc {
    /// Letters, digits and dashes. Example: `"acme-s1"`
    pub id: Id,
    /// The name in findings. Example: `"Acme S1"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme S1 data sheet"`
    pub source: String,
    /// Its other names and its boards, as people write them. Example: `["Acme Starter Kit"]`
    #[serde(default)]
    pub names: Vec<String>,
    /// Of the root of the device tree. Example: `["acme,s1"]`
    #[serde(default)]
    pub compatibles: Vec<String>,
    /// Values of `soc0/soc_id`. Example: `["AS1"]`
    #[serde(default)]
    pub soc_ids: Vec<String>,
    /// Its `[[gpu]]`. Leave it out if there is none. Example: `"acme-a1"`
    pub gpu: Option<Id>,
}

/// Yocto's machine names join these to the chip's, as in `imx8mpevk` and `am62xx-evm`.
const BOARD_ENDINGS: [&str; 7] = ["evk", "evm", "mek", "sabresd", "sabreauto", "ardb", "xx"];

/// A name without its case, spaces and dashes.
pub fn letters(text: &str) -> String {
    text.to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "")
}

fn is_in_runs(runs: &[String], name: &str) -> bool {
    runs.iter()
        .filter_map(|run| run.strip_prefix(name))
        .any(|rest| {
            rest.is_empty()
                || BOARD_ENDINGS.contains(&rest)
                || rest.len() == 1 && name.len() > 5 && !rest.starts_with(char::is_numeric)
        })
}

/// The length of the longest name that the text has as whole words, whatever stands between them. A
/// part number may go on, as in RK3588S, but not with a digit.
fn longest<'n>(text: &str, names: impl Iterator<Item = &'n str>) -> Option<usize> {
    let words: Vec<String> = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .map(letters)
        .collect();
    let runs = (0..words.len())
        .flat_map(|start| (start + 1..=words.len().min(start + 6)).map(move |end| start..end));
    let runs: Vec<String> = runs.map(|run| words[run].concat()).collect();

    names
        .map(letters)
        .filter(|name| name.len() > 2 && is_in_runs(&runs, name))
        .map(|name| name.len())
        .max()
}

fn gpu_score(text: &str, gpu: &Gpu) -> Option<usize> {
    longest(
        text,
        [&*gpu.id]
            .into_iter()
            .chain(gpu.names.iter().map(String::as_str)),
    )
}

fn soc_score(text: &str, soc: &Soc) -> Option<usize> {
    let of_tree = soc
        .compatibles
        .iter()
        .filter_map(|compatible| compatible.rsplit(',').next());
    longest(
        text,
        [&*soc.id, &soc.name]
            .into_iter()
            .chain(soc.names.iter().chain(&soc.soc_ids).map(String::as_str))
            .chain(of_tree),
    )
}

impl Rules {
    /// What `--board` takes.
    pub fn board_names(&self) -> impl Iterator<Item = &str> {
        let of_socs = self.socs.iter().flat_map(|soc| &soc.names);
        let of_gpus = self.gpus.iter().flat_map(|gpu| &gpu.names);
        let ids = self.socs.iter().map(|soc| &*soc.id);
        ids.chain(of_socs.chain(of_gpus).map(String::as_str))
    }

    /// The SoC of a board or chip as people write it, such as "Verdin iMX8M Plus".
    pub fn soc_named(&self, text: &str) -> Option<&Soc> {
        self.socs
            .iter()
            .filter_map(|soc| Some((soc_score(text, soc)?, soc)))
            .max_by_key(|(score, _)| *score)
            .map(|(_, soc)| soc)
    }

    pub fn gpu_named(&self, text: &str) -> Option<&Gpu> {
        self.gpus
            .iter()
            .filter_map(|gpu| Some((gpu_score(text, gpu)?, gpu)))
            .max_by_key(|(score, _)| *score)
            .map(|(_, gpu)| gpu)
    }
}
