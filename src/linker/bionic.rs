//! Android's search and namespaces (bionic linker/linker.cpp, linker/ld.config.format.md). A file
//! that is found may still be refused to the program.

use std::collections::HashMap;

use super::model::{self, Model, Place, Request, SearchList};
use super::{LinkerFacts, Via};
use crate::elf::{Defect, Object};
use crate::target::Target;
use crate::{path, text};

const MAX_NAMESPACES: usize = 256;
/// From this API level the configuration is generated at boot, so an image lacks it.
const GENERATED_CONFIGURATION: u32 = 30;
/// Without `--app`, programs are taken to live where Termux keeps them.
const USUAL_PROGRAM: &str = "/data/data/com.termux/files/usr/bin/program";

#[derive(Default)]
struct Namespace {
    name: String,
    isolated: bool,
    search: Vec<String>,
    permitted: Vec<String>,
    /// Another namespace, and the names that it shares; `None` shares all.
    links: Vec<(usize, Option<Vec<String>>)>,
}

pub struct Bionic {
    /// The program's own comes first.
    namespaces: Vec<Namespace>,
    lib: &'static str,
}

/// These come with the linker, from a package that an unpacked image does not have mounted.
pub fn is_runtime_library(name: &str) -> bool {
    [
        "libc.so",
        "libm.so",
        "libdl.so",
        "libdl_android.so",
        "ld-android.so",
    ]
    .contains(&name)
}

impl Bionic {
    pub fn new(target: &Target, facts: &mut LinkerFacts, program: Option<&str>) -> Self {
        let lib = if facts.abi.is_64 { "lib64" } else { "lib" };
        let files = [
            "/system/etc/ld.config.arm*.txt",
            "/linkerconfig/ld.config.txt",
            "/system/etc/ld.config.??.txt",
            "/system/etc/ld.config.txt",
        ];
        let configuration = files
            .iter()
            .flat_map(|pattern| target.glob(pattern))
            .find_map(|file| target.text(&file));
        let namespaces =
            configuration.and_then(|text| parse(&text, program.unwrap_or(USUAL_PROGRAM), lib));
        let namespaces = namespaces.unwrap_or_else(|| vec![unconfigured(target, lib)]);
        facts.default_directories = namespaces[0].search.clone();
        Self { namespaces, lib }
    }

    fn places_in(&self, namespace: usize, name: &str) -> SearchList {
        let places = model::places(Via::Namespace, &self.namespaces[namespace].search, name);
        places
            .into_iter()
            .map(|place| Place { namespace, ..place })
            .collect()
    }
}

fn unconfigured(target: &Target, lib: &str) -> Namespace {
    let properties = target.text("/system/build.prop").unwrap_or_default();
    let api = properties.lines().find_map(|line| {
        line.strip_prefix("ro.build.version.sdk=")?
            .trim()
            .parse()
            .ok()
    });
    let is_recent = api.is_some_and(|api: u32| api >= GENERATED_CONFIGURATION);
    let partitions: &[&str] = if is_recent {
        &["system", "system_ext"]
    } else {
        &["system", "odm", "vendor"]
    };
    let mut search: Vec<String> = partitions
        .iter()
        .map(|partition| format!("/{partition}/{lib}"))
        .collect();
    search.extend(
        ["/apex", "/system/apex"]
            .iter()
            .flat_map(|packages| target.glob(&format!("{packages}/com.android.*/{lib}"))),
    );
    Namespace {
        name: "default".to_owned(),
        search,
        ..Namespace::default()
    }
}

