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

/// Each rule with its file, in udev's order.
fn all_rules(host: &Target) -> Vec<(String, String)> {
    let mut rules = Vec::new();
    for (file, content) in settings::files(host, settings::directories("udev/rules.d"), ".rules") {
        let joined = content.replace("\\\n", "");
        let lines = joined.lines().map(str::trim);
        let lines = lines.filter(|line| !line.starts_with('#'));
        rules.extend(lines.map(|line| (file.clone(), line.to_owned())));
    }
    rules
}

/// A rule names the node, and either tests what only the board knows or gives access in another
/// way than by mode and group.
pub fn has_unclear_rule(host: &Target, name: &str, subsystem: &str) -> bool {
    all_rules(host).iter().any(|(_, line)| {
        let terms = terms(line);
        let holds = |(key, operator, patterns): &(&str, &str, &str)| {
            term_holds(name, subsystem, key, operator, patterns)
        };
        let has_key = |start: &str| terms.iter().any(|(key, ..)| key.starts_with(start));
        let mut names = terms
            .iter()
            .filter(|term| (term.0, term.1) == ("KERNEL", "=="));
        let sets_access = ["MODE", "GROUP"].into_iter().any(has_key);
        names.any(holds)
            && (has_key("RUN")
                || has_key("OWNER") && !sets_access
                || sets_access && !terms.iter().all(holds))
    })
}

/// The rules that set the mode and the group last. One that tests more than the name and the
/// subsystem is passed over.
pub fn winning_rules(host: &Target, name: &str, subsystem: &str) -> Vec<UdevRule> {
    let mut winners: [(&str, Option<UdevRule>); 2] = [("MODE", None), ("GROUP", None)];
    for (file, line) in all_rules(host) {
        let terms = terms(&line);
        let has_key = |wanted: &str| terms.iter().any(|(key, ..)| *key == wanted);
        let mut all = terms.iter();
        if !all.all(|(key, operator, value)| term_holds(name, subsystem, key, operator, value))
            || !has_key("KERNEL") && !has_key("SUBSYSTEM")
        {
            continue;
        }
        for (wanted, winner) in &mut winners {
            if has_key(wanted) && !winner.as_ref().is_some_and(|rule| rule.settles(wanted)) {
                *winner = Some(UdevRule {
                    file: file.clone(),
                    line: text::shorten(&line, 200),
                });
            }
        }
    }
    text::unique(winners.into_iter().filter_map(|(_, winner)| winner))
}
