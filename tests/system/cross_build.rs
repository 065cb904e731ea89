//! `dev` against real compilers: a build fails, cldoctor says why, and its advice makes the build
//! succeed.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::linker_support::{AMD64, ARM64, Root};
use crate::support::{CLDOCTOR, Ran, shell, tree};

const CROSS: &str = "aarch64-linux-gnu-gcc";
const SOURCE: &str = "#define CL_TARGET_OPENCL_VERSION 120\n#include <CL/cl.h>\n\
    int main(void) { cl_uint count; return clGetPlatformIDs(0, 0, &count); }\n";

/// A Debian 12 PC that can reach Debian's packages.
struct Workstation(String);

impl Workstation {
    fn start() -> Self {
        let mut docker = Command::new("docker");
        docker.args([
            "run",
            "--detach",
            "--rm",
            "--init",
            "--network=host",
            "--env=DEBIAN_FRONTEND=noninteractive",
        ]);
        docker.arg(format!("--volume={CLDOCTOR}:/usr/local/bin/cldoctor:ro"));
        docker.arg(format!(
            "--volume={}/usr/lib/aarch64-linux-gnu:/board:ro",
            tree("arm64")
        ));
        Self(
            Ran::of(docker.args(["cldoctor-test-amd64", "sleep", "3600"]))
                .succeeded()
                .trim()
                .to_owned(),
        )
    }

    fn run(&self, script: &str) -> Ran {
        Ran::of(Command::new("docker").args(["exec", &self.0, "sh", "-ec", script]))
    }
}

impl Drop for Workstation {
    fn drop(&mut self) {
        let _ = Command::new("docker")
            .args(["rm", "--force", &self.0])
            .output();
    }
}

fn build(compiler: &str, flags: &str) -> String {
    format!("printf %s '{SOURCE}' | {compiler} -xc - {flags} -o /dev/null")
}

#[track_caller]
fn assert_fails(ran: Ran, message: &str) {
    assert!(
        ran.status == Some(1) && ran.stderr.contains(message),
        "{ran:?}"
    );
}

