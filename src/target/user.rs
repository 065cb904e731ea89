//! Users, groups, and the kernel's rule for mode bits and ACLs (linux fs/namei.c, fs/posix_acl.c).
//! The rule is worked out here because the user in question is often not the one who runs cldoctor.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Target;
use crate::tree::{AclEntry, AclTag};

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;
pub const SEARCH: u32 = 1;

/// What a user namespace shows for an id that it does not map.
pub const UNMAPPED_ID: u32 = 65534;

pub(super) const CAP_DAC_OVERRIDE: u64 = 1 << 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// Holds CAP_DAC_OVERRIDE, as root does unless it was dropped.
    pub overrides_modes: bool,
}

/// Who owns a file and what it grants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ownership {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acl: Vec<AclEntry>,
}

impl Ownership {
    /// Only its owner and root's group may read and write it.
    pub fn is_closed_to_groups(&self) -> bool {
        self.mode & 0o006 != 0o006 && (self.mode & 0o060 != 0o060 || self.gid == 0)
    }
}

/// A field of `/proc/PID/status`.
pub fn status_field<'s>(status: &'s str, key: &str) -> Option<&'s str> {
    status
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .map(str::trim)
}

impl Credentials {
    pub fn new(uid: u32, gid: u32, groups: Vec<u32>) -> Self {
        Self {
            uid,
            gid,
            groups,
            overrides_modes: uid == 0,
        }
    }

    /// Reads `/proc/PID/status`.
    pub fn from_status(status: &str) -> Option<Self> {
        let field = |name: &str| status_field(status, name);
        let numbers = |name: &str| -> Vec<u32> {
            field(name)
                .unwrap_or("")
                .split_whitespace()
                .filter_map(|word| word.parse().ok())
                .collect()
        };
        // The last of the four ids is the one that file access uses.
        let user = Self::new(
            *numbers("Uid:").last()?,
            *numbers("Gid:").last()?,
            numbers("Groups:"),
        );
        let capabilities = field("CapEff:").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let overrides_modes = capabilities.map_or(user.overrides_modes, |effective| {
            effective & CAP_DAC_OVERRIDE != 0
        });
        Some(Self {
            overrides_modes,
            ..user
        })
    }

    pub fn is_in(&self, gid: u32) -> bool {
        self.gid == gid || self.groups.contains(&gid)
    }

    pub fn has_ids_of(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| b.groups.iter().all(|gid| a.is_in(*gid));
        (self.uid, self.gid) == (other.uid, other.gid) && covers(self, other) && covers(other, self)
    }

    /// As `--user` takes it.
    pub fn spelt_out(&self) -> String {
        let others = self.groups.iter().filter(|gid| **gid != self.gid);
        others.fold(format!("{}:{}", self.uid, self.gid), |spec, gid| {
            format!("{spec},{gid}")
        })
    }

    pub fn with_group(&self, gid: u32) -> Self {
        let mut joined = self.clone();
        joined.groups.push(gid);
        joined
    }

    fn group_entry_applies(&self, file: &Ownership, entry: &AclEntry) -> bool {
        match entry.tag {
            AclTag::OwningGroup => self.is_in(file.gid),
            AclTag::Group(gid) => self.is_in(gid),
            AclTag::User(_) => false,
        }
    }

    /// Exactly one class applies, so a member of the group is refused by mode 0606.
    pub fn may(&self, wanted: u32, file: &Ownership) -> bool {
        let grants = |bits: u32| bits & wanted == wanted;
        if self.overrides_modes {
            return true;
        }
        if self.uid == file.uid {
            return grants(file.mode >> 6);
        }
        let mask = file.mode >> 3;
        if file.acl.is_empty() || mask & 7 == 0 {
            return grants(if self.is_in(file.gid) {
                mask
            } else {
                file.mode
            });
        }
        if let Some(own) = file
            .acl
            .iter()
            .find(|entry| entry.tag == AclTag::User(self.uid))
        {
            return grants(own.permissions & mask);
        }

        let mut through_groups = file
            .acl
            .iter()
            .filter(|entry| self.group_entry_applies(file, entry))
            .peekable();
        match through_groups.peek() {
            Some(_) => through_groups.any(|entry| grants(entry.permissions & mask)),
            None => grants(file.mode),
        }
    }
}

pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

pub struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

