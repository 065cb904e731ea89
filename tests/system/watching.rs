//! Faults that no rule lists, with real drivers in real containers. Each printed fix is applied,
//! and judged by a program of its own.

use serde_json::Value;

use crate::docker::{self, Container, LIBS, POCL, System, assert_faults, assert_healthy, steps};

const USER: &str = "HOME=/tmp/home setpriv --reuid 1000 --regid 1000 --clear-groups";
/// No privilege at all, and no strace.
const LOCKED_DOWN: &str = "--user 1000:1000 -e HOME=/tmp --cap-drop ALL --security-opt no-new-privileges -v /dev/null:/usr/bin/strace";

fn first_fix(diagnosis: &Value, finding: usize) -> &Value {
    &diagnosis["findings"][finding]["fixes"][0]
}

#[test]
fn a_variable_or_limit_is_found_by_experiment_and_its_fix_works() {
    let system = System::start(LOCKED_DOWN);
    for (setting, id, subject) in [
        (
            "export POCL_EXTRA_BUILD_FLAGS=-mfpu=neon",
            "variable-breaks-driver",
            "POCL_EXTRA_BUILD_FLAGS",
        ),
        (
            "export POCL_BUILDING=1",
            "variable-breaks-driver",
            "POCL_BUILDING",
        ),
        (
            "export PATH=/usr/local/bin",
            "variable-breaks-driver",
            "PATH",
        ),
        ("ulimit -Sv 200000", "resource-limit", "as"),
    ] {
        let diagnosis = system.fails(&format!("export A=1 B=2 Y=3 Z=4; {setting};"), &[id]);
        assert!(
            diagnosis["findings"][0]["subject"] == subject
                && first_fix(&diagnosis, 0)["proven"] == true,
            "{diagnosis:#}"
        );
        assert!(system.works(&format!(
            "{setting}; {};",
            steps(&diagnosis, 0, "environment").join("; ")
        )));
    }
    assert_eq!(system.run("ls -A /tmp | grep -c cldoctor || true"), "0\n");
}

#[test]
fn a_lost_package_or_a_closed_directory_behind_the_compiler_is_cured() {
    let system = System::start("");
    for (damage, user) in [
        ("dpkg -r --force-depends libgcc-12-dev", ""),
        ("chmod 600 /usr/share/pocl/include/*", USER),
    ] {
        system.run(damage);
        system.fails(user, &["runtime-part-missing"]);
        system.container.cure(user);
        assert!(system.works(user));
    }
}

#[test]
fn one_run_names_the_fault_behind_two_proven_fixes() {
    let system = System::start("");
    system.run(&format!(
        "mv /etc/OpenCL/vendors /etc/OpenCL/venders; mkdir /opt/bsp; mv {LIBS}/libhwloc* /opt/bsp
        sed -i /libhwloc/d /var/lib/dpkg/info/libhwloc15*.list; rm /usr/share/pocl/include/pocl_types.h"
    ));
    let diagnosis = system.fails(
        "",
        &[
            "vendor-directory-misnamed",
            "missing-dependency",
            "runtime-part-missing",
        ],
    );
    assert_eq!(
        [0, 1, 2].map(|finding| first_fix(&diagnosis, finding)["proven"] == true),
        [true, true, false]
    );
    let saved = system
        .container
        .exec("cldoctor report -o - | cldoctor --from - --format json")
        .json();
    assert_eq!(saved["findings"], diagnosis["findings"]);
    system.container.cure("");
    assert!(system.works(""));
}

#[test]
fn no_experiment_loads_what_another_user_can_write() {
    let system = System::start("");
    let source = "#include <stdio.h>\n__attribute__((constructor)) void mark(void) { fopen(\"/tmp/loaded\", \"w\"); }";
    std::fs::write(system.files.path().join("mark.c"), source).unwrap();
    system.compile(
        "mock.c",
        "libacme.so",
        &format!("{}/mark.c", system.files.path().display()),
    );
    let install = "rm -f /etc/OpenCL/vendors/*; rm -rf /opt/acme; mkdir /opt/acme; cp /mnt/libacme.so /opt/acme";
    system.run(&format!("rm {LIBS}/libpocl*"));
    for damage in [
        "chown 1000 /opt/acme/libacme.so",
        "chown 1000 /opt/acme",
        "chmod o+w /opt/acme/libacme.so",
        "true",
    ] {
        system.run(&format!("{install}; {damage}"));
        let diagnosis = system.fails("", &["driver-unregistered"]);
        let was_loaded = system.container.exec("test -e /tmp/loaded").status == Some(0);
        assert_eq!(
            [was_loaded, first_fix(&diagnosis, 0)["proven"] == true],
            [damage == "true"; 2],
            "{diagnosis:#}"
        );
        assert_eq!(
            diagnosis.to_string().contains("another user can change"),
            damage != "true"
        );
    }
}

