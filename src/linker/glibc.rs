//! glibc's search and its tests of a candidate (glibc elf/dl-load.c). It passes over some bad files
//! and stops at others, which decides the fix.

use std::cell::{OnceCell, RefCell};

use goblin::elf::{dynamic, header};
use hashbrown::HashMap;
use memchr::memmem;

use super::cache::{Cache, Capability, MAX_CACHE_BYTES};
use super::cpu::Cpu;
use super::model::{self, Mapped, Model, Place, Refusal, Request, SearchList};
use super::{LinkerFacts, Via};
use crate::elf::{Abi, Defect, Layout, Object};
use crate::target::Target;
use crate::{path, text};

const MAX_LINKER_BYTES: usize = 8 << 20;
const CACHE_PATH: &str = "/etc/ld.so.cache";
const PLAIN_LIBC6: u32 = 3;
const ELFOSABI_ARM_AEABI: u8 = 64;
/// Assumed where the version cannot be read: the newest with no new refusals.
const ASSUMED_VERSION: (u32, u32) = (2, 36);

pub struct Glibc {
    abi: Abi,
    version: (u32, u32),
    defaults: Vec<String>,
    cache_path: String,
    cache: Option<Cache>,
    /// What `$LIB` stands for.
    lib: String,
    /// Debian's linker passes over some foreign files that end the search upstream.
    is_debian: bool,
    cpu: OnceCell<Cpu>,
    /// For each directory that was searched, the processor's subdirectories that it has.
    nested: RefCell<HashMap<String, Vec<String>>>,
}

impl Glibc {
    pub fn new(target: &Target, facts: &mut LinkerFacts) -> Self {
        let binary = facts
            .interpreter
            .as_ref()
            .and_then(|path| target.read(path, MAX_LINKER_BYTES).ok())
            .unwrap_or_default();
        let triplet = facts.abi.architecture().map_or("", |known| known.triplet);
        facts.default_directories =
            default_directories(&binary).unwrap_or_else(|| usual_directories(triplet, facts.abi));
        facts.version = release_version(&binary).or_else(|| older_version(target, facts));
        let cache_path =
            string_ending(&binary, CACHE_PATH).unwrap_or_else(|| CACHE_PATH.to_owned());
        let first = facts
            .default_directories
            .first()
            .map_or("/lib", |directory| path::without_usr(directory));
        let is_debian = path::name(first) == triplet;
        Self {
            abi: facts.abi,
            version: facts.version.unwrap_or(ASSUMED_VERSION),
            defaults: facts.default_directories.clone(),
            cache: target
                .read(&cache_path, MAX_CACHE_BYTES)
                .ok()
                .and_then(|bytes| Cache::parse(bytes, facts.abi.big_endian)),
            cache_path,
            lib: if is_debian {
                &first[1..]
            } else {
                path::name(first)
            }
            .to_owned(),
            is_debian,
            cpu: OnceCell::new(),
            nested: RefCell::default(),
        }
    }

    fn cpu(&self, target: &Target) -> &Cpu {
        self.cpu.get_or_init(|| Cpu::of(target, self.abi))
    }

    fn expand(&self, target: &Target, text: &str, owner: Option<&Mapped>) -> Option<String> {
        if !text.contains('$') {
            return Some(text.to_owned());
        }
        let mut text = model::substitute(text, "LIB", &self.lib);
        if text.contains("PLATFORM") {
            text = model::substitute(&text, "PLATFORM", self.cpu(target).platform);
        }
        match owner {
            Some(owner) => Some(model::substitute(&text, "ORIGIN", &owner.origin)),
            None => {
                if model::substitute(&text, "ORIGIN", "") == text {
                    Some(text)
                } else {
                    None
                }
            }
        }
    }

    /// An empty element means the working directory; an empty list means nothing.
    fn split(
        &self,
        target: &Target,
        list: &str,
        separators: &[char],
        owner: Option<&Mapped>,
    ) -> Vec<String> {
        if list.is_empty() {
            return Vec::new();
        }
        let expanded = list
            .split(separators)
            .filter_map(|element| self.expand(target, element, owner));
        text::unique(expanded.map(|directory| path::join(&target.working_directory, &directory)))
    }

