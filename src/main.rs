//! Says why OpenCL does not work, and prints a fix.

// Rust's own start-up parses /proc/self/maps for the sake of a message on stack overflow, which would be
// a twentieth of a run of `deps`. Its handlers would also turn a driver's stack overflow into an abort.
#![cfg_attr(not(test), no_main)]

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use cldoctor::cli::Cli;
use cldoctor::{commands, probe};
use nix::sys::signal::{self, SigHandler, Signal};

/// Whether a fault was found.
fn run(arguments: Vec<OsString>) -> Result<bool> {
    if let [_, first, request] = &arguments[..]
        && first == probe::CHILD_ARGUMENT
    {
        let Err(error) = probe::child::main(&request.to_string_lossy());
        return Err(error).context("the probe could not start");
    }
    // SAFETY: ignoring a signal runs no code. A closed pipe then shows as an error of the write.
    unsafe { signal::signal(Signal::SIGPIPE, SigHandler::SigIgn) }?;
    let outcome = commands::run(&Cli::from_arguments(arguments))?;
    let mut stdout = io::stdout().lock();
    match stdout.write_all(outcome.output.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(outcome.found_fault),
    }
}

/// # Safety
///
/// `words` points to `count` C strings, as the C library passes them.
// SAFETY: under `no_main`, nothing else has this name.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    // SAFETY: each index is below `count`.
    let word = |index: c_int| unsafe { CStr::from_ptr(*words.offset(index as isize)) };
    let arguments = (0..count).map(|index| OsStr::from_bytes(word(index).to_bytes()).to_owned());
    match run(arguments.collect()) {
        Ok(found_fault) => found_fault.into(),
        Err(error) => {
            commands::remark(&format!("{error:#}"));
            2
        }
    }
}
