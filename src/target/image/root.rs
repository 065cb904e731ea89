//! The finished root file system, as a target sees it. It is a `Tree`, so no other code needs to
//! know about layers.

use std::io;
use std::rc::Rc;

use super::catalog::{Catalog, Data, RecordId};
use super::nodes::{NodeId, Nodes};
use crate::text;
use crate::tree::{Contents, DeviceNumber, Kind, MAX_DIRECTORY_ENTRIES, Meta, Tree, Walk};

/// Devices that no disk has, since a container's tree is mixed with volumes from the host.
const RECORDED_DEVICE: u64 = u64::MAX;
const IMPLIED_DEVICE: u64 = u64::MAX - 1;

pub struct Root {
    catalog: Rc<Catalog>,
    nodes: Nodes,
    top: NodeId,
}

struct OpenFile {
    catalog: Rc<Catalog>,
    record: RecordId,
}

impl Contents for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.catalog.read_at(self.record, buffer, offset)
    }
}

impl Root {
    pub fn boxed(catalog: Catalog, nodes: Nodes, top: NodeId) -> Box<dyn Tree> {
        Box::new(Self {
            catalog: Rc::new(catalog),
            nodes,
            top,
        })
    }

    fn find(&self, real: &str) -> io::Result<NodeId> {
        self.nodes
            .descend(&self.catalog, self.top, &text::to_bytes(real))
            .ok_or(io::ErrorKind::NotFound.into())
    }

    fn name(&self, id: NodeId) -> &[u8] {
        self.catalog.name(self.nodes.name(id))
    }
}

impl Tree for Root {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let node = self.find(real)?;
        let Some(id) = self.nodes.record(node) else {
            let id = (IMPLIED_DEVICE, node.into());
            let device = DeviceNumber::default();
            return Ok(Meta {
                kind: Kind::Directory,
                mode: 0o755,
                uid: 0,
                gid: 0,
                size: 0,
                id,
                device,
            });
        };
        let record = self.catalog.record(id);
        Ok(Meta {
            kind: record.kind,
            mode: record.mode.into(),
            uid: record.uid,
            gid: record.gid,
            size: record.size,
            id: (RECORDED_DEVICE, id.0.into()),
            device: if let Data::Device(number) = record.data {
                number
            } else {
                DeviceNumber::default()
            },
        })
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        let to = self
            .nodes
            .link(&self.catalog, self.find(real)?)
            .ok_or(io::ErrorKind::InvalidInput)?;
        Ok(text::from_bytes(self.catalog.name(to)))
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let directory = self.find(real)?;
        if self.nodes.kind(&self.catalog, directory) != Kind::Directory {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let children = self.nodes.children(directory).take(MAX_DIRECTORY_ENTRIES);
        Ok(children
            .map(|id| {
                (
                    text::from_bytes(self.name(id)),
                    self.nodes.kind(&self.catalog, id),
                )
            })
            .collect())
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        let record = self
            .nodes
            .record(self.find(real)?)
            .filter(|id| self.catalog.record(*id).kind == Kind::File);
        Ok(Box::new(OpenFile {
            catalog: Rc::clone(&self.catalog),
            record: record.ok_or(io::ErrorKind::InvalidInput)?,
        }))
    }

    /// Goes from node to node, where the default would look up and copy every path.
    fn walk(
        &self,
        real: &str,
        depth: usize,
        visit: &mut dyn FnMut(&str, io::Result<Kind>) -> Walk,
    ) {
        let Ok(start) = self.find(real) else { return };
        let mut path = real.trim_end_matches('/').to_owned();
        let mut open = vec![(self.nodes.children(start), path.len())];
        while let Some((children, length)) = open.last_mut() {
            path.truncate(*length);
            let Some(child) = children.next() else {
                open.pop();
                continue;
            };
            path.push('/');
            match str::from_utf8(self.name(child)) {
                Ok(name) if name.is_ascii() => path.push_str(name),
                _ => path.push_str(&text::from_bytes(self.name(child))),
            }
            let kind = self.nodes.kind(&self.catalog, child);
            match visit(&path, Ok(kind)) {
                Walk::Stop => return,
                Walk::Continue if kind == Kind::Directory && open.len() < depth => {
                    open.push((self.nodes.children(child), path.len()));
                }
                _ => {}
            }
        }
    }
}
