//! Running the child with a deadline for each call, and leaving no process behind. A driver can
//! hang in any call, and the diagnosis has to name that call.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::Limit;
use super::output::Output;
use super::processes::{self, Interrupts};
use super::protocol::{CHILD_ARGUMENT, Event, Request};
use crate::target::Environment;
use crate::text;
use crate::trace::Access;

/// A compiler on a small board is slow.
const BUILD_FACTOR: u32 = 6;
const POLL_MILLISECONDS: u8 = 50;
/// Of a driver's output, the start and the end are kept.
const KEPT_OUTPUT_BYTES: usize = 4096;
const MAX_EVENT_BYTES: usize = 4 << 20;
/// How long a child at its deadline is watched for signs of work.
const WATCH: Duration = Duration::from_millis(300);
/// How many deadlines a child that is starved of the processor is given.
const PATIENCE: u32 = 4;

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

/// How a child ended before it was done.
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

    /// The driver may only be slow, so nothing is known of it.
    pub fn is_busy(&self) -> bool {
        matches!(self.ending, Ending::Busy { .. })
    }
}

/// Takes each call that the tracer reports.
type Note<'n> = &'n mut dyn FnMut(Access);

pub struct Transcript {
    /// Each event, with what was printed since the one before.
    pub events: Vec<(Event, String)>,
    pub last_output: String,
    pub failure: Option<Failure>,
}

