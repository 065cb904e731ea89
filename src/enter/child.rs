//! The sealed copy of cldoctor, and the talk with a process that runs it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{self, FcntlArg, SealFlag};
use nix::libc;

use super::Stage;
use super::likeness::is_same_file;
use crate::text;

const MAX_ANSWER_BYTES: u64 = 16 << 20;
const MAX_COMPLAINT_CHARACTERS: usize = 500;
/// How long a stage may take to end by itself once its input has ended.
const PATIENCE: Duration = Duration::from_secs(5);

/// A process in the container can open the file that a neighbour runs. This one cannot be written,
/// and is no host's file.
pub struct SealedCopy(File);

impl SealedCopy {
    pub fn new() -> Result<Self> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the name is a C string, and nothing else owns the new descriptor. glibc before
        // 2.27 has no wrapper.
        let mut copy = unsafe {
            let descriptor = Errno::result(libc::syscall(
                libc::SYS_memfd_create,
                c"cldoctor".as_ptr(),
                flags,
            ))?;
            File::from_raw_fd(descriptor as RawFd)
        };
        io::copy(&mut File::open("/proc/self/exe")?, &mut copy)?;
        let seals = SealFlag::F_SEAL_SEAL
            | SealFlag::F_SEAL_SHRINK
            | SealFlag::F_SEAL_GROW
            | SealFlag::F_SEAL_WRITE;
        fcntl::fcntl(&copy, FcntlArg::F_ADD_SEALS(seals))?;
        Ok(Self(copy))
    }

    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }

    pub(super) fn start(&self, stage: &Stage) -> Result<Child> {
        let mut command = Command::new(self.path());
        command.args(stage.arguments()?).env_clear();
        // SAFETY: `setsid` is one system call. Without it, /dev/tty inside would be the user's
        // terminal.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        Child::start(command)
    }

    /// The host's number for the one process that runs this copy beside the workload.
    pub fn process_inside(&self, workload: u32) -> Result<u32> {
        let mut found = Vec::new();
        for entry in fs::read_dir("/proc")?.flatten() {
            let Ok(pid) = text::from_os(entry.file_name()).parse::<u32>() else {
                continue;
            };
            if is_same_file(&format!("/proc/{pid}/exe"), &self.path())
                && is_same_file(
                    &format!("/proc/{pid}/ns/pid"),
                    &format!("/proc/{workload}/ns/pid"),
                )
                && fs::read(entry.path().join("cmdline"))
                    .is_ok_and(|words| text::from_bytes(&words).contains("Inside"))
            {
                found.push(pid);
            }
        }
        match found[..] {
            [only] => Ok(only),
            _ => bail!(
                "{} processes there run cldoctor's copy, where one should",
                found.len()
            ),
        }
    }
}

/// A stage, or the engine's command that stands for one. The end of its input tells it to end.
pub struct Child {
    process: process::Child,
    input: Option<Sender<String>>,
    /// Of both its outputs.
    lines: Receiver<String>,
}

/// The container can keep a pipe open, so no thread is waited for.
fn read_apart(pipe: impl Read + Send + 'static, lines: Sender<String>) {
    std::thread::spawn(move || {
        for line in BufReader::new(pipe.take(MAX_ANSWER_BYTES))
            .split(b'\n')
            .map_while(Result::ok)
        {
            let _ = lines.send(text::from_bytes(&line));
        }
    });
}

impl Child {
    pub fn start(mut command: Command) -> Result<Self> {
        let program = text::from_os(command.get_program());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = command
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        let (sender, lines) = mpsc::channel();
        read_apart(
            process.stdout.take().context("it has no output")?,
            sender.clone(),
        );
        read_apart(process.stderr.take().context("it has no output")?, sender);
        let mut pipe = process.stdin.take().context("it has no input")?;
        let (input, to_send) = mpsc::channel::<String>();
        std::thread::spawn(move || {
            to_send
                .iter()
                .try_for_each(|line| pipe.write_all((line + "\n").as_bytes()))
        });
        Ok(Self {
            process,
            input: Some(input),
            lines,
        })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn send(&mut self, line: String) {
        if let Some(input) = &self.input {
            let _ = input.send(line);
        }
    }

    /// Waits for the line that is wanted. If the process ends first, its last other line is the
    /// reason.
    pub fn line(&mut self, patience: Duration, is_wanted: fn(&str) -> bool) -> Result<String> {
        let deadline = Instant::now() + patience;
        let mut complaint = "it ended with no answer".to_owned();
        loop {
            match self
                .lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Ok(line) if is_wanted(&line) => return Ok(line),
                Ok(line) if line.trim().is_empty() => {}
                Ok(line) => complaint = text::shorten(line.trim(), MAX_COMPLAINT_CHARACTERS),
                Err(RecvTimeoutError::Timeout) => bail!("it gave no answer in time"),
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("{}", complaint.trim_start_matches("cldoctor: "))
                }
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.input = None;
        let asked = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && asked.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
