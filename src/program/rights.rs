//! Whether a program that a traced process is about to start would gain rights. Under a tracer it
//! would not get them.

use nix::unistd::Pid;

use super::setting;
use crate::probe::tracer::calls;
use crate::target::user::{Credentials, status_field};
use crate::target::{Privilege, Target};
use crate::{path, text};

/// The kernel's limit for a script whose interpreter is a script.
const MAX_INTERPRETERS: usize = 5;
/// The kernel reads so much of a script's first line.
const FIRST_LINE_BYTES: usize = 256;

fn interpreter_of(host: &Target, script: &str) -> Option<String> {
    let mut start = [0; FIRST_LINE_BYTES];
    let length = std::io::Read::read(&mut host.stream(script).ok()?, &mut start).ok()?;
    let line = text::from_bytes(start[..length].strip_prefix(b"#!")?);
    line.split_whitespace().next().map(str::to_owned)
}

/// The program that really runs when `thread` executes `file`, if that program gives it rights.
pub fn gained_by(host: &Target, thread: Pid, file: &str) -> Option<(String, Privilege)> {
    let status = setting::process_file(thread, "status");
    if status_field(&status, "NoNewPrivs:") == Some("1") {
        return None;
    }
    let user = Credentials::from_status(&status).or(host.user.clone())?;
    let root = calls::proc_link(thread, "root").unwrap_or_default();
    let directory = calls::proc_link(thread, "cwd").unwrap_or(host.working_directory.clone());
    let mut name = file.to_owned();
    // The command may have just made the file.
    host.forget();
    for _ in 0..MAX_INTERPRETERS {
        let program = match name.strip_prefix('/') {
            Some(below_root) => format!("{}/{below_root}", root.trim_end_matches('/')),
            None => path::join(&directory, name.trim_start_matches("./")),
        };
        match host.ignoring_unread(|| interpreter_of(host, &program)) {
            Some(interpreter) => name = interpreter,
            None => {
                return Some((
                    program.clone(),
                    host.ignoring_unread(|| host.privilege_of(&program, &user))?,
                ));
            }
        }
    }
    None
}
