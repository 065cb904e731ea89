//! Installed packages and their files: dpkg's database, or apk's.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, BufReader, Read};

use crate::target::Target;
use crate::{path, text};

const DPKG: &str = "/var/lib/dpkg";
const APK: &str = "/lib/apk/db/installed";
/// A full desktop's status file is under 10 MiB.
const MAX_DATABASE_BYTES: u64 = 128 << 20;
const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_ENTRIES: usize = 200_000;

/// Pairs of a package and one of its files.
pub type Files = Vec<(String, String)>;

#[derive(Default)]
struct Package {
    version: String,
    /// Each dependency is a list of alternatives.
    depends: Vec<Vec<String>>,
}

/// The packages of one architecture, and those for all.
#[derive(Default)]
pub struct Database {
    architecture: &'static str,
    /// dpkg's own architecture.
    pub native: Option<String>,
    packages: BTreeMap<String, Package>,
    /// Every name that satisfies a dependency, virtual ones too.
    provided: HashSet<String>,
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

fn each_line_of(target: &Target, file: &str, visit: impl FnMut(&str)) {
    if let Ok(stream) = target.stream(file) {
        each_line(stream, visit);
    }
}

/// `libc6 (>= 2.34), a | b:any` as lists of bare names.
fn relations(field: &str) -> Vec<Vec<String>> {
    let name = |alternative: &str| alternative.trim().split([' ', '(', ':']).next().unwrap_or("").to_owned();
    field
        .split(',')
        .filter(|relation| !relation.trim().is_empty())
        .map(|relation| relation.split('|').map(name).collect())
        .collect()
}

impl Database {
    pub fn read(target: &Target, architecture: &'static str) -> Self {
        const KEYS: [&str; 8] =
            ["Package", "Status", "Architecture", "Multi-Arch", "Version", "Depends", "Pre-Depends", "Provides"];
        let mut database = Self { architecture, ..Self::default() };
        let mut stanza: BTreeMap<&str, String> = BTreeMap::new();
        each_line_of(target, &path::join(DPKG, "status"), |line| match line.split_once(": ") {
            Some((key, value)) => {
                stanza.extend(KEYS.iter().find(|known| **known == key).map(|key| (*key, value.to_owned())))
            }
            None if line.is_empty() => database.add(&std::mem::take(&mut stanza)),
            None => {}
        });
        database.add(&stanza);
        let mut current = String::new();
        each_line_of(target, APK, |line| match line.split_once(':') {
            Some(("P", name)) => current = name.to_owned(),
            Some(("V", version)) if database.packages.len() < MAX_ENTRIES => {
                database.packages.insert(current.clone(), Package { version: version.to_owned(), depends: Vec::new() });
            }
            _ => {}
        });
        database
    }

    fn add(&mut self, stanza: &BTreeMap<&str, String>) {
        let field = |key: &str| stanza.get(key).map_or("", String::as_str);
        let is_gone = ["not-installed", "config-files"].iter().any(|state| field("Status").ends_with(state));
        if field("Package").is_empty() || is_gone || self.provided.len() > MAX_ENTRIES {
            return;
        }
        if field("Package") == "dpkg" {
            self.native = Some(field("Architecture").to_owned());
        }
        let is_ours = ["", "all", self.architecture].contains(&field("Architecture"));
        if is_ours || ["foreign", "allowed"].contains(&field("Multi-Arch")) {
            self.provided
                .extend(relations(field("Provides")).into_iter().flatten().chain([field("Package").to_owned()]));
        }
        if is_ours {
            let depends = [relations(field("Pre-Depends")), relations(field("Depends"))].concat();
            self.packages
                .insert(field("Package").to_owned(), Package { version: field("Version").to_owned(), depends });
        }
    }

    pub fn is_installed(&self, name: &str) -> bool {
        self.packages.contains_key(name)
    }

    pub fn versions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.packages.iter().map(|(name, package)| (name.as_str(), package.version.as_str()))
    }

    /// The first alternative of each dependency that nothing installed satisfies.
    pub fn unmet(&self, name: &str) -> Vec<String> {
        let depends = self.packages.get(name).into_iter().flat_map(|package| &package.depends);
        depends
            .filter(|choices| !choices.iter().any(|choice| self.provided.contains(choice)))
            .filter_map(|choices| choices.first().cloned())
            .collect()
    }

    /// Everything that a package depends on, at any depth.
    pub fn dependencies_of<'d>(&'d self, name: &'d str) -> HashSet<&'d str> {
        let (mut found, mut pending) = (HashSet::new(), vec![name]);
        while let Some(next) = pending.pop() {
            let depends = self.packages.get(next).into_iter().flat_map(|package| package.depends.iter().flatten());
            pending.extend(
                depends.map(String::as_str).filter(|dependency| *dependency != name && found.insert(*dependency)),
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
        for list in target.names(&path::join(DPKG, "info")) {
            let Some(name) = list.strip_suffix(".list") else { continue };
            let (package, architecture) = name.split_once(':').unwrap_or((name, self.architecture));
            if architecture == self.architecture && self.is_installed(package) {
                each_line_of(target, &format!("{DPKG}/info/{list}"), |file| keep(package, file));
            }
        }
        let (mut package, mut directory) = (String::new(), String::new());
        each_line_of(target, APK, |line| match line.split_once(':') {
            Some(("P", name)) => package = name.to_owned(),
            Some(("F", name)) => directory = name.to_owned(),
            Some(("R", name)) => keep(&package, &format!("/{directory}/{name}")),
            _ => {}
        });
        files
    }
}
