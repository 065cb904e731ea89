//! Puts the wrapper between a process and an OpenCL library. The library's symbols are changed in
//! the process's own copy, before the linker binds anything, so links and `dlsym` all get a stub.

use std::mem::offset_of;

use nix::libc;
use nix::unistd::Pid;

use super::maps::Maps;
use super::wrapper::{self, CODE, CODE_BYTES, Descriptor, STUB_BYTES, Shared, Slot, WORD};
use crate::api::{self, DLSYM, FUNCTIONS, Role};
use crate::elf::{Abi, Export, Object};
use crate::probe::tracer::allocate::Area;
use crate::probe::tracer::memory;
use crate::target::Target;

/// Frameworks export forwarders for the functions that they use, and throw exceptions through them.
/// None of them has the last one.
const SIGNS: [&str; 3] = ["clGetPlatformIDs", "clCreateContext", "clCreateSampler"];
const STUB_AND_DESCRIPTOR: usize = (STUB_BYTES + size_of::<Descriptor>()).next_multiple_of(16);
/// So many files on the stack may be the one that has opened the library.
const MAX_OPENERS: usize = 6;

/// A file that has all of OpenCL: a loader, or a vendor's own library.
pub struct OpenclFile {
    pub path: String,
    object: Object,
    /// Each with its function's position in [`FUNCTIONS`]. The stubs are in this order, and that
    /// of `dlsym` follows them.
    exports: Vec<(usize, Export)>,
}

/// The wrapper's memory in a process.
#[derive(Clone, Copy)]
pub struct Placement {
    pub code: usize,
    pub shared: usize,
}

fn page_start(address: u64) -> u64 {
    // SAFETY: `sysconf` takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    address - address % page
}

/// The area starts out as zeros, and each write is a system call.
fn write_words(thread: Pid, start: usize, words: &[usize]) -> Option<()> {
    for (index, word) in words.iter().enumerate() {
        if *word != 0 {
            memory::write_word(thread, start + index * WORD, *word)?;
        }
    }
    Some(())
}

impl Placement {
    pub fn slot(self, function: usize) -> usize {
        self.shared + offset_of!(Shared, slots) + function * size_of::<Slot>()
    }

    pub fn table(self) -> usize {
        self.shared + offset_of!(Shared, table)
    }

    pub fn log(self) -> usize {
        self.shared + offset_of!(Shared, log)
    }

    pub fn buffer(self, number: usize) -> usize {
        self.shared + offset_of!(Shared, buffers) + number * wrapper::BUFFER_BYTES
    }

    fn stub(self, number: usize) -> usize {
        self.code + CODE_BYTES + number * STUB_AND_DESCRIPTOR
    }

    fn write_stub(self, thread: Pid, number: usize, descriptor: &Descriptor) -> Option<()> {
        let mut words = memory::to_words(&CODE[..STUB_BYTES]);
        words.extend(descriptor.words());
        write_words(thread, self.stub(number), &words)
    }

    fn descriptor(self, function: usize, real: usize) -> Descriptor {
        Descriptor {
            entry: self.code + wrapper::ENTRY,
            real,
            slot: self.slot(function),
            ..Descriptor::of(&FUNCTIONS[function])
        }
    }
}

impl OpenclFile {
    pub fn read(host: &Target, path: &str) -> Option<Self> {
        let object = host.object(path).ok()?;
        let mut symbols = host.symbols(path, &object).ok()?;
        if !Abi::native().is_compatible(object.layout.abi)
            || symbols.defined_among(&SIGNS).ok()?.len() < SIGNS.len()
        {
            return None;
        }
        let mut names = Vec::from_iter(FUNCTIONS.iter().map(|function| function.name));
        names.retain(|name| *name != DLSYM);
        let mut exports = Vec::new();
        for export in symbols.exports_among(&names).ok()? {
            // The address of an indirect function is that of the code which chooses it.
            if export.is_function {
                exports.push((api::position(&export.name)?, export));
            }
        }
        Some(Self {
            path: path.to_owned(),
            object,
            exports,
        })
    }

    pub fn areas(&self) -> Vec<Area> {
        let code = Area {
            bytes: CODE_BYTES + (self.exports.len() + 1) * STUB_AND_DESCRIPTOR,
            protection: libc::PROT_READ | libc::PROT_EXEC,
            flags: libc::MAP_PRIVATE,
        };
        let shared = Area {
            bytes: size_of::<Shared>(),
            protection: libc::PROT_READ | libc::PROT_WRITE,
            flags: libc::MAP_SHARED | libc::MAP_NORESERVE,
        };
        vec![code, shared]
    }

