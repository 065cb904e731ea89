//! The hardware that an image is for: the device tree that would boot, with its overlays.

use anyhow::{Context, Result, bail};

use super::board::{self, Board};
use super::boot::{self, List, Overlay};
use super::device_tree::overlay::{self, Overlaid};
use super::device_tree::{self, Node};
use crate::facts::hardware::Hardware;
use crate::rules::{Rules, letters};
use crate::target::Target;
use crate::target::disk::BootFile;
use crate::{path, text};

/// Twice what Debian's kernel has for one architecture.
const MAX_TREES: usize = 2048;
const MAX_NAMED: usize = 8;

#[derive(Default)]
pub struct Prediction {
    /// What the target is meant for, if that is known.
    pub hardware: Option<Hardware>,
    /// The device trees that disagree.
    pub ambiguous: Vec<String>,
    /// The trees that were not read and the overlays that were not applied, each with the reason.
    pub skipped: Vec<String>,
}

/// What a diagnosis would make of it.
fn essence(hardware: &Hardware, rules: &Rules) -> String {
    let chips = hardware.chips(rules).into_iter();
    let chips = chips.map(|chip| format!("{} {:?}", chip.rule.id, chip.binding));
    let soc = hardware.soc(rules).map(|(soc, _)| soc.id.to_string());
    soc.into_iter().chain(chips).collect()
}

fn stem<'f>(file: &'f BootFile) -> &'f str {
    path::name(&file.place).trim_end_matches(".dtb")
}

/// A machine's name is often its tree's without the SoC and the dashes: `orangepi5` for
/// `rk3588s-orangepi-5.dtb`.
fn is_named(file: &BootFile, name: &str) -> bool {
    let name = letters(name.trim_end_matches(".dtb"));
    let stem = stem(file);
    let tails = stem.match_indices('-').map(|(at, _)| &stem[at..]);
    letters(stem) == name || name.len() > 4 && tails.map(letters).any(|tail| tail == name)
}

struct Image<'i> {
    target: &'i Target,
    rules: &'i Rules,
    lists: Vec<List>,
}

impl<'i> Image<'i> {
    /// Raspberry Pi's firmware takes another overlay on some SoCs, by `overlay_map.dtb`.
    fn mapped_name(&self, list: &List, file: &str, base: &Node) -> Option<String> {
        let map = list.find(self.target, "overlay_map.dtb")?.read().ok()?;
        let map = device_tree::parse(&map).ok()?;
        let entry = map.child(file.strip_suffix(".dtbo")?)?;
        let compatibles = base.strings("compatible");
        let socs = compatibles
            .iter()
            .filter_map(|name| name.rsplit(',').next());
        let mut keys = socs.chain(["renamed"]);
        let name = keys.find_map(|key| entry.strings(key).pop())?;
        Some(format!("{name}.dtbo"))
    }

    fn read_overlay(&self, list: &List, overlay: &Overlay, base: &Node) -> Result<Vec<u8>> {
        let mapped = self.mapped_name(list, &overlay.files[0], base);
        let mut names = mapped.iter().chain(&overlay.files);
        let file = names.find_map(|name| list.find(self.target, name));
        read(&file.context("it was not found")?)
    }

    /// Adds the overlays that could not be applied to `skipped`.
    fn with_overlays(&self, file: &str, base: Node, skipped: &mut Vec<String>) -> Hardware {
        let mut wanted = Vec::new();
        for list in &self.lists {
            for overlay in &list.settings.overlays {
                wanted.push((list, overlay, self.read_overlay(list, overlay, &base)));
            }
        }
        let mut tree = Overlaid::new(base);
        let mut is_sure = true;
        let state = |tree: &Overlaid| board::hardware_of_tree(file, &tree.root, self.rules);
        for (list, overlay, bytes) in &wanted {
            let before = essence(&state(&tree), self.rules);
            let applied = match bytes {
                Ok(bytes) => apply(&mut tree, bytes, overlay),
                Err(error) => Err(anyhow::anyhow!("{error:#}")),
            };
            let changes_gpu = before != essence(&state(&tree), self.rules);
            let reason = match applied {
                Ok(is_certain) if is_certain || !changes_gpu => continue,
                Ok(_) => "it changes the GPU only on some boards or with some parameters".into(),
                // It is for another model.
                Err(_) if overlay.is_conditional => continue,
                Err(error) => format!("{error:#}"),
            };
            is_sure = false;
            skipped.push(format!("{} in {}: {reason}", overlay.files[0], list.place));
        }
        let mut hardware = state(&tree);
        if !is_sure {
            // Such an overlay may switch the GPU on, or add it.
            hardware.lists_platform_devices = false;
            for device in &mut hardware.devices {
                device.disabled = false;
            }
        }
        hardware
    }

    /// Nothing for a tree of another SoC than the board's.
    fn hardware(
        &self,
        file: &BootFile,
        board: Option<&Hardware>,
        skipped: &mut Vec<String>,
    ) -> Result<Option<Hardware>> {
        let bytes = read(file)?;
        let root = board::parse_base(&bytes)?;
        let top = Hardware {
            compatibles: root.strings("compatible"),
            ..Hardware::default()
        };
        let soc = |hardware: &Hardware| hardware.soc(self.rules).map(|(soc, _)| &soc.id);
        // Tables for the firmware, such as the map of overlays, describe no board.
        if top.compatibles.is_empty()
            || board.is_some_and(|board| soc(board).is_none() || soc(board) != soc(&top))
        {
            return Ok(None);
        }
        Ok(Some(Hardware {
            predicted_from: Some(file.place.clone()),
            ..self.with_overlays(&file.place, root, skipped)
        }))
    }

