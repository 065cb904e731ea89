//! The few operations that a source of files must offer, and the terms in which it answers.
//!
//! A directory, an image, a container and the tests all implement [`Tree`], so one code path
//! examines them all.

mod acl;
mod miss;

use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::acl::{AclEntry, AclTag};
pub use self::miss::Miss;
use crate::path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    File,
    Directory,
    Link,
    CharDevice,
    BlockDevice,
    Fifo,
    Socket,
}

impl Kind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::File => "a regular file",
            Self::Directory => "a directory",
            Self::Link => "a symbolic link",
            Self::CharDevice => "a character device",
            Self::BlockDevice => "a block device",
            Self::Fifo => "a named pipe",
            Self::Socket => "a socket",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

impl DeviceNumber {
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.trim().split_once(':')?;
        Some(Self {
            major: major.parse().ok()?,
            minor: minor.parse().ok()?,
        })
    }
}

impl std::fmt::Display for DeviceNumber {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.major, self.minor)
    }
}

/// Equal for hard links to one file, and for nothing else in the same tree.
pub type FileId = (u64, u64);

#[derive(Clone, Copy, Debug)]
pub struct Meta {
    pub kind: Kind,
    /// Permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub id: FileId,
    pub device: DeviceNumber,
}

/// An open regular file.
pub trait Contents {
    /// Like `pread`. An image answers `ErrorKind::Unsupported` for a part that it did not keep.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Reads until the buffer is full or the file ends, and returns the length read.
    fn fill_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], offset.saturating_add(filled as u64))? {
                0 => break,
                length => filled += length,
            }
        }
        Ok(filled)
    }
}

impl Contents for Vec<u8> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let rest = usize::try_from(offset)
            .ok()
            .and_then(|start| self.get(start..))
            .unwrap_or(&[]);
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Walk {
    Continue,
    SkipDirectory,
    Stop,
}

/// Every path given to a tree is absolute, and free of links, `.` and `..` up to its last part.
/// `Target` does that resolving, so no tree can be led out of its root.
pub trait Tree {
    /// Does not follow a final link.
    fn stat(&self, real: &str) -> io::Result<Meta>;

    fn read_link(&self, real: &str) -> io::Result<String>;

    /// At most [`MAX_DIRECTORY_ENTRIES`] entries, in any order.
    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>>;

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>>;

    fn acl(&self, _real: &str) -> Vec<AclEntry> {
        Vec::new()
    }

    /// The permitted set of a program's file capabilities, if it has any.
    fn capabilities(&self, _real: &str) -> Option<u64> {
        None
    }

    /// Whether a remote mount at this path is alive. Unlike every other call, this one never blocks
    /// for long.
    fn answers(&self, _real: &str) -> bool {
        true
    }

    /// Visits what lies below a directory, `depth` levels deep, without following links.
    /// A directory that cannot be listed is visited again, with the error.
    fn walk(
        &self,
        real: &str,
        depth: usize,
        visit: &mut dyn FnMut(&str, io::Result<Kind>) -> Walk,
    ) {
        let mut pending = vec![(real.to_owned(), depth)];
        while let Some((directory, depth)) = pending.pop() {
            let entries = self.list(&directory).unwrap_or_else(|error| {
                visit(&directory, Err(error));
                Vec::new()
            });
            for (name, kind) in entries {
                let child = path::join(&directory, &name);
                match visit(&child, Ok(kind)) {
                    Walk::Stop => return,
                    Walk::Continue if kind == Kind::Directory && depth > 1 => {
                        pending.push((child, depth - 1))
                    }
                    _ => {}
                }
            }
        }
    }
}

pub const MAX_DIRECTORY_ENTRIES: usize = 200_000;
/// The kernel's limit, for a path and for a link's target.
pub const MAX_PATH_BYTES: usize = 4096;
/// The kernel's limit, for the links in one path (linux include/linux/namei.h).
pub const MAX_LINKS: usize = 40;
