//! Help, `explain` and the README's picture.

use clap::CommandFactory;
use cldoctor::cli::commands::Command;

use crate::{CLDOCTOR, Place};

#[test]
fn each_command_has_short_help_with_examples_that_parse() {
    let (place, top) = (Place::empty(), cldoctor::cli::Cli::command());
    for command in top
        .get_subcommands()
        .map(clap::Command::get_name)
        .chain([""])
    {
        let help = place
            .shell(&format!("cldoctor {command} -h"))
            .exits(0)
            .stdout;
        assert!(
            help.lines().count() <= 48 && help.lines().all(|line| line.len() <= 80),
            "{help}"
        );
        let examples = Vec::from_iter(help.lines().filter(|line| line.starts_with("  cldoctor ")));
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            let words = example.split(['#', '>']).next().unwrap().split_whitespace();
            assert!(
                cldoctor::cli::Cli::from_arguments(words.map(Into::into).collect()).is_ok(),
                "{example}"
            );
        }
    }
    let whole = place
        .shell("cldoctor --help; cldoctor help run")
        .exits(0)
        .stdout;
    let mut flags = top
        .get_arguments()
        .filter(|flag| !flag.is_hide_set())
        .filter_map(clap::Arg::get_long);
    assert!(
        flags.all(|flag| whole.contains(&format!("--{flag}"))),
        "{whole}"
    );
}

#[test]
fn a_flag_that_would_do_nothing_is_refused_and_not_listed() {
    let place = Place::empty();
    for (line, words) in [
        (
            "explain -1001 --container x",
            "unexpected argument '--container'",
        ),
        (
            "--container x explain -1001",
            "unexpected argument '--container'",
        ),
        (
            "deps --require gpu libc.so.6",
            "unexpected argument '--require'",
        ),
        ("run --container x -- true", "start cldoctor in there"),
        ("-q rules", "unexpected argument '-q'"),
        ("--stop-after 1", "unexpected argument '--stop-after'"),
        ("fix --stop-after 1", "<COMMAND>"),
        ("fix --root / -- true", "cannot be used with"),
        ("report --app a -- true", "cannot be used with"),
        ("--root / --pid 1", "cannot be used with"),
        ("--compose a --from b", "cannot be used with"),
        ("--from a --user b", "cannot be used with"),
        ("--root / --enter", "--container"),
        ("--pid 1 --enter --user a", "cannot be used with"),
        ("--root / --partition 2", "--image"),
        ("--compose a --partition 2", "--image"),
        ("--root / --platform linux/arm64", "--image"),
        ("--root / --service a", "--compose"),
        ("--pid 1 --board imx8mp", "--root"),
        (
            "--root / --board imx8mp --no-hardware",
            "cannot be used with",
        ),
        ("--ignore no-such-id", "no finding has this id"),
    ] {
        let ran = place.shell(&format!("cldoctor {line}")).exits(2);
        assert!(
            ran.stderr.contains(words) && ran.stdout.is_empty(),
            "{}",
            ran.stderr
        );
    }
    assert_eq!(
        place.shell("cldoctor explain -1001 --format json").stderr,
        ""
    );
    assert!(
        !place
            .shell("cldoctor explain --help")
            .exits(0)
            .stdout
            .contains("--container")
    );
}

#[test]
fn flags_mean_the_same_on_either_side_of_the_command() {
    let flags: [&[&str]; 5] = [
        &["-q"],
        &["--require", "gpu"],
        &["--require=cpu"],
        &["--ignore", "no-driver"],
        &["--rules", "run"],
    ];
    for first in 0..flags.len() {
        for before in 0..=flags.len() {
            let mut groups = flags.to_vec();
            groups.rotate_left(first);
            groups.insert(before, &["run"]);
            let words = [&["cldoctor"], &groups.concat()[..], &["--", "fix", "-q"]].concat();
            let cli =
                cldoctor::cli::Cli::from_arguments(words.iter().map(Into::into).collect()).unwrap();
            let Some(Command::Run(args)) = cli.command else {
                panic!("{words:?}")
            };
            assert!(args.screen.quiet, "{words:?}");
            assert_eq!(args.probe.require.devices.len(), 2, "{words:?}");
            assert_eq!(
                [args.screen.gate.ignore.ids, args.rules.files],
                [["no-driver"], ["run"]],
                "{words:?}"
            );
            assert_eq!(args.command, ["fix", "-q"], "{words:?}");
        }
    }
}

