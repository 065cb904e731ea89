//! The probe, against a vendor's library that crashes, hangs, forks and floods to order.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use crate::{Place, Ran};

/// With `--no-hardware` and no `.icd` file, this machine's own GPU and drivers change nothing.
pub const PROBE: &str = "OCL_ICD_VENDORS=$PWD/pids/ LD_LIBRARY_PATH=$PWD MOCK_PIDS=$PWD/pids TMPDIR=$PWD/tmp exec cldoctor --no-hardware --format json";

fn with_fault(fault: &str, call: &str) -> Place {
    needing(fault, call, "")
}

/// `what` goes through a shell that runs in the place.
pub fn needing(fault: &str, call: &str, what: &str) -> Place {
    let (place, source) = (
        Place::empty(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/drivers/mock.c"),
    );
    let flags = format!("-DFAULT='\"{fault}\"' -DIN='\"{call}\"' -DWHAT='\"'{what}'\"' -pthread");
    place
        .shell(&format!("mkdir pids tmp; cc -w -shared -fPIC -Wl,-Bsymbolic {flags} '{source}' -o libOpenCL.so.1"))
        .exits(0);
    place
}

fn names(directory: &Path) -> Vec<String> {
    std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[track_caller]
pub fn assert_nothing_is_left(place: &Place) {
    assert_eq!(names(&place.path("tmp")), [""; 0]);
    assert!(
        names(&place.path("pids"))
            .iter()
            .all(|pid| !Path::new("/proc").join(pid).exists())
    );
}

fn probe(fault: &str, call: &str, flags: &str) -> Ran {
    run(&with_fault(fault, call), &format!("{flags} --timeout 300"))
}

#[test]
fn a_device_without_a_compiler_meets_no_requirement_and_is_an_error_in_the_full_profile() {
    for (profile, of_the_device) in [
        ("EMBEDDED_PROFILE", &[][..]),
        ("FULL_PROFILE", &["kernel-failed"]),
    ] {
        let place = needing("no-compiler", "", profile);
        assert_eq!(run(&place, "--timeout 300").errors(), of_the_device);
        for depth in ["list", "kernel"] {
            let flags = format!("--timeout 300 --require gpu --probe {depth}");
            let gate = place
                .shell(&format!("{} {flags}", PROBE.replace("--no-hardware", "")))
                .exits(1);
            assert!(
                gate.errors().contains(&"requirement-unmet".to_owned()),
                "{}",
                gate.stdout
            );
        }
    }
}

/// The first run that says `words`. On a busy machine a sound call can miss a short deadline, so
/// longer ones follow.
fn at_the_deadline(fault: &str, call: &str, words: &str) -> Ran {
    let place = with_fault(fault, call);
    let mut runs = [0.2, 1.0, 5.0, 25.0]
        .into_iter()
        .map(|seconds| run(&place, &format!("--timeout {seconds}")));
    runs.find(|ran| ran.stdout.contains(words))
        .unwrap_or_else(|| panic!("no run said: {words}"))
}

fn run(place: &Place, flags: &str) -> Ran {
    let ran = place.shell(&format!("{PROBE} {flags}"));
    assert_nothing_is_left(place);
    assert!(
        ran.stderr.is_empty() && !ran.stdout.contains('\x1b'),
        "{}",
        ran.stderr
    );
    ran
}

#[test]
fn a_kernel_that_runs_makes_the_verdict_working() {
    assert_eq!(
        probe("", "", "--require gpu").exits(0).json()["verdict"],
        "working"
    );
    assert_eq!(
        probe("", "", "--probe list").exits(0).json()["verdict"],
        "unverified"
    );
    assert_eq!(
        probe("", "", "--require cpu").exits(1).errors(),
        ["requirement-unmet"]
    );
}

#[test]
fn each_failure_is_named_with_its_call_and_the_drivers_output() {
    for (fault, call, id, words) in [
        (
            "crash",
            "clGetPlatformIDs",
            "driver-crash",
            "SIGSEGV in clGetPlatformIDs",
        ),
        (
            "crash",
            "clBuildProgram",
            "driver-crash",
            "mock: entering clBuildProgram",
        ),
        ("exit", "clGetDeviceIDs", "driver-crash", "exit status 3"),
        (
            "fail",
            "clBuildProgram",
            "kernel-failed",
            "mock: no compiler today",
        ),
        ("wrong", "", "kernel-failed", "for item 9"),
    ] {
        let ran = probe(fault, call, "").exits(1);
        assert!(
            ran.errors().contains(&id.to_owned()) && ran.stdout.contains(words),
            "{}",
            ran.stdout
        );
    }
}

#[test]
fn a_driver_that_hangs_or_computes_for_ever_is_an_error() {
    let hung = at_the_deadline("hang", "clCreateContext", "hangs in clCreateContext").exits(1);
    assert_eq!(hung.errors(), ["driver-hang"]);
    let spinning = at_the_deadline(
        "spin",
        "clCreateContext",
        "still computing in clCreateContext",
    )
    .exits(1);
    assert_eq!(spinning.errors(), ["driver-hang"]);
}

#[test]
fn a_driver_may_fork_or_flood() {
    for fault in ["fork", "flood"] {
        let ran = probe(fault, "clBuildProgram", "").exits(0);
        assert!(ran.json()["verdict"] == "working" && ran.stdout.len() < 20_000);
    }
}

#[test]
fn ctrl_c_ends_the_child_and_removes_its_files() {
    let place = with_fault("hang", "clCreateContext");
    let mut running = place
        .command(&format!("{PROBE} --timeout 60"))
        .spawn()
        .unwrap();
    while names(&place.path("pids")).is_empty() {
        assert!(running.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    // A shell that runs the tests in the background has them ignore SIGINT; the handling is the
    // same.
    place.shell(&format!("kill -INT {0}; kill -TERM {0}", running.id()));
    assert!(matches!(running.wait().unwrap().signal(), Some(2 | 15)));
    assert_nothing_is_left(&place);
}
