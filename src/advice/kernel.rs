//! Advice that starts from the hardware: loading a kernel module, and choosing a driver for a chip.
//! None of it can be done from inside a container, so each step names its place.

use super::Advisor;
use crate::facts::hardware::{Chip, SocSign};
use crate::facts::modules::{COMMAND_LINE, Misfit, Module};
use crate::finding::{Fix, Place, Step};
use crate::path;
use crate::rules::Stack;
use crate::text::{self, shell_word};

/// Only the drivers behind `/dev/dri` obey `nomodeset`.
fn uses_drm(stack: &Stack) -> bool {
    let mut paths = stack.required_nodes().flat_map(|rule| &rule.paths);
    paths.any(|node| node.starts_with("/dev/dri/"))
}

impl<'a> Advisor<'a> {
    /// Why loading the module would not help, if that is so.
    fn beyond_loading(&self, stack: &Stack, name: &str, module: &Module) -> Option<String> {
        let hardware = self.facts.map(|facts| &facts.hardware);
        let in_tree = text::unique(
            hardware
                .iter()
                .flat_map(|hardware| &hardware.devices)
                .flat_map(|device| &device.compatibles),
        );

        let chips = hardware
            .map(|hardware| hardware.chips(self.rules))
            .unwrap_or_default();
        Some(
            if let Some(driver) = chips
                .iter()
                .filter(|chip| chip.can_run(stack))
                .find_map(Chip::kernel_driver)
            {
                format!(
                    "The kernel driver {driver} is bound to the GPU, but the node is not there. \
                    Check that /dev is a devtmpfs, and that the kernel was built with this \
                    interface. The driver's lines in dmesg say more."
                )
            } else if hardware.is_some_and(|hardware| !hardware.is_taken_by(module)) {
                format!(
                    "The device tree calls the GPU {}, but the module {name} takes only {}. Boot \
                    the device tree that belongs to this module, from the board vendor's kernel.",
                    text::and_list(in_tree),
                    text::and_list(&module.compatibles)
                )
            } else if let Some(place) = &module.modeset_off_in
                && uses_drm(stack)
            {
                if place == COMMAND_LINE {
                    format!(
                        "The kernel's command line switches {name} off. Take nomodeset or \
                        {name}.modeset=0 out in the boot loader, and reboot."
                    )
                } else {
                    format!(
                        "{place} switches {name} off. Take modeset=0 out, rebuild the initramfs, \
                        and reboot."
                    )
                }
            } else if module.loaded {
                format!(
                    "The module {name} is loaded, but is not bound to the GPU. Its lines in \
                    dmesg say why; check the GPU's node in the device tree."
                )
            } else if module.installed == Some(false) {
                format!(
                    "The running kernel has no module {name}. Install the one built for this \
                    kernel, or boot the board vendor's kernel."
                )
            } else {
                return None;
            },
        )
    }

    /// A file of `/usr` comes back with its package, so a copy in `/etc` takes its place.
    fn unblock(&self, file: &str, name: &str) -> Step {
        if file == COMMAND_LINE {
            let how = format!(
                "Take {name} out of the blacklist on the kernel's command line, in the boot \
                loader, and reboot."
            );
            return Step::words(self.kernel_place(), how);
        }
        let comment = shell_word(&format!(
            r"s/^\s*(blacklist|install)\s+{}(\s|$)/#&/",
            name.replace(['-', '_'], "[-_]")
        ));
        let own = shell_word(&path::join("/etc/modprobe.d", path::name(file)));
        Step::command(
            self.kernel_place(),
            if file.starts_with("/etc/") {
                format!("sed -E -i.saved {comment} {own}")
            } else {
                format!(
                    "mkdir -p /etc/modprobe.d && sed -E {comment} {} > {own}",
                    shell_word(file)
                )
            },
        )
    }

    pub fn is_unbooted(&self) -> bool {
        self.facts
            .is_some_and(|facts| facts.hardware.is_unbooted(facts.target))
    }

    fn build_module(&self, stack: &Stack, name: &str) -> Fix {
        let why = format!("The image's kernel has no {name}, built in or as a module.");
        let package = self
            .distribution
            .and_then(|known| stack.kernel_packages.get(&*known.id));
        self.install(&why, package)
            .unwrap_or_else(|| match stack.kernel_options.first() {
                Some(option) => Fix::manual(
                    format!("{why} Use the board vendor's kernel, with:"),
                    [Step::config(Place::Image, vec![format!("{option}=y")])],
                ),
                None => Fix::advice(format!(
                    "{why} Add the module that was built for this kernel."
                )),
            })
    }

    fn module_state(&self, name: &str) -> Module {
        self.facts
            .and_then(|facts| facts.hardware.modules.get(name))
            .cloned()
            .unwrap_or_default()
    }

