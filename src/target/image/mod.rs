//! Container images, read once from start to end.

use anyhow::{Result, bail};

use super::Target;
use super::tree::Tree;

pub fn read_flat(_archive: &mut dyn std::io::Read) -> Result<Box<dyn Tree>> {
    bail!("this build cannot read archives")
}

impl Target {
    pub fn image(_source: &str) -> Result<Self> {
        bail!("this build cannot read images")
    }
}
