//! What the rules know of a chip, a driver, a node or a program, in sentences.

use crate::output::explain::Explanation;
use crate::path;
use crate::rules::{
    Accepts, DeviceKind, Extension, Gpu, Problem, Program, ProgramVariable, Rules, Soc, Stack,
};
use crate::text::{glob_matches, unique};

/// Nothing for no items.
fn fact<T: AsRef<str>>(label: &str, items: impl IntoIterator<Item = T>) -> Option<String> {
    let items = unique(items.into_iter().map(|item| item.as_ref().to_owned()));
    if items.is_empty() {
        return None;
    }
    Some(format!("{label}: {}.", items.join(", ")))
}

fn answer(id: &str, title: String, lines: impl IntoIterator<Item = Option<String>>) -> Explanation {
    let lines: Vec<String> = lines.into_iter().flatten().collect();
    Explanation {
        id: id.to_owned(),
        title,
        explanation: lines.join("\n"),
        ..Explanation::default()
    }
}

fn driver_facts(stack: &Stack) -> Vec<Option<String>> {
    vec![
        fact(
            "Kernel driver",
            stack.kernel_halves().iter().map(|name| &**name),
        ),
        fact(
            "Device nodes",
            stack
                .required_nodes()
                .flat_map(|rule| &rule.paths)
                .map(|node| &**node),
        ),
        fact(
            "Usual group of the nodes",
            stack
                .required_nodes()
                .filter_map(|rule| rule.group.as_deref()),
        ),
        fact(
            "Libraries",
            stack.libraries.iter().filter(|name| !name.contains('*')),
        ),
        stack
            .switch
            .as_ref()
            .filter(|switch| switch.opt_in)
            .map(|switch| format!("{} must enable the device.", switch.variable)),
        if !stack.packages.is_empty() {
            Some("Its packages depend on the system. `cldoctor` names them there.".to_owned())
        } else {
            None
        },
        stack
            .obtain
            .as_ref()
            .map(|how| format!("If there is no package: {how}")),
    ]
}

fn of_stack(stack: &Stack, rules: &Rules) -> Explanation {
    let device = if stack.device == DeviceKind::Cpu {
        "the CPU"
    } else {
        "a GPU"
    };
    let gpus = fact(
        "GPUs",
        rules
            .gpus
            .iter()
            .filter(|gpu| gpu.stacks.contains(&stack.id))
            .map(|gpu| &gpu.name),
    );
    let title = format!("{}, an OpenCL driver for {device}", stack.name);
    answer(
        &stack.id,
        title,
        [gpus].into_iter().chain(driver_facts(stack)),
    )
}

fn gpu_facts(gpu: Option<&Gpu>, rules: &Rules) -> Vec<Option<String>> {
    let stacks: Vec<&Stack> = gpu
        .iter()
        .flat_map(|gpu| &gpu.stacks)
        .filter_map(|id| rules.stack(id))
        .collect();
    let remark = gpu.and_then(|gpu| gpu.remark.clone());
    if stacks.is_empty() {
        return vec![
            Some("It has no OpenCL on a GPU. PoCL can run OpenCL on its CPU.".to_owned()),
            remark,
        ];
    }
    let names = stacks
        .iter()
        .map(|stack| format!("{} (`cldoctor explain {}`)", stack.name, stack.id));
    let firmware = gpu.iter().flat_map(|gpu| &gpu.firmware).map(|firmware| {
        format!(
            "{} for {}",
            firmware.file.trim_start_matches('*'),
            firmware.kernel_driver
        )
    });
    vec![
        Some("It supports OpenCL.".to_owned()),
        fact("Drivers, best first", names),
        fact("Firmware", firmware),
        remark,
    ]
}

fn of_gpu(gpu: &Gpu, rules: &Rules) -> Explanation {
    answer(&gpu.id, gpu.name.clone(), gpu_facts(Some(gpu), rules))
}

fn of_soc(soc: &Soc, rules: &Rules) -> Explanation {
    let gpu = soc.gpu.as_ref().and_then(|id| rules.gpu(id));
    let title = format!(
        "{}, with {}",
        soc.name,
        gpu.map_or("no GPU".to_owned(), |gpu| format!("the {}", gpu.name))
    );
    answer(&soc.id, title, gpu_facts(gpu, rules))
}

fn of_node(node: &str, rules: &Rules) -> Option<Explanation> {
    let rules_of = |stack| Stack::node_rules(stack, node);
    let users: Vec<&Stack> = rules
        .stacks
        .iter()
        .filter(|stack| rules_of(stack).next().is_some())
        .collect();
    users.first()?;
    let lines = [
        fact("Drivers that use it", users.iter().map(|stack| &stack.name)),
        fact(
            "Usual group",
            users
                .iter()
                .flat_map(|stack| rules_of(stack))
                .filter_map(|rule| rule.group.as_deref()),
        ),
        Some("A kernel driver makes it. The user must be able to read and write it.".to_owned()),
        Some(
            "A container needs it too. `cldoctor passthrough` prints the flags for that."
                .to_owned(),
        ),
    ];
    Some(answer(
        &crate::text::printable(node),
        "A device node for OpenCL".to_owned(),
        lines,
    ))
}

fn variable_words(variable: &ProgramVariable) -> String {
    match &variable.tunes {
        Some(purpose) => format!("{} ({purpose})", variable.name),
        None => variable.name.to_string(),
    }
}

