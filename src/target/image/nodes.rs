//! The directory tree that layers add up to. An image may have millions of entries, so the tree is
//! kept compact.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;

use hashbrown::HashTable;

use super::catalog::{Catalog, Data, Record, RecordId, Span};
use super::input;
use super::layer::Layer;
use super::limits::{self, MAX_ENTRIES, MAX_LINKS, MAX_STEPS};
use crate::tree::Kind;
use crate::{path, text};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

pub type NodeId = u32;
pub const ROOT: NodeId = 0;
/// Ends a list of siblings, which the root is never in.
const END: NodeId = ROOT;
/// The record of a directory that the archive only implies.
const IMPLIED: RecordId = RecordId(u32::MAX);

struct Node {
    parent: NodeId,
    name: Span,
    record: RecordId,
    first_child: NodeId,
    next_sibling: NodeId,
    /// It stays in its list of siblings, and what lies below it can no longer be reached.
    removed: bool,
}

pub struct Nodes {
    nodes: Vec<Node>,
    /// Each with its hash, so that the table grows without visiting the nodes in random order.
    by_name: HashTable<(NodeId, u32)>,
    hasher: RandomState,
    steps: u64,
}

/// What to do where a path leads to something other than a directory.
#[derive(Clone, Copy)]
enum Goal<'s> {
    /// Makes a directory there.
    Create,
    /// Gives up, as it does at any of these links.
    Find { barred: &'s HashSet<NodeId> },
}

/// The table takes its tag from the highest bits and its slot from the lowest.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn misplaced(record: &Record, catalog: &Catalog, cause: &str) -> io::Error {
    let [directory, name] =
        [record.directory, record.name].map(|span| text::from_bytes(catalog.name(span)));
    input::corrupt(format!(
        "{} {cause}",
        text::printable(&path::join(&format!("/{directory}"), &name))
    ))
}

impl Nodes {
    pub fn new() -> Self {
        let name = Span::default();
        let record = IMPLIED;
        let root = Node {
            parent: ROOT,
            name,
            record,
            first_child: END,
            next_sibling: END,
            removed: false,
        };
        Self {
            nodes: vec![root],
            by_name: HashTable::new(),
            hasher: RandomState::new(),
            steps: 0,
        }
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub fn name(&self, id: NodeId) -> Span {
        self.node(id).name
    }

    /// Nothing for a directory that the archive only implies.
    pub fn record(&self, id: NodeId) -> Option<RecordId> {
        Some(self.node(id).record).filter(|record| *record != IMPLIED)
    }

    pub fn kind(&self, catalog: &Catalog, id: NodeId) -> Kind {
        self.record(id)
            .map_or(Kind::Directory, |record| catalog.record(record).kind)
    }

    pub fn link(&self, catalog: &Catalog, id: NodeId) -> Option<Span> {
        match catalog.record(self.record(id)?).data {
            Data::Symlink(to) => Some(to),
            _ => None,
        }
    }

    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let listed = |id: NodeId| Some(id).filter(|id| *id != END);
        let all = std::iter::successors(listed(self.node(id).first_child), move |id| {
            listed(self.node(*id).next_sibling)
        });
        all.filter(|id| !self.node(*id).removed)
    }

    fn hash(&self, parent: NodeId, name: &[u8]) -> u32 {
        self.hasher.hash_one((parent, name)) as u32
    }

    pub fn child(&self, catalog: &Catalog, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        self.hashed_child(catalog, parent, name, self.hash(parent, name))
    }

    fn hashed_child(
        &self,
        catalog: &Catalog,
        parent: NodeId,
        name: &[u8],
        hash: u32,
    ) -> Option<NodeId> {
        self.by_name
            .find(widen(hash), |&(id, other): &(NodeId, u32)| {
                other == hash
                    && self.node(id).parent == parent
                    && catalog.name(self.node(id).name) == name
            })
            .map(|(id, _)| *id)
    }

    /// Follows no link.
    pub fn descend(&self, catalog: &Catalog, from: NodeId, path: &[u8]) -> Option<NodeId> {
        let mut parts = path
            .split(|byte| *byte == b'/')
            .filter(|part| !part.is_empty());
        parts.try_fold(from, |here, part| self.child(catalog, here, part))
    }

