//! The least that a container needs for a host's GPU.

use super::grant::Grant;
use crate::facts::hardware::Hardware;
use crate::facts::nodes::Nodes;
use crate::rules::{Rules, Stack};
use crate::text;
use crate::tree::Kind;

pub struct Passthrough {
    pub grant: Grant,
    /// What the flags cannot do, for standard error.
    pub remarks: Vec<String>,
}

pub fn plan(rules: &Rules, hardware: &Hardware, nodes: &Nodes) -> Passthrough {
    let chips = hardware.chips(rules);
    let is_for_a_gpu = |stack: &Stack| rules.gpus.iter().any(|gpu| gpu.stacks.contains(&stack.id));
    // A node such as the Pi's /dev/vcio is there whether or not the stack can use this GPU.
    let applies = |stack: &&Stack| {
        !stack.kernel_drivers.is_empty() || !is_for_a_gpu(stack) || chips.iter().any(|chip| chip.accepts(stack))
    };
    let (mut grant, mut remarks) = (Grant::default(), Vec::new());
    for stack in rules.stacks.iter().filter(applies) {
        let needed = stack.nodes.iter().filter(|rule| !rule.optional).flat_map(|rule| nodes.matching(stack, rule));
        // The flags are split by the shell, unquoted.
        let plain = needed.filter(|node| text::shell_word(&node.path) == node.path);
        for (path, file) in plain.filter_map(|node| {
            Some((&node.path, node.file.as_ref().ok().filter(|file| file.kind == Kind::CharDevice)?))
        }) {
            grant.devices.push((path.clone(), Some(file.number)));
            remarks.extend(stack.container_advice.clone());
            match file.ownership.mode {
                mode if mode & 0o006 == 0o006 => {}
                mode if mode & 0o060 == 0o060 => grant.groups.push(file.ownership.gid),
                _ => remarks
                    .push(format!("No group may use {path}, so only its owner or root can open it in the container.")),
            }
        }
    }
    (grant.devices, grant.groups) = (text::unique(grant.devices), text::unique(grant.groups));
    if grant.devices.is_empty() {
        remarks.push(match chips.first() {
            Some(chip) => format!(
                "There is a {}, but no GPU device node that OpenCL could use. Run cldoctor to see why.",
                chip.rule.name
            ),
            None => "No GPU was found on this system, so there is nothing to pass to a container.".to_owned(),
        });
    }
    Passthrough { grant, remarks: text::unique(remarks) }
}
