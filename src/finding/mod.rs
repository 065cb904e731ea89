//! What a diagnosis says, as typed values. Every output format is rendered from them, and no code reads their prose.
//!
//! Text is made printable as it enters or leaves a finding, so a line break in one is always cldoctor's own.

mod action;
pub mod compose;
mod diagnosis;
mod fix;
pub mod gate;
mod launch;
mod terms;
mod touch;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::action::{Action, Occupant};
pub use self::diagnosis::{
    Demands, Diagnosis, Mark, ProgramEnd, SCHEMA_VERSION, Stage, StageName, Status, Topic, Verdict,
};
pub use self::fix::{Fix, Place, Step, Work};
pub use self::terms::{Source, Subject, Symptom};
pub use self::touch::{Effect, Touch};
use crate::rules::Stack;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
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

/// What is wrong, and with what. Two findings with the same key are the same fault, however they are worded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    pub kind: &'static Kind,
    /// The id of the vendor's stack, where the fault is tied to one.
    pub stack: Option<String>,
    /// What is at fault: the subject, unless the constructor knows better, as for a library that a driver lacks.
    pub culprits: Vec<Subject>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Finding {
    #[serde(rename = "id")]
    #[schemars(with = "String")]
    pub kind: &'static Kind,
    pub severity: Severity,
    #[schemars(with = "String")]
    pub subject: Subject,
    pub summary: String,
    pub confidence: Confidence,
    #[schemars(with = "Option<String>")]
    pub caused_by: Option<&'static Kind>,
    /// What programs print because of it.
    #[schemars(with = "Option<String>")]
    pub symptom: Option<Symptom>,
    pub evidence: Vec<Evidence>,
    /// Alternatives, best first.
    pub fixes: Vec<Fix>,
    /// Under `--compose`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServicePlace>,
    #[serde(skip)]
    pub cause: Cause,
    /// The key of the driver that it blocks.
    #[serde(skip)]
    pub blocks: Option<String>,
    /// The probe failed, and this does not say for certain why.
    #[serde(skip)]
    pub is_open: bool,
    /// It happened to root, so no lack of permission explains it.
    #[serde(skip)]
    pub is_of_root: bool,
    /// It gives the reason for a "not checked" or "not run" of the checklist.
    #[serde(skip)]
    pub is_in_checklist: bool,
    /// For something that was skipped: how it could change the answer.
    #[serde(skip)]
    pub gap: Option<Gap>,
    /// It is the reason why only the CPU is used.
    #[serde(skip)]
    pub keeps_gpu_away: bool,
}

fn printable_lines<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) -> String {
    lines.into_iter().map(|line| text::printable(line.as_ref())).collect::<Vec<_>>().join("\n")
}

/// Each of these starts a finding: an error, and certain, until it is told otherwise.
impl Kind {
    pub fn about(&'static self, subject: Subject, summary: impl AsRef<str>) -> Finding {
        Finding {
            kind: self,
            severity: Severity::Error,
            cause: Cause { kind: self, stack: None, culprits: vec![subject.clone()] },
            subject,
            summary: text::printable(summary.as_ref()),
            confidence: Confidence::Certain,
            caused_by: None,
            symptom: None,
            evidence: Vec::new(),
            fixes: Vec::new(),
            service: None,
            blocks: None,
            is_open: false,
            is_of_root: false,
            is_in_checklist: false,
            gap: None,
            keeps_gpu_away: false,
        }
    }

    pub fn about_file(&'static self, file: &str, summary: impl AsRef<str>) -> Finding {
        self.about(Subject::File(file.to_owned()), summary)
    }

    pub fn about_name(&'static self, name: &str, summary: impl AsRef<str>) -> Finding {
        self.about(Subject::Name(name.to_owned()), summary)
    }
}

impl Finding {
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// It keeps a run with no error from being good news.
    pub fn is_flaw(&self) -> bool {
        self.severity == Severity::Warning || self.keeps_gpu_away
    }

    /// Without those that are shown with its cause.
    pub fn own_fixes(&self) -> Vec<&Fix> {
        self.fixes.iter().filter(|fix| !fix.is_borrowed).collect()
    }

    /// The one that the script takes.
    pub fn automatic_fix(&self) -> Option<&Fix> {
        self.own_fixes().into_iter().find(|fix| fix.is_automatic())
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn likely(self) -> Self {
        Self { confidence: Confidence::Likely, ..self }
    }

    pub fn likely_if(self, condition: bool) -> Self {
        if condition { self.likely() } else { self }
    }

    pub fn doubted(self) -> Self {
        let fixes = self.fixes.into_iter().map(Fix::for_a_person).collect();
        Self { fixes, ..self }.likely_if(self.severity != Severity::Note)
    }

    pub fn symptom(self, symptom: Symptom) -> Self {
        Self { symptom: Some(symptom), ..self }
    }

    pub fn of_stack(mut self, stack: &Stack) -> Self {
        self.cause.stack = Some(stack.id.to_string());
        self
    }

    pub fn culprits(mut self, culprits: impl IntoIterator<Item = Subject>) -> Self {
        self.cause.culprits = culprits.into_iter().collect();
        self
    }

    /// Nothing is added for no text.
    pub fn showing<L: AsRef<str>>(mut self, form: Form, source: Source, lines: impl IntoIterator<Item = L>) -> Self {
        let text = printable_lines(lines);
        if !text.is_empty() {
            self.evidence.push(Evidence { source, text, form });
        }
        self
    }

    /// A statement, and where it was read.
    pub fn evidence(self, source: Source, statement: impl AsRef<str>) -> Self {
        self.showing(Form::Statement, source, [statement])
    }

    /// One piece of evidence for each statement, if there is any.
    pub fn statements<S: AsRef<str>>(self, source: Source, statements: impl IntoIterator<Item = S>) -> Self {
        statements.into_iter().fold(self, |finding, statement| finding.evidence(source.clone(), statement))
    }

    pub fn quote<L: AsRef<str>>(self, source: Source, lines: impl IntoIterator<Item = L>) -> Self {
        self.showing(Form::Quote, source, lines)
    }

    pub fn fix(self, fix: Fix) -> Self {
        self.fixes([fix])
    }

    /// Changes all its text. A fix that changes can no longer be run as it is.
    pub fn rewrite(&mut self, change: &mut dyn FnMut(&str) -> String) {
        let (Subject::File(subject) | Subject::Node(subject) | Subject::Variable(subject) | Subject::Name(subject)) =
            &mut self.subject;
        (*subject, self.summary) = (change(subject), change(&self.summary));
        for evidence in &mut self.evidence {
            evidence.text = change(&evidence.text);
            if let Source::Place(place) = &mut evidence.source {
                *place = change(place);
            }
        }
        for fix in &mut self.fixes {
            fix.description = change(&fix.description);
            for step in &mut fix.steps {
                let changed = change(&step.work.to_string());
                if changed != step.work.to_string() {
                    (step.work, fix.automatic) = (Work::Config(changed.lines().map(str::to_owned).collect()), false);
                }
            }
        }
    }

    /// A fix that can only be described.
    pub fn advice(self, description: impl AsRef<str>) -> Self {
        self.fix(Fix::advice(description))
    }

    pub fn fixes(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.fixes.extend(fixes);
        self
    }
}
