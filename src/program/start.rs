//! Starts the user's command in two steps, so that it is traced from its first call. Where tracing
//! is refused, the command still runs.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult, Pid};

/// The process that becomes the command.
pub struct Started {
    pub pid: Pid,
    channel: UnixStream,
}

fn receive(channel: &mut UnixStream) -> io::Result<u8> {
    let mut byte = [0];
    channel.read_exact(&mut byte)?;
    Ok(byte[0])
}

/// Returns only if the command cannot be run.
fn become_command(
    mut command: Command,
    channel: &mut UnixStream,
    mask: SigSet,
) -> io::Result<io::Error> {
    // After `--user`, this process could not be traced: it could still become root again.
    // Android kills an app for this call, so it is made only where it changes something.
    let ids = unistd::getresuid()?;
    let uid = ids.effective;
    if ids.real != uid || ids.saved != uid {
        unistd::setresuid(uid, uid, uid)?;
    }
    // SAFETY: `prctl` gets only integers.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 1) };
    channel.write_all(&[0])?;
    receive(channel)?;
    mask.thread_set_mask()?;
    Ok(command.exec())
}

/// Makes the process, which waits for [`Started::proceed`]. `mask` has the signals that it is to
/// start with blocked.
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
    Ok(Started { pid, channel })
}

impl Started {
    /// Lets it run the command.
    pub fn proceed(&mut self) -> io::Result<()> {
        self.channel.write_all(&[0])
    }

    /// Why the command could not be run. Ask once the process has ended.
    pub fn refusal(&mut self) -> Option<io::Error> {
        let errno = receive(&mut self.channel).ok()?;
        Some(io::Error::from_raw_os_error(errno.into()))
    }
}
