//! Writes the report of each scenario in `fixtures/`, as seeds for the fuzzer.
//!
//! Usage: `cargo run --example scenario_reports -- DIRECTORY`
#![allow(dead_code, reason = "the tests use the rest of these modules")]

#[path = "../tests/scenarios/elf.rs"]
mod elf;
#[path = "../tests/scenarios/memory.rs"]
mod memory;
#[path = "../tests/scenarios/scenario.rs"]
mod scenario;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cldoctor::checks;
use cldoctor::report::Report;
use cldoctor::rules::Rules;

fn main() -> Result<()> {
    let directory = PathBuf::from(std::env::args_os().nth(1).context("give the directory to write to")?);
    let rules = Rules::built_in()?;
    for file in fs::read_dir(scenario::fixtures().join("scenarios"))? {
        let file = file?;
        for (number, scenario) in scenario::read(&fs::read_to_string(file.path())?).iter().enumerate() {
            let facts = scenario.facts(&rules, true);
            let diagnosis = checks::diagnose(&facts, &rules, &[])?;
            let report = serde_json::to_vec(&Report::new(&diagnosis, &facts, None, Vec::new())?)?;
            fs::write(directory.join(file.file_name()).with_extension(number.to_string()), report)?;
        }
    }
    Ok(())
}
