//! `cldoctor` and `cldoctor fix`.

use anyhow::{Context, Result, bail};

use super::{Outcome, open_input, remark};
use crate::cli::Cli;
use crate::examined::{Target, TargetKind};
use crate::facts::confinement::Runtime;
use crate::facts::{self, Facts, Options};
use crate::output::script::{self, Audience};
use crate::rules::Rules;
use crate::text::{self, shell_word};
use crate::{checks, report};

pub fn options(cli: &Cli, for_report: bool) -> Options {
    let arguments = &cli.diagnosis;
    Options {
        app: arguments.app.clone(),
        probe: arguments.probe,
        timeout: arguments.timeout,
        no_hardware: arguments.no_hardware,
        for_report,
    }
}

pub fn saved_facts(file: &str, rules: &Rules) -> Result<Facts> {
    let saved = report::read(open_input(file)?).with_context(|| format!("cannot use the report {file}"))?;
    if saved.is_edited {
        remark(&format!("{file} was edited after it was written, so its facts may not be the system's"));
    }
    if !saved.extra_rules.is_empty() && rules.extra_files.is_empty() {
        remark(&format!("{file} was made with rules that are not loaded here: {}", text::and_list(&saved.extra_rules)));
    }
    Ok(saved.facts)
}

/// The facts, and the target if they are not from a report.
pub fn gather(cli: &Cli, rules: &Rules, for_report: bool) -> Result<(Facts, Option<Target>)> {
    cli.target.only_one()?;
    let Some(file) = &cli.target.from else {
        let target = cli.target.open(&facts::wanted_files(rules))?;
        return Ok((facts::gather(&target, rules, &options(cli, for_report))?, Some(target)));
    };
    if cli.diagnosis.app.is_some() || !cli.target.env.is_empty() {
        bail!("--app and --env change what is gathered, so they cannot apply to a saved report");
    }
    let mut facts = saved_facts(file, rules)?;
    facts.no_hardware |= cli.diagnosis.no_hardware;
    Ok((facts, None))
}

pub fn diagnose(cli: &Cli) -> Result<Outcome> {
    let rules = Rules::load(&cli.diagnosis.rules)?;
    let (facts, _) = gather(cli, &rules, false)?;
    Outcome::of(cli, &checks::diagnose(&facts, &rules, &cli.diagnosis.require)?)
}

fn audience(cli: &Cli, facts: &Facts) -> Audience {
    let name = shell_word(&facts.target_name);
    let on_target = "CLDOCTOR_ON_TARGET=1";
    let by_hand = format!("{on_target} sh fix.sh   # after copying this script there as fix.sh");
    Audience::Elsewhere(match (facts.target, &facts.launch) {
        _ if cli.target.from.is_some() => by_hand,
        (TargetKind::Running, _) if matches!(facts.confinement.runtime, Some(Runtime::Docker | Runtime::Podman)) => {
            return Audience::ThisContainer;
        }
        (TargetKind::Running, _) => return Audience::ThisSystem,
        (TargetKind::Root, _) => format!("cldoctor fix --root {name} | {on_target} chroot {name} sh"),
        (TargetKind::Process, _) => {
            format!("cldoctor fix --pid {name} | {on_target} nsenter --target {name} --mount sh")
        }
        (TargetKind::Container, Some(launch)) if launch.running => {
            format!(
                "cldoctor fix --container {name} | {} exec -i -u 0 -e {on_target} {name} sh",
                launch.engine.program()
            )
        }
        _ => format!("RUN {on_target} sh /fix.sh   # in the Dockerfile, after COPY fix.sh /"),
    })
}

pub fn fix(cli: &Cli) -> Result<Outcome> {
    let rules = Rules::load(&cli.diagnosis.rules)?;
    let (facts, _) = gather(cli, &rules, false)?;
    let diagnosis = checks::diagnose(&facts, &rules, &cli.diagnosis.require)?;
    Ok(Outcome::success(script::render(&diagnosis, &audience(cli, &facts))))
}
