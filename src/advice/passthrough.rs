//! The least that a container needs for a host's GPU. It is the alternative to `--privileged`.

use super::grant::{Grant, Request};
use crate::facts::hardware::Hardware;
use crate::facts::nodes::{NodeFile, Nodes};
use crate::rules::{NodeRule, Rules, Stack};
use crate::text;
use crate::tree::Kind;

#[derive(Default)]
pub struct Passthrough {
    pub grant: Grant,
    /// What the flags cannot do, for standard error.
    pub remarks: Vec<String>,
}

/// Which ways of asking a vendor's toolkit a launcher has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requests {
    None,
    Cdi,
    GpusOrCdi,
}

fn present<'n>(
    nodes: &'n Nodes,
    stack: &Stack,
    rule: &NodeRule,
) -> Vec<(&'n String, &'n NodeFile)> {
    let files = nodes
        .matching(stack, rule)
        .into_iter()
        .filter_map(|node| Some((&node.path, node.file.as_ref().ok()?)));
    // The flags are split by the shell, unquoted.
    files
        .filter(|(path, file)| file.kind == Kind::CharDevice && text::shell_word(path) == **path)
        .collect()
}

fn request(stack: &Stack, hardware: &Hardware, requests: Requests) -> Option<Request> {
    let toolkit = stack.toolkit.as_ref()?;
    let has = |sign: &str| hardware.toolkits.contains(sign);
    if requests == Requests::GpusOrCdi && toolkit.hooks.iter().any(|hook| has(hook)) {
        return Some(Request::Gpus(stack.id.to_string()));
    }
    if requests != Requests::None && has(&toolkit.cdi_kind) {
        Some(Request::Cdi(format!("{}=all", toolkit.cdi_kind)))
    } else {
        None
    }
}

impl Passthrough {
    fn add_nodes(&mut self, stack: &Stack, nodes: &Nodes) {
        self.remarks.extend(stack.container_advice.clone());
        for (path, file) in stack
            .nodes
            .iter()
            .flat_map(|rule| present(nodes, stack, rule))
        {
            self.grant.devices.push((path.clone(), Some(file.number)));
            let mode = file.ownership.mode;
            let gid = file.ownership.gid;
            if mode & 0o006 == 0o006 {
                continue;
            } else if mode & 0o060 == 0o060 {
                self.grant.groups.push(gid);
            } else {
                self.remarks.push(format!(
                    "No group may use {path}, so only its owner or root can open \
                        it in the container."
                ));
            }
        }
    }

    fn tidied(mut self) -> Self {
        self.grant.devices = text::unique(self.grant.devices);
        self.grant.groups = text::unique(self.grant.groups);
        Self {
            remarks: text::unique(self.remarks),
            ..self
        }
    }

    pub fn is_empty(&self) -> bool {
        self.grant.devices.is_empty() && self.grant.request.is_none()
    }

    /// From the nodes that a host has.
    pub fn of_host(rules: &Rules, hardware: &Hardware, nodes: &Nodes, requests: Requests) -> Self {
        let chips = hardware.chips(rules);
        let mut plan = Self::default();
        for stack in &rules.stacks {
            let has_chip = chips
                .iter()
                .any(|chip| chip.rule.stacks.contains(&stack.id));
            let is_for_a_gpu = !stack.also_serves.is_empty()
                || rules.gpus.iter().any(|gpu| gpu.stacks.contains(&stack.id));
            // A node such as the Pi's /dev/vcio is there whether or not the stack can use this GPU.
            let applies = !stack.kernel_drivers.is_empty() || !is_for_a_gpu || has_chip;
            // An optional node, such as a DMA heap, is of use only beside a GPU's own.
            let has_node = stack
                .required_nodes()
                .any(|rule| !present(nodes, stack, rule).is_empty());
            match request(stack, hardware, requests) {
                Some(request) if has_chip || has_node => {
                    plan.grant.request = Some(request);
                    plan.remarks.extend(
                        stack
                            .toolkit
                            .iter()
                            .filter_map(|toolkit| toolkit.remark.clone()),
                    );
                }
                _ => {
                    if applies && has_node {
                        plan.add_nodes(stack, nodes)
                    }
                }
            }
        }
        if plan.is_empty() {
            plan.remarks
                .push(match chips.first().map(|chip| &chip.rule.name) {
                    Some(gpu) => {
                        format!(
                            "There is a {gpu}, but no GPU device node that OpenCL could use. Run \
                        cldoctor to see why."
                        )
                    }
                    None => "No GPU was found on this system, so there is nothing to pass to a \
                    container."
                        .to_owned(),
                });
        }
        plan.tidied()
    }

    /// For a system that does not run: the nodes that its drivers usually have. `group_id` looks in
    /// its `/etc/group`.
    pub fn of_drivers(stacks: &[&Stack], group_id: impl Fn(&str) -> Option<u32>) -> Self {
        let mut plan = Self::default();
        for rule in stacks.iter().flat_map(|stack| stack.required_nodes()) {
            plan.grant.devices.extend(
                rule.paths
                    .first()
                    .map(|pattern| (usual_path(pattern), None)),
            );
            plan.grant
                .groups
                .extend(rule.group.as_deref().and_then(&group_id));
        }
        plan.remarks.push(
            if plan.is_empty() {
                "This system shows no hardware and has no GPU \
            driver, so there is nothing to pass to a container."
            } else {
                "This system shows no hardware, so these are the usual nodes \
                of its drivers. Confirm them on the board."
            }
            .to_owned(),
        );
        plan.tidied()
    }
}

/// Without a name from the kernel, the whole directory stands for a pattern.
pub fn usual_path(pattern: &str) -> String {
    if pattern.contains('*') {
        crate::path::parent(pattern).to_owned()
    } else {
        pattern.replace('?', "0")
    }
}