/// The target's own `/etc/passwd` and `/etc/group`.
pub struct Accounts {
    pub users: Vec<Account>,
    pub groups: Vec<Group>,
}

/// OSTree systems keep the image's own accounts in /usr/lib, for nss-altfiles.
fn read_database(target: &Target, name: &str) -> String {
    ["/etc", "/usr/lib"]
        .map(|at| target.text(&format!("{at}/{name}")).unwrap_or_default())
        .join("\n")
}

fn parse_group(line: &str) -> Option<Group> {
    let fields: Vec<&str> = line.split(':').collect();
    let members = fields
        .get(3)
        .unwrap_or(&"")
        .split(',')
        .map(str::to_owned)
        .collect();
    Some(Group {
        name: fields[0].to_owned(),
        gid: fields.get(2)?.parse().ok()?,
        members,
    })
}

fn parse_user(line: &str) -> Option<Account> {
    let fields: Vec<&str> = line.split(':').collect();
    Some(Account {
        name: fields[0].to_owned(),
        uid: fields.get(2)?.parse().ok()?,
        gid: fields.get(3)?.parse().ok()?,
        home: (*fields.get(5)?).to_owned(),
    })
}

impl Accounts {
    pub fn read(target: &Target) -> Self {
        Self {
            users: read_database(target, "passwd")
                .lines()
                .filter_map(parse_user)
                .collect(),
            groups: read_database(target, "group")
                .lines()
                .filter_map(parse_group)
                .collect(),
        }
    }

    pub fn user(&self, uid: u32) -> Option<&Account> {
        self.users.iter().find(|user| user.uid == uid)
    }

    pub fn group_name(&self, gid: u32) -> Option<String> {
        self.groups
            .iter()
            .find(|group| group.gid == gid)
            .map(|group| group.name.clone())
    }

    /// A number stands for itself, as it does for a container engine.
    pub fn group_id(&self, name: &str) -> Option<u32> {
        name.parse()
            .ok()
            .or_else(|| Some(self.groups.iter().find(|group| group.name == name)?.gid))
    }

    /// The groups that a new login of this user gets.
    pub fn groups_of(&self, name: &str) -> Vec<u32> {
        let has_member = |group: &&Group| group.members.iter().any(|member| member == name);
        self.groups
            .iter()
            .filter(has_member)
            .map(|group| group.gid)
            .collect()
    }

    /// Resolves a container's `USER[:GROUP]`, which further groups may follow. Empty means root.
    pub fn resolve(&self, spec: &str) -> Option<Credentials> {
        let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
        let uid = match user {
            "" => 0,
            _ => user
                .parse()
                .ok()
                .or_else(|| Some(self.users.iter().find(|known| known.name == user)?.uid))?,
        };
        Some(match (self.user(uid), group) {
            (Some(account), "") => {
                Credentials::new(uid, account.gid, self.groups_of(&account.name))
            }
            (None, "") => Credentials::new(uid, 0, Vec::new()),
            _ => {
                let groups: Vec<u32> = group
                    .split(',')
                    .map(|name| self.group_id(name))
                    .collect::<Option<_>>()?;
                Credentials::new(uid, groups[0], groups[1..].to_vec())
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(mode: u32, acl: Vec<AclEntry>) -> Ownership {
        Ownership {
            mode,
            uid: 0,
            gid: 44,
            acl,
        }
    }

    #[test]
    fn exactly_one_class_applies() {
        let member = Credentials::new(1000, 1000, vec![44]);
        assert!(member.may(READ | WRITE, &node(0o660, vec![])));
        assert!(!member.may(READ | WRITE, &node(0o606, vec![])));
    }

    #[test]
    fn an_acl_entry_is_limited_by_the_mask_and_replaces_the_group_bits() {
        let acl = || {
            vec![
                AclEntry {
                    tag: AclTag::User(1000),
                    permissions: 6,
                },
                AclEntry {
                    tag: AclTag::OwningGroup,
                    permissions: 0,
                },
            ]
        };
        let named = Credentials::new(1000, 1000, vec![]);
        assert!(named.may(READ | WRITE, &node(0o660, acl())));
        assert!(!named.may(READ | WRITE, &node(0o640, acl())));
        assert!(!Credentials::new(1001, 44, vec![]).may(READ, &node(0o660, acl())));
    }
}
