//! The vendors' real drivers as Debian carries them, with no GPU, and Toradex's package played by a
//! stand-in.

use crate::docker::{self, Container, LIBS, POCL, System, assert_faults, faults, steps};
use crate::support::shell;

const INSTALL: &str = "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends";

/// The findings about one driver's files, which count even where its hardware is absent.
fn file_faults(container: &Container) -> Vec<String> {
    let diagnosis = container
        .exec("cldoctor --no-hardware --probe none --format json")
        .json();
    let findings = diagnosis["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] == "error");
    findings
        .map(|finding| finding["summary"].as_str().unwrap().to_owned())
        .collect()
}

/// The package is sound, and the loss of each library gives one error, which the script cures.
fn each_loss_is_named_once(container: &Container, libraries: &[&str]) {
    assert_eq!(file_faults(container), [""; 0]);
    for library in libraries {
        container
            .exec(&format!(
                "rm $(realpath {LIBS}/{library}.so.? | sort -u); ldconfig"
            ))
            .succeeded();
        let found = file_faults(container);
        assert!(found.len() == 1 && found[0].contains(library), "{found:?}");
        container
            .exec("cldoctor fix --no-hardware --probe none | sh")
            .succeeded();
        assert_eq!(file_faults(container), [""; 0]);
    }
}

#[test]
fn intels_driver_lists_its_simulated_device_and_its_compilers_are_missed() {
    let container = Container::start(POCL, "");
    container
        .exec(&format!(
            "rm /etc/OpenCL/vendors/*; {INSTALL} intel-opencl-icd"
        ))
        .succeeded();
    each_loss_is_named_once(&container, &["libigdfcl", "libigc"]);
    let simulation = "NEOReadDebugKeys=1 SetCommandStreamReceiver=1 ProductFamilyOverride=cfl UseAubStream=0 AUBDumpCaptureFileName=/tmp/aub";
    assert!(container.lists_a_device(simulation));
    let diagnosis = container
        .exec(&format!("{simulation} cldoctor --probe list --format json"))
        .json();
    assert!(
        faults(&diagnosis).is_empty() && diagnosis["stages"].to_string().contains("Intel(R)"),
        "{diagnosis:#}"
    );
}

#[test]
fn nvidias_compilers_are_missed() {
    let container = Container::start(POCL, "");
    let non_free =
        "sed -i 's/ main$/ main contrib non-free/' /etc/apt/sources.list; rm /etc/OpenCL/vendors/*";
    container
        .exec(&format!("{non_free}; {INSTALL} nvidia-opencl-icd"))
        .succeeded();
    each_loss_is_named_once(&container, &["libnvidia-ptxjitcompiler"]);
    assert_faults(&container.diagnose(""), &["device-node-missing"; 3]);
}

#[test]
fn rocm_without_its_compiler_has_one_error() {
    let container = Container::start("cldoctor-test-mesa", "");
    container
        .exec(&format!(
            "rm /etc/OpenCL/vendors/*; {INSTALL} rocm-opencl-icd"
        ))
        .succeeded();
    each_loss_is_named_once(&container, &["libamd_comgr"]);
}

#[test]
fn pocl_6_without_its_kernel_library_is_no_all_clear() {
    let container = Container::start("cldoctor-test-mesa", "");
    container
        .exec(&format!(
            "rm /etc/OpenCL/vendors/*; {INSTALL} pocl-opencl-icd; rm /usr/share/pocl/kernel-*.bc"
        ))
        .succeeded();
    assert!(file_faults(&container)[0].contains("without its OpenCL built-in functions"));
}

#[test]
fn a_preloaded_oclgrind_is_the_one_that_is_judged() {
    let system = System::start("");
    system.run(&format!("{INSTALL} oclgrind; oclgrind /mnt/judge"));
    let diagnosis = system.container.diagnose("oclgrind");
    assert!(
        diagnosis["verdict"] == "working"
            && diagnosis["stages"].to_string().contains("ran on Oclgrind"),
        "{diagnosis:#}"
    );
}

/// Debian with its own loader, on a board with this SoC, and with a feed that has a package like
/// Toradex's.
fn on_toradex(soc: &str) -> System {
    let files = docker::with_judge();
    let directory = files.path().display().to_string();
    let control = "Package: imx-gpu-viv-wayland\nVersion: 6\nArchitecture: amd64\nMaintainer: -\nDescription: A stand-in\n\
        Provides: libopencl1, libopencl-1.2-1, libopencl-3.0-1\nConflicts: ocl-icd-libopencl1\nReplaces: ocl-icd-libopencl1";
    let layout = format!(
        "cd {directory}; mkdir -p package/DEBIAN package{LIBS} toradex/imx8 bus/soc/devices/soc0"
    );
    shell(&format!("{layout}; echo '{control}' >package/DEBIAN/control; echo {soc} >bus/soc/devices/soc0/soc_id"))
        .succeeded();
    docker::compile(
        "vendor.c",
        &format!("{directory}/package{LIBS}/libGAL.so"),
        "-DNODE=0",
    );
    let vendors =
        format!("-L{directory}/package{LIBS} -Wl,--no-as-needed,-soname,libOpenCL.so.1 -lGAL");
    docker::compile(
        "mock.c",
        &format!("{directory}/package{LIBS}/libOpenCL.so.1"),
        &vendors,
    );
    let index = "{ cat ../../package/DEBIAN/control; echo Filename: ./driver.deb; echo Size: $(stat -c %s driver.deb)
        echo SHA256: $(sha256sum <driver.deb | cut -c -64); } >Packages";
    shell(&format!(
        "cd {directory}/toradex/imx8; dpkg-deb -b ../../package driver.deb; {index}"
    ))
    .succeeded();
    let system = System::with(
        files,
        &format!("-v {directory}/bus:/sys/bus:ro --device /dev/null:/dev/galcore"),
    );
    system.run(
        "echo 'deb [trusted=yes] file:/mnt/toradex/imx8 ./' >/etc/apt/sources.list.d/toradex.list",
    );
    system
}

