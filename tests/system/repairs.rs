//! Debian's ocl-icd, PoCL and Mesa, broken on purpose: OpenCL fails, cldoctor names the cause
//! first, and the printed fix makes it work.

use crate::docker::{self, Container, LIBS, POCL, assert_faults, assert_healthy, faults, steps};

const NOBODY: &str = "HOME=/tmp/home setpriv --reuid 65534 --regid 65534 --clear-groups";

#[track_caller]
fn break_and_cure(container: &Container, prefix: &str, damage: &str, expected: &[&str]) {
    container.exec(&format!("cd {LIBS}; {damage}")).succeeded();
    assert!(
        !container.lists_a_device(prefix),
        "OpenCL survives: {damage}"
    );
    let diagnosis = container.diagnose(prefix);
    assert_faults(&diagnosis, expected);
    assert_eq!(diagnosis["verdict"], "broken");
    container.cure(prefix);
}

#[test]
fn a_healthy_system_is_working_for_root_and_for_an_ordinary_user() {
    let container = Container::start(POCL, "");
    for user in ["", NOBODY] {
        assert_healthy(&container.diagnose(user));
        container
            .exec(&format!("{user} cldoctor --strict --require cpu"))
            .succeeded();
    }
    assert_eq!(container.exec("cldoctor --require gpu").status, Some(1));
    assert_eq!(
        container
            .exec("ls -A /tmp /root/.cache 2>&1 | grep -c -e cldoctor -e pocl")
            .stdout,
        "0\n",
        "the probe left files"
    );
}

#[test]
fn faults_of_the_vendor_directory_are_cured() {
    let container = Container::start(POCL, "");
    for (damage, expected) in [
        ("mv vendors venders", "vendor-directory-misnamed"),
        ("sed -i 's/$/\\r\\n/' vendors/pocl.icd", "icd-malformed"),
        (
            "printf '\\357\\273\\277\"libpocl.so.2\" \\n' >vendors/pocl.icd",
            "icd-malformed",
        ),
        (": >vendors/pocl.icd", "icd-malformed"),
        (
            "printf '\\0\\5\\26\\7' >vendors/._pocl.icd",
            "icd-malformed",
        ),
        ("mv vendors/pocl.icd vendors/pocl.ICD", "icd-misplaced"),
        ("rm -r vendors venders", "driver-unregistered"),
    ] {
        break_and_cure(
            &container,
            "",
            &format!("cd /etc/OpenCL; {damage}"),
            &[expected],
        );
    }
    break_and_cure(
        &container,
        NOBODY,
        "chmod 600 /etc/OpenCL/vendors/pocl.icd",
        &["icd-unreadable"],
    );
}

#[test]
fn the_loader_no_longer_reads_a_file_that_was_moved_aside() {
    let container = Container::start(POCL, "");
    for (damage, expected) in [
        ("cp pocl.icd", "icd-duplicate"),
        ("mkfifo", "icd-unreadable"),
    ] {
        container
            .exec(&format!("cd /etc/OpenCL/vendors; {damage} second.icd"))
            .succeeded();
        assert_faults(
            &container.exec("cldoctor --probe none --format json").json(),
            &[expected],
        );
        let commands = steps(
            &container.exec("cldoctor --probe none --format json").json(),
            0,
            "target",
        );
        container.exec(&commands.join("; ")).succeeded();
        assert_eq!(
            container.exec("clinfo -l | grep -c '^Platform'").stdout,
            "1\n"
        );
    }
}

#[test]
fn the_printed_commands_write_through_no_link_or_pipe() {
    let container = Container::start(POCL, "");
    for damage in [
        format!("ln -s {LIBS}/libpocl.so.2"),
        "mkfifo".to_owned(),
        "ln -s /etc/passwd".to_owned(),
    ] {
        let untouched = format!("md5sum {LIBS}/libpocl.so.2 /etc/passwd");
        let before = container
            .exec(&format!(
                "cd /etc/OpenCL/vendors; rm *; {damage} pocl.icd; {untouched}"
            ))
            .succeeded();
        let commands = steps(
            &container.exec("cldoctor --probe none --format json").json(),
            0,
            "target",
        );
        assert_eq!(
            container
                .exec(&format!("{}; {untouched}", commands.join("; ")))
                .succeeded(),
            before
        );
        assert_healthy(&container.diagnose(""));
    }
}

#[test]
fn libraries_that_are_on_the_disk_are_found_again() {
    let container = Container::start(POCL, "");
    break_and_cure(&container, "", "rm libhwloc.so.15", &["missing-dependency"]);
    break_and_cure(
        &container,
        "",
        "rm libhwloc.so.15; printf %s libhwloc.so.15.* >/tmp/text; mv /tmp/text libhwloc.so.15",
        &["unusable-library"],
    );
    break_and_cure(
        &container,
        NOBODY,
        "chmod 600 libz3.so.4",
        &["unusable-library"],
    );
    break_and_cure(
        &container,
        NOBODY,
        "chmod 700 pocl",
        &["runtime-part-missing"; 2],
    );
    container
        .exec("sed -i /libhwloc/d /var/lib/dpkg/info/libhwloc15*.list")
        .succeeded();
    break_and_cure(
        &container,
        "",
        "mv libhwloc.so.15* /usr/local/lib",
        &["missing-dependency"],
    );
    break_and_cure(
        &container,
        "",
        "mkdir -p '/opt/my vendor/lib'; mv /usr/local/lib/libhwloc* '/opt/my vendor/lib'",
        &["missing-dependency"],
    );
}

