//! Follows a process with `ptrace`, threads and children included, and reports each call that names
//! a file, a program, a socket or a device.
//!
//! The tracer is a process of its own, beside the caller. It reports as it
//! goes, so what it saw survives a driver that hangs and has to be killed.

pub mod allocate;
pub mod calls;
pub mod memory;
pub mod registers;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{ChildStdout, Command, Stdio};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::ptrace::{self, Event, Options};
use nix::sys::signal::Signal;
use nix::sys::wait::{self, WaitPidFlag, WaitStatus};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use self::calls::{Begun, Entered};
use super::supervisor::{Note, drain};
use crate::trace::{Access, Call};

/// The first argument that turns cldoctor into the tracer.
pub const TRACER_ARGUMENT: &str = "__trace";
/// From the kernel's `linux/prctl.h`.
pub const PR_SET_PTRACER: usize = 0x5961_6d61;

#[derive(Default)]
struct Task {
    is_in_call: bool,
    begun: Option<Begun>,
    /// The program that it runs, if it is not the first.
    helper: Option<String>,
    /// A new task stops once, with a signal that is not its own.
    has_started: bool,
}

pub fn require_support() -> Result<(), String> {
    let reason = || {
        format!(
            "cldoctor cannot read the system calls of {}",
            std::env::consts::ARCH
        )
    };
    if registers::IS_SUPPORTED {
        Ok(())
    } else {
        Err(reason())
    }
}

pub fn refusal(errno: Errno) -> String {
    format!("ptrace is refused here ({})", errno.desc())
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |known| known.to_string())
}

/// A line from the tracer.
#[derive(Serialize, Deserialize)]
enum Report {
    Attached,
    Refused(String),
    Access(Access<'static>),
}

/// The supervisor's end of a tracer. The process ends with the one that it traces.
pub struct Tracer {
    /// Nothing once it is closed.
    reports: Option<ChildStdout>,
    pending: Vec<u8>,
}

impl Tracer {
    /// `permit` is told the tracer's process id before that attaches. The error says why tracing is
    /// refused.
    pub fn attach(traced: u32, permit: impl FnOnce(u32)) -> Result<Self, String> {
        require_support()?;
        let cannot_start = |error: io::Error| format!("the tracer cannot be started: {error}");
        let mut process = Command::new(super::own_program().map_err(cannot_start)?)
            .args([TRACER_ARGUMENT, &traced.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot_start)?;
        permit(process.id());
        process.stdin = None;
        let mut reports = process.stdout.take();
        // With no buffer to speak of, the later lines stay in the pipe.
        let pipe = reports
            .as_mut()
            .map(|pipe| BufReader::with_capacity(1, pipe));
        let line = pipe.and_then(|pipe| pipe.lines().next()?.ok());
        match serde_json::from_str(&line.unwrap_or_default()) {
            Ok(Report::Attached) => {}
            Ok(Report::Refused(reason)) => return Err(reason),
            // A seccomp filter may kill a process for the call.
            _ => return Err(refusal(Errno::EPERM)),
        }
        if let Some(pipe) = &reports {
            let _ = fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        }
        let pending = Vec::new();
        Ok(Self { reports, pending })
    }

    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.reports.as_ref().map(AsFd::as_fd)
    }

