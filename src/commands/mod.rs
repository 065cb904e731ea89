//! One function a command. Each gathers, judges and renders, and returns what is to be printed. Only `main` prints, so
//! a closed pipe and the exit status are handled once.

mod compose;
mod deps;
mod dev;
mod diagnose;
mod explain;
mod fix;
mod passthrough;
mod report;
mod rules;
mod tickets;

use std::io::{IsTerminal, Read, Write};

use anyhow::{Context, Result, bail};

use self::rules::load as load_rules;
use crate::cli::{Cli, Command, TargetArgs};
use crate::examined::{self, Opening, Stay, Target, Wanted};
use crate::facts::Facts;
use crate::finding::{Demands, Diagnosis};
use crate::output::{self, Format, Style};
use crate::report::privacy::Mask;
use crate::rules::Rules;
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
        Self { output, answer: Answer::Good }
    }

    fn of(cli: &Cli, mut diagnosis: Diagnosis, mask: Option<Mask>) -> Result<Self> {
        if let Some(mut mask) = mask {
            diagnosis = mask.diagnosis(diagnosis);
        }
        let strict = cli.diagnosis.strict;
        let demands = Demands { strict, has_requirement: !cli.diagnosis.require.is_empty() };
        let output = match cli.output.format {
            Format::Junit => output::junit::render(&diagnosis, demands),
            Format::Text if cli.output.quiet => output::brief(&diagnosis, strict),
            format => output::diagnosis(&diagnosis, format, &style(cli))?,
        };
        let answer = match diagnosis.open_gaps(demands).first() {
            Some(gap) => Answer::Unchecked(format!("the check is not complete: {}", gap.summary)),
            None => Answer::fault_if(diagnosis.fails(strict)),
        };
        Ok(Self { output, answer })
    }
}

/// A mask that knows the names of these systems, if the output is to be masked.
fn mask<'r>(cli: &Cli, rules: &'r Rules, targets: &[&Target], facts: &[&Facts]) -> Result<Option<Mask<'r>>> {
    if !cli.masks() {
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

/// Refuses an option that would do nothing, since a gate would then pass unseen.
fn check_options(cli: &Cli) -> Result<()> {
    let TargetArgs { root, image, container, pid, compose, .. } = &cli.target;
    let has_image = image.is_some() || !compose.is_empty();
    let refusals = [
        (cli.target.enter && container.is_none() && pid.is_none(), "--enter needs --container or --pid"),
        (
            cli.diagnosis.stop_after.is_some() && cli.watched().is_empty(),
            "--stop-after needs a command, as in `cldoctor run --stop-after 10 -- COMMAND`",
        ),
        (
            cli.target.service.is_some() && compose.is_empty() && cli.command.is_none(),
            "--service needs --compose or passthrough",
        ),
        (cli.target.partition.is_some() && image.is_none(), "--partition needs --image"),
        (cli.target.platform.is_some() && !has_image, "--platform needs --image or --compose"),
        (cli.diagnosis.board.is_some() && !has_image && root.is_none(), "--board needs --image, --root or --compose"),
        (
            cli.diagnosis.board.is_some() && cli.diagnosis.no_hardware,
            "--board gives the hardware that --no-hardware leaves out; give one",
        ),
    ];
    if let Some((_, reason)) = refusals.iter().find(|(applies, _)| *applies) {
        bail!(*reason);
    } else if let Some(id) = cli.diagnosis.ignore.iter().find(|id| crate::catalog::find(id).is_none()) {
        bail!("--ignore: no finding has the id {id}; `cldoctor explain` lists them");
    }
    cli.target.only_one()
}

pub fn run(cli: &Cli) -> Result<Outcome> {
    check_options(cli)?;
    match &cli.command {
        None | Some(Command::Run { .. }) => diagnose::diagnose(cli),
        Some(Command::Fix { .. }) => fix::run(cli),
        Some(Command::Deps { library, symbols }) => deps::run(cli, library, *symbols),
        Some(Command::Dev { cc }) => dev::run(cli, cc.as_deref()),
        Some(Command::Passthrough { launcher }) => passthrough::run(cli, *launcher),
        Some(Command::Report { output, force, compact, .. }) => report::write(cli, output.as_deref(), *force, *compact),
        Some(Command::Diff { a, b }) => report::diff(cli, a, b),
        Some(Command::Log { file, .. }) => tickets::log(cli, file),
        Some(Command::Triage { paths }) => tickets::triage(cli, paths),
        Some(Command::Rules { id }) => rules::run(cli, id.as_deref()),
        Some(Command::Explain { words }) => explain::run(cli, &words.join(" ")),
    }
}

/// A line on standard error. If even that fails, there is nobody left to tell.
pub fn remark(line: &str) {
    let _ = writeln!(std::io::stderr(), "cldoctor: {}", text::printable(line));
}

/// Why cldoctor could not do its job. A terminal would cut the words of a long line.
pub fn complain(reason: &str) {
    let style = Style { width: std::io::stderr().is_terminal().then_some(80), ..Style::default() };
    let _ = write!(std::io::stderr(), "{}", style.prose("cldoctor: ", "  ", reason));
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
        clap::ColorChoice::Auto => is_terminal && output::has_colour(),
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
        Format::Junit => bail!("--format junit is for a diagnosis"),
        Format::Markdown => output::as_block(&text(&style(cli))),
    })
}

fn opening(cli: &Cli, wanted: Wanted) -> Opening {
    Opening {
        wanted,
        timeout: cli.diagnosis.timeout,
        partition: cli.target.partition.clone(),
        platform: cli.target.platform.clone(),
    }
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
            ("--compose", !self.compose.is_empty()),
            ("--from", self.from.is_some()),
        ];
        options.into_iter().filter(|(_, is_given)| *is_given).map(|(name, _)| name).collect()
    }

    fn only_one(&self) -> Result<()> {
        match &self.given()[..] {
            given @ [_, _, ..] => bail!("{} each name a target; give one", text::and_list(given)),
            _ => Ok(()),
        }
    }

    /// `stay` says for how long this process becomes the user of `--user`.
    fn open(&self, opening: &Opening, stay: Stay) -> Result<Target> {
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
        self.adjust(&mut target, stay)?;
        Ok(target)
    }

    fn adjust(&self, target: &mut Target, stay: Stay) -> Result<()> {
        if let Some(user) = &self.user {
            target.change_user(user, stay)?;
        }
        target.set_environment(self.env.iter().map(String::as_str));
        Ok(())
    }
}
