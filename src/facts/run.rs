//! What the user's own command did under `run`. The setting that it had is in the other facts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::calls::Calls;
use crate::rules::{Folded, Rules};
use crate::target::Privilege;
use crate::target::user::Credentials;
use crate::trace::Refused;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Exit {
    Exited { status: i32 },
    Killed { signal: String },
}

/// Why a process went on unwatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Release {
    /// Under a tracer it would not get its rights.
    Privileged { privilege: Privilege },
    /// A leak sanitizer or a crash handler had to trace it. They do so at its end.
    LeakCheck,
    /// Another process of the command had to trace it.
    Debugger,
    /// It is of another architecture, or its memory is closed.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Released {
    pub program: String,
    pub reason: Release,
}

/// Lines with a known message, as reports of 0.2.0 hold them. Only the lines are used.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MatchedLines {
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
    /// By `--stop-after`, or by a signal that asked cldoctor to end.
    pub was_stopped: bool,
    /// Its background jobs were ended.
    pub ended_daemons: bool,
    /// Its background jobs still ran when watching ended.
    pub left_jobs: bool,
    /// A process used or sought OpenCL, or may have.
    pub is_about_opencl: bool,
    /// The ids of the known programs in it that could have used OpenCL, and never asked for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub idle_programs: Vec<String>,
    /// Why its setting could not be seen.
    pub unwatched: Option<String>,
    /// In reports of 0.2.0: a set-uid program that gained nothing, because it was watched.
    pub set_uid_program: Option<String>,
    /// The last programs that went on unwatched.
    pub released: Vec<Released>,
    /// Who started the command.
    pub launcher: Option<Credentials>,
    /// The variables that the command itself has set.
    pub set_inside: Vec<String>,
    /// In reports of 0.2.0, in place of `matched`.
    pub complaints: Vec<MatchedLines>,
    /// Its lines that hold a failed call or a rule's message. They are judged when the facts are
    /// read.
    pub matched: Vec<String>,
    /// Its other lines about OpenCL, and its last lines if it failed. They are for rules that are
    /// written later.
    pub lines: Vec<String>,
    /// The nodes and OpenCL files that it was refused, oldest first.
    pub refused: Vec<Refused>,
    /// Its loader looked for `.icd` files, and read none.
    pub found_no_driver: bool,
    /// Nothing for a container that has stopped, and in reports of 0.2.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<Calls>,
    /// The directory for caches, if the program itself could not make a directory there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
    /// What the GPU's kernel driver logged meanwhile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kernel_log: Vec<String>,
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

    /// Whether every OpenCL call of the command was seen.
    pub fn saw_all_calls(&self) -> bool {
        let mut released = self.released.iter();
        let is_followed = self.unwatched.is_none()
            && !self.left_jobs
            && released.all(|released| released.reason == Release::LeakCheck);
        let calls = self.calls.as_ref();
        is_followed
            && calls.is_some_and(|calls| calls.missed.is_none() && !calls.may_launch_unseen())
    }

    /// Whether it has launched a kernel. Nothing if that is not known.
    pub fn launched(&self) -> Option<bool> {
        let has_launched = self.calls.as_ref()?.has_launched();
        Some(has_launched).filter(|_| has_launched || self.saw_all_calls())
    }

    /// A line that only names OpenCL has lost its neighbours. So it counts only if a rule knows it.
    pub fn lines_to_judge(&self, rules: &Rules) -> Vec<&str> {
        let mut lines: Vec<&str> = self.matched.iter().map(String::as_str).collect();
        lines.extend(
            self.complaints
                .iter()
                .flat_map(|complaint| &complaint.lines)
                .map(String::as_str),
        );
        for line in &self.lines {
            let folded = Folded::new(line);
            if rules.patterns().any(|pattern| pattern.is_in(&folded)) {
                lines.push(line);
            }
        }
        lines
    }

    /// "python3 exited with status 1".
    pub fn ending(&self) -> String {
        let how = match &self.exit {
            Some(Exit::Exited { status }) => format!("exited with status {status}"),
            Some(Exit::Killed { signal }) => format!("was ended by {signal}"),
            None => "could not be ended".to_owned(),
        };
        format!(
            "{} {how}{}",
            self.command,
            if self.was_stopped {
                ", after it was told to stop"
            } else {
                ""
            }
        )
    }
}
