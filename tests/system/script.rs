//! The promises of the fix script, in real containers: it harms nothing, loses nothing, and checks
//! its own work.

use crate::docker::{self, LIBS, System, assert_faults, assert_healthy, faults};
use crate::support::{Ran, shell};

pub const USER: &str = "HOME=/tmp/home setpriv --reuid 1000 --regid 1000 --clear-groups";
pub const VENDORS: &str = "/etc/OpenCL/vendors";
pub const UNLIST_HWLOC: &str = "sed -i /libhwloc.so/d /var/lib/dpkg/info/libhwloc15*.list";
const LISTING: &str = "find /etc /opt /home /usr/local /usr/lib/x86_64-linux-gnu -maxdepth 4 -printf '%p %m %U %l\\n' \
    | sort; cat /etc/ld.so.cache /etc/OpenCL/*/* 2>/dev/null | md5sum";

impl System {
    pub fn damaged(damage: &str) -> Self {
        let system = Self::start("");
        system.run(&format!("cd {LIBS}; {damage}"));
        system
    }

    pub fn fix(&self, prefix: &str) -> Ran {
        self.container.exec(&format!("{prefix} cldoctor fix | sh"))
    }

    #[track_caller]
    pub fn is_cured(&self, prefix: &str) -> String {
        let ran = self.fix(prefix);
        assert!(
            ran.status == Some(0) && ran.stderr.contains("No error is left") && self.works(prefix),
            "{ran:?}"
        );
        ran.stderr
    }

    #[track_caller]
    pub fn is_left_alone(&self, prefix: &str, status: i32, reason: &str) {
        let (before, ran) = (self.run(LISTING), self.fix(prefix));
        let said = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            ran.status == Some(status) && said.contains(reason),
            "{ran:?}"
        );
        assert_eq!(self.run(LISTING), before);
    }
}

#[test]
fn a_duplicate_is_no_reason_to_change_a_system() {
    let system = System::damaged(&format!("ln -s pocl.icd {VENDORS}/default.icd"));
    system.is_left_alone("", 0, "No error is left");
    system.run(&format!(
        "mkdir /opt/sdk; ln -s {LIBS}/libpocl.so.2 /opt/sdk/libcpu.so; echo libcpu.so >{VENDORS}/cpu.icd"
    ));
    system.is_left_alone("LD_LIBRARY_PATH=/opt/sdk", 1, "unset LD_LIBRARY_PATH");
}

#[test]
fn another_environment_is_no_fault_and_no_source() {
    let system = System::damaged(
        "mkdir -p /opt/env/conda-meta /opt/env/lib /opt/env/etc/OpenCL/vendors; cp -a libpocl.so.2* libhwloc* /opt/env/lib
        echo /opt/env/lib/libpocl.so.2 >/opt/env/etc/OpenCL/vendors/pocl.icd",
    );
    assert_healthy(&system.container.diagnose(""));
    system.run("dpkg -r --force-depends pocl-opencl-icd libpocl2 libhwloc15");
    system.is_cured("");
    assert_eq!(system.run("grep -rl /opt/env /etc || true"), "");
}

#[test]
fn what_an_ordinary_user_controls_is_not_opened_linked_or_registered() {
    let hidden = format!(
        "mkdir -p /opt/bob/opencl; mv libhwloc.so.15* /opt/bob/opencl; {UNLIST_HWLOC}
        echo /opt/bob/opencl >/etc/ld.so.conf.d/x.conf; ldconfig; chown -R 1001 /opt/bob/opencl; chmod 700 /opt/bob/opencl"
    );
    System::damaged(&hidden).is_left_alone(USER, 1, "Users other than root");
    for damage in [
        "mv /etc/OpenCL/vendors /etc/OpenCL/venders; chown -R 1000 /etc/OpenCL/venders",
        "mv /etc/OpenCL /etc/opencl; chmod o+w /etc/opencl/vendors/pocl.icd",
    ] {
        System::damaged(damage).is_left_alone("", 1, "Users other than root");
    }
}

