//! The files that make up an image: members of an archive, or files in a directory. It hides which
//! of the two was given from the code that reads manifests.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use nix::libc;

use super::catalog::{Catalog, RecordId};
use super::entries;
use super::input::Input;
use super::layer::{InnerLayers, Layer, Reader};
use super::limits::{self, MAX_DOCUMENT_BYTES, MAX_LAYERS};
use super::manifest::LayerFile;
use super::meter::Meter;
use super::nodes::Nodes;
use crate::text;
use crate::tree::Contents;

pub enum Members {
    Directory(PathBuf),
    Archive { nodes: Nodes, inner: InnerLayers },
}

pub struct Store<'m> {
    pub members: Members,
    pub reader: Reader,
    pub meter: &'m Meter,
}

enum Member {
    File(File),
    Record(RecordId),
}

/// Tells the names of one layer apart from those of another, so that each is read once.
#[derive(PartialEq, Eq, Hash)]
enum LayerKey {
    Name(String),
    Record(RecordId),
}

fn shown(name: &str) -> String {
    text::printable(&text::shorten(name, 200))
}

fn open_without_waiting(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}

impl Store<'_> {
    /// A regular file and its size.
    fn find(&mut self, name: &str) -> Result<Option<(Member, u64)>> {
        let mut path = Vec::new();
        entries::clean_path(&text::to_bytes(name), &mut path);
        match &mut self.members {
            Members::Archive { nodes, .. } => {
                let catalog = &self.reader.catalog;
                Ok(nodes
                    .file(catalog, &path)
                    .map(|id| (Member::Record(id), catalog.record(id).size)))
            }
            Members::Directory(directory) => {
                let path = directory.join(text::to_os(&text::from_bytes(&path)));
                // Looked at first, so that no device is opened and no pipe waited on.
                let opened = path.metadata().and_then(|meta| {
                    if !meta.is_file() {
                        return Ok(None);
                    }
                    Ok(Some((
                        Member::File(open_without_waiting(&path)?),
                        meta.len(),
                    )))
                });
                match opened {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                    other => other.with_context(|| format!("cannot open {}", shown(name))),
                }
            }
        }
    }

    pub fn has(&mut self, name: &str) -> Result<bool> {
        Ok(self.find(name)?.is_some())
    }

    fn bytes(&self, member: &Member, size: u64) -> io::Result<Vec<u8>> {
        if size > MAX_DOCUMENT_BYTES {
            return Err(limits::exceeded(format!(
                "{} MiB for a manifest or configuration",
                MAX_DOCUMENT_BYTES >> 20
            )));
        }
        let mut bytes = vec![0; size as usize];
        let mut filled = 0;
        while let length @ 1.. = match member {
            Member::File(file) => file.read_at(&mut bytes[filled..], filled as u64)?,
            Member::Record(id) => {
                self.reader
                    .catalog
                    .read_at(*id, &mut bytes[filled..], filled as u64)?
            }
        } {
            filled += length;
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    pub fn document<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let (member, size) = self
            .find(name)?
            .with_context(|| format!("{} is missing", shown(name)))?;
        let bytes = self.bytes(&member, size).with_context(|| shown(name))?;
        serde_json::from_slice(&bytes)
            .map_err(|error| anyhow!("{} is corrupt: {}", shown(name), shown(&error.to_string())))
    }

    fn read_layer(&mut self, member: Member, size: u64) -> io::Result<Layer> {
        let (file, range) = match member {
            Member::File(file) => (Rc::new(file), 0..size),
            Member::Record(id) => {
                if let Members::Archive { inner, .. } = &mut self.members
                    && let Some(layer) = inner.remove(&id)
                {
                    return layer;
                }
                let Some(in_place) = self.reader.catalog.in_place(id) else {
                    // It did not look like a layer as it came by: it has no entries, or it is
                    // damaged.
                    let bytes = self
                        .bytes(&member, size)
                        .map_err(|_| io::Error::other("it is not a tar archive"))?;
                    return self
                        .reader
                        .read_layer(Input::derived(&bytes[..], self.meter));
                };
                in_place
            }
        };
        self.reader.read_layer(Input::file(file, range, self.meter))
    }

    fn apply(
        &mut self,
        file: &LayerFile,
        root: &mut Nodes,
        read: &mut HashMap<LayerKey, Layer>,
    ) -> Result<()> {
        let (member, size) = self.find(&file.name)?.context("it is missing")?;
        match file.size {
            Some(stated) if size < stated => bail!("it is cut short: {size} of {stated} bytes"),
            Some(stated) if size > stated => {
                bail!("it is corrupt: {size} bytes where the manifest says {stated}")
            }
            _ => {}
        }
        let key = match member {
            Member::File(_) => LayerKey::Name(file.name.clone()),
            Member::Record(id) => LayerKey::Record(id),
        };
        let layer = match read.remove(&key) {
            Some(layer) => layer,
            None => self.read_layer(member, size)?,
        };
        // Some builders write no end mark. The stated size then shows that nothing was lost.
        if file.size.is_none() {
            layer.require_end_mark()?;
        }
        root.apply_layer(&self.reader.catalog, &layer)?;
        read.insert(key, layer);
        Ok(())
    }

    /// Applies the layers, base first.
    pub fn stack(mut self, layers: &[LayerFile]) -> Result<(Catalog, Nodes)> {
        if layers.len() > MAX_LAYERS {
            bail!(limits::exceeded(format!("{MAX_LAYERS} layers")));
        }
        let mut root = Nodes::new();
        let mut read = HashMap::new();
        for (index, file) in layers.iter().enumerate() {
            self.apply(file, &mut root, &mut read).with_context(|| {
                format!(
                    "layer {} of {} ({})",
                    index + 1,
                    layers.len(),
                    shown(&file.name)
                )
            })?;
        }
        Ok((self.reader.catalog, root))
    }
}
