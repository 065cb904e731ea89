//! The stage that runs in the container, with its libraries. It gathers the facts there, and prints
//! them.

use std::fs;
use std::io::{self, BufRead, Write};

use anyhow::{Context, Result};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::rights;
use crate::gather::Options;
use crate::probe::{Depth, Limit};
use crate::rules::Rules;
use crate::target::{Environment, Target};
use crate::{investigate, text};

/// The line that says that it has the workload's rights, and waits for the request.
pub const READY: &str = "cldoctor is inside";

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub environment: Environment,
    pub directory: String,
    /// The workload may not run code that it has written to memory.
    pub forbids_new_code: bool,
    pub rule_files: Vec<(String, String)>,
    pub options: Options,
}

/// An entrypoint may have left the workload with less than the engine gives.
fn become_like(workload: u32) -> Result<()> {
    let read = |file: &str| fs::read_to_string(format!("/proc/{workload}/{file}"));
    let status = read("status").context("the container's /proc does not show the workload")?;
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    Limit::lower_to(&read("limits")?, Depth::SoftAndHard);
    rights::take_on(&status)
}

/// No signal from the host arrives here. On this one the probe removes its files and processes.
fn end_with_input() {
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        signal::kill(Pid::this(), Signal::SIGTERM)
    });
}

pub fn run(workload: Option<u32>) -> Result<()> {
    if let Some(workload) = workload {
        become_like(workload)?;
    }
    writeln!(io::stdout(), "\n{READY}")?;
    let line = io::stdin()
        .lock()
        .lines()
        .next()
        .context("no request came")??;
    let request: Request = serde_json::from_str(&line)?;
    end_with_input();
    if request.forbids_new_code {
        rights::forbid_new_code().context("cannot reproduce its MemoryDenyWriteExecute")?;
    }
    let _ = std::env::set_current_dir(text::to_os(&request.directory));
    let mut rules = Rules::built_in()?;
    for (name, content) in &request.rule_files {
        rules.add(name, content, true)?;
    }
    let mut target = Target::host();
    target.environment = request.environment;
    let facts = investigate::gather(&target, &rules, &request.options, &|_| ())?;
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(&facts)?
    )?)
}
