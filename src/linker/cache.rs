//! `/etc/ld.so.cache` in its three formats (glibc sysdeps/generic/dl-cache.h, elf/dl-cache.c). A
//! stale cache is a common fault, so the file itself is read.

use std::cmp::Ordering;

use crate::text;

const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const NEW_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const EXTENSION_MAGIC: u32 = 0xEAA4_2174;
const HWCAPS_SECTION: u32 = 1;
const NAMED_HWCAP: u32 = 1 << 30;
const MAX_STRING: usize = 4096;

pub const MAX_CACHE_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Capability {
    None,
    /// In `glibc-hwcaps/<name>`.
    Named(String),
    /// In directories such as `tls` or `neon`, each of which has a bit.
    Legacy(u64),
}

#[derive(Debug)]
pub struct CacheEntry {
    pub flags: u32,
    pub path: String,
    pub capability: Capability,
}

pub struct Cache {
    bytes: Vec<u8>,
    big_endian: bool,
    entries: usize,
    count: usize,
    entry_size: usize,
    strings: usize,
}

/// The new header is aligned as the target aligns 64-bit integers, which i386 does to 4.
fn has_new_format_at(cache: &Cache, at: usize) -> bool {
    cache
        .bytes
        .get(at..)
        .is_some_and(|rest| rest.starts_with(NEW_MAGIC))
}

impl Cache {
    /// Gives nothing for a file that the linker would ignore.
    pub fn parse(bytes: Vec<u8>, big_endian: bool) -> Option<Self> {
        let mut cache = Self {
            bytes,
            big_endian,
            entries: 16,
            count: 0,
            entry_size: 12,
            strings: 0,
        };
        let mut new_header = 0;
        if cache.bytes.starts_with(OLD_MAGIC) {
            cache.count = cache.number(12)? as usize;
            cache.strings = cache.end_of_entries()?;

            match [cache.strings.next_multiple_of(8), cache.strings]
                .into_iter()
                .find(|at| has_new_format_at(&cache, *at))
            {
                Some(at) => new_header = at,
                None => return Some(cache),
            }
        } else if !cache.bytes.starts_with(NEW_MAGIC) {
            return None;
        }
        let order = *cache.bytes.get(new_header + 28)? & 3;
        let own_order = if big_endian { 3 } else { 2 };
        if order != 0 && order != own_order {
            return None;
        }
        cache.count = cache.number(new_header + 20)? as usize;
        cache.entries = new_header + 48;
        cache.entry_size = 24;
        cache.strings = new_header;
        cache.end_of_entries()?;
        Some(cache)
    }

    pub(super) fn is_old_format(&self) -> bool {
        self.entry_size == 12
    }

    fn end_of_entries(&self) -> Option<usize> {
        self.count
            .checked_mul(self.entry_size)?
            .checked_add(self.entries)
            .filter(|end| *end <= self.bytes.len())
    }

    fn number(&self, offset: usize) -> Option<u32> {
        let raw = *self.bytes.get(offset..)?.first_chunk()?;
        Some(if self.big_endian {
            u32::from_be_bytes(raw)
        } else {
            u32::from_le_bytes(raw)
        })
    }

