//! The symbol versions that a file needs and defines.
//!
//! These records are walked by hand, as the linker walks them. goblin finds them only through
//! section headers, goes by their counts, and stops without a word at a damaged one.

use goblin::elf::symver::{VER_FLG_BASE, VER_FLG_WEAK, VERSYM_VERSION};

use super::reader::Names;
use super::{Defect, span};

const MAX_RECORDS: usize = 4096;

pub struct Version {
    pub name: String,
    hash: u64,
    /// Its number in the file's table of symbols' versions.
    pub index: u16,
    pub weak: bool,
}

#[derive(Default)]
pub struct Versions {
    /// Each library's name, with the versions that are needed of it.
    pub needed: Vec<(String, Vec<Version>)>,
    /// Sorted by hash and name, and without the base entry, which only repeats the soname.
    pub defined: Vec<Version>,
}

/// A chain of records, each with its offset. The last four bytes of one hold the distance to the
/// next.
fn records(
    names: &mut Names,
    first: Option<u64>,
    size: usize,
) -> Result<Vec<(u64, Vec<u8>)>, Defect> {
    let mut records = Vec::new();
    let Some(mut offset) = first else {
        return Ok(records);
    };
    while records.len() < MAX_RECORDS {
        let record = names
            .file
            .bytes(span(offset, size as u64), "version table")?;
        let distance = names.file.decode(&record[size - 4..]);
        records.push((offset, record));
        if distance == 0 {
            return Ok(records);
        }
        offset += distance;
    }
    Err(Defect::corrupt("version table"))
}

impl Version {
    fn read(
        names: &mut Names,
        name: u64,
        [hash, flags, index]: [&[u8]; 3],
    ) -> Result<Self, Defect> {
        Ok(Self {
            name: names.at(name)?,
            hash: names.file.decode(hash),
            index: names.file.decode(index) as u16 & VERSYM_VERSION,
            weak: names.file.decode(flags) as u16 & VER_FLG_WEAK != 0,
        })
    }

    fn key(&self) -> (u64, &str) {
        (self.hash, &self.name)
    }
}

impl Versions {
    /// Layouts: Elf_Verneed, Elf_Vernaux, Elf_Verdef and Elf_Verdaux in elf.h, alike for both
    /// classes.
    pub(super) fn read(
        names: &mut Names,
        needs: Option<u64>,
        definitions: Option<u64>,
    ) -> Result<Self, Defect> {
        let mut versions = Self::default();
        for (offset, need) in records(names, needs, 16)? {
            let provider = names.at(names.file.decode(&need[4..8]))?;
            let mut wanted = Vec::new();
            for (_, record) in records(names, Some(offset + names.file.decode(&need[8..12])), 16)? {
                let name = names.file.decode(&record[8..12]);
                wanted.push(Version::read(
                    names,
                    name,
                    [&record[..4], &record[4..6], &record[6..8]],
                )?);
            }
            versions.needed.push((provider, wanted));
        }
        for (offset, record) in records(names, definitions, 20)? {
            if names.file.decode(&record[2..4]) as u16 & VER_FLG_BASE == 0 {
                let name = names.file.number(
                    offset + names.file.decode(&record[12..16]),
                    4,
                    "version table",
                )?;
                versions.defined.push(Version::read(
                    names,
                    name,
                    [&record[8..12], &record[2..4], &record[4..6]],
                )?);
            }
        }
        versions
            .defined
            .sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        Ok(versions)
    }

    pub fn all_needed(&self) -> impl Iterator<Item = &Version> {
        self.needed.iter().flat_map(|(_, versions)| versions)
    }

    /// The linker compares the hashes too, so a need whose name was edited in place is never met.
    pub fn meets(&self, need: &Version) -> bool {
        self.defined
            .binary_search_by(|defined| defined.key().cmp(&need.key()))
            .is_ok()
    }
}
