//! Reads what a process has loaded, or finds the interpreter and the module behind a script.

use super::program::without_backend;
use super::{Options, app, script};
use crate::facts::loader::Identity;
use crate::facts::view::View;
use crate::linker::{Binding, Linker, Process, SymbolCheck};
use crate::rules::Rules;
use crate::target::{Target, mapped_files};
use crate::{path, trace};

fn links_loader(linker: &Linker, loader: &Option<String>, file: &str) -> bool {
    linker
        .examine(file)
        .is_ok_and(|object| loader.iter().any(|name| object.needed.contains(name)))
}

fn is_found_as(process: &Process, target: &Target, name: &str, file: &str) -> bool {
    let closure = process.dlopen(name, None, Binding::Lazy, SymbolCheck::None);
    closure.path().and_then(|found| target.real(found)) == target.real(file)
}

impl View {
    /// The program of a process that runs, if it has anything of OpenCL loaded.
    fn of_process(target: &Target, rules: &Rules) -> Option<(String, Self)> {
        let program = target
            .guests_host()?
            .link(&format!("/proc/{}/exe", target.pid?))?;
        let linker = Linker::for_file(
            target,
            &program,
            &target.ignoring_unread(|| target.summary(&program)).ok()?,
        );
        let mapped = mapped_files(&target.ignoring_unread(|| target.process_file("maps"))?)
            .into_iter()
            .map(|(file, _)| file);
        let libraries: Vec<String> = mapped.filter(|file| trace::is_library(file)).collect();
        let found = libraries.iter().filter_map(|file| {
            target.ignoring_unread(|| Identity::by_exports(&linker, rules, file))
        });
        let loader = Identity::in_use(found.collect(), target.variable("LD_PRELOAD").unwrap_or(""));
        let shown = rules
            .programs
            .iter()
            .filter(|rule| rule.is_shown_by(&program, &libraries));
        let programs: Vec<String> = shown.map(|rule| rule.id.to_string()).collect();
        let loader = loader
            .filter(|loader| loader.is_surely_for_opencl(target, &program) || !programs.is_empty());
        let view = Self {
            is_seen: true,
            loader: loader.map(|loader| loader.path),
            without_backend: without_backend(target, rules, &programs, &program, &libraries),
            libraries,
            programs,
            ..Self::default()
        };
        if view.loader.is_some() || !view.programs.is_empty() {
            Some((program, view))
        } else {
            None
        }
    }

    /// Leaves to the search what the search finds, so that an experiment or a fix can change it.
    fn narrow(&mut self, target: &Target, program: &str) -> Option<()> {
        let linker = Linker::for_file(target, program, &target.summary(program).ok()?);
        let no_stand_ins = Default::default();
        let mut process = Process::new(&linker, &no_stand_ins);
        process.start(program, SymbolCheck::None).ok()?;

        let soname = |file: &str| linker.examine(file).ok()?.soname.clone();
        let loader = self.loader.as_deref().and_then(soname);

        self.importer = self
            .libraries
            .iter()
            .find(|file| links_loader(&linker, &loader, file))
            .cloned()
            .or(self.importer.take());
        self.libraries.retain(|file| {
            soname(file).is_some_and(|name| !is_found_as(&process, target, &name, file))
        });
        let file = self.loader.clone()?;
        let mut names = soname(&file)
            .into_iter()
            .chain([path::name(&file).to_owned()]);
        self.loader = Some(
            names
                .find(|name| is_found_as(&process, target, name, &file))
                .unwrap_or(file),
        );
        Some(())
    }
}

impl Options {
    /// Works out the program that is meant. Call it once, before anything is gathered.
    pub fn settle(&mut self, target: &Target, rules: &Rules) {
        let meant = match &self.app {
            Some(name) if self.view.is_empty() => {
                script::module_for(target, rules, &app::locate(target, name))
            }
            Some(_) => None,
            None => View::of_process(target, rules),
        };
        if let Some((program, view)) = meant {
            self.app = Some(program);
            self.view = view;
        }
        if let Some(program) = &self.app
            && self.view.is_seen
        {
            target.ignoring_unread(|| self.view.narrow(target, program));
        }
    }
}
