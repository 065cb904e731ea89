//! What each kind of output is taken to mean.

use std::io::Write;
use std::process::{Command, Stdio};

use cldoctor::catalog;
use cldoctor::finding::{Confidence, Severity};

use super::{FIXTURES, advice, diagnose, fixture, outline};

/// A fixture, its findings, and text that its fixes hold.
#[rustfmt::skip]
pub const CASES: &[(&str, &[&str], &[&str])] = &[
    ("vivante-strace", &["error missing-dependency", "error no-platforms < missing-dependency"], &["libglesv2-vivante1", "libegl-vivante1"]),
    ("two-drivers-ldd", &["error missing-dependency", "error missing-dependency"], &["libdrm2", "Ask the supplier"]),
    ("two-vendors-nodes", &["error device-permission", "error device-node-missing"], &["galcore"]),
    ("vivante-ldd", &["error missing-dependency"], &["Debian 11 (bullseye)", "libglesv2-vivante1 libegl-vivante1", "Debian 12 (bookworm)", "imx-gpu-viv-wayland"]),
    ("cpu-in-place-of-gpu", &["error device-permission"], &["video"]),
    ("vivante-healthy", &["note unversioned-library"], &[]),
    ("misspelt-directory", &["error vendor-directory-misnamed", "error no-platforms < vendor-directory-misnamed"], &["ln -s venders /etc/OpenCL/vendors"]),
    ("absent-directory", &["error no-driver", "error no-platforms < no-driver"], &["Install"]),
    ("mali-healthy", &["note harmless-message", "note harmless-message"], &[]),
    ("cross-link", &["error link-library-missing"], &["ocl-icd-opencl-dev:arm64", "dpkg --add-architecture arm64", "ubuntu-ports jammy", "No vendor SDK", "Arm Compute Library"]),
    ("header", &["error headers-missing"], &["ocl-icd-opencl-dev"]),
    ("termux-run", &["error android-library-path"], &["LD_LIBRARY_PATH=/system/vendor/lib64 COMMAND", "Do not export it"]),
    ("termux-exynos", &["error link-needs-library"], &["-L/system/vendor/lib64 -lion_exynos -lOpenCL"]),
    ("adreno-healthy", &["note harmless-message"], &[]),
    ("rusticl-incomplete", &["error kernel-failed", "warning loader-outdated", "note driver-not-enabled"], &[]),
    ("rusticl-off", &["error driver-not-enabled", "error no-devices < driver-not-enabled"], &["RUSTICL_ENABLE=panfrost"]),
    ("node-denied", &["error device-permission", "error opencl-error < device-permission"], &["usermod -aG video"]),
    ("node-cgroup", &["error device-cgroup"], &["--device /dev/galcore"]),
    ("node-listing", &["error device-permission"], &["usermod -aG render kiosk"]),
    ("node-directory", &["error device-node-wrong"], &["--device"]),
    ("icd-windows", &["error icd-malformed"], &["Unix line ending"]),
    ("ld-debug", &["error missing-dependency", "error no-platforms < missing-dependency"], &["libdrm2"]),
    ("old-library", &["error missing-symbol-version"], &[]),
    ("musl", &["error wrong-libc"], &["glibc"]),
    ("firmware", &["error firmware-missing", "note harmless-message"], &[]),
    ("no-hardware", &["error no-opencl-hardware", "error no-platforms < no-opencl-hardware"], &["pocl-opencl-icd"]),
    ("ffmpeg-two-devices", &["error program-message"], &["opencl=ocl:0.0"]),
    ("source-code", &["note nothing-recognised"], &["cldoctor report"]),
];

