//! Reads a system call out of a stopped process. It uses only what Linux 4.4 has, and what a
//! default Docker container allows: the registers, `PTRACE_PEEKDATA` and `/proc`.

use nix::libc::{self, c_long};
use nix::unistd::Pid;

use super::memory;
use super::registers::Registers;
use crate::trace::{Call, Errno};
use crate::{path, text};

/// What a program writes is read in pieces of this size.
const PIECE_BYTES: usize = 16 << 10;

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

/// Each call's number on x86-64, aarch64 and 32-bit Arm, from the kernel's tables. -1 where there
/// is no such call.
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
const EXECUTE_AT: c_long = [322, 281, 387][COLUMN];
const CLONE: c_long = [56, 220, 120][COLUMN];
const PTRACE: c_long = [101, 117, 26][COLUMN];
const EPOLL_WAITS: [c_long; 2] = [[232, 281], [-1, 22], [252, 346]][COLUMN];
const EPOLL_WAIT_2: c_long = 441;
const SIGNAL_WAIT: c_long = [128, 137, 177][COLUMN];
const MAKE_DIRECTORY: c_long = [83, -1, 39][COLUMN];
const MAKE_DIRECTORY_AT: c_long = [258, 34, 323][COLUMN];

const COLUMN: usize =
    cfg!(target_arch = "aarch64") as usize + 2 * cfg!(target_arch = "arm") as usize;

pub fn proc_link(pid: Pid, name: &str) -> Option<String> {
    std::fs::read_link(format!("/proc/{pid}/{name}"))
        .ok()
        .map(text::from_os)
}

fn socket_name(pid: Pid, address: c_long, length: c_long) -> Option<String> {
    let bytes = memory::bytes(
        pid,
        address as usize,
        usize::try_from(length).ok()?.min(110),
    );
    let string =
        |name: &[u8]| text::from_bytes(name.split(|byte| *byte == 0).next().unwrap_or(name));
    let (family, rest) = bytes.split_first_chunk()?;
    match (i32::from(u16::from_ne_bytes(*family)), rest) {
        (libc::AF_UNIX, [0, name @ ..]) => Some(format!("@{}", string(name))),
        (libc::AF_UNIX, name) => Some(string(name)),
        (libc::AF_INET, [high, low, a, b, c, d, ..]) => Some(format!(
            "{a}.{b}.{c}.{d}:{}",
            u16::from_be_bytes([*high, *low])
        )),
        _ => None,
    }
}

/// How a call would put a task under a tracer.
pub enum Tracing {
    /// It starts a helper that no tracer may follow. Leak sanitizers and crash handlers trace their
    /// own process that way.
    ByHelper,
    ByParent,
    Of(Pid),
}

/// A call as it is entered. Its arguments are read then, since Arm puts the result in place of the
/// first.
#[derive(Clone, Copy)]
pub struct Entered {
    pub number: c_long,
    arguments: [c_long; 6],
    counter: usize,
}

/// A private mapping of a file, as a linker makes them.
#[derive(Clone, Copy)]
pub struct FileMapping {
    pub descriptor: i32,
    pub offset: u64,
    pub is_code: bool,
}

/// A name, joined to the directory that a descriptor has open.
fn path_at(pid: Pid, directory: c_long, address: c_long) -> Option<String> {
    let name = memory::string(pid, address as usize);
    match directory as i32 {
        descriptor @ 0.. if !name.is_empty() => Some(path::join(
            &proc_link(pid, &format!("fd/{descriptor}"))?,
            &name,
        )),
        _ => Some(name),
    }
}

impl Entered {
    pub fn read(pid: Pid) -> Option<Self> {
        let registers = Registers::read(pid)?;
        Some(Self {
            number: registers.number(),
            arguments: registers.arguments(),
            counter: registers.counter(),
        })
    }

    fn listed(&self) -> Option<(Call, Naming)> {
        let (_, call, naming) = CALLS
            .iter()
            .find(|(numbers, ..)| numbers[COLUMN] == self.number)?;
        Some((*call, *naming))
    }

    pub fn kind(&self) -> Option<Call> {
        self.listed().map(|(call, _)| call)
    }

    /// Nothing unless it names a file, a program, a socket or a descriptor.
    pub fn begun(&self, pid: Pid) -> Option<Begun> {
        let (call, naming) = self.listed()?;
        let [first, second, third, ..] = self.arguments;
        let path = match naming {
            Descriptor(index) => {
                return Some(Begun {
                    call,
                    path: String::new(),
                    descriptor: Some(self.arguments[index] as i32),
                });
            }
            SocketAddress => socket_name(pid, second, third)?,
            Path => memory::string(pid, first as usize),
            DirectoryAndPath => path_at(pid, first, second)?,
        };
        if path.is_empty() {
            None
        } else {
            Some(Begun {
                call,
                path,
                descriptor: None,
            })
        }
    }

    /// The file that it is about to run.
    pub fn executed(&self, pid: Pid) -> Option<String> {
        let [first, second, ..] = self.arguments;
        if self.kind() == Some(Call::Execute) {
            return Some(memory::string(pid, first as usize));
        } else if self.number != EXECUTE_AT {
            return None;
        }
        let path = path_at(pid, first, second)?;
        if path.is_empty() {
            proc_link(pid, &format!("fd/{}", first as i32))
        } else {
            Some(path)
        }
    }

