//! Lays an overlay over its base, as a boot loader does (dtc, Documentation/dt-object-internal.txt).
//! Phandles are not renumbered, since only names, `compatible` and `status` are read afterwards.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::Node;
use crate::text;

const CONTENT: &str = "__overlay__";

pub struct Overlaid<'t> {
    pub root: Node<'t>,
    /// From a label to its node's path. An overlay may use those of an earlier one.
    labels: BTreeMap<String, String>,
}

fn labels_of(root: &Node) -> Vec<(String, String)> {
    let symbols = root.child("__symbols__");
    let properties = symbols.into_iter().flat_map(|node| &node.properties);
    let text_of = |bytes| text::from_bytes(bytes).trim_end_matches('\0').to_owned();
    Vec::from_iter(properties.map(|(label, path)| (text_of(label), text_of(path))))
}

impl<'t> Node<'t> {
    /// A name may leave out the address.
    fn position_of(&self, name: &[u8]) -> Option<usize> {
        self.children.iter().position(|child| {
            child.name == name || child.name.split(|byte| *byte == b'@').next() == Some(name)
        })
    }

    fn at_path(&mut self, path: &str) -> Option<&mut Self> {
        let mut node = self;
        for part in path.split('/').filter(|part| !part.is_empty()) {
            let index = node.position_of(part.as_bytes())?;
            node = &mut node.children[index];
        }
        Some(node)
    }

    fn path_of_phandle(&self, phandle: &[u8]) -> Option<String> {
        if self.value("phandle") == Some(phandle) {
            return Some(String::new());
        }
        self.children.iter().find_map(|child| {
            let below = child.path_of_phandle(phandle)?;
            Some(format!("/{}{below}", child.name()))
        })
    }

    fn merge(&mut self, other: &Self) {
        for (name, value) in &other.properties {
            self.properties.retain(|(known, _)| known != name);
            self.properties.push((name, value));
        }
        for child in &other.children {
            match self.position_of(child.name) {
                Some(index) => self.children[index].merge(child),
                None => self.children.push(child.clone()),
            }
        }
    }
}

impl<'t> Overlaid<'t> {
    pub fn new(root: Node<'t>) -> Self {
        let labels = labels_of(&root).into_iter().collect();
        Self { root, labels }
    }

    /// Nothing for a fragment that changes a node of the overlay's own.
    fn target_of(&self, overlay: &Node, fragment: &Node) -> Result<Option<String>> {
        if let Some(path) = fragment.strings("target-path").pop() {
            let aliases = self.root.child("aliases");
            let aliased = aliases.and_then(|aliases| aliases.strings(&path).pop());
            return Ok(Some(aliased.unwrap_or(path)));
        }
        let place = text::to_bytes(&format!("/{}:target:0", fragment.name()));
        let fixups = overlay.child("__fixups__");
        for (label, places) in fixups.into_iter().flat_map(|node| &node.properties) {
            if places.split(|byte| *byte == 0).any(|used| used == place) {
                return Ok(self.labels.get(&text::from_bytes(label)).cloned());
            }
        }
        let local = overlay.child("__local_fixups__");
        let own = local.and_then(|node| node.child(&fragment.name()));
        if own.is_some_and(|node| node.value("target").is_some()) {
            return Ok(None);
        }
        let phandle = fragment.value("target");
        let path = phandle.and_then(|phandle| self.root.path_of_phandle(phandle));
        path.map(Some).context("a fragment has no target")
    }

    pub fn apply(&mut self, overlay: &Node<'t>) -> Result<()> {
        let fixups = overlay.child("__fixups__");
        for (label, _) in fixups.into_iter().flat_map(|node| &node.properties) {
            let label = text::from_bytes(label);
            if !self.labels.contains_key(&label) {
                bail!("the tree has no label {}", text::shorten(&label, 100));
            }
        }
        let own_labels = labels_of(overlay);
        for fragment in &overlay.children {
            let Some(content) = fragment.child(CONTENT) else {
                continue;
            };
            let Some(path) = self.target_of(overlay, fragment)? else {
                continue;
            };
            let node = self.root.at_path(&path);
            let node = node.with_context(|| format!("the tree has no node {path}"))?;
            node.merge(content);
            let prefix = format!("/{}/{CONTENT}", fragment.name());
            for (label, inner) in &own_labels {
                if let Some(below) = inner.strip_prefix(&prefix) {
                    self.labels.insert(label.clone(), format!("{path}{below}"));
                }
            }
        }
        Ok(())
    }
}

/// Whether a parameter of a Raspberry Pi overlay may switch a fragment or a node. One that starts
/// with the phandle 0 switches fragments.
pub fn is_switch(overlay: &Node, parameter: &str) -> bool {
    let overrides = overlay.child("__overrides__");
    let value = overrides.and_then(|node| node.value(parameter));
    value.is_some_and(|value| {
        value.starts_with(&[0; 4]) || memchr::memmem::find(value, b"status").is_some()
    })
}
