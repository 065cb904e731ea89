//! Follows the command's processes with `ptrace`, and tells the table what each one opens and
//! prints.
//!
//! It stops them at every system call, unless `pace` lets one run. A seccomp filter would be faster, but it can never be taken
//! off: a process that has one gains nothing from a set-uid file, and cannot open a file once its
//! tracer is gone.

use std::collections::HashMap;

use nix::errno::Errno;
use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use super::pace::Pace;
use super::table::ProcessTable;
use super::{rights, setting};
use crate::facts::run::{Exit, Release, Released};
use crate::probe::tracer::calls::{self, Begun, Entered, Tracing};
use crate::probe::{self, tracer};
use crate::target::user::status_field;
use crate::text;
use crate::trace::Call;

/// From the kernel's `linux/ptrace.h`. The C library of Android lacks them.
const PTRACE_SEIZE: u16 = 0x4206;
const PTRACE_INTERRUPT: u16 = 0x4207;
const PTRACE_LISTEN: u16 = 0x4208;
const EVENT_STOP: i32 = 128;
const AT_CALL: i32 = libc::SIGTRAP | 0x80;
const MAX_RELEASED: usize = 8;

/// A thread.
struct Task {
    process: Pid,
    is_in_call: bool,
    /// The call that it is in, or made last. Nothing for another architecture's.
    call: Option<Entered>,
    opening: Option<Begun>,
    pace: Pace,
    /// It is to be let go at its next stop.
    is_leaving: bool,
    /// It is past its last stop.
    is_exiting: bool,
}

impl Task {
    fn of(process: Pid) -> Self {
        Self {
            process,
            is_in_call: false,
            call: None,
            opening: None,
            pace: Pace::default(),
            is_leaving: false,
            is_exiting: false,
        }
    }
}

/// A thread that is about to trace a process, and is held until cldoctor has let go of that
/// process.
struct Rival {
    thread: Pid,
    wants: Pid,
}

pub struct Follower<'f, 'j> {
    first: Pid,
    tasks: HashMap<Pid, Task>,
    rivals: Vec<Rival>,
    table: &'f mut ProcessTable<'j>,
    /// That of the first process.
    pub exit: Option<Exit>,
    pub released: Vec<Released>,
}

fn exit_of(status: i32) -> Exit {
    if libc::WIFEXITED(status) {
        Exit::Exited {
            status: libc::WEXITSTATUS(status),
        }
    } else {
        Exit::Killed {
            signal: tracer::signal_name(libc::WTERMSIG(status)),
        }
    }
}

/// A request that takes a number: the options, or a signal. It fails for a task that is gone.
fn request(request: u16, thread: Pid, number: i32) -> nix::Result<()> {
    // SAFETY: the requests that are made here take no pointer.
    let status = unsafe { libc::ptrace(request.into(), thread.as_raw(), 0_usize, number as usize) };
    Errno::result(status).map(drop)
}

impl<'f, 'j> Follower<'f, 'j> {
    pub fn new(first: Pid, table: &'f mut ProcessTable<'j>) -> Self {
        Self {
            first,
            tasks: HashMap::new(),
            rivals: Vec::new(),
            table,
            exit: None,
            released: Vec::new(),
        }
    }

    /// Starts to trace the first process, or says why not. Unlike `PTRACE_TRACEME`, this lets job
    /// control work.
    pub fn seize(&mut self) -> Result<(), String> {
        tracer::require_support()?;
        let calls = Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACEEXIT;
        let children = Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK;
        request(PTRACE_SEIZE, self.first, (calls | children).bits()).map_err(tracer::refusal)?;
        request(PTRACE_INTERRUPT, self.first, 0).map_err(tracer::refusal)?;
        self.tasks.insert(self.first, Task::of(self.first));
        Ok(())
    }

    /// The command has ended, and none of its processes is traced any more.
    pub fn is_done(&self) -> bool {
        self.exit.is_some() && self.tasks.is_empty()
    }

    pub fn sample(&mut self) {
        self.table.calls.sample();
    }

    pub fn is_allocating(&self) -> bool {
        self.table.calls.is_any_allocating()
    }

