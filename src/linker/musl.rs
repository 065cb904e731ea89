//! musl's search (musl ldso/dynlink.c). The first file that opens is final.

use super::model::{self, Mapped, Model, Request, SearchList};
use super::{LinkerFacts, Via};
use crate::elf::{Defect, Object};
use crate::path;
use crate::target::Target;

pub struct Musl {
    directories: Vec<String>,
    via: Via,
}

fn split<'l>(target: &'l Target, list: &'l str) -> impl Iterator<Item = String> + 'l {
    list.split([':', '\n'])
        .filter(|element| !element.is_empty())
        .map(|element| path::join(&target.working_directory, element))
}

/// These are all parts of musl itself, and need no file.
pub fn is_built_in(name: &str) -> bool {
    let stem = name
        .strip_prefix("lib")
        .and_then(|rest| rest.split_once('.'));
    stem.is_some_and(|(stem, _)| ["c", "pthread", "rt", "m", "dl", "util", "xnet"].contains(&stem))
}

impl Musl {
    pub fn new(target: &Target, facts: &mut LinkerFacts) -> Self {
        facts.path_file = facts.interpreter.as_deref().map(|linker| {
            let stem = path::name(linker).trim_end_matches(".so.1");
            path::join(
                path::parent(path::parent(linker)),
                &format!("etc/{stem}.path"),
            )
        });
        let listed = facts
            .path_file
            .as_deref()
            .and_then(|file| target.text(file));
        let via = if listed.is_some() {
            Via::PathFile
        } else {
            Via::Default
        };
        facts.default_directories = split(
            target,
            listed.as_deref().unwrap_or("/lib:/usr/local/lib:/usr/lib"),
        )
        .collect();
        Self {
            directories: facts.default_directories.clone(),
            via,
        }
    }
}

fn expand_origin(list: &Option<String>, origin: &str) -> String {
    list.as_deref()
        .unwrap_or("")
        .replace("${ORIGIN}", origin)
        .replace("$ORIGIN", origin)
}

fn own_list(target: &Target, owner: &Mapped, name: &str) -> SearchList {
    let object = &owner.file.object;
    let (via, list) = if object.runpath.is_some() {
        (Via::Runpath, &object.runpath)
    } else {
        (Via::Rpath, &object.rpath)
    };

    // Any other token voids the whole list.
    if expand_origin(list, "").contains('$') {
        Vec::new()
    } else {
        model::places(
            via,
            split(target, &expand_origin(list, &owner.origin)),
            name,
        )
    }
}

impl Model for Musl {
    fn search(
        &self,
        target: &Target,
        request: &Request,
        search: &mut dyn FnMut(SearchList) -> bool,
    ) {
        // Whoever calls dlopen, the program counts as the requester.
        let owners = if request.is_dlopen {
            Vec::from_iter(request.program)
        } else {
            request.chain().collect()
        };
        let _ = search(model::places(
            Via::LibraryPath,
            split(target, request.library_path),
            request.name,
        )) || owners
            .iter()
            .any(|owner| search(own_list(target, owner, request.name)))
            || search(model::places(self.via, &self.directories, request.name));
    }

    fn check_object(&self, target: &Target, object: &Object) -> Result<(), Defect> {
        model::check_page_size(target, object, false)
    }

    /// It never reads the machine, and fails at the first relocation.
    fn overlooks(&self, defect: &Defect) -> bool {
        match defect {
            Defect::WrongArchitecture { found, expected } => {
                (found.is_64, found.big_endian) == (expected.is_64, expected.big_endian)
            }
            other => other.is_cut_after_headers(),
        }
    }

    fn stops_at_link_loop(&self) -> bool {
        true
    }
}
