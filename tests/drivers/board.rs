//! A made-up board: a Debian tree with a real driver, and a `/sys` of plain files. Mesa's drm-shim
//! answers for the render node, so the driver lists its GPU and compiles, and nothing is computed.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::answers::Ran;
use crate::{built, shell, tree};

pub enum Place {
    /// The compatibles of the GPU and of the board.
    Tree(&'static str, &'static str),
    Pci(&'static str),
}

pub struct Model {
    /// Nothing for Intel's driver, which simulates a GPU by itself.
    pub shim: Option<&'static str>,
    pub variables: &'static str,
    pub kernel_driver: &'static str,
    pub place: Place,
}

pub struct Board {
    directory: TempDir,
    tree: String,
    variables: &'static str,
}

/// A SPIR-V library with no function. Under qemu the real libclc costs 30 s at each start.
fn empty_library(addressing: u32) -> Vec<u8> {
    const CAPABILITY: u32 = 0x2_0011;
    const MEMORY_MODEL: u32 = 0x3_000e;
    let mut words = vec![0x0723_0203, 0x1_0000, 0, 1, 0];
    // Addresses, Linkage, Kernel and Int64.
    words.extend([4, 5, 6, 11].into_iter().flat_map(|one| [CAPABILITY, one]));
    words.extend([MEMORY_MODEL, addressing, 2]);
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

impl Board {
    pub fn new(model: &Model) -> Self {
        let is_arm = matches!(model.place, Place::Tree(..));
        let (architecture, name) = match model.shim {
            _ if is_arm => ("aarch64", "shim-arm64"),
            Some(_) => ("x86_64", "shim-amd64"),
            None => ("x86_64", "intel"),
        };
        let board = Self::bare(architecture, name, model.variables);
        if let Some(shim) = model.shim {
            let library = format!("/usr/lib/{architecture}-linux-gnu/lib{shim}_noop_drm_shim.so\n");
            // An experiment could drop a variable.
            board.write("upper/etc/ld.so.preload", library);
        }
        if is_arm {
            board.write("upper/usr/lib/clc/spirv-mesa3d-.spv", empty_library(1));
            board.write("upper/usr/lib/clc/spirv64-mesa3d-.spv", empty_library(2));
        }
        board.add_gpu(model);
        board
    }

    /// A tree with no GPU.
    pub fn bare(architecture: &str, name: &str, variables: &'static str) -> Self {
        let board = Self {
            directory: tempfile::tempdir_in("/var/tmp").unwrap(),
            tree: tree(name),
            variables,
        };
        board.write("devices", "Character devices:\n  1 mem\n226 drm\n");
        let script = format!(
            "cd {}; mkdir -p dev sys/kernel/mm; install -D {} upper/usr/local/bin/cldoctor
            mknod -m 666 dev/null c 1 3; mknod -m 666 dev/zero c 1 5; mknod -m 666 dev/urandom c 1 9",
            board.path(),
            built(architecture)
        );
        shell(&script).succeeded();
        board
    }

    pub fn path(&self) -> String {
        self.directory.path().display().to_string()
    }

    fn place(&self, file: &str) -> std::path::PathBuf {
        let place = self.directory.path().join(file);
        std::fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.place(file), content).unwrap();
    }

    fn add_gpu(&self, model: &Model) {
        let driver = model.kernel_driver;
        let mut uevent = format!("DRIVER={driver}\n");
        let (bus, name) = match model.place {
            Place::Tree(gpu, soc) => {
                for (number, compatible) in gpu.split(' ').enumerate() {
                    uevent += &format!("OF_COMPATIBLE_{number}={compatible}\n");
                }
                let compatibles = soc.replace(' ', "\0") + "\0";
                self.write("sys/firmware/devicetree/base/compatible", compatibles);
                ("platform", "fd000000.gpu")
            }
            Place::Pci(id) => {
                uevent += &format!("PCI_CLASS=30000\nPCI_ID={id}\n");
                ("pci", "0000:01:00.0")
            }
        };
        let device = format!("/sys/devices/{bus}/{name}");
        let node = format!("{device}/drm/renderD128");
        self.write(&format!(".{device}/uevent"), uevent);
        let numbers = "MAJOR=226\nMINOR=128\nDEVNAME=dri/renderD128\n";
        self.write(&format!(".{node}/uevent"), numbers);
        for (link, to) in [
            (format!("sys/bus/{bus}/devices/{name}"), &device),
            (format!(".{node}/device"), &device),
            ("sys/class/drm/renderD128".to_owned(), &node),
            ("sys/dev/char/226:128".to_owned(), &node),
        ] {
            symlink(to, self.place(&link)).unwrap();
        }
        let node = self.place("dev/dri/renderD128");
        shell(&format!("mknod -m 666 {} c 226 128", node.display())).succeeded();
    }

    pub fn run(&self, script: &str) -> Ran {
        let enter = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drivers/enter");
        let script = format!("export LANG=C {}; {script}", self.variables);
        Ran::of(Command::new(enter).args([&self.path(), &self.tree, &script]))
    }

    pub fn diagnose(&self, setting: &str, flags: &str) -> Value {
        let script = format!("{setting} cldoctor --format json {flags}");
        self.run(&script).json()
    }

    /// The second opinion.
    pub fn lists(&self, setting: &str, device: &str) -> bool {
        let listing = self.run(&format!("{setting} clinfo -l")).stdout;
        listing.contains(device)
    }
}
