//! Reads a target into `facts`: a survey, then bounded follow-ups for what the survey left
//! unresolved. Each file fills the types of its namesake in `facts`.

pub mod active;
pub mod android;
pub mod app;
pub mod board;
mod boot;
pub mod cache;
pub mod compose;
pub mod confinement;
mod denials;
pub mod dev;
pub mod device_tree;
pub mod discovered;
pub mod driver;
pub mod hardware;
mod live;
pub mod loader;
pub mod memory;
pub mod modules;
pub mod nodes;
pub mod parts;
mod predict;
pub mod preflight;
pub mod program;
pub mod registry;
mod script;
pub mod search;
pub mod service;
mod settings;
mod software;
pub mod strings;
pub mod system;
pub mod udev;
mod unbooted;
pub mod view;
pub mod workload;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::board::Board;
use self::discovered::DiscoveredPart;
pub use self::live::{ProbeDepth, plan};
use crate::elf::Abi;
use crate::facts::ProbeFacts;
use crate::facts::Software;
use crate::facts::confinement::Confinement;
use crate::facts::driver::Driver;
use crate::facts::hardware::Hardware;
use crate::facts::nodes::Nodes;
use crate::facts::preflight::Preflight;
use crate::facts::run::Run;
use crate::facts::system::{System, User};
use crate::facts::view::View;
use crate::facts::workload::Workload;
use crate::facts::{Facts, NotUnderstood, is_secret, variable_patterns};
use crate::linker::{self, Linker};
use crate::packages::{self, Packages};
use crate::rules::{Problem, Rules};
use crate::target::{Target, Wanted};
use crate::text;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub app: Option<String>,
    pub view: View,
    /// What the command did, under `run`.
    pub run: Option<Run>,
    /// The id of a known program.
    pub program: Option<String>,
    /// Those that are required. Their switches are tried.
    pub extensions: Vec<String>,
    pub requires_only_gpu: bool,
    pub probe: ProbeDepth,
    pub timeout: Duration,
    /// An image is being built, so the machine's hardware says nothing.
    pub no_hardware: bool,
    /// The hardware that the target is meant for.
    pub board: Option<Board>,
    /// Also gather what no check needs but the reader of a ticket does.
    pub for_report: bool,
}

/// The files that gathering reads from end to end.
pub fn wanted_files(rules: &Rules) -> Wanted {
    let mut searched = Vec::new();
    for stack in &rules.stacks {
        let version = stack
            .version
            .as_ref()
            .filter(|rule| rule.library_marker.is_some());
        searched.extend(version.and_then(|rule| rule.library.as_ref()));
        if version.is_some_and(|rule| rule.library.is_none())
            || stack.parts.iter().any(|part| part.mentioned_as.is_some())
        {
            searched.extend(&stack.libraries);
        }
    }

    let modules = rules.stacks.iter().flat_map(|stack| stack.kernel_halves());
    let wanted = packages::with_wanted_files(linker::wanted_files());
    // The file behind a library's name has a longer version.
    let wanted = wanted.named(searched.iter().map(|name| format!("{name}*")));
    wanted
        .named([
            "*.icd",
            "*.pc",
            "os-release",
            "fstab",
            android::PUBLIC_LISTS,
            "*.dtb",
            "*.dtbo",
            "*.rules",
            "config-*",
            "modules.dep",
            "modules.builtin",
            "modules.alias",
        ])
        .named(boot::LISTS.map(|(name, _)| name))
        .named(modules.map(|name| format!("{}.ko*", name.replace(['-', '_'], "?"))))
        .within(["/CL/"])
        .mentioning("opencl")
}

/// The linker that applies, and the path of the program given with `--app`.
pub fn linker_for<'t>(
    target: &'t Target,
    options: &Options,
) -> Result<(Linker<'t>, Option<String>)> {
    let Some(name) = &options.app else {
        return Ok((Linker::of_system(target), None));
    };
    let (path, summary) = app::open(target, name)?;
    Ok((Linker::for_file(target, &path, &summary), Some(path)))
}

fn hardware_of(target: &Target, rules: &Rules, options: &Options) -> Result<Hardware> {
    let is_shown = !options.no_hardware && !target.kind.is_archive() && options.board.is_none();
    let mut hardware = if is_shown {
        Hardware::gather(target, rules)
    } else {
        Hardware::default()
    };
    if hardware.visible || options.no_hardware {
        return Ok(hardware);
    }
    let prediction = predict::predict(target, rules, options.board.as_ref())?;
    hardware = prediction.hardware.unwrap_or(hardware);
    // What a report says of its own kernel does not hold for the one in the image.
    if hardware.predicted_from.is_some() && target.kind.has_own_kernel() {
        for device in &mut hardware.devices {
            device.driver = None;
            device.only_in_tree = false;
        }
        hardware.kernel_versions.clear();
    }
    Ok(Hardware {
        ambiguous_trees: prediction.ambiguous,
        skipped_trees: prediction.skipped,
        ..hardware
    })
}

pub fn gather(target: &Target, rules: &Rules, options: &Options) -> Result<Facts> {
    let mut facts = read(target, rules, options, None)?;
    let programs = facts.programs(rules);
    facts.switch_trials = program::try_switches(target, rules, options, &facts, &programs);
    Ok(facts)
}

