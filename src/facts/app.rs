//! One program's point of view: what it loads, and the names by which it opens OpenCL. A program can bring its own
//! libraries, and so fail where `clinfo` works.

use anyhow::{Result, anyhow, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::driver::Driver;
use super::loader::{Identity, LINK_NAME, NAME_STEM, is_opencl_function};
use super::strings;
use super::view::View;
use crate::elf::{Abi, Defect, Summary};
use crate::examined::Target;
use crate::linker::{Closure, Library, Linker, Process, SymbolCheck, Via};
use crate::rules::{Program, Rules};
use crate::tree::Miss;
use crate::{path, text, trace};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct App {
    pub path: String,
    pub closure: Closure,
    /// The names by which it opens OpenCL with `dlopen`. One is enough.
    #[serde(default)]
    pub opens: Vec<String>,
    /// None of those names leads to a library.
    #[serde(default)]
    pub opens_nothing: bool,
    #[serde(default)]
    pub is_static: bool,
    /// The architecture of the system's own programs.
    pub system_abi: Abi,
    #[serde(default, skip_serializing_if = "View::is_empty")]
    pub view: View,
}

/// Takes a path, or a name to look up in `PATH`.
pub fn locate(target: &Target, name: &str) -> String {
    let given = path::join(&target.working_directory, name.trim_start_matches("./"));
    let mut candidates = vec![given.clone()];
    if !name.contains('/') {
        let search = target.variable("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin");
        candidates.extend(search.split(':').map(|directory| path::join(directory, name)));
    }
    candidates.into_iter().find(|path| target.exists(path) && !target.is_directory(path)).unwrap_or(given)
}

pub fn open(target: &Target, name: &str) -> Result<(String, Summary)> {
    let path = locate(target, name);
    match target.summary(&path) {
        Ok(summary) => Ok((path, summary)),
        Err(Defect::NotElf) => bail!("--app: {path} is no program, library or script; try `cldoctor run -- COMMAND`"),
        Err(Defect::Path { miss: Miss::Absent }) if !target.is_this_process() => {
            bail!("--app: {path} does not exist in {}", target.name)
        }
        Err(defect) => Err(anyhow!("--app: {path} {defect}")),
    }
}

pub fn calls_opencl(target: &Target, file: &str) -> bool {
    let imports = target.object(file).and_then(|object| target.symbols(file, &object)?.imports());
    imports.is_ok_and(|imports| imports.iter().any(|import| is_opencl_function(&import.name)))
}

pub fn linked_loader(closure: &Closure) -> Option<&Library> {
    closure.libraries.iter().skip(1).find(|library| path::name(&library.name).starts_with(NAME_STEM))
}

/// The libraries that the program brings along, by its own search path.
fn bundled(closure: &Closure) -> impl Iterator<Item = &Library> {
    closure.libraries.iter().skip(1).filter(|library| matches!(library.via, Some(Via::Rpath | Via::Runpath)))
}

fn files(closure: &Closure) -> Vec<String> {
    closure.libraries.iter().filter_map(|library| library.path.clone()).collect()
}

fn names_in_text(target: &Target, closure: &Closure) -> Vec<String> {
    let files = closure.root().into_iter().chain(bundled(closure)).filter_map(Library::file);
    let strings = files.filter_map(|file| strings::containing(target, file, LINK_NAME).ok()).flatten();
    let is_name = |string: &String| path::name(string).starts_with(LINK_NAME) && !string.contains([' ', '%']);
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
        let (target, mut view) = (linker.target, view.clone());
        let first = view.interpreter.as_deref().unwrap_or(path);
        let mut closure = process.start(first, check).map_err(|defect| anyhow!("--app: {first} {defect}"))?;
        let is_module = trace::is_library(path) && target.object(path).is_ok_and(|it| it.interpreter.is_none());
        if first != path && closure.loads() {
            closure = process.link(path, check);
        } else if is_module {
            // The program that loads a module gives it these.
            closure.undefined.retain(|it| it.version.is_some() || is_opencl_function(&it.symbol));
            closure.more_undefined = None;
        }
        let own_loader = view.loader.iter().filter(|name| name.contains('/'));
        process.assume(view.importer.iter().chain(own_loader).chain(&view.libraries));
        if !view.is_seen {
            view.loader = Identity::by_exports(linker, rules, path).filter(|it| it.kind.is_loader()).map(|it| it.path);
            let shown = rules.programs.iter().filter(|rule| rule.is_shown_by(path, &files(&closure)));
            view.programs = shown.map(|rule| rule.id.to_string()).collect();
        }
        let (is_static, system_abi) = (closure.libraries.len() == 1 && !is_module, Linker::of_system(target).facts.abi);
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

    pub fn programs<'r>(&self, rules: &'r Rules) -> Vec<&'r Program> {
        self.view.programs.iter().filter_map(|id| rules.program(id)).collect()
    }

    fn names_opened(&self, target: &Target, rules: &Rules) -> Vec<String> {
        let (programs, value_of) = (self.programs(rules), |name: &str| target.variable(name));
        let of_rules: Vec<String> = programs.iter().flat_map(|rule| rule.names_opened(&value_of)).collect();
        if programs.iter().any(|rule| rule.named_loader(&value_of).is_some()) {
            of_rules
        } else if self.view.loader.is_some() || linked_loader(&self.closure).is_some() && of_rules.is_empty() {
            Vec::new()
        } else if self.view.is_seen || !of_rules.is_empty() {
            text::unique(self.view.sought.iter().cloned().chain(of_rules))
        } else {
            names_in_text(target, &self.closure)
        }
    }

    /// The name by which it gets OpenCL, where it gets it by none of `opens`.
    pub fn loader(&self, linker: &Linker, rules: &Rules) -> Option<String> {
        let by_exports = || {
            let found = files(&self.closure).into_iter().filter_map(|file| Identity::by_exports(linker, rules, &file));
            let is_used = |it: &Identity| it.is_surely_for_opencl(linker.target, &self.path);
            Identity::in_use(found.collect(), "").filter(is_used).map(|it| it.path)
        };
        self.view.loader.clone().or(linked_loader(&self.closure).map(|it| it.name.clone())).or_else(by_exports)
    }

    /// The libraries of the loader and the drivers that only this program's process would have.
    pub fn brings<'b>(&self, loader: &'b Closure, drivers: impl Iterator<Item = &'b Driver>) -> Vec<String> {
        let own: Vec<&String> = bundled(&self.closure).flat_map(|it| &it.path).chain(&self.view.libraries).collect();
        let of_drivers = drivers.flat_map(Driver::closures).flat_map(|closure| &closure.libraries);
        let libraries: Vec<&Library> = of_drivers.chain(loader.libraries.iter().skip(1)).collect();
        let is_own = |library: &&Library| {
            library.via == Some(Via::Rpath) || library.path.as_ref().is_some_and(|it| own.contains(&it))
        };
        text::unique(libraries.into_iter().rev().filter(is_own).filter_map(|library| library.path.clone()))
    }
}
