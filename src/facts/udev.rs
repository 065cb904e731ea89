//! The udev rules that give a node its mode and group. A change to the node itself lasts only until it is made again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::settings;
use crate::examined::Target;
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct UdevRule {
    pub file: String,
    pub line: String,
}

impl UdevRule {
    /// No later rule can change this key.
    fn settles(&self, wanted: &str) -> bool {
        terms(&self.line).iter().any(|(key, operator, _)| *key == wanted && *operator == ":=")
    }

    pub fn is_final(&self) -> bool {
        self.settles("MODE") || self.settles("GROUP")
    }
}

/// Each `KEY`, operator and value of a rule (udev(7)).
fn terms(line: &str) -> Vec<(&str, &str, &str)> {
    let parts: Vec<&str> = line.split('"').collect();
    let mut terms = Vec::new();
    for pair in parts.chunks_exact(2) {
        let head = pair[0].trim_matches([',', ' ', '\t']);
        let key = head.trim_end_matches(['=', '!', '+', '-', ':']);
        terms.push((key.trim(), &head[key.len()..], pair[1]));
    }
    terms
}

/// The rules that set the mode and the group last. One that tests more than the name and the subsystem is passed over.
pub fn winning_rules(host: &Target, name: &str, subsystem: &str) -> Vec<UdevRule> {
    let holds = |(key, operator, patterns): &(&str, &str, &str)| {
        let matches =
            |value: &str| patterns.split('|').any(|pattern| text::glob_matches(&pattern.replace("[0-9]", "?"), value));
        let is_met = match *key {
            _ if !["==", "!="].contains(operator) => return true,
            "KERNEL" => matches(name),
            "SUBSYSTEM" => matches(subsystem),
            "ACTION" => matches("add"),
            _ => return false,
        };
        is_met == (*operator == "==")
    };
    let mut winners: [(&str, Option<UdevRule>); 2] = [("MODE", None), ("GROUP", None)];
    for (file, content) in settings::files(host, settings::directories("udev/rules.d"), ".rules") {
        for line in content.replace("\\\n", "").lines().map(str::trim).filter(|line| !line.starts_with('#')) {
            let terms = terms(line);
            let is_for_node =
                terms.iter().all(holds) && terms.iter().any(|(key, ..)| ["KERNEL", "SUBSYSTEM"].contains(key));
            for (wanted, winner) in &mut winners {
                if is_for_node
                    && terms.iter().any(|(key, ..)| key == wanted)
                    && !winner.as_ref().is_some_and(|rule| rule.settles(wanted))
                {
                    *winner = Some(UdevRule { file: file.clone(), line: text::shorten(line, 200) });
                }
            }
        }
    }
    text::unique(winners.into_iter().filter_map(|(_, winner)| winner))
}
