//! The promises to users of each release: its names still exist, and its reports and rule files
//! open whole.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::LazyLock;

use cldoctor::diagnose;
use cldoctor::report::privacy::Mask;
use cldoctor::report::{self, Report};
use cldoctor::rules::Rules;
use serde_json::Value;

use crate::{RULES, interface, scenario};

/// The files of every archive in `fixtures/released`, as `(name, content)`.
static FILES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
    let mut files = Vec::new();
    require_current_archive();
    for archive in std::fs::read_dir(scenario::fixtures().join("released")).unwrap() {
        let packed = std::fs::read(archive.unwrap().path()).unwrap();
        for entry in tar::Archive::new(lzma_rust2::XzReader::new(&packed[..], false))
            .entries()
            .unwrap()
        {
            let mut entry = entry.unwrap();
            let mut content = String::new();
            entry.read_to_string(&mut content).unwrap();
            files.push((entry.path().unwrap().display().to_string(), content));
        }
    }
    files.sort();
    files
});

/// What this build writes: the report of every third scenario, some in compact form too, its rules
/// and its names.
fn current_files() -> Vec<(String, String)> {
    let mut files = Vec::new();
    for (index, scenario) in crate::all().step_by(3).enumerate() {
        let facts = Mask::new(&RULES).facts(scenario.gathered(true)).unwrap();
        let diagnosis = diagnose::diagnose(&facts, &RULES, &Default::default()).unwrap();
        let whole = Report::new(&diagnosis, &facts, None, &[]).unwrap();
        if index % 50 == 0 {
            let compact = report::compact::write(&whole).unwrap();
            files.push((format!("compact/scenario-{index}.txt"), compact));
        }
        let json = cldoctor::output::json(&whole).unwrap();
        files.push((format!("reports/scenario-{index}.json"), json));
    }
    for entry in std::fs::read_dir(scenario::fixtures().with_file_name("rules")).unwrap() {
        let file = entry.unwrap().path();
        let name = format!("rules/{}", file.file_name().unwrap().display());
        files.push((name, std::fs::read_to_string(file).unwrap()));
    }
    files.push(("formats/facts.txt".to_owned(), interface::of_facts()));
    files.push(("formats/interface.txt".to_owned(), interface::of_the_rest()));
    files
}

/// An archive is made once, when the version is new.
fn require_current_archive() {
    let version = env!("CARGO_PKG_VERSION");
    let file = scenario::fixtures().join(format!("released/{version}.tar.xz"));
    if file.exists() {
        return;
    }
    assert!(
        std::env::var("INSTA_UPDATE").as_deref() == Ok("always"),
        "{version} has no archive; run INSTA_UPDATE=always cargo test --test scenarios"
    );
    let packer = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(6));
    let mut archive = tar::Builder::new(packer.unwrap());
    for (name, content) in current_files() {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        let name = format!("{version}/{name}");
        archive
            .append_data(&mut header, name, content.as_bytes())
            .unwrap();
    }
    let packed = archive.into_inner().unwrap().finish().unwrap();
    std::fs::write(file, packed).unwrap();
}

/// The files that lie in a folder of this name, of which there must be at least `count`.
pub fn files_in(folder: &str, count: usize) -> Vec<&'static (String, String)> {
    let files: Vec<_> = FILES
        .iter()
        .filter(|(name, _)| name.split('/').nth(1) == Some(folder))
        .collect();
    assert!(
        files.len() >= count,
        "only {} released files in {folder}",
        files.len()
    );
    files
}

