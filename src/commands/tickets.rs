//! `cldoctor log` and `cldoctor triage`, and how any command opens what was sent. They examine no
//! system, so they work on any machine.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::{Answer, Outcome, load_rules, open_input, remark, render};
use crate::cli::commands::{LogArgs, TriageArgs};
use crate::cli::groups::{ProgramArg, RequireArg, ScreenArgs};
use crate::diagnose::Request;
use crate::finding::Diagnosis;
use crate::output::Style;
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
        remark(&format!(
            "{file} holds {} reports; the last one is used",
            saved.earlier + 1
        ));
    }
    Ok(ticket)
}

fn open(file: &str, rules: &Rules) -> Result<Ticket> {
    let ticket =
        read(file, &mut open_input(file)?, rules).with_context(|| format!("cannot use {file}"))?;
    let Ticket::Report(saved) = &ticket else {
        return Ok(ticket);
    };
    if saved.is_edited {
        remark(&format!(
            "{file} was edited after it was written, so its facts may not be the system's"
        ));
    }
    if !saved.extra_rules.is_empty() && rules.extra_files.is_empty() {
        remark(&format!(
            "{file} was made with rules that are not loaded here: {}",
            text::and_list(&saved.extra_rules)
        ));
    }
    if !saved.facts.not_understood.is_empty() {
        remark(&format!(
            "{file} has fields or values that this cldoctor does not know; a newer one may say more"
        ));
    }
    Ok(ticket)
}

pub fn open_report(file: &str, rules: &Rules) -> Result<Saved> {
    match open(file, rules)? {
        Ticket::Report(saved) => Ok(*saved),
        Ticket::Paste(_) => {
            bail!(
                "{file} is not a cldoctor report, and this needs a report's facts; `cldoctor \
                log` reads it"
            )
        }
    }
}

/// `no_hardware` applies to a report as it would have when the report was made.
pub fn open_for(file: &str, no_hardware: bool, rules: &Rules) -> Result<Ticket> {
    let mut ticket = open(file, rules)?;
    if let Ticket::Report(saved) = &mut ticket {
        saved.facts.no_hardware |= no_hardware;
    }
    Ok(ticket)
}

pub fn diagnose(
    ticket: Ticket,
    require: &RequireArg,
    program: &ProgramArg,
    screen: &ScreenArgs,
    masks: bool,
    rules: &Rules,
) -> Result<Outcome> {
    let facts = match &ticket {
        Ticket::Report(saved) => Some(&saved.facts),
        Ticket::Paste(_) => None,
    };
    let mask = super::mask(masks, rules, &[], facts.as_slice())?;
    let request = Request {
        program: super::program_id(program, rules)?,
        ..super::request(require, &screen.gate.ignore)
    };
    Outcome::of(ticket.diagnose(rules, &request)?, &request, screen, mask)
}

pub fn log(args: &LogArgs) -> Result<Outcome> {
    let rules = load_rules(&args.rules, args.screen.quiet)?;
    let ticket = open_for(&args.file, args.no_hardware, &rules)?;
    diagnose(
        ticket,
        &args.require,
        &args.program,
        &args.screen,
        args.mask || args.screen.masks(),
        &rules,
    )
}

fn judge_file(file: &str, rules: &Rules, request: &Request) -> Result<Diagnosis> {
    ensure!(
        std::path::Path::new(&text::to_os(file)).is_file(),
        "it is not a regular file"
    );
    read(file, &mut open_input(file)?, rules)?.diagnose(rules, request)
}

fn is_shown(entry: &walkdir::DirEntry) -> bool {
    entry.depth() == 0 || !text::from_os(entry.file_name()).starts_with('.')
}

pub fn triage(args: &TriageArgs) -> Result<Outcome> {
    let paths = &args.paths;
    let rules = load_rules(&args.rules, false)?;
    let request = super::request(&args.require, &args.ignore);
    let mut triage = Triage::default();
    for path in paths {
        for entry in walkdir::WalkDir::new(text::to_os(path))
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_shown)
        {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => {
                    let file = text::from_os(entry.path());
                    triage.add(&file, judge_file(&file, &rules, &request));
                }
                Err(error) => {
                    let file = error.path().map_or(path.clone(), text::from_os);
                    triage.add(&file, Err(std::io::Error::from(error).into()));
                }
            }
        }
    }
    let mut triage = triage.finish();
    if let Some(mut mask) = super::mask(!args.no_mask.keeps_names, &rules, &[], &[])? {
        triage.mask(&mut mask);
    }
    ensure!(
        triage.total > 0,
        "there is no file in {}",
        text::and_list(paths)
    );
    if triage.total == triage.unusable.len() {
        let first = &triage.unusable[0];
        bail!(
            "no input can be used; of {}, the first is {}: {}",
            triage.total,
            first.input,
            first.reason
        );
    }
    let output = render(args.style, &triage, |style| {
        output::triage::render(
            &triage,
            &Style {
                verbose: args.verbose,
                ..*style
            },
        )
    })?;
    Ok(Outcome {
        output,
        answer: Answer::fault_if(!triage.groups.is_empty()),
    })
}
