//! Builds that fail for want of OpenCL's headers or library.

use super::{Case, Quoting, run_next};
use crate::checks::dev;
use crate::checks::install::{self, Installer};
use crate::checks::linking::is_opencl_function;
use crate::elf::Architecture;
use crate::facts::loader::LINK_NAME;
use crate::finding::{Finding, Fix, Manager, Place, Step};
use crate::text::{self, shell_word};

/// Where the paste shows the driver, or else the path that is right on old and new phones alike.
fn android_directory<'c>(case: &Case<'c>) -> &'c str {
    let is_64 = case.system.architecture.is_none_or(|known| known.abi.is_64);
    case.seen.clues.vendor_directory.as_deref().unwrap_or(if is_64 {
        "/system/vendor/lib64"
    } else {
        "/system/vendor/lib"
    })
}

pub fn android_search_path(case: &Case) -> Step {
    let vendor = android_directory(case);
    let system = if vendor.ends_with("64") { "/system/lib64" } else { "/system/lib" };
    let mut directories = case.system.stacks.iter().flat_map(|stack| &stack.directories);
    let egl = directories.any(|directory| directory.ends_with("/egl")).then(|| format!("{vendor}/egl"));
    let own = case.system.distribution.and_then(|known| known.prefix.as_ref()).map(|prefix| format!("{prefix}/lib"));
    let directories: Vec<String> =
        [Some(vendor.to_owned()), egl, Some(system.to_owned()), own].into_iter().flatten().collect();
    Step::export("LD_LIBRARY_PATH", &directories.join(":"))
}

pub fn development_packages(case: &Case) -> Vec<Fix> {
    case.system.packages(&case.system.stacks, |installer| {
        match installer.stacks.iter().filter_map(|stack| installer.rule(stack)).find(|rule| !rule.avoid.is_empty()) {
            Some(rule) => {
                installer.by_rule(rule, "Install the vendor's development package.", install::names(&rule.development))
            }
            None => installer.fix(
                "Install the distribution's loader and headers. No vendor SDK is needed.",
                install::names(&installer.distribution?.development),
                |_| (),
            ),
        }
    })
}

/// The PC's own packages for the board's architecture. Ubuntu keeps those in another archive.
fn cross_packages(case: &Case, target: &Architecture) -> Option<Fix> {
    let (rules, revealed) = (case.seen.rules, &case.system);
    let distribution = revealed.distribution.or(rules.distribution("debian"))?;
    let system = revealed.as_system(distribution, None);
    let installer = Installer::new(rules, &system, Vec::new());
    installer.manager().filter(|manager| *manager == Manager::Apt)?;
    let names = distribution.development.iter().map(|name| format!("{name}:{}", target.debian)).collect();
    let mut fix = installer.fix(
        &format!("Install the distribution's loader and headers for {}. No vendor SDK is needed.", target.name),
        names,
        |_| (),
    )?;
    let mut first = dev::enable_architecture(&installer, &system, target.debian, &[]);
    let is_unsure = revealed.distribution.is_none() || revealed.is_family;
    let with_ports = rules.distributions.iter().filter(|known| known.id == distribution.id || is_unsure);
    for (known, archive) in with_ports.filter_map(|known| Some((known, known.ports_archive.as_ref()?))) {
        let release = revealed.release_name().unwrap_or("RELEASE");
        let words = [
            format!(
                "On {} only, or apt-get update fails: limit the present sources to amd64 and i386, and add",
                known.name
            ),
            format!("deb [arch={}] {archive} {release} main universe", target.debian),
        ];
        first.splice(0..0, words.map(|line| Step::words(Place::Target, line)));
    }
    fix.steps.splice(0..0, first);
    Some(fix)
}

fn link_with(description: &str, flags: String) -> Fix {
    Fix::manual(description, [Step::new(Place::Launch, flags)])
}

