//! A FAT file system, as a `Tree`. It is a boot partition, so only its small files are read.

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::{Context, Result};

use super::medium::Medium;
use crate::path;
use crate::target::overlay::directory;
use crate::tree::{Contents, Kind, Meta, Tree};

const MAX_DEPTH: usize = 6;
const MAX_ENTRIES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct FatTree {
    files: fatfs::FileSystem<Medium>,
    /// A lookup in the crate reads a whole directory, a few bytes at a time.
    entries: BTreeMap<String, Meta>,
}

fn list_all(files: &fatfs::FileSystem<Medium>) -> io::Result<BTreeMap<String, Meta>> {
    let mut found = BTreeMap::from([("/".to_owned(), directory(0o755))]);
    let mut pending = vec![("/".to_owned(), files.root_dir(), MAX_DEPTH)];
    let mut room = MAX_ENTRIES;
    while let Some((parent, entries, depth)) = pending.pop() {
        for entry in entries.iter().take(room) {
            room = room.saturating_sub(1);
            let entry = entry?;
            let name = entry.file_name();
            if name.starts_with('.') || name.contains('/') {
                continue;
            }
            let real = path::join(&parent, &name);
            let mut meta = directory(0o755);
            meta.id = (0, room as u64);
            if entry.is_file() {
                meta.kind = Kind::File;
                meta.size = entry.len();
            } else if depth > 0 {
                pending.push((real.clone(), entry.to_dir(), depth - 1));
            }
            found.insert(real, meta);
        }
    }
    Ok(found)
}

impl FatTree {
    pub fn open(medium: Medium) -> Result<Self> {
        let files = fatfs::FileSystem::new(medium, fatfs::FsOptions::new());
        let files = files.context("its FAT cannot be read")?;
        let entries = list_all(&files).context("its FAT cannot be read")?;
        Ok(Self { files, entries })
    }
}

impl Tree for FatTree {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let meta = self.entries.get(real).copied();
        meta.ok_or(io::ErrorKind::NotFound.into())
    }

    fn read_link(&self, _: &str) -> io::Result<String> {
        Err(io::ErrorKind::InvalidInput.into())
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let all = self.entries.iter();
        let own = all.filter(|(file, _)| *file != "/" && path::parent(file) == real);
        Ok(Vec::from_iter(own.map(|(file, meta)| {
            (path::name(file).to_owned(), meta.kind)
        })))
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        let file = self.files.root_dir().open_file(real)?;
        let mut content = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut content)?;
        Ok(Box::new(content))
    }
}
