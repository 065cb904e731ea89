//! Which `libOpenCL` a program gets, and what kind of library that is. Loaders read different directories and
//! variables, and some are drivers, so all else depends on this.

use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{app, strings};
use crate::elf::Object;
use crate::examined::Target;
use crate::linker::{Binding, Closure, Linker};
use crate::rules::Rules;
use crate::{path, text};

pub const STANDARD_DIRECTORY: &str = "/etc/OpenCL/vendors";
pub const SONAME: &str = "libOpenCL.so.1";
pub const LINK_NAME: &str = "libOpenCL.so";
/// Wheels add to the name of their copy.
pub const NAME_STEM: &str = "libOpenCL";
/// Vendors also use the last two as the library's own name.
pub const NAMES: [&str; 3] = [SONAME, "libOpenCL.so.3", LINK_NAME];

pub const VENDORS: &str = "OCL_ICD_VENDORS";
pub const VENDOR_PATH: &str = "OPENCL_VENDOR_PATH";
pub const FILENAMES: &str = "OCL_ICD_FILENAMES";
pub const LAYERS: &str = "OPENCL_LAYERS";
pub const LAYER_PATH: &str = "OPENCL_LAYER_PATH";
pub const VARIABLES: [&str; 3] = [VENDORS, VENDOR_PATH, FILENAMES];

/// Loaders are below 1 MiB; a larger file is a driver.
const MAX_LOADER_BYTES: usize = 4 << 20;

