//! Watching and experiments, against a driver that no rule knows and that does not say what it
//! lacks.

use serde_json::Value;

use crate::probe::{PROBE, assert_nothing_is_left, needing};
use crate::{Place, Ran};

fn diagnose(place: &Place, before: &str) -> Ran {
    let ran = place.shell(&format!("{before}\n{PROBE} --timeout 300"));
    assert_nothing_is_left(place);
    ran
}

/// The only error.
#[track_caller]
fn error(place: &Place, before: &str, id: &str) -> Value {
    let ran = diagnose(place, before).exits(1);
    assert_eq!(ran.errors(), [id], "{}", ran.stdout);
    ran.json()["findings"][0].clone()
}

#[track_caller]
fn assert_says(finding: &Value, words: &str) {
    assert!(
        finding["summary"].as_str().unwrap().contains(words),
        "{finding:#}"
    );
}

const BUILD: &str = "build() { name=$1; shift; echo 'int x;' | cc -xc - -xnone -shared -Wl,-soname,${name##*/} -Wl,--no-as-needed -o $name \"$@\"; }";

#[test]
fn what_the_driver_lacks_is_named_and_what_it_can_do_without_is_not() {
    for (fault, what, id, words, cure) in [
        (
            "open",
            "$PWD/table.bin",
            "runtime-part-missing",
            "table.bin is missing",
            "touch table.bin",
        ),
        (
            "dlopen",
            "libmock-cc.so.3",
            "runtime-part-missing",
            "libmock-cc.so.3 is missing",
            "build libmock-cc.so.3",
        ),
        (
            "exec",
            "mock-cc",
            "runtime-part-missing",
            "helper program: /usr/bin/mock-cc",
            "ln -s /bin/true mock-cc; PATH=$PATH:$PWD",
        ),
    ] {
        let place = needing(fault, "clBuildProgram", what);
        assert_says(&error(&place, "", id), words);
        assert_eq!(
            diagnose(&place, &format!("{BUILD}; {cure}"))
                .exits(0)
                .json()["verdict"],
            "working"
        );
    }
}

#[test]
fn a_daemon_that_is_not_there_is_named_by_its_socket() {
    let place = needing("connect", "clCreateContext", "/run/mock/gpu.sock");
    assert_says(
        &error(&place, "", "daemon-unreachable"),
        "/run/mock/gpu.sock",
    );
}

#[test]
fn a_call_that_a_node_refuses_is_named() {
    let place = needing("ioctl", "clCreateContext", "/dev/full");
    let ran = place
        .shell(&PROBE.replace("--no-hardware", "--timeout 300"))
        .exits(1);
    assert!(
        ran.errors().contains(&"device-call-fails".to_owned())
            && ran.stdout.contains("ioctl on /dev/full"),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_helper_that_cannot_start_is_judged_too() {
    let place = needing("exec", "clBuildProgram", "$PWD/mock-cc");
    let build = "build libgone.so.1; echo 'int main() {}' | cc -xc - -xnone -Wl,--no-as-needed ./libgone.so.1 -o mock-cc; rm libgone.so.1";
    assert_says(
        &error(&place, &format!("{BUILD}; {build}"), "missing-dependency"),
        "libgone.so.1",
    );
    assert_says(
        &error(&place, "chmod -x mock-cc", "runtime-part-missing"),
        "mock-cc is not executable",
    );
}

#[test]
fn a_compiler_library_is_judged_by_the_linker_model() {
    let place = needing("dlopen", "clBuildProgram", "$PWD/cc/libmock-cc.so");
    let build =
        "mkdir -p cc/deps; build cc/deps/libdeep.so.1; build cc/libmock-cc.so cc/deps/libdeep.so.1";
    let finding = error(&place, &format!("{BUILD}; {build}"), "missing-dependency");
    assert_says(
        &finding,
        "needs libdeep.so.1, which is not where the linker looks",
    );
    assert_says(
        &error(&place, ": >cc/libmock-cc.so", "unusable-library"),
        "libmock-cc.so is an empty file",
    );
}

#[test]
fn one_variable_among_a_hundred_is_found_and_no_value_or_other_name_is_saved() {
    let place = needing("variable", "clBuildProgram", "NOISE_61");
    let noise = "for n in $(seq 100); do export NOISE_$n=planted; done";
    let finding = error(&place, noise, "variable-breaks-driver");
    let fix = &finding["fixes"][0];
    assert!(
        fix["steps"][0]["text"] == "unset NOISE_61" && fix["proven"] == true,
        "{finding:#}"
    );
    assert!(
        fix["description"]
            .as_str()
            .unwrap()
            .contains("the test program then ran on Mock GPU")
    );
    let report = place
        .shell(&format!(
            "{noise}; {} report -o - | tee saved",
            PROBE.replace("exec ", "")
        ))
        .exits(0);
    assert!(!report.stdout.contains("planted") && !report.stdout.contains("NOISE_60"));
    assert!(
        report.json()["facts"]["investigation"]["trials"]
            .as_u64()
            .unwrap()
            <= 20
    );
    assert_eq!(
        place.shell("cldoctor --from saved --format json").json()["findings"][0],
        finding
    );
}

#[test]
fn experiments_go_no_further_than_the_probe_may() {
    let place = needing("variable", "clGetDeviceIDs", "NOISE");
    let ran = place
        .shell(&format!(
            "NOISE=1 {} --probe list",
            PROBE.replace("--no-hardware", "--timeout 300")
        ))
        .exits(1);
    assert!(
        ran.stdout.contains("Mock GPU was then listed") && !ran.stdout.contains("program then ran"),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_soft_limit_is_raised_in_the_probe() {
    let place = needing("reserve", "clBuildProgram", "memory");
    let finding = error(&place, "ulimit -Sv 1400000", "resource-limit");
    let cure = finding["fixes"][0]["steps"][0]["text"].as_str().unwrap();
    assert_eq!(finding["fixes"][0]["proven"], true);
    diagnose(&place, &format!("ulimit -Sv 1400000; {cure}")).exits(0);
    assert_says(
        &error(&place, "ulimit -v 1400000", "resource-limit"),
        "virtual memory",
    );
}

#[test]
fn an_unknown_cause_is_called_unknown_and_gets_no_advice() {
    let finding = error(
        &needing("fail", "clBuildProgram", "nothing"),
        "",
        "kernel-failed",
    );
    let evidence = finding["evidence"].to_string();
    assert!(
        evidence.contains("the cause is unknown") && evidence.contains("open /etc/mock.conf"),
        "{finding:#}"
    );
    assert_eq!(finding["fixes"], serde_json::json!([]));
}

#[test]
fn a_healthy_driver_is_run_once() {
    let place = needing("open", "clBuildProgram", "/etc/passwd");
    let report = place.shell(&format!("{PROBE} report -o -")).exits(0);
    assert!(report.json()["facts"]["investigation"].is_null());
    assert_eq!(std::fs::read_dir(place.path("pids")).unwrap().count(), 1);
}
