//! A `[[stack]]`: one vendor's OpenCL driver and all that it needs.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::pattern::{Folded, Pattern};
use super::release::ReleaseTable;
use super::values::{AbsolutePath, Id, Number, PackageName, Variable, Word};
use crate::text::glob_matches;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceKind {
    #[default]
    Gpu,
    Cpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckedAgainst {
    RealHardware,
    RealBinaries,
    #[default]
    PublishedFacts,
}

/// One vendor's OpenCL driver.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    /// Letters, digits and dashes. Example: `"acme"`
    pub id: Id,
    /// The name in findings. Example: `"Acme"`
    pub name: String,
    /// Where the facts come from. Example: `"Acme BSP manual, chapter 7"`
    pub source: String,
    /// `published-facts` (default), `real-binaries` or `real-hardware`. Example: `"real-binaries"`
    #[serde(default)]
    pub checked_against: CheckedAgainst,
    /// What was run or read, for the page of supported hardware. Example: `"release 3, on a PC"`
    pub tested_with: Option<String>,
    /// `gpu` (default) or `cpu`. Example: `"gpu"`
    #[serde(default)]
    pub device: DeviceKind,
    /// One package brings it for many vendors' GPUs. It is then no warning if it is idle.
    /// Example: `true`
    #[serde(default)]
    pub bundled: bool,
    /// It is only for Android. Example: `false`
    #[serde(default)]
    pub android: bool,
    /// File names of the driver. A name without `*` is also searched for when nothing registers it.
    /// Example: `["libAcmeCL.so.1"]`
    #[serde(default)]
    pub libraries: Vec<String>,
    /// A driver that loads one of these belongs to this stack. Example: `["libAcmeCore.so*"]`
    #[serde(default)]
    pub links: Vec<String>,
    /// For a symbol that the driver leaves undefined: the library that has it, as `-l` takes it.
    /// Example: `{ "ion_*" = "ion" }`
    #[serde(default)]
    pub unnamed_libraries: BTreeMap<String, Word>,
    /// Where the driver is installed, if the linker does not look there.
    /// Example: `["/opt/acme/lib"]`
    #[serde(default)]
    pub directories: Vec<AbsolutePath>,
    /// Names of its `.icd` files. Example: `["acme.icd"]`
    #[serde(default)]
    pub icd_files: Vec<Word>,
    /// Words in the names of its devices and files, in lower case. A device or library with one is
    /// looked at, even if no rule lists it.
    /// Example: `["acme"]`
    #[serde(default)]
    pub words: Vec<Word>,
    /// Names of its platforms. Example: `["Acme OpenCL*"]`
    #[serde(default)]
    pub platforms: Vec<String>,
    /// Major and minor, if every release has the same. Example: `[3, 0]`
    pub opencl_version: Option<(u32, u32)>,
    /// Its `libOpenCL` may be the driver itself. Example: `true`
    #[serde(default)]
    pub replaces_loader: bool,
    /// One of these must be bound to the GPU. Example: `["acmegpu"]`
    #[serde(default)]
    pub kernel_drivers: Vec<Word>,
    /// The kernel modules to load. Example: `["acmegpu"]`
    #[serde(default)]
    pub modules: Vec<Word>,
    /// The options that build its kernel driver. Example: `["CONFIG_ACME_GPU"]`
    #[serde(default)]
    pub kernel_options: Vec<Variable>,
    /// The package of its kernel module, by distribution.
    /// Example: `{ yocto = "kernel-module-acme" }`
    #[serde(default)]
    pub kernel_packages: BTreeMap<String, PackageName>,
    /// GPUs that it works on, but that it is never advised for. Example: `["acme-a0*"]`
    #[serde(default)]
    pub also_serves: Vec<String>,
    /// How to get its kernel driver bound in place of another.
    /// Example: `"Blacklist the module acme-open."`
    pub binding_advice: Option<String>,
    /// Names of files and packages that say which GPU a build is for. Example: `"libacme-*"`
    pub variant_pattern: Option<String>,
    /// Variables to keep in a report. Example: `["ACME_*"]`
    #[serde(default)]
    pub variables: Vec<String>,
    /// Parts of package names. Such packages are kept in a report, and matched with
    /// `variant_pattern`.
    /// Example: `["acme"]`
    #[serde(default)]
    pub package_words: Vec<Word>,
    /// Variables that move its cache of OpenCL kernels. Example: `["ACME_CACHE_DIR"]`
    #[serde(default)]
    pub cache_variables: Vec<Variable>,
    /// Places of a cache that it needs, first choice first. Example: `["$HOME/.cache/acme"]`
    #[serde(default)]
    pub cache_directories: Vec<String>,
    /// Where to get it, if no package is known. Example: `"Take it from Acme's BSP."`
    pub obtain: Option<String>,
    /// Files that a healthy run also looks for in vain. They are never blamed.
    /// Example: `["/dev/acme-debug", "acme.ini"]`
    #[serde(default)]
    pub optional_files: Vec<String>,
    /// How to give it to a container, if nodes are not enough.
    /// Example: `"Use Acme's container toolkit."`
    pub container_advice: Option<String>,
    pub toolkit: Option<Toolkit>,
    pub switch: Option<Switch>,
    pub version: Option<VersionRule>,
    #[serde(default)]
    pub release: ReleaseTable,
    #[serde(default, rename = "node")]
    pub nodes: Vec<NodeRule>,
    #[serde(default, rename = "part")]
    pub parts: Vec<PartRule>,
    #[serde(default, rename = "package")]
    pub packages: Vec<PackageRule>,
    #[serde(default, rename = "message")]
    pub messages: Vec<Message>,
    #[serde(default, rename = "quirk")]
    pub quirks: Vec<Quirk>,
}

