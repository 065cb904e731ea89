//! A dependency tree, with how each library was found and everywhere that a missing one was sought.
//! It shows what `ldd` leaves out.

use colored::Color;
use schemars::JsonSchema;
use serde::Serialize;

use super::Style;
use crate::finding::SCHEMA_VERSION;
use crate::linker::{
    Attempt, Closure, Library, LinkerFacts, Undefined, VersionFault, VersionProblem,
};
use crate::text;

#[derive(Serialize, JsonSchema)]
pub struct Dependencies<'d> {
    schema_version: u32,
    pub loads: bool,
    linker: &'d LinkerFacts,
    #[serde(flatten)]
    closure: &'d Closure,
}

fn attempt(attempt: &Attempt) -> String {
    let via = attempt.via.label();
    let path = &attempt.path;
    if attempt.is_cache_miss() {
        return "ld.so.cache: no entry".to_owned();
    }
    match &attempt.defect {
        None => format!("{via}: {path}"),
        Some(defect) if attempt.fatal => format!("{via}: {path} {defect} (ends the search)"),
        Some(defect) => format!("{via}: {path} {defect} (skipped)"),
    }
}

impl<'d> Dependencies<'d> {
    pub fn new(linker: &'d LinkerFacts, closure: &'d Closure) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            loads: closure.loads(),
            linker,
            closure,
        }
    }

    fn library(&self, style: &Style, library: &Library) -> String {
        let name = style.plain(&library.name);
        let libc = library
            .libc
            .map_or(String::new(), |libc| format!(", built for {}", libc.name()));
        match (&library.path, library.via) {
            (Some(path), _) if *path == library.name && libc.is_empty() => name,
            (Some(path), via) => {
                format!(
                    "{name} => {} [{}{libc}]",
                    style.plain(path),
                    via.map_or("", |via| via.label())
                )
            }
            _ => {
                if library.is_unchecked() {
                    format!("{name} {}", style.paint("not checked", Some(Color::Yellow)))
                } else if library.rejected().is_some() {
                    format!("{name} {}", style.paint("unusable", Some(Color::Red)))
                } else {
                    format!("{name} {}", style.paint("not found", Some(Color::Red)))
                }
            }
        }
    }

    fn remarks(&self) -> Vec<String> {
        let closure = self.closure;
        let mut remarks = Vec::new();
        for VersionProblem {
            fault,
            user,
            provider,
            versions,
            ..
        } in &closure.version_problems
        {
            let need = format!("error: {user} needs version {}", text::and_list(versions));
            remarks.push(match fault {
                VersionFault::Missing => format!("{need}, which {provider} lacks"),
                VersionFault::NoVersionTable => {
                    format!(
                        "{need}, and {provider} has no version table, on which this glibc \
                        aborts"
                    )
                }
                VersionFault::Unversioned => {
                    format!(
                        "note: {provider}: no version information available (required by \
                        {user}); harmless"
                    )
                }
            });
        }
        for Undefined {
            user,
            symbol,
            version,
            deferred,
        } in &closure.undefined
        {
            let version = version
                .as_ref()
                .map_or(String::new(), |version| format!(", version {version}"));
            let severity = if *deferred { "warning" } else { "error" };
            remarks.push(format!(
                "{severity}: {user}: undefined symbol {symbol}{version}"
            ));
        }
        remarks.extend(
            closure
                .more_undefined
                .map(|more| format!("note: {more} more symbols are undefined")),
        );
        let ignored = |name| format!("note: the preload {name} cannot be loaded, and is ignored");
        remarks.extend(closure.ignored_preloads.iter().map(ignored));
        remarks.extend(
            closure
                .unchecked
                .iter()
                .map(|reason| format!("note: not checked: {reason}")),
        );
        remarks
    }

    pub fn text(&self, style: &Style) -> String {
        let mut out = String::new();
        for (index, branches) in self.closure.outline(&|_| true) {
            let library = &self.closure.libraries[index];
            out.extend([&style.plain(&branches), &self.library(style, library), "\n"]);
            let below = || branches.replace("├─ ", "│  ").replace("└─ ", "   ");
            out.extend(library.tried.iter().map(|tried| {
                style.plain(&format!("{}  tried {}", below(), attempt(tried))) + "\n"
            }));
        }
        out.push('\n');
        out.extend(
            self.remarks()
                .iter()
                .map(|remark| style.prose("", "  ", remark)),
        );
        let outcome = if self.loads {
            "It would load"
        } else {
            "It would not load"
        };
        out + &format!(
            "{outcome} ({}, {}).\n",
            self.linker.libc.name(),
            self.linker.abi
        )
    }
}
