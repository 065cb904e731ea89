//! The command line. Its names are a contract.

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, ValueHint};

use crate::diagnose::Requirement;
use crate::facts::ProbeDepth;
use crate::facts::view::View;
use crate::output::Format;
use crate::text;

const EXIT_STATUS: &str = "Exit status: 0 no error was found; 1 at least one was; 2 cldoctor could not do its job.";

/// Says why OpenCL does not work, and prints a fix
///
/// With no command, cldoctor diagnoses the system: the loader, the vendor directory, each driver's
/// libraries, the device nodes and the container's rules, and then it runs a kernel. It mends nothing itself.
/// A driver that it loads may create its own device node or load its kernel module, as it does for any program.
#[derive(Parser)]
#[command(name = "cldoctor", version, after_help = EXIT_STATUS, max_term_width = 100)]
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
    /// Run a command, and diagnose OpenCL as that program meets it
    Run {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_parser = any_text())]
        command: Vec<String>,
    },
    /// Print the cures as a POSIX sh script, to be run as root
    Fix {
        /// Run this first, and cure what it meets
        #[arg(last = true, value_name = "COMMAND", value_parser = any_text())]
        command: Vec<String>,
    },
    /// Show a library's dependency tree, as the target's linker would resolve it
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
    /// Print what a container needs for this host's GPU
    Passthrough {
        /// The form to print it in
        #[arg(long = "for", value_name = "SYSTEM", value_enum, default_value_t = Launcher::Docker)]
        launcher: Launcher,
    },
    /// Write one file for a support ticket, with private details left out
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
        /// Run this first, and report what it meets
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
    /// Diagnose from pasted output: strace, ldd, clinfo, a build, a kernel log, cldoctor's own
    Log {
        /// The file to read; - is standard input
        #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
        file: String,
        /// Hide names, addresses and ids in the lines that are quoted
        #[arg(long)]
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
    /// Explain a finding id or an OpenCL error code; with no word, list the findings
    Explain {
        /// Such as missing-dependency, -1001 or CL_OUT_OF_HOST_MEMORY
        #[arg(allow_negative_numbers = true)]
        word: Option<String>,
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
#[command(next_help_heading = "Target (default: the system that cldoctor runs on)")]
pub struct TargetArgs {
    /// A root file system in a directory; nothing in it is executed
    #[arg(long, global = true, value_name = "DIR", value_parser = any_text(), value_hint = ValueHint::DirPath)]
    pub root: Option<String>,
    /// A disk image, a root tarball, a saved container image, or a local image's name
    #[arg(long, global = true, value_name = "ARCHIVE|NAME", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub image: Option<String>,
    /// With a disk image: the root partition's number, name or label
    #[arg(long, global = true, value_name = "NUMBER|NAME")]
    pub partition: Option<String>,
    /// With a container image for several platforms: the one to examine, such as linux/arm64
    #[arg(long, global = true)]
    pub platform: Option<String>,
    /// The services of a Compose file, before they start; repeat it for override files
    #[arg(long, global = true, value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub compose: Vec<String>,
    /// A running process, such as a service
    #[arg(long, global = true)]
    pub pid: Option<u32>,
    /// A Docker or Podman container, running or stopped, or a Compose service
    #[arg(long, global = true, value_name = "NAME")]
    pub container: Option<String>,
    /// With --compose: only this service. With passthrough: the name to print
    #[arg(long, global = true, value_name = "NAME")]
    pub service: Option<String>,
    /// With --container or --pid: run the probe inside, as that workload
    #[arg(long, global = true)]
    pub enter: bool,
    /// A saved report, or pasted output
    #[arg(long, global = true, value_name = "REPORT", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub from: Option<String>,
    /// Ask for this user. Root becomes that user before it loads anything; more groups may follow, with commas
    #[arg(long, global = true, value_name = "USER[:GROUP]", value_hint = ValueHint::Username)]
    pub user: Option<String>,
    /// Set a variable for the examined programs
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = any_text().try_map(assignment))]
    pub env: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Diagnosis")]
pub struct DiagnosisArgs {
    /// Diagnose from the point of view of this program, script or Python module
    #[arg(long, global = true, value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub app: Option<String>,
    /// What `run` has learnt of the program; the fix script passes it on
    #[arg(long, global = true, hide = true, requires = "app", value_parser = |json: &str| serde_json::from_str::<View>(json))]
    pub view: Option<View>,
    /// End the command after this time, and diagnose what it has done so far
    #[arg(long, global = true, value_name = "SECS", value_parser = seconds)]
    pub stop_after: Option<Duration>,
    /// How far to try the drivers, in a child process
    #[arg(long, global = true, value_enum, default_value_t = ProbeDepth::Kernel)]
    pub probe: ProbeDepth,
    /// The deadline for each call into a driver; a build gets six times as long
    #[arg(long, global = true, value_name = "SECS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,
    /// Fail unless such a device works; in an image, unless such a driver is sound
    #[arg(long, global = true, value_name = "gpu|cpu|TEXT")]
    pub require: Vec<Requirement>,
    /// The hardware for an image, a root or a Compose file: a board or chip, a compiled device tree, or a report
    #[arg(long, global = true, value_name = "NAME|DTB|REPORT", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub board: Option<String>,
    /// Make a note of the finding with this id, so that it does not fail the run
    #[arg(long, global = true, value_name = "ID", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// For image builds: absent hardware is no fault
    #[arg(long, global = true)]
    pub no_hardware: bool,
    /// Exit with status 1 on a warning too
    #[arg(long, global = true)]
    pub strict: bool,
    /// Add this rule file, or those of this directory
    #[arg(long, global = true, value_name = "FILE|DIR", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub rules: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The form of the output
    #[arg(long, global = true, value_enum, default_value_t = Format::Text)]
    pub format: Format,
    /// When to use colour; auto follows the terminal and NO_COLOR
    #[arg(long, global = true, value_name = "WHEN", value_enum, default_value_t = clap::ColorChoice::Auto)]
    pub color: clap::ColorChoice,
    /// Print only one line for each finding that fails the run
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Show the evidence for notes, and every alternative fix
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

impl Cli {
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
        if arguments.get(1).is_some_and(|first| first.as_encoded_bytes().starts_with(b"--")) {
            let command = Self::command();
            let takes_value = |word: &OsString| {
                let long = word.to_str().and_then(|word| word.strip_prefix("--"));
                command
                    .get_arguments()
                    .any(|option| long.is_some() && option.get_long() == long && option.get_action().takes_values())
            };
            let is_command =
                |at: &usize| command.find_subcommand(&arguments[*at]).is_some() && !takes_value(&arguments[at - 1]);
            if let Some(at) = (1..arguments.len()).take_while(|at| arguments[*at] != "--").find(is_command) {
                arguments[1..=at].rotate_right(1);
            }
        }
        Self::try_parse_from(arguments)
    }
}
