//! One random arrangement of libraries, search paths, caches and bad files, from a seed.

use std::process::Command;

use goblin::elf::dynamic::*;

use super::{PROGRAM, System};
use crate::linker_support::Root;
use crate::linker_support::elf::{self, Format, Library, Role, Symbol};
use crate::support::Ran;

pub const CACHE_FORMATS: [&str; 3] = ["new", "old", "compat"];
const NAMES: [&str; 5] = [
    "liba.so.1",
    "libb.so.2",
    "libd.so.10",
    "libe.so",
    "libf.so.1",
];
const SUBDIRECTORIES: [&str; 12] = [
    "glibc-hwcaps/x86-64-v2",
    "glibc-hwcaps/x86-64-v3",
    "glibc-hwcaps/x86-64-v4",
    "tls",
    "x86_64",
    "tls/x86_64",
    "haswell",
    "aarch64",
    "atomics",
    "v7l",
    "neon/vfp",
    "vfp",
];
const PATH_ELEMENTS: [&str; 18] = [
    "/opt/a",
    "/opt/a/",
    "/opt/b",
    "/opt/b",
    "/opt/link",
    "/app/lib",
    "/usr/local/lib",
    "$ORIGIN",
    "${ORIGIN}/../lib",
    "$ORIGIN/../b",
    "/opt/$LIB",
    "/opt/${PLATFORM}",
    "$ORIGINAL",
    "opt/a",
    "",
    "/absent",
    "/opt/loop",
    "/opt/file",
];

pub struct Layout<'s> {
    system: &'s System,
    state: u64,
    directories: Vec<String>,
    files: Vec<(String, usize)>,
    pub root: &'s Root,
    pub variables: Vec<(&'static str, String)>,
    /// What the program passes to `dlopen`.
    pub wanted: String,
    /// The program adds nothing to the search, so `deps` needs no `--app`.
    pub is_plain: bool,
    pub cache_format: Option<&'static str>,
    pub description: Vec<String>,
}

impl<'s> Layout<'s> {
    pub fn generate(system: &'s System, root: &'s Root, seed: u64) -> Self {
        let triplet = root.machine.triplet;
        let fixed = [
            "/opt/a",
            "/opt/b",
            "/app/lib",
            "/usr/local/lib",
            "/usr/lib",
            "/lib",
            "",
        ]
        .map(str::to_owned);
        let named = [
            format!("/opt/lib/{triplet}"),
            format!("/lib/{triplet}"),
            format!("/opt/{}", system.platform),
        ];
        let (files, variables, wanted, cache_format, description) = Default::default();
        let directories = [&fixed[..], &named].concat();
        let mut layout = Self {
            system,
            state: seed,
            directories,
            files,
            root,
            variables,
            wanted,
            is_plain: true,
            cache_format,
            description,
        };
        root.symlink("/opt/link", "b");
        root.symlink("/opt/loop", "loop");
        root.write("/opt/file", "");
        layout.place_libraries();
        layout.configure();
        // What changes now leaves the cache stale.
        for (file, index) in layout.files.clone() {
            if layout.chance(9) {
                layout.spoil(&file, index);
            }
        }
        layout.write_program();
        layout.set_variables();
        layout.wanted = layout.reference(0);
        layout
    }

