//! Adds to a driver the parts that it was seen to ask for, and those that its strings name.

use std::collections::BTreeMap;

use super::{parts, strings};
use crate::facts::discovered::{Basis, Discovery, LIBRARY, PROGRAM, as_rule};
use crate::facts::driver::Driver;
use crate::facts::loader::LINK_NAME;
use crate::facts::parts::Part;
use crate::linker::{Binding, Closure, Linker, Process, SymbolCheck};
use crate::packages::Packages;
use crate::target::Target;
use crate::trace::{self, Refused, Wanted};
use crate::{path, text};

const MAX_NAMED: usize = 32;
/// Parts of the names of kernel compilers, which no driver can do without.
const COMPILER_WORDS: [&str; 8] = [
    "compil", "llvm", "clang", "clc", "jit", "nvvm", "igc", "spirv",
];

/// What watching a driver has shown.
#[derive(Clone)]
pub struct DiscoveredPart {
    /// Its key.
    pub driver: String,
    pub discovered: Discovery,
    /// The libraries that it was opening, one of which may not load.
    pub loading: Vec<String>,
    pub refused: Option<Refused>,
}

fn library_part(closure: Closure) -> Part {
    let path = closure.path().map(str::to_owned);
    let sought = if path.is_some() {
        Vec::new()
    } else {
        Vec::from_iter(closure.root().map(|root| root.name.clone()))
    };
    Part {
        name: LIBRARY.to_owned(),
        path,
        sought,
        closure: Some(closure),
        is_mentioned: true,
        ..Part::default()
    }
}

/// The package's name for a file that was refused, and that the package has lost.
pub fn lost_file(target: &Target, packages: &Packages, refused: &Refused) -> Option<String> {
    let is_placed = refused.path.starts_with('/') && !refused.is_search;
    let pattern = if is_placed {
        &target.in_real_directory(&refused.path)
    } else {
        refused.name()
    };
    packages.owner_of_lost(pattern).map(|owner| owner.file)
}

fn start_helper(linker: &Linker, program: &str) -> Option<Closure> {
    Process::new(linker, &BTreeMap::new())
        .start(program, SymbolCheck::None)
        .ok()
}

/// The part that a driver was refused, as the files show it.
fn refused_part(
    linker: &Linker,
    process: &Process,
    packages: &Packages,
    driver: &Driver,
    refused: &Refused,
) -> Part {
    let target = linker.target;

    if let Some(closure) = refused
        .helper
        .as_ref()
        .and_then(|program| start_helper(linker, program))
        .filter(|closure| !closure.loads())
    {
        return Part {
            name: PROGRAM.to_owned(),
            ..library_part(closure)
        };
    } else if refused.wanted() == Wanted::Program
        && target
            .resolve(&refused.path)
            .is_ok_and(|entry| entry.meta.mode & 0o111 == 0)
    {
        let sought = vec![refused.path.clone()];
        return Part {
            name: PROGRAM.to_owned(),
            sought,
            is_mentioned: true,
            is_not_executable: true,
            ..Part::default()
        };
    }
    let rule = as_rule(refused, lost_file(target, packages, refused).as_deref());
    if rule
        .files
        .first()
        .is_some_and(|file| !file.starts_with('/') || refused.is_search && *file == refused.path)
    {
        // It was sought in many places, so only its name is known.
        return Part {
            name: rule.name,
            sought: vec![refused.name().to_owned()],
            is_mentioned: true,
            ..Part::default()
        };
    }
    parts::find(target, process, driver, &rule)
}

fn is_lacked_by(driver: &Driver, name: &str) -> bool {
    let mut lacking = driver
        .closures()
        .flat_map(|closure| closure.missing().map(|(_, library)| &library.name));
    lacking.any(|known| path::name(known) == name)
}

pub fn apply(
    linker: &Linker,
    process: &Process,
    packages: &Packages,
    driver: &mut Driver,
    discovered_part: &DiscoveredPart,
) {
    let load =
        |name: &String| process.dlopen(name, driver.file(), Binding::Lazy, SymbolCheck::None);

    let broken = discovered_part.loading.iter().map(load).find(|closure| {
        closure
            .missing()
            .any(|(_, library)| !is_lacked_by(driver, path::name(&library.name)))
    });
    let part = match (broken, &discovered_part.refused) {
        (Some(closure), _) => library_part(closure),
        (None, Some(refused)) if refused.wanted() == Wanted::Node => {
            return driver.nodes.push(refused.path.clone());
        }
        (None, Some(refused)) if !is_lacked_by(driver, refused.name()) => {
            refused_part(linker, process, packages, driver, refused)
        }
        _ => return,
    };
    driver.parts.push(Part {
        discovered: Some(discovered_part.discovered),
        ..part
    });
}