    pub fn load_module(&self, stack: &Stack) -> Fix {
        let installed = stack
            .modules
            .iter()
            .find(|name| self.module_state(name).installed == Some(true));
        let Some(name) = installed.or(stack.modules.first()) else {
            let drivers = stack
                .kernel_drivers
                .iter()
                .map(|name| &**name)
                .collect::<Vec<_>>()
                .join(", ");
            let drivers = if drivers.is_empty() {
                drivers
            } else {
                format!(" ({drivers})")
            };
            return Fix::advice(format!(
                "Enable the GPU's kernel driver{drivers} and its node in the device tree."
            ));
        };
        let module = self.module_state(name);
        if let Some(Misfit { file, version }) = &module.misfit {
            return Fix::advice(format!(
                "{file} was built for Linux {version}, so this kernel refuses it. Build the module \
                again for this kernel."
            ));
        }
        if self.is_unbooted() && module.installed == Some(false) {
            return self.build_module(stack, name);
        }
        if let Some(advice) = self.beyond_loading(stack, name, &module) {
            return Fix::advice(advice);
        }
        let description = match text::and_list(module.blacklists()) {
            files if files.is_empty() => "Load the kernel module, now and at each boot.".to_owned(),
            files => format!(
                "The module is blacklisted in {files}. Undo that, and load it now and at each boot."
            ),
        };
        if self.is_unbooted() && module.blacklists().next().is_some() {
            let how = format!(
                "The module is blacklisted in {}. Undo that.",
                text::and_list(module.blacklists())
            );
            return Fix::manual(
                how,
                module.blacklists().map(|file| self.unblock(file, name)),
            );
        }
        let word = shell_word(name);
        let commands = [
            format!("modprobe {word}"),
            format!("echo {word} > /etc/modules-load.d/{word}.conf"),
        ];
        let loading = commands.map(|command| Step::command(self.kernel_place(), command));
        Fix::manual(
            description,
            module
                .blacklists()
                .map(|file| self.unblock(file, name))
                .chain(loading),
        )
    }

    /// The chip's stacks that are made for this operating system, best first.
    pub fn stacks_for(&self, chip: &Chip) -> Vec<&'a Stack> {
        let stacks = chip
            .rule
            .stacks
            .iter()
            .filter_map(|id| self.rules.stack(id));
        stacks
            .filter(|stack| stack.android == self.phone.is_some())
            .collect()
    }

    fn is_packaged(&self, chip: &Chip, stack: &Stack) -> bool {
        chip.kernel_driver().is_some()
            && self
                .install_stack(stack)
                .is_some_and(|fix| self.can_be_scripted(&fix))
    }

    /// The stack that a chip should get: one that fits its kernel driver and can be installed, if
    /// there is one.
    pub fn best_stack(&self, chip: &Chip) -> Option<&'a Stack> {
        self.stacks_for(chip).into_iter().min_by_key(|stack| {
            (
                !chip.can_run(stack),
                !(chip.can_run(stack) && self.is_packaged(chip, stack)),
            )
        })
    }

    fn is_installed(&self, stack: &Stack) -> bool {
        let Some(facts) = self.facts else {
            return false;
        };
        let on_disk = facts
            .software
            .drivers
            .iter()
            .filter(|driver| driver.file().is_some());
        on_disk
            .filter_map(|driver| facts.stack_of(driver, self.rules))
            .any(|installed| installed.id == stack.id)
    }

    fn driver_fix(&self, chip: &Chip, stack: &Stack) -> Option<Fix> {
        if let Some(advice) = self.container_advice(stack) {
            return Some(advice);
        }
        let already = Fix::advice(format!("{} is installed already.", stack.name));
        let mut fix = if self.is_installed(stack) {
            already
        } else {
            self.install_stack(stack)?
        };
        if let Some(variant) = &chip.rule.variant
            && let Some(_) = &stack.variant_pattern
            && !fix.has_steps()
        {
            fix = fix.followed_by(&format!(
                "This chip needs a build with {variant} in its name."
            ));
        }
        if let Some(switch) = stack.switch.as_ref().filter(|switch| switch.opt_in) {
            let value = chip
                .kernel_driver()
                .and_then(|driver| switch.values.get(driver)?.first());
            fix.steps
                .extend(value.map(|value| Step::export(&switch.variable, value)));
        }
        Some(fix)
    }

    /// Each driver that fits the chip and its kernel driver, those with packages first.
    pub fn driver_fixes(&self, chip: &Chip) -> Vec<Fix> {
        let fitting = self
            .stacks_for(chip)
            .into_iter()
            .filter(|stack| chip.can_run(stack));
        let fixes = fitting
            .filter_map(|stack| self.driver_fix(chip, stack))
            .enumerate();
        // Until a kernel driver is bound, only the vendor's own stack is more than a guess.
        let is_bound = chip.kernel_driver().is_some();
        let mut fixes: Vec<Fix> = fixes
            .map(|(rank, fix)| {
                fix.guessed_if(!is_bound && rank > 0 || chip.source == SocSign::DeviceNames.file())
            })
            .collect();
        fixes.sort_by_key(|fix| !self.can_be_scripted(fix));
        fixes
    }
}
