//! Tells what kind of library a `libOpenCL` is, from its strings and its exports.

use memchr::memmem;

use super::{app, strings};
use crate::elf::Object;
use crate::facts::loader::{
    Identity, LINK_NAME, LoaderKind, NAME_STEM, STANDARD_DIRECTORY, VARIABLES, VENDOR_PATH, VENDORS,
};
use crate::linker::Linker;
use crate::rules::Rules;
use crate::target::Target;
use crate::{path, text};

/// Loaders are below 1 MiB; a larger file is a driver.
const MAX_LOADER_BYTES: usize = 4 << 20;
/// A function that each version of OpenCL introduced. A loader's own claim can be newer than its
/// exports.
const NEW_FUNCTIONS: [((u32, u32), &str); 7] = [
    ((1, 0), "clGetPlatformIDs"),
    ((1, 1), "clCreateSubBuffer"),
    ((1, 2), "clCreateImage"),
    ((2, 0), "clCreateCommandQueueWithProperties"),
    ((2, 1), "clCloneKernel"),
    ((2, 2), "clSetProgramReleaseCallback"),
    ((3, 0), "clCreateBufferWithProperties"),
];

fn leads_out(name: &str) -> bool {
    const WAYS_OUT: [&str; 6] = ["open", "ioctl", "dl", "fopen", "socket", "syscall"];
    WAYS_OUT
        .iter()
        .any(|way| name.trim_start_matches('_').starts_with(way))
}

impl Identity {
    pub fn read(linker: &Linker, rules: &Rules, path: &str) -> Option<Self> {
        let target = linker.target;
        let object = linker.examine(path).ok()?;
        let is_driver = object
            .needed
            .iter()
            .any(|name| rules.stacks.iter().any(|stack| stack.is_linked_by(name)));
        let binary = if is_driver {
            Vec::new()
        } else {
            target.read(path, MAX_LOADER_BYTES).unwrap_or_default()
        };
        let has = |text: &str| memmem::find(&binary, text.as_bytes()).is_some();
        let variables: Vec<String> = VARIABLES
            .iter()
            .filter(|name| has(&format!("{name}\0")))
            .map(|name| (*name).to_owned())
            .collect();
        let vendor_directory = vendor_directory(&binary).or_else(|| {
            if !variables.is_empty() {
                Some(STANDARD_DIRECTORY.to_owned())
            } else {
                None
            }
        });
        let exported = target
            .symbols(path, &object)
            .and_then(|mut symbols| symbols.defined_among(&NEW_FUNCTIONS.map(|(_, name)| name)));
        let exported = exported.unwrap_or_default();
        let kind = match vendor_directory {
            Some(_)
                if has("OCL Icd free software")
                    || has("OCL_ICD_ASSUME_ICD_EXTENSION")
                    || has(VENDOR_PATH) =>
            {
                LoaderKind::OclIcd
            }
            Some(_) => LoaderKind::Khronos,
            None if path.contains("/stubs/") || exported.is_empty() && is_alone(&object) => {
                LoaderKind::Stub
            }
            None => LoaderKind::VendorDirect,
        };
        let prefix = vendor_directory
            .as_deref()
            .and_then(|directory| directory.strip_suffix(STANDARD_DIRECTORY))
            .unwrap_or("");
        let newest = NEW_FUNCTIONS
            .iter()
            .rfind(|(_, name)| exported.iter().any(|found| found == name));
        let is_marked =
            |marker: &String| !prefix.is_empty() && target.exists(&path::join(prefix, marker));
        let environment = rules
            .environments
            .iter()
            .find(|rule| rule.markers.iter().any(is_marked));
        let home = rules
            .programs
            .iter()
            .flat_map(|rule| &rule.loader_home)
            .find(|name| has(&format!("{name}\0")));
        Some(Self {
            environment: environment.map(|rule| rule.id.to_string()),
            home_variable: home.map(ToString::to_string),
            path: path.to_owned(),
            real_path: target.resolve(path).ok()?.real,
            soname: object.soname.clone(),
            kind,
            version: if kind == LoaderKind::OclIcd {
                ocl_icd_version(&binary)
            } else {
                None
            },
            descends: environment.is_some_and(|rule| rule.loader_descends),
            vendor_directory,
            variables,
            opencl_version: newest.map(|(version, _)| *version),
            has_symbol_versions: !object.versions.defined.is_empty(),
        })
    }