#[test]
fn each_fixture_gives_its_findings_and_fixes() {
    assert_eq!(std::fs::read_dir(FIXTURES).unwrap().count(), CASES.len());
    for (name, findings, fixes) in CASES {
        let diagnosis = diagnose(fixture(name));
        assert_eq!(outline(&diagnosis), *findings, "{name}");
        let advice = advice(&diagnosis);
        for text in *fixes {
            assert!(advice.contains(text), "{name} lacks {text}:\n{advice}");
        }
        for finding in &diagnosis.findings {
            assert!(catalog::find(finding.kind.id).is_some(), "{name}");
            assert!(
                finding.fixes.iter().all(|fix| !fix.is_automatic()),
                "{name}"
            );

            let needs_next = finding.severity != Severity::Note && finding.caused_by().is_none();
            assert!(
                !needs_next || !finding.fixes.is_empty(),
                "{name} has neither a fix nor a next step"
            );
        }
    }
}

#[test]
fn vivante_never_gets_the_general_packages() {
    for (release, instead) in [
        ("bullseye", "libglesv2-vivante1"),
        ("bookworm", "imx-gpu-viv-wayland"),
        ("trixie", "the supplier of the file"),
        ("jammy", "the supplier of the file"),
        ("latest", "libglesv2-vivante1"),
    ] {
        let advice = advice(&diagnose(
            fixture("vivante-strace").replace("bullseye", release),
        ));
        assert!(advice.contains(instead), "{release}: {advice}");
        assert!(
            !advice
                .split_whitespace()
                .any(|word| ["libgles2", "libegl1"].contains(&word)),
            "{advice}"
        );
    }
}

#[test]
fn a_group_that_gives_more_than_the_gpu_is_never_joined() {
    for group in ["disk", "root", "0", "docker"] {
        let advice = advice(&diagnose(
            fixture("node-listing").replace("root render", &format!("root {group}")),
        ));
        assert!(
            advice.contains("chgrp render /dev/dri/renderD128")
                && advice.contains("usermod -aG render kiosk"),
            "{advice}"
        );
        assert!(
            !advice.contains(&format!("-aG {group}")) && !advice.contains("--group-add"),
            "{advice}"
        );
    }
}

#[test]
fn an_icd_file_is_judged_by_the_bytes_that_strace_shows() {
    for (content, flaw) in [
        (r"\357\273\277libmali.so\n", Some("byte order mark")),
        (r"l\0i\0b\0m\0.\0s\0o\0", Some("UTF-16")),
        (r"libmali.so \n", Some("trailing whitespace")),
        (r" libmali.so\n", Some("leading whitespace")),
        (r"libmali.so\t\n", Some("trailing whitespace")),
        (r"# Mali\nlibmali.so\n", Some("a comment")),
        (r"\177ELF\2\1\1", Some("is a library")),
        ("", Some("empty")),
        (r"libmali.so\n", None),
        (r"libmali.so\n# a note\n", None),
        (r"/opt/my driver/libmali.so\n", None),
    ] {
        let paste = open("/etc/OpenCL/vendors/a.icd", "3")
            + &format!("read(3, \"{content}\", 4096) = 20\n");
        let finding = diagnose(paste).findings.remove(0);
        assert_eq!(
            finding.kind.id,
            if flaw.is_some() {
                "icd-malformed"
            } else {
                "nothing-recognised"
            },
            "{content}"
        );
        assert!(
            finding.summary.contains(flaw.unwrap_or("")),
            "{content}: {}",
            finding.summary
        );
    }
}

#[test]
fn a_finding_quotes_its_line_and_says_how_sure_it_is() {
    let diagnosis = diagnose(fixture("vivante-strace"));
    assert_eq!(
        diagnosis.system,
        "pasted output (Debian 11 (Torizon), i.MX 8QuadMax, aarch64, in Docker)"
    );
    let (finding, evidence) = (&diagnosis.findings[0], &diagnosis.findings[0].evidence[0]);
    assert_eq!(
        (finding.confidence, &*evidence.source.to_string()),
        (Confidence::Certain, "line 21")
    );
    assert_eq!(
        Some(evidence.text.as_str()),
        fixture("vivante-strace").lines().nth(20)
    );
    assert_eq!(
        diagnose(fixture("node-listing")).findings[0].confidence,
        Confidence::Likely
    );
}

