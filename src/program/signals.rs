//! Passes signals on to the program, once each, and decides when it has to end.

use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal, Signal::*};
use nix::unistd::Pid;

const STOPPING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
const OTHERS: [Signal; 7] = [SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT, SIGCHLD];
/// A signal to the whole group reaches the program by itself, within this time.
pub const ECHO: Duration = Duration::from_millis(50);
/// How long the program may take to end after Ctrl-C.
const GRACE: Duration = Duration::from_secs(5);

/// While it lives, signals wait until they are asked for.
pub struct Relay {
    held: SigSet,
    pub old_mask: SigSet,
    waiting: Vec<(Signal, Instant)>,
    /// When the program last got each signal.
    delivered: [Option<Instant>; 32],
    /// Set by a request to stop.
    pub deadline: Option<Instant>,
}

impl Relay {
    pub fn hold() -> nix::Result<Self> {
        let held: SigSet = STOPPING.into_iter().chain(OTHERS).collect();
        // SAFETY: the default action is no handler. If the signal is ignored, the exit status is lost.
        unsafe { signal::signal(SIGCHLD, SigHandler::SigDfl) }?;
        let old_mask = held.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { held, old_mask, waiting: Vec::new(), delivered: [None; 32], deadline: None })
    }

    /// The next signal, and whether a process sent it.
    fn next(&self, patience: Duration) -> Option<(Signal, bool)> {
        // SAFETY: both are plain data, for which zero is valid, and they outlive the call.
        unsafe {
            let (mut info, mut timeout): (libc::siginfo_t, libc::timespec) = std::mem::zeroed();
            timeout.tv_nsec = patience.subsec_nanos() as _;
            let number = libc::sigtimedwait(self.held.as_ref(), &raw mut info, &raw const timeout);
            Some((Signal::try_from(number).ok()?, info.si_code <= 0))
        }
    }

    /// Returns when a child has news, or after `patience`, which is under a second.
    pub fn wait(&mut self, patience: Duration, program: Option<Pid>) {
        if let Some((signal, is_from_process)) = self.next(patience).filter(|(signal, _)| *signal != SIGCHLD) {
            if STOPPING.contains(&signal) {
                self.deadline.get_or_insert(Instant::now() + GRACE);
            }
            // The terminal sends its signals to the program too.
            if is_from_process {
                self.waiting.push((signal, Instant::now()));
            }
        }
        for (signal, received) in self.waiting.extract_if(.., |(_, received)| received.elapsed() >= ECHO) {
            let has_arrived = self.delivered[signal as usize].take().is_some_and(|at| at + ECHO >= received);
            if let (Some(program), false) = (program, has_arrived) {
                let _ = signal::kill(program, signal);
            }
        }
    }

    pub fn note_delivery(&mut self, number: i32) {
        if let Some(slot) = self.delivered.get_mut(number as usize) {
            *slot = Some(Instant::now());
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        while self.next(Duration::ZERO).is_some() {}
        let _ = self.old_mask.thread_set_mask();
    }
}
