//! Says why OpenCL does not work, and prints a fix.
//!
//! The same executable plays the helper processes, so that a board needs only one file.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use cldoctor::cli::Cli;
use cldoctor::commands::Answer;
use cldoctor::{commands, enter, probe};

/// musl's own allocator maps and unmaps memory so often that the file checks take twice as long.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

/// Whether a fault was found.
fn run(arguments: Vec<OsString>) -> Result<bool> {
    let words: Vec<_> = arguments
        .iter()
        .map(|word| word.to_string_lossy())
        .collect();
    match words.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        [_, probe::CALLER_ARGUMENT, channel] => {
            probe::caller::serve(channel.parse()?)?;
            return Ok(false);
        }
        [_, probe::tracer::TRACER_ARGUMENT, traced] => {
            probe::tracer::main(traced.parse()?)?;
            return Ok(false);
        }
        [_, enter::STAGE_ARGUMENT, stage] => return enter::run_stage(stage).map(|()| false),
        _ => {}
    }
    let outcome =
        commands::run(&Cli::from_arguments(arguments).unwrap_or_else(|error| error.exit()))?;
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(outcome.output.as_bytes())
        .and_then(|()| stdout.flush())
    {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the output")
        }
        _ => match outcome.answer {
            Answer::Good => Ok(false),
            Answer::Fault => Ok(true),
            Answer::Unchecked(reason) => bail!(reason),
        },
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
