//! How layers add up.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::json;

use crate::build::*;

fn stacked<const N: usize>(layers: [Tar; N]) -> cldoctor::target::Target {
    open(&docker_save(&layers.map(Tar::end), json!(null))).unwrap()
}

#[test]
fn whiteouts_hide_lower_layers_only() {
    let target = stacked([
        tar()
            .file("a/old", "")
            .file("a/deep/old", "")
            .file("b/gone/x", "")
            .file("b/again", "old"),
        tar()
            .file("a/deep/new", "")
            .file("a/.wh..wh..opq", "")
            .file("b/again", "new")
            .file("b/.wh.again", ""),
        tar()
            .file("b/.wh.gone", "")
            .file("nowhere/.wh.x", "")
            .file("b/.wh...", "")
            .file("b/.wh.", ""),
    ]);
    assert_eq!(
        listing(&target).keys().collect::<Vec<_>>(),
        ["/a", "/a/deep", "/a/deep/new", "/b", "/b/again"]
    );
}

#[test]
fn entries_and_whiteouts_pass_through_links_and_stay_inside() {
    let base = tar()
        .file("usr/lib/old", "")
        .symlink("lib", "usr/lib")
        .symlink("up", "../../..")
        .symlink("x", "/new");
    let target = stacked([
        base,
        tar()
            .file("lib/a", "a")
            .file("lib/.wh.old", "")
            .file("up/b", "b")
            .file("x/c", "c"),
    ]);
    assert_eq!(target.names("/usr/lib"), ["a"]);
    assert_eq!(
        [target.text("/b").unwrap(), target.text("/new/c").unwrap()],
        ["b", "c"]
    );
    assert_eq!(target.link("/lib").unwrap(), "usr/lib");
}

#[test]
fn an_opaque_directory_over_a_link_spares_what_the_link_led_to() {
    let base = tar().file("usr/lib/libc", "").symlink("lib", "usr/lib");
    let target = stacked([
        base,
        tar()
            .directory("lib")
            .file("lib/.wh..wh..opq", "")
            .file("lib/own", ""),
    ]);
    assert_eq!(
        [target.names("/usr/lib"), target.names("/lib")],
        [["libc"], ["own"]]
    );
}

#[test]
fn a_hard_link_outlives_its_first_name() {
    let target = stacked([
        tar()
            .file("usr/lib/first", "old")
            .symlink("lib", "usr/lib")
            .hard_link("second", "./usr/lib/first"),
        tar().hard_link("third", "/lib/first"),
        tar().file("usr/lib/first", "new"),
    ]);
    let [first, second, third] =
        ["/lib/first", "/second", "/third"].map(|path| target.resolve(path).unwrap().meta.id);
    assert!(second == third && first != second);
    assert_eq!(target.text("/third").unwrap(), "old");
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    File,
    Directory,
    HardLink,
    Whiteout,
    Opaque,
}

/// Applies one layer to a map like that of [`listing`], and writes the same layer as an archive.
fn apply(
    model: &mut BTreeMap<String, String>,
    number: usize,
    changes: &[(Change, String)],
) -> Vec<u8> {
    let clear_below = |model: &mut BTreeMap<String, String>, path: &str| {
        model.retain(|known, _| !known.starts_with(&format!("{path}/")));
    };
    for (change, path) in changes
        .iter()
        .filter(|(change, _)| matches!(change, Change::Whiteout | Change::Opaque))
    {
        clear_below(model, path);
        model.retain(|known, _| *change == Change::Opaque || known != path);
    }
    let mut layer = tar();
    for (index, (change, path)) in changes.iter().enumerate() {
        let (parent, name) = path.rsplit_once('/').unwrap();
        let linkable = model
            .iter()
            .find(|(known, value)| *value != "/" && !path.starts_with(*known));
        let value;
        (layer, value) = match (change, linkable) {
            (Change::Whiteout, _) => (layer.file(format!("{parent}/.wh.{name}"), ""), None),
            (Change::Opaque, _) => (layer.file(format!("{path}/.wh..wh..opq"), ""), None),
            (Change::Directory, _) => (layer.directory(path), Some("/".to_owned())),
            (Change::HardLink, Some((known, value))) => {
                (layer.hard_link(path, known), Some(value.clone()))
            }
            _ => (
                layer.file(path, format!("{number}.{index}")),
                Some(format!("{number}.{index}")),
            ),
        };
        let Some(value) = value else { continue };
        model.extend(
            path.match_indices('/')
                .skip(1)
                .map(|(end, _)| (path[..end].to_owned(), "/".to_owned())),
        );
        if value != "/" {
            clear_below(model, path);
        }
        model.insert(path.clone(), value);
    }
    layer.end()
}

fn change() -> impl Strategy<Value = (Change, String)> {
    use Change::{Directory, File, HardLink, Opaque, Whiteout};
    (
        prop::sample::select(&[File, File, Directory, HardLink, Whiteout, Opaque][..]),
        "(/[abc]){1,4}",
    )
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn layers_add_up_as_in_a_simple_model(layers in prop::collection::vec(prop::collection::vec(change(), 0..14), 1..5)) {
        let mut model = BTreeMap::new();
        let layers: Vec<_> = layers.iter().enumerate().map(|(number, layer)| apply(&mut model, number, layer)).collect();
        for target in open_both_ways(&docker_save(&layers, json!({}))) {
            prop_assert_eq!(&listing(&target), &model);
        }
    }
}
