//! Where the parts of an ELF file lie that a linker reads. Each part says where the next one is.
//!
//! Reading a file and keeping pages of a streamed one both go by this, so they cannot disagree.

use std::ops::Range;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::dynamic::{self, Dyn, Dynamic};
use goblin::elf::header::{self, Header};
use goblin::elf::program_header::{PT_DYNAMIC, PT_GNU_STACK, PT_INTERP, PT_LOAD, ProgramHeader};
use goblin::elf::{Elf, Reloc};

use super::{Abi, Defect};
use crate::tree::MAX_PATH_BYTES;

const MAX_PROGRAM_HEADERS: u16 = 1024;
const MAX_DYNAMIC_BYTES: u64 = 256 << 10;
/// How far into a segment its tables may reach. Those of the largest libraries take half of it.
pub const TABLES_REACH: u64 = 64 << 20;

/// Each of these is taken to last until the next table.
const NAME_TABLES: [u64; 7] = [
    dynamic::DT_STRTAB,
    dynamic::DT_SYMTAB,
    dynamic::DT_HASH,
    dynamic::DT_GNU_HASH,
    dynamic::DT_VERSYM,
    dynamic::DT_VERNEED,
    dynamic::DT_VERDEF,
];
/// Each table's tag, with those of its size and of its count of relative entries.
const RELOCATION_TABLES: [(u64, u64, Option<u64>); 3] = [
    (dynamic::DT_JMPREL, dynamic::DT_PLTRELSZ, None),
    (
        dynamic::DT_RELA,
        dynamic::DT_RELASZ,
        Some(dynamic::DT_RELACOUNT),
    ),
    (
        dynamic::DT_REL,
        dynamic::DT_RELSZ,
        Some(dynamic::DT_RELCOUNT),
    ),
];

pub fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

pub fn has_magic(start: &[u8]) -> bool {
    start.starts_with(header::ELFMAG)
}

pub struct Layout {
    pub abi: Abi,
    pub header: Header,
    segments: Vec<ProgramHeader>,
    tags: Vec<Dyn>,
}

/// The entries of one table that may name a symbol.
pub(super) struct Relocations {
    pub range: Range<u64>,
    pub has_addends: bool,
    pub is_plt: bool,
}

impl Layout {
    /// From the first bytes of a file of `size` bytes.
    pub fn of_header(start: &[u8], size: u64) -> Result<Self, Defect> {
        if !has_magic(start) {
            return Err(Defect::of_foreign_content(start, size));
        }
        if start.len() < header::header64::SIZEOF_EHDR {
            return Err(Defect::Truncated {
                size,
                expected: header::header64::SIZEOF_EHDR as u64,
            });
        }
        let header = Elf::parse_header(start).map_err(|_| Defect::corrupt("ELF header"))?;
        Ok(Self {
            abi: Abi::of(&header),
            header,
            segments: Vec::new(),
            tags: Vec::new(),
        })
    }

    pub(super) fn context(&self) -> Ctx {
        let container = if self.abi.is_64 {
            Container::Big
        } else {
            Container::Little
        };
        Ctx::new(
            container,
            if self.abi.big_endian {
                Endian::Big
            } else {
                Endian::Little
            },
        )
    }

    pub fn program_headers(&self) -> Result<Range<u64>, Defect> {
        let header = &self.header;
        if ![header::ET_DYN, header::ET_EXEC].contains(&header.e_type) {
            return Err(Defect::NotShared);
        }
        if header.e_phnum > MAX_PROGRAM_HEADERS
            || usize::from(header.e_phentsize) != ProgramHeader::size(self.context())
        {
            return Err(Defect::corrupt("program headers"));
        }
        Ok(span(
            header.e_phoff,
            u64::from(header.e_phnum) * u64::from(header.e_phentsize),
        ))
    }

    /// Takes the bytes of [`Self::program_headers`].
    pub fn add_segments(&mut self, bytes: &[u8]) -> Result<(), Defect> {
        let segments = ProgramHeader::parse(bytes, 0, self.header.e_phnum.into(), self.context());
        self.segments = segments.map_err(|_| Defect::corrupt("program headers"))?;
        Ok(())
    }

    fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    fn start_of(&self, kind: u32, limit: u64) -> Option<Range<u64>> {
        let segment = self.segment(kind).filter(|segment| segment.p_filesz > 0)?;
        Some(span(segment.p_offset, segment.p_filesz.min(limit)))
    }

    pub fn interpreter(&self) -> Option<Range<u64>> {
        self.start_of(PT_INTERP, MAX_PATH_BYTES as u64)
    }

    pub fn dynamic(&self) -> Option<Range<u64>> {
        self.start_of(PT_DYNAMIC, MAX_DYNAMIC_BYTES)
    }

