//! `--compose`, with Compose 1 and the newest: each prediction is what the started service does.

use serde_json::Value;

use crate::board::Board;
use crate::disk_images::{Build, LIBS};
use crate::docker::{self, Cleanup, assert_faults, steps};
use crate::support::{shell, tree};

fn findings_of(diagnosis: &Value, service: &str) -> Value {
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    serde_json::json!({"findings": Vec::from_iter(findings.filter(|it| it["service"]["name"] == service))})
}

/// Makes `docker-compose` the newest Compose. Without it, that is Debian's version 1.
fn newest() -> String {
    format!("export PATH={}/bin:$PATH", tree("checkers"))
}

/// Each gives the GPU to `app` in a way that only Compose itself reads rightly.
#[test]
fn awkward_projects_work_and_are_found_to_work() {
    let projects = [
        r"printf 'services:\n  app:\n    <<: {image: IMAGE}\n    devices: [\n      /dev/test-gpu\n    ]\n' >compose.yaml",
        "service '' >compose.yaml; service 'devices: [/dev/test-gpu]' >docker-compose.override.yml",
        "service '' >a.yml; service 'devices: [/dev/test-gpu]' >b.yml; echo COMPOSE_FILE=a.yml:b.yml >.env",
        r#"printf 'NODE: /dev/test-gpu\nPW="ab\\${cd"\n' >.env; service 'devices: ["$NODE"]' >compose.yaml"#,
        "echo 'include: [{path: in.yml, env_file: in.env}]' >compose.yaml; echo N=test-gpu >in.env; service 'devices: [/dev/$N]' >in.yml",
        r#"service 'volumes_from: [dev], device_cgroup_rules: ["c 10:* rw"]' >compose.yaml
        echo '  dev: {image: IMAGE, command: sleep 1, network_mode: none, volumes: ["/dev:/dev"], device_cgroup_rules: ["c 10:* rw"]}' >>compose.yaml"#,
        r#"service 'volumes: ["nodes:/dev"], device_cgroup_rules: ["c 10:* rw"]' >compose.yaml
        echo 'volumes: {nodes: {driver_opts: {type: none, o: rbind, device: /dev}}}' >>compose.yaml"#,
        r#"service 'devices: [/dev/test-gpu], environment: [OCL_ICD_VENDORS=/icd], configs: [{source: icd, target: /icd/v.icd}]' >compose.yaml
        echo 'configs: {icd: {content: libVivanteOpenCL.so}}' >>compose.yaml"#,
    ];
    let board = Board::new();
    for (number, project) in projects.iter().enumerate() {
        let enter = format!(
            "{}; mkdir -p {}/p{number}; cd {1}/p{number}",
            newest(),
            board.directory()
        );
        let _removal = Cleanup(format!("{enter}; docker-compose down -v -t 0"));
        let making = format!(
            r#"service() {{ printf 'services:\n  app: {{image: IMAGE, network_mode: none, %s}}\n' "$1"; }}
            {}"#,
            project.replace("{image: IMAGE}", "{image: IMAGE, network_mode: none}")
        );
        shell(&format!(
            "{enter}; {}",
            making.replace("IMAGE", &board.image)
        ))
        .succeeded();
        let listed = shell(&format!(
            "{enter}; docker-compose run --rm -T app clinfo -l"
        ));
        assert!(listed.stdout.contains("Device #0"), "{project}: {listed:?}");
        let ran = board.on_host(&format!(
            "{enter}; cldoctor --compose . --strict --require gpu"
        ));
        assert_eq!(ran.status, Some(0), "{project}: {ran:?}");
    }
}

#[test]
fn what_stops_a_start_is_named_and_its_block_cures_it() {
    let cases = [
        (
            "group",
            "devices: [/dev/test-gpu], user: '1000', group_add: [video, no-such]",
            "no group no-such",
        ),
        (
            "user",
            "devices: [/dev/test-gpu], user: torizon",
            "run as torizon",
        ),
        (
            "moved",
            "devices: [/dev/dri/test-gpu]",
            "the node is /dev/test-gpu",
        ),
        ("foreign", "devices: [/dev/no-such]", "no /dev/no-such"),
        ("file", "devices: [/etc/passwd]", "is a file"),
        (
            "rule",
            "volumes: ['/dev:/dev'], device_cgroup_rules: ['c 10:*']",
            "does not have the form",
        ),
        ("gpus", "gpus: all", "no container toolkit"),
        (
            "cdi",
            "devices: [nvidia.com/gpu=all]",
            "no container toolkit",
        ),
        ("runtime", "runtime: nvidia", "no runtime nvidia"),
        (
            "deploy",
            "deploy: {resources: {reservations: {devices: [{driver: nvidia, capabilities: [gpu]}]}}}",
            "no container toolkit",
        ),
        (
            "mount-absent",
            "volumes: [{type: bind, source: ./a, target: /a, bind: {create_host_path: false}}]",
            "which it mounts",
        ),
        (
            "mount-made",
            "volumes: ['./b:/etc/passwd']",
            "cannot replace the file",
        ),
        (
            "mount-file",
            "volumes: ['/etc/passwd:/etc/OpenCL']",
            "is a regular file",
        ),
    ];
    let board = Board::new();
    let enter = format!("{}; cd {}", newest(), board.directory());
    let compose = format!("{enter}; docker-compose -p {} -f app.yml", board.image);
    let _removal = Cleanup(format!("{compose} down --remove-orphans"));
    let services = cases.map(|(name, keys, _)| format!("  {name}: {{<<: *app, {keys}}}\n"));
    let file = format!(
        "x-app: &app {{image: {}, network_mode: none, environment: [POCL_CACHE_DIR=/tmp]}}\nservices:\n{}",
        board.image,
        services.concat()
    );
    std::fs::write(format!("{}/app.yml", board.directory()), file).unwrap();
    let diagnosis = board
        .on_host(&format!(
            "{enter}; cldoctor --compose app.yml --format json"
        ))
        .json();
    let mut blocks = Vec::new();
    for (name, _, words) in cases {
        let own = findings_of(&diagnosis, name);
        let first = &own["findings"][0];
        assert_eq!(first["id"], "service-cannot-start", "{own:#}");
        assert!(
            first["summary"].as_str().unwrap().contains(words),
            "{own:#}"
        );
        let started = shell(&format!("{compose} run --rm -T {name} true"));
        assert_ne!(started.status, Some(0), "{name}");
        // Only a person knows the right path of a mount.
        if !name.starts_with("mount") {
            let block = steps(&own, 0, "launch").remove(0);
            std::fs::write(format!("{}/{name}.yml", board.directory()), &block).unwrap();
            let listed = shell(&format!(
                "{compose} -f {name}.yml run --rm -T {name} clinfo -l"
            ));
            assert!(listed.stdout.contains("Device #0"), "{block}: {listed:?}");
            blocks.push(format!("--compose {name}.yml"));
        }
    }
    let flags = blocks.join(" ");
    let after = board
        .on_host(&format!(
            "{enter}; cldoctor --compose app.yml {flags} --format json"
        ))
        .json();
    for (name, ..) in cases.iter().filter(|(name, ..)| !name.starts_with("mount")) {
        assert_faults(&findings_of(&after, name), &[]);
    }
}

