//! Each kind of public report in several vendors' and tools' words, so that no single sentence is
//! what passes. The right answers are model-labelled.

use super::{diagnose, field::screen, outline};

struct Case {
    paste: &'static str,
    /// The id of the first finding.
    finding: &'static str,
    says: &'static [&'static str],
    never: &'static [&'static str],
}

const fn case(
    paste: &'static str,
    finding: &'static str,
    says: &'static [&'static str],
    never: &'static [&'static str],
) -> Case {
    Case {
        paste,
        finding,
        says,
        never,
    }
}

fn check(cases: &[Case]) {
    let mut wrong = Vec::new();
    for case in cases {
        let screen = screen(case.paste);
        let words = Vec::from_iter(screen.split_whitespace()).join(" ");
        let first = outline(&diagnose(case.paste)).into_iter().next();
        if first.is_none_or(|first| !first.contains(case.finding))
            || !case.says.iter().all(|word| words.contains(word))
            || case.never.iter().any(|word| words.contains(word))
        {
            wrong.push(format!("{}\n{screen}", case.paste));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[rustfmt::skip]
fn the_other_facts_rule_a_guess_out() {
    check(&[
        case("root@board:~# clinfo\nNumber of platforms 0", "no-platforms", &["no driver is installed"], &["may not open"]),
        case("$ sudo hashcat -I\nclGetPlatformIDs(): CL_PLATFORM_NOT_FOUND_KHR", "no-platforms", &[], &["may not open"]),
        case("$ docker run --gpus all app clinfo\nNumber of platforms 0", "no-platforms", &[], &["was not given"]),
        case("$ ls /etc/OpenCL/vendors\nacme.icd\n$ clinfo\nNumber of platforms 0", "no-platforms", &["cannot load one of its libraries"], &["no driver is installed"]),
        case("what():  clGetPlatformIDs\nI tried `$ sudo ./viewer`, and that works.", "no-platforms", &["may not open"], &["sudo drops"]),
        case("$ sudo clinfo -l\nNumber of platforms 0", "no-platforms", &["tells the causes apart"], &["; sudo clinfo -l"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_last_run_counts() {
    check(&[
        case("ada@pc:~$ ./infer\n./infer: error while loading shared libraries: libOpenCL.so.1: cannot open shared object file: No such file or directory\n\
              ada@pc:~$ sudo apt install ocl-icd-libopencl1\nada@pc:~$ ./infer\nclGetPlatformIDs failed: -1001", "no-platforms", &[], &["loader-missing"]),
        case("$ ./bench\nclCreateKernel failed: -46\n$ make\n$ ./bench\nclEnqueueNDRangeKernel failed: -54", "opencl-error", &["clEnqueueNDRangeKernel"], &["clCreateKernel"]),
        case("[ada@pc work]$ clinfo\nNumber of platforms 0\n[ada@pc work]$ clinfo\nSegmentation fault", "program-failed", &[], &["no-platforms"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_call_with_a_status_is_understood_in_any_words() {
    check(&[
        case("[render] step 3: clCreateBuffer(ctx, flags, 4096) went wrong, status was -61", "opencl-error", &["CL_INVALID_BUFFER_SIZE"], &[]),
        case("E0412 worker.cc:88] CL_INVALID_WORK_GROUP_SIZE from clEnqueueNDRangeKernel", "opencl-error", &["clEnqueueNDRangeKernel"], &[]),
        case("Fehler: error -52 bei clEnqueueNDRangeKernel", "opencl-error", &["CL_INVALID_KERNEL_ARGS"], &[]),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_usual_tools_are_read() {
    check(&[
        case("$ ldconfig -p | grep -i opencl\n\tlibnvidia-opencl.so.1 (libc6,x86-64) => /usr/lib64/libnvidia-opencl.so.1\n$ clinfo\nNumber of platforms 0",
            "no-platforms", &["nvidia.icd"], &["no driver is installed", "does not exist"]),
        case("$ find /usr -name 'libigdrcl*'\n/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so\n$ clinfo\nNumber of platforms 0",
            "no-platforms", &["not registered"], &["no driver is installed"]),
        case("$ cat /etc/OpenCL/vendors/*.icd\ncat: '/etc/OpenCL/vendors/*.icd': No such file or directory\n$ clinfo\nNumber of platforms 0", "no-driver", &[], &[]),
        case("dpkg: dependency problems prevent configuration of intel-opencl-icd:\n intel-opencl-icd depends on libigdgmm12 (>= 22.5.0); however:\n  Package libigdgmm12 is not installed.",
            "missing-dependency", &["libigdgmm12 22.5.0 or later"], &[]),
        case("ocl-icd(ocl_icd_loader.c:239): _load_icd: Loading ICD 'libacme.so'\n\
              ocl-icd(ocl_icd_loader.c:246): _load_icd: error while dlopening the IDL: 'libacmecore.so.1: cannot open shared object file: No such file or directory',",
            "missing-dependency", &["libacmecore.so.1"], &[]),
        case("KHR ICD trace at icd.c:62: attempting to add vendor libacme.so...\n\
              KHR ICD trace at icd_linux.c:241: Failed to load driver because libz3.so.4: cannot open shared object file: No such file or directory",
            "missing-dependency", &["libz3.so.4"], &[]),
        case("$ ldd ./net\n\tlibOpenCL.so.1 => /usr/local/cuda/lib64/stubs/libOpenCL.so.1 (0x00007f00)", "loader-shadowed", &["stub"], &[]),
        case("ERROR: clCreateContext from stub libOpenCL.so library called!\nAborted", "loader-shadowed", &["run path"], &[]),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_kernel_says_why_it_has_no_gpu() {
    check(&[
        case("BOOT_IMAGE=/vmlinuz ro nomodeset quiet\nls: cannot access '/dev/dri': No such file or directory", "kernel-driver-missing", &["Take nomodeset"], &[]),
        case("root=/dev/sda2 amdgpu.modeset=0\nls: /dev/dri: No such file or directory\nNumber of platforms 0", "kernel-driver-missing", &["modeset=0"], &[]),
        case("root=/dev/sda2 nouveau.modeset=0\nNumber of platforms 0", "no-platforms", &[], &["kernel option"]),
        case("ERROR: clGetPlatformIDs(-1001)\n[    3.1] kfd kfd: amdgpu: skipped device 1002:67df, PCI rejects atomics 730<0", "known-problem", &["1002:67df", "atomics"], &[]),
        case("Number of platforms 0\n[    3.1] kfd kfd: amdgpu: GC IP 0c0001  not supported in kfd", "known-problem", &["newer kernel"], &[]),
        case("dmesg | grep kfd\n[    4.3] kfd kfd: skipped device 1002:67ef, PCI rejects atomics", "known-problem", &["1002:67ef"], &[]),
        case("ASSERTION FAILED: Double precision not supported on this device", "known-problem", &["cl_khr_fp64"], &[]),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_program_says_in_its_own_words_what_it_could_not_open() {
    check(&[
        case("dlopen \"libOpenCL.so\" failed!", "link-name-missing", &["with a number"], &[]),
        case("[warn] Unable to load libOpenCL.so, the GPU stays off", "link-name-missing", &[], &[]),
        case("Failed to open libOpenCL.so", "link-name-missing", &[], &[]),
        case("Android 11, my app crashes in its JNI function with OpenCL\nFatal signal 6 (SIGABRT)", "program-failed", &["uses-native-library"], &[]),
        case("Platform Name NVIDIA CUDA\nclCreateContext failed: -33", "opencl-error", &["exclusive"], &[]),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_drivers_message_comes_with_what_to_do() {
    check(&[
        case("ld.lld: error: unable to find library -lc\nFinal linking of kernel sum failed.", "runtime-part-missing", &["libc6-dev"], &[]),
        case("fatal error: cannot open file '/usr/share/clc/gfx1031-amdgcn-mesa-mesa3d.bc': No such file or directory", "runtime-part-missing", &["rusticl"], &[]),
        case(":1:comgrctx.cpp:50: Failed to load COMGR library.", "runtime-part-missing", &["same ROCm release"], &[]),
        case("[CLVK] FATAL: Could not initialise any device!", "runtime-part-missing", &["Fix: Install the GPU's Vulkan"], &[]),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_setting_that_a_paste_shows_comes_first() {
    check(&[
        case("$ docker exec tv ffmpeg -init_hw_device vaapi=va -init_hw_device opencl@va\nFailed to get number of OpenCL platforms: -1001.\n\
              Failed to set value 'opencl@va' for option 'init_hw_device': No such device", "no-platforms", &["1. the video driver"], &[]),
        case("root@0123456789ab:/# ./viewer\nlibva info: va_openDriver() returns 0\nclGetPlatformIDs failed: -1001", "no-platforms", &["1. the video driver"], &[]),
        case("My unit has ProtectSystem=strict.\nclCreateCommandQueue() returned CL_OUT_OF_HOST_MEMORY", "opencl-error", &["PrivateTmp"], &[]),
        case("$ docker run --rm --read-only app\nclBuildProgram failed: -11", "opencl-error", &["--tmpfs"], &[]),
        case("Device Name Acme A1\nclCreateContext failed: -33", "opencl-error", &["second user"], &["earlier error"]),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_cause_with_a_fix_has_no_next_step() {
    check(&[
        case("./app: error while loading shared libraries: libOpenCL.so.1: cannot open shared object file: No such file or directory", "loader-missing", &["Fix"], &["Next:"]),
        case("It only says: OpenCL initialization failed", "program-failed", &["Next:"], &["names the cause"]),
        case("clEnqueueNDRangeKernel failed: -54", "opencl-error", &[], &["strace"]),
    ]);
}
