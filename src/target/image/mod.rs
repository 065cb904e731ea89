//! Container images and root tarballs, examined without unpacking them. A disk image is told here,
//! and read by `disk`.
//!
//! Each tar archive is read once into a catalog of entries. Files in a plain archive on disk are
//! later read where they lie. Of a compressed or piped one, the parts that a diagnosis asks for are
//! kept in a spool. The layers are then stacked into a tree in memory.

mod android;
mod bundle;
mod catalog;
mod compression;
mod entries;
mod expanded;
mod input;
mod keep;
mod layer;
mod limits;
pub(super) mod lzop;
mod manifest;
mod meter;
mod nodes;
mod root;
mod sparse;
mod spool;
mod stage;
mod store;
mod zip;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use self::catalog::Catalog;
use self::input::Input;
use self::layer::{ROOT_DIRECTORIES, Reader};
pub(super) use self::manifest::Settings;
use self::manifest::{DOCKER_MANIFEST, OCI_INDEX};
use self::meter::Meter;
use self::nodes::{NodeId, Nodes, ROOT};
use self::root::Root;
use self::store::{Members, Store};
use super::disk::{self, Format, MARK_BYTES, Medium};
use super::{Engines, Opening, Target, TargetKind, Wanted};
use crate::tree::Tree;
use crate::{path, text};

const ARCHIVE_ENDINGS: [&str; 13] = [
    ".wic",
    ".img",
    ".ext4",
    ".squashfs",
    ".tar",
    ".gz",
    ".tgz",
    ".zst",
    ".tzst",
    ".xz",
    ".txz",
    ".bz2",
    ".oci",
];

/// Reads a root file system from one tar stream, such as that of `docker export`.
pub fn read_flat(archive: &mut dyn Read, wanted: &Wanted) -> Result<Box<dyn Tree>> {
    let mut reader = Reader::new(wanted);
    let mut nodes = Nodes::new();
    let meter = Meter::new(None);
    meter.announce("Exporting the container. A large one takes minutes.");
    let layer = reader.read_layer(Input::pipe(archive, &meter))?;
    layer.require_end_mark()?;
    nodes.add(&reader.catalog, &layer.records)?;
    Ok(Root::boxed(reader.catalog, nodes, ROOT))
}

/// Has any stream read, decompressed if it is compressed.
pub fn expanded<T>(
    stream: &mut dyn Read,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    read(&mut compression::expand(Input::pipe(
        stream,
        &Meter::new(None),
    ))?)
}

impl Target {
    /// An archive, an OCI layout, `-` for standard input, or else the name of an engine's local
    /// image.
    pub fn image(source: &str, opening: &Opening) -> Result<Self> {
        let Opened { files, settings } = open(source, opening)?;
        let mut target = Self {
            name: source.to_owned(),
            host: Some(Rc::new(Self::host())),
            ..files
        };
        if opening.partition.is_some() && (settings.is_some() || target.origin.parts.is_empty()) {
            bail!("{source} is no disk image, so it does not take --partition");
        } else if opening.platform.is_some() && settings.is_none() {
            bail!("{source} is no container image, so it does not take --platform");
        }
        let Some(settings) = settings else {
            return target
                .deployed()
                .with_context(|| format!("cannot examine {source}"));
        };
        target.start_by(settings)?;
        Ok(target)
    }

    fn start_by(&mut self, settings: Settings) -> Result<()> {
        self.start_as(
            settings.user.as_deref().unwrap_or(""),
            &[],
            settings.env.as_deref().unwrap_or_default(),
        )?;
        self.working_directory = path::join("/", settings.working_dir.as_deref().unwrap_or("/"));
        Ok(())
    }
}

/// Its files, and its settings if it is a container image.
pub(super) struct Opened {
    pub files: Target,
    pub settings: Option<Settings>,
}

/// What an archive turns out to be.
enum Content {
    System(Box<Opened>),
    /// It has no system's directories, but files that may be images.
    Bundle,
}

fn from_pipe(input: Input, opening: &Opening) -> Result<Opened> {
    match from_archive(input, opening)? {
        Content::System(opened) => Ok(*opened),
        Content::Bundle => bail!(
            "it is an archive of images, which cldoctor cannot read from a pipe; give its file"
        ),
    }
}

