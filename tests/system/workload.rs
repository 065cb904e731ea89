//! Containers whose entrypoint gives the program another user than the first process has.

use serde_json::Value;

use crate::board::Board;
use crate::docker::{self, Cleanup, Container, assert_faults, assert_healthy, steps};
use crate::support::shell;

const FLAGS: &str = "--device /dev/test-gpu --group-add 993 -e HOME=/tmp";
const DROP: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

/// `start` is what the entrypoint puts before the program.
fn start(board: &Board, flags: &str, start: &str) -> Container {
    let program = r#"sh -c "touch /tmp/ready; exec sleep 600""#;
    let container = Container::run(
        "docker",
        &format!(
            "{FLAGS} {flags} {} sh -c '{start} {program}; :'",
            board.image
        ),
    );
    container
        .exec("until [ -e /tmp/ready ]; do sleep 0.1; done")
        .succeeded();
    container
}

fn entered(board: &Board, name: &str) -> Value {
    board
        .on_host(&format!(
            "cldoctor --format json --container {name} --enter"
        ))
        .json()
}

#[test]
fn an_entrypoint_that_drops_the_group_is_named_and_the_flag_is_not_advised_again() {
    let board = Board::new();
    for (flags, prefix, severity) in [
        ("", "exec", "error"),
        ("", "", "warning"),
        ("--init", "exec", "warning"),
    ] {
        let container = start(&board, flags, &format!("{prefix} {DROP}"));
        let diagnosis = board.diagnose(&container);
        assert_faults(&diagnosis, &["device-permission"]);
        assert_eq!(
            diagnosis["findings"][0]["severity"], severity,
            "{diagnosis:#}"
        );
        assert!(
            diagnosis["system"]
                .as_str()
                .unwrap()
                .ends_with("(sleep) as uid 1000"),
            "{diagnosis:#}"
        );
        assert!(
            !diagnosis.to_string().contains("--group-add"),
            "{diagnosis:#}"
        );
        // As `docker exec` and a health check see it.
        assert_faults(&container.diagnose(""), &["device-permission"]);
        let inside = entered(&board, &container.name);
        assert_eq!(
            (docker::faults(&inside), &inside["verdict"]),
            (vec!["device-permission"], &"broken".into())
        );
    }
    let diagnosis = board.diagnose(&start(&board, "", DROP));
    let kept = start(
        &board,
        "",
        &steps(&diagnosis, 0, "launch")[0].replace("COMMAND", ""),
    );
    assert_healthy(&entered(&board, &kept.name));
}

#[test]
fn run_follows_a_launcher_that_changes_the_user() {
    let board = Board::new();
    let container = Container::start(&board.image, FLAGS);
    let watch = |start: &str| {
        container
            .exec(&format!("cldoctor --format json run -- {start} clinfo -l"))
            .json()
    };
    let diagnosis = watch(DROP);
    assert_faults(&diagnosis, &["device-permission"]);
    assert_healthy(&watch(
        &steps(&diagnosis, 0, "launch")[0].replace("COMMAND", ""),
    ));
}

#[test]
fn a_compose_service_is_found_by_its_name_and_judged_with_its_programs_variables() {
    let (board, service) = (Board::new(), docker::unique_name());
    let command = r#"[sh, -c, 'OCL_ICD_VENDORS=/nowhere sh -c "touch /ready; exec sleep 600"; :']"#;
    let keys = format!(
        "image: {}, network_mode: none, devices: [/dev/test-gpu], command: {command}",
        board.image
    );
    std::fs::write(
        format!("{}/compose.yml", board.directory()),
        format!("services: {{{service}: {{{keys}}}}}"),
    )
    .unwrap();
    let compose = format!(
        "docker-compose -p {} -f {}/compose.yml",
        board.image,
        board.directory()
    );
    let _removal = Cleanup(format!("{compose} down -t 0"));
    shell(&format!("{compose} up -d; {compose} exec -T {service} sh -c 'until [ -e /ready ]; do sleep 0.1; done'"))
        .succeeded();
    assert_faults(&entered(&board, &service), &["variable-hides-drivers"]);
}

#[test]
fn the_command_for_a_stopped_container_or_an_image_asks_the_same_question() {
    let board = Board::new();
    let container = Container::start(&board.image, &format!("{FLAGS} --user 1000:1000"));
    shell(&format!("docker kill {0}; docker wait {0}", container.name)).succeeded();
    let image = board
        .on_host(&format!("cldoctor --format json --image {}", board.image))
        .json();
    for diagnosis in [board.diagnose(&container), image] {
        let note = diagnosis["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["subject"] == "probe")
            .unwrap();
        let command = note["fixes"][0]["steps"][0]["text"]
            .as_str()
            .unwrap()
            .replace("run ", "run --network none ");
        assert_healthy(&board.on_host(&format!("{command} --format json")).json());
    }
}

#[test]
fn a_fall_back_to_the_cpu_is_said_and_its_cause_cures_an_unmet_requirement() {
    let board = Board::new();
    let container = Container::start(&board.image, "");
    container
        .exec("echo libpocl.so.2 >/etc/OpenCL/vendors/pocl.icd")
        .succeeded();
    let diagnosis = container.diagnose("");
    assert!(
        diagnosis["cpu_fallback"]
            .as_str()
            .unwrap()
            .contains("/dev/test-gpu"),
        "{diagnosis:#}"
    );
    let required = container
        .exec("cldoctor --format json --require gpu")
        .json();
    assert_faults(&required, &["device-node-missing", "requirement-unmet"]);
    let unmet = required["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["id"] == "requirement-unmet")
        .unwrap();
    assert_eq!(unmet["caused_by"], "device-node-missing");
    board.assert_works_with(unmet["fixes"][0]["steps"][0]["text"].as_str().unwrap());
}
