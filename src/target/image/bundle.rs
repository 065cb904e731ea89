//! A tarball that holds the image as one of its files: Toradex Easy Installer's, or a packed
//! `.wic`. Only its end shows that it is no root itself, so it is read a second time.

use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result, bail};

use super::entries::Entries;
use super::input::Input;
use super::{Content, Opened, compression};
use crate::target::disk::BootPartition;
use crate::target::{NO_ROOT, Opening};
use crate::tree::Kind;
use crate::{path, text};

const ENDINGS: [&str; 9] = [
    "tar",
    "tgz",
    "wic",
    "img",
    "simg",
    "sdcard",
    "ext4",
    "squashfs",
    "rpi-sdimg",
];
/// Signatures, checksums and maps take their image's name, and add to it.
const COMPANIONS: [&str; 8] = [
    "*.asc", "*.sig", "*.bmap", "*.md5*", "*.sha*", "*sums", "readme*", "license*",
];
const MAX_MEMBERS: usize = 16;

/// A file that is shipped beside an image or a log, and is neither.
pub fn is_companion(file: &str) -> bool {
    let name = path::name(file).to_lowercase();
    COMPANIONS
        .iter()
        .any(|pattern| text::glob_matches(pattern, &name))
}

pub fn may_be_image(file: &str) -> bool {
    let mut endings = path::name(file).split('.').skip(1);
    endings.any(|ending| ENDINGS.contains(&ending)) && !is_companion(file)
}

fn members(input: Input, opening: &Opening) -> Result<Vec<(String, Opened)>> {
    let mut entries = Entries::new(compression::expand(input)?);
    let mut found = Vec::new();
    while entries.advance()? {
        let Entries { entry, input, .. } = &mut entries;
        let file = text::from_bytes(&entry.path);
        if entry.kind != Some(Kind::File) || !may_be_image(&file) {
            continue;
        }
        if found.len() == MAX_MEMBERS {
            bail!("it holds more than {MAX_MEMBERS} images; unpack it, and name one");
        }
        let name = path::name(&file).to_owned();
        let meter = input.meter;
        match super::from_archive(Input::derived(input.take(entry.size), meter), opening) {
            Ok(Content::System(opened)) => found.push((name, *opened)),
            Ok(Content::Bundle) => {}
            // A boot loader's file has this ending too.
            Err(_) if name.ends_with(".img") && entry.size < 16 << 20 => {}
            Err(error) => return Err(error).context(name),
        }
    }
    Ok(found)
}

pub(super) fn open(input: Input, opening: &Opening) -> Result<Opened> {
    let (mut roots, others): (Vec<_>, Vec<_>) = members(input, opening)?
        .into_iter()
        .partition(|(_, opened)| opened.files.may_be_system());
    if roots.len() > 1 {
        let names = text::and_list(roots.iter().map(|(name, _)| name));
        bail!("it holds several systems, {names}; unpack it, and name one");
    }
    let (name, mut root) = roots.pop().context(NO_ROOT)?;
    let origin = &mut root.files.origin;
    origin.parts.insert(0, name);
    for (name, other) in others {
        let partition = BootPartition::new(&name, Rc::new(other.files), "");
        origin.boot_partitions.push(partition);
    }
    Ok(root)
}
