"""Analyze only the edited functions of a buffer, without their callers, in a worker process.

Its findings are provisional. It offers no fix, and gives no write a verdict.
"""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from inplace_fix.api.static_check import open_document
from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix.server.check_job import get_resident_project, list_involved_paths
from inplace_fix.server.line_map import LineMap
from inplace_fix.server.worker import raise_if_cancelled
from inplace_fix.settings import load_settings
from inplace_fix.workspace.discovery import FileDiscovery
from inplace_fix.workspace.document import Document
from inplace_fix.workspace.files import Workspace
from inplace_fix.workspace.python_environment import find_search_paths
from inplace_fix_analysis.ast_utils import iterate_blocks
from inplace_fix_analysis.driver.executor import run_task_or_report_error
from inplace_fix_analysis.driver.local_pass import find_local_errors
from inplace_fix_analysis.driver.merge_results import merge_results
from inplace_fix_analysis.driver.task_types import AnalysisTask, EntryResult
from inplace_fix_analysis.driver.tasks import run_task
from inplace_fix_analysis.findings import FileError, Finding, merge_findings
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import (
    EntryCode,
    find_entries_at_lines,
    get_entry_code,
    may_have_gradients,
    select_writing_code,
)
from inplace_fix_analysis.project.file_index import get_code_facts
from inplace_fix_analysis.source import Source, SourceError, get_first_line

_MAX_RESIDENT_CHARACTERS = 6_000_000


class EditRequest(NamedTuple):
    root: str
    disk_revision: int  # changes when a file on disk does
    path: str
    baseline: str  # the content of `path` at its last complete check
    buffers: Mapping[str, str]
    is_local: bool = False  # skip constructors and callees too


class EditReport(NamedTuple):
    findings: list[Finding]  # that the edited functions have, and did not have in the baseline
    sources: Mapping[str, Source]  # each stored file that `findings` refer to
    removed_lines: Collection[int]  # those of the baseline's writes that no longer exist
    has_edited_write: bool = False  # a statement that differs from the baseline may write


def analyze_edit(request: EditRequest) -> EditReport | FileError:
    analyzer = _get_analyzer(request.root, request.disk_revision)
    return run_task_or_report_error(analyzer.analyze_edit, analyzer.project, request)


def preload_file(request: EditRequest) -> None:
    """Parse the file and what its functions use, so that its first edit is as fast as the next."""
    analyzer = _get_analyzer(request.root, request.disk_revision)
    run_task_or_report_error(analyzer.preload_file, analyzer.project, request)


@lru_cache(maxsize=1)
def _get_analyzer(root: str, disk_revision: int) -> _EditAnalyzer:
    return _EditAnalyzer(root)


