//! The partitions of an MBR or GPT disk, checked against the disk and against each other.

use anyhow::{Context, Result, bail, ensure};

use super::medium::{Medium, number};

const SECTOR: u64 = 512;
/// UFS storage has these.
const LARGE_SECTOR: u64 = 4096;
const GPT_MARK: &[u8] = b"EFI PART";
const MAX_PARTITIONS: u64 = 1024;
/// Where a GPT header has its number of entries.
const ENTRY_COUNT: usize = 80;
const PROTECTIVE: u8 = 0xee;

pub struct Partition {
    /// Nothing for an image that is one file system.
    pub number: Option<u32>,
    /// From a GPT.
    pub name: String,
    /// As `PARTUUID=` takes it.
    pub uuid: String,
    pub medium: Medium,
    /// The image ends before it does. Its file system may still be whole.
    pub is_cut: bool,
}

impl Partition {
    pub fn whole(medium: Medium) -> Self {
        Self {
            number: None,
            name: String::new(),
            uuid: String::new(),
            medium,
            is_cut: false,
        }
    }
}

/// The first three of its five parts are little-endian.
fn guid(bytes: &[u8; 16]) -> String {
    let [a, b, c] = [(0, 4), (4, 2), (6, 2)].map(|(at, width)| number(bytes, at, width));
    let rest = String::from_iter(bytes[8..].iter().map(|byte| format!("{byte:02x}")));
    format!("{a:08x}-{b:04x}-{c:04x}-{}-{}", &rest[..4], &rest[4..])
}

struct Listed {
    number: u32,
    name: String,
    uuid: String,
    first: u64,
    sectors: u64,
}

fn gpt_entry(number: u32, entry: &gptman::GPTPartitionEntry) -> Result<Listed> {
    let sectors = entry
        .ending_lba
        .saturating_add(1)
        .checked_sub(entry.starting_lba);
    let sectors = sectors.with_context(|| format!("partition {number} ends before it starts"))?;
    Ok(Listed {
        number,
        name: entry.partition_name.to_string(),
        uuid: guid(&entry.unique_partition_guid),
        first: entry.starting_lba,
        sectors,
    })
}

fn of_gpt(disk: &mut Medium, sector: u64) -> Result<Vec<Listed>> {
    // The reader makes room for as many entries as either header claims.
    for offset in [sector, (disk.length / sector).saturating_sub(1) * sector] {
        let header = disk.slice(offset, SECTOR as usize)?;
        let is_sane =
            !header.starts_with(GPT_MARK) || number(&header, ENTRY_COUNT, 4) <= MAX_PARTITIONS;
        ensure!(is_sane, "it claims more than {MAX_PARTITIONS} partitions");
    }
    let table = gptman::GPT::read_from(disk, sector)?;

    table
        .iter()
        .filter(|(_, entry)| entry.is_used())
        .map(|(number, entry)| gpt_entry(number, entry))
        .collect()
}

fn mbr_entry(signature: u32, number: usize, entry: &mbrman::MBRPartitionEntry) -> Listed {
    Listed {
        number: number as u32,
        name: String::new(),
        uuid: format!("{signature:08x}-{number:02x}"),
        first: entry.starting_lba.into(),
        sectors: entry.sectors.into(),
    }
}

fn of_mbr(disk: &mut Medium) -> Result<Vec<Listed>> {
    let table = mbrman::MBR::read_from(disk, SECTOR as u32)?;
    let signature = u32::from_le_bytes(table.header.disk_signature);
    Ok(table
        .iter()
        .filter(|(_, entry)| entry.is_used() && !entry.is_extended())
        .map(|(number, entry)| mbr_entry(signature, number, entry))
        .collect())
}

fn placed_partition(disk: &Medium, sector: u64, listed: Listed) -> Option<Partition> {
    let start = listed.first.saturating_mul(sector).min(disk.length);
    let length = listed.sectors.saturating_mul(sector);
    let medium = disk.part(start, length.min(disk.length - start))?;
    Some(Partition {
        number: Some(listed.number),
        name: listed.name,
        uuid: listed.uuid,
        is_cut: medium.length < length,
        medium,
    })
}

pub fn partitions(mut disk: Medium) -> Result<Vec<Partition>> {
    let start = disk.slice(0, 2 * LARGE_SECTOR as usize)?;
    let has_header =
        |sector: &u64| start.get(*sector as usize..*sector as usize + 8) == Some(GPT_MARK);
    let header = [SECTOR, LARGE_SECTOR].into_iter().find(has_header);
    // A GPT that was left on the card counts only if the MBR points to it.
    let types: Vec<u8> = (0..4)
        .map(|index| number(&start, 450 + 16 * index, 1) as u8)
        .collect();
    let is_gpt = types.contains(&PROTECTIVE) || types == [0; 4] && header.is_some();
    let sector = header.filter(|_| is_gpt).unwrap_or(SECTOR);
    let mut listed = if is_gpt {
        of_gpt(&mut disk, sector)
    } else {
        of_mbr(&mut disk)
    }
    .context("its partition table is corrupt")?;
    ensure!(
        listed.len() as u64 <= MAX_PARTITIONS,
        "its partition table has more than {MAX_PARTITIONS} partitions"
    );
    listed.sort_by_key(|entry| entry.first);
    if let Some([a, b]) = listed
        .windows(2)
        .find(|pair| pair[0].first.saturating_add(pair[0].sectors) > pair[1].first)
    {
        bail!(
            "its partition table is wrong: the partitions {} and {} overlap",
            a.number,
            b.number
        );
    }
    listed.sort_by_key(|entry| entry.number);

    let placed = |entry| placed_partition(&disk, sector, entry);
    Ok(listed.into_iter().filter_map(placed).collect())
}
