//! Seccomp filters: putting one on this process, and reading those of another.

use nix::errno::Errno;
use nix::libc::{self, sock_filter};
use nix::sys::ptrace;
use nix::sys::wait::{self, WaitPidFlag, WaitStatus};
use nix::unistd::Pid;

/// From the kernel's `linux/ptrace.h`. The C library of Android lacks them.
pub const PTRACE_SEIZE: u16 = 0x4206;
const PTRACE_INTERRUPT: u16 = 0x4207;
const PTRACE_GET_FILTER: u16 = 0x420c;
const MAX_INSTRUCTIONS: usize = 4096;

pub fn forbid_new_privileges() -> nix::Result<()> {
    let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: `prctl` gets only integers.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused) }).map(drop)
}

/// Anyone but root has to give up set-uid programs for it.
pub fn install(filter: &[sock_filter]) -> nix::Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads `program` and its instructions, which outlive the call.
    let set = || Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).map(drop);
    set().or_else(|_| forbid_new_privileges().and_then(|()| set()))
}

fn read_stopped(pid: Pid) -> nix::Result<Vec<Vec<sock_filter>>> {
    let mut filters = Vec::new();
    loop {
        let mut filter = vec![sock_filter { code: 0, jt: 0, jf: 0, k: 0 }; MAX_INSTRUCTIONS];
        // SAFETY: no filter is longer than `filter`, which outlives the call.
        let length =
            unsafe { libc::ptrace(PTRACE_GET_FILTER.into(), pid.as_raw(), filters.len(), filter.as_mut_ptr()) };
        match Errno::result(length) {
            Err(Errno::ENOENT) => return Ok(filters),
            length => filter.truncate(length? as usize),
        }
        filters.push(filter);
    }
}

/// Oldest first. The kernel shows them only to a tracer, so the process stops for a moment.
pub fn of_process(pid: Pid) -> nix::Result<Vec<Vec<sock_filter>>> {
    for request in [PTRACE_SEIZE, PTRACE_INTERRUPT] {
        // SAFETY: neither request takes a pointer.
        Errno::result(unsafe { libc::ptrace(request.into(), pid.as_raw(), 0_usize, 0_usize) })?;
    }
    let stop = wait::waitpid(pid, Some(WaitPidFlag::__WALL))?;
    let filters = read_stopped(pid);
    ptrace::detach(pid, if let WaitStatus::Stopped(_, signal) = stop { Some(signal) } else { None })?;
    filters
}
