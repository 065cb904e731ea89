//! The machine code that stands between a watched program and its OpenCL library, and the layout of
//! its data.
//!
//! It is machine code because it runs in another process, whose C library may be any or none, and
//! must need no loading and no relocation. cldoctor never runs it: it is data that is copied. The
//! three files beside this one do the same, step for step:
//!
//! 1. Copy the arguments into a [`Frame`]. If the place for the status is null, pass its own.
//! 2. Count the call, and keep its largest size and its first arguments where that is wanted.
//! 3. For a launch, ask for the kernel's name and the queue's device, and look the pair up in a table.
//! 4. Stop for the tracer, if it wants that. Call the real function. Stop again, if it wants that.
//! 5. Count the result, and return it.
//!
//! To stop, the thread sends itself `SIGURG`, with every other signal blocked. That needs no stop
//! at system calls, and the signal is ignored if the tracer is gone. A trap instruction would
//! remove the program's handler if it blocks `SIGTRAP`. At a stop, the tracer may have the thread
//! make a call and stop again. `tests/cli/calls.rs` and `tests/board/arm.rs` test all three.

use std::mem::offset_of;

use nix::libc;

use crate::api::{self, Function, Returns};

pub const WORD: usize = size_of::<usize>();
/// `clEnqueueReadBufferRect` takes so many, and on 32-bit Arm so does `clEnqueueMapImage`.
pub const MAX_WORDS: usize = 14;
const REGISTER_WORDS: usize = if cfg!(target_arch = "x86_64") {
    6
} else if cfg!(target_arch = "aarch64") {
    8
} else {
    4
};
pub const NAME_BYTES: usize = 256;
/// A power of two.
pub const TABLE_ENTRIES: usize = 2048;
pub const LOG_ENTRIES: usize = 4096;
pub const BUFFERS: usize = 8;
/// A driver gives all of a build log or nothing, and PoCL lists thousands of errors.
pub const BUFFER_BYTES: usize = 1 << 20;

/// A frame in use holds this, combined with its own address.
pub const MARK: usize = 0x5cd0_c70b;
pub const SIGNAL: i32 = libc::SIGURG;

/// Where the wrapper may stop. These are bits of [`Slot::stops`].
pub const BEFORE: usize = 1;
pub const AT_SUCCESS: usize = 2;
pub const AT_FAILURE: usize = 4;
/// The values of [`Frame::reply`].
pub const GO_ON: usize = 1;
pub const ASK: usize = 2;

/// The code starts with the pattern of a stub, and has two entries at fixed places.
pub const STUB_BYTES: usize = 16;
/// For `dlsym`. Its pseudo-handles depend on the caller's address, so such calls pass untouched.
pub const LOOKUP_ENTRY: usize = 16;
pub const ENTRY: usize = 64;
pub const CODE_BYTES: usize = 2560;

/// A function, and the words that it is called with.
#[repr(C)]
pub struct Call {
    pub function: usize,
    pub words: [usize; MAX_WORDS],
}

/// One call in progress. The stack pointer points to it while the wrapper runs.
#[repr(C, align(16))]
pub struct Frame {
    /// The arguments that go on the stack. The function may change them.
    outgoing: [usize; MAX_WORDS - 4],
    pub mark: usize,
    pub descriptor: usize,
    /// Why it has stopped, or zero.
    pub stop: usize,
    /// The tracer writes it. If it stays zero, the tracer is gone, and this function stops no more.
    pub reply: usize,
    /// While a call of cldoctor's own runs: where to go on if that call crashes.
    pub resume: usize,
    pub result: usize,
    /// `AT_SUCCESS` or `AT_FAILURE`.
    outcome: usize,
    status: usize,
    /// For a launch: the queue's device, the pair's key, and its [`Entry`] if it has one.
    pub device: usize,
    pub key: usize,
    pub entry: usize,
    /// The result of `request`.
    pub answer: usize,
    pub call: Call,
    pub request: Call,
    mask: u64,
    old_mask: u64,
    pub name: [u8; NAME_BYTES],
}

