//! A squashfs file system, as a `Tree`. backhand reads its tables. It reads files only from their
//! start, so blocks are fetched here.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use backhand::compression::{CompressionAction, Compressor};
use backhand::{
    BackhandError, DataSize, FilesystemCompressor, FilesystemReader, Fragment, InnerNode, Node,
};
use backhand::{SquashfsFileReader, SuperBlock};

use super::damage::Damage;
use super::medium::{Medium, number};
use crate::target::image::lzop;
use crate::tree::{Contents, DeviceNumber, Kind, MAX_DIRECTORY_ENTRIES, Meta, Tree};
use crate::{path, text};

const MAX_BLOCK_BYTES: usize = 1 << 20;
/// All of them are held in memory.
const MAX_INODES: u64 = 500_000;
/// A device that no disk has.
const DEVICE: u64 = u64::MAX - 3;

fn unpack(compressor: Compressor, packed: &[u8]) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match compressor {
        Compressor::Gzip => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        Compressor::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(packed, false, 8 << 10)),
        Compressor::Zstd => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(packed).map_err(io::Error::other)?)
        }
        Compressor::Lz4 => {
            let mut block = vec![0; MAX_BLOCK_BYTES];
            let length =
                lz4_flex::block::decompress_into(packed, &mut block).map_err(io::Error::other)?;
            return Ok(block[..length].to_vec());
        }
        Compressor::Lzma => Box::new(lzma_rust2::LzmaReader::new_mem_limit(
            packed,
            8 << 10,
            None,
        )?),
        Compressor::Lzo => return lzop::unpack(packed, MAX_BLOCK_BYTES),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    let mut block = Vec::new();
    reader
        .take(MAX_BLOCK_BYTES as u64)
        .read_to_end(&mut block)?;
    Ok(block)
}

/// backhand's own decoders for xz and zstd need a C compiler for each board.
struct Decoders;

impl CompressionAction for Decoders {
    type Error = BackhandError;
    type Compressor = Compressor;
    type FilesystemCompressor = FilesystemCompressor;
    type SuperBlock = SuperBlock;

    fn decompress(
        &self,
        bytes: &[u8],
        out: &mut Vec<u8>,
        compressor: Compressor,
    ) -> Result<(), BackhandError> {
        out.extend(unpack(compressor, bytes)?);
        Ok(())
    }

    fn compress(
        &self,
        _: &[u8],
        _: FilesystemCompressor,
        _: u32,
    ) -> Result<Vec<u8>, BackhandError> {
        Err(io::Error::from(io::ErrorKind::ReadOnlyFilesystem).into())
    }
}

struct Blocks {
    medium: Medium,
    compressor: Compressor,
    size: u64,
    fragments: Vec<Fragment>,
    damage: Damage,
    /// The latest few, by their place.
    kept: RefCell<Vec<(u64, Rc<Vec<u8>>)>>,
}

impl Blocks {
    fn read(&self, start: u64, stored: DataSize) -> io::Result<Rc<Vec<u8>>> {
        const KEPT: usize = 16;
        let mut kept = self.kept.borrow_mut();
        if stored.size() == 0 {
            return Ok(Rc::new(vec![0; self.size as usize]));
        } else if let Some((_, block)) = kept.iter().find(|(place, _)| *place == start) {
            return Ok(Rc::clone(block));
        }
        let packed = self.medium.slice(start, stored.size() as usize)?;
        let block = Rc::new(if stored.uncompressed() {
            packed
        } else {
            unpack(self.compressor, &packed)?
        });
        kept.truncate(KEPT);
        kept.insert(0, (start, Rc::clone(&block)));
        Ok(block)
    }
}

struct OpenFile {
    blocks: Rc<Blocks>,
    file: SquashfsFileReader,
    real: String,
}

impl OpenFile {
    /// The block that holds a byte of the file, and the byte's place in it.
    fn locate(&self, offset: u64) -> io::Result<(Rc<Vec<u8>>, usize)> {
        let sizes = self.file.block_sizes();
        let index = (offset / self.blocks.size) as usize;
        let within = (offset % self.blocks.size) as usize;
        if let Some(stored) = sizes.get(index) {
            let before: u64 = sizes[..index]
                .iter()
                .map(|stored| u64::from(stored.size()))
                .sum();
            return Ok((
                self.blocks
                    .read(self.file.blocks_start().saturating_add(before), *stored)?,
                within,
            ));
        }
        let tail = self
            .blocks
            .fragments
            .get(self.file.frag_index())
            .ok_or_else(|| io::Error::other("a fragment is missing"))?;
        Ok((
            self.blocks.read(tail.start, tail.size)?,
            within.saturating_add(self.file.block_offset() as usize),
        ))
    }
}

