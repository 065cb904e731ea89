//! One file runs the test program with any C library, and on a locked-down system.

use serde_json::Value;

use crate::answers::assert_healthy;
use crate::board::Board;
use crate::{built, shell, tree};

const DRIVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/drivers");
const LLVMPIPE: &str = "-e RUSTICL_ENABLE=llvmpipe";

/// With no shell in between.
fn in_container(flags: &str, image: &str) -> Value {
    let file = built("x86_64");
    let script = format!(
        "docker run --rm --network none -v {file}:/cldoctor:ro {flags} cldoctor-test-{image} /cldoctor --format json"
    );
    shell(&script).json()
}

/// Debian 11's LLVM knows no CPU after 2019, so it is told of one. Gives a container's flags.
fn with_old_cpu() -> (tempfile::TempDir, String) {
    let directory = tempfile::tempdir_in("/var/tmp").unwrap();
    let source = r#"struct text { const char *start; long length; };
        struct text _ZN4llvm3sys14getHostCPUNameEv(void) { return (struct text){"haswell", 7}; }"#;
    let library = format!("{}/cpu.so", directory.path().display());
    shell(&format!(
        "echo '{source}' | cc -shared -fPIC -xc - -o {library}"
    ))
    .succeeded();
    (
        directory,
        format!("-v {library}:/cpu.so:ro -e LD_PRELOAD=/cpu.so"),
    )
}

#[test]
fn the_same_file_runs_a_kernel_in_debian_11_12_and_13() {
    let (_library, old_cpu) = with_old_cpu();
    for (flags, image, release) in [
        (old_cpu.as_str(), "bullseye", 11),
        ("", "amd64", 12),
        (LLVMPIPE, "mesa", 13),
    ] {
        let diagnosis = in_container(flags, image);
        assert_healthy(&diagnosis);
        let system = diagnosis["system"].as_str().unwrap();
        assert!(system.starts_with(&format!("Debian {release}")));
    }
}

#[test]
fn it_loads_a_driver_in_a_root_with_musl_and_no_shell_and_no_proc() {
    let root = tempfile::tempdir_in("/var/tmp").unwrap();
    let script = format!(
        "cd {}; mkdir lib; cp {} cldoctor; cp /lib/ld-musl-x86_64.so.1 lib
        musl-gcc -w -shared -fPIC -Wl,-Bsymbolic {DRIVERS}/mock.c -o lib/libOpenCL.so.1
        chroot . /cldoctor --format json",
        root.path().display(),
        built("x86_64")
    );
    assert_healthy(&shell(&script).json());
}

#[test]
fn the_arm_files_run_a_kernel_of_a_driver_without_a_gpu() {
    for (architecture, name, compiler) in [
        ("aarch64", "arm64", "aarch64-linux-gnu-gcc"),
        ("armv7", "armhf", "arm-linux-gnueabihf-gcc"),
    ] {
        let board = Board::bare(architecture, name, "LD_LIBRARY_PATH=/opt");
        let script = format!(
            "cd {}; mkdir upper/opt; {compiler} -w -shared -fPIC -Wl,-Bsymbolic {DRIVERS}/mock.c -o upper/opt/libOpenCL.so.1",
            board.path()
        );
        shell(&script).succeeded();
        let diagnosis = board.diagnose("", "--no-hardware --ignore loader-shadowed");
        assert_healthy(&diagnosis);
    }
}

/// The flags of a container in which this system call fails, or kills its process.
fn refusing(call: &str, action: &str) -> (tempfile::NamedTempFile, String) {
    let profile = tempfile::NamedTempFile::new().unwrap();
    let rule = format!(r#"{{"names": ["{call}"], "action": "{action}"}}"#);
    let content = format!(r#"{{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{rule}]}}"#);
    std::fs::write(profile.path(), content).unwrap();
    let flags = format!(
        "{LLVMPIPE} --security-opt seccomp={}",
        profile.path().display()
    );
    (profile, flags)
}

#[test]
fn a_locked_down_container_runs_it_in_another_way_or_is_named() {
    const LOCKED: &str = "--user 65534 --cap-drop ALL --read-only --ipc none --tmpfs /tmp:noexec";
    assert_healthy(&in_container(&format!("{LLVMPIPE} {LOCKED}"), "mesa"));
    let (_profile, flags) = refusing("execveat", "SCMP_ACT_ERRNO");
    assert_healthy(&in_container(&format!("{flags} {LOCKED}"), "mesa"));
    let (_profile, flags) = refusing("memfd_create", "SCMP_ACT_KILL");
    let diagnosis = in_container(&flags, "mesa").to_string();
    assert!(!diagnosis.contains("could not be started"), "{diagnosis}");

    let (_profile, flags) = refusing("memfd_create", "SCMP_ACT_ERRNO");
    for (more, reason) in [
        (LOCKED, "/tmp is noexec"),
        ("--read-only --ipc none", "/tmp is read-only"),
    ] {
        let diagnosis = in_container(&format!("{flags} {more}"), "mesa");
        assert_eq!(diagnosis["verdict"], "unverified");
        let text = diagnosis.to_string();
        assert!(text.contains(reason), "{diagnosis:#}");
        assert!(text.contains("no program may run from memory"));
    }
}

#[test]
fn without_proc_and_with_no_program_from_memory_it_uses_a_file_or_names_both() {
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let run = |more: &str| {
        let script = format!(
            "cd {}; mkdir -p root upper work; cp {} upper/cldoctor; unshare -mpf sh -ec '
            echo 2 >/proc/sys/vm/memfd_noexec
            mount -t overlay -o lowerdir={},upperdir=upper,workdir=work none root
            {more}; RUSTICL_ENABLE=llvmpipe chroot root /cldoctor --format json --probe list'",
            scratch.path().display(),
            built("x86_64"),
            tree("mesa")
        );
        shell(&script).json().to_string()
    };
    assert!(run("true").contains("on llvmpipe"));
    let diagnosis = run("mount -o remount,ro root");
    assert!(
        diagnosis.contains("/proc is not mounted; /tmp is read-only"),
        "{diagnosis}"
    );
}

#[test]
fn it_enters_a_container_that_has_another_c_library_than_the_host() {
    let (_library, old_cpu) = with_old_cpu();
    let name = format!("cldoctor-test-enter-{}", std::process::id());
    let script = format!(
        "trap 'docker rm -f {name} >/dev/null' EXIT
        docker run -d --name {name} --network none {old_cpu} cldoctor-test-bullseye sleep 300 >/dev/null
        {} --container {name} --enter --format json",
        built("x86_64")
    );
    assert_healthy(&shell(&script).json());
}
