//! The probe, the watcher and `run` on Arm, which need a real kernel: qemu-user has no ptrace.

use crate::answers::assert_healthy;
use crate::call_cases;
use crate::machine::{self, CLDOCTOR, assert_says};

/// Starts a command that runs in the tree, after `more`.
fn inside(tree: &str, more: &str) -> String {
    let mounts = format!(
        "for it in proc sys dev usr/local/bin; do mount --rbind /$it {tree}/$it; done; {more}"
    );
    format!("unshare -m sh -ec '{mounts} exec chroot {tree} \"$@\"' -")
}

fn wraps_calls(tree: &str, program: &str) {
    let run = format!("{program} --probe none --format json run --");
    let with = |directory: &str| {
        // As on a board that has only the vendor's libOpenCL: no driver is registered.
        let setting =
            format!("mount -t tmpfs none {tree}/etc/OpenCL; export LD_LIBRARY_PATH={directory};");
        format!("{} {run}", inside(tree, &setting))
    };
    machine::on("imx8", |board| {
        for case in call_cases::all() {
            let ran = board.attempt(
                "root",
                &format!("{} user {}", with("/opt/strict"), case.name),
            );
            case.check(&ran.stdout);
            assert!(
                ["", "7\n", "a signal\n7\n"].contains(&&*ran.stderr),
                "{ran:?}"
            );
        }
        for (directory, command, words) in [
            ("/opt/strict", "user late 5000", "launched 5000 kernels"),
            ("/opt/strict/mute", "user threads", "launched 148 kernels"),
            (
                "/opt/strict",
                "sh -c 'echo gpu: page fault >/dev/kmsg; user read'",
                "gpu: page fault",
            ),
            (
                "/opt/strict",
                "seeker calls it",
                "looked for clCreateCommandQueueWithProperties",
            ),
        ] {
            let ran = board.attempt("root", &format!("{} {command}", with(directory)));
            assert_says(&ran.json(), words);
        }
    });
}

fn watches(tree: &str, program: &str) {
    let (plain, acme) = (
        inside(tree, ""),
        inside(
            tree,
            &format!(
                "mount --bind {tree}/opt/acme/libacme.so {tree}/usr/lib/*/libVivanteOpenCL.so;"
            ),
        ),
    );
    let cldoctor = CLDOCTOR.replace("cldoctor", program);
    machine::on("imx8", |board| {
        board.fails("root", &format!("{acme} judge"));
        assert_says(
            &board.finds(
                "root",
                &format!("{acme} {cldoctor}"),
                &["runtime-part-missing"],
            ),
            "/opt/acme/kernels.bin",
        );
        // Only the command itself sets the variable, so only following it can show the fault.
        let command = "/bin/sh -c 'OCL_ICD_VENDORS=/nowhere judge'";
        let diagnosis = board.finds(
            "root",
            &format!("{plain} {cldoctor} run -- {command}"),
            &["variable-hides-drivers"],
        );
        assert_eq!(diagnosis["program"]["exit"]["status"], 1);
        let ran = board.attempt("root", &format!("{plain} {cldoctor} run -- judge"));
        assert_healthy(&ran.json());
        assert_says(&ran.json(), "launched 1 kernel on Mock GPU");
    });
}

#[test]
fn a_failed_build_on_mesas_mali_driver_is_named() {
    // A SPIR-V library with no function, since the real libclc takes minutes here.
    let words: [u32; 16] = [
        0x0723_0203,
        0x1_0000,
        0,
        1,
        0,
        0x2_0011,
        4,
        0x2_0011,
        5,
        0x2_0011,
        6,
        0x2_0011,
        11,
        0x3_000e,
        2,
        2,
    ];
    let bytes = words.into_iter().flat_map(u32::to_le_bytes);
    let library = String::from_iter(bytes.map(|byte| format!("\\{byte:03o}")));
    let setting = "export RUSTICL_ENABLE=panfrost PAN_GPU_ID=7212 OCL_ICD_VENDORS=rusticl.icd \
        SOURCE='kernel void blend_rows(global int *to, int v) { double x = v; *to = x * x; }'";
    let program = "env LD_PRELOAD=libpanfrost_noop_drm_shim.so user build";
    let script = format!(
        "printf '{library}' >/opt/mesa/usr/lib/clc/spirv64-mesa3d-.spv; {setting}
        {} cldoctor --probe none --format json run -- {program}",
        inside("/opt/mesa", "")
    );
    machine::on("imx8", |board| {
        let diagnosis = board.attempt("root", &script).json();
        assert_says(&diagnosis, "needs cl_khr_fp64");
        assert_says(&diagnosis, "Mali-G52 (Panfrost)");
    });
}

#[test]
fn the_aarch64_build_watches_a_driver_and_follows_a_program() {
    watches("/opt/arm64", "cldoctor");
}

#[test]
fn the_aarch64_wrapper_passes_every_case() {
    wraps_calls("/opt/arm64", "cldoctor");
}

#[test]
fn the_armv7_wrapper_passes_every_case() {
    wraps_calls("/opt/armhf", "cldoctor-armv7");
}

#[test]
fn the_armv7_build_does_so_in_an_armhf_tree() {
    watches("/opt/armhf", "cldoctor-armv7");
}
