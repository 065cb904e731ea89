//! Who can change what a path leads to. Root must not load, register or open up what another user
//! controls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Target;
use super::files::{Entry, Step};
use crate::tree::{Kind, Meta, Miss};

const STICKY: u32 = 0o1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum PathTrust {
    Trusted,
    /// Another user owns this step of the way, or can write it.
    Shared {
        at: String,
    },
    /// A part of the way cannot be seen.
    Unseen,
}

/// What a path is wanted for. It decides whether a sticky directory such as `/tmp` may be on the
/// way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// It may not: such a directory is emptied at boot, and then anyone can take the name.
    Lasting,
    /// It may, since nobody else can replace an entry that exists.
    Now,
    /// To make a private directory in. It may be sticky itself.
    Scratch,
}

impl Target {
    /// `top` is of `/`, whose group is as trusted as root's.
    fn can_others_write(&self, entry: &Entry, top: &Meta) -> bool {
        let Entry { real, meta } = entry;
        if real == "/" || meta.kind == Kind::Link {
            return false;
        }
        // An ACL's grants show in the group's bits.
        meta.mode & 0o002 != 0
            || meta.mode & 0o020 != 0
                && (![0, top.gid].contains(&meta.gid) || !self.tree.acl(real).is_empty())
    }

    /// Follows links. A path that does not exist is as trusted as the directory in which it would
    /// be made.
    ///
    /// Root is trusted, and `also` with it. So is the owner of `/`, for a tree that was unpacked
    /// without root.
    pub fn path_trust(&self, path: &str, need: Need, also: u32) -> PathTrust {
        let Ok((top, _)) = self.look("/") else {
            return PathTrust::Unseen;
        };
        let mut way: Vec<Entry> = Vec::new();
        let mut last_directory = None;
        let walked = self.walk(path, &mut |step| {
            match step {
                Step::Search(directory) => last_directory = Some(directory.clone()),
                Step::Found(entry) => way.push(entry.clone()),
            }
            Ok(())
        });
        for entry in way {
            let is_sticky = entry.meta.kind == Kind::Directory && entry.meta.mode & STICKY != 0;
            let is_open =
                self.can_others_write(&entry, &top) && (need == Need::Lasting || !is_sticky);
            if is_open || ![0, top.uid, also].contains(&entry.meta.uid) {
                return PathTrust::Shared { at: entry.real };
            }
        }
        let end = match walked {
            Ok(entry) => Some(entry),
            Err(Miss::Absent | Miss::Dangling { .. }) => last_directory,
            Err(_) => return PathTrust::Unseen,
        };
        match end {
            Some(end) if need != Need::Scratch && self.can_others_write(&end, &top) => {
                PathTrust::Shared { at: end.real }
            }
            _ => PathTrust::Trusted,
        }
    }

    /// It exists, and nobody but root can change it.
    pub fn is_root_owned(&self, path: &str) -> bool {
        self.exists(path) && self.path_trust(path, Need::Lasting, 0) == PathTrust::Trusted
    }

    /// Only root and the target's own user can change it.
    pub fn is_trusted(&self, path: &str, need: Need) -> bool {
        self.path_trust(path, need, self.user.as_ref().map_or(0, |user| user.uid))
            == PathTrust::Trusted
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::text;

    #[test]
    fn one_writable_step_on_the_way_spoils_a_file() {
        let top = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")
            .unwrap();
        let at = |name: &str| text::from_os(top.path().join(name));
        for (directory, mode) in [("good", 0o755), ("open", 0o777), ("sticky", 0o1777)] {
            std::fs::create_dir(at(directory)).unwrap();
            std::fs::write(at(&format!("{directory}/lib")), "").unwrap();
            std::fs::set_permissions(
                at(&format!("{directory}/lib")),
                PermissionsExt::from_mode(0o644),
            )
            .unwrap();
            std::fs::set_permissions(at(directory), PermissionsExt::from_mode(mode)).unwrap();
        }
        for (link, to) in [
            ("open/hop", "../good/lib"),
            ("good/far", "../open/hop"),
            ("good/near", "lib"),
            ("good/loop", "loop"),
        ] {
            symlink(to, at(link)).unwrap();
        }
        let names = [
            "good/lib",
            "good/near",
            "good/new",
            "sticky/lib",
            "sticky",
            "sticky/new",
            "open/lib",
            "good/far",
            "good/loop",
        ];
        let host = Target::host();
        let trusted = |need| {
            Vec::from_iter(
                names
                    .into_iter()
                    .filter(|name| host.is_trusted(&at(name), need)),
            )
        };
        assert_eq!(
            [
                trusted(Need::Lasting),
                trusted(Need::Now),
                trusted(Need::Scratch)
            ],
            [&names[..0], &names[..4], &names[..6]]
        );
    }
}
