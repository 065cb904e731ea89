//! How `explain` writes an answer. The same text is the manual's page of findings, so the two
//! cannot differ.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Style, markdown};
use crate::catalog::error_codes::Status;
use crate::finding::{Finding, Kind};

#[derive(Default, Serialize, JsonSchema)]
pub struct Explanation {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<i32>,
    pub title: String,
    /// One line a paragraph.
    pub explanation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub example: Option<String>,
    /// One line of words. Any further lines are commands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual_fix: Option<String>,
}

impl From<&Kind> for Explanation {
    fn from(kind: &Kind) -> Self {
        let [id, title, explanation, example, usual_fix] = [
            kind.id,
            kind.title,
            kind.explanation,
            kind.example,
            kind.usual_fix,
        ]
        .map(str::to_owned);
        Self {
            id,
            code: None,
            title,
            explanation,
            example: Some(example),
            usual_fix: Some(usual_fix),
        }
    }
}

/// For a message that gave this finding.
impl From<&Finding> for Explanation {
    fn from(finding: &Finding) -> Self {
        let mut general = Self::from(finding.kind);
        if let Some(best) = finding.fixes.first() {
            let steps = best.steps.iter().map(|step| format!("\n{}", step.work));
            general.usual_fix = Some(best.description.clone() + &String::from_iter(steps));
        }
        let explanation = format!(
            "In this message: {}.\n{}",
            finding.summary, general.explanation
        );
        Self {
            explanation,
            example: None,
            ..general
        }
    }
}

impl From<&Status> for Explanation {
    fn from(status: &Status) -> Self {
        let id = status.name.to_owned();
        let title = format!("OpenCL status {}", status.code);
        Self {
            id,
            code: Some(status.code),
            title,
            explanation: status.meaning.to_owned(),
            ..Self::default()
        }
    }
}

fn labelled(style: &Style, label: &str, words: &str) -> String {
    style.prose(
        &format!("{}: ", style.paint(&style.plain(label), None)),
        "  ",
        words,
    )
}

impl Explanation {
    /// Its words, and its commands.
    fn fix(&self) -> Option<(&str, &str)> {
        self.usual_fix
            .as_deref()
            .map(|fix| fix.split_once('\n').unwrap_or((fix, "")))
    }

    pub fn text(&self, style: &Style) -> String {
        let mut blocks = vec![labelled(style, &self.id, &self.title)];
        blocks.push(
            self.explanation
                .lines()
                .map(|line| style.prose("", "", line))
                .collect(),
        );
        blocks.extend(
            self.example
                .iter()
                .map(|example| labelled(style, "Example", example)),
        );
        blocks.extend(self.fix().map(|(words, commands)| {
            labelled(style, "Usual fix", words) + &style.verbatim("    ", commands)
        }));
        blocks.join("\n")
    }

    pub fn markdown(&self) -> String {
        let paragraphs = self
            .explanation
            .lines()
            .map(markdown::inline)
            .collect::<Vec<_>>()
            .join("\n\n");
        let mut blocks = vec![format!(
            "## {}\n\n**{}.** {paragraphs}\n",
            self.id,
            markdown::inline(&self.title)
        )];
        blocks.extend(
            self.example
                .iter()
                .map(|example| format!("Example: {}\n", markdown::span(example))),
        );
        if let Some((words, commands)) = self.fix() {
            blocks.push(format!("Usual fix: {}\n", markdown::inline(words)));
            if !commands.is_empty() {
                blocks.push(markdown::fenced(commands));
            }
        }
        blocks.join("\n")
    }

    pub fn list(all: &[Self], style: &Style) -> String {
        let width = all.iter().map(|one| one.id.len()).max().unwrap_or(0) + 2;
        all.iter()
            .map(|one| {
                style.prose(
                    &format!("{:width$}", one.id),
                    &" ".repeat(width),
                    &one.title,
                )
            })
            .collect()
    }
}
