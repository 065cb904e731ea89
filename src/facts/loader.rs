//! Which `libOpenCL` a program gets, and what kind of library that is. Loaders read different
//! directories and variables, and some are drivers, so all else depends on this.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::linker::{Binding, Closure};
use crate::path;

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
    /// If it does not: the other names that known programs try, and that lead to a library.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<String>,
}

pub fn is_opencl_function(symbol: &str) -> bool {
    symbol
        .strip_prefix("cl")
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
}

impl LoaderKind {
    pub fn is_loader(self) -> bool {
        matches!(self, Self::OclIcd | Self::Khronos)
    }
}

fn is_preloaded(preload: &str, loader: &Identity) -> bool {
    preload
        .split([' ', ':'])
        .any(|name| path::name(name) == path::name(&loader.path))
}

impl Identity {
    /// Stands in where there is no loader, so that the vendor directory is still examined.
    pub fn usual() -> Self {
        Self {
            variables: vec![VENDORS.to_owned(), VENDOR_PATH.to_owned()],
            ..Self::default()
        }
    }

    /// Of several in one process, the one that gets the calls. `preload` is the value of
    /// `LD_PRELOAD`.
    pub fn in_use(mut found: Vec<Self>, preload: &str) -> Option<Self> {
        found.sort_by_key(|loader| {
            (
                is_preloaded(preload, loader),
                loader.kind.is_loader(),
                path::name(&loader.path).starts_with(NAME_STEM),
            )
        });
        found.pop()
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.variables.iter().any(|known| known == variable)
    }

    pub fn directory(&self) -> &str {
        self.vendor_directory
            .as_deref()
            .unwrap_or(STANDARD_DIRECTORY)
            .trim_end_matches('/')
    }

    /// Early Khronos loaders, NVIDIA's among them, put no slash between the directory and a file.
    pub fn needs_final_slash(&self) -> bool {
        self.kind == LoaderKind::Khronos
            && self
                .vendor_directory
                .as_deref()
                .is_some_and(|directory| directory.ends_with('/'))
    }

    pub fn binding(&self) -> Binding {
        if self.kind == LoaderKind::Khronos {
            Binding::Now
        } else {
            Binding::Lazy
        }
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
    /// The loader that reads the vendor directory: the one that programs get, or would get but for
    /// a stub.
    pub fn icd_loader(&self) -> Option<&Identity> {
        match &self.identity {
            Some(first) if first.kind == LoaderKind::Stub => {
                self.others.iter().find(|other| other.kind.is_loader())
            }
            first => first.as_ref().filter(|first| first.kind.is_loader()),
        }
    }

    pub fn kind(&self) -> Option<LoaderKind> {
        self.identity.as_ref().map(|identity| identity.kind)
    }
}
