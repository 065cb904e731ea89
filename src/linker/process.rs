//! A modelled process: what is loaded in it, and the breadth-first loading of more. The order
//! matters, because a library that is loaded already is not sought again.

use std::collections::BTreeMap;
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};

use super::binding::{self, Binding, SymbolCheck};
use super::model::{self, Accepted, Mapped, Place, Refusal, Request, SearchList};
use super::{Attempt, Closure, Libc, Library, Linker, Via, bionic, musl};
use crate::elf::{Defect, Object};
use crate::path;
use crate::tree::FileId;
use crate::tree::Miss;

/// Large desktop programs load a few hundred.
const MAX_LIBRARIES: usize = 10_000;
/// For one closure: the number of files looked for, and of those that are recorded per library.
const MAX_ATTEMPTS: usize = 500_000;
const MAX_RECORDED_ATTEMPTS: usize = 200;
const SETUID_OR_SETGID: u32 = 0o6000;

#[derive(Clone)]
pub struct Process<'l> {
    linker: &'l Linker<'l>,
    mapped: Vec<Mapped>,
    by_name: HashMap<String, usize>,
    by_file: HashMap<FileId, usize>,
    /// The objects whose symbols every later one can use.
    global: Vec<usize>,
    program: Option<usize>,
    /// A setuid program ignores the linker's variables.
    is_secure: bool,
    /// Some global object could not be read, so an undefined symbol proves nothing.
    has_unknown_symbols: bool,
    /// Something that was loaded at start-up asked for it.
    stack_is_executable: bool,
    stand_ins: &'l BTreeMap<String, String>,
}

/// One call of the linker, while it runs.
struct Load {
    closure: Closure,
    /// Each mapped object of the closure, with its index among the libraries.
    members: Vec<(usize, usize)>,
    listed: HashSet<usize>,
    unresolved: HashSet<String>,
    at_run_time: bool,
    attempts: usize,
}

enum Found {
    Object(usize),
    /// Part of Android's runtime, with no file in this tree.
    BuiltIn,
    Nothing,
}

impl Load {
    fn new(at_run_time: bool) -> Self {
        let (listed, unresolved) = Default::default();
        Self {
            closure: Closure::default(),
            members: Vec::new(),
            listed,
            unresolved,
            at_run_time,
            attempts: 0,
        }
    }
}

fn fatal_refusal(defect: Defect) -> Refusal {
    Refusal {
        defect,
        fatal: true,
    }
}

fn brings_program_down(model: &dyn super::model::Model, attempt: &Attempt) -> bool {
    attempt.fatal
        && attempt
            .defect
            .as_ref()
            .is_some_and(|defect| model.overlooks(defect))
}

/// A library searches the RPATH of the one that needed it.
fn is_needed_by(file: &Accepted, known: &Mapped) -> bool {
    file.object
        .soname
        .as_ref()
        .is_some_and(|soname| known.file.object.needed.contains(soname))
}

impl<'l> Process<'l> {
    /// Holds only the linker. `stand_ins` maps names to files that are followed if the search
    /// fails.
    pub fn new(linker: &'l Linker<'l>, stand_ins: &'l BTreeMap<String, String>) -> Self {
        let (mapped, by_name, by_file, global) = Default::default();
        let mut process = Self {
            linker,
            mapped,
            by_name,
            by_file,
            global,
            program: None,
            is_secure: false,
            has_unknown_symbols: false,
            stack_is_executable: false,
            stand_ins,
        };
        if let Some(interpreter) = &linker.facts.interpreter
            && let Ok(file) = process.read_program(interpreter)
        {
            let place = Place {
                via: Via::Interpreter,
                path: interpreter.clone(),
                namespace: 0,
                listed: true,
            };
            let index = process.map(&place, file, None);
            process
                .by_name
                .insert(path::name(interpreter).to_owned(), index);
            process.global.push(index);
        }
        process
    }

    fn read_program(&self, path: &str) -> Result<Accepted, Defect> {
        let entry = self.linker.target.resolve(path)?;
        let object = self.linker.target.object(path)?;
        Ok(Accepted {
            object: Rc::new(object),
            id: entry.meta.id,
            real: entry.real,
        })
    }

