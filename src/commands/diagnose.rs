//! `cldoctor` and `cldoctor run`.

use anyhow::Result;

use super::source::{self, Purpose};
use super::{Outcome, compose, load_rules, tickets};
use crate::cli::commands::{DiagnoseArgs, RunArgs};
use crate::cli::groups::{ProgramArg, ScreenArgs, SystemArgs, TargetArgs, WatchArgs};
use crate::diagnose;
use crate::output::Format;
use crate::rules::Rules;

fn of_system(
    system: &SystemArgs,
    watch: &WatchArgs,
    screen: &ScreenArgs,
    rules: &Rules,
) -> Result<Outcome> {
    let purpose = if screen.style.format() == Format::Text {
        Purpose::Screen
    } else {
        Purpose::Machine
    };
    let (facts, origin) = source::gather(system, watch, rules, purpose)?;
    let request = super::request(&system.probe.require, &screen.gate.ignore);
    let mask = super::mask(screen.masks(), rules, origin.target().as_slice(), &[&facts])?;
    Outcome::of(
        diagnose::diagnose(&facts, rules, &request)?,
        &request,
        screen,
        mask,
    )
}

pub fn diagnose(args: &DiagnoseArgs) -> Result<Outcome> {
    let DiagnoseArgs { system, screen, .. } = args;
    let rules = load_rules(&args.rules, screen.quiet)?;
    if !args.compose.is_empty() {
        return compose::run(args, &rules);
    }
    if let Some(file) = &system.from {
        let ticket = tickets::open_for(file, system.probe.no_hardware, &rules)?;
        return tickets::diagnose(
            ticket,
            &system.probe.require,
            &system.program,
            screen,
            screen.masks(),
            &rules,
        );
    }
    of_system(system, &WatchArgs::default(), screen, &rules)
}

pub fn run(args: &RunArgs) -> Result<Outcome> {
    let rules = load_rules(&args.rules, args.screen.quiet)?;
    let target = TargetArgs {
        setting: args.setting.clone(),
        ..TargetArgs::default()
    };
    let system = SystemArgs {
        target,
        enter: false,
        from: None,
        app: None,
        view: None,
        program: ProgramArg::default(),
        board: None,
        probe: args.probe.clone(),
    };
    let watch = WatchArgs {
        stop_after: args.stop_after,
        no_calls: args.no_calls,
        command: args.command.clone(),
    };
    of_system(&system, &watch, &args.screen, &rules)
}
