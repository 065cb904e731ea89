//! The program's own OpenCL calls under `run`, on a vendor's library that checks every call.

use serde_json::{Value, json};

use crate::call_cases::{self, faults};
use crate::{Place, Ran};

const DRIVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/drivers");
/// The library runs no kernel, so the test program only lists its device.
const RUN: &str = "cldoctor --probe list --format json run";

/// `./user` is linked to the library beside it.
fn with_library(flags: &str) -> Place {
    let place = Place::empty();
    let script = format!(
        "cc -w -shared -fPIC -Wl,-Bsymbolic {flags} {DRIVERS}/strict.c -o libOpenCL.so.1
        cc -w -pthread {DRIVERS}/user.c -o user -L. -l:libOpenCL.so.1"
    );
    place.shell(&script).exits(0);
    place
}

impl Place {
    fn with_opencl(&self, script: &str) -> Ran {
        self.shell(&format!(
            "export LD_LIBRARY_PATH=$PWD OCL_ICD_VENDORS=$PWD/none/; {script}"
        ))
    }

    fn compile(&self, name: &str, source: &str, flags: &str) {
        std::fs::write(self.path("source.c"), source).unwrap();
        self.shell(&format!("cc -w -std=gnu99 source.c -o {name} -L. {flags}"))
            .exits(0);
    }

    fn record(&self, command: &str) -> Value {
        let report = self.with_opencl(&format!("cldoctor --probe list report -o - -- {command}"));
        report.json()["facts"]["run"]["calls"].clone()
    }
}

#[track_caller]
fn assert_says(ran: &Ran, words: &str) {
    assert!(ran.stdout.contains(words), "no {words} in {}", ran.stdout);
}

#[test]
fn a_report_of_one_failure_is_in_one_group_of_triage() {
    let script = "export SOURCE='kernel void blend_rows(half x) {}'
        cldoctor --probe list report -o report.json -- ./user build >&2
        cldoctor triage report.json --format json";
    let triage = with_library("").with_opencl(script).exits(1).json();
    assert_eq!(triage["groups"].as_array().unwrap().len(), 1, "{triage:#}");
}

#[test]
fn each_case_is_judged_and_behaves_as_it_does_alone() {
    let place = with_library("");
    for case in call_cases::all() {
        let alone = place.with_opencl(&format!("exec ./user {}", case.name));
        let watched = place.with_opencl(&format!("{RUN} -- ./user {}", case.name));
        case.check(&watched.stdout);
        assert_eq!(watched.stderr, alone.stdout, "{}", case.name);
        let status = watched.json()["program"]["exit"]["status"].as_i64();
        assert_eq!(status, alone.status.map(i64::from), "{}", case.name);
    }
}

#[test]
fn a_failure_after_which_no_kernel_runs_is_an_error_even_with_status_0() {
    let place = with_library("");
    for case in ["work-group", "buffer", "kernel-name", "binary", "read"] {
        let ran = place.with_opencl(&format!("CARRY_ON=1 {RUN} -- ./user {case}"));
        assert_eq!(ran.json()["program"]["exit"]["status"], 0);
        assert_eq!(ran.exits(1).errors(), ["opencl-error"], "{case}");
    }
}

