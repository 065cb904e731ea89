//! Takes away, one at a time, each file that a healthy PoCL run opens. A program of its own judges
//! whether a kernel still runs.
//!
//! `CLDOCTOR_REMOVALS=all` takes every file instead of a sample, and `CLDOCTOR_SEED` chooses
//! another sample.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::docker::{self, Container, POCL};

const SAMPLE: usize = 10;
/// A cache of its own for each run, so that every kernel is really built.
const JUDGE: &str = "POCL_CACHE_DIR=$(mktemp -d) timeout 100";
/// Takes the place of the built-in rule, and knows no driver.
const NO_RULE: &str =
    "format = 1\n[[stack]]\nid = \"pocl\"\nname = \"Nothing\"\nsource = \"a test\"\n";

/// From each regular file's real path to the names by which it was opened.
fn opened_files(container: &Container) -> BTreeMap<String, BTreeSet<String>> {
    let script = format!(
        r#"{JUDGE} strace -ff -qq -z -e trace=open,openat,execve -o /tmp/trace /mnt/judge
        needed=$(ldd /usr/local/bin/cldoctor | grep -o '/[^ ]*' | xargs realpath)
        cat /tmp/trace.* | cut -s -d'"' -f2 | grep -Ev '^/(proc|sys|dev|tmp|mnt)/' | sort -u | while read -r file; do
            if [ -f "$file" ] && ! echo "$needed" | grep -qxF "$(realpath "$file")"; then echo "$(realpath "$file") $file"; fi
        done"#
    );
    let mut files = BTreeMap::<String, BTreeSet<String>>::new();
    for line in container.exec(&script).succeeded().lines() {
        let names = line
            .split(' ')
            .map(|path| path.rsplit('/').next().unwrap().to_owned());
        files
            .entry(line.split(' ').next().unwrap().to_owned())
            .or_default()
            .extend(names);
    }
    files
}

fn first_error(diagnosis: &Value) -> Option<&Value> {
    diagnosis["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["severity"] == "error")
}

#[test]
fn each_file_that_a_kernel_needs_is_named_with_and_without_pocls_rule() {
    let directory = docker::with_judge();
    std::fs::write(directory.path().join("no-rule.toml"), NO_RULE).unwrap();
    let container = Container::start(POCL, &format!("-v {}:/mnt:ro", directory.path().display()));
    let mut files = Vec::from_iter(opened_files(&container));
    assert!(files.len() > 40, "{files:?}");
    if std::env::var("CLDOCTOR_REMOVALS").as_deref() != Ok("all") {
        let seed = std::env::var("CLDOCTOR_SEED").unwrap_or_default();
        files.sort_by_cached_key(|(file, _)| {
            let mut hasher = DefaultHasher::new();
            (&seed, file).hash(&mut hasher);
            hasher.finish()
        });
        files.truncate(SAMPLE);
    }
    let (mut fatal, mut unnamed, mut false_errors) = (0, [Vec::new(), Vec::new()], Vec::new());
    for (file, names) in &files {
        container.exec(&format!("mv {file} /taken")).succeeded();
        let stops_a_kernel = container.exec(&format!("{JUDGE} /mnt/judge")).status != Some(0);
        fatal += usize::from(stops_a_kernel);
        for (flags, unnamed) in ["", "--rules /mnt"].iter().zip(&mut unnamed) {
            let diagnosis = container
                .exec(&format!("cldoctor --timeout 60 --format json {flags}"))
                .json();
            assert_eq!(
                diagnosis.to_string().contains("PoCL"),
                flags.is_empty(),
                "{diagnosis:#}"
            );
            let error = first_error(&diagnosis);
            // A name in the driver's output, or in the list of refusals, is no diagnosis.
            let statements = error.into_iter().flat_map(|error| {
                let evidence = error["evidence"].as_array().unwrap().iter();
                let of_records = evidence
                    .filter(|it| it["source"] == "packages")
                    .map(|it| &it["text"]);
                of_records.chain([&error["summary"]])
            });
            let said: String = statements.map(Value::to_string).collect();
            if stops_a_kernel && !names.iter().any(|name| said.contains(name)) {
                unnamed.push(format!("{file}: {said}"));
            } else if !stops_a_kernel && error.is_some() {
                false_errors.push(format!("{file} {flags}: {said}"));
            }
        }
        container.exec(&format!("mv /taken {file}")).succeeded();
    }
    let [with_rule, without_rule] = unnamed.each_ref().map(|unnamed| fatal - unnamed.len());
    let scores = format!(
        "{fatal} of {} removals stop a kernel. Named: {with_rule}, and {without_rule} with no rule",
        files.len()
    );
    println!("{scores}. {unnamed:#?}");
    assert_eq!(false_errors, [""; 0]);
    assert!(
        fatal > 0 && with_rule == fatal && without_rule * 10 >= fatal * 9,
        "{scores}. {unnamed:#?}"
    );
}
