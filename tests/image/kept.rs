//! What can still be read of an archive that streamed past.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::process::Command;
use std::sync::LazyLock;

use cldoctor::linker::{Binding, Closure, Linker, Process, SymbolCheck};
use cldoctor::target::Target;
use proptest::prelude::*;
use serde_json::json;

use crate::build::*;

const DRIVER: &str = "/usr/lib/libdriver.so";

fn compile(source: &str, flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("source.c"), source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-nostdlib", "source.c", "-o", "library"])
        .args(flags)
        .current_dir(&directory);
    assert!(cc.status().unwrap().success());
    std::fs::read(directory.path().join("library")).unwrap()
}

/// With tables of many pages and an import that nothing defines.
fn library(padding: usize, flags: &[&str]) -> Vec<u8> {
    let functions: String = (0..400)
        .map(|number| format!("int function_{number}(void) {{ return 0; }}\n"))
        .collect();
    let rest = "static int own; int *relative[2000] = {[0 ... 1999] = &own}; extern int lost; int *import = &lost;";
    compile(
        &format!("const char padding[{padding}] = {{1}};\n{functions}{rest}"),
        flags,
    )
}

fn dlopen(target: &Target, path: &str) -> Closure {
    let (linker, stand_ins) = (Linker::of_system(target), BTreeMap::new());
    Process::new(&linker, &stand_ins).dlopen(path, None, Binding::Now, SymbolCheck::All)
}

/// Gives the number of bytes that were kept, having checked each.
fn check_pages(target: &Target, path: &str, original: &[u8]) -> usize {
    let file = target.open(&target.resolve(path).unwrap()).unwrap();
    let check = |(number, expected): (usize, &[u8])| {
        let mut page = [0; 4096];
        match file.fill_at(&mut page, number as u64 * 4096) {
            Ok(length) => assert!(page[..length] == *expected, "page {number} of {path}"),
            Err(error) if error.kind() == ErrorKind::Unsupported => return 0,
            Err(error) => panic!("{error}"),
        }
        expected.len()
    };
    original.chunks(4096).enumerate().map(check).sum()
}

#[test]
fn a_large_library_keeps_its_tables_and_little_else() {
    for flags in [
        ["-Wl,--hash-style=gnu", "-Wl,-z,separate-code"],
        ["-Wl,--hash-style=sysv", "-Wl,-z,noseparate-code"],
    ] {
        let library = library(20 << 20, &flags);
        let [in_place, streamed] = open_both_ways(&tar().file(DRIVER, &library).end());
        assert_eq!(check_pages(&in_place, DRIVER, &library), library.len());
        assert!(check_pages(&streamed, DRIVER, &library) < 64 << 10);
        let closure = dlopen(&streamed, DRIVER);
        assert_eq!(
            closure
                .undefined
                .iter()
                .map(|symbol| &symbol.symbol)
                .collect::<Vec<_>>(),
            ["lost"]
        );
        assert_eq!(
            format!("{closure:?}"),
            format!("{:?}", dlopen(&in_place, DRIVER))
        );
    }
}

#[test]
fn a_library_that_a_later_layer_deletes_is_missing() {
    let helper = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &helper,
        compile("int lost;", &["-Wl,-soname,libhelper.so.1"]),
    )
    .unwrap();
    let driver = library(1, &["-Wl,--no-as-needed", helper.path().to_str().unwrap()]);
    let base = tar()
        .file(DRIVER, driver)
        .file("usr/lib/libhelper.so.1", std::fs::read(&helper).unwrap())
        .end();
    let layers = [
        gzip(&base),
        gzip(&tar().file("usr/lib/.wh.libhelper.so.1", "").end()),
    ];
    assert!(
        dlopen(
            &open(&docker_save(&layers[..1], json!({}))).unwrap(),
            DRIVER
        )
        .loads()
    );
    let closure = dlopen(&open(&docker_save(&layers, json!({}))).unwrap(), DRIVER);
    assert_eq!(
        closure
            .missing()
            .map(|(_, library)| &library.name)
            .collect::<Vec<_>>(),
        ["libhelper.so.1"]
    );
}

#[test]
fn settings_are_kept_whole_and_other_data_is_not_invented() {
    let data: Vec<u8> = (0..100_000u32).map(|number| (number % 251) as u8).collect();
    let whole = [
        "/etc/ld.so.cache",
        "/opt/vendor.icd",
        "/opt/OpEnCl/notes",
        "/usr/include/CL/cl.h",
        "/var/lib/dpkg/status",
        "/var/lib/dpkg/status.d/libc6",
        "/var/lib/dpkg/info/libc6.list",
        "/var/lib/apt/lists/main_Packages.lz4",
        "/lib/apk/db/installed",
        "/boot/config-6.6",
        "/linkerconfig/ld.config.txt",
    ];
    let cases = whole
        .map(|path| (path, data.len()))
        .into_iter()
        .chain([("/lib/libfake.so.1", 4096), ("/var/data", 0)]);
    let target = open(&gzip(
        &cases
            .clone()
            .fold(tar(), |archive, (path, _)| archive.file(path, &data))
            .end(),
    ))
    .unwrap();
    cases.for_each(|(path, kept)| assert_eq!(check_pages(&target, path, &data), kept, "{path}"));
}

static SMALL_LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| library(40_000, &[]));

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn lying_elf_headers_never_yield_wrong_bytes(
        changes in prop::collection::vec((4..512usize, prop_oneof![any::<u8>(), Just(0xff), 0..3u8]), 1..8),
        cut in prop_oneof![Just(0), 0..60_000usize],
    ) {
        let mut library = SMALL_LIBRARY[..SMALL_LIBRARY.len() - cut].to_vec();
        changes.into_iter().for_each(|(at, byte)| library[at] = byte);
        // Of a program only the tables are kept, however small it is.
        let path = "/usr/bin/program";
        let [in_place, streamed] = open_both_ways(&tar().file(path, &library).end());
        prop_assert!(check_pages(&streamed, path, &library) >= 4096);
        let [whole, partial] = [&in_place, &streamed].map(|target| target.object(path).map(|object| object.needed));
        prop_assert!(whole == partial || partial.is_err_and(|defect| defect.is_unchecked()));
    }
}
