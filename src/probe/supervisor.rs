//! One caller from its start to its end: a deadline for each call, and no process left behind. A
//! driver can hang in any call, and the diagnosis has to name that call.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::caller::{ARGUMENTS, FRAME_BYTES, Import};
use super::deadline::Deadline;
use super::frame::{self, Argument};
use super::launch::{self, Launch, Way};
use super::limits::Limit;
use super::output::Output;
use super::processes::{self, Interrupts};
use super::protocol::{Event, Request};
use super::tracer::Tracer;
use super::{survey, tracer};
use crate::linker::{Libc, LinkerFacts};
use crate::target::Environment;
use crate::text;
use crate::trace::Access;

const POLL_MILLISECONDS: u8 = 50;
/// Of a driver's output, the start and the end are kept.
const KEPT_OUTPUT_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Ending {
    Crashed {
        signal: String,
    },
    /// A driver ended the process itself.
    Exited {
        status: i32,
    },
    Hung {
        seconds: f64,
    },
    /// It has used this much processor time in one call, and goes on.
    Spinning {
        seconds: f64,
    },
    /// It wants the processor, and has had too little of it to be judged.
    Busy {
        seconds: f64,
    },
}

/// How a caller ended before it was done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub ending: Ending,
    /// The call in progress.
    pub call: String,
    /// It is stuck in the kernel, and was left there.
    #[serde(default)]
    pub unkillable: bool,
}

impl Failure {
    pub fn is_timeout(&self) -> bool {
        !matches!(self.ending, Ending::Crashed { .. } | Ending::Exited { .. })
    }

    pub fn was_computing(&self) -> bool {
        matches!(self.ending, Ending::Spinning { .. } | Ending::Busy { .. })
    }

    /// The driver may only be slow, so nothing is known of it.
    pub fn is_busy(&self) -> bool {
        matches!(self.ending, Ending::Busy { .. })
    }
}

/// Takes each call that the tracer reports.
pub type Note<'n> = &'n mut dyn FnMut(Access);

pub struct Transcript {
    /// Each event, with what was printed since the one before.
    pub events: Vec<(Event, String)>,
    pub last_output: String,
    pub failure: Option<Failure>,
}

/// Reads what is waiting, up to a bound so that a flood cannot hold off the deadline. False at the
/// end.
pub fn drain(pipe: &mut impl Read, mut take: impl FnMut(&[u8])) -> bool {
    let mut buffer = [0; 16 << 10];
    for _ in 0..64 {
        match pipe.read(&mut buffer) {
            Ok(0) => return false,
            Ok(length) => take(&buffer[..length]),
            Err(_) => break,
        }
    }
    true
}

pub struct Supervisor {
    pub linker: LinkerFacts,
    /// Where the caller's file may go, if it needs one.
    pub directories: Vec<String>,
    pub raised: Vec<Limit>,
    pub environment: Environment,
    pub timeout: Duration,
    pub interrupts: Interrupts,
}

/// Once the caller has ended, every call gives nothing at once, and no event is recorded.
pub struct Session<'s> {
    supervisor: &'s Supervisor,
    caller: Child,
    _directory: Option<TempDir>,
    channel: UnixDatagram,
    /// Nothing once it is closed.
    chatter: Option<PipeReader>,
    tracer: Option<(Tracer, Note<'s>)>,
    frame_address: usize,
    imports: [usize; ARGUMENTS],
    answer: Vec<u8>,
    call: String,
    deadline: Deadline,
    /// An error is for Ctrl-C.
    end: Option<io::Result<Ending>>,
    output: Output<KEPT_OUTPUT_BYTES>,
    events: Vec<(Event, String)>,
}

impl Supervisor {
    /// Fails if no caller can be started, or on Ctrl-C.
    pub fn run(&self, request: &Request, extra: &[(&str, &str)]) -> io::Result<Transcript> {
        let mut session = self.start(extra)?;
        survey::run(&mut session, request);
        session.finish()
    }

    /// If tracing is refused, nothing is run, and the inner error says why.
    pub fn run_traced<'s>(
        &'s self,
        request: &Request,
        note: Note<'s>,
    ) -> io::Result<Result<Transcript, String>> {
        let mut session = self.start(&[])?;
        let caller = session.caller.id();
        let attached = Tracer::attach(caller, |tracer| {
            // Yama lets only an ancestor trace a process, unless that names another.
            let arguments = [tracer::PR_SET_PTRACER, tracer as usize];
            session.call_import(Import::Prctl, &mut arguments.map(Argument::Word));
        });
        match attached {
            Ok(tracer) => {
                session.tracer = Some((tracer, note));
                survey::run(&mut session, request);
                session.finish().map(Ok)
            }
            Err(reason) => session.finish().map(|_| Err(reason)),
        }
    }

    fn start(&self, extra: &[(&str, &str)]) -> io::Result<Session<'_>> {
        let mut environment = self.environment.clone();
        for (name, value) in extra {
            environment.insert((*name).to_owned(), (*value).to_owned());
        }
        let mut reasons = Vec::new();
        for way in launch::ways(&self.linker, &self.directories) {
            match self.start_by(&way, &environment) {
                Ok(session) => return Ok(session),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
                Err(error) => reasons.push(way.failure(&error)),
            }
            self.interrupts.check()?;
        }
        if reasons.is_empty() {
            reasons.push("this system has no dynamic linker that cldoctor can use".to_owned());
        }
        Err(io::Error::other(text::unique(reasons).join("; ")))
    }

    fn start_by(&self, way: &Way, environment: &Environment) -> io::Result<Session<'_>> {
        let (channel, callers_end) = UnixDatagram::pair()?;
        let (chatter, output) = io::pipe()?;
        channel.set_nonblocking(true)?;
        fcntl(&chatter, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let launch = Launch {
            linker: &self.linker,
            environment,
            raised: &self.raised,
            channel: callers_end.as_raw_fd(),
        };
        let (caller, directory) = launch.spawn(way, output)?;
        let mut session = Session {
            supervisor: self,
            caller,
            _directory: directory,
            channel,
            chatter: Some(chatter),
            tracer: None,
            frame_address: 0,
            imports: [0; ARGUMENTS],
            answer: vec![0; FRAME_BYTES],
            call: String::new(),
            deadline: Deadline::new(self.timeout, true),
            end: None,
            output: Output::default(),
            events: Vec::new(),
        };
        if session.receive().is_none() {
            let transcript = session.finish()?;
            return Err(no_first_call(&transcript));
        }
        (session.frame_address, session.imports) = frame::greeting(&session.answer);
        // A compiler that the driver starts has no use for the channel.
        let arguments = [launch.channel, libc::F_SETFD, libc::FD_CLOEXEC];
        let mut arguments = arguments.map(|number| Argument::Word(number as usize));
        session.call_import(Import::Fcntl, &mut arguments);
        Ok(session)
    }
}