class _EditAnalyzer:
    def __init__(self, root: str) -> None:
        self._settings = load_settings(root)
        self._discovery = FileDiscovery(root, self._settings, force_exclude=True)
        package_paths = find_search_paths(root, self._settings.python)
        self.project = get_resident_project(root).create_project({}, (), package_paths)
        self._documents: dict[str, Document] = {}
        self._baselines: dict[str, Document] = {}

    def preload_file(self, base: Project, request: EditRequest) -> None:
        project = self._apply_buffers(base, request)
        for code in get_entry_code(project.get_module(request.path)):
            raise_if_cancelled()
            if code.is_class or code.facts.may_cause_fault:
                _run_entry(project, code)

    def analyze_edit(self, base: Project, request: EditRequest) -> EditReport | FileError:
        path, project = request.path, self._apply_buffers(base, request)
        if self._discovery.is_force_excluded(path):
            return EditReport([], {}, ())
        document, baseline = self._documents[path], self._baselines[path]
        if document.problems:
            return document.problems[0]
        line_map = LineMap(baseline.source, document.source)
        new_ranges = [hunk.new for hunk in line_map.hunks]
        # A deletion leaves no line of its own, so the lines around it select the function.
        lines = [line for new in new_ranges for line in new or (new.start - 1, new.start)]
        findings = _find_own_findings(project, request, lines)
        inserted_lines = {line for old, new in line_map.hunks if not old for line in new}
        if any(finding.line not in inserted_lines for finding in findings):
            # Callers may rule out a finding of the baseline, which the complete check has decided.
            old_project = project.apply_overlay({path: baseline.source})
            old_lines = [
                line for old, _ in line_map.hunks for line in old or (old.start - 1, old.start)
            ]
            with suppress(SourceError):
                old_findings = _find_own_findings(old_project, request, old_lines)
                old_keys = {(f.rule, line_map.map_line(f.line)) for f in old_findings}
                findings = [f for f in findings if (f.rule, f.line) not in old_keys]
        workspace = Workspace(project.root, project.get_source, self._documents.values())
        suppression = SuppressionFilter(workspace, self._settings)
        findings = list(filter(suppression.is_finding_enabled, findings))
        paths = set().union(*map(list_involved_paths, findings))
        sources = {each: workspace.get_document(each).stored for each in paths}
        # If any edited statement still writes, a write may have moved, so none counts as removed.
        if _find_writes(document.source, new_ranges):
            return EditReport(findings, sources, (), has_edited_write=True)
        return EditReport(findings, sources, _find_removed_lines(baseline.source, line_map))

    def _apply_buffers(self, base: Project, request: EditRequest) -> Project:
        base.evict_sources(_MAX_RESIDENT_CHARACTERS)
        base.dependencies.clear()
        path, previous = request.path, self._documents
        self._baselines = {p: d for p, d in self._baselines.items() if p in request.buffers}
        candidates = self._baselines.get(path), previous.get(path)
        self._baselines[path] = _reuse_or_open(path, request.baseline, *candidates)
        self._documents = {}
        for each, content in request.buffers.items():
            candidates = previous.get(each), self._baselines.get(each)
            try:
                self._documents[each] = _reuse_or_open(each, content, *candidates)
            except SourceError:  # a notebook that is open as invalid JSON
                if each == path:
                    raise
        return base.apply_overlay({p: d.source for p, d in self._documents.items()})


def _reuse_or_open(path: str, content: str, *candidates: Document | None) -> Document:
    """Return a document that shares the trees of its unchanged statements with a candidate."""
    known = list(filter(None, candidates))
    if equal := next((each for each in known if each.stored.text == content), None):
        return equal
    document = open_document(path, content)
    for old in (each.source for each in known if each.source.is_parsed):
        if hunks := LineMap(old, document.source).hunks:
            with suppress(SourceError):  # then the whole text is parsed, for the right message
                document.source.parse_as_edit_of(old, hunks[0].old.start, hunks[-1].old.stop - 1)
            break
    return document


def _find_own_findings(project: Project, request: EditRequest, lines: list[int]) -> list[Finding]:
    module = project.get_module(request.path)
    edited = find_entries_at_lines(module, lines)
    selected = [
        code
        for code in select_writing_code(module, include_handlers=False)
        if code.entry in edited and may_have_gradients(module, code, project.root)
    ]
    if request.is_local:
        findings = merge_findings(f for code in selected for f in find_local_errors(project, code))
    else:
        results = [*_run_entry(project, code) for code in selected]
        findings = merge_results(results, project.root, (), ()).findings
    return [finding for finding in findings if finding.path == request.path]


def _run_entry(project: Project, code: EntryCode) -> list[EntryResult]:
    path, name = code.entry
    task = AnalysisTask(path, everything=False, is_precise=False, entry_names=frozenset([name]))
    return run_task(project, task).results


def _find_writes(source: Source, ranges: Iterable[range]) -> list[ast.stmt]:
    statements = (s for lines in ranges for s in _iterate_statements(source.tree.body, lines))
    return [statement for statement in statements if get_code_facts(statement).may_cause_fault]


def _find_removed_lines(old: Source, line_map: LineMap) -> set[int]:
    try:
        writes = _find_writes(old, (hunk.old for hunk in line_map.hunks))
    except SourceError:  # the file was opened with a syntax error
        return set()
    simple = (statement for statement in writes if not any(iterate_blocks(statement)))
    return {line for s in simple for line in range(s.lineno, (s.end_lineno or 0) + 1)}


def _iterate_statements(body: list[ast.stmt], lines: range) -> Iterator[ast.stmt]:
    """Yield the simple statements that `lines` intersect, and the others if their header does."""
    for statement in body:
        if get_first_line(statement) < lines.stop and lines.start <= (statement.end_lineno or 0):
            blocks = list(iterate_blocks(statement))
            if not blocks or lines.start < blocks[0][0].lineno:
                yield statement
            for block in blocks:
                yield from _iterate_statements(block, lines)
