//! What the user's own command did under `run`. The setting that it had is in the other facts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::examined::user::Credentials;
use crate::trace::Refused;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Exit {
    Exited { status: i32 },
    Killed { signal: String },
}

/// A finding that `log` makes of the program's output. No other line of the output is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Complaint {
    pub id: String,
    pub subject: String,
    pub summary: String,
    pub lines: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Run {
    /// Without its directory and arguments, which may be private.
    pub command: String,
    /// Nothing if it could not be ended.
    pub exit: Option<Exit>,
    /// By `--stop-after` or a signal to cldoctor.
    pub was_stopped: bool,
    pub ended_daemons: bool,
    /// A process used or sought OpenCL, or may have.
    pub is_about_opencl: bool,
    /// Why its setting could not be learnt.
    pub unwatched: Option<String>,
    pub set_uid_program: Option<String>,
    /// Who started the command.
    pub launcher: Option<Credentials>,
    /// The variables that the command itself has set.
    pub set_inside: Vec<String>,
    pub complaints: Vec<Complaint>,
    /// The nodes and OpenCL files that it was refused, oldest first.
    pub refused: Vec<Refused>,
    /// Its loader looked for `.icd` files, and read none.
    pub found_no_driver: bool,
}

impl Exit {
    pub fn is_failure(&self) -> bool {
        *self != Self::Exited { status: 0 }
    }
}

impl Run {
    pub fn has_failed(&self) -> bool {
        !self.was_stopped && self.exit.as_ref().is_some_and(Exit::is_failure)
    }

    /// "python3 exited with status 1".
    pub fn ending(&self) -> String {
        let how = match &self.exit {
            Some(Exit::Exited { status }) => format!("exited with status {status}"),
            Some(Exit::Killed { signal }) => format!("was ended by {signal}"),
            None => "could not be ended".to_owned(),
        };
        format!("{} {how}{}", self.command, if self.was_stopped { ", after it was told to stop" } else { "" })
    }
}