/// The vendor's tool for containers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toolkit {
    /// Programs that make `--gpus` work. Example: `["/usr/bin/acme-container-hook"]`
    pub hooks: Vec<AbsolutePath>,
    /// The kind in its CDI files. Example: `"acme.example/gpu"`
    pub cdi_kind: String,
    /// Patterns for the libraries that it adds. An image does not need them.
    /// Example: `["libacme-*"]`
    #[serde(default)]
    pub libraries: Vec<String>,
    /// If this is set, it adds them only for `compute` or `all`. Example: `"ACME_CAPABILITIES"`
    pub capabilities_variable: Option<Variable>,
    /// As a `runtime`, it does nothing without this. Example: `"ACME_DEVICES"`
    pub devices_variable: Option<Variable>,
    /// GPUs that have the toolkit, although the driver does not serve them. Example: `["jetson"]`
    #[serde(default)]
    pub also_for: Vec<Id>,
    /// What the image still needs. Example: `"The image needs a loader."`
    pub remark: Option<String>,
}

/// A device node that it needs.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeRule {
    /// Alternatives. One that opens is enough. Example: `["/dev/acme*"]`
    pub paths: Vec<AbsolutePath>,
    /// Its usual group. Example: `"video"`
    pub group: Option<Word>,
    /// Its major number, if that is the same on every board. Example: `199`
    pub major: Option<u32>,
    /// It is passed to containers if it exists, but is never missed. Example: `false`
    #[serde(default)]
    pub optional: bool,
    /// It is needed only by `root`, or only by an `ordinary` user. Example: `"ordinary"`
    pub user: Option<NodeUser>,
    /// What to do if it is absent, where the GPU's kernel driver does not make it.
    /// Example: `"Enable CONFIG_ACME_HEAP."`
    pub advice: Option<String>,
    /// Only those builds need it that have one of its paths among their strings. Example: `false`
    #[serde(default)]
    pub if_named: bool,
    /// The driver opens it only for reading. Example: `false`
    #[serde(default)]
    pub read_only: bool,
    /// The driver makes it on first use. Example: `false`
    #[serde(default)]
    pub on_demand: bool,
    /// With `on_demand`: the set-uid program that makes it for an ordinary user.
    /// Example: `"/usr/bin/acme-modprobe"`
    pub made_by: Option<AbsolutePath>,
    /// Flatpak gives it with `--device=dri`. For other nodes outside `/dev/dri`, the fix is
    /// `--device=all`.
    /// Example: `false`
    #[serde(default)]
    pub flatpak_dri: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NodeUser {
    Root,
    Ordinary,
}

impl NodeRule {
    /// That of a board's first GPU.
    pub fn usual_path(&self) -> Option<String> {
        Some(self.paths.first()?.replace('*', "128").replace('?', "0"))
    }