    /// The processor's subdirectories that exist here. Few do, so the processor is asked last.
    fn subdirectories(&self, target: &Target, directory: &str) -> Vec<String> {
        let has = |name: &str| target.is_directory(&path::join(directory, name));
        let mut found = Vec::new();
        if self.version >= (2, 33) && has("glibc-hwcaps") {
            found.extend(
                self.cpu(target)
                    .levels
                    .iter()
                    .map(|level| format!("glibc-hwcaps/{level}")),
            );
        }
        if self.version < (2, 37) && Cpu::possible_legacy_parts(self.abi).any(has) {
            found.extend(self.cpu(target).legacy_directories());
        }
        found.retain(|name| has(name));
        found
    }

    fn list(&self, target: &Target, via: Via, directories: &[String], name: &str) -> SearchList {
        let mut list = Vec::new();
        let mut known = self.nested.borrow_mut();
        for directory in directories {
            let nested = known
                .entry(directory.clone())
                .or_insert_with(|| self.subdirectories(target, directory));
            let nested = nested.iter().map(|nested| path::join(directory, nested));
            list.extend(
                model::places(via, nested, name)
                    .into_iter()
                    .map(|place| Place {
                        listed: false,
                        ..place
                    }),
            );
            list.extend(model::places(via, [directory], name));
        }
        list
    }

    fn capability_rank(&self, target: &Target, capability: &Capability) -> Option<usize> {
        match capability {
            Capability::None => Some(usize::MAX),
            Capability::Named(_) if self.version < (2, 33) => None,
            Capability::Named(level) => self
                .cpu(target)
                .levels
                .iter()
                .position(|known| known == level),
            Capability::Legacy(bits) => {
                if self.version < (2, 37) && self.cpu(target).has_bits(*bits) {
                    Some(usize::MAX)
                } else {
                    None
                }
            }
        }
    }

    /// The cache yields one candidate at most, whether or not its file is still there.
    fn cached(&self, target: &Target, name: &str) -> Option<String> {
        let accepted = self.abi.architecture()?.cache_flags;
        let cache = self.cache.as_ref()?;
        let mut entries = cache.lookup(name);
        entries.retain(|entry| accepted.contains(&entry.flags));
        // In the old format the scan stops only at the port's first flags, which ARM's entries no
        // longer have.
        if cache.is_old_format() && self.version >= (2, 33) && self.abi.machine == header::EM_ARM {
            let last = entries
                .iter()
                .position(|entry| entry.flags == PLAIN_LIBC6)
                .or(entries.len().checked_sub(1))?;
            return Some(entries.swap_remove(last).path);
        }

        let ranked = entries.into_iter().filter_map(|entry| {
            Some((self.capability_rank(target, &entry.capability)?, entry.path))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, path)| path)
    }
}

/// With no program, `$ORIGIN` in the variable is that of the first library, as it is for ldd.
fn origin_owner<'a>(request: &'a Request<'a>) -> Option<&'a Mapped> {
    if request.library_path.contains("ORIGIN") {
        request.chain().last()
    } else {
        None
    }
}

impl Model for Glibc {
    fn search(
        &self,
        target: &Target,
        request: &Request,
        search: &mut dyn FnMut(SearchList) -> bool,
    ) {
        let requester = request.requester.or(request.program);
        let own_list = |via: Via, list: &Option<String>, owner: &Mapped| {
            let directories =
                self.split(target, list.as_deref().unwrap_or(""), &[':'], Some(owner));
            self.list(target, via, &directories, request.name)
        };
        if requester.is_none_or(|requester| requester.file.object.runpath.is_none()) {
            let libraries = request.chain().filter(|owner| {
                request
                    .program
                    .is_none_or(|program| !std::ptr::eq(*owner, program))
            });
            let mut owners = libraries
                .chain(request.program)
                .filter(|owner| owner.file.object.runpath.is_none());
            if owners.any(|owner| search(own_list(Via::Rpath, &owner.file.object.rpath, owner))) {
                return;
            }
        }

        let variable = self.split(
            target,
            request.library_path,
            &[':', ';'],
            request.program.or_else(|| origin_owner(request)),
        );
        if search(self.list(target, Via::LibraryPath, &variable, request.name))
            || requester.is_some_and(|owner| {
                search(own_list(Via::Runpath, &owner.file.object.runpath, owner))
            })
        {
            return;
        }
        let no_defaults = requester.is_some_and(|owner| {
            owner
                .file
                .object
                .layout
                .has_flag(dynamic::DT_FLAGS_1, dynamic::DF_1_NODEFLIB)
        });
        let allowed = |file: &String| {
            !no_defaults
                || !self
                    .defaults
                    .iter()
                    .any(|directory| path::is_within(file, directory))
        };
        // A cache without the name is still a place that was tried.
        let cached = self.cached(target, request.name).filter(allowed);
        let cached = cached.unwrap_or_else(|| path::join(&self.cache_path, request.name));
        if !search(model::places(Via::Cache, [""], &cached)) && !no_defaults {
            search(self.list(target, Via::Default, &self.defaults, request.name));
        }
    }

