//! `cldoctor log` and `cldoctor triage`, and how any command opens what was sent. They examine no system, so they work on
//! any machine.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::{Answer, Outcome, load_rules, open_input, remark, render};
use crate::cli::Cli;
use crate::report::Saved;
use crate::rules::Rules;
use crate::ticket::triage::Triage;
use crate::ticket::{self, Ticket};
use crate::{output, text};

fn read(file: &str, input: &mut dyn Read, rules: &Rules) -> Result<Ticket> {
    let ticket = ticket::read(input, rules)?;
    if let Ticket::Report(saved) = &ticket
        && saved.earlier > 0
    {
        remark(&format!("{file} holds {} reports; the last one is used", saved.earlier + 1));
    }
    Ok(ticket)
}

fn open(file: &str, rules: &Rules) -> Result<Ticket> {
    let ticket = read(file, &mut open_input(file)?, rules).with_context(|| format!("cannot use {file}"))?;
    let Ticket::Report(saved) = &ticket else { return Ok(ticket) };
    if saved.is_edited {
        remark(&format!("{file} was edited after it was written, so its facts may not be the system's"));
    }
    if !saved.extra_rules.is_empty() && rules.extra_files.is_empty() {
        remark(&format!("{file} was made with rules that are not loaded here: {}", text::and_list(&saved.extra_rules)));
    }
    if !saved.facts.not_understood.is_empty() {
        remark(&format!("{file} has fields or values that this cldoctor does not know; a newer one may say more"));
    }
    Ok(ticket)
}

pub fn open_report(file: &str, rules: &Rules) -> Result<Saved> {
    match open(file, rules)? {
        Ticket::Report(saved) => Ok(*saved),
        Ticket::Paste(_) => {
            bail!("{file} is not a cldoctor report, and this needs a report's facts; `cldoctor log` reads it")
        }
    }
}

pub fn diagnose(cli: &Cli, file: &str, rules: &Rules) -> Result<Outcome> {
    let mut ticket = open(file, rules)?;
    let mut facts = None;
    if let Ticket::Report(saved) = &mut ticket {
        saved.facts.no_hardware |= cli.diagnosis.no_hardware;
        facts = Some(&saved.facts);
    }
    let mask = super::mask(cli, rules, &[], facts.as_slice())?;
    Outcome::of(cli, ticket.diagnose(rules, &cli.request())?, mask)
}

pub fn log(cli: &Cli, file: &str) -> Result<Outcome> {
    diagnose(cli, file, &load_rules(cli)?)
}

pub fn triage(cli: &Cli, paths: &[String]) -> Result<Outcome> {
    let (rules, mut triage) = (load_rules(cli)?, Triage::default());
    let judge = |entry: &walkdir::DirEntry, file: &str| {
        ensure!(entry.path().is_file(), "it is not a regular file");
        let ticket = read(file, &mut open_input(file)?, &rules)?;
        ticket.diagnose(&rules, &cli.request())
    };
    for path in paths {
        let is_shown =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !text::from_os(entry.file_name()).starts_with('.');
        for entry in walkdir::WalkDir::new(text::to_os(path)).sort_by_file_name().into_iter().filter_entry(is_shown) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => {
                    let file = text::from_os(entry.path());
                    triage.add(&file, judge(&entry, &file));
                }
                Err(error) => triage
                    .add(&error.path().map_or(path.clone(), text::from_os), Err(std::io::Error::from(error).into())),
            }
        }
    }
    let mut triage = triage.finish();
    if let Some(mut mask) = super::mask(cli, &rules, &[], &[])? {
        triage.mask(&mut mask);
    }
    ensure!(triage.total > 0, "there is no file in {}", text::and_list(paths));
    if triage.total == triage.unusable.len() {
        let first = &triage.unusable[0];
        bail!("no input can be used; of {}, the first is {}: {}", triage.total, first.input, first.reason);
    }
    let output = render(cli, &triage, |style| output::triage::render(&triage, style))?;
    Ok(Outcome { output, answer: Answer::fault_if(!triage.groups.is_empty()) })
}
