//! Keys to add to a Compose service. They are kept apart from their text, so that several fixes
//! make one block.

use std::collections::{BTreeMap, BTreeSet};

use crate::target::compose::Service;
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceKeys {
    pub service: String,
    /// The keys that take a list, with the items to add.
    pub lists: BTreeMap<&'static str, Vec<String>>,
    /// The lists that stand in place of the service's own.
    pub replaced: BTreeSet<&'static str>,
    /// Compose knows `!override`, so such a list works in an override file too.
    pub has_tags: bool,
    /// Other keys and comments, each as whole lines.
    pub others: Vec<String>,
}

fn yaml_escape(character: char) -> String {
    match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    }
}

/// A quoted string of plain ASCII, which no reader takes for a number or a boolean.
pub fn yaml(value: &str) -> String {
    format!("\"{}\"", value.chars().map(yaml_escape).collect::<String>())
}

/// Bare where every version of YAML reads it as text.
fn yaml_key(name: &str) -> String {
    const SPECIAL: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_word && !SPECIAL.contains(&name.to_lowercase().as_str()) {
        name.to_owned()
    } else {
        yaml(name)
    }
}

impl ServiceKeys {
    pub fn of(service: &Service) -> Self {
        Self {
            service: service.name.clone(),
            has_tags: service.has_tags,
            ..Self::default()
        }
    }

    pub fn replace(&mut self, key: &'static str, items: &[String]) {
        self.replaced.insert(key);
        self.add(key, items.to_vec());
    }

    fn heading(&self, key: &str, is_empty: bool) -> String {
        if !self.replaced.contains(key) {
            return format!("    {key}:");
        }
        let tag = if self.has_tags { " !override" } else { "" };
        let empty = if is_empty { " []" } else { "" };
        format!("    {key}:{tag}{empty}  # in place of the present list")
    }

    pub fn add(&mut self, key: &'static str, items: impl IntoIterator<Item = String>) {
        let list = self.lists.entry(key).or_default();
        *list = text::unique(list.drain(..).chain(items));
    }

    pub fn merge(&mut self, other: &Self) {
        for (key, items) in &other.lists {
            self.add(key, items.clone());
        }
        self.replaced.extend(&other.replaced);
        self.others = text::unique(self.others.iter().chain(&other.others).cloned());
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![
            "services:".to_owned(),
            format!("  {}:", yaml_key(&self.service)),
        ];
        let mut lists = Vec::from_iter(&self.lists);
        lists.retain(|(key, items)| !items.is_empty() || self.replaced.contains(*key));
        lists.sort_by_key(|(key, _)| **key != "devices");
        for (key, items) in lists {
            lines.push(self.heading(key, items.is_empty()));
            // Compose takes a single dollar sign for a variable.
            lines.extend(
                items
                    .iter()
                    .map(|item| format!("      - {}", yaml(&item.replace('$', "$$")))),
            );
        }
        lines.extend(
            self.others
                .iter()
                .flat_map(|other| other.lines())
                .map(|line| format!("    {line}")),
        );
        lines
    }
}
