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
        mke2fs -q -t ext4 -I 128 -d root out/small-inodes 16M 2>/dev/null
        mke2fs -q -t ext4 -O mmp,ea_inode,large_dir -d root out/features 16M; img2simg out/ext4 out/sparse
        for packer in lzop 'lzop -9 --crc32' lz4 'lz4 -l' lzma; do $packer <out/ext4 >out/$(echo $packer | tr -d ' '); done
        gzip <out/sparse >image.gz; sha256sum image.gz >image.gz.sha256; mkdir folder; mv image.gz* folder; zip -qr out/zip folder
        mkdir -p deep/er; cp -a root deep/er; tar -cf out/deep deep; pixz <out/deep >out/pixz
        cp out/ext4 core.wic; touch core.wic.bmap; tar -czf out/wic core.wic*
        for packer in gzip xz zstd lz4 lzo lzma; do mksquashfs root out/squashfs-$packer -comp $packer -quiet -no-progress; done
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
fn of_two_roots_one_must_be_chosen() {
    let build = Build::new();
    build.run(&format!(
        "ext4 root a.fs; cp libGAL.so {LIBS}; ext4 root b.fs; card gpt a.fs b.fs"
    ));
    build.refuses(
        "--image card.img",
        "partition 1 (ext4, a) and partition 2 (ext4, b)",
    );
    build.finds("--image card.img --partition a", &["missing-dependency"]);
    build.finds("--image card.img --partition 2", &[]);
    build.finds("--image card.img --partition b", &[]);
    build.refuses("--image card.img --partition 3", "it has no partition 3");
}

#[test]
fn a_card_may_have_large_sectors_or_end_early() {
    let build = Build::new();
    build.run(
        r"ext4 root root.fs; truncate -s 20M ufs.img; printf 'g\nn\n\n256\n+17M\nw\n' | fdisk -b 4096 ufs.img
        dd if=root.fs of=ufs.img bs=1M seek=1 conv=notrunc status=none
        card gpt root.fs; truncate -s 17M card.img",
    );
    build.is_like_its_directory("--image ufs.img");
    build.is_like_its_directory("--image card.img");
}

/// The driver's library exists only in the journal.
#[test]
fn a_card_that_lost_power_gives_what_e2fsck_makes_of_it() {
    let build = Build::new();
    for (features, journal) in [
        ("-t ext3", ""),
        ("-t ext4 -O ^64bit,^metadata_csum -b 4096", ""),
        ("-t ext4 -O ^64bit", "-c -v 2"),
        ("-t ext4", "-c -v 3"),
    ] {
        build.run(&format!(
            r#"rm -f old; mke2fs -q {features} -d root old 16M; cp old new
            debugfs -wR 'write libGAL.so /usr/lib/libGAL.so' new
            size=$(dumpe2fs -h old | awk '/^Block size/ {{ print $3 }}')
            blocks=$(cmp -l old new | awk -v size=$size '{{ print int(($1 - 1) / size) }}' | uniq)
            for block in $blocks; do dd if=new bs=$size skip=$block count=1 status=none; done >changes
            list=$(echo $blocks | tr ' ' ,)
            cp old whole; printf "jo {journal}\njw -b $list changes\njc\n" | debugfs -w -f - whole
            cp old torn; printf "jo {journal}\njw -c -b $list changes\njc\n" | debugfs -w -f - torn"#
        ));
        for (file, expected) in [("whole", &[][..]), ("torn", &["missing-dependency"])] {
            build.finds(&format!("--image {file}"), expected);
            build.run(&format!("e2fsck -fy {file} || [ $? = 1 ]"));
            build.finds(&format!("--image {file}"), expected);
        }
    }
}

#[test]
fn other_partitions_are_where_fstab_puts_them() {
    let build = Build::new();
    build.run(
        "cp -a root top; mv top/usr usr; mkdir -p top/usr top/opt opt/lib; cp libGAL.so opt/lib; ext4 usr usr.fs; ext4 opt opt.fs
        echo '/dev/mmcblk0p2 /usr ext4 ro 0 0' >top/etc/fstab; ext4 top top.fs; card gpt top.fs usr.fs",
    );
    let title = build.is_like_its_directory("--image card.img");
    assert!(title.contains("partition 2 (ext4, usr) on /usr"), "{title}");
    for source in [
        "LABEL=opt",
        "UUID=$(blkid -s UUID -o value opt.fs)",
        "PARTUUID=$(sfdisk --part-uuid card.img 3)",
    ] {
        build.run(&format!(
            "card gpt top.fs usr.fs opt.fs
            printf '%s\\n' 'LABEL=usr /usr auto defaults' \"{source} /opt/ ext4 defaults 0 2\" >top/etc/fstab
            rm top.fs; ext4 top top.fs; dd if=top.fs of=card.img bs=1M seek=1 conv=notrunc status=none"
        ));
        build.finds(
            "--image card.img --require gpu --env LD_LIBRARY_PATH=/opt/lib",
            &[],
        );
    }
}

#[test]
fn a_hard_link_shows_the_drivers_build_in_every_form() {
    let build = Build::mended();
    build.run(&format!(
        "echo libmali.so.1 >root/etc/OpenCL/vendors/Vivante.icd; mv root/etc/OpenCL/vendors/Vivante.icd root/etc/OpenCL/vendors/mali.icd
        mv {LIBS}/libVivanteOpenCL.so {LIBS}/libmali.so.1; ln {LIBS}/libmali.so.1 {LIBS}/libmali-bifrost-g52-g13p0-gbm.so
        ext4 root root.fs; mksquashfs root root.sq -quiet -no-progress; tar -C root -czf root.tgz ."
    ));
    for form in [
        "--root root",
        "--image root.fs",
        "--image root.sq",
        "--image root.tgz",
    ] {
        build.finds(
            &format!("{form} --board rk3588"),
            &["wrong-driver-for-chip"],
        );
    }
}

#[test]
fn the_link_name_goes_beside_the_loader() {
    let build = Build::mended();
    build.run(&format!(
        "rm root/lib; mkdir -p root/lib/aarch64-linux-gnu; mv {LIBS}/ld-* {LIBS}/libc.so.6 root/lib/aarch64-linux-gnu
        mv root/usr/lib/ld-* root/lib"
    ));
    let diagnosis = build.finds("--root root --program mnn", &["link-name-missing"]);
    let step = docker::steps(&diagnosis, 0, "target").concat();
    build.run(&step.replace(" /", " root/"));
    build.finds("--root root --program mnn", &[]);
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
    build.run("mkdir deploy; touch deploy/core.manifest; ext4 deploy data.fs; tar -cf deploy.tar deploy; card gpt data.fs");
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
        ("mkfs.erofs --quiet bad root", "fsck.erofs --extract"),
        ("mkfs.jffs2 -r root -o bad", "JFFS2"),
        ("mkfs.cramfs root bad", "cramfs"),
        (
            "mke2fs -q -t ext4 -O inline_data -d root bad 16M",
            "a feature that cldoctor does not read",
        ),
        ("lzop <root.fs | head -c 99K >bad", "cut short"),
        ("lz4 <root.fs | head -c 99K >bad", "cut short"),
        (
            "lzop <root.fs >bad; poke bad 90000 'not what lzop wrote'",
            "corrupt",
        ),
        (
            "img2simg root.fs whole; head -c 99K whole >bad",
            "cut short",
        ),
        (
            "cp root.fs a.wic; cp root.fs b.wic; tar -cf bad a.wic b.wic",
            "several systems",
        ),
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
