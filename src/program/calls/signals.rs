//! The signals of a process with a wrapped library: the wrapper's own stops, and crashes.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::crash::{self, Scene};
use super::maps::{Maps, Stack};
use super::question::Answers;
use super::serve::Inquiry;
use super::stop::Stop;
use super::wrapper::{self, AT_FAILURE, BEFORE, Descriptor, Frame, GO_ON};
use super::{Loaded, Watcher, record};
use crate::api::{self, FUNCTIONS, Role};
use crate::facts::calls::Crash;
use crate::facts::run::Exit;
use crate::probe::tracer::registers::Registers;
use crate::probe::tracer::{self, memory};

/// A handler has so long to end the process. A later signal is news.
const HANDLER_TIME: Duration = Duration::from_secs(10);

/// A signal that may end the process.
pub struct Fault {
    crash: Crash,
    number: i32,
    at: Instant,
    /// Its own thread was in the call.
    is_in_call: bool,
}

impl Watcher<'_> {
    /// The library, and the position in [`FUNCTIONS`].
    fn identify(&self, process: Pid, stop: &Stop) -> Option<(Loaded, usize)> {
        self.loaded(process).into_iter().find_map(|loaded| {
            let library = self.libraries.get(&loaded.library)?;
            let function = library
                .file
                .function_at(library.placement, stop.descriptor())?;
            Some((loaded, function))
        })
    }

    /// The OpenCL calls that a thread is in, innermost first, each with its function.
    pub(super) fn calls_on(&self, thread: Pid, process: Pid, stack: &Stack) -> Vec<(Stop, usize)> {
        let mut calls = Vec::new();
        for frame in stack.frames() {
            if let Some(stop) = Stop::read(thread, frame)
                && let Some((_, function)) = self.identify(process, &stop)
                && FUNCTIONS[function].name != api::DLSYM
            {
                calls.push((stop, function));
            }
        }
        calls
    }

    /// The thread asks a question for cldoctor. Its system calls are of no interest.
    pub fn is_asking(&self, thread: Pid) -> bool {
        let own = self.threads.get(&thread);
        own.is_some_and(|own| own.inquiry.is_some())
    }

    /// Says whether the signal is cldoctor's own doing, and must not reach the process.
    pub fn takes_signal(&mut self, thread: Pid, process: Pid, signal: i32, program: &str) -> bool {
        if !self.processes.contains_key(&process) {
            return false;
        }
        if signal == wrapper::SIGNAL {
            self.serve(thread, process).is_some()
        } else if crash::SIGNALS.contains(&signal) {
            self.at_fault(thread, process, signal, program) == Some(true)
        } else {
            false
        }
    }

    fn serve(&mut self, thread: Pid, process: Pid) -> Option<()> {
        let stop = Stop::read(thread, Registers::read(thread)?.stack())?;
        let (loaded, function) = self.identify(process, &stop)?;
        if stop.reason() == 0 {
            return None;
        }
        // A signal of the program's own was taken for this one.
        if stop.word(offset_of!(Frame, reply)) != 0 {
            return Some(());
        }
        stop.write(offset_of!(Frame, reply), GO_ON)?;
        let (key, mut inquiry) = match self.threads.entry(thread).or_default().inquiry.take() {
            Some((key, inquiry)) if inquiry.frame == stop.address => (key, inquiry),
            // A question has led to another wrapped call.
            Some(outer) => {
                self.threads.entry(thread).or_default().inquiry = Some(outer);
                return Some(());
            }
            None => match self.begin(process, &stop, loaded, function) {
                Some(inquiry) => (loaded.library, inquiry),
                None => return Some(()),
            },
        };
        let library = self.libraries.get_mut(&key)?;
        if inquiry.advance(&mut self.calls, library, &stop) {
            self.threads.entry(thread).or_default().inquiry = Some((key, inquiry));
        }
        Some(())
    }

    fn is_nested(&self, process: Pid, stop: &Stop, function: usize) -> bool {
        if self.loaded(process).len() < 2 {
            return false;
        }
        let stack = Maps::read(stop.thread).stack(stop.thread);
        let calls = self.calls_on(stop.thread, process, &stack);
        calls.get(1).is_some_and(|(_, outer)| *outer == function)
    }

    fn note_lookup(&mut self, process: Pid, stop: &Stop, function: usize) {
        let address = stop.arguments(&FUNCTIONS[function]).pop().unwrap_or(0);
        let name = memory::string(stop.thread, address as usize);
        if stop.reason() != AT_FAILURE {
            self.calls.absent.retain(|absent| *absent != name);
            return record::add_lookup(&mut self.calls.fetched, name);
        }
        // A program may look in several libraries, or on several platforms.
        let is_elsewhere = self.calls.fetched.contains(&name)
            || self
                .libraries_of(process)
                .any(|library| library.file.real(0, &name).is_some());
        if !is_elsewhere {
            record::add_lookup(&mut self.calls.absent, name);
        }
    }

    /// Nothing if the stop needs no question.
    fn begin(
        &mut self,
        process: Pid,
        stop: &Stop,
        loaded: Loaded,
        function: usize,
    ) -> Option<Inquiry> {
        let role = FUNCTIONS[function].role();
        let is_nested = self.is_nested(process, stop, function);
        let library = self.libraries.get_mut(&loaded.library)?;
        library.is_inner |= is_nested;
        library.read_slots(stop.thread);
        if stop.reason() != BEFORE {
            library.count_stop(stop.thread, function, stop.reason());
        }
        let is_new_kernel = role == Role::Launch && stop.reason() == BEFORE;
        if is_nested && !is_new_kernel {
            return None;
        }
        let own = self.threads.entry(stop.thread).or_default();
        let mut took = Duration::ZERO;
        if role == Role::Lookup {
            self.note_lookup(process, stop, function);
            return None;
        } else if role == Role::Build && stop.reason() == BEFORE {
            own.build_start = Some(Instant::now());
            return None;
        } else if role == Role::Build {
            took = own.build_start.take().map_or(took, |start| start.elapsed());
        }
        Some(Inquiry {
            frame: stop.address,
            function,
            process,
            base: loaded.base,
            is_nested,
            took,
            started: Instant::now(),
            buffer: None,
            answers: Answers::default(),
            pending: None,
        })
    }

    /// Says whether a question of cldoctor's has caused it, and was cut short.
    fn at_fault(&mut self, thread: Pid, process: Pid, signal: i32, program: &str) -> Option<bool> {
        let registers = Registers::read(thread)?;
        // Any other code means that a process has sent it.
        let is_of_processor = ptrace::getsiginfo(thread).ok()?.si_code > 0;
        let maps = Maps::read(thread);
        let stack = maps.stack(thread);
        let calls = self.calls_on(thread, process, &stack);
        let mut stops = calls.iter().map(|(stop, _)| stop);
        if let Some(asking) = stops.find(|stop| stop.word(offset_of!(Frame, resume)) != 0)
            && is_of_processor
        {
            return cut_question_short(asking, registers).map(|()| true);
        }
        let is_drivers = self.threads.get(&thread).is_some_and(|own| own.is_drivers);
        let own = self.processes.get_mut(&process)?;
        // A handler ends the process by raising a signal itself. One that carries on, as Java's
        // does, gets the next from the processor.
        let known = own.fault.as_ref();
        if !is_of_processor && known.is_some_and(|fault| fault.at.elapsed() < HANDLER_TIME) {
            return Some(false);
        }
        let scene = Scene {
            maps: &maps,
            stack: &stack,
            counter: registers.counter(),
            program,
            driver_files: &own.driver_files,
            works_for_driver: is_drivers || !calls.is_empty(),
        };
        let call = calls.last().map(|(_, function)| FUNCTIONS[*function].name);
        let crash = Crash {
            signal: tracer::signal_name(signal),
            site: scene.site(),
            file: scene.file().map(str::to_owned),
            call: call.map(str::to_owned),
            is_exception: call.is_some() && !is_of_processor && scene.is_terminating(self.host),
            ..Crash::default()
        };
        own.fault = Some(Fault {
            crash,
            number: signal,
            at: Instant::now(),
            is_in_call: call.is_some(),
        });
        Some(false)
    }

    /// Nothing unless the process has died of its last fault.
    pub(super) fn crash(&mut self, process: Pid, exit: &Exit, has_thrown: bool) -> Option<Crash> {
        let fault = self.processes.get_mut(&process)?.fault.take()?;
        let is_fatal = match exit {
            Exit::Killed { signal } => crash::SIGNALS
                .iter()
                .any(|number| tracer::signal_name(*number) == *signal),
            // A handler may exit as a shell would.
            Exit::Exited { status } => *status == 128 + fault.number,
        };
        if !is_fatal {
            return None;
        }
        let mut crash = fault.crash;
        crash.is_exception |= has_thrown && fault.is_in_call;
        for library in self.libraries_of(process) {
            let last = library.last_launched();
            let call = library.longest_call().map(|(call, _)| call.to_owned());
            crash.call = crash.call.or(call);
            crash.last_kernel = crash.last_kernel.or(last.map(|last| last.kernel.clone()));
            crash.device = crash.device.or(last.and_then(|last| last.device));
            crash.device = crash.device.or(library.only_device());
        }
        Some(crash)
    }
}

/// A driver may lack a function that the program never calls, and the loader then calls a null
/// pointer. The thread goes on as if the question had failed.
fn cut_question_short(stop: &Stop, registers: Registers) -> Option<()> {
    if stop.reason() == 0 && registers.counter() < crash::NULL_PAGE {
        // Or each launch would crash again.
        let queue_info = stop.descriptor() + offset_of!(Descriptor, queue_info);
        let kernel_info = stop.descriptor() + offset_of!(Descriptor, kernel_info);
        let is_past_queue = stop.word(offset_of!(Frame, device)) != 0
            || memory::word(stop.thread, queue_info) == Some(0);
        let function = if is_past_queue {
            kernel_info
        } else {
            queue_info
        };
        memory::write_word(stop.thread, function, 0);
    }
    let resume = stop.word(offset_of!(Frame, resume));
    registers
        .returning(resume, stop.address, -1)
        .write(stop.thread)
}
