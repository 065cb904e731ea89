//! A program that gains rights when it starts has them under `run` too, and is judged with them.

use crate::docker::{System, assert_faults};

const USER: &str = "HOME=/tmp setpriv --reuid 1000 --regid 1000 --clear-groups";
/// The value of `security.capability` for `cap_dac_override=ep`.
const OVERRIDES_MODES: &str = r#"unsigned value[5] = {0x2000001, 2}; return setxattr("/opt/app", "security.capability", value, 20, 0);"#;
const GRANTS: [(&str, &str); 3] = [
    ("chgrp video /opt/app; chmod g+s /opt/app", "is set-gid"),
    ("chmod 4711 /opt/app", "is set-uid"),
    ("/mnt/grant", "has file capabilities"),
];

/// Its one driver is a Mali's, whose node only the group video may open.
fn board() -> System {
    let system = System::start("");
    system.compile(
        "mock.c",
        "libmali.so.1",
        r#"-DFAULT='"node"' -DIN='"clGetPlatformIDs"' -DWHAT='"/dev/mali0"'"#,
    );
    let directory = system.files.path().display();
    crate::support::shell(&format!(
        "echo 'int main() {{ {OVERRIDES_MODES} }}' | cc -w -xc - -o {directory}/grant"
    ))
    .succeeded();
    system.run(
        "rm /etc/OpenCL/vendors/*; apt-get purge -y 'libpocl2*'; mkdir -p /etc/OpenCL/vendors
        cp /mnt/libmali.so.1 /usr/lib; echo libmali.so.1 >/etc/OpenCL/vendors/mali.icd
        mknod -m 660 /dev/mali0 c 1 3; chgrp video /dev/mali0",
    );
    system
}

#[test]
fn it_runs_with_its_real_rights_and_is_not_blamed_for_lacking_them() {
    let system = board();
    system.run("cp /mnt/judge /opt/app");
    let without = system
        .container
        .exec(&format!("{USER} cldoctor --format json run -- /opt/app"))
        .json();
    assert_faults(&without, &["device-permission"]);
    for (grant, words) in GRANTS {
        system.run(&format!(
            "rm /opt/app; cp /mnt/judge /opt/app; {grant}; {USER} /opt/app"
        ));
        for command in ["/opt/app", "sh -c 'cd /opt; ./app; exit $?'"] {
            let diagnosis = system
                .container
                .exec(&format!("{USER} cldoctor --format json run -- {command}"))
                .json();
            assert_eq!(diagnosis["program"]["exit"]["status"], 0, "{diagnosis:#}");
            assert!(
                diagnosis
                    .to_string()
                    .contains(&format!("/opt/app {words}, so it ran unwatched")),
                "{diagnosis:#}"
            );
            assert_faults(&diagnosis, &[]);
        }
    }
}

#[test]
fn the_linker_ignores_its_search_path_and_so_does_the_diagnosis() {
    let system = board();
    system.run("chmod 666 /dev/mali0; mkdir /opt/lib; mv /usr/lib/libmali.so.1 /opt/lib");
    let user = format!("LD_LIBRARY_PATH=/opt/lib {USER}");
    for (grant, _) in [GRANTS[0], GRANTS[2]] {
        system.run(&format!(
            "rm -f /opt/app; cp /mnt/judge /opt/app; {user} /opt/app; {grant}; ! {user} /opt/app"
        ));
        for question in ["run -- /opt/app", "--app /opt/app"] {
            let diagnosis = system
                .container
                .exec(&format!("{user} cldoctor --format json {question}"))
                .json();
            assert_faults(&diagnosis, &["driver-not-found"]);
        }
    }
}
