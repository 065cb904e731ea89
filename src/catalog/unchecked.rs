//! The note for what could not be checked. That is a result of its own, never a pass.

use crate::elf::Abi;
use crate::facts::calls::{Crash, Missed};
use crate::facts::registry::MAX_FILES;
use crate::facts::run::{Release, Released};
use crate::facts::{Facts, NotUnderstood};
use crate::finding::{Fault, Fix, Gap, Kind, Place, Severity, StageName, Subject};
use crate::target::WayIn;
use crate::target::launch::Launch;
use crate::text::{self, shell_word};
use crate::tree::Miss;

pub const NOT_CHECKED: Kind = Kind {
    id: "not-checked",
    stage: StageName::Kernel,
    title: "Something could not be checked",
    explanation: "cldoctor runs nothing from another root or image, and it enters a container \
        only with --enter. An image has no hardware. Some files cannot be read without root. \
        cldoctor then says so, and does not guess. OpenCL counts as not tested until the test \
        program has run. With --require or --strict, the exit status is 2 if what was skipped \
        could change the answer.",
    example: "device nodes were not checked; at run time the drivers need /dev/galcore",
    usual_fix: "Run cldoctor where your program runs, as the same user.",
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
    /// An image's services that change their user's groups or devices.
    Units(&'u [String]),
    OtherRoots(&'u [String]),
    /// Directories that `/etc/fstab` fills from partitions of their own.
    OtherPartitions(&'u [String]),
    DeviceTrees(&'u [String]),
    /// Each with the reason.
    SkippedTrees(&'u [String]),
    /// A service, and why its image cannot be had.
    ImageAbsent(&'u str),
    NoOpenclInImage(&'u str),
    /// Those of a service that may change what it can open.
    Keys(&'u [String]),
    /// One that is absent, and that only some versions of Compose make.
    BindSource(&'u str),
    /// Libraries that a vendor's toolkit adds at the start, and the vendor.
    FromToolkit(&'u str, &'u str),
    /// Nodes that the engine may or may not allow.
    HiddenGrants(&'u [&'u str]),
    /// The target is another system than the one that cldoctor runs on.
    ProbeElsewhere(&'u Facts),
    ProbeImpossible(&'u str),
    ProbeUnfaithful,
    Untraced(&'u str),
    /// Why the command's own setting was not seen.
    Unwatched(&'u str),
    SetUid(&'u str),
    Released(&'u Released),
    Calls(Missed),
    /// It has fetched a function whose launches the wrapper does not see.
    CommandBuffers,
    Exception(&'u Crash),
    EndedJobs,
    LeftJobs,
    /// A script that imports no module that the rules know.
    Script(&'u str),

    Untrusted(&'u [String]),
    OutOfTrials,
    LongLog,
    /// A driver that no rule knows, and libraries that it names.
    NamedLibraries(&'u str, &'u [String]),
    DeviceWithoutCompiler(&'u str),
    NewerReport(&'u NotUnderstood),
}

/// The flags that give a new container the settings of one that has stopped.
fn flags_of(facts: &Facts, launch: &Launch) -> String {
    let mut flags = vec![("--volumes-from", facts.target_name.clone())];
    flags.extend(
        launch
            .devices
            .iter()
            .map(|device| ("--device", format!("{}:{}", device.host, device.inside))),
    );
    flags.extend(
        launch
            .cdi_devices
            .iter()
            .map(|name| ("--device", name.clone())),
    );
    flags.extend(launch.tmpfs.iter().map(|(point, options)| {
        (
            "--tmpfs",
            format!("{point}:{options}")
                .trim_end_matches(':')
                .to_owned(),
        )
    }));
    if !launch.rootless {
        flags.extend(
            launch
                .cgroup_rules
                .iter()
                .map(|rule| ("--device-cgroup-rule", rule.clone())),
        );
    }
    flags.extend(
        launch
            .group_add
            .iter()
            .map(|group| ("--group-add", group.clone())),
    );
    flags.extend(
        Some(&launch.user)
            .filter(|user| !user.is_empty())
            .map(|user| ("--user", user.clone())),
    );
    flags.extend(
        facts
            .environment
            .iter()
            .map(|(name, value)| ("-e", format!("{name}={value}"))),
    );
    let switches = [
        ("--privileged ", launch.privileged),
        ("--read-only ", launch.read_only),
        (
            "--gpus all ",
            launch.injects_devices && launch.cdi_devices.is_empty(),
        ),
    ];
    let switches = switches
        .into_iter()
        .filter(|(_, is_on)| *is_on)
        .map(|(flag, _)| flag.to_owned());
    switches
        .chain(
            flags
                .iter()
                .map(|(flag, value)| format!("{flag} {} ", shell_word(value))),
        )
        .collect()
}

/// The command that runs the probe where the drivers are.
fn probe_inside(facts: &Facts) -> Option<Fix> {
    let name = shell_word(&facts.target_name);
    let mounted = "-v \"$(command -v cldoctor)\":/cldoctor:ro --entrypoint /cldoctor";
    let command = match (facts.target.way_in(), &facts.launch, facts.image_engine) {
        (WayIn::Engine, Some(launch), _) if !launch.running => {
            let engine = launch.engine.program();
            let image = shell_word(&launch.image);
            format!(
                "{engine} run --rm {}{mounted} {image}",
                flags_of(facts, launch)
            )
        }
        (WayIn::Engine, ..) => format!("cldoctor --container {name} --enter"),
        (WayIn::Nsenter, ..) => format!("cldoctor --pid {name} --enter"),
        (WayIn::Dockerfile, _, Some(engine)) => {
            let engine = engine.program();
            format!("{engine} run --rm $(cldoctor passthrough --for {engine}) {mounted} {name}")
        }
        _ => return None,
    };
    Some(Fix::command(
        "Run the test program inside:",
        Place::Host,
        command,
    ))
}

fn why_released(Released { program, reason }: &Released) -> String {
    match reason {
        Release::Privileged { privilege } => {
            format!(
                "{program} {}, so it ran unwatched, with its real rights",
                privilege.describe()
            )
        }
        Release::LeakCheck => {
            format!("{program} ran unwatched once its leak sanitizer or crash handler had started")
        }
        Release::Debugger => format!("{program} ran unwatched once a debugger had asked for it"),
        Release::Unreadable => {
            format!("{program} ran unwatched: it is of another architecture, or cannot be read")
        }
    }
}

pub fn not_checked(what: &Unchecked) -> Fault {
    let summary = match what {
        Unchecked::Paths(paths, miss) if paths.len() == 1 => &format!("{} {miss}", paths[0]),
        Unchecked::Paths(paths, miss) => &format!(
            "{} {miss}; the same is true for {} more",
            paths[0],
            paths.len() - 1
        ),
        Unchecked::Linking(reason) => *reason,
        Unchecked::TooManyIcdFiles => &format!(
            "the vendor directory has more than {MAX_FILES} files, and the rest were not read"
        ),
        Unchecked::SearchCutShort => {
            "the search for missing libraries reached its limit, and did not cover the whole disk"
        }
        Unchecked::SkippedMounts(mounts) => {
            let mounts = text::and_list(*mounts);
            &format!(
                "the search for missing libraries skips network and FUSE mounts, so it left out \
                {mounts}"
            )
        }
        Unchecked::NoLinker(abi) => {
            &format!("the target has no dynamic linker; that of glibc for {abi} was assumed")
        }
        Unchecked::NoAndroidSystem => {
            "this tree has no /system, so the Android libraries that the driver needs were not \
            checked"
        }
        Unchecked::Nodes(nodes) => &format!(
            "device nodes were not checked; at run time the drivers need {}",
            text::and_list(*nodes)
        ),
        Unchecked::Units(units) => &format!(
            "access to the GPU was not checked: {} runs as this user, with its own groups or \
            devices. On the board, give its process to --pid",
            text::and_list(*units)
        ),
        Unchecked::OtherRoots(others) => &format!(
            "{} cannot be read, and may be a root too; choose one with --partition",
            text::and_list(*others)
        ),
        Unchecked::OtherPartitions(points) => &format!(
            "/etc/fstab puts another partition on {}, which was not read; mount them all, and \
            use --root",
            text::and_list(*points)
        ),
        Unchecked::SkippedTrees(trees) => &format!(
            "a device tree or overlay was not checked; give the tree that boots to --board: {}",
            trees[..trees.len().min(3)].join("; ")
        ),
        Unchecked::DeviceTrees(files) => &format!(
            "the image has device trees for different hardware, such as {}; name one with --board",
            text::and_list(files.iter().take(3).map(|file| crate::path::name(file)))
        ),
        Unchecked::ImageAbsent(reason) => {
            &format!("its image is not here, so it was not checked: {reason}")
        }
        Unchecked::NoOpenclInImage(image) => {
            &format!("its image {image} has no OpenCL, so there is nothing to check")
        }
        Unchecked::Keys(keys) => &format!(
            "cldoctor does not know what its {} will change, so that was not checked",
            text::and_list(text::unique(*keys))
        ),
        Unchecked::BindSource(source) => &format!(
            "the host has no {source}. Some versions of Compose make that directory, and others \
            do not start the service"
        ),
        Unchecked::FromToolkit(library, vendor) => &format!(
            "{library} was not checked: {vendor}'s container toolkit adds it when the container \
            starts"
        ),
        Unchecked::HiddenGrants(nodes) => &format!(
            "it is not known whether {} can be opened: the engine does not show all that it \
            gives this container",
            text::and_list(*nodes)
        ),
        Unchecked::ProbeElsewhere(facts) if facts.target.has_own_kernel() => {
            "no test program ran: cldoctor runs nothing from another root"
        }
        Unchecked::ProbeElsewhere(Facts {
            launch: Some(Launch { running: false, .. }),
            user: Some(user),
            ..
        }) => &format!(
            "no test program ran: the container has stopped. It was checked as {}, but its \
            entrypoint may change the user or the variables",
            user.describe()
        ),
        Unchecked::ProbeElsewhere(_) => {
            "no test program ran, since cldoctor was not started in there"
        }
        Unchecked::ProbeImpossible(reason) => &format!("no test program ran: {reason}"),
        Unchecked::ProbeUnfaithful => {
            "the test program ran without your program's own C library, so its result may not apply"
        }
        Unchecked::Untraced(reason) => {
            &format!("only the driver's libraries were watched, and not its other calls: {reason}")
        }
        Unchecked::Unwatched(reason) => &format!(
            "the command was not watched, so its loader and variables may differ: {reason}"
        ),
        Unchecked::SetUid(program) => &format!(
            "{program} is set-uid, and gained no rights while it was watched; make a new report"
        ),
        Unchecked::Released(released) => &why_released(released),
        Unchecked::Calls(Missed::SwitchedOff) => {
            "the program's OpenCL calls were not watched (--no-calls)"
        }
        Unchecked::Calls(Missed::NoMemory) => {
            "the program's OpenCL calls were not watched: it was refused the memory for that, \
            perhaps by SELinux or a memory limit"
        }
        Unchecked::Calls(Missed::NoLibrary) => {
            "the program's OpenCL calls were not watched: its loader is built into it, or lacks \
            functions of OpenCL 1.0"
        }
        Unchecked::CommandBuffers => {
            "the program may launch kernels through command buffers, and those are not watched"
        }
        Unchecked::Exception(crash) => &format!(
            "a C++ exception was thrown inside {}. It cannot pass cldoctor's wrapper, so the \
            program was aborted. It may work without cldoctor. Run it again with --no-calls",
            crash.call.as_deref().unwrap_or("an OpenCL call")
        ),
        Unchecked::EndedJobs => {
            "the command left background jobs; they were watched for a while, and then ended"
        }
        Unchecked::LeftJobs => {
            "the command left background jobs; they go on, and are not watched any more"
        }
        Unchecked::Script(script) => &format!(
            "only the interpreter of {script} was checked; `cldoctor run -- COMMAND` sees what \
            it really loads"
        ),

        Unchecked::Untrusted(files) => &format!(
            "a fix was not tried, since another user can change {}",
            text::and_list(*files)
        ),
        Unchecked::LongLog => {
            "the log shows more libraries or faults than are kept, so later ones were skipped"
        }
        Unchecked::OutOfTrials => {
            "the experiments reached their limit; a larger --timeout gives them more time"
        }
        Unchecked::NamedLibraries(driver, names) => &format!(
            "{driver} names {}, which it would not find; this may do no harm",
            text::and_list(*names)
        ),
        Unchecked::DeviceWithoutCompiler(name) => &format!(
            "{name} has no compiler and takes only prebuilt OpenCL kernels, so the test program \
            did not run"
        ),
        Unchecked::NewerReport(NotUnderstood { fields, values }) => {
            let names = text::and_list(values.iter().chain(fields));
            &format!(
                "the report has parts that this cldoctor does not know, so use a newer one: {names}"
            )
        }
    };
    let name = |name: &str| Subject::Name(name.to_owned());
    let subject = match what {
        Unchecked::NoLinker(_) => name("linker"),
        Unchecked::NoAndroidSystem => Subject::File("/system".to_owned()),
        Unchecked::Nodes([first, ..]) | Unchecked::HiddenGrants([first, ..]) => {
            Subject::Node(first.to_string())
        }
        Unchecked::ProbeElsewhere(_)
        | Unchecked::ProbeImpossible(_)
        | Unchecked::ProbeUnfaithful => name("probe"),
        Unchecked::DeviceWithoutCompiler(device) => name(device),
        Unchecked::Untraced(_) => name("ptrace"),
        Unchecked::Untrusted(_) | Unchecked::OutOfTrials => name("experiments"),
        Unchecked::Unwatched(_)
        | Unchecked::SetUid(_)
        | Unchecked::Released(_)
        | Unchecked::EndedJobs
        | Unchecked::LeftJobs
        | Unchecked::Script(_) => name("program"),

        Unchecked::Calls(_) | Unchecked::CommandBuffers | Unchecked::Exception(_) => name("calls"),
        Unchecked::NewerReport(_) => name("report"),
        Unchecked::Units(_) => name("services"),
        Unchecked::Keys(_) => name("keys"),
        Unchecked::BindSource(source) => name(source),
        Unchecked::FromToolkit(library, _) => name(library),
        Unchecked::OtherRoots(_) | Unchecked::OtherPartitions(_) => name("partitions"),
        Unchecked::DeviceTrees(_) | Unchecked::SkippedTrees(_) => name("board"),
        Unchecked::ImageAbsent(_) | Unchecked::NoOpenclInImage(_) => name("image"),
        _ => name("files"),
    };
    let fix = if let Unchecked::ProbeElsewhere(facts) = what {
        probe_inside(facts)
    } else {
        None
    };
    let is_in_checklist = matches!(
        what,
        Unchecked::Nodes(_) | Unchecked::ProbeElsewhere(_) | Unchecked::ProbeImpossible(_)
    );
    let gap = match what {
        Unchecked::OtherRoots(_)
        | Unchecked::OtherPartitions(_)
        | Unchecked::SkippedTrees(_)
        | Unchecked::Keys(_)
        | Unchecked::BindSource(_) => Some(Gap::MayMislead),
        Unchecked::DeviceTrees(_)
        | Unchecked::ImageAbsent(_)
        | Unchecked::ProbeImpossible(_)
        | Unchecked::Units(_) => Some(Gap::MayHideFault),
        Unchecked::Paths(..) | Unchecked::TooManyIcdFiles | Unchecked::LongLog => Some(Gap::Unread),
        Unchecked::Exception(_) => Some(Gap::LeavesNothing),
        _ => None,
    };
    Fault {
        is_in_checklist,
        gap,
        ..NOT_CHECKED
            .about(subject, summary)
            .at_most(Severity::Note)
            .fixes(fix)
    }
}
