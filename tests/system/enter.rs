//! `--enter`: the probe inside a real container, with what the workload has and no more.

use serde_json::Value;
use tempfile::TempDir;

use crate::board::Board;
use crate::docker::{self, Container, POCL, assert_faults, assert_healthy};
use crate::support::{CLDOCTOR, shell};

const HEADERS: &str = "#include <linux/filter.h>\n#include <stdlib.h>\n#include <string.h>\n#include <sys/epoll.h>\n#include <sys/prctl.h>";
/// It ends if anything wakes it.
const WAIT: &str = r#"struct epoll_event event; write(1, "ready\n", 6); epoll_wait(epoll_create(1), &event, 1, -1);"#;

fn enter(container: &Container, flags: &str) -> Value {
    let script = format!(
        "HOST_SECRET=1 cldoctor --format json --container {} --enter {flags} 7</etc/hostname",
        container.name
    );
    shell(&script).json()
}

#[test]
fn a_kernel_runs_inside_and_nothing_is_left_behind() {
    for flags in ["", "--read-only --tmpfs /tmp:exec --user 1000 -e HOME=/tmp"] {
        let container = Container::start(POCL, flags);
        let state = || {
            shell(&format!(
                "docker diff {0} | grep -v '^C' | sort; docker top {0} -o pid; docker exec {0} ls -A /tmp",
                container.name
            ))
            .succeeded()
        };
        let before = state();
        assert_healthy(&enter(&container, ""));
        assert_eq!(state(), before);
    }
}

#[test]
fn a_read_only_root_with_no_place_to_write_is_diagnosed() {
    let container = Container::start(POCL, "--read-only");
    assert_faults(&enter(&container, ""), &["kernel-cache-unusable"]);
}

#[test]
fn the_probe_has_the_workloads_rights_and_nothing_of_the_host() {
    for flags in [
        "--cap-drop ALL --cap-add CHOWN",
        "--user 1000:1000 --group-add 44 -e HOME=/tmp",
    ] {
        let files = docker::scratch();
        let directory = files.path().display();
        docker::compile("spy.c", &format!("{directory}/spy.so"), "");
        shell(&format!("mkdir -m 777 {directory}/out")).succeeded();
        let container = Container::start(
            POCL,
            &format!("{flags} -v {directory}/spy.so:/spy.so:ro -v {directory}/out:/spy"),
        );
        enter(&container, "--probe list --env LD_PRELOAD=/spy.so");
        let same = "grep -E '^(Uid|Gid|Groups|CapEff|CapPrm|Seccomp):' /proc/1/status | diff - /spy/rights; grep -Ev ':(memory|pids):' /proc/1/cgroup >/spy/shared; grep -Ev ':(memory|pids):' /spy/cgroup | diff /spy/shared -";
        container.exec(same).succeeded();
        let seen = container.exec("cat /spy/seen").succeeded();
        assert!(seen.contains("/memfd:cldoctor"), "{seen}");
        assert!(
            ["hostname", "HOST_SECRET", "written", CLDOCTOR]
                .iter()
                .all(|it| !seen.contains(it)),
            "{seen}"
        );
    }
}

#[test]
fn the_device_cgroup_holds_for_the_probe() {
    let board = Board::new();
    let container = Container::start(&board.image, "-v /dev/test-gpu:/dev/test-gpu");
    let pid = shell(&format!(
        "docker inspect -f '{{{{.State.Pid}}}}' {}",
        container.name
    ))
    .succeeded();
    let diagnosis = board
        .on_host(&format!("cldoctor --format json --enter --pid {pid}"))
        .json();
    assert_faults(&diagnosis, &["device-cgroup"]);
    assert!(
        diagnosis.to_string().contains("Operation not permitted"),
        "{diagnosis:#}"
    );
}

