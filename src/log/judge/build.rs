//! Builds that fail for want of OpenCL's headers or library. The paste shows less than `cldoctor
//! dev` sees, so the toolchain is mostly unknown.

use super::PasteContext;
use crate::advice::Toolchain;
use crate::catalog::build;
use crate::facts::loader::{LINK_NAME, is_opencl_function};
use crate::finding::Fault;
use crate::{path, text};

pub fn check(context: &PasteContext) -> Vec<Fault> {
    let advisor = context.advisor;
    let seen = &context.seen.build;
    let mut faults = Vec::new();
    let toolchain = Toolchain {
        abi: if seen.is_cross { seen.target } else { None },
        is_cross: seen.is_cross,
        ..Toolchain::default()
    };
    let (own, others): (Vec<_>, Vec<_>) = seen
        .undefined
        .iter()
        .partition(|(symbol, _)| is_opencl_function(symbol));
    if seen.is_library_missing {
        faults.push(build::library_missing(advisor, toolchain, None).quoting(&seen.library));
    } else if let Some((symbol, _)) = own.first() {
        faults.push(
            build::library_missing(advisor, toolchain, Some(symbol))
                .quoting(own.iter().map(|(_, quote)| *quote)),
        );
    }
    if !others.is_empty() {
        let known = others.iter().filter_map(|(symbol, _)| {
            Some(format!("lib{}.so", advisor.rules.library_with(symbol)?))
        });
        let named = seen
            .dependencies
            .keys()
            .filter(|name| name.starts_with("lib") && name.ends_with(".so"));
        let file = advisor
            .phone_driver_directory()
            .map_or(LINK_NAME.to_owned(), |directory| {
                path::join(directory, LINK_NAME)
            });
        let fault = build::unnamed_dependency(
            advisor,
            toolchain,
            &file,
            &text::unique(known.chain(named.cloned())),
        );
        faults.push(
            fault.quoting(
                others
                    .iter()
                    .map(|(_, quote)| *quote)
                    .chain(seen.dependencies.values()),
            ),
        );
    }
    if let Some((header, quote)) = &seen.header {
        // The headers are the same for every architecture.
        faults.push(build::headers_missing(advisor, Toolchain::default(), header).quoting([quote]));
    }
    faults
}
