//! The distribution, its tools, and the user. They decide which package names and commands a fix may use.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::examined::Target;
use crate::examined::user::{Accounts, Credentials};
use crate::packages::apt;
use crate::rules::{Distribution, Release, Rules};
use crate::{path, text};

const OS_RELEASE_KEYS: [&str; 9] = [
    "ID",
    "ID_LIKE",
    "NAME",
    "PRETTY_NAME",
    "VERSION",
    "VERSION_ID",
    "VERSION_CODENAME",
    "UBUNTU_CODENAME",
    "CPE_NAME",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct System {
    pub os_release: BTreeMap<String, String>,
    /// The rules' marker files that exist.
    pub markers: BTreeSet<String>,
    /// The marks of the rules' feeds that apt has.
    pub feeds: BTreeSet<String>,
    pub kernel: Option<String>,
    /// Changes to `/usr` and `/etc` are refused, or lost with the next update.
    pub is_immutable: bool,
    pub has_ldconfig: bool,
    pub has_usermod: bool,
    /// On Android: whether the vendor lets apps open `libOpenCL.so`. Unknown without its list.
    pub opencl_is_public: Option<bool>,
}

fn has_tool(target: &Target, name: &str) -> bool {
    ["/usr/sbin", "/sbin", "/usr/bin"].iter().any(|directory| target.exists(&path::join(directory, name)))
}

pub fn is_ostree(target: &Target) -> bool {
    target.origin.is_ostree
        || ["/run/ostree-booted", "/ostree", "/sysroot/ostree"].iter().any(|sign| target.exists(sign))
}

pub fn is_immutable(target: &Target) -> bool {
    let is_read_only = target.mount_of("/usr").is_some_and(|mount| mount.read_only);
    is_read_only || target.launch.as_ref().is_some_and(|launch| launch.read_only) || is_ostree(target)
}

impl System {
    pub fn gather(target: &Target, rules: &Rules) -> Self {
        let file = target.text("/etc/os-release").or_else(|| target.text("/usr/lib/os-release")).unwrap_or_default();
        let pairs = file.lines().filter_map(|line| line.trim().split_once('='));
        let pairs = pairs.filter(|(key, _)| OS_RELEASE_KEYS.contains(key));
        let markers =
            rules.distributions.iter().flat_map(|known| known.markers.iter().chain(known.editions.values().flatten()));

        Self {
            os_release: pairs
                .map(|(key, value)| (key.to_owned(), text::shorten(value.trim_matches(['"', '\'']), 120)))
                .collect(),
            markers: markers.filter(|marker| !target.glob(marker).is_empty()).map(ToString::to_string).collect(),
            feeds: apt::feeds(target, rules),
            kernel: target.value("/proc/sys/kernel/osrelease"),
            is_immutable: is_immutable(target),
            has_ldconfig: has_tool(target, "ldconfig"),
            has_usermod: has_tool(target, "usermod"),
            opencl_is_public: super::android::opencl_is_public(target),
        }
    }

    pub fn value(&self, key: &str) -> &str {
        self.os_release.get(key).map_or("", String::as_str)
    }

    pub fn distribution<'r>(&self, rules: &'r Rules) -> Option<&'r Distribution> {
        let all = || rules.distributions.iter();
        let with_id = |id: &str| all().find(|known| known.os_ids.iter().any(|pattern| text::glob_matches(pattern, id)));
        let described = self.os_release.values().cloned().collect::<String>().to_lowercase();
        with_id(self.value("ID"))
            .or_else(|| all().find(|known| known.os_release_marks.iter().any(|mark| described.contains(mark))))
            .or_else(|| self.value("ID_LIKE").split_whitespace().find_map(with_id))
            .or_else(|| all().find(|known| known.markers.iter().any(|marker| self.markers.contains(&**marker))))
    }

    /// Whether `ID` in os-release fits one of the patterns.
    pub fn has_id(&self, patterns: &[String]) -> bool {
        patterns.iter().any(|pattern| text::glob_matches(pattern, self.value("ID")))
    }

    /// The names that this release goes by: code names and number.
    pub fn release_names<'s>(&'s self, known: &'s Distribution) -> Vec<&'s str> {
        // Debian 9 gives its code name only inside VERSION.
        let in_version = self.value("VERSION").split(['(', ')']).nth(1).unwrap_or("");
        // A derivative numbers its releases in its own way.
        let is_own = |release: &&Release| known.id == *self.value("ID") && release.number == self.value("VERSION_ID");
        let by_number = known.releases.iter().find(is_own);
        let listed = by_number.map_or(in_version, |release| &*release.name);
        let names = [self.value("UBUNTU_CODENAME"), self.value("VERSION_CODENAME"), listed, self.value("VERSION_ID")];
        names.into_iter().filter(|name| !name.is_empty()).collect()
    }

    /// "Debian 11 (Torizon)".
    pub fn describe(&self, rules: &Rules) -> Option<String> {
        let known = self.distribution(rules);
        let name = match known {
            Some(known) if known.id == *self.value("ID") || self.os_release.is_empty() => {
                format!("{} {}", known.name, self.value("VERSION_ID"))
            }
            _ => ["PRETTY_NAME", "NAME", "ID"].iter().map(|key| self.value(key)).find(|it| !it.is_empty())?.into(),
        };
        let mut editions = known.iter().flat_map(|known| &known.editions);
        Some(match editions.find(|(_, markers)| markers.iter().any(|marker| self.markers.contains(&**marker))) {
            Some((edition, _)) => format!("{} ({edition})", name.trim()),
            None => name.trim().to_owned(),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub name: Option<String>,
    #[serde(flatten)]
    pub credentials: Credentials,
    /// The groups that `/etc/group` would give a new login.
    #[serde(default)]
    pub groups_at_login: Vec<u32>,
    /// Where `credentials` are the host's view of a user namespace: the same user, as programs inside see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<Credentials>,
    /// In a user namespace: its uid on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_uid: Option<u32>,
}

impl User {
    pub fn with(credentials: Credentials, accounts: &Accounts, target: &Target) -> Self {
        let (inside, host_uid) = match &target.ids {
            Some(ids) if target.kind.is_guest() => (Some(ids.inward(&credentials)), Some(credentials.uid)),
            Some(ids) => (None, ids.users.outward(credentials.uid)),
            None => (None, None),
        };
        let name = accounts.user(inside.as_ref().unwrap_or(&credentials).uid).map(|account| account.name.clone());
        let groups_at_login = name.as_deref().map(|name| accounts.groups_of(name)).unwrap_or_default();
        Self { name, credentials, groups_at_login, inside, host_uid }
    }

    /// Its ids as a command on the target must name them.
    pub fn own(&self) -> &Credentials {
        self.inside.as_ref().unwrap_or(&self.credentials)
    }

    /// The target's user, and the one who called `sudo`.
    pub fn gather(target: &Target) -> (Option<Self>, Option<Self>) {
        let Some(credentials) = &target.user else { return (None, None) };
        let accounts = Accounts::read(target);
        let describe = |credentials| Self::with(credentials, &accounts, target);
        let sudo_uid = if credentials.uid == 0 { target.variable("SUDO_UID") } else { None };
        let caller = sudo_uid.and_then(|uid| accounts.resolve(uid));
        let caller = caller.filter(|caller| caller.uid != 0).map(|mut caller| {
            caller.gid = target.variable("SUDO_GID").and_then(|gid| gid.parse().ok()).unwrap_or(caller.gid);
            describe(caller)
        });
        (Some(describe(credentials.clone())), caller)
    }

    /// "torizon (uid 1000)".
    pub fn describe(&self) -> String {
        let on_host = self.host_uid.filter(|uid| *uid != self.own().uid).map(|uid| format!(", {uid} on the host"));
        let ids = format!("uid {}{}", self.own().uid, on_host.unwrap_or_default());
        self.name.as_ref().map_or(ids.clone(), |name| format!("{name} ({ids})"))
    }
}
