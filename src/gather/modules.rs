//! Reads a kernel's lists of modules, and the settings that keep one from loading.

use std::io::Read;

use super::{settings, strings};
use crate::facts::modules::{COMMAND_LINE, Misfit, Module, compatibles, is_same};
use crate::rules::Variable;
use crate::target::{Target, image};
use crate::{path, text};

/// Where a module that is not of the kernel's own tree is put.
const OUTSIDE_TREE: [&str; 3] = ["extra", "updates", "updates/dkms"];
/// NVIDIA's is the largest, with about 100 MiB.
const MAX_MODULE_BYTES: u64 = 128 << 20;

fn vermagic(target: &Target, file: &str) -> Option<String> {
    const KEY: &str = "vermagic=";
    let line = if file.ends_with(".ko") {
        strings::containing(target, file, KEY).ok()?.pop()?
    } else {
        let mut bytes = Vec::new();
        let read =
            |plain: &mut dyn Read| Ok(plain.take(MAX_MODULE_BYTES).read_to_end(&mut bytes)?);
        image::expanded(&mut target.stream(file).ok()?, read).ok()?;
        strings::around(&bytes, memchr::memmem::find(&bytes, KEY.as_bytes())?)
    };
    Some(line.split_once(KEY)?.1.to_owned())
}

/// With modversions, Linux compares the symbols' checksums in place of the release (same_magic, in
/// kernel/module/version.c). Those still differ from one series to the next.
fn is_refused(vermagic: &str, release: &str) -> bool {
    let own = vermagic.split(' ').next().unwrap_or("");
    let series = |release| Vec::from_iter(text::version_numbers(release).into_iter().take(2));
    if vermagic.contains(" modversions") {
        series(own) != series(release)
    } else {
        own != release
    }
}

fn blocks_module(name: &str, line: &str) -> bool {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["blacklist", given, ..] => is_same(given, name),
        // The command runs in place of the loading, unless it loads the module itself.
        ["install", given, ..] => {
            is_same(given, name) && !line.contains("modprobe") && !line.contains("insmod")
        }
        _ => false,
    }
}

/// The files of `modprobe.d` that have such a line, and then the kernel's command line if it has
/// such an option.
fn places_with(
    target: &Target,
    is_line: impl Fn(&str) -> bool,
    is_option: impl Fn(&str) -> bool,
) -> Vec<String> {
    let mut files = settings::files(target, settings::directories("modprobe.d"), ".conf");
    files.retain(|(_, content)| content.lines().any(&is_line));
    let mut found = Vec::from_iter(files.into_iter().map(|(file, _)| file));
    let options = target.ignoring_unread(|| target.text(COMMAND_LINE));
    if options.is_some_and(|all| all.split_whitespace().any(is_option)) {
        found.push(COMMAND_LINE.to_owned());
    }
    found
}

fn blacklists(target: &Target, name: &str) -> Vec<String> {
    let lists_it = |option: &str| {
        let list = option.split_once("blacklist=");
        list.is_some_and(|(_, names)| names.split(',').any(|given| is_same(given, name)))
    };
    places_with(target, |line| blocks_module(name, line), lists_it)
}

fn modeset_off_in(target: &Target, name: &str) -> Option<String> {
    let own = format!("{name}.modeset=0");
    let is_off = |line: &str| match &Vec::from_iter(line.split_whitespace())[..] {
        ["options", given, values @ ..] => is_same(given, name) && values.contains(&"modeset=0"),
        _ => false,
    };
    let is_option = |option: &str| option == "nomodeset" || option == own;
    places_with(target, is_off, is_option).pop()
}

/// The kernel of a system, as its files describe it.
pub struct Kernel<'k> {
    host: &'k Target,
    release: &'k str,
    /// Its configurations, where it has not booted. Nothing where it runs.
    configurations: Option<Vec<String>>,
}

fn is_among_modules(in_kernel: &str, modules: String) -> bool {
    modules
        .lines()
        .any(|line| line.split(' ').next() == Some(in_kernel))
}

impl<'k> Kernel<'k> {
    pub fn of(host: &'k Target, release: Option<&'k str>, is_unbooted: bool) -> Self {
        let configurations = if is_unbooted {
            Some(host.kernel_configurations())
        } else {
            None
        };
        Self {
            host,
            release: release.unwrap_or("*"),
            configurations,
        }
    }

