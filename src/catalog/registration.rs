//! Findings on drivers that the loader never gets to: the wrong directory, the wrong file name, or
//! a variable.

use crate::advice::{Advisor, DriverName};
use crate::facts::active::ActiveLoader;
use crate::facts::loader::{FILENAMES, Identity, STANDARD_DIRECTORY, VENDORS};
use crate::facts::registry::{IcdFile, IcdLocation};
use crate::finding::{Action, Fault, Fix, Kind, Place, Source, StageName, Step, Subject, Symptom};
use crate::tree::Miss;
use crate::{path, text};

fn naming(fault: Fault, driver: DriverName) -> Fault {
    fault.evidence(
        Source::at(driver.icd_file().unwrap_or("")),
        format!("names {}", driver.name),
    )
}

pub const DIRECTORY_MISNAMED: Kind = Kind {
    id: "vendor-directory-misnamed",
    stage: StageName::Loader,
    title: "The vendor directory is misspelt",
    explanation: "A loader reads exactly one directory, usually /etc/OpenCL/vendors. Upper and \
        lower case matter. Some images ship `venders` or `/etc/opencl`.",
    example: "the vendor directory differs in case: it is /etc/opencl/vendors, and the loader \
        reads /etc/OpenCL/vendors",
    usual_fix: "Add a link with the right name. The vendor's files stay where they are:\n\
        ln -s venders /etc/OpenCL/vendors",
};

/// `driver` is the one that a file in the `wrong` directory names.
pub fn directory_misnamed(
    advisor: &Advisor,
    wrong: &str,
    right_exists: bool,
    driver: Option<DriverName>,
) -> Fault {
    let right = advisor.vendor_directory;
    let how = if wrong.eq_ignore_ascii_case(right) {
        "differs in case"
    } else {
        "is misspelt"
    };
    let summary =
        format!("the vendor directory {how}: it is {wrong}, and the loader reads {right}");
    let mut fault = DIRECTORY_MISNAMED.about_file(wrong, summary);
    if let Some(driver) = driver {
        fault = naming(fault, driver);
    }
    if right_exists && let Some(driver) = driver {
        return fault.fix(advisor.register("it", driver, driver.icd_file()));
    }
    let to = if path::parent(wrong) == path::parent(right) {
        path::name(wrong)
    } else {
        wrong
    };
    let link = Action::Link {
        link: right.to_owned(),
        to: to.to_owned(),
        replaces: false,
    };
    fault.fix(Fix::proposed("Add a symlink with the right name.", [link]))
}

pub const DIRECTORY_UNUSABLE: Kind = Kind {
    id: "vendor-directory-unusable",
    stage: StageName::Loader,
    title: "The vendor directory cannot be read",
    explanation: "The path exists, but the user may not list it, or it is a file or a broken \
        link. The loader then finds no driver, and prints no message.",
    example: "the vendor directory /etc/OpenCL/vendors cannot be read: no permission on \
        /etc/OpenCL/vendors",
    usual_fix: "Make it a directory that everyone can read:\n\
        chmod a+rX /etc/OpenCL /etc/OpenCL/vendors",
};

pub fn directory_unusable(directory: &str, miss: &Miss) -> Fault {
    let summary = if path::name(directory) == path::name(STANDARD_DIRECTORY) {
        format!("the vendor directory {directory} {miss}")
    } else {
        format!("the vendor directory cannot be reached: {directory} {miss}")
    };
    let fault = DIRECTORY_UNUSABLE
        .about_file(directory, summary)
        .symptom(Symptom::NoPlatforms);
    let Miss::Denied { at } = miss else {
        return fault.fix(Fix::proposed(
            "Rename it, to make room for a directory.",
            [Action::set_aside(directory)],
        ));
    };
    let actions = text::unique([at, directory])
        .into_iter()
        .map(|path| Action::MakeReadable {
            path: path.to_owned(),
        });
    let fault = fault.evidence(
        Source::Label("not checked"),
        "the files in it; run cldoctor again afterwards",
    );
    fault.fix(Fix::proposed("Let everyone read it.", actions))
}

