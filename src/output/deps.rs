//! A dependency tree, with how each library was found and everywhere that a missing one was sought.

use colored::Color;
use schemars::JsonSchema;
use serde::Serialize;

use super::Style;
use crate::finding::SCHEMA_VERSION;
use crate::linker::{Attempt, Closure, Library, LinkerFacts, VersionFault};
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
    match &attempt.defect {
        _ if attempt.is_cache_miss() => "ld.so.cache: no entry".to_owned(),
        None => format!("{}: {}", attempt.via.label(), attempt.path),
        Some(defect) => format!(
            "{}: {} {defect} ({})",
            attempt.via.label(),
            attempt.path,
            if attempt.fatal { "ends the search" } else { "skipped" }
        ),
    }
}

impl<'d> Dependencies<'d> {
    pub fn new(linker: &'d LinkerFacts, closure: &'d Closure) -> Self {
        Self { schema_version: SCHEMA_VERSION, loads: closure.loads(), linker, closure }
    }

    fn library(&self, style: &Style, library: &Library) -> String {
        let name = style.plain(&library.name);
        let libc = library.libc.map_or(String::new(), |libc| format!(", built for {}", libc.name()));
        match (&library.path, library.via) {
            (Some(path), _) if *path == library.name && libc.is_empty() => name,
            (Some(path), via) => {
                format!("{name} => {} [{}{libc}]", style.plain(path), via.map_or("", |via| via.label()))
            }
            _ if library.is_unchecked() => format!("{name} {}", style.paint("not checked", Some(Color::Yellow))),
            _ => format!(
                "{name} {}",
                style.paint(if library.rejected().is_some() { "unusable" } else { "not found" }, Some(Color::Red))
            ),
        }
    }

    fn remarks(&self) -> Vec<String> {
        let closure = self.closure;
        let versions = closure.version_problems.iter().map(|problem| {
            let (user, provider, versions) = (&problem.user, &problem.provider, text::and_list(&problem.versions));
            match problem.fault {
                VersionFault::Missing => format!("error: {user} needs version {versions}, which {provider} lacks"),
                VersionFault::NoVersionTable => format!("error: {user} needs version {versions}, and {provider} has no version table, on which this glibc aborts"),
                VersionFault::Unversioned => format!("note: {provider}: no version information available (required by {user}); harmless"),
            }
        });
        let undefined = closure.undefined.iter().map(|symbol| {
            let version = symbol.version.as_ref().map_or(String::new(), |version| format!(", version {version}"));
            format!(
                "{}: {}: undefined symbol {}{version}",
                if symbol.deferred { "warning" } else { "error" },
                symbol.user,
                symbol.symbol
            )
        });
        let preloads = closure
            .ignored_preloads
            .iter()
            .map(|name| format!("note: the preload {name} cannot be loaded, and is ignored"));
        versions
            .chain(undefined)
            .chain(closure.more_undefined.map(|more| format!("note: {more} more symbols are undefined")))
            .chain(preloads)
            .chain(closure.unchecked.iter().map(|reason| format!("note: not checked: {reason}")))
            .collect()
    }

    pub fn text(&self, style: &Style) -> String {
        let mut out = String::new();
        for (index, branches) in self.closure.outline(&|_| true) {
            let library = &self.closure.libraries[index];
            out.extend([&style.plain(&branches), &self.library(style, library), "\n"]);
            let below = || branches.replace("├─ ", "│  ").replace("└─ ", "   ");
            out.extend(
                library.tried.iter().map(|tried| style.plain(&format!("{}  tried {}", below(), attempt(tried))) + "\n"),
            );
        }
        out.push('\n');
        out.extend(self.remarks().iter().map(|remark| style.prose("", "  ", remark)));
        let outcome = if self.loads { "It would load" } else { "It would not load" };
        out + &format!("{outcome} ({}, {}).\n", self.linker.libc.name(), self.linker.abi)
    }
}
