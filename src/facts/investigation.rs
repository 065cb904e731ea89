//! What was watched and tried after the probe failed. It is saved with the other facts, so a report
//! gives the same findings without running anything.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::probe::{Limit, Lowered, Probe, Watch};
use crate::trace::Refused;

/// A difference from the system as it is, which only the probe gets to see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Change {
    Set {
        variable: String,
        value: String,
    },
    Unset {
        variable: String,
    },
    /// The linker looks here first.
    Search {
        directory: String,
    },
    /// The linker finds a library through this link.
    Link {
        link: String,
        to: String,
    },
    /// The linker finds a copy of the file in this directory.
    Copy {
        file: String,
        directory: String,
    },
    /// The file names this library, or is gone.
    IcdFile {
        file: String,
        library: Option<String>,
    },
    LayerOff {
        file: String,
    },
    Raise {
        limit: Limit,
    },
}

/// How far a driver gets.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    #[default]
    Nothing,
    /// The loader has its name.
    Registered,
    Loaded,
    Platform,
    Device,
    /// It lists a device, and no kernel was asked for.
    SoundDevice,
    Kernel,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Experiment {
    /// These were made on top of those of the earlier experiments that helped.
    pub changes: Vec<Change>,
    /// No finding proposed it: it was found by trying.
    pub is_discovery: bool,
    /// The keys of the drivers that got further. None if it did not help.
    pub helped: Vec<String>,
    /// With the changes, a device that worked failed, or every program would hang.
    pub did_harm: bool,
    pub reach: Reach,
    pub device: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Watched {
    /// Its key. Nothing if no single driver was to blame.
    pub driver: Option<String>,
    #[serde(flatten)]
    pub watch: Watch,
    /// The refusal that is blamed, where no check of files or nodes can judge it.
    pub blamed: Option<Refused>,
    /// Nothing unless the driver was killed.
    pub memory: Option<Memory>,
}

/// The memory cgroup.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Memory {
    pub limit: Option<u64>,
    /// The kernel killed one of its processes for want of memory, during the watched run.
    pub has_killed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Investigation {
    pub watched: Vec<Watched>,
    pub experiments: Vec<Experiment>,
    /// The probe with all the changes that helped.
    pub behind: Option<Probe>,
    pub limits: Vec<Lowered>,
    /// How many trials were made, those of a search included.
    pub trials: usize,
    pub ran_out_of_trials: bool,
    /// Files that kept an experiment from being made, since a less trusted user can change them.
    pub untrusted: Vec<String>,
}

fn made_them(changes: &[Change], experiment: &Experiment) -> bool {
    changes
        .iter()
        .all(|change| experiment.changes.contains(change))
}

impl Investigation {
    pub fn helpful(&self) -> impl Iterator<Item = &Experiment> {
        self.experiments
            .iter()
            .filter(|experiment| !experiment.helped.is_empty())
    }

    /// The variables whose change helped.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.helpful()
            .flat_map(|experiment| &experiment.changes)
            .filter_map(|change| match change {
                Change::Set { variable, .. } | Change::Unset { variable } => {
                    Some(variable.as_str())
                }
                _ => None,
            })
    }

    pub fn has_helped(&self, driver: &str) -> bool {
        self.helpful()
            .any(|experiment| experiment.helped.iter().any(|key| key == driver))
    }

    /// The last watch of a driver.
    pub fn watch_of(&self, driver: Option<&str>) -> Option<&Watched> {
        self.watched
            .iter()
            .rfind(|watched| watched.driver.as_deref() == driver)
    }

    /// The experiment that made all of these changes, one that helped before any other.
    pub fn of(&self, changes: &[Change]) -> Option<&Experiment> {
        self.helpful()
            .find(|experiment| made_them(changes, experiment))
            .or(self
                .experiments
                .iter()
                .find(|experiment| made_them(changes, experiment)))
    }
}
