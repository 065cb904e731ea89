//! Gives a traced process new memory. One of its threads has just made an `mmap`, and is made to
//! repeat it with other arguments.

use nix::libc::{self, c_long};
use nix::unistd::Pid;

use super::registers::Registers;

/// From the kernel's `linux/ptrace.h`.
const GET_SIGNAL_MASK: u16 = 0x420a;
const SET_SIGNAL_MASK: u16 = 0x420b;

#[derive(Clone, Copy)]
pub struct Area {
    pub bytes: usize,
    pub protection: i32,
    pub flags: i32,
}

pub struct Allocation {
    /// At the end of the thread's own call.
    registers: Registers,
    number: c_long,
    signal_mask: u64,
    wanted: Vec<Area>,
    addresses: Vec<usize>,
}

pub enum Progress {
    Running(Box<Allocation>),
    /// The thread is back at the end of its own call. These are in the order of the areas.
    Done(Vec<usize>),
    Refused,
}

fn transfer_mask(request: u16, thread: Pid, mut mask: u64) -> Option<u64> {
    // SAFETY: the kernel touches the eight bytes of `mask`, which outlives the call.
    let status = unsafe {
        libc::ptrace(
            request.into(),
            thread.as_raw(),
            size_of::<u64>(),
            &raw mut mask,
        )
    };
    if status == 0 { Some(mask) } else { None }
}

impl Allocation {
    /// The thread must stand at the end of an `mmap`, which has this number. Let it run to the end
    /// of its next system call, and then call [`Self::advance`].
    pub fn start(thread: Pid, number: c_long, wanted: Vec<Area>) -> Option<Box<Self>> {
        let allocation = Self {
            registers: Registers::read(thread)?,
            number,
            signal_mask: transfer_mask(GET_SIGNAL_MASK, thread, 0)?,
            wanted,
            addresses: Vec::new(),
        };
        // A handler would run with these registers, and make calls of its own.
        transfer_mask(SET_SIGNAL_MASK, thread, u64::MAX)?;
        allocation.ask(thread)?;
        Some(Box::new(allocation))
    }

    fn ask(&self, thread: Pid) -> Option<()> {
        let area = self.wanted.get(self.addresses.len())?;
        let flags = area.flags | libc::MAP_ANONYMOUS;
        let bytes = area.bytes as c_long;
        let arguments = [0, bytes, area.protection.into(), flags.into(), -1, 0];
        self.registers
            .repeating(self.number, arguments)
            .write(thread)
    }

    pub fn advance(mut self: Box<Self>, thread: Pid) -> Progress {
        let result = Registers::read(thread).map(|registers| registers.result());
        if let Some(address) = result.filter(|result| !(-4095..=0).contains(result)) {
            self.addresses.push(address as usize);
            if self.ask(thread).is_some() {
                return Progress::Running(self);
            }
        }
        // Both fail only for a thread that is gone.
        self.registers.write(thread);
        transfer_mask(SET_SIGNAL_MASK, thread, self.signal_mask);
        if self.addresses.len() == self.wanted.len() {
            Progress::Done(self.addresses)
        } else {
            Progress::Refused
        }
    }
}
