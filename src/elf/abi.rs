//! The kind of machine code that a file holds, and each ecosystem's name for it.

use goblin::elf::header::{self, Header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const EF_ARM_SOFT_FLOAT: u32 = 0x200;
const EF_ARM_HARD_FLOAT: u32 = 0x400;
const EF_ARM_EABI5: u32 = 5;
const EF_RISCV_FLOAT_MASK: u32 = 0x6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FloatAbi {
    Unmarked,
    Soft,
    Hard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Abi {
    /// ELF's `e_machine`.
    pub machine: u16,
    pub is_64: bool,
    pub big_endian: bool,
    pub float: FloatAbi,
}

pub struct Architecture {
    pub name: &'static str,
    pub debian: &'static str,
    pub triplet: &'static str,
    pub interpreter: &'static str,
    pub cache_flags: &'static [u32],
    pub abi: Abi,
}

const fn little(machine: u16, is_64: bool, float: FloatAbi) -> Abi {
    Abi {
        machine,
        is_64,
        big_endian: false,
        float,
    }
}

const fn big(machine: u16, is_64: bool) -> Abi {
    Abi {
        machine,
        is_64,
        big_endian: true,
        float: FloatAbi::Unmarked,
    }
}

const fn row(names: [&'static str; 4], cache_flags: &'static [u32], abi: Abi) -> Architecture {
    Architecture {
        name: names[0],
        debian: names[1],
        triplet: names[2],
        interpreter: names[3],
        cache_flags,
        abi,
    }
}

/// Cache flags: glibc sysdeps/generic/ldconfig.h and each architecture's dl-cache.h.
#[rustfmt::skip]
pub const ARCHITECTURES: [Architecture; 11] = {
    use FloatAbi::{Hard, Soft, Unmarked};
    use header::{EM_386, EM_AARCH64, EM_ARM, EM_LOONGARCH, EM_PPC, EM_PPC64, EM_RISCV, EM_S390, EM_X86_64};
    [
        row(["aarch64", "arm64", "aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1"], &[0xa03], little(EM_AARCH64, true, Unmarked)),
        row(["x86-64", "amd64", "x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2"], &[0x303], little(EM_X86_64, true, Unmarked)),
        row(["armhf", "armhf", "arm-linux-gnueabihf", "/lib/ld-linux-armhf.so.3"], &[0x903, 3], little(EM_ARM, false, Hard)),
        row(["armel", "armel", "arm-linux-gnueabi", "/lib/ld-linux.so.3"], &[0xb03, 3], little(EM_ARM, false, Soft)),
        row(["i386", "i386", "i386-linux-gnu", "/lib/ld-linux.so.2"], &[3, 1], little(EM_386, false, Unmarked)),
        row(["riscv64", "riscv64", "riscv64-linux-gnu", "/lib/ld-linux-riscv64-lp64d.so.1"], &[0x1003], little(EM_RISCV, true, Hard)),
        row(["x32", "x32", "x86_64-linux-gnux32", "/libx32/ld-linux-x32.so.2"], &[0x803], little(EM_X86_64, false, Unmarked)),
        row(["loongarch64", "loong64", "loongarch64-linux-gnu", "/lib64/ld-linux-loongarch-lp64d.so.1"], &[0x1203], little(EM_LOONGARCH, true, Unmarked)),
        row(["ppc64le", "ppc64el", "powerpc64le-linux-gnu", "/lib64/ld64.so.2"], &[0x503], little(EM_PPC64, true, Unmarked)),
        row(["s390x", "s390x", "s390x-linux-gnu", "/lib/ld64.so.1"], &[0x403], big(EM_S390, true)),
        row(["powerpc", "powerpc", "powerpc-linux-gnu", "/lib/ld.so.1"], &[3, 1], big(EM_PPC, false)),
    ]
};

impl Abi {
    pub fn of(header: &Header) -> Self {
        let flags = header.e_flags;
        let float = match header.e_machine {
            header::EM_ARM if flags >> 24 == EF_ARM_EABI5 && flags & EF_ARM_HARD_FLOAT != 0 => {
                FloatAbi::Hard
            }
            header::EM_ARM if flags >> 24 == EF_ARM_EABI5 && flags & EF_ARM_SOFT_FLOAT != 0 => {
                FloatAbi::Soft
            }
            header::EM_RISCV if flags & EF_RISCV_FLOAT_MASK == 0 => FloatAbi::Soft,
            header::EM_RISCV => FloatAbi::Hard,
            _ => FloatAbi::Unmarked,
        };
        Self {
            machine: header.e_machine,
            is_64: header.e_ident[header::EI_CLASS] == header::ELFCLASS64,
            big_endian: header.e_ident[header::EI_DATA] == header::ELFDATA2MSB,
            float,
        }
    }

    /// The machine that this program was built for.
    pub fn native() -> Self {
        let name = match std::env::consts::ARCH {
            "x86_64" => "x86-64",
            "x86" => "i386",
            "arm" if cfg!(target_abi = "eabihf") => "armhf",
            "arm" => "armel",
            "powerpc64" => "ppc64le",
            other => other,
        };
        Self::named(name).unwrap_or(little(
            header::EM_NONE,
            cfg!(target_pointer_width = "64"),
            FloatAbi::Unmarked,
        ))
    }

    /// Takes this program's name for an architecture, Debian's, or a compiler's triplet.
    pub fn named(name: &str) -> Option<Self> {
        let name = match name.split('-').next().unwrap_or(name) {
            "x86_64" if !name.ends_with("x32") => "x86-64",
            "i486" | "i586" | "i686" => "i386",
            cpu if cpu.starts_with("arm") && name.ends_with("eabihf") => "armhf",
            cpu if cpu.starts_with("arm") && name.ends_with("eabi") => "armel",
            cpu @ ("aarch64" | "riscv64") => cpu,
            _ => name,
        };
        Some(
            ARCHITECTURES
                .iter()
                .find(|known| [known.name, known.debian, known.triplet].contains(&name))?
                .abi,
        )
    }

    pub fn is_compatible(self, other: Self) -> bool {
        let floats_agree =
            self.float == other.float || [self.float, other.float].contains(&FloatAbi::Unmarked);
        floats_agree
            && Self {
                float: other.float,
                ..self
            } == other
    }

    pub fn architecture(self) -> Option<&'static Architecture> {
        ARCHITECTURES
            .iter()
            .find(|known| known.abi.is_compatible(self))
    }

    pub fn bits(self) -> u8 {
        if self.is_64 { 64 } else { 32 }
    }

    /// Where no PT_GNU_STACK is given, these get an executable stack (glibc sysdeps/*/stackinfo.h).
    pub fn stack_executable_by_default(self) -> bool {
        [header::EM_ARM, header::EM_386, header::EM_X86_64].contains(&self.machine)
    }
}

impl std::fmt::Display for Abi {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(known) = self.architecture() {
            return formatter.write_str(known.name);
        }
        let order = if self.big_endian { " big-endian" } else { "" };
        let float = if self.float == FloatAbi::Soft {
            " soft-float"
        } else {
            ""
        };
        write!(
            formatter,
            "{}-bit{order}{float} {}",
            self.bits(),
            header::machine_to_str(self.machine).to_lowercase()
        )
    }
}
