//! Findings on what is inside the `.icd` files that the loader reads.

use crate::advice::library::make_readable;
use crate::advice::{Advisor, DriverName, move_aside, rewrite};
use crate::facts::icd::Reading;
use crate::facts::registry::{Content, IcdFile};
use crate::finding::{Fault, Fix, Kind, Place, Source, StageName};
use crate::tree::Miss;
use crate::{path, text};

/// What a faulty file was meant to say.
pub enum Meant<'m> {
    /// Nothing that another file does not say already.
    Nothing,
    /// It names nothing, and this driver lies on the disk without a file.
    Driver(DriverName<'m>),
    /// This name, and on further lines these drivers, which each need a file of their own.
    Name(&'m str, Vec<DriverName<'m>>),
    /// This name, which the loader at this path gets in spite of the flaw.
    Understood(&'m str, &'m str),
    /// A paste may show the name cut short.
    Unseen,
}

fn mend(advisor: &Advisor, file: &IcdFile, meant: &Meant) -> Fix {
    let again =
        |name: &str| Fix::proposed("Write it again, with only the name.", [rewrite(file, name)]);
    match meant {
        Meant::Nothing => move_aside(&file.path),
        Meant::Driver(driver) => Fix::proposed(
            format!("Make it name {driver}."),
            [rewrite(file, driver.name)],
        ),
        Meant::Name(name, others) => {
            let others = others
                .iter()
                .map(|other| advisor.register("each other library", *other, None));
            Fix::combined([again(name)].into_iter().chain(others).collect())
        }
        Meant::Understood(name, _) => again(name),
        Meant::Unseen => {
            let how = "Write it again as one line of plain text with a Unix line ending: the \
                library's name and nothing else.";
            let has_return = matches!(&file.content, Content::Text(text) if text.contains('\r'));
            if !has_return {
                return Fix::advice(how);
            }
            let file = text::shell_word(&file.path);
            Fix::command(how, Place::Target, format!(r"sed -i 's/\r$//' {file}"))
        }
    }
}

pub const MALFORMED: Kind = Kind {
    id: "icd-malformed",
    stage: StageName::Loader,
    title: "An .icd file has the wrong content",
    explanation: "The file must hold one library name or path, and at most one line feed. A \
        carriage return, a byte order mark, a space or a quote becomes part of the name. ocl-icd \
        reads only the first line. The Khronos loader reads the whole file, and hangs if it is \
        empty.",
    example: "/etc/OpenCL/vendors/pocl.icd has a Windows line ending (CRLF, a carriage return)",
    usual_fix: "Write the file again, with only the library's name. For PoCL:\n\
        echo libpocl.so.2 > /etc/OpenCL/vendors/pocl.icd",
};

pub fn malformed(advisor: &Advisor, file: &IcdFile, meant: &Meant) -> Fault {
    let about =
        |problem: &str| MALFORMED.about_file(&file.path, format!("{} {problem}", file.path));
    let instead = "it must be a text file that holds the library's path";
    let mut fault = match &file.content {
        Content::Text(content) => {
            let flaws = text::and_list(
                Reading::of(content, true)
                    .flaws
                    .iter()
                    .map(|flaw| flaw.describe()),
            );
            about(&format!("has {flaws}")).quote(
                Source::at(&file.path),
                [format!("\"{}\"", text::shorten(content, 200))],
            )
        }
        Content::Library(real) if file.is_link => {
            let fix = Fix::proposed("Replace it with such a file.", [rewrite(file, real)]);
            return about(&format!("is a link to the library {real}; {instead}")).fix(fix);
        }
        Content::Library(_) => {
            let advice =
                "Move the library to a library directory, and write its path into the file.";
            return about(&format!("is a library; {instead}")).advice(advice);
        }
        Content::Withheld | Content::Unusable(_) => {
            about("is a link to a file that holds no library's name")
        }
    };
    if let Meant::Understood(_, loader) = meant {
        fault = fault.evidence(
            Source::at(loader),
            "this loader accepts it, but the Khronos loader would skip the file",
        );
    }
    fault.fix(mend(advisor, file, meant))
}

pub const UNREADABLE: Kind = Kind {
    id: "icd-unreadable",
    stage: StageName::Loader,
    title: "An .icd file cannot be read",
    explanation: "The loader skips a file that the user may not read, a broken link or a \
        directory. It prints no message. With ocl-icd, a named pipe makes every program hang.",
    example: "/etc/OpenCL/vendors/pocl.icd cannot be read: no permission on \
        /etc/OpenCL/vendors/pocl.icd",
    usual_fix: "Make it a plain file that everyone can read:\n\
        chmod a+r /etc/OpenCL/vendors/*.icd",
};

pub fn unreadable(advisor: &Advisor, file: &IcdFile, meant: &Meant) -> Fault {
    let (problem, fix) = match (
        &file.content,
        file.private_at.as_deref().unwrap_or(&file.path),
    ) {
        (Content::Unusable(miss @ Miss::Denied { at }), _) => (miss.to_string(), make_readable(at)),
        // It is listed, and yet not there.
        (Content::Unusable(Miss::Absent), _) => (
            "is a link that leads nowhere".to_owned(),
            mend(advisor, file, meant),
        ),
        (Content::Unusable(miss), _) => (miss.to_string(), mend(advisor, file, meant)),
        (_, at) => (
            format!("cannot be read by ordinary users: no permission on {at}"),
            make_readable(at),
        ),
    };
    UNREADABLE
        .about_file(&file.path, format!("{} {problem}", file.path))
        .fix(fix)
}

pub const DUPLICATE: Kind = Kind {
    id: "icd-duplicate",
    stage: StageName::Loader,
    title: "One driver is registered twice",
    explanation: "ocl-icd lists the platform once for each file. A program that uses every \
        device then uses this one twice. The Khronos loader lists it once, unless the files name \
        two copies of the driver.",
    example: "/etc/OpenCL/vendors/pocl.icd and /etc/OpenCL/vendors/second.icd both name \
        /lib/aarch64-linux-gnu/libpocl.so.2, so its platform is listed twice",
    usual_fix: "Rename one of the files, so that its name does not end in .icd.",
};

/// The file `second` names the driver too: the same library, or a `copy` of it.
pub fn duplicate(
    driver: DriverName,
    second: &str,
    copy: Option<&str>,
    is_listed_twice: bool,
) -> Fault {
    let effect = if is_listed_twice {
        ", so its platform is listed twice"
    } else {
        ""
    };
    let first = driver.icd_file().unwrap_or("");
    let about =
        |what: String| DUPLICATE.about_file(second, format!("{first} and {second} {what}{effect}"));
    // The vendor's own file stays: the other may be a link to it, or work only with someone's
    // variables.
    let is_vendors = driver
        .stack
        .iter()
        .flat_map(|stack| &stack.icd_files)
        .any(|name| name == path::name(second));
    let aside = move_aside(if is_vendors { first } else { second }).into_manual();
    let Some(copy) = copy else {
        return about(format!("both name {}", driver.file())).fix(aside);
    };
    let fault = about(format!("name two copies of {driver}")).likely();
    fault
        .quote(Source::Label("copies"), [driver.file(), copy])
        .fix(aside)
}
