//! Cut, corrupt and oversized archives.

use cldoctor::target::image;
use proptest::prelude::*;
use serde_json::json;
use tar::EntryType;

use crate::build::*;

fn root() -> Vec<u8> {
    let files = tar()
        .file("etc/one", "1".repeat(600))
        .pax(&[("path", b"etc/two")])
        .file("cut", "2");
    files
        .symlink("lib", "etc")
        .hard_link("lib/three", "etc/one")
        .file("etc/.wh.four", "")
        .end()
}

#[test]
fn what_is_no_archive_is_named() {
    assert_refused(b"", "it is empty");
    assert_refused(b"hello", "not a tar archive");
    assert_refused(&gzip(&[b'x'; 2000]), "not a tar archive");
    assert_refused(b"BZh91AY&SY", "cut short");
    assert_refused(&[vec![0; 1024], vec![1; 1024]].concat(), "nor a disk image");
    assert_refused(&tar().end(), "holds no files");
}

#[test]
fn a_cut_anywhere_is_noticed() {
    for archive in [root(), docker_save(&[root()], json!({}))] {
        for length in (512..archive.len() - 512).step_by(128) {
            assert_refused(&archive[..length], "cut short");
            assert_refused(&gzip(&archive[..length]), "cut short");
        }
        for packed in [gzip(&archive), zstd(&archive), xz(&archive)] {
            for length in [12, packed.len() / 3, packed.len() - 9, packed.len() - 1] {
                assert_refused(&packed[..length], "cut short");
            }
        }
    }
    for pack in PACKINGS {
        let layer = pack(&root());
        assert_refused(
            &docker_save(&[layer[..layer.len() / 2 - 4].to_vec()], json!({})),
            "cut short",
        );
    }
    assert!(
        image::read_flat(&mut &root()[..1536], &WANTED)
            .err()
            .unwrap()
            .to_string()
            .contains("cut short")
    );
}

#[test]
fn wrong_checksums_and_wiped_headers_are_noticed() {
    let flipped = |mut bytes: Vec<u8>, at: usize| {
        bytes[at] ^= 1;
        bytes
    };
    assert_refused(&flipped(root(), 0), "wrong checksum");
    assert_refused(
        &flipped(root(), 1536),
        "header at byte 1536 has a wrong checksum",
    );
    assert_refused(
        &[&root()[..1536], &[0; 1024], &root()[2560..]].concat(),
        "data follows the end mark",
    );
    for (packed, from_end, name) in [
        (gzip(&root()), 6, "gzip"),
        (zstd(&root()), 2, "zstd"),
        (xz(&root()), 28, "xz"),
    ] {
        let damaged = flipped(packed.clone(), packed.len() - from_end);
        assert_refused(&damaged, &format!("corrupt: its {name} data"));
        assert_refused(
            &docker_save(&[damaged], json!({})),
            &format!("layer.tar): it is corrupt: its {name} data"),
        );
    }
}