/// Later releases may add fields, and must lose none.
fn assert_holds(read: &Value, original: &Value, at: &str) {
    match original {
        Value::Object(fields) => {
            for (name, field) in fields {
                let kept = read
                    .get(name)
                    .unwrap_or_else(|| panic!("{at}/{name} is lost"));
                assert_holds(kept, field, &format!("{at}/{name}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(read.as_array().map(Vec::len), Some(items.len()), "{at}");
            for (index, item) in items.iter().enumerate() {
                assert_holds(&read[index], item, &format!("{at}/{index}"));
            }
        }
        _ => assert_eq!(read, original, "{at}"),
    }
}

#[test]
fn every_released_report_is_read_whole() {
    for (name, content) in files_in("reports", 320) {
        let original: Value = serde_json::from_str(content).unwrap();
        let saved = report::parse(content.as_bytes()).unwrap();
        assert!(!saved.is_edited, "{name}");
        assert_holds(
            &serde_json::to_value(&saved.facts).unwrap(),
            &original["facts"],
            name,
        );
        assert_holds(
            &serde_json::to_value(&saved.host).unwrap(),
            &original["host"],
            name,
        );
        assert!(saved.facts.not_understood.is_empty(), "{name}");
    }
}

/// The id and the subject of each error.
fn errors(diagnosis: &Value) -> BTreeSet<String> {
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    let errors = findings.filter(|finding| finding["severity"] == "error");
    errors
        .map(|error| format!("{} {}", error["id"], error["subject"]))
        .collect()
}

#[test]
fn every_released_report_gives_its_old_errors_or_is_listed_as_corrected() {
    let list = std::fs::read_to_string(scenario::fixtures().join("corrections.txt")).unwrap();
    let entries = list.lines().filter(|line| !line.starts_with('#'));
    let listed: BTreeSet<&str> = entries
        .map(|line| line.split_once(": ").expect("a reason follows the name").0)
        .collect();
    let mut changes = String::new();
    let mut changed = BTreeSet::new();
    for (name, content) in files_in("reports", 320) {
        let diagnosis = diagnose::diagnose(
            &report::parse(content.as_bytes()).unwrap().facts,
            &RULES,
            &Default::default(),
        )
        .unwrap();
        let today = errors(&serde_json::to_value(diagnosis).unwrap());
        let saved = errors(&serde_json::from_str(content).unwrap());
        if today != saved {
            changed.insert(name.as_str());
            changes += &format!("{name}: {saved:?} became {today:?}\n");
        }
    }
    assert!(
        changed == listed,
        "fixtures/corrections.txt must list just these:\n{changes}"
    );
}

#[test]
fn every_released_rule_file_loads() {
    let directory = tempfile::tempdir().unwrap();
    let files = files_in("rules", 15);
    for (name, content) in &files {
        std::fs::write(directory.path().join(name.replace('/', "-")), content).unwrap();
    }
    let rules = Rules::load(&[directory.path().to_str().unwrap().to_owned()]).unwrap();
    assert!(rules.extra_files.len() >= files.len() && rules.stack("acme").is_some());
}

/// Each place of a list, alone and with each thing that it can hold.
fn promises(list: &str) -> BTreeSet<(&str, &str)> {
    let lines = list.lines().map(|line| line.split_once(':').unwrap());
    lines
        .flat_map(|(place, held)| held.split(' ').map(move |word| (place, word)))
        .collect()
}

#[test]
fn every_released_name_still_exists() {
    let today = interface::of_facts() + &interface::of_the_rest();
    let today = promises(&today);
    for (name, list) in files_in("formats", 2) {
        let lost: Vec<_> = promises(list).difference(&today).copied().collect();
        assert!(lost.is_empty(), "{name} has names that are gone: {lost:?}");
    }
}

/// A user's rule may name any of them.
#[test]
fn every_released_rule_id_still_resolves() {
    for (name, content) in files_in("rules", 15)
        .into_iter()
        .filter(|(name, _)| !name.contains("acme"))
    {
        for entry in content.split("\n[[").skip(1) {
            let Some((kind, rest)) = entry.split_once("]]\nid = \"") else {
                continue;
            };
            let id = rest.split('"').next().unwrap();
            let resolves = match kind {
                "stack" => RULES.stack(id).is_some(),
                "gpu" => RULES.gpu(id).is_some(),
                "soc" => RULES.socs.iter().any(|soc| soc.id == *id),
                "distribution" => RULES.distribution(id).is_some(),
                _ => RULES
                    .entries()
                    .iter()
                    .any(|entry| entry.table == kind && entry.id == id),
            };
            assert!(resolves, "{name}: the {kind} {id} is gone");
        }
    }
}

#[test]
fn every_released_compact_report_gives_the_facts_of_its_whole_form() {
    for (name, content) in files_in("compact", 3) {
        let whole = name
            .replace("/compact/", "/reports/")
            .replace(".txt", ".json");
        let whole: Value =
            serde_json::from_str(&FILES.iter().find(|(name, _)| *name == whole).unwrap().1)
                .unwrap();
        let saved = report::compact::read(content).unwrap();
        assert!(!saved.is_edited, "{name}");
        assert_holds(
            &serde_json::to_value(&saved.facts).unwrap(),
            &whole["facts"],
            name,
        );
    }
}
