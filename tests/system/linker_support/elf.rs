//! Writes shared libraries with tables and no code, thousands of times faster than a compiler.
//! They have no section headers.

use goblin::elf::dynamic::*;
use goblin::elf::header::{EM_AARCH64, EM_ARM, EM_X86_64};
use goblin::elf::program_header::{PT_DYNAMIC, PT_GNU_STACK, PT_LOAD};

/// The tables start on the third page, so that a file cut to one page has its headers whole.
const TABLES: usize = 0x2000;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub machine: u16,
    pub is_64: bool,
    pub big_endian: bool,
    pub flags: u32,
    pub os_abi: u8,
}

pub const X86_64: Format = Format {
    machine: EM_X86_64,
    is_64: true,
    big_endian: false,
    flags: 0,
    os_abi: 0,
};
pub const AARCH64: Format = Format {
    machine: EM_AARCH64,
    ..X86_64
};
pub const ARM_HARD_FLOAT: Format = Format {
    machine: EM_ARM,
    is_64: false,
    flags: 0x500_0400,
    ..X86_64
};
pub const ARM_SOFT_FLOAT: Format = Format {
    flags: 0x500_0200,
    ..ARM_HARD_FLOAT
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Defined,
    /// Defined in a version that is not the default.
    Hidden,
    Called,
    /// Read through the global offset table.
    Read,
    /// Its address is stored in the library's data.
    Stored,
    WeaklyRead,
}

#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    pub role: Role,
    /// One of the library's `versions` for a definition, else one of its `version_needs`.
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Library {
    /// Dynamic tags whose value is a string, such as `DT_NEEDED`.
    pub names: Vec<(u64, String)>,
    pub flags_1: u64,
    /// Nothing for a file without `PT_GNU_STACK`.
    pub executable_stack: Option<bool>,
    pub versions: Vec<String>,
    /// A needed library and one of its versions.
    pub version_needs: Vec<(String, String)>,
    pub symbols: Vec<Symbol>,
}

struct Writer {
    format: Format,
    bytes: Vec<u8>,
    strings: Vec<u8>,
    tags: Vec<(u64, u64)>,
}

impl Writer {
    fn word(&self) -> usize {
        if self.format.is_64 { 8 } else { 4 }
    }

    /// Appends fields, each given as its width and value.
    fn put(&mut self, fields: &[(usize, u64)]) {
        for &(width, value) in fields {
            let mut bytes = value.to_le_bytes()[..width].to_vec();
            if self.format.big_endian {
                bytes.reverse();
            }
            self.bytes.extend(bytes);
        }
    }

    fn string(&mut self, text: &str) -> u64 {
        let offset = self.strings.len();
        self.strings.extend(text.bytes().chain([0]));
        offset as u64
    }

