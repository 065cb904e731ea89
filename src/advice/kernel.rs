//! Advice that starts from the hardware: loading a kernel module, and choosing a driver for a chip. None of it can be
//! done from inside a container, so each step names its place.

use super::Advisor;
use crate::facts::hardware::{Chip, SocSign};
use crate::finding::{Fix, Step};
use crate::rules::Stack;
use crate::text::shell_word;

impl<'a> Advisor<'a> {
    pub fn load_module(&self, stack: &Stack) -> Fix {
        let state =
            |name: &str| self.facts.and_then(|facts| facts.hardware.modules.get(name)).cloned().unwrap_or_default();
        let installed = stack.modules.iter().find(|name| state(name).installed == Some(true));
        let Some(name) = installed.or(stack.modules.first()) else {
            let drivers = stack.kernel_drivers.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
            return Fix::advice(format!("Enable the GPU's kernel driver ({drivers}) and its node in the device tree."));
        };
        let state = state(name);
        if state.loaded {
            let check = "Its lines in dmesg say why; check the GPU's node in the device tree.";
            return Fix::advice(format!("The module {name} is loaded, but has not taken the GPU. {check}"));
        } else if state.installed == Some(false) {
            let get = "Install the one built for this kernel, or boot the board vendor's kernel.";
            return Fix::advice(format!("The running kernel has no module {name}. {get}"));
        }
        let blacklist = state.blacklisted_in.map_or(String::new(), |file| format!(" It is blacklisted in {file}."));
        let name = shell_word(name);
        let commands = [format!("modprobe {name}"), format!("echo {name} > /etc/modules-load.d/{name}.conf")];
        let steps = commands.map(|command| Step::command(self.kernel_place(), command));
        Fix::manual(format!("Load the kernel module, now and at each boot.{blacklist}"), steps)
    }

    /// The chip's stacks that are made for this operating system, best first.
    fn stacks_for(&self, chip: &Chip) -> Vec<&'a Stack> {
        let stacks = chip.rule.stacks.iter().filter_map(|id| self.rules.stack(id));
        stacks.filter(|stack| stack.android == self.phone.is_some()).collect()
    }

    /// The stack that a chip should get: one that fits its kernel driver and can be installed, if there is one.
    pub fn best_stack(&self, chip: &Chip) -> Option<&'a Stack> {
        let is_packaged = |stack: &Stack| {
            chip.kernel_driver().is_some() && self.install_stack(stack).is_some_and(|fix| self.can_be_scripted(&fix))
        };
        self.stacks_for(chip)
            .into_iter()
            .min_by_key(|stack| (!chip.can_run(stack), !(chip.can_run(stack) && is_packaged(stack))))
    }

    fn is_installed(&self, stack: &Stack) -> bool {
        let Some(facts) = self.facts else { return false };
        let on_disk = facts.software.drivers.iter().filter(|driver| driver.file().is_some());
        on_disk.filter_map(|driver| facts.stack_of(driver, self.rules)).any(|installed| installed.id == stack.id)
    }

    fn driver_fix(&self, chip: &Chip, stack: &Stack) -> Option<Fix> {
        if let Some(advice) = self.container_advice(stack) {
            return Some(advice);
        }
        let already = Fix::advice(format!("{} is installed already.", stack.name));
        let mut fix = if self.is_installed(stack) { already } else { self.install_stack(stack)? };
        if let (Some(variant), Some(_), false) = (&chip.rule.variant, &stack.variant_pattern, fix.has_steps()) {
            fix = fix.followed_by(&format!("This chip needs a build with {variant} in its name."));
        }
        if let Some(switch) = stack.switch.as_ref().filter(|switch| switch.opt_in) {
            let value = chip.kernel_driver().and_then(|driver| switch.values.get(driver)?.first());
            fix.steps.extend(value.map(|value| Step::export(&switch.variable, value)));
        }
        Some(fix)
    }

    /// Each driver that fits the chip and its kernel driver, those with packages first.
    pub fn driver_fixes(&self, chip: &Chip) -> Vec<Fix> {
        let fitting = self.stacks_for(chip).into_iter().filter(|stack| chip.can_run(stack));
        let fixes = fitting.filter_map(|stack| self.driver_fix(chip, stack)).enumerate();
        // Until a kernel driver is bound, only the vendor's own stack is more than a guess.
        let is_bound = chip.kernel_driver().is_some();
        let mut fixes: Vec<Fix> = fixes
            .map(|(rank, fix)| fix.guessed_if(!is_bound && rank > 0 || chip.source == SocSign::DeviceNames.file()))
            .collect();
        fixes.sort_by_key(|fix| !self.can_be_scripted(fix));
        fixes
    }
}
