//! Everything that was read from a target, as one plain value, and the questions that can be asked
//! of it. `gather` fills it, and a report is this value, saved.
//!
//! The field names are part of the report format: add fields with a default, and never change their
//! meaning.

pub mod active;
pub mod app;
pub mod cache;
pub mod calls;
pub mod confinement;
pub mod dev;
pub mod discovered;
pub mod driver;
pub mod hardware;
pub mod icd;
pub mod investigation;
mod live;
pub mod loader;
pub mod modules;
pub mod nodes;
pub mod parts;
pub mod preflight;
pub mod program;
pub mod registry;
pub mod run;
pub mod search;
pub mod service;
mod software;
pub mod system;
pub mod udev;
pub mod view;
pub mod workload;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::confinement::{Confinement, Runtime};
use self::driver::Driver;
use self::hardware::Hardware;
use self::investigation::Investigation;
pub use self::live::ProbeFacts;
use self::nodes::Nodes;
use self::preflight::Preflight;
use self::program::{Settings, SwitchTrial};
use self::run::Run;
pub use self::software::Software;
use self::system::{System, User};
use self::workload::Workload;
use crate::linker::{Libc, Library, LinkerFacts};
use crate::rules::{Program, Rules, Stack};
use crate::target::launch::{Engine, Launch};
use crate::target::{TargetKind, Unread};
use crate::text;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    pub target: TargetKind,
    #[serde(default)]
    pub target_name: String,
    /// The partition, deployment or platform that was examined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub target_parts: Vec<String>,
    /// Other partitions that may be the root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_roots: Vec<String>,
    /// The mount points of partitions that may hold drivers, and were not read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread_partitions: Vec<String>,
    #[serde(default)]
    pub no_hardware: bool,
    pub system: System,
    pub linker: LinkerFacts,
    /// Only the variables of OpenCL, the vendors and the linker.
    pub environment: BTreeMap<String, String>,
    pub user: Option<User>,
    /// Under `sudo`, who called it.
    pub caller: Option<User>,
    pub confinement: Confinement,
    pub launch: Option<Launch>,
    /// For an image that can run here: the engine that has it under its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_engine: Option<Engine>,
    #[serde(default, skip_serializing_if = "Workload::is_empty")]
    pub workload: Workload,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
    /// The id of the known program that was asked about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    pub program_settings: Settings,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switch_trials: Vec<SwitchTrial>,
    pub hardware: Hardware,
    pub nodes: Nodes,
    #[serde(flatten)]
    pub software: Software,
    /// From name to version, for the packages that concern OpenCL.
    #[serde(default)]
    pub packages: BTreeMap<String, String>,
    pub probe: ProbeFacts,
    /// Nothing unless the probe failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub investigation: Option<Investigation>,
    #[serde(default, skip_serializing_if = "Preflight::is_empty")]
    pub preflight: Preflight,
    /// The reads that could not be made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
    #[serde(default, skip_serializing_if = "NotUnderstood::is_empty")]
    pub not_understood: NotUnderstood,
}

/// What a report from a newer cldoctor holds that this one does not know.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NotUnderstood {
    /// These were left out.
    pub fields: Vec<String>,
    /// These were replaced by a guess, so no finding is certain.
    pub values: Vec<String>,
}

impl NotUnderstood {
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.values.is_empty()
    }
}

/// The variables of OpenCL, the vendors, the known programs and the linker.
pub fn variable_patterns(rules: &Rules) -> Vec<&str> {
    const GENERAL: [&str; 9] = [
        "LD_LIBRARY_PATH",
        "LD_PRELOAD",
        "LD_BIND_NOW",
        "LD_AUDIT",
        "GLIBC_TUNABLES",
        "OCL_ICD_*",
        "OPENCL_VENDOR_PATH",
        loader::LAYERS,
        loader::LAYER_PATH,
    ];

    let of_vendors = rules.stacks.iter().flat_map(|stack| {
        stack
            .variables
            .iter()
            .map(String::as_str)
            .chain(stack.switch.iter().map(|switch| &*switch.variable))
    });
    let of_programs = rules
        .programs
        .iter()
        .flat_map(|rule| &rule.variables)
        .map(|variable| &*variable.name);
    let of_problems = rules
        .problems
        .iter()
        .filter_map(|rule| rule.variable.as_deref());
    GENERAL
        .into_iter()
        .chain(of_vendors)
        .chain(of_programs)
        .chain(of_problems)
        .collect()
}

/// Whether a variable may hold a credential.
pub fn is_secret(name: &str) -> bool {
    [
        "KEY",
        "TOKEN",
        "SECRET",
        "PASS",
        "AUTH",
        "CREDENTIAL",
        "LICENSE",
        "REMOTE",
    ]
    .iter()
    .any(|word| name.to_uppercase().contains(word))
}