fn open(source: &str, opening: &Opening) -> Result<Opened> {
    if source == "-" {
        let file = io::stdin().as_fd().try_clone_to_owned().map_err(Into::into);
        return file
            .and_then(|file| from_file(file.into(), opening))
            .context("cannot read an image from standard input");
    }
    let path = PathBuf::from(text::to_os(source));
    let opened = match path.metadata() {
        Ok(meta) if meta.is_dir() => from_directory(path, opening),
        Ok(_) => super::open_given(source)
            .map_err(Into::into)
            .and_then(|file| from_file(file, opening)),
        Err(_) if is_image_name(source) && path.symlink_metadata().is_err() => {
            return from_engine(
                source,
                &format!("{source} as a local image, and no file has that name"),
                &Engines::new(opening.timeout),
                opening,
            );
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(anyhow::anyhow!("the file does not exist"))
        }
        Err(error) => Err(error.into()),
    };
    opened.with_context(|| format!("cannot read the image {source}"))
}

pub(super) fn is_image_name(source: &str) -> bool {
    let has_tag = path::name(source).contains(':');
    source.starts_with(|first: char| first.is_ascii_alphanumeric())
        && source
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "._-/:@".contains(character))
        && !source.ends_with('/')
        && (has_tag
            || !ARCHIVE_ENDINGS
                .iter()
                .any(|ending| source.ends_with(ending)))
}

pub(super) fn from_engine(
    name: &str,
    what: &str,
    engines: &Engines,
    opening: &Opening,
) -> Result<Opened> {
    // Given no tag, `docker save` writes every tag, where `docker run` means the latest.
    let is_exact = path::name(name).contains(':')
        || name.len() >= 12 && name.chars().all(|c| c.is_ascii_hexdigit());
    let reference = if is_exact {
        name.to_owned()
    } else {
        format!("{name}:latest")
    };
    engines.save(
        what,
        &reference,
        opening.platform.as_deref(),
        |engine, output| {
            let meter = Meter::new(None);
            meter.announce("Exporting the image. A large one takes minutes.");
            let mut opened = from_pipe(Input::pipe(output, &meter), opening)?;
            opened.files.image_engine = Some(engine);
            Ok(opened)
        },
    )
}

fn from_file(mut file: File, opening: &Opening) -> Result<Opened> {
    if file.is_terminal() {
        bail!("it is a terminal; pipe an archive into it");
    }
    let meta = file.metadata()?;
    if meta.file_type().is_block_device() {
        let length = file.seek(io::SeekFrom::End(0))?;
        return from_disk(Medium::new(file, 0, length), opening);
    } else if !meta.is_file() {
        return from_pipe(Input::pipe(&mut file, &Meter::new(None)), opening);
    }
    let start = file.stream_position()?.min(meta.len());
    let file = Rc::new(file);
    let meters = [(); 2].map(|()| Meter::new(Some(meta.len())));
    let whole = |meter| Input::file(Rc::clone(&file), start..meta.len(), meter);
    match from_archive(whole(&meters[0]), opening)? {
        Content::System(opened) => Ok(*opened),
        Content::Bundle => bundle::open(whole(&meters[1]), opening),
    }
}

fn from_directory(directory: PathBuf, opening: &Opening) -> Result<Opened> {
    let mut store = Store {
        members: Members::Directory(directory),
        reader: Reader::new(&opening.wanted),
        meter: &Meter::new(None),
    };
    if !store.has(OCI_INDEX)? && !store.has(DOCKER_MANIFEST)? {
        bail!(
            "it is a directory with no {OCI_INDEX}, so not an OCI layout; use --root for a root \
            file system"
        );
    }
    from_store(store, opening)
}

fn from_disk(medium: Medium, opening: &Opening) -> Result<Opened> {
    Ok(Opened {
        files: disk::open(medium, opening.partition.as_deref())?,
        settings: None,
    })
}

