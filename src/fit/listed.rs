//! A device as a program would find it, wherever that is known from.

use crate::probe::{DeviceInfo, DeviceType};
use crate::rules::Selector;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Knowledge {
    /// The test program has asked it.
    Probed,
    /// A paste may be cut short.
    #[default]
    Pasted,
    /// Only its driver's files and its chip are known.
    Predicted,
}

#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub knowledge: Knowledge,
    pub platform: String,
    pub platform_vendor: String,
    /// Nothing if the order of the platforms is not known.
    pub platform_number: Option<usize>,
    /// The id of its driver's rule.
    pub stack: Option<String>,
    /// The file that registers its driver, if `OCL_ICD_VENDORS` can name that alone.
    pub icd_file: Option<String>,
    /// Its name is empty if that is not known.
    pub info: DeviceInfo,
}

fn word_fits(position: Option<usize>, names: &[&str], word: &str) -> bool {
    match word.parse::<usize>() {
        Ok(number) if position.is_none_or(|position| position == number) => true,
        _ => names.iter().any(|name| name.to_lowercase().contains(word)),
    }
}

/// A choice is a position in the list, or a part of a name. Programs differ in details, so any
/// reading counts.
fn is_chosen(choice: &str, position: Option<usize>, names: &[&str]) -> bool {
    let mut words = choice.split(',');
    words.any(|word| word_fits(position, names, word.trim()))
}

fn choice_of<'v>(selectors: &[Selector], value: &'v str, wanted: Selector) -> &'v str {
    let mut parts = selectors.iter().zip(value.split(':'));
    let part = parts.find(|(selector, _)| **selector == wanted);
    part.map_or("", |(_, choice)| choice)
}

impl Listed {
    pub fn is_cpu(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    pub fn name(&self) -> String {
        if self.info.name.is_empty() {
            format!("the device of {}", self.platform)
        } else {
            self.info.name.clone()
        }
    }

    /// Whether its name, version or platform has one of the words. Nothing if that is not known.
    pub fn mentions(&self, words: &[String]) -> Option<bool> {
        let all = [&self.info.name, &self.info.version, &self.platform].map(String::as_str);
        let all = all.join("\n").to_lowercase();
        let is_there = words.iter().any(|word| all.contains(&word.to_lowercase()));
        Some(is_there).filter(|_| is_there || !self.info.name.is_empty())
    }

    fn is_of_type(&self, choice: &str) -> bool {
        choice.split('|').any(|word| match word {
            "cpu" => self.is_cpu(),
            "gpu" | "dgpu" | "igpu" => self.info.device_type == DeviceType::Gpu,
            "" | "all" => true,
            _ => !self.is_cpu(),
        })
    }
}

/// The devices that the value of a program's variable chooses.
pub fn selected<'d>(
    devices: &[&'d Listed],
    selectors: &[Selector],
    value: &str,
) -> Vec<&'d Listed> {
    let value = value.to_lowercase();
    let choice = |wanted| choice_of(selectors, &value, wanted);
    let mut of_type = devices.to_vec();
    of_type.retain(|device| {
        let names = [&*device.platform, &device.platform_vendor];
        is_chosen(choice(Selector::Platform), device.platform_number, &names)
            && device.is_of_type(choice(Selector::Type))
    });
    let mut chosen = Vec::new();
    for (position, device) in of_type.into_iter().enumerate() {
        let names = [&*device.info.name];
        if is_chosen(choice(Selector::Device), Some(position), &names) {
            chosen.push(device);
        }
    }
    chosen
}

/// One line a device, with the numbers by which programs choose it.
pub fn numbered(devices: &[Listed]) -> Vec<String> {
    let mut lines = Vec::new();
    for platform in devices.chunk_by(|a, b| a.platform_number == b.platform_number) {
        for (position, device) in platform.iter().enumerate() {
            let kind = if device.is_cpu() { ", a CPU" } else { "" };
            let name = &device.info.name;
            lines.push(match device.platform_number {
                Some(number) if device.knowledge != Knowledge::Predicted => format!(
                    "platform {number} is {}; its device {position} is {name}{kind}",
                    device.platform
                ),
                _ => format!("{} is installed{kind}", device.platform),
            });
        }
    }
    lines
}
