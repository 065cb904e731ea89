//! The differences between two reports. The likely causes come first, since two boards differ in
//! much else.

use schemars::JsonSchema;
use serde::Serialize;

use super::Style;
use crate::finding::{SCHEMA_VERSION, Verdict};
use crate::report::diff::Difference;

#[derive(Serialize, JsonSchema)]
pub struct Side {
    pub file: String,
    pub system: String,
    pub verdict: Verdict,
}

#[derive(Serialize, JsonSchema)]
pub struct Comparison {
    schema_version: u32,
    a: Side,
    b: Side,
    pub differences: Vec<Difference>,
}

fn side_line(style: &Style, letter: &str, side: &Side) -> String {
    let verdict = format!("{:?}", side.verdict).to_lowercase();
    style.prose(
        letter,
        "   ",
        &format!("{}: {}, {verdict}", side.file, side.system),
    )
}

impl Comparison {
    pub fn new(a: Side, b: Side, differences: Vec<Difference>) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            a,
            b,
            differences,
        }
    }

    pub fn text(&self, style: &Style) -> String {
        let mut out = side_line(style, "A: ", &self.a) + &side_line(style, "B: ", &self.b);
        for group in self
            .differences
            .chunk_by(|a, b| a.likely_cause == b.likely_cause)
        {
            let heading = if group[0].likely_cause {
                "Likely causes"
            } else {
                "Other differences"
            };
            out += &format!("\n{}\n", style.paint(heading, None));
            for difference in group {
                out += &style.verbatim(
                    "  ",
                    &style.plain(&format!(
                        "{} {}",
                        difference.area.label(),
                        difference.subject
                    )),
                );
                for (letter, value) in [("    A: ", &difference.a), ("    B: ", &difference.b)] {
                    out += &style.prose(letter, "       ", value.as_deref().unwrap_or("(none)"));
                }
            }
        }
        if self.differences.is_empty() {
            out + "\nNothing that concerns OpenCL differs.\n"
        } else {
            out
        }
    }
}
