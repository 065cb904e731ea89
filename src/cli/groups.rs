//! The groups of flags that several commands share. A command lists the groups that it takes, so
//! any other flag is a usage error.

use std::time::Duration;

use clap::{ArgGroup, Args, ColorChoice, ValueHint};

use super::values::{any_text, assignment, finding_id, seconds, view};
use crate::diagnose::Requirement;
use crate::facts::view::View;
use crate::gather::ProbeDepth;
use crate::output::Format;

pub(super) const TARGET: &str = "What to check (default: this system)";
pub(super) const DIAGNOSIS: &str = "Diagnosis";
pub(super) const OUTPUT: &str = "Output";

/// A system that has files to read. Of the flags in the group `target`, only one may be given.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = TARGET)]
pub struct PlaceArgs {
    /// A root file system in a directory
    #[arg(long, groups = ["target", "not-running"])]
    #[arg(value_name = "DIR", value_parser = any_text(), value_hint = ValueHint::DirPath)]
    pub root: Option<String>,
    /// A running process, such as a service
    #[arg(long, groups = ["target", "running"])]
    pub pid: Option<u32>,
    /// A Docker or Podman container, or a Compose service
    #[arg(long, groups = ["target", "running"], value_name = "NAME")]
    pub container: Option<String>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = TARGET)]
// clap drops the demand for a single flag if another flag conflicts with it. It keeps the demand
// for a group.
#[command(group(ArgGroup::new("disk").arg("image")))]
pub struct ImageArgs {
    /// A disk image, root tarball or container image
    #[arg(long, groups = ["target", "not-running", "images"])]
    #[arg(value_name = "FILE|NAME", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub image: Option<String>,
    /// The root partition: its number, name or label
    #[arg(long, requires = "disk", value_name = "PART")]
    pub partition: Option<String>,
    /// The platform of an image, such as linux/arm64
    #[arg(long, requires = "images")]
    pub platform: Option<String>,
}

/// Whom to check for.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = TARGET)]
pub struct SettingArgs {
    /// Check for this USER or USER:GROUP,GROUP
    #[arg(long, value_name = "USER", value_hint = ValueHint::Username)]
    pub user: Option<String>,
    /// Set a variable for the programs that are checked
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment())]
    pub env: Vec<String>,
}

#[derive(Args, Clone, Default)]
pub struct TargetArgs {
    #[command(flatten)]
    pub place: PlaceArgs,
    #[command(flatten)]
    pub image: ImageArgs,
    #[command(flatten)]
    pub setting: SettingArgs,
}

