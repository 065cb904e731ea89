//! One function a command. Each gathers, judges and renders, and returns what is to be printed.
//! Only `main` prints, so a closed pipe and the exit status are handled once.

mod compose;
mod deps;
mod dev;
mod devices;
mod diagnose;
mod explain;
mod fix;
mod open;
mod passthrough;
mod report;
mod rules;
mod source;
mod tickets;

use std::io::{IsTerminal, Read, Write};

use anyhow::{Context, Result, bail};

use self::rules::load as load_rules;
use crate::cli::Cli;
use crate::cli::commands::Command;
use crate::cli::groups::{IgnoreArg, ProgramArg, RequireArg, ScreenArgs, StyleArgs};
use crate::diagnose::Request;
use crate::facts::Facts;
use crate::finding::{Demands, Diagnosis};
use crate::output::{self, Format, Style};
use crate::report::privacy::Mask;
use crate::rules::Rules;
use crate::target::{self, Target};
use crate::text;

pub struct Outcome {
    pub output: String,
    pub answer: Answer,
}

pub enum Answer {
    Good,
    Fault,
    /// Why the output is not the whole answer.
    Unchecked(String),
}

impl Answer {
    fn fault_if(has_fault: bool) -> Self {
        if has_fault { Self::Fault } else { Self::Good }
    }
}

impl Outcome {
    fn success(output: String) -> Self {
        Self {
            output,
            answer: Answer::Good,
        }
    }

    fn of(
        mut diagnosis: Diagnosis,
        request: &Request,
        screen: &ScreenArgs,
        mask: Option<Mask>,
    ) -> Result<Self> {
        if let Some(mut mask) = mask {
            diagnosis = mask.diagnosis(diagnosis);
        }
        let strict = screen.gate.strict;
        let demands = Demands {
            strict,
            has_requirement: !request.requirements.is_empty(),
        };
        let style = Style {
            verbose: screen.verbose,
            ..style(screen.style)
        };
        let output = match screen.style.format() {
            Format::Junit => output::junit::render(&diagnosis, demands),
            Format::Text if screen.quiet => output::brief(&diagnosis, strict),
            format => output::diagnosis(&diagnosis, format, &style)?,
        };
        let answer = match diagnosis.open_gaps(demands).first() {
            Some(gap) => Answer::Unchecked(format!("the check is not complete: {}", gap.summary)),
            None => Answer::fault_if(diagnosis.fails(strict)),
        };
        Ok(Self { output, answer })
    }
}

fn request(require: &RequireArg, ignore: &IgnoreArg) -> Request {
    Request {
        requirements: require.devices.clone(),
        ignored: ignore.ids.clone(),
        program: None,
    }
}

/// The id of the program that `--program` names.
fn program_id(program: &ProgramArg, rules: &Rules) -> Result<Option<String>> {
    let Some(name) = &program.name else {
        return Ok(None);
    };
    let Some(rule) = rules.program_named(name) else {
        bail!(
            "--program: {name} is not known; the known ones are {}. For any other, use \
            `cldoctor run -- COMMAND`",
            text::and_list(rules.programs.iter().map(|rule| &*rule.id))
        );
    };
    Ok(Some(rule.id.to_string()))
}

/// A mask that knows the names of these systems, if the output is to be masked.
fn mask<'r>(
    is_wanted: bool,
    rules: &'r Rules,
    targets: &[&Target],
    facts: &[&Facts],
) -> Result<Option<Mask<'r>>> {
    if !is_wanted {
        return Ok(None);
    }
    let mut mask = Mask::new(rules);
    for target in targets {
        mask.learn(target);
        if let Some(host) = &target.host {
            mask.learn(host);
        }
    }
    for facts in facts {
        mask.facts(facts)?;
    }
    Ok(Some(mask))
}

pub fn run(cli: &Cli) -> Result<Outcome> {
    let Some(command) = &cli.command else {
        return diagnose::diagnose(&cli.diagnose);
    };
    match command {
        Command::Run(args) => diagnose::run(args),
        Command::Devices(args) => devices::run(args),
        Command::Fix(args) => fix::run(args),
        Command::Deps(args) => deps::run(args),
        Command::Dev(args) => dev::run(args),
        Command::Passthrough(args) => passthrough::run(args),
        Command::Report(args) => report::write(args),
        Command::Diff(args) => report::diff(args),
        Command::Log(args) => tickets::log(args),
        Command::Triage(args) => tickets::triage(args),
        Command::Rules(args) => rules::run(args),
        Command::Explain(args) => explain::run(args),
    }
}

/// A line on standard error. If even that fails, there is nobody left to tell.
pub fn remark(line: &str) {
    let _ = writeln!(std::io::stderr(), "cldoctor: {}", text::printable(line));
}

/// Why cldoctor could not do its job. A terminal would cut the words of a long line.
pub fn complain(reason: &str) {
    let style = Style {
        width: if std::io::stderr().is_terminal() {
            Some(80)
        } else {
            None
        },
        ..Style::default()
    };
    let _ = write!(
        std::io::stderr(),
        "{}",
        style.prose("cldoctor: ", "  ", reason)
    );
}

/// A file that the user named; `-` is standard input.
fn open_input(file: &str) -> Result<Box<dyn Read>> {
    if file == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    let opened = target::open_given(file).with_context(|| format!("cannot read {file}"))?;
    if opened.metadata()?.is_dir() {
        bail!("{file} is a directory, not a file");
    }
    Ok(Box::new(opened))
}

/// Nothing if it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn width(is_terminal: bool) -> Option<usize> {
    let columns = variable("COLUMNS").and_then(|columns| columns.parse().ok());
    if columns.is_some() || !is_terminal {
        return columns;
    }
    // A serial console does not know its size.
    Some(
        terminal_size::terminal_size_of(std::io::stdout())
            .map_or(80, |(width, _)| usize::from(width.0)),
    )
}

fn style(args: StyleArgs) -> Style {
    let is_terminal = std::io::stdout().is_terminal();
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .find_map(variable)
        .unwrap_or_default()
        .to_lowercase();
    let is_text = args.format() == Format::Text;
    let wants_colour = match args.color {
        clap::ColorChoice::Auto => is_terminal && output::has_colour(),
        choice => choice == clap::ColorChoice::Always,
    };
    let width = if is_text { width(is_terminal) } else { None };
    let ascii = !locale.contains("utf-8") && !locale.contains("utf8");
    Style {
        width,
        colour: is_text && wants_colour,
        ascii,
        verbose: false,
    }
}

/// Renders something that has a text form and a JSON form of its own.
fn render(
    args: StyleArgs,
    value: &impl serde::Serialize,
    text: impl FnOnce(&Style) -> String,
) -> Result<String> {
    Ok(match args.format() {
        Format::Text => text(&style(args)),
        Format::Json => output::json(value)?,
        Format::Junit => bail!("--format junit is for a diagnosis"),
        Format::Markdown => output::as_block(&text(&style(args))),
    })
}