#[test]
fn two_packages_removed_at_different_depths_are_cured_by_one_run() {
    let container = Container::start(POCL, "");
    break_and_cure(
        &container,
        "",
        "dpkg -r --force-depends libhwloc15 libz3-4",
        &["missing-dependency"],
    );
    // The first hides the second from the linker.
    break_and_cure(
        &container,
        "",
        "dpkg -r --force-depends libxml2 libicu72",
        &["missing-dependency"],
    );
    break_and_cure(
        &container,
        "",
        "dpkg -r --force-depends ocl-icd-libopencl1",
        &["loader-missing"],
    );
}

#[test]
fn files_that_a_package_lost_are_reinstalled() {
    let container = Container::start(POCL, "");
    break_and_cure(
        &container,
        "",
        "rm libedit.so.2* libbsd.so.0*",
        &["missing-dependency"],
    );
    break_and_cure(
        &container,
        "",
        "truncate -s 20000 $(readlink -f libhwloc.so.15)",
        &["unusable-library"],
    );
    break_and_cure(
        &container,
        "",
        "rm pocl/libpocl-devices-pthread.so",
        &["runtime-part-missing"],
    );
}

#[test]
fn a_listed_device_that_cannot_run_a_kernel_is_explained() {
    let container = Container::start(POCL, "");
    container.exec("rm /usr/bin/ld").succeeded();
    assert!(container.lists_a_device(""));
    assert_faults(&container.diagnose(""), &["runtime-part-missing"]);
    container.cure("");

    let homeless = "HOME=/nonexistent setpriv --reuid 65534 --regid 65534 --clear-groups";
    assert!(!container.lists_a_device(homeless));
    let diagnosis = container.diagnose(homeless);
    assert_faults(&diagnosis, &["kernel-cache-unusable"]);
    let advised = format!(
        "{}; {homeless}",
        steps(&diagnosis, 0, "environment").join("; ")
    );
    assert!(container.lists_a_device(&advised));
    assert_healthy(&container.diagnose(&advised));
}

