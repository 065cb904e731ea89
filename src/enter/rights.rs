//! Gives this process the workload's user, groups, capabilities, seccomp filters and security label, and no more. Where
//! one of them cannot be copied, nothing is run.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::{self, c_ulong, sock_filter};
use nix::unistd::{self, Gid, Pid, Uid};

use crate::examined::user::{Credentials, status_field};
use crate::probe::tracer::seccomp;

/// From the kernel's `linux/capability.h` and `linux/keyctl.h`.
const CAPABILITY_VERSION: u32 = 0x2008_0522;
const JOIN_SESSION_KEYRING: c_ulong = 1;

pub struct Rights {
    filters: Vec<Vec<sock_filter>>,
}

fn control(option: i32, value: c_ulong) -> nix::Result<()> {
    let unused: c_ulong = 0;
    // SAFETY: the options that are used here take only integers.
    Errno::result(unsafe { libc::prctl(option, value, unused, unused, unused) }).map(drop)
}

pub fn end_with_parent(signal: i32) {
    let _ = control(libc::PR_SET_PDEATHSIG, signal as c_ulong);
}

fn set_groups(user: &Credentials) -> nix::Result<()> {
    unistd::setgroups(&Vec::from_iter(user.groups.iter().copied().map(Gid::from_raw)))
}

/// It takes effect when the next program starts.
fn ask_for_label() -> Result<()> {
    let read = |file: &str| fs::read_to_string(file).unwrap_or_default().trim_end_matches(['\0', '\n']).to_owned();
    let label = read("attr/current");
    if label == read("/proc/self/attr/current") {
        return Ok(());
    }
    // AppArmor puts the profile's mode after its name.
    let request = label.rsplit_once(" (").map_or(label.clone(), |(profile, _)| format!("exec {profile}"));
    fs::write("/proc/self/attr/exec", request).with_context(|| format!("cannot take on its security label {label}"))
}

fn set_capabilities(kept: u64) -> nix::Result<()> {
    let (header, [low, high]) = ([CAPABILITY_VERSION, 0], [kept as u32, (kept >> 32) as u32]);
    // Effective, permitted and inheritable, for each half.
    let sets = [low, low, 0, high, high, 0];
    // SAFETY: both arrays have the layout that this version asks for, and outlive the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) }).map(drop)
}

impl Rights {
    /// The steps that need the host's rights and files. The working directory is the process's, in `/proc`.
    pub fn prepare(pid: Pid) -> Result<Self> {
        let status = fs::read_to_string("status")?;
        let filters = match status_field(&status, "Seccomp:") {
            None | Some("0") => Vec::new(),
            Some(_) => seccomp::of_process(pid).context(
                "cannot copy its seccomp filter, which takes root, a kernel with CONFIG_CHECKPOINT_RESTORE, and no debugger on it",
            )?,
        };
        ask_for_label()?;
        // A user namespace may forbid this later. The result is checked there.
        let _ = Credentials::from_status(&status).map(|user| set_groups(&user));
        // SAFETY: a null name asks for a new keyring. If the kernel has no keyrings, there is none to leave.
        unsafe { libc::syscall(libc::SYS_keyctl, JOIN_SESSION_KEYRING, 0_usize) };
        Ok(Self { filters })
    }

    pub fn take_on(self, status: &str) -> Result<()> {
        let user = Credentials::from_status(status).context("its user cannot be read")?;
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let effective = status_field(status, "CapEff:").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let kept = if uid.is_root() { effective.unwrap_or(0) } else { 0 };
        // Root gets its whole bounding set back with each new program.
        for capability in (0..64).filter(|capability| kept >> capability & 1 == 0) {
            let result = control(libc::PR_CAPBSET_DROP, capability);
            ensure!(matches!(result, Ok(()) | Err(Errno::EINVAL)) || !uid.is_root(), "cannot give up a capability");
        }
        // A group that the namespace does not map has no number there, and would be lost by setting it again.
        if !unistd::getgroups()?.iter().map(|gid| gid.as_raw()).eq(user.groups.iter().copied()) {
            let _ = set_groups(&user);
        }
        ensure!(unistd::getgroups()?.iter().all(|gid| user.is_in(gid.as_raw())), "cannot take on its groups");
        unistd::setresgid(gid, gid, gid)
            .and_then(|()| unistd::setresuid(uid, uid, uid))
            .context("cannot become its user")?;
        set_capabilities(kept).context("cannot give up the capabilities")?;
        control(libc::PR_SET_DUMPABLE, 0).and_then(|()| seccomp::forbid_new_privileges())?;
        self.filters.iter().try_for_each(|filter| seccomp::install(filter)).context("cannot take on its seccomp filter")
    }
}
