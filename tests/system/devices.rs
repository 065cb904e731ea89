//! A GPU's node and real containers: from inside, from the host, and before they start.

use serde_json::Value;

use crate::board::Board;
use crate::docker::{self, Cleanup, Container, LIBS, assert_faults, assert_healthy, steps};
use crate::support::{CLDOCTOR, shell, tree};

const USER: &str = "--user 1000:1000 -e HOME=/tmp";
const MOUNTED: &str = "-v /dev/test-gpu:/dev/test-gpu";

#[test]
fn each_way_of_not_passing_a_node_is_named_from_both_sides_and_cured_by_the_printed_flags() {
    let board = Board::new();
    let (volume, user) = (
        "    volumes: [/dev/test-gpu:/dev/test-gpu]\n",
        "    user: '1000:1000'\n    environment: [HOME=/tmp]\n",
    );
    for (flags, service, expected) in [
        (String::new(), String::new(), &["device-node-missing"][..]),
        (MOUNTED.to_owned(), volume.to_owned(), &["device-cgroup"]),
        (
            format!("--device /dev/test-gpu {USER}"),
            format!("    devices: [/dev/test-gpu]\n{user}"),
            &["device-permission"],
        ),
    ] {
        let container = Container::start(&board.image, &flags);
        assert!(!container.lists_a_device(""));
        let (inside, outside) = (container.diagnose(""), board.diagnose(&container));
        assert_faults(&inside, expected);
        assert_faults(&outside, expected);
        assert_eq!(steps(&inside, 0, "launch"), steps(&outside, 0, "launch"));
        crate::logs::assert_same_cause(&container, &["strace -f clinfo -l"]);
        board.assert_works_with(&format!(
            "{flags} {}",
            steps(&inside, 0, "launch").join(" ")
        ));
        board.assert_works_under_compose(&service, &steps(&inside, 1, "launch")[0]);
    }
}

#[test]
fn a_mode_that_hides_the_cgroup_does_not_hide_it_from_cldoctor() {
    let board = Board::new();
    let flags = format!("{MOUNTED} {USER}");
    let diagnosis = Container::start(&board.image, &flags).diagnose("");
    assert_faults(&diagnosis, &["device-permission", "device-cgroup"]);
    board.assert_works_with(&format!(
        "{flags} {}",
        steps(&diagnosis, 0, "launch").join(" ")
    ));
}

#[test]
fn passthrough_gives_an_ordinary_user_the_node() {
    let board = Board::new();
    board.assert_works_with(&format!("{USER} {}", board.passthrough()));
    board.assert_works_under_compose(
        "    user: '1000:1000'\n    environment: [HOME=/tmp]\n",
        &board
            .on_host("cldoctor passthrough --for compose")
            .succeeded(),
    );
}

/// A small image with the vendor's driver and no shell. `opener` only opens the node, then waits.
fn without_shell(board: &Board) -> String {
    let (root, tree) = (format!("{}/root", board.directory()), tree("amd64"));
    let opener = "#include <fcntl.h>\n#include <unistd.h>\nint main(int count) { while (count > 1) pause(); return open(\"/dev/test-gpu\", O_RDWR) < 0; }";
    shell(&format!(
        "mkdir -p {root}/etc/OpenCL/vendors {root}/lib64 {root}{LIBS}; cd {root}
         cp -L {tree}{LIBS}/libc.so.6 {tree}{LIBS}/libOpenCL.so.1 ../libVivanteOpenCL.so .{LIBS}
         cp {tree}{LIBS}/ld-linux-x86-64.so.2 lib64
         echo libVivanteOpenCL.so >etc/OpenCL/vendors/Vivante.icd
         echo '{opener}' | cc -w -xc - -o opener
         tar -cf ../bare.tar ."
    ))
    .succeeded();
    format!("{}/bare.tar", board.directory())
}

