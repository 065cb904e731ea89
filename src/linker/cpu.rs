//! The subdirectories that glibc tries first because of the processor (glibc elf/dl-hwcaps.c). A
//! copy in one of them hides the usual one.

use goblin::elf::header::{EM_386, EM_AARCH64, EM_ARM, EM_X86_64};

use crate::elf::Abi;
use crate::target::Target;

const LEVEL_2: &[&str] = &["cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"];
const LEVEL_3: &[&str] = &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"];
const LEVEL_4: &[&str] = &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"];

/// A cache entry's bit for each legacy directory (glibc's dl-procinfo.h and dl-hwcap.h).
const CACHE_BITS: [(&str, u8); 9] = [
    ("tls", 63),
    ("sse2", 0),
    ("x86_64", 1),
    ("avx512_1", 2),
    ("i686", 49),
    ("haswell", 50),
    ("atomics", 8),
    ("vfp", 6),
    ("neon", 12),
];

pub struct Cpu {
    /// What `$PLATFORM` stands for.
    pub platform: &'static str,
    /// Names under `glibc-hwcaps`, best first.
    pub levels: Vec<&'static str>,
    /// The parts of the older nested directories, outermost first.
    pub legacy: Vec<&'static str>,
}

/// The first processor's description; the kernel is slow to write the rest.
fn first_processor(target: &Target) -> Option<String> {
    use std::io::Read;
    let mut start = [0; 4096];
    let length = target.stream("/proc/cpuinfo").ok()?.read(&mut start).ok()?;
    Some(String::from_utf8_lossy(&start[..length]).into_owned())
}

fn own_processor(abi: Abi, target: &Target) -> Option<String> {
    if abi.machine == Abi::native().machine {
        first_processor(target.host.as_ref()?)
    } else {
        None
    }
}

impl Cpu {
    /// A root without `/proc` is taken to run on this processor if it can, else on the plainest
    /// one.
    pub fn of(target: &Target, abi: Abi) -> Self {
        let description = first_processor(target)
            .or_else(|| own_processor(abi, target))
            .unwrap_or_default();
        let words: Vec<&str> = description.split_whitespace().collect();
        let has = |features: &[&str]| features.iter().all(|feature| words.contains(feature));
        let mut levels = Vec::new();
        let mut features = Vec::new();
        let platform = match abi.machine {
            EM_X86_64 => {
                let all = [
                    ("x86-64-v2", LEVEL_2),
                    ("x86-64-v3", LEVEL_3),
                    ("x86-64-v4", LEVEL_4),
                ];
                levels.extend(
                    all.iter()
                        .take_while(|(_, needs)| has(needs))
                        .map(|(name, _)| *name),
                );
                levels.reverse();
                let intel = has(&["GenuineIntel"]);
                if intel && has(LEVEL_4) {
                    features.push("avx512_1");
                }
                features.push("x86_64");
                if intel && has(LEVEL_3) {
                    "haswell"
                } else {
                    "x86_64"
                }
            }
            EM_386 => {
                features.push("sse2");
                "i686"
            }
            EM_AARCH64 => {
                if has(&["atomics"]) {
                    features.push("atomics");
                }
                "aarch64"
            }
            EM_ARM => {
                features.extend(["neon", "vfp"]);
                if description.contains("CPU architecture: 8") {
                    "v8l"
                } else {
                    "v7l"
                }
            }
            _ => "",
        };
        let legacy = ["tls", platform]
            .into_iter()
            .chain(features)
            .filter(|part| !part.is_empty())
            .collect();
        Self {
            platform,
            levels,
            legacy,
        }
    }

    /// What `legacy` can hold on any processor of the architecture.
    pub fn possible_legacy_parts(abi: Abi) -> impl Iterator<Item = &'static str> {
        let own: &[&str] = match abi.machine {
            EM_X86_64 => &["x86_64", "haswell", "avx512_1"],
            EM_386 => &["i686", "sse2"],
            EM_AARCH64 => &["aarch64", "atomics"],
            EM_ARM => &["v7l", "v8l", "neon", "vfp"],
            _ => &[],
        };
        own.iter().copied().chain(["tls"])
    }

    /// Whether the linker takes a cache entry with these legacy bits.
    pub fn has_bits(&self, bits: u64) -> bool {
        let own = CACHE_BITS
            .iter()
            .filter(|(name, _)| self.legacy.contains(name));
        own.fold(bits, |left, (_, bit)| left & !(1 << bit)) == 0
    }

    fn legacy_directory(&self, parts: usize, mask: usize) -> String {
        let kept = self
            .legacy
            .iter()
            .enumerate()
            .filter(|(index, _)| mask >> (parts - 1 - index) & 1 == 1);
        kept.map(|(_, part)| *part).collect::<Vec<_>>().join("/")
    }

    /// Every choice of the legacy parts, in the order of a binary count down.
    pub fn legacy_directories(&self) -> Vec<String> {
        let parts = self.legacy.len();

        crate::text::unique(
            (1..1 << parts)
                .rev()
                .map(|mask| self.legacy_directory(parts, mask)),
        )
    }
}
