//! Finds a driver's entry point.

use crate::facts::driver::{ENTRY_POINT, EntryPoint};
use crate::facts::loader::{Identity, LINK_NAME, LoaderKind};
use crate::linker::{Closure, Linker};
use crate::path;
use crate::rules::Rules;

pub fn exports(linker: &Linker, path: &str, function: &str) -> Option<bool> {
    let object = linker.examine(path).ok()?;
    let mut symbols = linker.target.symbols(path, &object).ok()?;
    Some(!symbols.defined_among(&[function]).ok()?.is_empty())
}

/// `dlsym` searches the library and then its dependencies, so an empty shim can be a driver.
pub fn find_entry_point(
    linker: &Linker,
    rules: &Rules,
    closure: &Closure,
    loader: &Identity,
) -> EntryPoint {
    for library in &closure.libraries {
        let Some((file, is_exported)) = library
            .file()
            .and_then(|file| Some((file, exports(linker, file, ENTRY_POINT)?)))
        else {
            return EntryPoint::Unknown;
        };
        if is_exported {
            let provider = if path::name(file).starts_with(LINK_NAME) {
                Identity::read(linker, rules, file)
            } else {
                None
            };
            return match provider {
                Some(provider) if provider.real_path == loader.real_path => {
                    EntryPoint::InThisLoader
                }
                Some(Identity {
                    kind: LoaderKind::Khronos,
                    ..
                }) => EntryPoint::InKhronosLoader,
                Some(Identity {
                    kind: LoaderKind::OclIcd,
                    ..
                }) => EntryPoint::InOclIcd,
                _ => EntryPoint::Present,
            };
        }
    }
    EntryPoint::Absent
}
