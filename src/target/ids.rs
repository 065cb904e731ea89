//! A user namespace's maps between its own ids and the host's (user_namespaces(7)).

use super::Target;
use super::user::{Credentials, UNMAPPED_ID};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    pub inner: u32,
    pub outer: u32,
    pub count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdMap(pub Vec<IdRange>);

fn parse_range(line: &str) -> Option<IdRange> {
    match text::version_numbers(line)[..] {
        [inner, outer, count] => Some(IdRange {
            inner,
            outer,
            count,
        }),
        _ => None,
    }
}

impl IdMap {
    /// Each line has the inner id, the outer id and the count.
    pub fn parse<L: AsRef<str>>(lines: impl IntoIterator<Item = L>) -> Self {
        Self(
            lines
                .into_iter()
                .filter_map(|line| parse_range(line.as_ref()))
                .collect(),
        )
    }

    pub fn outward(&self, id: u32) -> Option<u32> {
        self.0.iter().find_map(|range| {
            id.checked_sub(range.inner)
                .filter(|at| *at < range.count)?
                .checked_add(range.outer)
        })
    }

    pub fn inward(&self, id: u32) -> Option<u32> {
        self.0.iter().find_map(|range| {
            id.checked_sub(range.outer)
                .filter(|at| *at < range.count)?
                .checked_add(range.inner)
        })
    }

    fn shared_range(&self, parent: &IdMap, own: &IdRange, above: &IdRange) -> Option<IdRange> {
        let start = own.outer.max(above.inner);
        let end = own
            .outer
            .saturating_add(own.count)
            .min(above.inner.saturating_add(above.count));
        let count = end.checked_sub(start).filter(|count| *count > 0)?;
        Some(IdRange {
            inner: self.inward(start)?,
            outer: parent.outward(start)?,
            count,
        })
    }

    /// The map of a namespace that lies in `parent`, as the host sees it.
    fn within(&self, parent: &Self) -> Self {
        Self(
            self.0
                .iter()
                .flat_map(|own| {
                    parent
                        .0
                        .iter()
                        .filter_map(move |above| self.shared_range(parent, own, above))
                })
                .collect(),
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdMaps {
    pub users: IdMap,
    pub groups: IdMap,
}

fn rootless_map(host: &Target, name: &str, owner: &Credentials, file: &str, own: u32) -> IdMap {
    let mut ranges = vec![IdRange {
        inner: 0,
        outer: own,
        count: 1,
    }];
    for (holder, numbers) in host
        .text(file)
        .unwrap_or_default()
        .lines()
        .filter_map(|line| line.split_once(':'))
    {
        let inner = ranges
            .iter()
            .fold(0_u32, |sum, range| sum.saturating_add(range.count));
        if let [outer, count] = text::version_numbers(numbers)[..]
            && (holder == name || holder == owner.uid.to_string())
        {
            ranges.push(IdRange {
                inner,
                outer,
                count,
            });
        }
    }
    IdMap(ranges)
}

impl IdMaps {
    /// Nothing for a process that has the host's ids. `read` gives a file of its `/proc` directory.
    pub fn of_process(read: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let users = IdMap::parse(read("uid_map")?.lines());
        if users.0.is_empty()
            || users.0
                == [IdRange {
                    inner: 0,
                    outer: 0,
                    count: u32::MAX,
                }]
        {
            return None;
        }
        Some(Self {
            users,
            groups: IdMap::parse(read("gid_map").unwrap_or_default().lines()),
        })
    }

    /// What a rootless engine makes for the host's user: root is that user, and the other ids come
    /// from `/etc/subuid`.
    pub fn rootless(host: &Target, name: &str, owner: &Credentials) -> Self {
        Self {
            users: rootless_map(host, name, owner, "/etc/subuid", owner.uid),
            groups: rootless_map(host, name, owner, "/etc/subgid", owner.gid),
        }
    }

    pub fn within(&self, parent: &Self) -> Self {
        Self {
            users: self.users.within(&parent.users),
            groups: self.groups.within(&parent.groups),
        }
    }

    fn convert(&self, user: &Credentials, step: fn(&IdMap, u32) -> Option<u32>) -> Credentials {
        Credentials {
            uid: step(&self.users, user.uid).unwrap_or(UNMAPPED_ID),
            gid: step(&self.groups, user.gid).unwrap_or(UNMAPPED_ID),
            groups: user
                .groups
                .iter()
                .filter_map(|gid| step(&self.groups, *gid))
                .collect(),
            overrides_modes: user.overrides_modes,
        }
    }

    pub fn outward(&self, user: &Credentials) -> Credentials {
        self.convert(user, IdMap::outward)
    }

    pub fn inward(&self, user: &Credentials) -> Credentials {
        self.convert(user, IdMap::inward)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn podmans_keep_id_gives_the_owner_the_same_number_inside() {
        let rootless = IdMap::parse(["0 1000 1", "1 100000 65536"]);
        let kept = IdMap::parse(["0:1:1000", "1000:0:1", "1001:1001:64536"]).within(&rootless);
        assert_eq!(
            [0, 1000, 1001, 70000].map(|id| kept.outward(id)),
            [Some(100_000), Some(1000), Some(101_000), None]
        );
    }
}
