//! The device trees of Debian 13's kernels, against what dtc and fdtoverlay make of them.

use cldoctor::facts::hardware::Binding;
use cldoctor::gather::board::read_device_tree;
use cldoctor::rules::Rules;

use crate::disk_images::Build;
use crate::support::{shell, tree};

/// A part of a compatible, a word of the GPU's name, and the first driver to advise. The first row
/// that fits counts. It is written from the kernel's bindings, and not from `rules/`.
const GPUS: [(&str, &str, Option<&str>); 20] = [
    ("arm,mali-4", "Mali", None),
    ("arm,mali-utgard", "Mali", None),
    ("arm,mali-t", "Mali", Some("mali")),
    ("arm,mali-bifrost", "Mali", Some("mali")),
    ("arm,mali-valhall", "Mali", Some("mali")),
    ("qcom,adreno-2", "Adreno", None),
    ("qcom,adreno-3", "Adreno", None),
    ("qcom,adreno\"", "Adreno", Some("adreno")),
    ("amd,imageon", "Z430", None),
    ("img,powervr-sgx", "SGX", None),
    ("img,img-axe", "PowerVR", Some("powervr")),
    ("brcm,2711-v3d", "VideoCore VI", Some("rusticl")),
    ("brcm,2712-v3d", "VideoCore VI", Some("rusticl")),
    ("brcm,bcm2835-v3d", "VideoCore IV", Some("vc4cl")),
    ("nvidia,gk20a", "Jetson", None),
    ("nvidia,gm20b", "Jetson", None),
    ("nvidia,gp10b", "Jetson", None),
    ("nvidia,gv11b", "Jetson", None),
    ("-gr3d", "GeForce", None),
    ("vivante,gc", "Vivante", Some("vivante")),
];
/// The SoCs whose Vivante GPU has OpenCL.
const VIVANTE: [&str; 8] = [
    "\"fsl,imx6q\"",
    "fsl,imx6qp",
    "fsl,imx8mq",
    "fsl,imx8mn",
    "fsl,imx8mp",
    "fsl,imx8q",
    "fsl,imx8dx",
    "fsl,ls1028a",
];

/// The GPU's name, whether it is switched on, and its driver.
type Answer<'a> = Option<(&'a str, bool, Option<&'a str>)>;

/// Each node's path, its compatibles, and whether it and all above it are on.
fn nodes(source: &str) -> Vec<(String, String, bool)> {
    let (mut all, mut open) = (Vec::<(String, String, bool)>::new(), Vec::<usize>::new());
    for line in source.lines().map(str::trim) {
        if let Some(name) = line.strip_suffix(" {") {
            let is_on = open.last().is_none_or(|parent| all[*parent].2);
            open.push(all.len());
            all.push((name.to_owned(), String::new(), is_on));
        } else if line == "};" {
            open.pop();
        } else if let Some(value) = line.strip_prefix("compatible = ") {
            all[*open.last().unwrap()].1 = value.replace("\\0", "\", \"");
        } else if let Some(value) = line.strip_prefix("status = ") {
            all[*open.last().unwrap()].2 &= value.starts_with("\"ok");
        }
    }
    all
}

fn by_dtc(file: &str) -> Answer<'static> {
    let nodes = nodes(&shell(&format!("dtc -q -I dtb -O dts {file}")).succeeded());
    GPUS.iter().find_map(|(mark, name, driver)| {
        let mut own = Vec::from_iter(&nodes);
        own.retain(|(node, compatibles, _)| compatibles.contains(mark) && !node.contains("npu@"));
        own.first()?;
        let has_opencl = *name != "Vivante" || VIVANTE.iter().any(|soc| nodes[0].1.contains(soc));
        let is_on = own.iter().any(|(.., is_on)| *is_on);
        Some((*name, is_on, driver.filter(|_| has_opencl)))
    })
}

fn agrees(ours: Answer, theirs: Answer) -> bool {
    match (ours, theirs) {
        // Without OpenCL, the status changes no advice.
        (Some((name, is_on, driver)), Some((word, expected_on, expected))) => {
            name.contains(word) && driver == expected && (is_on == expected_on || driver.is_none())
        }
        // A tree may leave out a GPU that its SoC has.
        (Some((_, is_on, _)), None) => !is_on,
        (None, theirs) => theirs.is_none(),
    }
}

