//! Real programs under `cldoctor run`. Each is quiet when it is healthy. Each has a fault that
//! clinfo does not show, and works again with the printed fix.

use serde_json::Value;

use crate::docker::{self, Container, LIBS, assert_faults, steps};
use crate::support::tree;

const PYOPENCL: &str = "-c 'import pyopencl; pyopencl.create_some_context(False)'";
const OPENCV: &str = "python3 -c 'import cv2; exit(not cv2.ocl.useOpenCL())'";
pub const WHEELS: &str = "PYTHONPATH=/opt/wheels";

pub struct Programs(pub Container);

impl Programs {
    pub fn start(flags: &str) -> Self {
        let mounts = format!(
            "-v {}:/opt/wheels:ro -v {}:/opt/conda:ro",
            tree("wheels"),
            tree("conda")
        );
        Self(Container::start(
            "cldoctor-test-programs",
            &format!("{mounts} {flags}"),
        ))
    }

    pub fn watch(&self, setting: &str, command: &str) -> Value {
        self.0
            .exec(&format!(
                "{setting} cldoctor --format json run -- {command}"
            ))
            .json()
    }

    #[track_caller]
    fn is_healthy(&self, setting: &str, command: &str) -> Value {
        let diagnosis = self.watch(setting, command);
        assert_faults(&diagnosis, &[]);
        assert_eq!(diagnosis["program"]["calls_watched"], true, "{diagnosis:#}");
        assert_eq!(diagnosis["program"]["exit"]["status"], 0, "{diagnosis:#}");
        diagnosis
    }

    #[track_caller]
    fn fails(&self, setting: &str, command: &str, expected: &[&str]) -> Value {
        assert!(self.0.lists_a_device(setting), "clinfo shows this fault");
        assert_ne!(
            self.0.exec(&format!("{setting} {command}")).status,
            Some(0),
            "{command} survives"
        );
        let diagnosis = self.watch(setting, command);
        assert_faults(&diagnosis, expected);
        diagnosis
    }

    /// `setting` holds variables, and so does the first fix.
    #[track_caller]
    fn is_cured_by_variables(&self, setting: &str, command: &str, expected: &str) {
        let fix = steps(&self.fails(setting, command, &[expected]), 0, "environment").join("; ");
        self.is_healthy(&format!("export {setting}; {fix};"), command);
    }
}

