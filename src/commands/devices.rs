//! `cldoctor devices`.

use anyhow::{Result, ensure};

use super::source::{self, Purpose};
use super::{Answer, Outcome, load_rules, render, tickets};
use crate::cli::commands::DevicesArgs;
use crate::cli::groups::{ProbeArgs, ProgramArg, RequireArg, SystemArgs, WatchArgs};
use crate::diagnose::devices;
use crate::output;
use crate::ticket::Ticket;

fn system(args: &DevicesArgs) -> SystemArgs {
    SystemArgs {
        target: args.target.clone(),
        enter: args.enter,
        from: None,
        board: args.board.clone(),
        app: None,
        view: None,
        program: ProgramArg::default(),
        probe: ProbeArgs {
            depth: args.depth.clone(),
            no_hardware: false,
            timeout: args.timeout.clone(),
            require: RequireArg::default(),
        },
    }
}

pub fn run(args: &DevicesArgs) -> Result<Outcome> {
    let rules = load_rules(&args.rules, false)?;
    let masks = args.style.is_shared() && !args.no_mask.keeps_names;
    let (survey, mask) = match &args.from {
        Some(file) => match tickets::open_for(file, false, &rules)? {
            Ticket::Report(saved) => (
                devices::of_facts(&saved.facts, &rules)?,
                super::mask(masks, &rules, &[], &[&saved.facts])?,
            ),
            Ticket::Paste(paste) => {
                let survey = devices::of_paste(paste, &rules);
                ensure!(
                    !survey.devices.is_empty() || survey.errors > 0,
                    "{file} lists no device; paste the output of clinfo"
                );
                (survey, super::mask(masks, &rules, &[], &[])?)
            }
        },
        None => {
            let watch = WatchArgs::default();
            let (facts, origin) = source::gather(&system(args), &watch, &rules, Purpose::Devices)?;
            (
                devices::of_facts(&facts, &rules)?,
                super::mask(masks, &rules, origin.target().as_slice(), &[&facts])?,
            )
        }
    };
    let mut output = render(args.style, &survey, |style| {
        output::devices::render(&survey, style)
    })?;
    if let Some(mut mask) = mask {
        output = mask.text(&output);
    }
    Ok(Outcome {
        output,
        answer: Answer::fault_if(!survey.has_sound_device()),
    })
}
