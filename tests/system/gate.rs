//! The examples of `docs/ci.md`, each on a good and a bad image.

use crate::board::Board;
use crate::disk_images::{Build, LIBS};
use crate::docker::{self, Cleanup, Container, POCL};
use crate::support::{CLDOCTOR, shell, tree};

/// The fenced block below a heading.
fn example(heading: &str) -> &'static str {
    let section = include_str!("../../docs/ci.md")
        .split_once(&format!("## {heading}\n"))
        .unwrap()
        .1;
    section
        .split("```")
        .nth(1)
        .unwrap()
        .split_once('\n')
        .unwrap()
        .1
}

fn command(example: &str) -> &str {
    example
        .lines()
        .find_map(|line| Some(&line[line.find("./cldoctor")?..]))
        .unwrap()
}

#[test]
fn the_dockerfile_stops_a_bad_build_and_its_health_check_follows_the_gpu() {
    let (board, image) = (Board::new(), docker::unique_name());
    let (directory, _removal) = (board.directory(), Cleanup(format!("docker rmi -f {image}")));
    let build = |base: &str| {
        std::fs::write(
            format!("{directory}/Dockerfile"),
            example("In a Dockerfile").replace("my-app", base),
        )
        .unwrap();
        shell(&format!(
            "cd {directory}; cp {CLDOCTOR} .; docker build --force-rm --network host -t {image} ."
        ))
    };
    let failed = build(POCL).stdout;
    // A failed build leaves the image of its last good step.
    let left = failed
        .lines()
        .filter_map(|line| line.strip_prefix(" ---> "))
        .rfind(|id| !id.contains(' '))
        .unwrap();
    let _leftover = Cleanup(format!("docker rmi {left}"));
    assert!(failed.contains("error[requirement-unmet]"));
    build(&board.image).succeeded();
    // The board's own driver offers PoCL's CPU, and this one a GPU.
    docker::compile(
        "mock.c",
        &format!("{directory}/gpu.so"),
        r#"-DFAULT='"node"' -DIN='"clGetPlatformIDs"' -DWHAT='"/dev/test-gpu"'"#,
    );
    let driver = format!("-v {directory}/gpu.so:{}/libVivanteOpenCL.so", docker::LIBS);
    for (flags, health) in [("--device /dev/test-gpu", "healthy"), ("", "unhealthy")] {
        let container = Container::start(
            &image,
            &format!("{driver} {flags} --health-interval 1s --health-retries 1"),
        );
        let state = format!(
            "docker inspect -f '{{{{.State.Health.Status}}}}' {}",
            container.name
        );
        let settled = shell(&format!(
            "while [ $({state}) = starting ]; do sleep 1; done; {state}"
        ));
        assert_eq!(settled.succeeded().trim(), health);
    }
}

#[test]
fn the_workflow_is_valid_and_its_step_is_a_gate() {
    let (build, image, workflow) = (
        Build::new(),
        docker::unique_name(),
        example("GitHub Actions"),
    );
    let _removal = Cleanup(format!("docker rmi -f {image}:bad {image}:good"));
    build.run(&format!(
        "{}/bin/actionlint - <<END\n{workflow}END\ncp {CLDOCTOR} .",
        tree("checkers")
    ));
    for (tag, status) in [("bad", 1), ("good", 0)] {
        build.run(&format!(
            "tar -C root -c . | docker import - {image}:{tag}; cp libGAL.so {LIBS}"
        ));
        assert_eq!(
            build
                .attempt(&command(workflow).replace("my-app", &format!("{image}:{tag}")))
                .status,
            Some(status)
        );
    }
}

#[test]
fn the_gitlab_job_writes_junit_and_the_yocto_step_is_a_gate() {
    let build = Build::new();
    let (function, _) = example("Yocto")
        .split_once("IMAGE_PREPROCESS_COMMAND")
        .unwrap();
    let failures = "import xml.etree.ElementTree as x; print(len(x.parse('opencl.xml').findall('.//failure')))";
    for (status, count) in [(1, "2\n"), (0, "0\n")] {
        build.run(&format!("ext4 root root.fs; card gpt root.fs; gzip <card.img >core-image.wic.gz; cp {CLDOCTOR} ."));
        assert_eq!(
            build.attempt(command(example("GitLab CI"))).status,
            Some(status)
        );
        assert_eq!(build.run(&format!("python3 -c \"{failures}\"")), count);
        let step = format!("IMAGE_ROOTFS=root MACHINE=imx8mp-lpddr4-evk; {function}check_opencl");
        assert_eq!(build.attempt(&step).status, Some(status));
        build.run(&format!("rm root.fs; cp libGAL.so {LIBS}"));
    }
}

#[test]
fn the_release_workflow_is_valid() {
    let workflow = concat!(env!("CARGO_MANIFEST_DIR"), "/.github/workflows/release.yml");
    crate::support::shell(&format!("{}/bin/actionlint {workflow}", tree("checkers"))).succeeded();
}
