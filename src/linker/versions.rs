//! The symbol versions that a file needs and defines.

use super::Defect;
use super::blocks::Names;

const MAX_RECORDS: usize = 4096;
const VER_FLG_BASE: u16 = 1;
const VER_FLG_WEAK: u16 = 2;
const INDEX_BITS: u16 = 0x7fff;

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
struct Entry {
    name: Span,
    hash: u32,
    index: u16,
    weak: bool,
}

pub struct Version<'v> {
    pub name: &'v [u8],
    hash: u32,
    /// Its number in the file's table of symbols' versions.
    pub index: u16,
    pub weak: bool,
}

/// A closure has many hundreds of these names, so a file's are kept in one buffer.
#[derive(Default)]
pub struct Versions {
    text: Vec<u8>,
    /// Each library's name, with the end of its part of `needed`.
    providers: Vec<(Span, usize)>,
    needed: Vec<Entry>,
    /// Sorted by hash and name, and without the base entry, which only repeats the soname.
    defined: Vec<Entry>,
}

/// Visits records that each hold the distance to the next in their last four bytes.
fn each_record<const SIZE: usize>(
    names: &mut Names,
    mut next: Option<u64>,
    mut visit: impl FnMut(&mut Names, u64, &[u8]) -> Result<(), Defect>,
) -> Result<(), Defect> {
    for _ in 0..=MAX_RECORDS {
        let Some(offset) = next else { return Ok(()) };
        let record: [u8; SIZE] = names.file.record(offset, "version table")?;
        visit(names, offset, &record)?;
        next = Some(names.file.decode(&record[SIZE - 4..])).filter(|step| *step != 0).map(|step| offset + step);
    }
    Err(Defect::corrupt("version table"))
}

impl Versions {
    /// Layouts: Elf_Verneed, Elf_Vernaux, Elf_Verdef and Elf_Verdaux in elf.h, alike for both classes.
    pub(super) fn read(names: &mut Names, needs: Option<u64>, definitions: Option<u64>) -> Result<Self, Defect> {
        // Room for a usual library, so that neither grows.
        let mut versions = Self { text: Vec::with_capacity(256), needed: Vec::with_capacity(16), ..Self::default() };
        each_record::<16>(names, needs, |names, offset, need| {
            let provider = versions.add_name(names, &need[4..8])?;
            each_record::<16>(names, Some(offset + names.file.decode(&need[8..12])), |names, _, version| {
                let [flags, index] = [&version[4..6], &version[6..8]].map(|field| names.file.decode(field) as u16);
                let name = versions.add_name(names, &version[8..12])?;
                let hash = names.file.decode(&version[..4]) as u32;
                versions.needed.push(Entry { name, hash, index: index & INDEX_BITS, weak: flags & VER_FLG_WEAK != 0 });
                Ok(())
            })?;
            versions.providers.push((provider, versions.needed.len()));
            Ok(())
        })?;
        each_record::<20>(names, definitions, |names, offset, definition| {
            let [flags, index] = [&definition[2..4], &definition[4..6]].map(|field| names.file.decode(field) as u16);
            if flags & VER_FLG_BASE == 0 {
                let first: [u8; 4] =
                    names.file.record(offset + names.file.decode(&definition[12..16]), "version table")?;
                let name = versions.add_name(names, &first)?;
                let hash = names.file.decode(&definition[8..12]) as u32;
                versions.defined.push(Entry { name, hash, index, weak: flags & VER_FLG_WEAK != 0 });
            }
            Ok(())
        })?;
        let mut defined = std::mem::take(&mut versions.defined);
        defined.sort_unstable_by(|a, b| {
            a.hash.cmp(&b.hash).then_with(|| versions.name(a.name).cmp(versions.name(b.name)))
        });
        Ok(Self { defined, ..versions })
    }

    fn add_name(&mut self, names: &mut Names, field: &[u8]) -> Result<Span, Defect> {
        // The budget of `names` keeps the text far below 4 GiB.
        let start = self.text.len() as u32;
        names.append(names.file.decode(field), &mut self.text)?;
        Ok(Span { start, end: self.text.len() as u32 })
    }

    fn name(&self, span: Span) -> &[u8] {
        &self.text[span.start as usize..span.end as usize]
    }

    fn listed<'v>(&'v self, entries: &'v [Entry]) -> impl Iterator<Item = Version<'v>> {
        entries.iter().map(|entry| Version {
            name: self.name(entry.name),
            hash: entry.hash,
            index: entry.index,
            weak: entry.weak,
        })
    }

    pub fn needed(&self) -> impl Iterator<Item = Version<'_>> {
        self.listed(&self.needed)
    }

    /// Each library's name, with the versions that are needed of it.
    pub fn needed_by_provider(&self) -> impl Iterator<Item = (&[u8], impl Iterator<Item = Version<'_>>)> {
        let starts = std::iter::once(0).chain(self.providers.iter().map(|(_, end)| *end));
        let parts = self.providers.iter().zip(starts);
        parts.map(|(&(provider, end), start)| (self.name(provider), self.listed(&self.needed[start..end])))
    }

    pub fn defined(&self) -> impl Iterator<Item = Version<'_>> {
        self.listed(&self.defined)
    }

    /// The linker compares the hashes too, so a need whose name was edited in place is never met.
    pub fn meets(&self, need: &Version) -> bool {
        let order = |entry: &Entry| entry.hash.cmp(&need.hash).then_with(|| self.name(entry.name).cmp(need.name));
        self.defined.binary_search_by(order).is_ok()
    }
}
