//! Disk images: a partition table or one file system, read in place. Nothing is mounted, run or
//! unpacked.

mod boot;
mod damage;
mod ext4;
mod fat;
mod format;
mod fstab;
mod journal;
mod medium;
mod replayed;
mod squashfs;
mod table;
mod volume;

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};

pub use self::boot::{BootFile, BootPartition};
pub use self::damage::Damage;
pub use self::format::{Format, MARK_BYTES};
use self::fstab::Source;
pub use self::medium::{Medium, number};
use self::table::Partition;
use self::volume::Volume;
use super::Target;
use super::launch::Mapping;
use super::overlay::{Additions, Overlay};
use crate::tree::Walk;
use crate::{path, text};

/// The directories near the top are all listed at once, so that damage there does not depend on
/// what is asked.
const CHECKED_DEPTH: usize = 4;
const CHECKED_ENTRIES: usize = 20_000;

fn only_root(volumes: &[Volume]) -> Result<usize> {
    let best = volumes.iter().filter_map(Volume::rank).max();
    let is_best = |at: &usize| best.is_some() && volumes[*at].rank() == best;
    let reasons = || Vec::from_iter(volumes.iter().map(Volume::why_no_root)).join("; ");
    match Vec::from_iter((0..volumes.len()).filter(is_best))[..] {
        [only] => Ok(only),
        [] if volumes.is_empty() => bail!("its partition table is empty"),
        [] if volumes.len() == 1 => bail!(reasons()),
        [] => bail!(
            "no partition holds a root file system that can be read ({})",
            reasons()
        ),
        ref several => bail!(
            "it has several roots, {}; choose one with --partition",
            text::and_list(several.iter().map(|at| volumes[*at].describe()))
        ),
    }
}

fn chosen_root(volumes: &[Volume], choice: &str) -> Result<usize> {
    let all = || text::and_list(volumes.iter().map(Volume::describe));
    let at = volumes.iter().position(|volume| volume.is_named(choice));
    let at = at.with_context(|| format!("it has no partition {choice}, only {}", all()))?;
    volumes[at]
        .rank()
        .map(|_| at)
        .with_context(|| volumes[at].why_no_root())
}

impl Target {
    /// With a directory of `files` at `point`.
    fn mounting(&self, files: &Self, directory: &str, point: &str) -> Self {
        let inside = self.real(point).unwrap_or(self.in_real_directory(point));
        let additions = Additions {
            volumes: vec![Mapping::new(directory, &inside)],
            ..Additions::default()
        };
        let tree = Overlay::new(Rc::clone(&self.tree), Rc::clone(&files.tree), additions);
        let mut origin = self.origin.clone();
        origin.mounted.push(point.to_owned());
        Self {
            origin,
            host: self.host.clone(),
            ..Self::bare(self.kind, &self.name, Box::new(tree))
        }
    }

    /// With the other partitions where its `/etc/fstab` puts them.
    fn with_partitions(mut self, others: &[Volume]) -> Self {
        for line in self.fstab() {
            if let Source::Directory(directory) = &line.source
                && let Some(real) = self.real(directory)
                && !self.names(&real).is_empty()
            {
                self = self.mounting(&self, &real, &line.point);
            } else if let Some(volume) = others.iter().find(|other| other.is(&line.source))
                && let Ok(files) = &volume.files
                // A boot partition is searched in any case.
                && !path::is_within(&line.point, "/boot")
            {
                self = self.mounting(files, "/", &line.point);
                self.origin.damage.share(&files.origin.damage);
                let part = format!("{} on {}", volume.describe(), line.point);
                self.origin.parts.push(part);
            }
        }
        self
    }

    fn list_top(&self) {
        let mut room = CHECKED_ENTRIES;
        self.tree.walk("/", CHECKED_DEPTH, &mut |_, _| {
            room = room.saturating_sub(1);
            if room == 0 {
                Walk::Stop
            } else {
                Walk::Continue
            }
        });
    }
}

/// `choice` is a partition's number, name or label.
pub fn open(disk: Medium, choice: Option<&str>) -> Result<Target> {
    let partitions = match Format::of(&disk.slice(0, MARK_BYTES)?) {
        Some(Format::Table) => table::partitions(disk)?,
        _ => vec![Partition::whole(disk)],
    };
    let volumes = partitions.into_iter().map(Volume::open);
    let mut volumes = volumes.collect::<Result<Vec<_>>>()?;
    let at = match choice {
        Some(choice) => chosen_root(&volumes, choice)?,
        None => only_root(&volumes)?,
    };
    let root = volumes.remove(at);
    let part = root.describe();
    let mut target = Rc::into_inner(root.files?).ok_or(anyhow!("{part} is in use"))?;
    target.origin.parts = vec![part.clone()];
    let mut target = target.with_partitions(&volumes);
    target.list_top();
    target.origin.damage.check().context(part)?;

    for other in &volumes {
        if let (Ok(files), None) = (&other.files, other.rank()) {
            let partition = BootPartition::new(&other.describe(), Rc::clone(files), "");
            target.origin.boot_partitions.push(partition);
        } else if other.is_closed() && choice.is_none() {
            target.origin.other_roots.push(other.describe());
        }
    }
    Ok(target)
}
