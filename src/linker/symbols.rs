//! An object's dynamic symbols, read only as far as a question needs.

use std::collections::BTreeMap;

use goblin::elf::sym::{self, Sym};
use goblin::elf::{dynamic, header, reloc};
use hashbrown::{HashMap, HashSet};

use super::Defect;
use super::blocks::Blocks;
use super::object::{self, Object};
use crate::target::Target;
use crate::text;

/// The largest libraries in use have a few hundred thousand.
const MAX_SYMBOLS: u64 = 4 << 20;
const MAX_RELOCATION_BYTES: u64 = 256 << 20;
const MAX_IMPORT_BYTES: usize = 32 << 20;
/// A whole number of relocation entries of every size.
const CHUNK: u64 = 48 << 10;
const DT_ANDROID_REL: u64 = 0x6000_000f;
const DT_ANDROID_RELA: u64 = 0x6000_0011;
const VERSYM_HIDDEN: u16 = 0x8000;

pub struct Import {
    pub name: String,
    pub version: Option<String>,
    /// Reached only through the PLT, so that lazy binding puts off the failure to the first call.
    pub deferrable: bool,
    /// Reached only through the PLT or the GOT. musl's lazy binding puts off both.
    pub(super) is_indirect: bool,
}

/// How a relocation uses a symbol, from the easiest to put off to the hardest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Call,
    GotEntry,
    Pointer,
}

fn got_relocation(machine: u16) -> Option<u32> {
    match machine {
        header::EM_X86_64 => Some(reloc::R_X86_64_GLOB_DAT),
        header::EM_386 => Some(reloc::R_386_GLOB_DAT),
        header::EM_AARCH64 => Some(reloc::R_AARCH64_GLOB_DAT),
        header::EM_ARM => Some(reloc::R_ARM_GLOB_DAT),
        _ => None,
    }
}

pub struct Export {
    pub name: String,
    pub version: Option<String>,
    /// An old version, kept for programs that ask for it by name.
    pub hidden: bool,
    pub version_index: u16,
}

pub struct Symbols<'o> {
    object: &'o Object,
    file: Blocks,
    table: u64,
    strings: u64,
    count: u64,
    /// With a GNU hash table: the first hashed symbol, and where the hash values start.
    hashes: Option<(u64, u64)>,
}

/// The GNU hash of a name. Its lowest bit is set, since the table uses that bit as an end mark.
pub fn name_hash(name: &str) -> u32 {
    let step = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add(u32::from(*byte));
    1 | if name.is_ascii() {
        name.as_bytes().iter().fold(5381, step)
    } else {
        text::to_bytes(name).iter().fold(5381, step)
    }
}

impl<'o> Symbols<'o> {
    pub fn open(target: &Target, path: &str, object: &'o Object) -> Result<Self, Defect> {
        Self::new(object::open_blocks(target, &target.resolve(path)?)?, object)
    }

    fn new(mut file: Blocks, object: &'o Object) -> Result<Self, Defect> {
        file.big_endian = object.abi.big_endian;
        file.read_whole_pages();
        let (table, strings) = (object.table(dynamic::DT_SYMTAB), object.table(dynamic::DT_STRTAB));
        let mut symbols =
            Self { object, file, table: table.unwrap_or(0), strings: strings.unwrap_or(0), count: 0, hashes: None };
        if let Some(hash) = table.and(object.table(dynamic::DT_GNU_HASH)) {
            symbols.count_by_gnu_hash(hash)?;
        } else if let Some(hash) = table.and(object.table(dynamic::DT_HASH)) {
            symbols.count = symbols.file.number::<4>(hash + 4, "hash table")?;
        }
        if symbols.count > MAX_SYMBOLS { Err(Defect::corrupt("hash table")) } else { Ok(symbols) }
    }

