//! Looks for the run-time parts that the rules list for a driver.

use super::strings;
use crate::facts::driver::Driver;
use crate::facts::hardware;
use crate::facts::parts::{Part, beside};
use crate::linker::{Binding, Closure, Library, Linker, Process, SymbolCheck};
use crate::rules::{PartRule, Stack};
use crate::target::{Entry, Target};
use crate::tree::{Kind, Miss};
use crate::{path, text};

/// Fills in what the driver's stack says to look for. `process` has the driver loaded.
pub fn follow_up(linker: &Linker, process: &mut Process, stack: &Stack, driver: &mut Driver) {
    let target = linker.target;
    let Some(real) = driver.real_path.clone() else {
        return;
    };
    for rule in &stack.parts {
        let mut part = Part::default();
        let is_sure = target
            .if_all_read(|| part = find(target, process, driver, rule))
            .is_some();
        part.is_unknown = part.path.is_none() && !is_sure;
        // A later plug-in may need this one, and finds it only because it is loaded by then.
        if let Some(file) = part
            .closure
            .as_ref()
            .filter(|closure| closure.loads())
            .and_then(Closure::path)
        {
            process.link(file, SymbolCheck::None);
        }
        driver.parts.push(part);
    }
    driver.named_nodes = named_nodes(target, stack, driver);
    driver.cache = super::cache::examine(target, stack);
    let files: Vec<&str> = driver
        .closure
        .libraries
        .iter()
        .filter_map(Library::file)
        .collect();
    let version = stack.version.as_ref().and_then(|rule| {
        let carrier = match &rule.library {
            Some(pattern) => files
                .iter()
                .find(|file| text::glob_matches(pattern, path::name(file)))?,
            None => real.as_str(),
        };
        match &rule.library_marker {
            Some(marker) => strings::containing(target, carrier, marker)
                .ok()?
                .iter()
                .find_map(|line| hardware::version_in(line.split_once(marker)?.1)),
            None => hardware::version_in(
                path::soname_parts(path::name(&target.resolve(carrier).ok()?.real))?.1,
            ),
        }
    });
    let of_stack = files.iter().filter(|file| {
        stack.names_library(path::name(file)) || stack.is_linked_by(path::name(file))
    });
    let variant_names = of_stack.flat_map(|file| {
        stack
            .variant_pattern
            .iter()
            .flat_map(|pattern| other_names(target, file, pattern))
    });
    driver.variant_names = text::unique(variant_names);
    driver.version = version;
}

fn named_nodes(target: &Target, stack: &Stack, driver: &Driver) -> Vec<String> {
    let parts = driver.parts.iter().filter_map(|part| part.closure.as_ref());
    let roots = parts.chain([&driver.closure]).filter_map(Closure::root);
    let libraries = driver.closure.libraries.iter();
    let vendors = libraries.filter(|library| stack.is_linked_by(&library.name));
    let files = Vec::from_iter(roots.chain(vendors).filter_map(Library::file));
    let rules = stack.nodes.iter().filter(|rule| rule.if_named);
    let mut named = Vec::from_iter(rules.flat_map(|rule| &rule.paths).map(ToString::to_string));
    named.retain(|node| {
        let holds = |file: &&str| strings::containing(target, file, node);
        files.iter().flat_map(holds).any(|found| !found.is_empty())
    });
    named
}

/// A linker puts the build id and the tables' places here, so copies alone share it.
fn first_page(target: &Target, entry: &Entry) -> Option<Vec<u8>> {
    let mut page = vec![0; 4096];
    target.open(entry).ok()?.fill_at(&mut page, 0).ok()?;
    Some(page)
}

fn is_same_build(target: &Target, one: &Entry, other: &Entry) -> bool {
    let [ours, theirs] = [one, other].map(|entry| move || first_page(target, entry));
    one.meta.id == other.meta.id
        || one.meta.size == other.meta.size && ours().is_some_and(|page| Some(page) == theirs())
}

/// The names matching `pattern` that lead to the same file or a copy, in its own directory.
fn other_names(target: &Target, file: &str, pattern: &str) -> Vec<String> {
    let Ok(entry) = target.resolve(file) else {
        return Vec::new();
    };
    let siblings = target.glob(&path::join(path::parent(&entry.real), pattern));
    let same = siblings.iter().filter(|sibling| {
        target
            .resolve(sibling)
            .is_ok_and(|other| is_same_build(target, &entry, &other))
    });
    same.map(|sibling| path::name(sibling).to_owned()).collect()
}

/// One `chmod -R` shuts a user out of many files, and the driver stops at the first.
fn also_denied(target: &Target, file: &str) -> Vec<String> {
    const MAX_FILES: usize = 100;
    let Some((_, ending)) = path::name(file).rsplit_once('.') else {
        return Vec::new();
    };
    let siblings = target
        .glob(&path::join(path::parent(file), &format!("*.{ending}")))
        .into_iter();
    let is_denied =
        |other: &String| other != file && matches!(target.stream(other), Err(Miss::Denied { .. }));
    siblings
        .filter(|other| is_denied(other) && target.is_root_owned(other))
        .take(MAX_FILES)
        .collect()
}

