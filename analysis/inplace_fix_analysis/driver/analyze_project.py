"""Demand-driven analysis of a project: the code that writes, then the callers it depends on."""

from collections.abc import Collection, Iterable

from inplace_fix_analysis.driver.caller_search import CallerWorklist
from inplace_fix_analysis.driver.executor import SerialExecutor
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.driver.task_types import AnalysisTask, EntryResult
from inplace_fix_analysis.driver.tasks import apply_edits
from inplace_fix_analysis.driver.write_accounting import add_unproven_writes
from inplace_fix_analysis.findings import Finding, Severity
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.references import uses_tensor_library
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import Blocker, WriteFacts, WriteKind


def analyze_project(
    runner: SerialExecutor, paths: Iterable[str], everything: bool = False, is_precise: bool = False
) -> Analysis:
    """Unless `is_precise`, only the writes that have a finding get the precise pass."""
    tasks = [AnalysisTask(path, everything, is_precise or everything) for path in paths]
    return analyze_tasks(runner, tasks)


def analyze_tasks(
    runner: SerialExecutor, tasks: list[AnalysisTask], trained: Collection[EntryPoint] | None = None
) -> Analysis:
    """If `tasks` validate a fix, `trained` comes from the analysis of the original project."""
    if not tasks:
        return Analysis()
    template = tasks[0].create_sibling("")._replace(everything=False, is_precise=True)
    worklist = CallerWorklist(runner, apply_edits(runner.project, template))
    worklist.run_with_callers(tasks, trained)
    analysis = worklist.build_analysis()
    for _ in range(LIMITS.max_precise_passes):
        entries = _select_for_precise_pass(analysis, worklist.results)
        entries = {entry for entry in entries if entry.path not in worklist.file_errors}
        if not entries:
            break
        worklist.run_with_callers(
            analysis.create_tasks(entries, template), analysis.trained_entries
        )
        analysis = worklist.build_analysis()
    if worklist.default_reasons and uses_tensor_library(runner.project):
        add_unproven_writes(analysis, worklist.results.values(), worklist.default_reasons)
    input_paths = {task.path for task in tasks}
    analysis.file_errors = [e for p, e in sorted(worklist.file_errors.items()) if p in input_paths]
    return analysis


def _select_for_precise_pass(
    analysis: Analysis, results: dict[EntryPoint, EntryResult]
) -> set[EntryPoint]:
    """The entry points that can confirm a finding or show that its fix is safe."""
    entries: set[EntryPoint] = set()
    spans: set[Span] = set()
    for finding in analysis.findings:
        writes = [analysis.writes[span] for span in finding.writes if span in analysis.writes]
        reporting = analysis.get_reporting_entries(finding)
        is_blocked = all(
            facts.rewrite_blocker not in (None, Blocker.NOT_ANALYZED) for facts in writes
        )
        if finding.severity is not Severity.WARNING or not is_blocked:
            entries.update(reporting)
            if _may_edit_write(finding, writes, [results[entry] for entry in reporting]):
                spans.update(facts.span for facts in writes)
        elif not any(results[entry].is_precise for entry in reporting):
            entries.update(reporting[:1])
    # Any method may call a layer that the constructor creates with `inplace=True`.
    flag_paths = {
        span.path for span in spans if analysis.writes[span].kind is WriteKind.INPLACE_ARGUMENT
    }
    for entry, result in results.items():
        if result.has_any_write(spans) or (result.is_postponed and entry.path in flag_paths):
            entries.add(entry)
    return {entry for entry in entries if not results[entry].is_precise}


def _may_edit_write(
    finding: Finding, writes: list[WriteFacts], reporting: list[EntryResult]
) -> bool:
    """If not, a safe fix can only copy the saved tensor, and needs no facts about `writes`."""
    if finding.rule not in (Rule.OVERWRITTEN_SAVED_TENSOR, Rule.SILENT_OVERWRITE):
        return True
    return not all(
        facts.is_state or any(facts.span in result.no_grad_graph_writes for result in reporting)
        for facts in writes
    )