fn open(file: &str, result: &str) -> String {
    format!("openat(AT_FDCWD, \"{file}\", O_RDONLY|O_CLOEXEC) = {result}\n")
}

#[test]
fn near_misses_raise_nothing() {
    let absent = |file| open(file, "-1 ENOENT (No such file or directory)");
    let driver = open("/etc/OpenCL/vendors/pocl.icd", "3") + &open("/usr/lib/libpocl.so.2", "4");
    for paste in [
        driver.clone() + &absent("/lib/libz.so.1") + &open("/usr/lib/libz.so.1", "4"),
        driver.clone() + "mprotect(0x7f00, 4096, PROT_READ) = 0\n" + &absent("/usr/lib/libcuda.so.1"),
        driver + &open("/sys/devices/system/cpu/online", "3") + &absent("/usr/lib/libnvidia-ml.so.1"),
        absent("/usr/lib/libOpenCL.so") + &open("/usr/lib/libOpenCL.so.1", "3"),
        open("/dev/dri/renderD128", "-1 EACCES (Permission denied)") + &open("/dev/dri/renderD129", "5"),
        absent("/dev/dri/renderD128") + &absent("/dev/nvidiactl"),
        fixture("node-listing").replace("29(audio)", "105(render)"),
        fixture("node-listing").replace("---- 1 root render", "----+ 1 root render"),
        "ls -l /etc/OpenCL\ndrwxr-xr-x 2 root root 4096 Mar 9 2018 venders\nlrwxrwxrwx 1 root root 7 Mar 9 2018 vendors -> venders".into(),
        "ld: skipping incompatible /usr/lib32/libOpenCL.so when searching for -lOpenCL".into(),
        "12: /usr/lib/libpocl.so.2: error: symbol lookup error: undefined symbol: clGetPlatformInfo (fatal)".into(),
        "galcore: probe of 38000000.gpu failed with error -517".into(),
        "ticket ABC-1001 is closed".into(),
        String::new(),
    ] {
        assert_eq!(outline(&diagnose(&paste)), ["note nothing-recognised"], "{paste}");
    }
}

#[test]
fn short_pastes_are_recognised() {
    let icd = open("/etc/OpenCL/vendors/a.icd", "3");
    let header = |machine: &str| {
        format!(
            "read(4, \"\\177ELF\\2\\1\\1\\0\\0\\0\\0\\0\\0\\0\\0\\0\\3\\0{machine}\\0\\1\"..., 832) = 832\n"
        )
    };
    #[rustfmt::skip]
    let pastes = [
        ("loader-missing", "clinfo: error while loading shared libraries: libOpenCL.so.1: cannot open shared object file: No such file or directory".into()),
        ("link-name-missing", "Can't load libOpenCL.so: libOpenCL.so: cannot open shared object file: No such file or directory".into()),
        ("unusable-library", "app: error while loading shared libraries: libOpenCL.so.1: wrong ELF class: ELFCLASS32".into()),
        ("unusable-library", open("/lib/libc.so.6", "4") + &header(">") + &icd + &open("/opt/a.so", "4") + &header("\\267")),
        ("undefined-symbol", "clinfo: symbol lookup error: /usr/lib/libCLC.so: undefined symbol: gcoOS_Allocate".into()),
        ("driver-not-found", icd + &open("/usr/lib/libgone.so", "-1 ENOENT (No such file or directory)")),
        ("icd-unreadable", open("/etc/OpenCL/vendors/a.icd", "-1 EACCES (Permission denied)")),
        ("vendor-directory-unusable", open("/etc/OpenCL/vendors", "-1 EACCES (Permission denied)")),
        ("loader-looks-elsewhere", open("/opt/conda/etc/OpenCL/vendors", "-1 ENOENT (No such file or directory)")),
        ("no-driver", open("/etc/OpenCL/vendors", "3") + "getdents64(3, 0x55d0 /* 2 entries */, 32768) = 48"),
        ("vendor-directory-misnamed", "$ cat /etc/OpenCL/venders/mali.icd\nlibmali.so".into()),
        ("device-node-missing", open("/dev/mali0", "-1 ENOENT (No such file or directory)")),
        ("device-without-driver", open("/dev/galcore", "-1 ENXIO (No such device or address)")),
        ("kernel-driver-missing", "modprobe: FATAL: Module galcore not found in directory /lib/modules/6.6.23".into()),
        ("rival-kernel-driver", "[drm] Initialized etnaviv 1.4.0\nFailed to open device: No such file or directory, Try again...".into()),
        ("device-permission", "failed to open /dev/dri/renderD128: Permission denied".into()),
        ("device-security-policy", "avc: denied { read write } for pid=9 name=\"renderD128\" dev=\"tmpfs\" tclass=chr_file permissive=0".into()),
        ("driver-crash", "clinfo[90]: segfault at 0 ip 7f01 sp 7ffd error 4 in libigdrcl.so[7f00+1000]".into()),
        ("android-not-public", "library \"/vendor/lib64/libOpenCL.so\" needed or dlopened by \"/data/app/x.so\" is not accessible for the namespace \"classloader-namespace\"".into()),
        ("no-platforms", "pyopencl._cl.LogicError: clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR".into()),
        ("opencl-error", "clBuildProgram (-11)".into()),
    ];
    for (id, paste) in pastes {
        assert_eq!(
            outline(&diagnose(&paste)),
            [format!("error {id}")],
            "{paste}"
        );
    }
}

