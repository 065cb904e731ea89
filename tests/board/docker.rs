//! Docker on cgroup v2: plain, with CDI, with remapped users and the containerd store, and
//! rootless.

use serde_json::Value;

use crate::answers::{assert_healthy, steps};
use crate::machine::{self, Board, CLDOCTOR, assert_says, flags, hint};

/// One engine's command, for one user, with the image `app`.
pub struct Engine<'b> {
    pub board: &'b mut Board,
    user: &'static str,
    /// Goes before each script.
    setting: &'static str,
    program: &'static str,
}

impl<'b> Engine<'b> {
    pub fn new(
        board: &'b mut Board,
        user: &'static str,
        setting: &'static str,
        program: &'static str,
    ) -> Self {
        let mut engine = Self {
            board,
            user,
            setting,
            program,
        };
        engine.run(&format!(
            "{program} image inspect app >/dev/null || {program} import /opt/image.tar app"
        ));
        engine
    }

    #[track_caller]
    pub fn run(&mut self, script: &str) -> String {
        self.board
            .run(self.user, &format!("{}{script}", self.setting))
    }

    #[track_caller]
    pub fn finds(&mut self, script: &str, expected: &[&str]) -> Value {
        self.board
            .finds(self.user, &format!("{}{script}", self.setting), expected)
    }

    /// Leaves the stopped container `box`.
    #[track_caller]
    pub fn judges(&mut self, flags: &str, status: i32) {
        let script = format!(
            "{}{1} rm -f box; {1} run --name box {flags} app /usr/bin/judge",
            self.setting, self.program
        );
        assert_eq!(
            self.board.attempt(self.user, &script).status,
            Some(status),
            "{flags}"
        );
    }

    #[track_caller]
    pub fn outside(&mut self, expected: &[&str]) -> Value {
        self.finds(&format!("{CLDOCTOR} --container box"), expected)
    }

    #[track_caller]
    pub fn inside(&mut self, flags: &str, expected: &[&str]) -> Value {
        self.finds(
            &format!(
                "{} run --rm -v /usr/local/bin:/usr/local/bin {flags} app /usr/local/bin/{CLDOCTOR}",
                self.program
            ),
            expected,
        )
    }

    /// The command that is printed for the probe runs, and finds the container healthy.
    #[track_caller]
    pub fn hint_works(&mut self, diagnosis: &Value) {
        assert_healthy(&self.finds(&hint(diagnosis), &[]));
    }

    /// `printed` is an override file for the service `vision`.
    #[track_caller]
    pub fn compose(&mut self, keys: &str, printed: &str) -> Option<i32> {
        let base = format!(
            "services:\n  vision: {{image: app, container_name: box, network_mode: host, command: /usr/bin/judge, {keys}}}"
        );
        let script = format!(
            "{}{} rm -f box; cat >base.yml <<'END'\n{base}\nEND\ncat >printed.yml <<'END'\n{printed}\nEND
            docker compose -p board -f base.yml -f printed.yml up --exit-code-from vision",
            self.setting, self.program
        );
        self.board.attempt(self.user, &script).status
    }

    /// With the ACL's udev rule, which must outlast the node.
    #[track_caller]
    pub fn is_cured_on_the_host(&mut self, diagnosis: &Value, launch: &str) {
        self.board.apply("root", diagnosis, "host");
        self.judges(launch, 0);
        self.board.renew_node();
        self.judges(launch, 0);
        self.outside(&[]);
        self.board.run("root", "rm /etc/udev/rules.d/*cldoctor*");
        self.board.renew_node();
    }
}

/// A second daemon. Under emulation, it would not wait long enough for a containerd of its own.
fn start(unit: &str, daemon: &str) -> String {
    format!("systemctl start containerd; systemd-run -u {unit} -p Type=notify {daemon}")
}

#[test]
fn an_ordinary_user_in_a_container_needs_one_round_from_inside() {
    machine::on("imx8", |board| {
        let mut docker = Engine::new(board, "dev", "", "docker");
        for (given, fault) in [
            ("-u 1000", "device-node-missing"),
            ("-u 1000 -v /dev:/dev", "device-permission"),
        ] {
            docker.judges(given, 1);
            let diagnosis = docker.inside(given, &[fault]);
            docker.judges(&format!("{given} {}", flags(&diagnosis)), 0);
        }
    });
}