/// A container whose one process is this C program, once that has printed its first line.
fn workload(source: &str, flags: &str) -> (Container, TempDir) {
    let files = docker::scratch();
    let directory = files.path().display();
    std::fs::write(
        files.path().join("work.c"),
        format!("{HEADERS}\nint main(void) {{ {source} }}"),
    )
    .unwrap();
    shell(&format!("cc -w {directory}/work.c -o {directory}/work")).succeeded();
    let container = Container::run(
        "docker",
        &format!("{flags} -v {directory}:/mnt:ro {POCL} /mnt/work"),
    );
    shell(&format!(
        "timeout 60 sh -c 'until docker logs {} | grep -q ready; do sleep 0.1; done'",
        container.name
    ))
    .succeeded();
    (container, files)
}

fn state(container: &Container) -> String {
    shell(&format!(
        "docker inspect -f '{{{{.State.Status}}}} {{{{.State.OOMKilled}}}}' {}",
        container.name
    ))
    .succeeded()
}

#[test]
fn the_workload_is_never_traced_or_woken() {
    let (container, files) = workload(WAIT, "");
    let calls = files.path().join("calls").display().to_string();
    let traced = format!(
        "strace -f -o {calls} -e trace=ptrace cldoctor --format json --container {} --enter",
        container.name
    );
    assert_healthy(&shell(&traced).json());
    assert_eq!(
        shell(&format!("grep 'ptrace(' {calls} || true")).succeeded(),
        ""
    );
    assert_eq!(state(&container), "running false\n");
}

#[test]
fn the_test_program_takes_none_of_the_workloads_memory() {
    // The kernel would choose this workload first.
    let flags = "--memory 300m --memory-swap 300m --oom-score-adj 1000";
    let holding =
        |mebibytes: u32| format!("memset(malloc({mebibytes} << 20), 1, {mebibytes} << 20); {WAIT}");
    let (container, _files) = workload(&holding(255), flags);
    assert_healthy(&enter(&container, ""));
    assert_eq!(state(&container), "running false\n");

    let (full, _files) = workload(&holding(290), flags);
    let diagnosis = enter(&full, "");
    assert!(
        diagnosis["verdict"] == "unverified" && diagnosis.to_string().contains("memory limit"),
        "{diagnosis:#}"
    );
    assert_eq!(state(&full), "running false\n");
}

#[test]
fn the_memory_limit_holds_for_the_test_program_and_its_cgroup_is_removed() {
    let files = docker::scratch();
    let directory = files.path().display();
    let source = "__attribute__((constructor)) void eat(void) { sleep(1); memset(malloc(200 << 20), 1, 200 << 20); }";
    shell(&format!(
        "printf '%s\\n' '{HEADERS}' '{source}' | cc -w -xc - -shared -fPIC -o {directory}/eat.so"
    ))
    .succeeded();
    let container = Container::start(
        POCL,
        &format!("--memory 100m --memory-swap 100m -v {directory}:/mnt:ro"),
    );
    let flags = "--probe list --env LD_PRELOAD=/mnt/eat.so";
    let diagnosis = enter(&container, flags);
    assert!(
        diagnosis.to_string().contains("could not be started"),
        "{diagnosis:#}"
    );
    assert_eq!(state(&container), "running false\n");
    let killed = format!(
        "cldoctor --container {0} --enter {flags} & own=/sys/fs/cgroup/memory/docker/cldoctor-$!
        timeout 60 sh -c \"until grep -qs . $own/cgroup.procs; do sleep 0.01; done\"; kill -KILL $!
        timeout 60 sh -c \"while [ -d $own ]; do sleep 0.1; done\"; docker top {0} -o pid | wc -l",
        container.name
    );
    assert_eq!(shell(&killed).succeeded(), "2\n");
}