/// Reads what is waiting, up to a bound so that a flood cannot hold off the deadline. False at the
/// end.
fn drain(pipe: &mut impl Read, mut take: impl FnMut(&[u8])) -> bool {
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

/// The time that one call has.
struct Deadline {
    allowed: Duration,
    started: Instant,
    /// Taken only once the call proves slow, since it costs a look at every process.
    processor_time_at_start: Option<Duration>,
    /// The child was seen to be idle. What it sent meanwhile is read before it is called hung.
    was_idle: bool,
}

impl Deadline {
    fn new(allowed: Duration) -> Self {
        Self {
            allowed,
            started: Instant::now(),
            processor_time_at_start: None,
            was_idle: false,
        }
    }

    fn check(&mut self) -> Option<Ending> {
        let elapsed = self.started.elapsed();
        let seconds = self.allowed.as_secs_f64();
        if elapsed < self.allowed / 10 {
            return None;
        }
        let at_start = *self
            .processor_time_at_start
            .get_or_insert_with(processes::processor_time);
        if elapsed < self.allowed {
            None
        } else if self.was_idle {
            Some(Ending::Hung { seconds })
        } else if processes::processor_time() >= at_start + self.allowed {
            Some(Ending::Spinning { seconds })
        } else if elapsed > self.allowed * PATIENCE + WATCH && processes::wants_processor(WATCH) {
            Some(Ending::Busy {
                seconds: seconds * f64::from(PATIENCE),
            })
        } else {
            self.was_idle = !processes::wants_processor(WATCH);
            None
        }
    }
}

pub struct Supervisor {
    pub raised: Vec<Limit>,
    pub environment: Environment,
    pub timeout: Duration,
    pub interrupts: Interrupts,
}

impl Supervisor {
    fn spawn(
        &self,
        request: &Request,
        extra: &[(&str, &str)],
        channel: UnixStream,
    ) -> io::Result<Child> {
        let variables = self
            .environment
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .chain(extra.iter().copied());
        let mut command = Command::new(processes::own_program()?);
        let raised = self.raised.clone();
        let prepare = move || {
            for limit in &raised {
                limit.raise();
            }
            // With no terminal, a user's driver cannot type into the shell of the root who asked
            // for that user.
            Ok(nix::unistd::setsid().map(drop)?)
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };
        command
            .args([CHILD_ARGUMENT, &serde_json::to_string(request)?])
            .env_clear()
            .envs(variables.map(|(name, value)| (text::to_os(name), text::to_os(value))))
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(channel))
            .stderr(Stdio::piped())
            .spawn()
    }

    /// Fails if the child cannot be started, or on Ctrl-C.
    pub fn run(&self, request: &Request, extra: &[(&str, &str)]) -> io::Result<Transcript> {
        self.run_traced(request, extra, &mut |_| {})
    }

    pub fn run_traced(
        &self,
        request: &Request,
        extra: &[(&str, &str)],
        note: Note,
    ) -> io::Result<Transcript> {
        let (channel, childs_end) = UnixStream::pair()?;
        let mut child = self.spawn(request, extra, childs_end)?;
        let watched = self.attend(&mut child, channel, note);
        let is_gone = processes::kill_all(&mut child);
        let mut transcript = watched?;
        if let Some(failure) = &mut transcript.failure {
            failure.unkillable = !is_gone;
        }
        Ok(transcript)
    }

    fn attend(
        &self,
        child: &mut Child,
        mut channel: UnixStream,
        note: Note,
    ) -> io::Result<Transcript> {
        let mut chatter = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        fcntl(&channel, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        fcntl(&chatter, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut events = Vec::new();
        let mut pending = Vec::new();
        let mut output = Output::<KEPT_OUTPUT_BYTES>::default();
        let mut call = None;
        let mut deadline = Deadline::new(self.timeout * BUILD_FACTOR);
        let mut open = [true, true];
        let mut received = 0;
        let ending = loop {
            let pipes = [channel.as_fd(), chatter.as_fd()]
                .into_iter()
                .zip(open)
                .filter(|(_, open)| *open);
            let mut waited: Vec<PollFd> = pipes
                .map(|(pipe, _)| PollFd::new(pipe, PollFlags::POLLIN))
                .collect();
            let _ = poll(&mut waited, if open[0] { POLL_MILLISECONDS } else { 1 });
            self.interrupts.check()?;
            // Asked before the pipes are read, so that nothing sent before the end is missed.
            let status = child.try_wait()?;
            open[0] = drain(&mut channel, |bytes| {
                received += bytes.len();
                pending.extend(if received > MAX_EVENT_BYTES {
                    &[]
                } else {
                    bytes
                });
            });
            open[1] = drain(&mut chatter, |bytes| output.push(bytes));
            let whole: Vec<u8> = pending
                .drain(..memchr::memrchr(b'\n', &pending).map_or(0, |end| end + 1))
                .collect();
            for line in whole.split_inclusive(|byte| *byte == b'\n') {
                match serde_json::from_slice(line) {
                    Ok(Event::Done) => {
                        return Ok(Transcript {
                            events,
                            last_output: output.take(),
                            failure: None,
                        });
                    }
                    Ok(Event::Call { name, compiles }) => {
                        call = Some(name);
                        deadline =
                            Deadline::new(self.timeout * if compiles { BUILD_FACTOR } else { 1 });
                    }
                    Ok(Event::Access(access)) => {
                        // These are not kept, so they do not count against the limit.
                        received -= line.len();
                        note(access);
                    }
                    Ok(event) => {
                        events.push((event, output.take()));
                        // The child waits for this. If it has died, its status tells.
                        let _ = channel.write_all(b"\n");
                    }
                    // A preloaded library printed before the child could redirect it.
                    Err(_) => output.push(line),
                }
            }
            match status.map(|status| (status.signal(), status.code())) {
                Some((Some(signal), _)) => {
                    break Ending::Crashed {
                        signal: super::tracer::signal_name(signal),
                    };
                }
                Some((None, status)) => {
                    break Ending::Exited {
                        status: status.unwrap_or(0),
                    };
                }
                None => {
                    if let Some(ending) = deadline.check() {
                        break ending;
                    }
                }
            }
        };
        let last_output = output.take();
        let call = call.ok_or_else(|| {
            io::Error::other(format!(
                "it ended before its first call: {}",
                last_output.trim()
            ))
        })?;
        Ok(Transcript {
            events,
            last_output,
            failure: Some(Failure {
                ending,
                call,
                unkillable: false,
            }),
        })
    }
}