impl Facts {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    /// The known programs that were named or recognised, with those that they build on.
    pub fn programs<'r>(&self, rules: &'r Rules) -> Vec<&'r Program> {
        let recognised = self.software.app.iter().flat_map(|app| &app.view.programs);
        let own = self.program.iter().chain(recognised);
        let lineages = own.filter_map(|id| Some(rules.lineage(rules.program(id)?)));
        let ids = text::unique(lineages.flatten().map(|rule| &*rule.id));
        ids.into_iter().filter_map(|id| rules.program(id)).collect()
    }

    /// Not so for a command that neither used nor sought it.
    pub fn is_about_opencl(&self) -> bool {
        self.run.as_ref().is_none_or(|run| run.is_about_opencl)
    }

    /// It is an image, a root or a Compose service, or is being built.
    pub fn is_yet_to_run(&self) -> bool {
        let is_planned = self
            .launch
            .as_ref()
            .is_some_and(|launch| !launch.running && launch.exit_code.is_none());
        !self.target.has_hardware() || self.no_hardware || is_planned
    }

    /// Whether an absent GPU or node means anything: not in an image, an image build, or a root
    /// without `sys`.
    pub fn judges_hardware(&self) -> bool {
        !self.no_hardware && (self.target.has_hardware() || self.hardware.visible)
    }

    /// The system keeps OpenCL in its containers by design, and nobody has added it to the host.
    pub fn is_container_host(&self, rules: &Rules) -> bool {
        let is_made_so = self
            .system
            .distribution(rules)
            .is_some_and(|known| self.system.has_id(&known.container_hosts));
        let has_loader = self.software.loader.identity.is_some();
        is_made_so
            && !has_loader
            && self.software.app.is_none()
            && !self.confinement.runtime.is_some_and(Runtime::has_host)
    }

    pub fn stack_of<'r>(&self, driver: &Driver, rules: &'r Rules) -> Option<&'r Stack> {
        driver.stack(rules, self.is_android())
    }

    fn has_feed(&self, stack: &Stack) -> bool {
        stack
            .packages
            .iter()
            .flat_map(|rule| &rule.feed)
            .any(|feed| feed.has_platform_in(&self.system.feeds))
    }

    /// The stacks that the system's files or hardware show, then those that only a vendor's feed
    /// points to.
    pub fn stacks_in_play<'r>(&self, rules: &'r Rules) -> Vec<&'r Stack> {
        let mut stacks = self.stacks_shown(rules);

        let by_feed = rules
            .stacks
            .iter()
            .filter(|stack| self.has_feed(stack))
            .filter(|stack| stacks.iter().all(|known| known.id != stack.id));
        if self.hardware.chips(rules).is_empty() {
            stacks.extend(Vec::from_iter(by_feed));
        }
        stacks
    }

    /// The stacks that are installed, then those that the hardware could use.
    pub fn stacks_shown<'r>(&self, rules: &'r Rules) -> Vec<&'r Stack> {
        let installed = self
            .software
            .drivers
            .iter()
            .filter_map(|driver| self.stack_of(driver, rules))
            .map(|stack| &*stack.id);
        let libraries = &self.software.vendor_libraries;
        let partly = rules
            .stacks
            .iter()
            .filter(|stack| libraries.iter().any(|name| stack.is_linked_by(name)));
        let possible = self
            .hardware
            .chips(rules)
            .into_iter()
            .flat_map(|chip| &chip.rule.stacks)
            .map(|id| &**id);
        let ids = text::unique(
            installed
                .chain(partly.map(|stack| &*stack.id))
                .chain(possible),
        );
        ids.into_iter()
            .filter_map(|id| rules.stack(id))
            .filter(|stack| stack.android == self.is_android())
            .collect()
    }
}

/// The ways in which Android differs from other systems.
impl Facts {
    pub fn is_android(&self) -> bool {
        self.linker.libc == Libc::Bionic
    }

    /// Drivers are meant to be found by a loader. On Android, programs open the vendor's library
    /// itself.
    pub fn expects_icd_files(&self) -> bool {
        !self.is_android()
    }

    /// The library is in the vendor's partition, which is one fault of the whole search path.
    pub fn is_out_of_reach(&self, library: &Library) -> bool {
        self.is_android() && library.stand_in.is_some()
    }

    /// Only the vendor's partition is here, so Android's own libraries cannot be expected.
    pub fn lacks_system_partition(&self) -> bool {
        let first = self.software.search.library_directory.as_deref();
        self.is_android() && !first.is_some_and(|first| first.starts_with("/system/lib"))
    }
}
