//! `deps` against the real linker, on every shared library of real Debian trees.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use goblin::elf::header::EM_386;
use serde_json::{Value, json};

use crate::linker_support::{AMD64, ARM64, ARMHF, Machine, RISCV64, Root, S390X, absolute, paths};
use crate::support::{Ran, shell, tree};

#[derive(Debug, Default, PartialEq)]
struct Answer {
    /// What the library needs, in load order.
    paths: Vec<String>,
    missing: BTreeSet<String>,
    /// As many as cldoctor lists, in order. It lists none while a library is missing.
    undefined: BTreeSet<String>,
    loads: bool,
}

fn start_of(file: &Path) -> Option<[u8; 20]> {
    let mut start = [0; 20];
    std::fs::File::open(file)
        .unwrap()
        .read_exact(&mut start)
        .ok()
        .map(|()| start)
}

/// The linker's trace, as `ldd` asks for it, or `ldd -r` for the symbols.
fn real_answer(root: &Root, library: &str, symbols: bool) -> Answer {
    let names = ["LD_TRACE_LOADED_OBJECTS", "LD_WARN", "LD_BIND_NOW"];
    let variables: Vec<_> = names[..if symbols { 3 } else { 1 }]
        .iter()
        .map(|name| (*name, "1".to_owned()))
        .collect();
    // The amd64 tree also holds a C library for i386, which has its own linker.
    let is_i386 =
        start_of(&root.at(library)).is_some_and(|header| header[18..] == EM_386.to_le_bytes());
    let ran = root.run(
        &[
            if is_i386 {
                "/lib/ld-linux.so.2"
            } else {
                root.machine.interpreter
            },
            library,
        ],
        &variables,
    );
    let mut answer = Answer {
        loads: ran.status == Some(0),
        ..Answer::default()
    };
    for line in ran.stdout.lines().chain(ran.stderr.lines()) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "=>", "not", "found"] => answer.missing.extend([name.to_owned()]),
            [_, "=>", path, _] | [path, _] if path.starts_with('/') => {
                answer.paths.push(absolute(path))
            }
            ["undefined", "symbol:", name, ..] => answer
                .undefined
                .extend([name.trim_end_matches(',').to_owned()]),
            _ => answer.loads &= !line.contains("not found"),
        }
    }
    answer.loads &= answer.missing.is_empty() && answer.undefined.is_empty();
    answer.undefined = answer
        .undefined
        .into_iter()
        .take(if answer.missing.is_empty() { 200 } else { 0 })
        .collect();
    answer
}

fn modelled_answer(root: &Root, library: &str, symbols: bool) -> Answer {
    let answer = root.deps(&[library, "--symbols"][..1 + usize::from(symbols)], &[]);
    let items = |key: &str| answer[key].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    Answer {
        paths: paths(&answer).into_iter().skip(1).collect(),
        missing: items("libraries")
            .filter(|one| one["path"].is_null())
            .map(|one| text(&one["name"]))
            .collect(),
        undefined: items("undefined").map(|one| text(&one["symbol"])).collect(),
        loads: answer["loads"] == true,
    }
}

/// All but the linker, which refuses to trace itself.
fn shared_libraries(root: &Root) -> Vec<String> {
    let is_library =
        |name: &str| cldoctor::path::soname_parts(name).is_some() && !name.starts_with("ld");
    let files = walkdir::WalkDir::new(root.path())
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap);
    files
        .filter(|file| file.file_type().is_file() && is_library(file.file_name().to_str().unwrap()))
        .filter(|file| start_of(file.path()).is_some_and(|header| header.starts_with(b"\x7fELF")))
        .map(|file| {
            absolute(
                file.path()
                    .strip_prefix(root.path())
                    .unwrap()
                    .to_str()
                    .unwrap(),
            )
        })
        .collect()
}

