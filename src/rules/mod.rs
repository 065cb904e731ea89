//! All vendor, board, package and message knowledge, read from TOML. It is data so that a vendor
//! can add a board without changing cldoctor. The comments on the keys become `docs/rule-keys.md`.

mod distribution;
pub mod entries;
mod environment;
mod extension;
mod hardware;
mod load;
mod need;
mod pattern;
mod problem;
mod program;
mod release;
mod stack;
mod values;

pub use self::distribution::{Distribution, Manager, Release};
pub use self::environment::Environment;
pub use self::extension::Extension;
pub use self::hardware::{Firmware, Gpu, Soc, letters};
pub use self::load::{File, SYSTEM_VARIABLE};
pub use self::need::{Backend, Feature, Need};
pub use self::pattern::{Captures, Folded, Pattern, Versions, compare_versions};
pub use self::problem::{Certainty, Problem, Sign, Weight};
pub use self::program::{Accepts, Program, ProgramMessage, ProgramVariable, Selector, file_fits};
pub use self::release::Generation;
pub use self::stack::{
    CheckedAgainst, DeviceKind, Meaning, Message, Mismatch, NodeRule, PackageRule, PartRule,
    Purpose, Quirk, Stack, Switch, Toolkit, VersionRule,
};
pub use self::values::{Id, Variable, Word, is_package_name};

#[derive(Default)]
pub struct Rules {
    pub stacks: Vec<Stack>,
    pub gpus: Vec<Gpu>,
    pub socs: Vec<Soc>,
    pub distributions: Vec<Distribution>,
    pub environments: Vec<Environment>,
    pub extensions: Vec<Extension>,
    pub programs: Vec<Program>,
    pub problems: Vec<Problem>,
    /// The files that were added to the built-in rules, each with its text.
    pub extra_files: Vec<(String, String)>,
}

impl Rules {
    /// A healthy run of some driver looks for it in vain.
    pub fn is_optional_file(&self, file: &str) -> bool {
        let mut patterns = self.stacks.iter().flat_map(|stack| &stack.optional_files);
        patterns.any(|pattern| file_fits(file, pattern.trim_start_matches('/')))
    }

    pub fn stack(&self, id: &str) -> Option<&Stack> {
        self.stacks.iter().find(|stack| stack.id == *id)
    }

    pub fn gpu(&self, id: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.id == *id)
    }

    pub fn distribution(&self, id: &str) -> Option<&Distribution> {
        self.distributions
            .iter()
            .find(|distribution| distribution.id == *id)
    }

    pub fn program(&self, id: &str) -> Option<&Program> {
        self.programs.iter().find(|program| program.id == *id)
    }

    /// The program that people call so, by its id, its name or another name of it.
    pub fn program_named(&self, words: &str) -> Option<&Program> {
        let words = letters(words);
        self.programs.iter().find(|program| {
            let mut names = program.names();
            names.any(|name| letters(name) == words)
        })
    }

    /// The program that this one builds on, and then itself.
    pub fn lineage<'r>(&'r self, program: &'r Program) -> Vec<&'r Program> {
        let base = program.builds_on.as_ref().and_then(|id| self.program(id));
        base.into_iter().chain([program]).collect()
    }

    pub fn extension(&self, name: &str) -> Option<&Extension> {
        self.extensions.iter().find(|rule| rule.name == name)
    }

    /// The library, as `-l` takes it, that defines a symbol which some vendor's driver leaves open.
    pub fn library_with(&self, symbol: &str) -> Option<&str> {
        let mut known = self
            .stacks
            .iter()
            .flat_map(|stack| &stack.unnamed_libraries);
        known
            .find(|(pattern, _)| crate::text::glob_matches(pattern, symbol))
            .map(|(_, library)| &**library)
    }

    /// Whether a name has a word of some vendor's.
    pub fn has_vendors_word(&self, name: &str) -> bool {
        self.stacks
            .iter()
            .flat_map(|stack| &stack.words)
            .any(|word| name.contains(&**word))
    }

    /// The variables that move a kernel cache.
    pub fn cache_variables(&self) -> impl Iterator<Item = &str> {
        self.stacks
            .iter()
            .flat_map(|stack| &stack.cache_variables)
            .map(|name| &**name)
            .chain(["XDG_CACHE_HOME"])
    }

    /// The first known message in a line, with the stack that prints it.
    pub fn message(&self, line: &str) -> Option<(&Stack, &Message)> {
        let line = Folded::new(line);
        self.stacks
            .iter()
            .find_map(|stack| Some((stack, stack.message_in(&line)?)))
    }

    /// Every message that a stack, a program or a problem looks for.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let of_stacks = self
            .stacks
            .iter()
            .flat_map(|stack| &stack.messages)
            .map(|message| &message.text);
        let of_programs = self
            .programs
            .iter()
            .flat_map(|program| &program.messages)
            .map(|message| &message.text);
        of_stacks
            .chain(of_programs)
            .chain(self.programs.iter().flat_map(|program| &program.signs))
            .chain(self.problems.iter().flat_map(Problem::patterns))
    }
}
