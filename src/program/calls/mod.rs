//! Watches the OpenCL calls of the command's processes.
//!
//! When a process maps an OpenCL library, `redirect` puts the `wrapper` in front of it. The wrapper
//! counts in the process's own memory, and stops a thread only for news: a failure, a build, a
//! context, or a kernel that was not launched before. `serve` reads such a stop, and `record` adds
//! it all up when the last process with that library ends.

mod crash;
mod library;
mod loading;
mod maps;
mod observe;
mod question;
mod record;
mod redirect;
mod serve;
mod signals;
mod stop;
mod wrapper;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

pub use self::crash::LAST_WORDS;
use self::library::Library;
use self::loading::Loading;
use self::maps::Maps;
use self::redirect::OpenclFile;
use self::serve::Inquiry;
use self::signals::Fault;
use crate::api::Role;
use crate::facts::calls::{Calls, Wait};
use crate::facts::run::Exit;
use crate::target::Target;

/// How often the counters are read, to know how long a call has waited.
const SAMPLE_PERIOD: Duration = Duration::from_millis(100);

/// A wrapped library, as one process has it.
#[derive(Clone, Copy)]
struct Loaded {
    /// Its key in [`Watcher::libraries`].
    library: usize,
    base: usize,
}

/// A process that has a wrapped library.
#[derive(Default)]
struct Process {
    loaded: Vec<Loaded>,
    /// The wrapped files, and those that were mapped during a call or by a driver's thread.
    driver_files: Vec<String>,
    /// It is a crash only if the process dies of it.
    fault: Option<Fault>,
}

#[derive(Default)]
struct Thread {
    /// A driver has started it.
    is_drivers: bool,
    loading: Option<Loading>,
    /// With its library.
    inquiry: Option<(usize, Inquiry)>,
    build_start: Option<Instant>,
}

/// What was seen of one process's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// It has no wrapped library.
    #[default]
    None,
    /// It has one, and has not asked that for a platform or a device.
    Idle,
    Called,
}

pub struct Watcher<'w> {
    host: &'w Target,
    /// For each file that was mapped as code: what it is, if it has all of OpenCL.
    files: HashMap<String, Option<Rc<OpenclFile>>>,
    libraries: HashMap<usize, Library>,
    next_library: usize,
    processes: HashMap<Pid, Process>,
    threads: HashMap<Pid, Thread>,
    sampled: Instant,
    pub calls: Calls,
}

impl<'w> Watcher<'w> {
    pub fn new(host: &'w Target, calls: Calls) -> Self {
        Self {
            host,
            files: HashMap::new(),
            libraries: HashMap::new(),
            next_library: 0,
            processes: HashMap::new(),
            threads: HashMap::new(),
            sampled: Instant::now(),
            calls,
        }
    }

    fn loaded(&self, process: Pid) -> Vec<Loaded> {
        let process = self.processes.get(&process);
        process.map_or(Vec::new(), |process| process.loaded.clone())
    }

    fn libraries_of(&self, process: Pid) -> impl Iterator<Item = &Library> {
        let loaded = self.loaded(process).into_iter();
        loaded.filter_map(|loaded| self.libraries.get(&loaded.library))
    }

    /// The thread is inside a call, or a driver has started it.
    pub fn works_for_driver(&self, thread: Pid, process: Pid) -> bool {
        if self.threads.get(&thread).is_some_and(|own| own.is_drivers) {
            return true;
        }
        self.processes.contains_key(&process)
            && !self
                .calls_on(thread, process, &Maps::read(thread).stack(thread))
                .is_empty()
    }

    /// The child shares the wrapper's counters.
    pub fn forked(&mut self, parent: Option<Pid>, child: Pid) {
        if let Some(parent) = parent.and_then(|parent| self.processes.get(&parent)) {
            let process = Process {
                loaded: parent.loaded.clone(),
                driver_files: parent.driver_files.clone(),
                fault: None,
            };
            self.processes.entry(child).or_insert(process);
        }
    }

    /// `thread` is stopped, and has just started another.
    pub fn started(&mut self, thread: Pid, process: Pid, other: Pid) {
        if self.works_for_driver(thread, process) {
            self.threads.entry(other).or_default().is_drivers = true;
        }
    }

