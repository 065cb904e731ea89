//! The caller: the only process in which a loader or driver is loaded. It is a dynamic program of a
//! few instructions, which the system's own linker starts. So a static cldoctor can use the drivers
//! of glibc, musl and Android alike.
//!
//! It knows nothing of OpenCL. It takes these steps:
//!
//! 1. Start the C library, as that library's own `crt1.o` would.
//! 2. Send the frame, with the frame's address as the result and its [`Import`]s as the arguments.
//! 3. Read a frame, call its function, store the result in place of the function, and send as many
//!    bytes as were asked for. Repeat this.
//!
//! A driver may fork and return in both processes. The new one then ends at once.

pub mod elf;

use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixDatagram;

use nix::libc;

pub const WORD: usize = size_of::<usize>();
pub const ARGUMENTS: usize = 10;
/// A frame has the function, the length of the answer and the arguments. Then comes what the
/// arguments point at.
pub const HEADER_BYTES: usize = (2 + ARGUMENTS) * WORD;
/// It must fit in one datagram.
pub const FRAME_BYTES: usize = 64 << 10;

/// The functions of the C library that cldoctor has it call.
#[derive(Clone, Copy)]
pub enum Import {
    Dlopen,
    Dlsym,
    Dlerror,
    Fflush,
    Memcpy,
    Strncpy,
    Fcntl,
    Prctl,
}

/// In the order of [`Import`].
const IMPORT_NAMES: [&str; 8] = [
    "dlopen", "dlsym", "dlerror", "fflush", "memcpy", "strncpy", "fcntl", "prctl",
];

/// The places in its writable memory. The frame comes last, and is aligned for any value.
const CHANNEL: usize = 0;
const START: usize = WORD;
const IS_BIONIC: usize = 2 * WORD;
/// Empty lists for bionic's `__libc_init`.
const NO_CONSTRUCTORS: usize = 3 * WORD;
const FRAME: usize = 16 * WORD;

const CODE_BYTES: usize = 512;
/// The code starts with the distance to its writable memory, and its first instruction is here.
const ENTRY: usize = 8;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm"))]
macro_rules! assemble {
    ($file:literal) => {
        std::arch::global_asm!(
            ".pushsection .rodata.cldoctor_caller, \"a\"",
            ".balign 16",
            ".globl cldoctor_caller",
            ".hidden cldoctor_caller",
            "cldoctor_caller:",
            ".Lcaller:",
            ".org .Lcaller + {ENTRY}",
            include_str!($file),
            ".org .Lcaller + {CODE_BYTES}",
            ".popsection",
            CODE_BYTES = const CODE_BYTES,
            ENTRY = const ENTRY,
            CHANNEL = const CHANNEL,
            START = const START,
            IS_BIONIC = const IS_BIONIC,
            NO_CONSTRUCTORS = const NO_CONSTRUCTORS,
            FRAME = const FRAME,
            FRAME_BYTES = const FRAME_BYTES,
            EINTR = const libc::EINTR,
            SYS_READ = const libc::SYS_read,
            SYS_WRITE = const libc::SYS_write,
            SYS_GETPID = const libc::SYS_getpid,
            SYS_EXIT = const libc::SYS_exit_group,
        );

        fn code() -> Option<&'static [u8; CODE_BYTES]> {
            // SAFETY: the assembly above defines this many bytes, which are never written.
            unsafe extern "C" {
                safe static cldoctor_caller: [u8; CODE_BYTES];
            }
            Some(&cldoctor_caller)
        }
    };
}

#[cfg(target_arch = "x86_64")]
assemble!("x86_64.s");
#[cfg(target_arch = "aarch64")]
assemble!("aarch64.s");
#[cfg(target_arch = "arm")]
assemble!("arm.s");

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm")))]
fn code() -> Option<&'static [u8; CODE_BYTES]> {
    None
}

#[repr(C, align(16))]
struct Frame {
    function: usize,
    answer_bytes: usize,
    arguments: [usize; ARGUMENTS],
    data: [u8; FRAME_BYTES - HEADER_BYTES],
}

#[rustfmt::skip]
type Function = unsafe extern "C" fn(
    usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
) -> usize;

/// Steps 2 and 3 in a dynamic build of cldoctor, for where the small program cannot be started.
/// `channel` is a descriptor that the process was given for this.
pub fn serve(channel: RawFd) -> io::Result<()> {
    let imports = [
        libc::dlopen as *const (),
        libc::dlsym as _,
        libc::dlerror as _,
        libc::fflush as _,
        libc::memcpy as _,
        libc::strncpy as _,
        libc::fcntl as _,
        libc::prctl as _,
    ];
    let mut arguments = [0; ARGUMENTS];
    arguments[..imports.len()].copy_from_slice(&imports.map(|import| import as usize));
    let frame = Box::into_raw(Box::new(Frame {
        function: 0,
        answer_bytes: HEADER_BYTES,
        arguments,
        data: [0; _],
    }));
    let pid = std::process::id();
    let mut result = frame as usize;
    // SAFETY: nothing else owns the descriptor. The frame is never freed, has no padding, and takes
    // any bytes. The parent vouches for each function and its arguments, and a C function ignores
    // those that it does not have. A default action of a signal runs no code.
    unsafe {
        let channel = UnixDatagram::from_raw_fd(channel);
        // Rust's own handlers would turn a driver's stack overflow into an abort.
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGPIPE] {
            libc::signal(signal, libc::SIG_DFL);
        }
        while std::process::id() == pid {
            (*frame).function = result;
            let length = (*frame).answer_bytes;
            let bytes = std::slice::from_raw_parts_mut(frame.cast::<u8>(), FRAME_BYTES);
            channel.send(&bytes[..length])?;
            while let Err(error) = channel.recv(bytes) {
                if error.kind() != io::ErrorKind::Interrupted {
                    return Err(error);
                }
            }
            let function = std::mem::transmute::<usize, Function>((*frame).function);
            let [a, b, c, d, e, f, g, h, i, j] = (*frame).arguments;
            result = function(a, b, c, d, e, f, g, h, i, j);
        }
        libc::_exit(0)
    }
}