    /// Takes the bytes of [`Self::dynamic`].
    pub fn add_tags(&mut self, bytes: &[u8]) -> Result<(), Defect> {
        let whole_entries = bytes.len() - bytes.len() % Dyn::size(self.context().container);
        let segment = ProgramHeader {
            p_type: PT_DYNAMIC,
            p_filesz: whole_entries as u64,
            ..ProgramHeader::default()
        };
        let parsed = Dynamic::parse(bytes, &[segment], self.context())
            .map_err(|_| Defect::corrupt("dynamic section"))?;
        self.tags = parsed.map(|dynamic| dynamic.dyns).unwrap_or_default();
        self.tags.retain(|entry| entry.d_tag != dynamic::DT_NULL);
        Ok(())
    }

    pub fn loads(&self) -> impl DoubleEndedIterator<Item = &ProgramHeader> {
        self.segments
            .iter()
            .filter(|segment| segment.p_type == PT_LOAD)
    }

    pub(super) fn tags(&self) -> &[Dyn] {
        &self.tags
    }

    pub fn tag(&self, wanted: u64) -> Option<u64> {
        self.tags
            .iter()
            .rfind(|entry| entry.d_tag == wanted)
            .map(|entry| entry.d_val)
    }

    pub fn has_flag(&self, tag: u64, flag: u64) -> bool {
        self.tag(tag).is_some_and(|flags| flags & flag != 0)
    }

    /// The file offset of the table that a dynamic tag points to.
    pub(super) fn table(&self, tag: u64) -> Option<u64> {
        Some(self.room_of(tag)?.start)
    }

    /// From a table to the end of its segment.
    fn room_of(&self, tag: u64) -> Option<Range<u64>> {
        let address = self.tag(tag)?;
        self.loads().find_map(|load| {
            let inside = address
                .checked_sub(load.p_vaddr)
                .filter(|inside| *inside < load.p_filesz)?;
            Some(span(
                load.p_offset.saturating_add(inside),
                load.p_filesz - inside,
            ))
        })
    }

    pub(super) fn relocations(&self) -> Vec<Relocations> {
        let mut tables = Vec::new();
        for (tag, size, relative_count) in RELOCATION_TABLES {
            let Some((start, size)) = self.table(tag).zip(self.tag(size)) else {
                continue;
            };
            let is_plt = tag == dynamic::DT_JMPREL;
            let has_addends = if is_plt {
                self.tag(dynamic::DT_PLTREL)
            } else {
                Some(tag)
            } == Some(dynamic::DT_RELA);
            let mut end = start.saturating_add(size);
            // Some linkers count the PLT's entries in the table before it.
            if !is_plt && let Some(plt) = self.table(dynamic::DT_JMPREL).filter(|plt| *plt >= start)
            {
                end = end.min(plt);
            }
            // The relative entries come first, name no symbol, and are most of a large library's.
            let relative = relative_count.and_then(|tag| self.tag(tag)).unwrap_or(0);
            let skipped = relative.saturating_mul(Reloc::size(has_addends, self.context()) as u64);
            tables.push(Relocations {
                range: start.saturating_add(skipped).min(end)..end,
                has_addends,
                is_plt,
            });
        }
        tables
    }

    /// Every table that names, versions and symbols are read from.
    pub fn tables(&self) -> Vec<Range<u64>> {
        let every_table = NAME_TABLES
            .into_iter()
            .chain(RELOCATION_TABLES.map(|(tag, ..)| tag));
        let starts: Vec<u64> = every_table.filter_map(|tag| self.table(tag)).collect();
        let mut tables: Vec<_> = self
            .relocations()
            .into_iter()
            .map(|table| table.range)
            .collect();
        for tag in NAME_TABLES {
            let Some(room) = self.room_of(tag) else {
                continue;
            };
            let next = starts
                .iter()
                .copied()
                .filter(|start| *start > room.start)
                .fold(room.end, u64::min);
            tables.push(match self.tag(dynamic::DT_STRSZ) {
                Some(size) if tag == dynamic::DT_STRTAB => {
                    span(room.start, size.min(room.end - room.start))
                }
                _ => span(room.start, (next - room.start).min(TABLES_REACH)),
            });
        }
        tables
    }

    pub fn is_shared(&self) -> bool {
        self.header.e_type == header::ET_DYN
    }

    pub fn is_dynamic(&self) -> bool {
        !self.tags.is_empty()
    }

    pub fn is_program(&self) -> bool {
        self.header.e_type == header::ET_EXEC
            || self.has_flag(dynamic::DT_FLAGS_1, dynamic::DF_1_PIE)
    }

    pub fn binds_now(&self) -> bool {
        self.tag(dynamic::DT_BIND_NOW).is_some()
            || self.has_flag(dynamic::DT_FLAGS, dynamic::DF_BIND_NOW)
            || self.has_flag(dynamic::DT_FLAGS_1, dynamic::DF_1_NOW)
    }

    pub fn wants_executable_stack(&self) -> bool {
        self.segment(PT_GNU_STACK).map_or(
            self.abi.stack_executable_by_default(),
            ProgramHeader::is_executable,
        )
    }
}
