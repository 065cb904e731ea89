//! The partitions of an MBR or GPT disk, checked against the disk and against each other.

use anyhow::{Context, Result, bail, ensure};

use super::medium::{Medium, number};

const SECTOR: u64 = 512;
const MAX_PARTITIONS: u64 = 1024;
/// Where a GPT header has its number of entries.
const ENTRY_COUNT: usize = 80;
const PROTECTIVE: u8 = 0xee;

pub struct Partition {
    /// Nothing for an image that is one file system.
    pub number: Option<u32>,
    /// From a GPT.
    pub name: String,
    pub medium: Medium,
}

struct Listed {
    number: u32,
    name: String,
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
        first: entry.starting_lba,
        sectors,
    })
}

fn of_gpt(disk: &mut Medium) -> Result<Vec<Listed>> {
    // The reader makes room for as many entries as either header claims.
    for offset in [SECTOR, (disk.length / SECTOR).saturating_sub(1) * SECTOR] {
        let header = disk.slice(offset, SECTOR as usize)?;
        let is_sane =
            !header.starts_with(b"EFI PART") || number(&header, ENTRY_COUNT, 4) <= MAX_PARTITIONS;
        ensure!(is_sane, "it claims more than {MAX_PARTITIONS} partitions");
    }
    let table = gptman::GPT::read_from(disk, SECTOR)?;

    table
        .iter()
        .filter(|(_, entry)| entry.is_used())
        .map(|(number, entry)| gpt_entry(number, entry))
        .collect()
}

fn mbr_entry(number: usize, entry: &mbrman::MBRPartitionEntry) -> Listed {
    Listed {
        number: number as u32,
        name: String::new(),
        first: entry.starting_lba.into(),
        sectors: entry.sectors.into(),
    }
}

fn of_mbr(disk: &mut Medium) -> Result<Vec<Listed>> {
    let table = mbrman::MBR::read_from(disk, SECTOR as u32)?;

    Ok(table
        .iter()
        .filter(|(_, entry)| entry.is_used() && !entry.is_extended())
        .map(|(number, entry)| mbr_entry(number, entry))
        .collect())
}

fn placed_partition(
    disk: &Medium,
    Listed {
        number,
        name,
        first,
        sectors,
    }: Listed,
) -> Result<Partition> {
    let Some(medium) = disk.part(first.saturating_mul(SECTOR), sectors.saturating_mul(SECTOR))
    else {
        bail!(
            "it is cut short, or its partition table is wrong: partition {number} ends past the \
            end of the image"
        );
    };
    Ok(Partition {
        number: Some(number),
        name,
        medium,
    })
}

pub fn partitions(mut disk: Medium) -> Result<Vec<Partition>> {
    let start = disk.slice(0, 2 * SECTOR as usize)?;
    // A GPT that was left on the card counts only if the MBR points to it.
    let types: Vec<u8> = (0..4)
        .map(|index| number(&start, 450 + 16 * index, 1) as u8)
        .collect();
    let is_gpt =
        types.contains(&PROTECTIVE) || types == [0; 4] && start.get(512..520) == Some(b"EFI PART");
    let mut listed = if is_gpt {
        of_gpt(&mut disk)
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

    listed
        .into_iter()
        .map(|entry| placed_partition(&disk, entry))
        .collect()
}
