//! `--enter`: runs the probe inside a container or service, as its workload. The workload itself is
//! never touched.
//!
//! What runs inside is a sealed copy of this program in memory. A container's engine starts it, and
//! so applies the container's seccomp filter and label. For any other process, `join` does that
//! work. The copy then waits until the host has found it as restricted as the workload. What it
//! answers is read like a stranger's report.

mod bpf;
mod cgroup;
mod child;
mod inside;
mod join;
mod likeness;
mod rights;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use self::cgroup::Cgroups;
use self::child::{Child, SealedCopy};
use self::inside::{READY, Request};
use crate::elf::Abi;
use crate::facts::{Facts, NotUnderstood, ProbeFacts};
use crate::gather::Options;
use crate::investigate;
use crate::report::migrate;
use crate::rules::Rules;
use crate::target::launch::Launch;
use crate::target::user::{Accounts, status_field};
use crate::target::{self, Target};

/// The first argument that turns the program into a stage. The second is the stage, as JSON.
pub const STAGE_ARGUMENT: &str = "--internal-enter";

/// The probe and its experiments keep their own deadlines, which add up to less.
const TIME_IN_TIMEOUTS: u32 = 60;
const LEAST_TIME: Duration = Duration::from_secs(30);

/// The parts that this program plays in other processes.
#[derive(Serialize, Deserialize)]
enum Stage {
    /// Becomes like this process of the host, and then starts `Inside`.
    Join { workload: u32 },
    /// Waits in that process's container as this user, so that the engine can start the copy as
    /// `/proc/PID/exe`.
    Hold { workload: u32, uid: u32, gid: u32 },
    /// Runs the probe. It first becomes like this process of the container, if it is not yet.
    Inside { workload: Option<u32> },
    /// Removes these cgroups once cldoctor has ended, in whatever way.
    Tidy { cgroups: Vec<PathBuf> },
}

impl Stage {
    fn arguments(&self) -> Result<[String; 2]> {
        Ok([STAGE_ARGUMENT.to_owned(), serde_json::to_string(self)?])
    }
}

pub fn run_stage(stage: &str) -> Result<()> {
    match serde_json::from_str(stage)? {
        Stage::Join { workload } => join::join(workload),
        Stage::Hold { workload, uid, gid } => join::hold(workload, uid, gid),
        Stage::Inside { workload } => inside::run(workload),
        Stage::Tidy { cgroups } => cgroup::tidy(&cgroups),
    }
}

/// The first process is the holder, which may go once the second has started.
fn start_by_engine(
    copy: &SealedCopy,
    target: &Target,
    launch: &Launch,
    workload: u32,
) -> Result<(Child, Child)> {
    let cgroups = likeness::read(workload, "cgroup");
    let container = target::id_in_cgroup(&cgroups).unwrap_or(&target.name);
    let status = likeness::read(workload, "status");
    let inner_pid = status_field(&status, "NSpid:")
        .and_then(|all| all.split_whitespace().next_back()?.parse().ok());
    let inner_pid =
        inner_pid.context("the kernel does not show the workload's number in the container")?;
    let user = Accounts::read(target)
        .resolve(&launch.user)
        .context("the container's own user is not known")?;
    let mut holder = copy.start(&Stage::Hold {
        workload,
        uid: user.uid,
        gid: user.gid,
    })?;
    let holder_pid = holder.line(LEAST_TIME, |line| line.parse::<u32>().is_ok())?;
    // With no other flag, the container's linker and libraries run with just the rights that it was
    // given.
    let mut command = Command::new(launch.engine.program());
    command.args([
        "exec",
        "--interactive",
        container,
        &format!("/proc/{holder_pid}/exe"),
    ]);
    command.args(
        Stage::Inside {
            workload: Some(inner_pid),
        }
        .arguments()?,
    );
    Ok((holder, Child::start(command)?))
}