    pub fn is_for(&self, uid: u32) -> bool {
        self.user
            .is_none_or(|user| (user == NodeUser::Root) == (uid == 0))
    }

    pub fn names(&self, node: &str) -> bool {
        self.paths.iter().any(|pattern| glob_matches(pattern, node))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Platform,
    Devices,
    #[default]
    Kernels,
    SomeKernels,
}

/// Something that it opens at run time. List the parts in the driver's order.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PartRule {
    /// Saved reports know the part by this, so do not change it. Example: `"compiler"`
    pub name: String,
    /// The name in findings, if it is not `name`. Example: `"OpenCL compiler"`
    pub label: Option<String>,
    /// `platform`, `devices`, `kernels` (default) or `some-kernels`. Example: `"kernels"`
    #[serde(default)]
    pub needed_for: Purpose,
    /// Alternatives, found as by `dlopen`. Example: `["libAcmeCompiler.so"]`
    #[serde(default)]
    pub libraries: Vec<String>,
    /// Alternatives. A relative path starts at the driver's directory.
    /// Example: `["../share/acme/*.bc"]`
    #[serde(default)]
    pub files: Vec<String>,
    /// Alternatives, found in `PATH`. Example: `["ld"]`
    #[serde(default)]
    pub programs: Vec<String>,
    /// Only a GPU with one of these kernel drivers needs it. Example: `["acmegpu"]`
    #[serde(default)]
    pub kernel_drivers: Vec<Word>,
    /// Only a GPU with one of these PCI ids needs it. Example: `["1ac3:01??"]`
    #[serde(default)]
    pub pci: Vec<String>,
    /// What to do if it is absent, where installing the driver does not bring it.
    /// Example: `"Use release 3 of the BSP."`
    pub advice: Option<String>,
    /// Text that is in those builds of the driver that need the part. Example: `"libAcmeCompiler"`
    pub mentioned_as: Option<String>,
    /// Its package, by distribution. Example: `{ debian = "acme-compiler" }`
    #[serde(default)]
    pub packages: BTreeMap<String, PackageName>,
}

impl PartRule {
    pub fn label(&self) -> &str {
        self.label.as_ref().unwrap_or(&self.name)
    }
}

/// Its packages. The first entry that fits is used. Give only names that you have verified, because
/// they go into commands.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PackageRule {
    /// Ids of `[[distribution]]` entries. Example: `["debian"]`
    pub distributions: Vec<Id>,
    /// Where the names come from. Example: `"Acme BSP manual, chapter 2"`
    pub source: String,
    /// Only for these code names or numbers. Example: `["bookworm"]`
    #[serde(default)]
    pub releases: Vec<String>,
    /// Only for these `[[gpu]]` entries. Example: `["acme-a1"]`
    #[serde(default)]
    pub gpus: Vec<Id>,
    /// Only for these compatibles or SoC ids. Example: `["acme,s1*"]`
    #[serde(default)]
    pub chips: Vec<String>,
    /// Only for these values of `ID` in os-release. Example: `["acme-*"]`
    #[serde(default)]
    pub os_ids: Vec<String>,
    /// The driver's packages, the vendor's own first. Example: `["acme-opencl"]`
    #[serde(default)]
    pub install: Vec<PackageName>,
    /// The driver's release in these packages. They are not advised for a GPU that it does not
    /// serve.
    /// Example: `"3.1"`
    pub driver_release: Option<Number>,
    /// The packages for builds. Example: `["acme-opencl-dev"]`
    #[serde(default)]
    pub development: Vec<PackageName>,
    /// The package of each library. Example: `{ "libAcmeCompiler.so" = "acme-compiler" }`
    #[serde(default)]
    pub provides: BTreeMap<String, PackageName>,
    /// Packages that would replace the vendor's files. Example: `["ocl-icd-*"]`
    #[serde(default)]
    pub avoid: Vec<String>,
    pub feed: Option<Feed>,
    /// Debian architectures that the packages do not exist for. Example: `["armhf"]`
    #[serde(default)]
    pub not_built_for: Vec<String>,
    /// A condition. It keeps the fix manual. Example: `"You must accept Acme's licence."`
    pub caveat: Option<String>,
}