/// A function that each version of OpenCL introduced. A loader's own claim can be newer than its exports.
const NEW_FUNCTIONS: [((u32, u32), &str); 7] = [
    ((1, 0), "clGetPlatformIDs"),
    ((1, 1), "clCreateSubBuffer"),
    ((1, 2), "clCreateImage"),
    ((2, 0), "clCreateCommandQueueWithProperties"),
    ((2, 1), "clCloneKernel"),
    ((2, 2), "clSetProgramReleaseCallback"),
    ((3, 0), "clCreateBufferWithProperties"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LoaderKind {
    #[default]
    OclIcd,
    /// The Khronos loader, or a vendor's copy of it.
    Khronos,
    /// A driver that programs use directly: `.icd` files and variables do nothing.
    VendorDirect,
    /// Good for linking against, and nothing else.
    Stub,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Identity {
    pub path: String,
    pub real_path: String,
    pub soname: Option<String>,
    pub kind: LoaderKind,
    pub version: Option<String>,
    /// As it is compiled in.
    pub vendor_directory: Option<String>,
    /// Those of the three variables that it reads.
    pub variables: Vec<String>,
    pub opencl_version: Option<(u32, u32)>,
    pub has_symbol_versions: bool,
    /// conda's build also reads the directories below the vendor directory.
    pub descends: bool,
    /// The id of the kind of environment that it was built for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// It also reads the `.icd` files beside itself, once this variable names the directory above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home_variable: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Loader {
    /// The search for it, and its dependencies.
    pub closure: Closure,
    /// Nothing if there is no usable file, not even outside the search.
    pub identity: Option<Identity>,
    /// The other libraries of this name, in search order.
    pub others: Vec<Identity>,
    /// Whether `dlopen("libOpenCL.so")` finds anything.
    pub has_link_name: bool,
}

pub fn is_opencl_function(symbol: &str) -> bool {
    symbol.strip_prefix("cl").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
}

impl LoaderKind {
    pub fn is_loader(self) -> bool {
        matches!(self, Self::OclIcd | Self::Khronos)
    }
}

impl Identity {
    /// Stands in where there is no loader, so that the vendor directory is still examined.
    pub fn usual() -> Self {
        Self { variables: vec![VENDORS.to_owned(), VENDOR_PATH.to_owned()], ..Self::default() }
    }

    pub fn read(linker: &Linker, rules: &Rules, path: &str) -> Option<Self> {
        let target = linker.target;
        let object = linker.examine(path).ok()?;
        let is_driver = object.needed.iter().any(|name| rules.stacks.iter().any(|stack| stack.is_linked_by(name)));
        let binary = if is_driver { Vec::new() } else { target.read(path, MAX_LOADER_BYTES).unwrap_or_default() };
        let has = |text: &str| memmem::find(&binary, text.as_bytes()).is_some();
        let variables: Vec<String> =
            VARIABLES.iter().filter(|name| has(&format!("{name}\0"))).map(|name| (*name).to_owned()).collect();
        let vendor_directory =
            vendor_directory(&binary).or_else(|| (!variables.is_empty()).then(|| STANDARD_DIRECTORY.to_owned()));
        let exported = target
            .symbols(path, &object)
            .and_then(|mut symbols| symbols.defined_among(&NEW_FUNCTIONS.map(|(_, name)| name)));
        let exported = exported.unwrap_or_default();
        let kind = match vendor_directory {
            Some(_) if has("OCL Icd free software") || has("OCL_ICD_ASSUME_ICD_EXTENSION") || has(VENDOR_PATH) => {
                LoaderKind::OclIcd
            }
            Some(_) => LoaderKind::Khronos,
            None if path.contains("/stubs/") || exported.is_empty() && is_alone(&object) => LoaderKind::Stub,
            None => LoaderKind::VendorDirect,
        };
        let prefix = vendor_directory.as_deref().and_then(|it| it.strip_suffix(STANDARD_DIRECTORY)).unwrap_or("");
        let newest = NEW_FUNCTIONS.iter().rfind(|(_, name)| exported.iter().any(|found| found == name));
        let is_marked = |marker: &String| !prefix.is_empty() && target.exists(&path::join(prefix, marker));
        let environment = rules.environments.iter().find(|rule| rule.markers.iter().any(is_marked));
        let home = rules.programs.iter().flat_map(|rule| &rule.loader_home).find(|name| has(&format!("{name}\0")));
        Some(Self {
            environment: environment.map(|rule| rule.id.to_string()),
            home_variable: home.map(ToString::to_string),
            path: path.to_owned(),
            real_path: target.resolve(path).ok()?.real,
            soname: object.soname.clone(),
            kind,
            version: (kind == LoaderKind::OclIcd).then(|| ocl_icd_version(&binary)).flatten(),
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
        let found = linker.target.symbols(path, &object).ok()?.defined_among(&[NEW_FUNCTIONS[0].1]).ok()?;
        if found.is_empty() { None } else { Self::read(linker, rules, path) }
    }

    /// Of several in one process, the one that gets the calls. `preload` is the value of `LD_PRELOAD`.
    pub fn in_use(mut found: Vec<Self>, preload: &str) -> Option<Self> {
        let is_preloaded = |it: &Self| preload.split([' ', ':']).any(|name| path::name(name) == path::name(&it.path));
        found.sort_by_key(|it| (is_preloaded(it), it.kind.is_loader(), path::name(&it.path).starts_with(NAME_STEM)));
        found.pop()
    }

    /// It has the functions, but calls nothing that could reach a device or another library.
    pub fn is_inert(&self, linker: &Linker) -> bool {
        const WAYS_OUT: [&str; 6] = ["open", "ioctl", "dl", "fopen", "socket", "syscall"];
        let Ok(object) = linker.examine(&self.path) else { return false };
        let imports = linker.target.symbols(&self.path, &object).and_then(|mut symbols| symbols.imports());
        let leads_out = |name: &str| WAYS_OUT.iter().any(|way| name.trim_start_matches('_').starts_with(way));
        is_alone(&object) && imports.is_ok_and(|imports| !imports.iter().any(|import| leads_out(&import.name)))
    }

    /// A driver under a name of its own may be loaded for graphics alone.
    pub fn is_surely_for_opencl(&self, target: &Target, program: &str) -> bool {
        self.kind.is_loader() || path::name(&self.path).starts_with(NAME_STEM) || app::calls_opencl(target, program)
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.variables.iter().any(|known| known == variable)
    }

    pub fn directory(&self) -> &str {
        self.vendor_directory.as_deref().unwrap_or(STANDARD_DIRECTORY).trim_end_matches('/')
    }

    /// Early Khronos loaders, NVIDIA's among them, put no slash between the directory and a file.
    pub fn needs_final_slash(&self) -> bool {
        self.kind == LoaderKind::Khronos
            && self.vendor_directory.as_deref().is_some_and(|directory| directory.ends_with('/'))
    }

    pub fn binding(&self) -> Binding {
        if self.kind == LoaderKind::Khronos { Binding::Now } else { Binding::Lazy }
    }

    pub fn describe(&self) -> String {
        match (self.kind, &self.version) {
            (LoaderKind::OclIcd, Some(version)) => format!("ocl-icd {version}"),
            (LoaderKind::OclIcd, None) => "ocl-icd".to_owned(),
            (LoaderKind::Khronos, _) => "Khronos loader".to_owned(),
            (LoaderKind::VendorDirect, _) => "the vendor's driver".to_owned(),
            (LoaderKind::Stub, _) => "a stub".to_owned(),
        }
    }
}

impl Loader {
    /// The loader that reads the vendor directory: the one that programs get, or would get but for a stub.
    pub fn icd_loader(&self) -> Option<&Identity> {
        match &self.identity {
            Some(first) if first.kind == LoaderKind::Stub => self.others.iter().find(|other| other.kind.is_loader()),
            first => first.as_ref().filter(|first| first.kind.is_loader()),
        }
    }

    pub fn kind(&self) -> Option<LoaderKind> {
        self.identity.as_ref().map(|identity| identity.kind)
    }
}

/// It needs no library beyond the C library's own.
fn is_alone(object: &Object) -> bool {
    let runtime = ["libc.", "ld-", "libm.", "libpthread.", "libgcc_s."];
    object.needed.iter().all(|name| runtime.iter().any(|start| name.starts_with(start)))
}

fn vendor_directory(binary: &[u8]) -> Option<String> {
    let paths = |needle: &'static [u8]| {
        let strings = memmem::find_iter(binary, needle).map(|at| strings::around(binary, at));
        strings
            .filter_map(|string| string.find('/').map(|start| string[start..].to_owned()))
            .find(|path| !path.contains('%'))
    };
    // A build can be given any directory at all, but none but a loader names these variables.
    paths(b"OpenCL/vendors").or_else(|| memmem::find(binary, VENDORS.as_bytes()).and_then(|_| paths(b"vendors")))
}

fn ocl_icd_version(binary: &[u8]) -> Option<String> {
    let strings = memmem::find_iter(binary, b"\x002.").map(|at| strings::around(binary, at + 1));
    strings.into_iter().find(|string| {
        text::version_numbers(string).len() == 3 && string.chars().all(|c| c.is_ascii_digit() || c == '.')
    })
}
