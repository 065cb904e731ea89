//! What a boot loader reads: device trees, the kernel's configuration and boot entries, in `/boot`
//! or on a partition of their own.

use std::collections::BTreeMap;
use std::io::Read;

use super::medium::Medium;
use crate::target::Target;
use crate::{path, text};

/// An image with more is for many boards, and says nothing of one.
pub const MAX_BOOT_FILES: usize = 128;
const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 4;
const MAX_ENTRIES: usize = 10_000;

/// The files in which boot loaders are told to apply overlays, each with the start of such a line.
pub const OVERLAY_LISTS: [(&str, &str); 4] = [
    ("overlays.txt", "fdt_overlays="),
    ("config.txt", "dtoverlay="),
    ("extlinux.conf", "fdtoverlays "),
    ("armbianEnv.txt", "overlays="),
];

/// From a path to its content.
pub type BootFiles = BTreeMap<String, Vec<u8>>;

fn is_wanted(file: &str) -> bool {
    let name = path::name(file).to_lowercase();
    name.ends_with(".dtb")
        || name.starts_with("config-")
        || OVERLAY_LISTS
            .iter()
            .any(|(list, _)| list.eq_ignore_ascii_case(&name))
        || name.ends_with(".conf") && path::parent(file).ends_with("/entries")
}

pub fn of_fat(medium: Medium, prefix: &str) -> BootFiles {
    let mut found = BootFiles::new();
    let Ok(files) = fatfs::FileSystem::new(medium, fatfs::FsOptions::new()) else {
        return found;
    };
    let mut pending = vec![(prefix.to_owned(), files.root_dir(), MAX_DEPTH)];
    let mut room = MAX_ENTRIES;
    while let Some((directory, entries, depth)) = pending.pop() {
        for entry in entries.iter().map_while(Result::ok).take(room) {
            room = room.saturating_sub(1);
            let name = entry.file_name();
            let mut content = Vec::new();
            let file = format!("{directory}/{name}");
            if entry.is_dir() && depth > 0 && !name.starts_with('.') {
                pending.push((file, entry.to_dir(), depth - 1));
            } else if entry.is_file() && is_wanted(&file) && found.len() < MAX_BOOT_FILES {
                let read = entry
                    .to_file()
                    .take(MAX_BYTES as u64)
                    .read_to_end(&mut content);
                found.extend(read.ok().map(|_| (file, content)));
            }
        }
    }
    found
}

impl Target {
    fn read_boot_file(&self, prefix: &str, file: String) -> Option<(String, Vec<u8>)> {
        Some((
            format!("{prefix}{file}"),
            self.ignoring_unread(|| self.read(&file, MAX_BYTES)).ok()?,
        ))
    }

    /// Those below a directory of its own files.
    pub(in crate::target) fn boot_files_in(
        &self,
        directory: &str,
        name: &str,
        prefix: &str,
    ) -> BootFiles {
        let patterns =
            (0..=MAX_DEPTH).map(|depth| format!("{directory}{}/{name}", "/*".repeat(depth)));
        let files = patterns
            .flat_map(|pattern| self.ignoring_unread(|| self.glob(&pattern)))
            .filter(|file| is_wanted(file));
        // `loader` leads to one of two directories, and the other is stale.
        let files = files.filter(|file| !text::glob_matches("*/loader.?/*", file));

        files
            .take(MAX_BOOT_FILES)
            .filter_map(|file| self.read_boot_file(prefix, file))
            .collect()
    }

    /// Those of its root, and of the other partitions of its disk. `name` is a pattern.
    pub fn boot_files(&self, name: &str) -> BootFiles {
        let of_others = self
            .origin
            .boot_files
            .iter()
            .filter(|(file, _)| text::glob_matches(name, path::name(file)));
        let mut files: BootFiles = of_others
            .map(|(file, content)| (file.clone(), content.clone()))
            .collect();
        // OSTree keeps a kernel's device trees with its modules.
        for directory in ["/boot", "/usr/lib/modules/*/dtb"] {
            files.extend(self.boot_files_in(directory, name, ""));
        }
        files
    }

    /// The boot files that name an overlay for the device tree.
    pub fn overlay_lists(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (name, key) in OVERLAY_LISTS {
            for (file, content) in self.boot_files(name) {
                let content = text::decode(&content).to_lowercase();
                let mut values = content
                    .lines()
                    .filter_map(|line| line.trim().strip_prefix(key));
                if values.any(|value| !value.trim().is_empty()) {
                    found.push(file);
                }
            }
        }
        found
    }

    /// Of each kernel that could boot.
    pub fn kernel_configurations(&self) -> Vec<String> {
        let beside_modules = self
            .glob("/lib/modules/*/config")
            .into_iter()
            .filter_map(|file| self.text(&file));
        self.boot_files("config-*")
            .values()
            .map(|content| text::from_bytes(content))
            .chain(beside_modules)
            .collect()
    }
}
