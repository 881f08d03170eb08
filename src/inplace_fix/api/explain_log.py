"""From the crashes in a log to findings and fixes, for the project in the working directory."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from inplace_fix.api.result import Result
from inplace_fix.api.static_check import open_document
from inplace_fix.crash_logs.frame_mapping import FrameMapper
from inplace_fix.crash_logs.tracebacks import LoggedCrash
from inplace_fix.engine.parallel_executor import ParallelExecutor, ProgressCallback
from inplace_fix.paths import get_relative_path
from inplace_fix.reports.error_explanations import create_crash_facts, explain_error_message
from inplace_fix.results.fix_set import choose_fixes
from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix.settings import load_settings
from inplace_fix.text_formatting import format_count
from inplace_fix.workspace.discovery import FileDiscovery, find_root, is_notebook
from inplace_fix.workspace.files import Workspace
from inplace_fix.workspace.python_environment import find_search_paths
from inplace_fix_analysis.crashes.facts import CandidateWrite, CrashFacts, CrashKind
from inplace_fix_analysis.crashes.ranking import (
    MAX_LISTED_CANDIDATES,
    find_candidates,
    select_candidates,
)
from inplace_fix_analysis.driver.analyze_project import analyze_project
from inplace_fix_analysis.driver.project_result import Analysis, PassSummary
from inplace_fix_analysis.findings import FileError, Finding, Severity
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.source import SourceError
from inplace_fix_codemods.fixes import Rewrite
from inplace_fix_codemods.plan import FixScope, Plan, Proposal
from inplace_fix_codemods.planner import create_plan

logger = logging.getLogger(__name__)

_MAX_CRASHES = 4
_SUPPRESSED = "a setting or a comment suppresses this finding"
_RUN_ADVICE = "`inplace-fix run -- CMD` observes the write"
_ANOMALY_ADVICE = f"torch.autograd.set_detect_anomaly(True) logs the save, and {_RUN_ADVICE}"


class CrashExplainer:
    """`log_name` is the path under which a crash without a write is listed in `problems`."""

    def __init__(
        self,
        crashes: Sequence[LoggedCrash],
        log_name: str,
        *,
        select: Iterable[str] = (),
        ignore: Iterable[str] = (),
        python: str | None = None,
    ) -> None:
        self._log_name = log_name
        root = find_root([os.path.realpath(os.curdir)])
        settings = load_settings(root).apply_overrides(select, ignore)
        paths, documents = FileDiscovery(root, settings).find_files([root]), []
        for path in list(filter(is_notebook, paths)):
            try:
                documents.append(open_document(path, None))
            except SourceError:
                paths.remove(path)
        self._paths = paths
        package_paths = find_search_paths(root, settings.python if python is None else python)
        overlay = {document.source.path: document.source for document in documents}
        self._project = Project(root, overlay, paths, package_paths)
        self._workspace = Workspace(root, self._project.get_source, documents)
        self._workspace.record_signatures(paths)
        self._suppression = SuppressionFilter(self._workspace, settings)
        self._mapper = FrameMapper(self._workspace, paths)
        self._crashes = self._map_distinct_crashes(crashes)

    @property
    def has_project_frames(self) -> bool:
        return any(facts.stack or facts.save_stack for facts in self._crashes)

    def explain_crashes(
        self, *, unsafe_fixes: bool, progress: ProgressCallback | None, processes: int
    ) -> Result:
        """The parameters are as for `check`."""
        selected: dict[tuple[str, int], tuple[CandidateWrite, Finding]] = {}
        problems: list[FileError] = []
        notes = list(self._describe_mapping())
        with ParallelExecutor(self._project, processes, progress) as executor:
            analysis = analyze_project(executor, self._paths)
            for facts, message in self._crashes.items():
                stacks = facts.save_stack, facts.stack
                lines = (self._workspace.format_line(s[0]) if s else "no frame" for s in stacks)
                logger.info("the log has a save at %s, raised at %s", *lines)
                candidates, errors = find_candidates(executor, analysis, facts)
                problems += errors
                pairs = select_candidates(candidates, facts)
                for candidate, finding in pairs:
                    selected.setdefault((finding.path, finding.line), (candidate, finding))
                if not pairs:
                    problems.append(FileError(self._log_name, self._describe_failure(facts)))
                    notes += self._describe_candidates(candidates[:MAX_LISTED_CANDIDATES])
                if (facts.message or not pairs) and (explanation := explain_error_message(message)):
                    notes += explanation.hints
                is_open = not pairs or pairs[0][1].message != pairs[0][0].finding.message
                if is_open and facts.kind is CrashKind.OVERWRITTEN:
                    notes.append(_RUN_ADVICE if facts.save_stack else _ANOMALY_ADVICE)
            plan, errors = self._plan_fixes(executor, analysis, list(selected.values()))
        errors_left = sum(
            finding.severity is Severity.ERROR and (finding.path, finding.line) not in selected
            for finding in analysis.findings
        )
        if errors_left:
            count = format_count(errors_left, "other error")
            notes.append(f"the project has {count} (see `inplace-fix .`)")
        problems += (e for e in analysis.file_errors if e.path in self._mapper.changed_paths)
        return Result(
            self._workspace,
            plan,
            choose_fixes(plan, unsafe_fixes=unsafe_fixes),
            problems=tuple(dict.fromkeys([*problems, *errors])),
            files=len(self._paths),
            scope="for the crash in the log",
            notes=tuple(dict.fromkeys(notes)),
        )

    def _map_distinct_crashes(self, crashes: Sequence[LoggedCrash]) -> dict[CrashFacts, str]:
        """Every rank reports the same crash, and a launcher repeats it in less detail."""
        messages: dict[CrashFacts, str] = {}
        for crash in crashes:
            stacks = map(self._mapper.map_frames, (crash.frames, crash.forward_frames))
            messages[create_crash_facts(crash.kind, crash.message, *stacks)] = crash.message
        distinct: dict[CrashFacts, str] = {}
        latest_first = reversed(messages)
        for facts in sorted(latest_first, key=lambda f: (not f.save_stack, -len(f.stack))):
            if not any(_is_repetition(facts, other) for other in distinct):
                distinct[facts] = messages[facts]
        return dict(list(distinct.items())[:_MAX_CRASHES])

    def _describe_mapping(self) -> Iterator[str]:
        if not self.has_project_frames:
            yield f"no frame of the log is in the project at {self._workspace.root}"
        for path in sorted(self._mapper.changed_paths):
            yield f"{get_relative_path(path)} has changed since the log was written"

    def _describe_candidates(self, candidates: list[CandidateWrite]) -> Iterator[str]:
        """These have too little evidence to be findings, or to be fixed."""
        for rank, (_, finding, *_) in enumerate(candidates, 1):
            code = self._project.get_source(finding.path).lines[finding.line - 1].strip()
            location = self._workspace.locate_finding(finding).file_and_line
            yield f"candidate {rank} of {len(candidates)}: {location}: {code}"

    def _describe_failure(self, facts: CrashFacts) -> str:
        location = f" at {self._workspace.format_line(facts.stack[0])}" if facts.stack else ""
        return f"the log shows a crash{location}, but its write was not identified"

    def _plan_fixes(
        self,
        executor: ParallelExecutor,
        analysis: Analysis,
        selected: list[tuple[CandidateWrite, Finding]],
    ) -> tuple[Plan, list[FileError]]:
        """The log chooses the findings, but only static analysis can show that a fix is safe."""
        fixable = [
            candidate
            for candidate, _ in selected
            if (candidate.finding.writes or candidate.finding.clone_sites)
            and self._suppression.is_finding_enabled(candidate.finding)
        ]
        if any(candidate.finding not in analysis.findings for candidate in fixable):
            analysis = _analyze_candidates(executor, analysis, fixable)
        rewrites = frozenset(filter(self._suppression.settings.is_enabled, Rewrite))
        scope = FixScope(rewrites, frozenset(self._paths))
        plan, errors = create_plan(executor, analysis, [s.finding for s in fixable], None, scope)
        planned = {p.finding: p for p in self._suppression.filter_plan(plan).proposals}
        proposals = []
        for candidate, finding in selected:
            reason = None if self._suppression.is_finding_enabled(finding) else _SUPPRESSED
            proposal = planned.get(candidate.finding, Proposal(finding, (), reason))
            proposals.append(replace(proposal, finding=finding))
        return Plan(tuple(proposals)), errors


def _is_repetition(facts: CrashFacts, other: CrashFacts) -> bool:
    """Whether `facts` adds nothing to `other`, which has at least as many frames."""
    return (
        facts.rules == other.rules
        and set(facts.stack) <= set(other.stack)
        and set(facts.save_stack) <= set(other.save_stack)
    )


def _analyze_candidates(
    executor: ParallelExecutor, static: Analysis, candidates: list[CandidateWrite]
) -> Analysis:
    """Run the precise passes of `--all` on the candidates' files, and add their findings."""
    paths = {
        path for candidate in candidates for path in static.get_related_paths(candidate.finding)
    }
    paths.update(candidate.entry.path for candidate in candidates if candidate.entry)
    analysis = analyze_project(executor, sorted(paths), is_precise=True)
    for _, finding, entry, *_ in candidates:
        analysis.findings.append(finding)
        entries = analysis.entries_by_location.setdefault((finding.path, finding.line), set())
        for reporter in filter(None, [entry, *static.get_reporting_entries(finding)]):
            entries.add(reporter)
            inlines_all = PassSummary(set(), frozenset(), 0, True)
            analysis.pass_summaries.setdefault(reporter, inlines_all)
    return analysis
