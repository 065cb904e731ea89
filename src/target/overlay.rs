//! A container's own files with host paths laid over them, as its engine would mount them. A
//! stopped container has no process to look through, so its view is put together here.

use std::io;
use std::rc::Rc;

use super::ids::IdMaps;
use super::launch::Mapping;
use super::user::Credentials;
use crate::path;
use crate::tree::AclEntry;
use crate::tree::{Contents, DeviceNumber, Kind, Meta, Tree};

/// What an engine adds to an image. All paths are real ones.
#[derive(Default)]
pub struct Additions {
    pub volumes: Vec<Mapping>,
    pub devices: Vec<Mapping>,
    /// Files whose content the engine is given.
    pub files: Vec<(String, Vec<u8>)>,
    /// The mount points of new file systems in memory.
    pub empty: Vec<String>,
    /// Listing their parent must not touch them.
    pub remote_mounts: Vec<String>,
    /// With a user namespace, the image's files have other owners on the host.
    pub ids: Option<IdMaps>,
}

pub struct Overlay {
    base: Rc<dyn Tree>,
    host: Rc<dyn Tree>,
    added: Additions,
}

pub fn directory(mode: u32) -> Meta {
    Meta {
        kind: Kind::Directory,
        mode,
        uid: 0,
        gid: 0,
        size: 0,
        id: (0, 0),
        device: DeviceNumber::default(),
    }
}

impl Overlay {
    pub fn new(base: Rc<dyn Tree>, host: Rc<dyn Tree>, added: Additions) -> Self {
        Self { base, host, added }
    }

    fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.added.devices.iter().chain(&self.added.volumes)
    }

    fn mapping_of(&self, real: &str) -> Option<&Mapping> {
        self.mappings()
            .filter(|mapping| path::is_within(real, &mapping.inside))
            .max_by_key(|mapping| mapping.inside.len())
    }

    fn route(&self, real: &str) -> (&dyn Tree, String) {
        match self.mapping_of(real) {
            Some(mapping) => {
                let routed = match real[mapping.inside.len()..].trim_start_matches('/') {
                    "" => mapping.host.clone(),
                    below => path::join(&mapping.host, below),
                };
                (self.host.as_ref(), routed)
            }
            None => (self.base.as_ref(), real.to_owned()),
        }
    }

    fn given_file(&self, real: &str) -> Option<&Vec<u8>> {
        let mut files = self.added.files.iter();
        Some(&files.find(|(file, _)| file == real)?.1)
    }

    /// For a path that is not the host's.
    fn own_stat(&self, real: &str) -> io::Result<Meta> {
        if let Some(content) = self.given_file(real) {
            return Ok(Meta {
                kind: Kind::File,
                size: content.len() as u64,
                ..directory(0o444)
            });
        }
        match self
            .added
            .empty
            .iter()
            .find(|point| path::is_within(real, point))
        {
            Some(point) if point == real => Ok(directory(0o1777)),
            Some(_) => Err(io::ErrorKind::NotFound.into()),
            None => self.base.stat(real),
        }
    }

    /// The names that mappings add to a directory, which the engine creates on the way down.
    fn added_names(&self, real: &str) -> impl Iterator<Item = &str> {
        let prefix = path::join(real, "");
        let points = self
            .mappings()
            .map(|mapping| &mapping.inside)
            .chain(self.added.files.iter().map(|(file, _)| file))
            .chain(&self.added.empty);
        points.filter_map(move |point| point.strip_prefix(&prefix)?.split('/').next())
    }
}

impl Tree for Overlay {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let or_made = |error| {
            self.added_names(real)
                .next()
                .map(|_| directory(0o755))
                .ok_or(error)
        };
        if self.mapping_of(real).is_some() {
            return self.host.stat(&self.route(real).1).or_else(or_made);
        }
        let mut meta = self.own_stat(real).or_else(or_made)?;
        if let Some(ids) = &self.added.ids {
            let owner = ids.outward(&Credentials::new(meta.uid, meta.gid, Vec::new()));
            meta.uid = owner.uid;
            meta.gid = owner.gid;
        }
        Ok(meta)
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        let (tree, routed) = self.route(real);
        tree.read_link(&routed)
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let (tree, routed) = self.route(real);
        let is_emptied = self.mapping_of(real).is_none()
            && self
                .added
                .empty
                .iter()
                .any(|point| path::is_within(real, point));
        let listed = if is_emptied {
            self.own_stat(real).map(|_| Vec::new())
        } else {
            tree.list(&routed)
        };
        let mut entries = listed.or_else(|error| {
            self.added_names(real)
                .next()
                .map(|_| Vec::new())
                .ok_or(error)
        })?;
        for name in self.added_names(real) {
            entries.retain(|(listed, _)| listed != name);
            let added = path::join(real, name);
            let kind = if self.added.remote_mounts.contains(&added) {
                Ok(Kind::Directory)
            } else {
                self.stat(&added).map(|meta| meta.kind)
            };
            entries.extend(kind.map(|kind| (name.to_owned(), kind)));
        }
        Ok(entries)
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        if let Some(content) = self.given_file(real) {
            return Ok(Box::new(content.clone()));
        }
        let (tree, routed) = self.route(real);
        tree.open(&routed)
    }

    fn answers(&self, real: &str) -> bool {
        let (tree, routed) = self.route(real);
        tree.answers(&routed)
    }

    fn acl(&self, real: &str) -> Vec<AclEntry> {
        let (tree, routed) = self.route(real);
        // `--device` copies a node without its ACL. In a user namespace it cannot, and mounts the
        // node itself.
        let is_copy = self.added.ids.is_none()
            && self
                .added
                .devices
                .iter()
                .any(|device| device.inside == real);
        if is_copy {
            Vec::new()
        } else {
            tree.acl(&routed)
        }
    }
}
