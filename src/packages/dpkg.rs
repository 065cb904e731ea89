//! dpkg's database: `status` for the packages, and one list for each package's files
//! (dpkg-query(1)). The files are read directly, since the target's own `dpkg` cannot be run.

use std::collections::BTreeMap;

use super::database::{Database, Format, MAX_ENTRIES, Package, each_line_of};
use crate::target::Target;
use crate::text;

const KEYS: [&str; 10] = [
    "Package",
    "Status",
    "Architecture",
    "Multi-Arch",
    "Version",
    "Depends",
    "Pre-Depends",
    "Provides",
    "Conflicts",
    "Breaks",
];
/// dpkg writes each change here first, and empties it when it ends.
const JOURNAL: &str = "/var/lib/dpkg/updates";

pub struct Dpkg;

/// Each package that a field needs from some version on, with that version.
fn minimums(field: &str) -> Vec<(String, String)> {
    let bound = |relation: &str| {
        let version = relation
            .split_once("= ")
            .filter(|(before, _)| !before.ends_with('<'))?
            .1;
        Some((
            package_name(relation),
            text::shorten(version.split(')').next()?, 80),
        ))
    };
    field
        .split(',')
        .filter(|relation| !relation.contains('|'))
        .filter_map(bound)
        .collect()
}

/// By the epoch and the vendor's own numbers. A revision is too small a difference to rely on.
pub fn is_older(version: &str, other: &str) -> bool {
    let numbers = |whole: &str| {
        let (epoch, rest) = whole.split_once(':').unwrap_or(("0", whole));
        let upstream = rest.split(['-', '~', '+']).next().unwrap_or(rest);
        text::version_numbers(&format!("{epoch}.{upstream}"))
    };
    numbers(version) < numbers(other)
}

fn package_name(alternative: &str) -> String {
    alternative
        .trim()
        .split([' ', '(', ':'])
        .next()
        .unwrap_or("")
        .to_owned()
}

/// `libc6 (>= 2.34), a | b:any` as lists of bare names.
pub fn relations(field: &str) -> Vec<Vec<String>> {
    let relations = field
        .split(',')
        .filter(|relation| !relation.trim().is_empty());
    relations
        .map(|relation| relation.split('|').map(package_name).collect())
        .collect()
}

/// The names in a `Conflicts` or `Breaks` field. One with a version is left out, since an upgrade
/// settles it.
pub fn rivals(field: &str) -> Vec<String> {
    field
        .split(',')
        .filter(|relation| !relation.contains('('))
        .flat_map(relations)
        .flatten()
        .collect()
}

fn add(database: &mut Database, stanza: &BTreeMap<&str, String>) {
    let field = |key: &str| stanza.get(key).map_or("", String::as_str);
    let is_gone = ["not-installed", "config-files"]
        .iter()
        .any(|state| field("Status").ends_with(state));
    if field("Package").is_empty() || is_gone || database.provided.len() > MAX_ENTRIES {
        return;
    }
    if field("Package") == "dpkg" {
        database.native = Some(field("Architecture").to_owned());
    }
    let is_ours = ["", "all", database.architecture].contains(&field("Architecture"));
    if is_ours || ["foreign", "allowed"].contains(&field("Multi-Arch")) {
        database.provided.extend(
            relations(field("Provides"))
                .into_iter()
                .flatten()
                .chain([field("Package").to_owned()]),
        );
    }
    if is_ours {
        let depends = [relations(field("Pre-Depends")), relations(field("Depends"))].concat();
        let package = Package {
            version: field("Version").to_owned(),
            depends,
            minimums: minimums(field("Depends")),
            provides: relations(field("Provides")).concat(),
            rivals: [rivals(field("Conflicts")), rivals(field("Breaks"))].concat(),
            is_unfinished: ["unpacked", "half-configured", "half-installed"]
                .iter()
                .any(|state| field("Status").ends_with(state)),
        };
        database
            .packages
            .insert(field("Package").to_owned(), package);
    }
}

/// Whether dpkg has been told to accept packages of a foreign architecture.
pub fn accepts(target: &Target, architecture: &str) -> bool {
    target
        .text("/var/lib/dpkg/arch")
        .is_some_and(|list| list.lines().any(|line| line == architecture))
}

impl Format for Dpkg {
    fn paths(&self) -> &'static [&'static str] {
        &[
            "/lib/dpkg/status",
            "/lib/dpkg/arch",
            "/lib/dpkg/updates/",
            "/lib/dpkg/info/*.list",
        ]
    }

    fn read_packages(&self, target: &Target, into: &mut Database) {
        let mut journal = target.ignoring_unread(|| target.glob(&format!("{JOURNAL}/*")));
        journal.retain(|file| {
            crate::path::name(file)
                .bytes()
                .all(|byte| byte.is_ascii_digit())
        });
        into.was_interrupted = !journal.is_empty();
        for file in ["/var/lib/dpkg/status"]
            .into_iter()
            .chain(journal.iter().map(String::as_str))
        {
            let mut stanza = BTreeMap::new();
            each_line_of(target, file, |line| match line.split_once(": ") {
                Some((key, value)) => stanza.extend(
                    KEYS.iter()
                        .find(|known| **known == key)
                        .map(|key| (*key, value.to_owned())),
                ),
                None if line.is_empty() => add(into, &std::mem::take(&mut stanza)),
                None => {}
            });
            add(into, &stanza);
        }
    }

    fn each_file(&self, target: &Target, installed: &Database, visit: &mut dyn FnMut(&str, &str)) {
        const LISTS: &str = "/var/lib/dpkg/info";
        for (list, _) in target.needed(LISTS, target.list(LISTS)).unwrap_or_default() {
            let Some(name) = list.strip_suffix(".list") else {
                continue;
            };
            let (package, architecture) = name
                .split_once(':')
                .unwrap_or((name, installed.architecture));
            if architecture == installed.architecture && installed.is_installed(package) {
                each_line_of(target, &format!("{LISTS}/{list}"), |file| {
                    visit(package, file)
                });
            }
        }
    }
}
