//! The distribution, its tools, and the user. They decide which package names and commands a fix
//! may use.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rules::{Distribution, Release, Rules};
use crate::target::user::Credentials;
use crate::text;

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

impl System {
    pub fn value(&self, key: &str) -> &str {
        self.os_release.get(key).map_or("", String::as_str)
    }

    pub fn distribution<'r>(&self, rules: &'r Rules) -> Option<&'r Distribution> {
        let all = || rules.distributions.iter();
        let with_id = |id: &str| {
            all().find(|known| {
                known
                    .os_ids
                    .iter()
                    .any(|pattern| text::glob_matches(pattern, id))
            })
        };
        let described = self
            .os_release
            .values()
            .cloned()
            .collect::<String>()
            .to_lowercase();
        with_id(self.value("ID"))
            .or_else(|| {
                all().find(|known| {
                    known
                        .os_release_marks
                        .iter()
                        .any(|mark| described.contains(mark))
                })
            })
            .or_else(|| self.value("ID_LIKE").split_whitespace().find_map(with_id))
            .or_else(|| {
                all().find(|known| {
                    known
                        .markers
                        .iter()
                        .any(|marker| self.markers.contains(&**marker))
                })
            })
    }

    /// Whether `ID` in os-release fits one of the patterns.
    pub fn has_id(&self, patterns: &[String]) -> bool {
        patterns
            .iter()
            .any(|pattern| text::glob_matches(pattern, self.value("ID")))
    }

    /// A derivative numbers its releases in its own way.
    fn is_own_release(&self, known: &Distribution, release: &Release) -> bool {
        known.id == *self.value("ID") && release.number == self.value("VERSION_ID")
    }

    /// The names that this release goes by: code names and number.
    pub fn release_names<'s>(&'s self, known: &'s Distribution) -> Vec<&'s str> {
        // Debian 9 gives its code name only inside VERSION.
        let in_version = self.value("VERSION").split(['(', ')']).nth(1).unwrap_or("");

        let by_number = known
            .releases
            .iter()
            .find(|release| self.is_own_release(known, release));
        let listed = by_number.map_or(in_version, |release| &*release.name);
        let names = [
            self.value("UBUNTU_CODENAME"),
            self.value("VERSION_CODENAME"),
            listed,
            self.value("VERSION_ID"),
        ];
        names.into_iter().filter(|name| !name.is_empty()).collect()
    }

    /// "Debian 11 (Torizon)".
    pub fn describe(&self, rules: &Rules) -> Option<String> {
        let known = self.distribution(rules);
        let name = match known {
            Some(known) if known.id == *self.value("ID") || self.os_release.is_empty() => {
                format!("{} {}", known.name, self.value("VERSION_ID"))
            }
            _ => ["PRETTY_NAME", "NAME", "ID"]
                .iter()
                .map(|key| self.value(key))
                .find(|value| !value.is_empty())?
                .into(),
        };
        let mut editions = known.iter().flat_map(|known| &known.editions);
        Some(
            match editions.find(|(_, markers)| {
                markers
                    .iter()
                    .any(|marker| self.markers.contains(&**marker))
            }) {
                Some((edition, _)) => format!("{} ({edition})", name.trim()),
                None => name.trim().to_owned(),
            },
        )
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
    /// Where `credentials` are the host's view of a user namespace: the same user, as programs
    /// inside see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inside: Option<Credentials>,
    /// In a user namespace: its uid on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_uid: Option<u32>,
}

impl User {
    /// Its ids as a command on the target must name them.
    pub fn own(&self) -> &Credentials {
        self.inside.as_ref().unwrap_or(&self.credentials)
    }

    /// "torizon (uid 1000)".
    pub fn describe(&self) -> String {
        let on_host = self
            .host_uid
            .filter(|uid| *uid != self.own().uid)
            .map(|uid| format!(", {uid} on the host"));
        let ids = format!("uid {}{}", self.own().uid, on_host.unwrap_or_default());
        self.name
            .as_ref()
            .map_or(ids.clone(), |name| format!("{name} ({ids})"))
    }
}