    /// What the linker adds to the file's addresses, if it has mapped code from `offset` at
    /// `address`.
    pub fn base(&self, address: usize, offset: u64) -> Option<usize> {
        let mut loads = self.object.layout.loads();
        let code =
            loads.find(|load| load.is_executable() && page_start(load.p_offset) == offset)?;
        Some(address.wrapping_sub(page_start(code.p_vaddr) as usize))
    }

    /// The address of the library's own function.
    pub fn real(&self, base: usize, name: &str) -> Option<usize> {
        let (_, export) = self.exports.iter().find(|(_, known)| known.name == name)?;
        Some(base.wrapping_add(export.address as usize))
    }

    /// The position in [`FUNCTIONS`] of the function with this descriptor.
    pub fn function_at(&self, placement: Placement, descriptor: usize) -> Option<usize> {
        let offset = descriptor.checked_sub(placement.stub(0) + STUB_BYTES)?;
        match offset / STUB_AND_DESCRIPTOR {
            last if last == self.exports.len() => api::position(DLSYM),
            number => Some(self.exports.get(number)?.0),
        }
    }

    pub fn write_wrapper(&self, thread: Pid, placement: Placement, base: usize) -> Option<()> {
        write_words(thread, placement.code, &memory::to_words(&CODE))?;
        for (number, (function, export)) in self.exports.iter().enumerate() {
            let real = base.wrapping_add(export.address as usize);
            let mut descriptor = placement.descriptor(*function, real);
            if export.name == "clSetKernelArg" {
                descriptor.log = placement.log();
                descriptor.log_room = wrapper::LOG_ENTRIES;
            } else if FUNCTIONS[*function].role() == Role::Launch {
                descriptor.table = placement.table();
                descriptor.kernel_info = self.real(base, "clGetKernelInfo").unwrap_or(0);
                descriptor.queue_info = self.real(base, "clGetCommandQueueInfo").unwrap_or(0);
            }
            placement.write_stub(thread, number, &descriptor)?;
        }
        Some(())
    }

    /// Only a symbol that has its value from the file is changed. Its part of the file may not be
    /// mapped yet, or may be mapped again later, so this is called after each mapping.
    pub fn redirect(&self, thread: Pid, placement: Placement, base: usize) {
        for (number, (_, export)) in self.exports.iter().enumerate() {
            let value = base.wrapping_add(export.stored_at as usize);
            if memory::word(thread, value) == Some(export.address as usize) {
                memory::write_word(thread, value, placement.stub(number).wrapping_sub(base));
            }
        }
    }

    /// Whether the library is still loaded at `base`.
    pub fn is_redirected(&self, thread: Pid, placement: Placement, base: usize) -> bool {
        self.exports.first().is_some_and(|(_, export)| {
            let value = memory::word(thread, base.wrapping_add(export.stored_at as usize));
            value == Some(placement.stub(0).wrapping_sub(base))
        })
    }

    /// Sends `dlsym` through the wrapper for the code that is opening the library, to see which
    /// functions it misses. That code is bound already, so its GOT is changed. `in_scope` has the
    /// files in the order in which the linker searches them.
    pub fn redirect_lookups(
        &self,
        host: &Target,
        thread: Pid,
        placement: Placement,
        in_scope: &[String],
    ) -> Option<()> {
        let maps = Maps::read(thread);
        let stack = maps.stack(thread);
        let mut slots = Vec::new();
        for file in maps.files_on_stack(&stack).into_iter().take(MAX_OPENERS) {
            slots.extend(dlsym_slots(host, &maps, file).unwrap_or_default());
        }
        // An entry that the linker has not touched yet would be spoilt when it does.
        slots.retain(|slot| memory::word(thread, *slot).is_some_and(|to| maps.is_code(to)));
        if slots.is_empty() {
            return None;
        }
        let mut files = in_scope.iter().map(String::as_str).chain(maps.files());
        let real = files.find_map(|file| dlsym_of(host, &maps, file))?;
        let descriptor = Descriptor {
            entry: placement.code + wrapper::LOOKUP_ENTRY,
            ..placement.descriptor(api::position(DLSYM)?, real)
        };
        placement.write_stub(thread, self.exports.len(), &descriptor)?;
        for slot in slots {
            memory::write_word(thread, slot, placement.stub(self.exports.len()))?;
        }
        Some(())
    }
}

fn dlsym_slots(host: &Target, maps: &Maps, file: &str) -> Option<Vec<usize>> {
    let object = host.object(file).ok()?;
    let base = maps.base_of(file, &object)?;
    let slots = host.symbols(file, &object).ok()?.slots_of(DLSYM).ok()?;
    Some(Vec::from_iter(
        slots.iter().map(|slot| base.wrapping_add(*slot as usize)),
    ))
}

fn dlsym_of(host: &Target, maps: &Maps, file: &str) -> Option<usize> {
    let file = host.real(file)?;
    Some(maps.function(host, &file, DLSYM)?.start)
}