/// `watched` adds to what the rules say of each driver, with the packages of the files that it
/// sought. The probe has run by then, and is left out.
pub fn read(
    target: &Target,
    rules: &Rules,
    options: &Options,
    watched: Option<(&[DiscoveredPart], &Packages)>,
) -> Result<Facts> {
    let (linker, program) = linker_for(target, options)?;
    let system = System::gather(target, rules);
    let unwatched = Packages::new(target, rules, linker.facts.abi);
    let (discovered_parts, packages) = watched.unwrap_or((&[], &unwatched));
    let obstacle = if watched.is_some() {
        Some(ProbeFacts::NotAsked)
    } else {
        live::obstacle(target, &linker.facts, options)
    };

    let software = Software::gather(
        &linker,
        rules,
        &system,
        packages,
        program.as_deref().zip(Some(&options.view)),
        discovered_parts,
    )?;
    // A driver may make its node or load its module, so the machine is read only after this.
    let probe =
        obstacle.unwrap_or_else(|| live::probe(target, rules, &linker.facts, &software, options));
    let (user, caller) = User::gather(target);
    let confinement = Confinement::gather(target);
    let mut facts = Facts {
        target: target.kind,
        target_name: target.name.clone(),
        target_parts: target.origin.parts.clone(),
        other_roots: target.origin.other_roots.clone(),
        unread_partitions: target.unread_partitions(),
        no_hardware: options.no_hardware,
        system,
        linker: linker.facts.clone(),
        environment: relevant_variables(target, rules),
        user,
        caller,
        workload: if options.run.is_some() && !target.kind.is_guest() {
            Workload::default()
        } else {
            Workload::gather(target, confinement.runtime)
        },
        confinement,
        image_engine: if Abi::native().is_compatible(linker.facts.abi) {
            target.image_engine
        } else {
            None
        },
        run: options.run.clone(),
        program: options.program.clone(),
        program_settings: BTreeMap::new(),
        switch_trials: Vec::new(),
        launch: target.launch.clone(),
        hardware: hardware_of(target, rules, options)?,
        nodes: Nodes::default(),
        software,
        packages: BTreeMap::new(),
        probe,
        investigation: None,
        preflight: Preflight::default(),
        unread: Vec::new(),
        not_understood: NotUnderstood::default(),
    };
    // A service's own read-only view says nothing of the disk.
    if facts
        .confinement
        .service
        .protections()
        .iter()
        .any(|line| !line.starts_with("ProtectHome"))
    {
        facts.system.is_immutable = target.guests_host().is_some_and(system::is_immutable);
    }
    let stacks = facts.stacks_in_play(rules);
    // Linux makes the nodes at boot, so a root that is meant for a board has none yet.
    let is_before_boot = facts.hardware.predicted_from.is_some() && target.kind.has_own_kernel();
    if !options.no_hardware && !target.kind.is_archive() && !is_before_boot {
        let of_drivers = facts
            .software
            .drivers
            .iter()
            .filter_map(Driver::stack_of_nodes)
            .collect::<Vec<_>>();
        let of_rules = if options.for_report {
            rules.stacks.iter().collect()
        } else {
            stacks.clone()
        };
        facts.nodes = Nodes::gather(
            target,
            &Vec::from_iter(of_rules.into_iter().chain(&of_drivers)),
        );
        facts.confinement.follow_up(target, &facts.nodes);
    }
    if !options.no_hardware {
        if facts.hardware.is_unbooted(target.kind) && facts.nodes.sought.is_empty() {
            facts.nodes = Nodes::before_boot(target, &stacks);
        }
        facts
            .hardware
            .follow_up(target, rules, &stacks, &facts.system);
    }
    if !facts.software.search.missing.is_empty() || facts.software.drivers.is_empty() {
        // A mirror of a vendor's feed has another address, and the same packages.
        for rule in stacks.iter().flat_map(|stack| &stack.packages) {
            if let Some(feed) = &rule.feed
                && rule
                    .vendors_own()
                    .any(|package| packages.is_offered(package) == Some(true))
            {
                facts.system.feeds.extend(
                    feed.platform
                        .iter()
                        .map(|platform| feed.of_platform(platform))
                        .chain([feed.mark.clone()]),
                );
            }
        }
    }
    let mut problems = rules.problems.iter().filter(|rule| {
        rule.stack
            .as_ref()
            .is_none_or(|id| stacks.iter().any(|stack| stack.id == *id))
    });
    let files = problems
        .clone()
        .filter(|rule| target.ignoring_unread(|| has_file_of(target, rule)))
        .filter_map(Problem::file_fact);
    facts.hardware.markers.extend(files);
    let names_package = problems.any(|rule| rule.package.is_some());
    let tells_release = stacks
        .iter()
        .any(|stack| stack.variant_pattern.is_some() || !stack.release.packages.is_empty());
    let programs = if options.for_report {
        rules.programs.iter().collect()
    } else {
        facts.programs(rules)
    };
    facts.program_settings = self::program::settings(target, &programs);
    let tells_version = programs.iter().any(|program| program.package.is_some());
    if options.for_report || names_package || tells_release || tells_version {
        facts.packages = packages.relevant();
    }
    facts.unread = target.unread();
    target.require_sound()?;
    Ok(facts)
}

fn is_relevant_variable(patterns: &[&str], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| text::glob_matches(pattern, name))
        && !is_secret(name)
}

fn relevant_variables(target: &Target, rules: &Rules) -> BTreeMap<String, String> {
    // A vendor's prefix can also start the name of someone's credential.
    let patterns = variable_patterns(rules);

    target
        .environment
        .clone()
        .into_iter()
        .filter(|(name, _)| is_relevant_variable(&patterns, name))
        .collect()
}

fn has_file_of(target: &Target, rule: &Problem) -> bool {
    let Some(file) = &rule.file else {
        return false;
    };
    let Some(content) = &rule.content else {
        return target.exists(file);
    };
    let matches = target.glob(file);
    let holds = |file: &String| target.value(file).as_deref() == Some(content);
    !matches.is_empty() && matches.iter().all(holds)
}
