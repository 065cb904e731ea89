//! The words for a kernel that does not build, in a watched program or in a paste.

use super::calls::{Blame, Explanation};
use crate::advice::Advisor;
use crate::build_log::{self, Cause, Message};

use crate::probe::DeviceInfo;
use crate::rules::{Rules, Stack};
use crate::text;

const MAX_ERROR_CHARACTERS: usize = 160;

#[derive(Clone, Copy)]
pub struct FailedBuild<'b> {
    /// From [`build_log::messages`].
    pub log: &'b [String],
    pub options: &'b [String],
    pub device: Option<&'b DeviceInfo>,
    pub stack: Option<&'b Stack>,
}

/// The extension that a build lacks, if its error points to one.
pub fn wanted_extension(rules: &Rules, cause: &Cause) -> Option<String> {
    match cause {
        Cause::Extension(name) => Some(name.clone()),
        Cause::UnknownName(word) => {
            let rule = rules.extensions.iter().find(|rule| rule.defines(word))?;
            Some(rule.name.clone())
        }
        _ => None,
    }
}

fn of_extension(advisor: &Advisor, build: FailedBuild, name: &str, cause: &Cause) -> Explanation {
    let what = match cause {
        Cause::UnknownName(word) => format!("uses {word}, which needs {name}"),
        _ => format!("needs {name}"),
    };
    let has_it = build.device.and_then(|device| device.has_extension(name));
    if has_it == Some(true) {
        return Explanation::new(
            format!("the kernel {what}; this device has it, but it is not enabled"),
            Blame::Program,
        )
        .advice(format!(
            "Start the source with `#pragma OPENCL EXTENSION {name} : enable`. Some extensions \
            also need -cl-std=CL2.0 or later."
        ));
    }
    let rule = advisor.rules.extension(name);
    let vendor = rule.and_then(|rule| rule.vendor.as_ref());
    let owner = vendor.map_or(String::new(), |vendor| {
        format!(", an extension of {vendor}")
    });
    let lack = match has_it {
        Some(_) => "this device lacks it",
        None => "this compiler does not offer it",
    };
    let device = build.device.map_or("", |device| &device.name);
    let stack = build.stack;
    let switch = stack.and_then(|stack| advisor.switch_on(stack, device, name, &[]));
    let blame = match switch {
        Some(_) => Blame::System,
        None => Blame::Mismatch,
    };
    let place = build_log::first_error(build.log).and_then(|error| error.place());
    let place = place.map_or(String::new(), |place| {
        format!(" The first error is at {place}.")
    });
    let change = rule.and_then(|rule| rule.advice.clone());
    let change = change.unwrap_or(format!("Change the kernel so that it does not use {name}."));
    Explanation::new(format!("the kernel {what}{owner}; {lack}"), blame)
        .fixes(switch)
        .advice(format!("{change}{place} Or use a device that has {name}."))
}

fn of_header(build: FailedBuild, header: &str) -> Explanation {
    let options = build.options.iter();
    let directories = Vec::from_iter(options.filter_map(|option| option.strip_prefix("-I")));
    let places = if directories.is_empty() {
        String::new()
    } else {
        format!(" in {}", text::and_list(&directories))
    };
    // The file may as well be missing from the installation.
    let explanation = Explanation::new(
        format!("the kernel includes {header}, which the compiler does not find{places}"),
        Blame::Installation,
    );
    explanation.advice(
        "Check that the file is installed, and name its directory with -I in the build options. \
        Give an absolute path, without quotes or spaces.",
    )
}

fn of_option(build: FailedBuild, named: Option<String>) -> Explanation {
    let is_ordinary = |option: &&String| !option.starts_with("-D") && !option.starts_with("-I");
    let others = Vec::from_iter(build.options.iter().filter(is_ordinary));
    let mut given = others.iter().map(|option| option.as_str());
    let whole = named
        .as_ref()
        .and_then(|named| given.find(|option| option.starts_with(named)));
    let option = whole.or(named.as_deref());
    let mut sentence = match (option, &others[..]) {
        (Some(option), _) => format!("the compiler does not take the option {option}"),
        (None, []) => "the compiler does not take the build options".to_owned(),
        (None, _) => format!(
            "the compiler does not take one of {}",
            text::and_list(&others)
        ),
    };
    if let Some(version) = build.device.and_then(|device| device.c_version.as_ref())
        && option.is_some_and(|option| option.starts_with("-cl-std"))
    {
        sentence += &format!("; this device has {version}");
    }
    Explanation::new(sentence, Blame::Program).advice(
        "Take the option out of the program's build options, or out of the variable that adds it.",
    )
}

fn of_source(error: &Message) -> Explanation {
    let place = error
        .place()
        .map_or(String::new(), |place| format!(" at {place}"));
    let words = text::shorten(&error.text, MAX_ERROR_CHARACTERS);
    let sentence = format!("the kernel does not compile{place}: {words}");
    if error.line.is_none() {
        return Explanation::new(sentence, Blame::Unknown);
    }
    Explanation::new(sentence, Blame::Program).advice(
        "Correct the kernel's source at that line. If it builds with another driver, it uses \
        something that this one lacks.",
    )
}

/// `refuses_options` says that the status is one for bad options. Nothing if the log has no error.
pub fn explain(
    advisor: &Advisor,
    build: FailedBuild,
    refuses_options: bool,
) -> Option<Explanation> {
    let cause = build_log::cause(build.log);
    if let Some(cause) = &cause
        && let Some(name) = wanted_extension(advisor.rules, cause)
    {
        return Some(of_extension(advisor, build, &name, cause));
    }
    Some(match cause {
        Some(Cause::Header(header)) => of_header(build, &header),
        Some(Cause::CompilersHeader(header)) => Explanation::new(
            format!("the driver's compiler lacks its own header {header}, so no kernel builds"),
            Blame::System,
        )
        .advice(
            "Install the compiler's headers, from the release that the driver was built with. \
            For Mesa and PoCL, they come with clang.",
        ),
        Some(Cause::QuotedDirectory(directory)) => Explanation::new(
            format!("the compiler takes the quotes in -I\"{directory}\" as part of the name"),
            Blame::Mismatch,
        )
        .advice(
            "Make the program pass the directory without quotes. Its path must then have no space.",
        ),
        Some(Cause::MacroClash(name)) => {
            let option = name.map_or("a macro of the options".to_owned(), |name| {
                format!("the option -D {name}")
            });
            Explanation::new(
                format!("{option} clashes with a name in the compiler's own header"),
                Blame::Mismatch,
            )
            .advice("Rename the macro in the program, or use a release of the program that has done so.")
        }
        Some(Cause::Option(named)) => of_option(build, named),
        _ if refuses_options => of_option(build, None),
        _ => of_source(&build_log::first_error(build.log)?),
    })
}
