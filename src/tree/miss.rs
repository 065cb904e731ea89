//! Why a path gave nothing. "Could not look" is a reason of its own, so that it is never taken for
//! "not there".

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Kind;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Miss {
    Absent,
    /// The last part is a link that leads nowhere.
    Dangling {
        to: String,
    },
    LinkLoop,
    /// The target's user may not read this file or enter this directory.
    Denied {
        at: String,
    },
    WrongKind {
        found: Kind,
    },
    TooLarge,
    /// cldoctor could not look, which says nothing about the target.
    Unchecked {
        reason: String,
    },
}

impl Miss {
    /// Something may be there, unseen.
    pub fn hides_content(&self) -> bool {
        matches!(self, Self::Denied { .. } | Self::Unchecked { .. })
    }
}

impl std::fmt::Display for Miss {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Absent => write!(formatter, "does not exist"),
            Self::Dangling { to } => write!(formatter, "is a link to {to}, which does not exist"),
            Self::LinkLoop => write!(formatter, "is a loop of links"),
            Self::Denied { at } => write!(formatter, "cannot be read: no permission on {at}"),
            Self::WrongKind { found } => write!(formatter, "is {}", found.describe()),
            Self::TooLarge => write!(formatter, "is too large to be what its name says"),
            Self::Unchecked { reason } => write!(formatter, "could not be examined: {reason}"),
        }
    }
}
