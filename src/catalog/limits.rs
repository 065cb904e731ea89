//! The words for a call that asks more than a device or a kernel allows. Each function gives nothing
//! unless it finds the limit that was passed.

use super::calls::{Blame, Explanation};
use crate::facts::calls::{Image, Kernel};
use crate::finding::{Fix, Step};
use crate::probe::{DeviceInfo, DeviceLimits};
use crate::rules::Program;
use crate::text;

/// The names of cl.h, in the order of their numbers.
const FIRST_ORDER: u32 = 0x10B0;
const ORDERS: &str = "R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE Rx RGx RGBx DEPTH \
    DEPTH_STENCIL sRGB sRGBx sRGBA sBGRA ABGR";
const FIRST_DATA_TYPE: u32 = 0x10D0;
const DATA_TYPES: &str = "SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16 UNORM_SHORT_565 \
    UNORM_SHORT_555 UNORM_INT_101010 SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8 \
    UNSIGNED_INT16 UNSIGNED_INT32 HALF_FLOAT FLOAT UNORM_INT24 UNORM_INT_101010_2";

fn constant(names: &str, first: u32, number: u32) -> String {
    let name = names.split(' ').nth(number.wrapping_sub(first) as usize);
    name.map_or(format!("{number:#x}"), |name| format!("CL_{name}"))
}

/// A size and its limit. They are exact where they would look the same.
fn amounts(asked: u64, most: u64) -> [String; 2] {
    if text::size(asked) == text::size(most) {
        [asked, most].map(|bytes| format!("{bytes} bytes"))
    } else {
        [asked, most].map(text::size)
    }
}

/// "32x8".
fn shape(sizes: &[u64]) -> String {
    Vec::from_iter(sizes.iter().map(u64::to_string)).join("x")
}

fn product(sizes: &[u64]) -> u64 {
    sizes.iter().fold(1, |all, size| all.saturating_mul(*size))
}

/// "256 (32x8)".
fn items(sizes: &[u64]) -> String {
    match sizes {
        [only] => only.to_string(),
        _ => format!("{} ({})", product(sizes), shape(sizes)),
    }
}

pub fn kernel_name(kernel: &Kernel) -> &str {
    if kernel.name.is_empty() {
        "a kernel"
    } else {
        &kernel.name
    }
}

pub struct Launch<'l> {
    pub kernel: &'l Kernel,
    pub global: &'l [u64],
    pub local: &'l [u64],
    pub limits: &'l DeviceLimits,
    /// The known programs that may have made it.
    pub programs: &'l [&'l Program],
}

impl Launch<'_> {
    fn smaller_groups(&self, most: u64) -> Vec<Fix> {
        let mut fixes = Vec::new();
        for program in self.programs {
            let mut variables = program.variables.iter();
            if let Some(variable) = variables.find(|variable| variable.limits_work_group) {
                let how = format!("Make {} use smaller work-groups.", program.name);
                let step = Step::export(&variable.name, &most.to_string());
                fixes.push(Fix::manual(how, [step]));
            }
        }
        fixes.push(Fix::advice(format!(
            "Use a work-group of at most {most}, or pass NULL so that the driver chooses. \
            CL_KERNEL_WORK_GROUP_SIZE gives each kernel's limit."
        )));
        fixes
    }

    fn with_group(&self, problem: &str) -> Explanation {
        let name = kernel_name(self.kernel);
        let sentence = if self.local.is_empty() {
            format!("{name} was launched with no work-group size{problem}")
        } else {
            let group = items(self.local);
            format!("{name} was launched with a work-group of {group}{problem}")
        };
        Explanation::new(sentence, Blame::Program)
    }

    fn other_than_required(&self) -> Option<Explanation> {
        let given = [0, 1, 2].map(|at| self.local.get(at).copied().unwrap_or(1));
        let required = self.kernel.required_size.filter(|size| *size != given)?;
        let required = shape(&required);
        let explanation = self.with_group(&format!("; its source requires {required}"));
        Some(explanation.advice(format!("Launch it with {required}.")))
    }

    fn kernels_limit(&self) -> Option<u64> {
        let limit = self.kernel.work_group_size;
        limit.filter(|most| (1..product(self.local)).contains(most))
    }

    fn too_large_for_device(&self) -> Option<Explanation> {
        let most = self.limits.work_group_size?;
        if product(self.local) > most {
            let fixes = self.smaller_groups(self.kernels_limit().unwrap_or(most).min(most));
            return Some(
                self.with_group(&format!("; this device allows {most}"))
                    .fixes(fixes),
            );
        }
        let sides = self.limits.work_item_sizes?;
        let at = (0..self.local.len().min(3)).find(|at| self.local[*at] > sides[*at])?;
        let problem = format!("; this device allows {} in dimension {at}", sides[at]);
        let advice = format!("Keep the work-group within {}.", shape(&sides));
        Some(self.with_group(&problem).advice(advice))
    }

    /// No driver takes such a work-group.
    pub fn impossible_group(&self) -> Option<Explanation> {
        self.other_than_required()
            .or_else(|| self.too_large_for_device())
    }

    /// Some drivers take uneven work-groups, and NVIDIA's takes larger ones than it says. So both
    /// are named where both apply. `may_be_uneven` says that the status fits the first.
    pub fn doubtful_group(&self, may_be_uneven: bool) -> Option<Explanation> {
        let mut sizes = self.global.iter().zip(self.local);
        let mut problem = String::new();
        let mut fixes = Vec::new();
        if may_be_uneven && sizes.any(|(all, group)| all.checked_rem(*group) != Some(0)) {
            problem = format!(
                ", which does not divide the global size {}",
                shape(self.global)
            );
            fixes.push(Fix::advice(
                "Round the global size up to a multiple of the work-group, and skip the extra \
                items in the kernel. Or pass NULL so that the driver chooses the work-group.",
            ));
        }
        if let Some(most) = self.kernels_limit() {
            problem += &format!("; on this device, this kernel allows {most}");
            fixes.extend(self.smaller_groups(most));
        }
        if problem.is_empty() {
            return None;
        }
        Some(self.with_group(&problem).fixes(fixes))
    }
}