#[test]
fn a_gpu_beside_the_cpu_passes_also_if_only_one_process_may_have_it() {
    let files = docker::scratch();
    let directory = files.path().display();
    let container = Container::start(POCL, &format!("-v {directory}:/opt/mock:ro"));
    // Each process that lists the platforms leaves a file. The third tests the devices in turn.
    for (fault, processes) in [("", "2"), ("lock", "3")] {
        let flags = format!(r#"-DFAULT='"{fault}"' -DIN='"clGetPlatformIDs"' -DWHAT='"/tmp/gpu"'"#);
        docker::compile("mock.c", &format!("{directory}/libmock.so"), &flags);
        let prepare = "echo /opt/mock/libmock.so >/etc/OpenCL/vendors/mock.icd
            rm -rf /tmp/pids; mkdir /tmp/pids";
        container.exec(prepare).succeeded();
        let diagnosis = container.diagnose("MOCK_PIDS=/tmp/pids");
        assert_healthy(&diagnosis);
        let stages = diagnosis["stages"].to_string();
        assert_eq!(stages.matches("ran on ").count(), 2, "{diagnosis:#}");
        let count = container.exec("ls /tmp/pids | wc -l").succeeded();
        assert_eq!(count.trim(), processes);
    }
}

#[test]
fn a_driver_that_crashes_or_hangs_beside_a_good_one_is_named() {
    let drivers = docker::scratch();
    let directory = drivers.path().display();
    let container = Container::start(POCL, &format!("-v {directory}:/opt/mock:ro"));
    for (fault, id) in [("crash", "driver-crash"), ("hang", "driver-hang")] {
        docker::compile(
            "mock.c",
            &format!("{directory}/lib{fault}.so"),
            &format!("-DFAULT='\"{fault}\"' -DIN='\"clGetPlatformIDs\"'"),
        );
        container
            .exec(&format!(
                "echo /opt/mock/lib{fault}.so >/etc/OpenCL/vendors/{fault}.icd"
            ))
            .succeeded();
        assert_ne!(container.exec("timeout 2 clinfo -l").status, Some(0));
        let diagnosis = container.exec("cldoctor --timeout 3 --format json").json();
        assert_faults(&diagnosis, &[id]);
        assert_eq!(
            diagnosis["findings"][0]["subject"],
            format!("/opt/mock/lib{fault}.so")
        );
        assert!(
            diagnosis["findings"][0]["evidence"]
                .to_string()
                .contains("mock: entering")
        );
        container.cure("");
    }
    docker::compile(
        "mock.c",
        &format!("{directory}/libshy.so"),
        "-DFAULT='\"no-extension\"' -DIN='\"\"'",
    );
    container
        .exec("echo /opt/mock/libshy.so >/etc/OpenCL/vendors/shy.icd")
        .succeeded();
    let diagnosis = container.diagnose("");
    assert_faults(&diagnosis, &["driver-rejected"]);
    container
        .exec(&format!(
            "{}; cldoctor --strict --require 'mock gpu'",
            steps(&diagnosis, 0, "environment")[0]
        ))
        .succeeded();
}

#[test]
fn rusticl_runs_a_kernel_once_the_advice_is_followed() {
    let container = Container::start("cldoctor-test-mesa", "");
    assert!(!container.lists_a_device(""));
    let diagnosis = container.diagnose("");
    assert_eq!(faults(&diagnosis), ["driver-not-enabled"], "{diagnosis:#}");
    assert_healthy(&container.diagnose(&format!(
        "{};",
        steps(&diagnosis, 0, "environment").join("; ")
    )));
}

#[test]
fn a_script_for_another_system_changes_nothing_here() {
    let container = Container::start(POCL, "");
    container
        .exec("mv /etc/OpenCL/vendors /etc/OpenCL/venders")
        .succeeded();
    let name = &container.name;
    let refusal = crate::support::shell(&format!("cldoctor fix --container {name} | sh"));
    assert!(
        refusal.status == Some(1) && refusal.stderr.contains("nothing was changed"),
        "{refusal:?}"
    );
    crate::support::shell(refusal.stderr.lines().last().unwrap()).succeeded();
    assert!(container.lists_a_device(""));
}

#[test]
fn a_read_only_container_that_has_stopped_is_told_what_to_add() {
    let stopped = |flags: &str| {
        let container = Container::run("docker", &format!("--read-only {flags} {POCL} clinfo -l"));
        let listing =
            crate::support::shell(&format!("docker wait {0}; docker logs {0}", container.name))
                .stdout;
        (
            listing.contains("Device #0"),
            crate::support::shell(&format!(
                "cldoctor --container {} --format json",
                container.name
            ))
            .json(),
        )
    };
    let (works, diagnosis) = stopped("");
    assert!(!works);
    assert_faults(&diagnosis, &["kernel-cache-unusable"]);
    let (works, diagnosis) = stopped(&steps(&diagnosis, 0, "launch").concat());
    assert!(works);
    assert_faults(&diagnosis, &[]);
}

#[test]
fn a_read_only_container_is_told_what_to_add() {
    let container = Container::start(POCL, "--read-only");
    assert!(!container.lists_a_device(""));
    let diagnosis = container.diagnose("");
    assert_faults(&diagnosis, &["kernel-cache-unusable"]);
    let advised = Container::start(
        POCL,
        &format!("--read-only {}", steps(&diagnosis, 0, "launch")[0]),
    );
    assert_healthy(&advised.diagnose(""));
}

#[test]
fn the_probe_needs_no_proc_and_a_driver_that_needs_sys_gets_it() {
    let in_chroot = |first: &str| {
        let directory = docker::scratch();
        let tree = crate::support::tree("amd64");
        let script = format!(
            "cd {}; mkdir root upper work; cp $(command -v cldoctor) upper; unshare -m sh -ec '
            mount -t overlay -o lowerdir={tree},upperdir=upper,workdir=work none root
            {first}; chroot root /cldoctor --format json'",
            directory.path().display()
        );
        crate::support::shell(&script).json()
    };
    let crash = &in_chroot("true")["findings"][0];
    assert_eq!(crash["id"], "driver-crash", "{crash:#}");
    let command = crash["fixes"][0]["description"]
        .as_str()
        .unwrap()
        .split('`')
        .nth(1)
        .unwrap();
    assert_healthy(&in_chroot(&command.replace("ROOT", "root")));
}

#[test]
fn a_report_on_a_container_holds_its_host_and_gives_the_same_findings() {
    let container = Container::start(
        POCL,
        "--hostname planted-host -e API_TOKEN=planted-token --group-add 993",
    );
    container
        .exec(&format!("rm {LIBS}/libhwloc.so.15"))
        .succeeded();
    let cldoctor = |arguments: &str| {
        crate::support::shell(
            &arguments.replace("TARGET", &format!("--container {}", container.name)),
        )
    };
    let report = cldoctor("cldoctor report TARGET -o -");
    assert!(!report.stdout.contains("planted"), "{}", report.stdout);
    assert_eq!(
        (
            &report.json()["host"]["target"],
            &report.json()["facts"]["launch"]["group_add"][0]
        ),
        (&"running".into(), &"993".into())
    );
    let (live, saved) = (
        cldoctor("cldoctor TARGET --format json"),
        cldoctor("cldoctor report TARGET -o - | cldoctor --from - --format json"),
    );
    assert_faults(&live.json(), &["missing-dependency"]);
    assert_eq!(saved.json()["findings"], live.json()["findings"]);
}
