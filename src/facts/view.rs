//! What a program's own file does not show: what its process has loaded, or the interpreter that it runs in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::loader::Identity;
use super::{Options, app, script};
use crate::examined::{Target, mapped_files};
use crate::linker::{Binding, Linker, Process, SymbolCheck};
use crate::rules::Rules;
use crate::{path, trace};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct View {
    /// It comes from a live process, and not from files alone.
    pub is_seen: bool,
    /// The library that it got OpenCL from: its name if a search finds it, else its path.
    pub loader: Option<String>,
    /// The library that is linked with the loader, where the program is not.
    pub importer: Option<String>,
    /// The libraries that it had loaded. Once narrowed, only those that the program's search would not find.
    pub libraries: Vec<String>,
    /// The names by which it asked for OpenCL in vain.
    pub sought: Vec<String>,
    /// The ids of its rules.
    pub programs: Vec<String>,
    /// The program that loads it, if it is a module.
    pub interpreter: Option<String>,
    /// The script that was named.
    pub script: Option<String>,
}

impl View {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Only an interpreter was named, and this module is installed for it.
    pub fn is_guess(&self) -> bool {
        self.interpreter.is_some() && self.script.is_none()
    }

    /// The program of a process that runs, if it has anything of OpenCL loaded.
    fn of_process(target: &Target, rules: &Rules) -> Option<(String, Self)> {
        let program = target.guests_host()?.link(&format!("/proc/{}/exe", target.pid?))?;
        let linker = Linker::for_file(target, &program, &target.as_hint(|| target.summary(&program)).ok()?);
        let mapped = mapped_files(&target.as_hint(|| target.process_file("maps"))?).into_iter().map(|(file, _)| file);
        let libraries: Vec<String> = mapped.filter(|file| trace::is_library(file)).collect();
        let found = libraries.iter().filter_map(|file| target.as_hint(|| Identity::by_exports(&linker, rules, file)));
        let loader = Identity::in_use(found.collect(), target.variable("LD_PRELOAD").unwrap_or(""));
        let shown = rules.programs.iter().filter(|rule| rule.is_shown_by(&program, &libraries));
        let programs: Vec<String> = shown.map(|rule| rule.id.to_string()).collect();
        let loader = loader.filter(|it| it.is_surely_for_opencl(target, &program) || !programs.is_empty());
        let view = Self { is_seen: true, loader: loader.map(|it| it.path), libraries, programs, ..Self::default() };
        (view.loader.is_some() || !view.programs.is_empty()).then_some((program, view))
    }

    /// Leaves to the search what the search finds, so that an experiment or a fix can change it.
    fn narrow(&mut self, target: &Target, program: &str) -> Option<()> {
        let (linker, no_stand_ins) =
            (Linker::for_file(target, program, &target.summary(program).ok()?), Default::default());
        let mut process = Process::new(&linker, &no_stand_ins);
        process.start(program, SymbolCheck::None).ok()?;
        let is_found_as = |name: &str, file: &str| {
            let closure = process.dlopen(name, None, Binding::Lazy, SymbolCheck::None);
            closure.path().and_then(|found| target.real(found)) == target.real(file)
        };
        let soname = |file: &str| linker.examine(file).ok()?.soname.clone();
        let loader = self.loader.as_deref().and_then(soname);
        let imports =
            |file: &&String| linker.examine(file).is_ok_and(|it| loader.iter().any(|name| it.needed.contains(name)));
        self.importer = self.libraries.iter().find(imports).cloned().or(self.importer.take());
        self.libraries.retain(|file| soname(file).is_some_and(|name| !is_found_as(&name, file)));
        let file = self.loader.clone()?;
        let mut names = soname(&file).into_iter().chain([path::name(&file).to_owned()]);
        self.loader = Some(names.find(|name| is_found_as(name, &file)).unwrap_or(file));
        Some(())
    }
}

impl Options {
    /// Works out the program that is meant. Call it once, before anything is gathered.
    pub fn settle(&mut self, target: &Target, rules: &Rules) {
        let meant = match &self.app {
            Some(name) if self.view.is_empty() => script::module_for(target, rules, &app::locate(target, name)),
            Some(_) => None,
            None => View::of_process(target, rules),
        };
        if let Some((program, view)) = meant {
            (self.app, self.view) = (Some(program), view);
        }
        if let (Some(program), true) = (&self.app, self.view.is_seen) {
            target.as_hint(|| self.view.narrow(target, program));
        }
    }
}