impl PackageRule {
    /// The packages that come from the vendor, and not those of the distribution that go with them.
    pub fn vendors_own(&self) -> impl Iterator<Item = &str> {
        self.install
            .first()
            .into_iter()
            .chain(self.provides.values())
            .map(|name| &**name)
    }
}

/// The vendor's apt source.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    /// The name in findings. Example: `"Acme's package feed"`
    pub name: String,
    /// Text in the apt source that adds it. Example: `"feeds.acme.example"`
    pub mark: String,
    /// The part of the address for this GPU, if each platform has its own feed. Example: `"s1"`
    pub platform: Option<String>,
    /// The same for the feeds that lack the packages. Example: `["s2"]`
    #[serde(default)]
    pub other_platforms: Vec<String>,
    /// A container image that has the feed. Example: `"acme/debian:12"`
    pub base_image: Option<String>,
}

impl Feed {
    /// How the facts name one platform's feed.
    pub fn of_platform(&self, platform: &str) -> String {
        format!("{}/{platform}", self.mark)
    }

    /// This GPU's own feed is among those `found`.
    pub fn has_platform_in(&self, found: &BTreeSet<String>) -> bool {
        self.platform
            .as_ref()
            .is_some_and(|platform| found.contains(&self.of_platform(platform)))
    }

    /// A feed that names no platform serves all.
    pub fn is_in(&self, found: &BTreeSet<String>) -> bool {
        let is_others = self
            .other_platforms
            .iter()
            .any(|platform| found.contains(&self.of_platform(platform)));
        self.has_platform_in(found) || found.contains(&self.mark) && !is_others
    }
}

/// A variable that enables devices. In its tables, the key is a kernel driver or `cpu`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    /// Its name. Example: `"ACME_ENABLE"`
    pub variable: Variable,
    /// Without it, the driver offers no device. Example: `true`
    #[serde(default)]
    pub opt_in: bool,
    /// The values that enable each device, best first. Example: `{ acmegpu = ["a1"] }`
    pub values: BTreeMap<String, Vec<Word>>,
    /// Values that enable any GPU. Example: `["all"]`
    #[serde(default)]
    pub general_values: Vec<Word>,
    /// Kernel drivers that some builds enable without it. Example: `["acmegpu"]`
    #[serde(default)]
    pub on_by_default: Vec<Word>,
    /// The variables of older releases. Example: `{ cpu = "ACME_CPU" }`
    #[serde(default)]
    pub older_variables: BTreeMap<String, Variable>,
}

impl Switch {
    /// The key that stands for the CPU among the kernel drivers.
    pub const CPU: &str = "cpu";

    /// The names in a value of the variable. `name:0,2` picks devices of one driver.
    pub fn names(value: &str) -> impl Iterator<Item = &str> + Clone {
        value.split([',', ' ', ':'])
    }

    pub fn enables(&self, value: &str, device: &str) -> bool {
        let general = if device == Self::CPU {
            &[][..]
        } else {
            &self.general_values
        };
        self.values
            .get(device)
            .into_iter()
            .flatten()
            .chain(general)
            .any(|known| Self::names(value).any(|name| known == name))
    }

    pub fn enables_any(&self, value: &str) -> bool {
        self.values.keys().any(|device| self.enables(value, device))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mismatch {
    Fatal,
    OftenFatal,
    Harmless,
}

/// How to compare the libraries with the kernel module.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VersionRule {
    /// The library that has the version. The default is the driver. Example: `"libAcmeCore.so*"`
    pub library: Option<String>,
    /// The text before the version in it. Without this, the file's name ends in the version.
    /// Example: `"acme version "`
    pub library_marker: Option<String>,
    /// Files that have the module's version. Example: `["/sys/module/acmegpu/version"]`
    #[serde(default)]
    pub kernel_files: Vec<AbsolutePath>,
    /// The text before the version, in a `.ko` file or the kernel log.
    /// Example: `["acmegpu version "]`
    #[serde(default)]
    pub kernel_markers: Vec<String>,
    /// Two versions match if their last numbers do. Example: `false`
    #[serde(default)]
    pub by_build_number: bool,
    /// `fatal`, `often-fatal` or `harmless`. Example: `"often-fatal"`
    pub mismatch: Mismatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Meaning {
    Harmless,
    NodeUnavailable,
    WrongDriver,
    VersionMismatch,
    FirmwareMissing,
    PartMissing,
    CacheUnusable,
}

/// Something that the driver prints.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    /// Found anywhere in a line. `*` is any text. Case and spaces do not count.
    /// Example: `"acme: cannot open *"`
    #[serde(deserialize_with = "Pattern::of_any_length")]
    #[schemars(with = "String")]
    pub text: Pattern,
    /// `harmless`, `node-unavailable`, `wrong-driver`, `version-mismatch`, `firmware-missing`,
    /// `part-missing` or `cache-unusable`.
    /// Example: `"node-unavailable"`
    pub means: Meaning,
    /// One sentence. Example: `"The driver could not open /dev/acme0."`
    pub explanation: String,
    /// What to do about it. Example: `"Load the module acmegpu."`
    pub advice: Option<String>,
}

/// A value that only looks wrong.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quirk {
    /// The clock that the driver reports. Example: `1`
    pub clock_mhz: u32,
    /// One sentence. Example: `"Acme reports 1 MHz. This does no harm."`
    pub explanation: String,
}

