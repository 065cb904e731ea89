//! What the linker reads of an ELF file: its headers, dynamic segment and version tables.
//!
//! Section headers are never used, because the linker does not need them. Nor is `Elf::parse`,
//! which wants the whole file in memory.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::program_header::{self, ProgramHeader};
use goblin::elf::{Elf, dynamic, header};

use super::blocks::Blocks;
use super::{Abi, Defect, Libc};
use crate::target::tree::Contents;
use crate::target::{Entry, Target};

const MAX_PROGRAM_HEADERS: u16 = 1024;
const MAX_DYNAMIC_BYTES: u64 = 256 << 10;
const MAX_VERSIONS: usize = 4096;
/// For the names of one file's needed libraries, search paths and versions together.
const MAX_NAME_BYTES: usize = 1 << 20;
const VER_FLG_BASE: u64 = 1;
const VER_FLG_WEAK: u64 = 2;

pub struct VersionNeed {
    pub file: String,
    pub version: String,
    pub weak: bool,
    pub index: u16,
}

pub struct VersionDefinition {
    pub version: String,
    pub index: u16,
}

/// The first thing that the linker checks, before it trusts the rest.
pub struct Identity {
    pub abi: Abi,
    pub(super) header: header::Header,
}

pub struct Object {
    pub abi: Abi,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub version_needs: Vec<VersionNeed>,
    /// Sorted by name, and without the base entry, which only repeats the soname.
    pub versions: Vec<VersionDefinition>,
    pub(super) header: header::Header,
    pub(super) segments: Vec<ProgramHeader>,
    tags: Vec<(u64, u64)>,
}

impl Identity {
    pub(super) fn read(file: &mut Blocks) -> Result<Self, Defect> {
        let size = file.size;
        let start = file.rest_of_block(0)?;
        if !start.starts_with(header::ELFMAG) {
            return Err(Defect::of_foreign_content(start, size));
        }
        if start.len() < header::header64::SIZEOF_EHDR {
            return Err(Defect::Truncated { size, expected: header::header64::SIZEOF_EHDR as u64 });
        }
        let header = Elf::parse_header(start).map_err(|_| Defect::corrupt("ELF header"))?;
        let abi = Abi::of(&header);
        file.big_endian = abi.big_endian;
        Ok(Self { abi, header })
    }
}

pub(super) fn open_blocks(target: &Target, entry: &Entry) -> Result<Blocks, Defect> {
    Ok(Blocks::new(target.open(entry)?, entry.meta.size))
}

pub(super) fn context(abi: Abi) -> Ctx {
    let container = if abi.is_64 { Container::Big } else { Container::Little };
    Ctx::new(container, if abi.big_endian { Endian::Big } else { Endian::Little })
}

impl Object {
    pub fn open(target: &Target, path: &str) -> Result<Self, Defect> {
        let entry = target.resolve(path)?;
        Self::read(target.open(&entry)?, entry.meta.size)
    }

    pub fn read(file: Box<dyn Contents>, size: u64) -> Result<Self, Defect> {
        let mut file = Blocks::new(file, size);
        Self::parse(Identity::read(&mut file)?, &mut file)
    }

    pub(super) fn parse(identity: Identity, file: &mut Blocks) -> Result<Self, Defect> {
        let mut object = Self {
            abi: identity.abi,
            interpreter: None,
            soname: None,
            needed: Vec::new(),
            rpath: None,
            runpath: None,
            version_needs: Vec::new(),
            versions: Vec::new(),
            segments: read_segments(&identity, file)?,
            header: identity.header,
            tags: Vec::new(),
        };
        if let Some(segment) = object.segment(program_header::PT_INTERP).filter(|segment| segment.p_filesz > 0) {
            object.interpreter = Some(file.string(segment.p_offset)?);
        }
        if let Some(segment) = object.segment(program_header::PT_DYNAMIC).filter(|segment| segment.p_filesz > 0) {
            let length = segment.p_filesz.min(MAX_DYNAMIC_BYTES);
            let bytes = file.bytes(segment.p_offset, length as usize, "dynamic section")?;
            let word = usize::from(object.abi.bits() / 8);
            let entries =
                bytes.chunks_exact(2 * word).map(|entry| (file.decode(&entry[..word]), file.decode(&entry[word..])));
            object.tags.reserve((bytes.len() / (2 * word)).min(64));
            object.tags.extend(entries.take_while(|(tag, _)| *tag != dynamic::DT_NULL));
            object.read_names(file)?;
        }
        Ok(object)
    }

