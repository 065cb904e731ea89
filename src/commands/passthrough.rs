//! `cldoctor passthrough`. Standard output holds only flags, so that it can go straight into a
//! command line.

use anyhow::Result;

use super::{Outcome, open, remark, render};
use crate::advice::grant::access_list;
use crate::advice::passthrough::{Passthrough, Requests};
use crate::cli::commands::{Launcher, PassthroughArgs};
use crate::cli::groups::{SettingArgs, TargetArgs};
use crate::facts::hardware::Hardware;
use crate::facts::nodes::Nodes;
use crate::finding::SCHEMA_VERSION;
use crate::gather::{self, Options};
use crate::output::passthrough::{Passed, PassedNode};
use crate::rules::Rules;
use crate::target::user::{Accounts, Credentials};
use crate::target::{Engines, Target, UserSwitch};
use crate::text;

/// No flag gives a host's group to a user namespace of Docker's.
fn docker_remarks(args: &PassthroughArgs, plan: &Passthrough, host: &Target) -> Vec<String> {
    let is_user = host.user.as_ref().is_some_and(|user| user.uid != 0);
    let engines = Engines::new(args.timeout.each);
    let Some(daemon) = engines.daemon() else {
        return Vec::from_iter(if is_user {
            Some("These flags are Docker's. For rootless Podman, add --for podman.".to_owned())
        } else {
            None
        });
    };
    let root = match daemon.remapping() {
        Some(ids) => ids.users.outward(0),
        None if daemon.is_rootless() => host.user.as_ref().map(|user| user.uid),
        None => return Vec::new(),
    };
    let why = "Docker runs containers in a user namespace here, so --group-add is not enough. \
        For the container's root, run as root:";
    [why.to_owned()]
        .into_iter()
        .chain(
            plan.grant
                .devices
                .iter()
                .flat_map(|(node, _)| access_list(node, root)),
        )
        .collect()
}

/// The plan, and the user who would start the container.
fn plan(args: &PassthroughArgs, rules: &Rules) -> Result<(Passthrough, Option<Credentials>)> {
    let requests = match args.launcher {
        Launcher::Docker | Launcher::Compose => Requests::GpusOrCdi,
        Launcher::Podman => Requests::Cdi,
        Launcher::Kubernetes | Launcher::Systemd => Requests::None,
    };
    if let Some(file) = &args.from {
        // A container's own facts show only what it was given.
        let saved = super::tickets::open_report(file, rules)?;
        let facts = saved.host.unwrap_or(saved.facts);
        return Ok((
            Passthrough::of_host(rules, &facts.hardware, &facts.nodes, requests),
            facts.user.map(|user| user.credentials),
        ));
    }
    let setting = SettingArgs {
        user: args.user.clone(),
        env: Vec::new(),
    };
    let target_args = TargetArgs {
        place: args.place.clone(),
        setting,
        ..TargetArgs::default()
    };
    let target = open::target(
        &target_args,
        &args.timeout,
        gather::wanted_files(rules),
        UserSwitch::Permanent,
    )?;
    let hardware = Hardware::gather(&target, rules);
    let nodes = Nodes::gather(&target, &Vec::from_iter(&rules.stacks));
    let mut plan = Passthrough::of_host(rules, &hardware, &nodes, requests);
    if plan.is_empty() && !target.kind.has_hardware() && nodes.found.is_empty() {
        let facts = gather::gather(&target, rules, &Options::default())?;
        let accounts = Accounts::read(&target);
        let installed = facts
            .software
            .drivers
            .iter()
            .filter_map(|driver| facts.stack_of(driver, rules));
        plan =
            Passthrough::of_drivers(&Vec::from_iter(installed), |group| accounts.group_id(group));
    } else if target.is_this_process()
        && requests == Requests::GpusOrCdi
        && !plan.grant.groups.is_empty()
    {
        plan.remarks.extend(docker_remarks(args, &plan, &target));
    }
    Ok((plan, target.user))
}

pub fn run(args: &PassthroughArgs) -> Result<Outcome> {
    let launcher = args.launcher;
    let rules = super::load_rules(&args.rules, false)?;
    let (plan, user) = plan(args, &rules)?;
    let is_empty = plan.is_empty();
    let Passthrough {
        mut grant,
        mut remarks,
    } = plan;
    grant.keeps_groups = launcher == Launcher::Podman
        && !grant.groups.is_empty()
        && user.is_some_and(|user| user.uid != 0);
    let lines = match launcher {
        // A command line has no place for a comment, so there only standard error says why.
        Launcher::Docker | Launcher::Podman if is_empty => Vec::new(),
        Launcher::Compose | Launcher::Kubernetes | Launcher::Systemd if is_empty => {
            remarks.iter().map(|line| format!("# {line}")).collect()
        }
        Launcher::Docker | Launcher::Podman => vec![grant.flags().join(" ")],
        Launcher::Compose if args.service.is_none() => {
            remarks.push(
                "The service is called app here. For an override file, name yours with --service."
                    .to_owned(),
            );
            grant.compose("app").lines()
        }
        Launcher::Compose => grant
            .compose(args.service.as_deref().unwrap_or_default())
            .lines(),
        Launcher::Kubernetes => grant.kubernetes(),
        Launcher::Systemd => grant.systemd(),
    };
    for line in &remarks {
        remark(line);
    }
    let printed: String = lines
        .iter()
        .map(|line| text::printable_ascii(line) + "\n")
        .collect();
    let devices = grant
        .devices
        .into_iter()
        .map(|(path, number)| PassedNode { path, number })
        .collect();
    let passed = Passed {
        schema_version: SCHEMA_VERSION,
        devices,
        groups: grant.groups,
        text: printed,
    };
    Ok(Outcome::success(render(
        args.output.into(),
        &passed,
        |_| passed.text.clone(),
    )?))
}