#[test]
fn passthrough_and_a_finding_give_override_files_that_compose_takes() {
    machine::on("imx8", |board| {
        let mut docker = Engine::new(board, "dev", "", "docker");
        let printed = docker.run("cldoctor passthrough --for compose --service vision");
        assert_eq!(docker.compose("user: app", &printed), Some(0));
        assert_eq!(docker.compose("user: app", "services: {}"), Some(1));
        let printed = flags(&docker.outside(&["device-node-missing"]));
        assert_eq!(docker.compose("user: app", &printed), Some(0));
    });
}

/// Here, since the machine that runs the system tests may not allow a privileged container.
#[test]
fn a_privileged_service_is_foreseen_to_work_and_a_plain_one_to_fail() {
    machine::on("imx8", |board| {
        let mut docker = Engine::new(board, "dev", "", "docker");
        let foresee = format!("{CLDOCTOR} --compose base.yml");
        assert_eq!(docker.compose("privileged: true", "services: {}"), Some(0));
        docker.finds(&foresee, &[]);
        assert_eq!(docker.compose("privileged: false", "services: {}"), Some(1));
        let printed = flags(&docker.finds(&foresee, &["device-node-missing"]));
        assert_eq!(docker.compose("privileged: false", &printed), Some(0));
    });
}

#[test]
fn each_printed_way_to_run_the_probe_works() {
    machine::on("imx8", |board| {
        let specification = r#"{"cdiVersion": "0.5.0", "kind": "acme.test/gpu",
            "devices": [{"name": "all", "containerEdits": {"deviceNodes": [{"path": "/dev/galcore"}]}}]}"#;
        board.run(
            "root",
            &format!("mkdir -p /etc/cdi; echo '{specification}' >/etc/cdi/acme.json; systemctl restart docker"),
        );
        let mut docker = Engine::new(board, "root", "", "docker");
        for given in [
            "--privileged",
            "-v /dev:/dev --device-cgroup-rule 'c 199:* rw'",
            "--device /dev:/dev",
            "--device acme.test/gpu=all",
        ] {
            docker.judges(given, 0);
            let diagnosis = docker.outside(&[]);
            assert_eq!(
                diagnosis
                    .to_string()
                    .contains("is not known whether /dev/galcore"),
                given.contains("acme")
            );
            docker.hint_works(&diagnosis);
        }
        docker.run("docker rm box; docker run -d --name box --read-only --device /dev/galcore app /usr/bin/sleep 1d");
        for target in [
            "--container box",
            "--pid $(docker inspect -f '{{.State.Pid}}' box)",
            "--image app",
        ] {
            let diagnosis = docker.finds(&format!("{CLDOCTOR} {target}"), &[]);
            docker.hint_works(&diagnosis);
        }
    });
}

#[test]
fn under_enter_the_device_rules_hold_in_a_cgroup_of_its_own() {
    machine::on("imx8", |board| {
        let mut docker = Engine::new(board, "root", "", "docker");
        let start = "docker rm -f box; docker run -d --name box --memory 200m -v /dev:/dev";
        let enter = format!("{CLDOCTOR} --container box --enter");
        docker.run(&format!("{start} app /usr/bin/sleep 1d"));
        assert_says(
            &docker.finds(&enter, &["device-cgroup"]),
            "Operation not permitted",
        );
        docker.run(&format!(
            "{start} --device-cgroup-rule 'c 199:* rw' app /usr/bin/sleep 1d"
        ));
        let processes = "cat /sys/fs/cgroup/system.slice/docker-*.scope/cgroup.procs | wc -l";
        assert_healthy(&docker.finds(&enter, &[]));
        assert_eq!(
            docker.run(&format!(
                "{processes}; find /sys/fs/cgroup -name 'cldoctor-*'; docker rm -f box"
            )),
            "1\nbox\n"
        );
    });
}

#[test]
fn a_service_is_entered_unless_it_has_a_filter() {
    machine::on("imx8", |board| {
        let enter = |setting: &str| {
            format!(
                "systemd-run -u held -p Type=exec -p MemoryMax=200M -p {setting} sleep 1d; trap 'systemctl stop held' EXIT
                {CLDOCTOR} --enter --pid $(systemctl show --value -p MainPID held)"
            )
        };
        assert_healthy(&board.finds("root", &enter("DeviceAllow=/dev/galcore"), &[]));
        assert_says(
            &board.finds("root", &enter("DevicePolicy=closed"), &["device-cgroup"]),
            "Operation not permitted",
        );
        assert_says(
            &board.finds("root", &enter("SystemCallFilter=~@mount"), &[]),
            "seccomp filter cannot be reproduced",
        );
    });
}

