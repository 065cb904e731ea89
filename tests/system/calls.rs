//! The calls of real programs under `cldoctor run`, on PoCL and rusticl. Each program prints the same
//! as it does alone, and a failure that is made in it is explained.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::Value;
use tempfile::TempDir;

use crate::docker::{self, Container, assert_faults, assert_healthy, steps};
use crate::programs::{Programs, WHEELS};
use crate::support::{shell, tree};

const DRIVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/drivers");
/// A user with no rights, in Docker's default profile.
const CONFINED: &str = "--user 65534 --cap-drop ALL --read-only --tmpfs /tmp:exec -e HOME=/tmp";
const RUN: &str = "cldoctor --probe list --format json run";

const PYOPENCL: &str = r#"
import sys, numpy, pyopencl as cl
context = cl.create_some_context(False)
queue = cl.CommandQueue(context)
source = "kernel void twice(global int *a) { %s x = a[get_global_id(0)]; a[get_global_id(0)] = 2 * x; }"
program = cl.Program(context, source % sys.argv[2]).build()
numbers = numpy.arange(8192, dtype=numpy.int32)
buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=numbers)
program.twice(queue, numbers.shape, (int(sys.argv[1]),), buffer)
cl.enqueue_copy(queue, numbers, buffer)
print(numbers.sum())
"#;
const OPENCV: &str = "
import cv2, numpy
image = cv2.UMat((numpy.arange(256 * 256) % 251).astype(numpy.uint8).reshape(256, 256))
print(cv2.blur(image, (3, 3)).get().sum())
";
const THROWER: &str = r#"
extern "C" {
int clGetPlatformIDs(int, void *, void *), clGetDeviceIDs(void *, long, int, void *, void *);
void *clCreateContext(void *, int, void *, void *, void *, void *), *clCreateUserEvent(void *, void *);
int clSetEventCallback(void *, int, void (*)(), void *), clSetUserEventStatus(void *, int);
}
int main() {
    void *platform, *device;
    clGetPlatformIDs(1, &platform, 0), clGetDeviceIDs(platform, 2, 1, &device, 0);
    void *event = clCreateUserEvent(clCreateContext(0, 1, &device, 0, 0, 0), 0);
    clSetEventCallback(event, 0, [] { throw 1; }, 0);
    try { clSetUserEventStatus(event, 0); } catch (int) { return 0; }
    return 1;
}"#;

/// `/mnt` for a container, with the program `user` and the scripts.
fn files() -> TempDir {
    let files = docker::scratch();
    let directory = files.path().display();
    for (name, content) in [
        ("twice.py", PYOPENCL),
        ("blur.py", OPENCV),
        ("thrower.cc", THROWER),
    ] {
        std::fs::write(files.path().join(name), content).unwrap();
    }
    let loader = format!("{}/usr/lib/x86_64-linux-gnu/libOpenCL.so.1", tree("amd64"));
    shell(&format!(
        "cd {directory}; cc -w -pthread {DRIVERS}/user.c {loader} -o user; c++ -w thrower.cc {loader} -o thrower"
    ))
    .succeeded();
    files
}

fn mount(files: &TempDir) -> String {
    format!("-v {}:/mnt:ro", files.path().display())
}

#[track_caller]
fn assert_says(diagnosis: &Value, words: &str) {
    assert!(
        diagnosis.to_string().contains(words),
        "no {words} in {diagnosis:#}"
    );
}

/// `filter` takes out what differs from run to run.
#[track_caller]
fn assert_unchanged(system: &Container, setting: &str, command: &str, filter: &str) {
    let alone = system
        .exec(&format!("{setting} {command} 2>&1 | {filter}"))
        .succeeded();
    let watched = format!("{setting} {RUN} -- {command} 2>&1 >/tmp/diagnosis | {filter}");
    assert_eq!(system.exec(&watched).succeeded(), alone);
    assert!(!alone.trim().is_empty());
    let diagnosis = system.exec("cat /tmp/diagnosis").json();
    assert_healthy(&diagnosis);
    assert!(diagnosis["program"]["launches"][0]["count"].as_u64() > Some(0));
}

