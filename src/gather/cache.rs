//! A driver's kernel cache, and the directories in which the probe can keep one of its own. The
//! probe never uses the real cache, so that is examined here.

use crate::facts::cache::{Cache, CacheFault, HOME_CACHE};
use crate::path;
use crate::rules::Stack;
use crate::target::user::{Accounts, SEARCH, WRITE};
use crate::target::{Access, Target};
use crate::tree::{Kind, Miss};

const MAX_ENTRIES: usize = 2000;
/// PoCL 3.1 writes over 1 MiB to build the smallest kernel. Below the first size a disk is surely
/// too full, and above the second surely not.
const FULL_BELOW: u128 = 512 << 10;
const ROOMY_ABOVE: u128 = 16 << 20;

/// Why the target's user could not keep code in `directory`, and its nearest part that exists.
fn cache_fault(target: &Target, directory: &str) -> Option<(CacheFault, String)> {
    let mut existing = directory;
    let entry = loop {
        match target.resolve(existing) {
            Ok(entry) => break entry,
            Err(Miss::Unchecked { .. }) => return None,
            Err(_) if existing == "/" || existing == "." => return None,
            Err(_) => existing = path::parent(existing),
        }
    };
    let mount = target.mount_of(&entry.real);
    let may_write = match target.access(existing, WRITE | SEARCH) {
        Some(answer) => answer == Access::Granted,
        None => {
            target
                .user
                .as_ref()?
                .may(WRITE | SEARCH, &target.ownership(&entry.real, &entry.meta))
                && !mount.is_some_and(|mount| mount.read_only)
        }
    };
    let is_kernels = ["/proc", "/sys"]
        .iter()
        .any(|tree| path::is_within(&entry.real, tree));
    let fault = match may_write && entry.meta.kind == Kind::Directory && !is_kernels {
        false if existing == directory && entry.meta.kind == Kind::Directory => {
            CacheFault::NotWritable
        }
        false => CacheFault::CannotCreate,
        true if mount.is_some_and(|mount| mount.noexec) => CacheFault::Noexec,
        true if target
            .room_in(existing)
            .is_some_and(|room| room < FULL_BELOW) =>
        {
            CacheFault::Full
        }
        true => return None,
    };
    Some((fault, existing.to_owned()))
}

/// Existing directories in which the user can write and run code, those that are short of room
/// last.
pub fn scratch_directories(target: &Target) -> Vec<String> {
    let usual = target.variable("TMPDIR").into_iter().chain([
        "/tmp",
        "/var/tmp",
        "/dev/shm",
        "/data/local/tmp",
    ]);
    // On a read-only root, only a volume for the caches may be left.
    let is_for_caches =
        |name: &str| name.ends_with("CACHE_DIR") || ["XDG_CACHE_HOME", "HOME"].contains(&name);
    let own = target
        .environment
        .iter()
        .filter(|(name, _)| is_for_caches(name))
        .map(|(_, value)| value.as_str());
    let candidates =
        usual.chain(own.filter(|directory| directory.starts_with('/') && *directory != "/"));
    let usable = candidates.filter(|directory| {
        target.is_directory(directory) && cache_fault(target, directory).is_none()
    });
    let mut directories: Vec<String> = usable.map(str::to_owned).collect();
    directories.sort_by_cached_key(|directory| {
        target
            .room_in(directory)
            .is_some_and(|room| room < ROOMY_ABOVE)
    });
    directories
}

fn expand_place(target: &Target, place: &str) -> Option<String> {
    match place.strip_prefix('$') {
        Some(rest) => {
            let (name, below) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            Some(format!(
                "{}{below}",
                target
                    .variable(name)
                    .filter(|value| !value.is_empty())?
                    .trim_end_matches('/')
            ))
        }
        // A root's programs will have a home, which is unknown here.
        None => {
            if target.kind.has_environment() {
                Some(place.to_owned())
            } else {
                None
            }
        }
    }
}

/// The user's directory for caches, if a directory that a program was refused is that one, is on the
/// way to it, or is in it.
pub fn of_program(target: &Target, refused: &[String]) -> Option<Cache> {
    let accounts = Accounts::read(target);
    let account = accounts.user(target.user.as_ref()?.uid);
    let places = ["$XDG_CACHE_HOME", "$HOME/.cache"];
    let directory = places.iter().find_map(|place| expand_place(target, place));
    let directory = directory.or(account.map(|account| path::join(&account.home, ".cache")))?;
    let refused = refused.iter().find(|refused| {
        path::is_within(refused, &directory) || path::is_within(&directory, refused)
    })?;
    let (fault, existing) = cache_fault(target, refused)?;
    Some(Cache {
        directory,
        fault: Some(fault),
        existing,
        alternative: scratch_directories(target).into_iter().next(),
        movable: None,
    })
}

pub fn examine(target: &Target, stack: &Stack) -> Option<Cache> {
    target.user.as_ref()?;
    let directory = path::join(
        &target.working_directory,
        &stack
            .cache_directories
            .iter()
            .find_map(|place| expand_place(target, place))?,
    );
    let (fault, existing) = cache_fault(target, &directory)
        .or_else(|| bad_entry(target, &directory))
        .unzip();
    let alternative = fault.and_then(|_| scratch_directories(target).into_iter().next());
    let movable = existing
        .as_ref()
        .and_then(|existing| movable(target, &directory, existing));
    Some(Cache {
        directory,
        fault,
        existing: existing.unwrap_or_default(),
        alternative,
        movable,
    })
}

fn is_mount_point(target: &Target, holder: &str) -> bool {
    target
        .mount_of(holder)
        .is_some_and(|mount| mount.point == holder)
}

/// A variable may name any directory as the cache. Only what is below `.cache` is surely one.
fn movable(target: &Target, directory: &str, at_fault: &str) -> Option<String> {
    let upwards = std::iter::successors(Some(directory), |below| Some(path::parent(below)));
    let mut holders = upwards
        .take_while(|holder| holder.contains(HOME_CACHE))
        .filter(|holder| path::is_within(at_fault, holder));

    holders
        .find(|holder| {
            !is_mount_point(target, holder) && cache_fault(target, path::parent(holder)).is_none()
        })
        .map(str::to_owned)
}

/// The first entry that would fail the kernel that it belongs to: root's, or emptied by a power
/// cut.
fn bad_entry(target: &Target, directory: &str) -> Option<(CacheFault, String)> {
    let user = target.user.as_ref()?;
    let mut pending = std::collections::VecDeque::from([directory.to_owned()]);
    let mut seen = 0;
    while let Some(directory) = pending.pop_front() {
        for (name, kind) in target
            .ignoring_unread(|| target.list(&directory))
            .unwrap_or_default()
        {
            let file = path::join(&directory, &name);
            seen += 1;
            if seen > MAX_ENTRIES {
                return None;
            } else if kind == Kind::Directory {
                let entry = target.resolve(&file).ok()?;
                if entry.meta.uid != user.uid
                    && !user.may(WRITE | SEARCH, &target.ownership(&entry.real, &entry.meta))
                {
                    return Some((CacheFault::ForeignEntry, file));
                }
                pending.push_back(file);
            } else if name.ends_with(".so")
                && target
                    .resolve(&file)
                    .is_ok_and(|entry| entry.meta.size == 0)
            {
                return Some((CacheFault::EmptyEntry, file));
            }
        }
    }
    None
}
