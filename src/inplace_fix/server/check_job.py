"""The command line's check of a workspace or a file, as a job for a worker process."""

import ast
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from inplace_fix.api.result import Result
from inplace_fix.api.static_check import check
from inplace_fix.engine.cache_storage import MemoryStorage
from inplace_fix.engine.resident_project import ResidentProject
from inplace_fix.engine.skip_reasons import describe_write
from inplace_fix.results.fix_set import drop_partial_fixes
from inplace_fix.server.worker import collect_all_garbage, raise_if_cancelled
from inplace_fix.workspace.discovery import is_notebook
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import FileError, Finding
from inplace_fix_analysis.project.file_index import group_nodes
from inplace_fix_analysis.project.write_sites import get_inplace_argument
from inplace_fix_analysis.source import Source, SourceError, Span
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import Plan, SkippedWrite


class CheckReport(NamedTuple):
    """A `Result` as plain data. `sources` has each stored file that `plan` refers to."""

    plan: Plan
    problems: Sequence[FileError]
    unresolved: Sequence[SkippedWrite]
    sources: Mapping[str, Source]
    signatures: Mapping[str, tuple[int, ...]]  # of the files on disk, before they were read
    # These are only from the check of a file.
    fixes: Sequence[Fix] = ()  # what `--write` applies to it
    suppressed: Sequence[Finding] = ()
    writes: Mapping[Span, str | None] = {}  # why each is harmless, or None if it is not known to be
    flag_calls: Mapping[Span, Span] = {}  # the call that has each `inplace` argument


def check_workspace(
    root: str, paths: Sequence[str], buffers: Mapping[str, str], use_cache: bool
) -> CheckReport:
    """As `inplace-fix --force-exclude PATHS`. It keeps no syntax tree for the next job."""
    collect_all_garbage()
    resident, process_count = ResidentProject(root), max((os.process_cpu_count() or 1) // 2, 1)
    result = _run_check(resident, paths, buffers, use_cache=use_cache, process_count=process_count)
    return _create_report(result, resident, [])


def check_file(root: str, path: str, buffers: Mapping[str, str], everything: bool) -> CheckReport:
    """As `inplace-fix --force-exclude PATH`, which sees the other `buffers` too."""
    resident = get_resident_project(root)
    # A notebook counts as a caller only if it is an input.
    result = _run_check(resident, [path, *filter(is_notebook, buffers)], buffers, everything)
    report, analysis = _create_report(result, resident, [path]), resident.analysis or Analysis()
    fixes = [fix for fix in result.fixes if all(edit.path == path for edit in fix.edits)]
    reported = {span for finding in result.findings for span in finding.writes}
    return report._replace(
        fixes=drop_partial_fixes(result.workspace, result.plan, fixes),
        suppressed=[
            f for f in analysis.findings if f.path == path and reported.isdisjoint(f.writes)
        ],
        writes=_describe_writes(analysis, path),
        flag_calls=_locate_flag_calls(result, path),
    )


@lru_cache(maxsize=1)
def get_resident_project(root: str) -> ResidentProject:
    return ResidentProject(root, MemoryStorage())


def _run_check(
    resident: ResidentProject,
    paths: Sequence[str],
    buffers: Mapping[str, str],
    everything: bool = False,
    use_cache: bool = False,
    process_count: int = 1,
) -> Result:
    # A saved buffer is read from disk, so that the server and the command line share the cache.
    unsaved = {path: text for path, text in buffers.items() if text != read_text(path)}
    resident.unsaved = {p: Source(p, text) for p, text in unsaved.items() if not is_notebook(p)}
    return check(
        *(path for path in paths if path not in unsaved),
        contents={path: unsaved[path] for path in paths if path in unsaved},
        everything=everything,
        force_exclude=True,
        use_cache=use_cache,
        progress=raise_if_cancelled,
        processes=process_count,
        resident=resident,
    )


def read_text(path: str) -> str | None:
    try:
        return Source.read(path).text
    except SourceError:
        return None


def _create_report(result: Result, resident: ResidentProject, paths: list[str]) -> CheckReport:
    plan = result.plan
    fixes = [*plan.rewrites, *(fix for proposal in plan.proposals for fix in proposal.fixes)]
    paths += (edit.path for fix in fixes for edit in fix.edits)
    sources = {}
    for path in {*paths, *(path for f in result.findings for path in list_involved_paths(f))}:
        with suppress(SourceError):  # it is among the problems
            sources[path] = result.workspace.get_document(path).stored
    return CheckReport(
        plan, result.problems, result.unresolved_writes, sources, resident.signatures
    )


def list_involved_paths(finding: Finding) -> set[str]:
    spans = (span for location in finding.related for span in (location.span, *location.calls))
    return {span.path for span in (finding.span, *finding.writes, *spans)}


def _locate_flag_calls(result: Result, path: str) -> dict[Span, Span]:
    try:
        calls = group_nodes(result.workspace.get_document(path).source.tree)[ast.Call]
    except SourceError:  # it is among the problems
        return {}
    flags = ((get_inplace_argument(call), call) for call in calls)
    return {Span.from_node(path, flag): Span.from_node(path, call) for flag, call in flags if flag}


def _describe_writes(analysis: Analysis, path: str) -> dict[Span, str | None]:
    reasons: dict[Span, str | None] = {
        **analysis.unanalyzed_writes,
        **{s: describe_write(f) if f.is_certain else None for s, f in analysis.writes.items()},
    }
    unproven = {*analysis.unresolved, *(span for f in analysis.findings for span in f.writes)}
    return {
        span: None if span in unproven else reason
        for span, reason in reasons.items()
        if span.path == path and span not in analysis.non_tensor_writes
    }
