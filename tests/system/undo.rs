//! The undo brings the files back, wherever the script was stopped, and leaves later edits alone.

use crate::docker::{LIBS, System};
use crate::script::{UNLIST_HWLOC, USER, VENDORS};

const UNDO: &str = "sh /var/lib/cldoctor/undo.sh";
const LISTING: &str = "find /etc /opt /usr/lib/x86_64-linux-gnu -xdev -maxdepth 3 -printf '%p %y %m %U %G %l\\n' | sort
    find /etc/OpenCL /etc/ld.so.* -maxdepth 3 -printf '%p %y %m %U %G %l\\n' -type f -exec md5sum {} \\; | sort";
/// Stands in for each tool of the script. At call number `$FATAL_CALL`, it acts before or after the
/// real tool.
const TOOL: &str = r#"#!/bin/sh
PATH=/usr/sbin:/usr/bin
echo >>/tmp/calls
[ "$(wc -l </tmp/calls)" = "$FATAL_CALL" ] || exec "${0##*/}" "$@"
case $FATE in
    kill-before) kill -KILL 0 ;;
    kill-after) "${0##*/}" "$@"; kill -KILL 0 ;;
    *) cat /dev/zero >"$FATE/filler" 2>/dev/null; exec "${0##*/}" "$@" ;;
esac
"#;
const TOOLS: &str = "cat chmod cp ldconfig ln mkdir mv rm sync tail";
const FATES: [&str; 4] = [
    "kill-before",
    "kill-after",
    "/var/lib/cldoctor",
    "/etc/OpenCL",
];

const MISSPELT: &str =
    r"mkdir /etc/OpenCL/venders; printf 'libpocl.so.2\r\n' >/etc/OpenCL/venders/pocl.icd";
const IN_THE_WAY: &str = "mkdir -p /etc/OpenCL/vendors/pocl.icd";

/// Its fix script renames, writes, appends, links, opens and indexes. Two of its directories are
/// small disks.
fn broken(registration: &str) -> System {
    let system = System::start(
        "--tmpfs /var/lib/cldoctor:size=64k,mode=700 --tmpfs /etc/OpenCL:size=64k,mode=755",
    );
    system.compile("spy.c", "libspare.so.1.0", "-Wl,-soname,libspare.so.1");
    std::fs::write(system.files.path().join("tool"), TOOL).unwrap();
    system.run(&format!(
        r"cd {LIBS}; mkdir /opt/bsp; mv libhwloc* /opt/bsp; {UNLIST_HWLOC}; cp /mnt/libspare.so.1.0 /opt/bsp
        mkdir /opt/lone; mv libedit.so.2.* /opt/lone; rm libedit.so.2; sed -i /libedit.so/d /var/lib/dpkg/info/libedit2*.list; chmod 600 libz3.so.4
        {registration}
        echo /opt/other >/etc/ld.so.conf.d/cldoctor.conf
        {USER} cldoctor fix --probe none >/tmp/fix
        mkdir /tmp/tools; install /mnt/tool /tmp/tool; for tool in {TOOLS}; do ln -s ../tool /tmp/tools/$tool; done"
    ));
    system
}

/// `CLDOCTOR_SEEDS=0..200` tries more.
#[test]
fn a_script_that_is_killed_or_meets_a_full_disk_is_undone() {
    let seeds = std::env::var("CLDOCTOR_SEEDS").unwrap_or("0..16".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let (even, odd): (Vec<u64>, _) = seeds.partition(|seed| seed / 4 % 2 == 0);
    stop_and_undo(&broken(MISSPELT), "chmod indexed replaced scratch\n", even);
    stop_and_undo(
        &broken(IN_THE_WAY),
        "chmod indexed renamed replaced scratch\n",
        odd,
    );
}

fn stop_and_undo(system: &System, kinds_of_step: &str, seeds: Vec<u64>) {
    let before = system.run(LISTING);
    let fix = |fate: &str, call: u64| {
        let variables = format!("FATE={fate} FATAL_CALL={call} PATH=/tmp/tools:$PATH");
        system.container.exec(&format!(
            ": >/tmp/calls; {variables} setsid --wait sh /tmp/fix"
        ))
    };
    let whole = fix("", 0);
    assert!(whole.status == Some(0) && system.works(USER), "{whole:?}");
    let steps = system.run("cut -f 1 /var/lib/cldoctor/1/changes | sort -u | xargs");
    assert_eq!(steps, kinds_of_step);
    let calls: u64 = system
        .run(&format!("{UNDO}; wc -l </tmp/calls"))
        .trim()
        .parse()
        .unwrap();
    assert_eq!(system.run(LISTING), before);
    let mut stopped_halfway = 0;
    for seed in seeds {
        let fate = FATES[seed as usize % FATES.len()];
        let call = 1 + (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % calls;
        system.run("rm -rf /var/lib/cldoctor/*");
        let ran = fix(fate, call);
        stopped_halfway += u32::from(ran.status != Some(0) && system.run(LISTING) != before);
        // The disk is still full during the undo.
        let undone = system
            .container
            .exec(&format!("[ ! -e /var/lib/cldoctor/undo.sh ] || {UNDO}"));
        system.run("rm -f /etc/OpenCL/filler");
        assert!(
            undone.status == Some(0),
            "seed {seed}, {fate} at call {call}: {ran:?} {undone:?}"
        );
        assert!(
            system.run(LISTING) == before,
            "seed {seed}, {fate} at call {call}: {ran:?} {undone:?}"
        );
    }
    println!(
        "{stopped_halfway} scripts were stopped with changes made; a whole one makes {calls} calls"
    );
    assert!(stopped_halfway > 0);
}

#[test]
fn later_edits_stay_and_the_undo_says_so() {
    let system = broken(MISSPELT);
    system.run(&format!(
        "sh /tmp/fix; echo libpocl.so.2.10.0 >{VENDORS}/pocl.icd; chmod 640 {LIBS}/libz3.so.4
        cp /opt/bsp/libhwloc.so.15 /usr/local/lib; ldconfig"
    ));
    let undone = system.container.exec(UNDO);
    assert!(
        undone.status == Some(1) && undone.stderr.contains("pocl.icd has changed since"),
        "{undone:?}"
    );
    let kept = format!(
        "cat /etc/OpenCL/*/pocl.icd; stat -c %a {LIBS}/libz3.so.4; ldconfig -p | grep -o '/.*libhwloc.so.15'"
    );
    assert_eq!(
        system.run(&kept),
        "libpocl.so.2.10.0\n640\n/usr/local/lib/libhwloc.so.15\n"
    );
}

#[test]
fn a_record_that_was_deleted_hides_no_later_one() {
    let system = System::damaged(&format!("mv {VENDORS} /etc/OpenCL/venders"));
    system.is_cured("");
    system.run(&format!(r"sed -i 's/$/\r/' {VENDORS}/pocl.icd"));
    let before = system.run(LISTING);
    system.is_cured("");
    system.run(&format!("rm -r /var/lib/cldoctor/1; {UNDO}; {UNDO}"));
    assert_eq!(system.run(LISTING), before);
}