#[test]
fn a_local_build_is_kept_and_one_command_brings_it_back() {
    let system = System::damaged(
        "echo my-patch >>libpocl.so.2.10.0; rm pocl/*pthread.so; dpkg -r --force-depends libz3-4",
    );
    let said = system.is_cured("");
    assert!(
        said.contains(&format!(
            "Its copy is /var/lib/cldoctor/1/old{LIBS}/libpocl.so.2.10.0"
        )),
        "{said}"
    );
    assert_eq!(
        system.run("sed -n 's/^package.\\([^\\t]*\\).*/\\1/p' /var/lib/cldoctor/1/changes | sort -u | xargs"),
        "libpocl2 libz3-4\n"
    );
    let undone = system.container.exec("sh /var/lib/cldoctor/undo.sh");
    assert!(
        undone.status == Some(1) && undone.stderr.contains("libz3-4 stays installed"),
        "{undone:?}"
    );
    system.run(&format!("grep -q my-patch {LIBS}/libpocl.so.2"));
}

#[test]
fn many_scripts_at_once_change_each_file_once_and_all_of_it_can_be_undone() {
    let system = System::damaged(&format!(
        r"mkdir /opt/bsp; mv libhwloc* /opt/bsp; {UNLIST_HWLOC}; chmod 600 libz3.so.4
        sed -i 's/$/\r/' {VENDORS}/pocl.icd; mv {VENDORS} /etc/OpenCL/venders"
    ));
    let before = system.run(LISTING);
    system.run(&format!(
        "{USER} cldoctor fix >/tmp/fix; for _ in 1 2 3 4; do sh /tmp/fix & done; wait"
    ));
    assert!(system.works(USER));
    assert_eq!(
        system.run("ls /var/lib/cldoctor /etc/OpenCL/vendors/ | xargs"),
        "/etc/OpenCL/vendors/: pocl.icd saved-by-cldoctor.pocl.icd.1 /var/lib/cldoctor: 1 undo.sh\n"
    );
    system.run("sh /var/lib/cldoctor/undo.sh");
    assert_eq!(system.run(LISTING), before);
    let name = &system.container.name;
    crate::support::shell(&format!("docker exec {name} cat /tmp/fix | shellcheck -")).succeeded();
}

