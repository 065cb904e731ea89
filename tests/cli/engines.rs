//! Engines and compilers that hang, played by scripts.

use std::path::Path;
use std::time::Duration;

use crate::Place;

/// Each stand-in leaves its child's number in `pids`, and waits for it.
fn with_hanging_programs() -> Place {
    let place = Place::empty();
    let script = r"mkdir bin pids; printf '#!/bin/sh\nsleep 300 & touch pids/$!; wait\n' >bin/docker; chmod +x bin/docker";
    place
        .shell(&format!(
            "{script}; ln -s docker bin/podman; ln -s docker bin/cc"
        ))
        .exits(0);
    place
}

#[track_caller]
fn assert_children_end(place: &Place) {
    let pids = Vec::from_iter(
        std::fs::read_dir(place.path("pids"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name()),
    );
    let is_alive = |pid| {
        std::fs::read_to_string(Path::new("/proc").join(pid).join("stat"))
            .is_ok_and(|it| !it.contains(") Z"))
    };
    assert!(!pids.is_empty());
    for _ in 0..600 {
        if !pids.iter().any(is_alive) {
            return;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    panic!("one of {pids:?} is still there");
}

#[test]
fn a_program_that_hangs_is_given_up_and_ended() {
    let place = with_hanging_programs();
    for arguments in ["--container box", "--image app:1", "dev --cc cc"] {
        place
            .shell(&format!(
                "PATH=$PWD/bin:$PATH cldoctor --timeout 0.2 {arguments}"
            ))
            .refuses("gave no answer in");
    }
    assert_children_end(&place);
}

#[test]
fn it_is_ended_with_cldoctor_even_by_a_signal_that_cannot_be_caught() {
    let place = with_hanging_programs();
    let start = "PATH=$PWD/bin:$PATH cldoctor --timeout 100 --container box >/dev/null 2>&1 &";
    place
        .shell(&format!(
            r#"{start} until [ "$(ls pids)" ]; do sleep 0.1; done; kill -KILL $!"#
        ))
        .exits(0);
    assert_children_end(&place);
}

#[test]
fn passthrough_for_a_tree_that_does_not_run_names_its_drivers_node() {
    let place = Place::new();
    let rename = "cd root; echo video:x:44: >etc/group; mv usr/lib/libacme.so usr/lib/libVivanteOpenCL.so; cd ..";
    let printed = place
        .shell(&format!("{rename}; cldoctor passthrough --root root"))
        .exits(0);
    assert_eq!(printed.stdout, "--device /dev/galcore --group-add 44\n");
}
