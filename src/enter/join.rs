//! The first stage of `--enter`: becomes like the workload. Only when it has given up all else does it make the process
//! that the container can see.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow, bail};
use nix::errno::Errno;
use nix::libc;
use nix::sched::{self, CloneFlags};
use nix::sys::wait::{self, WaitStatus};
use nix::unistd::{self, ForkResult, Pid};

use super::INSIDE_ARGUMENT;
use super::rights::{Rights, end_with_parent};
use crate::elf::Abi;
use crate::probe::Limit;

/// Root needs its own user namespace for the others, and anyone else needs the workload's. So each gets a second try.
const NAMESPACES: [&str; 8] = ["cgroup", "ipc", "uts", "net", "pid", "time", "mnt", "user"];
const CGROUPS: &str = "/sys/fs/cgroup";

fn close_inherited() -> Result<()> {
    let names: Vec<_> = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name()).collect();
    for descriptor in names.iter().filter_map(|name| name.to_str()?.parse().ok()).filter(|number| *number > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn join_cgroups() -> Result<()> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    for line in fs::read_to_string("cgroup")?.lines().filter(|line| own.lines().all(|known| known != *line)) {
        let [_, controllers, cgroup] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let hierarchy = match controllers.trim_start_matches("name=") {
            "" if fs::exists(format!("{CGROUPS}/unified"))? => "unified",
            name => name,
        };
        let file = format!("{CGROUPS}/{hierarchy}{cgroup}/cgroup.procs");
        fs::write(&file, "0").with_context(|| format!("cannot join the cgroup {cgroup}"))?;
    }
    // If the probe reaches the memory limit, the kernel must not kill the workload for it.
    Ok(fs::write("/proc/self/oom_score_adj", "1000")?)
}

/// Whether the workload's entry in `/proc` leads to another thing than this process's.
fn differs(entry: &str) -> bool {
    let identity = |path: &str| fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()));
    identity(entry) != identity(&format!("/proc/self/{entry}"))
}

fn join_namespaces(mut namespaces: Vec<(&str, File)>) -> Result<()> {
    namespaces.retain(|(_, file)| sched::setns(file, CloneFlags::empty()).is_err());
    for (name, file) in namespaces {
        sched::setns(file, CloneFlags::empty()).with_context(|| format!("cannot join its {name} namespace"))?;
    }
    Ok(())
}

fn start_inside(program: &File) -> anyhow::Error {
    end_with_parent(libc::SIGTERM);
    let arguments = ["cldoctor", INSIDE_ARGUMENT].map(|word| CString::new(word).unwrap_or_default());
    match unistd::fexecve::<_, _, CString>(program, &arguments, &[]) {
        Err(Errno::ENOENT) => {
            anyhow!(
                "it lacks the linker of this {} build; use a build for its architecture and C library",
                Abi::native()
            )
        }
        Err(errno) => anyhow!("the program may not be started there: {}", errno.desc()),
    }
}

pub fn join(pid: &str) -> Result<Infallible> {
    close_inherited()?;
    // Without this, /dev/tty inside would be the user's terminal.
    unistd::setsid()?;
    // The directory stays with the process, even if its number is used again.
    std::env::set_current_dir(format!("/proc/{pid}")).context("the process has ended")?;
    let (program, process, directory) = (File::open("/proc/self/exe")?, File::open(".")?, File::open("cwd")?);
    let root = (differs("root") || differs("ns/mnt")).then(|| File::open("root")).transpose()?;
    let others = NAMESPACES.into_iter().map(|name| (name, format!("ns/{name}"))).filter(|(_, entry)| differs(entry));
    let namespaces = others.map(|(name, entry)| Ok((name, File::open(entry)?))).collect::<Result<_>>()?;
    let (rights, limits) = (Rights::prepare(Pid::from_raw(pid.parse()?))?, fs::read_to_string("limits")?);
    join_cgroups()?;
    join_namespaces(namespaces)?;
    // A user namespace has its own numbers for the ids, so they are read from within it.
    unistd::fchdir(process)?;
    let status = fs::read_to_string("status")?;
    if let Some(root) = root {
        unistd::fchdir(root).and_then(|()| unistd::chroot(".")).context("cannot take on its root directory")?;
    }
    unistd::fchdir(directory)?;
    Limit::lower_to(&limits);
    rights.take_on(&status)?;
    end_with_parent(libc::SIGKILL);
    // SAFETY: this process has one thread.
    match unsafe { unistd::fork() }.context("cannot start a process there")? {
        ForkResult::Child => Err(start_inside(&program)),
        ForkResult::Parent { child } => match wait::waitpid(child, None)? {
            WaitStatus::Exited(_, status) => std::process::exit(status),
            WaitStatus::Signaled(_, signal, _) => bail!("it was ended by {signal}"),
            other => bail!("it ended in an unknown way: {other:?}"),
        },
    }
}
