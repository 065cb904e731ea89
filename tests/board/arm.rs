//! The probe, the watcher and `run` on Arm, which need a real kernel: qemu-user has no ptrace.

use crate::answers::assert_healthy;
use crate::machine::{self, CLDOCTOR, assert_says};

fn watches(tree: &str, program: &str) {
    let inside = |more: &str| {
        let mounts = format!(
            "for it in proc sys dev usr/local/bin; do mount --rbind /$it {tree}/$it; done; {more}"
        );
        format!("unshare -m sh -ec '{mounts} exec chroot {tree} \"$@\"' -")
    };
    let (plain, acme) = (
        inside(""),
        inside(&format!(
            "mount --bind {tree}/opt/acme/libacme.so {tree}/usr/lib/*/libVivanteOpenCL.so;"
        )),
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
        assert_healthy(
            &board
                .attempt("root", &format!("{plain} {cldoctor} run -- judge"))
                .json(),
        );
    });
}

#[test]
fn the_aarch64_build_watches_a_driver_and_follows_a_program() {
    watches("/opt/arm64", "cldoctor");
}

#[test]
fn the_armv7_build_does_so_in_an_armhf_tree() {
    watches("/opt/armhf", "cldoctor-armv7");
}
