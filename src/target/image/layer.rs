//! Reads one tar archive into the catalog. Every form of image ends in this one reader, so they all
//! give the same files.

use std::collections::HashMap;
use std::io::{self, Read};

use super::catalog::{Catalog, Data, Piece, RecordId, Volume};
use super::compression::{self, Compression};
use super::entries::{self, Entries, Entry};
use super::input::Input;
use super::keep::Keeper;
use super::limits::{MAX_DOCUMENT_BYTES, MAX_INNER_LAYERS};
use super::sparse::Segment;
use crate::target::Wanted;
use crate::tree::Kind;

/// Any of these at the top shows that an archive is a root file system, and not an image that holds
/// one.
pub const ROOT_DIRECTORIES: [&str; 10] = [
    "bin", "dev", "etc", "lib", "ostree", "sbin", "system", "usr", "var", "vendor",
];
/// As in `blobs/sha256/DIGEST`.
const MAX_MEMBER_DEPTH: usize = 3;

pub struct Layer {
    pub records: Vec<RecordId>,
    pub has_end_mark: bool,
}

/// The layers that came by inside a stream. A failure matters only once a manifest names the layer.
pub type InnerLayers = HashMap<RecordId, io::Result<Layer>>;

pub struct Reader {
    pub catalog: Catalog,
    keeper: Keeper,
}

impl Layer {
    /// Without the mark, an archive that was cut between two entries looks whole.
    pub fn require_end_mark(&self) -> io::Result<()> {
        if self.has_end_mark {
            return Ok(());
        }
        Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "it is cut short: the tar end mark is missing",
        ))
    }
}

fn piece_of(volume: Volume, base: u64, segment: &Segment) -> Piece {
    Piece {
        in_file: segment.in_file.clone(),
        volume: segment.stored_at.map_or(Volume::Zeros, |_| volume),
        start: base + segment.stored_at.unwrap_or(0),
    }
}

impl Reader {
    pub fn new(wanted: &Wanted) -> Self {
        Self {
            catalog: Catalog::new(),
            keeper: Keeper::new(wanted),
        }
    }

    pub fn read_layer(&mut self, input: Input) -> io::Result<Layer> {
        self.read(compression::expand(input)?, None)
    }

    /// Reads what may be a root or an image, once it is expanded. A stream tells which only at its
    /// end, where the manifest is.
    pub fn read_outer(&mut self, input: Input) -> io::Result<(Layer, InnerLayers)> {
        let mut inner = InnerLayers::new();
        let outer = self.read(input, Some(&mut inner))?;
        outer.require_end_mark()?;
        Ok((outer, inner))
    }

    fn read(&mut self, input: Input, mut inner: Option<&mut InnerLayers>) -> io::Result<Layer> {
        let mut entries = Entries::new(input);
        let in_place = entries
            .input
            .in_place()
            .map(|(file, start)| (self.catalog.add_file(file), start));
        let mut records = Vec::new();
        while entries.advance()? {
            let Entries { entry, input, .. } = &mut entries;
            let parts = || entry.path.split(|byte| *byte == b'/');
            inner.take_if(|_| {
                ROOT_DIRECTORIES
                    .iter()
                    .any(|name| parts().next() == Some(name.as_bytes()))
            });
            let has_room = inner
                .as_ref()
                .is_some_and(|inner| inner.len() < MAX_INNER_LAYERS);
            let may_be_member = inner.is_some() && parts().count() <= MAX_MEMBER_DEPTH;
            let mut layer = None;
            let contents = if entry.kind != Some(Kind::File) || entry.size == 0 {
                Data::Nothing
            } else {
                match in_place {
                    Some((volume, start)) => self.locate(entry, volume, start)?,
                    None if may_be_member && has_room && looks_like_layer(entry, input)? => {
                        let meter = input.meter;
                        layer =
                            Some(self.read_layer(Input::derived(input.take(entry.size), meter)));
                        Data::Nothing
                    }
                    None => {
                        let may_be_document = may_be_member && entry.size <= MAX_DOCUMENT_BYTES;
                        self.keeper
                            .keep(entry, input, may_be_document, &mut self.catalog)?
                    }
                }
            };
            let id = self.catalog.add(entry, contents)?;
            records.push(id);
            if let Some((inner, layer)) = inner.as_mut().zip(layer) {
                inner.insert(id, layer);
            }
        }
        Ok(Layer {
            records,
            has_end_mark: entries.has_end_mark,
        })
    }

    /// Notes where a file lies in a plain archive that begins at `base`. Nothing is copied.
    fn locate(&mut self, entry: &Entry, volume: Volume, base: u64) -> io::Result<Data> {
        match &entry.segments.0[..] {
            [
                Segment {
                    stored_at: Some(start),
                    ..
                },
            ] => Ok(Data::Whole {
                volume,
                start: base + start,
            }),
            segments => self.catalog.add_pieces(
                segments
                    .iter()
                    .map(|segment| piece_of(volume, base, segment)),
            ),
        }
    }
}

fn looks_like_layer(entry: &Entry, input: &mut Input) -> io::Result<bool> {
    let is_dense = matches!(
        entry.segments.0[..],
        [Segment {
            stored_at: Some(_),
            ..
        }]
    );
    let start = input.peek(entry.size.min(entries::BLOCK as u64) as usize)?;
    Ok(is_dense && (entries::is_header(start) || Compression::of(start).is_some()))
}
