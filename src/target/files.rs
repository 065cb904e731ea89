//! Resolving and reading paths inside a target.
//!
//! A path is walked a part at a time, as the kernel would after a `chroot`, so that no link can
//! lead out of the root.

use std::io;
use std::rc::Rc;

use super::Target;
use super::unread::RecordedFile;
use super::user::{Ownership, READ, SEARCH};
use crate::elf::{Defect, Object, Reader, Summary, Symbols};
use crate::tree::{Contents, Kind, MAX_LINKS, MAX_PATH_BYTES, Meta, Miss};
use crate::{path, text};

/// For configuration and `/proc` files; the largest seen are a few hundred KiB.
const MAX_TEXT_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct Entry {
    /// The path with every link followed.
    pub real: String,
    pub meta: Meta,
}

/// What happens on the way along a path.
pub(super) enum Step<'s> {
    /// A name is about to be looked up in this directory.
    Search(&'s Entry),
    /// It was found. A link is then followed.
    Found(&'s Entry),
}

fn parts_last_first(path: &str) -> Vec<String> {
    path.rsplit('/')
        .filter(|part| !part.is_empty())
        .map(str::to_owned)
        .collect()
}

impl Target {
    pub(super) fn miss(&self, error: &io::Error, real: &str) -> Miss {
        use io::ErrorKind::{
            InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied,
        };
        match error.kind() {
            NotFound | NotADirectory | InvalidFilename | InvalidInput => Miss::Absent,
            PermissionDenied if self.is_this_process => Miss::Denied {
                at: real.to_owned(),
            },
            _ => Miss::Unchecked {
                reason: error.to_string(),
            },
        }
    }

    /// Records a read that could not be made, since the caller may drop the reason.
    pub(super) fn recorded<T>(&self, path: &str, read: Result<T, Miss>) -> Result<T, Miss> {
        if let Err(miss @ Miss::Unchecked { .. }) = &read {
            self.record.add(path, miss);
        }
        read
    }

    /// Looks at one real path, and remembers the answer: searches ask for the same parents often.
    pub(super) fn look(&self, real: &str) -> Result<(Meta, Option<String>), Miss> {
        if let Some(known) = self.seen.borrow().get(real) {
            return known.clone();
        }
        // Every path is walked from the top, so nothing on a mount is touched before its point.
        let answer =
            if self.remote_mounts.iter().any(|point| point == real) && !self.tree.answers(real) {
                Err(Miss::Unchecked {
                    reason: format!("the mount {real} does not answer"),
                })
            } else {
                let looked = self.tree.stat(real).and_then(|meta| match meta.kind {
                    Kind::Link => Ok((meta, Some(self.tree.read_link(real)?))),
                    _ => Ok((meta, None)),
                });
                looked.map_err(|error| self.miss(&error, path::parent(real)))
            };
        self.seen
            .borrow_mut()
            .insert(real.to_owned(), answer.clone());
        answer
    }

    /// The kernel judges this process itself; any other user is judged here.
    fn judges_access(&self) -> bool {
        self.user.is_some() && !self.is_this_process
    }

    fn admit(&self, wanted: u32, real: &str, meta: &Meta) -> Result<(), Miss> {
        let open_to_all = meta.mode & (wanted * 0o111) == wanted * 0o111;
        match &self.user {
            Some(user)
                if self.judges_access()
                    && !open_to_all
                    && !user.may(wanted, &self.ownership(real, meta)) =>
            {
                Err(Miss::Denied {
                    at: real.to_owned(),
                })
            }
            _ => Ok(()),
        }
    }

    pub fn ownership(&self, real: &str, meta: &Meta) -> Ownership {
        Ownership {
            mode: meta.mode,
            uid: meta.uid,
            gid: meta.gid,
            acl: self.tree.acl(real),
        }
    }

    /// Follows links as the kernel would after a `chroot`: absolute links and `..` stay inside.
    pub fn resolve(&self, path: &str) -> Result<Entry, Miss> {
        if path.is_empty() || path.len() > MAX_PATH_BYTES {
            return Err(Miss::Absent);
        }
        let walked = self.walk(path, &mut |step| match step {
            Step::Search(directory) if directory.real != "/" => {
                self.admit(SEARCH, &directory.real, &directory.meta)
            }
            _ => Ok(()),
        });
        self.recorded(path, walked)
    }

    /// Follows a path part by part, and shows each step to `visit`, which may end the walk.
    pub(super) fn walk(
        &self,
        path: &str,
        visit: &mut dyn FnMut(Step) -> Result<(), Miss>,
    ) -> Result<Entry, Miss> {
        let top = Entry {
            real: "/".to_owned(),
            meta: self.look("/")?.0,
        };

        let mut pending: Vec<String> = parts_last_first(&path::join(&self.working_directory, path));
        let mut here = top.clone();
        let mut links = 0;
        let mut final_link = None;
        while let Some(part) = pending.pop() {
            if here.meta.kind != Kind::Directory {
                return Err(Miss::Absent);
            }
            visit(Step::Search(&here))?;
            let real = match part.as_str() {
                "." => continue,
                ".." => path::parent(&here.real).to_owned(),
                name => path::join(&here.real, name),
            };
            let (meta, link) = match self.look(&real) {
                Err(Miss::Absent) => {
                    return Err(final_link.map_or(Miss::Absent, |to| Miss::Dangling { to }));
                }
                looked => looked?,
            };
            let found = Entry { real, meta };
            visit(Step::Found(&found))?;
            let Some(to) = link else {
                here = found;
                continue;
            };
            links += 1;
            if links > MAX_LINKS {
                return Err(Miss::LinkLoop);
            }
            if to.starts_with('/') {
                here = top.clone();
            }
            if pending.is_empty() {
                final_link = Some(to.clone());
            }
            pending.extend(parts_last_first(&to));
        }
        Ok(here)
    }

    /// The path with every link followed.
    pub fn real(&self, path: &str) -> Option<String> {
        self.resolve(path).ok().map(|entry| entry.real)
    }

    pub fn exists(&self, path: &str) -> bool {
        self.resolve(path).is_ok()
    }

    pub fn is_directory(&self, path: &str) -> bool {
        self.resolve(path)
            .is_ok_and(|entry| entry.meta.kind == Kind::Directory)
    }

    /// The path with its directory resolved and its last part kept, whether or not that exists.
    pub fn in_real_directory(&self, path: &str) -> String {
        self.real(path::parent(path))
            .map_or(path.to_owned(), |directory| {
                path::join(&directory, path::name(path))
            })
    }

    /// Where the path points, if it is a link.
    pub fn link(&self, path: &str) -> Option<String> {
        let directory = self.resolve(path::parent(path)).ok()?;
        self.look(&path::join(&directory.real, path::name(path)))
            .ok()?
            .1
    }

    /// Sorted by name, so that output repeats.
    pub fn list(&self, path: &str) -> Result<Vec<(String, Kind)>, Miss> {
        let entry = self.resolve(path)?;
        if entry.meta.kind != Kind::Directory {
            return Err(Miss::WrongKind {
                found: entry.meta.kind,
            });
        }
        self.admit(READ, &entry.real, &entry.meta)?;
        let mut entries = self.recorded(
            path,
            self.tree
                .list(&entry.real)
                .map_err(|error| self.miss(&error, &entry.real)),
        )?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    /// The names in a directory; none if it cannot be listed.
    pub fn names(&self, path: &str) -> Vec<String> {
        self.list(path)
            .unwrap_or_default()
            .into_iter()
            .map(|(name, _)| name)
            .collect()
    }

    fn matches_below(&self, part: &str, directory: &str) -> Vec<String> {
        let mut names = vec![part.to_owned()];
        if part.contains(['*', '?']) {
            let matcher = wildmatch::WildMatch::new(part);
            names = self.names(directory);
            names.retain(|name| matcher.matches(name) && !name.starts_with('.'));
        }
        names
            .iter()
            .map(|name| path::join(directory, name))
            .collect()
    }

    /// The paths that match an absolute pattern with `*` and `?` in any of its parts.
    pub fn glob(&self, pattern: &str) -> Vec<String> {
        const MAX_MATCHES: usize = 4096;
        let mut found = vec!["/".to_owned()];
        for part in pattern.split('/').filter(|part| !part.is_empty()) {
            found = found
                .iter()
                .flat_map(|directory| self.matches_below(part, directory))
                .take(MAX_MATCHES)
                .collect();
        }
        found.retain(|path| self.resolve(path).err() != Some(Miss::Absent));
        found
    }

    /// The directory or file whose mode keeps the user from what an absolute pattern could match.
    pub fn denied_at(&self, pattern: &str) -> Option<String> {
        let of_directory = if pattern.contains('*') {
            self.list(path::parent(pattern)).err()
        } else {
            None
        };
        let of_files = self
            .glob(pattern)
            .into_iter()
            .filter_map(|file| self.stream(&file).err());
        let mut misses = of_directory.into_iter().chain(of_files);
        misses.find_map(|miss| {
            if let Miss::Denied { at } = miss {
                Some(at)
            } else {
                None
            }
        })
    }

    /// Opens regular files only, so no device is ever touched and no pipe waited on.
    pub fn open(&self, entry: &Entry) -> Result<Box<dyn Contents>, Miss> {
        if entry.meta.kind != Kind::File {
            return Err(Miss::WrongKind {
                found: entry.meta.kind,
            });
        }
        self.admit(READ, &entry.real, &entry.meta)?;
        let file = self.recorded(
            &entry.real,
            self.tree
                .open(&entry.real)
                .map_err(|error| self.miss(&error, &entry.real)),
        )?;
        Ok(Box::new(RecordedFile {
            file,
            path: entry.real.clone(),
            record: Rc::clone(&self.record),
        }))
    }

    pub fn elf(&self, entry: &Entry) -> Result<Reader, Miss> {
        Ok(Reader::new(self.open(entry)?, entry.meta.size))
    }

    pub fn summary(&self, path: &str) -> Result<Summary, Defect> {
        self.elf(&self.resolve(path)?)?.summary()
    }

    pub fn object(&self, path: &str) -> Result<Object, Defect> {
        self.elf(&self.resolve(path)?)?.object()
    }

    pub fn symbols<'o>(&self, path: &str, object: &'o Object) -> Result<Symbols<'o>, Defect> {
        Symbols::new(self.elf(&self.resolve(path)?)?, object)
    }

    /// The whole file, unless it is longer than `limit`.
    pub fn read(&self, path: &str, limit: usize) -> Result<Vec<u8>, Miss> {
        let entry = self.resolve(path)?;
        let file = self.open(&entry)?;
        if entry.meta.size > limit as u64 {
            return Err(Miss::TooLarge);
        }
        // Files in /proc claim to be empty, so the size is only a first guess.
        let mut bytes = vec![0; (entry.meta.size as usize + 1).max(4096)];
        let mut filled = 0;
        loop {
            filled += file
                .fill_at(&mut bytes[filled..], filled as u64)
                .map_err(|error| self.miss(&error, &entry.real))?;
            if filled > limit {
                return Err(Miss::TooLarge);
            } else if filled < bytes.len() {
                bytes.truncate(filled);
                return Ok(bytes);
            }
            bytes.resize(filled * 2, 0);
        }
    }

    /// A configuration or `/proc` file, where its absence needs no explaining.
    pub fn text(&self, path: &str) -> Option<String> {
        Some(text::from_bytes(
            &self.needed(path, self.read(path, MAX_TEXT_BYTES))?,
        ))
    }

    /// A one-line file of `/sys` or the device tree.
    pub fn value(&self, path: &str) -> Option<String> {
        let value = text::shorten(
            self.text(path)?
                .trim_matches(|c: char| c == '\0' || c.is_whitespace()),
            256,
        );
        Some(value).filter(|value| !value.is_empty())
    }

    /// Reads a large file from start to end, a piece at a time.
    pub fn stream(&self, path: &str) -> Result<impl io::Read + use<>, Miss> {
        Ok(Stream {
            file: self.open(&self.resolve(path)?)?,
            offset: 0,
        })
    }
}

struct Stream {
    file: Box<dyn Contents>,
    offset: u64,
}

impl io::Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_leaves_the_root() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("etc")).unwrap();
        std::fs::write(root.path().join("etc/passwd"), "inside").unwrap();
        for (link, to) in [
            ("absolute", "/etc"),
            ("up", "../../../etc"),
            ("loop", "loop"),
            ("host", "/bin/sh"),
        ] {
            symlink(to, root.path().join(link)).unwrap();
        }
        let target = Target::root(root.path().to_str().unwrap()).unwrap();
        for path in [
            "/absolute/passwd",
            "/up/passwd",
            "/../../etc/./passwd",
            "up/../etc/passwd",
        ] {
            assert_eq!(target.text(path).as_deref(), Some("inside"), "{path}");
        }
        assert_eq!(target.resolve("/loop").unwrap_err(), Miss::LinkLoop);
        assert_eq!(
            target.resolve("/host").unwrap_err(),
            Miss::Dangling {
                to: "/bin/sh".to_owned()
            }
        );
        assert_eq!(target.resolve("/host/x").unwrap_err(), Miss::Absent);
    }
}