fn loader(diagnosis: &Value) -> &str {
    diagnosis["stages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "loader")
        .unwrap()["detail"]
        .as_str()
        .unwrap()
}

#[test]
fn debians_pyopencl_is_told_to_take_a_platform_that_is_not_there() {
    let (system, command) = (
        Programs::start("--user 1000 -e HOME=/tmp"),
        format!("python3 {PYOPENCL}"),
    );
    system.is_healthy("", &command);
    system.is_cured_by_variables("PYOPENCL_CTX=vivante", &command, "program-variable");
}

#[test]
fn the_wheels_loader_reads_another_directory_than_the_systems() {
    let (system, command) = (Programs::start(""), format!("python3 {PYOPENCL}"));
    assert!(
        loader(&system.is_healthy(WHEELS, &command))
            .starts_with("/opt/wheels/pyopencl/.libs/libOpenCL-")
    );
    let script = format!(
        "sed -i s#/etc/OpenCL/vendors#/opt/OpenCL/vendors#g {LIBS}/libOpenCL.so.1.0.0; mv /etc/OpenCL /opt
         printf '#!/usr/bin/python3\\nimport pyopencl\\n' >/list.py
         {WHEELS} python3 -c 'import pyopencl, os, time; open(\"/pid\", \"w\").write(str(os.getpid())); time.sleep(600)' >&- 2>&- &
         until [ -s /pid ]; do sleep 0.1; done"
    );
    system.0.exec(&script).succeeded();
    system.is_cured_by_variables(WHEELS, &command, "loader-looks-elsewhere");
    for target in [
        "--app /list.py",
        "--app /opt/wheels/pyopencl/_cl.*.so",
        "--pid $(cat /pid)",
    ] {
        let diagnosis = system
            .0
            .exec(&format!(
                "{WHEELS} cldoctor --format json --probe list {target}"
            ))
            .json();
        assert_faults(&diagnosis, &["loader-looks-elsewhere"]);
    }
}

#[test]
fn the_wheels_loader_gets_a_driver_that_is_the_systems_libopencl_once_it_is_registered() {
    let files = docker::scratch();
    docker::compile(
        "mock.c",
        &format!("{}/direct.so", files.path().display()),
        "-pthread -Wl,-soname,libOpenCL.so.1",
    );
    let system = Programs::start(&format!("-v {}:/mnt:ro", files.path().display()));
    system
        .0
        .exec(&format!(
            "rm /etc/OpenCL/vendors/* {LIBS}/libpocl*; cp /mnt/direct.so {LIBS}/libOpenCL.so.1.0.0"
        ))
        .succeeded();
    let command = "python3 -c 'import pyopencl; print(pyopencl.get_platforms())'";
    assert_ne!(
        system.0.exec(&format!("{WHEELS} {command}")).status,
        Some(0)
    );
    assert_faults(&system.watch(WHEELS, command), &["driver-unregistered"]);
    system
        .0
        .exec(&format!(
            "export {WHEELS}; cldoctor fix -- {command} >/fix.sh; sh /fix.sh; {command}"
        ))
        .succeeded();
}

#[test]
fn condas_pyopencl_has_a_vendor_directory_of_its_own() {
    let (system, command) = (
        Programs::start(""),
        format!("/opt/conda/bin/python {PYOPENCL}"),
    );
    system.is_cured_by_variables(
        "CONDA_PREFIX=/opt/conda",
        &command,
        "loader-looks-elsewhere",
    );
    let plain = system.0.diagnose("CONDA_PREFIX=/opt/conda");
    assert_faults(&plain, &["loader-looks-elsewhere"]);
    assert_eq!(plain["findings"][0]["severity"], "warning");
}

#[test]
fn opencv_takes_no_cpu_and_has_switches_of_its_own() {
    let system = Programs::start(&format!("-e {WHEELS}"));
    system.is_cured_by_variables(WHEELS, OPENCV, "program-needs-gpu");
    system.is_cured_by_variables("OPENCV_OPENCL_DEVICE=:GPU:1", OPENCV, "program-variable");
    for runtime in ["disabled", "/usr/lib/libOpenCL.so"] {
        let setting = format!("OPENCV_OPENCL_DEVICE=:CPU: OPENCV_OPENCL_RUNTIME={runtime}");
        system.is_cured_by_variables(&setting, OPENCV, "program-variable");
    }
    let in_code = OPENCV.replace(
        "import cv2",
        r#"import os, cv2; os.environ["OPENCV_OPENCL_DEVICE"] = "disabled""#,
    );
    assert!(
        system
            .fails("", &in_code, &["program-variable"])
            .to_string()
            .contains("a change in your shell has no effect")
    );
}

#[test]
fn ffmpeg_does_not_choose_between_two_devices() {
    let system = Programs::start("");
    let ffmpeg = |device: &str| {
        format!("ffmpeg -v error {device} -f lavfi -i nullsrc=s=16x16:d=0.1 -f null -")
    };
    let (command, two) = (
        ffmpeg("-init_hw_device opencl=ocl"),
        "POCL_DEVICES='pthread basic'",
    );
    system.is_healthy("", &command);
    let diagnosis = system.fails(two, &command, &["program-message"]);
    let advice = diagnosis["findings"][0]["fixes"][0]["description"]
        .as_str()
        .unwrap();
    system.is_healthy(two, &ffmpeg(advice.split_once("as in ").unwrap().1));
    // It links the loader, but has no use for it here.
    let unused = system.watch("OCL_ICD_VENDORS=/nowhere", &ffmpeg(""));
    assert_eq!(
        (
            docker::faults(&unused).len(),
            &unused["program"]["uses_opencl"]
        ),
        (0, &false.into())
    );
}

#[test]
fn hashcat_is_started_by_a_wrapper_that_hides_the_drivers() {
    let system = Programs::start("");
    system.is_healthy("", "hashcat -I");
    let wrapper = r"printf '#!/bin/sh\nexport OCL_ICD_VENDORS=/opt/sdk/vendors\nhashcat -I\n' >/start; chmod +x /start";
    system.0.exec(wrapper).succeeded();
    let fix = steps(
        &system.fails("", "/start", &["variable-hides-drivers"]),
        0,
        "environment",
    )
    .join("; ");
    system
        .0
        .exec(&format!("sed -i '/^hashcat/i {fix}' /start"))
        .succeeded();
    system.is_healthy("", "/start");
}

#[test]
fn a_list_that_the_loader_cuts_up_in_place_is_learnt_whole() {
    let system = Programs::start(&format!("-v {}:/opt/khronos:ro", tree("khronos")));
    system.0.exec("rm /etc/OpenCL/vendors/pocl.icd").succeeded();
    let command =
        "env LD_LIBRARY_PATH=/opt/khronos OCL_ICD_FILENAMES=libpocl.so.2:libgone.so clinfo -l";
    assert!(system.watch("", command).to_string().contains("libgone.so"));
}

#[test]
fn the_script_gives_a_program_the_plain_name_and_never_runs_it() {
    let system = Programs::start("");
    let command = r#"python3 -c 'import ctypes; open("/runs", "a").write("x"); print("exit 9"); ctypes.CDLL("libOpenCL.so")'"#;
    system.fails("", command, &["link-name-missing"]);
    let said = system
        .0
        .exec(&format!(
            "rm /runs; cldoctor fix -- {command} >/fix.sh; sh /fix.sh 2>&1"
        ))
        .succeeded();
    assert!(!said.contains("not verified"), "{said}");
    assert_eq!(system.0.exec("cat /runs").succeeded(), "x");
    system.0.exec(command).succeeded();
}

#[test]
fn a_terminal_is_the_programs_own_and_a_set_uid_program_is_mentioned() {
    let system = Programs::start("--user 1000 -e HOME=/tmp");
    let reader = r#"python3 -c \"import os; print(os.isatty(1), input(), flush=True); input()\""#;
    let keys = r"echo typed; until grep -q 'True typed' /tmp/screen; do sleep 0.1; done; printf '\003'
        for _ in $(seq 600); do grep -q 'ended by SIGINT' /tmp/screen && break; sleep 0.1; done";
    let screen = system
        .0
        .exec(&format!(
            r#"({keys}) | script -qfec "exec cldoctor run -- {reader}" /tmp/screen"#
        ))
        .succeeded();
    assert!(
        screen.matches("KeyboardInterrupt").count() == 1 && screen.contains("ended by SIGINT"),
        "{screen}"
    );
    assert!(
        system
            .watch("", "passwd --status")
            .to_string()
            .contains("/usr/bin/passwd is set-uid")
    );
}
