//! An object's dynamic symbols, read only as far as a question needs. A compiler's table alone is
//! megabytes.

use std::collections::BTreeMap;
use std::ops::Range;

use goblin::elf::sym::{self, Sym, Symtab};
use goblin::elf::symver::VERSYM_HIDDEN;
use goblin::elf::{Reloc, RelocSection, dynamic, header, reloc};
use hashbrown::{HashMap, HashSet};

use super::{Defect, Object, Reader, span};
use crate::text;

/// The largest libraries in use have a few hundred thousand.
const MAX_SYMBOLS: u64 = 4 << 20;
const MAX_RELOCATION_BYTES: u64 = 256 << 20;
const MAX_IMPORT_BYTES: usize = 32 << 20;
/// A whole number of relocation entries of every size.
const CHUNK: u64 = 48 << 10;
const DT_ANDROID_REL: u64 = 0x6000_000f;
const DT_ANDROID_RELA: u64 = 0x6000_0011;

pub struct Import {
    pub name: String,
    pub version: Option<String>,
    /// Reached only through the PLT, so that lazy binding puts off the failure to the first call.
    pub deferrable: bool,
    /// Reached only through the PLT or the GOT. musl's lazy binding puts off both.
    pub is_indirect: bool,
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
    pub address: u64,
    /// Where `address` itself is stored, as the file counts addresses.
    pub stored_at: u64,
    pub size: u64,
    pub is_function: bool,
}

pub struct Symbols<'o> {
    object: &'o Object,
    file: Reader,
    table: u64,
    strings: u64,
    count: u64,
    /// With a GNU hash table: the first hashed symbol, and where the hash values start.
    hashes: Option<(u64, u64)>,
}

/// The GNU hash of a name. Its lowest bit is set, since the table uses that bit as an end mark.
pub fn name_hash(name: &str) -> u32 {
    1 | text::to_bytes(name).iter().fold(5381, |hash: u32, byte| {
        hash.wrapping_mul(33).wrapping_add(u32::from(*byte))
    })
}

/// A long table in pieces that each hold whole entries.
fn chunks(table: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    table
        .clone()
        .step_by(CHUNK as usize)
        .map(move |start| start..start.saturating_add(CHUNK).min(table.end))
}

impl<'o> Symbols<'o> {
    pub fn new(mut file: Reader, object: &'o Object) -> Result<Self, Defect> {
        file.big_endian = object.layout.abi.big_endian;
        let table = object.layout.table(dynamic::DT_SYMTAB);
        let strings = object.layout.table(dynamic::DT_STRTAB);
        let mut symbols = Self {
            object,
            file,
            table: table.unwrap_or(0),
            strings: strings.unwrap_or(0),
            count: 0,
            hashes: None,
        };
        if let Some(hash) = table.and(object.layout.table(dynamic::DT_GNU_HASH)) {
            symbols.count_by_gnu_hash(hash)?;
        } else if let Some(hash) = table.and(object.layout.table(dynamic::DT_HASH)) {
            symbols.count = symbols.file.number(hash + 4, 4, "hash table")?;
        }
        if symbols.count > MAX_SYMBOLS {
            Err(symbols.too_many())
        } else {
            Ok(symbols)
        }
    }

    /// A count that the file has no room for is damage. Any other is only past cldoctor's limit.
    fn too_many(&mut self) -> Defect {
        const SMALLEST_SYMBOL_BYTES: u64 = 16;
        match self.file.number(
            self.count.saturating_mul(SMALLEST_SYMBOL_BYTES),
            4,
            "hash table",
        ) {
            Ok(_) => crate::tree::Miss::Unchecked {
                reason: format!("it has more than {MAX_SYMBOLS} symbols"),
            }
            .into(),
            Err(_) => Defect::corrupt("hash table"),
        }
    }

    /// The table ends with the chain of the last bucket that is not empty.
    fn count_by_gnu_hash(&mut self, hash: u64) -> Result<(), Defect> {
        let mut word = |offset: u64| self.file.number(offset, 4, "hash table");
        let bucket_count = word(hash)?;
        let first = word(hash + 4)?;
        let bloom_words = word(hash + 8)?;
        if bucket_count > MAX_SYMBOLS {
            self.count = bucket_count;
            return Ok(());
        }
        let buckets = hash + 16 + bloom_words * u64::from(self.object.layout.abi.bits() / 8);
        let values = buckets + bucket_count * 4;
        let mut last = 0;
        for bucket in (0..bucket_count).rev() {
            last = self.file.number(buckets + bucket * 4, 4, "symbol tables")?;
            if last != 0 {
                break;
            }
        }
        self.count = first;
        if last >= first && last > 0 {
            while last <= MAX_SYMBOLS
                && self
                    .file
                    .number(values + (last - first) * 4, 4, "hash table")?
                    & 1
                    == 0
            {
                last += 1;
            }
            self.count = last + 1;
        }
        self.hashes = Some((first, values));
        Ok(())
    }

