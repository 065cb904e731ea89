//! The rights that a program's file gives to whoever starts it (execve(2), capabilities(7)).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Target;
use super::user::{CAP_DAC_OVERRIDE, Credentials};
use crate::tree::{Kind, Meta};

const SET_UID: u32 = 0o4000;
/// Without the group's x bit, the set-gid bit asks for file locks instead.
const SET_GID: u32 = 0o2010;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Privilege {
    SetUid,
    SetGid,
    FileCapabilities,
}

impl Privilege {
    /// What a file gives to a user. `capabilities` is the file's permitted set.
    pub fn of(file: &Meta, capabilities: Option<u64>, user: &Credentials) -> Option<Self> {
        if file.kind != Kind::File {
            None
        } else if file.mode & SET_UID != 0 && file.uid != user.uid {
            Some(Self::SetUid)
        } else if file.mode & SET_GID == SET_GID && file.gid != user.gid {
            Some(Self::SetGid)
        } else if capabilities.is_some() && user.uid != 0 {
            Some(Self::FileCapabilities)
        } else {
            None
        }
    }

    /// Follows the program's name in a sentence.
    pub fn describe(self) -> &'static str {
        match self {
            Self::SetUid => "is set-uid",
            Self::SetGid => "is set-gid",
            Self::FileCapabilities => "has file capabilities",
        }
    }
}

impl Target {
    /// What a program of this target gives to a user.
    pub fn privilege_of(&self, program: &str, user: &Credentials) -> Option<Privilege> {
        let entry = self.resolve(program).ok()?;
        if self.mount_of(&entry.real).is_some_and(|mount| mount.nosuid) {
            return None;
        }
        Privilege::of(&entry.meta, self.tree.capabilities(&entry.real), user)
    }

    /// Gives the target's user the rights that starting this program would give.
    pub fn gain_rights_of(&mut self, program: &str) {
        let Some(mut user) = self.user.clone() else {
            return;
        };
        let Some(privilege) = self.privilege_of(program, &user) else {
            return;
        };
        let Ok(entry) = self.resolve(program) else {
            return;
        };
        if entry.meta.mode & SET_UID != 0 {
            user = Credentials::new(entry.meta.uid, user.gid, user.groups);
        }
        if entry.meta.mode & SET_GID == SET_GID {
            user.gid = entry.meta.gid;
        }
        let capabilities = self.tree.capabilities(&entry.real).unwrap_or(0);
        user.overrides_modes |= capabilities & CAP_DAC_OVERRIDE != 0;
        self.user = Some(user);
        self.privilege = Some(privilege);
        self.is_this_process = false;
    }
}
