//! The rules of `docs/architecture.md` that the compiler cannot hold.

use cldoctor::catalog::KINDS;

/// A module may use only those before it.
const ORDER: &str = "path text api audit build_log trace tree elf target rules linker packages probe facts fit releases finding advice catalog problems log \
    checks diagnose gather investigate program report ticket enter output cli commands lib main";

/// Each source file as its module, its path, and its code without tests and comments.
fn sources() -> Vec<(String, String, String)> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    let files = walkdir::WalkDir::new(root)
        .into_iter()
        .map(|entry| entry.unwrap().path().display().to_string());
    let read = |file: String| {
        let content = std::fs::read_to_string(&file).unwrap();
        assert!(
            content.starts_with("//! "),
            "{file} does not say what it owns"
        );
        let lines = content.split("#[cfg(test)]").next().unwrap().lines();
        let code: Vec<&str> = lines
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        let name = &file[root.len()..];
        (
            name.split(['/', '.']).next().unwrap().to_owned(),
            name.to_owned(),
            code.join("\n"),
        )
    };
    files
        .filter(|file| file.ends_with(".rs"))
        .map(read)
        .collect()
}

/// The files of these modules that hold one of the words.
fn holding(modules: &[&str], words: &[&str]) -> Vec<String> {
    let sources: Vec<_> = sources()
        .into_iter()
        .filter(|(module, ..)| modules.contains(&module.as_str()))
        .collect();
    assert!(sources.len() >= modules.len());
    let guilty = sources
        .into_iter()
        .filter(|(.., code)| words.iter().any(|word| code.contains(word)));
    guilty.map(|(_, file, _)| file).collect()
}

#[test]
fn imports_run_one_way() {
    let rank = |module: &str| ORDER.split_whitespace().position(|known| known == module);
    for (module, file, code) in sources() {
        let own = rank(&module).unwrap_or_else(|| panic!("{module} has no place in the order"));
        for after in code.split("crate::").skip(1) {
            let named = after
                .strip_prefix('{')
                .map_or(after.split([':', ';']).next(), |list| {
                    list.split('}').next()
                });
            for used in named.unwrap().split(',').map(str::trim) {
                assert!(
                    rank(used).is_none_or(|used| used <= own),
                    "{file} must not use {used}"
                );
            }
        }
    }
    assert_eq!(
        holding(
            &["log", "report", "output"],
            &["crate::checks", "crate::diagnose"]
        ),
        [""; 0]
    );
}

#[test]
fn the_saved_types_read_nothing_and_import_each_other_in_no_circle() {
    assert_eq!(
        holding(&["facts"], &["&Target", "&Linker", "std::fs"]),
        [""; 0]
    );
    let mut left = sources();
    left.retain(|(module, file, _)| module == "facts" && file != "facts/mod.rs");
    // A file that uses none of those that are left is in no circle.
    while let Some(free) = left.iter().position(|(.., code)| {
        let imports = code
            .split("use super::")
            .skip(1)
            .map(|after| after.split(';').next().unwrap());
        let mut words = imports.flat_map(|import| import.split([':', '{', '}', ',', ' ']));
        !words.any(|word| {
            word == "Facts"
                || left
                    .iter()
                    .any(|(_, file, _)| *file == format!("facts/{word}.rs"))
        })
    }) {
        left.remove(free);
    }
    assert_eq!(
        Vec::from_iter(left.iter().map(|(_, file, _)| file)),
        [""; 0]
    );
}

#[test]
fn a_finding_is_made_only_at_the_gate_and_copied_only_to_mask_it() {
    assert_eq!(
        holding(&["finding"], &["Finding(fault)"]),
        ["finding/gate.rs"]
    );
    assert_eq!(
        holding(
            &["finding"],
            &[
                "&mut Finding",
                "&mut [Finding]",
                "DerefMut for Finding",
                "Finding(pub G"
            ]
        ),
        [""; 0]
    );
}

#[test]
fn only_the_catalog_words_a_finding() {
    let wording = [
        ".about(",
        ".about_file(",
        ".about_name(",
        ".evidence(",
        ".advice(",
        "Fix::manual",
        "Fix::proposed",
        "Fix::advice",
        "Fix::command",
        "Step::",
    ];
    assert_eq!(holding(&["checks", "diagnose", "log"], &wording), [""; 0]);
}

#[test]
fn judging_reads_nothing_and_never_tests_the_kind_of_target() {
    let judges = ["advice", "catalog", "checks", "diagnose", "log", "finding"];
    assert_eq!(
        holding(&judges, &["std::fs", "std::process", "std::env"]),
        [""; 0]
    );
    let askers = [
        &judges[..],
        &[
            "facts", "gather", "linker", "packages", "report", "output", "commands",
        ],
    ]
    .concat();
    assert_eq!(holding(&askers, &["TargetKind::"]), [""; 0]);
}

#[test]
fn every_kind_of_finding_is_listed() {
    for (_, file, code) in sources() {
        for definition in code.split(": Kind = Kind {").skip(1) {
            let id = definition.split('"').nth(1).unwrap();
            assert!(
                KINDS.iter().any(|kind| kind.id == id),
                "{id} of {file} is not in catalog::KINDS"
            );
        }
    }
}

#[test]
fn only_the_gate_makes_a_fix_automatic() {
    // The field is private to `finding`.
    let mut setters = sources();
    setters.retain(|(.., code)| {
        code.replace(".automatic = false", "")
            .contains(".automatic =")
    });
    assert_eq!(
        Vec::from_iter(setters.iter().map(|(_, file, _)| file)),
        ["finding/gate.rs"]
    );
    assert_eq!(
        holding(&["finding"], &["automatic: true", "automatic,"]),
        [""; 0]
    );
}
