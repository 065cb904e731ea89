//! Attends the command from its start until it has ended, and decides how long its background jobs
//! are watched.

use std::io;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal;

use super::follow::Follower;
use super::signals::{Held, Relay, SPREAD};
use super::start::Started;
use super::table::ProcessTable;
use crate::facts::run::{Exit, Run};
use crate::probe::tracer;

/// From `SIGTERM` to `SIGKILL`, and from there to giving up.
const PATIENCE: Duration = Duration::from_secs(2);
/// After so many stops, signals get their turn.
const BATCH: usize = 64;

pub struct Times {
    pub stop_after: Option<Duration>,
    /// How long background jobs are watched once the command has ended.
    pub for_jobs: Duration,
}

/// Serves the stops that are waiting. Says whether there may be more.
fn serve(follower: &mut Follower) -> bool {
    (0..BATCH).all(|_| follower.take_news())
}

/// Returns when nothing is left to watch, or when the time has come. Says whether that was
/// `--stop-after`.
fn watch(follower: &mut Follower, relay: &mut Relay, times: &Times) -> bool {
    let stop_at = times.stop_after.map(|after| Instant::now() + after);
    let mut leave_at = None;
    let mut is_busy = false;
    while !follower.is_done() {
        let is_asked_to_end = relay.wait(if is_busy { Duration::ZERO } else { SPREAD });
        if follower.exit.is_none() {
            relay.pass_on();
        } else if is_asked_to_end {
            return false;
        }
        is_busy = serve(follower);
        follower.sample();
        if follower.exit.is_some() && leave_at.is_none() {
            leave_at = Some(Instant::now() + times.for_jobs);
        }
        if stop_at
            .or(leave_at)
            .is_some_and(|time| time <= Instant::now())
        {
            return stop_at.is_some() && !follower.is_done();
        }
    }
    false
}

fn end_all(follower: &mut Follower, relay: &mut Relay) {
    let asked = Instant::now();
    follower.signal_all(Signal::SIGTERM);
    while !follower.is_done() && asked.elapsed() < 2 * PATIENCE {
        if !serve(follower) {
            relay.wait(SPREAD);
        }
        if asked.elapsed() > PATIENCE {
            follower.signal_all(Signal::SIGKILL);
        }
    }
}

/// Whether it ended of this signal. A shell, and a program that cleans up first, exit with 128 and
/// the number.
fn is_due_to(exit: &Exit, number: libc::c_int) -> bool {
    *exit
        == Exit::Killed {
            signal: tracer::signal_name(number),
        }
        || *exit
            == Exit::Exited {
                status: 128 + number,
            }
}

/// Runs the command, and says how it ended. The kernel lets all processes go on untraced when the
/// calling thread ends.
pub fn supervise(
    started: &mut Started,
    held: &mut Held,
    table: &mut ProcessTable,
    times: &Times,
) -> io::Result<Run> {
    let mut relay = Relay::new(held, started.pid);
    let mut follower = Follower::new(started.pid, table);
    let mut run = Run {
        unwatched: follower.seize().err(),
        ..Run::default()
    };
    started.proceed()?;
    if watch(&mut follower, &mut relay, times) {
        run.was_stopped = follower.exit.is_none();
        run.ended_daemons = follower.exit.is_some();
        end_all(&mut follower, &mut relay);
    } else {
        run.left_jobs = !follower.is_done();
        // A thread that is making a system call for cldoctor must be put back first.
        let asked = Instant::now();
        while follower.is_allocating() && asked.elapsed() < PATIENCE {
            serve(&mut follower);
        }
    }
    if let Some(exit) = &follower.exit {
        // A signal for the whole group can end the command before cldoctor has taken its own copy.
        relay.take_pending();
        run.was_stopped |= relay.requests.iter().any(|number| is_due_to(exit, *number));
    }
    run.exit = follower.exit;
    run.released = follower.released;
    Ok(run)
}
