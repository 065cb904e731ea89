//! What could not be checked, so that a gap is never taken for a pass.

use super::hardware::Usability;
use super::{Context, device};
use crate::catalog::linking;
use crate::catalog::unchecked::{Unchecked, not_checked};
use crate::facts::ProbeFacts;
use crate::facts::registry::Content;
use crate::finding::Fault;
use crate::target::Unread;
use crate::text;
use crate::tree::Miss;

const MAX_NOTES: usize = 20;

/// One note for each reason.
pub(super) fn by_reason<'u>(
    misses: impl IntoIterator<Item = (&'u str, &'u Miss)>,
) -> Vec<Unchecked<'u>> {
    let mut groups: Vec<(Vec<&str>, &Miss)> = Vec::new();
    for (path, miss) in misses {
        match groups.iter_mut().find(|(_, reason)| *reason == miss) {
            Some((paths, _)) => paths.push(path),
            None => groups.push((vec![path], miss)),
        }
    }
    groups
        .into_iter()
        .map(|(paths, miss)| Unchecked::Paths(text::unique(paths), miss))
        .collect()
}

fn unread<'c>(context: &'c Context) -> Vec<Unchecked<'c>> {
    let facts = context.facts;
    let registry = &context.software.registry;
    let search = &context.software.search;
    let mut misses = Vec::from_iter(
        registry
            .miss
            .as_ref()
            .map(|miss| (context.icd_loader.directory(), miss)),
    );
    for library in context
        .software
        .closures()
        .flat_map(|closure| &closure.libraries)
        .filter(|library| library.is_unchecked())
    {
        if let Some((attempt, crate::elf::Defect::Path { miss })) = library.rejected() {
            misses.push((&attempt.path, miss));
        }
    }
    for file in &registry.files {
        if let Content::Unusable(miss) = &file.content {
            misses.push((&file.path, miss));
        }
    }
    misses.extend(
        facts
            .nodes
            .found
            .iter()
            .filter_map(|node| Some((&*node.path, node.file.as_ref().err()?))),
    );
    misses.retain(|(_, miss)| matches!(miss, Miss::Unchecked { .. }));
    let mut gaps = by_reason(
        misses
            .into_iter()
            .chain(facts.unread.iter().map(Unread::parts)),
    );
    let of_linker = text::unique(
        context
            .software
            .closures()
            .flat_map(|closure| &closure.unchecked),
    );
    gaps.extend(
        of_linker
            .into_iter()
            .map(|reason| Unchecked::Linking(reason)),
    );
    gaps.truncate(MAX_NOTES);
    let limits = [
        (registry.has_too_many_files, Unchecked::TooManyIcdFiles),
        (
            !facts.other_roots.is_empty(),
            Unchecked::OtherRoots(&facts.other_roots),
        ),
        (
            !facts.hardware.ambiguous_trees.is_empty(),
            Unchecked::DeviceTrees(&facts.hardware.ambiguous_trees),
        ),
        (
            !facts.unread_partitions.is_empty(),
            Unchecked::OtherPartitions(&facts.unread_partitions),
        ),
        (
            !facts.hardware.skipped_trees.is_empty(),
            Unchecked::SkippedTrees(&facts.hardware.skipped_trees),
        ),
        (
            !facts.nodes.confining_units.is_empty(),
            Unchecked::Units(&facts.nodes.confining_units),
        ),
        (search.search_was_cut_short, Unchecked::SearchCutShort),
        (
            !search.skipped_mounts.is_empty(),
            Unchecked::SkippedMounts(&search.skipped_mounts),
        ),
        (
            facts.linker.interpreter.is_none() && !facts.is_android(),
            Unchecked::NoLinker(facts.linker.abi),
        ),
    ];
    gaps.extend(
        limits
            .into_iter()
            .filter(|(was_met, _)| *was_met)
            .map(|(_, gap)| gap),
    );
    gaps
}

pub fn newer_report(context: &Context, _: &Usability) -> Vec<Fault> {
    let unknown = &context.facts.not_understood;
    if unknown.is_empty() {
        return Vec::new();
    }
    vec![not_checked(&Unchecked::NewerReport(unknown))]
}

pub fn check(context: &Context) -> Vec<Fault> {
    let facts = context.facts;
    let mut gaps = unread(context);
    let needed = context
        .known_drivers()
        .flat_map(|(_, stack)| stack.required_nodes())
        .flat_map(|rule| rule.paths.first());
    let unsought = text::unique(
        needed
            .map(|path| &**path)
            .filter(|path| !facts.nodes.sought.contains(*path)),
    );
    if !unsought.is_empty() {
        gaps.push(Unchecked::Nodes(&unsought));
    }
    let uncertain = device::uncertain_nodes(context);
    if !uncertain.is_empty() {
        gaps.push(Unchecked::HiddenGrants(&uncertain));
    }
    match &facts.probe {
        ProbeFacts::OtherSystem => gaps.push(Unchecked::ProbeElsewhere(facts)),
        ProbeFacts::Impossible { reason } => gaps.push(Unchecked::ProbeImpossible(reason)),
        ProbeFacts::Ran {
            faithful: false, ..
        } => gaps.push(Unchecked::ProbeUnfaithful),
        _ => {}
    }
    let view = context
        .software
        .app
        .as_ref()
        .map(|app| &app.view)
        .filter(|view| view.interpreter.is_none());
    gaps.extend(
        view.and_then(|view| view.script.as_deref())
            .map(Unchecked::Script),
    );

    let preloads = text::unique(&context.software.ignored_preloads)
        .into_iter()
        .map(|name| linking::preload_ignored(name));
    gaps.iter().map(not_checked).chain(preloads).collect()
}
