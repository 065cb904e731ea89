//! Symbol versions and undefined symbols (glibc elf/dl-version.c, elf/dl-lookup.c). A library that
//! is found can still fail here, and `ldd` does not show all of it.

use goblin::elf::dynamic;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::model::Mapped;
use super::{Closure, Libc, Linker, Undefined, VersionFault, VersionProblem};
use crate::elf::{Defect, Export, Import, name_hash};
use crate::text;

/// Compilers such as libLLVM have 30,000 and more; drivers and their helpers have far fewer.
const LARGE_LIBRARY_SYMBOLS: u64 = 10_000;
const MAX_UNDEFINED: usize = 200;
const SIEVE_SLOTS: usize = 1 << 15;

/// The flag that `dlopen` is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Binding {
    Lazy,
    Now,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolCheck {
    None,
    /// Leaves out what very large dependencies import, which costs megabytes of reading.
    Usual,
    All,
}

/// The linker aborts only where it finds a symbol in the library that has no version table. An
/// empty shim has none.
fn binds_in(
    linker: &Linker,
    user: &Mapped,
    provider: &Mapped,
    versions: &[String],
) -> Result<bool, Defect> {
    let imports = linker
        .target
        .symbols(&user.path, &user.file.object)?
        .imports()?;
    let versioned = imports.iter().filter(|import| {
        import
            .version
            .as_ref()
            .is_some_and(|version| versions.contains(version))
    });
    let names: Vec<&str> = versioned.map(|import| import.name.as_str()).collect();
    Ok(!linker
        .target
        .symbols(&provider.path, &provider.file.object)?
        .defined_among(&names)?
        .is_empty())
}

fn linker_aborts(linker: &Linker, user: &Mapped, provider: &Mapped, versions: &[String]) -> bool {
    linker
        .facts
        .version
        .is_some_and(|version| version < (2, 41))
        && binds_in(linker, user, provider, versions).unwrap_or(true)
}

fn is_of_family(family: &str, version: &str) -> bool {
    version
        .strip_prefix(family)
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

pub fn version_problems<'m>(
    linker: &Linker,
    users: &[&Mapped],
    loaded: &dyn Fn(&str) -> Option<&'m Mapped>,
) -> Vec<VersionProblem> {
    let mut problems = Vec::new();
    // The other linkers do not require a version to exist.
    if linker.facts.libc != Libc::Glibc {
        return problems;
    }
    for user in users {
        for (name, needs) in &user.file.object.versions.needed {
            let Some(provider) = loaded(name) else {
                continue;
            };
            let offered = &provider.file.object;
            let lacking = needs
                .iter()
                .filter(|need| !need.weak && !offered.versions.meets(need));
            let mut versions: Vec<String> = lacking.map(|need| need.name.clone()).collect();
            versions.sort_by_key(|version| text::version_numbers(version));
            let Some(highest) = versions.last() else {
                continue;
            };
            let family = highest.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');

            let defined = offered
                .versions
                .defined
                .iter()
                .map(|known| known.name.clone());
            let newest = defined
                .filter(|version| is_of_family(family, version))
                .max_by_key(|version| text::version_numbers(version));

            let fault = match (
                offered.layout.tag(dynamic::DT_VERDEF),
                offered.layout.tag(dynamic::DT_VERSYM),
            ) {
                (Some(_), _) => VersionFault::Missing,
                (None, None) if linker_aborts(linker, user, provider, &versions) => {
                    VersionFault::NoVersionTable
                }
                (None, _) => VersionFault::Unversioned,
            };
            let user = user.path.clone();
            let provider = provider.path.clone();
            problems.push(VersionProblem {
                fault,
                user,
                provider,
                name: name.clone(),
                newest,
                versions,
            });
        }
    }
    problems
}

fn satisfies(libc: Libc, export: &Export, import: &Import) -> bool {
    export.name == import.name
        && match (&import.version, libc) {
            (_, Libc::Musl) => !export.hidden,
            // The oldest version, number 2, is the one that an unversioned reference was linked
            // with.
            (None, _) => !export.hidden || export.version_index <= 2,
            (Some(_), _) => {
                export.version == import.version || export.version.is_none() && !export.hidden
            }
        }
}

fn can_wait(libc: Libc, import: &Import) -> bool {
    if libc == Libc::Musl {
        import.is_indirect
    } else {
        import.deferrable
    }
}

