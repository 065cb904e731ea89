//! `cldoctor`, and where any command gets its facts: from a target, or from a saved report.

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, bail};

use super::{Outcome, open_input, remark};
use crate::cli::{Cli, DiagnosisArgs};
use crate::examined::{Stay, Target};
use crate::facts::{self, Facts, Options};
use crate::investigate;
use crate::report::{self, Saved};
use crate::rules::Rules;
use crate::text;

pub fn options(cli: &Cli, for_report: bool) -> Options {
    let DiagnosisArgs { probe, timeout, no_hardware, .. } = cli.diagnosis;
    Options { app: cli.diagnosis.app.clone(), probe, timeout, no_hardware, for_report }
}

pub fn open_report(file: &str, rules: &Rules) -> Result<Saved> {
    let saved = report::read(open_input(file)?).with_context(|| format!("cannot use the report {file}"))?;
    if saved.is_edited {
        remark(&format!("{file} was edited after it was written, so its facts may not be the system's"));
    }
    if !saved.extra_rules.is_empty() && rules.extra_files.is_empty() {
        remark(&format!("{file} was made with rules that are not loaded here: {}", text::and_list(&saved.extra_rules)));
    }
    if !saved.facts.not_understood.is_empty() {
        remark(&format!("{file} has fields or values that this cldoctor does not know; a newer one may say more"));
    }
    Ok(saved)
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

pub fn gather(cli: &Cli, rules: &Rules, for_report: bool) -> Result<(Facts, Origin)> {
    cli.target.only_one()?;
    let Some(file) = &cli.target.from else {
        let target =
            cli.target.open_for(&facts::wanted_files(rules), if for_report { Stay::Brief } else { Stay::ForGood })?;
        return Ok((
            investigate::gather(&target, rules, &options(cli, for_report), &show_progress)?,
            Origin::Target(target.into()),
        ));
    };
    if cli.diagnosis.app.is_some() || !cli.target.env.is_empty() || cli.target.user.is_some() {
        bail!("--app, --env and --user change what is gathered, so they cannot apply to a saved report");
    }
    let Saved { mut facts, host, .. } = open_report(file, rules)?;
    facts.no_hardware |= cli.diagnosis.no_hardware;
    Ok((facts, Origin::Report(host.map(Box::new))))
}

pub fn diagnose(cli: &Cli) -> Result<Outcome> {
    let rules = Rules::load(&cli.diagnosis.rules)?;
    let (facts, _) = gather(cli, &rules, false)?;
    Outcome::of(cli, &crate::diagnose::diagnose(&facts, &rules, &cli.diagnosis.require)?)
}
