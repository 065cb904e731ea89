//! The variable that makes a driver offer an extension.

use super::Advisor;
use crate::finding::{Fix, Step};
use crate::rules::Stack;
use crate::text;

impl Advisor<'_> {
    /// Whether the device had the extension with its switch on. Nothing if that was not tried.
    fn trial_of(&self, device: &str, extension: &str) -> Option<bool> {
        let mut trials = self.facts?.switch_trials.iter();
        let trial = trials.find(|trial| trial.device == device && trial.extension == extension)?;
        Some(trial.is_offered)
    }

    /// Nothing if `extension` has no switch, or that did not help. The fix also covers `others`,
    /// since a second value of the variable would replace the first.
    pub fn switch_on(
        &self,
        stack: &Stack,
        device: &str,
        extension: &str,
        others: &[&str],
    ) -> Option<Fix> {
        let switch = self.rules.extension(extension)?.switch_of(&stack.id)?;
        let mut value = self.variable(&switch.variable).unwrap_or("").to_owned();
        let trial = self.trial_of(device, extension);
        if switch.added_to(&value).is_none() || trial == Some(false) {
            return None;
        }
        for name in text::unique(others.iter().chain([&extension])) {
            let rule = self.rules.extension(name);
            if let Some(other) = rule.and_then(|rule| rule.switch_of(&stack.id))
                && other.variable == switch.variable
                && self.trial_of(device, name) != Some(false)
            {
                value = other.added_to(&value).unwrap_or(value);
            }
        }
        let offer = format!("{} offers {extension} only on request", stack.name);
        let how = match trial {
            Some(_) => format!("{offer}. This was tried, and the device then had it."),
            None => format!("{offer}, and only if the GPU has it."),
        };
        let mut fix = Fix::manual(how, [Step::export(&switch.variable, &value)]);
        fix.proven = trial.is_some();
        Some(fix)
    }
}