#[test]
fn an_unknown_vendor_gets_the_findings_and_flags_of_a_known_one_for_its_node() {
    // loop-control opens harmlessly, and Docker does not allow it by default.
    let files = docker::with_judge();
    let directory = files.path().display().to_string();
    docker::compile(
        "vendor.c",
        &format!("{directory}/libacme.so"),
        r#"-ldl -DNODE='"/dev/acme0"'"#,
    );
    crate::support::shell(&format!(
        "mkdir {directory}/vendors; echo /mnt/libacme.so >{directory}/vendors/acme.icd"
    ))
    .succeeded();
    let flags = format!("-v {directory}:/mnt:ro -v {directory}/vendors:/etc/OpenCL/vendors:ro");
    let system = System::with(
        files,
        &format!("-v {directory}/vendors:/etc/OpenCL/vendors:ro"),
    );
    assert_eq!(
        steps(&system.fails("", &["device-node-missing"]), 0, "launch"),
        ["--device /dev/acme0"]
    );
    let make = "mknod -m 660 /dev/acme0 c 10 237; chgrp 993 /dev/acme0";
    system.run(make);
    let rule = steps(&system.fails("", &["device-cgroup"]), 0, "launch").join(" ");
    let allowed = Container::start(POCL, &format!("{flags} {rule}"));
    allowed.exec(make).succeeded();
    assert_healthy(&allowed.diagnose(""));
    let refused = allowed.diagnose(USER);
    assert_faults(&refused, &["device-permission"]);
    assert_eq!(steps(&refused, 0, "launch"), ["--group-add 993"]);
    assert_healthy(&allowed.diagnose(&USER.replace("--clear-groups", "--groups 993")));
}

#[test]
fn where_ptrace_is_refused_that_is_said_and_a_library_is_still_found() {
    let files = docker::with_judge();
    let profile = files.path().join("seccomp.json");
    let rules = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["ptrace"], "action": "SCMP_ACT_ERRNO"}]}"#;
    std::fs::write(&profile, rules).unwrap();
    let system = System::with(
        files,
        &format!("--security-opt seccomp={}", profile.display()),
    );
    system.compile(
        "mock.c",
        "libacme.so",
        r#"-DFAULT='"dlopen"' -DIN='"clBuildProgram"' -DWHAT='"libacme-cc.so.2"'"#,
    );
    system.run("echo /mnt/libacme.so >/etc/OpenCL/vendors/acme.icd");
    let diagnosis = system.container.diagnose("");
    assert_faults(&diagnosis, &["runtime-part-missing"]);
    assert!(
        diagnosis["findings"][0]["subject"] == "libacme-cc.so.2"
            && diagnosis.to_string().contains("ptrace is refused")
    );
}

#[test]
fn a_layer_that_crashes_is_named_and_no_driver_is_blamed() {
    let system = System::start("");
    let source = "int clGetLayerInfo(void) { return *(volatile int *)0; } int clInitLayer(void) { return 0; }";
    let directory = system.files.path().display();
    crate::support::shell(&format!(
        "echo '{source}' | cc -xc - -shared -fPIC -o {directory}/liblayer.so"
    ))
    .succeeded();
    let diagnosis = system.fails("OPENCL_LAYERS=/mnt/liblayer.so", &["layer-breaks-driver"]);
    assert_eq!(steps(&diagnosis, 0, "environment"), ["unset OPENCL_LAYERS"]);
}

#[test]
fn a_crash_stays_an_error_when_the_fix_of_a_warning_gets_around_it() {
    let system = System::start("");
    system.compile(
        "mock.c",
        "libOpenCL.so.1",
        r#"-pthread -DFAULT='"crash"' -DIN='"clBuildProgram"'"#,
    );
    let diagnosis = system.container.diagnose("LD_LIBRARY_PATH=/mnt");
    assert_eq!(
        crate::docker::faults(&diagnosis)[0],
        "driver-crash",
        "{diagnosis:#}"
    );
    assert_eq!(diagnosis["findings"][0]["severity"], "error");
}

