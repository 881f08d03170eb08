"""From files to a plan: the cache, then the analysis, then the codemods."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

from inplace_fix.engine.parallel_executor import ParallelExecutor
from inplace_fix.engine.skip_reasons import describe_write, log_unreported_writes
from inplace_fix.results.buffer_findings import merge_buffer_findings
from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix_analysis.driver.analyze_project import analyze_project
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import FileError, Finding, Severity
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import WriteFacts
from inplace_fix_codemods.fixes import Rewrite
from inplace_fix_codemods.plan import FixScope, Goal, Plan, SkippedWrite
from inplace_fix_codemods.planner import create_plan
lazy from inplace_fix.engine.cache import ProjectCache
lazy from inplace_fix.engine.cache_storage import DirectoryStorage

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StaticCheckResult:
    plan: Plan
    problems: tuple[FileError, ...]
    file_count: int
    harmless_count: int
    unresolved: tuple[SkippedWrite, ...]


@dataclass(frozen=True)
class _CachedCheck:
    """`result` is valid while settings and comments filter `findings` and `writes` as they did."""

    result: StaticCheckResult
    findings: list[Finding]
    writes: list[Span]
    filter_decisions: list[bool]


class StaticCheckPipeline:
    """`everything` is `--all`, and `goal` is `--for`. `log_reasons` logs each unreported write."""

    def __init__(
        self,
        executor: ParallelExecutor,
        paths: Sequence[str],
        suppression: SuppressionFilter,
        *,
        everything: bool,
        goal: Goal | None,
        log_reasons: bool,
        refine_facts: Callable[[WriteFacts], WriteFacts] | None = None,
    ) -> None:
        self._executor = executor
        self._paths = frozenset(paths)
        self._suppression = suppression
        rewrites = frozenset(filter(suppression.settings.is_enabled, Rewrite))
        self._scope = FixScope(rewrites, self._paths, suppression.settings.allows_promotion, goal)
        self._everything = everything
        self._log_reasons = log_reasons
        self._refine_facts = refine_facts  # a result that depends on it is not cached
        self.analysis: Analysis | None = None  # stays None if the result comes from the cache

    def check_files(self, use_cache: bool) -> StaticCheckResult:
        # Analyzing one file is faster than checking the whole project for changes.
        if not use_cache or len(self._paths) <= 1:
            return self._analyze_and_plan().result
        project = self._executor.project
        cache = ProjectCache(project, DirectoryStorage(project.root))
        key = self._everything, self._scope
        cached = None if self._refine_facts else cache.load_result(key, _CachedCheck)
        if cached and cached.filter_decisions == self._apply_filter(cached.findings, cached.writes):
            logger.debug("no file has changed; the result comes from the cache")
            return cached.result
        cache.load_outcomes()
        self._executor.cache = cache
        check = self._analyze_and_plan()
        cache.save_outcomes()
        # An error such as exhausted memory can disappear without any file changing.
        cache.save_result(key, None if check.result.problems or self._refine_facts else check)
        return check.result

    def _analyze_and_plan(self) -> _CachedCheck:
        paths, suppression = self._paths, self._suppression
        self.analysis = analysis = analyze_project(self._executor, sorted(paths), self._everything)
        if refine := self._refine_facts:
            analysis.writes.update({span: refine(facts) for span, facts in analysis.writes.items()})
        findings = [f for f in analysis.findings if self._is_reportable(analysis, f)]
        enabled_findings = list(filter(suppression.is_finding_enabled, findings))
        writes = self._find_rewritable_writes(analysis)
        spans, writes_to_rewrite = [], None
        if self._everything:
            spans = [facts.span for facts in writes]
            writes_to_rewrite = [w for w in writes if not suppression.has_ignore_comment(w.span)]
        unresolved = self._find_unresolved(analysis, findings, writes)
        if self._log_reasons:
            log_unreported_writes(
                analysis, paths, findings, unresolved, suppression, self._everything
            )
        plan, plan_errors = create_plan(
            self._executor,
            analysis,
            enabled_findings,
            writes_to_rewrite,
            self._scope,
        )
        if self._everything:
            skipped_writes = (
                *plan.skipped_writes,
                *self._list_other_writes(analysis, findings, writes),
            )
            plan = replace(plan, skipped_writes=skipped_writes)
        result = StaticCheckResult(
            merge_buffer_findings(plan, analysis.writes),
            problems=(*analysis.file_errors, *plan_errors),
            file_count=len(paths) - len(analysis.file_errors),
            harmless_count=sum(facts.span not in unresolved for facts in writes),
            unresolved=tuple(starmap(SkippedWrite, sorted(unresolved.items()))),
        )
        return _CachedCheck(result, findings, spans, self._apply_filter(findings, spans))

    def _apply_filter(self, findings: list[Finding], writes: list[Span]) -> list[bool]:
        return [
            *map(self._suppression.is_finding_enabled, findings),
            *map(self._suppression.has_ignore_comment, writes),
        ]

    def _is_reportable(self, analysis: Analysis, finding: Finding) -> bool:
        """An error that a requested file reaches is reported even if the write is elsewhere."""
        return finding.path in self._paths or (
            finding.severity is Severity.ERROR
            and any(
                e.path in self._paths
                for e in analysis.entries_by_location[finding.path, finding.line]
            )
        )

    def _find_unresolved(
        self, analysis: Analysis, reportable: list[Finding], writes: list[WriteFacts]
    ) -> dict[Span, str]:
        reported_spans = {span for finding in reportable for span in finding.writes}
        reasons = {w.span: "its target may not be a tensor" for w in writes if not w.is_certain}
        reasons |= analysis.unresolved | _describe_faulty_writes(analysis)
        return {
            span: reason
            for span, reason in reasons.items()
            if span.path in self._paths and span not in reported_spans
        }

    def _list_other_writes(
        self,
        analysis: Analysis,
        reportable: list[Finding],
        candidates: list[WriteFacts],
    ) -> list[SkippedWrite]:
        """Return the writes that have no finding and are not among the `candidates` of `--all`."""
        excluded = {span for finding in reportable for span in finding.writes}
        excluded.update(analysis.non_tensor_writes, (facts.span for facts in candidates))
        goal = self._scope.goal
        reasons = analysis.unanalyzed_writes | {
            span: describe_write(facts)
            for span, facts in analysis.writes.items()
            if (facts.is_certain or span in analysis.unresolved)
            and not facts.is_array
            and (goal is None or (goal.conflicts_with(facts) and not facts.is_intentional))
        }
        reasons |= _describe_faulty_writes(analysis)
        return [
            SkippedWrite(span, reason)
            for span, reason in sorted(reasons.items())
            if span.path in self._paths and span not in excluded
        ]

    def _find_rewritable_writes(self, analysis: Analysis) -> list[WriteFacts]:
        """Return the candidates for `--all`: writes in differentiable code that have no finding."""
        reported_spans = {span for finding in analysis.findings for span in finding.writes}
        is_for_vmap = self._scope.goal is Goal.VMAP
        return [
            facts
            for span, facts in sorted(analysis.writes.items())
            if span.path in self._paths
            and span not in reported_spans
            and span not in analysis.non_tensor_writes
            and (facts.is_differentiable or (is_for_vmap and facts.breaks_vmap))
            and not facts.is_intentional
        ]


def _describe_faulty_writes(analysis: Analysis) -> dict[Span, str]:
    """Return the reason to show for a write of an input whose finding is not reported.

    An example is the `inplace=True` of a layer that another file calls.
    """
    return {
        span: f"it has a finding at {os.path.basename(finding.path)}:{finding.line}, "
        "in a file that is not an input"
        for finding in analysis.findings
        for span in finding.writes
    }
