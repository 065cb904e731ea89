//! Every form in which an image comes.

use std::process::Command;

use cldoctor::target::{Target, TargetKind, image};
use cldoctor::text;
use cldoctor::tree::Miss;
use cldoctor::tree::{DeviceNumber, Kind};
use serde_json::json;
use tar::EntryType;

use crate::build::*;

fn marked(mark: &str) -> [Vec<u8>; 1] {
    [tar().file("etc/mark", mark).end()]
}

fn mark(target: &Target) -> String {
    target.text("/etc/mark").unwrap()
}

#[test]
fn a_flat_tarball_has_no_user_and_no_environment() {
    let root = tar()
        .file("./manifest.json", "{}")
        .file("./etc/mark", "flat")
        .file("etc/.wh.mark", "");
    let root = root
        .file(
            "proc/self/status",
            "Uid:\t7\t7\t7\t7\nGid:\t7\t7\t7\t7\nGroups:\n",
        )
        .end();
    for pack in PACKINGS {
        for target in open_both_ways(&pack(&root)) {
            assert_eq!(
                (target.kind, mark(&target).as_str()),
                (TargetKind::Disk, "flat")
            );
            assert!(target.user.is_none() && target.environment.is_empty());
        }
        assert_eq!(
            image::read_flat(&mut &pack(&root)[..], &WANTED)
                .unwrap()
                .stat("/etc/mark")
                .unwrap()
                .size,
            4
        );
    }
}

#[test]
fn gzip_may_have_several_members_and_padding() {
    let [root] = marked("whole");
    let archive = [gzip(&root[..700]), gzip(&root[700..]), vec![0; 9000]].concat();
    assert_eq!(mark(&open(&archive).unwrap()), "whole");
}

#[test]
fn a_root_inside_one_directory_is_found() {
    let archive = tar()
        .file("rootfs/etc/mark", "inside")
        .directory("rootfs/usr")
        .end();
    assert_eq!(mark(&open(&archive).unwrap()), "inside");
}

#[test]
fn docker_save_is_read_however_it_and_its_layers_are_packed() {
    let base = tar()
        .file("etc/passwd", "app:x:1000:44::/home/app:/bin/sh\n")
        .file("etc/mark", "base")
        .end();
    let layers = [
        base.clone(),
        tar().end(),
        tar().file("etc/.wh.mark", "").file("srv/here", "1").end(),
        base,
    ];
    let settings =
        json!({ "User": "app", "Env": ["LD_LIBRARY_PATH=/opt/lib"], "WorkingDir": "/srv" });
    for (outer, inner) in PACKINGS
        .into_iter()
        .flat_map(|outer| PACKINGS.map(|inner| (outer, inner)))
    {
        let layers = layers.each_ref().map(|layer| inner(layer));
        for target in open_both_ways(&outer(&docker_save(&layers, settings.clone()))) {
            assert_eq!(mark(&target), "base");
            assert_eq!(target.text("here").as_deref(), Some("1"));
            assert_eq!(target.variable("LD_LIBRARY_PATH"), Some("/opt/lib"));
            assert_eq!(
                target.user.map(|user| (user.uid, user.gid)),
                Some((1000, 44))
            );
        }
    }
}

#[test]
fn an_index_yields_this_platform_or_else_the_first_that_is_present() {
    let native = [("x86_64", "amd64"), ("aarch64", "arm64")]
        .iter()
        .find(|(rust, _)| *rust == std::env::consts::ARCH);
    let native = native.map_or(std::env::consts::ARCH, |(_, go)| go);
    for (last, expected) in [(native, "last"), ("mips", "first present")] {
        let mut layout = Layout::default();
        let manifests = [
            layout.image("linux", "ppc64", &marked("its layer is removed")),
            json!({ "digest": "sha256:absent", "platform": { "os": "linux", "architecture": native } }),
            layout.image("unknown", "unknown", &[b"{}".to_vec()]),
            layout.image("linux", "s390x", &marked("first present")),
            layout.image("linux", last, &[zstd(&marked("last")[0])]),
        ];
        let nested = layout.blob(json!({ "manifests": manifests }).to_string());
        layout.0.pop_first();
        let directory = tempfile::tempdir().unwrap();
        layout.index(&[nested]).write(directory.path());
        assert_eq!(
            mark(
                &Target::image(directory.path().to_str().unwrap(), &WANTED.clone().into()).unwrap()
            ),
            expected
        );
        open_both_ways(&layout.tar())
            .iter()
            .for_each(|target| assert_eq!(mark(target), expected));
    }
}