fn is_library_name(string: &str) -> bool {
    let is_plain = string
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "+-._/".contains(c));
    is_plain
        && trace::is_library(string)
        && path::name(string).starts_with("lib")
        && string.find('/').unwrap_or(0) == 0
}

/// The libraries that the strings of a driver and of its parts name, grouped by stem, since a
/// driver tries several versions.
fn named_libraries(linker: &Linker, driver: &Driver) -> BTreeMap<String, Vec<String>> {
    let stem = |name: &str| path::soname_parts(path::name(name)).map(|(stem, _)| stem.to_owned());
    let loaded = driver
        .closures()
        .flat_map(|closure| &closure.libraries)
        .map(|library| &library.name);
    let known: Vec<String> = loaded
        .chain(&driver.real_path)
        .filter_map(|name| stem(name))
        .chain(stem(LINK_NAME))
        .collect();

    let mut groups = BTreeMap::<String, Vec<String>>::new();
    for file in driver.closures().filter_map(Closure::path) {
        // Nothing is concluded from a name that is not found, so a file that an image did not keep
        // whole is no gap.
        let strings = linker
            .target
            .ignoring_unread(|| strings::containing(linker.target, file, ".so"))
            .unwrap_or_default();
        for name in strings.into_iter().filter(|string| is_library_name(string)) {
            if let Some(stem) = stem(&name).filter(|stem| !known.contains(stem)) {
                groups.entry(stem).or_default().push(name);
            }
        }
    }
    groups
}

fn is_vouched(packages: &Packages, file: &str, closure: &Closure) -> bool {
    closure
        .root()
        .is_some_and(|root| packages.needs(file, path::name(&root.name)))
}

fn is_there(closure: &Closure) -> bool {
    closure
        .root()
        .is_some_and(|root| root.path.is_some() || root.rejected().is_some())
}

/// For a driver that cannot be run. Most of the libraries that it names are optional, so one counts
/// only if it is there and broken, if a package vouches for it, or if it looks like the compiler of
/// a driver that has no rule.
pub fn from_strings(
    linker: &Linker,
    process: &Process,
    packages: &Packages,
    driver: &mut Driver,
    has_rule: bool,
) {
    let Some(file) = driver.file().map(str::to_owned) else {
        return;
    };
    let family: String = path::name(&file)
        .to_lowercase()
        .chars()
        .take("libacme".len())
        .collect();
    for (stem, names) in named_libraries(linker, driver).into_iter().take(MAX_NAMED) {
        let load =
            |name: &String| process.dlopen(name, Some(&file), Binding::Lazy, SymbolCheck::None);
        let closures: Vec<Closure> = text::unique(&names).into_iter().map(load).collect();
        if closures.iter().any(|closure| {
            closure.loads()
                || closure
                    .libraries
                    .iter()
                    .any(|library| library.is_unchecked())
        }) {
            continue;
        }

        let is_compiler = COMPILER_WORDS
            .iter()
            .any(|word| stem.to_lowercase().contains(word));
        let is_vendors = is_compiler || stem.to_lowercase().starts_with(&family);
        let (closure, basis) = match (
            closures.iter().find(|closure| is_there(closure)),
            closures
                .iter()
                .find(|closure| is_vouched(packages, &file, closure)),
        ) {
            (_, Some(vouched)) => (vouched, Basis::Shipped),
            (Some(broken), _) if is_vendors => (broken, Basis::Shipped),
            (None, _) if is_compiler && !has_rule => (&closures[0], Basis::Named),
            _ => {
                driver.absent_libraries.extend(names.into_iter().take(1));
                continue;
            }
        };
        driver.parts.push(Part {
            discovered: Some(Discovery {
                basis,
                is_for_devices: false,
            }),
            ..library_part(closure.clone())
        });
    }
}