    fn expand_path(&self, target: &Target, request: &Request) -> String {
        self.expand(target, request.name, request.requester.or(request.program))
            .unwrap_or_else(|| request.name.to_owned())
    }

    fn check_identity(&self, identity: &Layout, expected: Abi) -> Result<(), Refusal> {
        let found = identity.abi;
        let ident = &identity.header.e_ident;
        let is_linux = match ident[header::EI_OSABI] {
            header::ELFOSABI_NONE => ident[header::EI_ABIVERSION] == 0,
            ELFOSABI_ARM_AEABI => found.machine == header::EM_ARM,
            other => other == header::ELFOSABI_GNU,
        };
        if found.is_compatible(expected) {
            let sound =
                ident[header::EI_VERSION] == header::EV_CURRENT && identity.header.e_version == 1;
            return match (is_linux, sound) {
                (true, true) => Ok(()),
                (false, _) => Err(Refusal {
                    defect: Defect::WrongOsAbi,
                    fatal: true,
                }),
                (_, false) => Err(Refusal {
                    defect: Defect::corrupt("ELF header"),
                    fatal: true,
                }),
            };
        }
        let arm_float = found.machine == header::EM_ARM && expected.machine == header::EM_ARM;
        let fatal_upstream = found.big_endian != expected.big_endian || !is_linux || arm_float;
        let fatal = found.is_64 == expected.is_64 && fatal_upstream && !self.is_debian;
        Err(Refusal {
            defect: Defect::WrongArchitecture { found, expected },
            fatal,
        })
    }

    fn check_object(&self, target: &Target, object: &Object) -> Result<(), Defect> {
        if object.layout.header.e_type == header::ET_EXEC
            || object.layout.is_program() && self.version >= (2, 30)
        {
            return Err(Defect::Executable);
        }
        model::check_page_size(target, object, self.version < (2, 35))
    }

    fn check_dlopen(
        &self,
        target: &Target,
        object: &Object,
        stack_is_executable: bool,
    ) -> Result<(), Defect> {
        let mut tunables = target.variable("GLIBC_TUNABLES").unwrap_or("").rsplit(':');
        let tuned =
            tunables.find_map(|tunable| tunable.strip_prefix("glibc.rtld.execstack=")) == Some("2");
        let stack_is_executable = stack_is_executable || tuned;
        if object
            .layout
            .has_flag(dynamic::DT_FLAGS_1, dynamic::DF_1_NOOPEN)
        {
            Err(Defect::NotForDlopen)
        } else if self.version >= (2, 41)
            && object.layout.wants_executable_stack()
            && !stack_is_executable
        {
            Err(Defect::ExecutableStack)
        } else {
            Ok(())
        }
    }

    fn preloads(&self, target: &Target) -> Vec<String> {
        let file = target.text("/etc/ld.so.preload").unwrap_or_default();
        let lines = file
            .lines()
            .map(|line| line.split('#').next().unwrap_or(""));
        lines
            .flat_map(|line| line.split([' ', '\t', ':']))
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect()
    }

    fn cached_directories(&self) -> Vec<String> {
        text::unique(
            self.cache
                .iter()
                .flat_map(Cache::paths)
                .map(|file| path::parent(&file).to_owned()),
        )
    }
}

fn is_directory_string(string: &[u8]) -> bool {
    matches!(string, [b'/', _, .., b'/']) && string.iter().all(u8::is_ascii_graphic)
}