pub const ICD_MISPLACED: Kind = Kind {
    id: "icd-misplaced",
    stage: StageName::Loader,
    title: "An .icd file has the wrong name or place",
    explanation: "A loader reads only the files that are directly in its vendor directory. Their \
        names must end in .icd, in lower case. A driver that was built with the prefix \
        /usr/local puts its file in the wrong place.",
    example: "/etc/OpenCL/vendors/pocl.ICD is never read: its name does not end in .icd, in \
        lower case",
    usual_fix: "Put a copy of the file in /etc/OpenCL/vendors, with a name that ends in .icd.",
};

pub fn icd_misplaced(
    advisor: &Advisor,
    driver: DriverName,
    file: &IcdFile,
    is_deliberate: bool,
) -> Fault {
    let reason = match file.location {
        IcdLocation::Misnamed if is_deliberate => "its ending switches it off",
        IcdLocation::Misnamed => "its name does not end in .icd, in lower case",
        _ => &format!(
            "the loader reads only the files directly in {}",
            advisor.vendor_directory
        ),
    };
    let fault =
        ICD_MISPLACED.about_file(&file.path, format!("{} is never read: {reason}", file.path));
    naming(fault, driver).fix(
        advisor
            .register("it", driver, Some(&file.path))
            .manual_unless(!is_deliberate),
    )
}

pub const LOOKS_ELSEWHERE: Kind = Kind {
    id: "loader-looks-elsewhere",
    stage: StageName::Loader,
    title: "This loader reads another vendor directory",
    explanation: "The loaders of conda, NixOS and Termux read a directory of their own. A \
        program that gets such a loader does not see the system's drivers.",
    example: "the loader /opt/conda/lib/libOpenCL.so.1 reads /opt/conda/etc/OpenCL/vendors, not \
        /etc/OpenCL/vendors",
    usual_fix: "Point the loader at the system's directory. Keep the final slash:\n\
        export OCL_ICD_VENDORS=/etc/OpenCL/vendors/",
};

/// The loader reads `own`. A paste shows neither the loader nor the file that it misses.
pub fn looks_elsewhere(advisor: &Advisor, own: &str, seen: Option<(&Identity, &str)>) -> Fault {
    let who = seen.map_or("the loader".to_owned(), |(loader, _)| {
        format!("the loader {}", loader.path)
    });
    let (subject, right) = seen.map_or((own, STANDARD_DIRECTORY), |(loader, file)| {
        (&loader.path, path::parent(file))
    });
    let mut fault = LOOKS_ELSEWHERE.about_file(subject, format!("{who} reads {own}, not {right}"));
    if seen.is_none_or(|(loader, _)| loader.reads(VENDORS)) {
        let redirect = Step::export(VENDORS, &format!("{right}/"));
        fault = fault.fix(Fix::manual(
            "Point it at the system's directory.",
            [redirect],
        ));
    }
    let Some((loader, file)) = seen else {
        return fault;
    };
    let environment = advisor
        .rules
        .environments
        .iter()
        .find(|rule| Some(&*rule.id) == loader.environment.as_deref());
    if let Some(command) = environment.and_then(|rule| rule.loader_fix.as_ref())
        && right == STANDARD_DIRECTORY
    {
        fault = fault.fix(Fix::command(
            "Let the environment see the system's drivers.",
            Place::Environment,
            command,
        ));
    }
    let link = Action::Link {
        link: path::join(own, path::name(file)),
        to: file.to_owned(),
        replaces: false,
    };
    let fault = fault.evidence(Source::at(file), "is never read");
    fault.fix(Fix::manual(
        "Link the file into the loader's own directory.",
        [link],
    ))
}

