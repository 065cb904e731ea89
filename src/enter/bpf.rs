//! The eBPF programs of a version 2 cgroup, which hold its rules for devices and the network
//! (bpf(2)).

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::libc;

/// From the kernel's `linux/bpf.h`.
const ATTACH: i32 = 8;
const OPEN_BY_ID: i32 = 13;
const QUERY: i32 = 16;
const ALLOW_MULTI: u32 = 2;
const EFFECTIVE: u32 = 1;
/// Devices; packets in and out; making, binding and connecting sockets; sysctl.
const HOOKS: [u32; 9] = [6, 0, 1, 2, 8, 9, 10, 11, 18];
const MAX_PROGRAMS: usize = 512;

/// `bpf_attr`, with room for the fields that newer kernels write.
#[derive(Default)]
#[repr(C, align(8))]
struct Attributes {
    numbers: [u32; 4],
    ids_address: u64,
    count: u32,
    rest: [u32; 25],
}

fn bpf(command: i32, attributes: &mut Attributes) -> nix::Result<libc::c_long> {
    // SAFETY: the kernel uses only `attributes`, and the list that it names. Both outlive the call.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            &raw mut *attributes,
            size_of::<Attributes>(),
        )
    })
}

/// The ids of those that apply, the inherited ones too.
fn programs(cgroup: &File, hook: u32) -> io::Result<Vec<u32>> {
    let mut ids = vec![0; MAX_PROGRAMS];
    let mut query = Attributes {
        numbers: [cgroup.as_raw_fd().cast_unsigned(), hook, EFFECTIVE, 0],
        ids_address: ids.as_mut_ptr().expose_provenance() as u64,
        count: MAX_PROGRAMS as u32,
        ..Attributes::default()
    };
    match bpf(QUERY, &mut query) {
        Ok(_) => ids.truncate(query.count as usize),
        // The kernel has no such hook.
        Err(Errno::EINVAL | Errno::ENOSYS) => ids.clear(),
        Err(errno) => return Err(errno.into()),
    }
    Ok(ids)
}

/// Makes each program that applies to one cgroup apply to another.
pub fn copy_programs(from: &Path, to: &Path) -> io::Result<()> {
    let from = File::open(from)?;
    let to = File::open(to)?;
    for hook in HOOKS {
        let inherited = programs(&to, hook)?;
        for id in programs(&from, hook)?
            .into_iter()
            .filter(|id| !inherited.contains(id))
        {
            let descriptor = bpf(
                OPEN_BY_ID,
                &mut Attributes {
                    numbers: [id, 0, 0, 0],
                    ..Attributes::default()
                },
            )?;
            // SAFETY: the call has just made the descriptor, and nothing else owns it.
            let program = unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) };
            let numbers = [
                to.as_raw_fd().cast_unsigned(),
                program.as_raw_fd().cast_unsigned(),
                hook,
                ALLOW_MULTI,
            ];
            bpf(
                ATTACH,
                &mut Attributes {
                    numbers,
                    ..Attributes::default()
                },
            )?;
        }
    }
    Ok(())
}
