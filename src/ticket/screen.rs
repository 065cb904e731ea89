//! cldoctor's own output in a paste, as text, Markdown or JSON. It has no facts, so its findings
//! and its verdict are only repeated. Its lines are then emptied, since its evidence and its
//! examples would read as a log of their own.

use std::sync::LazyLock;

use anyhow::Context;
use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::capture::{self, indent};
use super::regex;
use crate::catalog::{self, paste};
use crate::finding::{Confidence, Fault, FaultId, Severity};
use crate::log::Paste;
use crate::text;

const MAX_FINDINGS: usize = 200;
const MAX_SUMMARY_CHARACTERS: usize = 1000;
/// Of the last paragraph of a screen, on a narrow terminal.
const MAX_VERDICT_LINES: usize = 12;
const LIKELY: &str = " (likely)";
const VERDICTS: [&str; 9] = [
    "OpenCL is ",
    "OpenCL w",
    "OpenCL programs cannot",
    "The log ",
    "The program did",
    "No error was",
    "No other error",
    "No fault was",
    "The headers and",
];
/// The last is that of 0.2.0, whose screens are still pasted.
const WORKING_VERDICTS: [&str; 4] = [
    "OpenCL is working",
    "OpenCL works only",
    "OpenCL works, but",
    "OpenCL is degraded",
];
const NO_GPU: &str = "Why no GPU is used: ";
/// These start the other paragraphs of a reply in Markdown.
const LABELS: [&str; 9] = [
    "Your program launched",
    "Fix:",
    "Or:",
    "Next:",
    "If needed:",
    "Caused by:",
    "How to confirm:",
    "The test program ran",
    NO_GPU,
];

static HEADER: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)cldoctor \d+\.\d+\.\d+ on (.*)"));
static FINDING: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?-u)^\s*(?:Cause |Also )?`?(error|warning|note)\[([a-z-]+)\]`?: (.*)")
});
static PROMPT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)^(\S+@\S+|~ ?)?\$ |^\S+@\S+# "));

pub fn may_be_in(text: &str) -> bool {
    ["error[", "warning[", "note[", "cldoctor ", "schema_version"]
        .iter()
        .any(|sign| text.contains(sign))
}

/// What one run of cldoctor printed.
#[derive(Default)]
pub struct Screen {
    system: String,
    faults: Vec<Fault>,
    works: bool,
    cpu_fallback: Option<String>,
}

fn groups<const N: usize>(regex: &Regex, line: &str) -> Option<[String; N]> {
    Some(
        regex
            .captures(line.as_bytes())?
            .extract::<N>()
            .1
            .map(text::from_bytes),
    )
}

fn starts_with_any(line: &str, starts: &[&str]) -> bool {
    starts
        .iter()
        .any(|start| line.trim_start().starts_with(start))
}

fn fault(severity: Severity, id: &str, summary: &str) -> Fault {
    let words = text::shorten(summary.trim_end_matches(LIKELY), MAX_SUMMARY_CHARACTERS);
    paste::repeated(id, &words)
        .at_most(severity)
        .likely_if(summary.ends_with(LIKELY))
}

fn cause(id: &str) -> Option<FaultId> {
    Some(FaultId {
        kind: catalog::find(id)?,
        stack: None,
        culprits: Vec::new(),
    })
}

/// The finding that starts at the first line. Its summary goes on in the lines that stand two
/// columns further in.
fn fault_at(lines: &[String]) -> Option<Fault> {
    let [severity, id, mut summary] = groups(&FINDING, &lines[0])?;
    for line in &lines[1..] {
        let is_next_part = starts_with_any(line, &LABELS)
            || starts_with_any(line, &["Fix,", "If needed,", "Programs report"]);
        if indent(line) != indent(&lines[0]) + 2
            || is_next_part
            || summary.len() > MAX_SUMMARY_CHARACTERS
        {
            break;
        }
        summary = format!("{summary} {}", line.trim());
    }
    let severity = Severity::deserialize(Value::from(severity)).ok()?;
    Some(fault(severity, &id, &summary))
}

/// How many lines the last paragraph of a screen has.
fn verdict_length(lines: &[String]) -> usize {
    let limit = lines.len().min(MAX_VERDICT_LINES);
    for length in 1..limit {
        let goes_on = starts_with_any(
            &lines[length],
            &[
                "Why",
                "The test",
                "Your program",
                "Ignored:",
                "`cldoctor",
                "cldoctor fix",
                "-v",
            ],
        );
        if lines[length].trim().is_empty()
            || lines[length - 1].trim_end().ends_with('.') && !goes_on
        {
            return length;
        }
    }
    limit
}

/// For each line, whether a verdict follows it before any prompt or other screen.
fn verdicts_ahead(lines: &[String]) -> Vec<bool> {
    let mut ahead = vec![false; lines.len()];
    let mut is_ahead = false;
    for (index, line) in lines.iter().enumerate().rev() {
        if PROMPT.is_match(line.as_bytes()) || HEADER.is_match(line.as_bytes()) {
            is_ahead = false;
        } else if starts_with_any(line, &VERDICTS) {
            is_ahead = true;
        }
        ahead[index] = is_ahead;
    }
    ahead
}

