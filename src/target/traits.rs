//! What each kind of target can do. Other code asks these questions and never tests the kind, so
//! that a new kind of target is one more row here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TargetKind {
    /// The system that cldoctor runs on.
    #[default]
    Running,
    Root,
    /// A container image.
    Image,
    /// A disk image, a file system or a root tarball.
    Disk,
    Process,
    Container,
}

/// How much of a machine stands behind the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// cldoctor runs in it.
    Own,
    /// It runs, or will, on the kernel that cldoctor runs on.
    Guest,
    /// Files on a disk. It shows hardware only if `/sys` was saved or mounted in it.
    Mounted,
    /// Files in an archive.
    Packed,
}

/// How a person gets a shell in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WayIn {
    AlreadyIn,
    Chroot,
    Nsenter,
    Engine,
    Dockerfile,
    /// A step of the build that made it.
    Build,
}

struct Traits {
    noun: &'static str,
    state: State,
    way_in: WayIn,
}

impl TargetKind {
    fn traits(self) -> Traits {
        let (noun, state, way_in) = match self {
            Self::Running => ("", State::Own, WayIn::AlreadyIn),
            Self::Root => ("root", State::Mounted, WayIn::Chroot),
            Self::Image => ("image", State::Packed, WayIn::Dockerfile),
            Self::Disk => ("image", State::Packed, WayIn::Build),
            Self::Process => ("process", State::Guest, WayIn::Nsenter),
            Self::Container => ("container", State::Guest, WayIn::Engine),
        };
        Traits {
            noun,
            state,
            way_in,
        }
    }

    /// "container vision". Nothing for the system that cldoctor runs on.
    pub fn describe(self, name: &str) -> Option<String> {
        let Traits { noun, state, .. } = self.traits();
        if state == State::Own {
            return None;
        }
        Some(format!("{noun} {name}"))
    }

    pub fn way_in(self) -> WayIn {
        self.traits().way_in
    }

    /// Drivers are loaded only where cldoctor itself runs.
    pub fn can_be_probed(self) -> bool {
        self.traits().state == State::Own
    }

    /// A kernel stands behind it, so a GPU or node that it does not show is absent.
    pub fn has_hardware(self) -> bool {
        matches!(self.traits().state, State::Own | State::Guest)
    }

    /// Its nodes, cgroups and units are found through the host's files.
    pub fn is_guest(self) -> bool {
        self.traits().state == State::Guest
    }

    /// It has no `/dev`, `/sys` or `/proc` at all, and the user and mounts that it will get are not
    /// settled.
    pub fn is_archive(self) -> bool {
        self.traits().state == State::Packed
    }

    /// Its programs get the variables that cldoctor knows of, and no others.
    pub fn has_environment(self) -> bool {
        self.traits().state != State::Mounted
    }

    /// It does not run, and will boot a kernel that it may hold.
    pub fn has_own_kernel(self) -> bool {
        matches!(self.way_in(), WayIn::Chroot | WayIn::Build)
    }

    /// A change to its files lasts only as a line of its Dockerfile.
    pub fn changes_by_dockerfile(self) -> bool {
        self.way_in() == WayIn::Dockerfile
    }
}
