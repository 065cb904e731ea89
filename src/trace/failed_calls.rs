//! Keeps the failed calls that may matter, in bounded memory, however many calls are made.

use hashbrown::{HashMap, HashSet};

use super::{Access, Call, Errno, Refused, is_library, is_node};
use crate::path;

const MAX_OPEN: usize = 512;
const MAX_FOUND: usize = 8192;
const MAX_LOADING: usize = 24;

/// Every program reads these and does without them: the kernel's views, the linker's settings,
/// locales, name services, the terminal and the log.
const BACKGROUND: &str = "/proc/ /sys/ /etc/ld.so. /etc/ld-musl /etc/localtime /etc/nsswitch \
    /usr/share/zoneinfo/ /usr/share/locale /usr/lib/locale/ /var/run/nscd/ /run/nscd/ \
    /run/systemd/ /dev/null /dev/zero /dev/random /dev/urandom /dev/tty /dev/pts /dev/shm \
    /dev/fd /dev/std /dev/log /dev/socket/logd /dev/__properties__";

fn is_background(file: &str) -> bool {
    static STARTS: std::sync::LazyLock<Vec<&str>> =
        std::sync::LazyLock::new(|| BACKGROUND.split(' ').collect());
    STARTS.iter().any(|start| file.starts_with(start))
        || path::name(file).starts_with("libnss_")
        || file.contains("/gconv/")
}

struct Entry<N> {
    refused: Refused,
    note: N,
    /// How many calls had been kept before it was last refused.
    position: u64,
}

/// `N` is what the caller keeps beside each refusal, such as its line in a paste.
pub struct FailedCalls<N> {
    /// By name for a file, since a search tries one name in many places. By path for the rest.
    open: HashMap<String, Entry<N>>,
    found: HashSet<String>,
    loading: Vec<String>,
    last_miss: String,
    position: u64,
    last_success: u64,
}

impl<N> Default for FailedCalls<N> {
    fn default() -> Self {
        Self {
            open: HashMap::new(),
            found: HashSet::new(),
            loading: Vec::new(),
            last_miss: String::new(),
            position: 0,
            last_success: 0,
        }
    }
}

/// A refusal says more than an absence, a use more than a look, and a plain path more than a long
/// one.
fn refusal_rank(errno: Errno, call: Call, file: &str) -> (bool, bool, bool, usize) {
    (
        errno < Errno::Denied,
        call == Call::Look,
        !file.starts_with('/'),
        file.len(),
    )
}

impl<N> FailedCalls<N> {
    pub fn add(&mut self, access: &Access, note: impl FnOnce() -> N) {
        let Access {
            call, path: file, ..
        } = access;
        // After a miss, the linker asks whether the directory exists at all.
        if is_background(file)
            || *call == Call::Look && file.trim_end_matches('/') == path::parent(&self.last_miss)
        {
            return;
        }
        let key = match call {
            Call::Ioctl | Call::Mmap => &*format!("{call:?} {file}"),
            _ => {
                if *call == Call::Connect || is_node(file) {
                    file
                } else {
                    path::name(file)
                }
            }
        };
        self.position += 1;
        if access.errno.is_some() && *call == Call::Open {
            self.last_miss.replace_range(.., file);
        }
        match access.errno {
            None => self.succeed(key, access),
            Some(Errno::Absent | Errno::WrongKind) if self.found.contains(key) => {}
            Some(errno) => self.fail(key, access, errno, note),
        }
    }

    fn succeed(&mut self, key: &str, access: &Access) {
        // A file that is there may still be refused to the user.
        if access.call != Call::Look
            || self
                .open
                .get(key)
                .is_some_and(|entry| entry.refused.errno != Errno::Denied)
        {
            self.open.remove(key);
        }
        if self.found.len() < MAX_FOUND && !self.found.contains(key) {
            self.found.insert(key.to_owned());
        }
        // A failing driver still looks around, to clean up or to word its message.
        if access.call == Call::Look {
            return;
        }
        self.last_success = self.position;
        if access.helper.is_some() || !is_library(&access.path) {
            self.loading.clear();
        } else if let Some(passed_over) = self
            .loading
            .iter_mut()
            .find(|known| path::name(known) == key)
        {
            *passed_over = access.path.to_string();
        } else {
            self.loading
                .drain(..self.loading.len().saturating_sub(MAX_LOADING - 1));
            self.loading.push(access.path.to_string());
        }
    }

