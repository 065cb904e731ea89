//! Many tickets, grouped by the errors that cause their other findings. Of each ticket only its
//! name is kept.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::catalog::paste::NOTHING_RECOGNISED;
use crate::finding::{Diagnosis, FaultId, Finding, SCHEMA_VERSION, StageName, Subject};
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
    by_cause: HashMap<FaultId, usize>,
}

/// Why a diagnosis with no error is still worth a look.
fn doubt(diagnosis: &Diagnosis) -> Option<String> {
    let finding = diagnosis.findings.iter().find(|finding| {
        let is_of_node =
            matches!(finding.subject, Subject::Node(_)) && finding.kind.stage == StageName::Device;
        !finding.is_ignored() && finding.is_flaw() || is_of_node
    });
    finding
        .map(|finding| finding.summary.clone())
        .or(diagnosis.cpu_fallback.clone())
}

impl Triage {
    pub fn add(&mut self, input: &str, diagnosis: anyhow::Result<Diagnosis>) {
        let input = text::printable(input);
        self.total += 1;
        match diagnosis {
            Ok(diagnosis) if diagnosis.fails(false) => self.add_to_groups(input, diagnosis),
            Ok(diagnosis)
                if diagnosis
                    .findings
                    .iter()
                    .any(|finding| finding.kind == &NOTHING_RECOGNISED) =>
            {
                self.cannot_tell.push(input)
            }
            Ok(diagnosis) => {
                self.doubtful.extend(doubt(&diagnosis).map(|reason| Remark {
                    input: input.clone(),
                    reason,
                }));
                self.without_error.push(input);
            }
            Err(error) => self.unusable.push(Remark {
                input,
                reason: text::printable(&format!("{error:#}")),
            }),
        }
    }

    fn add_to_groups(&mut self, input: String, diagnosis: Diagnosis) {
        let Diagnosis {
            mut findings,
            on_target,
            ..
        } = diagnosis;
        findings.retain(|finding| finding.is_error());
        // The end of a screen may show an effect without its cause.
        if findings.iter().any(|finding| finding.cause.is_none()) {
            findings.retain(|finding| finding.cause.is_none());
        }
        for finding in findings {
            let index = *self
                .by_cause
                .entry(finding.id())
                .or_insert(self.groups.len());
            match self.groups.get_mut(index) {
                Some(group) if group.inputs.last() == Some(&input) => {}
                Some(group) => group.inputs.push(input.clone()),
                None => self.groups.push(Group {
                    finding,
                    inputs: vec![input.clone()],
                    on_target,
                }),
            }
        }
    }

    /// The inputs' names stay, since the reader needs them to find the tickets.
    pub fn mask(&mut self, mask: &mut Mask) {
        for group in &mut self.groups {
            group.finding = mask.finding(&group.finding);
        }
        for remark in &mut self.doubtful {
            remark.reason = mask.text(&remark.reason);
        }
    }

    pub fn finish(mut self) -> Self {
        self.groups
            .sort_by_key(|group| std::cmp::Reverse(group.inputs.len()));
        Self {
            schema_version: SCHEMA_VERSION,
            ..self
        }
    }
}
