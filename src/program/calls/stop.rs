//! One call in the wrapper, as its frame shows it.

use std::mem::offset_of;

use nix::unistd::Pid;

use super::wrapper::{self, Frame, MARK, MAX_WORDS, NAME_BYTES, WORD};
use crate::api::{Function, Returns};
use crate::probe::tracer::memory;
use crate::text;

/// A copy of a [`Frame`].
pub struct Stop {
    pub thread: Pid,
    pub address: usize,
    words: Vec<usize>,
}

impl Stop {
    /// Nothing if no frame is in use at that address.
    pub fn read(thread: Pid, address: usize) -> Option<Self> {
        let mark = memory::word(thread, address.wrapping_add(offset_of!(Frame, mark)))?;
        if mark != address ^ MARK {
            return None;
        }
        Some(Self {
            thread,
            address,
            words: memory::block(thread, address, size_of::<Frame>() / WORD)?,
        })
    }

    /// Takes an `offset_of!(Frame, ...)`.
    pub fn word(&self, offset: usize) -> usize {
        self.words[offset / WORD]
    }

    pub fn write(&self, offset: usize, value: usize) -> Option<()> {
        memory::write_word(self.thread, self.address + offset, value)
    }

    pub fn reason(&self) -> usize {
        self.word(offset_of!(Frame, stop))
    }

    pub fn descriptor(&self) -> usize {
        self.word(offset_of!(Frame, descriptor))
    }

    pub fn result(&self) -> u64 {
        self.word(offset_of!(Frame, result)) as u64
    }

    pub fn arguments(&self, function: &Function) -> Vec<u64> {
        let first = offset_of!(Frame, call.words) / WORD;
        wrapper::arguments(function, &self.words[first..first + MAX_WORDS])
    }

    /// For a call that has returned.
    pub fn status(&self, function: &Function) -> i32 {
        if function.returns() == Returns::Status {
            return self.result() as i32;
        }
        let place = self.arguments(function).pop();
        let Some(place) = place.filter(|_| function.has_status_argument()) else {
            return 0;
        };
        let bytes = memory::bytes(self.thread, place as usize, size_of::<i32>());
        bytes.try_into().map_or(0, i32::from_ne_bytes)
    }

    /// For a launch.
    pub fn kernel_name(&self) -> String {
        let first = offset_of!(Frame, name) / WORD;
        let words = &self.words[first..first + NAME_BYTES / WORD];
        let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
        text::from_bytes(&Vec::from_iter(bytes.take_while(|byte| *byte != 0)))
    }

    /// Has the thread make a call, and stop again.
    pub fn request(&self, function: &Function, real: usize, arguments: &[u64]) -> Option<()> {
        self.write(offset_of!(Frame, request.function), real)?;
        for (index, word) in wrapper::words(function, arguments).into_iter().enumerate() {
            self.write(offset_of!(Frame, request.words) + index * WORD, word)?;
        }
        self.write(offset_of!(Frame, reply), wrapper::ASK)
    }
}
