//! The limits that `ulimit` sets. A driver that meets one seldom says so, so the probe can be run
//! with it raised.

use nix::sys::resource::{self, RLIM_INFINITY, Resource, rlim_t};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    AddressSpace,
    Data,
    FileSize,
    Stack,
    OpenFiles,
    Processes,
    LockedMemory,
}

/// A limit that is lower than usual.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lowered {
    pub limit: Limit,
    pub value: u64,
    /// Only root can raise it.
    pub is_hard: bool,
}

/// Which of a resource's two limits are meant. A hard limit cannot be raised again for an
/// experiment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Soft,
    SoftAndHard,
}

struct Terms {
    name: &'static str,
    words: &'static str,
    command: &'static str,
    /// Its line in `/proc/PID/limits`.
    in_proc: &'static str,
}

fn lowered_limit(limit: Limit) -> Option<Lowered> {
    let (resource, usual) = limit.resource();
    let (soft, hard) = resource::getrlimit(resource).ok()?;
    #[allow(clippy::useless_conversion, reason = "it has 32 bits on some boards")]
    let value = soft.into();
    if soft < usual {
        Some(Lowered {
            limit,
            value,
            is_hard: hard < usual,
        })
    } else {
        None
    }
}

impl Limit {
    const ALL: [Self; 7] = [
        Self::AddressSpace,
        Self::Data,
        Self::FileSize,
        Self::Stack,
        Self::OpenFiles,
        Self::Processes,
        Self::LockedMemory,
    ];

    /// With the least that is usual.
    fn resource(self) -> (Resource, rlim_t) {
        match self {
            Self::AddressSpace => (Resource::RLIMIT_AS, RLIM_INFINITY),
            Self::Data => (Resource::RLIMIT_DATA, RLIM_INFINITY),
            Self::FileSize => (Resource::RLIMIT_FSIZE, RLIM_INFINITY),
            Self::Stack => (Resource::RLIMIT_STACK, 8 << 20),
            Self::OpenFiles => (Resource::RLIMIT_NOFILE, 1024),
            Self::Processes => (Resource::RLIMIT_NPROC, 1024),
            Self::LockedMemory => (Resource::RLIMIT_MEMLOCK, 64 << 10),
        }
    }

    /// As `prlimit` and Docker call it.
    pub fn name(self) -> &'static str {
        self.terms().name
    }

    pub fn words(self) -> &'static str {
        self.terms().words
    }

    /// The command that sets it to the usual value.
    pub fn command(self) -> &'static str {
        self.terms().command
    }

    /// The same, for a systemd unit.
    pub fn unit_setting(self) -> String {
        let value = match self.resource() {
            (_, RLIM_INFINITY) => "infinity".to_owned(),
            (_, usual) => usual.to_string(),
        };
        format!("Limit{}={value}", self.name().to_uppercase())
    }

    fn terms(self) -> Terms {
        let (name, words, command, in_proc) = match self {
            Self::AddressSpace => (
                "as",
                "virtual memory",
                "ulimit -v unlimited",
                "address space",
            ),
            Self::Data => ("data", "data memory", "ulimit -d unlimited", "data size"),
            Self::FileSize => ("fsize", "file size", "ulimit -f unlimited", "file size"),
            Self::Stack => ("stack", "stack size", "ulimit -s 8192", "stack size"),
            Self::OpenFiles => ("nofile", "open files", "ulimit -n 1024", "open files"),
            Self::Processes => ("nproc", "processes", "ulimit -u 1024", "processes"),
            Self::LockedMemory => ("memlock", "locked memory", "ulimit -l 64", "locked memory"),
        };
        Terms {
            name,
            words,
            command,
            in_proc,
        }
    }

    /// Those of this process.
    pub fn lowered() -> Vec<Lowered> {
        Self::ALL.into_iter().filter_map(lowered_limit).collect()
    }

    /// Gives this process the limits of another, where they are lower. `limits` is its
    /// `/proc/PID/limits`.
    pub fn lower_to(limits: &str, depth: Depth) {
        for limit in Self::ALL {
            let (resource, _) = limit.resource();
            let line = limits.lines().find_map(|line| {
                line.strip_prefix("Max ")?
                    .strip_prefix(limit.terms().in_proc)
            });
            let mut theirs = line
                .unwrap_or("")
                .split_whitespace()
                .map(|word| word.parse().unwrap_or(RLIM_INFINITY));
            let Ok((mut soft, mut hard)) = resource::getrlimit(resource) else {
                continue;
            };
            soft = soft.min(theirs.next().unwrap_or(soft));
            if depth == Depth::SoftAndHard {
                hard = hard.min(theirs.next().unwrap_or(hard));
            }
            let _ = resource::setrlimit(resource, soft, hard);
        }
    }

    /// Does what [`Self::command`] does. It makes only system calls, so it may run between `fork`
    /// and `exec`.
    pub(super) fn raise(self) {
        let (resource, usual) = self.resource();
        let _ = resource::getrlimit(resource)
            .and_then(|(_, hard)| resource::setrlimit(resource, usual, hard.max(usual)));
    }
}
