//! `--user`: asking the question for someone else. Root becomes that user, so that the kernel gives
//! the answers and no driver runs as root. For anyone else, and for other targets, access is worked
//! out from modes and ACLs.

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid};

use super::Target;
use super::user::{Accounts, Credentials};

/// For how long root becomes the user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserSwitch {
    Permanent,
    /// Until [`become_root_again`]. A program that is started meanwhile has no way back.
    Temporary,
}

fn assume(user: &Credentials, switch: UserSwitch) -> nix::Result<()> {
    let uid = Uid::from_raw(user.uid);
    let gid = Gid::from_raw(user.gid);
    unistd::setgroups(&Vec::from_iter(
        user.groups.iter().copied().map(Gid::from_raw),
    ))?;
    unistd::setresgid(gid, gid, gid)?;
    unistd::setresuid(
        uid,
        uid,
        if switch == UserSwitch::Temporary {
            Uid::from_raw(0)
        } else {
            uid
        },
    )
}

/// Does nothing for a process that never was root.
pub fn become_root_again() {
    let root = Uid::from_raw(0);
    let group = Gid::from_raw(0);
    // Android kills an app for trying.
    let was_root = unistd::getresuid().is_ok_and(|ids| ids.saved.is_root() || ids.real.is_root());
    if was_root && !unistd::geteuid().is_root() && unistd::setresuid(root, root, root).is_ok() {
        let _ = unistd::setresgid(group, group, group);
    }
}

impl Target {
    /// `spec` is `USER[:GROUP[,GROUP]...]`.
    pub fn change_user(&mut self, spec: &str, switch: UserSwitch) -> Result<()> {
        let accounts = Accounts::read(self);
        let mut user = accounts.resolve(spec).filter(|_| !spec.is_empty()).with_context(|| {
            format!(
                "--user: '{spec}' is not in the target's /etc/passwd and /etc/group; give a name \
                from them, or a number"
            )
        })?;
        let account = accounts.user(user.uid);
        let before = self.user.clone();
        // An engine would give such a user root's group, which is too much on a real system.
        if account.is_none() && !spec.contains(':') && self.is_this_process {
            user.gid = user.uid;
        }
        let is_same = before
            .as_ref()
            .is_some_and(|before| before.has_ids_of(&user));
        if self.is_this_process && !is_same && unistd::geteuid().is_root() {
            assume(&user, switch).with_context(|| format!("--user: cannot become {spec}"))?;
            *self = Self::host();
        } else if !is_same {
            self.is_this_process = false;
            self.user = Some(self.as_seen(user.clone()));
        }
        if before.as_ref().is_none_or(|before| before.uid != user.uid) {
            let old_home = before
                .and_then(|before| accounts.user(before.uid))
                .map_or("/", |account| &account.home);
            let is_personal =
                |name: &str| ["USER", "LOGNAME"].contains(&name) || name.starts_with("SUDO_");
            self.environment
                .retain(|name, value| !is_personal(name) && (name != "HOME" || value != old_home));
            self.environment
                .entry("HOME".to_owned())
                .or_insert(account.map_or("/", |account| &account.home).to_owned());
        }
        Ok(())
    }
}
