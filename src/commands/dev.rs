//! `cldoctor dev`. It gathers other facts than a diagnosis does, since a build needs no driver.

use anyhow::Result;

use super::Outcome;
use crate::cli::commands::DevArgs;
use crate::diagnose::{Request, build};
use crate::facts::dev::Development;
use crate::facts::system::System;
use crate::target::UserSwitch;

pub fn run(args: &DevArgs) -> Result<Outcome> {
    let screen = &args.screen;
    let rules = super::load_rules(&args.rules, screen.quiet)?;
    let target = super::open::target(
        &args.target,
        &args.timeout,
        crate::gather::wanted_files(&rules),
        UserSwitch::Permanent,
    )?;
    let system = System::gather(&target, &rules);
    let development = Development::gather(
        &target,
        &rules,
        &system,
        args.cc.as_deref(),
        args.timeout.each,
    )?;
    let mask = super::mask(screen.masks(), &rules, &[&target], &[])?;
    let request = Request {
        ignored: screen.gate.ignore.ids.clone(),
        ..Request::default()
    };
    Outcome::of(
        build::diagnose(&development, &system, &rules, &target, &request.ignored),
        &request,
        screen,
        mask,
    )
}
