//! Follows the command's processes until none is left. It tells the journal what each one opens and prints.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::ptrace;
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use super::journal::Journal;
use super::signals::{ECHO, Relay};
use super::start::Started;
use crate::examined::user::status_field;
use crate::facts::run::Exit;
use crate::probe::tracer::calls::{self, Begun};
use crate::text;
use crate::trace::Call;

/// From the kernel's `linux/ptrace.h`.
const PTRACE_LISTEN: u16 = 0x4208;
const EVENT_STOP: i32 = 128;
const AT_CALL: i32 = libc::SIGTRAP | 0x80;
/// From `SIGTERM` to `SIGKILL`, and from there to giving up.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many stops, signals get their turn.
const BATCH: usize = 64;

pub struct Times {
    pub stop_after: Option<Duration>,
    /// For the processes that the command leaves behind.
    pub for_daemons: Duration,
}

struct Task {
    process: Pid,
    /// How many stops are left of the call that it is in.
    stops_left: u8,
    begun: Option<Begun>,
}

pub struct Follower<'f, 'j> {
    first: Pid,
    is_filtered: bool,
    /// Before Linux 4.8, the filter's stop is followed by another at the start of the call.
    stops_after_filter: u8,
    tasks: HashMap<Pid, Task>,
    relay: &'f mut Relay,
    journal: &'f mut Journal<'j>,
    pub exit: Option<Exit>,
    /// cldoctor was asked to end the command.
    pub was_stopped: bool,
    pub ended_daemons: bool,
}

fn exit_of(status: i32) -> Exit {
    match libc::WIFEXITED(status) {
        true => Exit::Exited { status: libc::WEXITSTATUS(status) },
        false => Exit::Killed { signal: crate::probe::tracer::signal_name(libc::WTERMSIG(status)) },
    }
}

impl<'f, 'j> Follower<'f, 'j> {
    pub fn new(started: &Started, relay: &'f mut Relay, journal: &'f mut Journal<'j>) -> Self {
        let release = nix::sys::utsname::uname().map(|name| text::version_numbers(&text::from_os(name.release())));
        Self {
            first: started.pid,
            is_filtered: started.is_filtered,
            stops_after_filter: if release.is_ok_and(|release| release < vec![4, 8]) { 2 } else { 1 },
            tasks: HashMap::from([(started.pid, Task { process: started.pid, stops_left: 0, begun: None })]),
            relay,
            journal,
            exit: None,
            was_stopped: false,
            ended_daemons: false,
        }
    }

    fn signal_all(&self, signal: Signal) {
        for process in text::unique(self.tasks.values().map(|task| task.process)) {
            let _ = signal::kill(process, signal);
        }
    }

    pub fn run(&mut self, times: &Times) {
        let mut deadline = times.stop_after.map(|after| Instant::now() + after);
        let (mut asked_to_end, mut is_busy) = (None::<Instant>, false);
        while !self.tasks.is_empty() {
            self.relay.wait(if is_busy { Duration::ZERO } else { ECHO }, self.exit.is_none().then_some(self.first));
            self.was_stopped |= self.relay.deadline.is_some() && self.exit.is_none();
            is_busy = (0..BATCH).all(|_| self.take_news());
            if self.exit.is_some() {
                deadline.get_or_insert_with(|| Instant::now() + times.for_daemons);
            }
            let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
            let is_over = self.exit.is_some() && self.relay.deadline.is_some();
            match asked_to_end.map(|at| at.elapsed()) {
                None if !self.tasks.is_empty() && (is_over || is_due(deadline) || is_due(self.relay.deadline)) => {
                    (self.was_stopped, self.ended_daemons) =
                        (self.was_stopped || self.exit.is_none(), self.exit.is_some());
                    self.signal_all(Signal::SIGTERM);
                    asked_to_end = Some(Instant::now());
                }
                Some(waited) if waited > 2 * PATIENCE => return,
                Some(waited) if waited > PATIENCE => self.signal_all(Signal::SIGKILL),
                _ => {}
            }
        }
    }

