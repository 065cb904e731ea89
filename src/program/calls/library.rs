//! One wrapped library, in a process and its children of `fork`: its counters as they were last
//! read, and what its stops have shown.

use std::collections::HashMap;
use std::mem::offset_of;
use std::rc::Rc;
use std::time::Instant;

use nix::unistd::Pid;

use super::redirect::{OpenclFile, Placement};
use super::wrapper::{
    AT_FAILURE, AT_SUCCESS, BEFORE, BUFFERS, Entry, LOG_ENTRIES, Slot, TABLE_ENTRIES, Table, WORD,
};
use crate::api::{self, FUNCTIONS, Role};
use crate::facts::calls::{FailedCall, Kernel, Later};
use crate::probe::tracer::memory;

/// Each stop takes some hundred microseconds, so a function stops only so often. It is still
/// counted after that.
const MAX_STOPS: u32 = 1024;
/// Programs ask for properties in loops, and expect some to fail.
const MAX_ROUTINE_STOPS: u32 = 32;
/// With more, the wrapper would search the table for long. Further kernels are counted by device.
pub const MAX_NAMED_KERNELS: usize = TABLE_ENTRIES / 2;
const MAX_KERNELS: usize = TABLE_ENTRIES * 3 / 4;

/// A kernel on a device: one entry of the wrapper's table.
pub struct Launched {
    pub position: usize,
    pub device: Option<usize>,
    pub kernel: Kernel,
    /// The launch came through another wrapped library, which counts it.
    pub is_nested: bool,
    pub count: u64,
}

/// A failed call whose process may still recover.
pub struct OpenFailure {
    pub call: FailedCall,
    pub process: Pid,
    /// The kernels that it is about.
    pub kernels: Vec<String>,
    /// What had succeeded by then.
    pub before: Later,
}

pub struct Library {
    pub file: Rc<OpenclFile>,
    pub placement: Placement,
    pub loaded: Instant,
    /// By position in [`FUNCTIONS`].
    pub slots: Vec<Slot>,
    /// For a function that is in a call: since when none of its calls has returned.
    stalled: Vec<Option<Instant>>,
    stop_counts: Vec<u32>,
    /// By key.
    pub kernels: HashMap<usize, Launched>,
    last_key: usize,
    /// From the handle of a device to its position in the record.
    pub devices: HashMap<u64, usize>,
    pub failures: Vec<OpenFailure>,
    pub free_buffers: Vec<usize>,
    /// Another wrapped library passes its calls on to this one.
    pub is_inner: bool,
}

fn stops_of(role: Role, name: &str) -> usize {
    match role {
        Role::Build => BEFORE | AT_SUCCESS | AT_FAILURE,
        Role::Launch => BEFORE | AT_FAILURE,
        Role::Context | Role::ContextOfType => AT_SUCCESS | AT_FAILURE,
        Role::Lookup if name != api::DLSYM => AT_SUCCESS | AT_FAILURE,
        _ => AT_FAILURE,
    }
}

/// A program that fails to do one of these may try another.
fn purpose(role: Role) -> Role {
    match role {
        Role::Context | Role::ContextOfType => Role::Devices,
        Role::Image => Role::Buffer,
        other => other,
    }
}

impl Library {
    pub fn new(thread: Pid, file: Rc<OpenclFile>, placement: Placement) -> Self {
        for (position, function) in FUNCTIONS.iter().enumerate() {
            let stops = stops_of(function.role(), function.name);
            memory::write_word(thread, placement.slot(position), stops);
        }
        Self {
            file,
            placement,
            loaded: Instant::now(),
            slots: vec![Slot::default(); FUNCTIONS.len()],
            stalled: vec![None; FUNCTIONS.len()],
            stop_counts: vec![0; FUNCTIONS.len()],
            kernels: HashMap::new(),
            last_key: 0,
            devices: HashMap::new(),
            failures: Vec::new(),
            free_buffers: (0..BUFFERS).collect(),
            is_inner: false,
        }
    }

    /// Reads the counters of the functions. The thread need not be stopped.
    pub fn read_slots(&mut self, thread: Pid) -> Option<()> {
        let words = memory::block(
            thread,
            self.placement.slot(0),
            self.slots.len() * Slot::WORDS,
        )?;
        for (position, words) in words.as_chunks().0.iter().enumerate() {
            let slot = Slot::from_words(*words);
            let has_returned = slot.ended() != self.slots[position].ended();
            if has_returned || !slot.is_in_call() {
                self.stalled[position] = None;
            }
            if slot.is_in_call() {
                self.stalled[position].get_or_insert_with(Instant::now);
            }
            self.slots[position] = slot;
        }
        Some(())
    }

    /// Reads those of the kernels too.
    pub fn read_all(&mut self, thread: Pid) -> Option<()> {
        self.read_slots(thread)?;
        if self.kernels.is_empty() {
            return Some(());
        }
        let table = memory::block(thread, self.placement.table(), size_of::<Table>() / WORD)?;
        self.last_key = table[offset_of!(Table, last_key) / WORD];
        for launched in self.kernels.values_mut() {
            let count = entry_offset(launched.position) + offset_of!(Entry, count);
            launched.count = table[count / WORD] as u64;
        }
        Some(())
    }

