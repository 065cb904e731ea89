//! What an archive may cost. Each limit is far above real use.

use std::io;

pub use crate::tree::{MAX_LINKS, MAX_PATH_BYTES};

/// Entries in all layers together. Also bounds the tree's nodes and the pieces of files.
pub const MAX_ENTRIES: usize = 2_000_000;
/// For all names and link targets together.
pub const MAX_NAME_BYTES: usize = 64 << 20;
/// Parts of paths followed while layers are applied. Links and repeated layers multiply them.
pub const MAX_STEPS: u64 = 30_000_000;
/// One PAX header or GNU long name.
pub const MAX_EXTENSION_BYTES: u64 = 1 << 20;
pub const MAX_ALL_EXTENSION_BYTES: u64 = 256 << 20;
pub const MAX_EXTENSIONS_PER_ENTRY: usize = 8;
pub const MAX_SPARSE_SEGMENTS: usize = 65_536;

/// One index, manifest or configuration.
pub const MAX_DOCUMENT_BYTES: u64 = 4 << 20;
pub const MAX_MANIFESTS: usize = 256;
/// Docker stops at 127.
pub const MAX_LAYERS: usize = 256;
/// Members of a stream that are read as layers before its manifest has come.
pub const MAX_INNER_LAYERS: usize = 4096;

/// An archive may expand to this much, plus [`MAX_EXPANSION_RATIO`] times what has been read of it.
pub const FREE_EXPANSION_BYTES: u64 = 2 << 30;
pub const MAX_EXPANSION_RATIO: u64 = 100;
/// What `zstd --ultra -22` and `zstd --long` use, and twice what `xz -9` does.
pub const MAX_WINDOW_BYTES: u64 = 128 << 20;

/// With its zeros, which take no space and do not count as expansion.
pub const MAX_DISK_BYTES: u64 = 64 << 30;
pub const MAX_SPOOL_BYTES: u64 = 2 << 30;
/// For one ELF file, until its dynamic segment tells which parts matter.
pub const MAX_STAGED_BYTES: u64 = 512 << 20;

pub fn exceeded(what: String) -> io::Error {
    io::Error::new(
        io::ErrorKind::QuotaExceeded,
        format!("it exceeds the limit of {what}"),
    )
}

pub fn too_many_entries() -> io::Error {
    exceeded(format!("{MAX_ENTRIES} entries"))
}
