//! `cldoctor fix`: where its script may run, and the question that the script asks again when it is
//! done.

use anyhow::Result;
use clap::ValueEnum;

use super::Outcome;
use super::source::{self, Origin, Purpose};
use crate::catalog::investigation::RESOURCE_LIMIT;
use crate::catalog::paste::NO_PLATFORMS;
use crate::cli::commands::FixArgs;
use crate::facts::confinement::Runtime;
use crate::facts::{self, Facts};
use crate::finding::{Basis, Diagnosis, Finding, StageName};
use crate::output::script::{self, Audience, Recheck};
use crate::rules::{self, Rules};
use crate::target::{Target, WayIn};
use crate::text::{self, shell_word};

/// These matter to any driver. A report does not keep them.
const OPTIONAL_VARIABLES: [&str; 4] = ["TMPDIR", "XDG_CACHE_HOME", "SUDO_UID", "SUDO_GID"];
const USUAL_VARIABLES: [&str; 2] = ["HOME", "PATH"];

fn audience(facts: &Facts, origin: &Origin) -> Audience {
    let name = shell_word(&facts.target_name);
    let on_target = "CLDOCTOR_ON_TARGET=1";
    let is_in_container = matches!(
        facts.confinement.runtime,
        Some(Runtime::Docker | Runtime::Podman)
    );
    if origin.target().is_none() {
        return Audience::Elsewhere(format!(
            "{on_target} sh fix.sh   # after copying this script there as fix.sh"
        ));
    }
    Audience::Elsewhere(match (facts.target.way_in(), &facts.launch) {
        (WayIn::AlreadyIn, _) => {
            return if is_in_container {
                Audience::ThisContainer
            } else {
                Audience::ThisSystem
            };
        }
        (WayIn::Chroot, _) => format!("cldoctor fix --root {name} | {on_target} chroot {name} sh"),
        (WayIn::Build, _) => format!(
            "{on_target} chroot ROOT sh <fix.sh   # in the build, before the image is packed"
        ),
        (WayIn::Nsenter, _) => {
            format!("cldoctor fix --pid {name} | {on_target} nsenter --target {name} --mount sh")
        }
        (WayIn::Engine, Some(launch)) if launch.running => {
            let engine = launch.engine.program();
            format!(
                "cldoctor fix --container {name} | {engine} exec -i -u 0 -e {on_target} {name} sh"
            )
        }
        _ => format!(
            "RUN {on_target} sh /fix.sh   # in the Dockerfile, after COPY fix.sh / and before USER"
        ),
    })
}

/// The variables that the diagnosis went by, as `NAME=VALUE`.
fn variables(args: &FixArgs, facts: &Facts, target: Option<&Target>) -> Vec<String> {
    let mut pairs = facts.environment.clone();
    let found = facts.investigation.iter().flat_map(|all| all.variables());
    for name in USUAL_VARIABLES
        .into_iter()
        .chain(OPTIONAL_VARIABLES)
        .chain(found)
    {
        pairs.extend(
            target.and_then(|target| Some((name.to_owned(), target.variable(name)?.to_owned()))),
        );
    }
    text::unique(
        pairs
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .chain(args.system.target.setting.env.iter().cloned()),
    )
}

fn absolute_path(directory: &str) -> Option<String> {
    std::path::absolute(text::to_os(directory))
        .ok()
        .map(text::from_os)
}