#[test]
fn launches_are_counted_by_name_in_every_process_and_the_record_is_bounded() {
    let place = with_library("");
    let record = place
        .record("sh -c './user renew; ./user threads 50000; env -i LD_LIBRARY_PATH=. ./user fork'");
    let counts = Vec::from_iter(
        record["launches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| &one["count"]),
    );
    assert_eq!(counts, [200_000 + 37 + 5 + 37, 5]);

    let many = r#"void *clCreateProgramWithSource(), *clCreateKernel();
        int main() {
            char name[40], *source = name;
            clGetPlatformIDs(0, 0L, 0L);
            for (int at = 0; at < 1200; at++) {
                sprintf(name, "k%d(", at);
                void *program = clCreateProgramWithSource(0L, 1, &source, 0L, 0L);
                clCreateKernel(program, "absent", 0L);
                sprintf(name, "k%d", at);
                void *kernel = clCreateKernel(program, name, 0L);
                clSetKernelArg(kernel, 0, 4L, name), clSetKernelArg(kernel, 1, 4L, name);
                clEnqueueNDRangeKernel(name, kernel, 1, 0L, name, 0L, 0, 0L, 0L);
            }
        }"#;
    place.compile("many", many, "-l:libOpenCL.so.1");
    let record = place.record("./many");
    let launches = record["launches"].as_array().unwrap();
    let total: u64 = launches
        .iter()
        .map(|one| one["count"].as_u64().unwrap())
        .sum();
    assert_eq!((total, launches.len() <= 33), (1200, true));
    let tally = json!({"function": "clCreateKernel", "calls": 2400, "failures": 1200});
    assert!(
        record["tallies"].as_array().unwrap().contains(&tally),
        "{record:#}"
    );
}

#[test]
fn a_failure_is_seen_after_so_many_launches_that_system_calls_are_not() {
    let ran = with_library("").with_opencl(&format!("{RUN} -- ./user late 20000"));
    assert_says(&ran, "launched 20000 kernels");
    assert_says(&ran, "a work-group of 512");
}

#[test]
fn threads_that_fail_at_once_each_have_their_own_log() {
    let record = with_library("").record("./user builds");
    let failures = record["failures"].as_array().unwrap();
    assert_eq!(failures.len(), 4, "{record:#}");
    assert!(
        failures
            .iter()
            .all(|failure| failure["asked"]["log"][0].is_string())
    );
}

#[test]
fn a_build_that_fails_after_its_call_has_returned_is_found() {
    let place = with_library("");
    let source = r#"void *clCreateProgramWithSource(), *clCreateKernel(); void done() {}
        int main() {
            char *source = "kernel void k(half x) {}";
            clGetPlatformIDs(0, 0L, 0L);
            void *program = clCreateProgramWithSource(0L, 1, &source, 0L, 0L);
            return clBuildProgram(program, 0, 0L, 0L, done, 0L) || !clCreateKernel(program, "k", 0L);
        }"#;
    place.compile("later", source, "-l:libOpenCL.so.1");
    let ran = place.with_opencl(&format!("{RUN} -- ./later"));
    assert_says(
        &ran,
        "uses half, which needs cl_khr_fp16; this device lacks it",
    );
    assert_eq!(ran.errors(), ["opencl-error"]);
}

#[test]
fn a_library_is_watched_under_any_name_and_after_it_was_closed() {
    let place = with_library("");
    let source = "void *dlopen(), *dlsym();
        int main() {
            for (int round = 0; round < 3; round++) {
                void *library = dlopen(\"./vendor.bin\", 2);
                ((int (*)())dlsym(library, \"clGetPlatformIDs\"))(0, 0L, 0L);
                /* These must be looked up as this file would, and not as the wrapper. */
                if (!dlsym(-1L, \"puts\") || !dlsym(0L, \"puts\")) return 1;
                dlclose(library);
                dlopen(\"libm.so.6\", 2);
            }
        }";
    place.shell("cp libOpenCL.so.1 vendor.bin").exits(0);
    for flags in ["", "-fno-plt -Wl,-z,now", "-no-pie"] {
        place.compile("opener", source, &format!("-ldl {flags}"));
        let tally = json!([{"function": "clGetPlatformIDs", "calls": 3, "failures": 0}]);
        assert_eq!(place.record("./opener")["tallies"], tally, "{flags}");
    }
}

#[test]
fn a_function_that_was_looked_up_in_vain_is_named_only_if_the_program_needed_it() {
    let place = with_library("");
    place
        .shell(&format!("cc -w {DRIVERS}/seeker.c -o seeker -ldl"))
        .exits(0);
    let absent = json!(["clImportMemoryARM", "clCreateCommandQueueWithProperties"]);
    assert_eq!(place.record("./seeker")["absent"], absent);
    place.with_opencl(&format!("{RUN} -- ./seeker")).exits(0);
    for arguments in ["fails", "calls it"] {
        let ran = place.with_opencl(&format!("{RUN} -- ./seeker {arguments}"));
        assert_says(&ran, "clCreateCommandQueueWithProperties (OpenCL 2.0)");
        assert_eq!(ran.errors(), ["function-missing"]);
    }
}

#[test]
fn a_question_that_crashes_the_driver_does_not_reach_the_program() {
    let place = with_library("-DLACKS_QUERIES");
    let ran = place.with_opencl(&format!("{RUN} --require gpu -- ./user threads"));
    assert_says(&ran, "launched 148 kernels on Strict GPU");
    assert_eq!(ran.exits(0).stderr, "7\n");
    let ran = place.with_opencl(&format!("{RUN} -- ./user work-group"));
    assert_says(&ran, "a kernel was launched with a work-group of 512");
}

#[test]
fn a_call_that_one_wrapped_library_passes_to_another_counts_once() {
    let place = with_library("");
    let layer = r#"void *dlsym();
        #define PASS(name) long name(long a, long b, long c, long d, long e, long f, long g, long h, long i) \
            { return ((long (*)())dlsym(-1L, #name))(a, b, c, d, e, f, g, h, i); }
        PASS(clGetPlatformIDs) PASS(clCreateContext) PASS(clCreateSampler) PASS(clEnqueueNDRangeKernel)
        PASS(clGetKernelInfo) PASS(clGetCommandQueueInfo) PASS(clGetDeviceInfo)"#;
    place.compile("layer.so", layer, "-shared -fPIC -ldl");
    let ran = place.with_opencl(
        "cldoctor --probe none --format json run -- env LD_PRELOAD=./layer.so ./user one-fails",
    );
    assert_says(&ran, "launched 37 kernels on Strict GPU");
    assert_eq!(faults(&ran.json()), ["warning:opencl-error"]);
}

#[test]
fn a_stopped_program_names_the_call_that_it_waited_in() {
    let place = with_library("");
    let ran = place.with_opencl(&format!("{RUN} --stop-after 4 -- ./user endless"));
    assert_says(&ran, "s in clFinish");
    assert_says(&ran, "the last kernel launched was blend_rows");
    assert!(faults(&ran.json())[0].ends_with("program-hang"));
}

#[test]
fn a_requirement_is_about_the_program_and_needs_its_calls() {
    let place = with_library("");
    let gate = |words: &str| place.with_opencl(&format!("{RUN} --require gpu {words}"));
    gate("-- ./user ok").exits(0);
    for command in ["./user list", "true"] {
        let ran = gate(&format!("-- {command}")).exits(1);
        assert_says(&ran, "launched no kernel");
        assert_eq!(ran.errors(), ["requirement-unmet"]);
    }
    gate("--no-calls -- ./user list").refuses("not all OpenCL calls of the program were watched");
}

#[test]
fn calls_that_were_not_watched_are_never_taken_for_no_launch() {
    let place = with_library("");
    let source = "int main() { clGetPlatformIDs(0, 0L, 0L); clGetExtensionFunctionAddress(\"clEnqueueCommandBufferKHR\"); }";
    place.compile("buffered", source, "-l:libOpenCL.so.1");
    let partial = format!(
        "mkdir partial; cc -w -shared -fPIC -DclCreateSampler=absent {DRIVERS}/strict.c -o partial/libOpenCL.so.1"
    );
    place.shell(&partial).exits(0);
    for words in [
        "--no-calls -- ./user ok",
        "-- ./buffered",
        "-- env LD_LIBRARY_PATH=$PWD/partial ./user ok",
    ] {
        let ran = place.with_opencl(&format!("{RUN} {words}")).exits(0);
        assert_says(&ran, "not watched");
        assert!(!ran.stdout.contains("no kernel"), "{}", ran.stdout);
        assert_eq!(ran.json()["program"]["calls_watched"], false);
    }
}

#[test]
fn a_job_that_outlives_cldoctor_goes_on_with_its_wrapper() {
    let place = with_library("");
    let source = r#"#include <signal.h>
        void noticed() { exit(3); }
        int main() {
            signal(SIGURG, noticed);
            clGetPlatformIDs(0, 0L, 0L);
            while (access("go", 0)) usleep(10000);
            printf("%d\n", clGetDeviceIDs(0L, 2L, 0, 0L, 0L));
        }"#;
    place.compile("job", source, "-l:libOpenCL.so.1");
    let ran = place.with_opencl(&format!(
        "mkfifo said; cat said & {RUN} --timeout 1 -- sh -c './job >said &' >/dev/null || true; touch go; wait"
    ));
    assert_eq!(ran.stdout, "-1\n");
}

#[test]
fn diff_shows_the_limits_and_extensions_that_differ() {
    let place = with_library("");
    let script = "cldoctor --probe list report -o a.json >/dev/null
        sed 's/\"work_group_size\": 256/\"work_group_size\": 64/; s/cl_khr_byte_addressable_store/cl_khr_fp16/' a.json |
            grep -v '\"checksum\"' >b.json
        cldoctor diff --format json a.json b.json";
    let differences = place.with_opencl(script).exits(1).json()["differences"].clone();
    let sides = differences.as_array().unwrap().iter();
    let sides = Vec::from_iter(sides.map(|one| json!([one["subject"], one["a"], one["b"]])));
    let expected = [
        json!([
            "Strict GPU extensions",
            "cl_khr_byte_addressable_store",
            "cl_khr_fp16"
        ]),
        json!(["Strict GPU work-group size", "256", "64"]),
    ];
    assert_eq!(sides, expected);
}

#[test]
fn a_report_has_no_source_and_no_value_and_still_names_the_call() {
    let place = with_library("");
    let setting = "export SOURCE='kernel void blend_rows(half zebra) { the secret recipe }' \
        OPTIONS='-D KEY=hunter2 -DTEXT=\"open the door\"'";
    let script = format!(
        "{setting}; cldoctor --probe list report -o report.json -- ./user build >/dev/null || true
        cat report.json; cldoctor --probe list --format markdown run -- ./user build"
    );
    let shared = place.with_opencl(&script).stdout;
    assert!(
        shared.matches("clBuildProgram fails").count() >= 2,
        "{shared}"
    );
    for private in ["zebra", "recipe", "hunter2", "the door", "blend_rows"] {
        assert!(!shared.contains(private), "{private} in {shared}");
    }
    let ran = place.shell("cldoctor --from report.json").exits(1);
    assert_says(&ran, "clBuildProgram fails with CL_BUILD_PROGRAM_FAILURE");
    assert_says(&ran, "cl_khr_fp16");
}