#[track_caller]
fn assert_explained(system: &Container, script: &str, id: &str, words: &str) -> Value {
    let ran = system.exec(script);
    let diagnosis = ran.json();
    // The program may also say it in its own words.
    let mut found = docker::faults(&diagnosis).into_iter();
    assert_eq!(found.next(), Some(id), "{diagnosis:#}");
    assert!(
        found.all(|other| other == "program-message"),
        "{diagnosis:#}"
    );
    assert_says(&diagnosis, words);
    assert_eq!(ran.status, Some(1));
    diagnosis
}

#[test]
fn a_c_programs_mistakes_are_explained_to_a_confined_user() {
    let files = files();
    let khronos = format!("-v {}:/opt/khronos:ro", tree("khronos"));
    let system = Programs::start(&format!("{CONFINED} {khronos} {}", mount(&files))).0;
    assert_unchanged(&system, "", "/mnt/user threads 3000", "cat");
    assert_unchanged(
        &system,
        "LD_LIBRARY_PATH=/opt/khronos",
        "/mnt/user retry",
        "cat",
    );
    for (case, id, words) in [
        ("unset-argument", "opencl-error", "argument 1 is not set"),
        (
            "image-format",
            "opencl-error",
            "CL_RGB and CL_UNORM_SHORT_565",
        ),
        ("binary", "opencl-error", "the saved binary"),
        ("local", "program-crash", "of local memory; this device has"),
        (
            "wild-kernel",
            "program-crash",
            "SIGSEGV in the kernel blend_rows",
        ),
        ("wild-buffer", "program-crash", "in the driver (libpocl.so"),
    ] {
        assert_explained(&system, &format!("{RUN} -- /mnt/user {case}"), id, words);
    }
    for (source, options, words) in [
        (
            "#include <tiles.h>",
            "-I /opt/k",
            "includes tiles.h, which the compiler does not find in /opt/k",
        ),
        (
            "int f() { return amd_bfe(1, 2, 3); }",
            "",
            "cl_amd_media_ops2, an extension of AMD",
        ),
        (
            "int f();",
            "-cl-std=CL9.9",
            "does not take the option -cl-std=CL9.9",
        ),
        (
            "int f();",
            "-D size_t=3",
            "clashes with a name in the compiler's own header",
        ),
    ] {
        let script = format!("SOURCE='{source}' OPTIONS='{options}' {RUN} -- /mnt/user build");
        assert_explained(&system, &script, "opencl-error", words);
    }
    let script = format!("TYPE=4 {RUN} -- /mnt/user");
    assert_explained(
        &system,
        &script,
        "program-needs-gpu",
        "user asked for a GPU",
    );
}

#[test]
fn an_exception_that_cannot_pass_the_wrapper_is_not_blamed_on_the_program() {
    let files = files();
    let system = Programs::start(&mount(&files)).0;
    system.exec("/mnt/thrower").succeeded();
    // Without the message, the stack alone shows it.
    for command in ["/mnt/thrower", "sh -c 'exec /mnt/thrower 2>&-'"] {
        let ran = system.exec(&format!("{RUN} -- {command}"));
        assert_faults(&ran.json(), &[]);
        assert_says(&ran.json(), "Run it again with --no-calls");
        assert_eq!(ran.status, Some(2));
    }
    let diagnosis = system
        .exec(&format!("{RUN} --no-calls -- /mnt/thrower"))
        .json();
    assert_eq!(diagnosis["program"]["exit"]["status"], 0);
}

#[test]
fn pyopencl_and_opencv_are_watched_in_their_wheels() {
    let files = files();
    let system = Programs::start(&format!("{CONFINED} {}", mount(&files))).0;
    for setting in ["", WHEELS] {
        assert_unchanged(&system, setting, "python3 /mnt/twice.py 64 float", "cat");
        let script = format!("{setting} {RUN} -- python3 /mnt/twice.py 8192 float");
        let words = "twice was launched with a work-group of 8192; this device allows 4096";
        assert_explained(&system, &script, "opencl-error", words);
    }
    let script = format!("{RUN} -- python3 /mnt/twice.py 64 half");
    assert_explained(
        &system,
        &script,
        "opencl-error",
        "uses half, which needs cl_khr_fp16",
    );

    let setting = format!("{WHEELS} OPENCV_OPENCL_DEVICE=:CPU:");
    assert_unchanged(&system, &setting, "python3 /mnt/blur.py", "cat");
    let script = format!(
        "{setting} OPENCV_OPENCL_BUILD_EXTRA_OPTIONS=-cl-none {RUN} -- python3 /mnt/blur.py"
    );
    let diagnosis = assert_explained(&system, &script, "opencl-error", "the option -cl-none");
    assert_eq!(diagnosis["program"]["exit"]["status"], 0);
}