/// Adds to `closure` each import of `users` that nothing in `scope` defines.
pub fn find_undefined(
    linker: &Linker,
    users: &[&Mapped],
    mut scope: Vec<&Mapped>,
    binding: Binding,
    check: SymbolCheck,
    closure: &mut Closure,
) {
    if check == SymbolCheck::None {
        return;
    }
    let target = linker.target;
    let libc = linker.facts.libc;
    let mut wanted: HashMap<u32, Vec<(usize, Import)>> = HashMap::new();
    for (position, user) in users.iter().enumerate() {
        let imports = target
            .symbols(&user.path, &user.file.object)
            .and_then(|mut symbols| {
                let is_left_out = check == SymbolCheck::Usual
                    && position > 0
                    && symbols.count() > LARGE_LIBRARY_SYMBOLS;
                if is_left_out {
                    Ok(Vec::new())
                } else {
                    symbols.possible_imports()
                }
            });
        match imports {
            Ok(imports) => {
                for import in imports {
                    wanted
                        .entry(name_hash(&import.name))
                        .or_default()
                        .push((position, import))
                }
            }
            Err(defect) => closure
                .unchecked
                .push(format!("symbols: {} {defect}", user.path)),
        }
    }
    // Nearly every export is unwanted, and this says so for less than a lookup in the map costs.
    let mut sieve = vec![false; SIEVE_SLOTS];
    let slot = |hash: u32| (hash >> 1) as usize % SIEVE_SLOTS;
    for hash in wanted.keys() {
        sieve[slot(*hash)] = true;
    }
    // Any definition will do, so the small files go first and the large ones may not be needed.
    scope.sort_by_key(|provider| provider.file.object.layout.tag(dynamic::DT_STRSZ));
    for provider in scope {
        if wanted.is_empty() {
            return;
        }
        let mut exports = Vec::new();
        let read = target
            .symbols(&provider.path, &provider.file.object)
            .and_then(|mut symbols| {
                symbols.exports(
                    &|hash| sieve[slot(hash)] && wanted.contains_key(&hash),
                    &mut |export| exports.push(export),
                )
            });
        if let Err(defect) = read {
            return closure
                .unchecked
                .push(format!("symbols: {} {defect}", provider.path));
        }
        for export in exports {
            let hash = name_hash(&export.name);
            if let Some(imports) = wanted.get_mut(&hash) {
                imports.retain(|(_, import)| !satisfies(libc, &export, import));
                if imports.is_empty() {
                    wanted.remove(&hash);
                }
            }
        }
    }
    let forced = libc == Libc::Glibc
        && target
            .variable("LD_BIND_NOW")
            .is_some_and(|value| !value.is_empty());
    let is_lazy = binding == Binding::Lazy && libc != Libc::Bionic && !forced;
    let mut left: Vec<(usize, Import)> = Vec::new();
    let open: HashSet<_> = wanted
        .into_values()
        .flatten()
        .map(|(position, import)| (position, import.name, import.version))
        .collect();
    // Only the relocations show whether a symbol is used at all, and when it is bound.
    for position in text::unique(open.iter().map(|(position, ..)| *position)) {
        let user = users[position];

        match target
            .symbols(&user.path, &user.file.object)
            .and_then(|mut symbols| symbols.imports())
        {
            Ok(imports) => left.extend(
                imports
                    .into_iter()
                    .filter(|import: &Import| {
                        open.contains(&(position, import.name.clone(), import.version.clone()))
                    })
                    .map(|import| (position, import)),
            ),
            Err(defect) => closure
                .unchecked
                .push(format!("symbols: {} {defect}", user.path)),
        }
    }
    // What a library that is reported as too old lacks is the same fault again.
    let missing = closure
        .version_problems
        .iter()
        .filter(|problem| problem.fault == VersionFault::Missing);
    let too_old: HashSet<&String> = missing.map(|problem| &problem.name).collect();
    let mut reported = HashSet::new();
    for (position, user) in users.iter().enumerate() {
        let providers = user
            .file
            .object
            .versions
            .needed
            .iter()
            .filter(|(name, _)| too_old.contains(name));
        reported.extend(
            providers
                .flat_map(|(_, needs)| needs)
                .map(|need| (position, need.name.clone())),
        );
    }
    left.retain(|(position, import)| {
        import
            .version
            .clone()
            .is_none_or(|version| !reported.contains(&(*position, version)))
    });

    let mut undefined = Vec::new();
    for (position, import) in left {
        let user = users[position];
        let deferred = is_lazy && can_wait(libc, &import) && !user.file.object.layout.binds_now();
        undefined.push(Undefined {
            user: user.path.clone(),
            symbol: import.name,
            version: import.version,
            deferred,
        });
    }
    undefined
        .sort_by(|a, b| (a.deferred, &a.user, &a.symbol).cmp(&(b.deferred, &b.user, &b.symbol)));
    closure.more_undefined = undefined
        .len()
        .checked_sub(MAX_UNDEFINED)
        .filter(|more| *more > 0);
    undefined.truncate(MAX_UNDEFINED);
    closure.undefined = undefined;
}
