//! Follows one program through the linker model, to the loader that it would get.

use anyhow::{Result, anyhow, bail};

use super::{program, script, strings};
use crate::elf::{Defect, Summary};
use crate::facts::app::{App, bundled, linked_loader};
use crate::facts::loader::{Identity, LINK_NAME, is_opencl_function};
use crate::facts::view::View;
use crate::linker::{Closure, Library, Linker, Process, SymbolCheck};
use crate::rules::Rules;
use crate::target::Target;
use crate::tree::Miss;
use crate::{path, text, trace};

/// Takes a path, or a name to look up in `PATH`.
pub fn locate(target: &Target, name: &str) -> String {
    let given = path::join(&target.working_directory, name.trim_start_matches("./"));
    let mut candidates = vec![given.clone()];
    if !name.contains('/') {
        let search = target
            .variable("PATH")
            .unwrap_or("/usr/local/bin:/usr/bin:/bin");
        candidates.extend(
            search
                .split(':')
                .map(|directory| path::join(directory, name)),
        );
    }
    candidates
        .into_iter()
        .find(|path| target.exists(path) && !target.is_directory(path))
        .unwrap_or(given)
}

/// A system that does not run has no working directory. A program with a relative search path, such
/// as `-rpath .`, is started in its own. Returns a name that still leads to the program.
pub fn start_beside(target: &mut Target, name: &str) -> String {
    if !target.kind.has_own_kernel() {
        return name.to_owned();
    }
    let program = locate(target, name);
    target.working_directory = path::parent(&program).to_owned();
    program
}

pub fn open(target: &Target, name: &str) -> Result<(String, Summary)> {
    let path = locate(target, name);
    match target.summary(&path) {
        Ok(summary) => Ok((path, summary)),
        Err(Defect::NotElf) => {
            bail!("--app: {path} is no program, library or script; try `cldoctor run -- COMMAND`")
        }
        Err(Defect::Path { miss: Miss::Absent }) if !target.is_this_process() => {
            bail!("--app: {path} does not exist in {}", target.name)
        }
        Err(defect) => Err(anyhow!("--app: {path} {defect}")),
    }
}

pub fn calls_opencl(target: &Target, file: &str) -> bool {
    let imports = target
        .object(file)
        .and_then(|object| target.symbols(file, &object)?.imports());
    imports.is_ok_and(|imports| {
        imports
            .iter()
            .any(|import| is_opencl_function(&import.name))
    })
}

fn files(closure: &Closure) -> Vec<String> {
    closure
        .libraries
        .iter()
        .filter_map(|library| library.path.clone())
        .collect()
}

fn names_in_text(target: &Target, closure: &Closure) -> Vec<String> {
    let files = closure
        .root()
        .into_iter()
        .chain(bundled(closure))
        .filter_map(Library::file);
    let strings = files
        .filter_map(|file| strings::containing(target, file, LINK_NAME).ok())
        .flatten();
    let is_name =
        |string: &String| path::name(string).starts_with(LINK_NAME) && !string.contains([' ', '%']);
    text::unique(strings.filter(is_name))
}

impl App {
    pub fn start(
        linker: &Linker,
        rules: &Rules,
        process: &mut Process,
        (path, view): (&str, &View),
        check: SymbolCheck,
    ) -> Result<Self> {
        let target = linker.target;
        let mut view = view.clone();
        let first = view.interpreter.as_deref().unwrap_or(path);
        let mut closure = process
            .start(first, check)
            .map_err(|defect| anyhow!("--app: {first} {defect}"))?;
        let is_module = trace::is_library(path)
            && target
                .object(path)
                .is_ok_and(|object| object.interpreter.is_none());
        if first != path && closure.loads() {
            let trial = process.clone().link(path, SymbolCheck::None);
            let mut preloaded = Vec::new();
            for (_, library) in trial.missing().filter(|_| !view.is_seen) {
                let find = || script::of_other_package(target, first, &library.name);
                preloaded.extend(target.ignoring_unread(find));
            }
            process.assume(preloaded.iter());
            closure = process.link(path, check);
        } else if is_module {
            // The program that loads a module gives it these.
            closure.undefined.retain(|undefined| {
                undefined.version.is_some() || is_opencl_function(&undefined.symbol)
            });
            closure.more_undefined = None;
        }
        let own_loader = view.loader.iter().filter(|name| name.contains('/'));
        process.assume(
            view.importer
                .iter()
                .chain(own_loader)
                .chain(&view.libraries),
        );
        if !view.is_seen {
            view.loader = Identity::by_exports(linker, rules, path)
                .filter(|loader| loader.kind.is_loader())
                .map(|loader| loader.path);
            let shown = rules
                .programs
                .iter()
                .filter(|rule| rule.is_shown_by(path, &files(&closure)));
            view.programs = shown.map(|rule| rule.id.to_string()).collect();
            view.without_backend =
                program::without_backend(target, rules, &view.programs, path, &files(&closure));
        }
        let is_static = closure.libraries.len() == 1 && !is_module;
        let system_abi = Linker::of_system(target).facts.abi;
        let mut app = Self {
            path: path.to_owned(),
            closure,
            opens: Vec::new(),
            opens_nothing: false,
            is_static,
            system_abi,
            view,
        };
        app.opens = app.names_opened(target, rules);
        Ok(app)
    }

    fn names_opened(&self, target: &Target, rules: &Rules) -> Vec<String> {
        let programs = self.programs(rules);
        let value_of = |name: &str| target.variable(name);
        let with_backend = programs.iter().filter(|rule| !self.lacks_backend(&rule.id));
        let has_no_backend = !programs.is_empty() && with_backend.clone().next().is_none();
        let programs = Vec::from_iter(with_backend.flat_map(|rule| rules.lineage(rule)));
        let of_rules: Vec<String> = programs
            .iter()
            .flat_map(|rule| rule.names_opened(&value_of))
            .collect();
        if programs
            .iter()
            .any(|rule| rule.named_loader(&value_of).is_some())
        {
            of_rules
        } else if self.view.loader.is_some()
            || linked_loader(&self.closure).is_some() && of_rules.is_empty()
        {
            Vec::new()
        } else if self.view.is_seen || has_no_backend || !of_rules.is_empty() {
            text::unique(self.view.sought.iter().cloned().chain(of_rules))
        } else {
            names_in_text(target, &self.closure)
        }
    }

    fn loader_by_exports(&self, linker: &Linker, rules: &Rules) -> Option<String> {
        let found = files(&self.closure)
            .into_iter()
            .filter_map(|file| Identity::by_exports(linker, rules, &file));
        let is_used = |loader: &Identity| loader.is_surely_for_opencl(linker.target, &self.path);
        Identity::in_use(found.collect(), "")
            .filter(is_used)
            .map(|loader| loader.path)
    }

    /// The name by which it gets OpenCL, where it gets it by none of `opens`.
    pub fn loader(&self, linker: &Linker, rules: &Rules) -> Option<String> {
        self.view
            .loader
            .clone()
            .or(linked_loader(&self.closure).map(|library| library.name.clone()))
            .or_else(|| self.loader_by_exports(linker, rules))
    }
}