    fn remove(&mut self, catalog: &Catalog, id: NodeId) {
        self.nodes[id as usize].removed = true;
        let hash = self.hash(self.node(id).parent, catalog.name(self.name(id)));
        if let Ok(found) = self
            .by_name
            .find_entry(widen(hash), |(other, _)| *other == id)
        {
            found.remove();
        }
    }

    /// A directory over a directory keeps its contents. Anything else replaces what was there.
    fn put(
        &mut self,
        catalog: &Catalog,
        parent: NodeId,
        name: Span,
        record: RecordId,
    ) -> io::Result<NodeId> {
        let hash = self.hash(parent, catalog.name(name));
        if let Some(old) = self.hashed_child(catalog, parent, catalog.name(name), hash) {
            let is_directory = record == IMPLIED || catalog.record(record).kind == Kind::Directory;
            if is_directory || self.kind(catalog, old) != Kind::Directory {
                self.nodes[old as usize].record = record;
                return Ok(old);
            }
            self.remove(catalog, old);
        }
        if self.nodes.len() > MAX_ENTRIES {
            return Err(limits::too_many_entries());
        }
        let id = self.nodes.len() as NodeId;
        let next_sibling = std::mem::replace(&mut self.nodes[parent as usize].first_child, id);
        self.nodes.push(Node {
            parent,
            name,
            record,
            first_child: END,
            next_sibling,
            removed: false,
        });
        self.by_name
            .insert_unique(widen(hash), (id, hash), |(_, hash)| widen(*hash));
        Ok(id)
    }

    fn step(&mut self, steps: usize) -> io::Result<()> {
        self.steps += steps as u64;
        if self.steps > MAX_STEPS {
            return Err(limits::exceeded(format!(
                "{MAX_STEPS} steps to place its entries"
            )));
        }
        Ok(())
    }

    /// Follows every link as the kernel would after a `chroot`.
    fn resolve(
        &mut self,
        catalog: &Catalog,
        from: NodeId,
        path: Span,
        goal: Goal,
    ) -> io::Result<Option<NodeId>> {
        let mut here = from;
        let mut rest = path;
        let mut links = 0;
        let mut suspended = Vec::new();
        loop {
            if rest.start >= rest.end {
                let Some(outer) = suspended.pop() else {
                    return Ok(Some(here));
                };
                rest = outer;
                continue;
            }
            let part = catalog
                .name(rest)
                .split(|byte| *byte == b'/')
                .next()
                .unwrap_or_default();
            let name = Span {
                start: rest.start,
                end: rest.start + part.len() as u32,
            };
            rest.start = name.end + 1;
            // A long name costs more to hash.
            self.step(1 + part.len() / 64)?;
            let found = match part {
                b"" | b"." => continue,
                b".." => Some(self.node(here).parent),
                _ => self.child(catalog, here, part),
            };
            here = match (found, found.and_then(|id| self.link(catalog, id)), goal) {
                (Some(id), Some(_), Goal::Find { barred })
                    if links == MAX_LINKS || barred.contains(&id) =>
                {
                    return Ok(None);
                }
                (_, Some(_), _) if links == MAX_LINKS => return Ok(None),
                (_, Some(to), _) => {
                    links += 1;
                    suspended.push(std::mem::replace(&mut rest, to));
                    if catalog.name(to).starts_with(b"/") {
                        ROOT
                    } else {
                        here
                    }
                }
                (Some(id), _, Goal::Find { .. }) => id,
                (None, _, Goal::Find { .. }) => return Ok(None),
                (Some(id), _, Goal::Create) if self.kind(catalog, id) == Kind::Directory => id,
                (_, _, Goal::Create) => self.put(catalog, here, name, IMPLIED)?,
            };
        }
    }

    /// The regular file at `path`, which may itself be a link to it.
    pub fn file(&mut self, catalog: &Catalog, path: &[u8]) -> Option<RecordId> {
        let mut id = self.descend(catalog, ROOT, path)?;
        if self.link(catalog, id).is_some() {
            let &Node { parent, name, .. } = self.node(id);
            id = self
                .resolve(
                    catalog,
                    parent,
                    name,
                    Goal::Find {
                        barred: &HashSet::new(),
                    },
                )
                .ok()??;
        }
        if self.kind(catalog, id) == Kind::File {
            self.record(id)
        } else {
            None
        }
    }

