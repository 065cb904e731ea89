//! The board under qemu. One that runs is kept for the next test, since booting takes a minute.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;

use crate::answers::{Ran, assert_faults, steps};

const PATIENCE: Duration = Duration::from_secs(600);
/// Under emulation, a sound call can take long.
pub const CLDOCTOR: &str = "cldoctor --timeout 100 --format json";

static RUNNING: Mutex<Option<Board>> = Mutex::new(None);

pub fn directory() -> String {
    format!(
        "{}/board",
        std::env::var("CLDOCTOR_TREES").unwrap_or("/var/tmp/cldoctor-trees".to_owned())
    )
}

pub struct Board {
    device_tree: &'static str,
    line: BufReader<UnixStream>,
    /// A shell that kills qemu when its input closes, which it does however the tests end.
    keeper: Child,
    _files: tempfile::TempDir,
}

impl Drop for Board {
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
    }
}

/// Runs a test on the board with this device tree. A test that fails takes its board with it.
pub fn on(device_tree: &'static str, test: impl FnOnce(&mut Board)) {
    let kept = RUNNING
        .lock()
        .unwrap()
        .take()
        .filter(|board| board.device_tree == device_tree);
    let mut board = kept.unwrap_or_else(|| Board::boot(device_tree));
    test(&mut board);
    *RUNNING.lock().unwrap() = Some(board);
}

impl Board {
    fn boot(device_tree: &'static str) -> Self {
        let (board, files) = (directory(), tempfile::tempdir().unwrap());
        let (own, dist) = (
            files.path().display(),
            std::env::var("CLDOCTOR_DIST").expect("run tests/board/run"),
        );
        let programs = format!(
            "mkdir {own}/bin; cp {dist}/cldoctor-aarch64 {own}/bin/cldoctor; cp {dist}/cldoctor-a* {own}/bin
            mke2fs -q -t ext4 -d {own}/bin {own}/bin.img 200M"
        );
        Ran::of(Command::new("sh").args(["-ec", &programs])).succeeded();
        let listener = UnixListener::bind(files.path().join("line")).unwrap();
        // The kernel numbers these disks from the last one.
        let qemu = format!(
            "{board}/launch -kernel {board}/vmlinuz -initrd {board}/initrd -dtb {board}/{device_tree}.dtb -snapshot \
            -append 'console=ttyAMA0 quiet mitigations=off audit=0 cryptomgr.notests norandmaps init_on_alloc=0' -serial file:{board}/console.log \
            -drive if=none,id=bin,format=raw,file={own}/bin.img -device virtio-blk-device,drive=bin \
            -drive if=none,id=root,format=raw,file={board}/disk.img -device virtio-blk-device,drive=root \
            -device virtio-rng-device -device virtio-serial-device -chardev socket,id=line,path={own}/line \
            -device virtserialport,chardev=line,name=tests </dev/null & read -r _; kill -9 $!"
        );
        let keeper = Command::new("sh")
            .args(["-c", &qemu])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, connection) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(listener.accept().unwrap().0));
        let stream = connection
            .recv_timeout(Duration::from_secs(60))
            .expect("qemu did not start");
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut board = Self {
            device_tree,
            line: BufReader::new(stream),
            keeper,
            _files: files,
        };
        assert_eq!(board.read_line(), "ready\n");
        board
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.line
            .read_line(&mut line)
            .unwrap_or_else(|error| panic!("{error}; see {}/console.log", directory()));
        line
    }

    /// In a new login of the user, which ends at the first command that fails.
    pub fn attempt(&mut self, user: &str, script: &str) -> Ran {
        let started = std::time::Instant::now();
        write!(self.line.get_mut(), "{user} {}\n{script}", script.len()).unwrap();
        let numbers: Vec<usize> = self
            .read_line()
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        let [stdout, stderr] = [numbers[1], numbers[2]].map(|length| {
            let mut bytes = vec![0; length];
            self.line.read_exact(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        println!(
            "{user}$ {script}\n{} after {:.0?}: {stdout}{stderr}",
            numbers[0],
            started.elapsed()
        );
        Ran {
            status: numbers[0].try_into().ok(),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn run(&mut self, user: &str, script: &str) -> String {
        self.attempt(user, script).succeeded()
    }

    /// For a script that runs the judge, which exits with 1 where OpenCL fails.
    #[track_caller]
    pub fn fails(&mut self, user: &str, script: &str) {
        assert_eq!(self.attempt(user, script).status, Some(1), "{script}");
    }

    /// Runs a script that prints a diagnosis, which must have these faults.
    #[track_caller]
    pub fn finds(&mut self, user: &str, script: &str, expected: &[&str]) -> Value {
        let diagnosis = self.attempt(user, script).json();
        assert_faults(&diagnosis, expected);
        diagnosis
    }

    /// Takes the steps at this place, of the first fix of each fault.
    #[track_caller]
    pub fn apply(&mut self, user: &str, diagnosis: &Value, place: &str) {
        let commands = steps(diagnosis, 0, place);
        assert!(!commands.is_empty(), "{diagnosis:#}");
        self.run(user, &commands.join("\n"));
    }

    pub fn renew_node(&mut self) {
        self.run(
            "root",
            "udevadm control --reload; modprobe -r galcore; modprobe galcore; udevadm settle",
        );
    }

    pub fn reboot(&mut self) {
        self.run(
            "root",
            "sync; systemd-run --on-active=2 systemctl reboot --force",
        );
        assert_eq!(self.read_line(), "ready\n");
    }
}

/// The flags of the first fix of each fault.
pub fn flags(diagnosis: &Value) -> String {
    steps(diagnosis, 0, "launch").join(" ")
}

/// The command with which a note says to run the probe.
pub fn hint(diagnosis: &Value) -> String {
    let mut findings = diagnosis["findings"].as_array().unwrap().iter();
    let note = findings
        .find(|finding| finding["subject"] == "probe")
        .unwrap();
    format!(
        "{} --timeout 100 --format json",
        note["fixes"][0]["steps"][0]["text"].as_str().unwrap()
    )
}

#[track_caller]
pub fn assert_says(diagnosis: &Value, words: &str) {
    assert!(
        diagnosis.to_string().contains(words),
        "no {words} in {diagnosis:#}"
    );
}
