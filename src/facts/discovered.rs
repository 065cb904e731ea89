//! Parts of a driver that no rule lists: those that it was seen to ask for, and those that its
//! strings name.
//!
//! They become the same `Part` as a rule's, so an unknown vendor gets the same checks and fixes as
//! a known one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::path;
use crate::rules::PartRule;
use crate::trace::{Refused, Wanted};

pub const LIBRARY: &str = "run-time library";
pub const PROGRAM: &str = "helper program";

/// How it is known that the driver needs a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// It was refused the part, and failed because of that.
    Watched,
    /// It was refused the part, and then failed.
    Suspected,
    /// It names the part, which its package or its vendor's own tree should have.
    Shipped,
    /// It only names the part.
    Named,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Discovery {
    pub basis: Basis,
    /// The driver failed before it listed a device.
    pub is_for_devices: bool,
}

fn named_part(name: &str) -> PartRule {
    PartRule {
        name: name.to_owned(),
        ..PartRule::default()
    }
}

/// The part that a refusal stands for, as a rule would state it. `home` is where the file belongs.
pub fn as_rule(refused: &Refused, home: Option<&str>) -> PartRule {
    let file = home.unwrap_or(&refused.path);
    let wanted = refused.wanted();
    let is_program = wanted == Wanted::Program || path::parent(file).ends_with("bin");

    // A helper, such as a linker, reads a library as it reads any file.
    if wanted == Wanted::Library && refused.helper.is_none() {
        let library = if refused.is_search {
            refused.name()
        } else {
            file
        };
        PartRule {
            libraries: vec![library.to_owned()],
            ..named_part(LIBRARY)
        }
    } else if is_program && refused.is_search && home.is_none() {
        PartRule {
            programs: vec![refused.name().to_owned()],
            ..named_part(PROGRAM)
        }
    } else {
        let other = if refused.helper.is_some() {
            "support file"
        } else {
            "data file"
        };
        PartRule {
            files: vec![file.to_owned()],
            ..named_part(if is_program { PROGRAM } else { other })
        }
    }
}
