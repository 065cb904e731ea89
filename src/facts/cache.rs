//! A driver's kernel cache, and what is wrong with it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const HOME_CACHE: &str = "/.cache/";
/// The variable that moves it.
pub const CACHE_HOME: &str = "XDG_CACHE_HOME";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CacheFault {
    CannotCreate,
    NotWritable,
    Noexec,
    Full,
    /// Another user made an entry, which this one cannot write.
    ForeignEntry,
    EmptyEntry,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cache {
    pub directory: String,
    pub fault: Option<CacheFault>,
    /// The nearest directory that exists, or the entry that is at fault.
    pub existing: String,
    /// A directory in which a cache would work.
    pub alternative: Option<String>,
    /// A directory that holds the fault and nothing but caches, and that the user may rename.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub movable: Option<String>,
}