    /// Says whether there was any.
    fn take_news(&mut self) -> bool {
        let mut status = 0;
        // SAFETY: `status` outlives the call. nix's own `waitpid` would lose a task that a real-time signal stops.
        let pid = Pid::from_raw(unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL | libc::WNOHANG) });
        match pid.as_raw() {
            ..0 => self.tasks.clear(),
            0 => {}
            _ if libc::WIFSTOPPED(status) => self.at_stop(pid, libc::WSTOPSIG(status), status >> 16),
            _ => {
                if self.tasks.remove(&pid).is_some_and(|task| task.process == pid) {
                    self.journal.end(pid, Some(exit_of(status)));
                }
                if pid == self.first && self.exit.is_none() {
                    self.exit = Some(exit_of(status));
                }
            }
        }
        pid.as_raw() > 0
    }

    /// A new task may stop before its parent's event is read, so `/proc` is asked whose it is.
    fn adopt(&mut self, pid: Pid) -> Pid {
        if !self.tasks.contains_key(&pid) {
            let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
            let status = text::from_bytes(&status);
            let id = |key: &str| status_field(&status, key)?.parse().ok();
            let process = id("Tgid:").map_or(pid, Pid::from_raw);
            self.journal.fork(id("PPid:").map(Pid::from_raw), process);
            self.tasks.insert(pid, Task { process, stops_left: 0, begun: None });
        }
        self.tasks[&pid].process
    }

    fn at_call(&mut self, pid: Pid, process: Pid, is_by_filter: bool) {
        let Some(task) = self.tasks.get_mut(&pid) else { return };
        if is_by_filter || task.stops_left == 0 {
            task.begun = Begun::read(pid).filter(|begun| begun.call == Call::Open);
            if let Some(begun) = task.begun.take_if(|begun| !Journal::wants_result(&begun.path)) {
                self.journal.open(pid, process, begun.path, None);
            } else if let Some(bytes) = if task.begun.is_none() { calls::printed(pid) } else { None } {
                self.journal.print(process, &bytes);
            }
            task.stops_left = match (is_by_filter, &task.begun) {
                (true, Some(_)) => self.stops_after_filter,
                (true, None) => 0,
                (false, _) => 1,
            };
            return;
        }
        task.stops_left -= 1;
        if let Some((path, errno)) = task.begun.take_if(|_| task.stops_left == 0).and_then(|begun| begun.end(pid)) {
            self.journal.open(pid, process, path, errno);
        }
    }

    fn at_stop(&mut self, pid: Pid, signal: i32, event: i32) {
        let process = self.adopt(pid);
        let other = || Pid::from_raw(ptrace::getevent(pid).unwrap_or(0) as i32);
        let mut passed = 0;
        match event {
            libc::PTRACE_EVENT_SECCOMP => self.at_call(pid, process, true),
            libc::PTRACE_EVENT_EXEC => {
                // A thread that runs a program takes over its process's id.
                self.tasks.remove(&other());
                self.tasks.insert(pid, Task { process, stops_left: u8::from(!self.is_filtered), begun: None });
                self.journal.execute(pid);
            }
            libc::PTRACE_EVENT_EXIT if pid == process => self.journal.leave(pid),
            // The child may have come and gone already.
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE if is_ours(other()) => {
                self.adopt(other());
            }
            EVENT_STOP if signal != libc::SIGTRAP => return self.suspend(pid, signal),
            0 if signal == AT_CALL => self.at_call(pid, process, false),
            0 => passed = signal,
            _ => {}
        }
        if passed != 0 && process == self.first {
            self.relay.note_delivery(passed);
        }
        let is_in_call = self.tasks.get(&pid).is_some_and(|task| task.stops_left > 0);
        let request = if self.is_filtered && !is_in_call { libc::PTRACE_CONT } else { libc::PTRACE_SYSCALL };
        // SAFETY: the request takes a signal's number, and no pointer. It fails only for a task that is gone.
        unsafe { libc::ptrace(request, pid.as_raw(), 0_usize, passed as usize) };
    }

    /// The task stays stopped until it gets `SIGCONT`. After Ctrl-Z, the shell waits for cldoctor to stop too.
    fn suspend(&self, pid: Pid, signal: i32) {
        // SAFETY: the request takes no pointer.
        unsafe { libc::ptrace(PTRACE_LISTEN.into(), pid.as_raw(), 0_usize, 0_usize) };
        if pid == self.first && signal == libc::SIGTSTP {
            let _ = signal::raise(Signal::SIGSTOP);
        }
    }
}

/// It is still traced by this process.
fn is_ours(pid: Pid) -> bool {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: `info` is plain data, for which zero is valid, and it outlives the call.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        // Linux before 4.7 knows no `__WALL` here.
        [libc::__WALL, 0]
            .iter()
            .any(|all| libc::waitid(libc::P_PID, pid.as_raw() as _, &raw mut info, flags | all) == 0)
    }
}