    /// Also reaches the processes that are not traced, as long as their parents live.
    pub fn signal_all(&self, signal: Signal) {
        let mut known: Vec<Pid> = self.tasks.values().map(|task| task.process).collect();
        if self.exit.is_none() {
            known.push(self.first);
        }
        let children = probe::descendants_of(&known);
        for process in text::unique(known.into_iter().chain(children)) {
            let _ = signal::kill(process, signal);
        }
    }

    /// Serves one stop or end of a task. Says whether there was any.
    pub fn take_news(&mut self) -> bool {
        let mut status = 0;
        let flags = libc::__WALL | libc::WNOHANG | libc::WUNTRACED;
        // SAFETY: `status` outlives the call. nix's own `waitpid` would lose a task that a
        // real-time signal stops.
        let thread = Pid::from_raw(unsafe { libc::waitpid(-1, &raw mut status, flags) });
        if thread.as_raw() <= 0 {
            return false;
        }
        if !libc::WIFSTOPPED(status) {
            self.at_end(thread, exit_of(status));
        } else if self.tasks.contains_key(&thread) || ptrace::getsiginfo(thread).is_ok() {
            self.at_stop(thread, libc::WSTOPSIG(status), status >> 16);
        } else {
            self.stop_with(thread, libc::WSTOPSIG(status));
        }
        self.resume_rivals();
        true
    }

    fn at_end(&mut self, thread: Pid, exit: Exit) {
        self.tasks.remove(&thread);
        self.table.calls.end_thread(thread);
        self.table.end(thread, Some(&exit));
        if thread == self.first {
            self.exit = Some(exit);
        }
    }

    /// A new task may stop before its parent's event is read, so `/proc` is asked whose it is.
    fn adopt(&mut self, thread: Pid) -> Pid {
        if let Some(task) = self.tasks.get(&thread) {
            return task.process;
        }
        let status = setting::process_file(thread, "status");
        let process = pid_in(&status, "Tgid:").unwrap_or(thread);
        self.table.fork(pid_in(&status, "PPid:"), process);
        let is_leaving = self.rivals.iter().any(|rival| rival.wants == process);
        self.tasks.insert(
            thread,
            Task {
                is_leaving,
                ..Task::of(process)
            },
        );
        process
    }

