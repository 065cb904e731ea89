//! Mesa's Panfrost, V3D, Freedreno, radeonsi and nouveau drivers, and Intel's, with no GPU.

use serde_json::Value;

use crate::answers::{assert_faults, faults, steps};
use crate::board::Place::{Pci, Tree};
use crate::board::{Board, Model, Place};

const LIST: &str = "--probe list";

const fn shimmed(
    shim: &'static str,
    variables: &'static str,
    kernel_driver: &'static str,
    place: Place,
) -> Model {
    Model {
        shim: Some(shim),
        variables,
        kernel_driver,
        place,
    }
}

#[rustfmt::skip]
mod models {
    use super::*;

    pub const RK3568: Model = shimmed("panfrost", "PAN_GPU_ID=7212", "panfrost", Tree("rockchip,rk3568-mali arm,mali-bifrost", "rockchip,rk3568"));
    pub const RK3588: Model = shimmed("panfrost", "PAN_GPU_ID=a867", "panthor", Tree("rockchip,rk3588-mali arm,mali-valhall-csf", "rockchip,rk3588"));
    pub const EXYNOS: Model = shimmed("panfrost", "PAN_GPU_ID=620", "panfrost", Tree("samsung,exynos5420-mali arm,mali-t628", "samsung,exynos5800"));
    pub const PI_4: Model = shimmed("v3d", "", "v3d", Tree("brcm,2711-v3d", "raspberrypi,4-model-b brcm,bcm2711"));
    pub const ADRENO_630: Model = shimmed("freedreno", "FD_GPU_ID=630", "adreno", Tree("qcom,adreno-630.2 qcom,adreno", "qcom,sdm845"));
    pub const ADRENO_306: Model = shimmed("freedreno", "FD_GPU_ID=307", "adreno", Tree("qcom,adreno-306.0 qcom,adreno", "qcom,apq8016"));
    pub const IMX8MQ: Model = shimmed("etnaviv", "", "etnaviv-gpu", Tree("vivante,gc", "fsl,imx8mq"));
    pub const RENOIR: Model = shimmed("amdgpu", "AMDGPU_GPU_ID=renoir", "amdgpu", Pci("1002:1636"));
    pub const TURING: Model = shimmed("nouveau", "NOUVEAU_CHIPSET=162", "nouveau", Pci("10DE:1E04"));
    pub const R500: Model = shimmed("radeon", "", "radeon", Pci("1002:7140"));
    pub const INTEL: Model = Model {
        shim: None,
        variables: "NEOReadDebugKeys=1 SetCommandStreamReceiver=1 ProductFamilyOverride=cfl UseAubStream=0 AUBDumpCaptureFileName=/tmp/aub",
        kernel_driver: "i915",
        place: Pci("8086:3E90"),
    };
}
use models::*;

#[track_caller]
fn assert_says(diagnosis: &Value, words: &str) {
    let has_them = diagnosis.to_string().contains(words);
    assert!(has_them, "no {words} in {diagnosis:#}");
}

#[track_caller]
fn assert_never(diagnosis: &Value, words: &str) {
    let has_them = diagnosis.to_string().contains(words);
    assert!(!has_them, "{words} in {diagnosis:#}");
}

/// The variable is the only fault, and its fix lists the GPU. Returns that fix.
fn enable(board: &Board, device: &str) -> String {
    let diagnosis = board.diagnose("", LIST);
    assert_faults(&diagnosis, &["driver-not-enabled"]);
    assert_eq!(diagnosis["findings"][0]["fixes"][0]["proven"], true);
    let fix = steps(&diagnosis, 0, "environment").join("; ") + ";";
    assert!(!board.lists("", device) && board.lists(&fix, device));
    assert_faults(&board.diagnose(&fix, LIST), &[]);
    fix
}

#[test]
fn mali_v3d_adreno_and_nvidia_are_listed_and_build_and_are_never_called_working() {
    for (model, device) in [
        (RK3568, "Mali-G52"),
        (PI_4, "V3D"),
        (ADRENO_630, "FD630"),
        (TURING, "NV162"),
    ] {
        let board = Board::new(&model);
        let fix = enable(&board, device);
        let report = board.run(&format!("{fix} cldoctor report -o -")).json();
        assert_eq!(report["verdict"], "broken");
        let platforms = report["facts"]["probe"]["platforms"].as_array();
        let mut devices = platforms.unwrap().iter().map(|own| &own["devices"][0]);
        let gpu = devices.find(|own| own["type"] == "gpu").unwrap();
        // These come after the build.
        let call = gpu["failure"]["call"].as_str();
        let end = call.or(gpu["kernel"]["call"].as_str());
        let later = [
            "clCreateBuffer",
            "clEnqueueNDRangeKernel",
            "clEnqueueReadBuffer",
        ];
        let has_built = match end {
            Some(call) => later.contains(&call),
            None => gpu["kernel"]["kind"] == "wrong-result",
        };
        assert!(has_built, "{gpu:#}");
    }
}

