//! Deciding whether the probe can run here, and on what. The probe's result overrules predictions, so it also records
//! whether the conditions were the same.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::loader::{self, Identity};
use super::{Facts, Options, Software, app, cache};
use crate::elf::Abi;
use crate::examined::Target;
use crate::linker::{Libc, Via};
use crate::probe::{self, Plan, Probe};
use crate::rules::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ProbeDepth {
    /// Load nothing
    None,
    /// List platforms and devices
    List,
    /// Also build and run a small kernel on each device
    Kernel,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum ProbeFacts {
    NotAsked,
    /// Nothing of another root, image or process is ever executed.
    OtherSystem,
    NoLoader,
    /// This build of cldoctor cannot load the target's libraries.
    Impossible {
        reason: String,
    },
    Ran {
        /// It had the libraries that the examined program has.
        faithful: bool,
        #[serde(flatten)]
        probe: Box<Probe>,
    },
}

impl ProbeFacts {
    pub fn result(&self) -> Option<&Probe> {
        match self {
            Self::Ran { probe, .. } => Some(probe),
            _ => None,
        }
    }
}

fn why_no_probe(facts: &Facts) -> Option<String> {
    let own_libc = if cfg!(target_os = "android") {
        Libc::Bionic
    } else if cfg!(target_env = "musl") {
        Libc::Musl
    } else {
        Libc::Glibc
    };
    let (own, theirs) = (Abi::native(), facts.linker.abi);
    if cfg!(target_feature = "crt-static") {
        Some("this is the static build of cldoctor, which cannot load libraries; use a dynamically linked build to probe".to_owned())
    } else if !own.is_compatible(theirs) {
        let advice = format!("use the {theirs} build to probe");
        Some(format!("this cldoctor is built for {own} and cannot load {theirs} libraries; {advice}"))
    } else if own_libc != facts.linker.libc {
        let (own, theirs) = (own_libc.name(), facts.linker.libc.name());
        Some(format!("this cldoctor is built for {own} and cannot load libraries for {theirs}"))
    } else {
        None
    }
}

/// Nothing if there is no loader to open.
pub fn plan(target: &Target, rules: &Rules, software: &Software, options: &Options) -> Option<Plan> {
    let identity = software.loader.identity.clone().unwrap_or_else(Identity::usual);
    let through_loader = software.drivers.iter().filter(|driver| driver.reached && identity.kind.is_loader());
    Some(Plan {
        loader: software.loader.closure.path()?.to_owned(),
        binding: identity.binding(),
        drivers: through_loader.map(|driver| driver.probed_as().to_owned()).collect(),
        obeys_vendors_variable: identity.reads(loader::VENDORS),
        run_kernels: options.probe == ProbeDepth::Kernel,
        timeout: options.timeout,
        environment: target.environment.clone(),
        raised: Vec::new(),
        cache_variables: rules.cache_variables().map(str::to_owned).collect(),
        scratch_directories: cache::scratch_directories(target),
    })
}

pub fn probe(target: &Target, rules: &Rules, facts: &Facts, options: &Options) -> ProbeFacts {
    let software = &facts.software;
    if !target.kind.can_be_probed() {
        return ProbeFacts::OtherSystem;
    } else if options.probe == ProbeDepth::None {
        return ProbeFacts::NotAsked;
    } else if !target.is_this_process() {
        return ProbeFacts::Impossible { reason: "only root can load drivers as another user".to_owned() };
    } else if let Some(reason) = why_no_probe(facts) {
        return ProbeFacts::Impossible { reason };
    }
    let Some(plan) = plan(target, rules, software, options) else { return ProbeFacts::NoLoader };
    // The program's own search path can give a driver other libraries than the probe's would.
    let faithful = software.app.as_ref().is_none_or(|app| {
        let brings_more = app::bundled(&app.closure).any(|library| library.path.as_deref() != Some(&plan.loader));
        let mut of_drivers = software.drivers.iter().flat_map(|driver| app::bundled(&driver.closure));
        !brings_more && !of_drivers.any(|library| library.via == Some(Via::Rpath))
    });
    match probe::run(&plan) {
        Ok(probe) => ProbeFacts::Ran { faithful, probe: Box::new(probe) },
        Err(error) => ProbeFacts::Impossible { reason: format!("the probe's process could not be started: {error}") },
    }
}