fn compare(title: &str, root: &Root, symbols: bool, at_least: usize) {
    let libraries = shared_libraries(root);
    let (mut disagreements, mut refused) = (Vec::new(), 0);
    for library in &libraries {
        let (real, modelled) = (
            real_answer(root, library, symbols),
            modelled_answer(root, library, symbols),
        );
        refused += usize::from(!real.loads);
        if real != modelled {
            disagreements.push(format!(
                "{library}\n  linker:   {real:?}\n  cldoctor: {modelled:?}"
            ));
        }
    }
    println!(
        "{title}: {} libraries, {refused} refused, {} disagreements",
        libraries.len(),
        disagreements.len()
    );
    assert!(libraries.len() >= at_least, "{libraries:?}");
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

fn assert_linker_is_read(root: &Root, library: &str) {
    let said = |option: &str| {
        root.run(&[root.machine.interpreter, option], &[])
            .succeeded()
    };
    let (help, version) = (said("--help"), said("--version"));
    let directories: Vec<&str> = help
        .lines()
        .filter_map(|line| line.trim().strip_suffix(" (system search path)"))
        .collect();
    let version = version.lines().next().unwrap().rsplit(' ').next().unwrap();
    let linker = &root.deps(&[library], &[])["linker"];
    assert_eq!(linker["interpreter"], root.machine.interpreter);
    assert_eq!(linker["default_directories"], json!(directories));
    assert_eq!(
        linker["version"],
        json!(cldoctor::text::version_numbers(version))
    );
}

fn compare_tree(name: &str, machine: Machine) {
    let root = Root::empty(machine).with_files_of(tree(name));
    assert_linker_is_read(&root, "libOpenCL.so.1");
    root.vacate("/etc/ld.so.cache");
    compare(&format!("{name} without a cache"), &root, false, 300);
    root.run(&["/sbin/ldconfig", "-X"], &[]).succeeded();
    assert_eq!(
        root.deps(&["libOpenCL.so.1"], &[])["libraries"][0]["via"],
        "cache"
    );
    compare(
        &format!("{name} with a cache, and symbols"),
        &root,
        true,
        300,
    );
}

#[test]
fn amd64() {
    compare_tree("amd64", AMD64);
}

#[test]
fn arm64() {
    compare_tree("arm64", ARM64);
}

#[test]
fn armhf() {
    compare_tree("armhf", ARMHF);
}

#[test]
fn amd64_with_glibc_2_41() {
    compare_tree("mesa", AMD64);
}

#[test]
fn riscv64_and_big_endian_c_libraries() {
    for machine in [RISCV64, S390X] {
        let root = Root::empty(machine);
        let mut copy = std::process::Command::new("cp");
        Ran::of(
            copy.arg("-rL")
                .arg(format!("/usr/{}/lib", machine.triplet))
                .arg(root.path()),
        )
        .succeeded();
        assert_linker_is_read(&root, "libm.so.6");
        compare(machine.triplet, &root, true, 10);
    }
}

#[test]
fn a_noexec_mount_ends_the_search() {
    let directory = tempfile::tempdir().unwrap();
    let ran = shell(&format!(
        r#"unshare -m sh -ec '
            mount -t tmpfs none "$0"
            cp /usr/lib/x86_64-linux-gnu/libselinux.so.1 "$0"
            LD_LIBRARY_PATH="$0" ls / >/dev/null
            cldoctor deps /bin/ls --env LD_LIBRARY_PATH="$0" >/dev/null
            mount -o remount,noexec "$0"
            LD_LIBRARY_PATH="$0" ls / || cldoctor deps /bin/ls --env LD_LIBRARY_PATH="$0" --format json
        ' {}"#,
        directory.path().display()
    ));
    assert!(
        ran.stderr
            .contains("libselinux.so.1: failed to map segment"),
        "{ran:?}"
    );
    assert_eq!(ran.status, Some(1));
    let defect = &ran.json()["libraries"][1]["tried"][0]["defect"];
    assert_eq!(
        *defect,
        json!({"kind": "noexec-mount", "mount": directory.path()})
    );
}