fn library(case: &Case) -> Finding {
    let build = &case.seen.build;
    let target = build.target.and_then(|abi| abi.architecture()).filter(|_| build.is_cross);
    let summary = format!(
        "there is no {LINK_NAME}{} on the linker's path",
        target.map_or(String::new(), |known| format!(" for {}", known.name))
    );
    let copy = || {
        Fix::advice(
            "Copy the board's libOpenCL.so.1 to a directory here, name it libOpenCL.so, and give that directory to -L.",
        )
    };
    let fixes = if case.system.is_android {
        vec![link_with(
            "The phone's driver is the library: link with",
            format!("-L{} -lOpenCL", shell_word(android_directory(case))),
        )]
    } else if build.is_cross {
        target.and_then(|target| cross_packages(case, target)).into_iter().chain([copy()]).collect()
    } else {
        development_packages(case)
    };
    dev::LIBRARY_MISSING
        .finding(LINK_NAME, summary)
        .quoting(&build.library)
        .fixes(fixes)
        .fix(Fix::advice("A program that opens OpenCL at run time, as Arm Compute Library does, needs no -lOpenCL: leave the flag out."))
        .fix(run_next("Check the toolchain on that machine; name a cross compiler with --cc.", ["cldoctor dev"]))
}

fn undefined(case: &Case) -> Vec<Finding> {
    let build = &case.seen.build;
    let (own, others): (Vec<_>, Vec<_>) = build.undefined.iter().partition(|(symbol, _)| is_opencl_function(symbol));
    let mut findings = Vec::new();
    if let Some((symbol, _)) = own.first().filter(|_| !build.is_library_missing) {
        let finding = dev::LIBRARY_MISSING
            .finding(LINK_NAME, format!("the link has no {LINK_NAME} that defines {symbol}"))
            .likely();
        findings.push(
            finding
                .quoting(own.iter().map(|(_, quote)| *quote))
                .fix(link_with("Put this after the sources and objects, not before them.", "-lOpenCL".to_owned()))
                .fix(Fix::advice(
                    "If it is there, the library is older than the headers: lower CL_TARGET_OPENCL_VERSION.",
                )),
        );
    }
    if let Some((symbol, _)) = others.first() {
        let named = build.dependencies.keys().filter_map(|name| name.strip_prefix("lib")?.strip_suffix(".so"));
        let libraries =
            text::unique(others.iter().filter_map(|(symbol, _)| case.seen.rules.library_with(symbol)).chain(named));
        let mut flags = Vec::from_iter(case.system.is_android.then(|| format!("-L{}", android_directory(case))));
        flags.extend(libraries.iter().map(|name| shell_word(&format!("-l{name}"))).chain(["-lOpenCL".to_owned()]));
        let source =
            libraries.first().map_or("a library that the link lacks".to_owned(), |name| format!("lib{name}.so"));
        let finding = dev::UNNAMED_DEPENDENCY.finding(LINK_NAME, format!("{LINK_NAME} uses {symbol}, from {source}"));
        findings.push(
            finding
                .quoting(others.iter().map(|(_, quote)| *quote).chain(build.dependencies.values()))
                .fixes((!libraries.is_empty()).then(|| link_with("Link with:", flags.join(" "))))
                .fix(link_with(
                    "Leave the library's own symbols to the run-time linker.",
                    "-Wl,--allow-shlib-undefined".to_owned(),
                )),
        );
    }
    findings
}

pub fn check(case: &Case) -> Vec<Finding> {
    let build = &case.seen.build;
    let mut findings = Vec::from_iter(build.is_library_missing.then(|| library(case)));
    findings.extend(undefined(case));
    if let Some((header, quote)) = &build.header {
        let source = if header.ends_with(".hpp") { "OpenCL-CLHPP" } else { "OpenCL-Headers" };
        let finding =
            dev::HEADERS_MISSING.finding(header, format!("{header} is not on the compiler's path")).quoting([quote]);
        let copy =
            Fix::advice(format!("Copy the headers from KhronosGroup/{source}, and name their directory with -I."));
        findings.push(finding.fixes(development_packages(case)).fix(copy));
    }
    findings
}
