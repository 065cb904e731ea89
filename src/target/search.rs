//! A bounded look through the disk for files that are not where they should be. It has limits on
//! time and entries, since a board's card is slow.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use super::Target;
use crate::path;
use crate::tree::{Kind, Walk};

const MAX_DEPTH: usize = 24;
const MAX_ENTRIES: usize = 400_000;
const MAX_TIME: Duration = Duration::from_secs(3);
const MAX_MATCHES: usize = 50_000;

/// Large trees that hold no driver.
const SKIPPED: [&str; 14] = [
    "modules",
    "firmware",
    "locale",
    "doc",
    "man",
    "icons",
    "include",
    "debug",
    "node_modules",
    "__pycache__",
    ".git",
    ".cache",
    ".cargo",
    ".rustup",
];

#[derive(Default)]
pub struct Search {
    /// Real directories, with the last part as it was found. Sorted.
    pub matches: Vec<String>,
    /// A limit ended the search, so a file may exist although it was not found.
    pub cut_short: bool,
    /// The network and FUSE mounts that it came to, and did not enter.
    pub skipped_mounts: BTreeSet<String>,
}

impl Target {
    /// Finds the files and links with a wanted name below `roots`, most likely root first.
    pub fn search(&self, roots: &[String], wanted: &dyn Fn(&str) -> bool) -> Search {
        let started = Instant::now();
        let mut search = Search::default();
        let mut walked: Vec<String> = Vec::new();
        let mut pending: Vec<String> = roots.iter().rev().cloned().collect();
        let mut entries = 0;
        let mut is_too_deep = false;
        while !search.cut_short
            && let Some(root) = pending.pop()
        {
            let real = match self.remote_mount_of(&root) {
                Some(_) => root,
                None => self
                    .resolve(&root)
                    .map_or(String::new(), |entry| entry.real),
            };
            if let Some(mount) = self.remote_mount_of(&real) {
                search.skipped_mounts.insert(mount.clone());
                continue;
            } else if real.is_empty() || walked.iter().any(|done| path::is_within(&real, done)) {
                continue;
            }
            let mut visit = |found: &str, kind: io::Result<Kind>| {
                let Some(kind) = self.needed(
                    found,
                    self.recorded(found, kind.map_err(|error| self.miss(&error, found))),
                ) else {
                    return Walk::Continue;
                };
                entries += 1;
                let name = path::name(found);
                if entries > MAX_ENTRIES
                    || search.matches.len() >= MAX_MATCHES
                    || started.elapsed() > MAX_TIME
                {
                    search.cut_short = true;
                    return Walk::Stop;
                } else if kind != Kind::Directory && wanted(name) {
                    search.matches.push(found.to_owned());
                } else if kind == Kind::Directory
                    && (SKIPPED.contains(&name) || walked.iter().any(|done| done == found))
                {
                    return Walk::SkipDirectory;
                }
                is_too_deep |= kind == Kind::Directory
                    && found[real.len()..].matches('/').count() >= MAX_DEPTH;
                Walk::Continue
            };
            // A walk opens each directory before it can be told to skip it, and that alone blocks
            // on a dead server. So the levels above a remote mount are listed one at a time.
            if self
                .remote_mounts
                .iter()
                .any(|mount| path::is_within(mount, &real))
            {
                for (name, kind) in self.needed(&real, self.list(&real)).unwrap_or_default() {
                    let child = path::join(&real, &name);
                    if visit(&child, Ok(kind)) == Walk::Continue && kind == Kind::Directory {
                        pending.push(child);
                    }
                }
            } else {
                self.tree.walk(&real, MAX_DEPTH, &mut visit);
                walked.push(real);
            }
        }
        search.cut_short |= is_too_deep;
        search.matches.sort();
        search.matches.dedup();
        search
    }
}
