//! `cldoctor passthrough`. Standard output holds only flags, so that it can go straight into a command line.

use anyhow::{Result, bail};

use super::{Outcome, diagnose, remark, render};
use crate::advice::passthrough::{self, Passthrough};
use crate::cli::{Cli, Launcher};
use crate::facts::hardware::Hardware;
use crate::facts::nodes::Nodes;
use crate::finding::SCHEMA_VERSION;
use crate::output::passthrough::{Passed, PassedNode};
use crate::rules::Rules;
use crate::text;

pub fn run(cli: &Cli, launcher: Launcher) -> Result<Outcome> {
    let rules = Rules::load(&cli.diagnosis.rules)?;
    cli.target.only_one()?;
    let (hardware, nodes, user) = match &cli.target.from {
        _ if cli.target.image.is_some() => {
            bail!("an image has no hardware; run passthrough on the host that will start it")
        }
        Some(file) => {
            // A container's own facts show only what it was given.
            let saved = diagnose::open_report(file, &rules)?;
            let facts = saved.host.unwrap_or(saved.facts);
            (facts.hardware, facts.nodes, facts.user.map(|user| user.credentials))
        }
        None => {
            let target = cli.target.open(&crate::facts::wanted_files(&rules))?;
            let stacks: Vec<_> = rules.stacks.iter().collect();
            (Hardware::gather(&target, &rules), Nodes::gather(&target, &stacks), target.user.clone())
        }
    };
    let Passthrough { mut grant, remarks } = passthrough::plan(&rules, &hardware, &nodes);
    remarks.iter().for_each(|line| remark(line));
    grant.keeps_groups =
        launcher == Launcher::Podman && !grant.groups.is_empty() && user.is_some_and(|user| user.uid != 0);
    let lines = match launcher {
        _ if grant.devices.is_empty() => Vec::new(),
        Launcher::Docker | Launcher::Podman => vec![grant.flags()],
        Launcher::Compose => grant.compose("app"),
        Launcher::Kubernetes => grant.kubernetes(),
        Launcher::Systemd => grant.systemd(),
    };
    let printed: String = lines.iter().map(|line| text::printable_ascii(line) + "\n").collect();
    let devices = grant.devices.into_iter().map(|(path, number)| PassedNode { path, number }).collect();
    let passed = Passed { schema_version: SCHEMA_VERSION, devices, groups: grant.groups, text: printed };
    Ok(Outcome::success(render(cli, &passed, |_| passed.text.clone())?))
}
