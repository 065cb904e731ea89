//! What installing a package would come to on this system. It is known before the command is
//! advised.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

use super::database::{Database, Package};
use super::{Packages, apt};
use crate::text;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct State {
    pub is_installed: bool,
    /// That of an installed package.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether apt's lists have it. Unknown if there are none, or it is installed.
    pub is_offered: Option<bool>,
    /// The installed packages that would have to go.
    pub conflicts: Vec<String>,
    /// For one that is installed: the packages behind it that have a lost or damaged library, with
    /// the file.
    pub broken_behind: Vec<(String, String)>,
}

impl Packages<'_> {
    /// Where apt's lists do not say, a rule's list of the packages that would replace the vendor's
    /// files has to do.
    fn conflicts_by_rule(&self, name: &str) -> Vec<String> {
        let rules = self.rules.stacks.iter().flat_map(|stack| &stack.packages);
        let avoided: Vec<&String> = rules
            .filter(|rule| rule.vendors_own().any(|own| own == name))
            .flat_map(|rule| &rule.avoid)
            .collect();
        let installed = self.database().packages.keys();
        installed
            .filter(|name| {
                avoided
                    .iter()
                    .any(|pattern| text::glob_matches(pattern, name))
            })
            .cloned()
            .collect()
    }

    fn state_of(
        &self,
        database: &Database,
        offers: &Option<HashMap<String, Package>>,
        name: &str,
    ) -> State {
        if let Some(package) = database.packages.get(name) {
            let version = Some(package.version.clone());
            return State {
                is_installed: true,
                version,
                broken_behind: self.broken_behind(name),
                ..State::default()
            };
        }
        let offer = offers.as_ref().and_then(|offers| offers.get(name));
        let conflicts = offer.map_or_else(
            || self.conflicts_by_rule(name),
            |offer| database.conflicts(name, offer),
        );
        State {
            is_offered: offers.as_ref().map(|_| offer.is_some()),
            conflicts,
            ..State::default()
        }
    }

    /// `names` have no suffix for an architecture.
    pub fn states(&self, names: &[&str]) -> Vec<State> {
        let database = self.database();
        let lacks_any = names.iter().any(|name| !database.is_installed(name));
        let offers = if lacks_any {
            apt::offered(self.target, self.architecture, &|name| {
                names.contains(&name)
            })
        } else {
            None
        };

        names
            .iter()
            .map(|name| self.state_of(database, &offers, name))
            .collect()
    }
}
