//! What the probe gave, or why it did not run. Its result overrules predictions, so this also says
//! whether the conditions were the same.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::probe::Probe;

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
