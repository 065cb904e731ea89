//! The cgroups of the test program: the workload's rules and limits, but an account of its own. In
//! the workload's cgroup, the memory and the processes that it takes would be the workload's loss.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;

use super::child::Child;
use super::{Stage, bpf};

const TOP: &str = "/sys/fs/cgroup";
/// The files of the memory limit and of its use, in cgroup version 1 and 2.
const MEMORY: [(&str, &str); 2] = [
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
    ("memory.max", "memory.current"),
];
const PROCESSES: &str = "pids.max";
const OTHER_LIMITS: [&str; 4] = [
    "memory.memsw.limit_in_bytes",
    "memory.swap.max",
    "cpu.max",
    "cpuset.cpus",
];
/// Version 1 writes "no limit" as a number above this.
const NO_LIMIT: u64 = 1 << 60;
/// An engine's `exec` starts in the container's cgroup, and takes about half of this until it can
/// be moved.
const ROOM_FOR_EXEC: u64 = 32 << 20;
/// How long the last processes may take to end by themselves, and then again after `SIGKILL`.
const PATIENCE: Duration = Duration::from_secs(2);

/// The workload's cgroup in one hierarchy, and those above it up to the top, which is left out.
struct Chain(Vec<PathBuf>);

fn number(cgroup: &Path, file: &str) -> Option<u64> {
    let value = fs::read_to_string(cgroup.join(file)).ok()?;
    value
        .split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
        .filter(|number| *number < NO_LIMIT)
}

fn memory_limit(cgroup: &Path) -> Option<u64> {
    MEMORY.iter().find_map(|(limit, _)| number(cgroup, limit))
}

/// What can be taken without killing anything. The kernel drops cached files first.
fn free_memory(cgroup: &Path) -> Option<u64> {
    let used = MEMORY.iter().find_map(|(_, usage)| number(cgroup, usage))?;
    let statistics = fs::read_to_string(cgroup.join("memory.stat")).unwrap_or_default();
    let is_cache =
        |line: &&str| line.starts_with("active_file ") || line.starts_with("inactive_file ");
    let cached: u64 = statistics
        .lines()
        .filter(is_cache)
        .filter_map(|line| line.split(' ').nth(1)?.parse::<u64>().ok())
        .sum();
    Some(memory_limit(cgroup)?.saturating_sub(used.saturating_sub(cached)))
}

impl Chain {
    /// `line` is one of `/proc/PID/cgroup`. Nothing if the process is at the top, where no limit
    /// is.
    fn of(line: &str) -> Option<Self> {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(':')?;
        let top = match controllers.trim_start_matches("name=") {
            "" if Path::new(TOP).join("unified").exists() => Path::new(TOP).join("unified"),
            name => Path::new(TOP).join(name),
        };
        let own = top.join(cgroup.trim_start_matches('/'));
        let chain: Vec<PathBuf> = own
            .ancestors()
            .take_while(|above| *above != top)
            .map(Path::to_owned)
            .collect();
        if chain.is_empty() {
            None
        } else {
            Some(Self(chain))
        }
    }

    fn own(&self) -> &Path {
        &self.0[0]
    }

    /// Whether this hierarchy counts memory or processes.
    fn keeps_accounts(&self) -> bool {
        let files = MEMORY
            .map(|(limit, _)| limit)
            .into_iter()
            .chain([PROCESSES]);
        files
            .into_iter()
            .any(|file| self.0.iter().any(|cgroup| cgroup.join(file).exists()))
    }

    /// A place for a new cgroup that shares no memory limit with the workload.
    fn place_beside(&self) -> PathBuf {
        let highest = self
            .0
            .iter()
            .rfind(|cgroup| memory_limit(cgroup).is_some())
            .unwrap_or(&self.0[0]);
        highest.with_file_name(format!("cldoctor-{}", std::process::id()))
    }