fn arguments(args: &FixArgs, facts: &Facts, variables: &[String]) -> Vec<String> {
    let probe = &args.system.probe;
    let mut options = vec![("--timeout", probe.timeout.each.as_secs_f64().to_string())];
    options.extend(
        probe
            .depth
            .of_probe
            .to_possible_value()
            .map(|depth| ("--probe", depth.get_name().to_owned())),
    );
    options.extend(
        facts
            .software
            .app
            .iter()
            .map(|app| ("--app", app.path.clone())),
    );
    options.extend(facts.program.clone().map(|id| ("--program", id)));
    let view = facts
        .software
        .app
        .iter()
        .map(|app| &app.view)
        .filter(|view| !view.is_empty());
    options.extend(
        view.filter_map(|view| serde_json::to_string(view).ok())
            .map(|json| ("--view", json)),
    );
    options.extend(
        probe
            .require
            .devices
            .iter()
            .map(|requirement| ("--require", requirement.word().to_owned())),
    );
    options.extend(
        args.gate
            .ignore
            .ids
            .iter()
            .map(|id| ("--ignore", id.clone())),
    );

    options.extend(
        args.rules
            .files
            .iter()
            .filter_map(|directory| absolute_path(directory))
            .map(|directory| ("--rules", directory)),
    );
    let user = facts
        .user
        .iter()
        .map(|user| user.own())
        .filter(|user| user.uid != 0);
    options.extend(user.map(|user| ("--user", user.spelt_out())));
    options.extend(variables.iter().map(|pair| ("--env", pair.clone())));
    let switches = [
        ("--no-hardware", !facts.judges_hardware()),
        ("--strict", args.gate.strict),
    ];
    let mut words: Vec<String> = switches
        .iter()
        .filter(|(_, is_on)| *is_on)
        .map(|(flag, _)| flag.to_string())
        .collect();
    for (flag, value) in options {
        words.extend(if value.starts_with('-') {
            vec![format!("{flag}={value}")]
        } else {
            vec![flag.to_owned(), value]
        });
    }
    words
}

fn is_out_of_sight(own: Option<&Target>, finding: &Finding) -> bool {
    let is_of_machine = matches!(finding.kind.stage, StageName::Hardware | StageName::Device);
    // The script never runs the command, so it cannot hear it again.
    let is_shown = finding
        .evidence
        .iter()
        .any(|evidence| evidence.source.is_watched());
    let is_hearsay = matches!(finding.basis, Basis::Watched)
        || is_shown && (finding.blocks_demand || !finding.is_checked());
    is_hearsay
        || [&RESOURCE_LIMIT, &NO_PLATFORMS].contains(&finding.kind)
        || is_of_machine && own.is_none() && finding.automatic_fix().is_none()
}

/// Nothing if the question cannot be put again, since a report has masked a part of it, or it was
/// not about OpenCL.
fn recheck(
    args: &FixArgs,
    rules: &Rules,
    facts: &Facts,
    origin: &Origin,
    diagnosis: &Diagnosis,
) -> Option<Recheck> {
    let target = origin.target();
    let arguments = arguments(args, facts, &variables(args, facts, target));
    if target.is_none() && arguments.iter().any(|word| word.contains('<'))
        || !facts.is_about_opencl()
    {
        return None;
    }
    let own = target.filter(|target| target.kind.way_in() == WayIn::AlreadyIn);
    let program = own
        .and_then(|_| std::env::current_exe().ok())
        .map(text::from_os);

    let system_rules = own.and_then(|own| own.variable(rules::SYSTEM_VARIABLE));
    let forgotten = facts::variable_patterns(rules)
        .into_iter()
        .chain(OPTIONAL_VARIABLES);
    Some(Recheck {
        program_is_users: own
            .zip(program.as_ref())
            .is_some_and(|(own, program)| !own.is_root_owned(program)),
        program,
        directory: target.map(|target| target.working_directory.clone()),
        user: facts
            .user
            .as_ref()
            .map(|user| user.own().clone())
            .filter(|user| user.uid != 0),
        own_variables: Vec::from_iter(
            system_rules.map(|value| format!("{}={value}", rules::SYSTEM_VARIABLE)),
        ),
        forgotten: text::unique(forgotten.map(str::to_owned)),
        arguments,
        sees_all: !diagnosis
            .findings
            .iter()
            .any(|finding| finding.is_error() && is_out_of_sight(own, finding)),
    })
}

pub fn run(args: &FixArgs) -> Result<Outcome> {
    let rules = super::load_rules(&args.rules, false)?;
    let (facts, origin) = source::gather(&args.system, &args.watch, &rules, Purpose::Machine)?;
    let request = super::request(&args.system.probe.require, &args.gate.ignore);
    let diagnosis = crate::diagnose::diagnose(&facts, &rules, &request)?;
    let recheck = recheck(args, &rules, &facts, &origin, &diagnosis);
    Ok(Outcome::success(script::render(
        &diagnosis,
        &audience(&facts, &origin),
        recheck.as_ref(),
    )))
}