    fn fail(&mut self, key: &str, access: &Access, errno: Errno, note: impl FnOnce() -> N) {
        let Access {
            call,
            path: file,
            helper,
            ..
        } = access;

        let mut is_search = false;
        if let Some(Entry {
            refused: known,
            position,
            ..
        }) = self.open.get_mut(key)
        {
            known.is_search |=
                known.path != *file && errno < Errno::Denied && known.errno < Errno::Denied;
            *position = self.position;
            is_search = known.is_search && errno < Errno::Denied;
            if refusal_rank(known.errno, known.call, &known.path)
                <= refusal_rank(errno, *call, file)
            {
                return;
            }
        } else if self.open.len() >= MAX_OPEN {
            let mut positions: Vec<u64> = self.open.values().map(|entry| entry.position).collect();
            let middle = *positions.select_nth_unstable(MAX_OPEN / 2).1;
            self.open.retain(|_, entry| entry.position >= middle);
        }
        let loading = if is_library(file) && helper.is_none() {
            self.loading.clone()
        } else {
            Vec::new()
        };
        let call = *call;
        let path = file.to_string();
        let helper = helper.clone();
        let refused = Refused {
            call,
            path,
            errno,
            is_search,
            helper,
            loading,
            went_on: false,
        };
        self.open.insert(
            key.to_owned(),
            Entry {
                refused,
                note: note(),
                position: self.position,
            },
        );
    }

    /// Whether a file of this name was asked for, with or without success.
    pub fn has_met(&self, name: &str) -> bool {
        self.found.contains(name) || self.open.contains_key(name)
    }

    /// The libraries that were opened last, with nothing else after them.
    pub fn loading(&self) -> &[String] {
        &self.loading
    }

    fn finished(&self, entry: &Entry<N>) -> Refused {
        Refused {
            went_on: entry.position < self.last_success,
            ..entry.refused.clone()
        }
    }

    /// Oldest first.
    pub fn refused(&self) -> Vec<(Refused, &N)> {
        let mut entries: Vec<&Entry<N>> = self.open.values().collect();
        entries.sort_by_key(|entry| entry.position);

        entries
            .into_iter()
            .map(|entry| (self.finished(entry), &entry.note))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(calls: impl IntoIterator<Item = (Call, String, Option<Errno>)>) -> Vec<String> {
        let mut failed_calls = FailedCalls::default();
        calls.into_iter().for_each(|(call, path, errno)| {
            failed_calls.add(
                &Access {
                    call,
                    path: path.into(),
                    errno,
                    helper: None,
                },
                || (),
            )
        });
        failed_calls
            .refused()
            .iter()
            .map(|(refused, ())| format!("{refused}{}", if refused.went_on { "..." } else { "" }))
            .collect()
    }

    #[test]
    fn only_what_was_never_made_good_is_left() {
        let calls = [
            (Call::Open, "/opt/libz.so.1", Some(Errno::Absent)),
            (Call::Open, "/usr/lib/libz.so.1", None),
            (Call::Open, "/opt/libgone.so", Some(Errno::Absent)),
            (Call::Open, "/usr/lib/libgone.so", Some(Errno::Absent)),
            (Call::Open, "/usr/share/table.bin", None),
            (
                Call::Open,
                "/usr/share/locale/de/libc.mo",
                Some(Errno::Absent),
            ),
            (Call::Open, "/usr/share/a.h", Some(Errno::Denied)),
            (Call::Look, "/usr/share/a.h", None),
        ];
        let expected = [
            "search for libgone.so: No such file or directory...",
            "open /usr/share/a.h: Permission denied",
        ];
        assert_eq!(
            left(calls.map(|(call, path, errno)| (call, path.to_owned(), errno))),
            expected
        );
    }

    #[test]
    fn a_flood_keeps_its_end() {
        let left = left(
            (0..20_000).map(|number| (Call::Open, format!("/x/{number}"), Some(Errno::Absent))),
        );
        assert!(left.len() <= MAX_OPEN && left.last().unwrap().starts_with("open /x/19999:"));
    }
}
