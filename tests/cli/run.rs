//! `cldoctor run`: the command behaves as it does alone, and the verdict is about its process that wants OpenCL.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::probe::needing;
use crate::{Place, Ran};

const RUN: &str = "cldoctor --no-hardware --format json run";

/// `./linked` needs the mock by its soname, and `./opener` opens the name that it is given.
fn with_programs() -> Place {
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

fn ids(diagnosis: &Value) -> Vec<&str> {
    diagnosis["findings"].as_array().unwrap().iter().map(|finding| finding["id"].as_str().unwrap()).collect()
}

#[test]
fn input_output_and_arguments_pass_through() {
    let ran = Place::empty().shell(r#"echo in | cldoctor run -- sh -c 'cat; echo "$1" >&2; exit 7' - --strict"#);
    assert!(ran.stdout.starts_with("in\n") && ran.stderr == "--strict\n", "{}{}", ran.stdout, ran.stderr);
    assert!(ran.exits(0).stdout.contains("exited with status 7"));
}

#[test]
fn the_commands_output_never_reaches_a_script_or_a_machine() {
    let place = Place::empty();
    for words in ["fix", "report -o -", "run --format json", "run --format markdown"] {
        let ran = place.shell(&format!(r"cldoctor {words} -- printf 'for%s\n' ged")).exits(0);
        assert!(!ran.stdout.contains("forged") && ran.stderr.starts_with("forged\n"), "{words}: {}", ran.stderr);
    }
}

#[test]
fn a_command_that_has_no_use_for_opencl_accuses_nothing() {
    let diagnosis = Place::empty().shell(&format!("{RUN} -- sh -c 'echo error: failed; exit 3'")).exits(0).json();
    assert_eq!(ids(&diagnosis), ["program-unrelated"]);
    assert_eq!(diagnosis["program"]["exit"], json!({"kind": "exited", "status": 3}));
    assert_eq!(diagnosis["verdict"], "unverified");
}

#[test]
fn a_command_that_cannot_start_is_an_error_of_use_unless_a_library_is_the_cause() {
    let place = with_programs();
    place.shell("cldoctor run -- ./absent").refuses("cannot run ./absent");
    place.shell("touch plain; cldoctor run -- ./plain").refuses("Permission denied");
    place.shell("cldoctor run --root / -- true").refuses("--root");
    place.shell("cldoctor --stop-after 1").refuses("needs a command");
    let script = "echo 'int x;' | cc -xc - -shared -o libgone.so
        echo 'int main() {}' | cc -xc - -o needy -Wl,--no-as-needed -L. -lgone; rm libgone.so";
    let ran = place.shell(&format!("{script}; {RUN} -- ./needy")).exits(1);
    assert_eq!(ran.errors(), ["missing-dependency"]);
    assert!(ran.json()["findings"][0]["summary"].as_str().unwrap().contains("libgone.so"));
}

#[test]
fn the_setting_that_a_wrapper_makes_is_the_one_that_is_probed() {
    let place = with_programs();
    let wrapped = |rest: &str| place.shell(&format!("{RUN} -- sh -c 'LD_LIBRARY_PATH=$PWD ./linked {rest}'")).exits(0);
    let diagnosis = wrapped("; true").json();
    assert_eq!(diagnosis["verdict"], "working", "{diagnosis:#}");
    assert!(ids(&wrapped("fails").json()).contains(&"program-unrelated"));
}

#[test]
fn a_report_keeps_the_run_and_none_of_its_arguments_or_output() {
    let place = with_programs();
    let command = "sh -c 'echo hush-hush; LD_LIBRARY_PATH=$PWD ./opener libOpenCL-nowhere.so'";
    let live = place.shell(&format!("{RUN} -- {command}")).exits(1);
    place.shell(&format!("cldoctor --no-hardware report -o saved.json -- {command}"));
    assert!(!std::fs::read_to_string(place.path("saved.json")).unwrap().contains("hush-hush"));
    let saved = place.shell("cldoctor --format json --from saved.json");
    assert_eq!((saved.errors(), &saved.json()["program"]), (live.errors(), &live.json()["program"]));
    assert_eq!(live.errors(), ["link-name-missing"]);
}

#[test]
fn a_server_is_ended_and_still_diagnosed() {
    let place = Place::empty();
    for (server, signal) in [("exec sleep 600", "SIGTERM"), ("trap \"\" TERM; exec sleep 600", "SIGKILL")] {
        let diagnosis = place.shell(&format!("{RUN} --stop-after 1 -- sh -c '{server}'")).exits(0).json();
        assert_eq!(diagnosis["program"]["exit"]["signal"], signal);
        assert_eq!(diagnosis["program"]["stopped"], true);
    }
}

/// `send` gets cldoctor's process, which leads a group, once the command is ready.
fn signalled(send: impl Fn(Pid)) -> Ran {
    let server = "trap \"echo hup\" HUP; trap \"echo int; exit 5\" INT; echo ready; while sleep 0.1 || :; do :; done";
    let place = Place::empty();
    let mut command = place.command(&format!("exec env --default-signal {RUN} -- sh -c '{server}'"));
    let mut child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    send(Pid::from_raw(child.id().cast_signed()));
    Ran { stderr: Vec::from_iter(lines).join(" "), ..child.wait_with_output().unwrap().into() }
}

#[test]
fn a_signal_reaches_the_command_whether_it_is_sent_to_cldoctor_or_to_both() {
    for send in [signal::kill::<Signal>, signal::killpg::<Signal>] {
        let ran = signalled(|pid| send(pid, Signal::SIGINT).unwrap()).exits(0);
        assert_eq!((ran.stderr.as_str(), &ran.json()["program"]["exit"]["status"]), ("int", &json!(5)));
    }
}

#[test]
fn a_daemon_is_watched_on_and_then_ended() {
    let place = with_programs();
    let daemon = "setsid sh -c 'echo \\$\\$ >daemon; LD_LIBRARY_PATH=$PWD ./linked; exec sleep 600' &";
    let diagnosis = place.shell(&format!("{RUN} --timeout 4 -- sh -c \"{daemon}\"")).exits(0).json();
    assert_eq!(diagnosis["program"]["uses_opencl"], true);
    assert!(diagnosis.to_string().contains("left processes behind"));
    let pid = std::fs::read_to_string(place.path("daemon")).unwrap();
    let state = std::fs::read_to_string(Path::new("/proc").join(pid.trim()).join("stat")).unwrap_or(") Z".to_owned());
    assert!(state.contains(") Z"), "{state}");
}
