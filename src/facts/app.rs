//! One program's point of view: what it loads, and the names by which it opens OpenCL. A program
//! can bring its own libraries, and so fail where `clinfo` works.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::driver::Driver;
use super::loader::NAME_STEM;
use super::view::View;
use crate::elf::Abi;
use crate::linker::{Closure, Library, Via};
use crate::rules::{Program, Rules};
use crate::{path, text};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct App {
    pub path: String,
    pub closure: Closure,
    /// The names by which it opens OpenCL with `dlopen`. One is enough.
    #[serde(default)]
    pub opens: Vec<String>,
    /// None of those names leads to a library.
    #[serde(default)]
    pub opens_nothing: bool,
    #[serde(default)]
    pub is_static: bool,
    /// The architecture of the system's own programs.
    pub system_abi: Abi,
    #[serde(default, skip_serializing_if = "View::is_empty")]
    pub view: View,
}

pub fn linked_loader(closure: &Closure) -> Option<&Library> {
    closure
        .libraries
        .iter()
        .skip(1)
        .find(|library| path::name(&library.name).starts_with(NAME_STEM))
}

/// The libraries that the program brings along, by its own search path.
pub fn bundled(closure: &Closure) -> impl Iterator<Item = &Library> {
    closure
        .libraries
        .iter()
        .skip(1)
        .filter(|library| matches!(library.via, Some(Via::Rpath | Via::Runpath)))
}

fn is_bundled(own: &[&String], library: &Library) -> bool {
    library.via == Some(Via::Rpath)
        || library
            .path
            .as_ref()
            .is_some_and(|path| own.contains(&path))
}

impl App {
    pub fn programs<'r>(&self, rules: &'r Rules) -> Vec<&'r Program> {
        self.view
            .programs
            .iter()
            .filter_map(|id| rules.program(id))
            .collect()
    }

    pub fn lacks_backend(&self, id: &str) -> bool {
        self.view.without_backend.iter().any(|own| own == id)
    }

    /// The libraries of the loader and the drivers that only this program's process would have.
    pub fn brings<'b>(
        &self,
        loader: &'b Closure,
        drivers: impl Iterator<Item = &'b Driver>,
    ) -> Vec<String> {
        let own: Vec<&String> = bundled(&self.closure)
            .flat_map(|library| &library.path)
            .chain(&self.view.libraries)
            .collect();
        let of_drivers = drivers
            .flat_map(Driver::closures)
            .flat_map(|closure| &closure.libraries);
        let libraries: Vec<&Library> = of_drivers.chain(loader.libraries.iter().skip(1)).collect();

        text::unique(
            libraries
                .into_iter()
                .rev()
                .filter(|library| is_bundled(&own, library))
                .filter_map(|library| library.path.clone()),
        )
    }
}