#[test]
fn a_users_ambient_capabilities_are_kept() {
    let files = docker::scratch();
    let directory = files.path().display();
    docker::compile("spy.c", &format!("{directory}/spy.so"), "");
    let user = "setpriv --reuid 1000 --regid 1000 --clear-groups --inh-caps +dac_override --ambient-caps +dac_override";
    let container = Container::run(
        "docker",
        &format!("-v {directory}:/spy -e HOME=/tmp {POCL} {user} sleep infinity"),
    );
    container
        .exec("until grep -q sleep /proc/1/comm; do sleep 0.1; done")
        .succeeded();
    enter(&container, "--probe list --env LD_PRELOAD=/spy/spy.so");
    container
        .exec("grep -E '^(Uid|Gid|Groups|CapEff|CapPrm|Seccomp):' /proc/1/status | diff - /spy/rights")
        .succeeded();
}

#[test]
fn a_restriction_that_cannot_be_reproduced_is_named_and_fails_a_gate() {
    let filtered = format!(
        "struct sock_filter allow = {{6, 0, 0, 0x7fff0000}}; struct sock_fprog all = {{1, &allow}};
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); prctl(PR_SET_SECCOMP, 2, &all); {WAIT}"
    );
    let (container, files) = workload(&filtered, "");
    let diagnosis = enter(&container, "");
    assert!(
        diagnosis["verdict"] == "unverified" && diagnosis.to_string().contains("seccomp filter"),
        "{diagnosis:#}"
    );
    assert_eq!(
        shell(&format!(
            "cldoctor --container {} --enter --strict",
            container.name
        ))
        .status,
        Some(2)
    );

    let service = format!(
        "cd {}; ./work >said & trap 'kill $!' EXIT; until [ -s said ]; do sleep 0.1; done; cldoctor --format json --pid $! --enter",
        files.path().display()
    );
    assert!(
        shell(&service)
            .json()
            .to_string()
            .contains("seccomp filter cannot be reproduced")
    );
}

#[test]
fn a_process_outside_any_container_is_joined() {
    let root = crate::support::tree("amd64");
    let script = format!(
        "unshare -m sh -ec 'mount -t proc proc {root}/proc; mount -t tmpfs tmp {root}/tmp; mount --rbind /dev {root}/dev
            mount --rbind /sys {root}/sys; HOME=/tmp exec chroot --userspec 1000:1000 {root} sleep 600' &
        trap 'kill $!' EXIT; until grep -q sleep /proc/$!/comm; do sleep 0.1; done
        cldoctor --format json --pid $! --enter"
    );
    assert_healthy(&shell(&script).json());
}

#[test]
fn a_units_ban_on_new_code_holds_for_the_test_program() {
    let name = docker::unique_name();
    let unit = format!("/etc/systemd/system/{name}.service");
    let cgroup = format!("/sys/fs/cgroup/systemd/{name}.service");
    let _removal = docker::Cleanup(format!(
        "rm {unit}; until rmdir {cgroup}; do sleep 0.1; done"
    ));
    let script = format!(
        "printf '[Service]\\nMemoryDenyWriteExecute=yes\\n' >{unit}; mkdir {cgroup}
        sleep 600 & trap 'kill $!' EXIT; echo $! >{cgroup}/cgroup.procs
        # Without -z and -o, another thread or strace's own message can cut the line.
        strace -f -z -o /dev/fd/3 -e trace=prctl -X raw cldoctor --pid $! --enter 3>&1 >&2 | grep 'prctl(0x41, 0x1,.* = 0'"
    );
    shell(&script).succeeded();
}

#[test]
fn where_the_binary_cannot_run_the_reason_is_given() {
    let container = Container::start(POCL, "");
    container.exec("rm /lib64/ld-linux-x86-64.so.2").succeeded();
    assert!(
        enter(&container, "")
            .to_string()
            .contains("it lacks the linker")
    );
    shell(&format!("docker kill {0}; docker wait {0}", container.name)).succeeded();
    assert!(
        enter(&container, "")
            .to_string()
            .contains("the container does not run")
    );
}
