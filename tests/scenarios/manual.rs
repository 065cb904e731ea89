//! The manual's generated pages are current, and its examples are true.

use std::fmt::Write;

use cldoctor::catalog;
use cldoctor::output::explain::Explanation;
use cldoctor::rules::{CheckedAgainst, Rules};

use crate::scenario;

fn page(name: &str) -> std::path::PathBuf {
    scenario::fixtures().with_file_name(name)
}

pub fn assert_current(name: &str, content: &str) {
    if std::env::var("INSTA_UPDATE").as_deref() == Ok("always") {
        std::fs::write(page(name), content).unwrap();
    }
    let is_current = std::fs::read_to_string(page(name)).is_ok_and(|saved| saved == content);
    assert!(
        is_current,
        "{name} is stale; run INSTA_UPDATE=always cargo test --test scenarios"
    );
}

/// The fenced blocks of one language.
fn blocks(name: &str, language: &str) -> Vec<String> {
    let content = std::fs::read_to_string(page(name)).unwrap();
    content
        .split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
fn the_page_of_findings_is_current() {
    let mut content =
        "# Findings\n\nGenerated from the checks; `cldoctor explain ID` prints the same. Ids never change.\nThe [glossary](glossary.md) explains the words.\n"
            .to_owned();
    catalog::KINDS
        .iter()
        .for_each(|kind| write!(content, "\n{}", Explanation::from(*kind).markdown()).unwrap());
    assert_current("docs/findings.md", &content);
    assert_eq!(
        cldoctor::text::unique(catalog::KINDS.iter().map(|kind| kind.id)).len(),
        catalog::KINDS.len()
    );
}

#[test]
fn the_page_of_hardware_is_current() {
    let rules = Rules::built_in().unwrap();
    assert_eq!(rules.unknown_reference(), None);
    let joined = |names: Vec<&str>| cldoctor::text::unique(names).join(", ");
    let mut content = "# Supported hardware\n\nGenerated from `rules/`. *Real hardware*: the test program ran on it. *Real binaries*: the vendor's \
        libraries were\nexamined or run, with no such GPU. *Published facts*: only its sources were read.\n\n\
        | Stack | GPUs | Packages known for | Checked against | Sources |\n|---|---|---|---|---|\n"
        .to_owned();
    for stack in &rules.stacks {
        let gpus = rules
            .gpus
            .iter()
            .filter(|gpu| gpu.stacks.contains(&stack.id))
            .map(|gpu| gpu.name.as_str());
        let systems = stack
            .packages
            .iter()
            .filter(|rule| !rule.install.is_empty())
            .flat_map(|rule| &rule.distributions);
        let systems = systems.map(|id| rules.distribution(id).unwrap().name.as_str());
        let checked = match stack.checked_against {
            CheckedAgainst::RealHardware => "real hardware",
            CheckedAgainst::RealBinaries => "real binaries",
            CheckedAgainst::PublishedFacts => "published facts",
        };
        assert_eq!(
            stack.tested_with.is_none(),
            stack.checked_against == CheckedAgainst::PublishedFacts,
            "{}",
            stack.id
        );
        let checked = stack
            .tested_with
            .as_ref()
            .map_or(checked.to_owned(), |what| format!("{checked}: {what}"));
        writeln!(
            content,
            "| {} | {} | {} | {checked} | {} |",
            stack.name,
            joined(gpus.collect()),
            joined(systems.collect()),
            stack.source
        )
        .unwrap();
    }
    let has_opencl = |gpu: &Option<_>| {
        gpu.iter()
            .any(|id: &cldoctor::rules::Id| !rules.gpu(id).unwrap().stacks.is_empty())
    };
    let socs = |wanted: bool| {
        joined(
            rules
                .socs
                .iter()
                .filter(|soc| has_opencl(&soc.gpu) == wanted)
                .map(|soc| soc.name.as_str())
                .collect(),
        )
    };
    let gpus = rules
        .gpus
        .iter()
        .filter(|gpu| gpu.stacks.is_empty() && gpu.compatibles.len() + gpu.pci.len() > 0)
        .map(|gpu| gpu.name.as_str());
    writeln!(
        content,
        "\nSoCs known by name: {}.\n\nKnown to have no OpenCL on a GPU: {}; {}.",
        socs(true),
        socs(false),
        joined(gpus.collect())
    )
    .unwrap();
    content += &crate::tables::releases(&rules);
    assert_current("docs/hardware.md", &content);
}

#[test]
fn the_rule_file_of_the_manual_adds_a_stack() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("acme.toml"),
        &blocks("docs/rules.md", "toml")[0],
    )
    .unwrap();
    let rules = Rules::load(&[directory.path().to_str().unwrap().to_owned()]).unwrap();
    let boards = r#"
