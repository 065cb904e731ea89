//! The examples that each command's help ends with.

use clap::{Command, CommandFactory};

use super::Cli;

/// `-h` leaves these to `--help`.
const RARE: [&str; 17] = [
    "program",
    "partition",
    "platform",
    "service",
    "pid",
    "user",
    "env",
    "app",
    "probe",
    "timeout",
    "ignore",
    "no-hardware",
    "strict",
    "rules",
    "color",
    "quiet",
    "no-mask",
];

const EXIT_STATUS: &str =
    "Exit status: 0 no error, 1 an error was found, 2 cldoctor could not check.";
const MORE: &str = "`cldoctor --help` lists all options, and `cldoctor COMMAND -h` a command's.";

/// Each is the words after `cldoctor`, and what they do.
fn examples(command: &str) -> &'static [(&'static str, &'static str)] {
    match command {
        "run" => &[
            ("run -- python3 detect.py", "run it, then diagnose"),
            ("run --stop-after 10 -- ./server", "end it after 10 seconds"),
        ],
        "devices" => &[
            ("devices", "on this system"),
            ("devices --from clinfo.txt", "from a paste"),
        ],
        "fix" => &[
            ("fix >fix.sh", "read it, then: sudo sh fix.sh"),
            ("fix -- ./app >fix.sh", "the fixes for your program"),
        ],
        "deps" => &[
            ("deps libOpenCL.so.1", "search as dlopen does"),
            ("deps libGAL.so --root /mnt", "on a mounted SD card"),
        ],
        "dev" => &[
            ("dev", "use $CC, cc, gcc or clang"),
            ("dev --cc aarch64-linux-gnu-gcc", "check a cross compiler"),
        ],
        "passthrough" => &[
            ("passthrough", "flags for docker run"),
            (
                "passthrough --for compose --service app",
                "an override file",
            ),
        ],
        "report" => &[
            ("report", "write cldoctor-report.json"),
            ("report --compact", "for a serial console"),
            ("report -- ./app", "report on your program"),
        ],
        "diff" => &[("diff good.json bad.json", "likely causes come first")],
        "log" => &[
            ("log paste.txt", "diagnose it"),
            ("log --format markdown paste.txt", "write a reply"),
        ],
        "triage" => &[("triage tickets/", "the largest group comes first")],
        "rules" => &[
            ("rules", "list them"),
            ("rules vivante", "print one, ready to copy"),
        ],
        "explain" => &[
            ("explain device-cgroup", "a finding"),
            (
                "explain 'clGetPlatformIDs (-1001)'",
                "an error or a message",
            ),
            ("explain imx8mm", "a chip or a board"),
            ("explain /dev/galcore", "a node or a driver"),
        ],
        _ => &[
            ("", "check this system"),
            ("--container app", "check a container from its host"),
            (
                "--image board.wic --board imx8mp",
                "check an image before flashing",
            ),
            ("run -- python3 detect.py", "check OpenCL for your program"),
            ("explain -1001", "look up an error"),
        ],
    }
}

fn example_lines(command: &str) -> String {
    let examples = examples(command);
    let width = examples
        .iter()
        .map(|(words, _)| words.len())
        .max()
        .unwrap_or(0);
    let lines = examples
        .iter()
        .map(|(words, what)| format!("\n  cldoctor {words:width$}  # {what}"));
    format!("Examples:{}", String::from_iter(lines))
}

/// The command line as it is parsed, and as help, man pages and completions show it.
pub fn documented() -> Command {
    let ending = format!("{}\n\n{EXIT_STATUS}", example_lines(""));
    Cli::command()
        .after_help(format!("{ending}\n{MORE}"))
        .after_long_help(ending)
        .mut_args(|flag| {
            let is_rare = flag.get_long().is_some_and(|long| RARE.contains(&long));
            flag.hide_short_help(is_rare)
        })
        .mut_subcommands(|command| {
            let examples = example_lines(command.get_name());
            command.after_help(examples)
        })
}
