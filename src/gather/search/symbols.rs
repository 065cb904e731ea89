//! Who else on the system has a version or a symbol that a closure lacks. Reading symbols is slow,
//! so it is done only for what is missing.

use std::collections::HashSet;
use std::time::Instant;

use super::{SCAN_TIME, Searcher};
use crate::facts::search::{SearchResults, stem};
use crate::linker::{Closure, VersionProblem};
use crate::target::Target;
use crate::{path, text};

/// Their runtimes define whatever they intercept.
fn is_sanitizer(file: &str) -> bool {
    ["libasan", "libhwasan", "liblsan", "libtsan"].contains(&stem(path::name(file)))
        || file.contains("libclang_rt.")
}

/// Another copy of a library that is loaded already could not be added to it.
fn is_candidate(loaded: &HashSet<&str>, target: &Target, file: &str) -> bool {
    !loaded.contains(stem(path::name(file))) && target.link(file).is_none() && !is_sanitizer(file)
}

impl Searcher<'_> {
    fn file_id(&self, file: &str) -> Option<(u64, u64)> {
        self.linker
            .target
            .resolve(file)
            .ok()
            .map(|entry| entry.meta.id)
    }

    /// The other files called `name` that the linker could find, but for the one that is `used`.
    fn hidden_by(&self, used: &str, name: &str, directories: &[String]) -> Vec<String> {
        let files = directories
            .iter()
            .map(|directory| path::join(directory, path::name(name)));
        files
            .filter(|file| {
                self.file_id(file)
                    .is_some_and(|other| Some(other) != self.file_id(used))
            })
            .collect()
    }

    /// `LD_LIBRARY_PATH` comes before these, so it can hide a library that a program brings along.
    fn run_paths(&self, closure: &Closure) -> Vec<String> {
        let mut directories = Vec::new();
        for file in closure
            .libraries
            .iter()
            .filter_map(|library| library.file())
        {
            let object = self.linker.examine(file).ok();
            let list = object.and_then(|object| object.runpath.clone());
            let list = list
                .unwrap_or_default()
                .replace("$ORIGIN", path::parent(file));
            directories.extend(list.split(':').map(str::to_owned));
        }
        directories.retain(|directory| directory.starts_with('/'));
        text::unique(directories)
    }

    fn has_all_versions(&self, problem: &VersionProblem, file: &str) -> bool {
        let Ok(object) = self.linker.examine(file) else {
            return false;
        };
        problem.versions.iter().all(|wanted| {
            object
                .versions
                .defined
                .iter()
                .any(|known| known.name == *wanted)
        })
    }

    pub(super) fn find_versions(&self, problem: &VersionProblem, results: &mut SearchResults) {
        let hidden = self.hidden_by(&problem.provider, &problem.name, &self.linker.directories());
        results.newer_copies.extend(
            hidden
                .into_iter()
                .find(|file| self.has_all_versions(problem, file))
                .map(|newer| (problem.provider.clone(), newer)),
        );
    }

    /// Takes what the file defines out of `wanted`, and returns that.
    fn take_defined(&self, file: &str, wanted: &mut Vec<&str>) -> Vec<String> {
        let object = self.linker.examine(file);
        let defined = object.and_then(|object| {
            self.linker
                .target
                .symbols(file, &object)?
                .defined_among(wanted)
        });
        let defined = defined.unwrap_or_default();
        wanted.retain(|symbol| !defined.iter().any(|found| found == symbol));
        defined
    }

    /// Looks in the copies that loaded libraries hide, then beside the one in need, then
    /// everywhere.
    pub(super) fn find_symbols(&self, closure: &Closure, results: &mut SearchResults) {
        let mut wanted: Vec<&str> = text::unique(
            closure
                .undefined
                .iter()
                .map(|undefined| undefined.symbol.as_str()),
        );
        wanted.retain(|symbol| !results.symbol_providers.contains_key(*symbol));
        if wanted.is_empty() {
            return;
        }
        let target = self.linker.target;
        let directories = [self.linker.directories(), self.run_paths(closure)].concat();
        let started = Instant::now();
        let in_use = closure
            .libraries
            .iter()
            .skip(1)
            .filter_map(|library| library.path.as_ref());
        for used in in_use.take_while(|_| started.elapsed() < SCAN_TIME) {
            for hidden in self.hidden_by(used, used, &directories) {
                for symbol in self.take_defined(&hidden, &mut wanted) {
                    results.newer_copies.insert(used.clone(), hidden.clone());
                    results.symbol_providers.insert(symbol, hidden.clone());
                }
            }
        }
        // A symbol with a version belongs to one library, and no other can stand in for it.
        wanted.retain(|symbol| {
            closure
                .undefined
                .iter()
                .any(|import| import.symbol == *symbol && import.version.is_none())
        });
        if wanted.is_empty() {
            return;
        }
        let loaded: HashSet<&str> = closure
            .libraries
            .iter()
            .map(|library| stem(path::name(&library.name)))
            .collect();
        let beside = target.glob(&path::join(
            path::parent(&closure.undefined[0].user),
            "*.so*",
        ));
        let mut others: Vec<&String> = self.disk().search.matches.iter().collect();
        others.sort_by_key(|file| !self.is_configured(file));

        let started = Instant::now();
        for file in beside
            .iter()
            .chain(others)
            .filter(|file| is_candidate(&loaded, target, file))
            .take_while(|_| started.elapsed() < SCAN_TIME)
        {
            for symbol in self.take_defined(file, &mut wanted) {
                results
                    .symbol_providers
                    .insert(symbol, target.in_real_directory(file));
            }
            if wanted.is_empty() {
                return;
            }
        }
    }
}
