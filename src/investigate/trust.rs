//! Whether an experiment may load a file. cldoctor often runs as root, and must not run what another user wrote.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::text;
use crate::tree::MAX_LINKS;

const STICKY: u32 = 0o1000;

/// `may_be_shared` allows a sticky directory such as `/tmp` at the end. Before the end one is always allowed: what
/// root or this user owns in it, nobody else can replace.
fn walk(path: &Path, may_be_shared: bool, links_left: &mut usize) -> Option<()> {
    let (mut here, mut parts) = (PathBuf::new(), path.components().peekable());
    while let Some(part) = parts.next() {
        here.push(part);
        let meta = std::fs::symlink_metadata(&here).ok()?;
        let may_be_shared = may_be_shared || parts.peek().is_some();
        // An ACL's grants show in the group's bits.
        let has_acl = || matches!(xattr::get(&here, "system.posix_acl_access"), Ok(Some(_)));
        let others_write = meta.mode() & 0o002 != 0 || meta.mode() & 0o020 != 0 && (meta.gid() != 0 || has_acl());
        if ![0, nix::unistd::geteuid().as_raw()].contains(&meta.uid()) {
            return None;
        } else if meta.is_symlink() {
            *links_left = links_left.checked_sub(1)?;
            walk(&here.parent()?.join(std::fs::read_link(&here).ok()?), may_be_shared, links_left)?;
        } else if others_write && !(may_be_shared && meta.is_dir() && meta.mode() & STICKY != 0) {
            return None;
        }
    }
    Some(())
}

fn check(path: &str, may_be_shared: bool) -> bool {
    std::path::absolute(text::to_os(path)).is_ok_and(|path| walk(&path, may_be_shared, &mut { MAX_LINKS }).is_some())
}

/// Only root and this user can change it, or any directory or link on the way to it.
pub fn is_trusted(path: &str) -> bool {
    check(path, false)
}

/// A private directory that is made in it stays private.
pub fn can_hold_private(directory: &str) -> bool {
    check(directory, true)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn one_writable_step_on_the_way_spoils_a_file() {
        let top = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in("/tmp").unwrap();
        let at = |name: &str| text::from_os(top.path().join(name));
        for (directory, mode) in [("good", 0o755), ("open", 0o777), ("sticky", 0o1777)] {
            std::fs::create_dir(at(directory)).unwrap();
            std::fs::write(at(&format!("{directory}/lib")), "").unwrap();
            std::fs::set_permissions(at(&format!("{directory}/lib")), PermissionsExt::from_mode(0o644)).unwrap();
            std::fs::set_permissions(at(directory), PermissionsExt::from_mode(mode)).unwrap();
        }
        for (link, to) in
            [("open/hop", "../good/lib"), ("good/far", "../open/hop"), ("good/near", "lib"), ("good/loop", "loop")]
        {
            symlink(to, at(link)).unwrap();
        }
        let names = ["good/lib", "good/near", "sticky/lib", "sticky", "open/lib", "good/far", "good/loop", "good/gone"];
        assert_eq!(Vec::from_iter(names.into_iter().filter(|name| is_trusted(&at(name)))), names[..3]);
        assert!(can_hold_private(&at("sticky")) && !can_hold_private(&at("open")));
    }
}