    fn at_stop(&mut self, thread: Pid, signal: i32, event: i32) {
        let process = self.adopt(thread);
        let mut passed = 0;
        match event {
            libc::PTRACE_EVENT_EXEC => self.at_exec(thread),
            libc::PTRACE_EVENT_EXIT => self.at_exit(thread),
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                // The child may have come and gone already.
                let child = other_task(thread);
                if is_ours(child) && !has_no_tracer(child) && self.adopt(child) == process {
                    self.table.calls.started(thread, process, child);
                }
            }
            EVENT_STOP if signal != libc::SIGTRAP && !self.tasks[&thread].is_leaving => {
                // The task stays stopped until it gets `SIGCONT`.
                let _ = request(PTRACE_LISTEN, thread, 0);
                return self.stop_with(thread, signal);
            }
            0 if signal == AT_CALL => self.at_call(thread, process),
            0 => passed = self.at_signal(thread, process, signal),
            _ => {}
        }
        if self.rivals.iter().all(|rival| rival.thread != thread) {
            self.resume(thread, passed);
        }
    }

    fn resume(&mut self, thread: Pid, signal: i32) {
        let task = self.tasks.get(&thread);
        let calls = &mut self.table.calls;
        let mut how = libc::PTRACE_SYSCALL;
        if task.is_some_and(|task| task.is_leaving) && !calls.is_allocating(thread) {
            self.tasks.remove(&thread);
            calls.end_thread(thread);
            how = libc::PTRACE_DETACH;
        } else if task.is_some_and(|task| task.pace.runs_free) || calls.is_asking(thread) {
            how = libc::PTRACE_CONT;
        }
        let _ = request(how as u16, thread, signal);
    }

    /// Returns the signal that the thread is to get, or 0.
    fn at_signal(&mut self, thread: Pid, process: Pid, signal: i32) -> i32 {
        self.start_pace_again(thread);
        let program = self.table.program_of(process);
        if self
            .table
            .calls
            .takes_signal(thread, process, signal, &program)
        {
            return 0;
        }
        self.undo_needless_wake(thread, signal);
        signal
    }

    /// When the terminal stops the command, the shell waits for cldoctor to stop too.
    fn stop_with(&self, thread: Pid, signal: i32) {
        if thread == self.first && signal != libc::SIGSTOP {
            let _ = signal::raise(Signal::SIGSTOP);
        }
    }

    fn at_exec(&mut self, process: Pid) {
        // A thread that runs a program takes over its process's id.
        let thread = other_task(process);
        self.tasks.remove(&thread);
        self.table.calls.end_thread(thread);
        self.tasks.insert(
            process,
            Task {
                is_in_call: true,
                ..Task::of(process)
            },
        );
        if !self.table.execute(process) {
            let program = calls::proc_link(process, "exe").unwrap_or_default();
            self.note_release(program, Release::Unreadable);
            self.let_go_of_thread(process);
        }
    }

    fn at_exit(&mut self, thread: Pid) {
        let Some(task) = self.tasks.get_mut(&thread) else {
            return;
        };
        task.is_exiting = true;
        self.table.calls.read(thread, task.process);
        if thread == task.process {
            self.table.leave(thread);
        }
    }

    fn at_call(&mut self, thread: Pid, process: Pid) {
        let Some(task) = self.tasks.get_mut(&thread) else {
            return;
        };
        task.is_in_call = !task.is_in_call;
        if self.table.calls.is_allocating(thread) {
            if !task.is_in_call {
                let files = self.table.files_of(process);
                self.table.calls.allocated(thread, process, &files);
            }
        } else if task.is_in_call {
            task.call = Entered::read(thread);
            if let Some(call) = task.call {
                self.before_call(thread, process, call);
            }
        } else if let Some(opening) = task.opening.take() {
            if let Some((path, errno)) = opening.end(thread) {
                self.table.open(thread, process, path, errno);
            }
        } else if let Some(call) = task.call {
            self.after_call(thread, process, call);
        }
    }

    fn after_call(&mut self, thread: Pid, process: Pid, call: Entered) {
        if call.prints() {
            call.each_printed(thread, &mut |bytes| self.table.print(process, bytes));
        } else if let Some(mapping) = call.file_mapping() {
            self.table
                .calls
                .mapped(thread, process, call.number, mapping);
        } else if let Some(directory) = call.refused_directory(thread) {
            self.table.refuse_directory(thread, process, directory);
        } else if !call.is_endless_wait() {
            return self.count_plain_call(thread, process);
        }
        self.start_pace_again(thread);
    }

    fn start_pace_again(&mut self, thread: Pid) {
        if let Some(task) = self.tasks.get_mut(&thread) {
            task.pace = Pace::default();
        }
    }

    fn count_plain_call(&mut self, thread: Pid, process: Pid) {
        let Some(task) = self.tasks.get_mut(&thread) else {
            return;
        };
        if task.pace.is_due()
            && task
                .pace
                .is_busy(self.table.calls.launches(thread, process))
            && !self.table.may_check_leaks(process)
        {
            task.pace.runs_free = true;
            task.call = None;
            self.table.calls.read(thread, process);
        }
    }

    fn before_call(&mut self, thread: Pid, process: Pid, call: Entered) {
        if call.kind() == Some(Call::Open) {
            self.start_pace_again(thread);
            self.table.calls.opens(thread);
            match call.begun(thread) {
                Some(begun) if !ProcessTable::wants_result(&begun.path) => {
                    self.table.open(thread, process, begun.path, None)
                }
                opening => {
                    self.tasks
                        .entry(thread)
                        .and_modify(|task| task.opening = opening);
                }
            }
        } else if let Some(file) = call.executed(thread) {
            self.table.calls.read(thread, process);
            if let Some((program, privilege)) = rights::gained_by(self.table.host(), thread, &file)
            {
                self.note_release(program, Release::Privileged { privilege });
                self.table.end(process, None);
                self.let_go_of_thread(thread);
            }
        } else if let Some(tracing) = call.tracing() {
            self.make_way(thread, process, tracing);
        }
    }

    /// A task can have only one tracer, so cldoctor leaves the process that is wanted to the
    /// command's own.
    fn make_way(&mut self, thread: Pid, process: Pid, tracing: Tracing) {
        let (wanted, reason) = match tracing {
            Tracing::ByHelper => (thread, Release::LeakCheck),
            Tracing::ByParent => (thread, Release::Debugger),
            Tracing::Of(other) => (other, Release::Debugger),
        };
        let Some(wants) = self.tasks.get(&wanted).map(|task| task.process) else {
            return;
        };
        self.note_release(self.table.program_of(wants), reason);
        self.table.calls.read(wants, wants);
        if wants == process {
            self.table.leave(thread);
        }
        if wants != self.first {
            self.table.end(wants, None);
        }
        for (other, task) in self
            .tasks
            .iter_mut()
            .filter(|(_, task)| task.process == wants)
        {
            task.is_leaving = true;
            if *other != thread {
                let _ = request(PTRACE_INTERRUPT, *other, 0);
            }
        }
        self.rivals.push(Rival { thread, wants });
    }

    fn resume_rivals(&mut self) {
        for rival in std::mem::take(&mut self.rivals) {
            let mut others = self
                .tasks
                .iter()
                .filter(|(thread, _)| **thread != rival.thread);
            if others.any(|(_, task)| task.process == rival.wants && !task.is_exiting) {
                self.rivals.push(rival);
            } else {
                self.resume(rival.thread, 0);
            }
        }
    }

    fn let_go_of_thread(&mut self, thread: Pid) {
        self.tasks
            .entry(thread)
            .and_modify(|task| task.is_leaving = true);
    }

    fn note_release(&mut self, program: String, reason: Release) {
        let released = Released { program, reason };
        self.released.retain(|known| *known != released);
        self.released.push(released);
        if self.released.len() > MAX_RELEASED {
            self.released.remove(0);
        }
    }

    /// A signal that a program ignores still wakes it while it is traced, and makes some waits fail
    /// with `EINTR`.
    fn undo_needless_wake(&mut self, thread: Pid, signal: i32) {
        let Some(call) = self.tasks.get(&thread).and_then(|task| task.call) else {
            return;
        };
        if call.is_endless_wait() && ignores(thread, signal) {
            call.repeat_if_interrupted(thread);
        }
    }
}

