//! What the conditions of `[[problem]]` rules ask of a paste: their messages, and versions, files
//! and variables.

use super::Cues;
use super::programs::is_source;
use crate::finding::Source;
use crate::log::paste::Cursor;
use crate::log::seen::{MAX_ITEMS, Seen, remember};
use crate::rules::{Pattern, Problem, Rules};
use crate::text;

pub const CUES: Cues = &[
    (&["SMP", "Linux version"], kernel),
    (&["Driver Version"], driver),
    (&["[0300]:", "[0302]:", "[0380]:"], pci_gpu),
];

#[derive(Clone, Copy)]
pub enum Mention<'r> {
    Message(&'r Pattern),
    Package(&'r str),
    File(&'r str),
    Variable(&'r str),
}

/// Each with its cue.
pub fn all(rules: &Rules) -> Vec<(String, Mention<'_>)> {
    let mut all = Vec::from_iter(rules.problems.iter().flat_map(of_problem));
    for stack in &rules.stacks {
        let packages = stack.release.packages.keys();
        all.extend(packages.map(|name| (name.clone(), Mention::Package(name))));
    }
    all
}

fn of_problem(rule: &Problem) -> Vec<(String, Mention<'_>)> {
    let mut all = Vec::from_iter(rule.patterns().map(|pattern| {
        (
            pattern.longest_piece().to_owned(),
            Mention::Message(pattern),
        )
    }));
    all.extend(
        rule.package
            .iter()
            .map(|name| (name.to_string(), Mention::Package(name))),
    );
    all.extend(
        rule.file
            .iter()
            .map(|file| (file.to_string(), Mention::File(file))),
    );
    all.extend(
        rule.variable
            .iter()
            .map(|name| (format!("{name}="), Mention::Variable(name))),
    );
    all
}

/// The first word that starts like a version.
fn version_in(line: &str) -> Option<String> {
    let is_version =
        |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.');
    line.split([' ', '=', '(', '_'])
        .map(|word| word.trim_start_matches('-'))
        .find(is_version)
        .map(|version| text::shorten(version, 80))
}

/// Gives up where the text is not that thing after all.
pub fn read(seen: &mut Seen, mut at: Cursor, mention: Mention) -> Option<()> {
    let known = &mut seen.rule_inputs;
    if known.lines.len() + known.packages.len() + known.files.len() + known.variables.len()
        >= 16 * MAX_ITEMS
    {
        return Some(());
    }
    match mention {
        Mention::Message(pattern) => {
            let mut lines = [at.line(), at.unwrapped_line()].map(|line| line.spaced());
            // A value may go on in the next line.
            if pattern.find(&lines[0]) != pattern.find(&lines[1]) {
                lines.reverse();
            }
            let [line, _] = lines;
            if pattern.find(&line).is_none() || is_source(at) {
                return None;
            }
            known
                .lines
                .push((Source::Lines(vec![at.quote().line]), line));
        }
        Mention::Package(name) => {
            // The name of another package may start with this one's.
            let is_longer = !at.is_before_space()
                && matches!(at.ahead(2), [b'-', next] if next.is_ascii_alphabetic());
            if is_longer {
                return None;
            }
            let version = version_in(&at.rest_of_line().spaced())?;
            known.packages.push((name.to_owned(), version));
        }
        Mention::File(file) => {
            let line = at.unwrapped_line().squeezed();
            if ["Nosuchfile", "notfound"]
                .iter()
                .any(|words| line.contains(words))
            {
                return None;
            }
            known.files.push(file.to_owned());
        }
        Mention::Variable(name) => {
            if !at.starts_word() {
                return None;
            }
            let value = if at.is_before_space() {
                String::new()
            } else {
                at.word().trim_matches(['\'', '"']).to_owned()
            };
            known.variables.push((name.to_owned(), value));
        }
    }
    Some(())
}

/// A line of `uname -a`, or the first of the kernel's log.
fn kernel(seen: &mut Seen, at: Cursor) -> Option<()> {
    if seen.rule_inputs.kernel.is_none() {
        seen.rule_inputs.kernel = version_in(at.unwrapped_line().spaced().split_once("Linux ")?.1);
    }
    Some(())
}

/// A display controller in `lspci -nn`: its class, its name, and then `[vendor:device]`.
fn pci_gpu(seen: &mut Seen, at: Cursor) -> Option<()> {
    let line = at.unwrapped_line().squeezed().to_lowercase();
    let mut bracketed = line.split('[').filter_map(|rest| rest.split_once(']'));
    let (id, _) = bracketed.find(|(id, _)| id.len() == 9 && id.find(':') == Some(4))?;
    remember(&mut seen.pci_gpus, id);
    Some(())
}

fn driver(seen: &mut Seen, at: Cursor) -> Option<()> {
    let stack = seen.run.platform.as_ref()?.stack?;
    let version = at.rest_of_line().spaced();
    if seen.rule_inputs.stacks.len() < MAX_ITEMS {
        seen.rule_inputs
            .stacks
            .push((stack.id.to_string(), version));
    }
    Some(())
}