/// `CLDOCTOR_DEVICE_TREES=all` takes every tree, and not each tenth.
#[test]
fn debians_trees_give_the_gpu_that_dtc_shows() {
    let rules = Rules::built_in().unwrap();
    let files = shell(&format!("find {} -name '*.dtb' | sort", tree("dtbs"))).succeeded();
    let step = std::env::var("CLDOCTOR_DEVICE_TREES").map_or(10, |_| 1);
    let files = Vec::from_iter(files.lines().step_by(step));
    let mut differences = Vec::new();
    for file in &files {
        let hardware = read_device_tree(file, &std::fs::read(file).unwrap(), &rules).expect(file);
        let chips = hardware.chips(&rules);
        let ours = chips.first().map(|chip| {
            let is_on = ![Binding::Disabled, Binding::NoDevice].contains(&chip.binding);
            (
                &*chip.rule.name,
                is_on,
                chip.rule.stacks.first().map(|id| &**id),
            )
        });
        let theirs = by_dtc(file);
        if chips.len() > 1 || !agrees(ours, theirs) {
            differences.push(format!("{file}: {ours:?}, and by dtc {theirs:?}"));
        }
    }
    let report = format!(
        "{} of {} differ: {differences:#?}",
        differences.len(),
        files.len()
    );
    println!("{report}");
    assert!(
        files.len() * step > 1900 && differences.len() * 50 <= files.len(),
        "{report}"
    );
}

#[test]
fn a_machines_name_finds_its_tree_among_debians() {
    let build = Build::mended();
    build.run(&format!(
        "cp -al {}/*arm64 root/usr/lib || cp -a {0}/*arm64 root/usr/lib",
        tree("dtbs")
    ));
    let hardware = |name: &str| {
        let command = format!("cldoctor --root root --board {name} --format json");
        build.attempt(&command).json()["stages"][0].to_string()
    };
    for (name, model) in [
        ("imx8mpevk", "NXP i.MX8MPlus EVK board"),
        ("rock-5b", "Radxa ROCK 5B"),
        ("odroidn2", "Hardkernel ODROID-N2"),
        ("orangepi-zero3", "OrangePi Zero3"),
    ] {
        assert!(hardware(name).contains(model), "{}", hardware(name));
    }
    build.refuses("--root root --board imx8mp0evk", "imx8mp");
}

/// On a real tree, with its own labels.
#[test]
fn overlays_give_what_fdtoverlay_gives() {
    let build = Build::mended();
    let folder = format!("{}/*arm64/freescale", tree("dtbs"));
    build.run(&format!(
        "mkdir -p root/boot/overlays; cp {folder}/imx8mp-tqma8mpql-mba8mpxl.dtb root/boot/board.dtb
        overlay() {{ echo \"/dts-v1/; /plugin/; $2\" | dtc -q -@ -o root/boot/overlays/$1.dtbo; }}
        overlay off '&gpu3d {{ status = \"disabled\"; }}; &gpu2d {{ status = \"disabled\"; }};'
        overlay on '&{{/soc@0/gpu@38000000}} {{ status = \"okay\"; }};'
        overlay other '&i2c1 {{ mine: sensor@20 {{ reg = <32>; }}; }};'
        overlay later '&mine {{ status = \"disabled\"; }};'"
    ));
    let off: &[&str] = &["kernel-driver-missing"];
    for (overlays, expected) in [
        ("other later", &[][..]),
        ("other off", off),
        ("off on", &[]),
    ] {
        build.run(&format!(
            "cd root/boot/overlays; set -- $(printf '%s.dtbo ' {overlays})
            echo fdt_overlays=$* >../overlays.txt; fdtoverlay -i ../board.dtb -o ../../../whole.dtb \"$@\""
        ));
        for flags in ["--require gpu", "--board whole.dtb"] {
            let diagnosis = build
                .attempt(&format!("cldoctor --root root --format json {flags}"))
                .json();
            let mut found = crate::docker::faults(&diagnosis);
            found.retain(|id| *id != "requirement-unmet");
            assert_eq!(found, expected, "{overlays} {flags}: {diagnosis:#}");
        }
    }
}