fn require_linker(target: &Target) -> Result<()> {
    let own = Target::host()
        .object("/proc/self/exe")
        .ok()
        .and_then(|program| program.interpreter);
    if own.is_some_and(|linker| target.lacks(&linker)) {
        bail!(
            "it lacks the linker of this {} build; use a build for its architecture and C library",
            Abi::native()
        );
    }
    Ok(())
}

/// The process on this host that the probe is to be like.
fn workload_of(target: &Target) -> Result<u32> {
    if let Some(pid) = target.pid {
        return Ok(pid);
    }
    if let Some(launch) = &target.launch {
        ensure!(launch.running, "the container does not run");
        // The owner of a rootless container may join a process of another uid, but may not read its
        // environment.
        if let Some(pid) = launch.pid
            && launch.rootless
            && fs::read_link(format!("/proc/{pid}/root")).is_ok()
        {
            return Ok(pid);
        }
    }
    bail!("its processes cannot be reached; run cldoctor as root, on the machine that runs them")
}

fn ask(target: &Target, request: &Request) -> Result<Facts> {
    let workload = workload_of(target)?;
    require_linker(target)?;
    let copy = SealedCopy::new().context("cannot copy cldoctor into memory")?;
    let cgroups = Cgroups::make(
        workload,
        target.launch.as_ref().is_some_and(|launch| launch.rootless),
    )?;
    let mut holder = None;
    let mut child = if let Some(launch) = &target.launch {
        cgroups.require_room()?;
        let (waiting, started) = start_by_engine(&copy, target, launch, workload)?;
        holder = Some(waiting);
        started
    } else {
        likeness::require_no_other_filter(workload)?;
        let mut joining = copy.start(&Stage::Join { workload })?;
        cgroups.share_with(joining.id())?;
        cgroups.admit(joining.id())?;
        joining.send(String::new());
        joining
    };
    child.line(LEAST_TIME, |line| line == READY)?;
    drop(holder);
    let inside = copy.process_inside(workload)?;
    cgroups.admit(inside)?;
    likeness::require_alike(inside, workload)?;
    child.send(serde_json::to_string(request)?);
    let patience = LEAST_TIME.max(request.options.timeout * TIME_IN_TIMEOUTS);
    let answer = child.line(patience, |line| line.starts_with('{'));
    ensure!(
        fs::exists(format!("/proc/{workload}/root"))?,
        "the workload ended during the check"
    );
    let facts = serde_json::from_str(&answer?).context("its answer cannot be read")?;
    Ok(migrate::facts(
        facts,
        migrate::FORMAT_VERSION,
        NotUnderstood::default(),
    )?)
}

/// Adds the probe's results to the facts that were read from outside, or says why there are none.
pub fn probe(target: &Target, rules: &Rules, options: &Options, facts: &mut Facts) {
    let request = Request {
        environment: target.environment.clone(),
        directory: target.working_directory.clone(),
        forbids_new_code: facts.confinement.service.forbids_new_code(),
        rule_files: rules.extra_files.clone(),
        options: options.clone(),
    };
    let mut found = match ask(target, &request) {
        Ok(found) => found,
        Err(error) => {
            facts.probe = ProbeFacts::Impossible {
                reason: format!("cldoctor cannot run inside: {error:#}"),
            };
            return;
        }
    };
    for node in &mut found.nodes.found {
        let known = facts
            .nodes
            .found
            .iter()
            .find(|known| known.path == node.path);
        node.on_host = known.and_then(|known| known.on_host.clone());
    }
    // Who the workload is, what the host has, and whose files a fix would touch stay as the host
    // has seen them.
    facts.software = found.software;
    facts.nodes = found.nodes;
    facts.probe = found.probe;
    facts.investigation = found.investigation;
    facts.switch_trials = found.switch_trials;
    facts.not_understood = found.not_understood;
    found
        .unread
        .retain(|unread| facts.unread.iter().all(|known| known.path != unread.path));
    facts.unread.extend(found.unread);
    investigate::preflight(target, rules, facts);
}