/// What the wrapper knows of one function. It follows that function's stub.
#[repr(C)]
#[derive(Default)]
pub struct Descriptor {
    pub entry: usize,
    pub real: usize,
    pub slot: usize,
    pub stack_words: usize,
    /// The word that points to the status, or zero.
    pub status_word: usize,
    pub size_word: usize,
    /// The call has failed if its result under this mask is zero, or with `fails_if_zero` at 0, if
    /// it is not.
    pub result_mask: usize,
    pub fails_if_zero: usize,
    /// Where the first two arguments of the first `log_room` calls go.
    pub log: usize,
    pub log_room: usize,
    /// For a launch: the table, and the real functions that are asked. One that is zero is skipped.
    pub table: usize,
    pub kernel_info: usize,
    pub queue_info: usize,
}

/// The state of one function. The counters change atomically.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub stops: usize,
    pub begun: usize,
    pub passed: usize,
    pub failed: usize,
    pub largest: usize,
}

/// The launches of one kernel on one device. Only the tracer adds an entry, and it leaves some free.
#[repr(C)]
pub struct Entry {
    pub key: usize,
    pub count: usize,
}

#[repr(C)]
pub struct Table {
    pub last_key: usize,
    pub entries: [Entry; TABLE_ENTRIES],
}

/// The writable memory. Children of `fork` share it, so that each call is counted once.
#[repr(C)]
pub struct Shared {
    pub slots: [Slot; api::FUNCTIONS.len()],
    pub table: Table,
    pub log: [[usize; 2]; LOG_ENTRIES],
    /// For the answers to the tracer's requests.
    pub buffers: [[u8; BUFFER_BYTES]; BUFFERS],
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm"))]
macro_rules! assemble {
    ($file:literal) => {
        std::arch::global_asm!(
            ".pushsection .rodata.cldoctor_wrapper, \"a\"",
            ".balign 64",
            ".globl cldoctor_wrapper",
            ".hidden cldoctor_wrapper",
            "cldoctor_wrapper:",
            ".Lwrapper:",
            include_str!($file),
            ".org .Lwrapper + {CODE_BYTES}",
            ".popsection",
            CODE_BYTES = const CODE_BYTES,
            STUB_BYTES = const STUB_BYTES,
            LOOKUP_ENTRY = const LOOKUP_ENTRY,
            ENTRY = const ENTRY,
            MARK = const MARK,
            BEFORE = const BEFORE,
            AT_SUCCESS = const AT_SUCCESS,
            AT_FAILURE = const AT_FAILURE,
            ASK = const ASK,
            NAME_BYTES = const NAME_BYTES,
            TABLE_MASK = const TABLE_ENTRIES - 1,
            SIGNAL = const SIGNAL,
            SIGNAL_BIT = const 1 << (SIGNAL - 1),
            SIG_SETMASK = const libc::SIG_SETMASK,
            SYS_SIGPROCMASK = const libc::SYS_rt_sigprocmask,
            SYS_GETPID = const libc::SYS_getpid,
            SYS_GETTID = const libc::SYS_gettid,
            SYS_TGKILL = const libc::SYS_tgkill,
            KERNEL_NAME = const super::question::KERNEL_NAME,
            QUEUE_DEVICE = const super::question::QUEUE_DEVICE,
            FRAME = const size_of::<Frame>(),
            F_MARK = const offset_of!(Frame, mark),
            F_DESCRIPTOR = const offset_of!(Frame, descriptor),
            F_STOP = const offset_of!(Frame, stop),
            F_REPLY = const offset_of!(Frame, reply),
            F_RESUME = const offset_of!(Frame, resume),
            F_RESULT = const offset_of!(Frame, result),
            F_OUTCOME = const offset_of!(Frame, outcome),
            F_STATUS = const offset_of!(Frame, status),
            F_DEVICE = const offset_of!(Frame, device),
            F_KEY = const offset_of!(Frame, key),
            F_ENTRY = const offset_of!(Frame, entry),
            F_ANSWER = const offset_of!(Frame, answer),
            F_CALL = const offset_of!(Frame, call),
            F_WORDS = const offset_of!(Frame, call.words),
            F_REQUEST = const offset_of!(Frame, request),
            F_MASK = const offset_of!(Frame, mask),
            F_OLD_MASK = const offset_of!(Frame, old_mask),
            F_NAME = const offset_of!(Frame, name),
            D_ENTRY = const offset_of!(Descriptor, entry),
            D_REAL = const offset_of!(Descriptor, real),
            D_SLOT = const offset_of!(Descriptor, slot),
            D_STACK_WORDS = const offset_of!(Descriptor, stack_words),
            D_STATUS_WORD = const offset_of!(Descriptor, status_word),
            D_SIZE_WORD = const offset_of!(Descriptor, size_word),
            D_RESULT_MASK = const offset_of!(Descriptor, result_mask),
            D_FAILS_IF_ZERO = const offset_of!(Descriptor, fails_if_zero),
            D_LOG = const offset_of!(Descriptor, log),
            D_LOG_ROOM = const offset_of!(Descriptor, log_room),
            D_TABLE = const offset_of!(Descriptor, table),
            D_KERNEL_INFO = const offset_of!(Descriptor, kernel_info),
            D_QUEUE_INFO = const offset_of!(Descriptor, queue_info),
            S_STOPS = const offset_of!(Slot, stops),
            S_BEGUN = const offset_of!(Slot, begun),
            S_PASSED = const offset_of!(Slot, passed),
            S_FAILED = const offset_of!(Slot, failed),
            S_LARGEST = const offset_of!(Slot, largest),
            T_LAST_KEY = const offset_of!(Table, last_key),
            T_ENTRIES = const offset_of!(Table, entries),
            E_COUNT = const offset_of!(Entry, count),
        );
    };
}

#[cfg(target_arch = "x86_64")]
assemble!("x86_64.s");
#[cfg(target_arch = "aarch64")]
assemble!("aarch64.s");
#[cfg(target_arch = "arm")]
assemble!("arm.s");

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm"))]
// SAFETY: the assembler defines it in read-only data, and `.org` gives it exactly this size.
unsafe extern "C" {
    #[link_name = "cldoctor_wrapper"]
    pub safe static CODE: [u8; CODE_BYTES];
}

/// No process is traced there.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm")))]
pub static CODE: [u8; CODE_BYTES] = [0; CODE_BYTES];

/// For each parameter, the words that hold it. On 32-bit Arm, 64 bits take an aligned pair.
fn places(function: &Function) -> Vec<std::ops::Range<usize>> {
    let mut places = Vec::new();
    let mut next: usize = 0;
    for letter in function.parameters.chars() {
        let count = if letter == 'q' { 8 / WORD } else { 1 };
        let start = next.next_multiple_of(count);
        next = start + count;
        places.push(start..next);
    }
    places
}

/// The arguments in the words of a call. One of 32 bits may have anything above them.
pub fn arguments(function: &Function, words: &[usize]) -> Vec<u64> {
    let mut arguments = Vec::new();
    for place in places(function) {
        let high = words[place.start + 1..place.end].first().unwrap_or(&0);
        arguments.push(words[place.start] as u64 | (*high as u64) << 32);
    }
    arguments
}

pub fn words(function: &Function, arguments: &[u64]) -> Vec<usize> {
    let mut words = Vec::new();
    for (place, argument) in places(function).into_iter().zip(arguments) {
        words.resize(place.start, 0);
        words.push(*argument as usize);
        words.resize(place.end, (argument >> 32) as usize);
    }
    words
}

impl Descriptor {
    /// The parts that follow from how the function is called.
    pub fn of(function: &Function) -> Self {
        let places = places(function);
        let count = places.last().map_or(0, |last| last.end);
        let returns = function.returns();
        Self {
            stack_words: count.saturating_sub(REGISTER_WORDS),
            status_word: if function.has_status_argument() {
                count - 1
            } else {
                0
            },
            size_word: function.size_argument().map_or(0, |at| places[at].start),
            result_mask: match returns {
                Returns::Status => u32::MAX as usize,
                Returns::Pointer => usize::MAX,
                Returns::Nothing => 0,
            },
            fails_if_zero: usize::from(returns == Returns::Pointer),
            ..Self::default()
        }
    }

    pub fn words(&self) -> [usize; size_of::<Self>() / WORD] {
        [
            self.entry,
            self.real,
            self.slot,
            self.stack_words,
            self.status_word,
            self.size_word,
            self.result_mask,
            self.fails_if_zero,
            self.log,
            self.log_room,
            self.table,
            self.kernel_info,
            self.queue_info,
        ]
    }
}

impl Slot {
    pub const WORDS: usize = size_of::<Self>() / WORD;

    pub fn from_words([stops, begun, passed, failed, largest]: [usize; Self::WORDS]) -> Self {
        Self {
            stops,
            begun,
            passed,
            failed,
            largest,
        }
    }

    pub fn ended(&self) -> usize {
        self.passed.wrapping_add(self.failed)
    }

    pub fn is_in_call(&self) -> bool {
        self.begun != self.ended()
    }
}
