//! Follow-ups for what does not load: where the file really is, whose it is, who defines a symbol.
//! These look through the disk, so a healthy system never starts them.

mod symbols;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::driver;
use crate::elf::Defect;
use crate::facts::Software;
use crate::facts::driver::{ENTRY_POINT, EntryPoint, Origin};
use crate::facts::loader::{self, Identity, LoaderKind};
use crate::facts::registry::Content;
use crate::facts::registry::IcdFile;
use crate::facts::search::{Candidate, LibrarySearch, SearchResults, stem};
use crate::linker::Closure;
use crate::linker::{self, Libc, Library, Linker, Process, SymbolCheck, VersionFault};
use crate::packages::{self, Packages};
use crate::rules::Rules;
use crate::target::Search;
use crate::target::Target;
use crate::tree::Miss;
use crate::{path, text};

const SEARCH_ROOTS: [&str; 15] = [
    "/usr/local",
    "/vendor",
    "/system",
    "/odm",
    "/usr/lib",
    "/lib",
    "/usr/lib64",
    "/lib64",
    "/opt",
    "/usr/libexec",
    "/app",
    "/srv",
    "/usr/share",
    "/root",
    "/home",
];
const MAX_COPIES: usize = 8;
/// A library found outside the search can itself need one that is missing, and so on.
const MAX_ROUNDS: usize = 6;
const MAX_CLUES: usize = 500;
/// For reading many libraries' symbols, which is slow on a memory card.
const SCAN_TIME: Duration = Duration::from_secs(3);

struct Disk {
    /// From a library's stem to its files.
    by_stem: HashMap<String, Vec<String>>,
    search: Search,
}

pub struct Searcher<'d> {
    linker: &'d Linker<'d>,
    rules: &'d Rules,
    packages: &'d Packages<'d>,
    /// Directories that a program with its own drivers may have to itself.
    bundles: Vec<String>,
    disk: OnceCell<Disk>,
    configured: OnceCell<Vec<String>>,
    unknown_drivers: OnceCell<Vec<String>>,
}

fn major(name: &str) -> &str {
    path::soname_parts(name)
        .and_then(|(_, version)| version.split('.').next())
        .unwrap_or("")
}

fn includes_conf_directory(line: &str) -> bool {
    line.trim_start().starts_with("include") && line.contains("ld.so.conf.d")
}

fn is_empty_icd_file(file: &IcdFile) -> bool {
    matches!(&file.content, Content::Text(_)) && file.names().is_empty()
}

fn shared_length(homes: &[String], file: &str) -> usize {
    homes.first().map_or(0, |home| {
        home.split('/')
            .zip(file.split('/'))
            .take_while(|(a, b)| a == b)
            .count()
    })
}

impl<'d> Searcher<'d> {
    pub fn new(linker: &'d Linker<'d>, rules: &'d Rules, packages: &'d Packages<'d>) -> Self {
        Self {
            linker,
            rules,
            packages,
            bundles: Vec::new(),
            disk: OnceCell::new(),
            configured: OnceCell::new(),
            unknown_drivers: OnceCell::new(),
        }
    }

    /// One search serves every question.
    fn disk(&self) -> &Disk {
        self.disk.get_or_init(|| {
            let roots: Vec<String> = self
                .prefixes()
                .chain(SEARCH_ROOTS.map(str::to_owned))
                .chain(self.bundles.iter().cloned())
                .chain(self.configured().iter().cloned())
                .collect();
            let search = self
                .linker
                .target
                .search(&roots, &|name| path::soname_parts(name).is_some());
            let mut by_stem: HashMap<String, Vec<String>> = HashMap::new();
            for file in &search.matches {
                by_stem
                    .entry(stem(path::name(file)).to_owned())
                    .or_default()
                    .push(file.clone());
            }
            Disk { by_stem, search }
        })
    }

    /// The real paths of the directories that `ldconfig` indexes, or that the linker searches
    /// anyway.
    fn configured(&self) -> &[String] {
        self.configured.get_or_init(|| {
            let target = self.linker.target;
            let facts = &self.linker.facts;
            let listed = if facts.libc == Libc::Glibc {
                linker::configured_directories(target)
            } else {
                Vec::new()
            };
            text::unique(
                listed
                    .iter()
                    .chain(&facts.default_directories)
                    .filter_map(|directory| target.real(directory)),
            )
        })
    }

