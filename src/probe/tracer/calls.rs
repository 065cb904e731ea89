//! Reads a system call out of a stopped process. It uses only what Linux 4.4 has, and what a default Docker
//! container allows: the registers, `PTRACE_PEEKDATA` and `/proc`.

use nix::libc::{self, c_long};
use nix::unistd::Pid;

use super::memory;
use crate::trace::{Call, Errno};
use crate::{path, text};

const MAX_WRITE_BYTES: usize = 8192;
const MAX_WRITE_PIECES: usize = 32;

/// Where the kernel's `NT_PRSTATUS` has the call's number, its arguments, its result and the stack, and how many words it has.
struct Layout {
    number: usize,
    arguments: [usize; 5],
    result: usize,
    stack: usize,
    words: usize,
}

/// The kernel's `asm/ptrace.h` and `asm/user_64.h`.
const LAYOUT: Option<Layout> = if cfg!(target_arch = "x86_64") {
    Some(Layout { number: 15, arguments: [14, 13, 12, 7, 9], result: 10, stack: 19, words: 27 })
} else if cfg!(target_arch = "aarch64") {
    Some(Layout { number: 8, arguments: [0, 1, 2, 3, 4], result: 0, stack: 31, words: 34 })
} else if cfg!(target_arch = "arm") {
    Some(Layout { number: 7, arguments: [0, 1, 2, 3, 4], result: 0, stack: 13, words: 18 })
} else {
    None
};

pub const IS_SUPPORTED: bool = LAYOUT.is_some();

/// How a call names what it is about.
#[derive(Clone, Copy)]
enum Naming {
    Path,
    DirectoryAndPath,
    SocketAddress,
    /// The argument with this index is a descriptor.
    Descriptor(usize),
}

use Naming::{Descriptor, DirectoryAndPath, Path, SocketAddress};

/// Each call's number on x86-64, aarch64 and 32-bit Arm, from the kernel's tables. -1 where there is no such call.
const CALLS: [([c_long; 3], Call, Naming); 13] = [
    ([2, -1, 5], Call::Open, Path),
    ([257, 56, 322], Call::Open, DirectoryAndPath),
    ([437, 437, 437], Call::Open, DirectoryAndPath),
    // stat, access, fstatat, statx, faccessat and faccessat2
    ([4, -1, 195], Call::Look, Path),
    ([21, -1, 33], Call::Look, Path),
    ([262, 79, 327], Call::Look, DirectoryAndPath),
    ([332, 291, 397], Call::Look, DirectoryAndPath),
    ([269, 48, 334], Call::Look, DirectoryAndPath),
    ([439, 439, 439], Call::Look, DirectoryAndPath),
    ([59, 221, 11], Call::Execute, Path),
    ([42, 203, 283], Call::Connect, SocketAddress),
    ([16, 29, 54], Call::Ioctl, Descriptor(0)),
    ([9, 222, 192], Call::Mmap, Descriptor(4)),
];

const WRITE: c_long = [1, 64, 4][COLUMN];
const WRITE_PIECES: c_long = [20, 66, 146][COLUMN];
/// The kernel's `linux/audit.h`.
const ARCHITECTURE: u32 = [0xc000_003e, 0xc000_00b7, 0x4000_0028][COLUMN];

const COLUMN: usize = cfg!(target_arch = "aarch64") as usize + 2 * cfg!(target_arch = "arm") as usize;

/// Nothing for a process of another architecture, whose calls have other numbers.
fn registers(pid: Pid) -> Option<[c_long; 34]> {
    let mut words: [c_long; 34] = [0; 34];
    let mut area = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    let set = libc::c_ulong::from(goblin::elf::note::NT_PRSTATUS);
    // SAFETY: the kernel writes at most `iov_len` bytes to `words`, and the length to `area`. Both outlive the call.
    let status = unsafe { libc::ptrace(libc::PTRACE_GETREGSET, pid.as_raw(), set, &raw mut area) };
    (status == 0 && area.iov_len == LAYOUT?.words * size_of::<c_long>()).then_some(words)
}

/// A seccomp program that stops a process only where it opens a file, or writes to its standard output or error.
pub fn filter() -> Vec<libc::sock_filter> {
    // From the kernel's `linux/bpf_common.h`. The libc crate lacks them for Android.
    const LOAD_WORD: u32 = 0x20;
    const RETURN: u32 = 0x06;
    const IF_EQUAL: u32 = 0x15;
    const IF_GREATER: u32 = 0x25;
    let instruction = |code: u32, k: u32, jt: u8, jf: u8| libc::sock_filter { code: code as u16, jt, jf, k };
    // The offsets of `seccomp_data`, on a little-endian machine.
    let [number, architecture, descriptor] = [0, 4, 16].map(|offset| instruction(LOAD_WORD, offset, 0, 0));
    let [allow, stop] = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_TRACE].map(|it| instruction(RETURN, it, 0, 0));
    let skip = |test: u32, value: u32, if_so: u8, if_not: u8| instruction(test, value, if_so, if_not);
    let mut program = vec![architecture, skip(IF_EQUAL, ARCHITECTURE, 1, 0), allow, number];
    for (numbers, ..) in CALLS.iter().filter(|(numbers, call, _)| *call == Call::Open && numbers[COLUMN] >= 0) {
        program.extend([skip(IF_EQUAL, numbers[COLUMN] as u32, 0, 1), stop]);
    }
    program.extend([skip(IF_EQUAL, WRITE as u32, 2, 0), skip(IF_EQUAL, WRITE_PIECES as u32, 1, 0), allow]);
    program.extend([descriptor, skip(IF_GREATER, 2, 0, 1), allow, stop]);
    program
}

