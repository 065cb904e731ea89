//! The only door to an examined system: this host, a directory, a process, a container or an image.
//!
//! Everything else reads through a [`Target`], which keeps paths inside the root, judges access as
//! the target's user, and records what it could not read.

pub mod compose;
mod container;
mod directory;
pub mod disk;
mod engine;
mod files;
mod given;
pub mod helper;
mod host;
pub mod ids;
pub mod image;
pub mod launch;
pub mod mounts;
mod ostree;
mod other_user;
mod overlay;
mod privilege;
mod process;
mod remote;
mod search;
mod stand_in;
mod traits;
mod trust;
mod unread;
pub mod user;
mod wanted;
mod workload;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hashbrown::HashMap;

use self::directory::Directory;
pub use self::engine::LastRun;
pub use self::engine::{Engines, id_in_cgroup};
pub use self::files::Entry;
pub use self::given::open_given;
pub use self::host::Access;
pub use self::host::KernelLog;
use self::ids::IdMaps;
use self::launch::Launch;
use self::mounts::Mount;
pub use self::other_user::{UserSwitch, become_root_again};
pub use self::privilege::Privilege;
pub use self::remote::is_stuck_on_a_mount;
pub use self::search::Search;
pub use self::stand_in::StandInNode;
pub use self::traits::{TargetKind, WayIn};
pub use self::trust::{Need, PathTrust};
pub use self::unread::Unread;
use self::user::{Accounts, Credentials};
pub use self::wanted::Wanted;
pub use self::workload::{Member, mapped_files};
use crate::text;
use crate::tree::{Meta, Miss, Tree};

/// The mounts of a large container host take a few MiB.
const MAX_PROCESS_FILE_BYTES: usize = 64 << 20;

const ROOT_DIRECTORIES: [&str; 5] = ["/etc", "/lib", "/usr", "/system", "/vendor"];
const NO_ROOT: &str = "it is no root file system: it has none of etc, lib, usr, system and vendor";

pub type Environment = BTreeMap<String, String>;

type Looked = Result<(Meta, Option<String>), Miss>;

/// What opening a target needs beside its name.
#[derive(Clone)]
pub struct Opening {
    pub wanted: Wanted,
    /// The deadlines for an engine are multiples of it.
    pub timeout: Duration,
    /// The number, name or label of a disk's root partition.
    pub partition: Option<String>,
    /// Such as `linux/arm64`.
    pub platform: Option<String>,
}

impl From<Wanted> for Opening {
    fn from(wanted: Wanted) -> Self {
        Self {
            wanted,
            timeout: Duration::from_secs(10),
            partition: None,
            platform: None,
        }
    }
}

/// Where in an image or on a card the root was found, and what lies beside it.
#[derive(Clone, Default)]
pub struct Origin {
    /// The partition, deployment or platform, in words.
    pub parts: Vec<String>,
    /// Partitions that cannot be read, and may be the root.
    pub other_roots: Vec<String>,
    pub is_ostree: bool,
    /// For a container that has run, and has stopped.
    pub last_run: Option<LastRun>,
    boot_partitions: Vec<disk::BootPartition>,
    /// The points of `/etc/fstab` that have their files.
    mounted: Vec<String>,
    damage: disk::Damage,
}

pub struct Target {
    pub kind: TargetKind,
    /// As the user named it; empty for the running system.
    pub name: String,
    pub environment: Environment,
    pub working_directory: String,
    /// Who would run the OpenCL program. Unknown for a plain root.
    pub user: Option<Credentials>,
    /// What the examined program has given to `user`.
    pub privilege: Option<Privilege>,
    /// Those of its user namespace. A guest's user and files are given in the host's ids.
    pub ids: Option<IdMaps>,
    pub launch: Option<Launch>,
    /// For an image: the engine that has it under its name.
    pub image_engine: Option<launch::Engine>,
    /// The examined process, as this machine numbers it.
    pub pid: Option<u32>,
    pub mounts: Vec<Mount>,
    /// The machine from which cldoctor looks at it.
    pub host: Option<Rc<Target>>,
    pub origin: Origin,
    tree: Rc<dyn Tree>,
    /// The kernel can be asked about access, and drivers can be loaded.
    is_this_process: bool,
    remote_mounts: Vec<String>,
    seen: RefCell<HashMap<String, Looked>>,
    record: Rc<unread::Record>,
}

impl Target {
    /// A target over any tree. The user and mounts come from its `/proc/self`, if it has one.
    pub fn new(kind: TargetKind, name: &str, tree: Box<dyn Tree>) -> Self {
        let mut target = Self::bare(kind, name, tree);
        target.read_process();
        target
    }

