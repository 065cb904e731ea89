//! Decides when a thread runs without a stop at each system call.
//!
//! A driver makes system calls for every launch, and a stop costs more than a small kernel. So a
//! thread that does nothing else is let run, once its process has launched many kernels. The
//! wrapper still reports every failed call. That, or any signal, makes the thread stop again.

/// A thread may be let run after so many calls in a row that opened and printed nothing.
const PLAIN_CALLS: u32 = 64;
/// Its process must have launched so many kernels since the thread last had news.
const LAUNCHES: u64 = 128;

#[derive(Clone, Copy, Default)]
pub struct Pace {
    plain_calls: u32,
    /// The process's launches when the row of plain calls was first long enough.
    launches_before: Option<u64>,
    pub runs_free: bool,
}

impl Pace {
    /// Counts a call that was of no interest. Says whether it is time to look at the launches.
    pub fn is_due(&mut self) -> bool {
        self.plain_calls = self.plain_calls.wrapping_add(1);
        self.plain_calls.is_multiple_of(PLAIN_CALLS)
    }

    pub fn is_busy(&mut self, launches: u64) -> bool {
        launches.saturating_sub(*self.launches_before.get_or_insert(launches)) >= LAUNCHES
    }
}