pub fn stack_pointer(pid: Pid) -> Option<usize> {
    Some(registers(pid)?[LAYOUT?.stack] as usize)
}

/// The start of what a call is about to write to standard output or error.
pub fn printed(pid: Pid) -> Option<Vec<u8>> {
    let (registers, layout) = (registers(pid)?, LAYOUT?);
    let [descriptor, address, length, ..] = layout.arguments.map(|index| registers[index] as usize);
    let pieces = match (registers[layout.number], descriptor) {
        (WRITE, 1 | 2) => vec![address, length],
        (WRITE_PIECES, 1 | 2) => memory::words(pid, address).take(2 * length.min(MAX_WRITE_PIECES)).collect(),
        _ => return None,
    };
    Some(pieces.chunks_exact(2).flat_map(|piece| memory::bytes(pid, piece[0], piece[1].min(MAX_WRITE_BYTES))).collect())
}

pub fn proc_link(pid: Pid, name: &str) -> Option<String> {
    std::fs::read_link(format!("/proc/{pid}/{name}")).ok().map(text::from_os)
}

fn socket_name(pid: Pid, address: c_long, length: c_long) -> Option<String> {
    let bytes = memory::bytes(pid, address as usize, usize::try_from(length).ok()?.min(110));
    let string = |name: &[u8]| text::from_bytes(name.split(|byte| *byte == 0).next().unwrap_or(name));
    let (family, rest) = bytes.split_first_chunk()?;
    match (i32::from(u16::from_ne_bytes(*family)), rest) {
        (libc::AF_UNIX, [0, name @ ..]) => Some(format!("@{}", string(name))),
        (libc::AF_UNIX, name) => Some(string(name)),
        (libc::AF_INET, [high, low, a, b, c, d, ..]) => {
            Some(format!("{a}.{b}.{c}.{d}:{}", u16::from_be_bytes([*high, *low])))
        }
        _ => None,
    }
}

/// A call that has begun. Its arguments are read now, since Arm puts the result in place of the first.
pub struct Begun {
    pub call: Call,
    pub path: String,
    descriptor: Option<i32>,
}

impl Begun {
    pub fn read(pid: Pid) -> Option<Self> {
        let (registers, layout) = (registers(pid)?, LAYOUT?);
        let (_, call, naming) = *CALLS.iter().find(|(numbers, ..)| numbers[COLUMN] == registers[layout.number])?;
        let arguments = layout.arguments.map(|index| registers[index]);
        let path = match naming {
            Descriptor(index) => {
                return Some(Self { call, path: String::new(), descriptor: Some(arguments[index] as i32) });
            }
            SocketAddress => socket_name(pid, arguments[1], arguments[2])?,
            Path => memory::string(pid, arguments[0] as usize),
            DirectoryAndPath => match (memory::string(pid, arguments[1] as usize), arguments[0] as i32) {
                (name, directory @ 0..) if !name.is_empty() => {
                    path::join(&proc_link(pid, &format!("fd/{directory}"))?, &name)
                }
                (name, _) => name,
            },
        };
        (!path.is_empty()).then_some(Self { call, path, descriptor: None })
    }

    /// The path and the error. Nothing for an end that says nothing, such as an `mmap` that worked.
    pub fn end(self, pid: Pid) -> Option<(String, Option<Errno>)> {
        use nix::errno::Errno as Raw;
        let errno = match registers(pid)?[LAYOUT?.result] {
            result @ -4095..0 => match Raw::from_raw(-result as i32) {
                // The call will be made again, or goes on by itself.
                Raw::EINTR | Raw::EAGAIN | Raw::EINPROGRESS | Raw::ENOSYS | Raw::UnknownErrno => return None,
                Raw::EEXIST => None,
                raw => Some(Errno::named(&format!("{raw:?}"))),
            },
            _ => None,
        };
        match (self.descriptor, errno) {
            (None, _) => Some((self.path, errno)),
            (Some(_), None) if self.call == Call::Mmap => None,
            (Some(..0), _) if self.call == Call::Mmap => Some((String::new(), errno)),
            (Some(_), Some(Errno::NoMemory)) if self.call == Call::Mmap => Some((String::new(), errno)),
            (Some(descriptor), _) => {
                let node = proc_link(pid, &format!("fd/{descriptor}")).filter(|file| crate::trace::is_node(file))?;
                Some((node, errno))
            }
        }
    }
}
