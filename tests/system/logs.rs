//! Real output of broken systems: `log` must name the cause that the live run names.

use crate::docker::{Container, LIBS, POCL, faults};

/// Every command's output, pasted alone, gives the live run's first fault.
#[track_caller]
pub fn assert_same_cause(container: &Container, commands: &[&str]) {
    let live = container.diagnose("");
    for command in commands {
        let pasted = container
            .exec(&format!(
                "{{ {command}; }} >/tmp/paste 2>&1 || true; cldoctor log /tmp/paste --format json"
            ))
            .json();
        assert_eq!(
            faults(&pasted).first(),
            faults(&live).first(),
            "{command}\n{pasted:#}"
        );
    }
}

#[test]
fn real_strace_ldd_clinfo_and_linker_output_give_the_live_cause() {
    let container = Container::start(POCL, "");
    let (strace, debug, ldd) = (
        "strace -f clinfo -l",
        "LD_DEBUG=libs clinfo -l",
        format!("ldd {LIBS}/libpocl.so.2"),
    );
    assert_same_cause(&container, &[strace, debug, &ldd, "clinfo"]);
    for (damage, repair, commands) in [
        (
            format!("mv {LIBS}/libz3.so.4 /tmp/away"),
            format!("mv /tmp/away {LIBS}/libz3.so.4"),
            &[strace, debug, &ldd][..],
        ),
        (
            "mv vendors venders".to_owned(),
            "mv venders vendors".to_owned(),
            &["clinfo; ls -l /etc/OpenCL"],
        ),
        (
            r"cp vendors/pocl.icd /tmp; printf '\r\n' >>vendors/pocl.icd".to_owned(),
            "cp /tmp/pocl.icd vendors".to_owned(),
            &[strace],
        ),
        (
            format!("rm {LIBS}/libOpenCL.so.1*"),
            "true".to_owned(),
            &["clinfo", "ldd /usr/bin/clinfo", strace],
        ),
    ] {
        container
            .exec(&format!("cd /etc/OpenCL; {damage}"))
            .succeeded();
        assert!(!container.lists_a_device(""));
        assert_same_cause(&container, commands);
        container
            .exec(&format!("cd /etc/OpenCL; {repair}"))
            .succeeded();
    }
    let live = container
        .exec("cldoctor dev --cc clang-15 --format json")
        .json();
    let pasted = container
        .exec("echo 'int main() {}' | clang-15 -xc - -lOpenCL 2>&1 | cldoctor log - --format json")
        .json();
    assert_eq!(
        (faults(&pasted)[0], faults(&live)[0]),
        ("link-library-missing", "link-library-missing")
    );
}

#[test]
fn clinfo_on_real_mesa_gives_the_live_cause() {
    assert_same_cause(&Container::start("cldoctor-test-mesa", ""), &["clinfo"]);
}
