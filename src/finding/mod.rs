//! What a diagnosis says. Every output format is rendered from these values.
//!
//! Text is made printable as it enters a finding, so a line break in one is always cldoctor's own.

mod action;
mod fix;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::action::{Action, Occupant};
pub use self::fix::{Fix, Place, Step};
pub use crate::packages::commands::Install;
pub use crate::rules::Manager;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    Certain,
    Likely,
}

/// In the order in which one fault leads to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StageName {
    Hardware,
    Loader,
    Driver,
    Device,
    Kernel,
    Compiler,
    Headers,
    Library,
    PkgConfig,
}

impl StageName {
    pub fn label(self) -> &'static str {
        match self {
            Self::Hardware => "Hardware",
            Self::Loader => "Loader",
            Self::Driver => "Driver",
            Self::Device => "Device",
            Self::Kernel => "Kernel",
            Self::Compiler => "Compiler",
            Self::Headers => "Headers",
            Self::Library => "Library",
            Self::PkgConfig => "pkg-config",
        }
    }
}

/// One kind of finding. Its id is part of the interface, and never changes.
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub id: &'static str,
    pub stage: StageName,
    /// One line, for the list of findings.
    pub title: &'static str,
    /// What it means, how it comes about and what cures it.
    pub explanation: &'static str,
}

impl Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Evidence {
    pub source: String,
    pub text: String,
    /// Lines to be shown as they are, under their source, and never wrapped.
    #[serde(skip)]
    pub verbatim: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Finding {
    #[serde(rename = "id")]
    #[schemars(with = "String")]
    pub kind: &'static Kind,
    pub severity: Severity,
    pub subject: String,
    pub summary: String,
    pub confidence: Confidence,
    #[schemars(with = "Option<String>")]
    pub caused_by: Option<&'static Kind>,
    /// What programs print because of it.
    pub symptom: Option<String>,
    pub evidence: Vec<Evidence>,
    /// Alternatives, best first.
    pub fixes: Vec<Fix>,
}

fn printable_lines<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) -> String {
    lines.into_iter().map(|line| text::printable(line.as_ref())).collect::<Vec<_>>().join("\n")
}

impl Kind {
    /// An error, certain, until it is told otherwise.
    pub fn finding(&'static self, subject: &str, summary: impl AsRef<str>) -> Finding {
        Finding {
            kind: self,
            severity: Severity::Error,
            subject: text::printable(subject),
            summary: text::printable(summary.as_ref()),
            confidence: Confidence::Certain,
            caused_by: None,
            symptom: None,
            evidence: Vec::new(),
            fixes: Vec::new(),
        }
    }
}

impl Finding {
    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn likely(self) -> Self {
        Self { confidence: Confidence::Likely, ..self }
    }

    pub fn likely_if(self, condition: bool) -> Self {
        if condition { self.likely() } else { self }
    }

    pub fn symptom(self, symptom: impl AsRef<str>) -> Self {
        Self { symptom: Some(text::printable(symptom.as_ref())), ..self }
    }

    /// A statement, and where it was read. Nothing is added for an empty one.
    pub fn evidence(mut self, source: &str, statement: impl AsRef<str>) -> Self {
        let (source, text) = (text::printable(source), text::printable(statement.as_ref()));
        self.evidence.extend((!text.is_empty()).then_some(Evidence { source, text, verbatim: false }));
        self
    }

    /// Lines as they were read or drawn. Nothing is added for no lines.
    pub fn quote<L: AsRef<str>>(mut self, source: &str, lines: impl IntoIterator<Item = L>) -> Self {
        let text = printable_lines(lines);
        if !text.is_empty() {
            self.evidence.push(Evidence { source: text::printable(source), text, verbatim: true });
        }
        self
    }

    pub fn fix(self, fix: Fix) -> Self {
        self.fixes([fix])
    }

    pub fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Working,
    Degraded,
    Broken,
    Unverified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    NotChecked,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Stage {
    pub name: StageName,
    pub status: Status,
    /// One line an item.
    pub detail: String,
}

impl Stage {
    pub fn new<L: AsRef<str>>(name: StageName, status: Status, lines: impl IntoIterator<Item = L>) -> Self {
        Self { name, status, detail: printable_lines(lines) }
    }
}

/// What was examined, which decides how the verdict is worded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    System,
    Development,
    Log,
}

pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    pub schema_version: u32,
    /// The examined system, in one line.
    pub system: String,
    pub verdict: Verdict,
    pub stages: Vec<Stage>,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub topic: Topic,
    /// Says where a step on the target is taken.
    #[serde(skip)]
    pub on_target: &'static str,
}

impl Diagnosis {
    /// Orders the findings by severity, causes first, and otherwise keeps their order.
    pub fn new(
        topic: Topic,
        system: &str,
        stages: Vec<Stage>,
        mut findings: Vec<Finding>,
        a_device_works: bool,
    ) -> Self {
        findings.sort_by_key(|finding| (finding.severity, finding.caused_by.is_some()));
        let verdict = match (findings.iter().any(|finding| finding.severity == Severity::Error), a_device_works) {
            (false, true) => Verdict::Working,
            (true, true) => Verdict::Degraded,
            (true, false) => Verdict::Broken,
            (false, false) => Verdict::Unverified,
        };
        Self {
            schema_version: SCHEMA_VERSION,
            system: text::printable(system),
            verdict,
            stages,
            findings,
            topic,
            on_target: "as root",
        }
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }

    /// Whether the exit status is 1.
    pub fn fails(&self, strict: bool) -> bool {
        self.count(Severity::Error) > 0 || strict && self.count(Severity::Warning) > 0
    }
}