    /// The trees that the boot loader is told to take.
    fn booted(&self, skipped: &mut Vec<String>) -> Vec<BootFile<'i>> {
        let mut files = Vec::new();
        for list in &self.lists {
            let Some(name) = &list.settings.tree else {
                continue;
            };
            match list.find(self.target, name) {
                Some(file) => files.push(file),
                None => skipped.push(format!("{name} in {}: it was not found", list.place)),
            }
        }
        files
    }

    fn named(&self, name: &str) -> Vec<BootFile<'i>> {
        let exact = format!("{}.dtb", name.trim_end_matches(".dtb"));
        for pattern in [&*exact, "*.dtb"] {
            let mut files = self.target.boot_files(pattern);
            files.extend(self.target.stock_boot_files(pattern));
            files.retain(|file| is_named(file, name));
            if !files.is_empty() {
                return files;
            }
        }
        Vec::new()
    }

    /// The hardware that all these trees agree on.
    fn compare(
        &self,
        mut files: Vec<BootFile>,
        board: Option<&Hardware>,
        mut skipped: Vec<String>,
    ) -> Prediction {
        files.sort_by(|a, b| a.real.cmp(&b.real));
        files.dedup_by(|a, b| a.real == b.real);
        let mut is_whole = files.len() <= MAX_TREES;
        if !is_whole {
            skipped.push(format!("only the first {MAX_TREES} trees are read"));
        }
        let mut kinds: Vec<(String, Hardware)> = Vec::new();
        for file in files.iter().take(MAX_TREES) {
            match self.hardware(file, board, &mut skipped) {
                Ok(Some(tree)) => {
                    let kind = essence(&tree, self.rules);
                    if kinds.iter().all(|(known, _)| *known != kind) {
                        kinds.push((kind, tree));
                    }
                }
                Ok(None) => {}
                Err(error) => {
                    is_whole = false;
                    skipped.push(format!("{}: {error:#}", file.place));
                }
            }
            if kinds.len() == MAX_NAMED {
                break;
            }
        }
        let mut prediction = Prediction {
            skipped: text::unique(skipped),
            ..Prediction::default()
        };
        prediction.skipped.truncate(MAX_NAMED);
        let mut trees = Vec::from_iter(kinds.into_iter().map(|(_, tree)| tree));
        if trees.len() > 1 {
            let sources = trees.into_iter().filter_map(|tree| tree.predicted_from);
            prediction.ambiguous = sources.collect();
        } else if is_whole || board.is_some() {
            // With no board to go by, a tree that was skipped may be the real one.
            prediction.hardware = trees.pop();
        }
        prediction
    }

    fn predict(&self, board: Option<&Board>) -> Result<Prediction> {
        let named = board.map_or(Vec::new(), |board| self.named(&board.source));
        if !named.is_empty() {
            return Ok(self.compare(named, None, Vec::new()));
        }
        let all = self.target.boot_files("*.dtb");
        let known = match board {
            Some(board) => Some(known_hardware(board, self.rules, &all)?),
            None => None,
        };
        let mut skipped = Vec::new();
        let booted = self.booted(&mut skipped);
        let files = if booted.is_empty() { all } else { booted };
        if files.is_empty() && known.is_some() {
            let lists = self.lists.iter();
            for list in lists.filter(|list| !list.settings.overlays.is_empty()) {
                skipped.push(format!("the overlays in {}: no tree was found", list.place));
            }
        }
        Ok(self.compare(files, known, skipped))
    }
}

fn read(file: &BootFile) -> Result<Vec<u8>> {
    file.read().map_err(|miss| anyhow::anyhow!("it {miss}"))
}

/// Says whether the boot loader will surely do the same.
fn apply<'t>(tree: &mut Overlaid<'t>, bytes: &'t [u8], listed: &Overlay) -> Result<bool> {
    let root = device_tree::parse(bytes)?;
    tree.apply(&root)?;
    let mut parameters = listed.parameters.iter();
    Ok(!listed.is_conditional && !parameters.any(|name| overlay::is_switch(&root, name)))
}

fn known_hardware<'b>(board: &'b Board, rules: &Rules, trees: &[BootFile]) -> Result<&'b Hardware> {
    if let Some(hardware) = &board.hardware {
        return Ok(hardware);
    }
    let names = rules.board_names().chain(trees.iter().map(stem));
    let likeness = |name: &str| strsim::jaro_winkler(&letters(name), &letters(&board.source));
    let mut names = Vec::from_iter(
        text::unique(names)
            .into_iter()
            .map(|name| (likeness(name), name)),
    );
    names.sort_by(|a, b| b.0.total_cmp(&a.0));
    names.retain(|(likeness, _)| *likeness > 0.8);
    let nearest = text::and_list(names.iter().take(3).map(|(_, name)| name));
    let hint = if nearest.is_empty() {
        nearest
    } else {
        format!(" Similar names, which may have other chips: {nearest}.")
    };
    bail!(
        "--board: the board {} is unknown, and no file has that name. Name its SoC, or give \
        its device tree.{hint}",
        board.source
    )
}

pub fn predict(target: &Target, rules: &Rules, board: Option<&Board>) -> Result<Prediction> {
    let mut prediction = Prediction::default();
    if target.kind.has_own_kernel() && board.is_none_or(|board| board.is_name) {
        let lists = boot::lists(target);
        prediction = Image {
            target,
            rules,
            lists,
        }
        .predict(board)?;
    } else if let Some(board) = board {
        known_hardware(board, rules, &[])?;
    }
    if let Some(board) = board
        && prediction.hardware.is_none()
    {
        prediction.hardware = board.hardware.clone().map(|hardware| Hardware {
            predicted_from: Some(board.source.clone()),
            ..hardware
        });
    }
    Ok(prediction)
}
