"""Create the plan for an analysis: fixes for its findings first, then the rewrites of `--all`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from inplace_fix_analysis.driver.executor import SerialExecutor, run_task_or_report_error
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import FileError, Finding, Severity
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import WriteFacts
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import (
    DependencyTask,
    FixScope,
    FixTask,
    Plan,
    Proposal,
    RewriteTask,
    SkippedWrite,
)
from inplace_fix_codemods.registry import RemainingWrites
lazy from inplace_fix_analysis.project.dependency_writes import find_package_directory
lazy from inplace_fix_codemods.rewrite_all import list_dependency_writes, rewrite_file
lazy from inplace_fix_codemods.selection import FixSelector


def create_plan(
    runner: SerialExecutor,
    analysis: Analysis,
    findings: list[Finding],
    writes: list[WriteFacts] | None,
    scope: FixScope,
) -> tuple[Plan, list[FileError]]:
    """`writes` are the ones for `--all` to rewrite, or None without that option."""
    errors: list[FileError] = []
    reason = "an internal error stopped the search"
    proposals = {finding: Proposal(finding, (), reason) for finding in findings}
    for outcome in _run_fix_tasks(runner, _create_fix_tasks(analysis, findings, scope)):
        if isinstance(outcome, FileError):
            errors.append(outcome)
        else:
            proposals.update((proposal.finding, proposal) for proposal in outcome)
    for finding in findings:
        if finding.severity is Severity.WARNING and not _conflicts_with_goal(
            analysis, finding, scope
        ):
            proposals[finding] = replace(proposals[finding], is_off_goal=True)
    fixes: list[Fix] = []
    skipped: list[SkippedWrite] = []
    if writes is not None:
        tasks = _create_rewrite_tasks(runner.project, analysis, proposals.values(), writes, scope)
        for result in runner.run(rewrite_file, list(tasks)):
            if isinstance(result, FileError):
                errors.append(result)
            else:
                fixes += result[0]
                skipped += result[1]
        for listed in runner.run(list_dependency_writes, _create_dependency_tasks(scope)):
            if isinstance(listed, FileError):
                errors.append(listed)
            else:
                skipped += listed
    return Plan(tuple(proposals.values()), tuple(fixes), tuple(skipped)), errors


def _conflicts_with_goal(analysis: Analysis, finding: Finding, scope: FixScope) -> bool:
    writes = (analysis.writes[span] for span in finding.writes if span in analysis.writes)
    return scope.goal is None or any(map(scope.goal.conflicts_with, writes))


def _create_dependency_tasks(scope: FixScope) -> list[DependencyTask]:
    packages = frozenset(map(find_package_directory, scope.paths))
    return [DependencyTask(path, packages) for path in sorted(scope.paths)]


def _run_fix_tasks(
    runner: SerialExecutor, tasks: Iterable[FixTask]
) -> Iterator[list[Proposal] | FileError]:
    """An expensive task runs in this process, so that all workers can validate its fixes."""
    cheap_tasks = []
    for task in tasks:
        if task.analysis.estimate_parallel_cost(task.findings) > LIMITS.max_serial_validation_cost:
            yield run_task_or_report_error(
                lambda _, each: _propose_fixes(runner, each), runner.project, task
            )
        else:
            cheap_tasks.append(task)
    yield from runner.run(_run_fix_task, cheap_tasks)


def _run_fix_task(project: Project, task: FixTask) -> list[Proposal]:
    return _propose_fixes(SerialExecutor(project), task)


def _propose_fixes(runner: SerialExecutor, task: FixTask) -> list[Proposal]:
    scope = task.scope
    selector = FixSelector(runner, task.analysis, scope.get_rejection, scope.allows_promotion)
    return selector.propose_fixes(task.findings)


def _create_fix_tasks(
    analysis: Analysis, findings: list[Finding], scope: FixScope
) -> Iterator[FixTask]:
    """Findings whose fixes could interact, in a file or along a call path, share one task."""
    groups: list[tuple[set[str], set[Finding]]] = []
    for finding in findings:
        paths, members = analysis.get_related_paths(finding), {finding}
        for other in [group for group in groups if not paths.isdisjoint(group[0])]:
            groups.remove(other)
            paths, members = paths | other[0], members | other[1]
        groups.append((paths, members))
    # Scheduling the largest group first balances the workers.
    for paths, members in sorted(groups, key=lambda group: -len(group[1])):
        ordered = [finding for finding in findings if finding in members]
        restricted = analysis.restrict_to_paths(paths)
        yield FixTask(ordered[0].path, ordered, restricted, scope.restrict_to(paths))


def _create_rewrite_tasks(
    project: Project,
    analysis: Analysis,
    proposals: Collection[Proposal],
    writes: list[WriteFacts],
    scope: FixScope,
) -> Iterator[RewriteTask]:
    fixes = [fix for proposal in proposals if (fix := proposal.safe_fix)]
    # These are harmless once their finding is fixed. Including them makes `--all` idempotent.
    spans = {span for each in proposals for span in _find_remaining_writes(project, each, fixes)}
    remaining = [analysis.writes[span] for span in spans & analysis.writes.keys()]
    selected = {facts.span for facts in (*writes, *remaining) if not facts.is_intentional}
    for path, file_spans in groupby(sorted(analysis.writes), key=lambda span: span.path):
        file_writes = {span: analysis.writes[span] for span in file_spans}
        if targets := [span for span in file_writes if span in selected]:
            file_fixes = [fix for fix in fixes if any(edit.path == path for edit in fix.edits)]
            yield RewriteTask(path, targets, file_writes, file_fixes, scope.restrict_to({path}))


def _find_remaining_writes(
    project: Project, proposal: Proposal, fixes: list[Fix]
) -> Iterator[Span]:
    """The writes of a finding that stay, because its fix changes the save or an earlier write."""
    remaining = proposal.safe_fix and proposal.safe_fix.rewrite.spec.remaining_writes
    if remaining is RemainingWrites.ALL:
        yield from proposal.finding.writes
    elif remaining is RemainingWrites.UNEDITED:
        for span in proposal.finding.writes:
            start, end = project.get_source(span.path).get_range(span)
            edits = (edit for fix in fixes for edit in fix.edits if edit.path == span.path)
            if not any(edit.start <= end and start <= edit.end for edit in edits):
                yield span
