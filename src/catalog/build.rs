//! Findings on building OpenCL programs: the compiler, the headers, the link name and pkg-config.

use crate::advice::{Advisor, Toolchain};
use crate::facts::dev::{Development, HEADER};
use crate::facts::loader::LINK_NAME;
use crate::finding::{Action, Fault, Fix, Kind, Place, Severity, Source, StageName, Symptom};
use crate::path;
use crate::text::{self, shell_word};

pub const COMPILER_MISSING: Kind = Kind {
    id: "compiler-missing",
    stage: StageName::Compiler,
    title: "There is no C compiler",
    explanation: "cldoctor could run none of $CC, cc, gcc and clang.",
    example: "no C compiler is installed",
    usual_fix: "Install a compiler, or name one with --cc. To check a sysroot, use --root.",
};

pub fn compiler_missing(advisor: &Advisor) -> Fault {
    COMPILER_MISSING
        .about_file("cc", "no C compiler is installed")
        .fixes(
            advisor
                .distribution
                .and_then(|known| advisor.install("Install one.", &known.compiler)),
        )
        .advice("Install gcc or clang, or build on another machine with a cross compiler.")
}

pub const HEADERS_MISSING: Kind = Kind {
    id: "headers-missing",
    stage: StageName::Headers,
    title: "The compiler does not find CL/cl.h",
    explanation: "The headers come from Khronos. They are the same for every vendor and \
        architecture, so you need no SDK for them.",
    example: "the OpenCL headers are not on the compiler's path",
    usual_fix: "Install the headers. On Debian:\n\
        apt-get install opencl-c-headers",
};

pub fn headers_missing(advisor: &Advisor, toolchain: Toolchain, header: &str) -> Fault {
    let what = if header == HEADER {
        "the OpenCL headers are"
    } else {
        &format!("{header} is")
    };
    let mut fault = HEADERS_MISSING
        .about_file(header, format!("{what} not on the compiler's path"))
        .symptom(Symptom::HeaderNotFound)
        .statements(
            Source::SearchedIn,
            toolchain
                .examined
                .map(|found| found.include_directories.join(", ")),
        )
        .fixes(advisor.development_packages(toolchain));
    if let Some(directory) = toolchain
        .examined
        .and_then(|found| found.header_elsewhere.first())
    {
        // -idirafter, so that the host's other headers do not come before the target's.
        let flag = if toolchain.is_cross {
            "-idirafter "
        } else {
            "-I"
        };
        let flag = format!(
            "{flag}{}",
            shell_word(&format!("{}{directory}", toolchain.sysroot))
        );
        fault = fault.fix(Fix::command(
            "Use the copy that is there: add to the compiler's flags.",
            Place::Launch,
            flag,
        ));
    }
    if !fault.fixes.is_empty() && !advisor.is_from_paste() {
        return fault;
    }
    let project = if header.ends_with(".hpp") {
        "OpenCL-CLHPP"
    } else {
        "OpenCL-Headers"
    };
    fault.advice(format!(
        "Install the OpenCL headers, or copy them from KhronosGroup/{project}."
    ))
}

pub const LIBRARY_MISSING: Kind = Kind {
    id: "link-library-missing",
    stage: StageName::Library,
    title: "The linker cannot find -lOpenCL",
    explanation: "-lOpenCL needs a file with the exact name libOpenCL.so, for the target's \
        architecture. Any loader is good enough, because the board's own library is used at run \
        time. So you need no vendor SDK. A program that opens OpenCL at run time, as Arm Compute \
        Library does, needs no -lOpenCL.",
    example: "there is no libOpenCL.so for aarch64 on the linker's path",
    usual_fix: "Install the loader's development package, for the target's architecture. On \
        Debian:\n\
        apt-get install ocl-icd-opencl-dev",
};

const COPY_FROM_BOARD: &str = "Copy the board's libOpenCL.so.1 to a directory here, name it \
    libOpenCL.so, and give that directory to -L.";

/// The fixes where the disk was searched.
fn by_what_is_there(advisor: &Advisor, toolchain: Toolchain, found: &Development) -> Vec<Fix> {
    let copy = found.library_elsewhere.first();
    let damaged = found.damaged_link();
    let searched = copy.filter(|file| {
        found
            .library_directories
            .iter()
            .any(|directory| directory == path::parent(file))
    });
    let mut fixes = Vec::from_iter(match (damaged, searched) {
        (None, _) => advisor.development_packages(toolchain),
        // A package would not take the damaged file away.
        (Some(file), None) => Some(Fix::proposed(
            "Move the damaged file away, and check again.",
            [Action::set_aside(file)],
        )),
        (Some(_), Some(_)) => None,
    });
    if let Some(file) = searched {
        let link = damaged.map_or(path::join(path::parent(file), LINK_NAME), str::to_owned);
        let to = if path::parent(&link) == path::parent(file) {
            path::name(file)
        } else {
            file
        }
        .to_owned();
        let replaces = found.rejected.iter().any(|(rejected, _)| *rejected == link);
        fixes.push(Fix::proposed(
            "Point the link name at the library.",
            [Action::Link { link, to, replaces }],
        ));
    }
    let Some(file) = copy else {
        return [fixes, vec![Fix::advice(COPY_FROM_BOARD)]].concat();
    };
    let by_flags = Fix::command(
        format!("Use {file}: link with"),
        Place::Launch,
        toolchain.link_flags(file, &found.also_link),
    );
    // A copy that is there already beats enabling an architecture.
    fixes.insert(
        if path::name(file) == LINK_NAME {
            0
        } else {
            fixes.len()
        },
        by_flags,
    );
    fixes
}

