//! The fixed terms of a finding: its subject, the source of its evidence, and its symptom.
//!
//! Code matches on the variant. The text is for readers.

use std::fmt::{Display, Formatter, Result};

use crate::text::{self, printable};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A file or directory, or a library by its bare name.
    File(String),
    Node(String),
    Variable(String),
    /// A chip, kernel driver, vendor, platform, device or call.
    Name(String),
}

impl Subject {
    pub fn text(&self) -> &str {
        let (Self::File(text) | Self::Node(text) | Self::Variable(text) | Self::Name(text)) = self;
        text
    }
}

impl Display for Subject {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        out.write_str(&printable(self.text()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A file, variable or command of the examined system.
    Place(String),
    /// Line numbers of a paste.
    Lines(Vec<u64>),
    /// The rules' own knowledge, which holds for any system.
    Rules,
    UsualMeaning,
    Disk,
    Packages,
    Probe,
    Watcher,
    Experiment,
    KernelLog,
    DriverOutput,
    ProgramOutput,
    BuildLog,
    BuildOptions,
    /// The system calls of the watched program that failed.
    ProgramRefusals,
    /// The places where a file was looked for.
    SearchedIn,
    /// The names under which it was looked for.
    SearchedFor,
    /// A heading for what follows, such as "build log". It is never matched on.
    Label(&'static str),
}

impl Source {
    pub fn at(place: &str) -> Self {
        Self::Place(place.to_owned())
    }

    /// Whether the user's program showed it under `run`.
    pub fn is_watched(&self) -> bool {
        matches!(
            self,
            Self::ProgramOutput | Self::ProgramRefusals | Self::BuildLog
        )
    }
}

impl Display for Source {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        out.write_str(match self {
            Self::Place(place) => return out.write_str(&printable(place)),
            Self::Lines(numbers) => {
                let noun = if numbers.len() == 1 { "line" } else { "lines" };
                return write!(
                    out,
                    "{noun} {}",
                    text::and_list(numbers.iter().map(u64::to_string))
                );
            }
            Self::Rules => "known",
            Self::UsualMeaning => "usual meaning",
            Self::Disk => "disk",
            Self::Packages => "packages",
            Self::Probe => "test program",
            Self::Watcher => "watched",
            Self::Experiment => "tried",
            Self::KernelLog => "the kernel log",
            Self::DriverOutput => "the driver's output",
            Self::ProgramOutput => "the program's output",
            Self::BuildLog => "build log",
            Self::BuildOptions => "build options, without values",
            Self::ProgramRefusals => "the program was refused",
            Self::SearchedIn => "searched in",
            Self::SearchedFor => "searched for",
            Self::Label(label) => label,
        })
    }
}

/// Programs may match on the values that 0.1.0 wrote.
impl serde::Serialize for Source {
    fn serialize<S: serde::Serializer>(
        &self,
        serializer: S,
    ) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::SearchedIn => serializer.serialize_str("sought in"),
            Self::SearchedFor => serializer.serialize_str("sought as"),
            Self::Rules => serializer.serialize_str("rules"),
            Self::Probe => serializer.serialize_str("probe"),
            _ => serializer.collect_str(self),
        }
    }
}

/// What programs print, or do, because of a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symptom {
    NoPlatforms,
    /// The same, where another platform is listed.
    OnePlatformMissing,
    Hang,
    Segfault,
    BusError,
    LibraryNotFound,
    NamedLibraryNotFound(String),
    OutsideNamespace(String),
    WrongElfClass,
    NoVersionTable,
    VersionNotFound(String),
    UndefinedSymbol(String),
    NoDevices,
    DeviceNotFound,
    BuildFails,
    BuildFailsOrAborts,
    BuildOrLaunchFails,
    LaunchAborts,
    NodeUnavailable,
    NodeDenied,
    NodeNotPermitted,
    NodeWithoutDevice,
    HeaderNotFound,
    LinkNameNotFound,
    LinkNameDamaged,
    UndefinedReference,
}

impl Display for Symptom {
    fn fmt(&self, out: &mut Formatter<'_>) -> Result {
        let text = match self {
            Self::NoPlatforms => "clGetPlatformIDs (-1001), no platforms found",
            Self::OnePlatformMissing => "a platform that is missing from the list",
            Self::Hang => "nothing; each one hangs at its first OpenCL call",
            Self::Segfault => "Segmentation fault, at the first OpenCL call",
            Self::BusError => "Bus error (SIGBUS), which also stops every other driver",
            Self::LibraryNotFound => "cannot open shared object file",
            Self::NamedLibraryNotFound(name) => &format!("{name}: {}", Self::LibraryNotFound),
            Self::OutsideNamespace(name) => {
                &format!("library \"{name}\" not found, or not accessible for the namespace")
            }
            Self::WrongElfClass => "No such file or directory, or wrong ELF class",
            Self::NoVersionTable => {
                "no version information available, then Inconsistency detected by ld.so"
            }
            Self::VersionNotFound(version) => &format!("version `{version}' not found"),
            Self::UndefinedSymbol(symbol) => &format!("undefined symbol: {symbol}"),
            Self::NoDevices => "a platform with 0 devices",
            Self::DeviceNotFound => "a platform with 0 devices, CL_DEVICE_NOT_FOUND (-1)",
            Self::BuildFails => "CL_BUILD_PROGRAM_FAILURE (-11)",
            Self::BuildFailsOrAborts => "CL_BUILD_PROGRAM_FAILURE (-11), or an abort",
            Self::BuildOrLaunchFails => {
                "CL_BUILD_PROGRAM_FAILURE (-11), or an abort when the OpenCL kernel starts"
            }
            Self::LaunchAborts => "an abort when the first OpenCL kernel starts",
            Self::NodeUnavailable => {
                "no platform or no device, often with CL_OUT_OF_HOST_MEMORY (-6)"
            }
            Self::NodeDenied => &format!("Permission denied (EACCES); {}", Self::NodeUnavailable),
            Self::NodeNotPermitted => {
                &format!("Operation not permitted (EPERM); {}", Self::NodeUnavailable)
            }
            Self::NodeWithoutDevice => "No such device or address (ENXIO)",
            Self::HeaderNotFound => "CL/cl.h: No such file or directory",
            Self::LinkNameNotFound => "ld: cannot find -lOpenCL",
            Self::LinkNameDamaged => "file format not recognized",
            Self::UndefinedReference => "undefined reference",
        };
        out.write_str(&printable(text))
    }
}
