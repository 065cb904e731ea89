//! Says why OpenCL does not work, and prints a fix.
//!
//! The same executable is the probe's child process, so that a board needs only one file.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use cldoctor::cli::Cli;
use cldoctor::{commands, probe};

/// Whether a fault was found.
fn run(arguments: Vec<OsString>) -> Result<bool> {
    if let [_, first, request] = &arguments[..]
        && first == probe::CHILD_ARGUMENT
    {
        let Err(error) = probe::child::main(&request.to_string_lossy());
        return Err(error).context("the probe could not start");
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
            commands::remark(&format!("{error:#}"));
            2.into()
        }
    }
}