/// `undefined` is an OpenCL function that a pasted link lacks, although it does not miss the
/// library.
pub fn library_missing(advisor: &Advisor, toolchain: Toolchain, undefined: Option<&str>) -> Fault {
    let about = |summary| LIBRARY_MISSING.about_file(LINK_NAME, summary);
    if let Some(symbol) = undefined {
        return about(format!("the link has no {LINK_NAME} that defines {symbol}"))
            .likely()
            .fix(Fix::command(
                "Put this after the sources and objects, not before them.",
                Place::Launch,
                "-lOpenCL",
            ))
            .advice(
                "If it is there, the library is older than the headers: lower \
                CL_TARGET_OPENCL_VERSION.",
            );
    }
    let mut fault = match toolchain.examined.and_then(Development::damaged_link) {
        Some(file) => about(format!("the linker stops at {file}, which is damaged"))
            .symptom(Symptom::LinkNameDamaged),
        None => about(format!(
            "there is no {LINK_NAME}{} on the linker's path",
            toolchain.for_abi()
        ))
        .symptom(Symptom::LinkNameNotFound),
    };
    if let Some(found) = toolchain.examined {
        fault = fault
            .evidence(Source::SearchedIn, found.library_directories.join(", "))
            .statements(
                Source::Disk,
                found
                    .rejected
                    .iter()
                    .map(|(file, defect)| format!("{file} {defect}")),
            )
            .fixes(by_what_is_there(advisor, toolchain, found));
    } else if let Some(directory) = advisor.phone_driver_directory() {
        let flags = toolchain.link_flags(&path::join(directory, LINK_NAME), &[]);
        fault = fault.fix(Fix::command(
            "The phone's driver is the library: link with",
            Place::Launch,
            flags,
        ));
    } else {
        let copy = if toolchain.is_cross {
            Some(Fix::advice(COPY_FROM_BOARD))
        } else {
            None
        };
        fault = fault
            .fixes(advisor.development_packages(toolchain))
            .fixes(copy);
    }
    fault.advice(
        "A program that opens OpenCL at run time, as Arm Compute Library does, needs no \
        -lOpenCL: leave the flag out.",
    )
}

pub const UNNAMED_DEPENDENCY: Kind = Kind {
    id: "link-needs-library",
    stage: StageName::Library,
    title: "The link needs another library before -lOpenCL",
    explanation: "The vendor's libOpenCL uses symbols of another library, but does not list it \
        as a dependency. This happens on Exynos phones. The linker reports undefined references.",
    example: "/system/vendor/lib64/libOpenCL.so uses symbols of ion_exynos, without naming it",
    usual_fix: "Put that library on the command line. For Exynos:\n\
        -lion_exynos -lOpenCL",
};

/// `file` uses symbols of `others`. A paste may not show which libraries those are.
pub fn unnamed_dependency(
    advisor: &Advisor,
    toolchain: Toolchain,
    file: &str,
    others: &[String],
) -> Fault {
    let source = if others.is_empty() {
        "another library".to_owned()
    } else {
        text::and_list(others)
    };
    let summary = format!("{file} uses symbols of {source}, without naming it");
    let mut fault = UNNAMED_DEPENDENCY
        .about_file(file, summary)
        .symptom(Symptom::UndefinedReference);
    if !others.is_empty() {
        fault = fault.fix(Fix::command(
            "Link with:",
            Place::Launch,
            toolchain.link_flags(file, others),
        ));
    }
    let how = "Let the linker accept the library's undefined symbols.";
    fault.fixes(if advisor.is_from_paste() {
        Some(Fix::command(
            how,
            Place::Launch,
            "-Wl,--allow-shlib-undefined",
        ))
    } else {
        None
    })
}

pub const PKG_CONFIG_MISSING: Kind = Kind {
    id: "pkg-config-missing",
    stage: StageName::PkgConfig,
    title: "There is no OpenCL.pc",
    explanation: "Only builds that ask pkg-config for OpenCL need this file. Meson does that. \
        CMake and a plain -lOpenCL do not.",
    example: "there is no OpenCL.pc, which only builds that ask pkg-config need",
    usual_fix: "If your build needs it, install the loader's development package.",
};

pub fn pkg_config_missing() -> Fault {
    let summary = "there is no OpenCL.pc, which only builds that ask pkg-config need";
    PKG_CONFIG_MISSING
        .about_file("OpenCL.pc", summary)
        .at_most(Severity::Note)
}
