//! Container images and root tarballs, examined without unpacking them.
//!
//! Each tar archive is read once into a catalog of entries. Files in a plain archive on disk are
//! later read where they lie. Of a compressed or piped one, the parts that a diagnosis asks for are
//! kept in a spool. The layers are then stacked into a tree in memory.

mod catalog;
mod compression;
mod entries;
mod input;
mod keep;
mod layer;
mod limits;
mod manifest;
mod meter;
mod nodes;
mod root;
mod sparse;
mod spool;
mod stage;
mod store;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use self::catalog::Catalog;
use self::input::Input;
use self::layer::{ROOT_DIRECTORIES, Reader};
use self::manifest::{DOCKER_MANIFEST, OCI_INDEX, Settings};
use self::meter::Meter;
use self::nodes::{NodeId, Nodes, ROOT};
use self::root::Root;
use self::store::{Members, Store};
use super::launch::Engine;
use super::{Engines, Opening, Target, TargetKind, Wanted};
use crate::tree::Tree;
use crate::{path, text};

const ARCHIVE_ENDINGS: [&str; 9] = [".tar", ".gz", ".tgz", ".zst", ".tzst", ".xz", ".txz", ".bz2", ".oci"];

struct Opened {
    tree: Box<dyn Tree>,
    /// Nothing for a root tarball.
    settings: Option<Settings>,
    /// The engine that has it.
    engine: Option<Engine>,
}

/// Reads a root file system from one tar stream, such as that of `docker export`.
pub fn read_flat(archive: &mut dyn Read, wanted: &Wanted) -> Result<Box<dyn Tree>> {
    let (mut reader, mut nodes) = (Reader::new(wanted), Nodes::new());
    let layer = reader.read_layer(Input::pipe(archive, &Meter::new(None)))?;
    layer.require_end_mark()?;
    nodes.add(&reader.catalog, &layer.records)?;
    Ok(Root::boxed(reader.catalog, nodes, ROOT))
}

impl Target {
    /// An archive, an OCI layout, `-` for standard input, or else the name of an engine's local image.
    pub fn image(source: &str, opening: &Opening) -> Result<Self> {
        let opened = open(source, opening)?;
        let mut target = Self::bare(TargetKind::Image, source, opened.tree);
        target.host = Some(Rc::new(Self::host()));
        target.image_engine = opened.engine;
        if let Some(settings) = opened.settings {
            target.start_as(&settings.user.unwrap_or_default(), &[], &settings.env.unwrap_or_default())?;
            target.working_directory = path::join("/", settings.working_dir.as_deref().unwrap_or("/"));
        }
        Ok(target)
    }
}

fn open(source: &str, opening: &Opening) -> Result<Opened> {
    let wanted = &opening.wanted;
    if source == "-" {
        let file = io::stdin().as_fd().try_clone_to_owned().map_err(Into::into);
        return file
            .and_then(|file| from_file(file.into(), wanted))
            .context("cannot read an image from standard input");
    }
    let path = PathBuf::from(text::to_os(source));
    let opened = match path.metadata() {
        Ok(meta) if meta.is_dir() => from_directory(path, wanted),
        Ok(_) => super::open_given(source).map_err(Into::into).and_then(|file| from_file(file, wanted)),
        Err(_) if is_image_name(source) && path.symlink_metadata().is_err() => return from_engine(source, opening),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(anyhow::anyhow!("the file does not exist")),
        Err(error) => Err(error.into()),
    };
    opened.with_context(|| format!("cannot read the image {source}"))
}

fn is_image_name(source: &str) -> bool {
    let has_tag = path::name(source).contains(':');
    source.starts_with(|first: char| first.is_ascii_alphanumeric())
        && source.chars().all(|character| character.is_ascii_alphanumeric() || "._-/:@".contains(character))
        && !source.ends_with('/')
        && (has_tag || !ARCHIVE_ENDINGS.iter().any(|ending| source.ends_with(ending)))
}

