//! The loader and the drivers, as the target's linker would load them. Nothing is run, so this
//! works on an image or another architecture too.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::discovered::{self, DiscoveredPart};
use super::search::Searcher;
use super::{active, android, driver, parts};
use crate::facts::Software;
use crate::facts::app::App;
use crate::facts::driver::{Driver, EntryPoint, Origin};
use crate::facts::loader::{self, Identity, Loader, LoaderKind};
use crate::facts::registry::{self, IcdFile, IcdLocation, Registry, Source};
use crate::facts::search::SearchResults;
use crate::facts::system::System;
use crate::facts::view::View;
use crate::linker::{Binding, Libc, Library, Linker, Process, SymbolCheck, Via};
use crate::packages::Packages;
use crate::rules::Rules;
use crate::{path, text};

struct Survey<'s> {
    linker: &'s Linker<'s>,
    rules: &'s Rules,
    system: &'s System,
    packages: &'s Packages<'s>,
    discovered_parts: &'s [DiscoveredPart],
    /// Nothing if the disk is not to be searched.
    search: Option<&'s Searcher<'s>>,
    check: SymbolCheck,
}

impl Software {
    pub fn gather(
        linker: &Linker,
        rules: &Rules,
        system: &System,
        packages: &Packages,
        program: Option<(&str, &View)>,
        discovered_parts: &[DiscoveredPart],
    ) -> Result<Self> {
        let kind = linker.target.kind;
        // The probe finds what the usual check leaves out, and an archive is read with no time to
        // spare.
        let check = if kind.can_be_probed() || kind.is_archive() {
            SymbolCheck::Usual
        } else {
            SymbolCheck::All
        };
        let search =
            Searcher::new(linker, rules, packages).with_bundles(program.map(|(name, _)| name));
        let survey = Survey {
            linker,
            rules,
            system,
            packages,
            discovered_parts,
            search: Some(&search),
            check,
        };
        search.follow(|stand_ins| survey.run(stand_ins, program))
    }

    /// Only what would be loaded, with no search for what is missing.
    pub fn as_loaded(
        linker: &Linker,
        rules: &Rules,
        system: &System,
        program: Option<(&str, &View)>,
    ) -> Result<Self> {
        let packages = &Packages::new(linker.target, rules, linker.facts.abi);
        let survey = Survey {
            linker,
            rules,
            system,
            packages,
            discovered_parts: &[],
            search: None,
            check: SymbolCheck::None,
        };
        survey.run(&BTreeMap::new(), program)
    }
}

fn is_same_driver(candidate: &Driver, known: &Driver) -> bool {
    match &candidate.real_path {
        Some(_) => known.real_path == candidate.real_path,
        None => known.name == candidate.name,
    }
}

fn named_driver(name: &str, origin: Origin, reached: bool) -> Driver {
    Driver {
        name: name.to_owned(),
        origin,
        reached,
        ..Driver::default()
    }
}

/// Somebody meant the loader to read these, however they are written.
fn is_meant_for_loader(file: &IcdFile) -> bool {
    matches!(
        file.location,
        IcdLocation::Read | IcdLocation::MisspeltDirectory
    )
}

