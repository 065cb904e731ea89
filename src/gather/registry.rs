//! Reads the vendor directory. A file that is nearly in the right place is the evidence for most
//! fixes, so those are read too.

use std::io::Read;

use super::strings;
use crate::facts::loader::{self, Identity, LoaderKind, STANDARD_DIRECTORY};
use crate::facts::registry::{Content, IcdFile, IcdLocation, MAX_FILES, Registry, Source};
use crate::rules::Rules;
use crate::target::Target;
use crate::tree::{Kind, Miss};
use crate::{path, text};

/// A name cannot be longer than a path.
const MAX_CONTENT_BYTES: usize = 4096;
const OTHER_DIRECTORIES: [&str; 4] = [
    "/usr/local/etc/OpenCL/vendors",
    "/usr/etc/OpenCL/vendors",
    "/usr/share/OpenCL/vendors",
    "/opt/*/etc/OpenCL/vendors",
];

fn value_for<'a>(loader: &'a Identity, target: &'a Target, name: &'a str) -> Option<&'a str> {
    if loader.reads(name) {
        target.variable(name)
    } else {
        None
    }
}

fn choose_source(target: &Target, loader: &Identity) -> (Source, Option<&'static str>) {
    let absolute = |path: &str| path::join(&target.working_directory, path);
    if loader.kind == LoaderKind::Khronos {
        return match value_for(loader, target, loader::VENDORS) {
            None => (Source::Directory(loader.directory().to_owned()), None),
            Some(directory)
                if target.is_directory(directory)
                    && (directory.ends_with('/') || !loader.needs_final_slash()) =>
            {
                (
                    Source::Directory(absolute(directory)),
                    Some(loader::VENDORS),
                )
            }
            Some(_) => (Source::Nothing, Some(loader::VENDORS)),
        };
    }
    let moved = value_for(loader, target, loader::VENDOR_PATH).filter(|value| !value.is_empty());
    let directory = absolute(moved.unwrap_or(loader.directory()));
    let source = match value_for(loader, target, loader::VENDORS).filter(|value| !value.is_empty())
    {
        None => {
            return (
                Source::Directory(directory),
                moved.map(|_| loader::VENDOR_PATH),
            );
        }
        Some(value) if target.is_directory(value) => Source::Directory(absolute(value)),
        Some(value) if value.ends_with(".icd") => {
            let beside = path::join(&directory, value);
            let file = if !value.contains('/') && target.exists(&beside) {
                beside
            } else {
                absolute(value)
            };
            if target.lacks(&file) {
                Source::Nothing
            } else {
                Source::File(file)
            }
        }
        Some(value) if value.contains(".so") => Source::Library(value.to_owned()),
        Some(_) => Source::Nothing,
    };
    (source, Some(loader::VENDORS))
}

fn mentions_directory(target: &Target, directory: &str, file: String) -> bool {
    strings::containing(target, &file, directory).is_ok_and(|found| !found.is_empty())
}

/// The directory belongs to another environment, or to an SDK whose own loader reads it.
fn has_own_reader(target: &Target, rules: &Rules, directory: &str) -> bool {
    let prefix = directory
        .strip_suffix(STANDARD_DIRECTORY)
        .filter(|prefix| prefix.starts_with("/opt/"));
    let mut loaders = prefix
        .into_iter()
        .flat_map(|prefix| target.glob(&format!("{prefix}/lib*/{}", loader::SONAME)));

    super::active::environment_of(rules, target, directory).is_some()
        || target
            .ignoring_unread(|| loaders.any(|file| mentions_directory(target, directory, file)))
}

/// A link that leads nowhere, or a file, where a directory above this one should be.
fn obstacle_above(target: &Target, directory: &str) -> Option<(String, Miss)> {
    let above = std::iter::successors(Some(path::parent(directory)), |below| {
        Some(path::parent(below))
    });
    let misses = above
        .take_while(|above| !["/", "."].contains(above))
        .map_while(|above| Some((above.to_owned(), target.list(above).err()?)));
    misses
        .last()
        .filter(|(_, miss)| *miss != Miss::Absent && !miss.hides_content())
}

fn resembles(name: &str, right: &str) -> bool {
    strsim::damerau_levenshtein(name.to_lowercase().trim(), &right.to_lowercase()) <= 2
}

struct Survey<'t> {
    target: &'t Target,
    loader: &'t Identity,
    files: Vec<IcdFile>,
    /// Real paths, so that a link to a directory does not show its files twice.
    visited: Vec<String>,
}

fn lacks_mode(target: &Target, path: &str, bits: u32) -> Option<String> {
    if target
        .resolve(path)
        .is_ok_and(|entry| entry.meta.mode & bits != bits)
    {
        Some(path.to_owned())
    } else {
        None
    }
}

