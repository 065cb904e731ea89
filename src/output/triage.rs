//! The groups of `cldoctor triage`, for a terminal.

use std::collections::HashSet;

use super::Style;
use super::entry::Entry;
use crate::finding::{Diagnosis, Topic};
use crate::text;
use crate::ticket::triage::{Group, Remark, Triage};

fn heading(style: &Style, count: usize, what: &str) -> String {
    style.paint(
        &format!("== {}{what}", text::count(count, "input", "inputs")),
        None,
    ) + "\n"
}

fn list(names: &[String]) -> String {
    names.iter().map(|name| format!("  {name}\n")).collect()
}

fn group(
    style: &Style,
    Group {
        finding,
        inputs,
        on_target,
    }: &Group,
) -> String {
    let frame = Diagnosis {
        on_target,
        ..Diagnosis::new(Topic::Log, "", Vec::new(), Vec::new(), false)
    };
    let mut entry = Entry::whole(finding);
    if !style.verbose {
        entry.evidence.clear();
        entry.symptom = None;
        entry.fixes.truncate(1);
    }
    let shown = super::text::finding(&frame, style, &entry);
    format!(
        "{}{shown}\n{}",
        heading(style, inputs.len(), ""),
        list(inputs)
    )
}

fn with_reasons(remarks: &[Remark]) -> Vec<String> {
    Vec::from_iter(
        remarks
            .iter()
            .map(|remark| format!("{}: {}", remark.input, remark.reason)),
    )
}

pub fn render(triage: &Triage, style: &Style) -> String {
    let mut blocks = Vec::from_iter(triage.groups.iter().map(|member| group(style, member)));

    let doubtful: HashSet<&String> = triage.doubtful.iter().map(|remark| &remark.input).collect();
    let others = [
        (with_reasons(&triage.doubtful), ": no error, but look at it"),
        (triage.cannot_tell.clone(), ": cannot tell"),
        (
            triage
                .without_error
                .iter()
                .filter(|input| !doubtful.contains(input))
                .cloned()
                .collect(),
            ": no error",
        ),
        (with_reasons(&triage.unusable), ": not usable"),
    ];
    for (names, what) in others.into_iter().filter(|(names, _)| !names.is_empty()) {
        blocks.push(heading(style, names.len(), what) + &list(&names));
    }
    let causes = text::count(triage.groups.len(), "cause", "causes");
    blocks.push(format!(
        "{causes} in {}.\n",
        text::count(triage.total, "input", "inputs")
    ));
    blocks.join("\n")
}