    fn read_names(&mut self, file: &mut Blocks) -> Result<(), Defect> {
        let strings = self.table(dynamic::DT_STRTAB).ok_or_else(|| Defect::corrupt("dynamic section"))?;
        let mut names = Names { file, strings, budget: MAX_NAME_BYTES };
        for &(tag, value) in &self.tags {
            match tag {
                dynamic::DT_NEEDED => self.needed.push(names.at(value)?),
                dynamic::DT_SONAME => self.soname = Some(names.at(value)?),
                dynamic::DT_RPATH => self.rpath = Some(names.at(value)?),
                dynamic::DT_RUNPATH => self.runpath = Some(names.at(value)?),
                _ => {}
            }
        }
        // Layouts: Elf_Verneed, Elf_Vernaux, Elf_Verdef and Elf_Verdaux in elf.h, alike for both classes.
        for need in names.chain(self.table(dynamic::DT_VERNEED), 12)? {
            let provider = names.field(need + 4)?;
            let first = need + names.number(need + 8, 4)?;
            let versions = names.chain(Some(first), 12)?;
            self.version_needs.reserve(versions.len());
            for version in versions {
                names.spend(provider.len())?;
                self.version_needs.push(VersionNeed {
                    file: provider.clone(),
                    weak: names.number(version + 4, 2)? & VER_FLG_WEAK != 0,
                    index: names.number(version + 6, 2)? as u16 & 0x7fff,
                    version: names.field(version + 8)?,
                });
            }
        }
        let definitions = names.chain(self.table(dynamic::DT_VERDEF), 16)?;
        self.versions.reserve(definitions.len());
        for definition in definitions {
            if names.number(definition + 2, 2)? & VER_FLG_BASE == 0 {
                let name = definition + names.number(definition + 12, 4)?;
                let index = names.number(definition + 4, 2)? as u16;
                self.versions.push(VersionDefinition { version: names.field(name)?, index });
            }
        }
        self.versions.sort_unstable_by(|a, b| a.version.cmp(&b.version));
        Ok(())
    }

    pub(super) fn defines_version(&self, version: &str) -> bool {
        self.versions.binary_search_by(|known| known.version.as_str().cmp(version)).is_ok()
    }

    pub(super) fn segment(&self, kind: u32) -> Option<&ProgramHeader> {
        self.segments.iter().find(|segment| segment.p_type == kind)
    }

    pub(super) fn loads(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == program_header::PT_LOAD)
    }

    pub(super) fn tag(&self, wanted: u64) -> Option<u64> {
        self.tags.iter().rfind(|(tag, _)| *tag == wanted).map(|(_, value)| *value)
    }

    pub(super) fn has_flag(&self, tag: u64, flag: u64) -> bool {
        self.tag(tag).is_some_and(|flags| flags & flag != 0)
    }

    /// The file offset of the table that a dynamic tag points to.
    pub(super) fn table(&self, tag: u64) -> Option<u64> {
        let address = self.tag(tag)?;
        let inside = |load: &ProgramHeader| {
            Some(load.p_offset + address.checked_sub(load.p_vaddr).filter(|at| *at < load.p_filesz)?)
        };
        self.loads().find_map(inside)
    }

    pub fn is_dynamic(&self) -> bool {
        !self.tags.is_empty()
    }

    pub fn is_program(&self) -> bool {
        self.header.e_type == header::ET_EXEC || self.has_flag(dynamic::DT_FLAGS_1, dynamic::DF_1_PIE)
    }

    pub(super) fn binds_now(&self) -> bool {
        self.tag(dynamic::DT_BIND_NOW).is_some()
            || self.has_flag(dynamic::DT_FLAGS, dynamic::DF_BIND_NOW)
            || self.has_flag(dynamic::DT_FLAGS_1, dynamic::DF_1_NOW)
    }

    pub(super) fn wants_executable_stack(&self) -> bool {
        self.segment(program_header::PT_GNU_STACK)
            .map_or(self.abi.stack_executable_by_default(), ProgramHeader::is_executable)
    }

    /// The C library that it was linked against, if that is not `own`.
    pub fn foreign_libc(&self, own: Libc) -> Option<Libc> {
        // musl and bionic both call theirs `libc.so`.
        let is_ambiguous = own == Libc::Bionic && self.needed.iter().any(|name| name == "libc.so");
        self.libc().filter(|libc| *libc != own && !is_ambiguous)
    }

    fn libc(&self) -> Option<Libc> {
        self.needed.iter().find_map(|name| match name.as_str() {
            "libc.so.6" => Some(Libc::Glibc),
            "libc.so" if self.version_needs.iter().any(|need| need.version.starts_with("LIBC")) => Some(Libc::Bionic),
            "libc.so" if self.needed.iter().any(|name| name == "libdl.so" || name == "liblog.so") => Some(Libc::Bionic),
            _ => (name == "libc.so" || name.starts_with("libc.musl-")).then_some(Libc::Musl),
        })
    }
}

