//! Which flags apply to which command, and the help and the usage errors that follow from that.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, ColorChoice, Command, CommandFactory};

use super::Cli;

struct Usage {
    /// Empty for the diagnosis, which has no command word.
    command: &'static str,
    /// Lists of long names.
    flags: &'static [&'static str],
    examples: &'static [(&'static str, &'static str)],
}

const TARGET: &str = "root image partition platform pid container user env";
const GATHERING: &str = "enter from app probe timeout board no-hardware require rules";
const SCREEN: &str = "ignore strict format color quiet verbose no-mask";
/// `-h` leaves these to `--help`.
const RARE: &str =
    "partition platform service pid user env app probe timeout ignore no-hardware strict rules color quiet no-mask";

const USAGES: [Usage; 12] = [
    Usage {
        command: "",
        flags: &[TARGET, GATHERING, SCREEN, "compose service"],
        examples: &[
            ("", "check this system"),
            ("--container app", "check a container from its host"),
            ("--image board.wic --board imx8mp", "check an image before flashing"),
            ("run -- python3 detect.py", "check OpenCL for your program"),
            ("explain -1001", "look up an error"),
        ],
    },
    Usage {
        command: "run",
        flags: &[SCREEN, "user env stop-after probe timeout no-hardware require rules"],
        examples: &[
            ("run -- python3 detect.py", "run it, then diagnose"),
            ("run --stop-after 10 -- ./server", "end it after 10 seconds"),
        ],
    },
    Usage {
        command: "fix",
        flags: &[TARGET, GATHERING, "stop-after ignore strict"],
        examples: &[
            ("fix >fix.sh", "read it, then: sudo sh fix.sh"),
            ("fix -- ./app >fix.sh", "the fixes for your program"),
        ],
    },
    Usage {
        command: "deps",
        flags: &[TARGET, "app timeout format color no-mask"],
        examples: &[
            ("deps libOpenCL.so.1", "search as dlopen does"),
            ("deps libGAL.so --root /mnt", "on a mounted SD card"),
        ],
    },
    Usage {
        command: "dev",
        flags: &[TARGET, SCREEN, "timeout rules"],
        examples: &[("dev", "use $CC, cc, gcc or clang"), ("dev --cc aarch64-linux-gnu-gcc", "check a cross compiler")],
    },
    Usage {
        command: "passthrough",
        flags: &["root pid container from user service timeout rules format"],
        examples: &[
            ("passthrough", "flags for docker run"),
            ("passthrough --for compose --service app", "an override file"),
        ],
    },
    Usage {
        command: "report",
        flags: &[TARGET, GATHERING, "stop-after format"],
        examples: &[
            ("report", "write cldoctor-report.json"),
            ("report --compact", "for a serial console"),
            ("report -- ./app", "report on your program"),
        ],
    },
    Usage {
        command: "diff",
        flags: &["rules format color"],
        examples: &[("diff good.json bad.json", "likely causes come first")],
    },
    Usage {
        command: "log",
        flags: &[SCREEN, "require no-hardware rules"],
        examples: &[("log paste.txt", "diagnose it"), ("log --format markdown paste.txt", "write a reply")],
    },
    Usage {
        command: "triage",
        flags: &["require ignore rules format color verbose no-mask"],
        examples: &[("triage tickets/", "the largest group comes first")],
    },
    Usage {
        command: "rules",
        flags: &["rules format"],
        examples: &[("rules", "list them"), ("rules vivante", "print one, ready to copy")],
    },
    Usage {
        command: "explain",
        flags: &["rules format color"],
        examples: &[
            ("explain device-cgroup", "a finding"),
            ("explain 'clGetPlatformIDs (-1001)'", "an error or a message"),
            ("explain imx8mm", "a chip or a board"),
            ("explain /dev/galcore", "a node or a driver"),
        ],
    },
];

const EXIT_STATUS: &str = "Exit status: 0 no error, 1 an error was found, 2 cldoctor could not check.";

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Short,
    Whole,
}

fn lists(names: &str, flag: &Arg) -> bool {
    names.split(' ').any(|name| Some(name) == flag.get_long())
}

impl Usage {
    fn of(command: &str) -> &'static Self {
        USAGES.iter().find(|usage| usage.command == command).unwrap_or(&USAGES[0])
    }

    fn takes(&self, flag: &Arg) -> bool {
        self.flags.iter().any(|names| lists(names, flag))
    }

    fn examples(&self) -> String {
        let width = self.examples.iter().map(|(words, _)| words.len()).max().unwrap_or(0);
        let lines = self.examples.iter().map(|(words, what)| format!("\n  cldoctor {words:width$}  # {what}"));
        format!("Examples:{}", String::from_iter(lines))
    }
}

/// The command line as help, man pages and completions show it.
pub fn documented(length: Length) -> Command {
    let top = Cli::command().mut_args(|flag| flag.global(false));
    let shared: Vec<Arg> = top.get_arguments().cloned().collect();
    let (usage, is_short) = (Usage::of(""), length == Length::Short);
    let more =
        if is_short { "\n`cldoctor --help` lists all options, and `cldoctor COMMAND -h` a command's." } else { "" };
    top.after_help(format!("{}\n\n{EXIT_STATUS}{more}", usage.examples()))
        .mut_args(|flag| {
            let is_hidden = !usage.takes(&flag) || is_short && lists(RARE, &flag);
            flag.hide(is_hidden)
        })
        .mut_subcommands(|command| {
            let usage = Usage::of(command.get_name());
            command.args(shared.iter().filter(|flag| usage.takes(flag))).after_help(usage.examples())
        })
}

/// Any other error stays as it is.
pub(super) fn in_place_of(error: clap::Error, arguments: &[OsString], colour: ColorChoice) -> clap::Error {
    if error.kind() != ErrorKind::DisplayHelp {
        return error;
    }
    let length = if arguments.iter().any(|word| word == "-h") { Length::Short } else { Length::Whole };
    let top = documented(length).color(colour);
    let command = arguments.iter().skip(1).find(|word| top.find_subcommand(word).is_some());
    let question = ["cldoctor".into()].into_iter().chain(command.cloned()).chain(["--help".into()]);
    top.try_get_matches_from(question).err().unwrap_or(error)
}

/// A flag that did nothing would make a gate that cannot fail, such as `deps --require gpu`.
pub(super) fn require_fitting_flags(top: &Command, matches: &ArgMatches) -> Result<(), clap::Error> {
    let Some(command) = matches.subcommand_name() else { return Ok(()) };
    for flag in top.get_arguments() {
        if !flag.is_global_set() || flag.is_hide_set() || Usage::of(command).takes(flag) {
            continue;
        }
        if matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) {
            let name = flag.get_long().unwrap_or_default();
            let message = format!("`{command}` does not take --{name}; `cldoctor {command} -h` lists its flags\n");
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
    }
    Ok(())
}