#[test]
fn a_file_that_is_given_as_a_root_leads_to_the_flag_for_images() {
    let ran = Place::empty()
        .shell("touch disk.wic; cldoctor --root disk.wic")
        .exits(2);
    assert!(
        ran.stderr.contains("use --image for a disk image"),
        "{}",
        ran.stderr
    );
}

#[test]
fn explain_takes_what_people_paste() {
    let place = Place::empty();
    for (words, expected) in [
        ("device-cgroup", "Usual fix: Add the node"),
        (
            "'error[no-driver]: no OpenCL driver is installed'",
            "Example: no OpenCL driver",
        ),
        ("'clGetPlatformIDs (-1001)'", "CL_PLATFORM_NOT_FOUND_KHR"),
        ("clBuildProgram failed with -11", "CL_BUILD_PROGRAM_FAILURE"),
        ("-19", "ENODEV"),
        (
            "'/usr/bin/ld: cannot find -lOpenCL'",
            "link-library-missing",
        ),
        ("'Number of platforms 0'", "no-platforms"),
        ("icd", "Installable Client Driver"),
        ("Failed to open device", "From Vivante: "),
        ("intel-linux-6-8", "Usual fix: Update Intel"),
        ("haveOpenCL", "OPENCV_OPENCL_DEVICE"),
        ("galcore", "Device nodes: /dev/galcore"),
        ("cl_khr_fp16", "float in place of half"),
        ("libGAL.so", "Vivante, an OpenCL driver"),
        ("RUSTICL_ENABLE", "must enable the device"),
        ("/dev/mali0", "Drivers that use it: "),
        ("imx8mm", "It has no OpenCL on a GPU"),
        ("Verdin iMX8M Plus", "It supports OpenCL"),
        ("Mali-G610", "It supports OpenCL"),
    ] {
        let answer = place
            .shell(&format!("cldoctor explain {words}"))
            .exits(0)
            .stdout;
        assert!(answer.contains(expected), "{words}: {answer}");
    }
    place
        .shell("cldoctor explain good morning")
        .refuses("that cldoctor knows");
}

#[test]
fn a_terminal_without_colour_gets_no_escape_code() {
    let place = Place::new();
    for (term, has_colour) in [
        ("", false),
        ("dumb", false),
        ("vt102", false),
        ("vt220", false),
        ("xterm-mono", false),
        ("xterm-256color", true),
        ("linux", true),
    ] {
        for arguments in ["--root root", "-h", "--nonsense"] {
            let terminal = nix::pty::openpty(None, None).unwrap();
            let mut command = place.command(&format!("TERM={term} exec cldoctor {arguments} 2>&1"));
            let mut child = command.stdout(terminal.slave).spawn().unwrap();
            drop(command);
            let mut screen = Vec::new();
            // The end of a terminal is an error.
            std::io::Read::read_to_end(&mut std::fs::File::from(terminal.master), &mut screen)
                .unwrap_err();
            child.wait().unwrap();
            assert_eq!(
                (screen.is_empty(), screen.contains(&0x1b)),
                (false, has_colour),
                "{term} {arguments}"
            );
        }
    }
}

#[test]
fn the_picture_of_the_readme_is_current() {
    let docs = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
    let (picture, file) = (
        Place::empty()
            .shell(&format!("'{docs}/picture' '{CLDOCTOR}'"))
            .exits(0)
            .stdout,
        format!("{docs}/screen.svg"),
    );
    assert!(
        picture.contains("libGLESv2.so.2") && !picture.contains('\x1b'),
        "{picture}"
    );
    if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
        std::fs::write(&file, &picture).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == picture,
        "docs/screen.svg is stale; run INSTA_UPDATE=always cargo test"
    );
}
