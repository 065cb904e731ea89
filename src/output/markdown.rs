//! A reply that can be sent as it is: each cause, its fix, and how to confirm it. Text from the
//! examined system goes into code spans, where it cannot be markup.

use super::{conclusion, entry, place_label, where_it_ran};
use crate::VERSION;
use crate::finding::{
    Confidence, Diagnosis, Evidence, Finding, Fix, Form, Mark, Severity, Stage, Topic,
};

const PUNCTUATION: [char; 4] = [',', '.', ':', ';'];

/// More backticks than any run in the text, so that the text cannot close them.
fn backticks(text: &str, at_least: usize) -> String {
    "`".repeat(
        text.split(|c| c != '`')
            .map(|run| run.len() + 1)
            .max()
            .unwrap_or(0)
            .max(at_least),
    )
}

pub fn fenced(text: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}text\n{text}\n{fence}\n")
}

pub fn span(text: &str) -> String {
    let ticks = backticks(text, 1);
    let space = if text.contains('`') { " " } else { "" };
    format!("{ticks}{space}{text}{space}{ticks}")
}

/// Any word that could be markup, a link or a mention goes into a code span. So do words that stand
/// in backticks.
pub fn inline(prose: &str) -> String {
    let mut shown = Vec::new();
    let mut rest = prose.trim();
    while !rest.is_empty() {
        let quoted = rest
            .strip_prefix('`')
            .and_then(|inner| inner.split_once('`'))
            .filter(|(inner, after)| {
                let ending = after.trim_start_matches(PUNCTUATION);
                !inner.trim().is_empty() && (ending.is_empty() || ending.starts_with(' '))
            });
        let word = rest
            .split(' ')
            .next()
            .unwrap_or(rest)
            .trim_end_matches(PUNCTUATION);
        let (core, after) = quoted.unwrap_or((word, &rest[word.len()..]));
        let is_plain = core
            .chars()
            .all(|c| c.is_alphanumeric() || "-()'\",".contains(c));
        let is_safe =
            quoted.is_none() && is_plain && !core.starts_with("--") && !core.starts_with("GH-");
        let (ending, next) = after.split_once(' ').unwrap_or((after, ""));
        shown.push(if is_safe { core.to_owned() } else { span(core) } + ending);
        rest = next.trim_start();
    }
    shown.join(" ")
}

fn headline(finding: &Finding) -> String {
    let hedge = if finding.confidence == Confidence::Likely {
        " (likely)"
    } else {
        ""
    };
    let role = if finding.is_error() && finding.cause.is_none() || finding.keeps_gpu_away {
        "Cause"
    } else {
        "Also"
    };
    format!(
        "**{role}** `{}[{}]`: {}{hedge}\n",
        finding.severity.name(),
        finding.kind.id,
        inline(&finding.summary)
    )
}

fn fix(diagnosis: &Diagnosis, finding: &Finding, heading: &str, fix: &Fix) -> Vec<String> {
    let mut lines = Vec::new();
    let heading = if fix.is_check { "Next" } else { heading };
    for group in fix.steps.chunk_by(|a, b| a.place == b.place) {
        lines.push(format!(
            "# {}",
            place_label(diagnosis, finding, group[0].place)
        ));
        lines.extend(group.iter().map(|step| step.work.to_string()));
    }
    [format!("**{heading}:** {}\n", inline(&fix.description))]
        .into_iter()
        .chain(block(&lines))
        .collect()
}

/// Nothing for no lines.
fn block(lines: &[String]) -> Option<String> {
    if lines.is_empty() {
        None
    } else {
        Some(fenced(&lines.join("\n")))
    }
}

fn stage_line(stage: &Stage) -> String {
    let status = match stage.mark {
        Mark::Good => "passed",
        Mark::Caution => "caution",
        Mark::Bad => "failed",
        Mark::Unknown => "not checked",
    };
    let detail = if stage.detail == status {
        String::new()
    } else {
        stage.detail.replace('\n', "; ")
    };
    format!("{:12} {status:11} {detail}", stage.name.label())
        .trim_end()
        .to_owned()
}

fn confirmation(diagnosis: &Diagnosis) -> String {
    if let Some(command) = &diagnosis.failed_command {
        let again = "Run this again. If it still fails, please send the new output.";
        return format!(
            "{again}\n\n{}",
            fenced(&crate::text::printable(command)).trim_end()
        );
    }
    let words = match diagnosis.topic {
        Topic::System if diagnosis.program.is_some() => {
            "Run your own program again, as `cldoctor run -- YOUR_COMMAND`. It must show no error, \
            and say that the program launched kernels."
        }
        Topic::System => {
            "Run `cldoctor` where the program runs, as the same user. It must say \"OpenCL is \
            working\", and not \"only on the CPU\"."
        }
        Topic::Log => {
            "Run the command that failed again. If it still fails, please send the new output."
        }
        Topic::Development | Topic::Compose => {
            "Run the same `cldoctor` command again. It must show no error."
        }
    };
    words.to_owned()
}

fn evidence_lines(evidence: &Evidence) -> String {
    format!(
        "{}:{}{}",
        evidence.source,
        if evidence.form == Form::Statement {
            ' '
        } else {
            '\n'
        },
        evidence.text
    )
}

pub fn render(diagnosis: &Diagnosis) -> String {
    let system = inline(&diagnosis.system);
    let mut blocks = vec![format!(
        "**{}** cldoctor {VERSION} on {system}\n",
        conclusion(diagnosis)
    )];
    blocks.extend(
        Some(inline(&where_it_ran(diagnosis)))
            .filter(|words| !words.is_empty())
            .map(|words| words + "\n"),
    );
    blocks.extend(block(
        &diagnosis.stages.iter().map(stage_line).collect::<Vec<_>>(),
    ));
    // Beside a cause, a note would only distract.
    let has_cause = diagnosis.fails(false) || diagnosis.cpu_fallback.is_some();
    for finding in &entry::entries(diagnosis) {
        if has_cause && finding.severity == Severity::Note && !finding.keeps_gpu_away {
            continue;
        }
        blocks.push(headline(finding));

        blocks.extend(block(
            &finding
                .evidence
                .iter()
                .map(evidence_lines)
                .collect::<Vec<_>>(),
        ));
        blocks.extend(
            finding
                .caused_by()
                .map(|cause| format!("Caused by: {cause}\n")),
        );
        let headings: &[&str] = if finding.severity == Severity::Note {
            &["If needed"]
        } else {
            &["Fix", "Or", "Or", "Or"]
        };
        blocks.extend(
            headings
                .iter()
                .zip(&finding.fixes)
                .flat_map(|(heading, choice)| fix(diagnosis, finding, heading, choice)),
        );
    }
    if has_cause {
        blocks.push(format!("**How to confirm:** {}\n", confirmation(diagnosis)));
    }
    blocks.join("\n")
}