    /// The table ends with the chain that the highest bucket starts.
    fn count_by_gnu_hash(&mut self, hash: u64) -> Result<(), Defect> {
        let mut word = |offset: u64| self.file.number::<4>(offset, "hash table");
        let (bucket_count, first, bloom_words) = (word(hash)?, word(hash + 4)?, word(hash + 8)?);
        if bucket_count > MAX_SYMBOLS {
            return Err(Defect::corrupt("hash table"));
        }
        let buckets = hash + 16 + bloom_words * u64::from(self.object.abi.bits() / 8);
        let values = buckets + bucket_count * 4;
        let mut last = 0;
        self.each_record(buckets, bucket_count * 4, 4, |file, record| last = last.max(file.decode(record)))?;
        self.count = first;
        if last >= first && last > 0 {
            while last <= MAX_SYMBOLS && self.file.number::<4>(values + (last - first) * 4, "hash table")? & 1 == 0 {
                last += 1;
            }
            self.count = last + 1;
        }
        self.hashes = Some((first, values));
        Ok(())
    }

    fn each_record(
        &mut self,
        start: u64,
        length: u64,
        size: usize,
        mut visit: impl FnMut(&Blocks, &[u8]),
    ) -> Result<(), Defect> {
        for done in (0..length).step_by(CHUNK as usize) {
            let chunk =
                self.file.bytes(start.saturating_add(done), (length - done).min(CHUNK) as usize, "symbol tables")?;
            chunk.chunks_exact(size).for_each(|record| visit(&self.file, record));
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    fn symbol(&mut self, index: u64) -> Result<Sym, Defect> {
        let context = object::context(self.object.abi);
        let size = Sym::size(context.container);
        let bytes = self.file.bytes(self.table + index * size as u64, size, "symbol table")?;
        Sym::parse(&bytes, 0, 1, context)
            .ok()
            .and_then(|mut one| one.pop())
            .ok_or_else(|| Defect::corrupt("symbol table"))
    }

    fn name(&mut self, symbol: &Sym) -> Result<String, Defect> {
        self.file.string(self.strings + symbol.st_name as u64)
    }

    fn version_entry(&mut self, index: u64) -> Result<u16, Defect> {
        match self.object.table(dynamic::DT_VERSYM) {
            Some(table) => Ok(self.file.number::<2>(table + index * 2, "version table")? as u16),
            None => Ok(1),
        }
    }

    /// The symbols that relocations name, each with its hardest use.
    fn relocated(&mut self) -> Result<BTreeMap<u64, Use>, Defect> {
        use dynamic::{
            DT_JMPREL, DT_PLTREL, DT_PLTRELSZ, DT_REL, DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_RELCOUNT, DT_RELSZ,
        };
        let object = self.object;
        let word = usize::from(object.abi.bits() / 8);
        let plt_words = if object.tag(DT_PLTREL) == Some(DT_RELA) { 3 } else { 2 };
        let mut symbols = BTreeMap::new();
        for (table, size, relative, words) in [
            (DT_JMPREL, DT_PLTRELSZ, None, plt_words),
            (DT_RELA, DT_RELASZ, Some(DT_RELACOUNT), 3),
            (DT_REL, DT_RELSZ, Some(DT_RELCOUNT), 2),
        ] {
            let Some((start, mut length)) = object.table(table).zip(object.tag(size)) else { continue };
            // Some linkers count the PLT's entries in the table before it.
            if let Some(plt) = object.table(DT_JMPREL).filter(|plt| table != DT_JMPREL && *plt >= start) {
                length = length.min(plt - start);
            }
            // The relative entries come first, name no symbol, and are most of a large library's.
            let skipped =
                relative.and_then(|tag| object.tag(tag)).unwrap_or(0).saturating_mul((words * word) as u64).min(length);
            if length - skipped > MAX_RELOCATION_BYTES {
                return Err(Defect::corrupt("relocation table"));
            }
            self.each_record(start.saturating_add(skipped), length - skipped, words * word, |file, record| {
                let (info, kind_bits) = (file.decode(&record[word..2 * word]), if word == 8 { 32 } else { 8 });
                let (index, kind) = (info >> kind_bits, (info % (1 << kind_bits)) as u32);
                if (1..MAX_SYMBOLS).contains(&index) {
                    let used = match table {
                        DT_JMPREL => Use::Call,
                        _ if got_relocation(object.abi.machine) == Some(kind) => Use::GotEntry,
                        _ => Use::Pointer,
                    };
                    let hardest = symbols.entry(index).or_insert(used);
                    *hardest = used.max(*hardest);
                }
            })?;
        }
        // Android's packed tables are not decoded. It binds at once, so every undefined symbol counts.
        if object.tag(DT_ANDROID_REL).or(object.tag(DT_ANDROID_RELA)).is_some() {
            symbols.extend((1..self.hashes.map_or(self.count, |(first, _)| first)).map(|index| (index, Use::Pointer)));
        }
        Ok(symbols)
    }

    /// The symbols that another object must define.
    pub fn imports(&mut self) -> Result<Vec<Import>, Defect> {
        let mut imports = Vec::new();
        let mut bytes = 0;
        let needs: HashMap<u16, _> = self.object.versions.needed().map(|need| (need.index, need.name)).collect();
        for (index, used) in self.relocated()? {
            let symbol = self.symbol(index)?;
            if symbol.st_shndx == 0 && symbol.st_bind() == sym::STB_GLOBAL {
                let wanted = self.version_entry(index)? & !VERSYM_HIDDEN;
                let version = needs.get(&wanted);
                let import = Import {
                    name: self.name(&symbol)?,
                    version: version.map(|name| text::from_bytes(name)),
                    deferrable: used == Use::Call,
                    is_indirect: used != Use::Pointer,
                };
                bytes += size_of::<Import>() + import.name.len() + version.map_or(0, |name| name.len());
                if bytes > MAX_IMPORT_BYTES {
                    return Err(Defect::corrupt("symbol table"));
                }
                imports.push(import);
            }
        }
        Ok(imports)
    }

    /// Visits the definitions whose [`name_hash`] is wanted. Only their names are read.
    pub fn exports(&mut self, wanted: &dyn Fn(u32) -> bool, visit: &mut dyn FnMut(Export)) -> Result<(), Defect> {
        let mut candidates = Vec::new();
        match self.hashes {
            Some((first, values)) => {
                let mut index = first;
                self.each_record(values, (self.count - first) * 4, 4, |file, record| {
                    candidates.extend(wanted(file.decode(record) as u32 | 1).then_some(index as u32));
                    index += 1;
                })?;
            }
            None => candidates.extend(1..self.count as u32),
        }
        let versions: HashMap<u16, _> = self.object.versions.defined().map(|known| (known.index, known.name)).collect();
        for index in candidates.into_iter().map(u64::from) {
            let symbol = self.symbol(index)?;
            if symbol.st_shndx == 0 || symbol.st_bind() == sym::STB_LOCAL {
                continue;
            }
            let name = self.name(&symbol)?;
            if wanted(name_hash(&name)) {
                let entry = self.version_entry(index)?;
                let version_index = entry & !VERSYM_HIDDEN;
                let version = versions.get(&version_index).map(|name| text::from_bytes(name));
                visit(Export { name, version, hidden: entry & VERSYM_HIDDEN != 0, version_index });
            }
        }
        Ok(())
    }

    /// Those of `names` that this object defines.
    pub fn defined_among(&mut self, names: &[&str]) -> Result<Vec<String>, Defect> {
        let hashes: HashSet<u32> = names.iter().map(|name| name_hash(name)).collect();
        let mut defined = Vec::new();
        self.exports(&|hash| hashes.contains(&hash), &mut |export| {
            defined.extend(names.contains(&export.name.as_str()).then_some(export.name));
        })?;
        Ok(text::unique(defined))
    }
}
