//! The loader and the drivers, as the target's linker would load them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::active::ActiveLoader;
use super::app::App;
use super::driver::Driver;
use super::loader::Loader;
use super::registry::Registry;
use super::search::SearchResults;
use crate::linker::Closure;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Software {
    pub app: Option<App>,
    pub ignored_preloads: Vec<String>,
    pub loader: Loader,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub active_loaders: Vec<ActiveLoader>,
    pub registry: Registry,
    pub drivers: Vec<Driver>,
    /// Libraries that show a vendor's stack, even where its driver is gone.
    pub vendor_libraries: Vec<String>,
    #[serde(rename = "clues")]
    pub search: SearchResults,
}

impl Software {
    /// Every closure that was worked out.
    pub fn closures(&self) -> impl Iterator<Item = &Closure> {
        let of_drivers = self.drivers.iter().flat_map(Driver::closures);
        self.app
            .iter()
            .map(|app| &app.closure)
            .chain([&self.loader.closure])
            .chain(of_drivers)
    }
}
