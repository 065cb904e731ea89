//! systemd services, judged from inside and by their process. The fix is applied, and the service
//! runs the judge again.

use serde_json::Value;

use crate::machine::{self, Board, CLDOCTOR, assert_says, flags};

/// The service writes the judge's exit status, then the diagnosis if it is asked for one, and
/// stays.
fn unit(settings: &str) -> String {
    let work = format!(
        "judge; echo \\$? >/run/out/status; [ -e /run/out/quick ] || {CLDOCTOR} >/run/out/inside; systemd-notify --ready"
    );
    format!(
        "[Service]\nType=notify\nNotifyAccess=all\nReadWritePaths=/run/out\nExecStart=/bin/sh -c '{work}; exec sleep 1d'\n{settings}\n"
    )
}

struct Service<'b> {
    board: &'b mut Board,
    name: &'static str,
}

impl<'b> Service<'b> {
    /// `files` are below `/etc/systemd`.
    fn start(board: &'b mut Board, name: &'static str, files: &[(&str, String)]) -> Self {
        let write = |(file, content): &(&str, String)| {
            format!("install -D -m 644 /dev/stdin {file} <<END\n{content}\nEND\n")
        };
        let files: String = files.iter().map(write).collect();
        let prepare = "rm -rf /run/out; install -d -m 777 /run/out; cd /etc/systemd";
        board.run(
            "root",
            &format!("{prepare}\n{files}systemctl daemon-reload; systemctl start {name}"),
        );
        assert_eq!(board.run("root", "cat /run/out/status"), "1\n");
        Self { board, name }
    }

    fn inside(&mut self, expected: &[&str]) -> Value {
        self.board.finds("root", "cat /run/out/inside", expected)
    }

    fn outside(&mut self, expected: &[&str]) -> Value {
        self.board.finds(
            "root",
            &format!(
                "{CLDOCTOR} --pid $(systemctl show -P MainPID {})",
                self.name
            ),
            expected,
        )
    }

    fn take_cure(mut self, diagnosis: &Value) {
        self.board
            .run("root", "rm /run/out/*; touch /run/out/quick");
        self.board.apply("root", diagnosis, "launch");
        assert_eq!(self.board.run("root", "cat /run/out/status"), "0\n");
        self.outside(&[]);
        let remove = "rm -rf /etc/systemd/system*/vision*; systemctl daemon-reload";
        self.board.run(
            "root",
            &format!("systemctl stop {} vision.slice; {remove}", self.name),
        );
    }
}

#[test]
fn a_slice_that_closes_devices_gets_the_drop_in() {
    machine::on("imx8", |board| {
        let files = [
            ("system/vision.service", unit("Slice=vision.slice")),
            (
                "system/vision.slice",
                "[Slice]\nDevicePolicy=closed".to_owned(),
            ),
        ];
        let mut service = Service::start(board, "vision", &files);
        assert_says(&service.outside(&["device-cgroup"]), "vision.slice");
        let diagnosis = service.inside(&["device-cgroup"]);
        service.take_cure(&diagnosis);
    });
}

#[test]
fn a_class_a_read_only_entry_and_a_template_are_read_as_systemd_reads_them() {
    machine::on("imx8", |board| {
        let files = [
            ("system/vision@.service", unit("DeviceAllow=char-tty rw")),
            (
                "system.control/vision@.service.d/gpu.conf",
                "[Service]\nDeviceAllow=/dev/galcore r".to_owned(),
            ),
        ];
        let mut service = Service::start(board, "vision@left", &files);
        let diagnosis = service.outside(&["device-cgroup"]);
        service.take_cure(&diagnosis);
        for entry in ["char-galcore", "/dev/char/199:0"] {
            let run = format!("systemd-run -u vision -p DeviceAllow='{entry} rw' sleep 1d");
            board.run(
                "root",
                &format!("systemd-run --wait -p DeviceAllow='{entry} rw' judge; {run}"),
            );
            board.finds(
                "root",
                &format!(
                    "{CLDOCTOR} --pid $(systemctl show -P MainPID vision); systemctl stop vision"
                ),
                &[],
            );
        }
    });
}

