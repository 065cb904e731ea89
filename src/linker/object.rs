//! What the linker reads of an ELF file: its headers, dynamic segment and version tables.
//!
//! Section headers are never used, because the linker does not need them. Nor is `Elf::parse`,
//! which wants the whole file in memory.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::program_header::{self, ProgramHeader};
use goblin::elf::{Elf, dynamic, header};

use super::blocks::{Blocks, Names};
use super::versions::Versions;
use super::{Abi, Defect, Libc};
use crate::target::tree::Contents;
use crate::target::{Entry, Target};

const MAX_PROGRAM_HEADERS: u16 = 1024;
const MAX_DYNAMIC_BYTES: u64 = 256 << 10;

/// The first thing that the linker checks, before it trusts the rest.
pub struct Identity {
    pub abi: Abi,
    pub(super) header: header::Header,
}

/// What it takes to choose a linker for a file.
pub struct Summary {
    pub abi: Abi,
    pub is_program: bool,
    pub interpreter: Option<String>,
}

pub struct Object {
    pub abi: Abi,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub versions: Versions,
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

impl Summary {
    pub fn open(target: &Target, path: &str) -> Result<Self, Defect> {
        let mut file = open_blocks(target, &target.resolve(path)?)?;
        let object = Object::without_names(Identity::read(&mut file)?, &mut file)?;
        Ok(Self { abi: object.abi, is_program: object.is_program(), interpreter: object.interpreter })
    }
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
        let mut object = Self::without_names(identity, file)?;
        if object.segment(program_header::PT_DYNAMIC).is_some_and(|segment| segment.p_filesz > 0) {
            object.read_names(file)?;
        }
        Ok(object)
    }

    fn without_names(identity: Identity, file: &mut Blocks) -> Result<Self, Defect> {
        let mut object = Self {
            abi: identity.abi,
            interpreter: None,
            soname: None,
            needed: Vec::new(),
            rpath: None,
            runpath: None,
            versions: Versions::default(),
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
            object.tags.reserve_exact((bytes.len() / (2 * word)).min(64));
            object.tags.extend(entries.take_while(|(tag, _)| *tag != dynamic::DT_NULL));
        }
        Ok(object)
    }

    fn read_names(&mut self, file: &mut Blocks) -> Result<(), Defect> {
        let strings = self.table(dynamic::DT_STRTAB).ok_or_else(|| Defect::corrupt("dynamic section"))?;
        let mut names = Names::new(file, strings);
        for &(tag, value) in &self.tags {
            match tag {
                dynamic::DT_NEEDED => self.needed.push(names.at(value)?),
                dynamic::DT_SONAME => self.soname = Some(names.at(value)?),
                dynamic::DT_RPATH => self.rpath = Some(names.at(value)?),
                dynamic::DT_RUNPATH => self.runpath = Some(names.at(value)?),
                _ => {}
            }
        }
        self.versions = Versions::read(&mut names, self.table(dynamic::DT_VERNEED), self.table(dynamic::DT_VERDEF))?;
        Ok(())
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
            "libc.so" if self.versions.needed().any(|need| need.name.starts_with(b"LIBC")) => Some(Libc::Bionic),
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
