//! The model of each loader against the real one: with no probe, cldoctor must predict what clinfo
//! finds.

use crate::docker::{self, Container, POCL};
use crate::support::tree;

/// Each is shell text, run in the vendor directory, with a sound driver in `$P` and registered in
/// `good.icd`.
const CASES: [&str; 35] = [
    "true",
    r#"printf '%s' $P >good.icd"#,
    r#"printf '%s\r\n' $P >good.icd"#,
    r#"printf '%s \n' $P >good.icd"#,
    r#"printf '\357\273\277%s\n' $P >good.icd"#,
    r#"printf '"%s"\n' $P >good.icd"#,
    r#"printf '%s\n\n' $P >good.icd"#,
    r#"printf '\n%s\n' $P >good.icd"#,
    r#"printf '%s\n# note\n' $P >good.icd"#,
    r#"printf '%s\0junk' $P >good.icd"#,
    ": >empty.icd",
    r#"printf '\0\5\26\7' >._good.icd"#,
    "echo libOpenCL.so.1 >self.icd",
    "echo libz.so.1 >good.icd",
    "mkfifo pipe.icd",
    "mkdir directory.icd",
    "ln -sf $P good.icd",
    "mv good.icd good.ICD",
    "mv good.icd .icd",
    "mv good.icd '.a b.icd'",
    "mkdir below; mv good.icd below",
    "export OCL_ICD_VENDORS=",
    "export OCL_ICD_VENDORS=/gone",
    "export OCL_ICD_VENDORS=$PWD",
    "export OCL_ICD_VENDORS=$PWD/",
    "export OCL_ICD_VENDORS=$PWD/:/tmp/",
    "export OCL_ICD_VENDORS=$PWD/good.icd",
    "cd /; export OCL_ICD_VENDORS=good.icd",
    "export OCL_ICD_VENDORS=$P",
    "export OPENCL_VENDOR_PATH=/gone",
    "mkdir /tmp/other; mv good.icd /tmp/other; export OPENCL_VENDOR_PATH=/tmp/other",
    "rm good.icd; export OCL_ICD_FILENAMES=$P",
    "export OCL_ICD_FILENAMES=:$P",
    "echo /opt/mock/libunbound.so >good.icd",
    "cd ..; rm -r vendors",
];

#[test]
fn the_prediction_agrees_with_ocl_icd_and_with_a_khronos_loader() {
    let drivers = docker::scratch();
    let directory = drivers.path().display();
    docker::compile("mock.c", &format!("{directory}/libmock.so"), "");
    docker::compile(
        "mock.c",
        &format!("{directory}/libunbound.so"),
        "-Dsetsid=defined_nowhere -DFAULT='\"\"' -DIN='\"\"' -Wl,-z,lazy",
    );
    let container = Container::start(
        POCL,
        &format!(
            "-v {directory}:/opt/mock:ro -v {}:/opt/khronos:ro",
            tree("khronos")
        ),
    );
    let fresh = "rm -rf /etc/OpenCL /tmp/other /usr/lib/*/libpocl*; mkdir -p /etc/OpenCL/vendors; cd /etc/OpenCL/vendors";
    let mut disagreements = String::new();
    for loader in ["", "export LD_LIBRARY_PATH=/opt/khronos"] {
        for case in CASES {
            let both =
                "timeout 2 clinfo -l 2>&1 | grep -c 'Mock GPU' || true; cldoctor --probe none";
            let ran = container.exec(&format!(
                "{fresh}; P=/opt/mock/libmock.so; echo $P >good.icd\n{loader}\n{case}\n{both}"
            ));
            if ran.status != Some(i32::from(ran.stdout.starts_with("0\n"))) {
                disagreements += &format!("\n#### {loader}; {case}\n{}{}", ran.stdout, ran.stderr);
            }
        }
    }
    assert!(disagreements.is_empty(), "{disagreements}");
}
