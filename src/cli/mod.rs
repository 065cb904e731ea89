//! The command line. Its names are a contract.

pub mod commands;
pub mod groups;
mod help;
mod values;

use std::ffi::{OsStr, OsString};

use clap::error::{ContextKind, ContextValue};
use clap::{ColorChoice, FromArgMatches, Parser};

use self::commands::{Command, DiagnoseArgs};
pub use self::help::documented;

/// Says why OpenCL does not work, and prints a fix. It changes nothing itself
#[derive(Parser)]
#[command(
    name = "cldoctor",
    version,
    max_term_width = 80,
    args_conflicts_with_subcommands = true
)]
#[command(override_usage = "cldoctor [COMMAND] [OPTIONS]")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub diagnose: DiagnoseArgs,
}

/// Whether a word is a flag of any command, and its value is the next word.
fn takes_value(top: &clap::Command, word: &OsStr) -> bool {
    let word = word.to_string_lossy();
    let mut flags = top
        .get_arguments()
        .chain(top.get_subcommands().flat_map(clap::Command::get_arguments));
    flags.any(|flag| {
        let is_long = flag
            .get_long()
            .is_some_and(|long| word == format!("--{long}"));
        let is_short = flag
            .get_short()
            .is_some_and(|short| word == format!("-{short}"));
        (is_long || is_short) && flag.get_action().takes_values()
    })
}

/// The position of the first word that is neither a flag nor a flag's value.
fn first_operand(top: &clap::Command, arguments: &[OsString]) -> Option<usize> {
    let mut words = arguments.iter().enumerate().skip(1);
    while let Some((at, word)) = words.next() {
        if word == "--" {
            return None;
        }
        if !word.as_encoded_bytes().starts_with(b"-") {
            return Some(at);
        }
        if takes_value(top, word) {
            words.next();
        }
    }
    None
}

/// clap's own tip would pass the flag to the user's program.
fn with_tip_for_run(mut error: clap::Error) -> clap::Error {
    const TIP: &str = "run starts your program on this system. For another one, start cldoctor \
        in there:\n    docker cp \"$(command -v cldoctor)\" NAME:/cldoctor\n    \
        docker exec NAME /cldoctor run -- COMMAND";
    if let Some(ContextValue::String(flag)) = error.get(ContextKind::InvalidArg)
        && ["--container", "--image", "--pid", "--root"].contains(&flag.as_str())
    {
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![TIP.into()]),
        );
    }
    error
}

impl Cli {
    /// The command word is moved to the front, so that a flag means the same on either side of it.
    pub fn from_arguments(mut arguments: Vec<OsString>) -> Result<Self, clap::Error> {
        let colour = if crate::output::has_colour() {
            ColorChoice::Auto
        } else {
            ColorChoice::Never
        };
        let top = documented().color(colour);
        if let Some(at) = first_operand(&top, &arguments)
            && top.find_subcommand(&arguments[at]).is_some()
        {
            arguments[1..=at].rotate_right(1);
        }
        let is_run = arguments.get(1).is_some_and(|word| word == "run");
        match top.try_get_matches_from(arguments) {
            Ok(matches) => Self::from_arg_matches(&matches),
            Err(error) if is_run => Err(with_tip_for_run(error)),
            Err(error) => Err(error),
        }
    }
}
