//! Writes the caller's ELF file for one linker. It has no symbol versions and no thread-local
//! storage, so the C libraries differ only in their names.

use std::os::fd::RawFd;

use goblin::elf::dynamic::{self as tag};
use goblin::elf::header::{ET_DYN, EV_CURRENT};
use goblin::elf::program_header::{
    PF_R, PF_W, PF_X, PT_DYNAMIC, PT_GNU_STACK, PT_INTERP, PT_LOAD, PT_PHDR,
};
use goblin::elf::reloc::{R_AARCH64_GLOB_DAT, R_ARM_GLOB_DAT, R_X86_64_GLOB_DAT};
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC};

use super::{
    CHANNEL, ENTRY, FRAME, FRAME_BYTES, HEADER_BYTES, IMPORT_NAMES, IS_BIONIC, START, WORD,
};
use crate::elf::Abi;
use crate::linker::{Libc, LinkerFacts};
use crate::text;

const IS_64: bool = WORD == 8;
const FILE_HEADER_BYTES: usize = if IS_64 { 64 } else { 52 };
const SEGMENT_BYTES: usize = if IS_64 { 56 } else { 32 };
const SEGMENTS: usize = 6;
const SYMBOL_BYTES: usize = if IS_64 { 24 } else { 16 };
/// The largest page of any board. The writable part lies this far behind its place in the file.
const PAGE: usize = 64 << 10;
const ARM_EABI_5: u32 = 5 << 24;
/// Until this release, `dlopen` and threads were in libraries of their own.
const WHOLE_GLIBC: (u32, u32) = (2, 34);

/// Bytes in the order of this machine.
#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    /// Returns the place of the new part.
    fn part(&mut self, bytes: &[u8]) -> usize {
        let place = self.0.len().next_multiple_of(16);
        self.0.resize(place, 0);
        self.0.extend(bytes);
        place
    }

    fn text(&mut self, text: &str) -> usize {
        let place = self.0.len();
        self.0.extend(text::to_bytes(text));
        self.0.push(0);
        place
    }

    fn halves(&mut self, values: &[usize]) {
        for value in values {
            self.0.extend((*value as u16).to_ne_bytes());
        }
    }

    fn int(&mut self, value: u32) {
        self.0.extend(value.to_ne_bytes());
    }

    fn words(&mut self, values: &[usize]) {
        for value in values {
            self.0.extend(value.to_ne_bytes());
        }
    }

    fn set_word(&mut self, place: usize, value: usize) {
        self.0[place..place + WORD].copy_from_slice(&value.to_ne_bytes());
    }

    fn import(&mut self, name: usize) {
        let end = self.0.len() + SYMBOL_BYTES;
        self.int(name as u32);
        if !IS_64 {
            self.words(&[0, 0]);
        }
        self.0.push(STB_GLOBAL << 4 | STT_FUNC);
        self.0.resize(end, 0);
    }

    fn relocation(&mut self, address: usize, symbol: usize) {
        if cfg!(target_arch = "arm") {
            self.words(&[address, symbol << 8 | R_ARM_GLOB_DAT as usize]);
            return;
        }
        self.words(&[address]);
        self.int(if cfg!(target_arch = "x86_64") {
            R_X86_64_GLOB_DAT
        } else {
            R_AARCH64_GLOB_DAT
        });
        self.int(symbol as u32);
        self.words(&[0]);
    }

    /// `zeros` is how much longer it is in memory than in the file.
    fn segment(&mut self, kind: u32, flags: u32, place: usize, bytes: usize, zeros: usize) {
        let is_moved = flags & PF_W != 0 && bytes > 0;
        let address = if is_moved { place + PAGE } else { place };
        self.int(kind);
        if IS_64 {
            self.int(flags);
        }
        self.words(&[place, address, address, bytes, bytes + zeros]);
        if !IS_64 {
            self.int(flags);
        }
        self.words(&[if kind == PT_LOAD { PAGE } else { 1 }]);
    }

    fn file_header(&mut self, entry: usize) {
        self.0.extend(b"\x7fELF");
        self.0.extend([if IS_64 { 2 } else { 1 }, 1, EV_CURRENT]);
        self.0.resize(16, 0);
        self.halves(&[ET_DYN.into(), Abi::native().machine.into()]);
        self.int(EV_CURRENT.into());
        self.words(&[entry, FILE_HEADER_BYTES, 0]);
        self.int(if IS_64 { 0 } else { ARM_EABI_5 });
        self.halves(&[FILE_HEADER_BYTES, SEGMENT_BYTES, SEGMENTS, 0, 0, 0]);
    }
}

