//! The command line. Its names are a contract.

mod help;

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, ValueHint};

pub use self::help::{Length, documented};
use crate::diagnose::{Request, Requirement};
use crate::facts::ProbeDepth;
use crate::facts::view::View;
use crate::output::Format;
use crate::text;

/// Says why OpenCL does not work, and prints a fix. It changes nothing itself
#[derive(Parser)]
#[command(name = "cldoctor", version, max_term_width = 80)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub diagnosis: DiagnosisArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run your program, and diagnose OpenCL as it sees it
    Run {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_parser = any_text())]
        command: Vec<String>,
    },
    /// Print the fixes as a script, to read and then run as root
    Fix {
        /// Run this program first, and fix OpenCL for it
        #[arg(last = true, value_name = "COMMAND", value_parser = any_text())]
        command: Vec<String>,
    },
    /// Show a library's dependency tree, for any architecture
    Deps {
        /// A path, or a name to search for
        #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
        library: String,
        /// Also check that every symbol is defined
        #[arg(long)]
        symbols: bool,
    },
    /// Check that OpenCL programs can be compiled and linked
    Dev {
        /// The compiler, such as aarch64-linux-gnu-gcc
        #[arg(long, value_name = "COMPILER", value_parser = any_text(), value_hint = ValueHint::CommandName)]
        cc: Option<String>,
    },
    /// Print the flags that give a container this host's GPU
    Passthrough {
        /// The form to print it in
        #[arg(long = "for", value_name = "SYSTEM", value_enum, default_value_t = Launcher::Docker)]
        launcher: Launcher,
    },
    /// Write one file for a support ticket, with names masked
    Report {
        /// The file to write; - is standard output [default: cldoctor-report.json]
        #[arg(short, long, value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::FilePath)]
        output: Option<String>,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
        /// Print short lines with checksums, for a serial console
        #[arg(long)]
        compact: bool,
        /// Run this program first, and report on it
        #[arg(last = true, value_name = "COMMAND", value_parser = any_text())]
        command: Vec<String>,
    },
    /// Show what differs between two reports
    Diff {
        /// One report, usually of the working system
        #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
        a: String,
        /// The other
        #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
        b: String,
    },
    /// Diagnose pasted output, such as strace, clinfo or dmesg
    Log {
        /// The file to read; - is standard input
        #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
        file: String,
        /// Hide names and secrets in text and JSON too, as in Markdown
        #[arg(long, conflicts_with = "no_mask")]
        mask: bool,
    },
    /// Group many reports and pastes by their causes
    Triage {
        /// Files and directories
        #[arg(required = true, value_name = "PATH", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
        paths: Vec<String>,
    },
    /// List the rules in force, or print those with one id
    Rules {
        /// Such as vivante
        id: Option<String>,
    },
    /// Explain a finding, error, message, chip, driver or node
    Explain {
        /// What to look up. With no words, the findings are listed
        #[arg(allow_negative_numbers = true, value_parser = any_text())]
        words: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Launcher {
    Docker,
    Podman,
    Compose,
    Kubernetes,
    Systemd,
}

#[derive(Args)]
#[command(next_help_heading = "What to check (default: this system)")]
pub struct TargetArgs {
    /// A root file system in a directory
    #[arg(long, global = true, value_name = "DIR", value_parser = any_text(), value_hint = ValueHint::DirPath)]
    pub root: Option<String>,
    /// A disk image, root tarball or container image
    #[arg(long, global = true, value_name = "FILE|NAME", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub image: Option<String>,
    /// The root partition: its number, name or label
    #[arg(long, global = true, value_name = "PART")]
    pub partition: Option<String>,
    /// The platform of an image, such as linux/arm64
    #[arg(long, global = true)]
    pub platform: Option<String>,
    /// A Compose file; repeat it for override files
    #[arg(long, global = true, value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub compose: Vec<String>,
    /// A running process, such as a service
    #[arg(long, global = true)]
    pub pid: Option<u32>,
    /// A Docker or Podman container, or a Compose service
    #[arg(long, global = true, value_name = "NAME")]
    pub container: Option<String>,
    /// The name of one Compose service
    #[arg(long, global = true, value_name = "NAME")]
    pub service: Option<String>,
    /// Run the test program inside --container or --pid
    #[arg(long, global = true)]
    pub enter: bool,
    /// A saved report, or pasted output
    #[arg(long, global = true, value_name = "REPORT", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub from: Option<String>,
    /// Check for this USER or USER:GROUP,GROUP
    #[arg(long, global = true, value_name = "USER", value_hint = ValueHint::Username)]
    pub user: Option<String>,
    /// Set a variable for the programs that are checked
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = any_text().try_map(assignment))]
    pub env: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Diagnosis")]
