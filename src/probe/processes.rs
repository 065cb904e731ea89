//! The child and whatever it started: watching them, killing them, and Ctrl-C. Drivers start
//! compilers and daemons, which would outlive the child.

use std::fs::DirEntry;
use std::io;
use std::path::PathBuf;
use std::process::Child;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{self, SigHandler, Signal};
use nix::sys::wait::{self, WaitPidFlag, WaitStatus};
use nix::time;
use nix::unistd::Pid;

/// A process that a kill has not ended by then is stuck in the kernel.
const KILL_PATIENCE: Duration = Duration::from_secs(2);
const KILL_PAUSE: Duration = Duration::from_micros(200);
const STOP_SIGNALS: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];

static IS_HELD: AtomicBool = AtomicBool::new(false);
static RECEIVED: AtomicI32 = AtomicI32::new(0);

extern "C" fn note_signal(number: i32) {
    RECEIVED.store(number, Ordering::Relaxed);
}

/// While it lives, a request to stop is only noted. It takes effect on drop, after the clean-up.
/// Where several live at once, that is when the first goes.
pub struct Interrupts(Option<Vec<Signal>>);

fn hold_signal(stop: &Signal) -> bool {
    // SAFETY: the handler only stores to an atomic, and ignoring a signal runs no code.
    unsafe {
        let was_ignored = matches!(
            signal::signal(*stop, SigHandler::Handler(note_signal)),
            Ok(SigHandler::SigIgn)
        );
        !was_ignored || signal::signal(*stop, SigHandler::SigIgn).is_err()
    }
}

impl Interrupts {
    pub fn hold() -> Self {
        if IS_HELD.swap(true, Ordering::Relaxed) {
            return Self(None);
        }
        // SAFETY: `prctl` gets only integers. Orphans of the child now become ours to kill and
        // reap.
        unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };

        Self(Some(STOP_SIGNALS.into_iter().filter(hold_signal).collect()))
    }

    pub fn check(&self) -> io::Result<()> {
        if RECEIVED.load(Ordering::Relaxed) == 0 {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        let Some(held) = &self.0 else { return };
        IS_HELD.store(false, Ordering::Relaxed);
        for stop in held {
            // SAFETY: the default action is no handler.
            let _ = unsafe { signal::signal(*stop, SigHandler::SigDfl) };
        }
        if let Ok(received) = Signal::try_from(RECEIVED.load(Ordering::Relaxed)) {
            let _ = signal::raise(received);
            // As the first process of a container, cldoctor is not ended by a default action.
            std::process::exit(128 + received as i32);
        }
    }
}

/// Without `/proc`, the name that the program was started by has to do.
pub fn own_program() -> io::Result<PathBuf> {
    match std::env::current_exe() {
        // After `--user`, its directory may be closed to this process.
        Ok(file) if !file.exists() => Ok("/proc/self/exe".into()),
        Ok(file) => Ok(file),
        Err(error) => std::env::args_os().next().map(PathBuf::from).ok_or(error),
    }
}

struct Descendant {
    pid: i32,
    session: i32,
    /// Processor time, its own and that of the children it has waited for.
    ticks: u64,
}

fn descendants() -> Vec<Descendant> {
    below(&[Pid::this()])
}

/// A child and all that it started. Each child leads a session, and two may run at once.
fn session_of(child: u32) -> Vec<Descendant> {
    let mut processes = descendants();
    processes.retain(|process| process.session == child.cast_signed());
    processes
}

/// The children of these processes, and theirs.
pub fn descendants_of(ancestors: &[Pid]) -> Vec<Pid> {
    below(ancestors)
        .iter()
        .map(|process| Pid::from_raw(process.pid))
        .collect()
}

fn read_descendant(entry: DirEntry) -> Option<(i32, Descendant)> {
    let pid: i32 = entry.file_name().to_str()?.parse().ok()?;
    let stat =
        String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
    // proc_pid_stat(5), counted from the field after the name.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let ticks = fields
        .get(11..15)?
        .iter()
        .filter_map(|field| field.parse::<u64>().ok())
        .sum();
    let parent = fields[1].parse().ok()?;
    let session = fields[3].parse().ok()?;
    Some((
        parent,
        Descendant {
            pid,
            session,
            ticks,
        },
    ))
}

fn below(ancestors: &[Pid]) -> Vec<Descendant> {
    let mut others: Vec<_> = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(read_descendant)
        .collect();
    let mut found = Vec::new();
    let mut parents: Vec<i32> = ancestors.iter().map(|pid| pid.as_raw()).collect();
    while let Some(parent) = parents.pop() {
        for (_, child) in others.extract_if(.., |(its_parent, _)| *its_parent == parent) {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}

/// The processor time of the child and all that it started.
pub fn processor_time(child: u32) -> Duration {
    /// The unit of /proc, on every architecture that boards have.
    const TICK: Duration = Duration::from_millis(10);
    let ticks: u64 = session_of(child).iter().map(|process| process.ticks).sum();
    // Without /proc, only the child's own clock can be read.
    let clock = time::clock_getcpuclockid(Pid::from_raw(child.cast_signed()));
    let own = clock.and_then(time::clock_gettime).map(Duration::from);
    own.unwrap_or_default()
        .max(TICK * u32::try_from(ticks).unwrap_or(u32::MAX))
}

fn is_any_thread_runnable(child: u32) -> bool {
    let threads = session_of(child)
        .into_iter()
        .flat_map(|process| std::fs::read_dir(format!("/proc/{}/task", process.pid)));
    let mut stats = threads
        .flatten()
        .flatten()
        .flat_map(|thread| std::fs::read(thread.path().join("stat")));
    stats.any(|stat| {
        memchr::memmem::rfind(&stat, b") ").is_some_and(|end| stat.get(end + 2) == Some(&b'R'))
    })
}

/// Whether the child, or a compiler that it started, uses the processor during `window`, or only
/// waits for its turn.
pub fn wants_processor(child: u32, window: Duration) -> bool {
    // More than one tick, and more than one look, so that a loop of short sleeps still counts as
    // waiting.
    const BUSY: Duration = Duration::from_millis(20);
    const LOOKS: u32 = 3;
    let before = processor_time(child);
    let mut is_always_runnable = true;
    for _ in 0..LOOKS {
        std::thread::sleep(window / LOOKS);
        is_always_runnable &= is_any_thread_runnable(child);
    }
    is_always_runnable || processor_time(child) >= before + BUSY
}

/// Kills the child's process group. False if one of them outlasts the wait.
pub fn kill_group(child: &Child) -> bool {
    let members = Pid::from_raw(-child.id().cast_signed());
    let _ = signal::kill(members, Signal::SIGKILL);
    let started = Instant::now();
    while started.elapsed() < KILL_PATIENCE {
        match wait::waitpid(members, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => std::thread::sleep(KILL_PAUSE),
            Err(Errno::ECHILD) => return true,
            _ => {}
        }
    }
    false
}

/// Kills what has left its child's group. No child may be at work.
pub fn kill_orphans() {
    let started = Instant::now();
    while started.elapsed() < KILL_PATIENCE {
        match wait::waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => {
                let mut left = descendants();
                left.retain(|process| !crate::target::is_stuck_on_a_mount(process.pid));
                if left.is_empty() {
                    return;
                }
                for process in left {
                    let _ = signal::kill(Pid::from_raw(process.pid), Signal::SIGKILL);
                }
                std::thread::sleep(KILL_PAUSE);
            }
            Err(Errno::ECHILD) => return,
            _ => {}
        }
    }
}
