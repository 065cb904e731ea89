//! Finds the udev rules that give a node its mode and group.

use super::settings;
use crate::facts::udev::{UdevRule, terms};
use crate::target::Target;
use crate::text;

fn matches_any(patterns: &str, value: &str) -> bool {
    patterns
        .split('|')
        .any(|pattern| text::glob_matches(&pattern.replace("[0-9]", "?"), value))
}

fn term_holds(name: &str, subsystem: &str, key: &str, operator: &str, patterns: &str) -> bool {
    let is_met = if !["==", "!="].contains(&operator) {
        return true;
    } else {
        match key {
            "KERNEL" => matches_any(patterns, name),
            "SUBSYSTEM" => matches_any(patterns, subsystem),
            "ACTION" => matches_any(patterns, "add"),
            _ => return false,
        }
    };
    is_met == (operator == "==")
}

/// The rules that set the mode and the group last. One that tests more than the name and the
/// subsystem is passed over.
pub fn winning_rules(host: &Target, name: &str, subsystem: &str) -> Vec<UdevRule> {
    let mut winners: [(&str, Option<UdevRule>); 2] = [("MODE", None), ("GROUP", None)];
    for (file, content) in settings::files(host, settings::directories("udev/rules.d"), ".rules") {
        for line in content
            .replace("\\\n", "")
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#'))
        {
            let terms = terms(line);
            let is_for_node = terms.iter().all(|(key, operator, patterns)| {
                term_holds(name, subsystem, key, operator, patterns)
            }) && terms
                .iter()
                .any(|(key, ..)| ["KERNEL", "SUBSYSTEM"].contains(key));
            for (wanted, winner) in &mut winners {
                if is_for_node
                    && terms.iter().any(|(key, ..)| key == wanted)
                    && !winner.as_ref().is_some_and(|rule| rule.settles(wanted))
                {
                    *winner = Some(UdevRule {
                        file: file.clone(),
                        line: text::shorten(line, 200),
                    });
                }
            }
        }
    }
    text::unique(winners.into_iter().filter_map(|(_, winner)| winner))
}
