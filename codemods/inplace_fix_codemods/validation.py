"""Validate fixes statically: the result must compile, lose their findings, and gain no error."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from inplace_fix_analysis.driver.analyze_project import analyze_tasks
from inplace_fix_analysis.driver.executor import SerialExecutor
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.driver.task_types import AnalysisTask
from inplace_fix_analysis.driver.tasks import apply_edits
from inplace_fix_analysis.findings import Finding, Severity
from inplace_fix_analysis.project import entry_points
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import Blocker
from inplace_fix_codemods.edited_source import EditedSource, apply_fixes
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix, group_edits_by_path
from inplace_fix_codemods.registry import Insertions

_VALIDATION_TASK = AnalysisTask("", False, is_precise=True, is_validation=True)

type FaultKey = tuple[Rule, str, int]  # the rule, the path, and the line in the unedited file


def get_fault_key(finding: Finding) -> FaultKey:
    return finding.rule, finding.path, finding.line


class ValidationOutcome(NamedTuple):
    # For each finding that its candidate removes: why that fix is unsafe, or None.
    changes: dict[Finding, str | None]
    remaining_faults: frozenset[FaultKey]  # with the safe candidates applied


class FixValidator:
    def __init__(self, runner: SerialExecutor, analysis: Analysis) -> None:
        self._runner, self._project, self._analysis = runner, runner.project, analysis

    def validate_fixes(
        self, candidates: dict[Finding, Fix], accepted: list[Fix]
    ) -> ValidationOutcome | None:
        """Apply `candidates` on top of `accepted`. None if that is invalid or adds an error.

        The findings must have one severity, and no candidate may depend on another.
        """
        get_entries = self._analysis.get_reporting_entries
        # One entry point can show that a fix fails or is unsafe, but safety requires all of them.
        entries = {entry for finding in candidates for entry in get_entries(finding)[:1]}
        unsafe: dict[Finding, str | None] = {}
        while outcome := self._analyze_fixes(entries, candidates, accepted):
            unsafe |= {finding: changes for finding, changes in outcome.changes.items() if changes}
            safe = {f: candidates[f] for f, changes in outcome.changes.items() if not changes}
            affected = {entry for finding in safe for entry in get_entries(finding)}
            affected.update(self._analysis.get_observing_entries(*safe))
            if not safe or (len(safe) == len(candidates) and affected == entries):
                return outcome._replace(changes=unsafe | outcome.changes)
            entries, candidates = affected, safe
        return None

    def _analyze_fixes(
        self, entries: set[EntryPoint], candidates: dict[Finding, Fix], accepted: list[Fix]
    ) -> ValidationOutcome | None:
        try:
            files = apply_fixes([*accepted, *candidates.values()], self._project.get_source)
        except ValueError:
            return None
        new_edits = group_edits_by_path(candidates.values()).items()
        if not all(files[path].is_compilable(edits) for path, edits in new_edits):
            return None
        template = _VALIDATION_TASK._replace(edited_sources=tuple(f.source for f in files.values()))
        project = apply_edits(self._project, template)
        seeds = set(entries)
        for path, edits in new_edits:
            lines = files[path].get_new_lines(edits)
            seeds.update(entry_points.find_entries_at_lines(project.get_module(path), lines))
        copies = _find_copies(files, candidates)
        all_copies = frozenset().union(*copies.values())
        names = frozenset(entry.top_name for entry in seeds)
        template = template._replace(
            target_names=names,
            inserted_copies=all_copies,
            hooked_layers=self._analysis.hooked_layers,
        )
        tasks = self._analysis.create_tasks(seeds, template)
        after = analyze_tasks(self._runner, tasks, self._analysis.trained_entries)
        remaining = self._find_remaining_faults(after, entries, files, candidates)
        if remaining is None:
            return None
        blockers = {span: blocker for span, blocker in after.copy_blockers.items() if blocker}
        shared_blockers = [blocker for span, blocker in blockers.items() if span not in all_copies]
        changes = {}
        for finding, fix in candidates.items():
            own = [after.copy_blockers.get(span, Blocker.NOT_A_TENSOR) for span in copies[finding]]
            if Blocker.NOT_A_TENSOR not in own and get_fault_key(finding) not in remaining:
                changes[finding] = next(filter(None, [fix.changes, *own, *shared_blockers]), None)
        return ValidationOutcome(changes, remaining)

    def _find_remaining_faults(
        self,
        after: Analysis,
        entries: set[EntryPoint],
        files: dict[str, EditedSource],
        findings: Collection[Finding],
    ) -> frozenset[FaultKey] | None:
        """None if the fixes for `findings` have added an error."""
        paths = {finding.path for finding in findings}
        severities: dict[FaultKey, Severity] = {}
        for other in after.findings:
            # Another entry point may report what any caller could cause, but no actual one does.
            reporters = after.entries_by_location[other.path, other.line]
            if not entries or not reporters.isdisjoint(entries):
                file = files.get(other.path)
                line = file.get_original_line(other.line) if file else other.line
                severities[other.rule, other.path, line] = other.severity
                # The script ruled this error out before the fix, so the fix causes it.
                is_new = (other.path, line) not in self._analysis.entries_by_location
                is_certain = other.severity is Severity.ERROR and not all(e.name for e in reporters)
                if is_new and is_certain and other.path in paths:
                    return None
        errors = (key for key, severity in severities.items() if severity is Severity.ERROR)
        if after.file_errors or any(key not in self._analysis.candidate_errors for key in errors):
            return None
        # An error that becomes a warning is fixed for every caller within the project.
        unfixed = {Severity.ERROR, *(finding.severity for finding in findings)}
        return frozenset(key for key, severity in severities.items() if severity in unfixed)


def _find_copies(
    files: dict[str, EditedSource], candidates: dict[Finding, Fix]
) -> dict[Finding, list[Span]]:
    """The insertions of each candidate that the program must not be able to observe."""
    spans: dict[tuple[Edit, Insertions], list[Span]] = defaultdict(list)
    for path, edits in group_edits_by_path(candidates.values()).items():
        for edit, kind, span in files[path].find_insertions(edits):
            spans[edit, kind].append(span)
    return {
        finding: [s for e in fix.edits for s in spans[e, fix.rewrite.spec.validated_insertions]]
        for finding, fix in candidates.items()
    }
