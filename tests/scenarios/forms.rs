//! The same files give the same findings as a directory, a tar and a gzip tar, or a note of what
//! was not checked.

use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use cldoctor::facts::Facts;
use cldoctor::gather::{self, Options};
use cldoctor::target::Target;
use cldoctor::tree::Kind;
use cldoctor::{diagnose, path, text};
use tar::EntryType;

use crate::RULES;
use crate::memory::Item;
use crate::scenario::{self, Scenario};

/// An archive holds no hardware and no process, and only root could make the nodes.
fn stored(scenario: &Scenario) -> impl Iterator<Item = (&String, &Item)> {
    let is_stored = |file: &str| {
        file != "/"
            && !["/dev", "/proc", "/sys"]
                .iter()
                .any(|tree| path::is_within(file, tree))
    };
    scenario
        .files
        .0
        .iter()
        .filter(move |(file, item)| is_stored(file) && item.kind != Kind::CharDevice)
}

/// The test's own user must be able to read and to remove everything.
fn mode(item: &Item) -> u32 {
    item.mode
        | if item.kind == Kind::Directory {
            0o700
        } else {
            0o600
        }
}

fn write_directory(scenario: &Scenario, root: &Path) {
    std::fs::create_dir(root).unwrap();
    for (file, item) in stored(scenario) {
        let file = root.join(text::to_os(&file[1..]));
        match item.kind {
            Kind::Directory => std::fs::create_dir(&file).unwrap(),
            Kind::Link => symlink(text::to_os(&text::from_bytes(&item.content)), &file).unwrap(),
            Kind::Fifo => nix::unistd::mkfifo(&file, nix::sys::stat::Mode::S_IRWXU).unwrap(),
            _ => std::fs::write(&file, &item.content).unwrap(),
        }
        if item.kind != Kind::Link {
            std::fs::set_permissions(&file, PermissionsExt::from_mode(mode(item))).unwrap();
        }
    }
}

/// With the owner that the directory's files have.
fn tar(scenario: &Scenario) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (file, item) in stored(scenario) {
        let (kind, content) = match item.kind {
            Kind::Directory => (EntryType::Directory, &[][..]),
            Kind::Link => (EntryType::Symlink, &[][..]),
            Kind::Fifo => (EntryType::Fifo, &[][..]),
            _ => (EntryType::Regular, &item.content[..]),
        };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode(item));
        header.set_uid(nix::unistd::geteuid().as_raw().into());
        header.set_gid(nix::unistd::getegid().as_raw().into());
        header.set_size(content.len() as u64);
        if item.kind == Kind::Link {
            header.set_link_name_literal(&item.content).unwrap();
        }
        archive
            .append_data(&mut header, text::to_os(&file[1..]), content)
            .unwrap();
    }
    archive.into_inner().unwrap()
}

/// As a directory, a tar and a gzip tar.
fn three_ways(scenario: &Scenario) -> [Facts; 3] {
    let scratch = tempfile::tempdir().unwrap();
    let [directory, plain, packed] =
        ["root", "root.tar", "root.tar.gz"].map(|name| scratch.path().join(name));
    write_directory(scenario, &directory);
    let archive = tar(scenario);
    std::fs::write(&plain, &archive).unwrap();
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(&archive).unwrap();
    std::fs::write(&packed, encoder.finish().unwrap()).unwrap();

    let wanted = gather::wanted_files(&RULES);
    let image =
        |file: &Path| Target::image(file.to_str().unwrap(), &wanted.clone().into()).unwrap();
    [
        Target::root(directory.to_str().unwrap()).unwrap(),
        image(&plain),
        image(&packed),
    ]
    .map(|mut target| {
        target.set_environment(scenario.environment.iter().map(String::as_str));
        gather::gather(
            &target,
            &RULES,
            &Options {
                no_hardware: true,
                ..scenario.options(false)
            },
        )
        .unwrap()
    })
}

/// All but the note on the probe, which says how to enter each kind of target.
fn findings(facts: &Facts) -> Vec<String> {
    let diagnosis = diagnose::diagnose(facts, &RULES, &Default::default()).unwrap();
    let findings = diagnosis
        .findings
        .iter()
        .filter(|finding| finding.subject.text() != "probe");
    findings
        .map(|finding| {
            format!(
                "{}[{}]: {}",
                finding.severity.name(),
                finding.kind.id,
                finding.summary
            )
        })
        .collect()
}

#[test]
fn every_scenario_gives_the_same_findings_in_each_form() {
    for scenario in crate::all() {
        let [directory, plain, packed] = three_ways(scenario).each_ref().map(findings);
        assert_eq!(plain, directory, "{} as a tar", scenario.name);
        assert_eq!(packed, directory, "{} as a gzip tar", scenario.name);
    }
}

/// Only its `.icd` file shows whose driver this is, so a stream cannot know that its strings will
/// be wanted.
#[test]
fn what_a_stream_did_not_keep_is_reported_and_not_taken_for_absent() {
    let renamed = r#"
== renamed
arch aarch64
use debian pocl
remove /usr/bin/ld $LIBS/libpocl.so.2 $LIBS/libpocl.so.2.10.0 $LIBS/pocl
file /etc/OpenCL/vendors/pocl.icd "libcpu.so\n"
lib $LIBS/libcpu.so needs=libc.so.6 exports=clGetExtensionFunctionAddress text="Final linking of kernel" size=9500000
"#;
    let [directory, plain, packed] = three_ways(&scenario::read(renamed)[0])
        .each_ref()
        .map(findings);
    assert!(
        directory.len() == 1 && directory[0].starts_with("error[runtime-part-missing]"),
        "{directory:?}"
    );
    assert_eq!(plain, directory);
    let is_note = |line: &String| {
        line.starts_with("note[not-checked]") && line.contains("libcpu.so could not be examined")
    };
    assert!(packed.len() == 1 && is_note(&packed[0]), "{packed:?}");
}