#[test]
fn a_drop_in_that_was_not_loaded_does_not_count() {
    machine::on("imx8", |board| {
        let mut service = Service::start(
            board,
            "vision",
            &[("system/vision.service", unit("DevicePolicy=closed"))],
        );
        let drop_in = "/etc/systemd/system/vision.service.d/gpu.conf";
        service.board.run(
            "root",
            &format!("printf '[Service]\\nDeviceAllow=/dev/galcore rw\\n' | install -D -m 644 /dev/stdin {drop_in}"),
        );
        let diagnosis = service.outside(&["device-cgroup"]);
        assert_eq!(
            flags(&diagnosis),
            "systemctl daemon-reload && systemctl restart vision.service"
        );
        service.take_cure(&diagnosis);
    });
}

#[test]
fn private_devices_and_a_dynamic_user_take_one_round_from_inside() {
    machine::on("imx8", |board| {
        let files = [(
            "system/vision.service",
            unit("DynamicUser=yes\nPrivateDevices=yes"),
        )];
        let mut service = Service::start(board, "vision", &files);
        let diagnosis = service.inside(&["device-node-missing"]);
        assert_eq!(
            flags(&service.outside(&["device-node-missing"])),
            flags(&diagnosis)
        );
        service.take_cure(&diagnosis);
    });
}

#[test]
fn real_pocl_behind_protect_home_gets_its_cache_through_the_unit() {
    machine::on("imx8", |board| {
        let settings = "User=dev\nEnvironment=OCL_ICD_VENDORS=/opt/pocl/\nProtectHome=yes";
        let service = Service::start(
            board,
            "vision",
            &[("system/vision.service", unit(settings))],
        );
        let diagnosis = service.board.attempt("root", "cat /run/out/inside").json();
        assert_says(&diagnosis, "ProtectHome=yes");
        let mut findings = diagnosis["findings"].as_array().unwrap().iter();
        let cache = findings
            .find(|finding| finding["id"] == "kernel-cache-unusable")
            .unwrap();
        service
            .board
            .run("root", "rm /run/out/*; touch /run/out/quick");
        service
            .board
            .apply("root", &serde_json::json!({"findings": [cache]}), "launch");
        assert_eq!(service.board.run("root", "cat /run/out/status"), "0\n");
        service.board.run(
            "root",
            "systemctl stop vision; rm -r /etc/systemd/system/vision*; systemctl daemon-reload",
        );
    });
}

#[test]
fn a_transient_user_service_gets_flags_and_no_mknod() {
    machine::on("imx8", |board| {
        let start = "systemd-run --user --wait --pipe --quiet -p PrivateDevices=yes";
        board.fails("dev", &format!("{start} judge"));
        let diagnosis = board.finds(
            "dev",
            &format!("{start} {CLDOCTOR}"),
            &["device-node-missing"],
        );
        board.run("dev", &format!("{start} {} judge", flags(&diagnosis)));
    });
}

#[test]
fn a_lingering_users_manager_is_restarted_for_a_new_group() {
    machine::on("imx8", |board| {
        let start = "systemd-run --user --wait --pipe --quiet";
        board.run(
            "root",
            "loginctl enable-linger guest; systemctl start user@1001; usermod -aG video guest",
        );
        board.fails("guest", &format!("judge || exit 2; {start} judge"));
        let diagnosis = board.finds(
            "guest",
            &format!("{start} {CLDOCTOR}"),
            &["device-permission"],
        );
        board.apply("root", &diagnosis, "environment");
        board.run(
            "guest",
            &format!("{start} judge; sudo gpasswd -d guest video"),
        );
    });
}