pub struct DiagnosisArgs {
    /// Check for this program, script or Python module
    #[arg(long, global = true, value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub app: Option<String>,
    /// What `run` has learnt of the program; the fix script passes it on
    #[arg(long, global = true, hide = true, requires = "app", value_parser = |json: &str| serde_json::from_str::<View>(json))]
    pub view: Option<View>,
    /// End your program after this time
    #[arg(long, global = true, value_name = "SECS", value_parser = seconds)]
    pub stop_after: Option<Duration>,
    /// How far the test program goes: none, list (the devices) or kernel (run an OpenCL kernel)
    #[arg(long, global = true, value_name = "DEPTH", value_enum, hide_possible_values = true, default_value_t = ProbeDepth::Kernel)]
    pub probe: ProbeDepth,
    /// The time for each driver call
    #[arg(long, global = true, value_name = "SECS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
    /// Fail without this device: gpu, cpu or a name
    #[arg(long, global = true, value_name = "DEVICE")]
    pub require: Vec<Requirement>,
    /// The hardware for an image: a name, .dtb or report
    #[arg(long, global = true, value_name = "BOARD", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub board: Option<String>,
    /// Do not fail for the finding with this id
    #[arg(long, global = true, value_name = "ID", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// For image builds: a missing GPU is not a fault
    #[arg(long, global = true)]
    pub no_hardware: bool,
    /// Exit with status 1 on a warning too
    #[arg(long, global = true)]
    pub strict: bool,
    /// Add a rule file, or a directory of them
    #[arg(long, global = true, value_name = "PATH", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub rules: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// text, json, markdown or junit
    #[arg(long, global = true, value_enum, hide_possible_values = true, default_value_t = Format::Text)]
    pub format: Format,
    /// auto, always or never
    #[arg(long, global = true, value_name = "WHEN", value_enum, hide_possible_values = true, default_value_t = clap::ColorChoice::Auto)]
    pub color: clap::ColorChoice,
    /// Print one line for each error, and nothing else
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Keep names and quoted lines in Markdown, JUnit and triage
    #[arg(long, global = true)]
    pub no_mask: bool,
    /// Show all notes, details and other fixes
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

/// File names need not be UTF-8.
fn any_text() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(text::from_os)
}

fn assignment(pair: String) -> Result<String, &'static str> {
    if pair.find('=').is_some_and(|at| at > 0) { Ok(pair) } else { Err("write it as NAME=VALUE") }
}

fn seconds(number: &str) -> Result<Duration, &'static str> {
    let seconds = number.parse().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.01 to 86400")
}

/// The position of the first word that is neither a flag nor a flag's value.
fn first_operand(command: &clap::Command, arguments: &[OsString]) -> Option<usize> {
    let mut words = arguments.iter().enumerate().skip(1);
    while let Some((at, word)) = words.next() {
        if word == "--" {
            return None;
        }
        if !word.as_encoded_bytes().starts_with(b"-") {
            return Some(at);
        }
        if takes_value(command, word) {
            words.next();
        }
    }
    None
}

/// No short flag before the command takes a value.
fn takes_value(command: &clap::Command, word: &OsStr) -> bool {
    let Some(name) = word.to_str().and_then(|word| word.strip_prefix("--")) else { return false };
    command.get_arguments().any(|flag| flag.get_long() == Some(name) && flag.get_action().takes_values())
}

impl Cli {
    /// Whether the output is of a kind that is sent to others.
    pub fn masks(&self) -> bool {
        match &self.command {
            Some(Command::Log { mask: true, .. }) => true,
            Some(Command::Triage { .. }) => !self.output.no_mask,
            _ => matches!(self.output.format, Format::Markdown | Format::Junit) && !self.output.no_mask,
        }
    }

    pub fn request(&self) -> Request {
        Request { requirements: self.diagnosis.require.clone(), ignored: self.diagnosis.ignore.clone() }
    }

    /// The user's own command, if one is to be run.
    pub fn watched(&self) -> &[String] {
        match &self.command {
            Some(Command::Run { command } | Command::Fix { command } | Command::Report { command, .. }) => command,
            _ => &[],
        }
    }

    /// clap lets an option after the command replace the same one before it. With the command moved
    /// to the front, repeated options add up, and conflicting ones are refused.
    pub fn from_arguments(mut arguments: Vec<OsString>) -> Result<Self, clap::Error> {
        let mut command = Self::command();
        if let Some(at) = first_operand(&command, &arguments)
            && command.find_subcommand(&arguments[at]).is_some()
        {
            arguments[1..=at].rotate_right(1);
        }
        let colour = if crate::output::has_colour() { clap::ColorChoice::Auto } else { clap::ColorChoice::Never };
        command = command.color(colour);
        let matches = command.try_get_matches_from_mut(&arguments);
        let matches = matches.map_err(|error| help::in_place_of(error, &arguments, colour))?;
        help::require_fitting_flags(&command, &matches)?;
        Self::from_arg_matches(&matches)
    }
}
