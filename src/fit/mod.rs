//! Which device a known program will use, by its rule. The checks, `devices` and `log` all ask here,
//! each with as much as it knows.

mod listed;

use std::collections::BTreeMap;

pub use self::listed::{Knowledge, Listed, numbered, selected};
use crate::probe::DeviceType;
use crate::rules::{Accepts, Feature, Need, Program, Rules};

/// What a program would meet. All but the devices may be unknown.
#[derive(Clone, Copy)]
pub struct Situation<'s> {
    pub devices: &'s [Listed],
    pub variables: &'s BTreeMap<String, String>,
    /// The keys that its settings file has. Nothing if that was not looked for.
    pub settings: Option<&'s BTreeMap<String, bool>>,
    pub version: Option<&'s str>,
}

#[derive(Clone, Copy)]
pub struct Shortfall<'f> {
    pub need: &'f Need,
    pub is_certain: bool,
}

pub struct DeviceFit<'f> {
    pub device: &'f Listed,
    pub unmet: Vec<Shortfall<'f>>,
    /// The needs that could not be checked.
    pub open: Vec<&'f Need>,
}

pub enum Fit<'f> {
    /// There is none, or a variable chooses none.
    NoDevice,
    NeedsGpu,
    /// With the device that comes closest.
    Refused(DeviceFit<'f>),
    Accepted(DeviceFit<'f>),
}

fn has_feature(device: &Listed, feature: Feature) -> Option<bool> {
    let info = &device.info;
    match feature {
        Feature::Gpu => Some(info.device_type == DeviceType::Gpu),
        Feature::FirstPlatform => Some(device.platform_number? == 0),
        // The profile is asked with the extensions, and is "no" where it was not asked.
        Feature::FullProfile => info.extensions.as_ref().map(|_| info.has_full_profile),
        Feature::Images => info.has_images,
        Feature::NonUniformWorkGroups => match info.opencl_version()? {
            (..2, _) => Some(false),
            (2, _) => Some(true),
            _ => info.has_non_uniform_groups,
        },
        Feature::SharedLocalMemory => info.has_own_local_memory.map(|is_own| !is_own),
    }
}

fn known(version: &str) -> Option<&str> {
    Some(version).filter(|version| !version.is_empty())
}

impl Situation<'_> {
    fn value_of(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// For each way to meet a need, whether it holds. Nothing where that is not known.
    fn ways(&self, need: &Need, device: &Listed) -> Vec<Option<bool>> {
        let info = &device.info;
        let mut ways = Vec::new();
        if !need.names.is_empty() {
            ways.push(device.mentions(&need.names));
        }
        if !need.never.is_empty() {
            ways.push(Some(device.mentions(&need.never) != Some(true)));
        }
        for (range, version) in [
            (&need.opencl, &info.version),
            (&need.driver_version, &info.driver_version),
        ] {
            if let Some(range) = range {
                ways.push(known(version).map(|version| range.contains(version)));
            }
        }
        for extension in &need.extensions {
            ways.push(info.has_extension(extension));
        }
        for feature in &need.features {
            ways.push(has_feature(device, *feature));
        }
        for (least, bytes) in [
            (need.global_memory_kib, info.limits.global_memory_bytes),
            (need.local_memory_kib, info.limits.local_memory_bytes),
            (need.constant_buffer_kib, info.limits.constant_buffer_bytes),
        ] {
            if let Some(least) = least {
                ways.push(bytes.map(|bytes| bytes >> 10 >= least));
            }
        }
        if let Some(key) = &need.setting {
            let saved = self.settings.and_then(|settings| settings.get(&**key));
            ways.push(Some(saved.copied().unwrap_or(need.is_on_by_default)));
        }
        ways
    }

    fn applies(&self, need: &Need, device: &Listed) -> bool {
        let lifted_by = need.unless.as_ref().and_then(|name| self.value_of(name));
        let mut versions = need.versions.iter().zip(self.version);
        (need.only_on.is_empty() || device.mentions(&need.only_on) == Some(true))
            && device.mentions(&need.except_on) != Some(true)
            && versions.all(|(range, version)| range.contains(version))
            && lifted_by.is_none_or(|value| ["", "0"].contains(&value))
    }

    fn is_certain(&self, need: &Need, device: &Listed) -> bool {
        let is_read_whole = device.knowledge == Knowledge::Probed
            || device.knowledge == Knowledge::Pasted && need.extensions.is_empty();
        is_read_whole
            && !need.likely
            && (need.versions.is_none() || self.version.is_some())
            && (need.setting.is_none() || self.settings.is_some())
    }

    fn weigh<'f>(&self, needs: &[&'f Need], device: &'f Listed) -> DeviceFit<'f> {
        let mut unmet = Vec::new();
        let mut open = Vec::new();
        for need in needs.iter().filter(|need| self.applies(need, device)) {
            let ways = self.ways(need, device);
            if ways.contains(&Some(true)) {
                continue;
            }
            if ways.is_empty() || ways.contains(&None) {
                open.push(*need);
            } else {
                let is_certain = self.is_certain(need, device);
                unmet.push(Shortfall { need, is_certain });
            }
        }
        // On another vendor's device, the rest would be mended in vain.
        if let Some(first) = unmet.iter().find(|gap| gap.need.is_of_vendor()) {
            unmet = vec![*first];
        }
        DeviceFit {
            device,
            unmet,
            open,
        }
    }
}

impl DeviceFit<'_> {
    /// The less, the nearer the device is to being used.
    fn distance(&self) -> (bool, usize, usize) {
        let is_hopeless = self.unmet.iter().any(|gap| gap.need.is_of_vendor());
        (is_hopeless, self.unmet.len(), self.open.len())
    }
}

/// Where there is a GPU, the question is about that, and a CPU that would do is no answer.
pub fn assess<'f>(rules: &'f Rules, program: &'f Program, situation: Situation<'f>) -> Fit<'f> {
    let lineage = rules.lineage(program);
    let mut devices = Vec::from_iter(situation.devices);
    let mut has_chosen = false;
    for variable in lineage.iter().flat_map(|rule| &rule.variables) {
        let value = situation.value_of(&variable.name).and_then(known);
        if let Some(value) = value.filter(|_| !variable.selects.is_empty()) {
            devices = selected(&devices, &variable.selects, value);
            has_chosen = true;
        }
    }
    let wants_gpu = lineage.iter().any(|rule| rule.device == Accepts::Gpu);
    if devices.iter().any(|device| !device.is_cpu()) {
        devices.retain(|device| !device.is_cpu());
    } else if wants_gpu && !has_chosen && !devices.is_empty() {
        return Fit::NeedsGpu;
    }
    let needs = Vec::from_iter(lineage.iter().flat_map(|rule| &rule.needs));
    let fits = devices.iter().map(|device| situation.weigh(&needs, device));
    match fits.min_by_key(DeviceFit::distance) {
        None => Fit::NoDevice,
        Some(best) if best.unmet.is_empty() => Fit::Accepted(best),
        Some(best) => Fit::Refused(best),
    }
}
