//! The udev rules that give a node its mode and group. A change to the node itself lasts only until
//! it is made again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct UdevRule {
    pub file: String,
    pub line: String,
}

impl UdevRule {
    /// No later rule can change this key.
    pub fn settles(&self, wanted: &str) -> bool {
        terms(&self.line)
            .iter()
            .any(|(key, operator, _)| *key == wanted && *operator == ":=")
    }

    pub fn is_final(&self) -> bool {
        self.settles("MODE") || self.settles("GROUP")
    }
}

/// Each `KEY`, operator and value of a rule (udev(7)).
pub fn terms(line: &str) -> Vec<(&str, &str, &str)> {
    let parts: Vec<&str> = line.split('"').collect();
    let mut terms = Vec::new();
    for pair in parts.chunks_exact(2) {
        let head = pair[0].trim_matches([',', ' ', '\t']);
        let key = head.trim_end_matches(['=', '!', '+', '-', ':']);
        terms.push((key.trim(), &head[key.len()..], pair[1]));
    }
    terms
}