arch aarch64
use debian
device 10000000.accelerator acme,a1-gpu driver=acmegpu
kernel-node misc acme0 10:60
node /dev/acme0 10:60 mode=660 group=44
file /etc/OpenCL/vendors/acme.icd libAcmeCL.so.1
lib $LIBS/libAcmeCL.so.1 exports=clGetExtensionFunctionAddress
lib $LIBS/libAcmeCompiler.so
== --no-remove acme-opencl
remove /etc/OpenCL/vendors/acme.icd $LIBS/libAcmeCL.so.1
== --no-remove acme-compiler
remove $LIBS/libAcmeCompiler.so
== --device /dev/acme0
use docker
remove /dev/acme0
== No error was found
"#;
    for board in scenario::read(boards) {
        let report = crate::text(
            &cldoctor::diagnose::diagnose(&board.facts(&rules, false), &rules, &Default::default())
                .unwrap(),
            crate::TERMINAL,
        );
        assert!(
            report.contains(&board.name) && report.contains("Acme A1"),
            "{report}"
        );
    }
}

#[test]
fn the_problem_of_the_manual_keeps_its_value() {
    let mut rules = Rules::built_in().unwrap();
    rules
        .add("problem.toml", &blocks("docs/rules.md", "toml")[1], true)
        .unwrap();
    let diagnosis = cldoctor::diagnose::paste::diagnose(
        cldoctor::log::read(&mut &b"[ 1.5] acmegpu: Firmware 2.7 is too old"[..], &rules).unwrap(),
        &[],
    );
    assert_eq!(
        diagnosis.findings[0].summary,
        "the Acme GPU has firmware 2.7, and the driver needs 3.0"
    );
    assert!(
        rules
            .problems
            .iter()
            .flat_map(|rule| rule.finding_ids())
            .all(|id| catalog::find(id).is_some())
    );
}