    fn indexes(&self, kind: &str) -> Vec<String> {
        text::unique(
            ["/lib", "/usr/lib"]
                .iter()
                .flat_map(|top| {
                    self.host
                        .glob(&format!("{top}/modules/{}/modules.{kind}", self.release))
                })
                .filter_map(|index| self.host.real(&index)),
        )
    }

    fn index_has(&self, name: &str, index: &str) -> bool {
        self.host.text(index).is_some_and(|all| {
            all.replace('-', "_")
                .contains(&format!("/{}.ko", name.replace('-', "_")))
        })
    }

    /// Nothing without such an index.
    fn lists(&self, kind: &str, name: &str) -> Option<bool> {
        let indexes = self.indexes(kind);
        if indexes.is_empty() {
            None
        } else {
            self.host
                .if_all_read(|| indexes.iter().any(|index| self.index_has(name, index)))
        }
    }

    /// A driver that is no module may still be built in, which only the configuration or its own
    /// index shows.
    fn is_built(
        &self,
        name: &str,
        options: &[Variable],
        configurations: &[String],
    ) -> Option<bool> {
        let files = OUTSIDE_TREE.map(|directory| format!("/lib/modules/*/{directory}/{name}.ko*"));
        if self.lists("dep", name) == Some(true)
            || files
                .iter()
                .any(|pattern| !self.host.glob(pattern).is_empty())
        {
            return Some(true);
        }
        let names = options
            .iter()
            .map(ToString::to_string)
            .chain([format!("CONFIG_DRM_{}", name.to_uppercase())]);
        let lines: Vec<String> = names.map(|option| format!("{option}=y")).collect();
        let is_set = configurations
            .iter()
            .flat_map(|all| all.lines())
            .any(|line| lines.iter().any(|wanted| wanted == line));
        if is_set {
            return Some(true);
        }
        match self.lists("builtin", name) {
            None if !configurations.is_empty() => Some(false),
            listed => listed,
        }
    }

    /// Its files below one kernel's directory.
    fn files_in(&self, directory: &str, name: &str) -> Vec<String> {
        let index = self.host.text(&path::join(directory, "modules.dep"));
        let index = index.unwrap_or_default();
        let listed = index.lines().filter_map(|line| line.split(':').next());
        let mut files = Vec::from_iter(listed.map(|file| path::join(directory, file)));
        for below in OUTSIDE_TREE {
            files.extend(self.host.glob(&format!("{directory}/{below}/*.ko*")));
        }
        files.retain(|file| {
            let stem = path::name(file).split_once(".ko");
            stem.is_some_and(|(stem, _)| is_same(stem, name))
        });
        text::unique(files)
    }

    /// Nothing if any copy of it may load.
    fn misfit(&self, name: &str) -> Option<Misfit> {
        let mut first = None;
        for directory in self.host.glob(&format!("/lib/modules/{}", self.release)) {
            for file in self.files_in(&directory, name) {
                let vermagic = vermagic(self.host, &file)?;
                if !is_refused(&vermagic, path::name(&directory)) {
                    return None;
                }
                let version = text::shorten(vermagic.split(' ').next()?, 100);
                first.get_or_insert(Misfit { file, version });
            }
        }
        first.filter(|_| self.lists("builtin", name) != Some(true))
    }

    /// `options` build it in. `in_full` asks which device tree nodes and which kernel it is for.
    pub fn module(&self, name: &str, options: &[Variable], in_full: bool) -> Module {
        let host = self.host;
        let in_kernel = name.replace('-', "_");

        let loaded = host.exists(&format!("/sys/module/{in_kernel}"))
            || host
                .text("/proc/modules")
                .is_some_and(|modules| is_among_modules(&in_kernel, modules));
        let mut module = Module {
            loaded,
            installed: if loaded { Some(true) } else { None },
            ..Module::default()
        };
        if in_full {
            let aliases = self
                .indexes("alias")
                .into_iter()
                .filter_map(|index| host.ignoring_unread(|| host.text(&index)));
            module.compatibles = aliases
                .flat_map(|aliases| compatibles(&aliases, name))
                .collect();
            module.modeset_off_in = modeset_off_in(host, name);
        }
        if !loaded {
            module.installed = self.configurations.as_ref().map_or_else(
                || self.lists("dep", name),
                |all| self.is_built(name, options, all),
            );
            if in_full {
                module.misfit = host.ignoring_unread(|| self.misfit(name));
            }
            let mut files = blacklists(host, name).into_iter();
            module.blacklisted_in = files.next();
            module.also_blacklisted_in = files.collect();
        }
        module
    }
}
