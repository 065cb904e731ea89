//! The real executable, run as a user runs it. Needs a C compiler, and neither root nor OpenCL.

mod alone;
mod call_cases;
mod calls;
mod compose;
mod engines;
mod help;
mod hostile;
mod interface;
mod investigation;
mod probe;
mod reports;
mod run;
mod secrets;
mod tickets;

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const CLDOCTOR: &str = env!("CARGO_BIN_EXE_cldoctor");

/// A scratch directory, in which `root` is a small system with a loader and one driver.
struct Place(tempfile::TempDir);

struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).expect("the output is UTF-8");
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    fn refuses(self, reason: &str) {
        assert!(
            self.stdout.is_empty() && self.stderr.contains(reason),
            "{}\n{}",
            self.stdout,
            self.stderr
        );
        self.exits(2);
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}\n{}", self.stdout, self.stderr))
    }

    /// The ids of the errors.
    fn errors(&self) -> Vec<String> {
        let json = self.json();
        let errors = json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["severity"] == "error");
        errors
            .map(|finding| finding["id"].as_str().unwrap().to_owned())
            .collect()
    }
}

impl Place {
    fn empty() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn new() -> Self {
        let place = Self::empty();
        place.shell(
            r#"mkdir -p root/usr/lib root/etc/OpenCL/vendors; cd root
            build() { name=$1 code=$2; shift 2; echo "$code" | cc -xc - -shared -fPIC -nostdlib -Wl,-soname,$name -o usr/lib/$name "$@"; }
            build libOpenCL.so.1 'char a[] = "/etc/OpenCL/vendors", b[] = "OPENCL_VENDOR_PATH", c[] = "OCL_ICD_VENDORS"; void clGetPlatformIDs() {}'
            build libcore.so.1 'void core() {}'
            build libacme.so 'void core(); void clGetExtensionFunctionAddress() { core(); }' -Lusr/lib -l:libcore.so.1
            echo libacme.so >etc/OpenCL/vendors/acme.icd"#,
        )
        .exits(0);
        place
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// With `cldoctor` first in `PATH`, none of this machine's rules, and no other variable.
    fn command(&self, script: &str) -> Command {
        let search = format!(
            "{}:{}",
            Path::new(CLDOCTOR).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .env_clear()
            .env("PATH", search)
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command.env("CLDOCTOR_SYSTEM_RULES", self.path("system-rules"));
        command
    }

    fn shell(&self, script: &str) -> Ran {
        self.command(script).output().unwrap().into()
    }
}
