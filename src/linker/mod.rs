//! Models of the glibc, musl and bionic linkers: which file each would load, and why it would
//! refuse one.
//!
//! Nothing is run, so the answer holds for any architecture. This module knows nothing of OpenCL.

mod binding;
mod bionic;
pub mod cache;
mod closure;
mod cpu;
mod glibc;
mod interpreter;
mod model;
mod musl;
mod process;

use std::cell::RefCell;
use std::rc::Rc;

use hashbrown::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::binding::{Binding, SymbolCheck};
pub use self::closure::{Attempt, Closure, Library, Undefined, VersionFault, VersionProblem, Via};
pub use self::glibc::configured_directories;
use self::model::{Model, Verdict};
pub use self::process::Process;
use crate::elf::{Abi, Defect, Object, Summary};
use crate::target::{Target, Wanted};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Libc {
    #[default]
    Glibc,
    Musl,
    Bionic,
}

impl Libc {
    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Musl => "musl",
            Self::Bionic => "Android's bionic",
        }
    }

    /// The C library that an object was linked against, if that is not this one.
    pub fn other_in(self, object: &Object) -> Option<Self> {
        let needs = |wanted: &str| object.needed.iter().any(|name| name == wanted);
        let has_android_versions = object
            .versions
            .all_needed()
            .any(|need| need.name.starts_with("LIBC"));
        let theirs = object.needed.iter().find_map(|name| match name.as_str() {
            "libc.so.6" => Some(Self::Glibc),
            "libc.so" if has_android_versions || needs("libdl.so") || needs("liblog.so") => {
                Some(Self::Bionic)
            }
            _ => {
                if name == "libc.so" || name.starts_with("libc.musl-") {
                    Some(Self::Musl)
                } else {
                    None
                }
            }
        })?;
        // musl and bionic both call theirs `libc.so`.
        let is_ambiguous = self == Self::Bionic && needs("libc.so");
        if theirs != self && !is_ambiguous {
            Some(theirs)
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LinkerFacts {
    pub libc: Libc,
    pub abi: Abi,
    /// Nothing if the target has none, and the usual one was assumed.
    pub interpreter: Option<String>,
    /// Major and minor, for glibc.
    pub version: Option<(u32, u32)>,
    /// Searched last, with no configuration needed.
    pub default_directories: Vec<String>,
    /// The file that lists musl's directories.
    pub path_file: Option<String>,
}

/// The files that the models read from end to end.
pub fn wanted_files() -> Wanted {
    let linkers = ["ld-*.so*", "linker", "linker64", "libc.so*", "libc-*.so"];
    let settings = [
        "ld.so.cache",
        "ld.config*.txt",
        "ld-musl-*.path",
        "build.prop",
    ];
    Wanted::default()
        .named(linkers)
        .named(settings)
        .within(["/etc/", "/boot/config-"])
}

/// One linker of a target.
pub struct Linker<'t> {
    pub target: &'t Target,
    pub facts: LinkerFacts,
    model: Box<dyn Model>,
    examined: RefCell<HashMap<String, Verdict>>,
}

impl<'t> Linker<'t> {
    /// The linker of the target's own programs.
    pub fn of_system(target: &'t Target) -> Self {
        Self::new(target, interpreter::of_system(target, None), None)
    }

    /// The linker that would load this file: a program's own, or the one for a library's
    /// architecture.
    pub fn for_file(target: &'t Target, path: &str, file: &Summary) -> Self {
        Self::new(
            target,
            interpreter::for_file(target, file),
            if file.is_program { Some(path) } else { None },
        )
    }

    /// The linker for an architecture that the target may only have development files for.
    pub fn for_abi(target: &'t Target, abi: Abi) -> Self {
        Self::new(target, interpreter::for_abi(target, abi), None)
    }

    fn new(target: &'t Target, mut facts: LinkerFacts, program: Option<&str>) -> Self {
        let model: Box<dyn Model> = match facts.libc {
            Libc::Glibc => Box::new(glibc::Glibc::new(target, &mut facts)),
            Libc::Musl => Box::new(musl::Musl::new(target, &mut facts)),
            Libc::Bionic => Box::new(bionic::Bionic::new(target, &mut facts, program)),
        };
        Self {
            target,
            facts,
            model,
            examined: RefCell::default(),
        }
    }

    /// Whether this linker would accept the file, were it led to it.
    pub fn examine(&self, path: &str) -> Result<Rc<Object>, Defect> {
        self.verdict(path)
            .map(|file| file.object)
            .map_err(|refusal| refusal.defect)
    }

    fn verdict(&self, path: &str) -> Verdict {
        let mut examined = self.examined.borrow_mut();
        let examine = || model::examine(self.model.as_ref(), self.target, self.facts.abi, path);
        examined
            .entry(path.to_owned())
            .or_insert_with(examine)
            .clone()
    }

    /// Every directory in which a library can be found by name alone, in search order.
    pub fn directories(&self) -> Vec<String> {
        let variable = self
            .target
            .variable("LD_LIBRARY_PATH")
            .unwrap_or("")
            .split(':')
            .filter(|part| part.starts_with('/'));
        let all = variable
            .map(str::to_owned)
            .chain(self.model.cached_directories())
            .chain(self.facts.default_directories.clone());
        crate::text::unique(all)
    }
}
