//! What a diagnosis says, as typed values. Every output format is rendered from them, and no code
//! reads their prose.
//!
//! Text is made printable as it enters or leaves a finding, so a line break in one is always
//! cldoctor's own.

mod action;
pub mod compose;
mod diagnosis;
mod fault;
mod fix;
pub mod gate;
mod graded;
pub mod survey;
mod terms;
mod touch;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::action::{Action, Occupant};
pub use self::diagnosis::{
    Demands, DeviceLaunches, Diagnosis, Mark, ProgramEnd, SCHEMA_VERSION, Stage, StageName, Status,
    Topic, Verdict,
};
pub use self::fault::{
    Basis, Confirmation, Demand, Disproof, DriverId, Fault, FaultId, Party, RuleLinks, Scope,
};
pub use self::fix::{Fix, Place, Step, Work};
pub use self::graded::{Finding, Graded};
pub use self::terms::{Source, Subject, Symptom};
pub use self::touch::{Effect, Touch};

use crate::text;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    /// The milder of the two.
    pub fn at_most(self, limit: Self) -> Self {
        self.max(limit)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    Certain,
    Likely,
}

/// How something that was skipped could change the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// It may hide a fault, unless a kernel has run.
    Unread,
    /// It may have a fault of its own.
    MayHideFault,
    /// The faults that were found may be false too.
    MayMislead,
    /// There is no answer without it.
    LeavesNothing,
}

/// One kind of finding. Its id is part of the interface, and never changes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub id: &'static str,
    pub stage: StageName,
    /// One line, for the list of findings.
    pub title: &'static str,
    /// What it means, and how it comes about.
    pub explanation: &'static str,
    /// The summary of such a finding.
    pub example: &'static str,
    /// One line of words. Any further lines are commands.
    pub usual_fix: &'static str,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(self.id)
    }
}

/// In JSON, each of these is the text that a reader sees.
macro_rules! serialise_as_text {
    ($($name:ty),*) => {$(
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}
serialise_as_text!(Kind, Subject, Symptom, Work);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Statement,
    /// Lines to be shown as they are, never wrapped.
    Quote,
    /// Drawn lines that hang from their source.
    Tree,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Evidence {
    #[schemars(with = "String")]
    pub source: Source,
    pub text: String,
    #[serde(skip)]
    pub form: Form,
}

/// The Compose service of a finding, and the line that is nearest to its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct ServicePlace {
    pub name: String,
    pub file: String,
    pub line: usize,
}

fn printable_lines<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) -> String {
    lines
        .into_iter()
        .map(|line| text::printable(line.as_ref()))
        .collect::<Vec<_>>()
        .join("\n")
}
