//! What the exit status and the log of a stopped container say of its program.

use super::Printed;
use crate::facts::run::{Exit, Run};
use crate::rules::Rules;
use crate::target::Target;

/// What `docker stop` leaves: 128, and the number of `SIGTERM` or `SIGKILL`.
const STOP_STATUSES: [i32; 2] = [143, 137];

/// Nothing for any other target, and for a container that has never run.
pub fn of_container(target: &Target, rules: &Rules) -> Option<Run> {
    let last_run = target.origin.last_run.as_ref()?;
    let status = target.launch.as_ref()?.exit_code?;
    let mut printed = Printed::default();
    printed.push(&last_run.log);
    printed.read_rest(rules);
    let was_stopped = STOP_STATUSES.contains(&status) && !last_run.was_out_of_memory;
    if status != 0 && !was_stopped {
        printed.keep_last_lines();
    }
    Some(Run {
        command: "the container".to_owned(),
        exit: Some(Exit::Exited { status }),
        was_stopped,
        is_about_opencl: true,
        matched: printed.matched,
        lines: printed.lines.into(),
        ..Run::default()
    })
}