    /// Nothing unless the library has OpenCL's functions, whatever it is called.
    pub fn by_exports(linker: &Linker, rules: &Rules, path: &str) -> Option<Self> {
        let object = linker.examine(path).ok()?;
        let found = linker
            .target
            .symbols(path, &object)
            .ok()?
            .defined_among(&[NEW_FUNCTIONS[0].1])
            .ok()?;
        if found.is_empty() {
            return None;
        }
        Self::read(linker, rules, path).filter(|own| !own.only_forwards(linker, rules))
    }

    /// Frameworks define OpenCL's functions as stubs, which open the real libOpenCL at the first
    /// call. Such a library is neither a loader nor a driver.
    fn only_forwards(&self, linker: &Linker, rules: &Rules) -> bool {
        let name = path::name(&self.path);
        if self.kind != LoaderKind::VendorDirect
            || name.starts_with(NAME_STEM)
            || rules.stacks.iter().any(|stack| stack.names_library(name))
        {
            return false;
        }
        let mut programs = rules.programs.iter();
        if programs.any(|rule| rule.is_shown_by(&self.path, &[])) {
            return true;
        }
        let imports = self.imports(linker).unwrap_or_default();
        let calls = |function: &str| imports.iter().any(|import| import == function);
        calls("dlopen")
            && !calls("ioctl")
            && strings::containing(linker.target, &self.path, LINK_NAME)
                .is_ok_and(|names| !names.is_empty())
    }

    fn imports(&self, linker: &Linker) -> Option<Vec<String>> {
        let object = linker.examine(&self.path).ok()?;
        let mut symbols = linker.target.symbols(&self.path, &object).ok()?;
        let imports = symbols.imports().ok()?.into_iter();
        Some(imports.map(|import| import.name).collect())
    }

    /// It has the functions, but calls nothing that could reach a device or another library.
    pub fn is_inert(&self, linker: &Linker) -> bool {
        let imports = self.imports(linker);
        linker
            .examine(&self.path)
            .is_ok_and(|object| is_alone(&object))
            && imports.is_some_and(|imports| !imports.iter().any(|name| leads_out(name)))
    }

    /// A driver under a name of its own may be loaded for graphics alone.
    pub fn is_surely_for_opencl(&self, target: &Target, program: &str) -> bool {
        self.kind.is_loader()
            || path::name(&self.path).starts_with(NAME_STEM)
            || app::calls_opencl(target, program)
    }
}

/// It needs no library beyond the C library's own.
fn is_alone(object: &Object) -> bool {
    let runtime = ["libc.", "ld-", "libm.", "libpthread.", "libgcc_s."];
    object
        .needed
        .iter()
        .all(|name| runtime.iter().any(|start| name.starts_with(start)))
}

fn ocl_icd_version(binary: &[u8]) -> Option<String> {
    let strings = memmem::find_iter(binary, b"\x002.").map(|at| strings::around(binary, at + 1));
    strings.into_iter().find(|string| {
        text::version_numbers(string).len() == 3
            && string.chars().all(|c| c.is_ascii_digit() || c == '.')
    })
}

fn path_with(binary: &[u8], needle: &[u8]) -> Option<String> {
    let strings = memmem::find_iter(binary, needle).map(|at| strings::around(binary, at));
    strings
        .filter_map(|string| string.find('/').map(|start| string[start..].to_owned()))
        .find(|path| !path.contains('%'))
}

fn vendor_directory(binary: &[u8]) -> Option<String> {
    // A build can be given any directory at all, but none but a loader names these variables.
    path_with(binary, b"OpenCL/vendors").or_else(|| {
        memmem::find(binary, VENDORS.as_bytes()).and_then(|_| path_with(binary, b"vendors"))
    })
}
