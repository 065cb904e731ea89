//! What a driver needs beyond `DT_NEEDED`: libraries opened at run time, data, programs and a cache. `ldd` shows none
//! of these, so the rules say what to look for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::driver::Driver;
use super::{hardware, strings};
use crate::examined::user::{SEARCH, WRITE};
use crate::examined::{Access, Target};
use crate::linker::{Binding, Closure, Library, Linker, Process, SymbolCheck};
use crate::rules::{PartRule, Stack};
use crate::tree::{Kind, Miss};
use crate::{path, text};

/// PoCL 3.1 writes over 1 MiB to build the smallest kernel. Below the first size a disk is surely too full,
/// and above the second surely not.
const FULL_BELOW: u128 = 512 << 10;
const ROOMY_ABOVE: u128 = 16 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Part {
    pub name: String,
    pub path: Option<String>,
    /// For a library: the search for it, and its dependencies.
    pub closure: Option<Closure>,
    /// The paths or patterns that were tried, if it is missing.
    pub sought: Vec<String>,
    /// It is missing, and the driver's binary shows that this build uses it.
    pub is_mentioned: bool,
    /// It is missing only to this user, who is refused here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied_at: Option<String>,
    /// It was not found, but a read on the way could not be made.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CacheFault {
    CannotCreate,
    NotWritable,
    Noexec,
    Full,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cache {
    pub directory: String,
    pub fault: Option<CacheFault>,
    /// The nearest directory that exists.
    pub existing: String,
    /// A directory in which a cache would work.
    pub alternative: Option<String>,
}

/// Fills in what the driver's stack says to look for. `process` has the driver loaded.
pub fn follow_up(linker: &Linker, mut process: Process, stack: &Stack, driver: &mut Driver) {
    let target = linker.target;
    let Some(real) = driver.real_path.clone() else { return };
    for rule in &stack.parts {
        let mut part = Part::default();
        let is_sure = target.surely(|| part = find_part(target, &process, driver, &real, rule)).is_some();
        part.is_unknown = part.path.is_none() && !is_sure;
        // A later plug-in may need this one, and finds it only because it is loaded by then.
        if let Some(file) = part.closure.as_ref().filter(|closure| closure.loads()).and_then(Closure::path) {
            process.link(file, SymbolCheck::None);
        }
        driver.parts.push(part);
    }
    driver.cache = examine_cache(target, stack);
    let files: Vec<&str> = driver.closure.libraries.iter().filter_map(Library::file).collect();
    let version = stack.version.as_ref().and_then(|rule| {
        let carrier = match &rule.library {
            Some(pattern) => files.iter().find(|file| text::glob_matches(pattern, path::name(file)))?,
            None => real.as_str(),
        };
        match &rule.library_marker {
            Some(marker) => strings::containing(target, carrier, marker)
                .ok()?
                .iter()
                .find_map(|line| hardware::version_in(line.split_once(marker)?.1)),
            None => hardware::version_in(path::soname_parts(path::name(&target.resolve(carrier).ok()?.real))?.1),
        }
    });
    let of_stack =
        files.iter().filter(|file| stack.names_library(path::name(file)) || stack.is_linked_by(path::name(file)));
    let variant_names =
        of_stack.flat_map(|file| stack.variant_pattern.iter().flat_map(|pattern| other_names(target, file, pattern)));
    (driver.variant_names, driver.version) = (text::unique(variant_names), version);
}

/// The names matching `pattern` that lead to the same file, in its own directory.
fn other_names(target: &Target, file: &str, pattern: &str) -> Vec<String> {
    let Ok(entry) = target.resolve(file) else { return Vec::new() };
    let siblings = target.glob(&path::join(path::parent(&entry.real), pattern));
    let same =
        siblings.iter().filter(|sibling| target.resolve(sibling).is_ok_and(|other| other.meta.id == entry.meta.id));
    same.map(|sibling| path::name(sibling).to_owned()).collect()
}

fn find_part(target: &Target, process: &Process, driver: &Driver, real: &str, rule: &PartRule) -> Part {
    let load = |name: &str| process.dlopen(name, driver.file(), Binding::Lazy, SymbolCheck::None);
    let mut part = Part { name: rule.name.clone(), ..Part::default() };
    let closures: Vec<Closure> = rule.libraries.iter().map(|name| load(name)).collect();
    let is_there =
        |closure: &&Closure| closure.root().is_some_and(|root| root.file().is_some() || root.rejected().is_some());
    let found = closures.iter().find(|closure| closure.path().is_some());
    part.closure = found.or(closures.iter().find(is_there)).or(closures.first()).cloned();
    part.path = part.closure.as_ref().and_then(Closure::path).map(str::to_owned);
    part.sought.clone_from(&rule.libraries);
    let is_readable = |file: &String| target.exists(file) && !matches!(target.stream(file), Err(Miss::Denied { .. }));
    for pattern in rule.files.iter().map(|pattern| beside(path::parent(real), pattern)) {
        part.path = part.path.or_else(|| target.glob(&pattern).into_iter().find(is_readable));
        if part.path.is_none() && part.denied_at.is_none() {
            part.denied_at = target.denied_at(&pattern);
        }
        part.sought.push(pattern);
    }
    // The compiler inside a driver also looks in the usual directories, whatever PATH says.
    let directories = target.variable("PATH").unwrap_or("").split(':').chain(["/usr/bin", "/bin"]);
    let mut programs = directories.flat_map(|directory| rule.programs.iter().map(|name| path::join(directory, name)));
    let is_executable = |file: &String| {
        target.resolve(file).is_ok_and(|entry| entry.meta.kind == Kind::File && entry.meta.mode & 0o111 != 0)
    };
    part.path = part.path.or_else(|| programs.find(is_executable));
    part.sought.extend(rule.programs.iter().take(1).map(|name| path::join("/usr/bin", name)));
    if part.path.is_none() {
        let mentions =
            rule.mentioned_as.as_ref().map(|text| strings::containing(target, real, text).unwrap_or_default());
        // A build for another prefix holds the full path of its own copy.
        let is_file =
            |mention: &&String| rule.libraries.is_empty() && mention.starts_with('/') && target.exists(mention);
        part.path = mentions.iter().flatten().find(is_file).cloned();
        part.is_mentioned = mentions.is_none_or(|mentions| !mentions.is_empty());
    }
    if let Some(path) = &part.path {
        part.sought.clear();
        part.denied_at = None;
        if part.closure.is_none() && path.ends_with(".so") {
            part.closure = Some(load(path));
        }
    }
    part
}

/// Joins a pattern to a real directory, where `..` can be taken at its word.
fn beside(mut directory: &str, mut pattern: &str) -> String {
    while let Some(rest) = pattern.strip_prefix("../") {
        (directory, pattern) = (path::parent(directory), rest);
    }
    path::join(directory, pattern)
}

/// Why the target's user could not keep code in `directory`, and its nearest part that exists.
fn cache_fault(target: &Target, directory: &str) -> Option<(CacheFault, String)> {
    let mut existing = directory;
    let entry = loop {
        match target.resolve(existing) {
            Ok(entry) => break entry,
            Err(Miss::Unchecked { .. }) => return None,
            Err(_) if existing == "/" || existing == "." => return None,
            Err(_) => existing = path::parent(existing),
        }
    };
    let mount = target.mount_of(&entry.real);
    let may_write = match target.access(existing, WRITE | SEARCH) {
        Some(answer) => answer == Access::Granted,
        None => {
            target.user.as_ref()?.may(WRITE | SEARCH, &target.ownership(&entry.real, &entry.meta))
                && !mount.is_some_and(|mount| mount.read_only)
        }
    };
    let is_kernels = ["/proc", "/sys"].iter().any(|tree| path::is_within(&entry.real, tree));
    let fault = match may_write && entry.meta.kind == Kind::Directory && !is_kernels {
        false if existing == directory && entry.meta.kind == Kind::Directory => CacheFault::NotWritable,
        false => CacheFault::CannotCreate,
        true if mount.is_some_and(|mount| mount.noexec) => CacheFault::Noexec,
        true if target.room_in(existing).is_some_and(|room| room < FULL_BELOW) => CacheFault::Full,
        true => return None,
    };
    Some((fault, existing.to_owned()))
}

/// Existing directories in which the user can write and run code, those that are short of room last.
pub fn scratch_directories(target: &Target) -> Vec<String> {
    let candidates = target.variable("TMPDIR").into_iter().chain(["/tmp", "/var/tmp", "/dev/shm", "/data/local/tmp"]);
    let usable =
        candidates.filter(|directory| target.is_directory(directory) && cache_fault(target, directory).is_none());
    let mut directories: Vec<String> = usable.map(str::to_owned).collect();
    directories.sort_by_cached_key(|directory| target.room_in(directory).is_some_and(|room| room < ROOMY_ABOVE));
    directories
}

fn examine_cache(target: &Target, stack: &Stack) -> Option<Cache> {
    let expand = |place: &String| match place.strip_prefix('$') {
        Some(rest) => {
            let (name, below) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            Some(format!("{}{below}", target.variable(name).filter(|value| !value.is_empty())?.trim_end_matches('/')))
        }
        // A root's programs will have a home, which is unknown here.
        None => target.kind.has_environment().then(|| place.clone()),
    };
    target.user.as_ref()?;
    let directory = path::join(&target.working_directory, &stack.cache_directories.iter().find_map(expand)?);
    let (fault, existing) = cache_fault(target, &directory).unzip();
    let alternative = fault.and_then(|_| scratch_directories(target).into_iter().next());
    Some(Cache { directory, fault, existing: existing.unwrap_or_default(), alternative })
}
