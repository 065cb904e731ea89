//! `cldoctor log`, from pastes of each kind and in each form.

#[path = "log/cases.rs"]
mod cases;
#[path = "log/field.rs"]
mod field;
#[path = "log/forms.rs"]
mod forms;
#[path = "log/kinds.rs"]
mod kinds;

use std::sync::LazyLock;

use cldoctor::finding::{Diagnosis, Finding};
use cldoctor::rules::Rules;

static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::built_in().unwrap());
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/logs");

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{FIXTURES}/{name}.log")).unwrap()
}

fn diagnose(paste: impl AsRef<[u8]>) -> Diagnosis {
    cldoctor::diagnose::paste::diagnose(
        cldoctor::log::read(&mut paste.as_ref(), &RULES).unwrap(),
        &[],
    )
}

/// "error missing-dependency", and " < cause" where it has one.
fn outline(diagnosis: &Diagnosis) -> Vec<String> {
    let line = |finding: &Finding| {
        let cause = finding
            .caused_by()
            .map_or(String::new(), |cause| format!(" < {}", cause.id));
        format!("{} {}{cause}", finding.severity.name(), finding.kind.id)
    };
    diagnosis.findings.iter().map(line).collect()
}

/// The words and commands of every fix.
fn advice(diagnosis: &Diagnosis) -> String {
    let fixes = diagnosis.findings.iter().flat_map(|finding| &finding.fixes);
    let lines = fixes.flat_map(|fix| {
        [fix.description.clone()]
            .into_iter()
            .chain(fix.steps.iter().map(|step| step.work.to_string()))
    });
    lines.collect::<Vec<_>>().join("\n")
}
