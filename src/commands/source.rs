//! Where a command gets its facts: from a target, or from a saved report.

use std::io::{IsTerminal, Read, Write};

use anyhow::{Context, Result};

use super::tickets::open_report;
use super::{open, open_input};
use crate::cli::groups::{SystemArgs, WatchArgs};
use crate::diagnose::Requirement;
use crate::facts::Facts;
use crate::gather::board::Board;
use crate::gather::device_tree;
use crate::gather::{self, Options, ProbeDepth};
use crate::target::{Target, UserSwitch};

use crate::probe::DeviceType;
use crate::program::{self, Launch, Times};
use crate::report::Saved;
use crate::rules::Rules;
use crate::{enter, investigate, text};

/// What the facts are gathered for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A diagnosis that a person reads, after the output of the user's command.
    Screen,
    /// A diagnosis or a script that a program reads.
    Machine,
    Report,
    /// It needs as much as a report.
    Devices,
}

pub fn options(args: &SystemArgs, rules: &Rules, purpose: Purpose) -> Result<Options> {
    let required = args.probe.require.devices.iter();
    let extensions = required.filter_map(Requirement::extension);
    Ok(Options {
        program: super::program_id(&args.program, rules)?,
        extensions: extensions.map(str::to_owned).collect(),
        requires_only_gpu: matches!(
            args.probe.require.devices[..],
            [Requirement::Type(DeviceType::Gpu)]
        ),
        app: args.app.clone(),
        view: args.view.clone().unwrap_or_default(),
        run: None,
        probe: args.probe.depth.of_probe,
        timeout: args.probe.timeout.each,
        no_hardware: args.probe.no_hardware,
        board: None,
        for_report: matches!(purpose, Purpose::Report | Purpose::Devices),
    })
}

/// `--board`: a device tree or a report if there is such a file, and else a name.
pub fn board(args: &SystemArgs, rules: &Rules) -> Result<Option<Board>> {
    const MAX_DEVICE_TREE_BYTES: u64 = 16 << 20;
    let Some(given) = &args.board else {
        return Ok(None);
    };
    if !std::path::Path::new(&text::to_os(given)).is_file() {
        return Ok(Some(Board::of_name(given, rules)));
    }
    let mut bytes = Vec::new();
    open_input(given)?
        .take(MAX_DEVICE_TREE_BYTES)
        .read_to_end(&mut bytes)?;
    let board = if bytes.starts_with(device_tree::MARK) {
        Board::of_device_tree(given, &bytes, rules)
    } else {
        open_report(given, rules)
            .and_then(|saved| Board::of_report(given, saved.host.unwrap_or(saved.facts)))
    };
    board.map(Some).with_context(|| {
        format!("--board takes a name, a compiled device tree or a report, and cannot use {given}")
    })
}

/// One line that is written over. Spaces clear it, since a serial console may know no escape code.
fn show_progress(text: &str) {
    if std::io::stderr().is_terminal() {
        let _ = write!(std::io::stderr(), "\r{:78}\r{text}", "");
    }
}

/// Where facts came from.
pub enum Origin {
    Target(Box<Target>),
    /// With the facts of its host, if it is of a container.
    Report(Option<Box<Facts>>),
}

impl Origin {
    pub fn target(&self) -> Option<&Target> {
        match self {
            Self::Target(target) => Some(target),
            Self::Report(_) => None,
        }
    }
}

fn of_target(
    args: &SystemArgs,
    watch: &WatchArgs,
    rules: &Rules,
    purpose: Purpose,
) -> Result<(Facts, Target)> {
    let mut options = options(args, rules, purpose)?;
    let switch = if purpose == Purpose::Report {
        UserSwitch::Temporary
    } else {
        UserSwitch::Permanent
    };
    let mut target = open::target(
        &args.target,
        &args.probe.timeout,
        gather::wanted_files(rules),
        switch,
    )?;
    target.require_root()?;

    options.board = board(args, rules)?;
    let directory = std::env::current_dir();
    if !watch.command.is_empty() {
        let times = Times {
            stop_after: watch.stop_after,
            for_jobs: options.timeout,
        };
        let launch = Launch {
            words: &watch.command,
            times,
            guards_output: purpose != Purpose::Screen,
            switch,
            watches_calls: !watch.no_calls,
        };
        program::watch(&mut target, rules, &mut options, &launch)?;
    } else {
        options.run = program::of_container(&target, rules);
    }
    if let Some(name) = &mut options.app {
        *name = gather::app::start_beside(&mut target, name);
    }
    options.settle(&target, rules);
    // A process that was seen has its rights already.
    if let Some(name) = &options.app
        && !options.view.is_seen
    {
        let program = options
            .view
            .interpreter
            .clone()
            .unwrap_or(gather::app::locate(&target, name));
        target.gain_rights_of(&program);
    }
    let mut facts = investigate::gather(&target, rules, &options, &show_progress)?;
    if args.enter && options.probe != ProbeDepth::None {
        enter::probe(&target, rules, &options, &mut facts);
    }
    // The program's directory was taken on for the probe. The user's own paths start from the
    // user's.
    let _ = directory.and_then(std::env::set_current_dir);
    Ok((facts, target))
}

pub fn gather(
    args: &SystemArgs,
    watch: &WatchArgs,
    rules: &Rules,
    purpose: Purpose,
) -> Result<(Facts, Origin)> {
    let Some(file) = &args.from else {
        let (facts, target) = of_target(args, watch, rules, purpose)?;
        return Ok((facts, Origin::Target(target.into())));
    };
    let Saved {
        mut facts, host, ..
    } = open_report(file, rules)?;
    facts.no_hardware |= args.probe.no_hardware;
    facts.program = super::program_id(&args.program, rules)?.or(facts.program);
    Ok((facts, Origin::Report(host.map(Box::new))))
}
