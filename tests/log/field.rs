//! Pastes of the kinds that public reports have, rebuilt. The right answers are model-labelled.

use cldoctor::output::{self, Format, Style};

use super::{diagnose, outline};

const NO_PLATFORMS: &str = "error no-platforms";

/// A paste, its findings, and words that the screen must have.
#[rustfmt::skip]
const CASES: &[(&str, &[&str], &[&str])] = &[
    // General signs of failure.
    ("$ ./infer\nterminate called after throwing an instance of 'cl::Error'\n  what():  clCreateKernel\nAborted", &["error program-failed"], &["crashed"]),
    ("Platform Name ARM Platform\nDevice Name Mali-G52\nSegmentation fault", &["error program-failed"], &[]),
    ("./app: relocation error: /usr/lib/libA.so: symbol b version C not defined", &["error program-failed"], &[]),
    ("It only says: OpenCL initialization failed", &["error program-failed"], &["cldoctor report -- COMMAND"]),
    ("| Error: There are no OpenCL devices available. |", &["error no-devices"], &[]),
    ("Hello, the GPU does not work on my board.", &["error program-failed"], &[]),
    ("cv::ocl::haveOpenCL() gives 0 here", &["note nothing-recognised"], &["cannot tell", "cldoctor report"]),
    ("[dt_dlopencl_init] could not find opencl runtime library 'libOpenCL'\n[opencl_init] found 1 device", &[], &["no fault"]),
    ("the call gives -1001 every time", &[NO_PLATFORMS], &["1. no driver is installed"]),
    // What frameworks print when they refuse a device, or lack their backend.
    ("ggml_opencl: selected platform: 'ARM Platform'\nUnsupported GPU: Mali-G78", &["error program-message"], &["only Adreno and Intel"]),
    ("ggml_opencl: drop unsupported device.", &["error program-message"], &["cl_khr_fp16"]),
    ("ERROR: No GPU detected.\nTfLiteGpuDelegate Init failed", &["error program-message"], &["TensorFlow Lite"]),
    ("Can't Find type=3 backend, use 0 instead", &["error program-message"], &["libMNN_CL.so"]),
    ("TVMError: Device API opencl is not enabled.", &["error program-message"], &["USE_OPENCL=ON"]),
    ("OpenCL error CL_OUT_OF_RESOURCES (-5) during call: clEnqueueNDRangeKernel('blur', dims=2, globalsize=512x512x1, localsize=16x16x1) sync=true",
        &["error known-problem", "error opencl-error < known-problem"], &["work-group of 16x16x1, which"]),
    // A driver's release beside the GPU.
    ("00:02.0 VGA compatible controller [0300]: Intel Corporation Device [8086:7d45] (rev 08)\n\
      ii  intel-opencl-icd 22.14.22890-1 amd64 Intel graphics compute runtime for OpenCL\nNumber of platforms 0",
        &["error driver-release-unsuited", "error no-platforms < driver-release-unsuited"], &["Meteor Lake"]),
    ("WARNING: Resizable BAR not detected for device 0000:03:00.0\nNumber of platforms 0",
        &["error known-problem", "error no-platforms < known-problem"], &["0000:03:00.0"]),
    // Messages with captured values, and what they replace.
    ("Number of platforms 1\nPlatform Name OpenCL for the Raspberry Pi VideoCore IV GPU\nDevice Name VideoCore IV GPU\n\
      terminate called after throwing an instance of 'std::runtime_error'\nwhat(): Failed to enable QPUs!", &["error rival-kernel-driver"], &["vc4-kms-v3d"]),
    ("Abort was called at 31 line in file:\n../shared/source/gmm_helper/gmm_interface.cpp", &["error known-problem"], &["libigdgmm"]),
    ("The DDK is not compatible with any of the Mali GPUs on the system.\nfile /dev/mali0 is not of a compatible version (user 11.4, kernel 11.0)",
        &["error driver-version-mismatch"], &["interface 11.4", "uses 11.0"]),
    ("Installing as /data/data/com.termux/files/usr/opt/vendor/lib/libOpenCL.so\nWARN: libOpenCL.so ... unable to find libged.so",
        &["error missing-dependency"], &["lacks libged.so", "$PREFIX/opt/vendor/lib"]),
    ("ada@pi:~ $ clinfo\n[VC4CL] can't open /dev/mem\nada@pi:~ $ sudo clinfo\nNumber of platforms 0",
        &["error device-permission", NO_PLATFORMS], &["only root", "1. sudo drops"]),
    ("Platform Name Vivante OpenCL Platform\nDevice Name GC7000\n(6:0) : error : syntax error at 'kernel'\n<getWGsizes:1200: create kernel : error -45>",
        &["error known-problem"], &["clinfo 3.0"]),
    ("WARNING: Small BAR detected for device 0000:05:00.0\nNumber of platforms 0", &["error known-problem", "error no-platforms < known-problem"], &["Resizable BAR"]),
    ("WARNING: Small BAR detected for device 0000:05:00.0\nPlatform #0: Intel(R) OpenCL\n `-- Device #0: Arc", &[], &[]),
    (": CommandLine Error: Option 'h' registered more than once!\nLLVM ERROR: inconsistency in registered CommandLine options", &["error driver-crash"], &["only one driver"]),
    ("fatal error: cannot open file '/usr/lib/clc/gfx1032-amdgcn-mesa-mesa3d.bc': No such file or directory\nOpenCL error: clBuildProgram (-11)",
        &["error runtime-part-missing", "error opencl-error < runtime-part-missing"], &["GPU gfx1032"]),
    ("input.cl:4:9: error: expected ';'\nclBuildProgram failed (with -11)", &["error opencl-error"], &["does not compile at line 4: expected ';'"]),
    ("1 error detected in the compilation of \"/tmp/OCL71.cl\".\nclBuildProgram failed (with -11)",
        &["error known-problem", "error opencl-error < known-problem"], &["own OpenCL kernel"]),
    ("Status -11: CL_BUILD_PROGRAM_FAILURE\n<built-in>:90:9: error: expected member name\nuint width;\n     ^\n<built-in>:3:15: note: expanded from here\n#define width 8\n     ^",
        &["error opencl-error"], &["the option -D width clashes"]),
    ("could not build program: CL_INVALID_BUILD_OPTIONS\n 0.2 error: Failed to open directory '\"/opt/app/cl\"'", &["error opencl-error"], &["quotes in -I\"/opt/app/cl\""]),
    ("<built-in>:1:10: fatal error: 'opencl-c.h' file not found\nclBuildProgram failed: -11", &["error opencl-error"], &["lacks its own header opencl-c.h"]),
    ("<source>:7:3: error: use of type 'double' requires cl_khr_fp64 support", &["error opencl-error"], &["needs cl_khr_fp64"]),
    ("main.c:4:9: error: unknown type name 'half'", &["note nothing-recognised"], &[]),
    ("-- Could NOT find OpenCL (missing: OpenCL_LIBRARY)", &["error link-library-missing"], &["cldoctor dev"]),
    ("Linux pc 6.8.1-1 #1 SMP x86_64\nii  intel-opencl-icd 24.05.28454.6 amd64\nlibigdrcl.so\nNumber of platforms 0",
        &["error driver-version-mismatch", "error no-platforms < driver-version-mismatch"], &["OverrideGpuAddressSpace=48"]),
    ("Linux pc 6.8.1-1 #1 SMP x86_64\nii  intel-opencl-icd 24.22.29735.20 amd64\nlibigdrcl.so", &["note nothing-recognised"], &[]),
    ("library \"/vendor/lib/libPVROCL.so\" needed or dlopened by \"/data/app/a/libb.so\" is not accessible for the namespace: [name=\"classloader-namespace\"]",
        &["error android-not-public"], &[]),
    // Only a symptom: the rest of the paste ranks the causes.
    ("File \"/opt/miniconda3/envs/x/lib/python3.12/site-packages/pyopencl/__init__.py\"\nclGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR",
        &[NO_PLATFORMS], &["1. the conda environment", "ocl-icd-system"]),
    ("~ $ LD_LIBRARY_PATH=/system/vendor/lib64 clinfo\nNumber of platforms 0", &[NO_PLATFORMS], &["/vendor/lib64:$PREFIX/lib"]),
    ("CANNOT LINK EXECUTABLE: library \"libOpenCL.so\" not found", &["error android-library-path"], &["egl/libGLES_mali.so"]),
    ("clBuildProgram failed: BUILD_PROGRAM_FAILURE\nBuild on <pyopencl.Device 'NVIDIA A2' on 'NVIDIA CUDA'>:\n", &["error opencl-error"], &["libnvidia-nvvm"]),
    ("$ docker exec -it media bash\n# clinfo\nNumber of platforms 0", &[NO_PLATFORMS], &["1. the container was not given"]),
    ("clGetPlatformIDs(): CL_PLATFORM_NOT_FOUND_KHR\nNo OpenCL, HIP or CUDA compatible platform found.\nTERMUX_VERSION=0.118",
        &[NO_PLATFORMS, "error program-message < no-platforms"], &["/vendor/lib64"]),
    ("On my Orange Pi 5:\nNumber of platforms 0", &[NO_PLATFORMS], &["1. libmali is not installed"]),
    // Boards as people write them, and programs that try several names.
    ("Verdin iMX8M Mini, Torizon OS 6\nNumber of platforms 0", &["error no-opencl-hardware", "error no-platforms < no-opencl-hardware"], &[]),
    ("Jetson Nano\nNumber of platforms 0", &["error no-opencl-hardware", "error no-platforms < no-opencl-hardware"], &[]),
    ("root@imx8mpevk:~# ./bench\nlibOpenCL.so: cannot open shared object file: No such file or directory", &["error link-name-missing"], &["i.MX 8M Plus"]),
    ("Can't load libOpenCL.so: libOpenCL.so: cannot open shared object file: No such file or directory\n\
      Can't load libmali.so: libmali.so: cannot open shared object file: No such file or directory", &["error link-name-missing"], &[]),
    ("Couldn't find any of the following OpenCL library: libOpenCL.so libGLES_mali.so libmali.so", &["error program-message"], &["One of these names is enough"]),
];

pub fn screen(paste: &str) -> String {
    output::diagnosis(&diagnose(paste), Format::Text, &Style::default()).unwrap()
}

#[test]
fn each_kind_of_public_report_gets_its_answer() {
    let is_right = |(paste, findings, words): &&(&str, &[&str], &[&str])| {
        outline(&diagnose(paste)) == *findings
            && words.iter().all(|word| screen(paste).contains(word))
    };
    let wrong = Vec::from_iter(
        CASES
            .iter()
            .filter(|case| !is_right(case))
            .map(|(paste, ..)| screen(paste)),
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn one_line_of_a_usual_width_is_not_joined_to_the_next() {
    for width in 60..=82 {
        let line = format!(
            "{:x>width$}",
            " /usr/lib/libOpenCL.so: undefined symbol: gcoCL_Flush"
        );
        assert!(
            screen(&format!("{line}\nNothing else")).contains("uses gcoCL_Flush,"),
            "{width}"
        );
    }
}
