//! cldoctor's own output, as text, Markdown or JSON, read back into its findings. It has no facts, so nothing is judged
//! again.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::regex;
use crate::catalog::{self, paste};
use crate::finding::{Diagnosis, Finding, Kind, Severity, Topic};
use crate::text;

const MAX_FINDINGS: usize = 200;
const MAX_LINES: usize = 40;
const LIKELY: &str = " (likely)";
const VERDICTS: [&str; 8] = [
    "OpenCL is ",
    "OpenCL w",
    "OpenCL programs cannot",
    "The log ",
    "The program did",
    "No error was",
    "No fault was",
    "The headers and",
];

pub fn may_be_in(text: &str) -> bool {
    ["error[", "warning[", "note[", "cldoctor "].iter().any(|sign| text.contains(sign))
}

fn groups<const N: usize>(regex: &Regex, line: &str) -> Option<[String; N]> {
    Some(regex.captures(line.as_bytes())?.extract::<N>().1.map(text::from_bytes))
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Summary,
    Evidence,
    Fix,
    Alternatives,
}

struct Shown {
    kind: &'static Kind,
    severity: Severity,
    summary: String,
    caused_by: Option<&'static Kind>,
    evidence: Vec<String>,
    fix: Vec<String>,
    part: Part,
}

impl Shown {
    fn new(severity: &str, id: &str, summary: &str) -> Option<Self> {
        let (kind, severity) = (catalog::find(id)?, Severity::deserialize(Value::from(severity)).ok()?);
        let (evidence, fix) = (Vec::new(), Vec::new());
        Some(Self { kind, severity, summary: summary.to_owned(), caused_by: None, evidence, fix, part: Part::Summary })
    }

    fn add(&mut self, line: &str) {
        let (words, indent) = (line.trim(), line.len() - line.trim_start().len());
        let starts = |starts: &[&str]| starts.iter().any(|start| words.starts_with(start));
        if let Some(id) = words.strip_prefix("Caused by: ") {
            (self.caused_by, self.part) = (catalog::find(id), Part::Alternatives);
        } else if starts(&["Fix:", "Fix,", "If needed"]) {
            self.part = Part::Fix;
        } else if starts(&["Or:", "Or,", "Next:", "To use the GPU", "Programs report this", "How to confirm"]) {
            self.part = Part::Alternatives;
        } else if self.part == Part::Summary && indent != 2 {
            self.part = Part::Evidence;
        }
        match self.part {
            _ if words.is_empty() || words.starts_with("```") => {}
            Part::Summary => self.summary = text::shorten(&format!("{} {words}", self.summary), 1000),
            Part::Evidence if self.evidence.len() < MAX_LINES => self.evidence.push(words.to_owned()),
            Part::Fix if self.fix.len() < MAX_LINES => {
                self.fix.push(line.strip_prefix("  ").unwrap_or(line).to_owned())
            }
            _ => {}
        }
    }

    fn finding(self) -> Finding {
        let finding = paste::shown(self.kind, self.summary.trim_end_matches(LIKELY), &self.evidence, &self.fix);
        Finding {
            caused_by: self.caused_by,
            ..finding.severity(self.severity).likely_if(self.summary.ends_with(LIKELY))
        }
    }
}

fn diagnosis(system: &str, shown: Vec<Shown>, works: bool) -> Diagnosis {
    let system = format!("a pasted result of cldoctor{}{system}", if system.is_empty() { "" } else { " on " });
    Diagnosis::new(Topic::Log, &system, Vec::new(), shown.into_iter().map(Shown::finding).collect(), works)
}

/// Empties the lines that are cldoctor's. Of several screens the last counts, since it was made after the others' fixes.
pub fn take(lines: &mut [String]) -> Option<Diagnosis> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)cldoctor \d+\.\d+\.\d+ on (.*)"));
    static FINDING: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?-u)^\s*(?:Cause |Also )?`?(error|warning|note)\[([a-z-]+)\]`?: (.*)"));
    static PROMPT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)^(\S+@\S+|~ ?)?\$ |^\S+@\S+# "));
    let (mut system, mut shown, mut works) = (String::new(), Vec::<Shown>::new(), false);
    let (mut is_inside, mut was_seen, mut margin) = (false, false, usize::MAX);
    for line in lines {
        // A finding's own lines stand further in than its first.
        let indent = line.len() - line.trim_start().len();
        let is_verdict = indent <= margin && VERDICTS.iter().any(|verdict| line.trim_start().starts_with(verdict));
        let new = groups(&FINDING, line).and_then(|[severity, id, summary]| Shown::new(&severity, &id, &summary));
        if let Some([name]) = groups(&HEADER, line) {
            (system, shown, works) = (text::shorten(&name.replace('`', ""), 200), Vec::new(), false);
        } else if let Some(new) = new {
            margin = indent;
            shown.extend((shown.len() < MAX_FINDINGS).then_some(new));
        } else if !is_inside || PROMPT.is_match(line.as_bytes()) {
            is_inside = false;
            continue;
        } else if let (Some(last), false) = (shown.last_mut(), is_verdict) {
            last.add(line);
        }
        works |= is_verdict && ["is working", "is degraded"].iter().any(|words| line.contains(words));
        // In Markdown, the verdict stands before the header.
        (is_inside, was_seen) = (!is_verdict || HEADER.is_match(line.as_bytes()), true);
        line.clear();
    }
    was_seen.then(|| diagnosis(&system, shown, works))
}

pub fn of_json(output: &Value) -> Diagnosis {
    let word = |value: &Value| value.as_str().unwrap_or("").to_owned();
    let texts = |list: &Value| Vec::from_iter(list.as_array().into_iter().flatten().map(|item| word(&item["text"])));
    let lines =
        |texts: Vec<String>| texts.iter().flat_map(|it| it.lines()).take(MAX_LINES).map(str::to_owned).collect();
    let read = |finding: &Value| {
        let hedge = if finding["confidence"] == "likely" { LIKELY } else { "" };
        let shown =
            Shown::new(&word(&finding["severity"]), &word(&finding["id"]), &(word(&finding["summary"]) + hedge))?;
        let (best, caused_by) = (&finding["fixes"][0], catalog::find(&word(&finding["caused_by"])));
        let fix = lines([vec![word(&best["description"])], texts(&best["steps"])].concat());
        Some(Shown { caused_by, evidence: lines(texts(&finding["evidence"])), fix, ..shown })
    };
    let shown = output["findings"].as_array().into_iter().flatten().take(MAX_FINDINGS).filter_map(read).collect();
    diagnosis(&word(&output["system"]), shown, output["verdict"] == "working" || output["verdict"] == "degraded")
}