#[test]
fn the_steps_work_in_the_state_that_the_system_is_in() {
    for damage in [
        "size=$(stat -c%s libpocl.so.2.10.0); : >libpocl.so.2.10.0; truncate -s $size libpocl.so.2.10.0; rm /etc/OpenCL/vendors/*",
        "cp libz.so.1 libOpenCL.so.1.0.0",
        "dpkg -r --force-depends libhwloc15; rm liblzma.so.5",
        "mkdir -p /opt/bsp/lib; mv libmd.so.0* /opt/bsp/lib",
        "rm -r /etc/OpenCL; ln -s /data/OpenCL /etc/OpenCL",
        "rm libhwloc.so.15*; touch /var/lib/dpkg/updates/0001",
        "apt-get update; cd /tmp; apt-get download libhwloc15; dpkg --unpack *.deb; rm /usr/lib/*/libhwloc.so.15*",
        "mkdir -p '/opt/sdk#2/lib' '/opt/sdk/lib '; mv libhwloc.so.15* '/opt/sdk#2/lib'; mv libz3* '/opt/sdk/lib '
        sed -i '/libhwloc.so\\|libz3.so/d' /var/lib/dpkg/info/*.list",
    ] {
        println!("{damage}");
        System::damaged(damage).is_cured("");
    }
}

#[test]
fn a_linker_without_its_x_bit_is_not_called_missing() {
    let system = System::damaged("chmod 644 /usr/bin/x86_64-linux-gnu-ld.bfd");
    let diagnosis = system.fails("", &["runtime-part-missing"]);
    assert!(
        diagnosis["findings"][0]["summary"]
            .as_str()
            .unwrap()
            .ends_with("is not executable"),
        "{diagnosis:#}"
    );
    system.run(
        diagnosis["findings"][0]["fixes"][0]["steps"][0]["text"]
            .as_str()
            .unwrap(),
    );
    assert!(system.works(""));
}

#[test]
fn what_is_mounted_from_the_host_is_not_changed() {
    let host = docker::scratch();
    let vendors = host.path().display();
    std::fs::write(host.path().join("pocl.icd"), "/opt/cl/lib/libpocl.so.2\n").unwrap();
    let system = System::start(&format!("-v {vendors}:{VENDORS}"));
    system.is_left_alone("", 1, &format!("is the host's {vendors}/pocl.icd"));
    let from_outside = shell(&format!(
        "cldoctor fix --container {}",
        system.container.name
    ))
    .succeeded();
    assert!(
        from_outside.contains(&format!("{vendors}/pocl.icd"))
            && !from_outside.contains("changes()"),
        "{from_outside}"
    );

    // These scripts are made where nothing is mounted, so only the script itself can refuse.
    system.run("dpkg -P --force-depends pocl-opencl-icd libpocl2");
    for damage in [
        format!("echo /opt/libpocl.so.2 >{VENDORS}/pocl.icd"),
        "dpkg -P pocl-opencl-icd libpocl2".to_owned(),
    ] {
        std::fs::write(host.path().join("pocl.icd"), "/opt/cl/lib/libpocl.so.2\n").unwrap();
        let script = System::damaged(&damage).run("cldoctor fix");
        std::fs::write(system.files.path().join("fix.sh"), script).unwrap();
        let ran = system.container.exec("sh /mnt/fix.sh");
        assert!(
            ran.status == Some(1) && ran.stderr.contains("is a volume or a mount from the host"),
            "{ran:?}"
        );
        assert_eq!(
            shell(&format!("cd {vendors}; ls; cat *")).succeeded(),
            "pocl.icd\n/opt/cl/lib/libpocl.so.2\n"
        );
    }
}

/// Makes a newer version of an installed package, with this line in its control file, and offers it
/// to apt.
const OFFER_NEWER: &str = r#"offer_newer() {
    mkdir -p /feed; cd /feed; apt-get download "$1"; dpkg-deb -R "$1"_*.deb "$1"; rm "$1"_*.deb
    sed -i "s/^Version:.*/Version: 99/; $2" "$1/DEBIAN/control"; dpkg-deb -Znone -b "$1" "$1.deb"
    { cat "$1/DEBIAN/control"; echo "Filename: ./$1.deb"; echo "Size: $(stat -c %s "$1.deb")"
      echo "SHA256: $(sha256sum <"$1.deb" | cut -c 1-64)"; echo; } >>Packages
    echo 'deb [trusted=yes] file:/feed ./' >/etc/apt/sources.list.d/feed.list
}; apt-get update"#;
const VERSIONS: &str = "dpkg-query -W";

#[test]
fn a_reinstall_keeps_the_version_and_the_undo_leaves_the_packages_files() {
    let system = System::damaged(&format!(
        "{OFFER_NEWER}; offer_newer libhwloc15 ''; : >{LIBS}/libhwloc.so.15"
    ));
    let before = system.run(VERSIONS);
    system.is_cured("");
    assert_eq!(system.run(VERSIONS), before);
    let undone = system.container.exec("sh /var/lib/cldoctor/undo.sh");
    assert!(
        undone.status == Some(1) && undone.stderr.contains("libhwloc15 stays installed"),
        "{undone:?}"
    );
    assert!(system.works(""));
}

#[test]
fn an_upgrade_is_left_to_the_user() {
    let needs_newer = "offer_newer libedit2 's/^Depends:/Depends: libmd0 (>= 99),/'";
    let damage = format!(
        "{OFFER_NEWER}; offer_newer libmd0 ''; {needs_newer}; dpkg --force-depends -r libedit2"
    );
    let system = System::damaged(&damage);
    let before = system.run(VERSIONS);
    system.is_left_alone("", 1, "This would change libmd0:amd64 from version");
    assert_eq!(
        system.run(&format!("sh /var/lib/cldoctor/undo.sh; {VERSIONS}")),
        before
    );
}

#[test]
fn dpkg_is_not_made_to_finish_the_work_of_others() {
    let system = System::damaged(
        "apt-get update; rm libhwloc.so.15*; cd /tmp; apt-get download strace; dpkg --unpack *.deb",
    );
    system.is_left_alone("", 1, "would also finish strace");
}

#[test]
fn a_read_only_place_does_not_stop_the_fix_of_a_writable_one() {
    let system = System::start("--cap-add SYS_ADMIN --security-opt apparmor=unconfined");
    system.run(&format!(
        "mount --rbind /usr /usr; mount -o remount,bind,ro /usr; chmod 711 {VENDORS}"
    ));
    system.is_cured(USER);
    system.run(&format!(
        ": >{VENDORS}/pocl.icd; mount -o bind,ro /etc/OpenCL /etc/OpenCL"
    ));
    system.is_left_alone("", 1, "/etc/OpenCL is mounted read-only");
}

#[test]
fn a_failed_step_is_named_and_root_is_blamed_only_if_it_is_lacking() {
    let system = System::damaged("rm libhwloc.so.15*; : >/etc/apt/sources.list");
    for (user, is_blamed) in [("", false), (USER, true)] {
        let ran = system.container.exec(&format!("cldoctor fix | {user} sh"));
        assert!(
            ran.status == Some(1) && ran.stderr.contains("This step failed: "),
            "{ran:?}"
        );
        assert_eq!(
            ran.stderr.contains("does not run as root"),
            is_blamed,
            "{ran:?}"
        );
    }
}

#[test]
fn the_check_at_the_end_is_for_the_user_and_the_variables_of_the_diagnosis() {
    let system = System::damaged(&format!(
        "mv {VENDORS} /etc/OpenCL/venders; chmod 600 /usr/share/pocl/include/*"
    ));
    // This library notes each user who loads it.
    let source = r#"__attribute__((constructor)) void mark(void) { char name[99]; sprintf(name, "/tmp/by-%d", geteuid()); creat(name, 0666); }"#;
    std::fs::write(system.files.path().join("mark.c"), source).unwrap();
    crate::support::shell(&format!(
        "cd {}; cc -w -shared -fPIC mark.c -o mark.so",
        system.files.path().display()
    ))
    .succeeded();
    let user = format!("{USER} env LD_PRELOAD=/mnt/mark.so POCL_DEVICES=cuda");
    let ran = system.container.exec(&format!(
        "{user} cldoctor fix >/tmp/fix; rm /tmp/by-*; sh /tmp/fix"
    ));
    assert!(
        ran.status == Some(1) && ran.stderr.contains("POCL_DEVICES"),
        "{ran:?}"
    );
    assert_eq!(system.run("echo /tmp/by-*"), "/tmp/by-1000\n");
    assert!(system.works(""));
    let asked = system
        .container
        .exec("cldoctor --user 1000:1000 --env HOME=/tmp/home --format json")
        .json();
    assert_eq!(faults(&asked), faults(&system.container.diagnose(USER)));
}

#[test]
fn where_cldoctor_is_absent_the_result_is_not_called_verified() {
    let system = System::damaged(&format!(
        "mv {VENDORS} /etc/OpenCL/venders; cp /usr/local/bin/cldoctor /opt/doctor"
    ));
    let ran = system
        .container
        .exec("/opt/doctor fix >/tmp/fix; rm /opt/doctor; PATH=/usr/bin sh /tmp/fix");
    assert!(
        ran.status == Some(0) && ran.stderr.contains("was not verified") && system.works(""),
        "{ran:?}"
    );
}

#[test]
fn a_script_that_stops_a_working_kernel_undoes_itself() {
    let system = System::start("");
    system.compile("mock.c", "libgood.so", "");
    system.compile(
        "mock.c",
        "libbad.so",
        r#"-DFAULT='"crash"' -DIN='"clGetPlatformIDs"'"#,
    );
    system.run(&format!(
        r"cp /mnt/libgood.so /opt/libacme.so; printf '/opt/libacme.so\r\n' >{VENDORS}/acme.icd"
    ));
    // The driver changes after the script was made, so no experiment could have shown the harm.
    system.run("cldoctor fix --require mock >/tmp/fix; cp /mnt/libbad.so /opt/libacme.so");
    let before = system.run(LISTING);
    let ran = system.container.exec("sh /tmp/fix");
    assert!(
        ran.status == Some(1) && ran.stderr.contains("its file changes are undone"),
        "{ran:?}"
    );
    assert!(system.run(LISTING) == before && system.works(""));
}

#[test]
fn of_oclgrinds_libraries_only_the_driver_is_registered() {
    let system = System::damaged(
        "apt-get update; apt-get purge -y 'libpocl2*'; apt-get install -y --no-install-recommends oclgrind",
    );
    assert_eq!(
        faults(&system.container.diagnose(""))[0],
        "driver-unregistered"
    );
    system.is_cured("");
    assert!(
        system
            .run(&format!("cat {VENDORS}/*.icd"))
            .trim()
            .ends_with("/liboclgrind-rt-icd.so")
    );
    assert_faults(&system.container.diagnose(""), &[]);
}
