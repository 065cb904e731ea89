//! Where a boot loader's files are: in `/boot`, or on a partition of their own.

use std::rc::Rc;

use crate::target::Target;
use crate::text;
use crate::tree::{Kind, Miss};

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 4;
/// OSTree keeps a kernel's device trees with its modules.
const OWN_DIRECTORIES: [&str; 2] = ["/boot", "/usr/lib/modules/*/dtb"];
/// Debian's kernels bring the trees of all boards here.
const STOCK_DIRECTORY: &str = "/usr/lib/linux-image-*";

#[derive(Clone)]
pub struct BootPartition {
    /// It stands before each path.
    prefix: String,
    files: Rc<Target>,
    directory: &'static str,
}

impl BootPartition {
    pub fn new(name: &str, files: Rc<Target>, directory: &'static str) -> Self {
        let colon = if name.is_empty() { "" } else { ":" };
        Self {
            prefix: format!("{name}{colon}"),
            files,
            directory,
        }
    }
}

pub struct BootFile<'t> {
    /// With its partition, if that is not the root.
    pub place: String,
    /// The same for all paths that lead to it.
    pub real: String,
    files: &'t Target,
    path: String,
}

impl BootFile<'_> {
    pub fn read(&self) -> Result<Vec<u8>, Miss> {
        let files = self.files;
        files.ignoring_unread(|| files.read(&self.path, MAX_BYTES))
    }
}

impl Target {
    fn boot_files_in(&self, prefix: &str, directory: &str, name: &str) -> Vec<BootFile<'_>> {
        let mut found = Vec::new();
        for depth in 0..=MAX_DEPTH {
            let pattern = format!("{directory}{}/{name}", "/*".repeat(depth));
            for path in self.ignoring_unread(|| self.glob(&pattern)) {
                // `loader` leads to one of two directories, and the other is stale.
                if let Ok(entry) = self.ignoring_unread(|| self.resolve(&path))
                    && entry.meta.kind == Kind::File
                    && !text::glob_matches("*/loader.?/*", &path)
                {
                    found.push(BootFile {
                        place: format!("{prefix}{path}"),
                        real: format!("{prefix}{}", entry.real),
                        files: self,
                        path,
                    });
                }
            }
        }
        found
    }

    /// Those of the other partitions of its disk, and then of its root. `name` is a pattern.
    pub fn boot_files(&self, name: &str) -> Vec<BootFile<'_>> {
        let mut found = Vec::new();
        for partition in &self.origin.boot_partitions {
            let files = &partition.files;
            found.extend(files.boot_files_in(&partition.prefix, partition.directory, name));
        }
        for directory in OWN_DIRECTORIES {
            found.extend(self.boot_files_in("", directory, name));
        }
        found
    }

    /// Files that say nothing of the image's board, unless something names one.
    pub fn stock_boot_files(&self, name: &str) -> Vec<BootFile<'_>> {
        self.boot_files_in("", STOCK_DIRECTORY, name)
    }

    /// Of each kernel that could boot.
    pub fn kernel_configurations(&self) -> Vec<String> {
        let files = self.boot_files("config-*").into_iter();
        let in_boot = files.filter_map(|file| Some(text::from_bytes(&file.read().ok()?)));
        let beside_modules = self.glob("/lib/modules/*/config").into_iter();
        let beside_modules = beside_modules.filter_map(|file| self.text(&file));
        in_boot.chain(beside_modules).collect()
    }
}