/// The loader of the active environment has drivers that the system's lacks.
pub fn sees_more(active: &ActiveLoader) -> Fault {
    let file = &active.identity.path;
    let drivers = text::and_list(&active.sees);
    let fault = LOOKS_ELSEWHERE.about_file(
        file,
        format!("the loader {file} has drivers of its own: {drivers}"),
    );
    fault.fix(Fix::command(
        "To check those, run your program under cldoctor.",
        Place::Environment,
        "cldoctor run -- COMMAND",
    ))
}

/// Says whose loader a finding is about.
pub fn of_environment(fault: Fault, active: &ActiveLoader) -> Fault {
    let statement = "this environment is active, and its programs get that loader; the rest is \
        about the system's";
    fault.evidence(Source::at(&active.variable), statement)
}

pub const VARIABLE_HIDES: Kind = Kind {
    id: "variable-hides-drivers",
    stage: StageName::Loader,
    title: "A variable hides the installed drivers",
    explanation: "OCL_ICD_VENDORS and OPENCL_VENDOR_PATH replace the vendor directory. Each \
        takes one place, not a list. ocl-icd also takes one .icd file or library. The Khronos \
        loader takes only a directory, and finds no driver if the value is empty. Its early \
        releases, and NVIDIA's copy, need a final slash.",
    example: "OCL_ICD_VENDORS is set to '/opt/gone', which does not exist",
    usual_fix: "Unset the variable, or correct it:\n\
        unset OCL_ICD_VENDORS",
};

/// Why a variable's value leads to no driver.
pub enum Hiding<'h> {
    Unusable(&'h Miss),
    /// It is a good place, with other drivers or none.
    Replaces,
    Empty,
    List,
    NotADirectory,
    NoFinalSlash,
    EmptyFirstName,
}

pub fn variable_hides(advisor: &Advisor, variable: &str, value: &str, hiding: Hiding) -> Fault {
    let about = |summary| VARIABLE_HIDES.about(Subject::Variable(variable.to_owned()), summary);
    let problem = match hiding {
        Hiding::Unusable(miss) => &format!("which {miss}"),
        Hiding::Replaces => &format!("which replaces {}", advisor.vendor_directory),
        Hiding::Empty => "and with an empty value this loader finds no driver",
        Hiding::List => "but it takes one directory, not a list",
        Hiding::NotADirectory => "but this loader takes only a directory",
        Hiding::NoFinalSlash => "but this loader needs a trailing slash",
        Hiding::EmptyFirstName => {
            let rest = value.trim_start_matches(':');
            let step = if rest.is_empty() {
                Step::unset(variable)
            } else {
                Step::export(variable, rest)
            };
            let fault = about(format!(
                "{variable} is '{value}': its first name is empty, so this loader hangs"
            ));
            return fault
                .symptom(Symptom::Hang)
                .fix(Fix::manual("Take the empty name out.", [step]));
        }
    };
    let mut fault = about(format!("{variable} is set to '{value}', {problem}"));
    if let Some(software) = advisor.facts.map(|facts| &facts.software) {
        let hidden: Vec<&str> = software
            .registry
            .files_at(IcdLocation::Hidden)
            .map(|file| &*file.path)
            .collect();
        if !hidden.is_empty() {
            let loader = software
                .loader
                .icd_loader()
                .map_or("", |loader| &loader.path);
            fault = fault.evidence(
                Source::at(loader),
                format!("does not read {}", text::and_list(hidden)),
            );
        }
        if let Some(named) = software
            .registry
            .files_at(IcdLocation::NamedByVariable)
            .next()
        {
            let step = Step::export(VENDORS, &format!("{}/", path::parent(&named.path)));
            fault = fault.fix(Fix::manual(
                "Give it a directory, with a final slash.",
                [step],
            ));
        }
    }
    fault.fix(Fix::manual("Unset it.", [Step::unset(variable)]))
}

