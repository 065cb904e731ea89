//! A file's access control list. A desktop gives its user the GPU this way, so the mode alone can
//! mislead.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AclTag {
    User(u32),
    OwningGroup,
    Group(u32),
}

/// The owner, mask and other entries are left out: the mode bits show them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AclEntry {
    pub tag: AclTag,
    pub permissions: u32,
}

fn parse_entry(raw: &[u8]) -> Option<AclEntry> {
    let id = u32::from_le_bytes([raw[4], raw[5], raw[6], raw[7]]);
    let tag = match raw[0] {
        2 => AclTag::User(id),
        4 => AclTag::OwningGroup,
        8 => AclTag::Group(id),
        _ => return None,
    };
    Some(AclEntry {
        tag,
        permissions: raw[2].into(),
    })
}

impl AclEntry {
    /// Parses the `system.posix_acl_access` attribute.
    pub fn parse_all(value: &[u8]) -> Vec<Self> {
        value
            .get(4..)
            .unwrap_or(&[])
            .chunks_exact(8)
            .filter_map(parse_entry)
            .collect()
    }
}
