//! When a call has taken too long. A driver may compile in any call, so one that computes gets the
//! time of a build, and one that waits gets less.

use std::time::{Duration, Instant};

use super::processes;
use super::supervisor::Ending;

/// With the default timeout, this is a minute. The slowest driver that was measured needs 2 seconds
/// on a PC, and a board's core may be 20 times slower.
const BUILD_FACTOR: u32 = 6;
/// How long a caller at its deadline is watched for signs of work.
const WATCH: Duration = Duration::from_millis(300);
/// How many deadlines of a build a caller is given that is starved of the processor.
const PATIENCE: u32 = 4;

pub struct Deadline {
    may_wait: Duration,
    may_compute: Duration,
    started: Instant,
    /// When it was last seen to want the processor.
    active: Instant,
    next_look: Duration,
    /// Taken only once the call proves slow, since it costs a look at every process.
    processor_time_at_start: Option<Duration>,
    /// What it sent meanwhile is read before it is called hung.
    has_waited_too_long: bool,
}

impl Deadline {
    /// A call that `is_long` may wait for a compiler or a GPU that cldoctor cannot see.
    pub fn new(timeout: Duration, is_long: bool) -> Self {
        let may_compute = timeout * BUILD_FACTOR;
        let may_wait = if is_long { may_compute } else { timeout };
        Self {
            may_wait,
            may_compute,
            started: Instant::now(),
            active: Instant::now(),
            next_look: may_wait,
            processor_time_at_start: None,
            has_waited_too_long: false,
        }
    }

    pub fn check(&mut self, caller: u32) -> Option<Ending> {
        let elapsed = self.started.elapsed();
        if elapsed < self.may_wait / 10 {
            return None;
        }
        let processor_time = || processes::processor_time(caller);
        let at_start = *self
            .processor_time_at_start
            .get_or_insert_with(processor_time);
        if self.has_waited_too_long {
            let seconds = self.may_wait.as_secs_f64();
            return Some(Ending::Hung { seconds });
        }
        if elapsed < self.next_look {
            return None;
        }
        if processor_time() >= at_start + self.may_compute {
            let seconds = self.may_compute.as_secs_f64();
            return Some(Ending::Spinning { seconds });
        }
        let limit = self.may_compute * PATIENCE;
        if !processes::wants_processor(caller, WATCH) {
            self.has_waited_too_long = self.active.elapsed() >= self.may_wait;
        } else if elapsed > limit + WATCH {
            let seconds = limit.as_secs_f64();
            return Some(Ending::Busy { seconds });
        } else {
            self.active = Instant::now();
        }
        // A look keeps the supervisor from reading, so there is a pause between two.
        self.next_look = self.started.elapsed() + self.may_wait.min(WATCH);
        None
    }
}
