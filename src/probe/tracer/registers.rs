//! The registers of a stopped thread, on x86-64, aarch64 and 32-bit Arm.

use nix::errno::Errno;
use nix::libc::{self, c_long};
use nix::unistd::Pid;

/// Where the kernel's `NT_PRSTATUS` has each part of a system call, and how many words it has.
#[derive(Clone, Copy)]
struct Layout {
    number: usize,
    arguments: [usize; 6],
    result: usize,
    stack: usize,
    counter: usize,
    words: usize,
}

/// The kernel's `asm/ptrace.h` and `asm/user_64.h`.
const LAYOUT: Option<Layout> = if cfg!(target_arch = "x86_64") {
    Some(Layout {
        number: 15,
        arguments: [14, 13, 12, 7, 9, 8],
        result: 10,
        stack: 19,
        counter: 16,
        words: 27,
    })
} else if cfg!(target_arch = "aarch64") {
    Some(Layout {
        number: 8,
        arguments: [0, 1, 2, 3, 4, 5],
        result: 0,
        stack: 31,
        counter: 32,
        words: 34,
    })
} else if cfg!(target_arch = "arm") {
    Some(Layout {
        number: 7,
        arguments: [0, 1, 2, 3, 4, 5],
        result: 0,
        stack: 13,
        counter: 15,
        words: 18,
    })
} else {
    None
};

pub const IS_SUPPORTED: bool = LAYOUT.is_some();

/// On 32-bit Arm: the status register, its bit for Thumb code, and its state of an `IT` block.
const ARM_STATUS: usize = 16;
const THUMB: c_long = 0x20;
const IF_THEN: c_long = 0x0600_fc00;

#[derive(Clone, Copy)]
pub struct Registers {
    words: [c_long; 34],
    layout: Layout,
}

impl Registers {
    fn transfer(&mut self, thread: Pid, is_write: bool) -> Option<()> {
        let length = self.layout.words * size_of::<c_long>();
        let mut area = libc::iovec {
            iov_base: self.words.as_mut_ptr().cast(),
            iov_len: if is_write {
                length
            } else {
                size_of_val(&self.words)
            },
        };
        let request = if is_write {
            libc::PTRACE_SETREGSET
        } else {
            libc::PTRACE_GETREGSET
        };
        let set = libc::c_ulong::from(goblin::elf::note::NT_PRSTATUS);
        // SAFETY: the kernel touches at most `iov_len` bytes of `words`, and writes the length to
        // `area`. Both outlive the call.
        let status = unsafe { libc::ptrace(request, thread.as_raw(), set, &raw mut area) };
        Errno::result(status).ok()?;
        if area.iov_len == length {
            Some(())
        } else {
            None
        }
    }

    /// Nothing for a process of another architecture, whose calls have other numbers.
    pub fn read(thread: Pid) -> Option<Self> {
        let mut registers = Self {
            words: [0; 34],
            layout: LAYOUT?,
        };
        registers.transfer(thread, false)?;
        Some(registers)
    }

    pub fn write(mut self, thread: Pid) -> Option<()> {
        self.transfer(thread, true)
    }

    pub fn number(&self) -> c_long {
        self.words[self.layout.number]
    }

    pub fn arguments(&self) -> [c_long; 6] {
        self.layout.arguments.map(|index| self.words[index])
    }

    pub fn result(&self) -> c_long {
        self.words[self.layout.result]
    }

    pub fn stack(&self) -> usize {
        self.words[self.layout.stack] as usize
    }

    pub fn counter(&self) -> usize {
        self.words[self.layout.counter] as usize
    }

    /// For a thread that has just left a system call: it makes that call again, with these
    /// arguments.
    pub fn repeating(mut self, number: c_long, arguments: [c_long; 6]) -> Self {
        // The result has replaced the call's number on x86-64, and its first argument on Arm.
        self.words[self.layout.result] = number;
        for (index, argument) in self.layout.arguments.into_iter().zip(arguments) {
            self.words[index] = argument;
        }
        let is_thumb = cfg!(target_arch = "arm") && self.words[ARM_STATUS] & THUMB != 0;
        let is_short = is_thumb || cfg!(target_arch = "x86_64");
        self.words[self.layout.counter] -= if is_short { 2 } else { 4 };
        self
    }

    /// The thread goes on as if a function had returned there. On 32-bit Arm, the code there must
    /// not be Thumb code.
    pub fn returning(mut self, counter: usize, stack: usize, result: c_long) -> Self {
        self.words[self.layout.counter] = counter as c_long;
        self.words[self.layout.stack] = stack as c_long;
        self.words[self.layout.result] = result;
        if cfg!(target_arch = "arm") {
            self.words[ARM_STATUS] &= !(THUMB | IF_THEN);
        }
        self
    }
}