    /// Also searches the application's own tree. Its top is two levels above the program, or holds
    /// the vendor directory.
    pub fn with_bundles(self, program: Option<&str>) -> Self {
        let target = self.linker.target;
        let program = program.and_then(|name| target.real(&super::app::locate(target, name)));
        let registry = target.real("/etc/OpenCL");
        let tops = [
            program
                .as_deref()
                .map(|file| path::parent(path::parent(file))),
            registry
                .as_deref()
                .and_then(|real| real.strip_suffix("/etc/OpenCL")),
        ];
        let deep = tops
            .into_iter()
            .flatten()
            .filter(|top| top.matches('/').count() >= 2);
        Self {
            bundles: deep.map(str::to_owned).collect(),
            ..self
        }
    }

    /// A libOpenCL that is only made for linking would load, and then do nothing.
    fn is_stub(&self, file: &str) -> bool {
        if !path::name(file).starts_with(loader::LINK_NAME) {
            return false;
        }
        let Some(found) = Identity::read(self.linker, self.rules, file) else {
            return false;
        };
        let words = super::strings::containing(self.linker.target, file, "stub");
        let says_so = words.is_ok_and(|words| !words.is_empty());
        found.kind == LoaderKind::Stub || says_so && found.is_inert(self.linker)
    }

    /// Repeats a survey with the copies found so far standing in, until it turns up nothing new.
    pub fn follow(
        &self,
        survey: impl Fn(&BTreeMap<String, String>) -> Result<Software>,
    ) -> Result<Software> {
        let mut results = SearchResults::default();
        let mut software = Software::default();
        for _ in 0..MAX_ROUNDS {
            let stand_ins = results.stand_ins();
            software = survey(&stand_ins)?;

            self.investigate(&software, &mut results);
            if results.stand_ins() == stand_ins {
                break;
            }
        }
        self.conclude(&software, &mut results);
        Ok(Software {
            search: results,
            ..software
        })
    }

    /// Adds a search for each missing name that has none yet.
    fn investigate(&self, software: &Software, results: &mut SearchResults) {
        // A part is opened by its driver.
        let of_parts = software
            .drivers
            .iter()
            .flat_map(|driver| driver.parts.iter().map(|part| (part, driver.file())));
        let opened = of_parts
            .clone()
            .filter(|(part, _)| !part.is_of_other_builds());
        let opened = opened.filter_map(|(part, driver)| Some((part.closure.as_ref()?, driver)));
        let linked = software
            .app
            .iter()
            .map(|app| &app.closure)
            .chain([&software.loader.closure]);
        let linked = linked.chain(software.drivers.iter().map(|driver| &driver.closure));
        for (closure, opener) in opened.chain(linked.map(|closure| (closure, None))) {
            for (index, library) in closure.missing() {
                if !results.missing.contains_key(&library.name) && results.missing.len() < MAX_CLUES
                {
                    let chain = closure
                        .ancestors(index)
                        .filter_map(|(_, parent)| parent.file());
                    results.missing.insert(
                        library.name.clone(),
                        self.library_search(library, &Vec::from_iter(chain.chain(opener))),
                    );
                }
            }
        }
        for (part, driver) in of_parts.filter(|(part, _)| part.closure.is_none()) {
            let Some(first) = part.sought.first() else {
                continue;
            };
            let owner = part
                .sought
                .iter()
                .find_map(|pattern| self.packages.owner_of_lost(pattern));
            let provider = self.packages.provider(path::name(first), driver.as_slice());
            results.missing.insert(
                first.clone(),
                LibrarySearch {
                    owner,
                    provider,
                    ..LibrarySearch::default()
                },
            );
        }
    }