#[test]
fn an_unknown_vendors_strace_is_weighed_like_a_watched_run() {
    let start = open("/etc/OpenCL/vendors/acme.icd", "3")
        + "read(3, \"/opt/acme/libacme.so\\n\", 4096) = 21\n"
        + &open("/opt/acme/libacme.so", "4")
        + "mprotect(0x7f00, 4096, PROT_READ) = 0\n"
        + &open(
            "/opt/acme/tuning.bin",
            "-1 ENOENT (No such file or directory)",
        )
        + &open("/opt/acme/chips.bin", "5");
    let absent = "-1 ENOENT (No such file or directory)";
    for (id, last) in [
        ("runtime-part-missing", open("/opt/acme/table.bin", absent)),
        ("device-node-missing", open("/dev/acme0", absent)),
        (
            "daemon-unreachable",
            format!("connect(5, {{sa_family=AF_UNIX, sun_path=\"/run/acme\"}}, 110) = {absent}\n"),
        ),
        (
            "device-call-fails",
            open("/dev/acme0", "6")
                + "ioctl(6, _IOC(0, 0x41, 0x1, 0), 0) = -1 EINVAL (Invalid argument)\n",
        ),
        ("no-platforms", open("/root/.acmerc", absent)),
    ] {
        let diagnosis = diagnose(format!("{start}{last}clGetPlatformIDs (-1001)\n"));
        assert_eq!(outline(&diagnosis)[0], format!("error {id}"), "{last}");
        assert_eq!(
            outline(&diagnose(format!("{start}{last}"))),
            ["note nothing-recognised"],
            "{last}"
        );
    }
}

#[test]
fn the_command_reads_standard_input_and_sets_its_status() {
    let run = |arguments: &[&str], paste: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cldoctor"));
        let mut child = command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(paste.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    for format in ["text", "json", "markdown"] {
        let (status, output) = run(
            &["log", "-", "--format", format],
            &fixture("vivante-strace"),
        );
        assert!(
            status == 1 && output.contains("libegl-vivante1"),
            "{output}"
        );
    }
    assert_eq!(run(&["log", "--strict", "-"], "Good morning").0, 0);
    assert_eq!(run(&["log", FIXTURES], "").0, 2);
}
