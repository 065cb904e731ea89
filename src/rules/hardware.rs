//! `[[gpu]]` and `[[soc]]`: from what the kernel shows to a chip, and from a chip to its drivers.
//! The chip decides which driver to advise when none is installed.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Rules;
use super::values::{AbsolutePath, Id, Word};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub id: Id,
    pub name: String,
    pub source: String,
    /// Boards and chips that have it, as people write them.
    #[serde(default)]
    pub names: Vec<String>,
    /// Of the GPU's own node in the device tree.
    #[serde(default)]
    pub compatibles: Vec<String>,
    /// `vendor:device`, in lower-case hexadecimal.
    #[serde(default)]
    pub pci: Vec<String>,
    /// Kernel drivers that are bound to nothing else.
    #[serde(default)]
    pub kernel_drivers: Vec<Word>,
    /// Files that show it where no bus does.
    #[serde(default)]
    pub markers: Vec<AbsolutePath>,
    /// Best first. With none, the chip has no OpenCL.
    #[serde(default)]
    pub stacks: Vec<Id>,
    /// The word for it in the names of a vendor's builds.
    pub variant: Option<Word>,
    pub remark: Option<String>,
    #[serde(default)]
    pub firmware: Vec<Firmware>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Firmware {
    pub kernel_driver: Word,
    /// Below the firmware directory.
    pub file: String,
    pub obtain: String,
    /// Some kernels have it inside, so it is missed only if a copy lies in the wrong place.
    #[serde(default)]
    pub may_be_built_in: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Soc {
    pub id: Id,
    pub name: String,
    pub source: String,
    /// Its other names, and boards that have it, as people write them.
    #[serde(default)]
    pub names: Vec<String>,
    /// Of the device tree's root.
    #[serde(default)]
    pub compatibles: Vec<String>,
    /// Values of `soc0/soc_id`.
    #[serde(default)]
    pub soc_ids: Vec<String>,
    /// Absent if it has none.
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
