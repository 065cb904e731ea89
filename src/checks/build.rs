//! Whether OpenCL programs can be compiled and linked. What could not be read is a note, and never
//! counts as missing.

use super::unchecked;
use crate::advice::{Advisor, Toolchain};
use crate::catalog::build;
use crate::catalog::unchecked::not_checked;
use crate::facts::dev::{Development, HEADER};
use crate::finding::Fault;
use crate::target::{TargetKind, Unread, WayIn};

pub fn check(advisor: &Advisor, found: &Development, target: TargetKind) -> Vec<Fault> {
    // A phone builds for itself, in Termux.
    let sysroot = if target.way_in() == WayIn::Chroot && !found.is_android {
        "="
    } else {
        ""
    };
    let toolchain = Toolchain {
        abi: Some(found.abi),
        is_cross: found.is_cross,
        examined: Some(found),
        sysroot,
    };
    let mut faults = Vec::new();
    if found.compiler.is_none() && target.can_be_probed() {
        faults.push(build::compiler_missing(advisor));
    }
    match &found.library {
        None if !found.is_unread(&found.library_directories) => {
            faults.push(build::library_missing(advisor, toolchain, None))
        }
        Some(file) if !found.also_link.is_empty() => {
            faults.push(build::unnamed_dependency(
                advisor,
                toolchain,
                file,
                &found.also_link,
            ));
        }
        _ => {}
    }
    if found.header.is_none() && !found.is_unread(&found.include_directories) {
        faults.push(build::headers_missing(advisor, toolchain, HEADER));
    }
    if found.pkg_config_file.is_none() {
        faults.push(build::pkg_config_missing());
    }
    faults.extend(
        unchecked::by_reason(found.unread.iter().map(Unread::parts))
            .iter()
            .map(not_checked),
    );
    faults
}