#[test]
fn vivante_replaces_debians_loader() {
    let system = on_toradex("i.MX8QM");
    system.run("dpkg --purge pocl-opencl-icd libpocl2");
    let diagnosis = system.fails("", &["gpu-without-driver"]);
    system.run(&steps(&diagnosis, 0, "target").join("\n"));
    assert!(system.works(""));
    assert_eq!(system.container.diagnose("")["verdict"], "working");
}

#[test]
fn on_a_chip_without_opencl_pocl_gets_a_loader_that_reaches_it() {
    let system = on_toradex("i.MX8MM");
    system.run(&format!("{INSTALL} imx-gpu-viv-wayland"));
    let diagnosis = system
        .container
        .exec("cldoctor --probe none --format json")
        .json();
    assert_faults(&diagnosis, &["no-opencl-hardware"]);
    system.run(&steps(&diagnosis, 0, "target").join("\n"));
    let setting = steps(&diagnosis, 0, "environment").join(";") + ";";
    let listed = system.run(&format!("{setting} clinfo -l"));
    assert!(
        listed.contains("Portable Computing Language"),
        "{listed}{diagnosis:#}"
    );
    assert!(system.works(&setting));
    docker::assert_healthy(&system.container.diagnose(&setting));
}

#[test]
fn a_report_says_of_a_device_what_clinfo_says() {
    let container = Container::start(POCL, "");
    let report = container.exec("cldoctor report --probe list -o -").json();
    let device = &report["facts"]["probe"]["platforms"][0]["devices"][0];
    let listing = container.exec("clinfo --raw").succeeded();
    let clinfo = |key: &str| -> Vec<&str> {
        let (_, after) = listing
            .split_once(&format!(" CL_DEVICE_{key} "))
            .expect(key);
        after.lines().next().unwrap().split_whitespace().collect()
    };
    for (pointer, key) in [
        ("compute_units", "MAX_COMPUTE_UNITS"),
        ("work_group_size", "MAX_WORK_GROUP_SIZE"),
        ("work_item_sizes/0", "MAX_WORK_ITEM_SIZES"),
        ("allocation_bytes", "MAX_MEM_ALLOC_SIZE"),
        ("global_memory_bytes", "GLOBAL_MEM_SIZE"),
        ("local_memory_bytes", "LOCAL_MEM_SIZE"),
        ("constant_buffer_bytes", "MAX_CONSTANT_BUFFER_SIZE"),
        ("image_2d/1", "IMAGE2D_MAX_HEIGHT"),
        ("image_3d/2", "IMAGE3D_MAX_DEPTH"),
    ] {
        let limit = device["limits"]
            .pointer(&format!("/{pointer}"))
            .expect(pointer);
        assert_eq!(limit.to_string(), clinfo(key)[0], "{key}");
    }
    assert_eq!(
        device["extensions"],
        serde_json::json!(clinfo("EXTENSIONS"))
    );
    assert_eq!(device["c_version"], clinfo("OPENCL_C_VERSION").join(" "));
    assert_eq!(device["has_images"], clinfo("IMAGE_SUPPORT") == ["CL_TRUE"]);
}
