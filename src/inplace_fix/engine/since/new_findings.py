"""Subtract the findings of a base revision from the current ones.

Filtering by changed lines is not enough: a new loss term can turn an old write into a fault.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from inplace_fix.engine.since.base_tree import BaseTree
from inplace_fix.engine.since.scope_matching import Scopes, collect_scopes, find_new_indices
from inplace_fix.engine.skip_reasons import log_skip_reason
from inplace_fix.paths import get_relative_path, is_within
from inplace_fix.results.finding_keys import FindingKey, compute_finding_key
from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import format_count
from inplace_fix.workspace.files import Workspace
from inplace_fix.workspace.git import find_merge_base, find_work_tree, resolve_commit
from inplace_fix_analysis.findings import Severity
from inplace_fix_analysis.source import SourceError
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import Plan, Proposal, SkippedWrite


def keep_new_findings[R: ResultData](
    current: R,
    revision: str,
    files: Sequence[str],
    analyze_files: Callable[[str, Sequence[str]], ResultData],
) -> R:
    """`current` is the result for `files`. `analyze_files` takes a root and the files in it."""
    root = current.workspace.root
    top = find_work_tree(root)
    base = find_merge_base(top, revision)
    if base is None:
        base = resolve_commit(top, revision)
        note = f"HEAD has no common ancestor with {revision}; compared with {revision} itself"
        current = replace(current, notes=(*current.notes, note))
    scope = f"in {format_count(current.files, 'file')} since {revision}"
    current = replace(current, base_commit=base, scope=scope)
    if current.plan == Plan() and not current.problems:
        return current
    with tempfile.TemporaryDirectory(prefix="inplace-fix-") as temporary_directory:
        tree = BaseTree(top, base, root, os.path.realpath(temporary_directory))
        submodule_problems = tree.substitute_missing_submodules()
        old_results = [
            analyze_files(old_root, old_files)
            for old_root, old_files in tree.export_projects(files)
        ]
        result = _subtract_old_results(current, old_results, tree)
    return replace(result, problems=(*result.problems, *submodule_problems))


def _read_scopes(workspace: Workspace, path: str) -> Scopes:
    try:
        return collect_scopes(workspace.get_document(path).source)
    except SourceError:
        return {}


def _subtract_old_results[R: ResultData](
    current: R, old_results: Sequence[ResultData], tree: BaseTree
) -> R:
    def resolve_path(path: str) -> str:
        return os.path.normpath(os.path.join(current.workspace.root, path))

    @cache
    def read_current_scopes(path: str) -> Scopes:
        return _read_scopes(current.workspace, resolve_path(path))

    @cache
    def read_old_scopes(path: str) -> Scopes:
        if export_path := tree.find_exported_version(resolve_path(path)):
            for old in old_results:
                if is_within(export_path, old.workspace.root):
                    return _read_scopes(old.workspace, export_path)
        return {}

    def compute_old_key(old: ResultData, item: Proposal | Fix | SkippedWrite) -> FindingKey:
        key = _compute_item_key(old.workspace, item)
        path = tree.get_current_path(os.path.join(old.workspace.root, key.path))
        return key._replace(path=get_relative_path(path, current.workspace.root))

    def select_new[T: (Proposal, Fix, SkippedWrite)](
        get_items: Callable[[ResultData], Sequence[T]],
    ) -> tuple[T, ...]:
        items = get_items(current)
        # A union, not a sum: nested roots report the same write twice.
        old_counts: Counter[FindingKey] = Counter()
        for old in old_results:
            old_counts |= Counter(compute_old_key(old, item) for item in get_items(old))
        indices = find_new_indices(
            list(old_counts.elements()),
            [_compute_item_key(current.workspace, item) for item in items],
            read_old_scopes,
            read_current_scopes,
        )
        return tuple(items[index] for index in indices)

    # A warning that became an error is new. An error that became a warning is not.
    new_proposals = {
        *select_new(lambda result: result.get_proposals(Severity.ERROR)),
        *select_new(lambda result: result.plan.proposals),
    }
    proposals = tuple(proposal for proposal in current.plan.proposals if proposal in new_proposals)
    rewrites = select_new(lambda result: result.plan.rewrites)
    skipped_writes = select_new(lambda result: result.plan.skipped_writes)
    workspace = current.workspace
    omitted_spans = {p.finding.span for p in current.plan.proposals if p not in new_proposals}
    omitted_spans.update(
        write.span for write in set(current.plan.skipped_writes) - set(skipped_writes)
    )
    omitted_spans.update(map(workspace.get_fix_line, set(current.plan.rewrites) - set(rewrites)))
    for span in sorted(omitted_spans):
        log_skip_reason(workspace, span, "reported or rewritten", "the base of --since has it too")

    old_error_paths = {tree.get_current_path(p.path) for old in old_results for p in old.problems}
    problems = tuple(problem for problem in current.problems if problem.path not in old_error_paths)
    notes = list(current.notes)
    if old_count := len(current.plan.proposals) - len(proposals):
        notes.append(f"not shown: {format_count(old_count, 'older finding')}")
    if paths := {get_relative_path(p.path) for p in current.problems if p not in problems}:
        notes.append(f"not analyzed in either revision: {', '.join(sorted(paths))}")
    plan = Plan(proposals, rewrites, skipped_writes)
    return replace(current, plan=plan, problems=problems, notes=tuple(notes))


def _compute_item_key(workspace: Workspace, item: Proposal | Fix | SkippedWrite) -> FindingKey:
    if isinstance(item, Proposal):
        return compute_finding_key(workspace, item.finding.span, item.finding.rule.value)
    if isinstance(item, SkippedWrite):
        return compute_finding_key(workspace, item.span, "left")
    return compute_finding_key(workspace, workspace.get_fix_line(item), item.rewrite.value)
