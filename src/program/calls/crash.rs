//! Where a thread is when it gets a signal that may end its process.

use nix::libc;

use super::maps::{self, Maps, Stack};
use crate::facts::calls::Site;
use crate::path;
use crate::target::Target;

pub const SIGNALS: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGABRT,
];
/// No code is ever mapped below this.
pub const NULL_PAGE: usize = 4096;
/// `std::terminate()`, which never returns.
const TERMINATE: &str = "_ZSt9terminatev";
/// What libstdc++ and libc++abi print there. A driver may have its own copy, with no symbols.
pub const LAST_WORDS: [&str; 2] = [
    "terminate called after throwing",
    "uncaught exception of type",
];

pub struct Scene<'s> {
    pub maps: &'s Maps,
    pub stack: &'s Stack,
    pub counter: usize,
    pub program: &'s str,
    /// The files that were loaded for OpenCL.
    pub driver_files: &'s [String],
    /// The thread is inside a call, or a driver has started it.
    pub works_for_driver: bool,
}

impl Scene<'_> {
    /// The C library only does what another file asks of it, so that file is looked for.
    pub fn file(&self) -> Option<&str> {
        match self.maps.code_at(self.counter) {
            Some("") => None,
            Some(file) if !maps::is_runtime(file) => Some(file),
            _ => self.maps.files_on_stack(self.stack).first().copied(),
        }
    }

    pub fn site(&self) -> Site {
        if self.counter < NULL_PAGE {
            return Site::Nowhere;
        }
        let file = self.file().unwrap_or("");
        let is_drivers = self.driver_files.iter().any(|known| known == file);
        // PoCL loads each kernel from a file of its name, and others compile it into memory.
        let is_compiled = self.maps.code_at(self.counter) == Some("")
            || is_drivers && !path::name(file).starts_with("lib");
        if self.works_for_driver && is_compiled {
            Site::Kernel
        } else if is_drivers || self.works_for_driver && file != self.program {
            Site::Driver
        } else {
            Site::Program
        }
    }

    /// Whether the C++ runtime has given up on an exception.
    pub fn is_terminating(&self, host: &Target) -> bool {
        let runtimes = self.maps.files().filter(|file| file.contains("c++"));
        let mut functions = runtimes.filter_map(|file| self.maps.function(host, file, TERMINATE));
        // Its last instruction is a call, so the return address is its end.
        functions.any(|code| {
            let mut addresses = self.stack.addresses();
            addresses.any(|address| code.start < address && address <= code.end)
        })
    }
}
