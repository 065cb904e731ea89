//! Disks that fail: a network mount whose server is gone, and a disk that is full.

use crate::docker::{self, Container, LIBS, POCL, assert_faults, assert_healthy};
use crate::support::{Ran, shell, tree};

/// Runs `script` with `root` a copy of the Debian tree, and with dead mounts on `points`.
/// The server must outlive it, or the script would have waited for the server's end.
fn beside_dead_mounts(points: &str, script: &str) -> Ran {
    let (scratch, tree) = (docker::scratch(), tree("amd64"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/dead_server.c");
    std::fs::write(
        scratch.path().join("script"),
        format!(
            r#"mkdir root upper work; cc {source} -o server
            mount -t overlay none -o lowerdir={tree},upperdir=upper,workdir=work root
            mount -t proc none root/proc; mount --rbind /sys root/sys
            cp "$(command -v cldoctor)" root/usr/bin
            mkdir -p {points}; server=$(./server {points})
            trap 'kill $server' EXIT
            output=$({script}) || true
            grep -q '^State:.[SRD]' /proc/$server/status
            printf %s "$output""#
        ),
    )
    .unwrap();
    let ran = shell(&format!(
        "cd {}; unshare -m sh -e script",
        scratch.path().display()
    ));
    assert_eq!(ran.status, Some(0), "{ran:?}");
    ran
}

#[test]
fn dead_mounts_do_not_hold_up_a_healthy_system() {
    assert_healthy(
        &beside_dead_mounts(
            "root/opt/a root/home",
            "chroot root cldoctor --timeout 20 --format json",
        )
        .json(),
    );
}

#[test]
fn the_search_for_a_lost_library_names_the_mounts_that_it_left_out() {
    for cldoctor in ["cldoctor --root root", "chroot root cldoctor"] {
        let script = format!(
            "rm root{LIBS}/libhwloc.so.*; rmdir root/srv; ln -s mnt/srv root/srv; {cldoctor} --format json"
        );
        let ran = beside_dead_mounts("root/opt/a root/usr/local/b root/mnt", &script);
        assert_faults(&ran.json(), &["missing-dependency"]);
        assert!(
            ran.stdout.contains("it left out /opt/a and /usr/local/b"),
            "{ran:?}"
        );
    }
}

#[test]
fn what_lies_on_a_dead_mount_is_not_checked_rather_than_missing() {
    let script = "echo /opt/a/libacme.so >root/etc/OpenCL/vendors/acme.icd; cldoctor --root root --format json";
    let ran = beside_dead_mounts("root/opt/a", script);
    assert_faults(&ran.json(), &[]);
    assert!(
        ran.stdout
            .contains("/opt/a/libacme.so could not be examined: the mount /opt/a does not answer"),
        "{ran:?}"
    );

    let ran = beside_dead_mounts("card", "cldoctor --root card/root");
    assert!(ran.stderr.contains("/card does not answer"), "{ran:?}");
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let full = ["/tmp", "/var/tmp", "/root", "/mnt"];
    let container = Container::start(
        POCL,
        &full
            .map(|point| format!("--tmpfs {point}:exec,size=4m"))
            .join(" "),
    );
    container.exec(&format!(
        "echo old >/mnt/report; for point in {}; do cat /dev/zero >$point/fill || true; done",
        full.join(" ")
    ));

    let refused = container.exec("cldoctor report --probe none --force -o /mnt/report");
    assert!(
        refused.status == Some(2) && refused.stderr.contains("No space left"),
        "{refused:?}"
    );
    assert_eq!(
        container.exec("cat /mnt/report; ls -A /mnt").stdout,
        "old\nfill\nreport\n"
    );

    // With no room anywhere, the probe fails too, and that is filed under the same cause.
    let diagnosis = container.diagnose("");
    assert_faults(&diagnosis, &["kernel-cache-unusable"]);
    assert!(
        diagnosis["findings"][0]["summary"]
            .as_str()
            .unwrap()
            .ends_with("is on a full disk"),
        "{diagnosis:#}"
    );
    container.exec("rm /root/fill").succeeded();
    assert_healthy(&container.diagnose(""));
}

#[test]
fn a_driver_that_runs_out_of_room_is_not_blamed() {
    let small = ["/tmp", "/var/tmp", "/root"]
        .map(|point| format!("--tmpfs {point}:exec,size=768k"))
        .join(" ");
    let diagnosis = Container::start(POCL, &small).diagnose("");
    let advice = diagnosis["findings"][0]["fixes"][0]["description"]
        .as_str()
        .unwrap();
    assert!(advice.starts_with("A disk is full."), "{diagnosis:#}");
}