impl Contents for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let left = (self.file.file_len() as u64)
            .saturating_sub(offset)
            .min(buffer.len() as u64) as usize;
        if left == 0 {
            return Ok(0);
        }
        let read = self.locate(offset).and_then(|(block, at)| {
            match block.read_at(&mut buffer[..left], at as u64)? {
                0 => Err(io::Error::other("a block is too short")),
                length => Ok(length),
            }
        });
        read.map_err(|error| {
            self.blocks
                .damage
                .note(format!("it is corrupt at {}: {error}", self.real))
        })
    }
}

pub struct SquashfsTree {
    blocks: Rc<Blocks>,
    /// By directory and name, so that a directory's entries stand together.
    nodes: BTreeMap<(String, String), (u64, Node<SquashfsFileReader>)>,
}

fn key(real: &str) -> (String, String) {
    if real == "/" {
        Default::default()
    } else {
        (path::parent(real).to_owned(), path::name(real).to_owned())
    }
}

/// The same for hard links. The crate shows no inode numbers, so a file is known by its data's
/// place and its attributes.
fn identity(hasher: &RandomState, real: &str, node: &Node<SquashfsFileReader>) -> u64 {
    match &node.inner {
        InnerNode::File(file) if file.file_len() > 0 => {
            let place = (file.blocks_start(), file.frag_index(), file.block_offset());
            let header = &node.header;
            let attributes = (header.permissions, header.uid, header.gid, header.mtime);
            hasher.hash_one((place, file.file_len(), attributes))
        }
        _ => hasher.hash_one(real),
    }
}

fn kind_of(node: &Node<SquashfsFileReader>) -> Kind {
    match node.inner {
        InnerNode::File(_) => Kind::File,
        InnerNode::Symlink(_) => Kind::Link,
        InnerNode::Dir(_) => Kind::Directory,
        InnerNode::CharacterDevice(_) => Kind::CharDevice,
        InnerNode::BlockDevice(_) => Kind::BlockDevice,
        InnerNode::NamedPipe => Kind::Fifo,
        InnerNode::Socket => Kind::Socket,
    }
}

impl SquashfsTree {
    pub fn open(medium: Medium, damage: Damage) -> Result<Self> {
        let head = medium.slice(0, 96)?;
        let size = number(&head, 40, 8);
        ensure!(
            size <= medium.length,
            "it is cut short: its file system has {size} bytes, and only {} are there",
            medium.length
        );
        ensure!(
            number(&head, 4, 4) <= MAX_INODES,
            "it exceeds the limit of {MAX_INODES} files in a squashfs"
        );
        let compressor = match number(&head, 20, 2) {
            1 => Compressor::Gzip,
            2 => Compressor::Lzma,
            3 => Compressor::Lzo,
            4 => Compressor::Xz,
            5 => Compressor::Lz4,
            6 => Compressor::Zstd,
            other => bail!("it is corrupt: squashfs has no compressor {other}"),
        };
        let kind = backhand::kind::Kind::new_v4(&Decoders);
        let files = FilesystemReader::from_reader_with_offset_and_kind(
            BufReader::new(medium.clone()),
            0,
            kind,
        );
        let files = files.context("it is corrupt, or has a directory loop")?;
        let size = files.block_size.into();
        let fragments = files.fragments.unwrap_or_default();
        let hasher = RandomState::new();
        let numbered = files.root.nodes.into_iter().map(|mut node| {
            let real = text::from_os(std::mem::take(&mut node.fullpath));
            (key(&real), (identity(&hasher, &real, &node), node))
        });
        Ok(Self {
            blocks: Rc::new(Blocks {
                medium,
                compressor,
                size,
                fragments,
                damage,
                kept: RefCell::default(),
            }),
            nodes: numbered.collect(),
        })
    }

    fn node(&self, real: &str) -> io::Result<&(u64, Node<SquashfsFileReader>)> {
        self.nodes
            .get(&key(real))
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Tree for SquashfsTree {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let (id, node) = self.node(real)?;
        Ok(Meta {
            kind: kind_of(node),
            mode: u32::from(node.header.permissions) & 0o7777,
            uid: node.header.uid,
            gid: node.header.gid,
            size: if let InnerNode::File(file) = &node.inner {
                file.file_len() as u64
            } else {
                0
            },
            id: (DEVICE, *id),
            device: DeviceNumber::default(),
        })
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        let InnerNode::Symlink(link) = &self.node(real)?.1.inner else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        Ok(text::from_os(&link.link))
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let own = self
            .nodes
            .range((real.to_owned(), String::new())..)
            .take_while(|((directory, _), _)| directory == real);
        Ok(own
            .take(MAX_DIRECTORY_ENTRIES)
            .map(|((_, name), (_, node))| (name.clone(), kind_of(node)))
            .collect())
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        let InnerNode::File(file) = &self.node(real)?.1.inner else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        Ok(Box::new(OpenFile {
            blocks: Rc::clone(&self.blocks),
            file: file.clone(),
            real: real.to_owned(),
        }))
    }
}