fn of_program(program: &Program) -> Explanation {
    let lines = [
        if program.device == Accepts::Gpu {
            Some("It uses only a GPU, unless it is told otherwise.".to_owned())
        } else {
            None
        },
        fact("It opens one of these libraries", &program.opens),
        fact("It needs", program.needs.iter().map(|need| &need.what)),
        program
            .backend
            .as_ref()
            .map(|backend| format!("If its build has no OpenCL: {}", backend.advice)),
        program.enable.clone(),
        fact(
            "Its variables",
            program.variables.iter().map(variable_words),
        ),
        Some(format!(
            "`cldoctor --program {}` checks this system for it. `cldoctor run -- COMMAND` shows \
            what it does.",
            program.id
        )),
    ];
    answer(
        &program.id,
        format!("{}, a program that uses OpenCL", program.name),
        lines,
    )
}

fn of_problem(rule: &Problem) -> Explanation {
    let usual_fix = [&rule.fix]
        .into_iter()
        .chain(&rule.commands)
        .cloned()
        .collect::<Vec<_>>()
        .join("\n");
    let lines = [
        rule.explanation.clone(),
        Some(format!("Source: {}", rule.source)),
    ];
    Explanation {
        usual_fix: Some(usual_fix),
        ..answer(&rule.id, rule.name.clone(), lines)
    }
}

/// The words are only the start or a piece of what drivers print.
fn of_message_piece(words: &str, rules: &Rules) -> Option<Explanation> {
    const MIN_WORDS: usize = 3;
    words.split(' ').nth(MIN_WORDS - 1)?;
    let all = rules
        .stacks
        .iter()
        .flat_map(|stack| stack.messages.iter().map(move |message| (stack, message)));
    let fitting = all.filter(|(_, message)| {
        message
            .text
            .source()
            .to_lowercase()
            .contains(&words.to_lowercase())
    });
    let lines = unique(
        fitting
            .map(|(stack, message)| Some(format!("From {}: {}", stack.name, message.explanation))),
    );
    if lines.is_empty() {
        return None;
    }
    Some(answer(
        "message",
        "a piece of what a driver prints".to_owned(),
        lines,
    ))
}

fn is_part_of(words: &str, stack: &Stack) -> bool {
    let is = |name: &str| name.eq_ignore_ascii_case(words);
    let file = path::name(words);
    let is_variable = stack
        .variables
        .iter()
        .any(|pattern| glob_matches(pattern, words));
    let is_switch = stack.switch.iter().any(|switch| is(&switch.variable));
    let is_file =
        stack.names_library(file) || stack.is_linked_by(file) || stack.part_with(file).is_some();
    !words.contains(' ') && (is_file || is_variable || is_switch || stack.uses_kernel_driver(words))
}

fn of_extension(extension: &Extension) -> Explanation {
    let name = &extension.name;
    let switches = extension.switches.iter();
    let switches = switches.map(|on| format!("{}={} for {}", on.variable, on.value, on.stack));
    let lines = [
        fact("A kernel needs it for", &extension.words),
        fact("Only on the devices of", &extension.vendor),
        fact("Switched on by", switches),
        Some(format!(
            "`cldoctor --require {name}` checks that a device has it."
        )),
        extension
            .advice
            .as_ref()
            .map(|how| format!("Without it: {how}")),
    ];
    answer(name, "An OpenCL extension".to_owned(), lines)
}

/// The words are the whole name of a driver, one of its files or modules, a node, a program, an
/// extension or a problem.
pub fn named(words: &str, rules: &Rules) -> Option<Explanation> {
    let is = |name: &str| name.eq_ignore_ascii_case(words);

    let stack = rules
        .stacks
        .iter()
        .find(|stack| is(&stack.id) || is(&stack.name))
        .or_else(|| rules.stacks.iter().find(|stack| is_part_of(words, stack)));
    let program = rules.programs.iter().find(|program| {
        program.names().any(is) || program.variables.iter().any(|its| is(&its.name))
    });
    let problem = rules
        .problems
        .iter()
        .find(|rule| is(&rule.id))
        .map(of_problem);
    let known = stack
        .map(|stack| of_stack(stack, rules))
        .or(rules.extension(words).map(of_extension))
        .or(program.map(of_program))
        .or(problem);
    known
        .or_else(|| of_message_piece(words, rules))
        .or_else(|| {
            of_node(
                &path::join("/dev", words.trim_start_matches("/dev/")),
                rules,
            )
        })
}

fn gpu_named<'a>(rules: &'a Rules, words: &'a str) -> Option<&'a Gpu> {
    rules.gpu_named(words).or_else(|| {
        rules
            .gpus
            .iter()
            .find(|gpu| gpu.name.eq_ignore_ascii_case(words))
    })
}

/// A chip or board anywhere in the words, else a word that is a name, else one of a program's
/// calls.
pub fn mentioned(words: &str, rules: &Rules) -> Option<Explanation> {
    let each = || {
        words
            .split([' ', ':', ',', '(', ')', '\'', '"'])
            .filter(|word| word.len() > 3)
    };

    let chip = rules.soc_named(words).map(|soc| of_soc(soc, rules));

    chip.or_else(|| Some(of_gpu(gpu_named(rules, words)?, rules)))
        .or_else(|| each().find_map(|word| named(word, rules)))
        .or_else(|| {
            rules
                .programs
                .iter()
                .find(|program: &&Program| {
                    each().any(|word| program.calls.iter().any(|call| word.ends_with(call)))
                })
                .map(of_program)
        })
}