impl Survey<'_> {
    fn add_file(&mut self, file: &str, location: IcdLocation) {
        let target = self.target;
        if self.files.len() > MAX_FILES || self.files.iter().any(|known| known.path == file) {
            return;
        }
        let mut start = Vec::new();
        let is_link = target.link(file).is_some();
        let read = target.stream(file).and_then(|stream| {
            let read = stream
                .take(MAX_CONTENT_BYTES as u64)
                .read_to_end(&mut start);
            read.map_err(|error| Miss::Unchecked {
                reason: error.to_string(),
            })
        });
        let is_other_text =
            !start.trim_ascii().is_empty() && memchr::memmem::find(&start, b".so").is_none();
        let content = match (read, target.resolve(file)) {
            (Err(miss), _) | (_, Err(miss)) => Content::Unusable(miss),
            (_, Ok(entry)) if crate::elf::has_magic(&start) => Content::Library(entry.real),
            _ => {
                if is_link && is_other_text {
                    Content::Withheld
                } else {
                    Content::Text(text::from_bytes(&start))
                }
            }
        };

        let directory = path::parent(file);
        let private_at = lacks_mode(target, path::parent(directory), 0o001)
            .or_else(|| lacks_mode(target, directory, 0o005))
            .or_else(|| lacks_mode(target, file, 0o004));
        let root_owned = target.is_root_owned(file);
        let found = IcdFile {
            path: file.to_owned(),
            location,
            content,
            private_at,
            is_link,
            root_owned,
        };
        // A stray file counts only if it names a library; nothing else of it is kept.
        let names_library = found
            .names()
            .first()
            .is_some_and(|name| name.contains(".so") && name.len() < 256);
        if location == IcdLocation::Read || names_library {
            self.files.push(found);
        }
    }

    fn add_directory(&mut self, directory: &str, location: IcdLocation, descend: bool) {
        let Some(real) = self
            .target
            .real(directory)
            .filter(|real| !self.visited.contains(real))
        else {
            return;
        };
        self.visited.push(real);
        let shortest = usize::from(self.loader.kind == LoaderKind::OclIcd);
        for (name, kind) in self
            .target
            .list(directory)
            .unwrap_or_default()
            .into_iter()
            .take(MAX_FILES + 1)
        {
            let entry = path::join(directory, &name);
            if name
                .strip_suffix(".icd")
                .is_some_and(|stem| stem.len() >= shortest)
            {
                self.add_file(&entry, location);
            } else if name.starts_with(path::SAVED_PREFIX) {
                continue;
            } else if kind == Kind::File || kind == Kind::Link && !self.target.is_directory(&entry)
            {
                if location == IcdLocation::Read || location == IcdLocation::MisspeltDirectory {
                    self.add_file(&entry, IcdLocation::Misnamed);
                }
            } else if descend {
                self.add_directory(
                    &entry,
                    if self.loader.descends {
                        location
                    } else {
                        IcdLocation::Misplaced
                    },
                    false,
                );
            }
        }
    }

    /// Looks beside the right directory, and beside its parent, for names that are nearly right.
    fn add_near_misses(&mut self, right: &str) {
        let parent = path::parent(right);
        let above = path::parent(parent);
        for name in self
            .target
            .names(above)
            .iter()
            .filter(|name| resembles(name, path::name(parent)))
        {
            let parent = path::join(above, name);
            for name in self
                .target
                .names(&parent)
                .iter()
                .filter(|name| resembles(name, path::name(right)))
            {
                self.add_directory(
                    &path::join(&parent, name),
                    IcdLocation::MisspeltDirectory,
                    false,
                );
            }
            self.add_directory(&parent, IcdLocation::Misplaced, true);
        }
    }
}

impl Registry {
    /// `others` are the libraries that the loader hides. Other programs get those.
    pub fn gather(target: &Target, rules: &Rules, loader: &Identity, others: &[Identity]) -> Self {
        let (source, chosen_by) = choose_source(target, loader);
        let mut survey = Survey {
            target,
            loader,
            files: Vec::new(),
            visited: Vec::new(),
        };
        let mut miss = None;
        let mut obstacle = None;
        let mut entries = 0;
        match &source {
            Source::Directory(directory) => {
                match target.list(directory) {
                    Ok(all) => entries = all.len(),
                    Err(why) => {
                        miss = Some(why);
                        obstacle = obstacle_above(target, directory);
                    }
                }
                survey.add_directory(directory, IcdLocation::Read, true);
            }
            Source::File(file) => survey.add_file(file, IcdLocation::Read),
            Source::Library(_) | Source::Nothing => {}
        }
        if loader.home_variable.is_some() && chosen_by.is_none() {
            let beside = target.glob(&path::join(path::parent(&loader.real_path), "*.icd"));
            for file in &beside {
                survey.add_file(file, IcdLocation::Read);
            }
        }
        let has_too_many_files = entries > MAX_FILES;
        survey.add_directory(loader.directory(), IcdLocation::Hidden, false);
        let values = loader::VARIABLES
            .iter()
            .filter_map(|name| target.variable(name));
        for named in values.flat_map(|value| value.split(':')).take(MAX_FILES) {
            if named.ends_with(".icd") {
                survey.add_file(
                    &path::join(&target.working_directory, named),
                    IcdLocation::NamedByVariable,
                );
            } else if named.starts_with('/') {
                survey.add_directory(named, IcdLocation::NamedByVariable, false);
            }
        }
        let of_distributions = rules
            .distributions
            .iter()
            .filter_map(|known| known.vendor_directory.as_deref());
        let of_others = others
            .iter()
            .filter(|other| other.kind.is_loader())
            .map(Identity::directory);
        for directory in [STANDARD_DIRECTORY]
            .into_iter()
            .chain(of_distributions)
            .chain(of_others)
        {
            survey.add_directory(directory, IcdLocation::StandardDirectory, false);
        }
        survey.add_near_misses(loader.directory());
        for directory in OTHER_DIRECTORIES
            .iter()
            .flat_map(|pattern| target.glob(pattern))
        {
            if !has_own_reader(target, rules, &directory) {
                survey.add_directory(&directory, IcdLocation::Misplaced, false);
            }
        }
        let chosen_by = chosen_by.map(str::to_owned);
        let default_miss = target.list(loader.directory()).err();
        Self {
            source,
            chosen_by,
            miss,
            default_miss,
            obstacle,
            files: survey.files,
            has_too_many_files,
        }
    }
}
