//! Running a program of this machine for its answer: a container engine, a compiler, `systemctl`.
//! It has a deadline, and neither it nor its children outlive cldoctor.

use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, Signal};
use nix::sys::wait;
use nix::unistd::{self, ForkResult, Pid};

use crate::text;

const MAX_ANSWER_BYTES: u64 = 16 << 20;
const MAX_COMPLAINT_BYTES: u64 = 64 << 10;

/// The program said nothing, and did not end, for this long.
#[derive(Debug)]
pub struct Silence(String, Duration);

impl std::fmt::Display for Silence {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            out,
            "{} gave no answer in {} s; if it is only slow, raise --timeout",
            self.0,
            self.1.as_secs_f32()
        )
    }
}

impl std::error::Error for Silence {}

/// Leads a process group, and kills it once cldoctor has ended. That holds for SIGKILL too, which
/// no handler sees.
struct Guard {
    pid: Pid,
    _life: PipeWriter,
}

impl Guard {
    fn start() -> io::Result<Self> {
        let (end, life) = io::pipe()?;
        // SAFETY: the child makes only system calls, on memory that was set up before the fork.
        let pid = unsafe {
            match unistd::fork()? {
                ForkResult::Parent { child } => child,
                ForkResult::Child => {
                    libc::setpgid(0, 0);
                    libc::close(life.as_raw_fd());
                    while unistd::read(&end, &mut [0]) == Err(Errno::EINTR) {}
                    libc::kill(-libc::getpid(), libc::SIGKILL);
                    libc::_exit(0)
                }
            }
        };
        let guard = Self { pid, _life: life };
        unistd::setpgid(pid, pid)?;
        Ok(guard)
    }
}

/// A daemon that the program started, such as rootless Podman's, has a group of its own and stays.
impl Drop for Guard {
    fn drop(&mut self) {
        let _ = signal::killpg(self.pid, Signal::SIGKILL);
        let _ = wait::waitpid(self.pid, None);
    }
}

struct Watched<R> {
    pipe: R,
    patience: Duration,
    is_silent: bool,
}

impl<R: Read + AsFd> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = PollTimeout::try_from(self.patience).unwrap_or(PollTimeout::MAX);
        if self.is_silent
            || poll(
                &mut [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)],
                timeout,
            )? == 0
        {
            self.is_silent = true;
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.pipe.read(buffer)
    }
}

/// How a program ended.
pub struct Ended<T> {
    /// What was made of its output.
    pub read: Result<T>,
    pub succeeded: bool,
    pub complaints: String,
}

/// Hands the command's output to `read`. `patience` is the longest that it may be silent.
pub fn run<T>(
    command: &mut Command,
    patience: Duration,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<Ended<T>> {
    let program = text::from_os(command.get_program());
    let guard = Guard::start()?;
    command
        .process_group(guard.pid.as_raw())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("{program} is not installed"),
        _ => anyhow!("cannot run {program}: {error}"),
    })?;
    let (pipe, mut errors) = child
        .stdout
        .take()
        .zip(child.stderr.take())
        .context("there is no pipe to the program")?;
    let (sender, complaints) = mpsc::channel();
    std::thread::spawn(move || {
        let mut said = Vec::new();
        let _ = errors
            .by_ref()
            .take(MAX_COMPLAINT_BYTES)
            .read_to_end(&mut said);
        let _ = sender.send(text::from_bytes(&said));
        let _ = io::copy(&mut errors, &mut io::sink());
    });
    let mut output = Watched {
        pipe,
        patience,
        is_silent: false,
    };
    let read = read(&mut output);
    if read.is_ok() {
        let _ = io::copy(&mut output.by_ref().take(MAX_ANSWER_BYTES), &mut io::sink());
    }
    let deadline = Instant::now()
        + if output.is_silent {
            Duration::ZERO
        } else {
            patience
        };
    let was_silent = output.is_silent;
    drop(output);
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    let status = child.try_wait()?;
    drop(guard);
    let Some(status) = status.filter(|_| !was_silent) else {
        let _ = child.kill();
        child.wait()?;
        bail!(Silence(program, patience));
    };
    let complaints = complaints
        .recv_timeout(Duration::from_secs(1))
        .unwrap_or_default();
    Ok(Ended {
        read,
        succeeded: status.success(),
        complaints,
    })
}

/// For `read`, where the output is a short text.
pub fn as_text(output: &mut dyn Read) -> Result<String> {
    let mut bytes = Vec::new();
    output.take(MAX_ANSWER_BYTES).read_to_end(&mut bytes)?;
    Ok(text::from_bytes(&bytes))
}
