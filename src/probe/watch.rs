//! A run of the probe under the tracer, and what it was refused. Where tracing is not allowed, the
//! linker's own debug output still shows the libraries.

use std::io::{self, BufRead, Read};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::protocol::{Event, KernelResult, Position, Task};
use super::supervisor::Transcript;
use super::{Ending, Prober};
use crate::text;
use crate::trace::{Access, Call, Errno, FailedCalls, Refused};

const MAX_DEBUG_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Watch {
    /// Why the calls could not be traced. Only libraries were seen then.
    pub untraced: Option<String>,
    /// Oldest first.
    pub refused: Vec<Refused>,
    /// The libraries that were opened last.
    pub loading: Vec<String>,
    /// What the driver printed, and its build log.
    #[serde(skip)]
    pub output: String,
    /// It returned an error, or ended the program on purpose.
    pub gave_up: bool,
    pub listed_a_device: bool,
}

/// glibc writes `file=NAME [0];  needed by …` for a request, and `…  generating link map` once it
/// has the file.
fn read_linker_debug(directory: &Path) -> io::Result<FailedCalls<()>> {
    let mut failed_calls = FailedCalls::default();
    let mut files: Vec<_> = std::fs::read_dir(directory)?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    // Each process has its own file, and the driver's is the first.
    files.sort_by_key(|file| (file.as_os_str().len(), file.clone()));
    let Some(first) = files.first() else {
        return Ok(failed_calls);
    };
    for line in io::BufReader::new(std::fs::File::open(first)?.take(MAX_DEBUG_BYTES)).split(b'\n') {
        let line = text::from_bytes(&line?);
        let Some((name, what)) = line
            .split_once("file=")
            .and_then(|(_, rest)| rest.split_once(" ["))
        else {
            continue;
        };
        let is_request = what.contains("needed by") || what.contains("dynamically loaded by");
        if is_request || what.contains("generating link map") {
            let errno = if is_request {
                Some(Errno::Absent)
            } else {
                None
            };
            failed_calls.add(
                &Access {
                    call: Call::Open,
                    path: name.into(),
                    errno,
                    helper: None,
                },
                || (),
            );
        }
    }
    Ok(failed_calls)
}

fn summarise(transcript: Transcript, failed_calls: &FailedCalls<()>) -> Watch {
    let refused = failed_calls
        .refused()
        .into_iter()
        .map(|(refused, ())| refused)
        .collect();
    let gave_up = transcript
        .failure
        .is_none_or(|failure| match failure.ending {
            Ending::Crashed { signal } => signal == "SIGABRT",
            ending => matches!(ending, Ending::Exited { .. }),
        });
    let mut watch = Watch {
        refused,
        loading: failed_calls.loading().to_vec(),
        gave_up,
        ..Watch::default()
    };
    for (event, output) in transcript.events {
        watch.output += &output;
        match event {
            Event::DeviceInfo(_) => watch.listed_a_device = true,
            Event::Kernel(KernelResult::CallFailed { build_log, .. }) => {
                watch.output += &format!("\n{build_log}\n")
            }
            Event::Kernel(KernelResult::WrongResult { .. }) => watch.gave_up = false,
            _ => {}
        }
    }
    watch.output += &transcript.last_output;
    watch
}

impl Prober<'_> {
    pub(super) fn watch(&self) -> io::Result<Watch> {
        let task = Task::Survey {
            drivers: Vec::new(),
            kernels: self.plan.kernels(),
            resume: Position::default(),
        };
        let request = self.request(task);
        let mut failed_calls = FailedCalls::default();
        let scratch = self.scratch.map(text::from_os);
        let mut note = |access: Access| {
            // What the driver does in its temporary cache says nothing about the system.
            if scratch
                .as_ref()
                .is_none_or(|scratch| !access.path.starts_with(scratch))
            {
                failed_calls.add(&access, || ());
            }
        };
        let untraced = match self.supervisor.run_traced(&request, &mut note)? {
            Ok(transcript) => return Ok(summarise(transcript, &failed_calls)),
            Err(reason) => Some(reason),
        };
        let Some(scratch) = self.scratch else {
            return Ok(Watch {
                untraced,
                ..Watch::default()
            });
        };
        let directory = tempfile::tempdir_in(scratch)?;
        let output = text::from_os(directory.path().join("linker"));
        let transcript = self.supervisor.run(
            &request,
            &[("LD_DEBUG", "files"), ("LD_DEBUG_OUTPUT", &output)],
        )?;
        Ok(Watch {
            untraced,
            ..summarise(transcript, &read_linker_debug(directory.path())?)
        })
    }
}