/// musl takes glibc's name for its own.
fn libraries(linker: &LinkerFacts) -> &'static [&'static str] {
    match linker.libc {
        Libc::Bionic => &["libdl.so", "libc.so"],
        Libc::Glibc if linker.version < Some(WHOLE_GLIBC) => {
            &["libdl.so.2", "libpthread.so.0", "libc.so.6"]
        }
        Libc::Glibc | Libc::Musl => &["libc.so.6"],
    }
}

/// Nothing if there is no code for this architecture, or the system has no linker.
pub fn image(linker: &LinkerFacts, channel: RawFd) -> Option<Vec<u8>> {
    let code = super::code().filter(|_| cfg!(target_endian = "little"))?;
    let is_bionic = linker.libc == Libc::Bionic;
    let start = if is_bionic {
        "__libc_init"
    } else {
        "__libc_start_main"
    };
    let mut imports = vec![(start, START)];
    for (number, name) in IMPORT_NAMES.into_iter().enumerate() {
        imports.push((name, FRAME + (2 + number) * WORD));
    }

    let mut names = Writer(vec![0]);
    let mut symbols = Writer(vec![0; SYMBOL_BYTES]);
    for (name, _) in &imports {
        symbols.import(names.text(name));
    }
    let mut dynamic = Writer::default();
    for library in libraries(linker) {
        dynamic.words(&[tag::DT_NEEDED as usize, names.text(library)]);
    }
    // It defines nothing, so its one bucket and all chains are empty.
    let mut hash = Writer::default();
    hash.int(1);
    hash.int(imports.len() as u32 + 1);
    hash.0.resize(4 * (imports.len() + 4), 0);
    let mut interpreter = Writer::default();
    interpreter.text(linker.interpreter.as_ref()?);

    let mut file = Writer(vec![0; FILE_HEADER_BYTES + SEGMENTS * SEGMENT_BYTES]);
    let interpreter_at = file.part(&interpreter.0);
    let code_at = file.part(code);
    let (table, table_size, entry_size, entry_bytes) = if IS_64 {
        (tag::DT_RELA, tag::DT_RELASZ, tag::DT_RELAENT, 3 * WORD)
    } else {
        (tag::DT_REL, tag::DT_RELSZ, tag::DT_RELENT, 2 * WORD)
    };
    let relocations_at = file.part(&vec![0; imports.len() * entry_bytes]);
    for (name, value) in [
        (tag::DT_HASH, file.part(&hash.0)),
        (tag::DT_SYMTAB, file.part(&symbols.0)),
        (tag::DT_SYMENT, SYMBOL_BYTES),
        (tag::DT_STRTAB, file.part(&names.0)),
        (tag::DT_STRSZ, names.0.len()),
        (table, relocations_at),
        (table_size, imports.len() * entry_bytes),
        (entry_size, entry_bytes),
        (tag::DT_DEBUG, 0),
        (tag::DT_NULL, 0),
    ] {
        dynamic.words(&[name as usize, value]);
    }
    let dynamic_at = file.part(&dynamic.0);
    let state_at = file.part(&[0; FRAME + HEADER_BYTES]);

    file.set_word(code_at, state_at + PAGE - code_at);
    file.set_word(state_at + CHANNEL, channel as usize);
    file.set_word(state_at + IS_BIONIC, is_bionic.into());
    file.set_word(state_at + FRAME + WORD, HEADER_BYTES);
    let mut relocations = Writer::default();
    for (number, (_, place)) in imports.iter().enumerate() {
        relocations.relocation(state_at + PAGE + place, number + 1);
    }
    file.0[relocations_at..][..relocations.0.len()].copy_from_slice(&relocations.0);

    let mut header = Writer::default();
    let writable_bytes = file.0.len() - dynamic_at;
    header.file_header(code_at + ENTRY);
    header.segment(
        PT_PHDR,
        PF_R,
        FILE_HEADER_BYTES,
        SEGMENTS * SEGMENT_BYTES,
        0,
    );
    header.segment(PT_INTERP, PF_R, interpreter_at, interpreter.0.len(), 0);
    header.segment(PT_LOAD, PF_R | PF_X, 0, dynamic_at, 0);
    header.segment(
        PT_LOAD,
        PF_R | PF_W,
        dynamic_at,
        writable_bytes,
        FRAME_BYTES,
    );
    header.segment(PT_DYNAMIC, PF_R | PF_W, dynamic_at, dynamic.0.len(), 0);
    header.segment(PT_GNU_STACK, PF_R | PF_W, 0, 0, 0);
    file.0[..header.0.len()].copy_from_slice(&header.0);
    Some(file.0)
}