pub const VARIABLE_IGNORED: Kind = Kind {
    id: "variable-ignored",
    stage: StageName::Loader,
    title: "This loader ignores a variable that is set",
    explanation: "An older ocl-icd ignores OCL_ICD_FILENAMES. The Khronos loader ignores \
        OPENCL_VENDOR_PATH. A vendor's own libOpenCL reads no such variable.",
    example: "OCL_ICD_FILENAMES is set to 'libnvidia-opencl.so.1', but this libOpenCL (ocl-icd \
        2.3.1) ignores it",
    usual_fix: "Write the driver's path into an .icd file in /etc/OpenCL/vendors. That works \
        with every loader.",
};

fn ignored_variable(variable: &str, problem: &str) -> Fault {
    VARIABLE_IGNORED.about(
        Subject::Variable(variable.to_owned()),
        format!("{variable} {problem}"),
    )
}

/// `lost` is the driver that the variable was meant to add.
pub fn variable_ignored(
    advisor: &Advisor,
    variable: &str,
    loader: &Identity,
    lost: Option<DriverName>,
) -> Fault {
    let register = lost.map(|driver| advisor.register("it", driver, None));
    if loader.reads(variable) {
        let problem = if variable == FILENAMES {
            "takes libraries, not .icd files"
        } else {
            "has no effect while OCL_ICD_VENDORS is set"
        };
        return ignored_variable(variable, problem).fixes(register);
    }
    let value = advisor.variable(variable).unwrap_or("");
    let mut fault = ignored_variable(
        variable,
        &format!(
            "is set to '{value}', but this libOpenCL ({}) ignores it",
            loader.describe()
        ),
    );
    let others = advisor
        .facts
        .iter()
        .flat_map(|facts| &facts.software.loader.others);
    for other in others.filter(|other| other.reads(variable)) {
        let statement = format!(
            "{} reads it, but comes later in the search",
            other.describe()
        );
        fault = fault.evidence(Source::at(&other.path), statement);
    }
    fault
        .statements(
            Source::at(variable),
            lost.map(|driver| format!("leads to {driver}")),
        )
        .fixes(register)
}

pub const UNREGISTERED: Kind = Kind {
    id: "driver-unregistered",
    stage: StageName::Loader,
    title: "A driver is installed, but not registered",
    explanation: "The loader opens only the libraries that an .icd file names. This file is \
        often missing when a driver was copied by hand, or mounted into a container.",
    example: "the PoCL driver is installed, but not registered: /etc/OpenCL/vendors does not exist",
    usual_fix: "Write the driver's path into an .icd file. For Mali:\n\
        echo /usr/lib/libmali.so > /etc/OpenCL/vendors/mali.icd",
};

fn is_of_another_stack(advisor: &Advisor, driver: DriverName, icd_file: &str) -> bool {
    let stacks = advisor.rules.stacks.iter();
    let others = stacks.filter(|stack| driver.stack.is_none_or(|own| own.id != stack.id));
    let mut patterns = others.flat_map(|stack| &stack.icd_files);
    patterns.any(|pattern| text::glob_matches(pattern, path::name(icd_file)))
}

pub fn unregistered(advisor: &Advisor, driver: DriverName, directory_exists: bool) -> Fault {
    let directory = advisor.vendor_directory;
    let lack = if directory_exists {
        format!("no .icd file in {directory} names it")
    } else {
        format!("{directory} does not exist")
    };
    let fault = UNREGISTERED.about_file(
        driver.file(),
        format!("{driver} is installed, but not registered: {lack}"),
    );
    let lost = advisor
        .facts
        .and_then(|facts| facts.software.search.lost_icd_file.as_ref());
    let lost = lost.filter(|lost| !is_of_another_stack(advisor, driver, &lost.file));
    let record =
        lost.map(|lost| format!("{} belongs to {}, and is missing", lost.file, lost.package));
    let fault = fault
        .evidence(Source::Disk, driver.file())
        .statements(Source::Packages, record);
    fault.fix(advisor.register("it", driver, None))
}
