//! `--enter`: the probe inside a real container, with what the workload has and no more.

use serde_json::Value;

use crate::board::Board;
use crate::docker::{self, Container, POCL, assert_faults, assert_healthy};
use crate::support::{CLDOCTOR, shell};

fn enter(container: &Container, flags: &str) -> Value {
    let script =
        format!("HOST_SECRET=1 cldoctor --format json --container {} --enter {flags} 7</etc/hostname", container.name);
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
    for flags in ["--cap-drop ALL --cap-add CHOWN", "--user 1000:1000 --group-add 44 -e HOME=/tmp"] {
        let files = docker::scratch();
        let directory = files.path().display();
        docker::compile("spy.c", &format!("{directory}/spy.so"), "");
        shell(&format!("mkdir -m 777 {directory}/out")).succeeded();
        let container =
            Container::start(POCL, &format!("{flags} -v {directory}/spy.so:/spy.so:ro -v {directory}/out:/spy"));
        enter(&container, "--probe list --env LD_PRELOAD=/spy.so");
        let same = "grep -E '^(Uid|Gid|Groups|CapEff|CapPrm|Seccomp):' /proc/1/status | diff - /spy/rights; diff /proc/1/cgroup /spy/cgroup";
        container.exec(same).succeeded();
        let seen = container.exec("cat /spy/seen").succeeded();
        assert!(seen.contains("/memfd:cldoctor"), "{seen}");
        assert!(["hostname", "HOST_SECRET", "written", CLDOCTOR].iter().all(|it| !seen.contains(it)), "{seen}");
    }
}

#[test]
fn the_device_cgroup_holds_for_the_probe() {
    let board = Board::new();
    let container = Container::start(&board.image, "-v /dev/test-gpu:/dev/test-gpu");
    let pid = shell(&format!("docker inspect -f '{{{{.State.Pid}}}}' {}", container.name)).succeeded();
    let diagnosis = board.on_host(&format!("cldoctor --format json --enter --pid {pid}")).json();
    assert_faults(&diagnosis, &["device-cgroup"]);
    assert!(diagnosis.to_string().contains("Operation not permitted"), "{diagnosis:#}");
}

#[test]
fn where_the_binary_cannot_run_the_reason_is_given() {
    let container = Container::start(POCL, "");
    container.exec("rm /lib64/ld-linux-x86-64.so.2").succeeded();
    assert!(enter(&container, "").to_string().contains("it lacks the linker"));
    shell(&format!("docker kill {0}; docker wait {0}", container.name)).succeeded();
    assert!(enter(&container, "").to_string().contains("the container does not run"));
}
