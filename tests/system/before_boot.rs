//! The hardware of an image: from its device trees and kernel, or from `--board`.

use crate::disk_images::{Build, LIBS};

const GPU: &str = r#"gpu@38000000 { compatible = "fsl,imx8-gpu-ss"; };"#;

fn device_tree(build: &Build, file: &str, chip: &str, nodes: &str) {
    let source = format!(
        r#"/dts-v1/; / {{ model = "Board"; compatible = "acme,board", "{chip}"; {nodes} }};"#
    );
    build.run(&format!("echo '{source}' | dtc -q -p 512 -o {file}"));
}

#[test]
fn a_board_is_taken_as_people_write_it() {
    let build = Build::mended();
    build.finds("--root root --strict", &[]);
    for board in [
        "imx8mp",
        "'Verdin iMX8M Plus'",
        "i.MX8MP",
        "verdin-imx8mp",
        "'Apalis iMX8'",
    ] {
        build.finds(&format!("--root root --board {board}"), &[]);
    }
    for board in ["imx8mm", "'Verdin iMX8M Mini'", "'i.MX 93'"] {
        build.finds(
            &format!("--root root --board {board}"),
            &["no-opencl-hardware"],
        );
    }
    for board in ["rk3588", "'Orange Pi 5'", "'Verdin AM62'"] {
        assert_eq!(
            build
                .attempt(&format!("cldoctor --root root --board {board}"))
                .status,
            Some(1),
            "{board}"
        );
    }
    // A root's own /dev says nothing of the nodes after boot.
    build.run("mkdir -p root/dev; mknod root/dev/null c 1 3; mknod root/dev/zero c 1 5");
    build.finds("--root root --board imx8mp", &[]);
    build.refuses(
        "--root root --board toaster",
        "no board or chip that cldoctor knows",
    );
    build.refuses("--root root --board libGAL.so", "--board takes a name");
}

#[test]
fn device_trees_count_where_they_agree() {
    let build = Build::mended();
    device_tree(&build, "on.dtb", "fsl,imx8mp", GPU);
    device_tree(
        &build,
        "off.dtb",
        "fsl,imx8mp",
        &format!(r#"soc {{ status = "disabled"; {GPU} }};"#),
    );
    build.run("mkfs.vfat -C boot.fs 4096; mcopy -i boot.fs off.dtb ::; ext4 root root.fs; card dos boot.fs root.fs");
    let diagnosis = build.finds("--image card.img", &["kernel-driver-missing"]);
    assert!(diagnosis.to_string().contains("off.dtb"), "{diagnosis:#}");
    build.finds("--image card.img --board on.dtb", &[]);

    build.run("mv on.dtb off.dtb root/boot; head -c 99 root/boot/on.dtb >cut.dtb");
    assert!(
        build
            .finds("--root root", &[])
            .to_string()
            .contains("--board")
    );
    build.finds("--root root --board off", &["kernel-driver-missing"]);
    build.finds("--root root --board on", &[]);
    build.refuses("--root root --board cut.dtb", "cut short");
}

#[test]
fn a_gate_that_skipped_a_tree_or_a_partition_does_not_pass() {
    let build = Build::mended();
    let is_open = |target: &str, reason: &str| {
        assert_eq!(
            build.attempt(&format!("cldoctor {target}")).status,
            Some(0),
            "{target}"
        );
        for gate in ["--require gpu", "--strict --quiet"] {
            let ran = build.attempt(&format!("cldoctor {target} {gate}"));
            assert!(
                ran.status == Some(2) && ran.stderr.contains(reason),
                "{target} {gate}: {ran:?}"
            );
        }
    };
    build.run(
        "ext4 root a.fs; ext4 root b.fs; card dos a.fs b.fs; cldoctor --image card.img --partition 1 --require gpu",
    );
    is_open("--image card.img", "may be a root too");

    build.run(
        "echo '/dev/mmcblk0p3 /opt ext4 defaults 0 2' >root/etc/fstab; tar -C root -cf root.tar .; rm root/etc/fstab",
    );
    is_open("--image root.tar", "another partition on /opt");

    device_tree(&build, "root/boot/on.dtb", "fsl,imx8mp", GPU);
    build.run("cldoctor --root root --require gpu; head -c 99 root/boot/on.dtb >root/boot/cut.dtb");
    is_open("--root root", "cut.dtb: it is cut short");
    build.run("cldoctor --root root --require gpu --board on");
    build.run("rm root/boot/cut.dtb; echo fdt_overlays=no-gpu.dtbo >root/boot/overlays.txt");
    is_open(
        "--root root --board on",
        "the overlays that /boot/overlays.txt names",
    );
    build.run(
        "cd root/boot; rm overlays.txt; for number in $(seq 200); do cp on.dtb a$number.dtb; done",
    );
    is_open("--root root --board imx8mp-evk", "only the first 128");
}

#[test]
fn a_kernel_driver_that_was_not_built_is_an_error() {
    let build = Build::mended();
    device_tree(&build, "root/boot/board.dtb", "fsl,imx8mp", GPU);
    build.run(
        "mkdir -p root/lib/modules/6.6.0; cd root/lib/modules/6.6.0; echo kernel/fs/fuse.ko: >modules.dep
        echo kernel/fs/ext4.ko >modules.builtin
        printf '# CONFIG_MXC_GPU_VIV is not set\\nCONFIG_DRM_ETNAVIV=y\\n' >../../../../boot/config-6.6.0",
    );
    let diagnosis = build
        .finds("--root root", &["kernel-driver-missing"])
        .to_string();
    assert!(
        diagnosis.contains("kernel-module-imx-gpu-viv") && !diagnosis.contains("modprobe"),
        "{diagnosis}"
    );
    build.run(
        "echo extra/galcore.ko: >>root/lib/modules/6.6.0/modules.dep; echo >root/boot/config-6.6.0",
    );
    build.finds("--root root", &[]);
}

#[test]
fn a_required_driver_must_be_there_and_load() {
    let build = Build::mended();
    let status = |flags: &str| {
        build
            .attempt(&format!(
                "tar -C root -cf root.tar .; cldoctor --image root.tar {flags}"
            ))
            .status
            .unwrap()
    };
    let required = ["gpu", "vivante", "cpu", "mali", "gpu --board imx8mm"];
    assert_eq!(
        required.map(|word| status(&format!("--require {word}"))),
        [0, 0, 1, 1, 1]
    );
    build.run(&format!("rm {LIBS}/libGAL.so"));
    assert_eq!(
        ["", "--require vivante"]
            .map(|more| status(&format!("--ignore missing-dependency {more}"))),
        [0, 1]
    );
}