fn no_first_call(transcript: &Transcript) -> io::Error {
    let output = transcript.last_output.trim();
    match transcript.failure.as_ref().map(|failure| &failure.ending) {
        Some(Ending::Crashed { signal }) if output.is_empty() => {
            io::Error::other(format!("it was ended by {signal} before its first call"))
        }
        Some(Ending::Crashed { .. } | Ending::Exited { .. }) => {
            io::Error::other(format!("it ended before its first call: {output}"))
        }
        _ => io::Error::new(io::ErrorKind::TimedOut, "it hung before its first call"),
    }
}

impl Session<'_> {
    pub fn libc(&self) -> Libc {
        self.supervisor.linker.libc
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn record(&mut self, event: Event) {
        if !self.has_ended() {
            self.events.push((event, self.output.take()));
        }
    }

    /// Names the step that the next calls belong to, and starts its deadline.
    pub fn begin(&mut self, name: &str, is_long: bool) {
        // What a driver has printed is to survive its crash.
        self.call_import(Import::Fflush, &mut [Argument::NULL]);
        if !self.has_ended() {
            name.clone_into(&mut self.call);
            self.deadline = Deadline::new(self.supervisor.timeout, is_long);
        }
    }

    pub fn call_import(&mut self, import: Import, arguments: &mut [Argument]) -> Option<usize> {
        self.call(self.imports[import as usize], arguments)
    }

    pub fn call(&mut self, function: usize, arguments: &mut [Argument]) -> Option<usize> {
        if self.has_ended() {
            return None;
        }
        let request = frame::request(self.frame_address, function, arguments)?;
        // This fails only for a caller that has died, and its status tells that.
        let _ = self.channel.send(&request);
        self.receive()?;
        Some(frame::result(&self.answer, arguments))
    }

    fn wait_for_news(&self) {
        let mut pipes = vec![self.channel.as_fd()];
        pipes.extend(self.chatter.as_ref().map(AsFd::as_fd));
        pipes.extend(self.tracer.as_ref().and_then(|(tracer, _)| tracer.pipe()));
        let pipes = pipes.into_iter();
        let mut waited = Vec::from_iter(pipes.map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)));
        // A caller that has closed its output is about to end.
        let is_open = self.chatter.is_some();
        let _ = poll(&mut waited, if is_open { POLL_MILLISECONDS } else { 1 });
    }

    fn read_pipes(&mut self) {
        if let Some(chatter) = &mut self.chatter
            && !drain(chatter, |bytes| self.output.push(bytes))
        {
            self.chatter = None;
        }
        if let Some((tracer, note)) = &mut self.tracer {
            tracer.read(note);
        }
    }

    /// Nothing if the answer has come.
    fn wait_for_answer(&mut self) -> io::Result<Option<Ending>> {
        loop {
            self.wait_for_news();
            self.supervisor.interrupts.check()?;
            // In this order, nothing that was sent before an answer or the end is missed.
            let status = self.caller.try_wait()?;
            let has_answered = self.channel.recv(&mut self.answer).is_ok();
            self.read_pipes();
            let ending = match status.map(|status| (status.signal(), status.code())) {
                _ if has_answered => return Ok(None),
                Some((Some(signal), _)) => Some(Ending::Crashed {
                    signal: tracer::signal_name(signal),
                }),
                Some((None, status)) => Some(Ending::Exited {
                    status: status.unwrap_or(0),
                }),
                None => self.deadline.check(self.caller.id()),
            };
            if ending.is_some() {
                return Ok(ending);
            }
        }
    }

    fn receive(&mut self) -> Option<()> {
        self.end = self.wait_for_answer().transpose();
        self.end.is_none().then_some(())
    }

    /// The caller is killed, since some drivers crash in their exit handlers.
    fn finish(mut self) -> io::Result<Transcript> {
        self.begin("exit", false);
        let is_gone = processes::kill_group(&self.caller);
        let failure = self.end.transpose()?.map(|ending| Failure {
            ending,
            call: self.call,
            unkillable: !is_gone,
        });
        Ok(Transcript {
            events: self.events,
            last_output: self.output.take(),
            failure,
        })
    }
}
