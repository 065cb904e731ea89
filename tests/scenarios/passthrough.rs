//! `passthrough` and `report --from`, run on the reports of scenarios, which can have nodes without
//! root.

use std::process::Command;

use serde_json::Value;

use crate::{released, reports, scenario};

fn cldoctor(report: &str, arguments: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("saved"), report).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cldoctor"));
    command
        .args(arguments.split(' '))
        .args(["--from", "saved"])
        .current_dir(directory.path());
    let output = command
        .env("CLDOCTOR_SYSTEM_RULES", "none")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn mali_board(lines: &str) -> String {
    let board = "== board\narch aarch64\nuse debian rk3588 mali\nset /dev/mali0 mode=660 group=44";
    reports::saved(&scenario::read(&format!("{board}\n{lines}"))[0]).0
}

#[test]
fn each_launcher_gets_the_node_and_its_group_in_its_own_terms() {
    let report = mali_board("user 0");
    for (launcher, expected) in [
        ("docker", "--device /dev/mali0 --group-add 44\n"),
        ("podman", "--device /dev/mali0 --group-add 44\n"),
        (
            "compose",
            "    devices:\n      - \"/dev/mali0:/dev/mali0\"\n    group_add:\n      - \"44\"\n",
        ),
        (
            "kubernetes",
            "#   /dev/mali0 (c 10:121)\nspec:\n  securityContext:\n    supplementalGroups: [44]\n",
        ),
        (
            "systemd",
            "DeviceAllow=/dev/mali0 rw\nSupplementaryGroups=44\n",
        ),
    ] {
        let printed = cldoctor(&report, &format!("passthrough --for {launcher}"));
        assert!(printed.ends_with(expected), "{launcher}: {printed}");
    }
}

#[test]
fn podman_goes_by_the_user_who_made_the_report() {
    let printed = cldoctor(&mali_board("user 1000 44"), "passthrough --for podman");
    assert_eq!(printed, "--device /dev/mali0 --group-add keep-groups\n");
}

#[test]
fn an_optional_node_is_passed_beside_the_gpus_own_and_never_alone() {
    let heap = "node /dev/dma_heap/system 251:0 mode=666";
    let printed = cldoctor(&mali_board(heap), "passthrough");
    assert_eq!(
        printed,
        "--device /dev/mali0 --device /dev/dma_heap/system --group-add 44\n"
    );
    assert_eq!(
        cldoctor(
            &mali_board(&format!("{heap}\nremove /dev/mali0")),
            "passthrough"
        ),
        ""
    );
}

#[test]
fn a_containers_report_keeps_its_host_and_passthrough_goes_by_that() {
    let mut reports = released::files_in("reports", 320)
        .into_iter()
        .map(|(_, content)| content);
    let report = reports
        .find(|report| report.contains("\"host\": {") && report.contains("device-node-missing"))
        .unwrap();
    let [original, again] = [report, &cldoctor(report, "report -o -")]
        .map(|it| serde_json::from_str::<Value>(it).unwrap());
    assert!(
        original["host"]["nodes"].is_object()
            && again["host"]["nodes"] == original["host"]["nodes"]
    );
    assert!(cldoctor(report, "passthrough").starts_with("--device /dev/galcore"));
}

#[test]
fn nvidias_toolkit_is_asked_in_the_way_that_is_installed() {
    let (hook, cdi) = (
        "file /usr/bin/nvidia-container-runtime-hook x",
        "file /etc/cdi/nvidia.yaml \"kind: nvidia.com/gpu\"",
    );
    for (installed, launcher, expected) in [
        (hook, "docker", "--gpus all\n"),
        (
            hook,
            "compose",
            "{driver: \"nvidia\", count: all, capabilities: [gpu, compute]}\n",
        ),
        (hook, "podman", "--device /dev/nvidia-uvm\n"),
        (cdi, "docker", "--device nvidia.com/gpu=all\n"),
        (cdi, "podman", "--device nvidia.com/gpu=all\n"),
    ] {
        let report = reports::saved(
            &scenario::read(&format!(
                "== host\narch x86-64\nuse debian nvidia\n{installed}"
            ))[0],
        )
        .0;
        let printed = cldoctor(&report, &format!("passthrough --for {launcher}")).replace('\'', "");
        assert!(printed.ends_with(expected), "{launcher}: {printed}");
    }
}

#[test]
fn a_file_form_says_why_it_is_empty() {
    assert!(
        cldoctor(
            &mali_board("remove /dev/mali0"),
            "passthrough --for compose"
        )
        .starts_with("# There is a Mali")
    );
}