    /// Reads the counters, while the process's memory is still there.
    pub fn read(&mut self, thread: Pid, process: Pid) {
        for loaded in self.loaded(process) {
            if let Some(library) = self.libraries.get_mut(&loaded.library) {
                library.read_all(thread);
            }
        }
    }

    /// Call it often.
    pub fn sample(&mut self) {
        if self.processes.is_empty() || self.sampled.elapsed() < SAMPLE_PERIOD {
            return;
        }
        self.sampled = Instant::now();
        let mut done = Vec::new();
        for (pid, process) in &self.processes {
            for loaded in &process.loaded {
                if let Some(library) = self.libraries.get_mut(&loaded.library)
                    && !done.contains(&loaded.library)
                    && library.read_slots(*pid).is_some()
                {
                    done.push(loaded.library);
                }
            }
        }
    }

    /// How many kernels the process has launched by now.
    pub fn launches(&mut self, thread: Pid, process: Pid) -> u64 {
        let mut launches = 0;
        for loaded in self.loaded(process) {
            if let Some(library) = self.libraries.get_mut(&loaded.library) {
                library.read_slots(thread);
                launches += library.launches();
            }
        }
        launches
    }

    pub fn coverage(&self, process: Pid) -> Coverage {
        const DISCOVERY: [Role; 3] = [Role::Platforms, Role::Devices, Role::ContextOfType];
        let mut coverage = Coverage::None;
        for library in self.libraries_of(process) {
            if library.begun(&DISCOVERY) > 0 {
                return Coverage::Called;
            }
            coverage = Coverage::Idle;
        }
        coverage
    }

    pub fn end_thread(&mut self, thread: Pid) {
        let inquiry = self.threads.remove(&thread).and_then(|own| own.inquiry);
        if let Some((library, inquiry)) = inquiry
            && let Some(library) = self.libraries.get_mut(&library)
        {
            library.free_buffers.extend(inquiry.buffer);
        }
    }

    fn note_wait(&mut self, library: &Library) {
        let Some((call, since)) = library.longest_call() else {
            return;
        };
        let last = library.last_launched();
        let wait = Wait {
            call: call.to_owned(),
            milliseconds: since.elapsed().as_millis() as u64,
            watched_milliseconds: library.loaded.elapsed().as_millis() as u64,
            device: last.and_then(|last| last.device).or(library.only_device()),
            last_kernel: last.map(|last| last.kernel.clone()),
        };
        let known = self.calls.wait.as_ref();
        if known.is_none_or(|known| known.milliseconds < wait.milliseconds) {
            self.calls.wait = Some(wait);
        }
    }

    /// Without `exit`, the process runs another program, or goes on unwatched. `has_thrown` says
    /// that it has printed the last words of the C++ runtime.
    pub fn end(&mut self, pid: Pid, exit: Option<&Exit>, has_thrown: bool) {
        let crash = exit.and_then(|exit| self.crash(pid, exit, has_thrown));
        let Some(process) = self.processes.remove(&pid) else {
            return;
        };
        for Loaded { library: key, .. } in process.loaded {
            let Some(mut library) = self.libraries.remove(&key) else {
                continue;
            };
            for open in &mut library.failures {
                open.call.process_failed |=
                    open.process == pid && exit.is_some_and(Exit::is_failure);
            }
            let mut others = self.processes.values().flat_map(|other| &other.loaded);
            if others.any(|loaded| loaded.library == key) {
                self.libraries.insert(key, library);
                continue;
            }
            if crash.is_none() {
                self.note_wait(&library);
            }
            record::close(&mut self.calls, library);
        }
        if crash.is_some() {
            self.calls.crash = crash;
        }
    }

    /// Takes a last look at a process that goes on unwatched, and ends the wrapper's stops.
    pub fn abandon(&mut self, process: Pid) {
        self.read(process, process);
        for library in self.libraries_of(process) {
            library.end_all_stops(process);
        }
    }

    /// It has opened another file, so its last one is mapped.
    pub fn opens(&mut self, thread: Pid) {
        if let Some(own) = self.threads.get_mut(&thread) {
            own.loading = None;
        }
    }
}
