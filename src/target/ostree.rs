//! OSTree keeps the root file system in a deployment, below a top directory that has little else.

use std::io;
use std::rc::Rc;

use anyhow::{Result, bail};

use super::disk::BootPartition;
use super::{Origin, Target};
use crate::tree::{AclEntry, Contents, Kind, Meta, Tree};
use crate::{path, text};

struct Deployment {
    tree: Rc<dyn Tree>,
    /// Empty for the top itself.
    top: String,
    /// A commit has only the defaults, in `/usr/etc`.
    has_etc: bool,
}

impl Deployment {
    fn locate(&self, real: &str) -> String {
        let defaults = if !self.has_etc && path::is_within(real, "/etc") {
            "/usr"
        } else {
            ""
        };
        path::join(
            "/",
            format!("{}{defaults}{real}", self.top).trim_matches('/'),
        )
    }
}

impl Tree for Deployment {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        self.tree.stat(&self.locate(real))
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        self.tree.read_link(&self.locate(real))
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let mut entries = self.tree.list(&self.locate(real))?;
        // The defaults would look like misplaced copies of the files in /etc.
        entries.retain(|(name, _)| real != "/usr" || name != "etc");
        if real == "/" && !self.has_etc {
            entries.push(("etc".to_owned(), Kind::Directory));
        }
        Ok(entries)
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        self.tree.open(&self.locate(real))
    }

    fn acl(&self, real: &str) -> Vec<AclEntry> {
        self.tree.acl(&self.locate(real))
    }

    fn answers(&self, real: &str) -> bool {
        self.tree.answers(&self.locate(real))
    }
}

/// A boot entry's version, and the link that its `ostree=` option names.
fn boot_entry(content: &[u8]) -> Option<(Vec<u32>, String)> {
    let content = text::from_bytes(content);
    let value = |key: &str| content.lines().find_map(|line| line.strip_prefix(key));
    let link = value("options ")?
        .split_whitespace()
        .find_map(|option| option.strip_prefix("ostree="))?;
    Some((
        text::version_numbers(value("version ").unwrap_or("")),
        link.to_owned(),
    ))
}

impl Target {
    pub(super) fn has_deployments(&self) -> bool {
        !self.exists("/usr/lib") && self.is_directory("/ostree/deploy")
    }

    /// The boot loader takes the entry with the highest version.
    fn booting_deployment(&self) -> Result<String> {
        let files = self.boot_files("*.conf");
        let entries = files.iter().filter(|file| file.place.contains("/entries/"));
        let entries = entries.filter_map(|file| boot_entry(&file.read().ok()?));
        if let Some(top) = entries.max().and_then(|(_, link)| self.real(&link)) {
            return Ok(top);
        }
        let all: Vec<String> = self
            .glob("/ostree/deploy/*/deploy/*")
            .into_iter()
            .filter(|top| self.is_directory(top))
            .collect();
        match &all[..] {
            [only] => Ok(self.real(only).unwrap_or(only.clone())),
            [] => bail!("it is an OSTree system with no deployment"),
            _ => bail!(
                "no boot entry says which of its OSTree deployments boots; give one to --root: {}",
                all.join(", ")
            ),
        }
    }

    /// The root that would boot, if this is an OSTree system or a commit's files. Otherwise the
    /// target itself.
    pub(super) fn deployed(self) -> Result<Self> {
        let top = match self.has_deployments() {
            true => self.booting_deployment()?,
            false if self.lacks("/etc") && self.is_directory("/usr/etc") => String::new(),
            false => return Ok(self),
        };
        let mut origin = self.origin.clone();
        origin.is_ostree = true;
        if !top.is_empty() {
            let (checksum, serial) = path::name(&top)
                .split_once('.')
                .unwrap_or((path::name(&top), ""));
            origin.parts.push(format!(
                "OSTree deployment {}.{serial}",
                String::from_iter(checksum.chars().take(12))
            ));
        }
        let has_etc = self.exists(&format!("{top}/etc"));
        let remote_mounts = self.remote_mounts_through(&top, "/");
        let tree = Box::new(Deployment {
            tree: Rc::clone(&self.tree),
            top,
            has_etc,
        });
        let mut root = Self {
            origin,
            remote_mounts,
            host: self.host.clone(),
            ..Self::bare(self.kind, &self.name, tree)
        };
        // The top keeps the device trees of older deployments too.
        if root.boot_files("*.dtb").is_empty() {
            let top = Self {
                origin: Origin::default(),
                ..self
            };
            let partition = BootPartition::new("", Rc::new(top), "/boot");
            root.origin.boot_partitions.push(partition);
        }
        Ok(root)
    }
}
