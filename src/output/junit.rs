//! A diagnosis as JUnit XML, which CI systems show as a list of tests. A test fails exactly where
//! the exit status is 1, and has an error where it is 2.

use super::entry::Entry;
use super::{Style, text};
use crate::finding::{Demands, Diagnosis, Severity, Status};

fn escape_character(character: char) -> String {
    match character {
        '<' | '>' | '&' | '"' => format!("&#{};", u32::from(character)),
        ' '..='~' | '\n' => character.to_string(),
        '\u{a0}'..='\u{fffd}' | '\u{10000}'.. => format!("&#{};", u32::from(character)),
        _ => "?".to_owned(),
    }
}

/// ASCII only. The text of a finding holds no control character but line breaks.
fn escaped(text: &str) -> String {
    text.chars().map(escape_character).collect()
}

fn case(class: &str, name: &str, content: &str) -> String {
    format!(
        "    <testcase classname=\"cldoctor.{}\" name=\"{}\">{content}</testcase>\n",
        escaped(class),
        escaped(name)
    )
}

pub fn render(diagnosis: &Diagnosis, demands: Demands) -> String {
    let gaps = diagnosis.open_gaps(demands);
    let style = Style {
        width: None,
        colour: false,
        ascii: true,
        verbose: true,
    };
    let mut cases = Vec::new();
    let mut failures = 0;
    let mut skipped = 0;
    // A stage that has failed is shown by its findings.
    for stage in diagnosis
        .stages
        .iter()
        .filter(|stage| stage.status != Status::Failed)
    {
        let is_skipped = stage.status == Status::NotChecked;
        skipped += usize::from(is_skipped);
        cases.push(case(
            stage.name.label(),
            &stage.detail.replace('\n', "; "),
            if is_skipped { "<skipped/>" } else { "" },
        ));
    }
    for finding in &diagnosis.findings {
        let summary = escaped(&finding.summary);
        let whole = escaped(&text::finding(diagnosis, &style, &Entry::whole(finding)));
        let content =
            if finding.is_error() || demands.strict && finding.severity == Severity::Warning {
                failures += 1;
                format!(
                    "<failure type=\"{}\" message=\"{summary}\">{whole}</failure>",
                    finding.kind.id
                )
            } else if gaps.iter().any(|gap| std::ptr::eq(*gap, finding)) {
                format!(
                    "<error type=\"{}\" message=\"{summary}\">{whole}</error>",
                    finding.kind.id
                )
            } else {
                format!("<system-out>{whole}</system-out>")
            };
        let class = finding
            .service
            .as_ref()
            .map_or(finding.stage().label(), |service| &service.name);
        cases.push(case(
            class,
            &format!("{}: {}", finding.kind.id, finding.subject),
            &content,
        ));
    }
    let counts = format!(
        "tests=\"{}\" failures=\"{failures}\" errors=\"{}\" skipped=\"{skipped}\"",
        cases.len(),
        gaps.len()
    );
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"{}\" \
        {counts}>\n{}  </testsuite>\n</testsuites>\n",
        escaped(&diagnosis.system),
        cases.concat()
    )
}