#[test]
fn a_file_that_compose_refuses_is_refused_in_its_words() {
    let build = Build::mended();
    for (content, cause) in [
        (
            "services: {app: {image: x, group-add: [video]}}",
            "group-add",
        ),
        ("services: {app: {image: x, devices: /dev/dri}}", "devices"),
        (
            r#"services: {app: {image: "${NO_SUCH:?give it}"}}"#,
            "give it",
        ),
        ("kind: Pod", "kind"),
    ] {
        build.run(&format!("echo '{content}' >app.yml"));
        for setting in [newest(), "true".to_owned()] {
            let ran = build.attempt(&format!("{setting}; cldoctor --compose app.yml"));
            assert!(
                ran.status == Some(2) && ran.stderr.contains(cause),
                "{ran:?}"
            );
        }
    }
}

#[test]
fn without_its_image_a_service_does_not_pass_and_its_nodes_are_still_checked() {
    let build = Build::mended();
    build.run(
        "cat >app.yml <<END
services:
  app: {image: 'cldoctor-typo:1', user: app, volumes: ['/dev:/dev'], device_cgroup_rules: ['c 226:* rmw']}
  database: {image: 'cldoctor-typo:2', user: postgres, group_add: [ssl-cert]}
END",
    );
    for flags in ["", "--strict --quiet", "--format junit"] {
        let ran = build.attempt(&format!("cldoctor --compose app.yml {flags}"));
        assert!(
            ran.status == Some(2) && ran.stderr.contains("its image is not here"),
            "{ran:?}"
        );
    }
    let ran = build.attempt("cldoctor --compose app.yml --board imx8mp --format json");
    let diagnosis: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert!(
        crate::docker::faults(&findings_of(&diagnosis, "app")).contains(&"device-cgroup"),
        "{diagnosis:#}"
    );
    assert_faults(&findings_of(&diagnosis, "database"), &[]);
}

#[test]
fn nvidias_toolkit_is_a_layer_over_the_image() {
    let (build, image) = (Build::new(), docker::unique_name());
    let _removal = Cleanup(format!("docker rmi -f {image}"));
    build.run(&format!(
        "rm root/etc/OpenCL/vendors/* {LIBS}/libViv*; echo libnvidia-opencl.so.1 >root/etc/OpenCL/vendors/nvidia.icd
        tar -C root -c . | docker import - {image}
        cat >compose.yaml <<END
x-app: &app {{image: {image}, environment: {{PASSWORD: hunter2x, NVIDIA_API_KEY: hunter2x, OCL_ICD_TOKEN: hunter2x}}}}
services:
  asked: {{<<: *app, gpus: all}}
  unasked: {{<<: *app}}
  graphics: {{<<: *app, deploy: {{resources: {{reservations: {{devices: [{{capabilities: [gpu, graphics]}}]}}}}}}}}
  profiled: {{<<: *app, gpus: all, security_opt: ['apparmor=own']}}
END"
    ));
    build.finds(&format!("--image {image} --require gpu"), &[]);
    let run = |flags: &str| build.attempt(&format!("{}; cldoctor --compose . {flags}", newest()));
    for (flags, status) in [
        ("--service asked --board nvidia --require gpu", 0),
        ("--service asked", 0),
        ("--service asked --strict", 1),
        ("--service asked --board imx8mp", 1),
        ("--service unasked --board nvidia", 1),
        ("--service graphics --board nvidia", 1),
        ("--service profiled --board nvidia --require gpu", 2),
    ] {
        let ran = run(flags);
        assert_eq!(ran.status, Some(status), "{flags}: {ran:?}");
    }
    for format in ["text -v", "json", "markdown", "junit"] {
        let ran = run(&format!("--format {format}"));
        assert!(
            ran.stdout.contains("unasked") && !format!("{ran:?}").contains("hunter2x"),
            "{ran:?}"
        );
    }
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
            .attempt(&format!(
                "{}; cldoctor --compose app.yml --no-hardware {flags}",
                newest()
            ))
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
        &[
            "device-cgroup",
            "service-cannot-start",
            "device-node-missing",
        ],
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
