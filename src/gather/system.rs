//! Reads the distribution, its tools, and the user.

use crate::facts::system::{System, User};
use crate::packages::apt;
use crate::rules::Rules;
use crate::target::Target;
use crate::target::user::{Accounts, Credentials};
use crate::{path, text};

const OS_RELEASE_KEYS: [&str; 9] = [
    "ID",
    "ID_LIKE",
    "NAME",
    "PRETTY_NAME",
    "VERSION",
    "VERSION_ID",
    "VERSION_CODENAME",
    "UBUNTU_CODENAME",
    "CPE_NAME",
];

fn has_tool(target: &Target, name: &str) -> bool {
    ["/usr/sbin", "/sbin", "/usr/bin"]
        .iter()
        .any(|directory| target.exists(&path::join(directory, name)))
}

pub fn is_ostree(target: &Target) -> bool {
    target.origin.is_ostree
        || ["/run/ostree-booted", "/ostree", "/sysroot/ostree"]
            .iter()
            .any(|sign| target.exists(sign))
}

pub fn is_immutable(target: &Target) -> bool {
    let is_read_only = target.mount_of("/usr").is_some_and(|mount| mount.read_only);
    is_read_only
        || target
            .launch
            .as_ref()
            .is_some_and(|launch| launch.read_only)
        || is_ostree(target)
}

impl System {
    pub fn gather(target: &Target, rules: &Rules) -> Self {
        let file = target
            .text("/etc/os-release")
            .or_else(|| target.text("/usr/lib/os-release"))
            .unwrap_or_default();
        let pairs = file.lines().filter_map(|line| line.trim().split_once('='));
        let pairs = pairs.filter(|(key, _)| OS_RELEASE_KEYS.contains(key));
        let markers = rules.distributions.iter().flat_map(|known| {
            known
                .markers
                .iter()
                .chain(known.editions.values().flatten())
        });

        Self {
            os_release: pairs
                .map(|(key, value)| {
                    (
                        key.to_owned(),
                        text::shorten(value.trim_matches(['"', '\'']), 120),
                    )
                })
                .collect(),
            markers: markers
                .filter(|marker| !target.glob(marker).is_empty())
                .map(ToString::to_string)
                .collect(),
            feeds: apt::feeds(target, rules),
            kernel: target.value("/proc/sys/kernel/osrelease"),
            is_immutable: is_immutable(target),
            has_ldconfig: has_tool(target, "ldconfig"),
            has_usermod: has_tool(target, "usermod"),
            opencl_is_public: super::android::opencl_is_public(target),
        }
    }
}

impl User {
    pub fn with(credentials: Credentials, accounts: &Accounts, target: &Target) -> Self {
        let (inside, host_uid) = match &target.ids {
            Some(ids) if target.kind.is_guest() => {
                (Some(ids.inward(&credentials)), Some(credentials.uid))
            }
            Some(ids) => (None, ids.users.outward(credentials.uid)),
            None => (None, None),
        };
        let name = accounts
            .user(inside.as_ref().unwrap_or(&credentials).uid)
            .map(|account| account.name.clone());
        let groups_at_login = name
            .as_deref()
            .map(|name| accounts.groups_of(name))
            .unwrap_or_default();
        Self {
            name,
            credentials,
            groups_at_login,
            inside,
            host_uid,
        }
    }

    /// The target's user, and the one who called `sudo`.
    pub fn gather(target: &Target) -> (Option<Self>, Option<Self>) {
        let Some(credentials) = &target.user else {
            return (None, None);
        };
        let accounts = Accounts::read(target);
        let describe = |credentials| Self::with(credentials, &accounts, target);
        let sudo_uid = if credentials.uid == 0 {
            target.variable("SUDO_UID")
        } else {
            None
        };
        let caller = sudo_uid.and_then(|uid| accounts.resolve(uid));
        let caller = caller.filter(|caller| caller.uid != 0).map(|mut caller| {
            caller.gid = target
                .variable("SUDO_GID")
                .and_then(|gid| gid.parse().ok())
                .unwrap_or(caller.gid);
            describe(caller)
        });
        (Some(describe(credentials.clone())), caller)
    }
}