#[derive(Args, Clone)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct TimeoutArg {
    /// The time for each driver call
    #[arg(long = "timeout", value_name = "SECS", default_value = "10", value_parser = seconds)]
    pub each: Duration,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct ProgramArg {
    /// Check for a known program, such as opencv
    #[arg(long = "program", id = "known-program", value_name = "NAME")]
    pub name: Option<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct DepthArg {
    /// How far the test program goes: none, list (the devices) or kernel (run an OpenCL kernel)
    #[arg(long = "probe")]
    #[arg(value_name = "DEPTH", value_enum, hide_possible_values = true, default_value_t = ProbeDepth::Kernel)]
    pub of_probe: ProbeDepth,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct RequireArg {
    /// Fail without gpu, cpu, a name or an extension
    #[arg(long = "require", value_name = "DEVICE")]
    pub devices: Vec<Requirement>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct IgnoreArg {
    /// Do not fail for the finding with this id
    #[arg(long = "ignore", value_name = "ID", value_delimiter = ',', value_parser = finding_id)]
    pub ids: Vec<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct RulesArg {
    /// Add a rule file, or a directory of them
    #[arg(long = "rules")]
    #[arg(value_name = "PATH", value_parser = any_text(), value_hint = ValueHint::AnyPath)]
    pub files: Vec<String>,
}

/// How far a system is tried, and what it must have.
#[derive(Args, Clone)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct ProbeArgs {
    #[command(flatten)]
    pub depth: DepthArg,
    /// For image builds: a missing GPU is not a fault
    #[arg(long)]
    pub no_hardware: bool,
    #[command(flatten)]
    pub timeout: TimeoutArg,
    #[command(flatten)]
    pub require: RequireArg,
}

/// Where the facts of a diagnosis come from.
#[derive(Args, Clone)]
pub struct SystemArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Run the test program inside --container or --pid
    #[arg(long, help_heading = TARGET, requires = "running", conflicts_with = "user")]
    pub enter: bool,
    /// A saved report, or pasted output
    #[arg(long, help_heading = TARGET, group = "target")]
    #[arg(conflicts_with_all = ["app", "env", "user"])]
    #[arg(value_name = "REPORT", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub from: Option<String>,
    /// Check for this program, script or Python module
    #[arg(long, help_heading = DIAGNOSIS)]
    #[arg(value_name = "FILE", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub app: Option<String>,
    #[command(flatten)]
    pub program: ProgramArg,
    /// What `run` has seen of the program; the fix script passes it on
    #[arg(long, hide = true, requires = "app", value_parser = view)]
    pub view: Option<View>,
    /// The hardware for an image: a name, .dtb or report
    #[arg(long, help_heading = DIAGNOSIS, requires = "not-running", conflicts_with = "no_hardware")]
    #[arg(value_name = "BOARD", value_parser = any_text(), value_hint = ValueHint::FilePath)]
    pub board: Option<String>,
    #[command(flatten)]
    pub probe: ProbeArgs,
}

/// The user's own command, which is run first.
#[derive(Args, Clone, Default)]
#[command(group(ArgGroup::new("program").arg("command")))]
pub struct WatchArgs {
    /// End your program after this time
    #[arg(long, help_heading = DIAGNOSIS, requires = "program")]
    #[arg(value_name = "SECS", value_parser = seconds)]
    pub stop_after: Option<Duration>,
    /// Do not watch your program's OpenCL calls
    #[arg(long, help_heading = DIAGNOSIS, requires = "program")]
    pub no_calls: bool,
    /// Run this program first, and check OpenCL for it
    #[arg(last = true, help_heading = None)]
    #[arg(conflicts_with_all = ["target", "app"], value_name = "COMMAND", value_parser = any_text())]
    pub command: Vec<String>,
}

/// Which findings fail a run.
#[derive(Args, Clone)]
#[command(next_help_heading = DIAGNOSIS)]
pub struct GateArgs {
    #[command(flatten)]
    pub ignore: IgnoreArg,
    /// Exit with status 1 on a warning too
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = OUTPUT)]
pub struct FormatArg {
    /// text, json, markdown or junit
    #[arg(long, value_enum, hide_possible_values = true, default_value_t = Format::Text)]
    pub format: Format,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = OUTPUT)]
pub struct StyleArgs {
    #[command(flatten)]
    pub output: FormatArg,
    /// auto, always or never
    #[arg(long)]
    #[arg(value_name = "WHEN", value_enum, hide_possible_values = true, default_value_t = ColorChoice::Auto)]
    pub color: ColorChoice,
}

impl From<FormatArg> for StyleArgs {
    fn from(output: FormatArg) -> Self {
        Self {
            output,
            color: ColorChoice::Never,
        }
    }
}

impl StyleArgs {
    pub fn format(self) -> Format {
        self.output.format
    }

    /// Whether the output is of a kind that is sent to others.
    pub fn is_shared(self) -> bool {
        matches!(self.format(), Format::Markdown | Format::Junit)
    }
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = OUTPUT)]
pub struct NoMaskArg {
    /// Keep names and quoted lines in Markdown, JUnit and triage
    #[arg(long = "no-mask")]
    pub keeps_names: bool,
}

/// How a diagnosis is judged and shown.
#[derive(Args, Clone)]
pub struct ScreenArgs {
    #[command(flatten)]
    pub gate: GateArgs,
    #[command(flatten)]
    pub style: StyleArgs,
    #[command(flatten)]
    pub no_mask: NoMaskArg,
    /// Print one line for each error, and nothing else
    #[arg(short, long, help_heading = OUTPUT, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Show all notes, details and other fixes
    #[arg(short, long, help_heading = OUTPUT)]
    pub verbose: bool,
}

impl ScreenArgs {
    pub fn masks(&self) -> bool {
        self.style.is_shared() && !self.no_mask.keeps_names
    }
}