/// The namespaces of the section that applies to `program`.
fn parse(configuration: &str, program: &str, lib: &str) -> Option<Vec<Namespace>> {
    let mut chosen = None;
    let mut section = None;
    let mut values: HashMap<&str, Vec<String>> = HashMap::new();
    for line in configuration
        .lines()
        .map(|line| line.split('#').next().unwrap_or("").trim())
    {
        if let Some(name) = line.strip_prefix('[') {
            section = Some(name.trim_end_matches(']'));
        } else if let Some((key, value)) = line.split_once('=') {
            let key = key.trim_end_matches([' ', '+']);
            let value = value.trim();
            if section.is_none() && chosen.is_none() && path::is_within(program, value) {
                chosen = key.strip_prefix("dir.");
            } else if section.is_some() && section == chosen {
                let items = value
                    .split([':', ','])
                    .map(|item| model::substitute(item.trim(), "LIB", lib));
                values
                    .entry(key)
                    .or_default()
                    .extend(items.filter(|item| !item.is_empty()));
            }
        }
    }
    chosen?;
    let list = |key: String| values.get(key.as_str()).cloned().unwrap_or_default();
    let mut names = [
        vec!["default".to_owned()],
        list("additional.namespaces".to_owned()),
    ]
    .concat();
    names.truncate(MAX_NAMESPACES);
    let namespace = |name: &String| {
        let setting = |key: &str| list(format!("namespace.{name}.{key}"));
        let link = |other: &String| {
            let shares_all = setting(&format!("link.{other}.allow_all_shared_libs")) == ["true"];
            let shared = if !shares_all {
                Some(setting(&format!("link.{other}.shared_libs")))
            } else {
                None
            };
            Some((names.iter().position(|known| known == other)?, shared))
        };
        Namespace {
            name: name.clone(),
            isolated: setting("isolated") == ["true"],
            search: setting("search.paths"),
            permitted: setting("permitted.paths"),
            links: text::unique(setting("links"))
                .iter()
                .filter_map(link)
                .collect(),
        }
    };
    Some(names.iter().map(namespace).collect())
}

fn split(list: &str) -> impl Iterator<Item = &str> {
    list.split(':').filter(|directory| !directory.is_empty())
}

fn is_shared_with(request: &Request, shared: &Option<Vec<String>>) -> bool {
    shared
        .as_ref()
        .is_none_or(|names| names.iter().any(|name| name == request.name))
}

impl Model for Bionic {
    fn search(
        &self,
        _target: &Target,
        request: &Request,
        search: &mut dyn FnMut(SearchList) -> bool,
    ) {
        let requester = request.requester.or(request.program);
        let namespace = requester.map_or(0, |requester| requester.namespace);
        let variable = split(if namespace == 0 {
            request.library_path
        } else {
            ""
        });
        // DT_RPATH is ignored, and $ORIGIN is the directory of the real file.
        let runpath = requester.and_then(|owner| {
            let list = model::substitute(
                owner.file.object.runpath.as_ref()?,
                "ORIGIN",
                path::parent(&owner.file.real),
            );
            Some(model::substitute(&list, "LIB", self.lib))
        });
        let runpath = model::places(
            Via::Runpath,
            split(runpath.as_deref().unwrap_or("")),
            request.name,
        );

        let mut linked = self.namespaces[namespace]
            .links
            .iter()
            .filter(|(_, shared)| is_shared_with(request, shared));
        let _ = search(model::places(Via::LibraryPath, variable, request.name))
            || search(
                runpath
                    .into_iter()
                    .map(|place| Place { namespace, ..place })
                    .collect(),
            )
            || search(self.places_in(namespace, request.name))
            || linked.any(|(other, _)| search(self.places_in(*other, request.name)));
    }

    fn check_object(&self, target: &Target, object: &Object) -> Result<(), Defect> {
        model::check_page_size(target, object, true)
    }

    fn overlooks(&self, _defect: &Defect) -> bool {
        false
    }

    fn check_namespace(
        &self,
        target: &Target,
        request: &Request,
        place: &Place,
        real: &str,
    ) -> Result<(), Defect> {
        let namespace = &self.namespaces[place.namespace];
        let resolved = |directory: &str| target.real(directory);
        let mut searched = namespace
            .search
            .iter()
            .map(String::as_str)
            .chain(split(request.library_path))
            .filter_map(resolved);
        let mut permitted = namespace
            .permitted
            .iter()
            .map(String::as_str)
            .filter_map(resolved);
        if !namespace.isolated
            || is_runtime_library(request.name)
            || searched.any(|directory| directory == path::parent(real))
            || permitted.any(|directory| path::is_within(real, &directory))
        {
            return Ok(());
        }
        Err(Defect::OutsideNamespace {
            namespace: namespace.name.clone(),
        })
    }
}
