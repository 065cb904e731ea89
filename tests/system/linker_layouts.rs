//! `deps` against a real program's start and `dlopen`, on generated layouts.
//!
//! `CLDOCTOR_SEEDS=FIRST..END` tries other layouts than the usual ones.

mod generate;

use std::collections::BTreeMap;
use std::process::Command;

use cldoctor::linker::{Binding, Linker, Process, SymbolCheck};
use cldoctor::target::Target;
use goblin::elf::dynamic::DT_NEEDED;

use self::generate::{CACHE_FORMATS, Layout};
use crate::linker_support::elf::{self, Format, Library};
use crate::linker_support::{AMD64, ARM64, ARMHF, MUSL, Machine, Root, absolute, paths};
use crate::support::{Ran, tree};

const PROGRAM: &str = "/app/bin/program";
/// `$ORIGIN` is the directory of the file behind the link.
const LINK_TO_PROGRAM: &str = "/usr/bin/program";

/// A real linker and C library, and a program compiled for them.
struct System {
    base: Root,
    format: Format,
    platform: &'static str,
}

impl System {
    /// `tree_name` is nothing for this machine's musl.
    fn new(
        tree_name: Option<&str>,
        machine: Machine,
        format: Format,
        platform: &'static str,
    ) -> Self {
        let base = Root::empty(machine);
        let copy = |from: String, to: &str| {
            Ran::of(Command::new("cp").arg(from).arg(base.vacate(to))).succeeded()
        };
        let mut compiler = "musl-gcc".to_owned();
        if let Some(tree) = tree_name.map(tree) {
            let directory = format!("/lib/{}", machine.triplet);
            copy(
                format!(
                    "{tree}{directory}/{}",
                    cldoctor::path::name(machine.interpreter)
                ),
                machine.interpreter,
            );
            copy(
                format!("{tree}{directory}/libc.so.6"),
                &format!("{directory}/libc.so.6"),
            );
            copy(format!("{tree}/sbin/ldconfig"), "/sbin/ldconfig");
            compiler = format!("{}-gcc", machine.triplet);
        } else {
            copy(machine.interpreter.to_owned(), machine.interpreter);
        }
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/system/linker_layouts/program.c"
        );
        Ran::of(
            Command::new(compiler)
                .args([source, "-o"])
                .arg(base.vacate("/usr/bin/env")),
        )
        .succeeded();
        base.symlink(LINK_TO_PROGRAM, PROGRAM);
        // All that the linkers want of /proc.
        base.symlink("/proc/self/exe", PROGRAM);
        Self {
            base,
            format,
            platform,
        }
    }

    fn is_musl(&self) -> bool {
        self.base.machine.interpreter == MUSL.interpreter
    }
}

/// The loaded files in order, or nothing if the load fails.
type Loaded = Option<Vec<String>>;

fn printed(ran: &Ran, label: &str) -> Loaded {
    let files = ran
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix(label)?.strip_prefix(' '))
        .map(absolute);
    Some(files.collect::<Vec<_>>()).filter(|files| !files.is_empty())
}

/// `deps` always binds at once, but the diagnosis also models loaders that do not.
fn opens_lazily(layout: &Layout) -> bool {
    let mut target = Target::root(layout.root.path().to_str().unwrap()).unwrap();
    target.environment.extend(
        layout
            .variables
            .iter()
            .map(|(name, value)| ((*name).to_owned(), value.clone())),
    );
    let linker = Linker::for_file(&target, PROGRAM, &target.summary(PROGRAM).unwrap());
    let no_stand_ins = BTreeMap::new();
    let mut process = Process::new(&linker, &no_stand_ins);
    process.start(PROGRAM, SymbolCheck::None).unwrap();
    process
        .dlopen(&layout.wanted, None, Binding::Lazy, SymbolCheck::All)
        .loads()
}

/// Whether the program started and opened its library, or else the disagreement.
fn check(layout: &Layout) -> Result<(bool, bool), String> {
    let (root, variables, wanted) = (layout.root, &layout.variables, layout.wanted.as_str());
    let real = root.run(&[LINK_TO_PROGRAM, wanted, "now"], variables);
    let (started, opened) = (printed(&real, "started"), printed(&real, "opened"));
    let agree = |arguments: &[&str], before: &[String], expected: &Loaded| {
        let answer = root.deps(&[arguments, &["--symbols"]].concat(), variables);
        let added = paths(&answer)
            .into_iter()
            .filter(|path| path != LINK_TO_PROGRAM && !before.contains(path));
        let modelled =
            (answer["loads"] == true).then(|| before.iter().cloned().chain(added).collect());
        (modelled == *expected)
            .then_some(())
            .ok_or_else(|| format!("deps {arguments:?}: {answer}\n{real:?}"))
    };
    agree(&[LINK_TO_PROGRAM], &[], &started)?;
    let Some(started) = started else {
        return Ok((false, false));
    };
    agree(&[wanted, "--app", LINK_TO_PROGRAM], &started, &opened)?;
    if layout.is_plain {
        agree(&[wanted], &started, &opened)?;
    }
    let lazy = root.run(&[LINK_TO_PROGRAM, wanted, "lazy"], variables);
    if opens_lazily(layout) != printed(&lazy, "opened").is_some() {
        return Err(format!("lazy dlopen of {wanted}: {lazy:?}"));
    }
    Ok((true, opened.is_some()))
}