pub(super) fn read_segments(identity: &Identity, file: &mut Blocks) -> Result<Vec<ProgramHeader>, Defect> {
    let (header, context) = (&identity.header, context(identity.abi));
    if ![header::ET_DYN, header::ET_EXEC].contains(&header.e_type) {
        return Err(Defect::NotShared);
    }
    let corrupt = || Defect::corrupt("program headers");
    if header.e_phnum > MAX_PROGRAM_HEADERS || usize::from(header.e_phentsize) != ProgramHeader::size(context) {
        return Err(corrupt());
    }
    let (count, size) = (usize::from(header.e_phnum), file.size);
    let length = count * ProgramHeader::size(context);
    let fits = |offset: u64, length: u64| match offset.checked_add(length) {
        Some(end) if end <= size => Ok(()),
        Some(expected) => Err(Defect::Truncated { size, expected }),
        None => Err(corrupt()),
    };
    fits(header.e_phoff, length as u64)?;
    let bytes = file.bytes(header.e_phoff, length, "program headers")?;
    let segments = ProgramHeader::parse(&bytes, 0, count, context).map_err(|_| corrupt())?;
    for load in
        segments.iter().rev().filter(|segment| segment.p_type == program_header::PT_LOAD && segment.p_filesz > 0)
    {
        fits(load.p_offset, load.p_filesz)?;
    }
    Ok(segments)
}

/// Reads names from the string table, within a budget that a lying file cannot exceed.
struct Names<'f> {
    file: &'f mut Blocks,
    strings: u64,
    budget: usize,
}

impl Names<'_> {
    fn spend(&mut self, bytes: usize) -> Result<(), Defect> {
        self.budget = self.budget.checked_sub(bytes + 8).ok_or_else(|| Defect::corrupt("dynamic section"))?;
        Ok(())
    }

    fn at(&mut self, index: u64) -> Result<String, Defect> {
        let name = self.file.string(self.strings.saturating_add(index))?;
        self.spend(name.len())?;
        Ok(name)
    }

    fn number(&mut self, offset: u64, width: usize) -> Result<u64, Defect> {
        self.file.number(offset, width, "version table")
    }

    fn field(&mut self, offset: u64) -> Result<String, Defect> {
        let index = self.number(offset, 4)?;
        self.at(index)
    }

    /// The offsets of records that each hold the distance to the next at `link`.
    fn chain(&mut self, first: Option<u64>, link: u64) -> Result<Vec<u64>, Defect> {
        let mut records = Vec::with_capacity(if first.is_some() { 16 } else { 0 });
        let mut next = first;
        while let Some(record) = next {
            if records.len() == MAX_VERSIONS {
                return Err(Defect::corrupt("version table"));
            }
            records.push(record);
            next = Some(self.number(record + link, 4)?).filter(|step| *step != 0).map(|step| record + step);
        }
        Ok(records)
    }
}
