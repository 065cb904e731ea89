//! What cldoctor predicts for a known program, against what the real program then does: on PoCL,
//! on rusticl's llvmpipe as a GPU, and on Intel's driver in its simulation.

use serde_json::Value;

use crate::docker::{Container, assert_faults, faults, steps};
use crate::support::tree;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/programs");
/// Intel's simulation computes nothing, so the test program only lists.
const CLDOCTOR: &str = "cldoctor --probe list --format json";
const RUSTICL: &str = "-e RUSTICL_ENABLE=llvmpipe -e RUSTICL_DEVICE_TYPE=gpu";
const INTEL: &str = "-e NEOReadDebugKeys=1 -e SetCommandStreamReceiver=1 -e UseAubStream=0 \
    -e ProductFamilyOverride=cfl -e AUBDumpCaptureFileName=/tmp/aub";
const LINK: &str = "ln -s libOpenCL.so.1 /usr/lib/x86_64-linux-gnu/libOpenCL.so";
const DARKTABLE: &str =
    "timeout 60 stdbuf -oL darktable-cltest | grep -q -m1 'KERNEL BUILD DIRECTORY'";

/// A program's id, its file for `--app`, and a script that succeeds if it has taken the device.
const WITH_BACKEND: &[(&str, &str, &str)] = &[
    (
        "pyopencl",
        "/mnt/use_pyopencl.py",
        "python3 /mnt/use_pyopencl.py",
    ),
    // It measures a GPU's memory by taking all that it can get.
    (
        "hashcat",
        "hashcat",
        "ulimit -v 3000000; hashcat -I >/tmp/list 2>&1; ! grep '^\\* Device' /tmp/list && grep 'Backend Device' /tmp/list",
    ),
    (
        "boinc",
        "boinc",
        "cd $(mktemp -d); boinc --detect_gpus --dir .; grep '_opencl>' coproc_info.xml | grep -v cpu",
    ),
    ("opencv", "/mnt/use_opencv.py", "python3 /mnt/use_opencv.py"),
    ("opencv-dnn", "/mnt/use_dnn.py", "python3 /mnt/use_dnn.py"),
    (
        "ffmpeg",
        "ffmpeg",
        "ffmpeg -init_hw_device opencl=o:0.0 -filter_hw_device o -f lavfi -i testsrc=s=64x64:d=0.1 \
            -vf format=rgba,hwupload,avgblur_opencl,hwdownload,format=rgba -f null -",
    ),
    ("darktable", "darktable-cltest", DARKTABLE),
    ("arm-compute", "/tmp/acl", "/tmp/acl"),
    (
        "openvino",
        "/mnt/use_openvino.py",
        "python3 /mnt/use_openvino.py",
    ),
];

/// The builds that Debian, PyPI and conda-forge offer: the file, the command, and its words without OpenCL.
const WITHOUT_BACKEND: &[(&str, &str, &str)] = &[
    (
        "/mnt/use_mnn.py",
        "env GLIBC_TUNABLES=glibc.rtld.execstack=2 python3 /mnt/use_mnn.py",
        "Can't Find type=3 backend",
    ),
    (
        "/mnt/use_tvm.py",
        "python3 /mnt/use_tvm.py",
        "AssertionError",
    ),
    (
        "/mnt/use_litert.py",
        "python3 /mnt/use_litert.py",
        "name=GPU WebGPU",
    ),
    (
        "/mnt/use_tflite.py --env PYTHONPATH=/opt/frameworks/tflite --env PATH=/opt/frameworks/python/bin",
        "env PYTHONPATH=/opt/frameworks/tflite /opt/frameworks/python/bin/python3 /mnt/use_tflite.py",
        "libtensorflowlite_gpu_delegate.so: cannot open",
    ),
    ("/tmp/armnn", "/tmp/armnn", "Backends: CpuRef."),
    (
        "/opt/frameworks/llama/bin/llama-cli",
        "/opt/frameworks/llama/bin/llama-cli --list-devices",
        "Available devices:\n  BLAS",
    ),
];