impl Survey<'_> {
    fn is_android(&self) -> bool {
        self.linker.facts.libc == Libc::Bionic
    }

    fn run(
        &self,
        stand_ins: &BTreeMap<String, String>,
        program: Option<(&str, &View)>,
    ) -> Result<Software> {
        let mut process = Process::new(self.linker, stand_ins);
        let mut app = program
            .map(|program| App::start(self.linker, self.rules, &mut process, program, self.check))
            .transpose()?;
        let ignored_preloads = app.as_ref().map_or_else(
            || process.start_plain().ignored_preloads,
            |app| app.closure.ignored_preloads.clone(),
        );
        let loader = self.find_loader(&mut process, app.as_mut());
        let usual = Identity::usual();
        let reader = loader.icd_loader().unwrap_or(&usual);
        let registry = Registry::gather(self.linker.target, self.rules, reader, &loader.others);
        let mut drivers = Vec::new();
        if loader.kind() == Some(LoaderKind::VendorDirect) {
            let name = loader
                .closure
                .root()
                .map_or(String::new(), |root| root.name.clone());
            let origin = Origin::Direct;
            let closure = loader.closure.clone();
            let direct = Driver {
                name,
                origin,
                reached: true,
                closure,
                ..Driver::default()
            };
            drivers.push(self.complete(&process, reader, direct));
        } else {
            let meant: HashSet<&str> = registry
                .files
                .iter()
                .filter(|file| is_meant_for_loader(file))
                .map(|file| file.path.as_str())
                .collect();
            for candidate in self.registered(&registry, reader) {
                let is_meant = candidate.reached
                    || candidate
                        .icd_file()
                        .is_some_and(|file| meant.contains(file));
                self.add(&mut drivers, &process, reader, candidate, is_meant);
            }
            for name in self.on_disk(&process, reader, &drivers) {
                self.add(
                    &mut drivers,
                    &process,
                    reader,
                    Driver {
                        name,
                        ..Driver::default()
                    },
                    self.is_android(),
                );
            }
        }
        let vendor_libraries = vendor_libraries(self.rules, &process);
        let search = SearchResults::default();
        if let Some(app) = &mut app {
            // The others say nothing of OpenCL, and may be private.
            let used = app.brings(&loader.closure, drivers.iter());
            app.view.libraries.retain(|file| used.contains(file));
        }
        let active_loaders = if app.is_none() {
            active::loaders(self.linker, self.rules)
        } else {
            Vec::new()
        };
        Ok(Software {
            app,
            ignored_preloads,
            loader,
            active_loaders,
            registry,
            drivers,
            vendor_libraries,
            search,
        })
    }

    fn is_inert_driver(&self, first: &Identity) -> bool {
        first.kind == LoaderKind::VendorDirect && first.is_inert(self.linker)
    }

    fn find_loader(&self, process: &mut Process, app: Option<&mut App>) -> Loader {
        let target = self.linker.target;
        let look = |name: &str| process.dlopen(name, None, Binding::Lazy, SymbolCheck::None);
        let standard = if self.is_android() {
            loader::LINK_NAME
        } else {
            loader::SONAME
        };
        let mut name = standard.to_owned();
        let first = look(standard);
        if first
            .root()
            .is_some_and(|root| root.path.is_none() && root.rejected().is_none())
        {
            // A file whose soname is the standard one is no vendor's name for it: its link is lost.
            let is_vendors = |name: &&str| {
                let object = look(name)
                    .path()
                    .and_then(|path| self.linker.examine(path).ok());
                object.is_some_and(|object| object.soname.as_deref() != Some(standard))
            };
            name = loader::NAMES
                .into_iter()
                .find(is_vendors)
                .unwrap_or(standard)
                .to_owned();
        }
        // Termux's programs all carry a RUNPATH to its own libraries.
        let prefix = self
            .system
            .distribution(self.rules)
            .and_then(|known| known.prefix.as_ref());
        let in_prefix = prefix
            .map(|prefix| format!("{prefix}/lib/{standard}"))
            .filter(|file| target.exists(file));
        if let Some(file) = in_prefix
            && app.is_none()
            && first.root().and_then(|root| root.via) != Some(Via::LibraryPath)
        {
            name = file;
        }
        // A preloaded library with OpenCL's functions gets the calls of every linked program.
        let has_functions =
            |file: &str| Identity::by_exports(self.linker, self.rules, file).is_some();
        let mut preloads = target
            .variable("LD_PRELOAD")
            .unwrap_or("")
            .split([' ', ':'])
            .filter(|name| !name.is_empty());
        let preloaded = preloads.find(|name| look(name).path().is_some_and(has_functions));
        name = preloaded.map_or(name, str::to_owned);
        if let Some(app) = app {
            let find = || app.opens.iter().find(|name| look(name).path().is_some());
            let opened = find();
            app.opens_nothing = !app.opens.is_empty() && target.if_all_read(find) == Some(None);

            let chosen = opened.map(String::as_str).or(preloaded).map(str::to_owned);
            name = chosen
                .or_else(|| app.loader(self.linker, self.rules))
                .unwrap_or(name);
        }
        let has_link_name = target
            .if_all_read(|| look(loader::LINK_NAME).path().is_some())
            .unwrap_or(true);
        let of_programs = self.rules.programs.iter().flat_map(|rule| &rule.opens);
        let mut other_names = text::unique(of_programs.cloned());
        other_names.retain(|name| {
            let is_other =
                !has_link_name && ![loader::LINK_NAME, loader::SONAME].contains(&&**name);
            is_other && target.ignoring_unread(|| process.can_find(name))
        });
        let closure = process.link(&name, self.check);
        let mut identity = closure
            .root()
            .and_then(Library::file)
            .and_then(|path| Identity::read(self.linker, self.rules, path));
        let mut seen: Vec<String> = identity
            .iter()
            .map(|first| first.real_path.clone())
            .collect();
        let mut others = Vec::new();
        let usual = loader::NAMES
            .into_iter()
            .find(|usual| *usual == path::name(&name))
            .unwrap_or(standard);
        for file in self
            .linker
            .directories()
            .iter()
            .map(|directory| path::join(directory, usual))
        {
            if let Some(real) = target.real(&file).filter(|real| !seen.contains(real)) {
                seen.push(real);
                others.extend(Identity::read(self.linker, self.rules, &file));
            }
        }
        // ldconfig gives the name to the highest version in a directory, whatever that file is.
        if let Some(first) = identity.as_ref().filter(|first| !first.kind.is_loader()) {
            let beside = target.glob(&path::join(
                path::parent(&first.path),
                &format!("{}.*", loader::SONAME),
            ));
            let beside = beside
                .iter()
                .filter_map(|file| Identity::read(self.linker, self.rules, file));
            others.extend(
                beside
                    .filter(|other| other.kind.is_loader() && !seen.contains(&other.real_path))
                    .take(1),
            );
        }
        // Alone, an inert library may be a vendor's thin wrapper. Ahead of a real loader it is a
        // stub.
        let hides_a_loader =
            others.iter().any(|other| other.kind.is_loader()) && !self.is_android();

        if let Some(first) = identity
            .as_mut()
            .filter(|first| hides_a_loader && self.is_inert_driver(first))
        {
            first.kind = LoaderKind::Stub;
        }
        Loader {
            closure,
            identity,
            others,
            has_link_name,
            other_names,
        }
    }

    /// The drivers that a file or variable names, those that the loader reaches first.
    fn registered(&self, registry: &Registry, loader: &Identity) -> Vec<Driver> {
        let mut drivers = Vec::new();
        for variable in [loader::FILENAMES, loader::VENDORS] {
            let libraries = self
                .linker
                .target
                .variable(variable)
                .unwrap_or("")
                .split(':')
                .filter(|name| name.contains(".so"));
            for name in libraries.take(registry::MAX_FILES) {
                let is_source = registry.source == Source::Library(name.to_owned());
                let reached = if variable == loader::FILENAMES {
                    loader.reads(variable)
                } else {
                    is_source
                };
                drivers.push(named_driver(
                    name,
                    Origin::Variable(variable.to_owned()),
                    reached,
                ));
            }
        }
        for file in &registry.files {
            let reading = if file.location == IcdLocation::Read {
                file.reading(loader)
            } else {
                None
            };
            let is_reached = |name: &str| {
                reading
                    .as_ref()
                    .is_some_and(|reading| reading.reaches(name))
            };
            drivers.extend(file.names().iter().map(|name| {
                named_driver(name, Origin::IcdFile(file.path.clone()), is_reached(name))
            }));
        }
        drivers.sort_by_key(|driver| !driver.reached);
        drivers
    }

    /// Drivers that nothing registers: where the rules say, and anywhere if there is no other.
    fn on_disk(&self, process: &Process, reader: &Identity, known: &[Driver]) -> Vec<String> {
        let target = self.linker.target;
        let on_disk = known.iter().filter(|driver| driver.file().is_some());
        let installed: Vec<_> = on_disk
            .filter_map(|driver| driver.stack(self.rules, self.is_android()))
            .collect();
        let has_stack = |id: &str| installed.iter().any(|stack| stack.id == *id);
        let mut found = Vec::new();
        // On Android the stacks are alternatives for one library, and the last is the most general.
        let stacks = self
            .rules
            .stacks
            .iter()
            .rev()
            .filter(|stack| stack.android == self.is_android() && !has_stack(&stack.id));
        for stack in stacks {
            let names = || stack.libraries.iter().filter(|name| !name.contains('*'));
            let by_name = names()
                .find(|name| !name.starts_with(loader::LINK_NAME) && process.can_find(name))
                .cloned();
            let directories = stack
                .directories
                .iter()
                .flat_map(|pattern| target.glob(pattern));
            let mut files = directories
                .flat_map(|directory| names().map(move |name| path::join(&directory, name)));
            found.extend(by_name.or_else(|| files.find(|file| self.linker.examine(file).is_ok())));
        }
        if self.is_android() {
            found.truncate(1);
        } else if found.is_empty() && known.iter().all(|driver| driver.file().is_none()) {
            found = self
                .search
                .map(|search| search.unknown_drivers(&reader.real_path))
                .unwrap_or_default();
        }
        found
    }

    fn add(
        &self,
        drivers: &mut Vec<Driver>,
        process: &Process,
        loader: &Identity,
        named: Driver,
        is_meant: bool,
    ) {
        // A second mention of a name leads to the same file, which need not be examined again.
        let candidate = match drivers.iter().find(|known| known.name == named.name) {
            Some(known) => Driver {
                real_path: known.real_path.clone(),
                ..named
            },
            None => {
                let opener = Some(&*loader.path);
                let closure = process.dlopen(&named.name, opener, loader.binding(), self.check);
                self.complete(process, loader, Driver { closure, ..named })
            }
        };
        match drivers
            .iter_mut()
            .find(|known| is_same_driver(&candidate, known))
        {
            Some(known) if candidate.reached => known
                .also_named_by
                .extend(candidate.icd_file().map(str::to_owned)),
            Some(_) => {}
            // What nothing reaches is of interest only if it is really there, and really a driver.
            None if !is_meant
                && (candidate.file().is_none() || candidate.entry_point == EntryPoint::Absent) => {}
            None => drivers.push(candidate),
        }
    }

    fn complete(&self, process: &Process, loader: &Identity, mut driver: Driver) -> Driver {
        let target = self.linker.target;
        let Some(file) = driver.file().map(str::to_owned) else {
            return driver;
        };
        driver.real_path = target.real(&file);
        driver.root_owned = !driver.reached && target.is_root_owned(&file);
        if driver.origin != Origin::Direct {
            driver.entry_point =
                driver::find_entry_point(self.linker, self.rules, &driver.closure, loader);
        }
        if self.is_android() {
            driver.neighbours = android::neighbours(target, self.rules, &file);
        }
        let stack = driver.stack(self.rules, self.is_android());
        let discovered_parts: Vec<&DiscoveredPart> = self
            .discovered_parts
            .iter()
            .filter(|discovered_part| discovered_part.driver == driver.key())
            .collect();
        if stack.is_none() && discovered_parts.is_empty() && target.kind.can_be_probed() {
            return driver;
        }
        let mut loaded = process.clone();
        loaded.link(&file, SymbolCheck::None);
        if let Some(stack) = stack {
            parts::follow_up(self.linker, &mut loaded, stack, &mut driver);
        }
        for discovered_part in discovered_parts {
            discovered::apply(
                self.linker,
                &loaded,
                self.packages,
                &mut driver,
                discovered_part,
            );
        }
        if !target.kind.can_be_probed() && driver.entry_point != EntryPoint::Absent {
            discovered::from_strings(
                self.linker,
                &loaded,
                self.packages,
                &mut driver,
                stack.is_some(),
            );
        }
        driver
    }
}

/// The libraries on the search path that show a stack whose `libOpenCL` may be the driver itself.
pub fn vendor_libraries(rules: &Rules, process: &Process) -> Vec<String> {
    let stacks = rules.stacks.iter().filter(|stack| stack.replaces_loader);
    let names = stacks
        .flat_map(|stack| &stack.links)
        .map(|pattern| pattern.trim_end_matches('*'));
    text::unique(
        names
            .filter(|name| process.can_find(name))
            .map(str::to_owned),
    )
}
