//! Why a file that is there cannot be loaded: the true reason, where `dlerror` often misleads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Abi;
use crate::text;
use crate::tree::Miss;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Defect {
    /// It cannot be opened at all.
    Path {
        miss: Miss,
    },
    Empty,
    /// A copy through zip or FAT stored the link's text as the file's content.
    FlattenedLink {
        to: String,
    },
    LfsPointer,
    LinkerScript,
    NotElf,
    Truncated {
        size: u64,
        expected: u64,
    },
    Corrupt {
        part: String,
    },
    WrongArchitecture {
        found: Abi,
        expected: Abi,
    },
    WrongOsAbi,
    Executable,
    NotShared,
    DebugInfoOnly,
    NotForDlopen,
    NoexecMount {
        mount: String,
    },
    PageAlignment {
        page_size: u64,
    },
    ExecutableStack,
    /// Android's linker keeps it from this program.
    OutsideNamespace {
        namespace: String,
    },
}

impl From<Miss> for Defect {
    fn from(miss: Miss) -> Self {
        Self::Path { miss }
    }
}

fn looks_like_library(name: &str) -> bool {
    name.contains(".so") && !name.contains(|c: char| c.is_whitespace() || text::is_hazard(c))
}

impl Defect {
    pub fn corrupt(part: &str) -> Self {
        Self::Corrupt {
            part: part.to_owned(),
        }
    }

    /// Names what a file without the ELF magic really is, from its first bytes.
    pub fn of_foreign_content(start: &[u8], size: u64) -> Self {
        let content = text::from_bytes(start);
        let name = content.trim_end_matches(['\n', '\r', '\0']);

        if size == 0 {
            Self::Empty
        } else if content.starts_with("version https://git-lfs") {
            Self::LfsPointer
        } else if size == start.len() as u64 && looks_like_library(name) {
            Self::FlattenedLink {
                to: name.to_owned(),
            }
        } else if ["GNU ld script", "INPUT(", "INPUT (", "GROUP(", "GROUP ("]
            .iter()
            .any(|mark| content.contains(mark))
        {
            Self::LinkerScript
        } else {
            Self::NotElf
        }
    }

    /// The bytes are not what was shipped, so a fresh copy is the cure.
    pub fn is_damage(&self) -> bool {
        use Defect::{Corrupt, Empty, FlattenedLink, LfsPointer, NotElf, Truncated};
        matches!(
            self,
            Empty | FlattenedLink { .. } | LfsPointer | NotElf | Truncated { .. } | Corrupt { .. }
        )
    }

    /// Linkers read the headers and map the rest, so such a file gives SIGBUS and no error.
    pub fn is_cut_after_headers(&self) -> bool {
        // Program headers end before this offset, and a library's last segment after it.
        const END_OF_HEADERS: u64 = 1024;
        matches!(self, Self::Truncated { expected, .. } if *expected > END_OF_HEADERS)
    }

    pub fn is_unchecked(&self) -> bool {
        matches!(
            self,
            Self::Path {
                miss: Miss::Unchecked { .. }
            }
        )
    }
}

/// Completes a sentence that starts with the file's path.
impl std::fmt::Display for Defect {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path { miss } => miss.fmt(out),
            Self::Empty => write!(out, "is an empty file"),
            Self::FlattenedLink { to } => {
                write!(
                    out,
                    "is a symlink to {to} that a zip or FAT copy turned into a text file"
                )
            }
            Self::LfsPointer => write!(out, "is a Git LFS pointer, not the library"),
            Self::LinkerScript => write!(out, "is a linker script for builds, not an ELF library"),
            Self::NotElf => write!(out, "is not an ELF file"),
            Self::Truncated { size, expected } => {
                write!(out, "is truncated: {size} bytes of at least {expected}")
            }
            Self::Corrupt { part } => write!(out, "is corrupt: its {part} cannot be read"),
            Self::WrongArchitecture { found, expected } => {
                write!(
                    out,
                    "is built for the wrong architecture: {found}, not {expected}"
                )?;
                if found.is_64 != expected.is_64 {
                    write!(
                        out,
                        " (a {}-bit ELF class in a {}-bit process)",
                        found.bits(),
                        expected.bits()
                    )
                } else if found.machine == expected.machine && found.float != expected.float {
                    write!(
                        out,
                        " (the float ABI differs: soft-float against hard-float)"
                    )
                } else {
                    Ok(())
                }
            }
            Self::WrongOsAbi => write!(out, "is marked for another operating system (ELF OS ABI)"),
            Self::Executable => write!(out, "is a program, not a shared library"),
            Self::NotShared => write!(out, "is an object file, not a shared library"),
            Self::DebugInfoOnly => write!(
                out,
                "has no dynamic section, like a copy that holds only debug information"
            ),
            Self::NotForDlopen => write!(out, "was linked with -z nodlopen"),
            Self::NoexecMount { mount } => write!(out, "is on {mount}, which is mounted noexec"),
            Self::PageAlignment { page_size } => {
                write!(
                    out,
                    "is aligned for smaller pages than this kernel's {}K page size",
                    page_size / 1024
                )
            }
            Self::ExecutableStack => write!(
                out,
                "wants an executable stack, which dlopen refuses from glibc 2.41"
            ),
            Self::OutsideNamespace { namespace } => {
                write!(
                    out,
                    "is not accessible for the linker namespace {namespace}"
                )
            }
        }
    }
}