/// The longest run of adjacent strings that start and end with a slash is the linker's own list.
fn default_directories(binary: &[u8]) -> Option<Vec<String>> {
    let mut best: Vec<&[u8]> = Vec::new();
    let mut scanned = 0;
    for end in memmem::find_iter(binary, b"/\0") {
        if end < scanned {
            continue;
        }
        let length = binary[..end]
            .iter()
            .rev()
            .take(256)
            .take_while(|byte| byte.is_ascii_graphic())
            .count();
        let start = (end - length..=end).find(|at| binary[*at] == b'/')?;
        let run: Vec<&[u8]> = binary[start..]
            .split(|byte| *byte == 0)
            .take_while(|string| is_directory_string(string))
            .take(64)
            .collect();
        scanned = start + run.iter().map(|string| string.len() + 1).sum::<usize>();
        if run.len() > best.len()
            && run
                .iter()
                .all(|string| memmem::find(string, b"lib").is_some())
        {
            best = run;
        }
    }
    let directories: Vec<String> = best
        .iter()
        .map(|string| text::from_bytes(&string[..string.len() - 1]))
        .collect();
    Some(text::unique(directories)).filter(|directories| !directories.is_empty())
}

fn usual_directories(triplet: &str, abi: Abi) -> Vec<String> {
    let leaves = [
        if !triplet.is_empty() {
            Some(format!("lib/{triplet}"))
        } else {
            None
        },
        if abi.is_64 {
            Some("lib64".to_owned())
        } else {
            None
        },
        Some("lib".to_owned()),
    ];
    leaves
        .iter()
        .flatten()
        .flat_map(|leaf| [format!("/{leaf}"), format!("/usr/{leaf}")])
        .collect()
}

/// The absolute path that ends in `ending`; a build for another prefix keeps its cache elsewhere.
fn string_ending(binary: &[u8], ending: &str) -> Option<String> {
    let end = memmem::find(binary, format!("{ending}\0").as_bytes())? + ending.len();
    let start = memchr::memrchr(0, &binary[..end])? + 1;
    Some(text::from_bytes(&binary[start..end])).filter(|found| text::is_safe_path(found))
}

fn release_version(binary: &[u8]) -> Option<(u32, u32)> {
    let mark = b"release version ";
    let after = &binary[memmem::find(binary, mark)? + mark.len()..];
    major_and_minor(&text::from_bytes(&after[..after.len().min(8)]))
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    text::version_numbers(version)
        .first_chunk()
        .map(|[major, minor]| (*major, *minor))
}

/// Before 2.33 the linker does not state its version, but its file is named `ld-2.NN.so`.
fn older_version(target: &Target, facts: &LinkerFacts) -> Option<(u32, u32)> {
    let file = facts
        .interpreter
        .as_ref()
        .and_then(|path| target.resolve(path).ok());
    file.and_then(|file| {
        major_and_minor(
            path::name(&file.real)
                .strip_prefix("ld-")
                .filter(|rest| rest.starts_with("2."))?,
        )
    })
    .or_else(|| {
        let mut copies = facts
            .default_directories
            .iter()
            .map(|directory| path::join(directory, "libc.so.6"));
        copies.find_map(|libc| release_version(&target.read(&libc, MAX_LINKER_BYTES).ok()?))
    })
}

/// The directories that `ldconfig` would index, in its order. The linker itself never reads these
/// files.
pub fn configured_directories(target: &Target) -> Vec<String> {
    fn read(target: &Target, file: &str, seen: &mut Vec<String>, directories: &mut Vec<String>) {
        const MAX_FILES: usize = 512;
        let Some(real) = target
            .real(file)
            .filter(|real| !seen.contains(real) && seen.len() < MAX_FILES)
        else {
            return;
        };
        seen.push(real);
        for line in target
            .text(file)
            .unwrap_or_default()
            .lines()
            .map(|line| line.split('#').next().unwrap_or("").trim())
        {
            match line
                .strip_prefix("include")
                .filter(|rest| rest.starts_with(char::is_whitespace))
            {
                Some(patterns) => {
                    let included = patterns
                        .split_whitespace()
                        .flat_map(|pattern| target.glob(&path::join(path::parent(file), pattern)));
                    for included in included {
                        read(target, &included, seen, directories);
                    }
                }
                None if line.starts_with('/') => {
                    directories.push(line.trim_end_matches('/').to_owned())
                }
                None => {}
            }
        }
    }
    let mut directories = Vec::new();
    read(target, "/etc/ld.so.conf", &mut Vec::new(), &mut directories);
    text::unique(directories)
}
