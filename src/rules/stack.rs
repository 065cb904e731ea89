//! A `[[stack]]`: one vendor's OpenCL driver and all that it needs. `docs/rules.md` describes each
//! key.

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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub id: Id,
    pub name: String,
    pub source: String,
    #[serde(default)]
    pub checked_against: CheckedAgainst,
    /// What was really run or examined.
    pub tested_with: Option<String>,
    #[serde(default)]
    pub device: DeviceKind,
    /// One package brings it for the GPUs of many vendors, so it says nothing that it is installed
    /// and idle.
    #[serde(default)]
    pub bundled: bool,
    /// For Android only, where other stacks are for everything else.
    #[serde(default)]
    pub android: bool,
    /// File names of the driver.
    #[serde(default)]
    pub libraries: Vec<String>,
    /// A driver that loads one of these belongs to this stack, whatever its own name.
    #[serde(default)]
    pub links: Vec<String>,
    /// From a symbol's pattern to the library that defines it, where the driver does not name that
    /// library.
    #[serde(default)]
    pub unnamed_libraries: BTreeMap<String, Word>,
    /// Where the driver is installed, if the linker does not look there.
    #[serde(default)]
    pub directories: Vec<AbsolutePath>,
    #[serde(default)]
    pub icd_files: Vec<Word>,
    /// Words in the names of its devices and files. With one, something that no rule lists is worth
    /// a look.
    #[serde(default)]
    pub words: Vec<Word>,
    #[serde(default)]
    pub platforms: Vec<String>,
    /// Major and minor, where every release offers the same.
    pub opencl_version: Option<(u32, u32)>,
    /// Its `libOpenCL` can be the driver itself, which a general loader must not replace.
    #[serde(default)]
    pub replaces_loader: bool,
    #[serde(default)]
    pub kernel_drivers: Vec<Word>,
    #[serde(default)]
    pub modules: Vec<Word>,
    /// Options of the kernel's configuration that build its kernel driver.
    #[serde(default)]
    pub kernel_options: Vec<Variable>,
    /// By distribution, the package of its kernel module.
    #[serde(default)]
    pub kernel_packages: BTreeMap<String, PackageName>,
    /// Patterns for the ids of GPUs that it works on, and that it is never advised for.
    #[serde(default)]
    pub also_serves: Vec<String>,
    /// How to get its kernel driver bound in place of another.
    pub binding_advice: Option<String>,
    /// Names of files and packages that say which GPU a build is for.
    pub variant_pattern: Option<String>,
    /// Variables worth keeping in a report.
    #[serde(default)]
    pub variables: Vec<String>,
    /// Parts of the names of its packages. Those are kept in a report, and matched with
    /// `variant_pattern`.
    #[serde(default)]
    pub package_words: Vec<Word>,
    /// Variables that move its kernel cache, which the probe points at a temporary directory.
    #[serde(default)]
    pub cache_variables: Vec<Variable>,
    /// Places of a cache that it cannot work without, first choice first.
    #[serde(default)]
    pub cache_directories: Vec<String>,
    /// Where to get it when no package is known.
    pub obtain: Option<String>,
    /// Patterns for what a healthy run looks for in vain.
    #[serde(default)]
    pub optional_files: Vec<String>,
    /// How to hand it to a container, where nodes are not enough.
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

/// A vendor's tool that gives a container the nodes and the host's own libraries.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toolkit {
    /// Programs of which one makes Docker's `--gpus` work.
    pub hooks: Vec<AbsolutePath>,
    /// The kind in its CDI files, such as `nvidia.com/gpu`.
    pub cdi_kind: String,
    /// Patterns for the libraries that it puts into a container.
    #[serde(default)]
    pub libraries: Vec<String>,
    /// If this is set, it brings the libraries only for `compute` or `all`.
    pub capabilities_variable: Option<Variable>,
    /// As an engine's runtime, it does nothing without this.
    pub devices_variable: Option<Variable>,
    /// GPUs that have the toolkit, although the stack does not serve them.
    #[serde(default)]
    pub also_for: Vec<Id>,
    /// What the image still needs.
    pub remark: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeRule {
    /// Alternatives; one that opens is enough.
    pub paths: Vec<AbsolutePath>,
    pub group: Option<Word>,
    /// Its major, where that is the same on every board.
    pub major: Option<u32>,
    /// Passed to containers if it is there, but never missed.
    #[serde(default)]
    pub optional: bool,
    /// The driver opens it only as root, or only as another user.
    pub user: Option<NodeUser>,
    /// What to do if it is absent, where it is not the GPU's kernel driver that makes it.
    pub advice: Option<String>,
    /// Only those builds need it that hold one of its paths.
    #[serde(default)]
    pub if_named: bool,
    /// The driver opens it only for reading.
    #[serde(default)]
    pub read_only: bool,
    /// The driver makes it on first use, so on a host its absence means nothing.
    #[serde(default)]
    pub on_demand: bool,
    /// The set-uid program through which the driver makes it for an ordinary user.
    pub made_by: Option<AbsolutePath>,
    /// Flatpak's `--device=dri` binds it, as it does all of `/dev/dri` (flatpak
    /// common/flatpak-run.c).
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

/// Something that the driver opens at run time, which `DT_NEEDED` does not show.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PartRule {
    /// Saved reports know the part by this.
    pub name: String,
    /// What findings call it, if not by its name.
    pub label: Option<String>,
    #[serde(default)]
    pub needed_for: Purpose,
    /// Alternatives, sought as `dlopen` would seek them.
    #[serde(default)]
    pub libraries: Vec<String>,
    /// Alternatives. A relative one starts at the driver's directory.
    #[serde(default)]
    pub files: Vec<String>,
    /// Alternatives, sought in `PATH`.
    #[serde(default)]
    pub programs: Vec<String>,
    /// Only a GPU with one of these kernel drivers needs it.
    #[serde(default)]
    pub kernel_drivers: Vec<Word>,
    /// Text that a build holds if it needs this part.
    pub mentioned_as: Option<String>,
    /// By distribution.
    #[serde(default)]
    pub packages: BTreeMap<String, PackageName>,
}

