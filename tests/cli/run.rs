//! `cldoctor run`: the command behaves as it does alone, and the verdict is about its process that
//! wants OpenCL.

use serde_json::{Value, json};

use crate::Place;
use crate::probe::needing;

pub const RUN: &str = "cldoctor --no-hardware --format json run";

/// `./linked` needs the mock by its soname, and `./opener` opens the name that it is given.
pub fn with_programs() -> Place {
    let place = needing("", "", "");
    let script = r#"
        echo 'int clGetPlatformIDs(int, void *, int *);
            int main(int count) { int found; return clGetPlatformIDs(0, 0, &found) + count - 1; }' |
            cc -w -xc - -o linked -L. -l:libOpenCL.so.1
        echo 'void *dlopen(char *, int); int main(int count, char **words) { return !dlopen(words[1], 2); }' |
            cc -w -xc - -o opener -ldl"#;
    place.shell(script).exits(0);
    place
}

/// `./talker` uses OpenCL, prints its input, and fails.
pub fn with_talker() -> Place {
    let place = with_programs();
    let source = "int clGetPlatformIDs(int, void *, int *);
        int main(int count) { clGetPlatformIDs(0, 0, &count); while ((count = getchar()) > 0) putchar(count); return 1; }";
    place
        .shell(&format!(
            "echo '{source}' | cc -w -xc - -o talker -L. -l:libOpenCL.so.1"
        ))
        .exits(0);
    place
}

