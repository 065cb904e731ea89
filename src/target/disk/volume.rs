//! One partition of a disk: what it is called, and its files if they can be read.

use std::rc::Rc;

use anyhow::{Result, anyhow};

use super::damage::Damage;
use super::ext4::Ext4Tree;
use super::fat::FatTree;
use super::format::{Format, MARK_BYTES};
use super::fstab::Source;
use super::squashfs::SquashfsTree;
use super::table::Partition;
use crate::target::{NO_ROOT, Origin, Target, TargetKind};
use crate::text;
use crate::tree::Tree;

pub struct Volume {
    partition: Partition,
    format: Option<Format>,
    label: String,
    uuid: String,
    pub files: Result<Rc<Target>>,
}

impl Volume {
    pub fn open(partition: Partition) -> Result<Self> {
        let medium = partition.medium.clone();
        let damage = Damage::default();
        let format = Format::of(&medium.slice(0, MARK_BYTES)?);
        let mut label = String::new();
        let mut uuid = String::new();
        let tree: Result<Box<dyn Tree>> = match format {
            Some(Format::Ext4) => Ext4Tree::open(medium, damage.clone()).map(|tree| {
                label = tree.label();
                uuid = tree.uuid();
                Box::new(tree) as _
            }),
            Some(Format::Squashfs) => {
                SquashfsTree::open(medium, damage.clone()).map(|tree| Box::new(tree) as _)
            }
            Some(Format::Fat) => FatTree::open(medium).map(|tree| Box::new(tree) as _),
            Some(Format::Unreadable(what, advice)) => Err(anyhow!(
                "it is {what}, which cldoctor does not read; {advice}"
            )),
            Some(Format::Table) => Err(anyhow!("it is no root file system")),
            None if partition.is_cut => Err(anyhow!("the image is cut short before it")),
            None => Err(anyhow!("it holds no file system that cldoctor knows")),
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
            uuid,
            files: files.map(Rc::new),
        })
    }

    pub fn is_named(&self, choice: &str) -> bool {
        let number = self.partition.number.unwrap_or(1).to_string();
        !choice.is_empty() && [&*number, &self.partition.name, &self.label].contains(&choice)
    }

    pub fn is(&self, source: &Source) -> bool {
        let (own, given) = match source {
            Source::Number(number) => return self.partition.number == Some(*number),
            Source::Label(label) => (&self.label, label),
            Source::Uuid(uuid) => (&self.uuid, uuid),
            Source::PartitionName(name) => (&self.partition.name, name),
            Source::PartitionUuid(uuid) => (&self.partition.uuid, uuid),
            Source::Directory(_) | Source::Other => return false,
        };
        !own.is_empty() && own == given
    }

    /// "partition 2 (ext4, rootfs)".
    pub fn describe(&self) -> String {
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

    /// How much it is like a root. A partition for settings has an `etc` too, and one for `/usr` a
    /// `lib`.
    pub fn rank(&self) -> Option<usize> {
        let files = self.files.as_ref().ok()?;
        if self.format == Some(Format::Fat) || !files.may_be_system() {
            return None;
        }
        let has_any = |paths: &[&str]| paths.iter().any(|path| files.look(path).is_ok());
        let has_software = has_any(&["/usr", "/lib", "/ostree"]);
        let has_identity = has_any(&["/usr", "/ostree"]) && has_any(&["/etc", "/ostree"]);
        Some(usize::from(has_software) + usize::from(has_identity))
    }

    /// It cannot be read, and may be a root or hold the device tree.
    pub fn is_closed(&self) -> bool {
        self.files.is_err() && (self.format.is_some() || self.partition.is_cut)
    }

    pub fn why_no_root(&self) -> String {
        let checked = self.files.as_ref().map(|files| files.origin.damage.check());
        let reason = match checked {
            Ok(Ok(())) => NO_ROOT.to_owned(),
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