    /// Visits the 32-bit words of a part of the hash table.
    fn each_word(&mut self, words: Range<u64>, mut visit: impl FnMut(u64)) -> Result<(), Defect> {
        for chunk in chunks(words) {
            let bytes = self.file.bytes(chunk, "symbol tables")?;
            for word in bytes.chunks_exact(4) {
                visit(self.file.decode(word));
            }
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    fn symbol(&mut self, index: u64) -> Result<Sym, Defect> {
        let context = self.object.layout.context();
        let size = Sym::size(context.container);
        let bytes = &mut [0; sym::sym64::SIZEOF_SYM][..size];
        self.file
            .fill(self.table + index * size as u64, bytes, "symbol table")?;
        let table = Symtab::parse(bytes, 0, 1, context);
        let symbol = table.ok().and_then(|one| one.get(0));
        symbol.ok_or_else(|| Defect::corrupt("symbol table"))
    }

    fn value_address(&self, index: u64) -> u64 {
        let layout = &self.object.layout;
        let size = Sym::size(layout.context().container) as u64;
        // In both forms of a symbol, the value is the second word.
        let inside = index * size + u64::from(layout.abi.bits() / 8);
        inside.wrapping_add(layout.tag(dynamic::DT_SYMTAB).unwrap_or(0))
    }

    fn name(&mut self, symbol: &Sym) -> Result<String, Defect> {
        self.file.string(self.strings + symbol.st_name as u64)
    }

    fn version_entry(&mut self, index: u64) -> Result<u16, Defect> {
        match self.object.layout.table(dynamic::DT_VERSYM) {
            Some(table) => Ok(self.file.number(table + index * 2, 2, "version table")? as u16),
            None => Ok(1),
        }
    }

    /// Visits each relocation that names a symbol, with how it uses the symbol.
    fn each_relocation(&mut self, visit: &mut dyn FnMut(Reloc, Use)) -> Result<(), Defect> {
        let layout = &self.object.layout;
        for table in layout.relocations() {
            if table.range.end - table.range.start > MAX_RELOCATION_BYTES {
                return Err(Defect::corrupt("relocation table"));
            }
            for chunk in chunks(table.range) {
                let bytes = self.file.bytes(chunk, "symbol tables")?;
                let entries = RelocSection::parse(
                    &bytes,
                    0,
                    bytes.len(),
                    table.has_addends,
                    layout.context(),
                );
                let entries = entries.map_err(|_| Defect::corrupt("relocation table"))?;
                for entry in entries
                    .iter()
                    .filter(|entry| (1..MAX_SYMBOLS).contains(&(entry.r_sym as u64)))
                {
                    let is_in_got = got_relocation(layout.abi.machine) == Some(entry.r_type);
                    let used = match (table.is_plt, is_in_got) {
                        (true, _) => Use::Call,
                        (false, true) => Use::GotEntry,
                        (false, false) => Use::Pointer,
                    };
                    visit(entry, used);
                }
            }
        }
        Ok(())
    }

    /// The addresses of the GOT entries through which it calls a function of another object.
    pub fn slots_of(&mut self, function: &str) -> Result<Vec<u64>, Defect> {
        let mut entries = Vec::new();
        self.each_relocation(&mut |entry, used| {
            if used != Use::Pointer {
                entries.push(entry);
            }
        })?;
        let mut slots = Vec::new();
        for entry in entries {
            let symbol = self.symbol(entry.r_sym as u64)?;
            if symbol.st_shndx == 0 && self.name(&symbol)? == function {
                slots.push(entry.r_offset);
            }
        }
        Ok(slots)
    }

    /// The symbols that relocations name, each with its hardest use.
    fn relocated(&mut self) -> Result<BTreeMap<u64, Use>, Defect> {
        let layout = &self.object.layout;
        let mut symbols = BTreeMap::new();
        self.each_relocation(&mut |entry, used| {
            let hardest = symbols.entry(entry.r_sym as u64).or_insert(used);
            *hardest = used.max(*hardest);
        })?;
        // Android's packed tables are not decoded. It binds at once, so every undefined symbol
        // counts.
        if layout
            .tag(DT_ANDROID_REL)
            .or(layout.tag(DT_ANDROID_RELA))
            .is_some()
        {
            symbols.extend(
                (1..self.hashes.map_or(self.count, |(first, _)| first))
                    .map(|index| (index, Use::Pointer)),
            );
        }
        Ok(symbols)
    }

    /// The symbols that another object must define.
    pub fn imports(&mut self) -> Result<Vec<Import>, Defect> {
        let relocated = self.relocated()?;
        self.undefined_among(&mut relocated.into_iter())
    }

    /// All of `imports`, and perhaps some that nothing uses. How each is used is not known. A
    /// library's undefined symbols stand before its hashed ones, so this spares reading its
    /// relocations.
    pub fn possible_imports(&mut self) -> Result<Vec<Import>, Defect> {
        match self.hashes {
            Some((first, _)) if first < self.count && !self.object.layout.is_program() => {
                self.undefined_among(&mut (1..first).map(|index| (index, Use::Pointer)))
            }
            _ => self.imports(),
        }
    }

    fn undefined_among(
        &mut self,
        symbols: &mut dyn Iterator<Item = (u64, Use)>,
    ) -> Result<Vec<Import>, Defect> {
        let mut imports = Vec::new();
        let mut bytes = 0;
        let needs: HashMap<u16, _> = self
            .object
            .versions
            .all_needed()
            .map(|need| (need.index, &need.name))
            .collect();
        for (index, used) in symbols {
            let symbol = self.symbol(index)?;
            if symbol.st_shndx == 0 && symbol.st_bind() == sym::STB_GLOBAL {
                let wanted = self.version_entry(index)? & !VERSYM_HIDDEN;
                let version = needs.get(&wanted);
                let import = Import {
                    name: self.name(&symbol)?,
                    version: version.map(|name| name.to_string()),
                    deferrable: used == Use::Call,
                    is_indirect: used != Use::Pointer,
                };
                bytes +=
                    size_of::<Import>() + import.name.len() + version.map_or(0, |name| name.len());
                if bytes > MAX_IMPORT_BYTES {
                    return Err(Defect::corrupt("symbol table"));
                }
                imports.push(import);
            }
        }
        Ok(imports)
    }

    /// Visits the definitions whose [`name_hash`] is wanted. Only their names are read.
    pub fn exports(
        &mut self,
        wanted: &dyn Fn(u32) -> bool,
        visit: &mut dyn FnMut(Export),
    ) -> Result<(), Defect> {
        let mut candidates = Vec::new();
        match self.hashes {
            Some((first, values)) => {
                let mut index = first;
                self.each_word(span(values, (self.count - first) * 4), |hash| {
                    if wanted(hash as u32 | 1) {
                        candidates.push(index as u32);
                    }
                    index += 1;
                })?;
            }
            None => candidates.extend(1..self.count as u32),
        }
        let versions: HashMap<u16, _> = self
            .object
            .versions
            .defined
            .iter()
            .map(|known| (known.index, &known.name))
            .collect();
        for index in candidates.into_iter().map(u64::from) {
            let symbol = self.symbol(index)?;
            if symbol.st_shndx == 0 || symbol.st_bind() == sym::STB_LOCAL {
                continue;
            }
            let name = self.name(&symbol)?;
            if wanted(name_hash(&name)) {
                let entry = self.version_entry(index)?;
                let version_index = entry & !VERSYM_HIDDEN;
                let version = versions.get(&version_index).map(|name| name.to_string());
                visit(Export {
                    name,
                    version,
                    hidden: entry & VERSYM_HIDDEN != 0,
                    version_index,
                    address: symbol.st_value,
                    stored_at: self.value_address(index),
                    size: symbol.st_size,
                    is_function: symbol.is_function(),
                });
            }
        }
        Ok(())
    }

    /// The definitions of `names`. One name may have several, in different versions.
    pub fn exports_among(&mut self, names: &[&str]) -> Result<Vec<Export>, Defect> {
        let hashes: HashSet<u32> = names.iter().map(|name| name_hash(name)).collect();
        let mut exports = Vec::new();
        self.exports(&|hash| hashes.contains(&hash), &mut |export| {
            if names.contains(&export.name.as_str()) {
                exports.push(export);
            }
        })?;
        Ok(exports)
    }

    /// Those of `names` that this object defines.
    pub fn defined_among(&mut self, names: &[&str]) -> Result<Vec<String>, Defect> {
        let exports = self.exports_among(names)?;
        Ok(text::unique(exports.into_iter().map(|export| export.name)))
    }
}