    /// Starts a program, with its preloads and everything that it needs.
    pub fn start(&mut self, path: &str, check: SymbolCheck) -> Result<Closure, Defect> {
        let target = self.linker.target;
        let file = self.read_program(path)?;
        let meta = target.resolve(path)?.meta;
        let is_set_id = meta.mode & SETUID_OR_SETGID != 0
            && target.user.as_ref().is_none_or(|user| user.uid != meta.uid);
        self.is_secure = is_set_id || target.privilege.is_some();
        let origin = path::parent(&file.real).to_owned();
        let interpreter = file.object.interpreter.clone();
        self.stack_is_executable |= file.object.layout.wants_executable_stack();
        let first_new = self.mapped.len();
        let index = self.map(
            &Place {
                via: Via::Path,
                path: path.to_owned(),
                namespace: 0,
                listed: true,
            },
            file,
            None,
        );
        self.mapped[index].origin = origin;
        self.program = Some(index);
        let mut load = Load::new(false);
        self.list(&mut load, path, Found::Object(index), Vec::new(), None);
        if let Some(name) =
            interpreter.filter(|name| self.linker.facts.libc != Libc::Bionic && target.lacks(name))
        {
            let tried = vec![Attempt {
                via: Via::Interpreter,
                path: name.clone(),
                defect: None,
                fatal: false,
            }];
            self.list(&mut load, &name, Found::Nothing, tried, Some(0));
        }
        self.preload(&mut load, Some(0));
        Ok(self.finish(load, first_new, self.binding_at_start(), check, true))
    }

    /// Stands for any ordinary program: the C library and the preloads, with no search path of its
    /// own.
    pub fn start_plain(&mut self) -> Closure {
        let mut load = Load::new(false);
        let libc = if self.linker.facts.libc == Libc::Glibc {
            "libc.so.6"
        } else {
            "libc.so"
        };
        self.request(&mut load, libc, None, None);
        self.preload(&mut load, None);
        self.finish(load, usize::MAX, Binding::Lazy, SymbolCheck::None, true)
    }

    /// Loads a library as if the program had been linked with it.
    pub fn link(&mut self, name: &str, check: SymbolCheck) -> Closure {
        let mut load = Load::new(false);
        let first_new = self.mapped.len();
        self.request(&mut load, name, self.program, None);
        self.finish(load, first_new, self.binding_at_start(), check, true)
    }

