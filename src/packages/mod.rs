//! Package databases and package commands.
//!
//! A database is read only when a question needs it, since that is slow on a memory card.

mod apk;
pub mod apt;
pub mod commands;
mod database;
mod dpkg;
mod state;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::database::{Database, FORMATS, Files};
pub use self::state::State;
use crate::elf::Abi;
use crate::rules::Rules;
use crate::target::{Target, Wanted};
use crate::tree::Miss;
use crate::{path, text};

/// Parts of the names of packages that matter whichever the vendor is.
const GENERAL_WORDS: [&str; 6] = [
    "opencl",
    "ocl-icd",
    "clinfo",
    "libc6",
    "libstdc++",
    "libllvm",
];
/// What must start for a package to be installed.
pub const PROGRAMS: [&str; 4] = [
    "/usr/bin/apt-get",
    "/usr/lib/apt/methods/http",
    "/usr/bin/dpkg",
    "/usr/bin/dpkg-deb",
];
const MAX_RELEVANT: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Owner {
    pub package: String,
    pub file: String,
    /// Packages that it depends on and that have lost or damaged a library too, with the file. The
    /// linker cannot see those until this one is back.
    pub also_lost: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Provider {
    /// The package of the file that needs the library.
    pub dependent: Option<String>,
    /// Its dependencies that are not installed.
    pub unmet: Vec<String>,
    /// The one of those whose name fits the library.
    pub fitting: Option<String>,
    /// The least version of it that will do, where the distribution may not have that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minimum: Option<String>,
    /// The newest in apt's lists, if that is too old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offered: Option<String>,
    /// The name that Debian's policy gives such a library's package.
    pub by_naming: Option<String>,
    /// The local apt lists offer that name. Unknown if there are none.
    pub is_listed: Option<bool>,
}

pub struct Packages<'p> {
    target: &'p Target,
    rules: &'p Rules,
    architecture: &'static str,
    /// The names of files that no rule lists, and whose packages will be asked for.
    pub watched: Vec<String>,
    database: OnceCell<Database>,
    files: OnceCell<Files>,
    offered: OnceCell<apt::Offers>,
}

pub fn with_wanted_files(wanted: Wanted) -> Wanted {
    wanted
        .named(["*Packages*"])
        .within(FORMATS.iter().flat_map(|format| format.paths()).copied())
}

/// Debian policy, section 8.1: `libfoo.so.1` is in `libfoo1`, and `libfoo2.so.1` in `libfoo2-1`.
fn policy_name(soname: &str) -> Option<String> {
    let (stem, version) = path::soname_parts(soname).filter(|(_, version)| !version.is_empty())?;
    let joint = if stem.ends_with(|c: char| c.is_ascii_digit()) {
        "-"
    } else {
        ""
    };
    Some(
        format!("{stem}{joint}{version}")
            .to_lowercase()
            .replace('_', "-"),
    )
}

fn letters_of(name: &str) -> String {
    name.to_lowercase()
        .chars()
        .filter(char::is_ascii_alphabetic)
        .collect::<String>()
}

fn fits(package: &str, soname: &str) -> bool {
    let stem = letters_of(path::soname_parts(soname).map_or(soname, |(stem, _)| stem));
    let package = letters_of(package.trim_end_matches("t64"));
    package == stem || stem.len() > 5 && package.starts_with(&stem)
}

/// Images leave these out on purpose.
fn is_manual(file: &str) -> bool {
    ["/share/doc/", "/share/man/", "/share/info/"]
        .iter()
        .any(|directory| file.contains(directory))
}

fn matches_file(matcher: &wildmatch::WildMatch, pattern: &str, file: &str) -> bool {
    matcher.matches(if pattern.contains('/') {
        path::without_usr(file)
    } else {
        path::name(file)
    })
}

fn is_damaged_file(target: &Target, file: &str) -> bool {
    target
        .ignoring_unread(|| target.object(file))
        .is_err_and(|defect| defect.is_damage())
}

fn is_soname(file: &str) -> bool {
    let version = path::soname_parts(path::name(file)).map_or("", |(_, version)| version);
    !version.is_empty() && version.chars().all(|c| c.is_ascii_digit() || c == '.')
}

fn is_wanted_name(names: &HashSet<String>, patterns: &[wildmatch::WildMatch], name: &str) -> bool {
    name.contains(".so")
        || name.ends_with(".icd")
        || names.contains(name)
        || patterns.iter().any(|pattern| pattern.matches(name))
}

impl<'p> Packages<'p> {
    pub fn new(target: &'p Target, rules: &'p Rules, abi: Abi) -> Self {
        let architecture = abi.architecture().map_or("", |known| known.debian);
        Self {
            target,
            rules,
            architecture,
            watched: Vec::new(),
            database: OnceCell::new(),
            files: OnceCell::new(),
            offered: OnceCell::new(),
        }
    }

    fn database(&self) -> &Database {
        self.database
            .get_or_init(|| Database::read(self.target, self.architecture))
    }