#[test]
fn every_command_of_the_manual_is_accepted() {
    let docs = std::fs::read_dir(page("docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let lines = docs
        .chain(["README.md".to_owned()])
        .flat_map(|name| blocks(&name, "sh"))
        .collect::<String>();
    let commands: Vec<&str> = lines
        .lines()
        .filter(|line| line.starts_with("cldoctor"))
        .map(|line| line.split(['|', '#', '>']).next().unwrap())
        .collect();
    assert!(commands.len() > 4);
    for command in commands {
        assert!(
            cldoctor::cli::Cli::from_arguments(
                command.split_whitespace().map(Into::into).collect()
            )
            .is_ok(),
            "{command}"
        );
    }
}

#[test]
fn each_message_in_the_manual_names_real_findings() {
    let content = std::fs::read_to_string(page("docs/messages.md")).unwrap();
    let table = content.split("| Message |").nth(1).unwrap();
    for row in table.lines().skip(2) {
        let ids: Vec<&str> = row
            .split('|')
            .nth(4)
            .unwrap()
            .split('`')
            .skip(1)
            .step_by(2)
            .collect();
        assert!(
            !ids.is_empty() && ids.iter().all(|id| catalog::find(id).is_some()),
            "{row}"
        );
    }
}

fn example(name: &str) -> &'static scenario::Scenario {
    crate::all().find(|scenario| scenario.name == name).unwrap()
}

#[test]
fn the_shipped_example_is_current() {
    assert_current(
        "examples/torizon.json",
        &crate::reports::saved(example("the example of the README")).0,
    );
}

/// Of the scenario with this name, or of a file of `fixtures/logs`.
fn screen_of(name: &str) -> String {
    let diagnosis = match std::fs::read(scenario::fixtures().join("logs").join(name)) {
        Ok(log) => {
            let paste = cldoctor::log::read(&mut &log[..], &crate::RULES).unwrap();
            cldoctor::diagnose::paste::diagnose(paste, &[])
        }
        Err(_) => crate::diagnose(example(name)),
    };
    crate::text(&diagnosis, crate::TERMINAL)
}

/// `<!-- screen: NAME -->` stands before a block that shows that screen.
#[test]
fn the_screens_are_current() {
    const MARK: &str = "<!-- screen: ";
    for name in [
        "README.md",
        "docs/bring-up.md",
        "docs/calls.md",
        "docs/containers.md",
        "docs/images.md",
        "docs/programs.md",
        "docs/support.md",
    ] {
        let content = std::fs::read_to_string(page(name)).unwrap();
        let (start, screens) = content.split_once(MARK).expect(name);
        let mut current = start.to_owned();
        for part in screens.split(MARK) {
            let (scenario, block) = part.split_once(" -->\n```text\n").unwrap();
            let (_, rest) = block.split_once("```").unwrap();
            let screen = screen_of(scenario);
            write!(current, "{MARK}{scenario} -->\n```text\n{screen}```{rest}").unwrap();
        }
        assert_current(name, &current);
    }
}

fn flag_name(flag: &clap::Arg) -> String {
    let values = flag
        .get_value_names()
        .filter(|_| flag.get_action().takes_values());
    let words = flag.get_long().map(|long| format!("--{long}")).into_iter();
    let words = words.chain(values.into_iter().flatten().map(ToString::to_string));
    Vec::from_iter(words).join(" ").replace('|', "\\|")
}

#[test]
fn the_page_of_commands_is_current() {
    let mut top = cldoctor::cli::documented();
    top.build();
    let mut content = "# Commands and flags\n\nGenerated from the command line. `cldoctor COMMAND --help` prints the same, with examples.\n".to_owned();
    let commands = top
        .get_subcommands()
        .filter(|own| !own.is_hide_set() && own.get_name() != "help");
    let mut explained = Vec::new();
    for command in [&top].into_iter().chain(commands) {
        let about = command.get_about().unwrap();
        let name = command.get_bin_name().unwrap_or(command.get_name());
        write!(content, "\n## {name}\n\n{about}\n").unwrap();
        let mut rows = String::new();
        let mut same = Vec::new();
        for flag in command.get_arguments() {
            if flag.is_hide_set() || flag.get_id() == "help" {
                continue;
            }
            let mut help = flag.get_help().unwrap().to_string();
            let choices = flag.get_possible_values();
            if flag.get_action().takes_values()
                && choices
                    .iter()
                    .any(|choice| !help.contains(choice.get_name()))
            {
                let names = Vec::from_iter(choices.iter().map(|choice| choice.get_name()));
                help += &format!(" ({})", names.join(", "));
            }
            let row = format!("| `{}` | {} |\n", flag_name(flag), help.replace('|', "\\|"));
            match flag.get_long() {
                Some(long) if explained.contains(&row) => same.push(format!("`--{long}`")),
                _ => rows += &row,
            }
            explained.push(row);
        }
        if !rows.is_empty() {
            write!(content, "\n| Argument | Meaning |\n|---|---|\n{rows}").unwrap();
        }
        if !same.is_empty() {
            write!(content, "\nAs above: {}.\n", same.join(", ")).unwrap();
        }
    }
    assert_current("docs/commands.md", &content);
}

/// Those of builds and Compose files have no scenario in memory.
#[test]
fn the_example_of_each_finding_is_a_real_summary() {
    let of_logs = crate::files_of("logs")
        .into_iter()
        .map(|file| std::fs::read(file).unwrap());
    let of_logs = of_logs.chain(
        [
            &b"Segmentation fault"[..],
            b"hello",
            b"clFinish failed: CL_OUT_OF_RESOURCES",
        ]
        .map(Vec::from),
    );
    let of_logs = of_logs.map(|log| {
        cldoctor::diagnose::paste::diagnose(
            cldoctor::log::read(&mut &log[..], &crate::RULES).unwrap(),
            &[],
        )
    });
    let findings = Vec::from_iter(
        crate::all()
            .map(crate::diagnose)
            .chain(of_logs)
            .flat_map(|it| it.findings),
    );
    for kind in catalog::KINDS
        .iter()
        .filter(|kind| kind.stage <= cldoctor::finding::StageName::Program)
    {
        let real = Vec::from_iter(
            findings
                .iter()
                .filter(|it| it.kind == *kind)
                .map(|it| it.summary.as_str()),
        );
        assert!(real.contains(&kind.example), "{}: {real:#?}", kind.id);
    }
}

#[test]
fn every_link_of_the_manual_leads_somewhere() {
    let docs = std::fs::read_dir(page("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut count = 0;
    for file in docs
        .chain([page("README.md")])
        .filter(|file| file.extension().is_some_and(|it| it == "md"))
    {
        for link in std::fs::read_to_string(&file).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let (name, anchor) = link.split_once('#').unwrap_or((link, ""));
            let content = std::fs::read_to_string(if name.is_empty() {
                file.clone()
            } else {
                file.with_file_name(name)
            })
            .expect(link);
            let headings = content.lines().filter(|line| line.starts_with('#'));
            let mut anchors = headings.map(|it| {
                it.replace(['#', '`', ':', ','], "")
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
            });
            assert!(
                anchor.is_empty() || anchors.any(|it| it == anchor),
                "{}: {link}",
                file.display()
            );
            count += 1;
        }
    }
    assert!(count > 40);
}
