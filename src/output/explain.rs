//! `explain`: findings and OpenCL's error codes. The same text is the manual's page of findings, so the two cannot
//! differ.

use schemars::JsonSchema;
use serde::Serialize;

use super::Style;
use crate::catalog::error_codes::Status;
use crate::finding::Kind;

#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    id: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<i32>,
    title: String,
    explanation: &'static str,
}

impl From<&Kind> for Explanation {
    fn from(kind: &Kind) -> Self {
        Self { id: kind.id, code: None, title: kind.title.to_owned(), explanation: kind.explanation }
    }
}

impl From<&Status> for Explanation {
    fn from(status: &Status) -> Self {
        let title = format!("OpenCL status {}", status.code);
        Self { id: status.name, code: Some(status.code), title, explanation: status.meaning }
    }
}

impl Explanation {
    pub fn text(&self, style: &Style) -> String {
        let title = style.prose(&format!("{}: ", style.paint(self.id, None)), "  ", &self.title);
        format!("{title}\n{}", style.prose("", "", self.explanation))
    }

    pub fn markdown(&self) -> String {
        format!("## {}\n\n**{}.** {}\n", self.id, self.title, self.explanation)
    }

    pub fn list(all: &[Self], style: &Style) -> String {
        let width = all.iter().map(|one| one.id.len()).max().unwrap_or(0) + 2;
        all.iter().map(|one| style.prose(&format!("{:width$}", one.id), &" ".repeat(width), &one.title)).collect()
    }
}