    /// Takes these files as loaded, so that they answer to their sonames. A live process shows
    /// which they are.
    pub fn assume<'f>(&mut self, files: impl Iterator<Item = &'f String>) {
        for path in files {
            if let Ok(file) = self.linker.verdict(path)
                && !self.by_file.contains_key(&file.id)
            {
                let parent = self
                    .mapped
                    .iter()
                    .position(|known| is_needed_by(&file, known))
                    .or(self.program);
                self.map(
                    &Place {
                        via: Via::Path,
                        path: path.clone(),
                        namespace: 0,
                        listed: true,
                    },
                    file,
                    parent,
                );
            }
        }
    }

    /// What `dlopen` would do, called from the loaded file `caller`. The process is left as it was.
    pub fn dlopen(
        &self,
        name: &str,
        caller: Option<&str>,
        binding: Binding,
        check: SymbolCheck,
    ) -> Closure {
        let mut process = self.clone();
        let mut load = Load::new(true);
        process.request(&mut load, name, self.position_of(caller), None);
        process.finish(load, self.mapped.len(), binding, check, false)
    }

    /// Whether the program's search would find a usable file of this name.
    pub fn can_find(&self, name: &str) -> bool {
        self.search(&mut Load::new(true), name, self.position_of(None), true)
            .0
            .is_some()
    }

    fn position_of(&self, file: Option<&str>) -> Option<usize> {
        self.mapped
            .iter()
            .position(|known| Some(&*known.path) == file)
    }

    /// A library with nothing loaded before it but the preloads, as `ldd` shows it.
    pub fn trace(mut self, name: &str, check: SymbolCheck) -> Closure {
        // Every program has the C library's symbols, whether or not this library names it.
        let mut program = self.clone();
        program.start_plain();
        self.stack_is_executable = program.stack_is_executable;
        self.preload(&mut Load::new(false), None);
        let mut load = Load::new(true);
        self.request(&mut load, name, None, None);
        self.preload(&mut load, Some(0));
        let mut closure = self.finish(load, 0, Binding::Now, SymbolCheck::None, false);
        if check != SymbolCheck::None {
            let bound = program.dlopen(name, None, Binding::Now, check);
            let Closure {
                undefined,
                more_undefined,
                unchecked,
                ..
            } = bound;
            closure = Closure {
                undefined,
                more_undefined,
                unchecked,
                ..closure
            };
        }
        closure
    }

    fn is_musl(&self) -> bool {
        self.linker.facts.libc == Libc::Musl
    }

    /// musl puts off nothing, except when `dlopen` asks it to.
    fn binding_at_start(&self) -> Binding {
        if self.is_musl() {
            Binding::Now
        } else {
            Binding::Lazy
        }
    }

    fn variable(&self, name: &str) -> &'l str {
        if self.is_secure {
            ""
        } else {
            self.linker.target.variable(name).unwrap_or("")
        }
    }

    fn preload(&mut self, load: &mut Load, needed_by: Option<usize>) {
        let variable = self
            .variable("LD_PRELOAD")
            .split([' ', ':'])
            .filter(|name| !name.is_empty())
            .map(str::to_owned);
        let model = self.linker.model.as_ref();
        for name in variable
            .chain(model.preloads(self.linker.target))
            .take(MAX_LIBRARIES)
        {
            // musl does not search the program's own paths for a preload, nor for what that needs.
            let requester = if self.is_musl() { None } else { self.program };

            match self.find(&mut Load::new(false), &name, requester, false) {
                (Found::Object(index), tried) => {
                    self.mapped[index].via = Via::Preload;
                    self.list(load, &name, Found::Object(index), tried, needed_by);
                }
                (found, tried)
                    if tried
                        .iter()
                        .any(|attempt| brings_program_down(model, attempt)) =>
                {
                    self.list(load, &name, found, tried, needed_by)
                }
                _ => load.closure.ignored_preloads.push(name),
            }
        }
    }

    /// Loads what the members need, then checks the objects from `first_new` on.
    fn finish(
        &mut self,
        mut load: Load,
        first_new: usize,
        binding: Binding,
        check: SymbolCheck,
        is_global: bool,
    ) -> Closure {
        let mut next = 0;
        'members: while let Some(&(index, position)) = load.members.get(next) {
            for name in &Rc::clone(&self.mapped[index].file.object).needed {
                if load.closure.libraries.len() >= MAX_LIBRARIES || load.attempts >= MAX_ATTEMPTS {
                    load.closure.unchecked.push(format!(
                        "the search passed its limit of {MAX_LIBRARIES} libraries or \
                        {MAX_ATTEMPTS} places"
                    ));
                    load.closure.is_cut_short = true;
                    break 'members;
                }
                self.request(&mut load, name, Some(index), Some(position));
            }
            next += 1;
        }
        let mut closure = load.closure;
        let members = load.members.iter().map(|(index, _)| *index);
        let new: Vec<&Mapped> = members
            .clone()
            .filter(|index| *index >= first_new)
            .map(|index| &self.mapped[index])
            .collect();
        let provider = |name: &str| self.by_name.get(name).map(|index| &self.mapped[*index]);
        closure.version_problems = binding::version_problems(self.linker, &new, &provider);
        // With a library missing, its symbols would all be reported as well.
        let is_whole = closure
            .libraries
            .iter()
            .all(|library| library.file().is_some() && library.via != Some(Via::BuiltIn));
        if is_whole && !self.has_unknown_symbols && closure.unchecked.is_empty() {
            let scope = crate::text::unique(self.global.iter().copied().chain(members.clone()));
            let scope = scope.into_iter().map(|index| &self.mapped[index]).collect();
            binding::find_undefined(self.linker, &new, scope, binding, check, &mut closure);
        }
        if is_global {
            self.global.extend(members);
            self.has_unknown_symbols |= closure
                .libraries
                .iter()
                .any(|library| library.via == Some(Via::BuiltIn));
        }
        closure
    }

    fn request(
        &mut self,
        load: &mut Load,
        name: &str,
        requester: Option<usize>,
        needed_by: Option<usize>,
    ) {
        let (found, tried) = self.find(
            load,
            name,
            requester,
            load.at_run_time && needed_by.is_none(),
        );
        self.list(load, name, found, tried, needed_by);
    }

    /// Adds an answer to the closure, unless it is there already.
    fn list(
        &mut self,
        load: &mut Load,
        name: &str,
        found: Found,
        mut tried: Vec<Attempt>,
        needed_by: Option<usize>,
    ) {
        if matches!(found, Found::Object(index) if load.listed.contains(&index)) {
            return;
        }
        let mut library = Library {
            name: name.to_owned(),
            needed_by,
            ..Library::default()
        };
        let member = match found {
            Found::Object(index) => {
                tried.retain(|attempt| attempt.defect.is_some());
                let real_name = path::name(&self.mapped[index].file.real);
                library.real_name = if real_name != path::name(name) {
                    Some(real_name.to_owned())
                } else {
                    None
                };
                library.path = Some(self.mapped[index].path.clone());
                library.via = Some(self.mapped[index].via);
                Some(index)
            }
            Found::BuiltIn | Found::Nothing if !load.unresolved.insert(name.to_owned()) => return,
            Found::BuiltIn => {
                tried.clear();
                library.path = Some(format!(
                    "/system/{}/{name}",
                    if self.linker.facts.abi.is_64 {
                        "lib64"
                    } else {
                        "lib"
                    }
                ));
                library.via = Some(Via::BuiltIn);
                None
            }
            Found::Nothing => {
                let parent = load
                    .members
                    .binary_search_by_key(&needed_by, |(_, position)| Some(*position));
                let member = self.map_stand_in(
                    name,
                    parent.map_or(self.program, |at| Some(load.members[at].0)),
                );
                library.stand_in = member.map(|index| self.mapped[index].path.clone());
                member
            }
        };
        if let Some(index) = member {
            library.libc = self
                .linker
                .facts
                .libc
                .other_in(&self.mapped[index].file.object);
            load.listed.insert(index);
            load.members.push((index, load.closure.libraries.len()));
        }
        library.tried = tried;
        load.closure.libraries.push(library);
    }

    fn map_stand_in(&mut self, name: &str, parent: Option<usize>) -> Option<usize> {
        let path = self.stand_ins.get(name)?;
        let file = self.linker.verdict(path).ok()?;
        let place = Place {
            via: Via::Path,
            path: path.clone(),
            namespace: 0,
            listed: true,
        };
        let index = self
            .by_file
            .get(&file.id)
            .copied()
            .unwrap_or_else(|| self.map(&place, file, parent));
        self.by_name.insert(name.to_owned(), index);
        Some(index)
    }

    fn map(&mut self, place: &Place, file: Accepted, parent: Option<usize>) -> usize {
        let index = self.mapped.len();
        // musl never reads a soname.
        let soname = if self.is_musl() {
            None
        } else {
            file.object.soname.clone()
        };
        for name in soname.into_iter().chain([place.path.clone()]) {
            self.by_name.entry(name).or_insert(index);
        }
        self.by_file.insert(file.id, index);
        let origin = path::join(
            &self.linker.target.working_directory,
            path::parent(&place.path),
        );
        let hands_down =
            |object: &Object| object.rpath.is_some() || self.is_musl() && object.runpath.is_some();
        let parent = parent.map(|parent| {
            let known = &self.mapped[parent];
            if hands_down(&known.file.object) {
                parent
            } else {
                known.parent.unwrap_or(parent)
            }
        });
        self.mapped.push(Mapped {
            path: place.path.clone(),
            via: place.via,
            file,
            origin,
            parent,
            namespace: place.namespace,
        });
        index
    }

    fn find(
        &mut self,
        load: &mut Load,
        name: &str,
        requester: Option<usize>,
        is_dlopen: bool,
    ) -> (Found, Vec<Attempt>) {
        let facts = &self.linker.facts;
        let is_musl_itself = self.is_musl() && musl::is_built_in(name);
        let known_as = if is_musl_itself {
            facts.interpreter.as_deref().unwrap_or(name)
        } else {
            name
        };
        // A stand-in is still missing, for each later load that asks for it.
        if let Some(index) = self.by_name.get(known_as).filter(|index| {
            self.stand_ins.get(name) != Some(&self.mapped[**index].path)
                || self.mapped[**index].via != Via::Path
        }) {
            return (Found::Object(*index), Vec::new());
        }
        let (hit, tried) = self.search(load, name, requester, is_dlopen);
        let Some((place, file)) = hit else {
            let is_built_in = facts.libc == Libc::Bionic && bionic::is_runtime_library(name);
            return (
                if is_built_in {
                    Found::BuiltIn
                } else {
                    Found::Nothing
                },
                tried,
            );
        };
        self.stack_is_executable |=
            !load.at_run_time && file.object.layout.wants_executable_stack();
        let index = match self.by_file.get(&file.id) {
            Some(index) => *index,
            // The caller of dlopen hands down no search path; the program does.
            None => self.map(
                &place,
                file,
                if is_dlopen { self.program } else { requester },
            ),
        };
        if !name.contains('$') {
            self.by_name.insert(name.to_owned(), index);
        }
        (Found::Object(index), tried)
    }

    fn search(
        &self,
        load: &mut Load,
        name: &str,
        requester: Option<usize>,
        is_dlopen: bool,
    ) -> (Option<(Place, Accepted)>, Vec<Attempt>) {
        let model = self.linker.model.as_ref();
        let target = self.linker.target;
        let program = self.program.map(|index| &self.mapped[index]);
        let request = Request {
            name,
            mapped: &self.mapped,
            requester: requester.map(|index| &self.mapped[index]),
            program,
            library_path: self.variable("LD_LIBRARY_PATH"),
            is_dlopen,
        };
        let mut hit = None;
        let mut tried = Vec::new();
        let mut search = |list: SearchList| {
            for place in list {
                load.attempts += 1;
                match self.judge(&request, &place, load.at_run_time) {
                    Ok(file) => {
                        hit = Some((place, file));
                        return true;
                    }
                    Err(Refusal { defect, fatal }) => {
                        // A directory that is itself a loop counts as absent.
                        let ends_list = place.listed
                            && defect == Miss::LinkLoop.into()
                            && target.is_directory(path::parent(&place.path));
                        let defect = Some(defect).filter(|defect| *defect != Miss::Absent.into());
                        if fatal
                            || (place.listed || defect.is_some())
                                && tried.len() < MAX_RECORDED_ATTEMPTS
                        {
                            tried.push(Attempt {
                                via: place.via,
                                path: place.path,
                                defect,
                                fatal,
                            });
                        }
                        if fatal || ends_list {
                            return fatal;
                        }
                    }
                }
            }
            false
        };
        if name.contains('/') {
            search(model::places(
                Via::Path,
                [&target.working_directory],
                &model.expand_path(target, &request),
            ));
        } else {
            model.search(target, &request, &mut search);
        }
        (hit, tried)
    }

    fn judge(&self, request: &Request, place: &Place, at_run_time: bool) -> model::Verdict {
        let model = self.linker.model.as_ref();
        let target = self.linker.target;
        let file = self.linker.verdict(&place.path)?;

        model
            .check_namespace(target, request, place, &file.real)
            .map_err(fatal_refusal)?;
        if at_run_time && !self.by_file.contains_key(&file.id) {
            model
                .check_dlopen(target, &file.object, self.stack_is_executable)
                .map_err(fatal_refusal)?;
        }
        Ok(file)
    }
}
