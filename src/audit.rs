//! A line in which SELinux or AppArmor has refused a device node. The audit log, the kernel's log
//! and a paste all have this form, and a paste may have lost its spaces.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    /// The node's path, or only its name.
    pub node: String,
    pub program: String,
    /// SELinux's type of the process, or AppArmor's profile.
    pub label: String,
    pub is_selinux: bool,
}

fn quoted(line: &str, key: &str) -> Option<String> {
    let value = line.split_once(&format!("{key}=\""))?.1.split('"').next()?;
    Some(text::shorten(value, 100))
}

pub fn denial(line: &str) -> Option<Denial> {
    let is_selinux = line.contains("avc:") && line.contains("denied");
    let label = if is_selinux && line.contains("tclass=chr_file") {
        // People cut the contexts out of a paste.
        let context = line.split_once("scontext=").unwrap_or_default().1;
        text::shorten(context.split(':').nth(2).unwrap_or(""), 100)
    } else if line.contains("apparmor=\"DENIED\"") {
        quoted(line, "profile")?
    } else {
        return None;
    };
    if line.contains("permissive=1") {
        return None;
    }
    Some(Denial {
        node: quoted(line, "path").or_else(|| quoted(line, "name"))?,
        program: quoted(line, "comm").unwrap_or_default(),
        label,
        is_selinux,
    })
}

/// In seconds since 1970.
pub fn time(line: &str) -> Option<u64> {
    line.split_once("audit(")?.1.split('.').next()?.parse().ok()
}

impl Denial {
    pub fn is_of(&self, node: &str) -> bool {
        self.node == node || self.node == crate::path::name(node)
    }
}
