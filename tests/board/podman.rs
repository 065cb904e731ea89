//! Podman: rootless, and through its socket as Compose uses it.

use crate::docker::Engine;
use crate::machine::{self, CLDOCTOR, assert_says, flags};

/// Docker is asked first, and may have a container of the same name.
const NO_DOCKER: &str = "export DOCKER_HOST=unix:///nowhere; ";

#[test]
fn rootless_containers_that_have_stopped_need_one_round() {
    machine::on("imx8", |board| {
        let mut podman = Engine::new(board, "dev", NO_DOCKER, "podman");
        podman.judges("", 1);
        let diagnosis = podman.outside(&["device-node-missing"]);
        podman.judges(&flags(&diagnosis), 0);
        podman.outside(&[]);
        podman.judges("--device /dev/galcore --group-add 44", 1);
        let diagnosis = podman.outside(&["device-permission"]);
        assert_says(&diagnosis, "Remove any other --group-add");
        assert_says(&diagnosis, "root (uid 0, 1000 on the host)");
        podman.judges(&format!("--device /dev/galcore {}", flags(&diagnosis)), 0);
    });
}

#[test]
fn from_inside_and_from_passthrough_the_flags_are_whole() {
    machine::on("imx8", |board| {
        let mut podman = Engine::new(board, "dev", NO_DOCKER, "podman");
        let diagnosis = podman.inside("", &["device-node-missing"]);
        assert_eq!(
            podman.run("cldoctor passthrough --for podman").trim(),
            flags(&diagnosis)
        );
        podman.judges(&format!("--userns keep-id {}", flags(&diagnosis)), 0);
        let diagnosis = podman.outside(&[]);
        podman.hint_works(&diagnosis);
        let diagnosis = podman.inside("--device /dev/galcore", &["device-permission"]);
        podman.judges(&format!("--device /dev/galcore {}", flags(&diagnosis)), 0);
    });
}

#[test]
fn the_owner_of_a_rootless_container_can_enter_it() {
    machine::on("imx8", |board| {
        let mut podman = Engine::new(board, "dev", NO_DOCKER, "podman");
        let given = "--device /dev/galcore --group-add keep-groups --memory 200m";
        podman.run(&format!(
            "podman run -d --replace --name box {given} app /usr/bin/sleep 1d"
        ));
        let diagnosis = podman.outside(&[]);
        podman.hint_works(&diagnosis);
        podman.run("podman rm -f -t 0 box");
    });
}

#[test]
fn a_running_container_of_another_uid_has_its_owners_groups() {
    machine::on("imx8", |board| {
        let mut podman = Engine::new(board, "dev", NO_DOCKER, "podman");
        let given = "--device /dev/galcore --group-add keep-groups -u 1000";
        podman.judges(given, 0);
        podman.run(&format!(
            "podman run -d --replace --name box {given} app /usr/bin/sleep 1d"
        ));
        let diagnosis = podman.outside(&[]);
        podman.hint_works(&diagnosis);
        assert!(
            podman
                .board
                .attempt(
                    "dev",
                    &format!(
                        "{NO_DOCKER}sudo --preserve-env=DOCKER_HOST {CLDOCTOR} --container box"
                    )
                )
                .stderr
                .contains("without sudo")
        );
        podman.run("podman rm -f -t 0 box");
    });
}

#[test]
fn through_the_socket_the_rules_are_unknown() {
    machine::on("imx8", |board| {
        board.run("root", "systemctl start podman.socket");
        let mut podman = Engine::new(
            board,
            "root",
            "export DOCKER_HOST=unix:///run/podman/podman.sock; ",
            "podman",
        );
        assert_eq!(
            podman.compose(
                "volumes: ['/dev:/dev'], device_cgroup_rules: ['c 199:* rwm']",
                "services: {}"
            ),
            Some(0)
        );
        for engine in ["", "DOCKER_HOST=unix:///nowhere"] {
            assert_says(
                &podman.finds(&format!("{engine} {CLDOCTOR} --container box"), &[]),
                "is not known whether /dev/galcore",
            );
        }
    });
}

#[test]
fn through_a_users_socket_the_nodes_are_unknown_and_an_annotation_keeps_the_groups() {
    machine::on("imx8", |board| {
        board.run("dev", "systemctl --user start podman.socket");
        let mut podman = Engine::new(
            board,
            "dev",
            "export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/podman/podman.sock; ",
            "podman",
        );
        assert_eq!(
            podman.compose("devices: [/dev/galcore]", "services: {}"),
            Some(1)
        );
        // The container has stopped with status 1.
        let diagnosis = podman.outside(&["program-unrelated"]);
        assert_says(&diagnosis, "is not known whether /dev/galcore");
        podman.run("sed 's|/usr/bin/judge|/usr/bin/sleep 1d|' base.yml | docker compose -p board -f - up -d");
        let printed = flags(&podman.outside(&["device-permission"]));
        podman.run("podman rm -f -t 0 box");
        assert_eq!(podman.compose("devices: [/dev/galcore]", &printed), Some(0));
    });
}