#[test]
fn a_node_that_the_host_lacks_is_not_to_be_passed() {
    machine::on("plain", |board| {
        board.run("root", "modprobe -r galcore");
        let (mut docker, given) = (
            Engine::new(board, "root", "", "docker"),
            "-v /dev:/dev --device-cgroup-rule 'c 199:* rw'",
        );
        docker.judges(given, 1);
        let (inside, diagnosis) = (
            docker.inside(given, &["device-node-missing"]),
            docker.outside(&["device-node-missing"]),
        );
        assert_eq!(
            (flags(&diagnosis), steps(&inside, 0, "host")),
            (String::new(), steps(&diagnosis, 0, "host"))
        );
        docker.board.apply("root", &diagnosis, "host");
        docker.judges(given, 0);
    });
}

#[test]
fn remapped_users_get_an_acl_that_lasts() {
    machine::on("imx8", |board| {
        let daemon = "dockerd --config-file /run/empty.json -H unix:///run/remapped.sock -p /run/remapped.pid --exec-root /run/remapped \
            --data-root /var/lib/remapped --userns-remap guest --bridge none --iptables=false";
        board.run(
            "root",
            &format!("echo {{}} >/run/empty.json; {}", start("remapped", daemon)),
        );
        let mut docker = Engine::new(
            board,
            "root",
            "export DOCKER_HOST=unix:///run/remapped.sock; ",
            "docker",
        );
        assert!(
            docker
                .run("cldoctor passthrough 2>&1")
                .contains("setfacl -m u:165536:rw /dev/galcore")
        );
        let given = "--device /dev/galcore --group-add 44";
        docker.judges(given, 1);
        let (inside, diagnosis) = (
            docker.inside(given, &["device-permission"]),
            docker.outside(&["device-permission"]),
        );
        assert_says(&diagnosis, "root (uid 0, 165536 on the host)");
        assert_eq!(steps(&inside, 0, "host"), steps(&diagnosis, 0, "host"));
        docker.is_cured_on_the_host(&diagnosis, given);
        docker.run("systemctl stop remapped");
    });
}

#[test]
fn the_containerd_store_gives_its_images_and_stopped_containers() {
    machine::on("imx8", |board| {
        let settings = r#"{"bridge": "none", "iptables": false, "features": {"containerd-snapshotter": true}}"#;
        let daemon = "dockerd --config-file /run/store.json -H unix:///run/store.sock -p /run/store.pid --exec-root /run/store \
            --data-root /var/lib/store --containerd-namespace store";
        board.run(
            "root",
            &format!(
                "echo '{settings}' >/run/store.json; {}",
                start("store", daemon)
            ),
        );
        let mut docker = Engine::new(
            board,
            "root",
            "export DOCKER_HOST=unix:///run/store.sock; ",
            "docker",
        );
        assert!(
            docker
                .run("docker info")
                .contains("io.containerd.snapshotter")
        );
        assert_says(
            &docker.finds(&format!("{CLDOCTOR} --image app"), &[]),
            "libVivanteOpenCL.so",
        );
        docker.judges("", 1);
        let diagnosis = docker.outside(&["device-node-missing"]);
        docker.judges(&flags(&diagnosis), 0);
        docker.run("systemctl stop store");
    });
}

#[test]
fn rootless_docker_has_no_cgroup_to_blame() {
    machine::on("imx8", |board| {
        // Under emulation, dockerd may give up on its containerd at the first try.
        let start = "systemd-run --user -u rootless -p Type=notify -p NotifyAccess=all -p Delegate=yes -p TimeoutStartSec=500 \
            -E PATH=/usr/sbin:/usr/bin -E ROOTLESSKIT_STATE_DIR=$XDG_RUNTIME_DIR/kit rootlesskit --state-dir $XDG_RUNTIME_DIR/kit \
            --copy-up=/etc --copy-up=/run sh -c 'rm -rf /run/docker /run/containerd; \
            for try in 1 2 3; do unshare -n dockerd --bridge none --iptables=false && break; done'";
        board.run("dev", start);
        let mut docker = Engine::new(
            board,
            "dev",
            "export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/docker.sock; ",
            "docker",
        );
        let given = "--network host -u 1000 -v /dev/galcore:/dev/galcore";
        docker.judges(given, 1);
        let diagnosis = docker.outside(&["device-permission"]);
        docker.is_cured_on_the_host(&diagnosis, given);
        docker.run("systemctl --user stop rootless");
    });
}
