//! Reads a compiled device tree (Devicetree Specification, chapter 5). Like dtc and Linux, it takes
//! names of any length. Half of all real trees need that, and the dtoolkit crate refuses them.

pub mod overlay;

use anyhow::{Context, Result, ensure};

use crate::text;

pub const MARK: &[u8] = b"\xd0\x0d\xfe\xed";
const BEGIN_NODE: usize = 1;
const END_NODE: usize = 2;
const PROPERTY: usize = 3;
const NOTHING: usize = 4;
const END: usize = 9;
/// Linux's own limit.
const MAX_DEPTH: usize = 64;
const MAX_STRINGS: usize = 16;

#[derive(Clone, Default)]
pub struct Node<'t> {
    name: &'t [u8],
    properties: Vec<(&'t [u8], &'t [u8])>,
    pub children: Vec<Node<'t>>,
}

impl Node<'_> {
    pub fn name(&self) -> String {
        text::from_bytes(self.name)
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        let mut children = self.children.iter();
        children.find(|child| child.name == name.as_bytes())
    }

    fn value(&self, property: &str) -> Option<&[u8]> {
        let mut all = self.properties.iter();
        Some(all.find(|(name, _)| *name == property.as_bytes())?.1)
    }

    /// None if the property is absent.
    pub fn strings(&self, property: &str) -> Vec<String> {
        let value = self.value(property).unwrap_or_default();
        let parts = value.split(|byte| *byte == 0);
        let parts = parts.filter(|part| !part.is_empty()).take(MAX_STRINGS);
        Vec::from_iter(parts.map(|part| text::shorten(&text::from_bytes(part), 100)))
    }
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn name_at(bytes: &[u8], at: usize) -> Option<&[u8]> {
    let rest = bytes.get(at..)?;
    Some(&rest[..memchr::memchr(0, rest)?])
}

fn root<'t>(structure: &'t [u8], names: &'t [u8]) -> Option<Node<'t>> {
    // The first is no node. It only takes the root as its child.
    let mut open = vec![Node::default()];
    let mut at = 0;
    loop {
        let token = number(structure, at)?;
        at += 4;
        match token {
            BEGIN_NODE if open.len() <= MAX_DEPTH => {
                let name = name_at(structure, at)?;
                at += (name.len() + 1).next_multiple_of(4);
                open.push(Node {
                    name,
                    ..Node::default()
                });
            }
            END_NODE => {
                let node = open.pop()?;
                open.last_mut()?.children.push(node);
            }
            PROPERTY => {
                let name = name_at(names, number(structure, at + 4)?)?;
                let value = structure.get(at + 8..)?.get(..number(structure, at)?)?;
                at += 8 + value.len().next_multiple_of(4);
                open.last_mut()?.properties.push((name, value));
            }
            NOTHING => {}
            END if open.len() == 1 => return open.pop()?.children.into_iter().next(),
            _ => return None,
        }
    }
}

pub fn parse(bytes: &[u8]) -> Result<Node<'_>> {
    ensure!(bytes.starts_with(MARK), "it is no device tree");
    // Builds pad the file, so that a boot loader can add to it.
    let whole = number(bytes, 4).and_then(|size| bytes.get(..size));
    let whole = whole.context("it is cut short")?;
    let block = |field: usize| whole.get(number(whole, field)?..);
    let blocks = block(8).zip(block(12));
    blocks
        .and_then(|(structure, names)| root(structure, names))
        .context("it is corrupt")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: &str = "simple-audio-card,bitclock-master";

    fn tree() -> Vec<u8> {
        let text = u32::from_be_bytes(*b"ab\0\0");
        let structure = [1, 0, 1, text, 3, 3, 0, text, 2, 2, 9];
        let names_at = 16 + 4 * structure.len() as u32;
        let header = [0xd00d_feed, names_at + LONG.len() as u32 + 1, 16, names_at];
        let words = header.into_iter().chain(structure);
        let words = words.flat_map(u32::to_be_bytes);
        words.chain(LONG.bytes()).chain([0]).collect()
    }

    #[test]
    fn a_name_may_be_longer_than_the_specification_allows() {
        let bytes = tree();
        assert_eq!(parse(&bytes).unwrap().children[0].strings(LONG), ["ab"]);
    }

    #[test]
    fn a_cut_tree_is_refused_and_no_changed_byte_panics() {
        let bytes = tree();
        for at in 0..bytes.len() {
            assert!(parse(&bytes[..at]).is_err());
            for value in [0, 1, 2, 3, 9, 0xff] {
                let mut changed = bytes.clone();
                changed[at] = value;
                let _ = parse(&changed);
            }
        }
    }
}
