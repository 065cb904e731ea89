//! A fault with its severity. Its fixes can still change while it is `Graded`. As a `Finding` it
//! can only be read.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};

use super::{
    Confidence, Evidence, Fault, Fix, Kind, ServicePlace, Severity, Source, Subject, Symptom, Work,
};

#[derive(Clone, Debug)]
pub struct Graded {
    pub fault: Fault,
    pub severity: Severity,
    /// What it would be without `--ignore`.
    pub unignored: Severity,
    /// It is the reason why only the CPU is used.
    pub keeps_gpu_away: bool,
}

impl Deref for Graded {
    type Target = Fault;

    fn deref(&self) -> &Fault {
        &self.fault
    }
}

impl DerefMut for Graded {
    fn deref_mut(&mut self) -> &mut Fault {
        &mut self.fault
    }
}

impl Graded {
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn is_ignored(&self) -> bool {
        self.severity != self.unignored
    }

    /// It keeps a run with no error from being good news.
    pub fn is_flaw(&self) -> bool {
        self.unignored == Severity::Warning || self.keeps_gpu_away
    }

    pub fn caused_by(&self) -> Option<&'static Kind> {
        self.cause.as_ref().map(|cause| cause.kind)
    }
}

/// Only `gate::decide` makes one.
#[derive(Clone, Debug)]
pub struct Finding(pub(super) Graded);

impl Deref for Finding {
    type Target = Graded;

    fn deref(&self) -> &Graded {
        &self.0
    }
}

impl Finding {
    /// Without those that are shown with another finding.
    pub fn own_fixes(&self) -> impl Iterator<Item = &Fix> {
        self.fixes.iter().filter(|fix| !fix.is_shown_elsewhere)
    }

    /// The one that the script takes.
    pub fn automatic_fix(&self) -> Option<&Fix> {
        self.own_fixes().find(|fix| fix.is_automatic())
    }

    /// A copy for other readers, with `evidence` in place of its own, and `mask` applied to all its
    /// text. A fix that changes can no longer be run as it is.
    pub fn masked(&self, evidence: Vec<Evidence>, mask: &mut dyn FnMut(&str) -> String) -> Self {
        let mut copy = self.0.clone();
        copy.evidence = evidence;
        let (Subject::File(subject)
        | Subject::Node(subject)
        | Subject::Variable(subject)
        | Subject::Name(subject)) = &mut copy.subject;
        *subject = mask(subject);
        copy.summary = mask(&self.summary);
        for evidence in &mut copy.evidence {
            evidence.text = mask(&evidence.text);
            if let Source::Place(place) = &mut evidence.source {
                *place = mask(place);
            }
        }
        for fix in &mut copy.fixes {
            fix.description = mask(&fix.description);
            for step in &mut fix.steps {
                let masked = mask(&step.work.to_string());
                if masked != step.work.to_string() {
                    step.work = Work::Config(masked.lines().map(str::to_owned).collect());
                    fix.automatic = false;
                }
            }
        }
        Self(copy)
    }
}

/// A finding as JSON has it.
#[derive(Serialize, JsonSchema)]
struct Json<'f> {
    #[schemars(with = "String")]
    id: &'static Kind,
    severity: Severity,
    #[schemars(with = "String")]
    subject: &'f Subject,
    summary: &'f str,
    confidence: Confidence,
    #[schemars(with = "Option<String>")]
    caused_by: Option<&'static Kind>,
    #[schemars(with = "Option<String>")]
    symptom: Option<&'f Symptom>,
    evidence: &'f [Evidence],
    fixes: &'f [Fix],
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<&'f ServicePlace>,
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = Json {
            id: self.kind,
            severity: self.severity,
            subject: &self.subject,
            summary: &self.summary,
            confidence: self.confidence,
            caused_by: self.caused_by(),
            symptom: self.symptom.as_ref(),
            evidence: &self.evidence,
            fixes: &self.fixes,
            service: self.service.as_ref(),
        };
        json.serialize(serializer)
    }
}

impl JsonSchema for Finding {
    fn schema_name() -> Cow<'static, str> {
        "Finding".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Json::json_schema(generator)
    }
}
