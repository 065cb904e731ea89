//! The diagnosis for a terminal. A healthy system has to fit one screen, so notes are brief without `-v`.

use colored::Color;

use super::{Style, conclusion, fallback, place_label};
use crate::VERSION;
use crate::finding::{Confidence, Diagnosis, Evidence, Finding, Fix, Form, Severity, Status, Topic, Work};

/// More are shown with `-v`.
const USUAL_ALTERNATIVES: usize = 3;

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
            out += &match &step.work {
                Work::Words(words) => style.prose("    # ", "    # ", &crate::text::printable(words)),
                work => style.verbatim("    ", &work.to_string()),
            };
        }
    }
    out
}

pub fn finding(diagnosis: &Diagnosis, style: &Style, finding: &Finding) -> String {
    let colour = match finding.severity {
        Severity::Error => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Note => Color::Cyan,
    };
    let label = style.paint(&format!("{}[{}]:", finding.severity.name(), finding.kind.id), Some(colour));
    let hedge = if finding.confidence == Confidence::Likely { " (likely)" } else { "" };
    let mut out = style.prose(&format!("{label} "), "  ", &format!("{}{hedge}", finding.summary));
    let is_brief = finding.severity == Severity::Note && !style.verbose && diagnosis.topic == Topic::System;
    if is_brief {
        let by_hand = finding.fixes.first().filter(|best| best.steps.iter().any(|step| step.action().is_none()));
        return out + &by_hand.map_or(String::new(), |best| fix(diagnosis, finding, style, "If needed", best));
    }
    for Evidence { source, text, form } in &finding.evidence {
        out += &match form {
            Form::Tree => style.verbatim("    ", &format!("{source}\n{text}")),
            Form::Quote => style.verbatim("    ", &format!("{source}:")) + &style.verbatim("      ", text),
            Form::Statement => style.prose("    ", "      ", &format!("{source}: {text}")),
        };
    }
    out.extend(finding.caused_by.map(|cause| format!("  Caused by: {cause}\n")));
    if let Some(symptom) = &finding.symptom {
        out += &style.prose("  ", "    ", &format!("Programs report this as: {symptom}"));
    }
    let fixes = finding.own_fixes();
    let Some((best, others)) = fixes.split_first() else { return out };
    let heading = if finding.severity == Severity::Note { "If needed" } else { "Fix" };
    out += &format!("\n{}", fix(diagnosis, finding, style, heading, best));
    let others = others.iter().take(if style.verbose { usize::MAX } else { USUAL_ALTERNATIVES });
    out + &others.map(|other| fix(diagnosis, finding, style, "Or", other)).collect::<String>()
}

pub fn render(diagnosis: &Diagnosis, style: &Style) -> String {
    let mut blocks =
        vec![style.prose("", "  ", &format!("cldoctor {VERSION} on {}", diagnosis.system)), stages(diagnosis, style)];
    blocks.extend(diagnosis.findings.iter().map(|found| finding(diagnosis, style, found)));
    let has_script = diagnosis.faults().flat_map(|found| &found.fixes).any(Fix::is_automatic);
    let next = if has_script && diagnosis.topic == Topic::System {
        " `cldoctor fix` prints the commands as a script."
    } else {
        ""
    };
    blocks.push(style.prose("", "", &format!("{}{}{next}", conclusion(diagnosis), fallback(diagnosis))));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}