#[test]
fn a_driver_that_computes_while_it_lists_is_not_called_hung() {
    // With the real libclc, the listing takes longer than this timeout on any PC.
    let board = Board::new(&TURING);
    let flags = "--probe list --timeout 0.1";
    let hurried = board.diagnose("", flags);
    assert_never(&hurried, "made things worse");
    assert_never(&hurried, "No fix is known");
    assert_eq!(
        steps(&hurried, 0, "environment"),
        ["export RUSTICL_ENABLE=nouveau"]
    );
    let enabled = board.diagnose("RUSTICL_ENABLE=nouveau", flags);
    assert_never(&enabled, "no answer within");
}

#[test]
fn a_gpu_that_mesa_does_not_serve_gets_just_that_answer() {
    for (model, setting) in [(R500, ""), (R500, "RUSTICL_ENABLE=r600"), (ADRENO_306, "")] {
        let diagnosis = Board::new(&model).diagnose(setting, "");
        assert_faults(&diagnosis, &["gpu-not-served"]);
    }
}

#[test]
fn a_listed_gpu_outranks_the_rules() {
    enable(&Board::new(&EXYNOS), "Mali-T620");

    let board = Board::new(&RK3588);
    let diagnosis = board.diagnose("RUSTICL_ENABLE=panfrost", "");
    assert!(!faults(&diagnosis).contains(&"firmware-missing"));
    let diagnosis = board.diagnose("RUSTICL_ENABLE=llvmpipe", LIST);
    assert_says(&diagnosis, "and Mali-G610 (Panfrost) was then listed");

    let diagnosis = Board::new(&IMX8MQ).diagnose("", "--probe none");
    assert_says(&diagnosis, "so that the Vivante driver can be used");
}

#[test]
fn only_v3d_misses_the_32_bit_libclc() {
    let removal = "rm -f /usr/lib/clc/spirv-mesa3d-.spv;";
    let diagnosis = Board::new(&PI_4).diagnose(&format!("{removal} RUSTICL_ENABLE=v3d"), LIST);
    assert_faults(&diagnosis, &["runtime-part-missing"]);
    assert_says(&diagnosis, "/usr/lib/clc/spirv-mesa3d-.spv");
    let setting = format!("{removal} RUSTICL_ENABLE=panfrost");
    assert_faults(&Board::new(&RK3568).diagnose(&setting, "--probe none"), &[]);
}

#[test]
fn the_screen_says_which_driver_it_means() {
    let diagnosis = Board::new(&RENOIR).diagnose("RUSTICL_ENABLE=radeonsi", "");
    assert_faults(&diagnosis, &["kernel-failed", "kernel-failed"]);
    for words in [
        "by the Mesa rusticl driver",
        "by the Mesa Clover driver",
        ", with Clover",
    ] {
        assert_says(&diagnosis, words);
    }
    let diagnosis = Board::new(&RK3568).diagnose("", "");
    let drivers = diagnosis["stages"][3]["detail"].as_str().unwrap();
    assert!(drivers.starts_with("Mesa rusticl"), "{diagnosis:#}");
}

#[test]
fn a_wrong_result_points_to_the_kernels_log_and_a_lost_compiler_is_named() {
    let board = Board::new(&INTEL);
    let diagnosis = board.diagnose("", "");
    assert_faults(&diagnosis, &["kernel-failed"]);
    assert_says(&diagnosis, "gave a wrong result on Intel");
    assert_says(&diagnosis, "dmesg");
    assert_never(&diagnosis, "No such file");

    let diagnosis = board.diagnose("rm /usr/lib/x86_64-linux-gnu/libigc.so.1*;", "");
    assert_faults(&diagnosis, &["runtime-part-missing"]);
}

#[test]
fn what_a_device_lacks_is_said_and_a_switch_is_proven() {
    let board = Board::new(&RK3588);
    let setting = "export RUSTICL_ENABLE=panfrost;";
    let diagnosis = board.diagnose(setting, "--probe list --require cl_khr_fp16");
    let fix = steps(&diagnosis, 0, "environment").join("; ");
    assert_eq!(fix, "export RUSTICL_FEATURES=fp16");
    let listing = board.run(&format!(
        "{setting} {fix}; clinfo --prop CL_DEVICE_EXTENSIONS"
    ));
    assert!(listing.stdout.contains("cl_khr_fp16"));

    let diagnosis =
        Board::new(&PI_4).diagnose("RUSTICL_ENABLE=v3d", "--probe list --program ffmpeg");
    assert_faults(&diagnosis, &["program-refuses-device"]);
    assert_says(&diagnosis, "image support");
}
