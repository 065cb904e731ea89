//! Which device tree and overlays an image's boot loader is told to take.

use crate::target::Target;
use crate::target::disk::BootFile;
use crate::{path, text};

const MAX_OVERLAYS: usize = 64;

type Reader = fn(&str) -> Settings;

/// Each boot loader's file, and its reader.
pub const LISTS: [(&str, Reader); 5] = [
    ("extlinux.conf", extlinux),
    ("config.txt", raspberry_pi),
    ("overlays.txt", u_boot_variables),
    ("armbianEnv.txt", u_boot_variables),
    ("uEnv.txt", u_boot_variables),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overlay {
    /// The ends of the paths at which it may be, best first.
    pub files: Vec<String>,
    pub parameters: Vec<String>,
    /// It is only for some models or states of the board.
    pub is_conditional: bool,
}

#[derive(Debug, Default)]
pub struct Settings {
    pub tree: Option<String>,
    pub overlays: Vec<Overlay>,
}

pub struct List {
    pub place: String,
    pub settings: Settings,
}

fn overlay(files: impl IntoIterator<Item = String>) -> Overlay {
    Overlay {
        files: files.into_iter().collect(),
        ..Overlay::default()
    }
}

fn lines(content: &str) -> impl Iterator<Item = &str> {
    let lines = content.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// U-Boot's doc/README.pxe. The entry that `default` names boots, or else the first.
fn extlinux(content: &str) -> Settings {
    let mut entries: Vec<(&str, Settings)> = Vec::new();
    let mut default = None;
    for line in lines(content) {
        let (key, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let value = value.trim();
        match (&*key.to_lowercase(), entries.last_mut()) {
            ("label", _) => entries.push((value, Settings::default())),
            ("default", _) => default = Some(value),
            ("menu", Some((label, _))) if value.eq_ignore_ascii_case("default") => {
                default = Some(*label)
            }
            ("fdt" | "devicetree", Some((_, entry))) => entry.tree = Some(value.to_owned()),
            ("fdtoverlays" | "devicetree-overlay", Some((_, entry))) => {
                let files = value.split_whitespace().map(str::to_owned);
                entry.overlays.extend(files.map(|file| overlay([file])));
            }
            _ => {}
        }
    }
    let chosen = entries
        .iter()
        .position(|(label, _)| Some(*label) == default);
    let entry = entries.into_iter().nth(chosen.unwrap_or(0));
    entry.map(|(_, settings)| settings).unwrap_or_default()
}

/// raspberrypi/documentation, computers/config_txt. A line after `[pi4]` is for that model alone.
fn raspberry_pi(content: &str) -> Settings {
    let mut settings = Settings::default();
    let mut section = "[all]";
    for line in lines(content) {
        match line.split_once('=') {
            _ if line.starts_with('[') => section = line,
            _ if section == "[none]" => {}
            Some(("device_tree", file)) if section == "[all]" && !file.is_empty() => {
                settings.tree = Some(file.to_owned())
            }
            Some(("dtoverlay", value)) if !value.is_empty() => {
                let mut parts = value.split([',', ':']);
                let name = parts.next().unwrap_or("");
                let names = parts.filter_map(|parameter| parameter.split('=').next());
                settings.overlays.push(Overlay {
                    files: vec![format!("{}.dtbo", name.trim())],
                    parameters: names.map(str::to_owned).collect(),
                    is_conditional: section != "[all]",
                });
            }
            // Nothing finds this overlay, so the included file is named as not checked.
            None if line.starts_with("include ") => settings.overlays.push(overlay([line.into()])),
            _ => {}
        }
    }
    settings
}

/// The variables that the boot scripts of Toradex, Armbian and TI read.
fn u_boot_variables(content: &str) -> Settings {
    let value = |name: &str| {
        let pairs = lines(content).filter_map(|line| line.split_once('='));
        let last = pairs.filter(|(key, _)| key.trim() == name).last();
        last.map_or("", |(_, value)| value.trim().trim_matches('"'))
    };
    let words = |name| value(name).split_whitespace();
    let prefix = value("overlay_prefix");
    let mut overlays = Vec::new();
    for file in words("fdt_overlays").chain(words("name_overlays")) {
        overlays.push(overlay([file.to_owned()]));
    }
    for name in words("overlays") {
        let files = [format!("{prefix}-{name}.dtbo"), format!("{name}.dtbo")];
        overlays.push(overlay(files));
    }
    for name in words("user_overlays") {
        overlays.push(overlay([format!("overlay-user/{name}.dtbo")]));
    }
    let tree = words("fdtfile").chain(words("fdt_file")).next();
    Settings {
        tree: tree.map(str::to_owned),
        overlays,
    }
}

pub fn lists(target: &Target) -> Vec<List> {
    let mut found = Vec::new();
    for (name, read) in LISTS {
        for file in target.boot_files(name) {
            let mut settings = read(&text::decode(&file.read().unwrap_or_default()));
            if settings.overlays.len() > MAX_OVERLAYS {
                settings.overlays = vec![overlay([format!("more than {MAX_OVERLAYS} overlays")])];
            }
            let place = file.place;
            found.push(List { place, settings });
        }
    }
    found
}

impl List {
    /// A boot loader's paths start at its own partition, which may or may not be `/boot`. So the
    /// file is found by the end of its path. Of several, that nearest to the list counts.
    pub fn find<'t>(&self, target: &'t Target, given: &str) -> Option<BootFile<'t>> {
        let parts = given.split('/');
        let parts = parts.skip_while(|part| ["", ".", "..", "boot"].contains(part));
        let ending = format!("/{}", Vec::from_iter(parts).join("/"));
        let mut files = target.boot_files(path::name(given));
        files.extend(target.stock_boot_files(path::name(given)));
        files.retain(|file| file.place.ends_with(&ending));
        files.into_iter().min_by_key(|file| {
            let pairs = file.place.bytes().zip(self.place.bytes());
            std::cmp::Reverse(pairs.take_while(|(ours, theirs)| ours == theirs).count())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_entry_of_extlinux_boots() {
        let entries =
            "LABEL old one\n\tFDT /a.dtb\nlabel new\n  devicetree ../b.dtb\n  FDTOVERLAYS x y\n";
        for (head, tree, overlays) in [("", "/a.dtb", 0), ("DEFAULT new\r\n", "../b.dtb", 2)] {
            let settings = extlinux(&format!("{head}{entries}"));
            assert_eq!(settings.tree.as_deref(), Some(tree));
            assert_eq!(settings.overlays.len(), overlays);
        }
    }

    #[test]
    fn a_section_of_config_txt_lasts_until_the_next() {
        let content =
            "#dtoverlay=a\n[cm5]\ndtoverlay=b,mode=host\n[none]\ndtoverlay=c\n[all]\ndtoverlay=d";
        let overlays = raspberry_pi(content).overlays;
        let conditional = Overlay {
            parameters: vec!["mode".to_owned()],
            is_conditional: true,
            ..overlay(["b.dtbo".to_owned()])
        };
        assert_eq!(overlays, [conditional, overlay(["d.dtbo".to_owned()])]);
    }
}
