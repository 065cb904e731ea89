//! The package lists that `apt-get update` left on the target.

use std::collections::HashSet;
use std::io::Read;

use super::database::each_line;
use crate::target::Target;

const MAX_LISTS: usize = 64;
const MAX_NAMES: usize = 500_000;

/// The wanted names that the lists offer for an architecture. Docker images keep them compressed.
pub fn offered(target: &Target, architecture: &str, is_wanted: &dyn Fn(&str) -> bool) -> HashSet<String> {
    let mut names = HashSet::new();
    let lists = target.glob("/var/lib/apt/lists/*Packages*");
    let is_ours = |list: &&String| !list.contains("_binary-") || list.contains(&format!("_binary-{architecture}_"));
    for list in lists.iter().filter(is_ours).take(MAX_LISTS) {
        let Ok(file) = target.stream(list) else { continue };
        let content: Box<dyn Read> = match list.rsplit("Packages").next() {
            Some("") => Box::new(file),
            Some(".lz4") => Box::new(lz4_flex::frame::FrameDecoder::new(file)),
            Some(".gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
            _ => continue,
        };
        each_line(content, |line| {
            if let Some(name) = line
                .strip_prefix("Package: ")
                .filter(|name| is_wanted(name) && name.len() < 100 && names.len() < MAX_NAMES)
            {
                names.insert(name.to_owned());
            }
        });
    }
    names
}