    fn files(&self) -> &Files {
        self.files.get_or_init(|| {
            let parts = self.rules.stacks.iter().flat_map(|stack| &stack.parts);
            let programs = parts.clone().flat_map(|part| &part.programs);
            let mut names: HashSet<String> = self
                .watched
                .iter()
                .map(|file| path::name(file).to_owned())
                .collect();
            let links = programs
                .map(String::as_str)
                .chain(names.iter().map(String::as_str))
                .map(|name| path::join("/usr/bin", name));
            names.extend(Vec::from_iter(
                links
                    .chain(self.watched.clone())
                    .filter_map(|link| self.lost_behind(&link)),
            ));
            let patterns = parts
                .flat_map(|part| part.files.iter().chain(&part.programs))
                .map(|pattern| wildmatch::WildMatch::new(path::name(pattern)));
            let patterns: Vec<_> = patterns.collect();

            self.database()
                .files(self.target, &|name| is_wanted_name(&names, &patterns, name))
        })
    }

    /// The name at the end of a chain of links that leads nowhere.
    fn lost_behind(&self, link: &str) -> Option<String> {
        let Err(Miss::Dangling { to }) = self.target.resolve(link) else {
            return None;
        };
        Some(path::name(&to).to_owned())
    }

    fn named_by_rules(&self) -> HashSet<&'p str> {
        let rules = self.rules.stacks.iter().flat_map(|stack| &stack.packages);
        let named = rules.flat_map(|rule| rule.install.iter().chain(rule.provides.values()));
        named.map(|name| &**name).collect()
    }

    /// Whether apt's lists have a library's package, or one that the rules name. Unknown if there
    /// are no lists.
    pub fn is_offered(&self, name: &str) -> Option<bool> {
        let offers = self.offered.get_or_init(|| {
            let named = self.named_by_rules();
            apt::offered(self.target, self.architecture, &|name| {
                name.starts_with("lib") || named.contains(name)
            })
        });
        Some(offers.as_ref()?.contains_key(name))
    }

    /// The packages that dpkg has not finished. Nothing unless it was interrupted.
    pub fn unfinished(&self) -> Option<Vec<String>> {
        let unfinished = self
            .database()
            .packages
            .iter()
            .filter(|(_, package)| package.is_unfinished);
        let names: Vec<String> = unfinished
            .map(|(name, _)| name.clone())
            .take(MAX_RELEVANT)
            .collect();
        if self.database().was_interrupted || !names.is_empty() {
            Some(names)
        } else {
            None
        }
    }

    /// What to add to a package's name to get it for the examined architecture.
    pub fn suffix(&self) -> String {
        let is_foreign = self
            .database()
            .native
            .as_deref()
            .is_some_and(|native| native != self.architecture);
        if is_foreign && !self.architecture.is_empty() {
            format!(":{}", self.architecture)
        } else {
            String::new()
        }
    }

    /// Each package behind this one that has a lost or damaged library, with the file.
    fn broken_behind(&self, package: &str) -> Vec<(String, String)> {
        let target = self.target;
        let behind = self.database().dependencies_of(package);

        let is_library =
            |file: &str| is_soname(file) && file.contains("/lib") && !file.contains("/share/");

        let listed = self
            .files()
            .iter()
            .filter(|(owner, file)| behind.contains(owner.as_str()) && is_library(file));
        let broken = listed.filter(|(_, file)| target.lacks(file) || is_damaged_file(target, file));
        BTreeMap::from_iter(broken.cloned()).into_iter().collect()
    }

    fn owner(&self, package: &str, file: &str) -> Owner {
        Owner {
            package: package.to_owned(),
            file: file.to_owned(),
            also_lost: self.broken_behind(package),
        }
    }

    fn package_of(&self, file: &str) -> Option<&(String, String)> {
        let real = self
            .target
            .resolve(file)
            .map_or(file.to_owned(), |entry| entry.real);
        let spellings = [real, self.target.in_real_directory(file)];
        spellings.iter().find_map(|spelling| {
            self.files()
                .iter()
                .find(|(_, listed)| path::without_usr(listed) == path::without_usr(spelling))
        })
    }

    pub fn owner_of(&self, file: &str) -> Option<Owner> {
        self.package_of(file)
            .map(|(package, listed)| self.owner(package, listed))
    }

    /// The package that lists a file that is not there. `pattern` is a file's name or a whole path.
    pub fn owner_of_lost(&self, pattern: &str) -> Option<Owner> {
        let matcher = wildmatch::WildMatch::new(path::without_usr(pattern));

        let (package, file) = self.files().iter().find(|(_, file)| {
            matches_file(&matcher, pattern, file) && !is_manual(file) && self.target.lacks(file)
        })?;
        // A link may be whole while the file behind it, in another package, is gone.
        let behind = self
            .lost_behind(file)
            .filter(|name| name != path::name(file))
            .and_then(|name| {
                self.files()
                    .iter()
                    .find(|(_, other)| path::name(other) == name && self.target.lacks(other))
            });
        Some(behind.map_or_else(
            || self.owner(package, file),
            |(package, file)| self.owner(package, file),
        ))
    }

    /// The package of a file and its unmet dependencies. If it has none, a package behind it that
    /// has.
    fn nearest_unmet(&self, file: &str) -> Option<(String, Vec<String>)> {
        let database = self.database();
        let (own, _) = self.package_of(file)?;
        let mut behind = Vec::from_iter(database.dependencies_of(own));
        behind.sort_unstable();
        let mut candidates = [own.as_str()].into_iter().chain(behind);
        let package = candidates
            .find(|package| !database.unmet(package).is_empty())
            .unwrap_or(own);
        Some((package.to_owned(), database.unmet(package)))
    }

    /// Whether the package of `file` should have brought a library: it or a dependency lists it, or
    /// is named for it.
    pub fn needs(&self, file: &str, soname: &str) -> bool {
        let Some((own, _)) = self.package_of(file) else {
            return false;
        };
        let behind = self.database().dependencies_of(own);
        let is_lost = self
            .owner_of_lost(soname)
            .is_some_and(|owner| owner.package == *own || behind.contains(&*owner.package));
        let mut unmet = behind
            .iter()
            .copied()
            .chain([own.as_str()])
            .flat_map(|package| self.database().unmet(package));
        is_lost || unmet.any(|package| fits(&package, soname))
    }

    /// The version that `dependent` needs, and the older one that apt offers. Without lists, there
    /// is doubt only for a package that `dpkg -i` has left unfinished.
    fn doubtful_version(&self, dependent: &str, needed: &str) -> Option<(String, Option<String>)> {
        let package = self.database().packages.get(dependent)?;
        let (_, minimum) = package.minimums.iter().find(|(name, _)| name == needed)?;
        self.is_offered(needed);
        let offer = self
            .offered
            .get()
            .and_then(|offers| offers.as_ref()?.get(needed));
        match offer.filter(|offer| !offer.version.is_empty()) {
            Some(offer) if dpkg::is_older(&offer.version, minimum) => {
                Some((minimum.clone(), Some(offer.version.clone())))
            }
            None if package.is_unfinished => Some((minimum.clone(), None)),
            _ => None,
        }
    }

    /// `chain` holds the files that need the library, nearest first.
    pub fn provider(&self, soname: &str, chain: &[&str]) -> Provider {
        let (dependent, unmet) = chain
            .first()
            .and_then(|file| self.nearest_unmet(file))
            .unzip();
        let unmet = unmet.unwrap_or_default();
        let by_naming = policy_name(soname).map(|name| {
            Some(format!("{name}t64"))
                .filter(|renamed| self.is_offered(renamed) == Some(true))
                .unwrap_or(name)
        });
        let by_name = unmet
            .iter()
            .find(|package| Some(*package) == by_naming.as_ref());
        let fitting = by_name
            .or(unmet.iter().find(|package| fits(package, soname)))
            .cloned();
        let doubt = dependent.as_ref().zip(fitting.as_ref());
        let doubt = doubt.and_then(|(dependent, needed)| self.doubtful_version(dependent, needed));
        let (minimum, offered) = doubt.unzip();
        Provider {
            fitting,
            minimum,
            offered: offered.flatten(),
            is_listed: by_naming.as_ref().and_then(|name| self.is_offered(name)),
            by_naming: by_naming.filter(|name| !self.database().is_installed(name)),
            dependent,
            unmet,
        }
    }

    pub fn unmet_dependencies(&self) -> Vec<String> {
        text::unique(
            self.database()
                .versions()
                .flat_map(|(package, _)| self.database().unmet(package))
                .take(MAX_RELEVANT),
        )
    }

    /// From name to version, for the packages that concern OpenCL.
    pub fn relevant(&self) -> BTreeMap<String, String> {
        let named = self.named_by_rules();
        let of_vendors = self
            .rules
            .stacks
            .iter()
            .flat_map(|stack| &stack.package_words)
            .map(|word| &**word);
        let of_problems = self
            .rules
            .problems
            .iter()
            .filter_map(|rule| rule.package.as_deref());
        let stacks = self.rules.stacks.iter();
        let tables = stacks.map(|stack| &stack.release.packages);
        let programs = self.rules.programs.iter();
        let words: Vec<&str> = GENERAL_WORDS
            .into_iter()
            .chain(of_vendors)
            .chain(of_problems)
            .chain(tables.flat_map(|table| table.keys()).map(String::as_str))
            .chain(programs.filter_map(|program| program.package.as_deref()))
            .collect();
        let is_relevant =
            |name: &str| named.contains(name) || words.iter().any(|word| name.contains(word));
        let relevant = self
            .database()
            .versions()
            .filter(|(name, _)| is_relevant(name))
            .take(MAX_RELEVANT);
        relevant
            .map(|(name, version)| (name.to_owned(), text::shorten(version, 80)))
            .collect()
    }

    /// Whether dpkg has been told to accept packages of the examined architecture.
    pub fn accepts_architecture(&self) -> bool {
        self.suffix().is_empty() || dpkg::accepts(self.target, self.architecture)
    }
}
