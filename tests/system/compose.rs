//! `--compose`: the files are read as Compose reads them, and each prediction is what the started
//! service does.

use cldoctor::target::compose::Project;
use serde_json::Value;

use crate::board::Board;
use crate::disk_images::{Build, LIBS};
use crate::docker::{self, Cleanup, assert_faults, steps};
use crate::support::{shell, tree};

fn findings_of(diagnosis: &Value, service: &str) -> Value {
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    serde_json::json!({"findings": Vec::from_iter(findings.filter(|it| it["service"]["name"] == service))})
}

#[test]
fn a_project_is_read_as_compose_reads_it() {
    let (project, scratch) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/compose"),
        docker::scratch(),
    );
    let flat = format!("{}/flat.yaml", scratch.path().display());
    let compose = format!("{}/bin/docker-compose", tree("checkers"));
    shell(&format!(
        "cd {project}; env -i TAG=shell EMPTY= {compose} config >{flat}"
    ))
    .succeeded();
    let environment = [("TAG", "shell"), ("EMPTY", "")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into();
    let services = |file: &str| {
        let mut services = Project::read(&[file.to_owned()], &environment)
            .unwrap()
            .services;
        services.sort_by_key(|service| service.name.clone());
        serde_json::to_value(services).unwrap()
    };
    let (ours, theirs) = (services(project), services(&flat));
    assert!(
        ours == theirs && ours.as_array().unwrap().len() == 4,
        "{ours:#}\n{theirs:#}"
    );
}

#[test]
fn a_gate_does_not_pass_a_service_that_it_skipped() {
    let build = Build::mended();
    let project = docker::unique_name();
    let _removal = Cleanup(format!("docker rmi {project}_built"));
    // Version 1 of Compose gives a built image such a name.
    build.run(&format!(
        "tar -C root -c . | docker import - {project}_built
        printf 'name: {project}\\nservices:\\n  built: {{build: .}}\\n  absent: {{image: cldoctor-typo}}\\n' >app.yml"
    ));
    let status = |flags: &str| {
        build
            .attempt(&format!("cldoctor --compose app.yml --no-hardware {flags}"))
            .status
            .unwrap()
    };
    let gates = [
        "",
        "--strict",
        "--require gpu",
        "--require gpu --service built",
        "--require mali",
    ];
    assert_eq!(gates.map(status), [0, 2, 2, 0, 1]);
}

