//! What is mapped in a process, and what a thread's stack says of the code that it is in.

use std::mem::offset_of;
use std::ops::Range;

use nix::unistd::Pid;

use super::wrapper::{Frame, MARK, WORD};
use crate::elf::Object;
use crate::probe::tracer::memory;
use crate::probe::tracer::registers::Registers;
use crate::program::setting;
use crate::target::Target;
use crate::{path, text};

/// A compiler inside a driver needs some hundred KiB.
const MAX_STACK_BYTES: usize = 1 << 20;
/// These only do what another file asks of them.
const RUNTIME: [&str; 9] = [
    "libc.so",
    "libc-2.",
    "ld-",
    "linker",
    "libdl",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libc++",
];

struct Mapping {
    range: Range<usize>,
    is_code: bool,
    /// Empty for plain memory.
    file: String,
}

pub struct Maps(Vec<Mapping>);

pub fn is_runtime(file: &str) -> bool {
    let name = path::name(file);
    RUNTIME.iter().any(|start| name.starts_with(start))
}

fn mapping(line: &str) -> Option<Mapping> {
    let (start, rest) = line.split_once('-')?;
    let (end, rest) = rest.split_once(' ')?;
    let file = rest.find('/').map_or("", |at| &rest[at..]);
    Some(Mapping {
        range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        is_code: rest.as_bytes().get(2) == Some(&b'x'),
        file: file.trim_end_matches(" (deleted)").to_owned(),
    })
}

/// On aarch64, the top bits of a return address may hold its signature.
fn without_signature(word: usize) -> usize {
    if cfg!(target_arch = "aarch64") {
        (word as u64 & ((1 << 48) - 1)) as usize
    } else {
        word
    }
}

/// The words of a thread's stack, from its top.
pub struct Stack {
    start: usize,
    words: Vec<usize>,
}

impl Stack {
    /// The addresses of the wrapper's frames, innermost first.
    pub fn frames(&self) -> Vec<usize> {
        let mut frames = Vec::new();
        for (index, word) in self.words.iter().enumerate() {
            let frame = (self.start + index * WORD).wrapping_sub(offset_of!(Frame, mark));
            if *word == frame ^ MARK {
                frames.push(frame);
            }
        }
        frames
    }

    /// What may be return addresses. Some are left over from calls that have ended.
    pub fn addresses(&self) -> impl Iterator<Item = usize> {
        self.words.iter().copied().map(without_signature)
    }
}

impl Maps {
    pub fn read(thread: Pid) -> Self {
        let text = setting::process_file(thread, "maps");
        Self(text.lines().filter_map(mapping).collect())
    }

    fn at(&self, address: usize) -> Option<&Mapping> {
        let position = self.0.partition_point(|known| known.range.end <= address);
        self.0
            .get(position)
            .filter(|known| known.range.contains(&address))
    }

    pub fn is_code(&self, address: usize) -> bool {
        self.at(address).is_some_and(|known| known.is_code)
    }

    /// The file whose code is at an address. It is empty for code that was made in memory.
    pub fn code_at(&self, address: usize) -> Option<&str> {
        let mapping = self.at(address).filter(|known| known.is_code)?;
        Some(&mapping.file)
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        let code = self.0.iter().filter(|known| known.is_code);
        code.map(|known| known.file.as_str())
            .filter(|file| !file.is_empty())
    }

    /// What the linker has added to the addresses of a file. Its first segment lies lowest.
    pub fn base_of(&self, file: &str, object: &Object) -> Option<usize> {
        let mut own = self.0.iter().filter(|known| known.file == file);
        let lowest = own.next()?.range.start;
        let mut loads = object.layout.loads();
        let first = loads.next()?;
        let base = lowest.wrapping_sub(first.p_vaddr.checked_sub(first.p_offset)? as usize);
        // The lowest mapping may also be a copy that the program made to read the file.
        let code = object.layout.loads().find(|load| load.is_executable())?;
        if self.code_at(base.wrapping_add(code.p_vaddr as usize)) == Some(file) {
            Some(base)
        } else {
            None
        }
    }

    /// Where a function of a mapped file is.
    pub fn function(&self, host: &Target, file: &str, name: &str) -> Option<Range<usize>> {
        let object = host.object(file).ok()?;
        let base = self.base_of(file, &object)?;
        let exports = host.symbols(file, &object).ok()?.exports_among(&[name]);
        let export = exports.ok()?.into_iter().find(|known| known.is_function)?;
        let start = base.wrapping_add(export.address as usize);
        Some(start..start.wrapping_add(export.size as usize))
    }

    pub fn stack(&self, thread: Pid) -> Stack {
        let start = Registers::read(thread).map_or(0, |registers| registers.stack());
        let start = start - start % WORD;
        let end = self.at(start).map_or(start, |known| known.range.end);
        let bytes = memory::bytes(thread, start, MAX_STACK_BYTES.min(end - start));
        Stack {
            start,
            words: memory::to_words(&bytes),
        }
    }

    /// The files whose code the stack points to, innermost first, without the C and C++ runtime.
    pub fn files_on_stack(&self, stack: &Stack) -> Vec<&str> {
        let files = stack.addresses().filter_map(|to| self.code_at(to));
        text::unique(files.filter(|file| !file.is_empty() && !is_runtime(file)))
    }
}
