//! What a build needs: the compiler's search paths, the headers, the link name and a pkg-config
//! file.

use crate::elf::{Abi, Defect};
use crate::path;
use crate::target::Unread;

pub const HEADER: &str = "CL/cl.h";

pub struct Compiler {
    pub command: String,
    pub triplet: String,
    pub include_directories: Vec<String>,
    pub library_directories: Vec<String>,
}

pub struct Development {
    /// Nothing for a sysroot examined without one, or where none is installed.
    pub compiler: Option<Compiler>,
    pub abi: Abi,
    /// The programs are for another architecture than the system's.
    pub is_cross: bool,
    pub is_android: bool,
    /// The compiler looks where the system's packages put libraries. One with a sysroot of its own
    /// does not.
    pub sees_packages: bool,
    pub include_directories: Vec<String>,
    pub header: Option<String>,
    /// Include directories that have the header and are not searched.
    pub header_elsewhere: Vec<String>,
    pub library_directories: Vec<String>,
    pub library: Option<String>,
    /// Files of the link name that the linker would pass over or choke on.
    pub rejected: Vec<(String, Defect)>,
    /// Usable copies: under the link name outside the search, or under a run-time name anywhere.
    pub library_elsewhere: Vec<String>,
    /// Libraries that define what the OpenCL library uses without naming them.
    pub also_link: Vec<String>,
    pub pkg_config_file: Option<String>,
    /// Libraries that show a vendor whose own libOpenCL must not be replaced.
    pub vendor_libraries: Vec<String>,
    pub has_khronos_loader: bool,
    /// What to add to a package's name, and whether dpkg accepts such packages yet.
    pub package_suffix: String,
    pub accepts_architecture: bool,
    /// apt's source files, which must be told not to look for the new architecture.
    pub apt_sources: Vec<String>,
    pub has_ports_archive: bool,
    /// The reads that could not be made.
    pub unread: Vec<Unread>,
}

impl Development {
    /// A damaged file of the link name, at which the linker stops.
    pub fn damaged_link(&self) -> Option<&str> {
        self.rejected
            .iter()
            .find(|(_, defect)| defect.is_damage())
            .map(|(file, _)| file.as_str())
    }

    /// A read in one of these directories could not be made, so what is sought there may be there.
    pub fn is_unread(&self, directories: &[String]) -> bool {
        self.unread.iter().any(|unread| {
            directories
                .iter()
                .any(|directory| path::is_within(&unread.path, directory))
        })
    }
}