    fn align(&mut self) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.bytes.len() as u64
    }

    fn table(&mut self, tag: u64) -> u64 {
        let address = self.align();
        self.tags.push((tag, address));
        address
    }

    fn symbols(&mut self, symbols: &[Symbol]) {
        let count = symbols.len() as u64 + 1;
        // One bucket, whose chain runs from the last symbol to the first.
        self.table(DT_HASH);
        self.put(&[(4, 1), (4, count), (4, count - 1)]);
        (0..count).for_each(|index| self.put(&[(4, index.saturating_sub(1))]));
        self.table(DT_SYMTAB);
        let size = if self.format.is_64 { 24 } else { 16 };
        self.tags.push((DT_SYMENT, size as u64));
        self.bytes.extend(vec![0; size]);
        for symbol in symbols {
            let name = self.string(&symbol.name);
            let (section, value) = if symbol.is_defined() {
                (1, TABLES as u64)
            } else {
                (0, 0)
            };
            let info = if symbol.role == Role::WeaklyRead {
                0x21
            } else {
                0x11
            };
            match self.format.is_64 {
                true => self.put(&[
                    (4, name),
                    (1, info),
                    (1, 0),
                    (2, section),
                    (8, value),
                    (8, 0),
                ]),
                false => self.put(&[
                    (4, name),
                    (4, value),
                    (4, 0),
                    (1, info),
                    (1, 0),
                    (2, section),
                ]),
            }
        }
    }

    fn versions(&mut self, library: &Library) {
        let defined: Vec<&str> = ["base"]
            .into_iter()
            .chain(library.versions.iter().map(String::as_str))
            .collect();
        let first_need = defined.len() + 1;
        let step =
            |index: usize, count: usize, size: u64| if index + 1 == count { 0 } else { size };
        if !library.versions.is_empty() {
            self.table(DT_VERDEF);
            self.tags.push((DT_VERDEFNUM, defined.len() as u64));
            for (index, version) in defined.iter().enumerate() {
                let (name, next) = (self.string(version), step(index, defined.len(), 28));
                self.put(&[
                    (2, 1),
                    (2, u64::from(index == 0)),
                    (2, index as u64 + 1),
                    (2, 1),
                    (4, hash(version)),
                ]);
                self.put(&[(4, 20), (4, next), (4, name), (4, 0)]);
            }
        }
        let needs = &library.version_needs;
        if !needs.is_empty() {
            self.table(DT_VERNEED);
            self.tags.push((DT_VERNEEDNUM, needs.len() as u64));
            for (index, (file, version)) in needs.iter().enumerate() {
                let (file, name) = (self.string(file), self.string(version));
                self.put(&[
                    (2, 1),
                    (2, 1),
                    (4, file),
                    (4, 16),
                    (4, step(index, needs.len(), 32)),
                ]);
                self.put(&[
                    (4, hash(version)),
                    (2, 0),
                    (2, (first_need + index) as u64),
                    (4, name),
                    (4, 0),
                ]);
            }
        }
        if !library.versions.is_empty() || !needs.is_empty() {
            self.table(DT_VERSYM);
            self.put(&[(2, 0)]);
            for symbol in &library.symbols {
                let index =
                    symbol
                        .version
                        .as_ref()
                        .map_or(1, |version| match symbol.is_defined() {
                            true => 1 + defined.iter().position(|known| known == version).unwrap(),
                            false => {
                                first_need
                                    + needs
                                        .iter()
                                        .position(|(_, known)| known == version)
                                        .unwrap()
                            }
                        });
                self.put(&[(
                    2,
                    index as u64
                        | if symbol.role == Role::Hidden {
                            0x8000
                        } else {
                            0
                        },
                )]);
            }
        }
    }

    fn relocations(&mut self, symbols: &[Symbol]) {
        let (absolute, got, plt, relative) = match self.format.machine {
            EM_X86_64 => (1, 6, 7, 8),
            EM_ARM => (2, 21, 22, 23),
            _ => (257, 1025, 1026, 1027),
        };
        let (word, is_64) = (self.word(), self.format.is_64);
        // The linker keeps the first three slots for itself.
        let slots = self.table(DT_PLTGOT) + 3 * word as u64;
        self.bytes.extend(vec![0; (symbols.len() + 4) * word]);
        // Every compiled library has a relative relocation.
        let (mut data, mut calls) = (vec![(0, relative)], Vec::new());
        for (index, symbol) in (1..).zip(symbols) {
            match symbol.role {
                Role::Called => calls.push((index, plt)),
                Role::Read | Role::WeaklyRead => data.push((index, got)),
                Role::Stored => data.push((index, absolute)),
                Role::Defined | Role::Hidden => {}
            }
        }
        let (kind, size, entry) = if is_64 {
            (DT_RELA, DT_RELASZ, (DT_RELAENT, 24))
        } else {
            (DT_REL, DT_RELSZ, (DT_RELENT, 8))
        };
        self.tags.push(entry);
        self.tags
            .extend((!calls.is_empty()).then_some((DT_PLTREL, kind)));
        for (table, size, records) in [(kind, size, data), (DT_JMPREL, DT_PLTRELSZ, calls)] {
            if !records.is_empty() {
                self.table(table);
                self.tags.push((size, records.len() as u64 * entry.1));
            }
            for (index, kind) in records {
                let slot = slots + index * word as u64;
                match is_64 {
                    true => self.put(&[(8, slot), (8, index << 32 | kind), (8, 0)]),
                    false => self.put(&[(4, slot), (4, index << 8 | kind)]),
                }
            }
        }
    }

    /// Segments are given as type, flags, offset and size.
    fn headers(&mut self, segments: &[(u32, u64, u64, u64)]) {
        let (format, word) = (self.format, self.word());
        let (header_size, segment_size) = if format.is_64 { (64, 56) } else { (52, 32) };
        self.bytes.extend(b"\x7fELF");
        self.bytes.extend([
            1 + u8::from(format.is_64),
            1 + u8::from(format.big_endian),
            1,
            format.os_abi,
        ]);
        self.put(&[
            (8, 0),
            (2, 3),
            (2, format.machine.into()),
            (4, 1),
            (word, 0),
            (word, header_size),
            (word, 0),
        ]);
        self.put(&[
            (4, format.flags.into()),
            (2, header_size),
            (2, segment_size),
            (2, segments.len() as u64),
            (6, 0),
        ]);
        for &(kind, flags, offset, size) in segments {
            let (early, late) = if format.is_64 { (4, 0) } else { (0, 4) };
            self.put(&[
                (4, kind.into()),
                (early, flags),
                (word, offset),
                (word, offset),
                (word, offset),
            ]);
            self.put(&[
                (word, size),
                (word, size),
                (late, flags),
                (word, if kind == PT_LOAD { 0x1000 } else { 8 }),
            ]);
        }
    }
}

fn hash(name: &str) -> u64 {
    let step = |hash: u32, byte: u8| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    };
    name.bytes().fold(0, step).into()
}

impl Symbol {
    fn is_defined(&self) -> bool {
        matches!(self.role, Role::Defined | Role::Hidden)
    }
}

impl Library {
    pub fn bytes(&self, format: Format) -> Vec<u8> {
        let mut out = Writer {
            format,
            bytes: vec![0; TABLES],
            strings: vec![0],
            tags: Vec::new(),
        };
        for (tag, name) in &self.names {
            let offset = out.string(name);
            out.tags.push((*tag, offset));
        }
        out.symbols(&self.symbols);
        out.versions(self);
        out.relocations(&self.symbols);
        out.table(DT_STRTAB);
        out.tags.extend([
            (DT_STRSZ, out.strings.len() as u64),
            (DT_FLAGS_1, self.flags_1),
            (DT_NULL, 0),
        ]);
        out.bytes.append(&mut out.strings);
        let (dynamic, word) = (out.align(), out.word());
        out.tags
            .clone()
            .into_iter()
            .for_each(|(tag, value)| out.put(&[(word, tag), (word, value)]));
        let mut file = std::mem::take(&mut out.bytes);
        let end = file.len() as u64;
        let mut segments = vec![
            (PT_LOAD, 6, 0, end),
            (PT_DYNAMIC, 6, dynamic, end - dynamic),
        ];
        segments.extend(
            self.executable_stack
                .map(|executable| (PT_GNU_STACK, 6 | u64::from(executable), 0, 0)),
        );
        out.headers(&segments);
        file[..out.bytes.len()].copy_from_slice(&out.bytes);
        file
    }
}