impl PartRule {
    pub fn label(&self) -> &str {
        self.label.as_ref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PackageRule {
    pub distributions: Vec<Id>,
    pub source: String,
    /// Code names or version numbers. Empty means all.
    #[serde(default)]
    pub releases: Vec<String>,
    /// Ids of GPUs. Empty means all.
    #[serde(default)]
    pub gpus: Vec<Id>,
    /// Patterns for a compatible of the board or its GPU, or for the SoC's id. Empty means all.
    #[serde(default)]
    pub chips: Vec<String>,
    /// Patterns for `ID` in os-release. Empty means all.
    #[serde(default)]
    pub os_ids: Vec<String>,
    #[serde(default)]
    pub install: Vec<PackageName>,
    /// The driver's release in these packages. They are not advised for a GPU that it does not
    /// serve.
    pub driver_release: Option<Number>,
    #[serde(default)]
    pub development: Vec<PackageName>,
    /// From a library's name to the package that holds it.
    #[serde(default)]
    pub provides: BTreeMap<String, PackageName>,
    /// Packages that would replace the vendor's files.
    #[serde(default)]
    pub avoid: Vec<String>,
    pub feed: Option<Feed>,
    /// Architectures that the packages do not exist for, by Debian's names.
    #[serde(default)]
    pub not_built_for: Vec<String>,
    /// A condition, such as a licence, that keeps the installation manual.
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

/// A package source that is not the distribution's own.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    pub name: String,
    /// Text in the apt source that adds it.
    pub mark: String,
    /// The part of the address that names this GPU's feed, where the vendor has one feed for each
    /// platform.
    pub platform: Option<String>,
    /// Those of the feeds that lack the packages.
    #[serde(default)]
    pub other_platforms: Vec<String>,
    /// A container image that comes with the right feed.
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

/// A variable that chooses which devices the driver offers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub variable: Variable,
    /// With the variable unset, the driver offers nothing but `on_by_default`.
    #[serde(default)]
    pub opt_in: bool,
    /// From a kernel driver, or `cpu`, to the values that enable it, best first.
    pub values: BTreeMap<String, Vec<Word>>,
    /// Values that can enable any GPU.
    #[serde(default)]
    pub general_values: Vec<Word>,
    /// Kernel drivers that some builds enable without the variable.
    #[serde(default)]
    pub on_by_default: Vec<Word>,
    /// From a kernel driver, or `cpu`, to the variable that older releases used.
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VersionRule {
    /// The library that carries the version; the driver itself if absent.
    pub library: Option<String>,
    /// Text that precedes the version in that library. If absent, the file's name ends in it.
    pub library_marker: Option<String>,
    #[serde(default)]
    pub kernel_files: Vec<AbsolutePath>,
    /// Text that precedes the version in those files or in the kernel's log.
    #[serde(default)]
    pub kernel_markers: Vec<String>,
    /// Releases that share their last number match.
    #[serde(default)]
    pub by_build_number: bool,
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

/// Something that the driver or its kernel half prints.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    /// Found anywhere in a line; `*` stands for any text.
    #[serde(deserialize_with = "Pattern::of_any_length")]
    #[schemars(with = "String")]
    pub text: Pattern,
    pub means: Meaning,
    pub explanation: String,
}

/// A wrong-looking value that the driver reports and that does no harm.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quirk {
    pub clock_mhz: u32,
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
