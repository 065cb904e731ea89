//! Says why OpenCL does not work, and prints a fix.
//!
//! The same executable is the probe's child process, so that a board needs only one file.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use cldoctor::cli::Cli;
use cldoctor::{commands, enter, probe};

/// Whether a fault was found.
fn run(arguments: Vec<OsString>) -> Result<bool> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    match words.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        [_, probe::CHILD_ARGUMENT, request] => {
            let Err(error) = probe::child::main(request);
            return Err(error).context("the probe could not start");
        }
        [_, enter::JOIN_ARGUMENT, pid] => return enter::join(pid).map(|_| false),
        [_, enter::INSIDE_ARGUMENT] => return enter::inside().map(|()| false),
        _ => {}
    }
    let outcome = commands::run(&Cli::from_arguments(arguments).unwrap_or_else(|error| error.exit()))?;
    let mut stdout = io::stdout().lock();
    match stdout.write_all(outcome.output.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(outcome.found_fault),
    }
}

fn main() -> ExitCode {
    match run(std::env::args_os().collect()) {
        Ok(found_fault) => u8::from(found_fault).into(),
        Err(error) => {
            commands::complain(&format!("{error:#}"));
            2.into()
        }
    }
}
