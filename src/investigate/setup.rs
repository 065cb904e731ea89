//! Makes changes visible to the probe alone, with variables and a temporary directory. Mounts would
//! do more, but a container does not allow them.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::advice::library::LIBRARY_PATH;
use crate::facts::investigation::Change;
use crate::facts::loader::{Identity, LAYER_PATH, VENDOR_PATH, VENDORS};
use crate::probe::Limit;
use crate::target::{Environment, Target};
use crate::{path, text};

/// The files that the loader takes layers from.
pub fn layer_files(target: &Target) -> Vec<String> {
    target.glob(&path::join(
        target.variable(LAYER_PATH).unwrap_or("/etc/OpenCL/layers"),
        "*.lay",
    ))
}

/// Stands in for a real directory: each entry is a link to the real one, except those that an
/// experiment changes. The directories above it are made in the same way, since libraries find
/// their files by relative paths.
struct Mirror {
    top: TempDir,
    /// By real directory: from a name to what it is to be. Nothing takes the entry away.
    edits: BTreeMap<String, BTreeMap<String, Option<Entry>>>,
}

enum Entry {
    Link(String),
    Copy(String),
    Line(String),
}

impl Mirror {
    /// Returns the directory that stands in for the file's.
    fn edit(&mut self, file: &str, entry: Option<Entry>) -> String {
        let directory = path::parent(file);
        self.edits
            .entry(directory.to_owned())
            .or_default()
            .insert(path::name(file).to_owned(), entry);
        format!("{}{directory}", text::from_os(self.top.path()))
    }

    fn is_edited(&self, directory: &str, name: &str) -> bool {
        self.edits
            .get(directory)
            .is_some_and(|entries| entries.contains_key(name))
    }

    fn mirrored(&self, real: &str) -> PathBuf {
        self.top
            .path()
            .join(text::to_os(real.trim_start_matches('/')))
    }

    fn build(&self, target: &Target) -> io::Result<()> {
        let mut directories = Vec::new();
        for directory in self.edits.keys() {
            std::fs::create_dir_all(self.mirrored(directory))?;
            directories.extend(Path::new(directory).ancestors().map(text::from_os));
        }
        for (directory, entries) in &self.edits {
            for (name, entry) in entries {
                match entry {
                    Some(Entry::Link(to)) => {
                        symlink(text::to_os(to), self.mirrored(&path::join(directory, name)))?
                    }
                    Some(Entry::Copy(file)) => {
                        let copy = self.mirrored(&path::join(directory, name));
                        std::fs::copy(text::to_os(file), copy)?;
                    }
                    Some(Entry::Line(line)) => {
                        let mut file =
                            std::fs::File::create_new(self.mirrored(&path::join(directory, name)))?;
                        io::Write::write_all(&mut file, &text::to_bytes(&format!("{line}\n")))?;
                    }
                    None => {}
                }
            }
        }
        // These links come last, so that nothing above can be written through one.
        for directory in text::unique(&directories) {
            for real in target
                .names(directory)
                .iter()
                .filter(|name| !self.is_edited(directory, name))
                .map(|name| path::join(directory, name))
            {
                if !directories.contains(&real) {
                    symlink(text::to_os(&real), self.mirrored(&real))?;
                }
            }
        }
        Ok(())
    }
}

pub struct TrialSetup {
    pub environment: Environment,
    pub raised: Vec<Limit>,
    mirror: Mirror,
}

/// With a link or `..` in it, a path could lead out of the mirror.
fn plain_real_path(target: &Target, file: &str) -> Option<String> {
    let real = target.in_real_directory(file);
    if real.starts_with('/') && !real.split('/').any(|part| part == "..") {
        Some(real)
    } else {
        None
    }
}

impl TrialSetup {
    /// Nothing if one of the changes cannot be made.
    pub fn set_up(
        target: &Target,
        loader: Option<&Identity>,
        scratch: TempDir,
        changes: &[Change],
    ) -> Option<Self> {
        let mirror = Mirror {
            top: scratch,
            edits: BTreeMap::new(),
        };
        let mut setup = Self {
            environment: target.environment.clone(),
            raised: Vec::new(),
            mirror,
        };
        for change in changes {
            match change {
                Change::Set { variable, value } => {
                    _ = setup.environment.insert(variable.clone(), value.clone())
                }
                Change::Unset { variable } => _ = setup.environment.remove(variable),
                Change::Raise { limit } => setup.raised.push(*limit),
                _ => {}
            }
        }
        let chosen = [VENDORS, VENDOR_PATH]
            .iter()
            .find_map(|name| setup.environment.get(*name))
            .cloned();
        for change in changes {
            setup.change_files(target, loader, chosen.as_deref(), change)?;
        }
        setup.mirror.build(target).ok()?;
        Some(setup)
    }

    /// `chosen` is the vendor directory that a variable names.
    fn change_files(
        &mut self,
        target: &Target,
        loader: Option<&Identity>,
        chosen: Option<&str>,
        change: &Change,
    ) -> Option<()> {
        let (variable, value) = match change {
            Change::Search { directory } => (LIBRARY_PATH, directory.clone()),
            Change::Link { link, to } => (
                LIBRARY_PATH,
                self.mirror.edit(
                    &plain_real_path(target, link)?,
                    Some(Entry::Link(to.clone())),
                ),
            ),
            Change::Copy { file, directory } => {
                let copy = path::join(directory, path::name(file));
                let entry = Some(Entry::Copy(file.clone()));
                (LIBRARY_PATH, self.mirror.edit(&copy, entry))
            }
            Change::LayerOff { file } => (
                LAYER_PATH,
                self.mirror.edit(&plain_real_path(target, file)?, None),
            ),
            Change::IcdFile { file, library } => {
                let loader = loader.filter(|loader| loader.reads(VENDORS))?;
                if path::parent(file) != chosen.unwrap_or(loader.directory()).trim_end_matches('/')
                {
                    return None;
                }
                (
                    VENDORS,
                    self.mirror.edit(
                        &plain_real_path(target, file)?,
                        library.clone().map(Entry::Line),
                    ) + "/",
                )
            }
            Change::Set { .. } | Change::Unset { .. } | Change::Raise { .. } => return Some(()),
        };
        // The linker would take such a name for a list, or for a variable.
        if value.contains([':', ';', '$']) {
            return None;
        }
        let rest = self
            .environment
            .get(variable)
            .filter(|rest| variable == LIBRARY_PATH && !rest.is_empty());
        self.environment.insert(
            variable.to_owned(),
            rest.map_or(value.clone(), |rest| format!("{value}:{rest}")),
        );
        Some(())
    }

    /// The same value, with the real directories in place of those that stood in for them.
    pub fn in_real_terms<T: Serialize + DeserializeOwned>(&self, value: &T) -> Option<T> {
        let top = serde_json::to_string(&text::from_os(self.mirror.top.path())).ok()?;
        let real = serde_json::to_string(value)
            .ok()?
            .replace(top.trim_matches('"'), "");
        serde_json::from_str(&real).ok()
    }
}