pub fn unset_arguments(kernel: &Kernel, unset: &[u32]) -> Explanation {
    let numbers = text::and_list(unset.iter().map(u32::to_string));
    let which = match unset {
        [] => "an argument is".to_owned(),
        [_] => format!("argument {numbers} is"),
        _ => format!("arguments {numbers} are"),
    };
    let count = kernel.argument_count.map_or(String::new(), |count| {
        format!("; it has {count}, counted from 0")
    });
    let name = kernel_name(kernel);
    Explanation::new(
        format!("{name} was launched, but {which} not set{count}"),
        Blame::Program,
    )
    .advice("Call clSetKernelArg for each argument before the launch.")
}

pub fn local_memory(kernel: &Kernel, asked: u64, limits: &DeviceLimits) -> Option<Explanation> {
    let most = limits.local_memory_bytes.filter(|most| asked > *most)?;
    let [asked, most] = amounts(asked, most);
    let name = kernel_name(kernel);
    let sentence = format!("{name} needs {asked} of local memory; this device has {most}");
    let advice = "Use smaller local arrays or tiles. CL_DEVICE_LOCAL_MEM_SIZE gives the limit.";
    Some(Explanation::new(sentence, Blame::Program).advice(advice))
}

pub fn buffer(asked: u64, limits: &DeviceLimits) -> Option<Explanation> {
    if asked == 0 {
        let sentence = "the program asked for a buffer of 0 bytes";
        let advice = "Find out why the data is empty. OpenCL has no empty buffer.";
        return Some(Explanation::new(sentence, Blame::Program).advice(advice));
    }
    let most = limits.allocation_bytes.filter(|most| asked > *most)?;
    let [asked, most] = amounts(asked, most);
    let sentence = format!("the program asked for a buffer of {asked}; this device allows {most}");
    let advice = "Split the data over several buffers, or use a smaller input, batch or model.";
    Some(Explanation::new(sentence, Blame::Program).advice(advice))
}

fn image_size(image: &Image, limits: &DeviceLimits) -> Option<Explanation> {
    let most = match image.size.len() {
        2 => limits.image_2d?.to_vec(),
        _ => limits.image_3d?.to_vec(),
    };
    let mut sides = image.size.iter().zip(&most);
    sides.find(|(side, most)| side > most)?;
    let sentence = format!(
        "the program asked for an image of {}; this device allows {}",
        shape(&image.size),
        shape(&most)
    );
    let advice = "Work on the image in tiles, or scale it down first.";
    Some(Explanation::new(sentence, Blame::Program).advice(advice))
}

fn image_format(image: &Image) -> Option<Explanation> {
    let offered = image.offered_orders.as_ref()?;
    if offered.contains(&image.order) {
        return None;
    }
    let order = |number: &u32| constant(ORDERS, FIRST_ORDER, *number);
    let others = if offered.is_empty() {
        "has no image of that type".to_owned()
    } else {
        let orders = text::and_list(offered.iter().map(order));
        format!("has that type only with {orders}")
    };
    let sentence = format!(
        "the program asked for an image of {} and {}; this device {others}",
        order(&image.order),
        constant(DATA_TYPES, FIRST_DATA_TYPE, image.data_type)
    );
    let advice = "Convert the pixels to another format first. Every device with images has \
        CL_RGBA. Video in NV12 needs CL_RG, and in yuv420p only CL_R.";
    Some(Explanation::new(sentence, Blame::Mismatch).advice(advice))
}

pub fn image(image: &Image, device: &DeviceInfo) -> Option<Explanation> {
    if device.has_images == Some(false) {
        let sentence = "the program asked for an image; this device has no images";
        let advice = "Set the program to use buffers, or use a device that has images.";
        return Some(Explanation::new(sentence, Blame::Mismatch).advice(advice));
    }
    image_size(image, &device.limits).or_else(|| image_format(image))
}
