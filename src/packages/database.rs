//! The installed packages, in terms that every package manager shares.
//!
//! A manager's own files are read by its [`Format`]. Another manager is one more of those.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, BufReader, Read};

use super::apk::Apk;
use super::dpkg::Dpkg;
use crate::target::Target;
use crate::{path, text};

/// A full desktop's status file is under 10 MiB.
const MAX_DATABASE_BYTES: u64 = 128 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
pub const MAX_ENTRIES: usize = 200_000;

pub trait Format {
    /// Parts of the paths that it reads, for an image to keep.
    fn paths(&self) -> &'static [&'static str];

    fn read_packages(&self, target: &Target, into: &mut Database);

    /// Visits each installed package's name with each of its files.
    fn each_file(&self, target: &Target, installed: &Database, visit: &mut dyn FnMut(&str, &str));
}

pub const FORMATS: [&dyn Format; 2] = [&Dpkg, &Apk];

/// Pairs of a package and one of its files.
pub type Files = Vec<(String, String)>;

#[derive(Default)]
pub struct Package {
    pub version: String,
    /// Each dependency is a list of alternatives.
    pub depends: Vec<Vec<String>>,
    /// The dependencies that must have some version or a later one, with that version.
    pub minimums: Vec<(String, String)>,
    pub provides: Vec<String>,
    /// The names that cannot be installed beside it.
    pub rivals: Vec<String>,
    pub is_unfinished: bool,
}

/// The packages of one architecture, and those for all.
#[derive(Default)]
pub struct Database {
    pub architecture: &'static str,
    /// The package manager's own architecture.
    pub native: Option<String>,
    pub packages: BTreeMap<String, Package>,
    /// Every name that satisfies a dependency, virtual ones too.
    pub provided: HashSet<String>,
    pub was_interrupted: bool,
}

/// Calls `visit` for each line, within fixed bounds.
pub fn each_line(source: impl Read, mut visit: impl FnMut(&str)) {
    let mut source = BufReader::with_capacity(64 << 10, source.take(MAX_DATABASE_BYTES));
    let mut line = Vec::new();
    while source
        .by_ref()
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .is_ok_and(|length| length > 0 && line[0] != 0)
    {
        match std::str::from_utf8(line.trim_ascii_end()) {
            Ok(line) => visit(line),
            Err(_) => visit(&text::from_bytes(line.trim_ascii_end())),
        }
        line.clear();
    }
}

pub fn each_line_of(target: &Target, file: &str, visit: impl FnMut(&str)) {
    if let Some(stream) = target.needed(file, target.stream(file)) {
        each_line(stream, visit);
    }
}

fn names_package(rivals: &[String], name: &str, package: &Package) -> bool {
    rivals
        .iter()
        .any(|rival| rival == name || package.provides.contains(rival))
}

impl Database {
    pub fn read(target: &Target, architecture: &'static str) -> Self {
        let mut database = Self {
            architecture,
            ..Self::default()
        };
        for format in &FORMATS {
            format.read_packages(target, &mut database);
        }
        database
    }

    pub fn is_installed(&self, name: &str) -> bool {
        self.packages.contains_key(name)
    }

    pub fn versions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.packages
            .iter()
            .map(|(name, package)| (name.as_str(), package.version.as_str()))
    }

    /// The first alternative of each dependency that nothing installed satisfies.
    pub fn unmet(&self, name: &str) -> Vec<String> {
        let depends = self
            .packages
            .get(name)
            .into_iter()
            .flat_map(|package| &package.depends);
        let unmet =
            depends.filter(|choices| !choices.iter().any(|choice| self.provided.contains(choice)));
        // A range of versions is two entries.
        text::unique(unmet.filter_map(|choices| choices.first().cloned()))
    }

    /// The installed packages that would have to go for this one.
    pub fn conflicts(&self, name: &str, new: &Package) -> Vec<String> {
        let others = self.packages.iter().filter(|(other, _)| *other != name);
        let rivals = others.filter(|(other, old)| {
            names_package(&new.rivals, other, old) || names_package(&old.rivals, name, new)
        });
        rivals.map(|(other, _)| other.clone()).collect()
    }

    /// Everything that a package depends on, at any depth.
    pub fn dependencies_of<'d>(&'d self, name: &'d str) -> HashSet<&'d str> {
        let mut found = HashSet::new();
        let mut pending = vec![name];
        while let Some(next) = pending.pop() {
            let depends = self
                .packages
                .get(next)
                .into_iter()
                .flat_map(|package| package.depends.iter().flatten());
            pending.extend(
                depends
                    .map(String::as_str)
                    .filter(|dependency| *dependency != name && found.insert(*dependency)),
            );
        }
        found
    }

    pub fn files(&self, target: &Target, is_wanted: &dyn Fn(&str) -> bool) -> Files {
        let mut files = Files::new();
        let mut keep = |package: &str, file: &str| {
            if files.len() < MAX_ENTRIES && is_wanted(path::name(file)) {
                files.push((package.to_owned(), file.to_owned()));
            }
        };
        for format in &FORMATS {
            format.each_file(target, self, &mut keep);
        }
        files
    }
}
