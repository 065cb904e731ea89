//! Which of the things that a driver was refused made it fail. Blaming an optional file would be a
//! wrong diagnosis, so a refusal needs a reason to be suspected.

use super::{Call, Errno, Refused, is_library, is_node};
use crate::path;

const MAX_SUSPECTS: usize = 4;

type Reason<'r> = &'r dyn Fn(&Refused) -> bool;

/// What else is known of the failure.
#[derive(Default)]
pub struct Circumstances<'c> {
    /// What the driver printed, and its build log.
    pub output: &'c str,
    /// The user's, with no final slash.
    pub home: &'c str,
    /// The names of files that a package lists, and that are gone.
    pub lost: &'c [String],
    /// The driver gave up by itself. After a segmentation fault, a hang or a wrong result, its last
    /// step says little.
    pub gave_up: bool,
}

/// The kind of thing that was asked for, which decides who judges it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Node,
    /// A call on a node that is open.
    NodeCall,
    Memory,
    Daemon,
    Program,
    Library,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspect {
    /// Among the refusals.
    pub index: usize,
    pub is_certain: bool,
}

fn is_home_directory(home: &str, directory: &str) -> bool {
    directory == home || directory == "/root" || path::parent(directory) == "/home"
}

impl Refused {
    pub fn wanted(&self) -> Wanted {
        match self.call {
            Call::Mmap if self.path.is_empty() => Wanted::Memory,
            Call::Ioctl | Call::Mmap => Wanted::NodeCall,
            Call::Connect => Wanted::Daemon,
            Call::Execute if !is_node(&self.path) => Wanted::Program,
            _ => {
                if is_node(&self.path) {
                    Wanted::Node
                } else if is_library(&self.path) {
                    Wanted::Library
                } else {
                    Wanted::File
                }
            }
        }
    }

    /// Settings and caches are usually absent.
    fn looks_optional(&self, home: &str) -> bool {
        let endings = [
            ".conf", ".config", ".cfg", ".ini", ".json", ".xml", ".yaml", ".log", "rc", ".d",
        ];

        let is_hidden = self
            .path
            .split_once("/.")
            .is_some_and(|(directory, _)| is_home_directory(home, directory))
            || self.name().starts_with('.');
        let is_setting = is_hidden || endings.iter().any(|ending| self.path.ends_with(ending));
        self.wanted() == Wanted::File
            && self.errno < Errno::Denied
            && (is_setting || !self.path.starts_with('/'))
    }

    /// As a whole word. A linker calls `libm.so` `-lm`.
    pub fn is_named_in(&self, output: &str) -> bool {
        let name = self.name();
        let flag = name
            .strip_prefix("lib")
            .and_then(|name| name.strip_suffix(".so"))
            .map(|short| format!("-l{short}"));
        let mut words = output
            .split(|c: char| !c.is_alphanumeric() && !"._-+".contains(c))
            .map(|word| word.trim_end_matches('.'));
        // A name such as `lib` or `config` is also a common word.
        let is_distinct = name.contains(['.', '-', '_']) || self.call == Call::Execute;
        let by_path = self.path.starts_with('/')
            && path::parent(&self.path) != "/"
            && output.contains(&format!("{}:", self.path));
        by_path || is_distinct && words.any(|word| word == name || Some(word) == flag.as_deref())
    }
}

fn is_barred(refused: &Refused) -> bool {
    refused.errno > Errno::Absent
        && refused.errno != Errno::WrongKind
        && refused.wanted() != Wanted::NodeCall
}

fn is_lost(known: &Circumstances, refused: &Refused) -> bool {
    refused.errno < Errno::Denied && known.lost.iter().any(|name| name == refused.name())
}

/// The refusals that explain the failure, or none. Only the strongest kind of reason counts.
pub fn suspects(refused: &[Refused], known: &Circumstances) -> Vec<Suspect> {
    let is_named = |refused: &Refused| refused.is_named_in(known.output);
    let is_last = |refused: &Refused| known.gave_up && !refused.went_on;

    // Each reason, whether it is certain, and how many of those that it fits are taken, from the
    // end.
    let reasons: [(Reason, bool, usize); 7] = [
        (
            &|refused| is_lost(known, refused) && (is_named(refused) || is_last(refused)),
            true,
            MAX_SUSPECTS,
        ),
        (
            &|refused| is_barred(refused) && (is_named(refused) || is_last(refused)),
            true,
            MAX_SUSPECTS,
        ),
        (
            &|refused| is_named(refused) && refused.wanted() != Wanted::NodeCall,
            false,
            1,
        ),
        (&|refused| is_lost(known, refused), false, 1),
        (
            &|refused| is_barred(refused) && refused.wanted() == Wanted::Node,
            false,
            MAX_SUSPECTS,
        ),
        (
            &|refused| is_last(refused) && refused.wanted() != Wanted::File,
            false,
            1,
        ),
        (
            &|refused| is_last(refused) && !refused.looks_optional(known.home),
            false,
            1,
        ),
    ];
    for (fits, is_certain, count) in reasons {
        let fitting = (0..refused.len())
            .rev()
            .filter(|index| fits(&refused[*index]))
            .take(count);
        let found: Vec<Suspect> = fitting.map(|index| Suspect { index, is_certain }).collect();
        if !found.is_empty() {
            return found;
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(paths: &[(&str, bool)], known: &Circumstances) -> Vec<(usize, bool)> {
        let refusal = |(path, went_on): &(&str, bool)| Refused {
            call: Call::Open,
            path: path.to_string(),
            errno: Errno::Absent,
            is_search: false,
            helper: None,
            loading: Vec::new(),
            went_on: *went_on,
        };
        suspects(&Vec::from_iter(paths.iter().map(refusal)), known)
            .iter()
            .map(|suspect| (suspect.index, suspect.is_certain))
            .collect()
    }

    #[test]
    fn the_last_refusal_is_suspected_only_if_it_is_not_optional_and_the_driver_gave_up() {
        let gave_up = Circumstances {
            gave_up: true,
            ..Circumstances::default()
        };
        let paths = [
            ("/usr/lib/libprofiler.so", true),
            ("/usr/share/acme/table.bin", false),
            ("/root/.acmerc", false),
        ];
        assert_eq!(blamed(&paths, &gave_up), [(1, false)]);
        assert_eq!(blamed(&paths, &Circumstances::default()), []);
        assert_eq!(blamed(&[paths[0], paths[2]], &gave_up), []);
    }

    #[test]
    fn the_drivers_word_and_a_packages_list_count_for_more() {
        let paths = [("/usr/lib/libm.so", true), ("/usr/lib/crtn.o", false)];
        let named = Circumstances {
            output: "ld: cannot find -lm: No such file",
            gave_up: true,
            ..Circumstances::default()
        };
        assert_eq!(blamed(&paths, &named), [(0, false)]);
        assert_eq!(
            blamed(
                &paths,
                &Circumstances {
                    lost: &["libm.so".to_owned()],
                    ..named
                }
            ),
            [(0, true)]
        );
    }
}
