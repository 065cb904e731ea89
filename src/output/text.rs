//! How the checklist and a finding are written for a terminal. `screen` chooses what of them is
//! shown.

use colored::Color;

use super::entry::Entry;
use super::terminal::shell_words;
use super::{Style, place_label};
use crate::finding::{
    Confidence, Diagnosis, Evidence, Finding, Fix, Form, Mark, Severity, Stage, Step, Work,
};

const INDENT: &str = "    ";

fn mark(mark: Mark, style: &Style) -> String {
    let (glyph, word, colour) = match mark {
        Mark::Good => ("  ✓", "  ok", Some(Color::Green)),
        Mark::Caution => ("  !", "   !", Some(Color::Yellow)),
        Mark::Bad => ("  ✗", "FAIL", Some(Color::Red)),
        Mark::Unknown => ("  ?", "   ?", None),
    };
    style.paint(if style.ascii { word } else { glyph }, colour)
}

pub fn checklist(stages: &[Stage], style: &Style) -> String {
    let width = stages
        .iter()
        .map(|stage| stage.name.label().len())
        .max()
        .unwrap_or(0);
    let indent = " ".repeat(width + if style.ascii { 7 } else { 6 });
    let mut out = String::new();
    for stage in stages {
        let mut start = format!(
            "{} {:width$}  ",
            mark(stage.mark, style),
            stage.name.label()
        );
        for line in stage.detail.lines() {
            out += &style.prose(&start, &format!("{indent}  "), line);
            start.clone_from(&indent);
        }
    }
    out
}

fn step(style: &Style, step: &Step) -> String {
    match &step.work {
        Work::Words(words) => style.prose("    # ", "    # ", &crate::text::printable(words)),
        Work::Flags(flags) => style.command(INDENT, flags),
        work @ (Work::Config(_) | Work::Compose(_)) => style.verbatim(INDENT, &work.to_string()),
        work => style.command(INDENT, &shell_words(&work.to_string())),
    }
}

pub fn fix(
    diagnosis: &Diagnosis,
    finding: &Finding,
    style: &Style,
    heading: &str,
    fix: &Fix,
) -> String {
    let groups: Vec<_> = fix.steps.chunk_by(|a, b| a.place == b.place).collect();
    let heading = if fix.is_check {
        "Next:".to_owned()
    } else {
        match groups[..] {
            [only] => format!(
                "{heading}, {}:",
                place_label(diagnosis, finding, only[0].place)
            ),
            _ => format!("{heading}:"),
        }
    };
    let mut out = style.prose(
        &format!("  {} ", style.paint(&heading, Some(Color::Green))),
        "  ",
        &fix.description,
    );
    for group in &groups {
        if groups.len() > 1 {
            out += &format!(
                "{INDENT}# {}\n",
                place_label(diagnosis, finding, group[0].place)
            );
        }
        out.extend(group.iter().map(|part| step(style, part)));
    }
    out
}

pub fn evidence(style: &Style, Evidence { source, text, form }: &Evidence) -> String {
    match form {
        Form::Tree => style.verbatim(INDENT, &format!("{source}\n{text}")),
        Form::Quote => {
            style.verbatim(INDENT, &format!("{source}:")) + &style.verbatim("      ", text)
        }
        Form::Statement => style.prose(INDENT, "      ", &format!("{source}: {text}")),
    }
}

pub fn symptom(style: &Style, finding: &Entry) -> String {
    let line = |symptom| style.prose("  ", INDENT, &format!("Programs report this as: {symptom}"));
    finding.symptom.as_ref().map_or(String::new(), line)
}

pub fn finding(diagnosis: &Diagnosis, style: &Style, finding: &Entry) -> String {
    let (colour, heading) = match finding.severity {
        Severity::Error => (Color::Red, "Fix"),
        Severity::Warning => (Color::Yellow, "Fix"),
        Severity::Note => (Color::Cyan, "If needed"),
    };
    let label = style.paint(
        &format!("{}[{}]:", finding.severity.name(), finding.kind.id),
        Some(colour),
    );
    let hedge = if finding.confidence == Confidence::Likely {
        " (likely)"
    } else {
        ""
    };
    let mut out = style.prose(
        &format!("{label} "),
        "  ",
        &format!("{}{hedge}", finding.summary),
    );
    out.extend(finding.evidence.iter().map(|piece| evidence(style, piece)));
    out.extend(
        finding
            .caused_by()
            .map(|cause| format!("  Caused by: {cause}\n")),
    );
    out += &symptom(style, finding);
    let fixes = &finding.fixes;
    if !fixes.is_empty() && (!finding.evidence.is_empty() || finding.symptom.is_some()) {
        out.push('\n');
    }
    let headings = std::iter::once(heading).chain(std::iter::repeat("Or"));
    out + &headings
        .zip(fixes)
        .map(|(heading, choice)| fix(diagnosis, finding, style, heading, choice))
        .collect::<String>()
}
