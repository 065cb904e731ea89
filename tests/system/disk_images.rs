//! One arm64 tree with a fault, built into each form by the real tools. Each form must give what
//! its directory gives.

use serde_json::Value;

use crate::docker::{self, assert_faults};
use crate::support::{Ran, shell, tree};

pub const LIBS: &str = "root/usr/lib/aarch64-linux-gnu";

/// `card TYPE FILE...` makes `card.img`, with each file as a partition.
const TOOLS: &str = r#"
ext4() { mke2fs -q -t ext4 -L "${2%.*}" -d "$1" "$2" 16M >/dev/null; }
card() {
    label=$1; shift
    rm -f card.img; truncate -s $((17 * $# + 2))M card.img
    (echo "label: $label"; for _; do echo ,17M; done) | sfdisk -q card.img
    at=1
    for part; do dd if=$part of=card.img bs=1M seek=$at conv=notrunc,sparse status=none; at=$((at + 17)); done
}
poke() { printf "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }
"#;

/// A directory with `root`, a Yocto system whose Vivante driver has lost libGAL. The library is
/// beside it.
pub struct Build(tempfile::TempDir);

impl Build {
    pub fn new() -> Self {
        let (build, debian) = (Self(docker::scratch()), tree("arm64"));
        let mock = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/drivers/mock.c");
        build.run(&format!(
            "mkdir -p {LIBS} root/etc/OpenCL/vendors root/usr/bin root/boot; ln -s usr/lib usr/bin root
            cp -L {debian}/lib/aarch64-linux-gnu/libc.so.6 {debian}/usr/lib/aarch64-linux-gnu/libOpenCL.so.1 {LIBS}
            cp -L {debian}/lib/ld-linux-aarch64.so.1 {LIBS}; ln -s aarch64-linux-gnu/ld-linux-aarch64.so.1 root/usr/lib
            cp {debian}/bin/dash root/usr/bin/sh
            printf 'ID=poky\\nPRETTY_NAME=Poky\\n' >root/usr/lib/os-release; ln -s ../usr/lib/os-release root/etc
            echo libVivanteOpenCL.so >root/etc/OpenCL/vendors/Vivante.icd
            aarch64-linux-gnu-gcc -shared -xc /dev/null -o libGAL.so
            aarch64-linux-gnu-gcc -w -shared -fPIC {mock} -Wl,--no-as-needed -L. -lGAL -o {LIBS}/libVivanteOpenCL.so"
        ));
        build
    }

    pub fn mended() -> Self {
        let build = Self::new();
        build.run(&format!("cp libGAL.so {LIBS}"));
        build
    }

    pub fn attempt(&self, script: &str) -> Ran {
        shell(&format!("{TOOLS}cd {}\n{script}", self.0.path().display()))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.attempt(script).succeeded()
    }

    #[track_caller]
    pub fn finds(&self, arguments: &str, expected: &[&str]) -> Value {
        let diagnosis = self
            .attempt(&format!("cldoctor --format json {arguments}"))
            .json();
        assert_faults(&diagnosis, expected);
        diagnosis
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, cause: &str) {
        let ran = self.attempt(&format!("timeout 60 cldoctor {arguments}"));
        assert!(
            ran.status == Some(2) && ran.stdout.is_empty() && ran.stderr.contains(cause),
            "{arguments}: {ran:?}"
        );
    }

    /// The first line, once the findings have been compared with those of the directory.
    #[track_caller]
    fn is_like_its_directory(&self, arguments: &str) -> String {
        let essence = |diagnosis: &Value| {
            let findings = diagnosis["findings"].as_array().unwrap().iter();
            let of_files = findings.filter(|finding| finding["id"] != "not-checked");
            Vec::from_iter(
                of_files
                    .map(|it| ["id", "severity", "summary", "evidence"].map(|key| it[key].clone())),
            )
        };
        let [directory, image] =
            ["--root root", arguments].map(|it| self.finds(it, &["missing-dependency"]));
        assert_eq!(essence(&image), essence(&directory), "{arguments}");
        assert!(!image.to_string().contains("Dockerfile"), "{image:#}");
        image["system"].as_str().unwrap().to_owned()
    }
}

#[test]
fn file_systems_and_tarballs_give_what_their_directory_gives() {
    let build = Build::new();
    build.run(
        "mkdir out; ext4 root out/ext4; mke2fs -q -t ext2 -b 1024 -d root out/ext2 16M
        for packer in gzip xz zstd lz4; do mksquashfs root out/squashfs-$packer -comp $packer -quiet -no-progress; done
        tar -C root -cf out/tar .; bzip2 -k out/tar",
    );
    for file in build.run("ls out").lines() {
        build.is_like_its_directory(&format!("--image out/{file}"));
    }
}

#[test]
fn a_card_is_read_plain_compressed_or_piped_by_any_user() {
    let build = Build::new();
    build.run(
        "ext4 root rootfs.fs; mkdir -p data/etc; ext4 data data.fs; mkfs.vfat -C boot.fs 4096",
    );
    for label in ["dos", "gpt"] {
        build.run(&format!("card {label} boot.fs data.fs rootfs.fs"));
        assert!(
            build
                .is_like_its_directory("--image card.img")
                .contains("partition 3 (ext4, rootfs)")
        );
    }
    for packer in ["gzip", "xz -1", "zstd", "bzip2"] {
        build.run(&format!("{packer} <card.img >packed"));
        build.is_like_its_directory("--image packed");
    }
    let as_nobody = "cp $(command -v cldoctor) .; cat card.img | setpriv --reuid 65534 env PATH= ./cldoctor --image - -q";
    assert!(
        build
            .attempt(as_nobody)
            .stdout
            .contains("missing-dependency")
    );
}

#[test]
fn of_two_roots_the_first_is_taken_and_the_other_is_named() {
    let build = Build::new();
    build.run(&format!(
        "ext4 root a.fs; cp libGAL.so {LIBS}; ext4 root b.fs; card gpt a.fs b.fs"
    ));
    assert!(
        build
            .finds("--image card.img", &["missing-dependency"])
            .to_string()
            .contains("partition 2 (ext4, b)")
    );
    build.finds("--image card.img --partition 2", &[]);
    build.finds("--image card.img --partition b", &[]);
    build.refuses("--image card.img --partition 3", "it has no partition 3");
}

#[test]
fn ostree_is_judged_by_the_deployment_that_would_boot() {
    let build = Build::new();
    build.run(&format!(
        "deploy() {{
            ostree commit --repo ota/ostree/repo -b os commit; ostree admin deploy --sysroot ota --os torizon os
            chattr -i ota/ostree/deploy/*/deploy/*.[0-9] || true
        }}
        mkdir ota; ostree admin init-fs ota; ostree admin os-init --sysroot ota torizon
        cp -a root commit; mv commit/etc commit/usr; install -D /dev/null commit/usr/lib/modules/6.6/vmlinuz
        ln -sf ../lib/os-release commit/usr/etc
        cp libGAL.so commit/usr/lib; deploy; rm commit/usr/lib/libGAL.so; deploy
        tar -C ota --zstd -cf os.ota.tar.zst .; ext4 ota otaroot.fs; card dos otaroot.fs
        [ $(ls -d ota/ostree/deploy/*/deploy/*.0 | wc -l) = 2 ] && [ -d {LIBS} ]"
    ));
    for arguments in ["--root ota", "--image os.ota.tar.zst", "--image card.img"] {
        assert!(
            build
                .is_like_its_directory(arguments)
                .contains("OSTree deployment")
        );
    }
    build.is_like_its_directory("--root commit");
}

#[test]
fn what_is_no_root_is_refused() {
    let build = Build::new();
    build.run("mkdir deploy; touch deploy/core.wic; ext4 deploy data.fs; tar -cf deploy.tar deploy; card gpt data.fs");
    for arguments in [
        "--root deploy",
        "--image data.fs",
        "--image deploy.tar",
        "--image card.img",
    ] {
        build.refuses(arguments, "no root file system");
    }
}

#[test]
fn a_bad_image_is_refused_with_its_cause() {
    let build = Build::new();
    build.run(
        "ext4 root root.fs; mksquashfs root root.sq -quiet -no-progress; card dos root.fs root.fs",
    );
    let cases = [
        ("head -c 9M card.img >bad", "cut short"),
        ("head -c 1M root.fs >bad", "cut short"),
        ("head -c 99K root.sq >bad", "cut short"),
        ("gzip <card.img | head -c 99K >bad", "cut short"),
        (
            r"cp card.img bad; poke bad 458 '\377\377\377\177'",
            "partition table is wrong",
        ),
        (
            r"cp card.img bad; poke bad 470 '\000\020\000\000'",
            "overlap",
        ),
        ("cp root.fs bad; poke bad 1200 broken", "corrupt"),
        (
            "cp root.fs bad; debugfs -wR 'zap_block -f /etc/OpenCL/vendors -p 85 0' bad",
            "corrupt",
        ),
        (
            "cp root.fs bad; debugfs -wR 'ln /usr /usr/lib/again' bad",
            "directory loop",
        ),
        (
            "cp root.sq bad; poke bad 200 'not what zlib wrote'; poke bad $(($(wc -c <bad) - 4096)) x",
            "corrupt",
        ),
        (
            "truncate -s 17M bad; echo word | cryptsetup -q luksFormat --pbkdf pbkdf2 -i 1 bad",
            "LUKS",
        ),
        ("mkfs.erofs --quiet bad root", "EROFS"),
        ("truncate -s 128M bad; mkfs.btrfs -q bad", "btrfs"),
        (
            "mkfs.ubifs -r root -m 2048 -e 126976 -c 100 -o bad",
            "UBIFS",
        ),
        (
            "mkfs.erofs --quiet part root; card gpt part; mv card.img bad",
            "partition 1: it is EROFS",
        ),
    ];
    for (making, cause) in cases {
        build.run(&format!("rm -f bad; {making}"));
        build.refuses("--image bad", cause);
    }
}

#[test]
fn the_step_for_a_yocto_image_mends_the_tree() {
    let build = Build::mended();
    build.run("mv root/etc/OpenCL/vendors/Vivante.icd root/etc/OpenCL; ext4 root root.fs");
    let recipe = docker::steps(
        &build.finds("--image root.fs", &["icd-misplaced"]),
        0,
        "image",
    )
    .concat();
    let (function, _) = recipe
        .split_once("ROOTFS_POSTPROCESS_COMMAND")
        .expect(&recipe);
    build.run(&format!(
        "IMAGE_ROOTFS=$PWD/root; {function}\n{}",
        function.split('(').next().unwrap()
    ));
    build.finds("--root root", &[]);
}
