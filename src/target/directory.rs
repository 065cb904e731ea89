//! Files in a directory of this machine: `/`, a mounted card, or `/proc/PID/root`. It follows no
//! link itself, so `Target` can keep every path inside the root.

use std::fs::{self, File, FileType, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use nix::libc;
use walkdir::WalkDir;

use crate::text;
use crate::tree::AclEntry;
use crate::tree::{Contents, DeviceNumber, Kind, MAX_DIRECTORY_ENTRIES, Meta, Tree, Walk};
use std::fs::DirEntry;

pub struct Directory {
    /// Without a final slash, so empty for `/`.
    root: String,
}

impl Directory {
    pub fn new(root: &str) -> Self {
        Self {
            root: root.trim_end_matches('/').to_owned(),
        }
    }

    fn locate(&self, real: &str) -> PathBuf {
        PathBuf::from(text::to_os(&[&self.root, real].concat()))
    }
}

fn kind_of(file_type: FileType) -> Kind {
    if file_type.is_file() {
        return Kind::File;
    }
    if file_type.is_dir() {
        return Kind::Directory;
    }
    if file_type.is_symlink() {
        return Kind::Link;
    }
    if file_type.is_char_device() {
        return Kind::CharDevice;
    }
    if file_type.is_block_device() {
        return Kind::BlockDevice;
    }
    if file_type.is_fifo() {
        return Kind::Fifo;
    }
    Kind::Socket
}

impl Contents for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }
}

fn word_at(value: &[u8], at: usize) -> u32 {
    value
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .map_or(0, u32::from_le_bytes)
}

fn named_entry(entry: DirEntry) -> Option<(String, Kind)> {
    Some((
        text::from_os(entry.file_name()),
        kind_of(entry.file_type().ok()?),
    ))
}

impl Tree for Directory {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let meta = fs::symlink_metadata(self.locate(real))?;
        Ok(Meta {
            kind: kind_of(meta.file_type()),
            mode: meta.mode() & 0o7777,
            uid: meta.uid(),
            gid: meta.gid(),
            size: meta.len(),
            id: (meta.dev(), meta.ino()),
            device: DeviceNumber {
                major: libc::major(meta.rdev()) as _,
                minor: libc::minor(meta.rdev()) as _,
            },
        })
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        fs::read_link(self.locate(real)).map(text::from_os)
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let entries = fs::read_dir(self.locate(real))?
            .take(MAX_DIRECTORY_ENTRIES)
            .flatten();

        Ok(entries.filter_map(named_entry).collect())
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        // The flags keep a pipe or link that replaced the file just now from blocking or leading
        // away.
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW | libc::O_NOCTTY;
        Ok(Box::new(
            OpenOptions::new()
                .read(true)
                .custom_flags(flags)
                .open(self.locate(real))?,
        ))
    }

    fn acl(&self, real: &str) -> Vec<AclEntry> {
        let value = xattr::get(self.locate(real), "system.posix_acl_access");
        AclEntry::parse_all(&value.ok().flatten().unwrap_or_default())
    }

    fn capabilities(&self, real: &str) -> Option<u64> {
        // The kernel's `vfs_cap_data`: a version, and then the permitted and the inheritable set
        // for each half.
        let value = xattr::get(self.locate(real), "security.capability").ok()??;

        Some(u64::from(word_at(&value, 4)) | u64::from(word_at(&value, 12)) << 32)
    }

    fn answers(&self, real: &str) -> bool {
        super::remote::answers(&self.locate(real))
    }

    fn walk(
        &self,
        real: &str,
        depth: usize,
        visit: &mut dyn FnMut(&str, io::Result<Kind>) -> Walk,
    ) {
        let inside = |path: &std::path::Path| text::from_os(path)[self.root.len()..].to_owned();
        let mut entries = WalkDir::new(self.locate(real))
            .min_depth(1)
            .max_depth(depth)
            .into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let directory = error.path().map_or(real.to_owned(), inside);
                    visit(
                        &directory,
                        Err(error.into_io_error().unwrap_or(io::ErrorKind::Other.into())),
                    );
                    continue;
                }
            };
            let kind = kind_of(entry.file_type());
            match visit(&inside(entry.path()), Ok(kind)) {
                Walk::Stop => return,
                Walk::SkipDirectory if kind == Kind::Directory => entries.skip_current_dir(),
                _ => {}
            }
        }
    }
}