fn compare(title: &str, system: &System, layouts: u64) {
    let seeds = std::env::var("CLDOCTOR_SEEDS").map_or(0..layouts, |range| {
        let (first, end) = range
            .split_once("..")
            .expect("CLDOCTOR_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut outcomes, mut disagreements, mut caches) = (Vec::new(), Vec::new(), Vec::new());
    for seed in seeds.clone() {
        let root = system.base.duplicate();
        let layout = Layout::generate(system, &root, seed);
        caches.extend(layout.cache_format);
        match check(&layout) {
            Ok(outcome) => outcomes.push(outcome),
            Err(difference) => disagreements.push(format!(
                "{title}, seed {seed}: {difference}\n{:?}\n    {}",
                layout.variables,
                layout.description.join("\n    ")
            )),
        }
    }
    let count = |wanted| {
        outcomes
            .iter()
            .filter(|outcome| **outcome == wanted)
            .count()
    };
    let (unstarted, refused, opened) = (
        count((false, false)),
        count((true, false)),
        count((true, true)),
    );
    println!(
        "{title}: {} layouts, {opened} opened, {refused} refused by dlopen, {unstarted} did not start, {} disagreements",
        seeds.count(),
        disagreements.len()
    );
    let caches = CACHE_FORMATS.map(|format| {
        (
            format,
            caches.iter().filter(|made| **made == format).count(),
        )
    });
    println!("{title}: caches {caches:?}");
    assert!(
        system.is_musl() || caches.iter().all(|(_, count)| *count > 0),
        "a cache format was never tried"
    );
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    assert!(
        unstarted > 0 && refused > 0 && opened > outcomes.len() / 4,
        "the layouts are one-sided"
    );
}

#[test]
fn glibc_2_36() {
    compare(
        "glibc 2.36, amd64",
        &System::new(Some("amd64"), AMD64, elf::X86_64, "x86_64"),
        300,
    );
}

#[test]
fn glibc_2_41() {
    compare(
        "glibc 2.41, amd64",
        &System::new(Some("mesa"), AMD64, elf::X86_64, "x86_64"),
        200,
    );
}

#[test]
fn glibc_on_arm64() {
    compare(
        "glibc 2.36, arm64",
        &System::new(Some("arm64"), ARM64, elf::AARCH64, "aarch64"),
        60,
    );
}

#[test]
fn glibc_on_armhf() {
    compare(
        "glibc 2.36, armhf",
        &System::new(Some("armhf"), ARMHF, elf::ARM_HARD_FLOAT, "v7l"),
        60,
    );
}

#[test]
fn musl() {
    compare(
        "musl, amd64",
        &System::new(None, MUSL, elf::X86_64, "x86_64"),
        300,
    );
}

#[test]
fn glibc_2_41_refuses_to_make_the_stack_executable() {
    let stack = |executable_stack| Library {
        executable_stack,
        ..Library::default()
    };
    let needing = Library {
        names: vec![(DT_NEEDED, "libwants.so".to_owned())],
        ..stack(Some(false))
    };
    for (tree, is_strict) in [("amd64", false), ("mesa", true)] {
        let root = System::new(Some(tree), AMD64, elf::X86_64, "x86_64").base;
        for (name, library) in [
            ("wants", &stack(Some(true))),
            ("unmarked", &stack(None)),
            ("needs", &needing),
        ] {
            root.write(&format!("/lib/lib{name}.so"), library.bytes(elf::X86_64));
        }
        for (name, variable, is_excused) in [
            ("libwants.so", None, false),
            ("libunmarked.so", None, false),
            ("libneeds.so", None, false),
            (
                "libwants.so",
                Some(("GLIBC_TUNABLES", "glibc.rtld.execstack=2")),
                true,
            ),
            (
                "libwants.so",
                Some((
                    "GLIBC_TUNABLES",
                    "glibc.rtld.execstack=2:glibc.rtld.execstack=1",
                )),
                false,
            ),
            ("libwants.so", Some(("LD_PRELOAD", "libwants.so")), true),
            ("libwants.so", Some(("LD_PRELOAD", "libunmarked.so")), true),
            ("libunmarked.so", Some(("LD_PRELOAD", "libneeds.so")), true),
        ] {
            let variables = Vec::from_iter(variable.map(|(name, value)| (name, value.to_owned())));
            let (real, refused) = (
                root.run(&["/usr/bin/env", name, "now"], &variables),
                is_strict && !is_excused,
            );
            assert_eq!(
                real.stderr.contains("cannot enable executable stack"),
                refused,
                "{variable:?} {real:?}"
            );
            for arguments in [&[name][..], &[name, "--app", "/usr/bin/env"]] {
                let answer = root.deps(arguments, &variables);
                assert_eq!(answer["loads"], !refused, "{variable:?} {answer}");
                assert_eq!(
                    answer.to_string().contains("executable-stack"),
                    refused,
                    "{answer}"
                );
            }
        }
    }
}
