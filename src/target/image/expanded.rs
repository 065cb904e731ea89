//! A disk image must be read at any place. One that is compressed or piped goes to a temporary file
//! first, with holes for its zeros, so that only real data takes space.

use std::io::{self, BufRead};
use std::os::unix::fs::FileExt;

use super::input::Input;
use super::limits::{self, MAX_DISK_BYTES};
use super::spool::Temporary;
use crate::target::disk::Medium;

const PAGE: usize = 4096;
const RUN: usize = 16 * PAGE;

pub fn medium(mut input: Input) -> io::Result<Medium> {
    if let Some((file, start)) = input.in_place() {
        return Ok(Medium::new(
            file.try_clone()?,
            start,
            file.metadata()?.len() - start,
        ));
    }
    let temporary = Temporary::create(&Temporary::directories())?;
    let meter = input.meter;
    loop {
        let mut offset = input.position();
        let run = input.peek(RUN)?;
        let pages = Vec::from_iter(
            run.chunks(PAGE)
                .map(|page| (page.len(), *page == [0; PAGE][..page.len()])),
        );
        let length = run.len();
        let mut at = 0;
        for alike in pages.chunk_by(|a, b| a.1 == b.1) {
            let bytes: usize = alike.iter().map(|(bytes, _)| bytes).sum();
            match alike[0] {
                (_, true) => meter.forgive(bytes),
                (_, false) => temporary
                    .file
                    .write_all_at(&run[at..at + bytes], offset)
                    .map_err(|error| temporary.refusal(error))?,
            }
            at += bytes;
            offset += bytes as u64;
        }
        input.consume(length);
        if length == 0 {
            temporary.file.set_len(offset)?;
            return Ok(Medium::new(temporary.file, 0, offset));
        } else if offset > MAX_DISK_BYTES {
            return Err(limits::exceeded(format!(
                "{} GiB for a compressed disk image; decompress it first",
                MAX_DISK_BYTES >> 30
            )));
        }
    }
}
