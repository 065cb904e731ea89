//! Android and Termux: whether programs can reach the driver in the vendor's partition. There the
//! usual fault is the search path, and not a missing file.

use super::Context;
use crate::catalog::android;
use crate::elf::Defect;
use crate::facts::driver::Origin;
use crate::finding::Fault;
use crate::finding::Severity;
use crate::linker::Library;
use crate::{path, text};

fn is_placeholder(library: &Library) -> bool {
    library.rejected().is_some_and(|(attempt, defect)| {
        *defect == Defect::Empty && attempt.path.contains("/opt/vendor/")
    })
}

pub fn check(context: &Context) -> Vec<Fault> {
    let advisor = &context.advisor;
    let mut faults = Vec::new();
    let mut out_of_reach = None;
    if !context.facts.is_android() {
        return faults;
    }
    let mut on_disk = context
        .drivers()
        .filter(|installed| installed.driver.file().is_some());
    if let Some(installed) = on_disk.find(|installed| {
        matches!(
            installed.driver.origin,
            Origin::Direct | Origin::Unregistered
        )
    }) {
        let libraries = installed
            .driver
            .closures()
            .flat_map(|closure| &closure.libraries);
        let own = if installed.is_unregistered() {
            Some(installed.file())
        } else {
            None
        };
        let unreached = text::unique(
            own.into_iter()
                .chain(libraries.filter_map(|library| library.stand_in.as_deref())),
        );
        let is_public = context.facts.system.opencl_is_public;
        let app = context.software.app.as_ref();
        if app.is_some_and(|app| path::is_within(&app.path, "/data/app")) {
            return vec![android::for_app(is_public).hiding(installed.id)];
        }
        if !unreached.is_empty() {
            out_of_reach = Some(installed.name());
            let fault = android::library_path(advisor, Some(installed.name()), &unreached);
            faults.push(fault.hiding(installed.id));
        }
        if is_public == Some(false) {
            faults.push(android::not_public(None).at_most(Severity::Note));
        }
    }
    for installed in context
        .drivers()
        .filter(|installed| installed.driver.closure.root().is_some_and(is_placeholder))
    {
        let fault = android::termux_placeholder(advisor, &installed.driver.name, out_of_reach);
        faults.push(fault.stopping(installed.id));
    }
    faults
}
