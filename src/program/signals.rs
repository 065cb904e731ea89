//! Passes each signal that is sent to cldoctor on to the program, once. What a signal means is the
//! program's decision.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::wait::{self, WaitPidFlag, WaitStatus};
use nix::unistd::{self, ForkResult, Pid};

/// The signals by which people ask a program to end.
const REQUESTS_TO_END: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// A signal for all processes of a group or a service has reached each of them within this time.
pub const SPREAD: Duration = Duration::from_millis(50);
/// The `si_code` of `sigqueue`, from the kernel's `asm-generic/siginfo.h`.
const SI_QUEUE: i32 = -1;

/// Takes one pending signal. nix has no real-time signals.
fn take_signal(patience: Duration) -> Option<libc::siginfo_t> {
    // SAFETY: both are plain data, for which zero is valid, and they outlive the call.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let mut timeout: libc::timespec = std::mem::zeroed();
        timeout.tv_sec = patience.as_secs() as _;
        timeout.tv_nsec = patience.subsec_nanos() as _;
        if libc::sigtimedwait(SigSet::all().as_ref(), &raw mut info, &raw const timeout) < 0 {
            return None;
        }
        Some(info)
    }
}

/// An idle process in cldoctor's group. A signal that it got too was for the whole group, so the
/// program has it already.
struct Bystander {
    pid: Pid,
    channel: UnixStream,
    signals: HashSet<i32>,
}

impl Bystander {
    /// All signals must be blocked, and no other thread may run.
    fn start() -> io::Result<Self> {
        let (channel, mut childs_end) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        // SAFETY: no other thread runs at this point, so the child finds no lock held.
        if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
            return Ok(Self {
                pid: child,
                channel,
                signals: HashSet::new(),
            });
        }
        drop(channel);
        // SAFETY: `prctl` gets an integer, and a C string that outlives the call.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            // With cldoctor's name, `pkill cldoctor` would look like a signal for the group.
            libc::prctl(libc::PR_SET_NAME, c"bystander".as_ptr());
        }
        loop {
            let info = take_signal(Duration::from_secs(3600));
            if info.is_some_and(|info| childs_end.write_all(&[info.si_signo as u8]).is_err()) {
                // SAFETY: `_exit` takes no pointer.
                unsafe { libc::_exit(0) }
            }
        }
    }

    fn got(&mut self, number: i32) -> bool {
        let mut numbers = Vec::new();
        let _ = self.channel.read_to_end(&mut numbers);
        self.signals.extend(numbers.into_iter().map(i32::from));
        self.signals.contains(&number)
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        if wait::waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
            let _ = signal::kill(self.pid, Signal::SIGKILL);
            let _ = wait::waitpid(self.pid, None);
        }
    }
}

/// While it lives, signals to cldoctor wait until a [`Relay`] takes them.
pub struct Held {
    pub old_mask: SigSet,
    bystander: Bystander,
}

impl Held {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the default action is no handler. If the signal is ignored, the exit status is
        // lost.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let old_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self {
            old_mask,
            bystander: Bystander::start()?,
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        while take_signal(Duration::ZERO).is_some() {}
        let _ = self.old_mask.thread_set_mask();
    }
}

pub struct Relay<'h> {
    bystander: &'h mut Bystander,
    program: Pid,
    waiting: Vec<(libc::siginfo_t, Instant)>,
    /// Each request to end that has come, by its number.
    pub requests: Vec<i32>,
}

impl<'h> Relay<'h> {
    pub fn new(held: &'h mut Held, program: Pid) -> Self {
        Self {
            bystander: &mut held.bystander,
            program,
            waiting: Vec::new(),
            requests: Vec::new(),
        }
    }

    /// Returns when a child has news or a signal has come, or after `patience`. Says whether it was
    /// a request to end.
    pub fn wait(&mut self, patience: Duration) -> bool {
        take_signal(patience).is_some_and(|info| self.note(info))
    }

    pub fn take_pending(&mut self) {
        while let Some(info) = take_signal(Duration::ZERO) {
            self.note(info);
        }
    }

    /// Says whether it is a request to end.
    fn note(&mut self, info: libc::siginfo_t) -> bool {
        if info.si_signo == libc::SIGCHLD {
            return false;
        }
        self.waiting.push((info, Instant::now()));
        let is_request = REQUESTS_TO_END.contains(&info.si_signo);
        if is_request && !self.requests.contains(&info.si_signo) {
            self.requests.push(info.si_signo);
        }
        is_request
    }

    /// Call it only while the program lives.
    pub fn pass_on(&mut self) {
        while self
            .waiting
            .first()
            .is_some_and(|(_, received)| received.elapsed() >= SPREAD)
        {
            let (info, _) = self.waiting.remove(0);
            let shares_group = unistd::getpgid(Some(self.program)) == Ok(unistd::getpgrp());
            let has_it = self.bystander.got(info.si_signo) && shares_group;
            if self
                .waiting
                .iter()
                .all(|(later, _)| later.si_signo != info.si_signo)
            {
                self.bystander.signals.remove(&info.si_signo);
            }
            // SAFETY: a signal from a process, which is what a code up to zero means, has the
            // sender's id.
            let is_its_own = info.si_code <= 0 && unsafe { info.si_pid() } == self.program.as_raw();
            if !has_it && !is_its_own {
                send(self.program, &info);
            }
        }
    }
}

fn send(program: Pid, info: &libc::siginfo_t) {
    // SAFETY: the kernel only reads `info`, which outlives the call.
    unsafe {
        if info.si_code == SI_QUEUE {
            libc::syscall(
                libc::SYS_rt_sigqueueinfo,
                program.as_raw(),
                info.si_signo,
                std::ptr::from_ref(info),
            );
        } else {
            libc::kill(program.as_raw(), info.si_signo);
        }
    }
}
