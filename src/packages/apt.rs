//! apt's sources, and the package lists that `apt-get update` left. They show which names can really be installed.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;

use super::database::each_line;
use crate::examined::Target;
use crate::rules::Rules;

const MAX_LISTS: usize = 64;
const MAX_NAMES: usize = 500_000;

/// The wanted names that the lists offer for an architecture. Docker images keep them compressed.
pub fn offered(target: &Target, architecture: &str, is_wanted: &dyn Fn(&str) -> bool) -> HashSet<String> {
    let mut names = HashSet::new();
    let lists = target.glob("/var/lib/apt/lists/*Packages*");
    let is_ours = |list: &&String| !list.contains("_binary-") || list.contains(&format!("_binary-{architecture}_"));
    for list in lists.iter().filter(is_ours).take(MAX_LISTS) {
        let Some(file) = target.needed(list, target.stream(list)) else { continue };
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

pub fn source_files(target: &Target) -> Vec<String> {
    let patterns = ["/etc/apt/sources.list", "/etc/apt/sources.list.d/*.list", "/etc/apt/sources.list.d/*.sources"];
    patterns.map(|pattern| target.glob(pattern)).concat()
}

/// The marks of the rules' feeds that apt has.
pub fn feeds(target: &Target, rules: &Rules) -> BTreeSet<String> {
    let mut sources = String::new();
    for file in source_files(target) {
        let content = target.text(&file).unwrap_or_default().to_lowercase();
        let active: String = content.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
        if !active.trim().is_empty() && !active.contains("enabled: no") {
            sources.extend([file, active]);
        }
    }
    let feeds = rules.stacks.iter().flat_map(|stack| &stack.packages).filter_map(|rule| rule.feed.as_ref());
    feeds.filter(|feed| sources.contains(&feed.mark.to_lowercase())).map(|feed| feed.mark.clone()).collect()
}
