//! A short block for GitHub or a forum: the verdict and the fixes, then the details folded.

use super::{conclusion, place_label};
use crate::VERSION;
use crate::finding::{Confidence, Diagnosis, Finding, Severity, Status};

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

fn fixes(diagnosis: &Diagnosis, finding: &Finding, heading: &str, range: std::ops::Range<usize>) -> Vec<String> {
    let mut blocks = Vec::new();
    for fix in finding.fixes.iter().take(range.end).skip(range.start) {
        blocks.push(format!("{heading}: {}\n", inline(&fix.description)));
        let group = |steps: &[crate::finding::Step]| {
            format!(
                "# {}\n{}",
                place_label(diagnosis, finding, steps[0].place),
                steps.iter().map(|step| step.text.as_str()).collect::<Vec<_>>().join("\n")
            )
        };
        let steps: Vec<String> = fix.steps.chunk_by(|a, b| a.place == b.place).map(group).collect();
        blocks.extend((!steps.is_empty()).then(|| fenced(&steps.join("\n"))));
    }
    blocks
}

pub fn render(diagnosis: &Diagnosis) -> String {
    let mut blocks =
        vec![format!("**{}** cldoctor {VERSION} on {}\n", conclusion(diagnosis), inline(&diagnosis.system))];
    for finding in diagnosis.findings.iter().filter(|finding| finding.severity != Severity::Note) {
        blocks.push(headline(finding));
        blocks.extend(fixes(diagnosis, finding, "Fix", 0..1));
    }
    blocks.push("<details><summary>Details</summary>\n".to_owned());
    let stage = |stage: &crate::finding::Stage| {
        let status = match stage.status {
            Status::Passed => "passed",
            Status::Failed => "failed",
            Status::NotChecked => "not checked",
        };
        let detail = if stage.detail == status { String::new() } else { stage.detail.replace('\n', "; ") };
        format!("{:10} {status:11} {detail}", stage.name.label()).trim_end().to_owned()
    };
    blocks.extend(
        (!diagnosis.stages.is_empty())
            .then(|| fenced(&diagnosis.stages.iter().map(stage).collect::<Vec<_>>().join("\n"))),
    );
    for finding in &diagnosis.findings {
        let evidence = finding.evidence.iter().map(|evidence| {
            format!("{}:{}{}", evidence.source, if evidence.verbatim { '\n' } else { ' ' }, evidence.text)
        });
        let evidence = evidence.collect::<Vec<_>>().join("\n");
        let is_note = finding.severity == Severity::Note;
        blocks.push(if is_note { headline(finding) } else { format!("About `{}`:\n", finding.kind.id) });
        blocks.extend((!evidence.is_empty()).then(|| fenced(&evidence)));
        blocks.extend(if is_note {
            fixes(diagnosis, finding, "If needed", 0..1)
        } else {
            fixes(diagnosis, finding, "Or", 1..usize::MAX)
        });
    }
    blocks.push("</details>\n".to_owned());
    blocks.join("\n")
}
