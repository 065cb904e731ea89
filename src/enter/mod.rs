//! `--enter`: runs the probe inside a container or service, as its workload.
//!
//! A sealed copy of this program in memory joins the workload (`join`), and then starts again with the libraries of that
//! system (`inside`). Its only links to the host are three pipes. What comes back is read like a stranger's report.

mod join;
mod rights;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::fcntl::{self, FcntlArg, SealFlag};
use nix::libc;
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub use self::join::join;
use crate::examined::{Environment, Target};
use crate::facts::{Facts, NotUnderstood, Options, ProbeFacts};
use crate::report::migrate;
use crate::rules::Rules;
use crate::{investigate, text};

/// The first arguments of the two stages.
pub const JOIN_ARGUMENT: &str = "--internal-join";
pub const INSIDE_ARGUMENT: &str = "--internal-inside";

const MAX_ANSWER_BYTES: u64 = 16 << 20;
const MAX_COMPLAINT_BYTES: u64 = 2000;
/// The probe and its experiments keep their own deadlines, which add up to less.
const TIME_IN_TIMEOUTS: u32 = 60;
const LEAST_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Request {
    environment: Environment,
    rule_files: Vec<(String, String)>,
    options: Options,
}

/// The second stage. It prints the facts.
pub fn inside() -> Result<()> {
    // Through `Value`, as reports are, so that the binary holds one copy of the code for each type.
    let Request { environment, rule_files, options } =
        serde_json::from_value(serde_json::from_str(&io::read_to_string(io::stdin())?)?)?;
    let (mut rules, mut target) = (Rules::built_in()?, Target::host());
    rule_files.iter().try_for_each(|(name, content)| rules.add(name, content, true))?;
    target.environment = environment;
    let facts = investigate::gather(&target, &rules, &options, &|_| ())?;
    Ok(io::stdout().write_all(&serde_json::to_vec(&facts)?)?)
}

/// A process in the container can open the file that a neighbour runs. This one cannot be written, and is no host's file.
fn sealed_copy() -> Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string, and nothing else owns the new descriptor. glibc before 2.27 has no wrapper.
    let mut copy = unsafe {
        let descriptor = Errno::result(libc::syscall(libc::SYS_memfd_create, c"cldoctor".as_ptr(), flags))?;
        File::from_raw_fd(descriptor as RawFd)
    };
    io::copy(&mut File::open("/proc/self/exe")?, &mut copy)?;
    let seals = SealFlag::F_SEAL_SEAL | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_WRITE;
    fcntl::fcntl(&copy, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(copy)
}

/// The container can keep a pipe open, so no thread is waited for.
fn read_apart(pipe: impl Read + Send + 'static, limit: u64) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.take(limit).read_to_end(&mut bytes);
        let _ = sender.send(bytes);
    });
    receiver
}

fn ask(pid: u32, request: &Request) -> Result<Facts> {
    let copy = sealed_copy().context("cannot copy cldoctor into memory")?;
    let mut command = Command::new(format!("/proc/self/fd/{}", copy.as_raw_fd()));
    command.args([JOIN_ARGUMENT, &pid.to_string()]).env_clear();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (Some(mut input), Some(output), Some(errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        bail!("there is no pipe to the probe");
    };
    let question = serde_json::to_vec(request)?;
    std::thread::spawn(move || input.write_all(&question));
    let (answer, complaint) = (read_apart(output, MAX_ANSWER_BYTES), read_apart(errors, MAX_COMPLAINT_BYTES));
    let answer = answer.recv_timeout(LEAST_TIME.max(request.options.timeout * TIME_IN_TIMEOUTS));
    let complaint = text::from_bytes(&complaint.recv_timeout(Duration::from_secs(1)).unwrap_or_default());
    let _ = signal::kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
    child.wait()?;
    match (answer.map(|bytes| serde_json::from_slice(&bytes)), complaint.lines().next()) {
        (Ok(Ok(facts)), _) => Ok(migrate::facts(facts, migrate::FORMAT_VERSION, NotUnderstood::default())?),
        (Err(_), _) => bail!("it gave no answer in time"),
        (_, Some(line)) => bail!("{}", line.trim_start_matches("cldoctor: ")),
        (_, None) => bail!("it ended with no answer that can be read"),
    }
}

/// Adds the probe's results to the facts that were read from outside, or says why there are none.
pub fn probe(target: &Target, rules: &Rules, options: &Options, facts: &mut Facts) {
    let (environment, rule_files) = (target.environment.clone(), rules.extra_files.clone());
    let pid = target.pid.ok_or(match &target.launch {
        Some(launch) if !launch.running => anyhow!("the container does not run"),
        _ => anyhow!("its processes cannot be reached; run cldoctor as root, on the machine that runs them"),
    });
    let mut found = match pid.and_then(|pid| ask(pid, &Request { environment, rule_files, options: options.clone() })) {
        Ok(found) => found,
        Err(error) => {
            return facts.probe = ProbeFacts::Impossible { reason: format!("cldoctor cannot run inside: {error:#}") };
        }
    };
    for node in &mut found.nodes.found {
        node.on_host = facts.nodes.found.iter().find(|it| it.path == node.path).and_then(|it| it.on_host.clone());
    }
    // Who the workload is, what the host has, and whose files a fix would touch stay as the host has seen them.
    (facts.software, facts.nodes, facts.probe) = (found.software, found.nodes, found.probe);
    (facts.investigation, facts.not_understood) = (found.investigation, found.not_understood);
    found.unread.retain(|unread| facts.unread.iter().all(|known| known.path != unread.path));
    facts.unread.extend(found.unread);
    investigate::preflight(target, rules, facts);
}
