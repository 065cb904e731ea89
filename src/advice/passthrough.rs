//! The least that a container needs for a host's GPU. It is the alternative to `--privileged`.

use super::launch::Grant;
use crate::facts::hardware::Hardware;
use crate::facts::nodes::{NodeFile, Nodes};
use crate::rules::{NodeRule, Rules, Stack};
use crate::text;
use crate::tree::Kind;

pub struct Passthrough {
    pub grant: Grant,
    /// What the flags cannot do, for standard error.
    pub remarks: Vec<String>,
}

fn present<'n>(nodes: &'n Nodes, stack: &Stack, rule: &NodeRule) -> Vec<(&'n String, &'n NodeFile)> {
    let files = nodes.matching(stack, rule).into_iter().filter_map(|node| Some((&node.path, node.file.as_ref().ok()?)));
    // The flags are split by the shell, unquoted.
    files.filter(|(path, file)| file.kind == Kind::CharDevice && text::shell_word(path) == **path).collect()
}

pub fn plan(rules: &Rules, hardware: &Hardware, nodes: &Nodes) -> Passthrough {
    let chips = hardware.chips(rules);
    let (mut grant, mut remarks) = (Grant::default(), Vec::new());
    for stack in &rules.stacks {
        let is_for_a_gpu = rules.gpus.iter().any(|gpu| gpu.stacks.contains(&stack.id));
        // A node such as the Pi's /dev/vcio is there whether or not the stack can use this GPU.
        let applies = !stack.kernel_drivers.is_empty() || !is_for_a_gpu || chips.iter().any(|chip| chip.accepts(stack));
        // An optional node, such as a DMA heap, is of use only beside a GPU's own.
        if !applies || stack.required_nodes().all(|rule| present(nodes, stack, rule).is_empty()) {
            continue;
        }
        remarks.extend(stack.container_advice.clone());
        for rule in &stack.nodes {
            for (path, file) in present(nodes, stack, rule) {
                grant.devices.push((path.clone(), Some(file.number)));
                let (mode, gid) = (file.ownership.mode, file.ownership.gid);
                if mode & 0o006 == 0o006 {
                    continue;
                } else if mode & 0o060 == 0o060 {
                    grant.groups.push(gid);
                } else {
                    remarks.push(format!(
                        "No group may use {path}, so only its owner or root can open it in the container."
                    ));
                }
            }
        }
    }
    (grant.devices, grant.groups) = (text::unique(grant.devices), text::unique(grant.groups));
    if grant.devices.is_empty() {
        remarks.push(match chips.first().map(|chip| &chip.rule.name) {
            Some(gpu) => {
                format!("There is a {gpu}, but no GPU device node that OpenCL could use. Run cldoctor to see why.")
            }
            None => "No GPU was found on this system, so there is nothing to pass to a container.".to_owned(),
        });
    }
    Passthrough { grant, remarks: text::unique(remarks) }
}