fn pid_in(status: &str, key: &str) -> Option<Pid> {
    status_field(status, key)?.parse().ok().map(Pid::from_raw)
}

/// The task that an event is about.
fn other_task(thread: Pid) -> Pid {
    Pid::from_raw(ptrace::getevent(thread).unwrap_or(0) as i32)
}

fn has_no_tracer(thread: Pid) -> bool {
    pid_in(&setting::process_file(thread, "status"), "TracerPid:") == Some(Pid::from_raw(0))
}

fn lists_signal(status: &str, signal: i32, key: &str) -> bool {
    let set = status_field(status, key).and_then(|hex| u64::from_str_radix(hex, 16).ok());
    set.is_some_and(|set| set >> (signal - 1) & 1 == 1)
}

fn ignores(thread: Pid, signal: i32) -> bool {
    const IGNORED_BY_DEFAULT: [i32; 3] = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH];
    let status = setting::process_file(thread, "status");

    lists_signal(&status, signal, "SigIgn:")
        || IGNORED_BY_DEFAULT.contains(&signal) && !lists_signal(&status, signal, "SigCgt:")
}

/// It is still traced by this process, or is its child.
fn is_ours(pid: Pid) -> bool {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: `info` is plain data, for which zero is valid, and it outlives the call.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        // Linux before 4.7 knows no `__WALL` here.
        [libc::__WALL, 0].iter().any(|all| {
            libc::waitid(libc::P_PID, pid.as_raw() as _, &raw mut info, flags | all) == 0
        })
    }
}
