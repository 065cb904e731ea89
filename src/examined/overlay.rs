//! A container's own files with host paths laid over them, as its engine would mount them. A stopped container has no
//! process to look through, so its view is put together here.

use std::io;

use super::directory::Directory;
use super::launch::Mapping;
use crate::path;
use crate::tree::AclEntry;
use crate::tree::{Contents, DeviceNumber, Kind, Meta, Tree};

pub struct Overlay {
    base: Box<dyn Tree>,
    host: Directory,
    /// Both sides are real paths.
    mappings: Vec<Mapping>,
    /// `--device` copies the mode and owner of a node, but not its ACL.
    copied_nodes: Vec<String>,
    /// Listing their parent must not touch them.
    remote_mounts: Vec<String>,
}

impl Overlay {
    pub fn new(base: Box<dyn Tree>, volumes: Vec<Mapping>, devices: Vec<Mapping>, remote_mounts: Vec<String>) -> Self {
        let copied_nodes = devices.iter().map(|device| device.inside.clone()).collect();
        Self { base, host: Directory::new("/"), mappings: [devices, volumes].concat(), copied_nodes, remote_mounts }
    }

    fn route(&self, real: &str) -> (&dyn Tree, String) {
        let covering = self.mappings.iter().filter(|mapping| path::is_within(real, &mapping.inside));
        match covering.max_by_key(|mapping| mapping.inside.len()) {
            Some(mapping) => (&self.host, format!("{}{}", mapping.host, &real[mapping.inside.len()..])),
            None => (self.base.as_ref(), real.to_owned()),
        }
    }

    /// The names that mappings add to a directory, which the engine creates on the way down.
    fn added_names(&self, real: &str) -> impl Iterator<Item = &str> {
        let prefix = path::join(real, "");
        self.mappings.iter().filter_map(move |mapping| mapping.inside.strip_prefix(&prefix)?.split('/').next())
    }
}

impl Tree for Overlay {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let (tree, routed) = self.route(real);
        tree.stat(&routed).or_else(|error| match self.added_names(real).next() {
            Some(_) => {
                let device = DeviceNumber::default();
                Ok(Meta { kind: Kind::Directory, mode: 0o755, uid: 0, gid: 0, size: 0, id: (0, 0), device })
            }
            None => Err(error),
        })
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        let (tree, routed) = self.route(real);
        tree.read_link(&routed)
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let (tree, routed) = self.route(real);
        let mut entries =
            tree.list(&routed).or_else(|error| self.added_names(real).next().map(|_| Vec::new()).ok_or(error))?;
        for name in self.added_names(real) {
            entries.retain(|(listed, _)| listed != name);
            let added = path::join(real, name);
            let kind = if self.remote_mounts.contains(&added) {
                Ok(Kind::Directory)
            } else {
                self.stat(&added).map(|meta| meta.kind)
            };
            entries.extend(kind.map(|kind| (name.to_owned(), kind)));
        }
        Ok(entries)
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        let (tree, routed) = self.route(real);
        tree.open(&routed)
    }

    fn answers(&self, real: &str) -> bool {
        let (tree, routed) = self.route(real);
        tree.answers(&routed)
    }

    fn acl(&self, real: &str) -> Vec<AclEntry> {
        let (tree, routed) = self.route(real);
        if self.copied_nodes.iter().any(|node| node == real) { Vec::new() } else { tree.acl(&routed) }
    }
}
