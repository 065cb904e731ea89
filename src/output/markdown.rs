//! A short block for GitHub or a forum: the verdict and the fixes, then the details folded. Text from the examined
//! system goes into code spans, where it cannot be markup.

use super::{conclusion, fallback, place_label};
use crate::VERSION;
use crate::finding::{Confidence, Diagnosis, Evidence, Finding, Fix, Form, Severity, Stage, Status};

/// More backticks than any run in the text, so that the text cannot close them.
fn backticks(text: &str, at_least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).max().unwrap_or(0).max(at_least))
}

pub fn fenced(text: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}text\n{text}\n{fence}\n")
}

/// Any word that could be markup, a link or a mention goes into a code span.
fn inline(prose: &str) -> String {
    let word = |word: &str| {
        let core = word.trim_end_matches([',', '.', ':', ';']);
        let is_plain = core.chars().all(|c| c.is_alphanumeric() || "-()'\",".contains(c));
        if is_plain && !core.starts_with("--") && !core.starts_with("GH-") {
            return word.to_owned();
        }
        let (ticks, space) = (backticks(core, 1), if core.contains('`') { " " } else { "" });
        format!("{ticks}{space}{core}{space}{ticks}{}", &word[core.len()..])
    };
    // Commands in cldoctor's own prose are in backticks, which would show twice.
    let prose = if prose.matches('`').count() == 2 && prose.contains(" `") {
        prose.replace('`', "\"")
    } else {
        prose.to_owned()
    };
    prose.split_whitespace().map(word).collect::<Vec<_>>().join(" ")
}

fn headline(finding: &Finding) -> String {
    let hedge = if finding.confidence == Confidence::Likely { " (likely)" } else { "" };
    format!("**{}** `{}`: {}{hedge}\n", finding.severity.name(), finding.kind.id, inline(&finding.summary))
}

fn fix(diagnosis: &Diagnosis, finding: &Finding, heading: &str, fix: &Fix) -> Vec<String> {
    let mut lines = Vec::new();
    for group in fix.steps.chunk_by(|a, b| a.place == b.place) {
        lines.push(format!("# {}", place_label(diagnosis, finding, group[0].place)));
        lines.extend(group.iter().map(|step| step.work.to_string()));
    }
    [format!("{heading}: {}\n", inline(&fix.description))].into_iter().chain(block(&lines)).collect()
}

/// Nothing for no lines.
fn block(lines: &[String]) -> Option<String> {
    if lines.is_empty() { None } else { Some(fenced(&lines.join("\n"))) }
}

fn stage_line(stage: &Stage) -> String {
    let status = match stage.status {
        Status::Passed => "passed",
        Status::Failed => "failed",
        Status::NotChecked => "not checked",
    };
    let detail = if stage.detail == status { String::new() } else { stage.detail.replace('\n', "; ") };
    format!("{:10} {status:11} {detail}", stage.name.label()).trim_end().to_owned()
}

pub fn render(diagnosis: &Diagnosis) -> String {
    let system = inline(&diagnosis.system);
    let mut blocks = vec![format!("**{}** cldoctor {VERSION} on {system}\n", conclusion(diagnosis))];
    blocks.extend(diagnosis.cpu_fallback.iter().map(|_| inline(&fallback(diagnosis)) + "\n"));
    for finding in diagnosis.faults() {
        blocks.push(headline(finding));
        blocks.extend(finding.own_fixes().into_iter().take(1).flat_map(|best| fix(diagnosis, finding, "Fix", best)));
    }
    blocks.push("<details><summary>Details</summary>\n".to_owned());
    blocks.extend(block(&diagnosis.stages.iter().map(stage_line).collect::<Vec<_>>()));
    for finding in &diagnosis.findings {
        let is_note = finding.severity == Severity::Note;
        blocks.push(if is_note { headline(finding) } else { format!("About `{}`:\n", finding.kind.id) });
        let line =
            |it: &Evidence| format!("{}:{}{}", it.source, if it.form == Form::Statement { ' ' } else { '\n' }, it.text);
        blocks.extend(block(&finding.evidence.iter().map(line).collect::<Vec<_>>()));
        let (heading, skipped, shown) = if is_note { ("If needed", 0, 1) } else { ("Or", 1, usize::MAX) };
        blocks.extend(
            finding
                .own_fixes()
                .into_iter()
                .skip(skipped)
                .take(shown)
                .flat_map(|it| fix(diagnosis, finding, heading, it)),
        );
    }
    blocks.push("</details>\n".to_owned());
    blocks.join("\n")
}