    pub fn file_mapping(&self) -> Option<FileMapping> {
        // 32-bit Arm has `mmap2`, which counts in these units.
        const OFFSET_UNIT: u64 = if cfg!(target_arch = "arm") { 4096 } else { 1 };
        let [_, _, protection, flags, descriptor, offset] = self.arguments;
        let kind = flags as i32 & (libc::MAP_PRIVATE | libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        if self.kind() != Some(Call::Mmap) || kind != libc::MAP_PRIVATE {
            return None;
        }
        Some(FileMapping {
            descriptor: descriptor as i32,
            offset: offset as usize as u64 * OFFSET_UNIT,
            is_code: protection as i32 & libc::PROT_EXEC != 0,
        })
    }

    /// The directory that it was not allowed to make. Call it when the call has ended.
    pub fn refused_directory(&self, pid: Pid) -> Option<String> {
        const REFUSALS: [i32; 4] = [libc::EACCES, libc::EROFS, libc::EPERM, libc::ENOTDIR];
        let [first, second, ..] = self.arguments;
        let path = match self.number {
            MAKE_DIRECTORY if MAKE_DIRECTORY >= 0 => memory::string(pid, first as usize),
            MAKE_DIRECTORY_AT => path_at(pid, first, second)?,
            _ => return None,
        };
        let errno = -Registers::read(pid)?.result() as i32;
        if REFUSALS.contains(&errno) {
            Some(path)
        } else {
            None
        }
    }

    /// It writes to standard output or error.
    pub fn prints(&self) -> bool {
        [WRITE, WRITE_PIECES].contains(&self.number) && [1, 2].contains(&self.arguments[0])
    }

    pub fn tracing(&self) -> Option<Tracing> {
        // From the kernel's `linux/ptrace.h`.
        const TRACE_ME: c_long = 0;
        const ATTACH: c_long = 16;
        const SEIZE: c_long = 0x4206;
        let [first, second, ..] = self.arguments;
        match (self.number, first) {
            (CLONE, flags) if flags & c_long::from(libc::CLONE_UNTRACED) != 0 => {
                Some(Tracing::ByHelper)
            }
            (PTRACE, TRACE_ME) => Some(Tracing::ByParent),
            (PTRACE, ATTACH | SEIZE) => Some(Tracing::Of(Pid::from_raw(second as i32))),
            _ => None,
        }
    }

    /// Hands on the text that it has written to standard output or error. Call it when the call has
    /// ended.
    pub fn each_printed(&self, pid: Pid, take: &mut dyn FnMut(&[u8])) {
        let [_, address, length, ..] = self.arguments.map(|argument| argument as usize);
        if !self.prints() {
            return;
        }
        let result = Registers::read(pid).map(|registers| registers.result());
        let Some(mut left) = result.and_then(|written| usize::try_from(written).ok()) else {
            return;
        };
        let areas = match self.number {
            WRITE => vec![address, length],
            _ => memory::words(pid, address).take(2 * length).collect(),
        };
        for area in areas.chunks_exact(2) {
            let written = area[1].min(left);
            left -= written;
            for offset in (0..written).step_by(PIECE_BYTES) {
                let piece = memory::bytes(pid, area[0] + offset, PIECE_BYTES.min(written - offset));
                // Such output is data, and no message.
                if piece.contains(&0) {
                    return;
                }
                take(&piece);
            }
        }
    }

    /// It waits with no time limit, in a way that the kernel does not take up again after a signal
    /// (signal(7)).
    pub fn is_endless_wait(&self) -> bool {
        let [_, _, third, fourth, ..] = self.arguments;
        match self.number {
            EPOLL_WAIT_2 => fourth == 0,
            SIGNAL_WAIT => third == 0,
            number => EPOLL_WAITS.contains(&number) && (fourth as i32) < 0,
        }
    }

    /// If the task is just returning from this call with `EINTR`, makes it enter the call again.
    pub fn repeat_if_interrupted(&self, pid: Pid) -> Option<()> {
        let registers = Registers::read(pid)?;
        if registers.counter() != self.counter || registers.result() != -c_long::from(libc::EINTR) {
            return None;
        }
        registers.repeating(self.number, self.arguments).write(pid)
    }
}

/// A call that has begun, with what it names.
pub struct Begun {
    pub call: Call,
    pub path: String,
    descriptor: Option<i32>,
}

impl Begun {
    /// The path and the error. Nothing for an end that says nothing, such as an `mmap` that worked.
    pub fn end(self, pid: Pid) -> Option<(String, Option<Errno>)> {
        use nix::errno::Errno as Raw;
        let errno = match Registers::read(pid)?.result() {
            result @ -4095..0 => match Raw::from_raw(-result as i32) {
                // The call will be made again, or goes on by itself.
                Raw::EINTR | Raw::EAGAIN | Raw::EINPROGRESS | Raw::ENOSYS | Raw::UnknownErrno => {
                    return None;
                }
                Raw::EEXIST => None,
                raw => Some(Errno::named(&format!("{raw:?}"))),
            },
            _ => None,
        };
        match (self.descriptor, errno) {
            (None, _) => Some((self.path, errno)),
            (Some(_), None) if self.call == Call::Mmap => None,
            (Some(..0), _) if self.call == Call::Mmap => Some((String::new(), errno)),
            (Some(_), Some(Errno::NoMemory)) if self.call == Call::Mmap => {
                Some((String::new(), errno))
            }
            (Some(descriptor), _) => {
                let node = proc_link(pid, &format!("fd/{descriptor}"))
                    .filter(|file| crate::trace::is_node(file))?;
                Some((node, errno))
            }
        }
    }
}
