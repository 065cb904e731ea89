//! One function a command. Each gathers, judges and renders, and returns what is to be printed. Only `main` prints, so
//! a closed pipe and the exit status are handled once.

mod deps;
mod dev;
mod diagnose;
mod explain;
mod fix;
mod log;
mod passthrough;
mod report;

use std::io::{IsTerminal, Read, Write};

use anyhow::{Context, Result, bail};

use crate::cli::{Cli, Command, TargetArgs};
use crate::examined::{self, Opening, Stay, Target, Wanted};
use crate::finding::Diagnosis;
use crate::output::{self, Format, Style};
use crate::text;

pub struct Outcome {
    pub output: String,
    /// The exit status is 1.
    pub found_fault: bool,
}

impl Outcome {
    fn success(output: String) -> Self {
        Self { output, found_fault: false }
    }

    fn of(cli: &Cli, diagnosis: &Diagnosis) -> Result<Self> {
        let output = output::diagnosis(diagnosis, cli.output.format, &style(cli))?;
        Ok(Self { output, found_fault: diagnosis.fails(cli.diagnosis.strict) })
    }
}

pub fn run(cli: &Cli) -> Result<Outcome> {
    let diagnoses = matches!(cli.command, None | Some(Command::Fix { .. } | Command::Report { .. }));
    if cli.target.enter && !(diagnoses && (cli.target.container.is_some() || cli.target.pid.is_some())) {
        bail!("--enter needs --container or --pid, and is for the diagnosis, fix and report");
    } else if cli.diagnosis.stop_after.is_some() && cli.watched().is_empty() {
        bail!("--stop-after needs a command, as in `cldoctor run --stop-after 10 -- COMMAND`");
    }
    match &cli.command {
        None | Some(Command::Run { .. }) => diagnose::diagnose(cli),
        Some(Command::Fix { .. }) => fix::run(cli),
        Some(Command::Deps { library, symbols }) => deps::run(cli, library, *symbols),
        Some(Command::Dev { cc }) => dev::run(cli, cc.as_deref()),
        Some(Command::Passthrough { launcher }) => passthrough::run(cli, *launcher),
        Some(Command::Report { output, force, .. }) => report::write(cli, output.as_deref(), *force),
        Some(Command::Diff { a, b }) => report::diff(cli, a, b),
        Some(Command::Log { file }) => log::run(cli, file),
        Some(Command::Explain { word }) => explain::run(cli, word.as_deref()),
    }
}

/// A line on standard error. If even that fails, there is nobody left to tell.
pub fn remark(line: &str) {
    let _ = writeln!(std::io::stderr(), "cldoctor: {}", text::printable(line));
}

/// A file that the user named; `-` is standard input.
fn open_input(file: &str) -> Result<Box<dyn Read>> {
    if file == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    let opened = examined::open_given(file).with_context(|| format!("cannot read {file}"))?;
    if opened.metadata()?.is_dir() {
        bail!("{file} is a directory, not a file");
    }
    Ok(Box::new(opened))
}

fn style(cli: &Cli) -> Style {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_terminal = std::io::stdout().is_terminal();
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable).unwrap_or_default().to_lowercase();
    // A serial console does not know its size.
    let measured = || terminal_size::terminal_size_of(std::io::stdout()).map_or(80, |(width, _)| usize::from(width.0));
    let is_text = cli.output.format == Format::Text;
    let columns = variable("COLUMNS").and_then(|columns| columns.parse().ok());
    let wants_colour = match cli.output.color {
        clap::ColorChoice::Auto => {
            is_terminal && variable("NO_COLOR").is_none() && variable("TERM").as_deref() != Some("dumb")
        }
        choice => choice == clap::ColorChoice::Always,
    };
    let width = if is_text { columns.or_else(|| is_terminal.then(measured)) } else { None };
    let ascii = !locale.contains("utf-8") && !locale.contains("utf8");
    Style { width, colour: is_text && wants_colour, ascii, verbose: cli.output.verbose }
}

/// Renders something that has a text form and a JSON form of its own.
fn render(cli: &Cli, value: &impl serde::Serialize, text: impl FnOnce(&Style) -> String) -> Result<String> {
    Ok(match cli.output.format {
        Format::Text => text(&style(cli)),
        Format::Json => output::json(value)?,
        Format::Markdown => output::as_block(&text(&style(cli))),
    })
}

fn opening(cli: &Cli, wanted: Wanted) -> Opening {
    Opening { wanted, timeout: cli.diagnosis.timeout }
}

fn open_target(cli: &Cli, wanted: Wanted) -> Result<Target> {
    cli.target.open(&opening(cli, wanted), Stay::ForGood)
}

impl TargetArgs {
    fn given(&self) -> Vec<&'static str> {
        let options = [
            ("--root", self.root.is_some()),
            ("--image", self.image.is_some()),
            ("--pid", self.pid.is_some()),
            ("--container", self.container.is_some()),
            ("--from", self.from.is_some()),
        ];
        options.into_iter().filter(|(_, is_given)| *is_given).map(|(name, _)| name).collect()
    }

    /// For a command that reads only the files that it is given.
    fn refuse(&self, command: &str) -> Result<()> {
        match self.given().first() {
            Some(option) => bail!("{command} examines no system, so it does not take {option}"),
            None => Ok(()),
        }
    }

    fn only_one(&self) -> Result<()> {
        match &self.given()[..] {
            given @ [_, _, ..] => bail!("{} each name a target; give one", text::and_list(given)),
            _ => Ok(()),
        }
    }

    /// `stay` says for how long this process becomes the user of `--user`.
    fn open(&self, opening: &Opening, stay: Stay) -> Result<Target> {
        self.only_one()?;
        let mut target = match self {
            Self { from: Some(_), .. } => {
                bail!("this command reads the system's files, which a report does not hold; it does not take --from")
            }
            Self { root: Some(directory), .. } => Target::root(directory)?,
            Self { image: Some(source), .. } => Target::image(source, opening)?,
            Self { pid: Some(pid), .. } => Target::process(*pid, opening)?,
            Self { container: Some(name), .. } => Target::container(name, opening)?,
            _ => Target::host(),
        };
        if let Some(user) = &self.user {
            target.change_user(user, stay)?;
        }
        target.set_environment(self.env.iter().map(String::as_str));
        Ok(target)
    }
}
