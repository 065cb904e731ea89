//! A file of this machine that the user named. It may be a pipe.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use crate::text;

const WRITER_MILLISECONDS: u16 = 2000;

/// A named pipe that nobody opens for writing would block for ever. Here it reads as empty, after a
/// short wait.
pub fn open_given(name: &str) -> io::Result<File> {
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags.bits())
        .open(text::to_os(name))?;
    if file.metadata()?.file_type().is_fifo() {
        poll(
            &mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)],
            WRITER_MILLISECONDS,
        )?;
    }
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(file)
}