#[test]
fn a_missing_or_wrong_part_of_an_image_is_named() {
    let without = |part: usize| {
        let mut layout = Layout::default();
        let image = layout.image("linux", "arm64", &[root()]);
        let name = layout.index(&[image]).0.keys().nth(part).unwrap().clone();
        layout.0.remove(&name);
        layout.tar()
    };
    for (part, cause) in [
        "the layer blobs/",
        "the configuration blobs/",
        "the manifest blobs/",
        "nor index.json",
    ]
    .into_iter()
    .enumerate()
    {
        assert_refused(&without(part), cause);
    }
    let saved = |manifest: &str| tar().file("c", "{}").file("manifest.json", manifest).end();
    assert_refused(
        &saved(r#"[{"Config":"c","Layers":["../../etc/passwd"]}]"#),
        "it is missing",
    );
    assert_refused(
        &saved(r#"[{"Config":"c","Layers":["c"]}]"#),
        "not a tar archive",
    );
    assert_refused(&saved("[{"), "manifest.json is corrupt");
    assert_refused(&saved("[]"), "names no image");
    assert_refused(
        &docker_save(&[root()], json!({ "User": "nobody" })),
        "nobody",
    );
    assert_refused(
        &tar().hard_link("a\x1b", "absent").end(),
        r"/a\x1b is a hard link",
    );
    assert_refused(
        &tar().symlink("a", "a").file("a/b", "").end(),
        "loop of links",
    );
}

#[test]
fn oversized_headers_and_manifests_meet_a_limit() {
    assert_refused(
        &tar()
            .raw(header(EntryType::XHeader, b"x", 1 << 40), &[])
            .end(),
        "limit of 1 MiB",
    );
    assert_refused(
        &tar()
            .pax(&[("path", "a/".repeat(3000).as_bytes())])
            .file("x", "")
            .end(),
        "limit of 4096 bytes",
    );
    assert_refused(
        &(0..20)
            .fold(tar(), |archive, _| archive.pax(&[("a", b"b")]))
            .end(),
        "8 extended headers",
    );
    assert_refused(
        &tar()
            .raw(header(EntryType::Regular, b"etc/x", 1 << 60), &[])
            .end(),
        "cut short",
    );
    let map = "0,".repeat(200_000) + "0";
    assert_refused(
        &tar()
            .pax(&[("GNU.sparse.map", map.as_bytes())])
            .file("x", "")
            .end(),
        "pieces in a sparse file",
    );
    assert_refused(
        &tar().file("manifest.json", vec![b' '; 5 << 20]).end(),
        "limit of 4 MiB",
    );
    assert_refused(
        &docker_save(&vec![root(); 257], json!({})),
        "limit of 256 layers",
    );
}

#[test]
fn an_index_that_loops_or_fans_out_ends() {
    let mut layout = Layout::default();
    let itself = layout
        .blob(json!({ "manifests": [{ "digest": format!("sha256:{:064x}", 0) }] }).to_string());
    assert_refused(&layout.index(&[itself]).tar(), "names no image");
    let many: Vec<_> = (0..300)
        .map(|number| json!({ "digest": format!("sha256:{number}") }))
        .collect();
    assert_refused(&layout.index(&many).tar(), "limit of 256 manifests");
}

#[test]
fn a_huge_window_is_refused_before_it_is_allocated() {
    assert_refused(
        b"\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00",
        "128 MiB for the zstd window",
    );
    let mut packed = xz(&root());
    let block_header = 12..12 + 4 * usize::from(packed[12]);
    let filter = packed[block_header.clone()]
        .iter()
        .position(|byte| *byte == 0x21)
        .unwrap();
    packed[block_header.start + filter + 2] = 38;
    let mut checksum = flate2::Crc::new();
    checksum.update(&packed[block_header.clone()]);
    packed[block_header.end..][..4].copy_from_slice(&checksum.sum().to_le_bytes());
    assert_refused(&packed, "128 MiB for the xz window");
}

#[test]
fn endless_expansion_meets_a_limit() {
    let start = tar()
        .raw(header(EntryType::Regular, b"usr/zeros", 1 << 40), &[])
        .end();
    // A frame with a 128 KiB window, one raw block for the header, then blocks that each repeat a
    // byte 128 Ki times.
    let bomb = [
        b"\x28\xb5\x2f\xfd\x00\x38\x00\x10\x00",
        &start[..512],
        &b"\x02\x00\x10\x00".repeat(30_000),
    ]
    .concat();
    assert!(open(&bomb).err().unwrap().contains("limit of expansion"));
}

#[test]
fn millions_of_implied_directories_meet_a_limit() {
    let deep = |archive: Tar, number| {
        archive.pax(&[("path", format!("{number}{}", "/a".repeat(2000)).as_bytes())])
    };
    let archive = (0..1001)
        .fold(tar(), |archive, number| {
            deep(archive, number).file("cut", "")
        })
        .end();
    assert!(
        open(&archive)
            .err()
            .unwrap()
            .contains("limit of 2000000 entries")
    );
}

/// Mends the checksum of each header, so that a mutation reaches the code behind that check.
fn mend(archive: &mut [u8]) {
    for block in archive
        .chunks_exact_mut(512)
        .filter(|block| block[257..].starts_with(b"ustar"))
    {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
}

fn mutations() -> impl Strategy<Value = Vec<(prop::sample::Index, u8)>> {
    let byte = prop_oneof![any::<u8>(), prop::sample::select(&b"01257SLKx/.\x80\0"[..])];
    prop::collection::vec((any::<prop::sample::Index>(), byte), 0..4)
}

/// Aims at the bytes that are not padding.
fn mutate(mut bytes: Vec<u8>, mutations: &[(prop::sample::Index, u8)]) -> Vec<u8> {
    let used: Vec<usize> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
    mutations
        .iter()
        .for_each(|(at, byte)| bytes[*at.get(&used)] = *byte);
    mend(&mut bytes);
    bytes
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_mutated_archive_is_read_or_refused_alike_both_ways(inner in mutations(), outer in mutations(), packing in 0..4usize) {
        let sparse = [("GNU.sparse.size", &b"900"[..]), ("GNU.sparse.map", b"10,2,800,1")];
        let layer = [&tar().pax(&sparse).file("etc/sparse", "abc").end()[..2048], &root()].concat();
        let archive = mutate(docker_save(&[PACKINGS[packing](&mutate(layer, &inner))], json!({})), &outer);
        let names = |target| listing(&target).into_keys().collect::<Vec<_>>();
        prop_assert_eq!(open(&archive).map(names).ok(), open_piped(&archive).map(names).ok());
    }
}
