//! Serves a thread that the wrapper has stopped: has it ask its questions, and notes the result.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::library::{Launched, Library, MAX_NAMED_KERNELS, OpenFailure};
use super::observe::{self, Observed, Observer};
use super::question::{Answers, Question};
use super::record;
use super::stop::Stop;
use super::wrapper::{AT_FAILURE, BEFORE, Descriptor, Frame};
use crate::api::{self, FUNCTIONS, Role};
use crate::facts::calls::{Asked, Calls, FailedCall, UsedDevice};
use crate::probe::tracer::memory;

/// After this time, a stop asks no further question.
const PATIENCE: Duration = Duration::from_secs(20);
/// The length of an answer comes first in its buffer.
const LENGTH_BYTES: usize = size_of::<u64>();

/// A stop that is being served.
pub struct Inquiry {
    pub frame: usize,
    pub function: usize,
    pub process: Pid,
    /// Where the library is loaded.
    pub base: usize,
    /// The same call is in progress in another wrapped library.
    pub is_nested: bool,
    /// For a build: how long it took.
    pub took: Duration,
    pub started: Instant,
    pub buffer: Option<usize>,
    pub answers: Answers,
    pub pending: Option<Question>,
}

/// A call, and its devices that were not known yet.
struct Reading {
    observed: Observed,
    new_devices: Vec<(u64, UsedDevice)>,
}

impl Inquiry {
    fn take_answer(&mut self, library: &Library, stop: &Stop) {
        let Some((question, buffer)) = self.pending.take().zip(self.buffer) else {
            return;
        };
        let buffer = library.placement.buffer(buffer);
        let mut answer = None;
        if stop.word(offset_of!(Frame, answer)) as i32 == 0 {
            let units = memory::word(stop.thread, buffer).unwrap_or(0);
            let length = units.min(question.room()) * question.unit;
            let length = question.bytes.unwrap_or(length);
            answer = Some(memory::bytes(stop.thread, buffer + LENGTH_BYTES, length));
        }
        self.answers.add(question, answer);
    }

    fn ask(&mut self, library: &mut Library, stop: &Stop, question: &Question) -> Option<()> {
        let real = library.file.real(self.base, question.function)?;
        if self.started.elapsed() > PATIENCE {
            return None;
        }
        self.buffer = self.buffer.or_else(|| library.free_buffers.pop());
        let buffer = library.placement.buffer(self.buffer?);
        memory::write_word(stop.thread, buffer, 0)?;
        let mut arguments = question.first_arguments.clone();
        arguments.extend([question.room(), buffer + LENGTH_BYTES, buffer].map(|word| word as u64));
        stop.request(api::find(question.function)?, real, &arguments)
    }

    fn read(&self, library: &Library, stop: &Stop) -> Reading {
        let function = &FUNCTIONS[self.function];
        let observer = Observer {
            library,
            stop,
            answers: &self.answers,
            function,
            arguments: stop.arguments(function),
            status: self.status(stop),
        };
        let observed = observer.observe();
        let mut new_devices = Vec::new();
        for handle in &observed.devices {
            if !library.devices.contains_key(handle) {
                new_devices.push((*handle, observe::describe(&self.answers, *handle)));
            }
        }
        Reading {
            observed,
            new_devices,
        }
    }

    fn status(&self, stop: &Stop) -> i32 {
        let function = &FUNCTIONS[self.function];
        // `clLinkProgram` returns a program also when it fails, so that its log can be read.
        let may_have_failed = stop.reason() == AT_FAILURE || function.name == "clLinkProgram";
        if may_have_failed {
            stop.status(function)
        } else {
            0
        }
    }

    /// Says whether the thread is to ask a question and stop again.
    pub fn advance(&mut self, calls: &mut Calls, library: &mut Library, stop: &Stop) -> bool {
        self.take_answer(library, stop);
        let reading = loop {
            let reading = self.read(library, stop);
            let Some(question) = self.answers.take_wanted() else {
                break reading;
            };
            if self.ask(library, stop, &question).is_some() {
                self.pending = Some(question);
                return true;
            }
            self.answers.add(question, None);
        };
        library.free_buffers.extend(self.buffer.take());
        self.note(calls, library, stop, reading);
        false
    }

    fn note(&self, calls: &mut Calls, library: &mut Library, stop: &Stop, reading: Reading) {
        for (handle, device) in reading.new_devices {
            if !device.info.name.is_empty()
                && let Some(position) = record::add_device(calls, device)
            {
                library.devices.insert(handle, position);
            }
        }
        let mut observed = reading.observed;
        let handle = observed.devices.first();
        let device = handle.and_then(|handle| library.devices.get(handle).copied());
        if stop.reason() == BEFORE {
            return self.note_kernel(library, stop, observed, device);
        }
        if let Asked::Build(build) = &mut observed.asked {
            build.milliseconds = self.took.as_millis() as u64;
            calls.build_milliseconds += build.milliseconds;
        }
        let has_failed = stop.reason() == AT_FAILURE || self.status(stop) != 0;
        if has_failed || observed.build_status.is_some() {
            self.note_failure(library, stop, observed, device);
        } else if let Asked::Build(build) = observed.asked {
            record::add_build(calls, build);
        }
    }

    fn note_kernel(
        &self,
        library: &mut Library,
        stop: &Stop,
        observed: Observed,
        device: Option<usize>,
    ) {
        let launched = Launched {
            position: 0,
            device,
            kernel: observed.kernel.unwrap_or_default(),
            is_nested: self.is_nested,
            count: 0,
        };
        let key = stop.word(offset_of!(Frame, key));
        match library.add_kernel(stop.thread, key, launched) {
            Some(entry) => stop.write(offset_of!(Frame, entry), entry),
            None => library.end_stops(stop.thread, self.function, BEFORE),
        };
        if library.kernels.len() >= MAX_NAMED_KERNELS {
            let kernel_info = stop.descriptor() + offset_of!(Descriptor, kernel_info);
            memory::write_word(stop.thread, kernel_info, 0);
        }
    }

    fn note_failure(
        &self,
        library: &mut Library,
        stop: &Stop,
        mut observed: Observed,
        device: Option<usize>,
    ) {
        let function = &FUNCTIONS[self.function];
        let mut call = FailedCall {
            function: function.name.to_owned(),
            status: self.status(stop),
            count: 1,
            arguments: stop.arguments(function),
            device: device.or(library.only_device()),
            ..FailedCall::default()
        };
        if let Some(status) = observed.build_status
            && (call.status == 0 || function.role() == Role::Kernel)
        {
            // The program went on after a build that had failed, and that is noted already.
            if call.status != 0 && library.has_failed_to_build(call.arguments[0]) {
                return;
            }
            call.function = "clBuildProgram".to_owned();
            call.status = status;
        }
        library.read_all(stop.thread);
        if let Some(last) = library.last_launched()
            && function.role() == Role::Command
        {
            observed.kernel = Some(last.kernel.clone());
            call.device = last.device.or(call.device);
        }
        call.asked = observed.asked;
        call.kernel = observed.kernel;
        let mut before = library.progress(call.role(), &observed.kernels);
        // The wrapper is about to count this call as one that has succeeded.
        if stop.reason() != AT_FAILURE {
            before.builds += 1;
            before.alike += 1;
        }
        let failure = OpenFailure {
            call,
            process: self.process,
            kernels: observed.kernels,
            before,
        };
        record::add_failure(library, failure);
    }
}