fn from_engine(name: &str, opening: &Opening) -> Result<Opened> {
    // Given no tag, `docker save` writes every tag, where `docker run` means the latest.
    let is_exact = path::name(name).contains(':') || name.len() >= 12 && name.chars().all(|c| c.is_ascii_hexdigit());
    let reference = if is_exact { name.to_owned() } else { format!("{name}:latest") };
    let what = format!("{name} as a local image, and no file has that name");
    Engines::new(opening.timeout).save(&what, &reference, |engine, output| {
        Ok(Opened { engine: Some(engine), ..from_archive(Input::pipe(output, &Meter::new(None)), &opening.wanted)? })
    })
}

fn from_file(mut file: File, wanted: &Wanted) -> Result<Opened> {
    if file.is_terminal() {
        bail!("it is a terminal; pipe an archive into it");
    }
    let meta = file.metadata()?;
    if !meta.is_file() {
        return from_archive(Input::pipe(&mut file, &Meter::new(None)), wanted);
    }
    let start = file.stream_position()?.min(meta.len());
    from_archive(Input::file(Rc::new(file), start..meta.len(), &Meter::new(Some(meta.len()))), wanted)
}

fn from_directory(directory: PathBuf, wanted: &Wanted) -> Result<Opened> {
    let mut store =
        Store { members: Members::Directory(directory), reader: Reader::new(wanted), meter: &Meter::new(None) };
    if !store.has(OCI_INDEX)? && !store.has(DOCKER_MANIFEST)? {
        bail!("it is a directory with no {OCI_INDEX}, so not an OCI layout; use --root for a root file system");
    }
    from_store(store)
}

fn from_archive(input: Input, wanted: &Wanted) -> Result<Opened> {
    let (meter, mut reader, mut nodes) = (input.meter, Reader::new(wanted), Nodes::new());
    let (outer, inner) = reader.read_outer(input)?;
    nodes.add(&reader.catalog, &outer.records)?;
    if nodes.children(ROOT).next().is_none() {
        bail!("it holds no files");
    }
    if holds_image(&reader.catalog, &nodes, ROOT) {
        return from_store(Store { members: Members::Archive { nodes, inner }, reader, meter });
    }
    let top = match only_child(&nodes) {
        _ if has_any(&reader.catalog, &nodes, ROOT, &ROOT_DIRECTORIES) => ROOT,
        Some(child) if holds_image(&reader.catalog, &nodes, child) => {
            bail!("the image lies in a directory inside the archive; unpack it and name that directory")
        }
        // `tar -cf root.tar rootfs` puts the root one level down.
        Some(child) if ["etc", "usr"].iter().all(|name| has_any(&reader.catalog, &nodes, child, &[name])) => child,
        _ => ROOT,
    };
    Ok(Opened { tree: Root::boxed(reader.catalog, nodes, top), settings: None, engine: None })
}

fn from_store(mut store: Store) -> Result<Opened> {
    let image = manifest::choose(&mut store)?;
    let (catalog, nodes) = store.stack(&image.layers)?;
    Ok(Opened { tree: Root::boxed(catalog, nodes, ROOT), settings: Some(image.settings), engine: None })
}

fn only_child(nodes: &Nodes) -> Option<NodeId> {
    let mut children = nodes.children(ROOT);
    let first = children.next();
    if children.next().is_none() { first } else { None }
}

fn has_any(catalog: &Catalog, nodes: &Nodes, directory: NodeId, paths: &[&str]) -> bool {
    paths.iter().any(|path| nodes.descend(catalog, directory, path.as_bytes()).is_some())
}

/// A root may have a `/manifest.json` of its own, and an image that lost its manifest is still no root.
fn holds_image(catalog: &Catalog, nodes: &Nodes, top: NodeId) -> bool {
    !has_any(catalog, nodes, top, &ROOT_DIRECTORIES)
        && (has_any(catalog, nodes, top, &[DOCKER_MANIFEST, OCI_INDEX, "oci-layout", "blobs/sha256"])
            || nodes.children(top).any(|child| has_any(catalog, nodes, child, &["layer.tar"])))
}