    /// `chain` holds the files that need the library, nearest first.
    fn library_search(&self, library: &Library, chain: &[&str]) -> LibrarySearch {
        let target = self.linker.target;
        let name = path::name(&library.name);
        let mut library_search = LibrarySearch {
            provider: self.packages.provider(name, chain),
            ..LibrarySearch::default()
        };
        let rejected = library.rejected();
        library_search.owner = match rejected {
            Some((
                _,
                Defect::Path {
                    miss: Miss::Dangling { to },
                },
            )) => self.packages.owner_of_lost(path::name(to)),
            Some((attempt, defect)) if defect.is_damage() => self.packages.owner_of(&attempt.path),
            // Elsewhere, a package may well hold files for another architecture.
            Some((attempt, Defect::WrongArchitecture { .. }))
                if self
                    .linker
                    .facts
                    .default_directories
                    .iter()
                    .any(|known| known == path::parent(&attempt.path)) =>
            {
                self.packages.owner_of(&attempt.path)
            }
            _ => None,
        };
        library_search.owner = library_search
            .owner
            .or_else(|| self.packages.owner_of_lost(name));
        // One libOpenCL is no substitute for another that is named by its path: it may be the
        // loader.
        let is_absent = rejected.is_none_or(|(_, defect)| *defect == Defect::Empty);
        if library.name.contains('/') && name.starts_with(loader::LINK_NAME) && is_absent {
            return library_search;
        }
        // A vendor's tree may be anywhere, and its libraries are usually together.
        let mut homes = chain.to_vec();
        homes.extend(rejected.map(|(attempt, _)| attempt.path.as_str()));
        if library.name.starts_with('/') {
            homes.push(library.name.as_str());
        }
        let homes: Vec<String> = homes
            .iter()
            .filter_map(|file| target.real(path::parent(file)))
            .collect();
        let nearby = homes.iter().flat_map(|home| {
            [
                home.clone(),
                path::join(home, "*"),
                path::join(path::parent(home), "lib*"),
            ]
        });
        let nearby = nearby.filter(|pattern| {
            !self
                .configured()
                .iter()
                .any(|known| pattern.starts_with(known))
        });
        let nearby = nearby
            .flat_map(|directory| target.glob(&format!("{directory}/{}.so*", stem(name))))
            .map(|file| target.in_real_directory(&file));
        let mut files = text::unique(
            nearby.chain(
                self.disk()
                    .by_stem
                    .get(stem(name))
                    .cloned()
                    .unwrap_or_default(),
            ),
        );
        files.retain(|file| self.is_within_reach(file, &homes));

        files.sort_by_cached_key(|file| {
            (
                !self.is_configured(file),
                std::cmp::Reverse(shared_length(&homes, file)),
                file.matches('/').count(),
            )
        });
        let mut twins = Vec::new();
        for file in files
            .iter()
            .filter(|file| !file.contains("/stubs/"))
            .take(200)
        {
            let is_named = path::name(file) == name;
            let mut refused = library
                .tried
                .iter()
                .filter(|attempt| attempt.defect.is_some());
            let is_tried = refused.any(|attempt| target.in_real_directory(&attempt.path) == *file);
            match self.linker.examine(file) {
                Ok(object) if self.linker.facts.libc.other_in(&object).is_some() => {}
                Ok(_)
                    if is_tried
                        && !matches!(rejected, Some((_, Defect::OutsideNamespace { .. }))) => {}
                Ok(_) if self.is_stub(file) => library_search
                    .unsuitable
                    .push(format!("{file} is a stub with no driver behind it")),
                Ok(object) if is_named => library_search.copies.push((file, &object.soname).into()),
                Ok(object) => {
                    let soname = object.soname.as_deref().unwrap_or(path::name(file));
                    let its_major = if major(soname).is_empty() {
                        major(path::name(file))
                    } else {
                        major(soname)
                    };
                    if soname == name
                        || its_major == major(name)
                        || its_major.is_empty()
                        || major(name).is_empty()
                    {
                        twins.push((
                            soname != name,
                            its_major.to_owned(),
                            Candidate::from((file, &object.soname)),
                        ));
                    } else {
                        library_search.unsuitable.push(format!(
                            "{file} is major version {its_major}, which is another ABI"
                        ));
                    }
                }
                Err(defect) if is_named && !is_tried => {
                    library_search.unsuitable.push(format!("{file} {defect}"))
                }
                Err(_) => {}
            }
        }
        // A bare name says nothing of the ABI, so with several major versions about there is no
        // answer.
        twins.sort_by_key(|(is_other, ..)| *is_other);
        let is_ambiguous = twins.first().is_some_and(|(is_other, first, _)| {
            *is_other && major(name).is_empty() && twins.iter().any(|(_, other, _)| other != first)
        });
        if !is_ambiguous {
            library_search.twin = twins.into_iter().next().map(|(.., twin)| twin);
        }
        library_search.copies.truncate(MAX_COPIES);
        library_search.unsuitable.truncate(MAX_COPIES);
        for copy in library_search
            .copies
            .iter_mut()
            .take(1)
            .chain(&mut library_search.twin)
        {
            self.assess(copy);
        }
        library_search
    }

