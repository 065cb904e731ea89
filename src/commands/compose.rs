//! `--compose`: each service is judged as the container that it would become, on this host or on
//! the board.

use std::rc::Rc;

use anyhow::{Result, bail};

use super::{Outcome, open, source};
use crate::cli::commands::DiagnoseArgs;
use crate::diagnose::compose::{self, Examined};
use crate::gather;
use crate::gather::board::UNKNOWN_MAJOR;
use crate::rules::Rules;
use crate::target::compose::{Project, Service};
use crate::target::{Engines, Target, UserSwitch};
use crate::{investigate, text};

fn is_service_wanted(args: &DiagnoseArgs, service: &Service) -> bool {
    args.service
        .as_ref()
        .is_none_or(|name| *name == service.name)
}

pub fn run(args: &DiagnoseArgs, rules: &Rules) -> Result<Outcome> {
    let DiagnoseArgs { system, screen, .. } = args;
    let here = Rc::new(Target::host());
    let opening = open::opening(
        &system.target,
        &system.probe.timeout,
        gather::wanted_files(rules),
    );
    let mut options = source::options(system, rules, source::Purpose::Machine)?;
    options.board = source::board(system, rules)?;
    let project = Project::read(&args.compose, &here.environment)?;

    let engines = Engines::new(opening.timeout);
    let mut services = Vec::new();
    for service in project
        .services
        .iter()
        .filter(|service| is_service_wanted(args, service))
    {
        let image = match project.fetch(service, &engines, &opening) {
            Ok(image) => image,
            Err(error) => {
                services.push((service, Examined::NoImage(format!("{error:#}"))));
                continue;
            }
        };
        let nodes = options
            .board
            .as_ref()
            .map(|board| board.nodes(rules, image.files()));
        let has_unknown_number = nodes
            .iter()
            .flatten()
            .any(|node| node.number.major == UNKNOWN_MAJOR);
        let host = nodes.map_or(Rc::clone(&here), |nodes| {
            Rc::new(Target::stand_in(&nodes, &project.directory))
        });
        let has_guessed_nodes = options
            .board
            .as_ref()
            .is_some_and(|board| board.nodes.is_none());
        let examined = match image.started_as(service, host, &engines) {
            Ok(mut target) => {
                open::adjust(&mut target, &system.target.setting, UserSwitch::Permanent)?;
                // A rule may be for a node whose number only the board knows.
                if let Some(launch) = &mut target.launch {
                    launch.hides_rules |= has_unknown_number && service.has_cgroup_rules();
                }
                Examined::Facts(
                    investigate::gather(&target, rules, &options, &|_| ())?.into(),
                    has_guessed_nodes,
                )
            }
            Err(error) => Examined::CannotStart(format!("{error:#}")),
        };
        services.push((service, examined));
    }
    if let Some(name) = &args.service
        && services[..].is_empty()
    {
        bail!(
            "there is no service {name}, only {}",
            text::and_list(project.services.iter().map(|service| &service.name))
        );
    }
    let host = options
        .board
        .as_ref()
        .map_or("this host".to_owned(), |board| {
            format!("the hardware of {}", board.source)
        });
    let title = format!("{}, for {host}", text::and_list(&project.files));
    let mut mask = super::mask(screen.masks(), rules, &[&here], &[])?;
    if let Some(mask) = &mut mask {
        // The services' names stay, since they name the tests and the blocks to paste.
        for (service, _) in &services {
            mask.allow(&service.name);
        }
        for (_, examined) in &services {
            if let Examined::Facts(facts, _) = examined {
                mask.facts(facts)?;
            }
        }
    }
    let request = super::request(&system.probe.require, &screen.gate.ignore);
    Outcome::of(
        compose::diagnose(&title, &services, rules, &request)?,
        &request,
        screen,
        mask,
    )
}
