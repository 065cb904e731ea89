//! The module, the device tree and udev. A fix that claims to last must survive a new node and a
//! reboot.

use std::process::Command;

use serde_json::Value;

use crate::answers::{Ran, assert_faults, faults};
use crate::machine::{self, CLDOCTOR, assert_says};

/// The board's disk is judged on this machine as the booted board was. The disk holds the device
/// tree `imx8` itself.
#[track_caller]
fn assert_foreseen(device_tree: &str, after_boot: &Value) {
    let (files, mut command) = (
        machine::directory(),
        Command::new(env!("CARGO_BIN_EXE_cldoctor")),
    );
    command.args(["--format", "json", "--image", &format!("{files}/disk.img")]);
    if device_tree != "imx8" {
        command.args(["--board", &format!("{files}/{device_tree}.dtb")]);
    }
    let before = Ran::of(&mut command).json();
    assert_faults(&before, &faults(after_boot));
    assert_says(&before, "i.MX 8QuadMax");
}

#[test]
fn a_healthy_board_is_foreseen_from_its_disk() {
    machine::on("imx8", |board| {
        assert_foreseen(
            "imx8",
            &board.finds("dev", &format!("judge >&2; {CLDOCTOR}"), &[]),
        )
    });
}

#[test]
fn a_udev_rule_that_wins_is_named_and_overridden_for_good() {
    machine::on("imx8", |board| {
        for (file, operator) in [("99-hardening", "="), ("10-hardening", ":=")] {
            let rule = format!(r#"SUBSYSTEM=="gpu_class", MODE{operator}"0600""#);
            board.run(
                "root",
                &format!("echo '{rule}' >/etc/udev/rules.d/{file}.rules"),
            );
            board.renew_node();
            board.fails("dev", "judge");
            assert_says(&board.finds("dev", CLDOCTOR, &["device-permission"]), file);
            board.run("dev", "cldoctor fix --timeout 100 | sudo sh; judge");
            board.renew_node();
            board.run(
                "dev",
                "judge; sudo rm /etc/udev/rules.d/*-hardening.rules /etc/udev/rules.d/*cldoctor*",
            );
        }
    });
}

#[test]
fn reboot_keeps_the_cure_of_a_blacklist() {
    for (device_tree, fault) in [
        ("plain", "device-node-missing"),
        ("imx8", "kernel-driver-missing"),
    ] {
        machine::on(device_tree, |board| {
            let block =
                "modprobe -r galcore; mkdir -p /etc/modprobe.d; echo 'blacklist galcore' >/etc/modprobe.d/gpu.conf
                echo 'install galcore /bin/false' >/usr/lib/modprobe.d/vendor.conf";
            board.run("root", block);
            board.fails("dev", "judge");
            let diagnosis = board.finds("dev", CLDOCTOR, &[fault]);
            assert_says(
                &diagnosis,
                "/etc/modprobe.d/gpu.conf and /usr/lib/modprobe.d/vendor.conf",
            );
            board.apply("root", &diagnosis, "target");
            board.run("dev", "udevadm settle; judge");
            board.reboot();
            board.run(
                "dev",
                "judge; sudo rm /etc/modules-load.d/galcore.conf /etc/modprobe.d/* /usr/lib/modprobe.d/vendor.conf",
            );
        });
    }
}

#[test]
fn tree_that_names_the_gpu_as_mainline_does_is_blamed_and_no_module_is_advised() {
    machine::on("mainline", |board| {
        board.fails("dev", "sudo modprobe galcore; judge");
        board.run("root", "modprobe -r galcore");
        let diagnosis = board.finds("dev", CLDOCTOR, &["kernel-driver-missing"]);
        assert_says(
            &diagnosis,
            "calls the GPU vivante,gc, but the module galcore takes only fsl,imx8-gpu-ss",
        );
        assert_foreseen("mainline", &diagnosis);
    });
}

#[test]
fn tree_that_switches_the_gpu_off_is_blamed() {
    machine::on("disabled", |board| {
        board.fails("dev", "judge");
        let diagnosis = board.finds("dev", CLDOCTOR, &["kernel-driver-missing"]);
        assert_says(&diagnosis, "switches the Vivante GPU off");
        assert_foreseen("disabled", &diagnosis);
    });
}

#[test]
fn a_healthy_torizon_host_has_no_error_and_one_without_its_module_has() {
    machine::on("imx8", |board| {
        let torizon = format!(
            "echo ID=torizon >/run/os-release; mkdir -p /run/hide/usr/lib/aarch64-linux-gnu; cd /run/hide/usr/lib/*
            for name in libOpenCL.so.1 libOpenCL.so.1.0.0 libVivanteOpenCL.so; do [ -e $name ] || mknod $name c 0 0; done
            unshare -m sh -ec 'mount --bind /run/os-release /etc/os-release
                mount -t overlay none -o lowerdir=$PWD:/usr/lib/${{PWD##*/}} /usr/lib/${{PWD##*/}}; {CLDOCTOR}'"
        );
        assert_says(
            &board.finds("root", &torizon, &[]),
            "FROM torizon/debian-imx8",
        );
        board.run("root", "modprobe -r galcore");
        let diagnosis = board.finds("root", &torizon, &["kernel-driver-missing"]);
        board.apply("root", &diagnosis, "target");
        board.run(
            "root",
            "udevadm settle; judge; rm /etc/modules-load.d/galcore.conf",
        );
    });
}
