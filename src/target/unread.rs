//! The record of reads that could not be made. It is what keeps "unknown" from turning into
//! "absent".
//!
//! Every read of a target passes through here, so a caller that drops the error still leaves a
//! trace, which becomes a `not-checked` note. Code that concludes something from an absence asks
//! through [`Target::if_all_read`].

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::tree::{Contents, Miss};

const MAX_RECORDED: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Unread {
    pub path: String,
    pub miss: Miss,
}

impl Unread {
    pub fn parts(&self) -> (&str, &Miss) {
        (&self.path, &self.miss)
    }
}

#[derive(Default)]
pub(super) struct Record {
    reads: RefCell<Vec<Unread>>,
    /// Counts repeats, and goes on when the list is full.
    failures: Cell<usize>,
}

impl Record {
    pub fn add(&self, path: &str, miss: &Miss) {
        self.failures.set(self.failures.get() + 1);
        let mut reads = self.reads.borrow_mut();
        if reads.len() < MAX_RECORDED && reads.iter().all(|known| known.path != path) {
            reads.push(Unread {
                path: path.to_owned(),
                miss: miss.clone(),
            });
        }
    }
}

/// An open file. An image may have kept only some of its pages.
pub(super) struct RecordedFile {
    pub file: Box<dyn Contents>,
    pub path: String,
    pub record: Rc<Record>,
}

impl Contents for RecordedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let read = self.file.read_at(buffer, offset);
        read.inspect_err(|error| {
            self.record.add(
                &self.path,
                &Miss::Unchecked {
                    reason: error.to_string(),
                },
            )
        })
    }
}

impl Target {
    pub fn unread(&self) -> Vec<Unread> {
        self.record.reads.borrow().clone()
    }

    /// The answer of `look`, unless one of its reads could not be made.
    pub fn if_all_read<T>(&self, look: impl FnOnce() -> T) -> Option<T> {
        let before = self.record.failures.get();
        let answer = look();
        if self.record.failures.get() != before {
            return None;
        }
        Some(answer)
    }

    /// For a look that is often refused, and from whose failure nothing is concluded.
    pub fn ignoring_unread<T>(&self, look: impl FnOnce() -> T) -> T {
        let length = self.record.reads.borrow().len();
        let failures = self.record.failures.get();
        let answer = look();
        self.record.reads.borrow_mut().truncate(length);
        self.record.failures.set(failures);
        answer
    }

    /// For what cldoctor reads for its own sake: there a refusal says nothing about the target
    /// either.
    pub fn needed<T>(&self, path: &str, read: Result<T, Miss>) -> Option<T> {
        if let Err(miss @ (Miss::Denied { .. } | Miss::TooLarge)) = &read {
            self.record.add(path, miss);
        }
        read.ok()
    }

    /// The path leads nowhere. Unlike `!exists`, this is false for what cannot be seen.
    pub fn lacks(&self, path: &str) -> bool {
        self.resolve(path).is_err_and(|miss| !miss.hides_content())
    }
}