impl Stack {
    /// The first of its messages that a line holds.
    pub fn message(&self, line: &str) -> Option<&Message> {
        self.message_in(&Folded::new(line))
    }

    pub(super) fn message_in(&self, line: &Folded) -> Option<&Message> {
        self.messages
            .iter()
            .find(|message| message.text.is_in(line))
    }

    /// Whether a paste could mistake one for the other, since they share a platform's name or a
    /// node.
    pub fn is_akin_to(&self, other: &Self) -> bool {
        let mut paths = self.nodes.iter().flat_map(|rule| &rule.paths);
        self.id == other.id
            || self
                .platforms
                .iter()
                .any(|name| other.platforms.contains(name))
            || paths.any(|path| other.nodes.iter().any(|rule| rule.paths.contains(path)))
    }

    /// Stands in for a rule, for a driver of which only these nodes are known. Nothing if one is no
    /// plain path.
    pub fn needing_nodes(name: &str, nodes: &[String]) -> Option<Self> {
        let rule = serde_json::json!({"id": "unknown", "name": name, "source": "", "node": [{"paths": nodes}]});
        Self::deserialize(rule).ok()
    }

    pub fn names_library(&self, name: &str) -> bool {
        self.libraries
            .iter()
            .any(|pattern| glob_matches(pattern, name))
    }

    /// Whether loading this library marks a driver as belonging here.
    pub fn is_linked_by(&self, library: &str) -> bool {
        self.links
            .iter()
            .any(|pattern| glob_matches(pattern, library))
    }

    /// The part that the driver opens under this library's name.
    pub fn part_with(&self, library: &str) -> Option<&PartRule> {
        self.parts
            .iter()
            .find(|part| part.libraries.iter().any(|name| name == library))
    }

    /// Whether the library comes with the driver, on some system.
    pub fn ships(&self, library: &str) -> bool {
        self.part_with(library).is_some()
            || self
                .packages
                .iter()
                .any(|rule| rule.provides.contains_key(library))
    }

    pub fn node_rules(&self, node: &str) -> impl Iterator<Item = &NodeRule> {
        self.nodes.iter().filter(move |rule| rule.names(node))
    }

    pub fn required_nodes(&self) -> impl Iterator<Item = &NodeRule> {
        self.nodes
            .iter()
            .filter(|rule| !rule.optional && !rule.if_named)
    }

    pub fn names_platform(&self, name: &str) -> bool {
        self.platforms
            .iter()
            .any(|pattern| glob_matches(pattern, name))
    }

    /// The modules of which it needs one.
    pub fn kernel_halves(&self) -> &Vec<Word> {
        if self.modules.is_empty() {
            &self.kernel_drivers
        } else {
            &self.modules
        }
    }

    pub fn uses_kernel_driver(&self, driver: &str) -> bool {
        self.kernel_drivers
            .iter()
            .chain(&self.modules)
            .any(|known| known == driver)
    }

    /// Whether it can offer a CPU device, which needs no node.
    pub fn can_use_cpu(&self) -> bool {
        self.device == DeviceKind::Cpu
            || self
                .switch
                .as_ref()
                .is_some_and(|switch| switch.values.contains_key(Switch::CPU))
    }
}
