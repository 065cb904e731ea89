//! The note for what could not be checked. That is a result of its own, never a pass.

use crate::elf::Abi;
use crate::examined::WayIn;
use crate::facts::confinement::Runtime;
use crate::facts::registry::MAX_FILES;
use crate::facts::{Facts, NotUnderstood};
use crate::finding::{Finding, Fix, Kind, Place, Severity, StageName, Subject};
use crate::text::{self, shell_word};
use crate::tree::Miss;

pub const NOT_CHECKED: Kind = Kind {
    id: "not-checked",
    stage: StageName::Kernel,
    title: "Something could not be checked",
    explanation: "cldoctor never runs anything of another root, image or container, sees no hardware in an image, and may \
        lack permission to read a file. It says so rather than guess, and the verdict stays unverified until a kernel has \
        run.",
};

pub enum Unchecked<'u> {
    /// These paths could not be read, all for this reason.
    Paths(Vec<&'u str>, &'u Miss),
    /// The linker model's own words for what it left out.
    Linking(&'u str),
    TooManyIcdFiles,
    SearchCutShort,
    SkippedMounts(&'u [String]),
    /// There is no dynamic linker, so glibc's was assumed.
    NoLinker(Abi),
    NoAndroidSystem,
    Nodes(&'u [&'u str]),
    /// The target is another system than the one that cldoctor runs on.
    ProbeElsewhere(&'u Facts),
    ProbeImpossible(&'u str),
    ProbeUnfaithful,
    Untraced(&'u str),
    Untrusted(&'u [String]),
    OutOfTrials,
    LongLog,
    /// A driver that no rule knows, and libraries that it names.
    NamedLibraries(&'u str, &'u [String]),
    DeviceWithoutCompiler(&'u str),
    NewerReport(&'u NotUnderstood),
}

/// The command that runs the probe where the drivers are.
fn probe_inside(facts: &Facts) -> Option<Fix> {
    let name = shell_word(&facts.target_name);
    let mounted = "-v \"$(command -v cldoctor)\":/cldoctor:ro --entrypoint /cldoctor";
    let command = match (facts.target.way_in(), &facts.launch, &facts.confinement.name) {
        (WayIn::Engine, Some(launch), _) if launch.running => {
            let engine = launch.engine.program();
            format!("{engine} cp -L \"$(command -v cldoctor)\" {name}:/cldoctor && {engine} exec {name} /cldoctor")
        }
        (WayIn::Engine | WayIn::Nsenter, Some(launch), _) => {
            let devices =
                launch.devices.iter().map(|device| ("--device", format!("{}:{}", device.host, device.inside)));
            let flags = devices.chain(launch.group_add.iter().map(|group| ("--group-add", group.clone())));
            let flags: String = flags.map(|(flag, value)| format!("{flag} {} ", shell_word(&value))).collect();
            format!("{} run --rm {flags}{mounted} {}", launch.engine.program(), shell_word(&launch.image))
        }
        (WayIn::Nsenter, None, Some(unit)) if facts.confinement.runtime == Some(Runtime::Systemd) => {
            let advice =
                format!("To probe with its settings, add ExecStartPre=-cldoctor to {unit} and read its journal.");
            return Some(Fix::advice(advice));
        }
        (WayIn::Nsenter, ..) => format!("nsenter --target {name} --mount cldoctor"),
        (WayIn::Dockerfile, ..) => format!("docker run --rm $(cldoctor passthrough) {mounted} IMAGE"),
        _ => return None,
    };
    Some(Fix::command("To run a kernel, start cldoctor inside:", Place::Host, command))
}

pub fn not_checked(what: &Unchecked) -> Finding {
    let summary = match what {
        Unchecked::Paths(paths, miss) if paths.len() == 1 => &format!("{} {miss}", paths[0]),
        Unchecked::Paths(paths, miss) => &format!("{} {miss}; the same goes for {} more", paths[0], paths.len() - 1),
        Unchecked::Linking(reason) => *reason,
        Unchecked::TooManyIcdFiles => {
            &format!("the vendor directory has more than {MAX_FILES} files, and the rest were not read")
        }
        Unchecked::SearchCutShort => {
            "the search for lost libraries reached its limit before it had seen the whole disk"
        }
        Unchecked::SkippedMounts(mounts) => {
            let mounts = text::and_list(*mounts);
            &format!("the search for lost libraries enters no network or FUSE mount, so it left out {mounts}")
        }
        Unchecked::NoLinker(abi) => &format!("the target has no dynamic linker; that of glibc for {abi} was assumed"),
        Unchecked::NoAndroidSystem => {
            "this tree has no /system, so the driver's need of Android's own libraries was not checked"
        }
        Unchecked::Nodes(nodes) => {
            &format!("device nodes were not checked; at run time the drivers need {}", text::and_list(*nodes))
        }
        Unchecked::ProbeElsewhere(facts) if facts.target.way_in() == WayIn::Chroot => {
            "no kernel was run: nothing in another root is executed"
        }
        Unchecked::ProbeElsewhere(_) => "no kernel was run: drivers are loaded only by a cldoctor that runs inside",
        Unchecked::ProbeImpossible(reason) => &format!("no kernel was run: {reason}"),
        Unchecked::ProbeUnfaithful => {
            "the probe ran without the libraries that the program brings, so it overrules nothing"
        }
        Unchecked::Untraced(reason) => {
            &format!("only the driver's libraries were watched, and not its other calls: {reason}")
        }
        Unchecked::Untrusted(files) => {
            &format!("a fix was not tried, since another user can change {}", text::and_list(*files))
        }
        Unchecked::LongLog => "the log shows more libraries or faults than are kept, so later ones were passed over",
        Unchecked::OutOfTrials => "the experiments reached their limit; a larger --timeout gives them more time",
        Unchecked::NamedLibraries(driver, names) => {
            &format!("{driver} names {}, which it would not find and may not need", text::and_list(*names))
        }
        Unchecked::DeviceWithoutCompiler(name) => {
            &format!("{name} has no compiler and takes only prebuilt kernels, so none was run")
        }
        Unchecked::NewerReport(NotUnderstood { fields, values }) => {
            let names = text::and_list(values.iter().chain(fields));
            &format!("the report has parts that this cldoctor does not know, so use a newer one: {names}")
        }
    };
    let name = |name: &str| Subject::Name(name.to_owned());
    let subject = match what {
        Unchecked::NoLinker(_) => name("linker"),
        Unchecked::NoAndroidSystem => Subject::File("/system".to_owned()),
        Unchecked::Nodes([first, ..]) => Subject::Node(first.to_string()),
        Unchecked::ProbeElsewhere(_) | Unchecked::ProbeImpossible(_) | Unchecked::ProbeUnfaithful => name("probe"),
        Unchecked::DeviceWithoutCompiler(device) => name(device),
        Unchecked::Untraced(_) => name("ptrace"),
        Unchecked::Untrusted(_) | Unchecked::OutOfTrials => name("experiments"),
        Unchecked::NewerReport(_) => name("report"),
        _ => name("files"),
    };
    let fix = if let Unchecked::ProbeElsewhere(facts) = what { probe_inside(facts) } else { None };
    NOT_CHECKED.about(subject, summary).severity(Severity::Note).fixes(fix)
}