fn from_archive(input: Input, opening: &Opening) -> Result<Content> {
    let mut input = compression::expand(input)?;
    let start = input.peek(MARK_BYTES)?;
    if entries::is_header(&start[..start.len().min(entries::BLOCK)]) {
        return from_tar(input, opening);
    }
    match Format::of(start) {
        Some(Format::Unreadable(what, advice)) => {
            bail!("it is {what}, which cldoctor does not read; {advice}")
        }
        Some(_) => {
            let opened = from_disk(expanded::medium(input)?, opening)?;
            Ok(Content::System(opened.into()))
        }
        None => from_tar(input, opening),
    }
}

fn from_tar(input: Input, opening: &Opening) -> Result<Content> {
    let meter = input.meter;
    let mut reader = Reader::new(&opening.wanted);
    let mut nodes = Nodes::new();
    let (outer, inner) = reader.read_outer(input)?;
    nodes.add(&reader.catalog, &outer.records)?;
    if nodes.children(ROOT).next().is_none() {
        bail!("it holds no files");
    }
    if holds_image(&reader.catalog, &nodes, ROOT) {
        let members = Members::Archive { nodes, inner };
        let store = Store {
            members,
            reader,
            meter,
        };
        return Ok(Content::System(from_store(store, opening)?.into()));
    }
    let catalog = &reader.catalog;
    let top = find_root(catalog, &nodes)?;
    let mut names = outer
        .records
        .iter()
        .map(|id| catalog.name(catalog.record(*id).name));
    if top.is_none() && names.any(|name| bundle::may_be_image(&text::from_bytes(name))) {
        return Ok(Content::Bundle);
    }
    let top = top.unwrap_or(ROOT);
    // `docker export` leaves this file, and a board's build does not.
    let kind = if has_any(&reader.catalog, &nodes, top, &[".dockerenv"]) {
        TargetKind::Image
    } else {
        TargetKind::Disk
    };
    Ok(Content::System(Box::new(Opened {
        files: Target::bare(kind, "", Root::boxed(reader.catalog, nodes, top)),
        settings: None,
    })))
}

/// `tar -cf root.tar build/rootfs` puts the root some levels down.
fn find_root(catalog: &Catalog, nodes: &Nodes) -> Result<Option<NodeId>> {
    if has_any(catalog, nodes, ROOT, &ROOT_DIRECTORIES) {
        return Ok(Some(ROOT));
    }
    let mut directory = ROOT;
    while let Some(child) = only_child(nodes, directory) {
        let has = |path: &str| has_any(catalog, nodes, child, &[path]);
        if holds_image(catalog, nodes, child) {
            bail!(
                "the image lies in a directory inside the archive; unpack it and name that \
                directory"
            );
        } else if has("etc") && has("usr") || has("ostree/deploy") {
            return Ok(Some(child));
        }
        directory = child;
    }
    Ok(None)
}

fn from_store(mut store: Store, opening: &Opening) -> Result<Opened> {
    let image = manifest::choose(&mut store, opening.platform.as_deref())?;
    let (catalog, nodes) = store.stack(&image.layers)?;
    let mut files = Target::bare(TargetKind::Image, "", Root::boxed(catalog, nodes, ROOT));
    files.origin.parts.extend(image.chosen_platform);
    Ok(Opened {
        files,
        settings: Some(image.settings),
    })
}

fn only_child(nodes: &Nodes, directory: NodeId) -> Option<NodeId> {
    let mut children = nodes.children(directory);
    let first = children.next();
    if children.next().is_none() {
        first
    } else {
        None
    }
}

fn has_any(catalog: &Catalog, nodes: &Nodes, directory: NodeId, paths: &[&str]) -> bool {
    paths
        .iter()
        .any(|path| nodes.descend(catalog, directory, path.as_bytes()).is_some())
}

/// A root may have a `/manifest.json` of its own, and an image that lost its manifest is still no
/// root.
fn holds_image(catalog: &Catalog, nodes: &Nodes, top: NodeId) -> bool {
    !has_any(catalog, nodes, top, &ROOT_DIRECTORIES)
        && (has_any(
            catalog,
            nodes,
            top,
            &[DOCKER_MANIFEST, OCI_INDEX, "oci-layout", "blobs/sha256"],
        ) || nodes
            .children(top)
            .any(|child| has_any(catalog, nodes, child, &["layer.tar"])))
}