#[test]
fn the_fix_for_a_user_with_no_home_cures_both_caches() {
    let files = files();
    let system = Programs::start(&format!(
        "{CONFINED} -e HOME=/nonexistent {}",
        mount(&files)
    ))
    .0;
    let command = "python3 /mnt/twice.py 64 float";
    for setting in ["", "export POCL_CACHE_DIR=/tmp/pocl;"] {
        let script = format!("{setting} {RUN} -- {command}");
        let diagnosis = assert_explained(&system, &script, "kernel-cache-unusable", "/nonexistent");
        let fix = steps(&diagnosis, 0, "environment").join("; ");
        system
            .exec(&format!("{setting} {fix}; {command}"))
            .succeeded();
    }
}

#[test]
fn ffmpegs_filters_are_watched_and_its_advice_works() {
    let system = Programs::start(CONFINED).0;
    let ffmpeg = |filters: &str| {
        format!(
            "ffmpeg -v error -init_hw_device opencl=o -filter_hw_device o -f lavfi -i testsrc=s=64x64:d=0.2 {filters} -f md5 -"
        )
    };
    let script = format!("{RUN} -- {}", ffmpeg("-vf avgblur_opencl"));
    let diagnosis = assert_explained(&system, &script, "program-message", "hwupload");
    let advice = diagnosis["findings"][0]["fixes"][0]["description"].as_str();
    let filters = advice.unwrap().split_once("as in ").unwrap().1;
    assert_unchanged(&system, "", &ffmpeg(filters), "cat");
    let script = format!("{RUN} -- {}", ffmpeg(&filters.replace("yuv420p", "nv12")));
    assert_explained(&system, &script, "program-message", "Some lack nv12");
    let own = filters.replace("avgblur_opencl", "program_opencl=/tmp/own.cl:blur");
    let script = format!(
        "echo 'kernel void sharpen(write_only image2d_t to, uint at, read_only image2d_t from) {{}}' >/tmp/own.cl; {RUN} -- {}",
        ffmpeg(&own)
    );
    assert_explained(
        &system,
        &script,
        "opencl-error",
        "no kernel named blur; it has sharpen",
    );
}

#[test]
fn clpeak_and_hashcat_are_watched() {
    // On some processors PoCL's compiler warns, until the kernels are in its cache.
    let same_each_time = "grep -v 'warnings generated' | tr -d 0-9";
    let system = Programs::start("").0;
    assert_unchanged(&system, "", "clpeak --kernel-latency", same_each_time);
    // The MD5 sum of "42".
    let hashcat =
        "hashcat --quiet --potfile-disable -O -m 0 -a 3 a1d0c6e83f027327d8461063f4ac58a6 ?d?d";
    let broken = "mv /usr/share/hashcat/OpenCL/inc_hash_md5.cl /tmp";
    let script = format!("{broken}; {RUN} -- {hashcat}");
    assert_explained(
        &system,
        &script,
        "opencl-error",
        "inc_hash_md5.cl, which the compiler does not find",
    );
    system
        .exec("mv /tmp/inc_hash_md5.cl /usr/share/hashcat/OpenCL")
        .succeeded();
    assert_unchanged(&system, "", hashcat, "grep :42");
}

#[test]
fn rusticl_gets_doubles_by_the_fix_and_a_program_on_its_cpu_fails_the_gate() {
    let files = files();
    let flags = format!("-e RUSTICL_ENABLE=llvmpipe {}", mount(&files));
    let system = Container::start("cldoctor-test-mesa", &flags);
    let source = "export SOURCE='kernel void blend_rows(global int *to, int v) { double x = v; *to = x * x; }';";
    let script = format!("{source} {RUN} -- /mnt/user build");
    let diagnosis = assert_explained(&system, &script, "opencl-error", "cl_khr_fp64");
    let fix = steps(&diagnosis, 0, "environment").join("; ");
    assert_unchanged(&system, "", "/mnt/user", "cat");
    system
        .exec(&format!("{source} {fix}; /mnt/user build"))
        .succeeded();

    let gate = format!("export RUSTICL_DEVICE_TYPE=gpu; {RUN} --require gpu --");
    system.exec(&format!("{gate} /mnt/user")).succeeded();
    let script = format!("{gate} clinfo -l");
    assert_explained(
        &system,
        &script,
        "requirement-unmet",
        "clinfo launched no kernel",
    );
}