    /// The file is the system's, or of the same environment as one of `own`.
    fn is_within_reach(&self, file: &str, own: &[String]) -> bool {
        let top = super::active::environment_of(self.rules, self.linker.target, file)
            .filter(|_| !self.is_configured(file));
        top.is_none_or(|top| own.iter().any(|own| path::is_within(own, &top)))
    }

    fn is_configured(&self, file: &str) -> bool {
        self.configured()
            .iter()
            .any(|directory| directory == path::parent(file))
    }

    fn hides_other_copy(&self, target: &Target, directory: &str, name: &str) -> bool {
        let own = target.resolve(&path::join(directory, name)).ok();
        let mut others = self
            .configured()
            .iter()
            .filter_map(|other| target.resolve(&path::join(other, name)).ok());
        own.is_some_and(|own| others.any(|other| other.meta.id != own.meta.id))
    }

    fn assess(&self, copy: &mut Candidate) {
        let target = self.linker.target;
        copy.is_configured = self.is_configured(&copy.path);
        copy.root_owned = target.is_root_owned(&copy.path);
        let directory = path::parent(&copy.path);

        let libraries = if copy.is_configured {
            Vec::new()
        } else {
            target.names(directory)
        };
        let libraries = libraries
            .into_iter()
            .filter(|name| path::soname_parts(name).is_some());
        copy.shadows = libraries
            .filter(|name| self.hides_other_copy(target, directory, name))
            .take(MAX_COPIES)
            .collect();
    }

    fn start_program(
        &self,
        stand_ins: &BTreeMap<String, String>,
        program: &str,
    ) -> Option<Closure> {
        Process::new(self.linker, stand_ins)
            .start(program, SymbolCheck::None)
            .ok()
    }

    /// The fault that stops OpenCL may stop apt too.
    fn examine_manager(&self, results: &mut SearchResults) {
        let stand_ins = results.stand_ins();

        for closure in packages::PROGRAMS
            .iter()
            .filter_map(|program| self.start_program(&stand_ins, program))
        {
            for (_, library) in closure.missing() {
                // Root runs it, and is not refused.
                let is_hidden = matches!(library.rejected(), Some((_, Defect::Path { miss })) if miss.hides_content());
                if !is_hidden
                    && results
                        .manager_lacks
                        .iter()
                        .all(|known| known.name != library.name)
                {
                    results
                        .missing
                        .entry(library.name.clone())
                        .or_insert_with(|| self.library_search(library, &[]));
                    results.manager_lacks.push(library.clone());
                }
            }
        }
    }