    /// Hands on the calls that have been reported so far.
    pub fn read(&mut self, note: Note) {
        if let Some(pipe) = &mut self.reports
            && !drain(pipe, |bytes| self.pending.extend(bytes))
        {
            self.reports = None;
        }
        let whole = memchr::memrchr(b'\n', &self.pending).map_or(0, |end| end + 1);
        for line in self.pending[..whole].split(|byte| *byte == b'\n') {
            if let Ok(Report::Access(access)) = serde_json::from_slice(line) {
                note(access);
            }
        }
        self.pending.drain(..whole);
    }
}

fn seize(traced: Pid) -> nix::Result<()> {
    let options =
        Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_EXITKILL;
    let children =
        Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    ptrace::attach(traced)?;
    wait::waitpid(traced, Some(WaitPidFlag::__WALL))?;
    ptrace::setoptions(traced, options | children)?;
    ptrace::syscall(traced, None)
}

/// The tracer's own process. It starts its work at the end of its input.
pub fn main(traced: i32) -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let send = |report: Report| {
        let line = serde_json::to_string(&report).unwrap_or_default();
        // Without the supervisor, the traced process is killed anyway.
        let _ = writeln!(io::stdout(), "{line}");
    };
    let traced = Pid::from_raw(traced);
    if let Err(errno) = seize(traced) {
        send(Report::Refused(refusal(errno)));
        return Ok(());
    }
    send(Report::Attached);
    follow(traced, &mut |access| send(Report::Access(access)));
    Ok(())
}

fn follow(first: Pid, report: &mut dyn FnMut(Access<'static>)) {
    let mut tasks = HashMap::from([(
        first,
        Task {
            has_started: true,
            ..Task::default()
        },
    )]);
    let mut last = None;
    loop {
        let mut status = 0;
        // SAFETY: `status` outlives the call. nix's own `waitpid` would lose a task that a
        // real-time signal stops.
        let pid = Pid::from_raw(unsafe {
            libc::waitpid(-1, &raw mut status, WaitPidFlag::__WALL.bits())
        });
        if pid.as_raw() < 0 && Errno::last() == Errno::EINTR {
            continue;
        } else if pid.as_raw() < 0 || pid == first && !libc::WIFSTOPPED(status) {
            return;
        }
        let task = tasks.entry(pid).or_default();
        let mut signal = 0;
        if !libc::WIFSTOPPED(status) {
            _ = tasks.remove(&pid)
        } else {
            match WaitStatus::from_raw(pid, status) {
                Ok(WaitStatus::PtraceSyscall(_)) => {
                    // A loop that repeats one call is reported once.
                    if let Some(access) = task
                        .step(pid)
                        .filter(|access| last.as_ref() != Some(access))
                    {
                        report(last.insert(access).clone());
                    }
                }
                Ok(WaitStatus::PtraceEvent(_, _, event)) => {
                    let other = Pid::from_raw(ptrace::getevent(pid).unwrap_or(0) as i32);
                    if event != Event::PTRACE_EVENT_EXEC as i32 {
                        let helper = task.helper.clone();
                        let child = tasks.entry(other).or_default();
                        child.helper = child.helper.take().or(helper);
                    } else if let Some(thread) = tasks.remove(&other) {
                        // A thread that runs a program takes over its process's id.
                        tasks.insert(pid, thread);
                    }
                }
                Ok(WaitStatus::Stopped(_, Signal::SIGSTOP)) if !task.has_started => {
                    task.has_started = true
                }
                _ => signal = libc::WSTOPSIG(status),
            }
        }
        // SAFETY: the request takes a signal's number, and no pointer. It fails only for a task
        // that is gone.
        unsafe { libc::ptrace(libc::PTRACE_SYSCALL, pid.as_raw(), 0_usize, signal as usize) };
    }
}

impl Task {
    /// The kernel stops a task at the start and at the end of each call, and before Linux 5.3 does
    /// not say which.
    fn step(&mut self, pid: Pid) -> Option<Access<'static>> {
        self.is_in_call = !self.is_in_call;
        if self.is_in_call {
            self.begun = Entered::read(pid).and_then(|call| call.begun(pid));
            return None;
        }
        let begun = self.begun.take()?;
        let call = begun.call;
        let (path, errno) = begun.end(pid)?;
        let access = Access {
            call,
            path: path.into(),
            errno,
            helper: self.helper.clone(),
        };
        if call == Call::Execute && errno.is_none() {
            self.helper = Some(access.path.to_string());
        }
        Some(access)
    }
}
