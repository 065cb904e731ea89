//! Questions to the OpenCL library of a watched process, which one of its own threads asks.
//!
//! A question may wait for a lock that another thread holds, so the tracer cannot wait for the
//! answer. A reader is therefore plain code that runs again and again: each time it gets the answers
//! so far, and the first question that it lacks is asked next.

use std::cell::RefCell;
use std::collections::HashMap;

use super::wrapper::BUFFER_BYTES;
use crate::probe::Properties;
use crate::text;

// From the Khronos header cl.h.
pub const PLATFORM_NAME: u32 = 0x0902;
pub const DEVICE_PLATFORM: u32 = 0x1031;
pub const CONTEXT_DEVICES: u32 = 0x1081;
pub const QUEUE_DEVICE: u32 = 0x1091;
pub const PROGRAM_DEVICES: u32 = 0x1163;
pub const PROGRAM_SOURCE: u32 = 0x1164;
pub const PROGRAM_KERNEL_NAMES: u32 = 0x1168;
pub const BUILD_STATUS: u32 = 0x1181;
pub const BUILD_OPTIONS: u32 = 0x1182;
pub const BUILD_LOG: u32 = 0x1183;
pub const KERNEL_NAME: u32 = 0x1190;
pub const KERNEL_ARGUMENT_COUNT: u32 = 0x1191;
pub const KERNEL_WORK_GROUP_SIZE: u32 = 0x11B0;
pub const KERNEL_REQUIRED_SIZE: u32 = 0x11B1;
pub const KERNEL_LOCAL_MEMORY: u32 = 0x11B2;

/// A call whose last three arguments are the room, the buffer, and a place for the length.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    pub function: &'static str,
    pub first_arguments: Vec<u64>,
    /// Nothing if the answer says how long it is.
    pub bytes: Option<usize>,
    /// The bytes in one unit of the room and the length.
    pub unit: usize,
}

impl Question {
    /// One word of the buffer is for the length.
    pub fn room(&self) -> usize {
        self.bytes.unwrap_or(BUFFER_BYTES - size_of::<u64>()) / self.unit
    }
}

#[derive(Default)]
pub struct Answers {
    known: HashMap<Question, Option<Vec<u8>>>,
    wanted: RefCell<Option<Question>>,
}

impl Answers {
    /// Nothing if the question has failed, or is not answered yet.
    pub fn get(&self, question: Question) -> Option<&[u8]> {
        let Some(answer) = self.known.get(&question) else {
            self.wanted.borrow_mut().get_or_insert(question);
            return None;
        };
        answer.as_deref()
    }

    pub fn take_wanted(&mut self) -> Option<Question> {
        self.wanted.take()
    }

    pub fn add(&mut self, question: Question, answer: Option<Vec<u8>>) {
        self.known.insert(question, answer);
    }

    /// `handles` are the arguments that come before the property's number.
    pub fn object(&self, function: &'static str, handles: &[u64]) -> Object<'_> {
        Object {
            answers: self,
            function,
            handles: handles.to_vec(),
        }
    }
}

pub struct Object<'a> {
    answers: &'a Answers,
    function: &'static str,
    handles: Vec<u64>,
}

impl Object<'_> {
    fn ask(&self, key: u32, bytes: Option<usize>) -> Option<&[u8]> {
        if self.handles.contains(&0) {
            return None;
        }
        self.answers.get(Question {
            function: self.function,
            first_arguments: [&self.handles[..], &[key.into()]].concat(),
            bytes,
            unit: 1,
        })
    }

    pub fn handles(&self, key: u32) -> Vec<u64> {
        let words = crate::probe::tracer::memory::to_words(self.ask(key, None).unwrap_or_default());
        words.into_iter().map(|word| word as u64).collect()
    }
}

impl Properties for Object<'_> {
    fn bytes<const N: usize>(&self, key: u32) -> Option<[u8; N]> {
        self.ask(key, Some(N))?.try_into().ok()
    }

    fn text(&self, key: u32) -> Option<String> {
        let bytes = self.ask(key, None)?;
        let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
        Some(text::from_bytes(&bytes[..end]).trim().to_owned())
    }
}
