//! The stages that go from the host into the workload's namespaces. Only when a stage has given up
//! all else does it make the process that the container can see.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};

use anyhow::{Context, Result, anyhow, bail};
use nix::libc;
use nix::sched::{self, CloneFlags};
use nix::sys::wait::{self, WaitStatus};
use nix::unistd::{self, ForkResult};

use super::likeness::is_same_file;
use super::{Stage, rights};
use crate::probe::{Depth, Limit};

/// Root needs its own user namespace for the others, and anyone else needs the workload's. So each
/// gets a second try.
const NAMESPACES: [&str; 8] = ["cgroup", "ipc", "uts", "net", "pid", "time", "mnt", "user"];

fn close_inherited() -> Result<()> {
    let names: Vec<_> = fs::read_dir("/proc/self/fd")?
        .flatten()
        .map(|entry| entry.file_name())
        .collect();
    for descriptor in names
        .iter()
        .filter_map(|name| name.to_str()?.parse().ok())
        .filter(|number| *number > 2)
    {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Leaves the host's descriptors, and goes to the workload's directory in `/proc`.
fn go_to(workload: u32) -> Result<()> {
    close_inherited()?;
    // The directory stays with the process, even if its number is used again.
    std::env::set_current_dir(format!("/proc/{workload}")).context("the process has ended")
}

/// Whether the workload's entry in `/proc` leads to another thing than this process's.
fn differs(entry: &str) -> bool {
    !is_same_file(entry, &format!("/proc/self/{entry}"))
}

/// Returns the workload's status as it shows from within, since a user namespace has its own
/// numbers for the ids.
fn join_namespaces() -> Result<String> {
    let process = File::open(".")?;
    let root = File::open("root")?;
    let has_own_root = differs("root") || differs("ns/mnt");
    let mut namespaces = Vec::new();
    for name in NAMESPACES {
        let entry = format!("ns/{name}");
        if differs(&entry) {
            namespaces.push((name, File::open(entry)?));
        }
    }
    namespaces.retain(|(_, file)| sched::setns(file, CloneFlags::empty()).is_err());
    for (name, file) in namespaces {
        sched::setns(file, CloneFlags::empty())
            .with_context(|| format!("cannot join its {name} namespace"))?;
    }
    unistd::fchdir(process)?;
    let status = fs::read_to_string("status")?;
    unistd::fchdir(root)?;
    if has_own_root {
        unistd::chroot(".").context("cannot take on its root directory")?;
    }
    Ok(status)
}

/// Only a new process is in the workload's PID namespace. This one stays outside, and ends as that
/// one does.
fn go_on_inside() -> Result<()> {
    // SAFETY: this process has one thread.
    let ForkResult::Parent { child } =
        unsafe { unistd::fork() }.context("cannot start a process there")?
    else {
        return Ok(());
    };
    match wait::waitpid(child, None)? {
        WaitStatus::Exited(_, status) => std::process::exit(status),
        WaitStatus::Signaled(_, signal, _) => bail!("it was ended by {signal}"),
        other => bail!("it ended in an unknown way: {other:?}"),
    }
}

/// Reads no more than one byte, since what follows is for the next stage.
fn wait_for_input() -> Result<usize> {
    Ok(unistd::read(io::stdin(), &mut [0])?)
}

pub fn join(workload: u32) -> Result<()> {
    // The host first puts this process in its cgroups.
    if wait_for_input()? == 0 {
        return Ok(());
    }
    go_to(workload)?;
    fs::write("/proc/self/oom_score_adj", "1000")?;
    let program = File::open("/proc/self/exe")?;
    let limits = fs::read_to_string("limits")?;
    rights::prepare()?;
    let status = join_namespaces()?;
    Limit::lower_to(&limits, Depth::SoftAndHard);
    rights::take_on(&status)?;
    go_on_inside()?;
    rights::end_with_parent(libc::SIGTERM);
    let [flag, stage] = Stage::Inside { workload: None }.arguments()?;
    let arguments = [
        CString::new("cldoctor")?,
        CString::new(flag)?,
        CString::new(stage)?,
    ];
    let Err(errno) = unistd::fexecve::<_, _, CString>(program, &arguments, &[]);
    Err(anyhow!(
        "the program may not be started there: {}",
        errno.desc()
    ))
}

/// Prints its number in the container, and waits for the end of its input.
pub fn hold(workload: u32, uid: u32, gid: u32) -> Result<()> {
    go_to(workload)?;
    join_namespaces()?;
    rights::give_up_all(uid, gid)?;
    go_on_inside()?;
    let number = format!("{}\n", std::process::id());
    // Each gets its buffer now, since no memory can be had afterwards.
    let _ = (io::stdin(), io::stdout());
    rights::become_harmless()?;
    io::stdout().write_all(number.as_bytes())?;
    wait_for_input()?;
    // SAFETY: `_exit` takes no pointer. The usual way out would make calls that are forbidden now.
    unsafe { libc::_exit(0) }
}