    fn bare(kind: TargetKind, name: &str, tree: Box<dyn Tree>) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            environment: Environment::new(),
            working_directory: "/".to_owned(),
            user: None,
            privilege: None,
            ids: None,
            launch: None,
            image_engine: None,
            pid: None,
            mounts: Vec::new(),
            host: None,
            origin: Origin::default(),
            tree: tree.into(),
            is_this_process: false,
            remote_mounts: Vec::new(),
            seen: RefCell::default(),
            record: Rc::default(),
        }
    }

    fn read_process(&mut self) {
        self.user = self
            .process_file("status")
            .and_then(|status| Credentials::from_status(&status));
        self.ids = IdMaps::of_process(|file| self.process_file(file));
        self.mounts = mounts::parse(&self.process_file("mountinfo").unwrap_or_default());
        // If the root itself is remote it evidently answers.
        let remote = self
            .mounts
            .iter()
            .filter(|mount| mount.is_remote() && mount.point != "/");
        self.remote_mounts = remote.map(|mount| mount.point.clone()).collect();
    }

    /// A directory that holds a root file system. Nothing in it is executed.
    pub fn root(directory: &str) -> Result<Self> {
        let context = || format!("cannot examine the root {directory}");
        let host = Self::host();
        if let Err(Miss::Unchecked { reason }) = host.resolve(directory) {
            bail!("{}: {reason}", context());
        }
        let real =
            text::from_os(std::fs::canonicalize(text::to_os(directory)).with_context(context)?);
        if std::fs::metadata(text::to_os(&real)).is_ok_and(|meta| !meta.is_dir()) {
            bail!("{directory} is not a directory; use --image for a disk image or an archive");
        }
        std::fs::read_dir(text::to_os(&real)).with_context(context)?;
        let mut target = Self::new(TargetKind::Root, directory, Box::new(Directory::new(&real)));
        target
            .remote_mounts
            .extend(host.remote_mounts_through(&real, "/"));
        target.host = Some(Rc::new(host));
        target.deployed().with_context(context)
    }

    fn looks_like_root(&self) -> bool {
        ROOT_DIRECTORIES
            .iter()
            .any(|directory| self.look(directory).is_ok())
    }

    fn may_be_system(&self) -> bool {
        self.looks_like_root() || self.has_deployments()
    }

    /// A container may have any files. Anything else must be a system, or its diagnosis would
    /// mislead.
    pub fn require_root(&self) -> Result<()> {
        let is_unseen = self.if_all_read(|| self.names("/")).is_none();
        if self.kind.has_own_kernel() && !self.looks_like_root() && !is_unseen {
            bail!("cannot examine {}: {NO_ROOT}", self.name);
        }
        Ok(())
    }

    /// Fails if a read so far has met a damaged file system.
    pub fn require_sound(&self) -> Result<()> {
        self.origin
            .damage
            .check()
            .with_context(|| format!("cannot read the image {}", self.name))
    }

    /// Takes on a container's `USER[:GROUP]`, extra groups and environment, as an engine would.
    pub fn start_as(
        &mut self,
        user: &str,
        group_add: &[String],
        environment: &[String],
    ) -> Result<()> {
        let accounts = Accounts::read(self);
        let mut credentials = accounts.resolve(user).with_context(|| {
            format!("it is set to run as {user}, who is not in its /etc/passwd or /etc/group")
        })?;
        credentials.groups.extend(
            group_add
                .iter()
                .filter_map(|group| accounts.group_id(group)),
        );
        self.set_environment(environment.iter().map(String::as_str));
        let home = accounts
            .user(credentials.uid)
            .map_or("/", |account| &account.home);
        self.environment
            .entry("HOME".to_owned())
            .or_insert_with(|| home.to_owned());
        self.user = Some(self.as_seen(credentials));
        Ok(())
    }

    /// A user of its own `/etc/passwd`, in the ids that its files show.
    fn as_seen(&self, user: Credentials) -> Credentials {
        match &self.ids {
            Some(ids) if self.kind.is_guest() => ids.outward(&user),
            _ => user,
        }
    }

    /// Adds `NAME=VALUE` pairs.
    pub fn set_environment<'p>(&mut self, pairs: impl Iterator<Item = &'p str>) {
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        self.environment
            .extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    /// Drops what is remembered of its files, since they may have changed.
    pub fn forget(&self) {
        self.seen.borrow_mut().clear();
    }

    pub fn is_this_process(&self) -> bool {
        self.is_this_process
    }

    /// A file of the examined process's `/proc` directory, such as `cgroup`.
    pub fn process_file(&self, name: &str) -> Option<String> {
        let (viewer, process) = match (self.pid, self.guests_host()) {
            (Some(pid), Some(host)) => (host, pid.to_string()),
            // A container's /proc/self, seen from the host, would be cldoctor.
            (None, Some(_)) => return None,
            (_, None) => (self, "self".to_owned()),
        };
        let file = format!("/proc/{process}/{name}");
        match viewer.read(&file, MAX_PROCESS_FILE_BYTES) {
            Ok(bytes) => return Some(text::from_bytes(&bytes)),
            Err(miss) if miss.hides_content() => self.record.add(&file, &miss),
            Err(_) => {}
        }
        None
    }

    /// The host whose kernel this target shares.
    pub fn guests_host(&self) -> Option<&Target> {
        if self.kind.is_guest() {
            self.host.as_deref()
        } else {
            None
        }
    }

    pub fn mount_of(&self, real: &str) -> Option<&Mount> {
        mounts::containing(&self.mounts, real)
    }
}