    /// SplitMix64, so that a seed means the same layout in every release.
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % limit as u64) as usize
    }

    fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn search_path(&mut self, separators: &[&str]) -> String {
        let elements: Vec<&str> = (0..=self.below(4))
            .map(|_| self.pick(&PATH_ELEMENTS))
            .collect();
        elements.join(self.pick(separators))
    }

    /// A library's name, or now and then the path of one of its copies.
    fn reference(&mut self, index: usize) -> String {
        let copies = self
            .files
            .iter()
            .filter(|(_, of)| *of == index)
            .map(|(file, _)| file.clone());
        let copies: Vec<String> = copies.collect();
        if !copies.is_empty() && self.chance(20) {
            self.pick(&copies)
        } else {
            NAMES[index].to_owned()
        }
    }

    fn library(&mut self, index: usize) -> Library {
        let mut library = Library {
            executable_stack: Some(self.chance(4)),
            ..Library::default()
        };
        let symbol = |index: usize, suffix: &str, role, version: Option<&str>| Symbol {
            name: format!("symbol_{index}_{suffix}"),
            role,
            version: version.map(|version| format!("V{index}_{version}")),
        };
        match self.below(20) {
            0 => {}
            1 => library
                .names
                .push((DT_SONAME, self.pick(&NAMES).to_owned())),
            _ => library.names.push((DT_SONAME, NAMES[index].to_owned())),
        }
        for other in (0..NAMES.len()).filter(|other| *other != index) {
            if !self.chance(if other > index { 40 } else { 4 }) {
                continue;
            }
            let name = if self.chance(4) {
                format!("$ORIGIN/{}", NAMES[other])
            } else {
                NAMES[other].to_owned()
            };
            if self.chance(30) && !name.contains('$') {
                let version = self.pick(&["1", "1", "2"]);
                library
                    .version_needs
                    .push((name.clone(), format!("V{other}_{version}")));
                library
                    .symbols
                    .push(symbol(other, "data", Role::Read, Some(version)));
            }
            library.names.push((DT_NEEDED, name));
            if self.chance(50) {
                let role = self.pick(&[
                    Role::Called,
                    Role::Called,
                    Role::Read,
                    Role::Stored,
                    Role::WeaklyRead,
                ]);
                // Now and then it comes from a library that this one does not name.
                let provider = if self.chance(15) {
                    self.below(NAMES.len())
                } else {
                    other
                };
                library
                    .symbols
                    .extend((provider != index).then(|| symbol(provider, "function", role, None)));
            }
        }
        let versions = self.pick::<&[&str]>(&[
            &[],
            &["1"],
            &["1", "2"],
            &["1", "2"],
            &["1", "2"],
            &["1", "2"],
        ]);
        library.versions = versions
            .iter()
            .map(|version| format!("V{index}_{version}"))
            .collect();
        for suffix in ["data", "function"] {
            if versions.is_empty() || self.chance(10) {
                library
                    .symbols
                    .push(symbol(index, suffix, Role::Defined, None));
                continue;
            }
            for (position, version) in versions.iter().enumerate() {
                let role = if position + 1 == versions.len() {
                    Role::Defined
                } else {
                    Role::Hidden
                };
                library.symbols.extend(
                    self.chance(90)
                        .then(|| symbol(index, suffix, role, Some(version))),
                );
            }
        }
        for tag in [DT_RPATH, DT_RUNPATH] {
            if self.chance(30) {
                library.names.push((tag, self.search_path(&[":"])));
            }
        }
        for (flag, percent) in [(DF_1_NODEFLIB, 4), (DF_1_NOOPEN, 2), (DF_1_NOW, 15)] {
            library.flags_1 |= if self.chance(percent) { flag } else { 0 };
        }
        library.executable_stack = library.executable_stack.filter(|_| !self.chance(2));
        library
    }

    fn place_libraries(&mut self) {
        for (index, name) in NAMES.iter().enumerate() {
            for directory in self.directories.clone() {
                let mut places = Vec::from_iter(
                    self.chance(if directory == "/usr/lib" { 90 } else { 35 })
                        .then(String::new),
                );
                while self.chance(25) {
                    places.push(format!("/{}", self.pick(&SUBDIRECTORIES)));
                }
                for place in places {
                    let (file, library) =
                        (format!("{directory}{place}/{name}"), self.library(index));
                    let real = if self.chance(15) {
                        format!("/opt/b/real-{}.so", self.files.len())
                    } else {
                        file.clone()
                    };
                    self.root.symlink(&file, &real);
                    self.root.write(&real, library.bytes(self.system.format));
                    self.description.push(format!("{file}: {real} {library:?}"));
                    self.files.push((file, index));
                }
            }
        }
    }

    fn configure(&mut self) {
        let directories = self.directories.clone();
        let listed: Vec<String> = (0..self.below(5))
            .map(|_| self.pick(&directories))
            .collect();
        if self.system.is_musl() && self.chance(50) {
            let list = [listed, vec!["/usr/lib".to_owned()]]
                .concat()
                .join(self.pick(&[":", "\n"]));
            self.root.write("/etc/ld-musl-x86_64.path", &list);
            self.description.push(format!("path file: {list:?}"));
        } else if !self.system.is_musl() && self.chance(75) {
            self.root.write("/etc/ld.so.conf", listed.join("\n"));
            let format = self.pick(&CACHE_FORMATS);
            let ran = self
                .root
                .run(&["/sbin/ldconfig", "-X", "-i", "-c", format], &[]);
            // ldconfig 2.36 crashes on some layouts in the older formats. Those go without a cache.
            assert!(
                ran.status == Some(0) || ran.status.is_none() && format != "new",
                "{format} cache: {ran:?}"
            );
            match ran.status {
                Some(_) => self.cache_format = Some(format),
                None => drop(self.root.vacate("/etc/ld.so.cache")),
            }
            self.description
                .push(format!("{format} cache of {listed:?}"));
        }
        if self.chance(5) {
            let list = format!("# {}\n{}\n", NAMES[1], self.reference(4));
            self.root.write("/etc/ld.so.preload", &list);
            self.description.push(format!("ld.so.preload: {list:?}"));
            self.is_plain = false;
        }
    }

    fn spoil(&mut self, file: &str, index: usize) {
        let (root, format, library) = (self.root, self.system.format, self.library(index));
        let as_format = |format: Format| root.write(file, library.bytes(format));
        let cut_to = |length: usize| root.write(file, &library.bytes(format)[..length]);
        let other_class = if format.is_64 {
            elf::ARM_HARD_FLOAT
        } else {
            elf::AARCH64
        };
        let other_machine = if format.machine == elf::X86_64.machine {
            elf::AARCH64
        } else {
            elf::X86_64
        };
        let faults: [(&str, &dyn Fn()); 16] = [
            ("removed", &|| drop(root.vacate(file))),
            ("of the other class", &|| as_format(other_class)),
            ("for another machine", &|| {
                as_format(Format {
                    is_64: format.is_64,
                    ..other_machine
                })
            }),
            ("soft-float", &|| as_format(elf::ARM_SOFT_FLOAT)),
            ("big-endian", &|| {
                as_format(Format {
                    big_endian: true,
                    ..format
                })
            }),
            ("for FreeBSD", &|| {
                as_format(Format {
                    os_abi: 9,
                    ..format
                })
            }),
            ("a PIE", &|| {
                root.write(
                    file,
                    Library {
                        flags_1: DF_1_PIE,
                        ..library.clone()
                    }
                    .bytes(format),
                )
            }),
            ("empty", &|| cut_to(0)),
            ("cut in its ELF header", &|| cut_to(30)),
            ("cut in its program headers", &|| cut_to(80)),
            ("cut after its headers", &|| cut_to(4096)),
            ("a flattened link", &|| root.write(file, "libreal.so.1.2")),
            ("text", &|| root.write(file, "not a library\n".repeat(20))),
            ("a directory", &|| {
                std::fs::create_dir(root.vacate(file)).unwrap()
            }),
            ("a dangling link", &|| root.symlink(file, "/absent")),
            ("a loop", &|| root.symlink(file, NAMES[index])),
        ];
        let (name, apply) = self.pick(&faults);
        apply();
        self.description
            .push(format!("{file}: now {name}; {library:?}"));
    }

    fn write_program(&mut self) {
        let mut edits: Vec<Vec<String>> = Vec::new();
        if self.chance(45) {
            let kind = self.chance(50).then(|| "--force-rpath".to_owned());
            edits.push(
                kind.into_iter()
                    .chain(["--set-rpath".to_owned(), self.search_path(&[":"])])
                    .collect(),
            );
        }
        while self.chance(30) {
            edits.push(vec![
                "--add-needed".to_owned(),
                self.pick(&NAMES[1..]).to_owned(),
            ]);
        }
        self.is_plain &= edits.is_empty();
        // Other tests fork, and a program that a child of theirs holds open for writing cannot be
        // run.
        Ran::of(
            Command::new("cp")
                .arg(self.root.at("/usr/bin/env"))
                .arg(self.root.vacate(PROGRAM)),
        )
        .succeeded();
        for edit in &edits {
            Ran::of(
                Command::new("patchelf")
                    .args(edit)
                    .arg(self.root.at(PROGRAM)),
            )
            .succeeded();
        }
        self.description.push(format!("program: {edits:?}"));
    }

    fn set_variables(&mut self) {
        if self.chance(45) {
            let list = self.search_path(&[":", ":", ":", ";"]);
            self.is_plain &= !list.contains("ORIGIN");
            self.variables.push(("LD_LIBRARY_PATH", list));
        }
        if self.chance(20) {
            let indices: Vec<usize> = (0..=self.below(2))
                .map(|_| 1 + self.below(NAMES.len() - 1))
                .collect();
            let names: Vec<String> = indices
                .into_iter()
                .map(|index| self.reference(index))
                .collect();
            let list = names.join(self.pick(&[":", " "]));
            self.variables.push(("LD_PRELOAD", list));
            self.is_plain = false;
        }
        for (name, value) in [
            ("LD_BIND_NOW", "1"),
            ("GLIBC_TUNABLES", "glibc.rtld.execstack=2"),
        ] {
            if self.chance(8) {
                self.variables.push((name, value.to_owned()));
            }
        }
    }
}
