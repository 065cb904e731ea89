//! `cldoctor log`. It examines no system, so it works on any machine.

use anyhow::{Context, Result};

use super::{Outcome, open_input};
use crate::cli::Cli;
use crate::rules::Rules;

pub fn run(cli: &Cli, file: &str) -> Result<Outcome> {
    cli.target.refuse("log")?;
    let rules = Rules::load(&cli.diagnosis.rules)?;
    let diagnosis =
        crate::log::diagnose(&mut open_input(file)?, &rules).with_context(|| format!("cannot diagnose {file}"))?;
    Outcome::of(cli, diagnosis)
}
