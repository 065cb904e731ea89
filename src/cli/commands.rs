//! Each command, with the flags that it takes.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum, ValueHint};

use super::groups::{
    DIAGNOSIS, DepthArg, FormatArg, GateArgs, IgnoreArg, NoMaskArg, OUTPUT, PlaceArgs, ProbeArgs,
    ProgramArg, RequireArg, RulesArg, ScreenArgs, SettingArgs, StyleArgs, SystemArgs, TARGET,
    TargetArgs, TimeoutArg, WatchArgs,
};
use super::values::{any_text, seconds};

#[derive(Subcommand)]
pub enum Command {
    /// Run your program, and diagnose OpenCL as it sees it
    Run(RunArgs),
    /// List the devices, and the programs that will use them
    Devices(DevicesArgs),
    /// Print the fixes as a script, to read and then run as root
    Fix(FixArgs),
    /// Show a library's dependency tree, for any architecture
    Deps(DepsArgs),
    /// Check that OpenCL programs can be compiled and linked
    Dev(DevArgs),
    /// Print the flags that give a container this host's GPU
    Passthrough(PassthroughArgs),
    /// Write one file for a support ticket, with names masked
    Report(ReportArgs),
    /// Show what differs between two reports
    Diff(DiffArgs),
    /// Diagnose pasted output, such as strace, clinfo or dmesg
    Log(LogArgs),
    /// Group many reports and pastes by their causes
    Triage(TriageArgs),
    /// List the rules in force, or print those with one id
    Rules(RulesArgs),
    /// Explain a finding, error, message, chip, driver or node
    Explain(ExplainArgs),
}

/// The diagnosis has no command word.
#[derive(Args)]
#[command(group(ArgGroup::new("project").arg("compose")))]
pub struct DiagnoseArgs {
    #[command(flatten)]
    pub system: SystemArgs,
    /// A Compose file; repeat it for override files
    #[arg(long, help_heading = TARGET, groups = ["target", "not-running", "images"])]
    #[arg(value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub compose: Vec<String>,
    /// The name of one Compose service
    #[arg(long, help_heading = TARGET, requires = "project", value_name = "NAME")]
    pub service: Option<String>,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub screen: ScreenArgs,
}

#[derive(Args)]
pub struct RunArgs {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_name = "COMMAND", value_parser = any_text())]
    pub command: Vec<String>,
    #[command(flatten)]
    pub setting: SettingArgs,
    /// End your program after this time
    #[arg(long, help_heading = DIAGNOSIS, value_name = "SECS", value_parser = seconds)]
    pub stop_after: Option<Duration>,
    /// Do not watch your program's OpenCL calls
    #[arg(long, help_heading = DIAGNOSIS)]
    pub no_calls: bool,
    #[command(flatten)]
    pub probe: ProbeArgs,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub screen: ScreenArgs,
}

#[derive(Args)]
pub struct DevicesArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Run the test program inside --container or --pid
    #[arg(long, help_heading = TARGET, requires = "running", conflicts_with = "user")]
    pub enter: bool,
    /// A saved report, or the output of clinfo
    #[arg(long, help_heading = TARGET, group = "target", conflicts_with_all = ["env", "user"])]
    #[arg(value_name = "REPORT", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub from: Option<String>,
    /// The hardware for an image: a name, .dtb or report
    #[arg(long, help_heading = DIAGNOSIS, requires = "not-running")]
    #[arg(value_name = "BOARD", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub board: Option<String>,
    #[command(flatten)]
    pub depth: DepthArg,
    #[command(flatten)]
    pub timeout: TimeoutArg,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub style: StyleArgs,
    #[command(flatten)]
    pub no_mask: NoMaskArg,
}

#[derive(Args)]
pub struct FixArgs {
    #[command(flatten)]
    pub system: SystemArgs,
    #[command(flatten)]
    pub watch: WatchArgs,
    #[command(flatten)]
    pub gate: GateArgs,
    #[command(flatten)]
    pub rules: RulesArg,
}

#[derive(Args)]
pub struct DepsArgs {
    /// A path, or a name to search for
    #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub library: String,
    /// Also check that every symbol is defined
    #[arg(long)]
    pub symbols: bool,
    /// Search as this program would
    #[arg(long, value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub app: Option<String>,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub timeout: TimeoutArg,
    #[command(flatten)]
    pub style: StyleArgs,
    #[command(flatten)]
    pub no_mask: NoMaskArg,
}

#[derive(Args)]
pub struct DevArgs {
    /// The compiler, such as aarch64-linux-gnu-gcc
    #[arg(long)]
    #[arg(value_name = "COMPILER", value_parser = any_text(), value_hint = ValueHint::CommandName)]
    pub cc: Option<String>,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub timeout: TimeoutArg,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub screen: ScreenArgs,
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
pub struct PassthroughArgs {
    /// The form to print it in
    #[arg(long = "for", value_name = "SYSTEM", value_enum, default_value_t = Launcher::Docker)]
    pub launcher: Launcher,
    /// The name of the Compose service
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,
    #[command(flatten)]
    pub place: PlaceArgs,
    /// A saved report
    #[arg(long, group = "target")]
    #[arg(value_name = "REPORT", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub from: Option<String>,
    /// The user who starts the container
    #[arg(long, value_name = "USER", value_hint = ValueHint::Username)]
    pub user: Option<String>,
    #[command(flatten)]
    pub timeout: TimeoutArg,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct ReportArgs {
    /// The file to write; - is standard output [default: cldoctor-report.json]
    #[arg(short = 'o', long = "output")]
    #[arg(value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub file: Option<String>,
    /// Replace the file if it exists
    #[arg(long)]
    pub force: bool,
    /// Print short lines with checksums, for a serial console
    #[arg(long)]
    pub compact: bool,
    #[command(flatten)]
    pub system: SystemArgs,
    #[command(flatten)]
    pub watch: WatchArgs,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct DiffArgs {
    /// One report, usually of the working system
    #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub a: String,
    /// The other
    #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub b: String,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub style: StyleArgs,
}

#[derive(Args)]
pub struct LogArgs {
    /// The file to read; - is standard input
    #[arg(value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub file: String,
    /// Hide names and secrets in text and JSON too, as in Markdown
    #[arg(long, conflicts_with = "keeps_names")]
    pub mask: bool,
    #[command(flatten)]
    pub require: RequireArg,
    #[command(flatten)]
    pub program: ProgramArg,
    /// For a report of an image build: a missing GPU is not a fault
    #[arg(long, help_heading = DIAGNOSIS)]
    pub no_hardware: bool,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub screen: ScreenArgs,
}

#[derive(Args)]
pub struct TriageArgs {
    /// Files and directories
    #[arg(required = true)]
    #[arg(value_name = "PATH", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub paths: Vec<String>,
    #[command(flatten)]
    pub require: RequireArg,
    #[command(flatten)]
    pub ignore: IgnoreArg,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub style: StyleArgs,
    #[command(flatten)]
    pub no_mask: NoMaskArg,
    /// Show each group's evidence and other fixes
    #[arg(short, long, help_heading = OUTPUT)]
    pub verbose: bool,
}

#[derive(Args)]
pub struct RulesArgs {
    /// Such as vivante
    pub id: Option<String>,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct ExplainArgs {
    /// What to look up. With no words, the findings are listed
    #[arg(allow_negative_numbers = true, value_parser = any_text())]
    pub words: Vec<String>,
    #[command(flatten)]
    pub rules: RulesArg,
    #[command(flatten)]
    pub style: StyleArgs,
}
