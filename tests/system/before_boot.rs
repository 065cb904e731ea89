//! The hardware of an image: from its device trees and kernel, or from `--board`.

use crate::disk_images::{Build, LIBS};

const GPU: &str = r#"gpu@38000000 { compatible = "fsl,imx8-gpu-ss"; };"#;

fn device_tree(build: &Build, file: &str, chip: &str, nodes: &str) {
    let source = format!(
        r#"/dts-v1/; / {{ model = "Board"; compatible = "acme,board", "{chip}"; {nodes} }};"#
    );
    build.run(&format!("echo '{source}' | dtc -q -@ -p 512 -o {file}"));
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
        "imx8mpevk",
        "imx8qmmek",
        "imx8mp-lpddr4-evk",
    ] {
        build.finds(&format!("--root root --board {board}"), &[]);
    }
    for board in [
        "imx8mm",
        "'Verdin iMX8M Mini'",
        "'i.MX 93'",
        "'i.MX 8M Nano UltraLite'",
        "am335x-evm",
    ] {
        build.finds(
            &format!("--root root --board {board}"),
            &["no-opencl-hardware"],
        );
    }
    for board in [
        "rk3588",
        "'Orange Pi 5'",
        "'Verdin AM62'",
        "am62xx-evm",
        "rock-5b",
        "raspberrypi4-64",
    ] {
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
        "is unknown, and no file has that name",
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
        "ext4 root a.fs; mkfs.erofs --quiet b.fs root; card dos a.fs b.fs; cldoctor --image card.img --partition 1 --require gpu",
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
        "no-gpu.dtbo in /boot/overlays.txt: it was not found",
    );
    let screen = build.run("LC_ALL=C cldoctor --root root --board on");
    assert!(screen.contains("? Hardware"), "{screen}");
}

#[test]
fn the_tree_and_overlays_that_each_boot_loader_names_count() {
    let build = Build::mended();
    let off = r#"gpu: gpu@38000000 { compatible = "fsl,imx8-gpu-ss"; status = "disabled"; };"#;
    device_tree(&build, "on.dtb", "fsl,imx8mp", GPU);
    device_tree(&build, "off.dtb", "fsl,imx8mp", off);
    build.run(
        r#"echo '/dts-v1/; /plugin/; &gpu { status = "okay"; };' | dtc -q -o gpu.dtbo
        echo '/dts-v1/; / { kms { imx8mp = "gpu"; }; };' | dtc -q -o overlay_map.dtb
        mkdir -p boot/dtb/nxp boot/overlays boot/extlinux; mv on.dtb off.dtb boot/dtb/nxp
        cp gpu.dtbo boot/overlays/nxp-3d.dtbo; mv gpu.dtbo overlay_map.dtb boot/overlays
        for number in $(seq 200); do cp boot/dtb/nxp/on.dtb boot/dtb/a$number.dtb; done; ext4 root root.fs"#,
    );
    let extlinux = "extlinux/extlinux.conf";
    for (file, content, status) in [
        (
            extlinux,
            r"default b\nlabel a\n fdt /dtb/nxp/on.dtb\nlabel b\n fdt ../dtb/nxp/off.dtb",
            1,
        ),
        (
            extlinux,
            r"label b\n fdt /dtb/nxp/off.dtb\n fdtoverlays /overlays/gpu.dtbo",
            0,
        ),
        (extlinux, r"label b\n fdt /dtb/lost.dtb", 2),
        (
            "armbianEnv.txt",
            r"fdtfile=nxp/off.dtb\noverlay_prefix=nxp",
            1,
        ),
        (
            "armbianEnv.txt",
            r"fdtfile=nxp/off.dtb\noverlay_prefix=nxp\noverlays=3d",
            0,
        ),
        ("config.txt", r"device_tree=off.dtb\r\n#dtoverlay=kms", 1),
        (
            "config.txt",
            r"device_tree=off.dtb\r\n[cm5]\r\ndtoverlay=dwc2\r\n[all]\r\ndtoverlay=kms,cma-256",
            0,
        ),
        (
            "config.txt",
            r"device_tree=off.dtb\n[pi4]\ndtoverlay=kms",
            2,
        ),
    ] {
        build.run(&format!(
            "printf '{content}\\n' >boot/{file}
            rm -rf boot.fs tezi; mkfs.vfat -C boot.fs 8192; mcopy -s -i boot.fs boot/* ::; card dos boot.fs root.fs
            mkdir tezi; tar -C boot -czf tezi/core.bootfs.tar.gz .; tar -C root -czf tezi/core.tar.gz .
            echo '{{}}' >tezi/image.json; cp libGAL.so tezi/u-boot.img; tar -cf tezi.tar tezi; rm boot/{file}"
        ));
        for image in ["card.img", "tezi.tar"] {
            let ran = build.attempt(&format!(
                "cldoctor --image {image} --board imx8mp --require gpu"
            ));
            assert_eq!(ran.status, Some(status), "{image}, {content}: {ran:?}");
        }
    }
    build.finds("--image card.img --board on", &[]);
}

#[test]
fn a_module_must_be_built_for_its_kernel() {
    let build = Build::mended();
    let source = r#"const char info[] __attribute__((section(".modinfo"))) = "vermagic=5.15.71 SMP preempt mod_unload aarch64";"#;
    build.run(&format!(
        "echo '{source}' | aarch64-linux-gnu-gcc -xc -c - -o galcore.ko; xz -k galcore.ko"
    ));
    for (release, file, expected) in [
        ("5.15.71", "galcore.ko", &[][..]),
        ("6.6.52-lts", "galcore.ko", &["kernel-driver-missing"]),
        ("6.6.52-lts", "galcore.ko.xz", &["kernel-driver-missing"]),
    ] {
        build.run(&format!(
            "rm -rf root/lib/modules; install -D -t root/lib/modules/{release}/updates {file}; tar -C root -czf root.tgz ."
        ));
        for target in ["--root root", "--image root.tgz --board imx8mp"] {
            let diagnosis = build.finds(target, expected).to_string();
            assert_eq!(
                diagnosis.contains("built for Linux 5.15.71"),
                !expected.is_empty()
            );
        }
    }
}

#[test]
fn a_users_access_comes_from_the_images_udev_rules_and_groups() {
    let build = Build::mended();
    build.run(
        r#"cd root/etc; printf 'root:x:0:0::/:\nweston:x:1000:1000::/tmp:\n' >passwd; printf 'root:x:0:\nvideo:x:44:\n' >group
        mkdir -p udev/rules.d; echo 'KERNEL=="galcore",  MODE="0660", GROUP="video"' >udev/rules.d/10-imx.rules"#,
    );
    let flags = "--image root.tgz --board imx8mp --user weston";
    let pack = |change: &str| build.run(&format!("{change}; tar -C root -czf root.tgz ."));
    pack("true");
    let diagnosis = build.finds(flags, &["device-permission"]).to_string();
    assert!(diagnosis.contains("weston video"), "{diagnosis}");
    pack("sed -i s/44:/44:weston/ root/etc/group");
    assert!(
        build
            .run(&format!("cldoctor {flags}"))
            .contains("/dev/galcore is accessible")
    );
    pack(
        "cd root/etc; mkdir -p systemd/system/a.wants; printf '[Service]\\nUser=weston\\nPrivateDevices=yes\\n' >systemd/system/a.wants/app.service; cd ../..",
    );
    let ran = build.attempt(&format!("cldoctor {flags} --require gpu"));
    assert!(
        ran.status == Some(2) && ran.stderr.contains("app.service"),
        "{ran:?}"
    );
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