impl Screen {
    fn read_verdict(&mut self, paragraph: &str) {
        self.works |= starts_with_any(paragraph, &WORKING_VERDICTS);
        if let Some((_, after)) = paragraph.split_once(NO_GPU) {
            let end = [" `cldoctor fix`", " -v shows"]
                .iter()
                .filter_map(|hint| after.find(hint))
                .min();
            let reason = after[..end.unwrap_or(after.len())]
                .trim_end()
                .trim_end_matches('.')
                .replace('`', "");
            self.cpu_fallback = Some(text::printable(&text::shorten(
                &reason,
                MAX_SUMMARY_CHARACTERS,
            )));
        }
    }

    /// The faults of the screen, and those of the other lines of the paste.
    pub fn beside(mut self, rest: Paste) -> Paste {
        self.faults.extend(
            rest.faults
                .into_iter()
                .filter(|fault| fault.kind != &paste::NOTHING_RECOGNISED),
        );
        let place = if self.system.is_empty() {
            String::new()
        } else {
            format!(" on {}", self.system)
        };
        Paste {
            system: format!("a pasted result of cldoctor{place}"),
            faults: self.faults,
            ran_a_kernel: self.works || rest.ran_a_kernel,
            cpu_fallback: self.cpu_fallback,
            failed_command: rest.failed_command,
            devices: rest.devices,
        }
    }
}

/// Of several screens the last counts, since it was made after the others' fixes.
fn take_text(lines: &mut [String]) -> Option<Screen> {
    let ahead = verdicts_ahead(lines);
    let mut found: Option<Screen> = None;
    // The indent of the last header or finding, while the lines are still the screen's.
    let mut margin: Option<usize> = None;
    let mut is_in_fence = false;
    let mut index = 0;
    while let Some(line) = lines.get(index) {
        let mut length = 1;
        if let Some([system]) = groups(&HEADER, line) {
            let system = text::shorten(&system.replace('`', ""), 200);
            // In Markdown, the verdict stands before the header.
            found
                .insert(Screen {
                    system,
                    ..Screen::default()
                })
                .read_verdict(line);
            margin = Some(indent(line));
            is_in_fence = false;
        } else if let Some(fault) = fault_at(&lines[index..]).filter(|_| !is_in_fence) {
            let screen = found.get_or_insert_default();
            if screen.faults.len() < MAX_FINDINGS {
                screen.faults.push(fault);
            }
            margin = Some(indent(line));
        } else if let Some(screen) = &mut found
            && let Some(own) = margin
        {
            let words = line.trim();
            if words.starts_with("```") {
                // A bare fence may also close the one around a whole screen.
                is_in_fence = words.ends_with("text");
            } else if let Some(id) = words.strip_prefix("Caused by: ") {
                if let Some(last) = screen.faults.last_mut() {
                    last.cause = cause(id);
                }
            } else if !is_in_fence && indent(line) <= own && starts_with_any(line, &VERDICTS) {
                length = verdict_length(&lines[index..]);
                let paragraph: Vec<&str> = lines[index..index + length]
                    .iter()
                    .map(|line| line.trim())
                    .collect();
                screen.read_verdict(&paragraph.join(" "));
                margin = None;
            } else if starts_with_any(line, &LABELS) {
                screen.read_verdict(words);
            } else if !is_in_fence && !words.is_empty() && indent(line) <= own && !ahead[index] {
                margin = None;
                length = 0;
            }
        } else {
            length = 0;
        }
        lines[index..index + length].fill(String::new());
        index += length.max(1);
    }
    found
}

#[derive(Deserialize)]
struct JsonFinding {
    id: String,
    severity: Severity,
    summary: String,
    confidence: Confidence,
    caused_by: Option<String>,
}

#[derive(Deserialize)]
struct JsonOutput {
    system: String,
    verdict: crate::finding::Verdict,
    cpu_fallback: Option<String>,
    findings: Vec<JsonFinding>,
}

fn take_json(lines: &mut [String]) -> anyhow::Result<Screen> {
    let (json, range) = capture::object(lines, "schema_version")?;
    let output: JsonOutput = serde_json::from_str(&json)
        .context("it holds cldoctor's JSON output, but that is cut short or was changed")?;
    lines[range].fill(String::new());
    let mut faults = Vec::new();
    for shown in output.findings.iter().take(MAX_FINDINGS) {
        let fault = fault(shown.severity, &shown.id, &shown.summary);
        faults.push(Fault {
            confidence: shown.confidence,
            cause: shown.caused_by.as_deref().and_then(cause),
            ..fault
        });
    }
    let cpu_fallback = output.cpu_fallback.map(|reason| text::printable(&reason));
    Ok(Screen {
        system: output.system,
        faults,
        works: output.verdict.works(),
        cpu_fallback,
    })
}

/// Empties the lines that are cldoctor's, and says what they held.
pub fn take(lines: &mut [String]) -> anyhow::Result<Option<Screen>> {
    let keys = ["schema_version", "verdict", "findings"];
    if keys
        .iter()
        .all(|key| lines.iter().any(|line| line.contains(key)))
    {
        return take_json(lines).map(Some);
    }
    Ok(take_text(lines))
}