#[test]
fn a_musl_program_and_a_sanitized_one_are_watched() {
    let files = docker::scratch();
    let directory = files.path().display();
    for compiler in ["musl-gcc", "cc -fsanitize=address"] {
        let plain = compiler.split(' ').next().unwrap();
        let script = format!(
            "cd {directory}; {plain} -w -shared -fPIC -Wl,-Bsymbolic {DRIVERS}/strict.c -o libOpenCL.so.1
            {compiler} -w -pthread {DRIVERS}/user.c -o user -L. -l:libOpenCL.so.1
            export LD_LIBRARY_PATH=$PWD ASAN_OPTIONS=exitcode=0; cldoctor --probe none --format json run -- ./user ok 2000"
        );
        let ran = shell(&script);
        assert_says(&ran.json(), "launched 2000 kernels on Strict GPU");
        assert!(
            !ran.stderr.contains("does not work under ptrace"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_loader_that_is_built_into_the_program_is_said_to_be_unwatched() {
    let system = Programs::start("").0;
    let own_loader = r#"python3 -c 'import ctypes; ctypes.CDLL(open("/etc/OpenCL/vendors/pocl.icd").read().strip())'"#;
    let diagnosis = system.exec(&format!("{RUN} -- {own_loader}")).json();
    assert_says(&diagnosis, "its loader is built into it");
    assert!(
        !diagnosis.to_string().contains("no kernel"),
        "{diagnosis:#}"
    );
}

#[test]
fn a_stopped_containers_status_and_log_are_read() {
    let script =
        "echo clBuildProgram failed: -11; echo input.cl:3:1: error: expected a type >&2; exit 1";
    let container = Container::run("docker", &format!("cldoctor-test-amd64 sh -c '{script}'"));
    let name = &container.name;
    let script =
        format!("docker wait {name} >/dev/null; cldoctor --format json --container {name}");
    let diagnosis = shell(&script).json();
    assert_eq!(diagnosis["program"]["exit"]["status"], 1);
    assert_says(&diagnosis, "input.cl:3:1: error: expected a type");
}

/// From each function of a header to its parameters, in the letters of `api::Function`.
fn declared(header: &str) -> BTreeMap<String, String> {
    let script = format!(
        "cc -E -P -DCL_TARGET_OPENCL_VERSION=300 '-D__attribute__(x)=' /usr/include/CL/{header}"
    );
    let source = shell(&script).succeeded().replace('\n', " ");
    let declaration =
        Regex::new(r"(?-u)extern [\w *]*\b(cl[A-Z]\w+)\s*\(([ -:<-~]*)\)\s*;").unwrap();
    let callback = Regex::new(r"(?-u)\(\s*\*\s*\w+\)\s*\([\w *,\[\]]*\)").unwrap();
    let wide =
        Regex::new(r"(?-u)^\s*cl_(\w+_flags|device_type|command_queue_properties|ulong)\s+\w")
            .unwrap();
    let mut functions = BTreeMap::new();
    for found in declaration.captures_iter(&source) {
        let mut letters = String::new();
        for parameter in callback.replace_all(&found[2], "*").split(',') {
            if parameter.contains("errcode_ret") {
                letters.push('e');
            } else if parameter.trim() != "void" {
                letters.push(if wide.is_match(parameter) { 'q' } else { 'w' });
            }
        }
        functions.insert(found[1].to_owned(), letters);
    }
    functions
}

#[test]
fn the_table_of_functions_agrees_with_the_khronos_headers() {
    let mut expected = declared("cl_gl.h");
    expected.retain(|name, _| !name.ends_with("KHR") && !name.ends_with("INTEL"));
    // Only a program that asks for OpenCL 1.0 is given this one.
    expected.insert("clSetCommandQueueProperty".to_owned(), "wqww".to_owned());
    let ours = cldoctor::api::FUNCTIONS
        .iter()
        .filter(|known| known.name != "dlsym");
    let ours = ours.map(|known| (known.name.to_owned(), known.parameters.to_owned()));
    assert_eq!(BTreeMap::from_iter(ours), expected);
}
