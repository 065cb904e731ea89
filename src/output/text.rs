//! The report for a terminal.

use colored::Color;

use super::{Style, conclusion, place_label};
use crate::VERSION;
use crate::finding::{Confidence, Diagnosis, Finding, Fix, Severity, Status, Topic};

/// More are shown with `-v`.
const USUAL_ALTERNATIVES: usize = 4;

fn stages(diagnosis: &Diagnosis, style: &Style) -> String {
    let width = diagnosis.stages.iter().map(|stage| stage.name.label().len()).max().unwrap_or(0);
    let mut out = String::new();
    for stage in &diagnosis.stages {
        let mark = match stage.status {
            Status::Passed => style.paint(if style.ascii { "+" } else { "✓" }, Some(Color::Green)),
            Status::Failed => style.paint(if style.ascii { "x" } else { "✗" }, Some(Color::Red)),
            Status::NotChecked => "-".to_owned(),
        };
        let indent = " ".repeat(width + 6);
        let mut start = format!("  {mark} {:width$}  ", stage.name.label());
        for line in stage.detail.lines() {
            out += &style.prose(&start, &format!("{indent}  "), line);
            start.clone_from(&indent);
        }
    }
    out
}

fn fix(diagnosis: &Diagnosis, finding: &Finding, style: &Style, heading: &str, fix: &Fix) -> String {
    let groups: Vec<_> = fix.steps.chunk_by(|a, b| a.place == b.place).collect();
    let heading = match groups[..] {
        [only] => format!("{heading}, {}:", place_label(diagnosis, finding, only[0].place)),
        _ => format!("{heading}:"),
    };
    let mut out = style.prose(&format!("  {} ", style.paint(&heading, Some(Color::Green))), "  ", &fix.description);
    for group in &groups {
        if groups.len() > 1 {
            out += &format!("    # {}\n", place_label(diagnosis, finding, group[0].place));
        }
        for step in *group {
            out += &match step.text.strip_prefix("# ").filter(|words| !words.contains('\n')) {
                Some(words) => style.prose("    # ", "    # ", words),
                None => style.verbatim("    ", &step.text),
            };
        }
    }
    out
}

fn finding(diagnosis: &Diagnosis, style: &Style, finding: &Finding) -> String {
    let colour = match finding.severity {
        Severity::Error => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Note => Color::Cyan,
    };
    let label = style.paint(&format!("{}[{}]:", finding.severity.name(), finding.kind.id), Some(colour));
    let hedge = if finding.confidence == Confidence::Likely { " (likely)" } else { "" };
    let mut out = style.prose(&format!("{label} "), "  ", &format!("{}{hedge}", finding.summary));
    // A healthy system has notes too, and must fit one screen.
    let is_brief = finding.severity == Severity::Note && !style.verbose && diagnosis.topic == Topic::System;
    for evidence in finding.evidence.iter().filter(|_| !is_brief) {
        out += &match evidence.verbatim {
            // A tree hangs from its source; a quotation stands apart from it.
            true if evidence.text.starts_with("└─") => {
                style.verbatim("    ", &format!("{}\n{}", evidence.source, evidence.text))
            }
            true => {
                style.verbatim("    ", &format!("{}:", evidence.source)) + &style.verbatim("      ", &evidence.text)
            }
            false => style.prose("    ", "      ", &format!("{}: {}", evidence.source, evidence.text)),
        };
    }
    out.extend(finding.caused_by.map(|cause| format!("  Caused by: {}\n", cause.id)));
    out.extend(
        finding
            .symptom
            .iter()
            .filter(|_| !is_brief)
            .map(|symptom| style.prose("  ", "    ", &format!("Programs report this as: {symptom}"))),
    );
    let shown = match () {
        () if style.verbose => usize::MAX,
        () if is_brief => {
            usize::from(finding.fixes.first().is_some_and(|best| best.steps.iter().any(|step| step.action.is_none())))
        }
        () => USUAL_ALTERNATIVES,
    };
    for (index, alternative) in finding.fixes.iter().take(shown).enumerate() {
        out.extend((index == 0 && !is_brief).then_some('\n'));
        out += &fix(
            diagnosis,
            finding,
            style,
            if index > 0 {
                "Or"
            } else if finding.severity == Severity::Note {
                "If needed"
            } else {
                "Fix"
            },
            alternative,
        );
    }
    out
}

pub fn render(diagnosis: &Diagnosis, style: &Style) -> String {
    let mut blocks =
        vec![style.prose("", "  ", &format!("cldoctor {VERSION} on {}", diagnosis.system)), stages(diagnosis, style)];
    blocks.extend(diagnosis.findings.iter().map(|found| finding(diagnosis, style, found)));
    let has_script = diagnosis
        .findings
        .iter()
        .filter(|found| found.severity != Severity::Note)
        .flat_map(|found| &found.fixes)
        .any(|fix| fix.automatic);
    let next = if has_script && diagnosis.topic == Topic::System {
        " `cldoctor fix` prints the commands as a script."
    } else {
        ""
    };
    blocks.push(style.prose("", "", &format!("{}{next}", conclusion(diagnosis))));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}