    /// The questions that are asked once, when nothing more can be loaded.
    fn conclude(&self, software: &Software, results: &mut SearchResults) {
        let target = self.linker.target;
        let mut suspects: Vec<&str> = Vec::new();
        for closure in software.closures() {
            self.find_symbols(closure, results);
            for problem in closure
                .version_problems
                .iter()
                .filter(|problem| problem.fault != VersionFault::Unversioned)
            {
                self.find_versions(problem, results);
                suspects.push(&problem.provider);
            }
        }
        for driver in software
            .drivers
            .iter()
            .filter(|driver| driver.entry_point == EntryPoint::Absent)
        {
            let copies = self
                .configured()
                .iter()
                .map(|directory| path::join(directory, &driver.name));
            let mut drivers =
                copies.filter(|copy| driver::exports(self.linker, copy, ENTRY_POINT) == Some(true));
            results
                .newer_copies
                .extend(driver.file().map(str::to_owned).zip(drivers.next()));
        }
        let stub = software
            .loader
            .identity
            .as_ref()
            .filter(|first| first.kind == LoaderKind::Stub);
        suspects.extend(stub.map(|stub| stub.path.as_str()));

        suspects.extend(
            software
                .registry
                .files
                .iter()
                .filter(|file| is_empty_icd_file(file))
                .map(|file| file.path.as_str()),
        );
        results.owners = suspects
            .into_iter()
            .filter_map(|file| Some((file.to_owned(), self.packages.owner_of(file)?)))
            .collect();
        if software
            .drivers
            .iter()
            .any(|driver| driver.origin == Origin::Unregistered)
        {
            results.lost_icd_file = target.ignoring_unread(|| self.packages.owner_of_lost("*.icd"));
        }
        results.library_directory = self
            .linker
            .facts
            .default_directories
            .iter()
            .find_map(|directory| target.real(directory));
        if !results.missing.is_empty()
            || software.drivers.is_empty()
            || stub.is_some()
            || !results.owners.is_empty()
        {
            target.ignoring_unread(|| self.examine_manager(results));
            results.unfinished_packages = self.packages.unfinished();

            results.reads_conf_directory = target
                .text("/etc/ld.so.conf")
                .is_some_and(|conf| conf.lines().any(includes_conf_directory));
            results.package_suffix = self.packages.suffix();
            results.unmet_dependencies = self.packages.unmet_dependencies();
            if let Some(Disk { search, .. }) = self.disk.get() {
                results.search_was_cut_short = search.cut_short;
                results.skipped_mounts = search
                    .skipped_mounts
                    .iter()
                    .take(MAX_COPIES)
                    .cloned()
                    .collect();
            }
        }
    }

    /// Where distributions keep their packages, if not in `/usr`.
    fn prefixes(&self) -> impl Iterator<Item = String> {
        self.rules
            .distributions
            .iter()
            .flat_map(|known| &known.prefix)
            .map(ToString::to_string)
    }

    fn is_suggestive(&self, file: &str) -> bool {
        let file = file.to_lowercase();
        ["cl", "icd", "gpu"].iter().any(|word| file.contains(word))
            || self.rules.has_vendors_word(&file)
    }

    fn is_loader(&self, file: &str) -> bool {
        Identity::read(self.linker, self.rules, file).is_some_and(|found| {
            found.kind != LoaderKind::VendorDirect
                && (found.kind.is_loader() || path::name(file).starts_with(loader::LINK_NAME))
        })
    }

    fn is_driver(&self, file: &str) -> bool {
        driver::exports(self.linker, file, ENTRY_POINT) == Some(true) && !self.is_loader(file)
    }

    /// Any library on disk that has a driver's entry point and is no loader. `reader` is the
    /// loader's real path.
    pub fn unknown_drivers(&self, reader: &str) -> Vec<String> {
        let scan = || {
            let target = self.linker.target;

            let mut files: Vec<&String> = self
                .disk()
                .search
                .matches
                .iter()
                .filter(|file| !file.contains("/stubs/"))
                .collect();
            files.retain(|file| {
                self.is_suggestive(file)
                    || !self.is_configured(file)
                        && ["/opt/", "/usr/local/"]
                            .iter()
                            .any(|tree| file.starts_with(tree))
            });
            files.sort_by_key(|file| !self.is_suggestive(path::name(file)));

            let started = Instant::now();
            let files = files
                .into_iter()
                .take_while(|_| started.elapsed() < SCAN_TIME);

            let files = files.filter(|file| {
                target.link(file).is_none() && self.is_within_reach(file, &[reader.to_owned()])
            });
            files
                .filter(|file| self.is_driver(file))
                .take(MAX_COPIES)
                .cloned()
                .collect()
        };
        self.unknown_drivers.get_or_init(scan).clone()
    }
}

impl From<(&String, &Option<String>)> for Candidate {
    fn from((path, soname): (&String, &Option<String>)) -> Self {
        Self {
            path: path.clone(),
            soname: soname.clone(),
            ..Self::default()
        }
    }
}