/// With this one driver registered and installed.
fn start(driver: &str, flags: &str) -> Container {
    let flags = format!(
        "{flags} --memory 6g -v {PROGRAMS}:/mnt:ro -v {}:/opt/frameworks:ro -e PYTHONPATH=/opt/frameworks/wheels",
        tree("frameworks")
    );
    let system = Container::start("cldoctor-test-frameworks", &flags);
    let script = format!(
        "cd /usr/lib/x86_64-linux-gnu
        for file in /etc/OpenCL/vendors/*; do
            [ $file = /etc/OpenCL/vendors/{driver}.icd ] || rm $(cat $file)* $file
        done
        g++ -w -std=c++17 /mnt/acl.cc -larm_compute -o /tmp/acl"
    );
    system.exec(&script).succeeded();
    system
}

fn ask(system: &Container, arguments: &str) -> Value {
    system.exec(&format!("{CLDOCTOR} {arguments}")).json()
}

fn outlook<'s>(survey: &'s Value, id: &str) -> &'s Value {
    let mut rows = survey["programs"].as_array().unwrap().iter();
    &rows.find(|row| row["id"] == id).unwrap()["outlook"]
}

/// The ids of the programs that take the device. Each way to ask must have said so beforehand.
fn users(system: &Container) -> Vec<&'static str> {
    let survey = ask(system, "devices");
    let script = "cldoctor --probe list report -o /tmp/report.json; clinfo >/tmp/clinfo.txt";
    system.exec(script).succeeded();
    let saved = ["report.json", "clinfo.txt"].map(|file| {
        let script = format!("cldoctor devices --format json --from /tmp/{file}");
        system.exec(&script).json()
    });
    let mut users = Vec::new();
    for (id, file, script) in WITH_BACKEND {
        let ran = system.exec(script);
        let uses = ran.status == Some(0);
        for survey in saved.iter().chain([&survey]) {
            assert_eq!(
                outlook(survey, id) != "no",
                uses,
                "{id}: {survey:#} {ran:?}"
            );
        }
        for arguments in [format!("--program {id}"), format!("--app {file}")] {
            let diagnosis = ask(system, &arguments);
            assert_eq!(faults(&diagnosis).is_empty(), uses, "{diagnosis:#} {ran:?}");
        }
        if uses {
            users.push(*id);
        }
    }
    users
}

#[test]
fn on_pocl_only_programs_that_take_a_cpu_run() {
    let system = start("pocl", "");
    system.exec(LINK).succeeded();
    assert_eq!(users(&system), ["pyopencl", "hashcat", "ffmpeg"]);
    assert_no_backend(&system, "cpu-");
}

#[test]
fn on_rusticl_each_prediction_holds_and_each_switch_works() {
    let system = start("rusticl", RUSTICL);
    system.exec(LINK).succeeded();
    let expected = [
        "pyopencl",
        "hashcat",
        "boinc",
        "opencv",
        "opencv-dnn",
        "ffmpeg",
    ];
    assert_eq!(users(&system), expected);

    let diagnosis = ask(&system, "--program darktable");
    assert!(
        diagnosis
            .to_string()
            .contains("set clplatform_rusticl=TRUE")
    );
    let settings = "mkdir -p ~/.config/darktable; echo clplatform_rusticl=TRUE >~/.config/darktable/darktablerc";
    system.exec(settings).succeeded();
    assert_faults(&ask(&system, "--program darktable"), &[]);
    system.exec(DARKTABLE).succeeded();

    let diagnosis = ask(&system, "--require cl_khr_fp16");
    assert_faults(&diagnosis, &["requirement-unmet"]);
    assert_eq!(diagnosis["findings"][0]["fixes"][0]["proven"], true);
    let fix = steps(&diagnosis, 0, "environment").join("; ");
    let lists_it = |setting: &str| {
        let script = format!("{setting}; clinfo --prop CL_DEVICE_EXTENSIONS | grep cl_khr_fp16");
        system.exec(&script).status == Some(0)
    };
    assert_eq!([lists_it("true"), lists_it(&fix)], [false, true]);

    let diagnosis = ask(&system, "run -- /tmp/acl");
    assert_faults(&diagnosis, &["program-refuses-device"]);
    assert_no_backend(&system, "llvmpipe (");
}

#[test]
fn on_intel_all_run_that_have_a_backend() {
    let system = start("intel", INTEL);
    assert_ne!(system.exec("/tmp/acl").status, Some(0));
    assert_faults(&ask(&system, "--app /tmp/acl"), &["link-name-missing"]);
    system.exec(LINK).succeeded();
    assert_eq!(users(&system).len(), WITH_BACKEND.len());
    assert_faults(&ask(&system, "run -- /tmp/acl"), &[]);

    assert_no_backend(&system, "Intel(R) Graphics");
}

fn assert_no_backend(system: &Container, device: &str) {
    let build = "g++ -w /mnt/armnn.cc -larmnn -o /tmp/armnn";
    system.exec(build).succeeded();
    for (file, command, words) in WITHOUT_BACKEND {
        let output = system.exec(&format!("{command} 2>&1")).stdout;
        assert!(output.contains(words), "{output}");
        assert!(!output.contains(device), "{output}");
        for arguments in [format!("--app {file}"), format!("run -- {command}")] {
            assert_faults(&ask(system, &arguments), &["program-without-opencl"]);
        }
    }
}

#[test]
fn a_health_check_builds_for_the_cpu_only_if_no_gpu_passes() {
    let system = Container::start("cldoctor-test-frameworks", RUSTICL);
    let prepare =
        "cd /etc/OpenCL/vendors; find . -name '*.icd' ! -name 'pocl*' ! -name 'rusticl*' -delete";
    system.exec(prepare).succeeded();
    let gpu = "ran on llvmpipe";
    for (command, status, is_cpu_spared, has_gpu) in [
        ("cldoctor --require gpu", 0, true, true),
        ("cldoctor --require gpu --require cpu", 0, false, true),
        (
            "RUSTICL_DEVICE_TYPE=cpu cldoctor --require gpu",
            1,
            false,
            false,
        ),
    ] {
        let ran = system.exec(command);
        let screen = &ran.stdout;
        assert_eq!(ran.status, Some(status), "{screen}");
        assert_eq!(screen.contains("not run on"), is_cpu_spared, "{screen}");
        assert!(screen.contains(gpu), "{screen}");
        assert_eq!(screen.contains("ran on the GPU"), has_gpu, "{screen}");
    }
}
