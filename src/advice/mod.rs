//! Policy: which fix suits which system. Which package, which group, which flag, and where a change
//! lasts.
//!
//! Everything goes through an [`Advisor`], which holds what is known of the system. The live run
//! builds one from the facts, and `log` from a paste, so both give the same advice where they know
//! the same things.

mod android;
mod build;
pub mod grant;
mod icd;
mod install;
mod kernel;
mod launch;
pub mod library;
pub mod node;
pub mod passthrough;
mod persist;
mod service;
mod switch;

pub use self::android::Phone;
pub use self::build::Toolchain;
pub use self::icd::{DriverName, move_aside, rewrite};
use crate::facts::Facts;
use crate::facts::confinement::Runtime;
use crate::facts::loader::STANDARD_DIRECTORY;
use crate::facts::search::SearchResults;
use crate::facts::system::System;
use crate::finding::{Fix, Place, gate};
use crate::releases::{self, Unit};
use crate::rules::{Distribution, Gpu, Rules, Stack};

#[derive(Clone)]
pub struct Advisor<'a> {
    pub rules: &'a Rules,
    /// The system's own records. Nothing for a paste, which shows too little to call anything
    /// absent.
    system: Option<&'a System>,
    /// Nothing for a paste, or where only a build is examined.
    pub facts: Option<&'a Facts>,
    pub distribution: Option<&'a Distribution>,
    /// The names that the release goes by.
    pub releases: Vec<&'a str>,
    /// The stacks that are installed or that the hardware calls for. Their files must not be
    /// replaced.
    pub stacks: Vec<&'a Stack>,
    pub gpus: Vec<&'a Gpu>,
    pub units: Vec<Unit<'a>>,
    pub vendor_directory: &'a str,
    pub runtime: Option<Runtime>,
    pub is_64: bool,
    /// Set on Android.
    pub phone: Option<Phone<'a>>,
}

impl<'a> Advisor<'a> {
    /// Knows nothing yet. `log` fills in what its paste shows.
    pub fn new(rules: &'a Rules) -> Self {
        Self {
            rules,
            system: None,
            facts: None,
            distribution: None,
            releases: Vec::new(),
            stacks: Vec::new(),
            gpus: Vec::new(),
            units: Vec::new(),
            vendor_directory: STANDARD_DIRECTORY,
            runtime: None,
            is_64: true,
            phone: None,
        }
    }

    pub fn of_system(rules: &'a Rules, system: &'a System, stacks: Vec<&'a Stack>) -> Self {
        let distribution = system.distribution(rules);
        let releases = distribution
            .map(|known| system.release_names(known))
            .unwrap_or_default();
        Self {
            system: Some(system),
            distribution,
            releases,
            stacks,
            ..Self::new(rules)
        }
    }

    pub fn of_facts(rules: &'a Rules, facts: &'a Facts) -> Self {
        Self {
            facts: Some(facts),
            gpus: facts
                .hardware
                .chips(rules)
                .iter()
                .map(|chip| chip.rule)
                .collect(),
            units: releases::units(&facts.hardware, rules),
            vendor_directory: facts
                .software
                .loader
                .icd_loader()
                .map_or(STANDARD_DIRECTORY, |loader| loader.directory()),
            runtime: facts.confinement.runtime,
            is_64: facts.linker.abi.is_64,
            phone: if facts.is_android() {
                Some(Phone::default())
            } else {
                None
            },
            ..Self::of_system(rules, &facts.system, facts.stacks_in_play(rules))
        }
    }

    /// What is not known may be either way, so the advice has to allow for both.
    pub fn is_from_paste(&self) -> bool {
        self.system.is_none()
    }

    /// Nothing speaks against a script's taking it. Whether it is needed is for the gate to say.
    pub fn can_be_scripted(&self, fix: &Fix) -> bool {
        // Masking must not change which findings there are.
        matches!(
            gate::manual_reason(self.facts, fix),
            None | Some(gate::ManualReason::Masked)
        )
    }

    /// The other is for the same distribution.
    pub fn is_like(&self, other: &Self) -> bool {
        self.distribution.map(|known| &known.id) == other.distribution.map(|known| &known.id)
    }

    pub fn search(&self) -> Option<&'a SearchResults> {
        Some(&self.facts?.software.search)
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.facts?.variable(name)
    }

    /// The same system, with a loader that reads another directory.
    pub fn reading(&self, vendor_directory: &'a str) -> Self {
        Self {
            vendor_directory,
            ..self.clone()
        }
    }

    pub fn is_in_container(&self) -> bool {
        self.runtime.is_some_and(Runtime::has_host)
    }

    /// Its files come from an image, and its devices from the flags that start it.
    pub fn uses_dockerfile(&self) -> bool {
        self.runtime.is_some_and(Runtime::uses_dockerfile)
    }

    /// Where the kernel, its modules and udev are changed.
    pub fn kernel_place(&self) -> Place {
        if self.is_in_container() {
            Place::Host
        } else {
            Place::Target
        }
    }
}
