//! Network and FUSE mounts, on which any call may block for good. They are tested once, with a
//! deadline, before anything is read from them.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{self, Signal};
use nix::sys::wait::{self, WaitPidFlag, WaitStatus};
use nix::unistd::{self, ForkResult, Pid};

use super::Target;
use crate::path;

const PATIENCE: Duration = Duration::from_secs(2);
/// A server that is gone takes all its mounts with it, and each must not cost the full wait.
const SHORT_PATIENCE: Duration = Duration::from_millis(100);

/// The children that asked a dead mount.
static STUCK: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn stuck() -> MutexGuard<'static, Vec<Pid>> {
    STUCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Such a child may never end, and that is no driver's fault.
pub fn is_stuck_on_a_mount(pid: i32) -> bool {
    stuck().contains(&Pid::from_raw(pid))
}

fn ends_within(child: Pid, patience: Duration) -> bool {
    let started = Instant::now();
    while wait::waitpid(child, Some(WaitPidFlag::WNOHANG)) == Ok(WaitStatus::StillAlive) {
        if started.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// Whether the file system at `path` gives any answer, even an error, to a question that no cache
/// holds.
///
/// A child asks, not a thread: a request that a FUSE daemon has taken cannot be killed, and would
/// keep the whole process from ending.
pub fn answers(path: &Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else {
        return true;
    };
    // SAFETY: the child makes only system calls, on memory that was set up before the fork.
    let child = unsafe {
        match unistd::fork() {
            Ok(ForkResult::Parent { child }) => child,
            Ok(ForkResult::Child) => {
                // Left open, these would keep a reader of the output waiting.
                for standard in 0..3 {
                    libc::close(standard);
                }
                libc::statfs(path.as_ptr(), MaybeUninit::uninit().as_mut_ptr());
                libc::_exit(0)
            }
            Err(_) => return false,
        }
    };
    let patience = if stuck().is_empty() {
        PATIENCE
    } else {
        SHORT_PATIENCE
    };
    if ends_within(child, patience) {
        return true;
    }
    stuck().push(child);
    let _ = signal::kill(child, Signal::SIGKILL);
    ends_within(child, SHORT_PATIENCE);
    false
}

fn seen_inside(directory: &str, inside: &str, point: &str) -> Option<String> {
    if path::is_within(directory, point) {
        Some(inside.to_owned())
    } else {
        match point.strip_prefix(directory.trim_end_matches('/')) {
            Some(below) if below.starts_with('/') => Some(path::join(inside, &below[1..])),
            _ => None,
        }
    }
}

impl Target {
    /// The remote mount that holds a real path.
    pub(super) fn remote_mount_of(&self, real: &str) -> Option<&String> {
        self.remote_mounts
            .iter()
            .find(|point| path::is_within(real, point))
    }

    /// This target's remote mounts, as they appear to another that has `directory` at `inside`.
    pub(super) fn remote_mounts_through(&self, directory: &str, inside: &str) -> Vec<String> {
        self.remote_mounts
            .iter()
            .filter_map(|point| seen_inside(directory, inside, point))
            .filter(|point| point != "/")
            .collect()
    }
}
