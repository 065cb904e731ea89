//! A GPU for containers to be given.
//!
//! loop-control (10:237) plays it. It opens harmlessly, and no engine allows it by default. Its
//! node has a name that only this file's copy of the Vivante rule knows, so no other test and no
//! real board is touched.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard};

use serde_json::Value;

use crate::docker::{self, Cleanup, Container, LIBS, POCL, assert_faults, assert_healthy};
use crate::support::{Ran, shell};

/// `/dev/test-gpu` on this machine, and an image whose only driver needs it.
pub struct Board {
    pub image: String,
    files: tempfile::TempDir,
    _removal: Cleanup,
    _turn: MutexGuard<'static, ()>,
}

fn rule() -> String {
    include_str!("../../rules/vivante.toml").replace("/dev/galcore", "/dev/test-gpu")
}

/// A commit takes seconds, so the image stays, as those of `prepare` do. `directory` has the rule
/// and the driver.
fn kept_image(directory: &str) -> String {
    let mut sources = DefaultHasher::new();
    (rule(), include_str!("../../fixtures/drivers/vendor.c")).hash(&mut sources);
    let image = format!("cldoctor-test-board:{:x}", sources.finish());
    if shell(&format!("docker image inspect {image}")).status == Some(0) {
        return image;
    }
    let builder = Container::start(POCL, &format!("-v {directory}:/mnt"));
    let install = format!(
        "cp /mnt/libVivanteOpenCL.so {LIBS}; mkdir /etc/cldoctor; cp -r /mnt/rules.d /etc/cldoctor
        cd /etc/OpenCL/vendors; echo libVivanteOpenCL.so >Vivante.icd; rm pocl.icd"
    );
    builder.exec(&install).succeeded();
    shell(&format!("docker commit {} {image}", builder.name)).succeeded();
    image
}

impl Board {
    pub fn new() -> Self {
        static NODE: Mutex<()> = Mutex::new(());
        let turn = NODE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (image, files) = (docker::unique_name(), docker::scratch());
        let directory = files.path().display().to_string();
        shell("mknod -m 660 /dev/test-gpu c 10 237; chgrp 993 /dev/test-gpu").succeeded();
        let board = Self {
            _removal: Cleanup(format!("rm /dev/test-gpu; docker rmi -f {image}")),
            image,
            files,
            _turn: turn,
        };
        std::fs::create_dir(format!("{directory}/rules.d")).unwrap();
        std::fs::write(format!("{directory}/rules.d/vivante.toml"), rule()).unwrap();
        let driver = format!("{directory}/libVivanteOpenCL.so");
        docker::compile("vendor.c", &driver, r#"-ldl -DNODE='"/dev/test-gpu"'"#);
        let kept = kept_image(&directory);
        shell(&format!("docker tag {kept} {}", board.image)).succeeded();
        board
    }

    pub fn directory(&self) -> String {
        self.files.path().display().to_string()
    }

    pub fn on_host(&self, script: &str) -> Ran {
        shell(&format!(
            "export CLDOCTOR_SYSTEM_RULES={}/rules.d; {script}",
            self.directory()
        ))
    }

    pub fn diagnose(&self, container: &Container) -> Value {
        self.on_host(&format!(
            "cldoctor --container {} --format json",
            container.name
        ))
        .json()
    }

    pub fn passthrough(&self) -> String {
        self.on_host("cldoctor passthrough")
            .succeeded()
            .trim()
            .to_owned()
    }

    #[track_caller]
    pub fn assert_works_with(&self, flags: &str) {
        let container = Container::start(&self.image, flags);
        assert!(container.lists_a_device(""), "{flags}");
        assert_healthy(&container.diagnose(""));
        assert_faults(&self.diagnose(&container), &[]);
    }

    /// `service` holds the keys that the printed file is added to.
    #[track_caller]
    pub fn assert_works_under_compose(&self, service: &str, printed: &str) {
        let directory = self.directory();
        let base = format!(
            "services:\n  app:\n    image: {}\n    network_mode: none\n{service}",
            self.image
        );
        std::fs::write(format!("{directory}/base.yml"), base).unwrap();
        std::fs::write(format!("{directory}/printed.yml"), printed).unwrap();
        let compose = format!(
            "docker-compose -p {} -f {directory}/base.yml -f {directory}/printed.yml",
            self.image
        );
        let _removal = Cleanup(format!("{compose} down"));
        assert!(
            shell(&format!("{compose} run --rm -T app clinfo -l"))
                .succeeded()
                .contains("Device #0"),
            "{printed}"
        );
    }
}