#[test]
fn several_images_are_refused_by_name_but_several_tags_are_not() {
    let manifest =
        json!([{ "Config": "a", "RepoTags": ["a:1"] }, { "Config": "b", "RepoTags": ["b:2"] }]);
    assert_refused(
        &tar().file("manifest.json", manifest.to_string()).end(),
        "holds 2 images (a:1, b:2)",
    );

    let mut layout = Layout::default();
    let [one, other] = ["one", "other"].map(|mark| layout.image("linux", "arm64", &marked(mark)));
    let tagged = |image: &serde_json::Value, tag: &str| json!({ "digest": image["digest"], "annotations": { "org.opencontainers.image.ref.name": tag } });
    assert_refused(
        &layout
            .index(&[tagged(&one, "1"), tagged(&other, "2")])
            .tar(),
        "holds 2 images (1, 2)",
    );
    assert_refused(&layout.index(&[one.clone(), other]).tar(), "holds 2 images");
    assert_eq!(
        mark(&open(&layout.index(&[tagged(&one, "1"), tagged(&one, "2")]).tar()).unwrap()),
        "one"
    );
}

#[test]
fn a_layer_needs_no_end_mark_if_the_manifest_vouches_for_its_size() {
    let unmarked = [marked("bare")[0][..516].to_vec()];
    let mut layout = Layout::default();
    let image = layout.image("linux", "arm64", &unmarked);
    open_both_ways(&layout.index(&[image]).tar())
        .iter()
        .for_each(|target| assert_eq!(mark(target), "bare"));
    assert_refused(&docker_save(&unmarked, json!({})), "cut short");
}

#[test]
fn a_path_that_gives_no_image_says_why() {
    let refusal = |source: &str| {
        format!(
            "{:#}",
            Target::image(source, &WANTED.clone().into()).err().unwrap()
        )
    };
    for source in [
        "./absent",
        "/absent/image",
        "absent.tar",
        "out/absent.tar.gz",
        "absent/",
    ] {
        assert!(refusal(source).contains("does not exist"), "{source}");
    }
    assert!(refusal(tempfile::tempdir().unwrap().path().to_str().unwrap()).contains("--root"));
}

#[test]
fn names_modes_owners_and_devices_survive() {
    let long = format!("etc/{}", "long/".repeat(60));
    let mut node = header(EntryType::Char, b"dev/galcore", 0);
    node.set_device_major(199).unwrap();
    node.set_device_minor(3).unwrap();
    node.set_mode(0o2660);
    node.set_uid(3_000_000_000);
    let mut secret = header(EntryType::Regular, b"etc/secret", 0);
    secret.set_mode(0o600);
    let layer = (tar()
        .pax(&[("gid", b"44")])
        .raw(node, &[])
        .raw(secret, &[])
        .file(b"etc/caf\xe9", "latin"))
    .entry(
        EntryType::GNULongName,
        "././@LongLink",
        format!("{long}gnu\0"),
    )
    .file("cut", "gnu")
    .pax(&[
        ("SCHILY.xattr.user.x", b"a\nb\0"),
        ("path", format!("{long}pax").as_bytes()),
    ])
    .file("cut", "pax")
    .entry(
        EntryType::GNULongLink,
        "././@LongLink",
        format!("{long}pax\0"),
    )
    .symlink("link", "cut")
    .file("../../etc/./escape", "inside");
    for target in open_both_ways(&docker_save(&[layer.end()], json!({ "User": "1000" }))) {
        let meta = target.resolve("/dev/galcore").unwrap().meta;
        assert_eq!(
            (meta.kind, meta.mode, meta.uid, meta.gid),
            (Kind::CharDevice, 0o2660, 3_000_000_000, 44)
        );
        assert_eq!(
            meta.device,
            DeviceNumber {
                major: 199,
                minor: 3
            }
        );
        assert_eq!(
            target.read("/etc/secret", 9),
            Err(Miss::Denied {
                at: "/etc/secret".into()
            })
        );
        assert_eq!(
            target.text(&text::from_bytes(b"/etc/caf\xe9")).unwrap(),
            "latin"
        );
        assert_eq!(target.text(&format!("{long}gnu")).unwrap(), "gnu");
        assert_eq!(target.text("/link").unwrap(), "pax");
        assert_eq!(target.text("/etc/escape").unwrap(), "inside");
    }
}

#[test]
fn sparse_files_are_read_in_each_of_gnu_tars_formats() {
    use std::os::unix::fs::FileExt;
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("etc")).unwrap();
    let file = std::fs::File::create(root.path().join("etc/holes")).unwrap();
    (1..40).for_each(|run| file.write_all_at(&[run as u8; 100], run * 50_000).unwrap());
    file.set_len(3 << 20).unwrap();
    let expected = std::fs::read(root.path().join("etc/holes")).unwrap();
    for format in [
        "-Hgnu",
        "-Hpax --sparse-version=0.0",
        "-Hpax --sparse-version=0.1",
        "-Hpax --sparse-version=1.0",
    ] {
        let mut tar = Command::new("tar");
        let archive = tar
            .args(format.split(' '))
            .args(["-cSf-", "etc"])
            .current_dir(&root)
            .output()
            .unwrap()
            .stdout;
        assert!(
            (1..1 << 20).contains(&archive.len()),
            "tar {format} wrote no sparse file"
        );
        for target in open_both_ways(&archive) {
            assert!(
                target.read("/etc/holes", 4 << 20).unwrap() == expected,
                "{format}"
            );
        }
    }
}
