//! What each fuzz target does with its input. Each function panics if cldoctor misbehaves.
//!
//! `tests/fuzz_regressions.rs` includes this file, so it uses no crate that cldoctor lacks.

use std::io::{self, Write};

use cldoctor::elf::Reader;
use cldoctor::facts::icd::Reading;
use cldoctor::finding::Diagnosis;
use cldoctor::gather::{self, Options};
use cldoctor::linker::cache::Cache;
use cldoctor::output::script::{self, Audience};
use cldoctor::output::{self, Format, Style};
use cldoctor::report::privacy::Mask;
use cldoctor::rules::Rules;
use cldoctor::target::disk::Medium;
use cldoctor::target::{self, Target, TargetKind};
use cldoctor::tree::{Contents, Kind, Meta, Tree};
use cldoctor::{diagnose, path, report, text};

thread_local! {
    static RULES: Rules = Rules::built_in().expect("the built-in rules load");
}

const ONLY_FILE: &str = "/library.so";

struct OneFile(Vec<u8>);

impl Tree for OneFile {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let (kind, size, id) = match real {
            "/" => (Kind::Directory, 0, (0, 1)),
            ONLY_FILE => (Kind::File, self.0.len() as u64, (0, 2)),
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        Ok(Meta {
            kind,
            mode: 0o755,
            uid: 0,
            gid: 0,
            size,
            id,
            device: Default::default(),
        })
    }

    fn read_link(&self, _: &str) -> io::Result<String> {
        Err(io::ErrorKind::InvalidInput.into())
    }

    fn list(&self, _: &str) -> io::Result<Vec<(String, Kind)>> {
        Ok(vec![(path::name(ONLY_FILE).to_owned(), Kind::File)])
    }

    fn open(&self, _: &str) -> io::Result<Box<dyn Contents>> {
        Ok(Box::new(self.0.clone()))
    }
}

pub fn elf(bytes: &[u8]) {
    let Ok(object) = Reader::new(Box::new(bytes.to_vec()), bytes.len() as u64).object() else {
        return;
    };
    let _ = (object.layout.is_program(), object.layout.abi.to_string());
    let target = Target::new(TargetKind::Root, "root", Box::new(OneFile(bytes.to_vec())));
    let Ok(mut symbols) = target.symbols(ONLY_FILE, &object) else {
        return;
    };
    let _ = symbols.imports();
    let mut exported = 0;
    let _ = symbols.exports(&|_| true, &mut |_| exported += 1);
    assert!(exported <= symbols.count());
}

pub fn cache(bytes: &[u8]) {
    for cache in [false, true]
        .into_iter()
        .filter_map(|big_endian| Cache::parse(bytes.to_vec(), big_endian))
    {
        let paths: Vec<String> = cache.paths().collect();
        for name in paths
            .iter()
            .take(4)
            .map(|found| path::name(found))
            .chain(["libc.so.6", ""])
        {
            assert!(
                cache
                    .lookup(name)
                    .iter()
                    .all(|entry| paths.contains(&entry.path))
            );
        }
    }
}

pub fn mounts(bytes: &[u8]) {
    let mounts = target::mounts::parse(&text::from_bytes(bytes));
    for mount in mounts
        .iter()
        .filter(|mount| mount.point.starts_with('/'))
        .take(16)
    {
        let _ = mount.is_remote();
        assert!(target::mounts::containing(&mounts, &mount.point).is_some());
    }
}

pub fn icd(bytes: &[u8]) {
    let content = text::from_bytes(bytes);
    assert_eq!(text::to_bytes(&content), bytes);
    for first_line_only in [false, true] {
        let reading = Reading::of(&content, first_line_only);
        // If the loader opens something else than the author meant, there is a flaw to name.
        assert!(!reading.flaws.is_empty() || reading.reaches(&reading.names[0]));
        assert!(
            reading
                .names
                .iter()
                .all(|name| !name.is_empty() && !name.contains(['\n', '\0']))
        );
    }
}

pub fn report(bytes: &[u8]) {
    let Ok(saved) = report::parse(bytes) else {
        return;
    };
    RULES.with(|rules| {
        let diagnosis = diagnose::diagnose(&saved.facts, rules, &Default::default())
            .expect("no requirement was given");
        render(&diagnosis);
        let side = (&saved.facts, &diagnosis);
        assert!(report::diff::compare(side, side, rules).is_empty());
        let _ = RULES.with(|rules| Mask::new(rules).facts(&saved.facts));
    });
}

pub fn log(mut bytes: &[u8]) {
    if let Ok(diagnosis) = RULES.with(|rules| {
        cldoctor::ticket::read(&mut bytes, rules)?.diagnose(rules, &Default::default())
    }) {
        render(&diagnosis);
        render(&RULES.with(|rules| Mask::new(rules).diagnosis(diagnosis)));
    }
}

pub fn layer(bytes: &[u8]) {
    let Ok(tree) = target::image::read_flat(
        &mut &with_right_checksums(bytes)[..],
        &RULES.with(gather::wanted_files),
    ) else {
        return;
    };
    examine(&Target::new(TargetKind::Image, "image", tree));
}

pub fn disk(bytes: &[u8]) {
    let mut file = tempfile::tempfile().expect("there is a temporary directory");
    file.write_all(bytes).expect("it has room");
    if let Ok(target) = target::disk::open(Medium::new(file, 0, bytes.len() as u64), None) {
        examine(&target);
    }
}

pub fn device_tree(bytes: &[u8]) {
    let _ = RULES.with(|rules| {
        gather::board::read_device_tree("board.dtb", bytes, rules).map(|it| it.chips(rules).len())
    });
}

pub fn compose(bytes: &[u8]) {
    let _ = target::compose::services(&text::decode(bytes), "/project", false);
}

fn examine(target: &Target) {
    for file in target
        .search(&["/".to_owned()], &|_| true)
        .matches
        .iter()
        .take(32)
    {
        let _ = (target.read(file, 64 << 10), target.object(file));
    }
    let options = Options {
        no_hardware: true,
        for_report: true,
        ..Options::default()
    };
    RULES.with(|rules| match gather::gather(target, rules, &options) {
        Ok(facts) => render(
            &diagnose::diagnose(&facts, rules, &Default::default())
                .expect("no requirement was given"),
        ),
        Err(_) => assert_eq!(
            target.kind,
            TargetKind::Disk,
            "any root can be examined, unless its disk is damaged"
        ),
    });
}

/// Without this, nearly every change to a tar header would end at its checksum.
fn with_right_checksums(archive: &[u8]) -> Vec<u8> {
    let mut archive = archive.to_vec();
    for header in archive
        .chunks_exact_mut(512)
        .filter(|block| block[257..].starts_with(b"ustar"))
    {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    archive
}

/// In no format may the input reach the terminal raw.
fn render(diagnosis: &Diagnosis) {
    let narrow = Style {
        width: Some(40),
        colour: false,
        ascii: true,
        verbose: true,
    };
    let forms = [
        (Format::Text, Style::default()),
        (Format::Text, narrow),
        (Format::Json, Style::default()),
        (Format::Markdown, Style::default()),
    ];
    let rendered = forms
        .map(|(format, style)| output::diagnosis(diagnosis, format, &style).expect("it renders"));
    for shown in
        rendered
            .into_iter()
            .chain([script::render(diagnosis, &Audience::ThisSystem, None)])
    {
        let raw = shown.lines().find(|line| line.contains(text::is_hazard));
        assert_eq!(raw, None);
    }
}
