//! Damaged and hostile systems: no panic, no hang, and their text stays text.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::Place;

#[test]
fn pipes_loops_and_huge_files_are_survived() {
    for (damage, status) in [
        ("mkfifo etc/OpenCL/vendors/pipe.icd", 1),
        ("rm usr/lib/libcore.so.1; mkfifo usr/lib/libcore.so.1", 1),
        (
            "mkfifo etc/ld.so.cache etc/ld.so.conf etc/os-release etc/passwd",
            0,
        ),
        (
            "ln -s loop.icd etc/OpenCL/vendors/loop.icd; ln -s /dev/zero etc/ld.so.preload",
            0,
        ),
        (
            "rm usr/lib/libcore.so.1; ln -s . usr/lib/loop; echo 'include /etc/ld.so.conf' >etc/ld.so.conf",
            1,
        ),
        ("cp usr/lib/libacme.so usr/lib/libcore.so.1", 0),
        (
            "truncate -s 8G etc/ld.so.cache etc/os-release etc/OpenCL/vendors/acme.icd usr/lib/libacme.so",
            0,
        ),
        (
            "rm usr/lib/libcore.so.1; mkdir -p var/lib/dpkg; truncate -s 8G usr/lib/libcore.so.1 var/lib/dpkg/status",
            1,
        ),
        ("rm -r etc usr/lib", 1),
    ] {
        // With 1 GiB of address space, reading any of the huge files whole would abort.
        let ran = Place::new().shell(&format!(
            "(cd root; {damage}); ulimit -v 1000000; cldoctor --root root"
        ));
        assert!(
            ran.status == Some(status) && ran.stderr.is_empty(),
            "{damage}\n{}\n{}",
            ran.stdout,
            ran.stderr
        );
    }
}

#[test]
fn a_named_pipe_is_read_if_it_has_a_writer_and_refused_if_it_has_none() {
    let place = Place::new();
    // Both ends are open before either program starts, so it does not matter which is first.
    let open = "mkfifo pipe; exec 3<>pipe 4>pipe 5<pipe 3<&-";
    place
        .shell(&format!(
            "{open}; tar -C root -c . >&4 & exec 4>&-; cldoctor --image pipe"
        ))
        .exits(0);
    for command in ["--image", "--from"] {
        place
            .shell(&format!("cldoctor {command} pipe"))
            .refuses("empty");
    }
}

#[test]
fn input_that_never_ends_is_refused() {
    let place = Place::empty();
    place.shell("cldoctor log /dev/zero").refuses("not text");
    place
        .shell("cldoctor --from /dev/urandom")
        .refuses("not text");
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is_one() {
    let place = Place::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = place
        .command("cldoctor explain")
        .stdout(writer)
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
    place
        .shell("cldoctor explain >/dev/full")
        .refuses("No space left");
}

const HOSTILE_NAMES: [&[u8]; 4] = [
    b"a$(touch ran)`touch ran`;touch ran",
    b"b';touch ran;'\"\\",
    b"c\xff\x1b[2J\xc2\x9b\ntouch ran\n",
    b"d<img src=x>[a](b) ``` @all",
];

#[test]
fn hostile_names_run_nothing_and_never_reach_the_terminal_raw() {
    let place = Place::new();
    // The script is pointed at the scratch directory, so that it really runs, as any user.
    let vendors = place.path("OpenCL");
    let inside = place.path("root").join(vendors.strip_prefix("/").unwrap());
    for directory in [&vendors, &inside] {
        std::fs::create_dir_all(directory).unwrap();
        for name in HOSTILE_NAMES {
            std::fs::write(
                directory.join(OsStr::from_bytes(&[name, b".icd"].concat())),
                [b"/", name, b".so\r\n"].concat(),
            )
            .unwrap();
        }
    }
    let cldoctor = format!(
        "LANG=C.UTF-8 cldoctor --root root --env 'OCL_ICD_VENDORS={}'",
        vendors.display()
    );
    for arguments in [
        "-v",
        "--format json",
        "--format markdown",
        "fix",
        "report -o -",
    ] {
        let output = place.shell(&format!("{cldoctor} {arguments}")).stdout;
        assert!(
            output.contains("touch ran") && !output.contains(|c: char| c.is_control() && c != '\n'),
            "{output}"
        );
    }
    let markdown = place.shell(&format!("{cldoctor} --format markdown")).stdout;
    let headlines: Vec<&str> = markdown
        .lines()
        .filter(|line| line.starts_with("**") && line.contains("<img"))
        .collect();
    let is_in_code = |line: &&str| {
        line.split(' ')
            .filter(|word| word.contains("<img"))
            .all(|word| word.starts_with('`'))
    };
    assert!(
        !headlines.is_empty() && headlines.iter().all(is_in_code),
        "{markdown}"
    );

    let script = place.shell(&format!("{cldoctor} fix | tee fix.sh")).stdout;
    assert!(!script.contains("sudo") && script.ends_with("\ncldoctor_fix </dev/null\n"));
    let listing = "ls -A OpenCL | grep -c saved-by-cldoctor || true";
    assert!(
        place
            .shell("sh <fix.sh")
            .exits(1)
            .stderr
            .contains("nothing was changed")
    );
    assert_eq!(
        place
            .shell(&format!(
                "head -n -1 fix.sh | CLDOCTOR_ON_TARGET=1 sh; {listing}"
            ))
            .stdout,
        "0\n"
    );
    for _ in 0..2 {
        // The names with a control character or `<` are left to a person; the other two are
        // rewritten, once.
        assert_eq!(
            place
                .shell(&format!(
                    "CLDOCTOR_RECORD=$PWD/record CLDOCTOR_ON_TARGET=1 sh <fix.sh || true; {listing}"
                ))
                .stdout,
            "2\n"
        );
    }
    assert_eq!(place.shell("find . -name ran").stdout, "");
}
