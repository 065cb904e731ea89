//! `--compose`: each service is judged as the container that it would become, on this host or on
//! the board.

use std::rc::Rc;

use anyhow::{Result, bail};

use super::{Outcome, open, source};
use crate::cli::commands::DiagnoseArgs;
use crate::diagnose::compose::{self, Examined};
use crate::gather;
use crate::gather::compose::Machine;
use crate::rules::Rules;
use crate::target::compose::{Image, Images, Project, Service};
use crate::target::{Engines, Target, UserSwitch};
use crate::{investigate, text};

fn wanted_services<'p>(project: &'p Project, name: Option<&str>) -> Result<Vec<&'p Service>> {
    let all = project.services.iter();
    let Some(name) = name else {
        return Ok(all.collect());
    };
    let Some(service) = all.clone().find(|service| service.name == name) else {
        let names = text::and_list(all.map(|service| &service.name));
        bail!("there is no service {name}, only {names}");
    };
    Ok(vec![service])
}

pub fn run(args: &DiagnoseArgs, rules: &Rules) -> Result<Outcome> {
    let DiagnoseArgs { system, screen, .. } = args;
    let here = Rc::new(Target::host());
    let wanted = gather::wanted_files(rules);
    let opening = open::opening(&system.target, &system.probe.timeout, wanted);
    let mut options = source::options(system, rules, source::Purpose::Machine)?;
    options.board = source::board(system, rules)?;
    let board = options.board.as_ref();
    let project = Project::read(&args.compose, opening.timeout)?;

    let engines = Engines::new(opening.timeout);
    let mut images = Images::new(&engines, &opening);
    let machine = Machine {
        rules,
        here: Rc::clone(&here),
        board,
        engines: &engines,
        directory: &project.directory,
    };
    let mut services = Vec::new();
    for service in wanted_services(&project, args.service.as_deref())? {
        let image = images.fetch(service);
        let why_no_image = image.as_ref().err().map(|error| format!("{error:#}"));
        let mut started = machine.start(service, &image.unwrap_or_else(|_| Image::empty()))?;
        if why_no_image.is_none() {
            let setting = &system.target.setting;
            open::adjust(&mut started.target, setting, UserSwitch::Permanent)?;
        }
        services.push(Examined {
            facts: investigate::gather(&started.target, rules, &options, &|_| ())?,
            service: started.service,
            obstacles: started.obstacles,
            is_for_other_host: started.is_for_other_host,
            wants_gpu: started.wants_gpu,
            why_no_image,
            has_guessed_nodes: board.is_some_and(|board| board.nodes.is_none()),
        });
    }
    let host = board.map_or("this host".to_owned(), |board| {
        format!("the hardware of {}", board.source)
    });
    let title = format!("{}, for {host}", text::and_list(&project.files));
    let mut mask = super::mask(screen.masks(), rules, &[&here], &[])?;
    if let Some(mask) = &mut mask {
        // The services' names stay, since they name the tests and the blocks to paste.
        for examined in &services {
            mask.allow(&examined.service.name);
        }
        for examined in &services {
            mask.facts(&examined.facts)?;
        }
    }
    let request = super::request(&system.probe.require, &screen.gate.ignore);
    let diagnosis = compose::diagnose(&title, &services, rules, &request)?;
    Outcome::of(diagnosis, &request, screen, mask)
}
