//! `cldoctor dev`. It gathers other facts than a diagnosis does, since a build needs no driver.

use anyhow::Result;

use super::Outcome;
use crate::cli::Cli;
use crate::diagnose::build;
use crate::facts::dev::Development;
use crate::facts::system::System;

pub fn run(cli: &Cli, cc: Option<&str>) -> Result<Outcome> {
    let rules = super::load_rules(cli)?;
    let target = super::open_target(cli, crate::facts::wanted_files(&rules))?;
    let system = System::gather(&target, &rules);
    let development = Development::gather(&target, &rules, &system, cc, cli.diagnosis.timeout)?;
    let mask = super::mask(cli, &rules, &[&target], &[])?;
    Outcome::of(cli, build::diagnose(&development, &system, &rules, &target, &cli.diagnosis.ignore), mask)
}
