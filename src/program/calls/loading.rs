//! Follows the linker as it maps a library, and wraps one that has all of OpenCL.

use std::rc::Rc;

use nix::libc::c_long;
use nix::unistd::Pid;

use super::library::Library;
use super::redirect::{OpenclFile, Placement};
use super::{Loaded, Watcher};
use crate::facts::calls::Missed;
use crate::probe::tracer::allocate::{Allocation, Progress};
use crate::probe::tracer::calls::{self, FileMapping};
use crate::probe::tracer::registers::Registers;

const MAX_REMEMBERED: usize = 20_000;
const MAX_DRIVER_FILES: usize = 2000;

/// An OpenCL library that a thread is mapping.
pub struct Loading {
    descriptor: i32,
    base: usize,
    file: Rc<OpenclFile>,
    state: State,
}

enum State {
    Allocating(Box<Allocation>),
    Wrapped(Placement),
}

impl Watcher<'_> {
    fn opencl_file(&mut self, path: &str) -> Option<Rc<OpenclFile>> {
        if let Some(known) = self.files.get(path) {
            return known.clone();
        }
        let file = OpenclFile::read(self.host, path).map(Rc::new);
        if self.files.len() < MAX_REMEMBERED {
            self.files.insert(path.to_owned(), file.clone());
        }
        file
    }

    fn note_driver_file(&mut self, process: Pid, path: &str) {
        let files = &mut self.processes.entry(process).or_default().driver_files;
        if files.len() < MAX_DRIVER_FILES && !files.iter().any(|known| known == path) {
            files.push(path.to_owned());
        }
    }

    /// After `dlclose`, or where the linker maps the code twice, the wrapper is there already.
    fn reuse(&mut self, thread: Pid, process: Pid, path: &str, base: usize) -> Option<Placement> {
        for loaded in &mut self.processes.get_mut(&process)?.loaded {
            let library = self.libraries.get(&loaded.library)?;
            let is_in_use = loaded.base != base
                && library
                    .file
                    .is_redirected(thread, library.placement, loaded.base);
            if library.file.path == path && !is_in_use {
                loaded.base = base;
                return Some(library.placement);
            }
        }
        None
    }

    /// The thread stands at the end of the call with this `number` that made the mapping.
    pub fn mapped(&mut self, thread: Pid, process: Pid, number: c_long, mapping: FileMapping) {
        if self.calls.missed == Some(Missed::SwitchedOff) {
            return;
        }
        if mapping.is_code {
            let loading = self.start_loading(thread, process, number, mapping);
            if loading.is_some() || self.threads.contains_key(&thread) {
                self.threads.entry(thread).or_default().loading = loading;
            }
        }
        let own = self.threads.get(&thread);
        if let Some(loading) = own.and_then(|own| own.loading.as_ref())
            && loading.descriptor == mapping.descriptor
            && let State::Wrapped(placement) = loading.state
        {
            loading.file.redirect(thread, placement, loading.base);
        }
    }

    fn start_loading(
        &mut self,
        thread: Pid,
        process: Pid,
        number: c_long,
        mapping: FileMapping,
    ) -> Option<Loading> {
        let path = calls::proc_link(thread, &format!("fd/{}", mapping.descriptor))?;
        // The loader's calls are seen already, and a driver may use `dladdr` on its own functions.
        if self.works_for_driver(thread, process) {
            self.note_driver_file(process, &path);
            return None;
        }
        let file = self.opencl_file(&path)?;
        let address = Registers::read(thread)?.result();
        if (-4095..0).contains(&address) {
            return None;
        }
        let base = file.base(address as usize, mapping.offset)?;
        let state = match self.reuse(thread, process, &path, base) {
            Some(placement) => {
                file.write_wrapper(thread, placement, base)?;
                State::Wrapped(placement)
            }
            None => State::Allocating(Allocation::start(thread, number, file.areas())?),
        };
        Some(Loading {
            descriptor: mapping.descriptor,
            base,
            file,
            state,
        })
    }

    /// The thread makes system calls that are cldoctor's own, and must not be let go.
    pub fn is_allocating(&self, thread: Pid) -> bool {
        let own = self.threads.get(&thread);
        let loading = own.and_then(|own| own.loading.as_ref());
        loading.is_some_and(|loading| matches!(loading.state, State::Allocating(_)))
    }

    pub fn is_any_allocating(&self) -> bool {
        self.threads
            .keys()
            .any(|thread| self.is_allocating(*thread))
    }

    /// At the end of such a call. `in_scope` has the program and its libraries, in their order.
    pub fn allocated(&mut self, thread: Pid, process: Pid, in_scope: &[String]) -> Option<()> {
        let loading = self.threads.get_mut(&thread)?.loading.take()?;
        let State::Allocating(allocation) = loading.state else {
            return None;
        };
        let state = match allocation.advance(thread) {
            Progress::Running(allocation) => State::Allocating(allocation),
            Progress::Refused => {
                self.calls.missed = Some(Missed::NoMemory);
                return None;
            }
            Progress::Done(addresses) => {
                let placement = Placement {
                    code: addresses[0],
                    shared: addresses[1],
                };
                let file = &loading.file;
                file.write_wrapper(thread, placement, loading.base)?;
                self.add_library(thread, process, file, placement, loading.base);
                file.redirect(thread, placement, loading.base);
                file.redirect_lookups(self.host, thread, placement, in_scope);
                State::Wrapped(placement)
            }
        };
        self.threads.get_mut(&thread)?.loading = Some(Loading { state, ..loading });
        Some(())
    }

    fn add_library(
        &mut self,
        thread: Pid,
        process: Pid,
        file: &Rc<OpenclFile>,
        placement: Placement,
        base: usize,
    ) {
        let library = self.next_library;
        self.next_library += 1;
        self.libraries
            .insert(library, Library::new(thread, Rc::clone(file), placement));
        let own = self.processes.entry(process).or_default();
        own.loaded.push(Loaded { library, base });
        self.note_driver_file(process, &file.path);
    }
}