#[test]
fn each_prediction_agrees_with_the_started_service_and_its_block_cures_it() {
    let cases: [(&str, &str, &[&str]); 10] = [
        ("bare", "user: '1000'", &["device-node-missing"]),
        ("passed", "devices: [/dev/test-gpu]", &[]),
        (
            "user",
            "devices: [/dev/test-gpu], user: '1000'",
            &["device-permission"],
        ),
        (
            "grouped",
            "devices: [/dev/test-gpu], user: '1000', group_add: ['993']",
            &[],
        ),
        ("bound", "volumes: ['/dev:/dev']", &["device-cgroup"]),
        (
            "ruled",
            "volumes: ['/dev:/dev'], device_cgroup_rules: ['c 10:* rmw']",
            &[],
        ),
        (
            "both",
            "volumes: ['/dev:/dev'], user: '1000'",
            &["device-permission", "device-cgroup"],
        ),
        (
            "hidden",
            "devices: [/dev/test-gpu], environment: {OCL_ICD_VENDORS: /none}",
            &["variable-hides-drivers"],
        ),
        (
            "filed",
            "devices: [/dev/test-gpu], env_file: hiding.env",
            &["variable-hides-drivers"],
        ),
        (
            "built",
            "devices: [/dev/test-gpu], image: IMAGE:hiding, environment: []",
            &["variable-hides-drivers"],
        ),
    ];
    let board = Board::new();
    let (directory, image) = (board.directory(), &board.image);
    let service = |(name, keys, _): &(&str, &str, _)| {
        format!("  {name}: {{<<: *app, {keys}}}\n").replace("IMAGE", image)
    };
    let head = format!(
        "x-app: &app {{image: {image}, network_mode: none, environment: [POCL_CACHE_DIR=/tmp]}}\nservices:\n"
    );
    std::fs::write(
        format!("{directory}/app.yml"),
        head + &cases.iter().map(service).collect::<String>(),
    )
    .unwrap();
    let compose = format!("cd {directory}; docker-compose -p {image} -f app.yml");
    let _removal = Cleanup(format!(
        "{compose} down; docker rm {image}-hiding; docker rmi {image}:hiding"
    ));
    shell(&format!(
        "echo OCL_ICD_VENDORS=/none >{directory}/hiding.env
        docker commit $(docker create --name {image}-hiding -e OCL_ICD_VENDORS=/none {image} true) {image}:hiding"
    ))
    .succeeded();
    let works = |more: &str, name: &str| {
        shell(&format!("{compose} {more} run --rm -T {name} clinfo -l"))
            .succeeded()
            .contains("Device #0")
    };
    let diagnosis = board
        .on_host(&format!(
            "cldoctor --compose {directory}/app.yml --format json"
        ))
        .json();
    for (line, (name, _, expected)) in (3..).zip(cases) {
        let own = findings_of(&diagnosis, name);
        assert_faults(&own, expected);
        assert_eq!(works("", name), expected.is_empty(), "{name}");
        if !expected.is_empty() {
            assert_eq!(own["findings"][0]["service"]["line"], line);
            let blocks = cldoctor::text::unique(steps(&own, 0, "launch"));
            assert_eq!(blocks.len(), 1, "{own:#}");
            std::fs::write(format!("{directory}/block.yml"), &blocks[0]).unwrap();
            assert!(works("-f block.yml", name), "{}", blocks[0]);
            let files = format!("--compose {directory}/app.yml --compose {directory}/block.yml");
            assert_faults(
                &board
                    .on_host(&format!("cldoctor {files} --service {name} --format json"))
                    .json(),
                &[],
            );
        }
    }
    let ignoring = "--service both --ignore device-permission";
    let screen = board
        .on_host(&format!(
            "cldoctor --compose {directory}/app.yml {ignoring}"
        ))
        .stdout;
    assert!(
        screen.contains("services:") && !screen.contains("group_add"),
        "{screen}"
    );
}

#[test]
fn a_board_stands_in_for_the_host() {
    let (build, image) = (Build::mended(), docker::unique_name());
    let _removal = Cleanup(format!("docker rmi -f {image} {image}:plain"));
    build.run(&format!(
        "tar -C root -c . | docker import - {image}
        tar -C root -c --exclude '*OpenCL*' . | docker import - {image}:plain; [ -d {LIBS} ]
        cat >compose.yaml <<END
services:
  good: {{image: {image}, volumes: ['/dev:/dev', '/tmp:/tmp'], device_cgroup_rules: ['c 199:* rmw']}}
  bad: {{image: {image}, volumes: ['/dev:/dev']}}
  nobody: {{image: {image}, user: torizon}}
  plain: {{image: '{image}:plain'}}
  absent: {{image: '{image}:absent'}}
END"
    ));
    let diagnosis = build.finds(
        "--compose . --board imx8mp",
        &["device-cgroup", "service-cannot-start"],
    );
    assert!(
        steps(&findings_of(&diagnosis, "bad"), 0, "launch")
            .concat()
            .contains("/dev/galcore"),
        "{diagnosis:#}"
    );
    for service in ["plain", "absent"] {
        assert_eq!(
            findings_of(&diagnosis, service)["findings"][0]["severity"],
            "note"
        );
    }
    build.finds(
        "--compose compose.yaml --service good --board imx8mm",
        &["no-opencl-hardware"],
    );
    build.refuses("--compose . --service other", "there is no service other");
}
