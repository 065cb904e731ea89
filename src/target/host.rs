//! The running system, and the questions that only its kernel can answer. Only the kernel knows
//! what a cgroup's eBPF program or a security module will refuse.

use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::libc;
use nix::sys::statvfs;
use nix::unistd::{self, AccessFlags, SysconfVar};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::user::Credentials;
use super::{Target, TargetKind};
use crate::text;

/// What `access(2)` answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Granted,
    /// EACCES: the mode, an ACL or a security module.
    Denied,
    /// EPERM: on a device node, the device cgroup (linux include/linux/device_cgroup.h).
    NotPermitted,
}

/// For a system with no `/proc`, which alone shows the capabilities.
fn own_ids() -> Credentials {
    let groups = unistd::getgroups()
        .unwrap_or_default()
        .into_iter()
        .map(|gid| gid.as_raw());
    Credentials::new(
        unistd::geteuid().as_raw(),
        unistd::getegid().as_raw(),
        groups.collect(),
    )
}

fn has_page_size(config: &str, kib: u64) -> bool {
    ["ARM64_#K_PAGES", "PAGE_SIZE_#KB"].iter().any(|key| {
        config.contains(&format!(
            "\nCONFIG_{}=y",
            key.replace('#', &kib.to_string())
        )) || config.starts_with(&format!("CONFIG_{}=y", key.replace('#', &kib.to_string())))
    })
}

fn configured_page_size(config: &str) -> Option<u64> {
    [4, 16, 64]
        .into_iter()
        .find(|kib| has_page_size(config, *kib))
        .map(|kib| kib * 1024)
}

impl Target {
    pub fn host() -> Self {
        let mut target = Self::bare(TargetKind::Running, "", Box::new(Directory::new("/")));
        target.is_this_process = true;
        target.read_process();
        target.user.get_or_insert_with(own_ids);
        target.environment = std::env::vars_os()
            .map(|(name, value)| (text::from_os(name), text::from_os(value)))
            .collect();
        if let Ok(directory) = std::env::current_dir() {
            target.working_directory = text::from_os(directory);
        }
        target
    }

    /// Asks the kernel without opening the file, so no driver code runs. Plain `access` is used
    /// because old seccomp profiles answer `faccessat2` with EPERM, which would look like a cgroup.
    pub fn access(&self, path: &str, wanted: u32) -> Option<Access> {
        if !self.is_this_process {
            return None;
        }
        let flags = AccessFlags::from_bits_truncate(wanted.cast_signed());
        match unistd::access(text::to_os(path).as_os_str(), flags) {
            Ok(()) => Some(Access::Granted),
            Err(Errno::EACCES | Errno::EROFS) => Some(Access::Denied),
            Err(Errno::EPERM) => Some(Access::NotPermitted),
            Err(_) => None,
        }
    }

    /// How many bytes this process could still write below a directory, where its file system
    /// counts them.
    pub fn room_in(&self, directory: &str) -> Option<u128> {
        if !self.is_this_process {
            return None;
        }
        let disk = statvfs::statvfs(text::to_os(directory).as_os_str())
            .ok()
            .filter(|disk| disk.blocks() > 0)?;
        let (blocks, files) = if unistd::geteuid().is_root() {
            (disk.blocks_free(), disk.files_free())
        } else {
            (disk.blocks_available(), disk.files_available())
        };
        let has_inodes = files > 0 || disk.files() == 0;
        Some(if has_inodes {
            u128::from(blocks) * u128::from(disk.fragment_size())
        } else {
            0
        })
    }

    /// The kernel's page size in bytes, if the target reveals it.
    pub fn page_size(&self) -> Option<u64> {
        if let Some(host) = self.guests_host() {
            return host.page_size();
        } else if self.is_this_process {
            return unistd::sysconf(SysconfVar::PAGE_SIZE)
                .ok()
                .flatten()
                .and_then(|size| size.try_into().ok());
        }
        if let Some(maps) = self.process_file("smaps") {
            let size = maps
                .lines()
                .find_map(|line| line.strip_prefix("KernelPageSize:"))?;
            return text::version_numbers(size)
                .first()
                .map(|kib| u64::from(*kib) * 1024);
        }

        // With kernels of several page sizes installed, the one that boots is unknown.
        match text::unique(
            self.kernel_configurations()
                .iter()
                .map(|config| configured_page_size(config)),
        )[..]
        {
            [size] => size,
            _ => None,
        }
    }

    /// The kernel's log, where this user may read it; for a root, the copy that it saved.
    pub fn kernel_log(&self) -> Option<String> {
        if let Some(host) = self.guests_host() {
            return host.kernel_log();
        } else if !self.is_this_process {
            return self.ignoring_unread(|| self.text("/var/log/dmesg"));
        }
        Some(KernelLog::open()?.read())
    }
}

/// The running kernel's log.
pub struct KernelLog(std::fs::File);

impl KernelLog {
    fn open() -> Option<Self> {
        let mut options = std::fs::OpenOptions::new();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        options.open("/dev/kmsg").ok().map(Self)
    }

    /// It will give only the lines that come after this moment.
    pub fn from_now() -> Option<Self> {
        let mut log = Self::open()?;
        log.0.seek(SeekFrom::End(0)).ok()?;
        Some(log)
    }

    pub fn read(self) -> String {
        const MAX_LOG_BYTES: usize = 8 << 20;
        let Self(mut log) = self;
        let mut lines = String::new();
        let mut record = [0; 8192];
        // Each read gives one record, `priority,sequence,time,flags;text`, and EAGAIN after the
        // last.
        while let Ok(length @ 1..) = log.read(&mut record) {
            let record = text::from_bytes(&record[..length]);
            lines.extend(
                record
                    .lines()
                    .next()
                    .and_then(|line| line.split_once(';'))
                    .map(|(_, message)| message),
            );
            lines.push('\n');
            if lines.len() > MAX_LOG_BYTES {
                break;
            }
        }
        lines
    }
}
