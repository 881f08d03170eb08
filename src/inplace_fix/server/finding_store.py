"""The findings that the editor shows, and which later analysis may replace each."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from inplace_fix.server.check_job import list_involved_paths
from inplace_fix.server.edit_job import EditReport
from inplace_fix.server.line_map import LineMap
from inplace_fix.server.locations import Locator
from inplace_fix.workspace.discovery import is_notebook
from inplace_fix.workspace.document import Document
from inplace_fix.workspace.files import Workspace
from inplace_fix.workspace.notebook import Notebook
from inplace_fix_analysis.findings import FileError, Finding
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Source


class TrackedFinding(NamedTuple):
    finding: Finding
    workspace: Workspace  # has the texts that its spans refer to

    @property
    def document(self) -> Document:
        return self.workspace.get_document(self.finding.path)

    def compute_key(self, locator: Locator) -> tuple[Rule, int]:
        """Return its rule, and its line in the current text."""
        return self.finding.rule, locator.get_line_map(self.document).map_line(self.finding.line)


def create_workspace(root: str, sources: Mapping[str, Source]) -> Workspace:
    notebooks = (Notebook(source) for path, source in sources.items() if is_notebook(path))
    return Workspace(root, sources.__getitem__, notebooks)


class FileFindings:
    """The findings in one file."""

    def __init__(self) -> None:
        self.problems: list[FileError] = []
        self.baseline: Document | None = None  # of an open file: the text of its last check
        self._checked: list[TrackedFinding] = []
        self._from_file_check: list[TrackedFinding] = []
        self._provisional: list[TrackedFinding] = []
        self._removed: list[TrackedFinding] = []  # of `_checked`: their write has been deleted

    def list_findings(self, locator: Locator) -> list[TrackedFinding]:
        remaining = [tracked for tracked in self._checked if tracked not in self._removed]
        return _merge_findings(locator, remaining, self._provisional)

    def involves_path(self, path: str) -> bool:
        findings = (*self._checked, *self._provisional)
        return any(path in list_involved_paths(tracked.finding) for tracked in findings)

    def apply_edit(
        self, locator: Locator, findings: list[TrackedFinding], report: EditReport, is_local: bool
    ) -> None:
        """Callers were not analyzed, so a checked finding stays unless its write is gone.

        If `is_local`, callees were not analyzed either, and the same holds for provisional ones.
        """
        assert self.baseline is not None
        undecided = [
            tracked
            for tracked in (self._provisional if is_local else ())
            if report.has_edited_write
            or locator.get_line_map(tracked.document).is_unchanged(tracked.finding.span.line)
        ]
        self._provisional = _merge_findings(locator, findings, undecided)
        self.problems, self._removed = [], []
        for tracked in self._checked if report.removed_lines else ():
            line_map = LineMap(tracked.document.source, self.baseline.source)
            if line_map.map_line(tracked.finding.span.line) in report.removed_lines:
                self._removed.append(tracked)

    def apply_file_check(
        self, locator: Locator, findings: list[TrackedFinding], failed_paths: Collection[str]
    ) -> None:
        """A finding that needs another file stays, unless a check of this file alone showed it."""
        local_keys = {tracked.compute_key(locator) for tracked in self._from_file_check}
        external = [
            tracked
            for tracked in self._checked
            if tracked not in self._removed
            and len(list_involved_paths(tracked.finding)) > 1
            and tracked.compute_key(locator) not in local_keys
        ]
        self._from_file_check = findings
        self.apply_check(locator, _merge_findings(locator, findings, external), failed_paths)

    def apply_check(
        self, locator: Locator, findings: list[TrackedFinding], failed_paths: Collection[str]
    ) -> None:
        """A finding stays if it involves a file that the check could not analyze."""
        undecided = [
            tracked
            for tracked in self.list_findings(locator)
            if not list_involved_paths(tracked.finding).isdisjoint(failed_paths)
        ]
        self._checked = _merge_findings(locator, findings, undecided)
        self._provisional, self._removed = [], []


def group_by_path(
    findings: Iterable[Finding], workspace: Workspace
) -> dict[str, list[TrackedFinding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.path].append(TrackedFinding(finding, workspace))
    return groups


def _merge_findings(
    locator: Locator, preferred: Sequence[TrackedFinding], others: Sequence[TrackedFinding]
) -> list[TrackedFinding]:
    keys = {tracked.compute_key(locator) for tracked in preferred} if others else set()
    return [*preferred, *(other for other in others if other.compute_key(locator) not in keys)]