/// A build for another prefix holds the full path of its own copy, or of that copy's directory.
fn copy_at(target: &Target, rule: &PartRule, mention: &str) -> Option<String> {
    let (directory, _) = mention.strip_prefix('/')?.rsplit_once('/')?;
    let names = rule.files.iter().map(|pattern| path::name(pattern));
    let mut copies = names.flat_map(|name| target.glob(&format!("/{directory}/{name}")));
    copies.next()
}

fn is_readable(target: &Target, file: &str) -> bool {
    target.exists(file) && !matches!(target.stream(file), Err(Miss::Denied { .. }))
}

fn is_there(closure: &Closure) -> bool {
    closure
        .root()
        .is_some_and(|root| root.file().is_some() || root.rejected().is_some())
}

pub(super) fn find(target: &Target, process: &Process, driver: &Driver, rule: &PartRule) -> Part {
    let real = driver.real_path.as_deref().unwrap_or("");
    let load = |name: &str| process.dlopen(name, driver.file(), Binding::Lazy, SymbolCheck::None);
    let mut part = Part {
        name: rule.name.clone(),
        ..Part::default()
    };
    let closures: Vec<Closure> = rule.libraries.iter().map(|name| load(name)).collect();

    let found = closures.iter().find(|closure| closure.path().is_some());
    part.closure = found
        .or(closures.iter().find(|closure| is_there(closure)))
        .or(closures.first())
        .cloned();
    part.path = part
        .closure
        .as_ref()
        .and_then(Closure::path)
        .map(str::to_owned);
    part.sought.clone_from(&rule.libraries);

    for pattern in rule
        .files
        .iter()
        .map(|pattern| beside(path::parent(real), pattern))
    {
        part.path = part.path.or_else(|| {
            target
                .glob(&pattern)
                .into_iter()
                .find(|file| is_readable(target, file))
        });
        if part.path.is_none() && part.denied_at.is_none() {
            part.denied_at = target.denied_at(&pattern);
        }
        part.sought.push(pattern);
    }
    // The compiler inside a driver also looks in the usual directories, whatever PATH says.
    let directories = target
        .variable("PATH")
        .unwrap_or("")
        .split(':')
        .chain(["/usr/bin", "/bin"]);
    let programs = directories
        .flat_map(|directory| rule.programs.iter().map(|name| path::join(directory, name)));
    let files = programs.filter_map(|file| Some((target.resolve(&file).ok()?.meta, file)));
    let (runnable, others): (Vec<_>, Vec<_>) = files
        .filter(|(meta, _)| meta.kind == Kind::File)
        .partition(|(meta, _)| meta.mode & 0o111 != 0);
    part.path = part
        .path
        .or(runnable.into_iter().next().map(|(_, file)| file));
    if part.path.is_none()
        && let Some((_, file)) = others.into_iter().next()
    {
        part.is_not_executable = true;
        part.sought = vec![file];
    } else {
        part.sought.extend(
            rule.programs
                .iter()
                .take(1)
                .map(|name| path::join("/usr/bin", name)),
        );
    }
    if part.path.is_none() {
        // The part may be opened by an earlier one.
        let files = || {
            [real].into_iter().chain(
                driver
                    .parts
                    .iter()
                    .filter_map(|part| part.closure.as_ref()?.root()?.file()),
            )
        };
        let containing = |text| {
            files()
                .flat_map(|file| strings::containing(target, file, text))
                .find(|found| !found.is_empty())
        };
        let mentions = rule
            .mentioned_as
            .as_deref()
            .map(|text| containing(text).unwrap_or_default());

        if !part.is_not_executable {
            part.path = mentions
                .iter()
                .flatten()
                .find_map(|mention| copy_at(target, rule, mention));
        }
        // Another release of the driver opens the library under another number.
        let sonames = mentions
            .iter()
            .flatten()
            .filter(|mention| !rule.libraries.is_empty() && path::soname_parts(mention).is_some());
        if let Some(own) = sonames
            .map(|name| load(name))
            .find(|own| own.path().is_some())
        {
            part.path = own.path().map(str::to_owned);
            part.closure = Some(own);
        }
        part.is_mentioned = mentions.is_none_or(|mentions| !mentions.is_empty());
    }
    if let Some(path) = &part.path {
        part.sought.clear();
        part.denied_at = None;
        if part.closure.is_none() && path.ends_with(".so") {
            part.closure = Some(load(path));
        }
    }
    part.also_denied = part
        .denied_at
        .as_ref()
        .map(|file| also_denied(target, file))
        .unwrap_or_default();
    part
}
