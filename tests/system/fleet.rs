//! Boards that have no cldoctor: the manual's block of shell commands under BusyBox, and the
//! Ansible playbook.

use crate::board::Board;
use crate::docker::{self, Container, LIBS, POCL, assert_faults};
use crate::support::{CLDOCTOR, shell};

/// The block's own text comes first, as in a terminal's log.
#[track_caller]
fn assert_surveyed(image: &str, flags: &str, damage: &str, rules: &str, expected: &[&str]) {
    let block = include_str!("../../docs/support.md")
        .split("```shell\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let scratch = docker::scratch();
    let directory = scratch.path().display();
    std::fs::write(
        scratch.path().join("block"),
        block.replace("/dev/galcore", "/dev/test-gpu"),
    )
    .unwrap();
    let container = Container::start(
        image,
        &format!("-v {directory}:/mnt -v /bin/busybox:/busybox/sh:ro {flags}"),
    );
    let script = format!(
        "{damage}; ln -sf /busybox/sh /bin/sh; for name in $(/busybox/sh -c 'exec -a busybox /busybox/sh --list'); do
        [ -e /busybox/$name ] || ln -s sh /busybox/$name; done; cat /mnt/block; PATH=/busybox sh /mnt/block"
    );
    let paste = container.exec(&script).succeeded();
    std::fs::write(scratch.path().join("paste"), &paste).unwrap();
    println!("{paste}");
    assert_faults(
        &shell(&format!(
            "cldoctor log {directory}/paste {rules} --format json"
        ))
        .json(),
        expected,
    );
}

#[test]
fn the_block_of_commands_shows_faults_of_files() {
    let cases: [(&str, &[&str]); 7] = [
        ("true", &[]),
        (
            &format!("rm {LIBS}/libhwloc.so.15*"),
            &["missing-dependency"],
        ),
        (&format!("rm {LIBS}/libpocl.so*"), &["driver-not-found"]),
        (&format!("rm {LIBS}/libOpenCL.so*"), &["loader-missing"]),
        (
            "sed -i 's/$/\\r/' /etc/OpenCL/vendors/pocl.icd",
            &["icd-malformed"],
        ),
        (
            "mv /etc/OpenCL/vendors /etc/OpenCL/venders",
            &["vendor-directory-misnamed"],
        ),
        ("rm /etc/OpenCL/vendors/*", &["no-driver"]),
    ];
    cases
        .iter()
        .for_each(|(damage, expected)| assert_surveyed(POCL, "", damage, "", expected));
}

#[test]
fn the_block_of_commands_shows_faults_of_nodes() {
    let board = Board::new();
    let cases: [(&str, &[&str]); 3] = [
        ("--device /dev/test-gpu", &[]),
        ("", &["device-node-missing"]),
        ("-v /dev/test-gpu:/dev/test-gpu", &["device-cgroup"]),
    ];
    for (flags, expected) in cases {
        assert_surveyed(
            &board.image,
            flags,
            "true",
            &format!("--rules {}/rules.d", board.directory()),
            expected,
        );
    }
}

#[test]
fn the_playbook_groups_boards_and_lists_an_unreachable_one() {
    let scratch = docker::scratch();
    let directory = scratch.path().display();
    shell(&format!(
        "cd {directory}; ssh-keygen -qN '' -t ed25519 -f key; strip -o cldoctor-x86_64 {CLDOCTOR}"
    ))
    .succeeded();
    let free_port = || {
        std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port()
    };
    let line =
        |name: &str, port: u16| format!("{name} ansible_host=127.0.0.1 ansible_port={port}\n");
    let (mut inventory, mut boards) = (String::new(), Vec::new());
    for (name, damage) in [
        ("sound", "true".to_owned()),
        ("broken", format!("rm {LIBS}/libhwloc.so.15*")),
    ] {
        let (board, port) = (
            Container::start(POCL, &format!("-v {directory}:/mnt:ro -v /usr:/host:ro")),
            free_port(),
        );
        board
            .exec(&format!(
                "{damage}; mkdir -m 700 /root/.ssh /etc/dropbear; cp /mnt/key.pub /root/.ssh/authorized_keys
            cp /host/lib/*/libtom*.so.1 {LIBS}; /host/sbin/dropbear -Rs -p 127.0.0.1:{port}"
            ))
            .succeeded();
        inventory += &line(name, port);
        boards.push(board);
    }
    std::fs::write(
        scratch.path().join("inventory"),
        inventory + &line("gone", free_port()),
    )
    .unwrap();
    let playbook = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/ansible/collect.yml");
    let triage = shell(&format!(
        "cd {directory}; export ANSIBLE_HOME=$PWD LC_ALL=C.UTF-8
        export ANSIBLE_SSH_ARGS='-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null'
        ansible-playbook -i inventory -u root --key-file key {playbook} -e dist=$PWD >&2; cat reports/triage.txt"
    ))
    .succeeded();
    for words in [
        "error[missing-dependency]",
        "\n  broken.json",
        "no error\n  sound.json",
        "Unreachable: gone\n",
    ] {
        assert!(triage.contains(words), "{triage}");
    }
}