    /// The string whose offset is stored at `field`.
    fn string(&self, field: usize) -> Option<&[u8]> {
        let rest = self
            .bytes
            .get(self.strings.checked_add(self.number(field)? as usize)?..)?;
        Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(MAX_STRING)])?])
    }

    fn key(&self, index: usize) -> &[u8] {
        self.string(self.entries + index * self.entry_size + 4)
            .unwrap_or(&[])
    }

    fn entry(&self, index: usize) -> Option<CacheEntry> {
        let at = self.entries + index * self.entry_size;
        let (low, high) = match (self.entry_size, self.big_endian) {
            (12, _) => (0, 0),
            (_, false) => (self.number(at + 16)?, self.number(at + 20)?),
            (_, true) => (self.number(at + 20)?, self.number(at + 16)?),
        };
        let capability = match (low, high) {
            (0, 0) => Capability::None,
            _ => {
                if high & NAMED_HWCAP != 0 {
                    Capability::Named(self.hwcaps_name(low)?)
                } else {
                    Capability::Legacy(u64::from(high) << 32 | u64::from(low))
                }
            }
        };
        Some(CacheEntry {
            flags: self.number(at)?,
            path: text::from_bytes(self.string(at + 8)?),
            capability,
        })
    }

    fn hwcaps_name(&self, index: u32) -> Option<String> {
        let extension = self.number(32)? as usize;
        // The linker ignores these entries in a file of the combined format.
        if self.strings != 0 || self.number(extension)? != EXTENSION_MAGIC {
            return None;
        }
        let mut sections = (0..self.number(extension + 4)?.min(16) as usize)
            .map(|section| extension + 8 + section * 16);
        let section = sections.find(|section| self.number(*section) == Some(HWCAPS_SECTION))?;
        if index >= self.number(section + 12)? / 4 {
            return None;
        }
        self.string((self.number(section + 8)? as usize).checked_add(index as usize * 4)?)
            .map(text::from_bytes)
    }

    /// The entries for a name, in the file's order. Keys are sorted, descending.
    pub fn lookup(&self, name: &str) -> Vec<CacheEntry> {
        const MAX_ENTRIES: usize = 1024;
        let name = text::to_bytes(name);
        let mut low = 0;
        let mut high = self.count;
        while low < high {
            let middle = low.midpoint(high);
            if compare(self.key(middle), &name).is_gt() {
                low = middle + 1
            } else {
                high = middle
            }
        }
        let same = (low..self.count).take_while(|index| compare(self.key(*index), &name).is_eq());
        same.take(MAX_ENTRIES)
            .filter_map(|index| self.entry(index))
            .collect()
    }

    /// Every path in the cache.
    pub fn paths(&self) -> impl Iterator<Item = String> {
        (0..self.count)
            .filter_map(|index| self.entry(index))
            .map(|entry| entry.path)
    }
}

/// glibc's `_dl_cache_libcmp`: runs of digits compare as numbers, and sort after other bytes.
pub fn compare(mut left: &[u8], mut right: &[u8]) -> Ordering {
    fn take_number(bytes: &mut &[u8]) -> u64 {
        let (digits, rest) = bytes.split_at(
            bytes
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count(),
        );
        *bytes = rest;
        digits.iter().fold(0, |value: u64, digit| {
            value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'))
        })
    }
    while let Some(a) = left.first()
        && let Some(b) = right.first()
    {
        let order = if a.is_ascii_digit() && b.is_ascii_digit() {
            take_number(&mut left).cmp(&take_number(&mut right))
        } else {
            left = &left[1..];
            right = &right[1..];
            (a.is_ascii_digit(), a).cmp(&(b.is_ascii_digit(), b))
        };
        if order.is_ne() {
            return order;
        }
    }
    left.len().cmp(&right.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two copies of `libz.so.1` for s390x, the first in a `tls` directory.
    fn big_endian_cache() -> Vec<u8> {
        let strings = b"/lib/tls/libz.so.1\0/lib/libz.so.1\0";
        let header = [2, strings.len() as u32, 3 << 24, 0, 0, 0, 0];
        let entries = [[0x403, 105, 96, 0, 1 << 31, 0], [0x403, 105, 115, 0, 0, 0]].concat();
        let numbers = header.into_iter().chain(entries).flat_map(u32::to_be_bytes);
        NEW_MAGIC
            .iter()
            .copied()
            .chain(numbers)
            .chain(*strings)
            .collect()
    }

    #[test]
    fn a_big_endian_cache_serves_only_a_big_endian_linker() {
        let found = Cache::parse(big_endian_cache(), true)
            .unwrap()
            .lookup("libz.so.1");
        let found: Vec<_> = found
            .iter()
            .map(|entry| (entry.flags, entry.path.as_str(), &entry.capability))
            .collect();
        assert_eq!(
            found,
            [
                (0x403, "/lib/tls/libz.so.1", &Capability::Legacy(1 << 63)),
                (0x403, "/lib/libz.so.1", &Capability::None)
            ]
        );
        assert!(Cache::parse(big_endian_cache(), false).is_none());
    }

    #[test]
    fn a_cache_that_is_cut_short_loses_entries_and_invents_none() {
        let whole = big_endian_cache();
        for length in 0..whole.len() {
            let found = Cache::parse(whole[..length].to_vec(), true)
                .map_or(Vec::new(), |cache| cache.lookup("libz.so.1"));
            assert!(
                found.iter().all(|entry| entry.path == "/lib/tls/libz.so.1"),
                "{length}: {found:?}"
            );
        }
    }
}
