//! apt's sources, and the package lists that `apt-get update` left. They show which names can
//! really be installed.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use super::database::{Package, each_line};
use super::dpkg;
use crate::rules::Rules;
use crate::target::Target;

const MAX_LISTS: usize = 64;
const MAX_NAMES: usize = 500_000;

/// What the lists offer, by name. Nothing if there are no lists.
pub type Offers = Option<HashMap<String, Package>>;

fn is_for_architecture(architecture: &str, list: &str) -> bool {
    !list.contains("_binary-") || list.contains(&format!("_binary-{architecture}_"))
}

/// The wanted packages of an architecture. Docker images keep the lists compressed.
pub fn offered(target: &Target, architecture: &str, is_wanted: &dyn Fn(&str) -> bool) -> Offers {
    let mut offers: Offers = None;
    let mut current = String::new();
    let lists = target.glob("/var/lib/apt/lists/*Packages*");

    for list in lists
        .iter()
        .filter(|list| is_for_architecture(architecture, list))
        .take(MAX_LISTS)
    {
        let Some(file) = target.needed(list, target.stream(list)) else {
            continue;
        };
        let content: Box<dyn Read> = match list.rsplit("Packages").next() {
            Some("") => Box::new(file),
            Some(".lz4") => Box::new(lz4_flex::frame::FrameDecoder::new(file)),
            Some(".gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
            // What such a list offers is unknown, and so is what none offers.
            Some(".xz" | ".zst" | ".bz2" | ".lzma") => return None,
            _ => continue,
        };
        each_line(content, |line| {
            if let Some(name) = line.strip_prefix("Package: ") {
                let offers = offers.get_or_insert_default();
                current.clear();
                if is_wanted(name) && name.len() < 100 && offers.len() < MAX_NAMES {
                    current.push_str(name);
                    offers.entry(name.to_owned()).or_default();
                }
            } else if let Some((key @ ("Version" | "Provides" | "Conflicts" | "Breaks"), field)) =
                line.split_once(": ")
                && let Some(package) = offers.as_mut().and_then(|offers| offers.get_mut(&current))
            {
                match key {
                    "Version" if dpkg::is_older(field, &package.version) => {}
                    "Version" => package.version = crate::text::shorten(field, 80),
                    "Provides" => package.provides = dpkg::relations(field).concat(),
                    _ => package.rivals.extend(dpkg::rivals(field)),
                }
            }
        });
    }
    offers
}

pub fn source_files(target: &Target) -> Vec<String> {
    let patterns = [
        "/etc/apt/sources.list",
        "/etc/apt/sources.list.d/*.list",
        "/etc/apt/sources.list.d/*.sources",
    ];
    patterns.map(|pattern| target.glob(pattern)).concat()
}

/// The marks of the rules' feeds that apt has, and `MARK/PLATFORM` for each platform's own feed.
pub fn feeds(target: &Target, rules: &Rules) -> BTreeSet<String> {
    let mut sources = Vec::new();
    for file in source_files(target) {
        let content = target.text(&file).unwrap_or_default().to_lowercase();
        let active = Vec::from_iter(
            content
                .lines()
                .filter(|line| !line.trim_start().starts_with('#')),
        )
        .join(" ");
        if !active.trim().is_empty() && !active.contains("enabled: no") {
            sources.push(format!("{file} {active}"));
        }
    }
    let feeds = rules
        .stacks
        .iter()
        .flat_map(|stack| &stack.packages)
        .filter_map(|rule| rule.feed.as_ref());
    let mut found = BTreeSet::new();
    for feed in feeds {
        for source in sources
            .iter()
            .filter(|source| source.contains(&feed.mark.to_lowercase()))
        {
            let addresses = source.split_whitespace().filter(|word| word.contains(":/"));
            let parts: Vec<&str> = addresses.flat_map(|address| address.split('/')).collect();
            let platforms = feed
                .platform
                .iter()
                .chain(&feed.other_platforms)
                .filter(|name| parts.contains(&name.as_str()));
            found.extend(
                platforms
                    .map(|platform| feed.of_platform(platform))
                    .chain([feed.mark.clone()]),
            );
        }
    }
    found
}
