//! `cldoctor`, and where any command gets its facts: from a target, or from a saved report.

use std::io::{IsTerminal, Read, Write};

use anyhow::{Context, Result, bail};

use super::tickets::{self, open_report};
use super::{Outcome, open_input};
use crate::cli::{Cli, Command, DiagnosisArgs};
use crate::examined::{Stay, Target};
use crate::facts::board::{Board, DEVICE_TREE_MARK};
use crate::facts::{self, Facts, Options, ProbeDepth};
use crate::output::Format;
use crate::program::{self, Launch, Times};
use crate::report::Saved;
use crate::rules::Rules;
use crate::{enter, investigate, text};

pub fn options(cli: &Cli, for_report: bool) -> Options {
    let DiagnosisArgs { probe, timeout, no_hardware, .. } = cli.diagnosis;
    let (app, view) = (cli.diagnosis.app.clone(), cli.diagnosis.view.clone().unwrap_or_default());
    Options { app, view, run: None, probe, timeout, no_hardware, board: None, for_report }
}

/// `--board`: a device tree or a report if there is such a file, and else a name.
pub fn board(cli: &Cli, rules: &Rules) -> Result<Option<Board>> {
    const MAX_DEVICE_TREE_BYTES: u64 = 16 << 20;
    let Some(given) = &cli.diagnosis.board else { return Ok(None) };
    if !std::path::Path::new(&text::to_os(given)).is_file() {
        return Ok(Some(Board::of_name(given, rules)));
    }
    let mut bytes = Vec::new();
    open_input(given)?.take(MAX_DEVICE_TREE_BYTES).read_to_end(&mut bytes)?;
    let board = match bytes.starts_with(DEVICE_TREE_MARK) {
        true => Board::of_device_tree(given, &bytes, rules),
        false => open_report(given, rules).and_then(|saved| Board::of_report(given, saved.host.unwrap_or(saved.facts))),
    };
    board
        .map(Some)
        .with_context(|| format!("--board takes a name, a compiled device tree or a report, and cannot use {given}"))
}

/// One line that is written over. Spaces clear it, since a serial console may know no escape code.
fn show_progress(text: &str) {
    if std::io::stderr().is_terminal() {
        let _ = write!(std::io::stderr(), "\r{:78}\r{text}", "");
    }
}

/// Where facts came from.
pub enum Origin {
    Target(Box<Target>),
    /// With the facts of its host, if it is of a container.
    Report(Option<Box<Facts>>),
}

impl Origin {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Target(target) => Some(target),
            Self::Report(_) => None,
        }
    }
}

fn of_target(cli: &Cli, rules: &Rules, for_report: bool) -> Result<(Facts, Target)> {
    let stay = if for_report { Stay::Brief } else { Stay::ForGood };
    let (mut target, mut options) =
        (cli.target.open(&super::opening(cli, facts::wanted_files(rules)), stay)?, options(cli, for_report));
    target.require_root()?;
    options.board = board(cli, rules)?;
    let directory = std::env::current_dir();
    if let words @ [_, ..] = cli.watched() {
        let is_for_a_person = matches!(cli.command, Some(Command::Run { .. })) && cli.output.format == Format::Text;
        let times = Times { stop_after: cli.diagnosis.stop_after, for_jobs: cli.diagnosis.timeout };
        program::watch(
            &mut target,
            rules,
            &mut options,
            &Launch { words, times, guards_output: !is_for_a_person, stay },
        )?;
    }
    options.settle(&target, rules);
    // A process that was seen has its rights already.
    if let Some(name) = &options.app
        && !options.view.is_seen
    {
        let program = options.view.interpreter.clone().unwrap_or(facts::app::locate(&target, name));
        target.gain_rights_of(&program);
    }
    let mut facts = investigate::gather(&target, rules, &options, &show_progress)?;
    if cli.target.enter && options.probe != ProbeDepth::None {
        enter::probe(&target, rules, &options, &mut facts);
    }
    // The program's directory was taken on for the probe. The user's own paths start from the user's.
    let _ = directory.and_then(std::env::set_current_dir);
    Ok((facts, target))
}

fn refuse_gathering(cli: &Cli) -> Result<()> {
    if cli.diagnosis.app.is_some() || !cli.target.env.is_empty() || cli.target.user.is_some() {
        bail!("--app, --env and --user change what is gathered, so they cannot apply to a saved report");
    }
    Ok(())
}

pub fn gather(cli: &Cli, rules: &Rules, for_report: bool) -> Result<(Facts, Origin)> {
    let other = cli.target.given().first().copied().or(cli.diagnosis.app.as_ref().map(|_| "--app"));
    if let (Some(option), [_, ..]) = (other, cli.watched()) {
        bail!("a command runs on this system and is itself the program to judge, so it does not take {option}");
    } else if cli.target.enter && cli.target.user.is_some() {
        bail!("--enter runs the probe as the workload's own user, so it does not take --user");
    }
    let Some(file) = &cli.target.from else {
        let (facts, target) = of_target(cli, rules, for_report)?;
        return Ok((facts, Origin::Target(target.into())));
    };
    refuse_gathering(cli)?;
    let Saved { mut facts, host, .. } = open_report(file, rules)?;
    facts.no_hardware |= cli.diagnosis.no_hardware;
    Ok((facts, Origin::Report(host.map(Box::new))))
}

pub fn diagnose(cli: &Cli) -> Result<Outcome> {
    let rules = super::load_rules(cli)?;
    if !cli.target.compose.is_empty() {
        return super::compose::run(cli, &rules);
    } else if let (Some(file), []) = (&cli.target.from, cli.watched()) {
        refuse_gathering(cli)?;
        return tickets::diagnose(cli, file, &rules);
    }
    let (facts, origin) = gather(cli, &rules, false)?;
    let mask = super::mask(cli, &rules, origin.target().as_slice(), &[&facts])?;
    Outcome::of(cli, crate::diagnose::diagnose(&facts, &rules, &cli.request())?, mask)
}
