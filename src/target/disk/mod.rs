//! Disk images: a partition table or one file system, read in place. Nothing is mounted, run or
//! unpacked.

mod boot;
mod damage;
mod ext4;
mod format;
mod medium;
mod squashfs;
mod table;

use anyhow::{Context, Result, bail};

pub use self::boot::{BootFiles, MAX_BOOT_FILES, OVERLAY_LISTS};
pub use self::damage::Damage;
use self::ext4::Ext4Tree;
pub use self::format::{Format, MARK_BYTES};
pub use self::medium::Medium;
use self::squashfs::SquashfsTree;
use self::table::Partition;
use super::{Origin, Target, TargetKind};
use crate::text;
use crate::tree::{Tree, Walk};

/// The directories near the top are all listed at once, so that damage there does not depend on
/// what is asked.
const CHECKED_DEPTH: usize = 4;
const CHECKED_ENTRIES: usize = 20_000;

/// A partition, and its files if they can be read.
struct Volume {
    partition: Partition,
    format: Option<Format>,
    label: String,
    files: Result<Target>,
}

impl Volume {
    fn open(partition: Partition) -> Result<Self> {
        let medium = partition.medium.clone();
        let damage = Damage::default();
        let format = Format::of(&medium.slice(0, MARK_BYTES)?);
        let mut label = String::new();
        let tree: Result<Box<dyn Tree>> = match format {
            Some(Format::Ext4) => Ext4Tree::open(medium, damage.clone()).map(|tree| {
                label = tree.label();
                Box::new(tree) as _
            }),
            Some(Format::Squashfs) => {
                SquashfsTree::open(medium, damage.clone()).map(|tree| Box::new(tree) as _)
            }
            Some(Format::Unreadable(what, advice)) => {
                Err(anyhow::anyhow!("it is {what}; {advice}"))
            }
            Some(Format::Fat | Format::Table) => Err(anyhow::anyhow!("it is no root file system")),
            None => Err(anyhow::anyhow!(
                "it holds no known file system, or is encrypted"
            )),
        };
        let origin = Origin {
            damage,
            ..Origin::default()
        };
        let files = tree.map(|tree| Target {
            origin,
            ..Target::bare(TargetKind::Disk, "", tree)
        });
        Ok(Self {
            partition,
            format,
            label,
            files,
        })
    }

    fn is_named(&self, choice: &str) -> bool {
        let number = self.partition.number.unwrap_or(1).to_string();
        !choice.is_empty()
            && [&number, &self.partition.name, &self.label]
                .iter()
                .any(|name| *name == choice)
    }

    /// "partition 2 (ext4, rootfs)".
    fn describe(&self) -> String {
        let format = self
            .format
            .filter(|format| !matches!(format, Format::Unreadable(..)))
            .map(Format::name);
        let names = format
            .into_iter()
            .chain([&*self.partition.name, &self.label])
            .filter(|name| !name.is_empty());
        match (self.partition.number, text::unique(names).join(", ")) {
            (None, names) => names,
            (Some(number), names) if names.is_empty() => format!("partition {number}"),
            (Some(number), names) => format!("partition {number} ({names})"),
        }
    }

    /// A partition for settings can have an `etc` too, so a system's own directories count for
    /// more.
    fn rank(&self) -> Option<u8> {
        let files = self
            .files
            .as_ref()
            .ok()
            .filter(|files| files.looks_like_root() || files.has_deployments())?;
        Some(u8::from(
            ["/usr", "/lib", "/ostree/deploy"]
                .iter()
                .any(|directory| files.exists(directory)),
        ))
    }

    fn boot_files(&self) -> BootFiles {
        let prefix = format!("{}:", self.describe());
        match (&self.files, self.format) {
            (Ok(files), _) if self.rank().is_none() => files.boot_files_in("", "*", &prefix),
            (_, Some(Format::Fat)) => boot::of_fat(self.partition.medium.clone(), &prefix),
            _ => BootFiles::new(),
        }
    }

    fn why_no_root(&self) -> String {
        let checked = self.files.as_ref().map(|files| files.origin.damage.check());
        let reason = match checked {
            Ok(Ok(())) => super::NO_ROOT.to_owned(),
            Ok(Err(error)) => format!("{error:#}"),
            Err(error) => format!("{error:#}"),
        };
        if self.partition.number.is_some() {
            format!("{}: {reason}", self.describe())
        } else {
            reason
        }
    }
}

fn reasons_for_no_root(volumes: &[Volume]) -> String {
    volumes
        .iter()
        .map(Volume::why_no_root)
        .collect::<Vec<_>>()
        .join("; ")
}

fn choose(volumes: &[Volume], choice: Option<&str>) -> Result<usize> {
    let Some(choice) = choice else {
        let best = volumes.iter().filter_map(Volume::rank).max();
        return match volumes
            .iter()
            .position(|volume| best.is_some() && volume.rank() == best)
        {
            Some(at) => Ok(at),
            None if volumes.is_empty() => bail!("its partition table is empty"),
            None if volumes.len() == 1 => bail!(reasons_for_no_root(volumes,)),
            None => bail!(
                "no partition holds a root file system that can be read ({})",
                reasons_for_no_root(volumes,)
            ),
        };
    };
    let all = || text::and_list(volumes.iter().map(Volume::describe));
    let at = volumes.iter().position(|volume| volume.is_named(choice));
    let at = at.with_context(|| format!("it has no partition {choice}, only {}", all()))?;
    volumes[at]
        .rank()
        .map(|_| at)
        .with_context(|| volumes[at].why_no_root())
}

/// The real root may be the one that cannot be read.
fn may_be_root(root: &Volume, other: &Volume) -> bool {
    match (other.format, &other.files) {
        (_, Ok(_)) => other.rank() >= root.rank(),
        (format, Err(_)) => !matches!(format, None | Some(Format::Fat)),
    }
}

/// `choice` is a partition's number, name or label.
pub fn open(disk: Medium, choice: Option<&str>) -> Result<Target> {
    let partitions = match Format::of(&disk.slice(0, MARK_BYTES)?) {
        Some(Format::Table) => table::partitions(disk)?,
        _ => vec![Partition {
            number: None,
            name: String::new(),
            medium: disk,
        }],
    };
    let mut volumes = partitions
        .into_iter()
        .map(Volume::open)
        .collect::<Result<Vec<_>>>()?;
    let root = volumes.remove(choose(&volumes, choice)?);

    let others = if choice.is_some() {
        Vec::new()
    } else {
        volumes
            .iter()
            .filter(|other| may_be_root(&root, other))
            .map(Volume::describe)
            .collect()
    };
    let part = root.describe();
    let mut target = root.files?;
    let mut room = CHECKED_ENTRIES;
    target.tree.walk("/", CHECKED_DEPTH, &mut |_, _| {
        room = room.saturating_sub(1);
        if room == 0 {
            Walk::Stop
        } else {
            Walk::Continue
        }
    });
    target.origin.damage.check().context(part.clone())?;
    target.origin.parts = vec![part];
    target.origin.other_roots = others;
    target.origin.boot_files = volumes.iter().flat_map(Volume::boot_files).collect();
    Ok(target)
}
