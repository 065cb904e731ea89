//! Starts the user's command, already traced. Where that is refused, the command still runs.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::ptrace::Options;
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult, Pid};

use crate::probe::tracer::{self, calls, seccomp};

pub struct Started {
    pub pid: Pid,
    /// Why it is not traced.
    pub untraced: Option<String>,
    /// It stops only at the chosen calls. A kernel without seccomp filters stops it at all of them.
    pub is_filtered: bool,
    channel: UnixStream,
}

fn receive(channel: &mut UnixStream) -> io::Result<u8> {
    let mut byte = [0];
    channel.read_exact(&mut byte)?;
    Ok(byte[0])
}

/// Returns only if the command cannot be run.
fn become_command(mut command: Command, channel: &mut UnixStream, mask: SigSet) -> io::Result<io::Error> {
    // After `--user`, this process could not be traced: it could still become root again.
    let uid = unistd::geteuid();
    unistd::setresuid(uid, uid, uid)?;
    // SAFETY: `prctl` gets only integers.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 1) };
    channel.write_all(&[0])?;
    let is_filtered = receive(channel)? == 1 && seccomp::install(&calls::filter()).is_ok();
    channel.write_all(&[is_filtered.into()])?;
    mask.thread_set_mask()?;
    Ok(command.exec())
}

/// Unlike `PTRACE_TRACEME`, this lets job control work. A filter fails its calls once the tracer is gone, so the kernel
/// is told to end the processes then.
fn seize(pid: Pid) -> Result<(), String> {
    tracer::require_support()?;
    let calls = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACESECCOMP | Options::PTRACE_O_TRACEEXEC;
    let children = Options::PTRACE_O_TRACECLONE | Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK;
    let options = calls | children | Options::PTRACE_O_TRACEEXIT | Options::PTRACE_O_EXITKILL;
    // SAFETY: the request takes the options as a number, and no pointer.
    let status = unsafe { libc::ptrace(seccomp::PTRACE_SEIZE.into(), pid.as_raw(), 0_usize, options.bits() as usize) };
    nix::errno::Errno::result(status).map(drop).map_err(tracer::refusal)
}

/// `mask` has the signals that the command is to start with blocked.
pub fn start(command: Command, mask: SigSet) -> io::Result<Started> {
    let (mut channel, mut childs_end) = UnixStream::pair()?;
    // SAFETY: no other thread runs at this point, so the child finds no lock held.
    let ForkResult::Parent { child: pid } = unsafe { unistd::fork() }? else {
        drop(channel);
        let (Ok(error) | Err(error)) = become_command(command, &mut childs_end, mask);
        let _ = childs_end.write_all(&[error.raw_os_error().unwrap_or(libc::EINVAL) as u8]);
        // SAFETY: `_exit` takes no pointer.
        unsafe { libc::_exit(127) }
    };
    drop(childs_end);
    receive(&mut channel)?;
    let untraced = seize(pid).err();
    channel.write_all(&[untraced.is_none().into()])?;
    Ok(Started { pid, untraced, is_filtered: receive(&mut channel)? == 1, channel })
}

impl Started {
    /// Why the command could not be run. Ask once the process has ended.
    pub fn refusal(&mut self) -> Option<io::Error> {
        receive(&mut self.channel).ok().map(|errno| io::Error::from_raw_os_error(errno.into()))
    }
}
