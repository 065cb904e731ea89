//! Reads and writes the memory of a stopped process. Some containers refuse `process_vm_readv`, and none
//! refuses `PTRACE_PEEKDATA`.

use std::ffi::c_void;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use crate::text;

/// The kernel's limit for one argument or variable.
const MAX_STRING_BYTES: usize = 128 << 10;

fn read_word(pid: Pid, address: usize, offset: usize) -> Option<usize> {
    Some(ptrace::read(pid, address.wrapping_add(offset) as *mut c_void).ok()? as usize)
}

pub fn word(pid: Pid, address: usize) -> Option<usize> {
    read_word(pid, address, 0)
}

/// This also writes to code and to read-only data. The kernel then flushes the instruction cache.
pub fn write_word(pid: Pid, address: usize, value: usize) -> Option<()> {
    ptrace::write(pid, address as *mut c_void, value as _).ok()
}

/// For writable memory of a process that may be running.
pub fn write_word_meanwhile(pid: Pid, address: usize, value: usize) -> Option<()> {
    let remote = RemoteIoVec {
        base: address,
        len: size_of::<usize>(),
    };
    let written = process_vm_writev(pid, &[IoSlice::new(&value.to_ne_bytes())], &[remote]);
    written.ok().map(drop)
}

pub fn to_words(bytes: &[u8]) -> Vec<usize> {
    let (words, _) = bytes.as_chunks();
    words.iter().copied().map(usize::from_ne_bytes).collect()
}

/// Reads many words at once. Nothing unless all are there.
pub fn block(pid: Pid, address: usize, count: usize) -> Option<Vec<usize>> {
    let words = to_words(&bytes(pid, address, count * size_of::<usize>()));
    Some(words).filter(|words| words.len() == count)
}

/// They end where the memory does.
pub fn words(pid: Pid, address: usize) -> impl Iterator<Item = usize> {
    (0..)
        .step_by(size_of::<usize>())
        .map_while(move |offset| read_word(pid, address, offset))
}

pub fn bytes(pid: Pid, address: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    match process_vm_readv(
        pid,
        &mut [IoSliceMut::new(&mut bytes)],
        &[RemoteIoVec {
            base: address,
            len: length,
        }],
    ) {
        Ok(read) if read == length => bytes,
        _ => {
            let memory = File::open(format!("/proc/{pid}/mem"));
            if memory
                .and_then(|memory| memory.read_exact_at(&mut bytes, address as u64))
                .is_ok()
            {
                return bytes;
            }
            words(pid, address)
                .flat_map(usize::to_ne_bytes)
                .take(length)
                .collect()
        }
    }
}

pub fn string(pid: Pid, address: usize) -> String {
    // A word that is not aligned could reach past the end of the memory.
    let before = address % size_of::<usize>();
    let bytes = words(pid, address - before)
        .flat_map(usize::to_ne_bytes)
        .skip(before)
        .take(MAX_STRING_BYTES);
    text::from_bytes(&bytes.take_while(|byte| *byte != 0).collect::<Vec<_>>())
}