    /// Adds an image's layer. Its whiteouts concern lower layers only, so they go first wherever
    /// they stand.
    pub fn apply_layer(&mut self, catalog: &Catalog, layer: &Layer) -> io::Result<()> {
        let is_whiteout =
            |id: &RecordId| catalog.name(catalog.record(*id).name).starts_with(WHITEOUT);
        let (whiteouts, entries): (Vec<_>, Vec<_>) =
            layer.records.iter().copied().partition(is_whiteout);
        if !whiteouts.is_empty() {
            let barred = self.replaced_links(catalog, &entries)?;
            whiteouts
                .into_iter()
                .try_for_each(|id| self.white_out(catalog, catalog.record(id), &barred))?;
        }
        self.add(catalog, &entries)
    }

    /// A whiteout in a directory that replaces a link must not reach what the link led to.
    fn replaced_links(
        &mut self,
        catalog: &Catalog,
        entries: &[RecordId],
    ) -> io::Result<HashSet<NodeId>> {
        let mut links = HashSet::new();
        let none = HashSet::new();
        for record in entries
            .iter()
            .map(|id| catalog.record(*id))
            .filter(|record| record.kind == Kind::Directory)
        {
            let parent = self.resolve(
                catalog,
                ROOT,
                record.directory,
                Goal::Find { barred: &none },
            )?;
            let old =
                parent.and_then(|parent| self.child(catalog, parent, catalog.name(record.name)));
            links.extend(old.filter(|old| self.link(catalog, *old).is_some()));
        }
        Ok(links)
    }

    fn white_out(
        &mut self,
        catalog: &Catalog,
        marker: &Record,
        barred: &HashSet<NodeId>,
    ) -> io::Result<()> {
        self.step(1)?;
        let Some(directory) =
            self.resolve(catalog, ROOT, marker.directory, Goal::Find { barred })?
        else {
            return Ok(());
        };
        let name = catalog.name(marker.name);
        if name == OPAQUE {
            for child in self.children(directory).collect::<Vec<_>>() {
                self.remove(catalog, child);
            }
            self.nodes[directory as usize].first_child = END;
        } else if let Some(hidden) = self.child(catalog, directory, &name[WHITEOUT.len()..]) {
            self.remove(catalog, hidden);
        }
        Ok(())
    }

    /// Adds entries in order, taking no name for a whiteout.
    pub fn add(&mut self, catalog: &Catalog, entries: &[RecordId]) -> io::Result<()> {
        // The last directory, if no link or `..` led to it: then nothing put into it can change the
        // way there.
        let mut known: Option<(Span, NodeId)> = None;
        for &id in entries {
            let record = catalog.record(id);

            let name = catalog.name(record.name);
            self.step(1 + name.len() / 64)?;
            if name.is_empty() {
                if record.kind == Kind::Directory {
                    self.nodes[ROOT as usize].record = id;
                }
                continue;
            }
            let parent = match known.filter(|(directory, _)| *directory == record.directory) {
                Some((_, parent)) => parent,
                None => {
                    self.step(catalog.name(record.directory).len() / 8)?;
                    let direct = self.descend(catalog, ROOT, catalog.name(record.directory));
                    let direct = direct.filter(|id| self.kind(catalog, *id) == Kind::Directory);
                    known = direct.map(|parent| (record.directory, parent));
                    match direct {
                        Some(parent) => parent,
                        None => (self.resolve(catalog, ROOT, record.directory, Goal::Create)?)
                            .ok_or_else(|| misplaced(record, catalog, "lies in a loop of links"))?,
                    }
                }
            };
            let file = match record.data {
                Data::HardLink(to) => self.linked_file(catalog, to)?.ok_or_else(|| {
                    misplaced(
                        record,
                        catalog,
                        "is a hard link to a file that is not there",
                    )
                })?,
                _ => id,
            };
            self.put(catalog, parent, record.name, file)?;
        }
        Ok(())
    }

    fn linked_file(&mut self, catalog: &Catalog, path: Span) -> io::Result<Option<RecordId>> {
        let split = memchr::memrchr(b'/', catalog.name(path)).map_or(0, |slash| slash + 1);
        let directory = Span {
            end: path.start + split as u32,
            ..path
        };
        let parent = self.resolve(
            catalog,
            ROOT,
            directory,
            Goal::Find {
                barred: &HashSet::new(),
            },
        )?;
        let file =
            parent.and_then(|parent| self.child(catalog, parent, &catalog.name(path)[split..]));
        Ok(file
            .filter(|id| self.kind(catalog, *id) != Kind::Directory)
            .and_then(|id| self.record(id)))
    }
}
