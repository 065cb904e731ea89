//! An ext2, ext3 or ext4 file system, as a `Tree`.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::io;

use anyhow::{Context, Result, ensure};
use ext4_view::{Ext4, Ext4Error, FileType};
use hashbrown::HashMap;

use super::damage::Damage;
use super::medium::{Medium, number};
use super::replayed::Replayed;
use crate::tree::{Contents, DeviceNumber, Kind, MAX_DIRECTORY_ENTRIES, Meta, Tree};
use crate::{path, text};

const HAS_64_BITS: u64 = 0x80;
/// The reader makes room for all block groups at once. A disk of 2 TiB has this many.
const MAX_GROUPS: u64 = 1 << 18;
/// A device that no disk has.
const DEVICE: u64 = u64::MAX - 2;

pub struct Ext4Tree {
    files: Ext4,
    damage: Damage,
    hasher: RandomState,
    /// By directory, the hash of its entries.
    listed: RefCell<HashMap<String, u64>>,
}

fn kind_of(file_type: FileType) -> Kind {
    match file_type {
        FileType::Regular => Kind::File,
        FileType::Directory => Kind::Directory,
        FileType::Symlink => Kind::Link,
        FileType::CharacterDevice => Kind::CharDevice,
        FileType::BlockDevice => Kind::BlockDevice,
        FileType::Fifo => Kind::Fifo,
        FileType::Socket => Kind::Socket,
    }
}

fn not_read(error: &Ext4Error) -> String {
    format!(
        "it is an ext4 with a feature that cldoctor does not read ({error}); mount it with `mount \
        -o loop,ro FILE DIR`, and use --root DIR"
    )
}

fn failure(damage: &Damage, real: &str, error: Ext4Error) -> io::Error {
    match error {
        Ext4Error::Incompatible(_) => damage.note(not_read(&error)),
        Ext4Error::Encrypted => damage.note(format!("{real} is encrypted")),
        Ext4Error::Corrupt(_) | Ext4Error::Io(_) => {
            damage.note(format!("it is corrupt at {real}: {error}"))
        }
        _ => io::ErrorKind::NotFound.into(),
    }
}

struct OpenFile {
    file: RefCell<ext4_view::File>,
    real: String,
    damage: Damage,
}

impl Contents for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut file = self.file.borrow_mut();
        if offset >= file.metadata().len() {
            return Ok(0);
        }
        // Seeking starts again from the file's first block.
        let sought = if file.position() == offset {
            Ok(())
        } else {
            file.seek_to(offset)
        };
        sought
            .and_then(|()| file.read_bytes(buffer))
            .map_err(|error| failure(&self.damage, &self.real, error))
    }
}

impl Ext4Tree {
    pub fn open(medium: Medium, damage: Damage) -> Result<Self> {
        let head = medium.slice(1024, 1024)?;
        let high = if number(&head, 0x60, 4) & HAS_64_BITS == 0 {
            0
        } else {
            number(&head, 0x150, 4)
        };
        let blocks = high << 32 | number(&head, 0x4, 4);
        let size = blocks.saturating_mul(1024 << number(&head, 0x18, 4).min(32));
        ensure!(
            size <= medium.length,
            "it is cut short: its file system has {size} bytes, and only {} are there",
            medium.length
        );
        ensure!(
            blocks / number(&head, 0x20, 4).max(1) <= MAX_GROUPS,
            "it is corrupt: it claims more than {MAX_GROUPS} block groups"
        );
        let replayed = Replayed::open(medium).context("it is corrupt")?;
        let files = Ext4::load(Box::new(replayed)).map_err(|error| match error {
            Ext4Error::Incompatible(_) => anyhow::anyhow!(not_read(&error)),
            _ => anyhow::anyhow!("it is corrupt: {error}"),
        })?;
        Ok(Self {
            files,
            damage,
            hasher: RandomState::new(),
            listed: RefCell::default(),
        })
    }

    pub fn label(&self) -> String {
        text::from_bytes(self.files.label().as_bytes())
            .trim_end_matches('\0')
            .to_owned()
    }

    pub fn uuid(&self) -> String {
        self.files.uuid().to_string()
    }

    /// The same for hard links. The crate shows an inode's number only in a file's debug text.
    fn identity(&self, real: &str, kind: Kind) -> io::Result<u64> {
        if kind != Kind::File {
            return Ok(self.hasher.hash_one(real));
        }
        let file = self.at(real, |path| self.files.open(path))?;
        Ok(self.hasher.hash_one(format!("{file:?}")))
    }

    fn at<T>(&self, real: &str, read: impl FnOnce(&[u8]) -> Result<T, Ext4Error>) -> io::Result<T> {
        read(&text::to_bytes(real)).map_err(|error| failure(&self.damage, real, error))
    }

    /// The reader shows no inode numbers. So a loop is a directory with the entries of one above
    /// it, and with no bottom.
    fn is_loop(&self, real: &str, entries: u64) -> bool {
        let mut listed = self.listed.borrow_mut();
        listed.insert(real.to_owned(), entries);
        let above = std::iter::successors(Some(real), |below| {
            if *below != "/" {
                Some(path::parent(below))
            } else {
                None
            }
        })
        .skip(1);
        above
            .filter(|directory| listed.get(*directory) == Some(&entries))
            .any(|directory| {
                let round = &real[directory.trim_end_matches('/').len()..];
                self.files
                    .symlink_metadata(&text::to_bytes(&format!("{real}{}", round.repeat(8)))[..])
                    .is_ok_and(|meta| meta.is_dir())
            })
    }
}

fn named_entry(entry: ext4_view::DirEntry) -> Result<(String, Kind), ext4_view::Ext4Error> {
    Ok((
        text::from_bytes(entry.file_name().as_ref()),
        kind_of(entry.file_type()?),
    ))
}

impl Tree for Ext4Tree {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let meta = self.at(real, |path| self.files.symlink_metadata(path))?;
        let kind = kind_of(meta.file_type());
        Ok(Meta {
            kind,
            mode: u32::from(meta.mode()) & 0o7777,
            uid: meta.uid(),
            gid: meta.gid(),
            size: meta.len(),
            id: (DEVICE, self.identity(real, kind)?),
            device: DeviceNumber::default(),
        })
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        Ok(text::from_bytes(
            self.at(real, |path| self.files.read_link(path))?.as_ref(),
        ))
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let mut entries: Vec<(String, Kind)> = self.at(real, |path| {
            self.files
                .read_dir(path)?
                .take(MAX_DIRECTORY_ENTRIES)
                .map(|entry| named_entry(entry?))
                .collect()
        })?;
        entries.retain(|(name, _)| name != "." && name != "..");
        if self.is_loop(
            real,
            self.hasher
                .hash_one(Vec::from_iter(entries.iter().map(|(name, _)| name))),
        ) {
            return Err(self
                .damage
                .note(format!("it is corrupt: {real} is a directory loop")));
        }
        Ok(entries)
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        let file = RefCell::new(self.at(real, |path| self.files.open(path))?);
        Ok(Box::new(OpenFile {
            file,
            real: real.to_owned(),
            damage: self.damage.clone(),
        }))
    }
}
