//! Many tickets, grouped by the errors that cause their other findings. Of each ticket only its name is kept.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::catalog::paste::NOTHING_RECOGNISED;
use crate::finding::{Cause, Diagnosis, Finding, SCHEMA_VERSION, StageName, Subject};
use crate::report::privacy::Mask;
use crate::text;

#[derive(Serialize, JsonSchema)]
pub struct Group {
    /// As its first input has it.
    pub finding: Finding,
    pub inputs: Vec<String>,
    #[serde(skip)]
    pub on_target: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Remark {
    pub input: String,
    pub reason: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Triage {
    schema_version: u32,
    pub total: usize,
    /// Largest first. An input with several causes is in several.
    pub groups: Vec<Group>,
    pub without_error: Vec<String>,
    /// Those of `without_error` that have a warning, a node that cannot be used, or only the CPU.
    pub doubtful: Vec<Remark>,
    pub cannot_tell: Vec<String>,
    pub unusable: Vec<Remark>,
    #[serde(skip)]
    by_cause: HashMap<Cause, usize>,
    /// A pasted screen has only the words of its findings.
    #[serde(skip)]
    by_words: HashMap<(&'static str, String), usize>,
}

impl Triage {
    pub fn add(&mut self, input: &str, diagnosis: anyhow::Result<Diagnosis>) {
        let input = text::printable(input);
        self.total += 1;
        let Diagnosis { findings, on_target, .. } = match diagnosis {
            Ok(diagnosis) if diagnosis.fails(false) => diagnosis,
            Ok(it) if it.findings.iter().any(|it| it.kind == &NOTHING_RECOGNISED) => {
                return self.cannot_tell.push(input);
            }
            Ok(Diagnosis { findings, .. }) => {
                let is_doubt = |it: &Finding| {
                    it.is_flaw() || matches!(it.subject, Subject::Node(_)) && it.kind.stage == StageName::Device
                };
                let doubt = findings.into_iter().find(is_doubt);
                self.doubtful.extend(doubt.map(|finding| Remark { input: input.clone(), reason: finding.summary }));
                return self.without_error.push(input);
            }
            Err(error) => {
                return self.unusable.push(Remark { input, reason: text::printable(&format!("{error:#}")) });
            }
        };
        // The end of a screen may show an effect without its cause.
        let has_cause = findings.iter().any(|finding| finding.is_error() && finding.caused_by.is_none());
        for finding in findings.into_iter().filter(|it| it.is_error() && (it.caused_by.is_none() || !has_cause)) {
            let words = (finding.kind.id, finding.summary.clone());
            let index =
                self.by_cause.get(&finding.cause).or(self.by_words.get(&words)).copied().unwrap_or(self.groups.len());
            self.by_cause.insert(finding.cause.clone(), index);
            self.by_words.insert(words, index);
            match self.groups.get_mut(index) {
                Some(group) if group.inputs.last() == Some(&input) => {}
                Some(group) => group.inputs.push(input.clone()),
                None => self.groups.push(Group { finding, inputs: vec![input.clone()], on_target }),
            }
        }
    }

    /// The inputs' names stay, since the reader needs them to find the tickets.
    pub fn mask(&mut self, mask: &mut Mask) {
        for group in &mut self.groups {
            mask.finding(&mut group.finding);
        }
        for remark in &mut self.doubtful {
            remark.reason = mask.text(&remark.reason);
        }
    }

    pub fn finish(mut self) -> Self {
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.inputs.len()));
        Self { schema_version: SCHEMA_VERSION, ..self }
    }
}