    /// Counts a stop after a call, and ends such stops when there have been enough.
    pub fn count_stop(&mut self, thread: Pid, function: usize, stop: usize) {
        let limit = match FUNCTIONS[function].role() {
            Role::Query | Role::Reference | Role::Context | Role::ContextOfType => {
                MAX_ROUTINE_STOPS
            }
            _ => MAX_STOPS,
        };
        self.stop_counts[function] += 1;
        if self.stop_counts[function] >= limit {
            self.stop_counts[function] = 0;
            // Without a stop after a build, the one before it is of no use.
            let is_build = FUNCTIONS[function].role() == Role::Build;
            let bits = stop | if is_build { BEFORE } else { 0 };
            self.end_stops(thread, function, bits);
        }
    }

    pub fn end_stops(&self, thread: Pid, function: usize, bits: usize) -> Option<()> {
        let address = self.placement.slot(function);
        memory::write_word(thread, address, memory::word(thread, address)? & !bits)
    }

    /// For a process that goes on unwatched. Otherwise it would find that out by one more signal.
    pub fn end_all_stops(&self, process: Pid) {
        for function in 0..FUNCTIONS.len() {
            memory::write_word_meanwhile(process, self.placement.slot(function), 0);
        }
    }

    /// The address of a kernel's entry. Nothing if the table is full.
    pub fn add_kernel(&mut self, thread: Pid, key: usize, launched: Launched) -> Option<usize> {
        if !self.kernels.contains_key(&key) {
            if self.kernels.len() >= MAX_KERNELS {
                return None;
            }
            let mut position = key % TABLE_ENTRIES;
            while self
                .kernels
                .values()
                .any(|known| known.position == position)
            {
                position = (position + 1) % TABLE_ENTRIES;
            }
            let entry = self.placement.table() + entry_offset(position);
            memory::write_word(thread, entry + offset_of!(Entry, key), key)?;
            self.kernels.insert(
                key,
                Launched {
                    position,
                    ..launched
                },
            );
        }
        Some(self.placement.table() + entry_offset(self.kernels[&key].position))
    }

    pub fn has_failed_to_build(&self, program: u64) -> bool {
        let mut calls = self.failures.iter().map(|open| &open.call);
        calls.any(|call| call.role() == Role::Build && call.arguments[0] == program)
    }

    pub fn last_launched(&self) -> Option<&Launched> {
        self.kernels.get(&self.last_key)
    }

    /// The device, if the program has chosen only one.
    pub fn only_device(&self) -> Option<usize> {
        match crate::text::unique(self.devices.values().copied())[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    fn sum(&self, count: fn(&Slot) -> usize, is_wanted: impl Fn(Role) -> bool) -> u64 {
        let mut sum = 0;
        for (function, slot) in FUNCTIONS.iter().zip(&self.slots) {
            if is_wanted(function.role()) {
                sum += count(slot) as u64;
            }
        }
        sum
    }

    pub fn begun(&self, roles: &[Role]) -> u64 {
        self.sum(|slot| slot.begun, |role| roles.contains(&role))
    }

    pub fn launches(&self) -> u64 {
        self.sum(|slot| slot.passed, |role| role == Role::Launch)
    }

    /// What has succeeded so far, of all that bears on a failure.
    pub fn progress(&self, role: Role, kernels: &[String]) -> Later {
        let own = self.kernels.values();
        let own = own.filter(|launched| kernels.contains(&launched.kernel.name));
        Later {
            calls: self.sum(
                |slot| slot.begun,
                |other| ![Role::Reference, Role::Lookup].contains(&other),
            ),
            alike: self.sum(|slot| slot.passed, |other| purpose(other) == purpose(role)),
            builds: self.sum(|slot| slot.passed, |other| other == Role::Build),
            launches: self.launches(),
            own_launches: own.map(|launched| launched.count).sum(),
        }
    }

    /// The function that has gone longest without a return, and since when.
    pub fn longest_call(&self) -> Option<(&'static str, Instant)> {
        let mut calls = Vec::new();
        for (function, since) in FUNCTIONS.iter().zip(&self.stalled) {
            if let Some(since) = since
                && function.name != api::DLSYM
            {
                calls.push((function.name, *since));
            }
        }
        calls.into_iter().min_by_key(|(_, since)| *since)
    }

    /// The arguments of a kernel that were set. Nothing if the wrapper may have missed one.
    pub fn arguments_set(&self, thread: Pid, kernel: u64) -> Option<Vec<u32>> {
        let begun = |name: &str| Some(self.slots[api::position(name)?].begun);
        let count = begun("clSetKernelArg")?;
        if count > LOG_ENTRIES || begun("clSetKernelArgSVMPointer")? + begun("clCloneKernel")? > 0 {
            return None;
        }
        let log = memory::block(thread, self.placement.log(), 2 * count)?;
        let own = log.chunks(2).filter(|pair| pair[0] as u64 == kernel);
        Some(own.map(|pair| pair[1] as u32).collect())
    }
}

fn entry_offset(position: usize) -> usize {
    offset_of!(Table, entries) + position * size_of::<Entry>()
}
