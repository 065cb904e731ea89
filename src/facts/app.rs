//! One program's point of view: what it loads, and the names by which it opens OpenCL. A program can bring its own
//! libraries, and so fail where `clinfo` works.

use anyhow::{Result, anyhow, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::loader::LINK_NAME;
use super::strings;
use crate::elf::{Abi, Defect, Summary};
use crate::examined::Target;
use crate::linker::{Closure, Library, Via};
use crate::tree::Miss;
use crate::{path, text};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct App {
    pub path: String,
    pub closure: Closure,
    /// The names of `libOpenCL` that it holds as text, for `dlopen`.
    #[serde(default)]
    pub opens: Vec<String>,
    /// None of those names leads to a library.
    #[serde(default)]
    pub opens_nothing: bool,
    #[serde(default)]
    pub is_static: bool,
    /// The architecture of the system's own programs.
    pub system_abi: Abi,
}

/// Takes a path, or a name to look up in `PATH`.
pub fn open(target: &Target, name: &str) -> Result<(String, Summary)> {
    let given = path::join(&target.working_directory, name.trim_start_matches("./"));
    let mut candidates = vec![given.clone()];
    if !name.contains('/') {
        let search = target.variable("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin");
        candidates.extend(search.split(':').map(|directory| path::join(directory, name)));
    }
    let path = candidates.into_iter().find(|path| target.exists(path)).unwrap_or(given);
    match target.summary(&path) {
        Ok(summary) => Ok((path, summary)),
        Err(Defect::NotElf) => bail!(
            "--app: {path} is not an ELF program; for a script, name its interpreter or the module that uses OpenCL"
        ),
        Err(Defect::Path { miss: Miss::Absent }) if !target.is_this_process() => {
            bail!("--app: {path} does not exist in {}", target.name)
        }
        Err(defect) => Err(anyhow!("--app: {path} {defect}")),
    }
}

pub fn linked_loader(closure: &Closure) -> Option<&Library> {
    closure.libraries.iter().skip(1).find(|library| path::name(&library.name).starts_with(LINK_NAME))
}

/// The libraries that the program brings along, by its own search path.
pub fn bundled(closure: &Closure) -> impl Iterator<Item = &Library> {
    closure.libraries.iter().skip(1).filter(|library| matches!(library.via, Some(Via::Rpath | Via::Runpath)))
}

pub fn names_opened(target: &Target, closure: &Closure) -> Vec<String> {
    let files = closure.root().into_iter().chain(bundled(closure)).filter_map(Library::file);
    let strings = files.filter_map(|file| strings::containing(target, file, LINK_NAME).ok()).flatten();
    let is_name = |string: &String| path::name(string).starts_with(LINK_NAME) && !string.contains([' ', '%']);
    text::unique(strings.filter(is_name))
}