fn ids(diagnosis: &Value) -> Vec<&str> {
    diagnosis["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["id"].as_str().unwrap())
        .collect()
}

#[test]
fn input_output_and_arguments_pass_through() {
    let ran = Place::empty()
        .shell(r#"echo in | cldoctor run -- sh -c 'cat; echo "$1" >&2; exit 7' - --strict"#);
    assert!(
        ran.stdout.starts_with("in\n") && ran.stderr == "--strict\n",
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    assert!(ran.exits(0).stdout.contains("exited with status 7"));
}

#[test]
fn the_commands_output_never_reaches_a_script_or_a_machine() {
    let place = Place::empty();
    for words in [
        "fix",
        "report -o -",
        "run --format json",
        "run --format markdown",
    ] {
        let ran = place
            .shell(&format!(r"cldoctor {words} -- printf 'for%s\n' ged"))
            .exits(0);
        assert!(
            !ran.stdout.contains("forged") && ran.stderr.starts_with("forged\n"),
            "{words}: {}",
            ran.stderr
        );
    }
}

#[test]
fn a_command_that_has_no_use_for_opencl_accuses_nothing() {
    let diagnosis = Place::empty()
        .shell(&format!("{RUN} -- sh -c 'echo error: failed; exit 3'"))
        .exits(0)
        .json();
    assert_eq!(ids(&diagnosis), ["program-unrelated"]);
    assert_eq!(
        diagnosis["program"]["exit"],
        json!({"kind": "exited", "status": 3})
    );
    assert_eq!(diagnosis["verdict"], "unverified");
}

#[test]
fn a_command_that_cannot_start_is_an_error_of_use_unless_a_library_is_the_cause() {
    let place = with_programs();
    place
        .shell("cldoctor run -- ./absent")
        .refuses("cannot run ./absent");
    place
        .shell("touch plain; cldoctor run -- ./plain")
        .refuses("Permission denied");
    place
        .shell("cldoctor run --root / -- true")
        .refuses("--root");

    let script = "echo 'int x;' | cc -xc - -shared -o libgone.so
        echo 'int main() {}' | cc -xc - -o needy -Wl,--no-as-needed -L. -lgone; rm libgone.so";
    let ran = place.shell(&format!("{script}; {RUN} -- ./needy")).exits(1);
    assert_eq!(ran.errors(), ["missing-dependency"]);
    assert!(
        ran.json()["findings"][0]["summary"]
            .as_str()
            .unwrap()
            .contains("libgone.so")
    );
}

#[test]
fn the_setting_that_a_wrapper_makes_is_the_one_that_is_probed() {
    let place = with_programs();
    let wrapped = |rest: &str| {
        place
            .shell(&format!(
                "{RUN} -- sh -c 'LD_LIBRARY_PATH=$PWD ./linked {rest}'"
            ))
            .exits(0)
    };
    let diagnosis = wrapped("; true").json();
    assert_eq!(diagnosis["verdict"], "working", "{diagnosis:#}");
    assert!(ids(&wrapped("fails").json()).contains(&"program-unrelated"));
}

#[test]
fn a_report_keeps_the_run_and_none_of_its_arguments_or_output() {
    let place = with_programs();
    let command = "sh -c 'echo hush-hush; LD_LIBRARY_PATH=$PWD ./opener libOpenCL-nowhere.so'";
    let live = place.shell(&format!("{RUN} -- {command}")).exits(1);
    place.shell(&format!(
        "cldoctor --no-hardware report -o saved.json -- {command}"
    ));
    assert!(
        !std::fs::read_to_string(place.path("saved.json"))
            .unwrap()
            .contains("hush-hush")
    );
    let saved = place.shell("cldoctor --format json --from saved.json");
    assert_eq!(
        (saved.errors(), &saved.json()["program"]),
        (live.errors(), &live.json()["program"])
    );
    assert_eq!(live.errors(), ["link-name-missing"]);
}

#[test]
fn a_server_is_ended_and_still_diagnosed() {
    let place = Place::empty();
    // The server inherits that the signal is ignored, so it does not matter how far it has got.
    for (signals, signal) in [
        ("--default-signal", "SIGTERM"),
        ("--ignore-signal=TERM", "SIGKILL"),
    ] {
        let diagnosis = place
            .shell(&format!(
                "env {signals} {RUN} --strict --stop-after 1 -- sleep 600"
            ))
            .exits(0)
            .json();
        assert_eq!(diagnosis["program"]["exit"]["signal"], signal);
        assert_eq!(diagnosis["program"]["stopped"], true);
    }
}

#[test]
fn strict_fails_when_the_program_fails() {
    // The mock hides this machine's own drivers, if it has any.
    const STRICT: &str = "--strict --ignore loader-shadowed";
    let place = with_programs();
    for command in [
        "sh -c 'LD_LIBRARY_PATH=$PWD ./linked; kill -SEGV $$'",
        "false",
    ] {
        place.shell(&format!("{RUN} -- {command}")).exits(0);
        let junit = place
            .shell(&format!(
                "cldoctor --no-hardware --format junit run {STRICT} -- {command}"
            ))
            .exits(1);
        assert!(junit.stdout.contains("failures=\"1\""), "{}", junit.stdout);
    }
    place
        .shell(&format!(
            "{RUN} {STRICT} -- env LD_LIBRARY_PATH=$PWD ./linked"
        ))
        .exits(0);
}

#[test]
fn a_message_in_the_middle_of_long_output_is_found() {
    let place = with_programs();
    let source = r#"#include <stdio.h>
        int clGetPlatformIDs(int, void *, int *);
        int main(int count, char **words) {
            static char buffer[4 << 20];
            setvbuf(stdout, buffer, words[1][0] == 'l' ? _IOLBF : _IOFBF, sizeof buffer);
            clGetPlatformIDs(0, 0, &count);
            for (int line = 0; line < 20000; line++) {
                printf("OpenCL frame %d has no error that matters to anyone who reads this\n", line);
                if (line == 9000) puts("clBuildProgram failed: CL_BUILD_PROGRAM_FAILURE (-11)");
            }
            return 1;
        }"#;
    std::fs::write(place.path("long.c"), source).unwrap();
    place
        .shell("cc long.c -o long -L. -l:libOpenCL.so.1")
        .exits(0);
    for buffering in ["lines", "whole"] {
        let ran = place
            .shell(&format!(
                "LD_LIBRARY_PATH=$PWD {RUN} -- ./long {buffering} 2>/dev/null"
            ))
            .exits(1);
        assert_eq!(ran.errors(), ["opencl-error"], "{buffering}");
    }
}

#[test]
fn a_report_that_cannot_be_written_is_refused_before_the_command_runs() {
    let place = Place::empty();
    place
        .shell("touch cldoctor-report.json; cldoctor report -- touch ran")
        .refuses("exists");
    place
        .shell("cldoctor report -o absent/saved.json -- touch ran")
        .refuses("cannot write");
    assert!(!place.path("ran").exists());
}

#[test]
fn a_known_message_of_the_program_is_its_own_error_with_the_rules_fix() {
    let place = with_talker();
    let rule = "format = 1\n[[problem]]\nid = 'firmware'\nmessages = ['acmegpu: firmware {version} is too old']\n\
        name = 'the firmware is {version}'\nfix = 'Update it.'\ncommands = ['apt-get install acme-firmware']\nsource = 'a ticket'\n";
    std::fs::write(place.path("acme.toml"), rule).unwrap();
    for (line, id, fix) in [
        (
            "CommandLine Error: Option 'x' registered more than once",
            "driver-crash",
            "LLVM",
        ),
        (
            "acmegpu: firmware 2.7 is too old",
            "known-problem",
            "apt-get install acme-firmware",
        ),
    ] {
        std::fs::write(place.path("said"), line).unwrap();
        let ran = place
            .shell(&format!(
                "LD_LIBRARY_PATH=$PWD {RUN} --rules acme.toml -- ./talker <said"
            ))
            .exits(1);
        let diagnosis = ran.json();
        assert_eq!(ran.errors(), [id]);
        assert!(
            diagnosis["findings"][0]["fixes"].to_string().contains(fix),
            "{diagnosis}"
        );
        let failed = diagnosis["stages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|stage| stage["status"] == "failed");
        assert_eq!(
            Vec::from_iter(failed.map(|stage| &stage["name"])),
            ["program"]
        );
    }
}

#[test]
fn a_report_keeps_the_last_lines_of_a_program_that_failed_for_a_later_rule() {
    let place = with_talker();
    let rule = "format = 1\n[[problem]]\nid = 'late'\nmessages = ['target is not supported']\nname = 'it refuses'\n\
        fix = 'Allow it.'\nsource = 'a ticket'\n";
    std::fs::write(place.path("late.toml"), rule).unwrap();
    let report = "cldoctor report --no-hardware -o old -- ./talker";
    place
        .shell(&format!(
            "(seq 100; echo 'this target is not supported') | LD_LIBRARY_PATH=$PWD {report}"
        ))
        .exits(0);
    place.shell("cldoctor --from old").exits(0);
    assert_eq!(
        place
            .shell("cldoctor --from old --rules late.toml --format json")
            .errors(),
        ["known-problem"]
    );
}