#[track_caller]
fn finding(dev: &Ran, id: &str) -> Value {
    assert_eq!(dev.status, Some(1), "{dev:?}");
    let answer = dev.json();
    let found = answer["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["id"] == id);
    found
        .unwrap_or_else(|| panic!("no {id} in {answer:#}"))
        .clone()
}

/// The steps of each fix that is applied in this place, best first.
fn advice(finding: &Value, place: &str) -> Vec<String> {
    let fixes = finding["fixes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|fix| fix["steps"][0]["where"] == place);
    let text = |step: &Value| step["text"].as_str().unwrap().to_owned();
    fixes
        .map(|fix| {
            fix["steps"]
                .as_array()
                .unwrap()
                .iter()
                .map(text)
                .collect::<Vec<_>>()
                .join("\n")
        })
        .collect()
}

#[test]
fn the_advice_makes_native_and_cross_builds_link() {
    let pc = Workstation::start();
    let dev = |compiler: &str| pc.run(&format!("cldoctor dev --format json --cc {compiler}"));
    let install = "apt-get install -y --no-install-recommends gcc libc6-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross";
    finding(&pc.run("cldoctor dev --format json"), "compiler-missing");
    pc.run(&format!("apt-get update && {install}")).succeeded();

    assert_fails(pc.run(&build("cc", "-lOpenCL")), "CL/cl.h: No such file");
    finding(&dev("cc"), "link-library-missing");
    pc.run(&advice(&finding(&dev("cc"), "headers-missing"), "target")[0])
        .succeeded();
    pc.run(&build("cc", "-lOpenCL")).succeeded();
    pc.run("cldoctor dev").succeeded();

    // A link that a zip file turned into text hides the good library behind it.
    pc.run("printf libOpenCL.so.1 > /usr/lib/gcc/x86_64-linux-gnu/12/libOpenCL.so")
        .succeeded();
    assert_fails(
        pc.run(&build("cc", "-lOpenCL")),
        "file format not recognized",
    );
    let flattened = finding(&dev("cc"), "link-library-missing");
    pc.run(&build("cc", &advice(&flattened, "launch")[0]))
        .succeeded();
    pc.run(&advice(&flattened, "target")[0]).succeeded();
    pc.run(&build("cc", "-lOpenCL")).succeeded();

    assert_fails(pc.run(&build(CROSS, "-lOpenCL")), "cannot find -lOpenCL");
    let without_copy = finding(&dev(CROSS), "link-library-missing");
    assert!(
        without_copy["evidence"]
            .to_string()
            .contains("x86-64, not aarch64"),
        "{without_copy:#}"
    );

    pc.run("mkdir -p '/opt/my sdk/lib' && cp /board/libOpenCL.so.1 '/opt/my sdk/lib/libOpenCL.so'")
        .succeeded();
    let with_copy = finding(&dev(CROSS), "link-library-missing");
    assert_eq!(
        with_copy["fixes"][0]["steps"][0]["text"],
        "'-L/opt/my sdk/lib' -lOpenCL"
    );
    pc.run(&build(CROSS, &advice(&with_copy, "launch")[0]))
        .succeeded();

    pc.run(&advice(&without_copy, "target")[0]).succeeded();
    pc.run(&build(CROSS, "-lOpenCL")).succeeded();
    assert_eq!(dev(CROSS).json()["findings"], serde_json::json!([]));
    pc.run(&build("cc", "-lOpenCL")).succeeded();
}

#[test]
fn the_advice_makes_a_build_against_a_sysroot_link() {
    let root = Root::empty(ARM64).with_files_of(tree("arm64"));
    let sysroot = root.path().display();
    let dev = || {
        shell(&format!(
            "cldoctor dev --format json --cc {CROSS} --root {sysroot}"
        ))
    };
    let compiler = format!("{CROSS} --sysroot={sysroot}");
    shell(&format!(
        "mkdir -p {sysroot}/opt/sdk/include && cp -r /usr/include/CL {sysroot}/opt/sdk/include"
    ))
    .succeeded();

    assert_fails(
        shell(&build(&compiler, "-lOpenCL")),
        "CL/cl.h: No such file",
    );
    let compiler = format!(
        "{compiler} {}",
        advice(&finding(&dev(), "headers-missing"), "launch")[0]
    );
    assert_fails(shell(&build(&compiler, "-lOpenCL")), "cannot find -lOpenCL");
    let missing = finding(&dev(), "link-library-missing");
    shell(&build(&compiler, &advice(&missing, "launch")[0])).succeeded();

    let link = advice(&missing, "target")
        .into_iter()
        .find(|steps| steps.starts_with("ln "))
        .unwrap();
    root.run(
        &[&["/bin/ln"], &link.split(' ').collect::<Vec<_>>()[1..]].concat(),
        &[],
    )
    .succeeded();
    shell(&build(&compiler, "-lOpenCL")).succeeded();
    assert!(!dev().stdout.contains("link-library-missing"));

    shell(&format!(
        "cd {sysroot} && mkdir opt/sdk/lib && mv usr/lib/aarch64-linux-gnu/libOpenCL.* opt/sdk/lib"
    ))
    .succeeded();
    assert_fails(shell(&build(&compiler, "-lOpenCL")), "cannot find -lOpenCL");
    shell(&build(
        &compiler,
        &advice(&finding(&dev(), "link-library-missing"), "launch")[0],
    ))
    .succeeded();
}

#[test]
fn packages_are_not_offered_to_a_compiler_with_its_own_sysroot() {
    let sysroot = tempfile::tempdir().unwrap();
    let dev = shell(&format!(
        "cldoctor dev --format json --cc '{CROSS} --sysroot={}'",
        sysroot.path().display()
    ));
    for id in ["link-library-missing", "headers-missing"] {
        assert!(
            !finding(&dev, id).to_string().contains("apt-get"),
            "{dev:?}"
        );
    }
}

#[test]
fn ubuntu_keeps_its_main_archive_from_being_asked_for_arm64() {
    let root = Root::empty(AMD64).with_files_of(tree("amd64"));
    root.write(
        "/etc/os-release",
        "ID=ubuntu\nID_LIKE=debian\nVERSION_ID=24.04\nVERSION_CODENAME=noble\n",
    );
    root.write(
        "/etc/apt/sources.list",
        "deb http://main.invalid/a noble main\n# deb http://off.invalid/b noble main\n\
         deb [trusted=yes] http://main.invalid/c noble main\n  deb\thttp://main.invalid/d noble main\n\
         deb  [ trusted=yes ] http://main.invalid/e noble main\ndeb [arch=amd64] http://narrow.invalid/f noble main\n",
    );
    let stanza = |uri: &str, more: &str| {
        format!("Types: deb\nURIs: http://{uri}\nSuites: noble\nComponents: main\n{more}")
    };
    let stanzas = [
        stanza("main.invalid/g", ""),
        stanza("narrow.invalid/h", "Architectures: amd64\n"),
        stanza("arm.invalid/i", "Architectures: arm64\n"),
        stanza("main.invalid/j", "# Architectures: arm64\n"),
    ];
    root.write("/etc/apt/sources.list.d/ubuntu.sources", stanzas.join("\n"));
    root.write("/var/lib/dpkg/arch", "amd64\ni386\n");
    let dev = shell(&format!(
        "cldoctor dev --format json --cc {CROSS} --root {}",
        root.path().display()
    ));
    let steps = &advice(&finding(&dev, "link-library-missing"), "target")[0];
    let (edits, _install) = steps.rsplit_once('\n').unwrap();
    let run = |script: &str| {
        root.run(
            &["/bin/sh", "-ec", script],
            &[("PATH", "/usr/bin:/usr/sbin".to_owned())],
        )
        .succeeded()
    };
    let files = "find /etc/apt/sources.list* -type f | sort | xargs tail -n+1";
    let once = run(&format!("{edits}\n{files}"));
    assert_eq!(run(&format!("{edits}\n{files}")), once);
    let wanted = run(
        "apt-get indextargets --no-release-info --format '$(SITE) $(ARCHITECTURE)' 'Identifier: Packages'",
    );
    let wanted: BTreeSet<&str> = wanted
        .lines()
        .filter(|line| !line.ends_with(" all"))
        .map(|line| &line[7..])
        .collect();
    let mut expected = Vec::from(
        [
            "narrow.invalid/f amd64",
            "narrow.invalid/h amd64",
            "arm.invalid/i arm64",
        ]
        .map(String::from),
    );
    expected.extend(
        "acdegj"
            .chars()
            .flat_map(|path| ["amd64", "i386"].map(|name| format!("main.invalid/{path} {name}"))),
    );
    expected.push("ports.ubuntu.com/ubuntu-ports arm64".to_owned());
    assert_eq!(
        wanted,
        expected.iter().map(String::as_str).collect(),
        "{once}"
    );
}