    /// Makes a cgroup with the lowest of each limit, and with the same rules.
    fn imitate(&self, new: &Path, is_rootless: bool) -> io::Result<()> {
        fs::create_dir(new)?;
        for file in MEMORY
            .map(|(limit, _)| limit)
            .into_iter()
            .chain([PROCESSES])
            .chain(OTHER_LIMITS)
        {
            let limited = self
                .0
                .iter()
                .filter(|cgroup| number(cgroup, file).is_some());
            if let Some(lowest) = limited.min_by_key(|cgroup| number(cgroup, file)) {
                fs::write(new.join(file), fs::read(lowest.join(file))?)?;
            }
        }
        // Only root can give a cgroup such rules, or read them.
        if new.join("cgroup.controllers").exists() && !is_rootless {
            bpf::copy_programs(self.own(), new)?;
        }
        Ok(())
    }
}

pub struct Cgroups {
    /// The hierarchies in which the test program may be in the workload's own cgroup.
    shared: Vec<Chain>,
    /// The others, each with the cgroup that was made for it.
    apart: Vec<(Chain, PathBuf)>,
    _tidier: Child,
}

fn put(process: u32, cgroup: &Path) -> Result<()> {
    let written = fs::write(cgroup.join("cgroup.procs"), process.to_string());
    written.with_context(|| format!("cannot join the cgroup {}", cgroup.display()))
}

impl Cgroups {
    pub fn make(workload: u32, is_rootless: bool) -> Result<Self> {
        let lines = fs::read_to_string(format!("/proc/{workload}/cgroup")).unwrap_or_default();
        let (counted, mut shared): (Vec<Chain>, _) = lines
            .lines()
            .filter_map(Chain::of)
            .partition(Chain::keeps_accounts);
        let mut command = Command::new(crate::probe::own_program()?);
        command.args(
            Stage::Tidy {
                cgroups: counted.iter().map(Chain::place_beside).collect(),
            }
            .arguments()?,
        );
        // Ctrl-C must not reach it.
        command.process_group(0);
        let tidier = Child::start(command)?;
        let mut apart = Vec::new();
        for chain in counted {
            let new = chain.place_beside();
            match chain.imitate(&new, is_rootless) {
                Ok(()) => apart.push((chain, new)),
                Err(error) if chain.0.iter().any(|cgroup| memory_limit(cgroup).is_some()) => {
                    let reason =
                        format!("its memory limit cannot be reproduced in {}", new.display());
                    return Err(error).context(reason);
                }
                Err(_) => shared.push(chain),
            }
        }
        Ok(Self {
            shared,
            apart,
            _tidier: tidier,
        })
    }

    /// Fails if an engine's `exec` could take the workload over its memory limit.
    pub fn require_room(&self) -> Result<()> {
        let cgroups = self.apart.iter().flat_map(|(chain, _)| &chain.0);
        let free = cgroups
            .filter_map(|cgroup| free_memory(cgroup))
            .min()
            .unwrap_or(u64::MAX);
        ensure!(
            free >= ROOM_FOR_EXEC,
            "only {} MiB of its memory limit are free, and starting a process there takes up to {}",
            free >> 20,
            ROOM_FOR_EXEC >> 20
        );
        Ok(())
    }

    /// Puts a child of this process in those of the workload's cgroups that it may share.
    pub fn share_with(&self, process: u32) -> Result<()> {
        let lines = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let ours: Vec<Chain> = lines.lines().filter_map(Chain::of).collect();
        let mut others = self
            .shared
            .iter()
            .filter(|chain| ours.iter().all(|known| known.own() != chain.own()));
        others.try_for_each(|chain| put(process, chain.own()))
    }

    /// Puts a process in the cgroups that were made for it.
    pub fn admit(&self, process: u32) -> Result<()> {
        self.apart.iter().try_for_each(|(_, new)| put(process, new))
    }
}

/// Waits for the end of its input, and then removes the cgroups.
pub fn tidy(cgroups: &[PathBuf]) -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let started = Instant::now();
    for cgroup in cgroups {
        while fs::remove_dir(cgroup).is_err() && cgroup.exists() && started.elapsed() < 2 * PATIENCE
        {
            if started.elapsed() > PATIENCE {
                let left = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
                for pid in left
                    .lines()
                    .filter_map(|line| line.parse().ok())
                    .filter(|pid| *pid > 0)
                {
                    let _ = signal::kill(Pid::from_raw(pid), Signal::SIGKILL);
                }
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    Ok(())
}
