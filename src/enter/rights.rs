//! Gives this process the workload's user, groups, capabilities and security label, and no more.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::{self, c_long, c_ulong, sock_filter};
use nix::unistd::{self, Gid, Uid};

use crate::target::user::{Credentials, status_field};

/// From the kernel's `linux/capability.h`, `linux/keyctl.h` and `linux/prctl.h`.
const CAPABILITY_VERSION: u32 = 0x2008_0522;
const JOIN_SESSION_KEYRING: c_ulong = 1;
const PR_CAP_AMBIENT: i32 = 47;
const AMBIENT_RAISE: c_ulong = 2;
const PR_SET_MDWE: i32 = 65;

fn control(option: i32, first: c_ulong, second: c_ulong) -> nix::Result<i32> {
    let unused: c_ulong = 0;
    // SAFETY: the options that are used here take only integers.
    Errno::result(unsafe { libc::prctl(option, first, second, unused, unused) })
}

pub fn end_with_parent(signal: i32) {
    let _ = control(libc::PR_SET_PDEATHSIG, signal as c_ulong, 0);
}

pub fn forbid_new_code() -> nix::Result<()> {
    control(PR_SET_MDWE, 1, 0).map(drop)
}

fn set_groups(user: &Credentials) -> nix::Result<()> {
    unistd::setgroups(&Vec::from_iter(
        user.groups.iter().copied().map(Gid::from_raw),
    ))
}

fn set_ids(uid: u32, gid: u32) -> Result<()> {
    let uid = Uid::from_raw(uid);
    let gid = Gid::from_raw(gid);
    unistd::setresgid(gid, gid, gid)
        .and_then(|()| unistd::setresuid(uid, uid, uid))
        .context("cannot become its user")
}

fn read_value(file: &str) -> String {
    fs::read_to_string(file)
        .unwrap_or_default()
        .trim_end_matches(['\0', '\n'])
        .to_owned()
}

/// It takes effect when the next program starts.
fn ask_for_label() -> Result<()> {
    let label = read_value("attr/current");
    if label == read_value("/proc/self/attr/current") {
        return Ok(());
    }
    // AppArmor puts the profile's mode after its name.
    let request = label
        .rsplit_once(" (")
        .map_or(label.clone(), |(profile, _)| format!("exec {profile}"));
    fs::write("/proc/self/attr/exec", request)
        .with_context(|| format!("cannot take on its security label {label}"))
}

fn set_capabilities(kept: u64, inheritable: u64) -> Result<()> {
    let header = [CAPABILITY_VERSION, 0];
    // Effective, permitted and inheritable, for each half.
    let sets = [0, 32].map(|shift| [kept, kept, inheritable].map(|set| (set >> shift) as u32));
    // SAFETY: both arrays have the layout that this version asks for, and outlive the call.
    let status = unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), sets.as_ptr()) };
    Errno::result(status)
        .map(drop)
        .context("cannot take on its capabilities")
}

fn members(set: u64) -> impl Iterator<Item = c_ulong> {
    (0..64).filter(move |capability| set >> capability & 1 == 1)
}

/// The steps that need the host's rights and files. The working directory is the workload's, in
/// `/proc`.
pub fn prepare() -> Result<()> {
    ask_for_label()?;
    // A user namespace may forbid this later. The result is checked there.
    if let Some(user) = Credentials::from_status(&fs::read_to_string("status")?) {
        let _ = set_groups(&user);
    }
    // SAFETY: a null name asks for a new keyring. If the kernel has no keyrings, there is none to
    // leave.
    unsafe { libc::syscall(libc::SYS_keyctl, JOIN_SESSION_KEYRING, 0_usize) };
    Ok(())
}

/// `status` is the workload's, as its own user namespace shows it.
pub fn take_on(status: &str) -> Result<()> {
    let user = Credentials::from_status(status).context("its user cannot be read")?;
    let kept = status_field(status, "CapEff:")
        .and_then(|hex| u64::from_str_radix(hex, 16).ok())
        .unwrap_or(0);
    // No new program may gain more than this process has. Without that, root would get its whole
    // bounding set back.
    control(libc::PR_SET_NO_NEW_PRIVS, 1, 0)?;
    for capability in members(!kept) {
        let _ = control(libc::PR_CAPBSET_DROP, capability, 0);
    }
    // A group that the namespace does not map has no number there, and would be lost by setting it
    // again.
    if !unistd::getgroups()?
        .iter()
        .map(|gid| gid.as_raw())
        .eq(user.groups.iter().copied())
    {
        let _ = set_groups(&user);
    }
    ensure!(
        unistd::getgroups()?
            .iter()
            .all(|gid| user.is_in(gid.as_raw())),
        "cannot take on its groups"
    );
    control(libc::PR_SET_KEEPCAPS, 1, 0)?;
    set_ids(user.uid, user.gid)?;
    // Anyone but root keeps capabilities across a new program only as ambient ones.
    let ambient = if user.uid == 0 { 0 } else { kept };
    set_capabilities(kept, ambient)?;
    for capability in members(ambient) {
        control(PR_CAP_AMBIENT, AMBIENT_RAISE, capability)
            .context("cannot take on its ambient capabilities")?;
    }
    control(libc::PR_SET_DUMPABLE, 0, 0)?;
    Ok(())
}

/// Makes this process a user with no group or capability, and closed to that user's other
/// processes.
pub fn give_up_all(uid: u32, gid: u32) -> Result<()> {
    let _ = unistd::setgroups(&[]);
    set_ids(uid, gid)?;
    set_capabilities(0, 0)?;
    control(libc::PR_SET_NO_NEW_PRIVS, 1, 0)?;
    control(libc::PR_SET_DUMPABLE, 0, 0)?;
    Ok(())
}

/// Leaves this process able only to wait and to end. Its user may then look at it, and gains
/// nothing by taking it over.
pub fn become_harmless() -> Result<()> {
    const ALLOWED: [c_long; 4] = [
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_prctl,
        libc::SYS_exit_group,
    ];
    // From the kernel's `linux/bpf_common.h`. The libc crate lacks them for Android.
    const LOAD_NUMBER: u16 = 0x20;
    const IF_EQUAL: u16 = 0x15;
    const RETURN: u16 = 0x06;
    let mut filter = vec![sock_filter {
        code: LOAD_NUMBER,
        jt: 0,
        jf: 0,
        k: 0,
    }];
    for number in ALLOWED {
        filter.push(sock_filter {
            code: IF_EQUAL,
            jt: 0,
            jf: 1,
            k: number as u32,
        });
        filter.push(sock_filter {
            code: RETURN,
            jt: 0,
            jf: 0,
            k: libc::SECCOMP_RET_ALLOW,
        });
    }
    filter.push(sock_filter {
        code: RETURN,
        jt: 0,
        jf: 0,
        k: libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
    });
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    let mode = c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel only reads `program` and its instructions, which outlive the call.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    // On a kernel without filters, the container has none that it could get around.
    ensure!(
        matches!(Errno::result(status), Ok(_) | Err(Errno::EINVAL)),
        "cannot restrict the waiting process"
    );
    control(libc::PR_SET_DUMPABLE, 1, 0)?;
    Ok(())
}
