//! What a driver asked for and did not get, from its system calls. The watcher and a pasted strace
//! both end here, so both are judged by the same rules.
//!
//! A healthy run has about 90 failed calls. The [`FailedCalls`] drops those that cannot matter, and
//! [`suspects`] weighs the rest.

mod failed_calls;
mod weigh;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::failed_calls::FailedCalls;
pub use self::weigh::{Circumstances, Suspect, Wanted, suspects};
use crate::path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    Open,
    /// `stat` and `access`.
    Look,
    Execute,
    Connect,
    Ioctl,
    /// The path is empty for plain memory.
    Mmap,
}

/// Why a call failed. Of those after `Other`, a later one says more about a device node.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Errno {
    Invalid,
    InputOutput,
    Busy,
    NoMemory,
    NoListener,
    Other,
    Absent,
    NoDevice,
    WrongKind,
    Denied,
    NotPermitted,
}

impl Errno {
    /// Each with its name in C, and its words from `strerror`.
    pub const KNOWN: [(Self, &str, &str); 13] = [
        (Self::Denied, "EACCES", "Permission denied"),
        (Self::NotPermitted, "EPERM", "Operation not permitted"),
        (Self::NoDevice, "ENODEV", "No such device"),
        (Self::NoDevice, "ENXIO", "No such device or address"),
        (Self::WrongKind, "EISDIR", "Is a directory"),
        (Self::WrongKind, "ENOTDIR", "Not a directory"),
        (Self::Absent, "ENOENT", "No such file or directory"),
        (Self::Invalid, "EINVAL", "Invalid argument"),
        (Self::Invalid, "ENOTTY", "Inappropriate ioctl for device"),
        (Self::InputOutput, "EIO", "Input/output error"),
        (Self::Busy, "EBUSY", "Device or resource busy"),
        (Self::NoMemory, "ENOMEM", "Cannot allocate memory"),
        (Self::NoListener, "ECONNREFUSED", "Connection refused"),
    ];

    /// Those that say why a file does not open, with their words.
    pub fn of_files() -> impl Iterator<Item = (Self, &'static str)> {
        Self::KNOWN
            .into_iter()
            .filter(|(errno, ..)| *errno >= Self::Absent)
            .map(|(errno, _, words)| (errno, words))
    }

    pub fn named(name: &str) -> Self {
        Self::KNOWN
            .iter()
            .find(|(_, known, _)| *known == name)
            .map_or(Self::Other, |(errno, ..)| *errno)
    }

    pub fn words(self) -> &'static str {
        Self::KNOWN
            .iter()
            .find(|(errno, ..)| *errno == self)
            .map_or("An error", |(.., words)| words)
    }
}

/// One call, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access<'a> {
    pub call: Call,
    pub path: std::borrow::Cow<'a, str>,
    pub errno: Option<Errno>,
    /// The program that made it, if the driver started one.
    pub helper: Option<String>,
}

/// A request that failed, and that no later call made good.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub call: Call,
    /// The most telling of the places that were tried.
    pub path: String,
    pub errno: Errno,
    /// It was sought by its name, in several directories.
    pub is_search: bool,
    pub helper: Option<String>,
    /// The libraries that were being loaded at the time.
    pub loading: Vec<String>,
    /// Something was still found afterwards.
    pub went_on: bool,
}

impl Refused {
    pub fn name(&self) -> &str {
        path::name(&self.path)
    }
}

impl std::fmt::Display for Refused {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verb = match self.call {
            Call::Open | Call::Look if self.is_search => "search for",
            Call::Open => "open",
            Call::Look => "look for",
            Call::Execute => "run",
            Call::Connect => "connect to",
            Call::Ioctl => "ioctl on",
            Call::Mmap if self.path.is_empty() => "mmap of memory",
            Call::Mmap => "mmap of",
        };
        let what = format!(
            "{verb} {}",
            if self.is_search {
                self.name()
            } else {
                &self.path
            }
        );
        write!(out, "{}: {}", what.trim_end(), self.errno.words())
    }
}

pub fn is_library(file: &str) -> bool {
    let version = path::soname_parts(path::name(file)).map(|(_, version)| version);
    version.is_some_and(|version| {
        version
            .bytes()
            .next()
            .is_none_or(|first| first.is_ascii_digit())
    })
}

pub fn is_node(file: &str) -> bool {
    file.starts_with("/dev/")
}