/// Running and stopped, with no shell in the image.
fn from_the_host_alone(engine: &str) {
    let board = Board::new();
    let image = format!("localhost/{}", docker::unique_name());
    let _removal = Cleanup(format!("{engine} rmi -f {image}"));
    shell(&format!(
        "{engine} import {} {image}",
        without_shell(&board)
    ))
    .succeeded();
    // Podman's own limits can be above what the machine grants, and its crun refuses hybrid
    // cgroups.
    let limits = "--ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --runtime runc";
    let opens = |flags: &str| {
        shell(&format!(
            "{engine} run --rm --network none {limits} {flags} {image} /opener"
        ))
        .status
            == Some(0)
    };
    for (flags, expected) in [
        (USER.to_owned(), &["device-node-missing"][..]),
        (MOUNTED.to_owned(), &["device-cgroup"]),
        (
            format!("--device /dev/test-gpu {USER}"),
            &["device-permission"],
        ),
        (format!("{USER} {}", board.passthrough()), &[]),
    ] {
        assert_eq!(opens(&flags), expected.is_empty());
        let container = Container::run(engine, &format!("{limits} {flags} {image} /opener wait"));
        let running = board.diagnose(&container);
        let pid = shell(&format!(
            "{engine} inspect -f '{{{{.State.Pid}}}}' {}",
            container.name
        ))
        .succeeded();
        assert_faults(
            &board
                .on_host(&format!("cldoctor --format json --pid {pid}"))
                .json(),
            expected,
        );
        shell(&format!(
            "{engine} kill {0}; {engine} wait {0}",
            container.name
        ))
        .succeeded();
        for diagnosis in [running, board.diagnose(&container)] {
            assert_faults(&diagnosis, expected);
            assert!(
                diagnosis["system"]
                    .as_str()
                    .unwrap()
                    .to_lowercase()
                    .contains(engine)
            );
            assert!(
                opens(&format!(
                    "{flags} {}",
                    steps(&diagnosis, 0, "launch").join(" ")
                )),
                "{diagnosis:#}"
            );
        }
    }
}

#[test]
fn docker_containers_with_no_shell_are_diagnosed_running_and_stopped() {
    from_the_host_alone("docker");
}

#[test]
fn podman_containers_with_no_shell_are_diagnosed_running_and_stopped() {
    from_the_host_alone("podman");
}

#[test]
fn a_user_whom_proc_refuses_gets_the_engines_answer() {
    let board = Board::new();
    let container = Container::start(&board.image, MOUNTED);
    let copy = format!("{}/cldoctor", board.directory());
    let user = "setpriv --reuid 65534 --regid 65534 --groups $(stat -Lc %g /var/run/docker.sock)";
    let diagnosis = board
        .on_host(&format!(
            "cp {CLDOCTOR} {copy}; HOME=/tmp {user} {copy} --container {} --format json",
            container.name
        ))
        .json();
    assert_faults(&diagnosis, &["device-cgroup"]);
}

/// With only cgroup2 mounted, runc enforces its device rules with a real eBPF filter.
#[test]
fn a_version_2_filter_is_told_from_a_permission_problem() {
    let board = Board::new();
    let directory = board.directory();
    shell(&format!("cd {directory}; mkdir -p rootfs upper{LIBS} upper/etc/OpenCL/vendors upper/etc/cldoctor work; cp -r rules.d upper/etc/cldoctor; runc spec; cp libVivanteOpenCL.so upper{LIBS}; cp {CLDOCTOR} upper")).succeeded();
    std::fs::write(
        format!("{directory}/upper/etc/OpenCL/vendors/pocl.icd"),
        "libVivanteOpenCL.so\n",
    )
    .unwrap();
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(format!("{directory}/config.json")).unwrap())
            .unwrap();
    config["process"]["terminal"] = false.into();
    config["process"]["args"] = ["/cldoctor", "--format", "json"].into();
    config["root"]["readonly"] = false.into();
    config["mounts"]
        .as_array_mut()
        .unwrap()
        .push(serde_json::json!({"destination": "/dev/test-gpu", "source": "/dev/test-gpu", "options": ["bind"]}));
    let mut diagnose = |uid: u32, allowed: bool| {
        config["process"]["user"] = serde_json::json!({"uid": uid, "gid": uid});
        config["process"]["env"] = ["PATH=/usr/bin", "HOME=/tmp/user"].into();
        config["linux"]["resources"]["devices"] = serde_json::json!([{"allow": false, "access": "rwm"}, {"allow": allowed, "type": "c", "major": 10, "minor": 237, "access": "rwm"}]);
        std::fs::write(format!("{directory}/config.json"), config.to_string()).unwrap();
        let mounts = format!(
            "mount --make-rprivate /; mount -t cgroup2 none /sys/fs/cgroup; mount -t overlay -o lowerdir={},upperdir=upper,workdir=work none rootfs",
            tree("amd64")
        );
        shell(&format!(
            "cd {directory}; unshare -m sh -ec '{mounts}; runc run {}'",
            docker::unique_name()
        ))
        .json()
    };
    let filtered = diagnose(0, false);
    assert_faults(&filtered, &["device-cgroup"]);
    assert!(
        filtered["findings"][0]["evidence"]
            .to_string()
            .contains("EPERM"),
        "{filtered:#}"
    );
    assert_faults(&diagnose(1000, true), &["device-permission"]);
    assert_healthy(&diagnose(0, true));
}