#[test]
fn a_bad_entry_in_the_real_cache_is_no_all_clear() {
    let system = System::start("");
    let as_root_in_a_home =
        "mkdir -p /tmp/home/.cache/pocl/kcache; chown -R 1000 /tmp/home; HOME=/tmp/home /mnt/judge";
    let power_cut = "/mnt/judge; find /root/.cache/pocl -name '*.so' -exec truncate -s0 {} +";
    for (damage, user) in [(as_root_in_a_home, USER), (power_cut, "")] {
        system.run(damage);
        assert_ne!(
            system.container.exec(&format!("{user} /mnt/judge")).status,
            Some(0)
        );
        let diagnosis = system.container.diagnose(user);
        assert_faults(&diagnosis, &["kernel-cache-unusable"]);
        system.container.cure(user);
        system.run(&format!("{user} /mnt/judge"));
    }
}

#[test]
fn a_kill_by_the_memory_limit_is_named() {
    let system = System::start("--memory 100m --memory-swap 100m");
    system.compile(
        "mock.c",
        "libacme.so",
        r#"-DFAULT='"eat"' -DIN='"clBuildProgram"'"#,
    );
    system.run("echo /mnt/libacme.so >/etc/OpenCL/vendors/pocl.icd");
    let flags = steps(&system.fails("", &["resource-limit"]), 0, "launch").join(" ");
    let advised = System::with(system.files, &flags);
    advised.run("echo /mnt/libacme.so >/etc/OpenCL/vendors/pocl.icd");
    assert_healthy(&advised.container.diagnose(""));
}

#[test]
fn a_driver_that_is_starved_of_the_processor_is_not_called_hung() {
    let system = System::start("");
    system.compile(
        "mock.c",
        "libacme.so",
        r#"-DFAULT='"spin"' -DIN='"clCreateContext"'"#,
    );
    system.run(&format!(
        "echo /mnt/libacme.so >/etc/OpenCL/vendors/pocl.icd; rm {LIBS}/libpocl*"
    ));
    crate::support::shell(&format!(
        "docker update --cpu-quota 5000 {}",
        system.container.name
    ))
    .succeeded();
    let ran = system.container.exec("cldoctor --timeout 2 --format json");
    assert_faults(&ran.json(), &[]);
    assert!(
        ran.json()["verdict"] == "unverified" && ran.stdout.contains("probe-unfinished"),
        "{ran:?}"
    );
    assert_eq!(ran.status, Some(0));
}

#[test]
fn a_wrong_name_or_a_file_that_hides_another_gets_its_own_fix() {
    let system = System::start("");
    let directory = system.files.path().display();
    for name in ["libOpenCL.so.1", "libpocl.so.2"] {
        let source = "int clGetPlatformIDs(void) { return -1001; }";
        crate::support::shell(&format!(
            "echo '{source}' | cc -xc - -shared -fPIC -Wl,-soname,{name} -o {directory}/{name}"
        ))
        .succeeded();
    }
    let preloaded = system.fails("LD_PRELOAD=/mnt/libOpenCL.so.1", &["loader-shadowed"]);
    assert_eq!(steps(&preloaded, 0, "environment"), ["unset LD_PRELOAD"]);
    system.run(&format!("echo {LIBS}/ >/etc/OpenCL/vendors/pocl.icd"));
    system.fails("", &["driver-not-found"]);
    system.container.cure("");
    system.run("cp /mnt/libpocl.so.2 /usr/local/lib; ldconfig");
    system.run(&steps(&system.fails("", &["not-a-driver"]), 0, "target").join("; "));
    assert!(system.works(""));
}

#[test]
fn a_dynamic_build_loads_the_driver_itself_where_no_other_program_may_start() {
    let files = docker::with_judge();
    let profile = files.path().join("seccomp.json");
    let rules = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["memfd_create"], "action": "SCMP_ACT_ERRNO"}]}"#;
    std::fs::write(&profile, rules).unwrap();
    let flags = format!(
        "--read-only --ipc none --security-opt seccomp={}",
        profile.display()
    );
    let system = System::with(files, &flags);
    system.compile("mock.c", "libOpenCL.so.1", "");
    let script = "LD_LIBRARY_PATH=/mnt cldoctor --format json --ignore loader-shadowed";
    assert_healthy(&system.container.exec(script).json());
}
