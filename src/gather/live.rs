//! Decides whether the probe can run here, and on what, and runs it.

use serde::{Deserialize, Serialize};

use super::{Options, cache, memory};
use crate::elf::Abi;
use crate::facts::ProbeFacts;
use crate::facts::Software;
use crate::facts::loader::{self, Identity};
use crate::linker::LinkerFacts;
use crate::path;
use crate::probe::{self, Plan};
use crate::rules::{DeviceKind, Rules};
use crate::target::Target;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum ProbeDepth {
    #[default]
    None,
    List,
    Kernel,
}

fn why_no_probe(linker: &LinkerFacts) -> Option<String> {
    let own = Abi::native();
    let theirs = linker.abi;
    // The caller passes no floating-point value, so it serves both conventions for those.
    let float = own.float;
    if own.is_compatible(Abi { float, ..theirs }) {
        return None;
    }
    let advice = format!("use the {theirs} build");
    Some(format!(
        "this cldoctor is built for {own} and cannot load {theirs} libraries; {advice}"
    ))
}

/// The libraries that the drivers get from the program, and would not get from the probe.
fn brought(software: &Software) -> Vec<String> {
    let reached = software.drivers.iter().filter(|driver| driver.reached);
    software
        .app
        .as_ref()
        .map(|app| app.brings(&software.loader.closure, reached))
        .unwrap_or_default()
}

/// A process can have only one, and the probe has its own.
fn is_c_library(file: &str) -> bool {
    ["libc.so", "ld-"]
        .iter()
        .any(|start| path::name(file).starts_with(start))
}

/// Nothing if there is no loader to open.
pub fn plan(
    target: &Target,
    rules: &Rules,
    linker: &LinkerFacts,
    software: &Software,
    options: &Options,
) -> Option<Plan> {
    let identity = software
        .loader
        .identity
        .clone()
        .unwrap_or_else(Identity::usual);
    let through_loader = software
        .drivers
        .iter()
        .filter(|driver| driver.reached && identity.kind.is_loader());
    let mut environment = target.environment.clone();
    if let Some(variable) = &identity.home_variable {
        environment
            .entry(variable.clone())
            .or_insert(path::parent(path::parent(&identity.real_path)).to_owned());
    }
    Some(Plan {
        linker: linker.clone(),
        first: brought(software)
            .into_iter()
            .filter(|file| !is_c_library(file))
            .collect(),
        loader: software.loader.closure.path()?.to_owned(),
        binding: identity.binding(),
        drivers: through_loader
            .map(|driver| driver.probed_as().to_owned())
            .collect(),
        obeys_vendors_variable: identity.reads(loader::VENDORS),
        run_kernels: options.probe == ProbeDepth::Kernel,
        timeout: options.timeout,
        environment,
        raised: Vec::new(),
        cache_variables: rules.cache_variables().map(str::to_owned).collect(),
        scratch_directories: cache::scratch_directories(target),
    })
}

/// What keeps the probe from running.
pub fn obstacle(target: &Target, linker: &LinkerFacts, options: &Options) -> Option<ProbeFacts> {
    if !target.kind.can_be_probed() {
        Some(ProbeFacts::OtherSystem)
    } else if options.probe == ProbeDepth::None
        || options.run.as_ref().is_some_and(|run| !run.is_about_opencl)
    {
        Some(ProbeFacts::NotAsked)
    } else if let Some(privilege) = target.privilege {
        let reason = format!(
            "your program {}, and cldoctor cannot take on its rights",
            privilege.describe()
        );
        Some(ProbeFacts::Impossible { reason })
    } else if !target.is_this_process() {
        Some(ProbeFacts::Impossible {
            reason: "only root can load drivers as another user".to_owned(),
        })
    } else {
        why_no_probe(linker).map(|reason| ProbeFacts::Impossible { reason })
    }
}

/// There is a driver for the CPU and another one, and the machine can run two compilers at once.
fn has_work_for_two(target: &Target, rules: &Rules, software: &Software) -> bool {
    let reached = software.drivers.iter().filter(|driver| driver.reached);
    let (for_cpus, others): (Vec<_>, Vec<_>) = reached.partition(|driver| {
        let stack = driver.stack(rules, false);
        stack.is_some_and(|stack| stack.device == DeviceKind::Cpu)
    });
    !for_cpus.is_empty()
        && !others.is_empty()
        && std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1)
        && memory::is_plentiful(target)
}

pub fn probe(
    target: &Target,
    rules: &Rules,
    linker: &LinkerFacts,
    software: &Software,
    options: &Options,
) -> ProbeFacts {
    let Some(plan) = plan(target, rules, linker, software, options) else {
        return ProbeFacts::NoLoader;
    };
    let faithful = !brought(software).iter().any(|file| is_c_library(file));
    let result = if options.requires_only_gpu && plan.run_kernels && !options.for_report {
        probe::run_gpus_first(&plan)
    } else if plan.run_kernels && has_work_for_two(target, rules, software) {
        probe::run_side_by_side(&plan)
    } else {
        probe::run(&plan)
    };
    match result {
        Ok(probe) => ProbeFacts::Ran {
            faithful,
            probe: Box::new(probe),
        },
        Err(error) => ProbeFacts::Impossible {
            reason: format!("the test program could not be started: {error}"),
        },
    }
}