#[test]
fn on_a_host_the_script_gives_the_user_the_node() {
    let board = Board::new();
    let container = Container::start(&board.image, "--device /dev/test-gpu");
    container
        .exec("rm /.dockerenv; useradd -m alice; chown 0:0 /dev/test-gpu; chmod 600 /dev/test-gpu")
        .succeeded();
    let alice = "HOME=/home/alice setpriv --reuid alice --regid alice --init-groups";
    assert!(!container.lists_a_device(alice));
    assert_faults(&container.diagnose(alice), &["device-permission"]);
    let script = container.exec(&format!("{alice} cldoctor fix | sh"));
    assert!(
        script.status == Some(1) && script.stderr.contains("Log out and in again"),
        "{script:?}"
    );
    container
        .exec("grep -q test-gpu /etc/udev/rules.d/*")
        .succeeded();
    assert_healthy(&container.diagnose(alice));
}

#[test]
fn an_image_build_needs_no_hardware_but_does_need_its_libraries() {
    let board = Board::new();
    let container = Container::start(&board.image, "");
    container.exec("cldoctor --no-hardware").succeeded();
    assert_eq!(
        container
            .exec(&format!(
                "rm {LIBS}/libVivanteOpenCL.so; cldoctor --no-hardware"
            ))
            .status,
        Some(1)
    );
}

#[test]
fn an_arm64_image_whose_later_layer_deletes_a_library_is_diagnosed() {
    let (image, files) = (docker::unique_name(), docker::scratch());
    let directory = files.path().display();
    let _removal = Cleanup(format!("docker rmi -f {image}"));
    shell(&format!(
        "cd {directory}; tar -C {} -cf base.tar .
         mkdir -p top/usr/lib/aarch64-linux-gnu; cd top
         for file in {0}/usr/lib/aarch64-linux-gnu/libz3.so*; do : >usr/lib/aarch64-linux-gnu/.wh.${{file##*/}}; done
         tar -cf ../top.tar usr; cd ..
         id() {{ sha256sum $1 | cut -c-64; }}
         printf '{{\"architecture\":\"arm64\",\"os\":\"linux\",\"rootfs\":{{\"type\":\"layers\",\"diff_ids\":[\"sha256:%s\",\"sha256:%s\"]}}}}' $(id base.tar) $(id top.tar) >config.json
         echo '[{{\"Config\":\"config.json\",\"RepoTags\":[\"{image}:latest\"],\"Layers\":[\"base.tar\",\"top.tar\"]}}]' >manifest.json
         tar -c base.tar top.tar config.json manifest.json | docker load; docker save {image} -o saved.tar",
        tree("arm64")
    ))
    .succeeded();
    assert_faults(
        &shell(&format!(
            "cldoctor --format json --image {directory}/base.tar"
        ))
        .json(),
        &[],
    );
    for source in [image.clone(), format!("{directory}/saved.tar")] {
        let diagnosis = shell(&format!("cldoctor --format json --image {source}")).json();
        assert_faults(&diagnosis, &["missing-dependency"]);
        assert!(
            diagnosis["system"].as_str().unwrap().contains("aarch64")
                && diagnosis["findings"][0]["summary"]
                    .as_str()
                    .unwrap()
                    .contains("libz3.so.4")
        );
    }
}
