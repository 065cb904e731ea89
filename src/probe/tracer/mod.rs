//! Follows a process with `ptrace`, threads and children included, and reports each call that names
//! a file, a program, a socket or a device.
//!
//! The tracer is a process of its own, between the supervisor and the driver. It reports as it
//! goes, so what it saw survives a driver that hangs and has to be killed.

pub mod allocate;
pub mod calls;
pub mod memory;
pub mod registers;

use std::collections::HashMap;

use nix::libc;
use nix::sys::ptrace::{self, Event, Options};
use nix::sys::signal::{self, Signal};
use nix::sys::wait::{self, WaitPidFlag, WaitStatus};
use nix::unistd::{self, ForkResult, Pid};

use self::calls::{Begun, Entered};
use crate::trace::{Access, Call};

/// Which process this is, after the fork.
pub enum Side {
    Traced,
    /// The traced process has ended in this way.
    Tracer(WaitStatus),
}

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

pub fn refusal(errno: nix::errno::Errno) -> String {
    format!("ptrace is refused here ({})", errno.desc())
}

pub fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |known| known.to_string())
}

/// Forks, and traces the child until it ends. Call it while there is only one thread. The error
/// says why tracing is refused, and then there is no child.
pub fn fork(report: &mut dyn FnMut(Access<'static>)) -> Result<Side, String> {
    require_support()?;
    // SAFETY: the caller has only this thread, so the child may run any code.
    let ForkResult::Parent { child } =
        unsafe { unistd::fork() }.map_err(|errno| format!("fork fails: {}", errno.desc()))?
    else {
        if let Err(errno) = ptrace::traceme().and_then(|()| signal::raise(Signal::SIGSTOP)) {
            // SAFETY: `_exit` takes no pointer.
            unsafe { libc::_exit(errno as i32) }
        }
        return Ok(Side::Traced);
    };
    let options =
        Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_EXITKILL;
    let children =
        Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    let started = match wait::waitpid(child, None) {
        Ok(WaitStatus::Stopped(..)) => ptrace::setoptions(child, options | children)
            .and_then(|()| ptrace::syscall(child, None)),
        Ok(WaitStatus::Exited(_, errno)) => Err(nix::errno::Errno::from_raw(errno)),
        // A seccomp filter may kill a process for the call.
        _ => Err(nix::errno::Errno::EPERM),
    };
    if let Err(errno) = started {
        let _ = signal::kill(child, Signal::SIGKILL);
        return Err(refusal(errno));
    }
    Ok(Side::Tracer(follow(child, report)))
}

fn follow(first: Pid, report: &mut dyn FnMut(Access<'static>)) -> WaitStatus {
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
        if pid.as_raw() < 0 && nix::errno::Errno::last() == nix::errno::Errno::EINTR {
            continue;
        } else if pid.as_raw() < 0 || pid == first && !libc::WIFSTOPPED(status) {
            return WaitStatus::from_raw(first, status).unwrap_or(WaitStatus::Exited(first, 1));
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
