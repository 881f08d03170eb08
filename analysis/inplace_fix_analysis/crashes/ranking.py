"""Collect the candidates of a crash from all sources, and select those to report."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched

from inplace_fix_analysis.crashes.facts import (
    MIN_CONFIRMED_SCORE,
    CandidateWrite,
    CrashFacts,
    CrashKind,
    MissingEvidence,
)
from inplace_fix_analysis.crashes.syntax_matching import iterate_syntactic_candidates
from inplace_fix_analysis.crashes.trace_matching import MatchTask, TraceMatch, match_trace
from inplace_fix_analysis.driver.executor import SerialExecutor
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import FileError, Finding, Severity
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryPoint, find_entries_at_lines
from inplace_fix_analysis.project.naming_heuristics import is_test_path
from inplace_fix_analysis.source import Span

logger = logging.getLogger(__name__)

MAX_LISTED_CANDIDATES = 5
_STATIC_SCORES = {Severity.ERROR: 3, Severity.WARNING: 1}
_MIN_LISTED_SCORE = 1
_MAX_SCORE_GAP = 1  # a candidate within this of the best is an alternative to it
_MAX_TIES = 2  # with more, the best candidate is only a guess
_BATCH_SIZE = 24
_MAX_ENTRIES = 240


def find_candidates(
    runner: SerialExecutor, analysis: Analysis, crash: CrashFacts
) -> tuple[list[CandidateWrite], list[FileError]]:
    """The candidates are in order of score. One that static analysis reports has that finding."""
    if crash.kind is CrashKind.UNLOCATED:
        return [], []
    static = {
        (finding.path, finding.line): finding
        for finding in sorted(analysis.findings, key=lambda f: f.severity is Severity.ERROR)
        if finding.rule in crash.rules
    }
    syntactic = list(iterate_syntactic_candidates(runner.project, crash))
    matches: list[TraceMatch] = []
    errors: list[FileError] = []
    candidates = _merge_candidates(syntactic, matches, static)
    entries = list(
        dict.fromkeys(_iterate_entries(runner.project, analysis, crash, static.values()))
    )
    for batch in batched(entries[:_MAX_ENTRIES], _BATCH_SIZE, strict=False):
        for match in runner.run(match_trace, [MatchTask(e.path, e, crash) for e in batch]):
            if isinstance(match, FileError):
                errors.append(match)
            else:
                matches.append(match)
        candidates = _merge_candidates(syntactic, matches, static)
        if crash.save_stack or crash.kind is CrashKind.AT_WRITE:
            if candidates and candidates[0].score >= MIN_CONFIRMED_SCORE:
                break
    if len(entries) <= _MAX_ENTRIES:
        candidates = _confirm_by_elimination(candidates)
    for score, finding, *_ in candidates:
        logger.info("%s:%d: matches the log with score %d", finding.path, finding.line, score)
    return candidates, errors


def _iterate_entries(
    project: Project, analysis: Analysis, crash: CrashFacts, findings: Iterable[Finding]
) -> Iterator[EntryPoint]:
    """The code of the log's frames, then that of static findings, then all code that writes."""

    def find_entries(span: Span) -> list[EntryPoint]:
        return find_entries_at_lines(project.get_module(span.path), [span.line])

    frames = *crash.save_stack, *crash.stack
    paths = {frame.path for frame in frames}
    for frame in frames:
        yield from find_entries(frame)
    for finding in sorted(findings, key=lambda f: (f.severity.value, f.path not in paths)):
        yield from analysis.get_reporting_entries(finding)[:2]
    for _, path, line in analysis.candidate_errors:
        yield from find_entries(Span(path, line, 0, line, 0))
    for span in sorted(analysis.writes, key=lambda span: (span.path not in paths, span)):
        if not is_test_path(span.path, project.root):
            yield from find_entries(span)


def _merge_candidates(
    syntactic: list[CandidateWrite],
    matches: list[TraceMatch],
    static: dict[tuple[str, int], Finding],
) -> list[CandidateWrite]:
    """Keep the best candidate of each line. A target that some pass resolved needs a link."""
    resolved = {line for match in matches for line in match.resolved_lines}
    traced = [candidate for match in matches for candidate in match.candidates]
    unlinked = syntactic + [
        s for s in traced if s.missing_evidence is MissingEvidence.UNKNOWN_TARGET
    ]
    linked = [s for s in traced if s.missing_evidence is not MissingEvidence.UNKNOWN_TARGET]
    unresolved = [s for s in unlinked if (s.finding.path, s.finding.line) not in resolved]
    unmatched = [CandidateWrite(0, finding) for finding in static.values()]
    best: dict[tuple[str, int], CandidateWrite] = {}
    for candidate in sorted([*linked, *unresolved, *unmatched], key=lambda s: (-s.score, s.order)):
        key = candidate.finding.path, candidate.finding.line
        if finding := static.get(key):
            score = candidate.score + (
                0 if candidate.missing_evidence else _STATIC_SCORES[finding.severity]
            )
            is_error = finding.severity is Severity.ERROR
            candidate = candidate._replace(score=score, finding=finding, is_static_error=is_error)
        best.setdefault(key, candidate)
    listed = (candidate for candidate in best.values() if candidate.score >= _MIN_LISTED_SCORE)
    return sorted(listed, key=lambda candidate: -candidate.score)


def _confirm_by_elimination(candidates: list[CandidateWrite]) -> list[CandidateWrite]:
    """All other writes were followed and do not fit, so one that stands out must be the cause."""
    if not candidates or candidates[0].score >= MIN_CONFIRMED_SCORE:
        return candidates
    # If unknown code receives the tensor, it may pass that to a callback of the project.
    bonus = 2 * any(
        candidate.missing_evidence is MissingEvidence.UNKNOWN_CALL for candidate in candidates
    )
    rescored = (
        s._replace(score=min(s.score + bonus, MIN_CONFIRMED_SCORE - 1))
        if s.missing_evidence is MissingEvidence.UNKNOWN_TARGET
        else s
        for s in candidates
    )
    best, *others = sorted(rescored, key=lambda candidate: -candidate.score)
    is_unique = not others or others[0].score < best.score
    if is_unique and best.missing_evidence in (
        MissingEvidence.UNKNOWN_TARGET,
        MissingEvidence.UNKNOWN_LAYER,
    ):
        best = best._replace(score=MIN_CONFIRMED_SCORE)
    return [best, *others]


def select_candidates(
    candidates: list[CandidateWrite], crash: CrashFacts
) -> list[tuple[CandidateWrite, Finding]]:
    """Pair each candidate to report with its finding as displayed, in order of rank.

    The best candidate is an error, as are the other writes to its tensor that the versions imply.
    Close alternatives follow, as errors only if static analysis shows a fault there too.
    The list is empty if the evidence for the best one does not suffice.
    """
    if not candidates or candidates[0].score < MIN_CONFIRMED_SCORE:
        return []
    best, *others = candidates
    same_tensor = [
        candidate
        for candidate in others
        if best.tensor_key
        and (candidate.entry, candidate.tensor_key) == (best.entry, best.tensor_key)
        and candidate.score >= max(best.score - 3, MIN_CONFIRMED_SCORE)
    ]
    culprits = [best, *same_tensor][: crash.write_count or 1]
    others = [candidate for candidate in others if candidate not in culprits]
    if sum(candidate.score == best.score for candidate in others) > _MAX_TIES:
        if not best.is_static_error:
            return []
    close = [s for s in others if s.score >= best.score - _MAX_SCORE_GAP or best.missing_evidence]
    groups = [culprits, *([candidate] for candidate in close)][:MAX_LISTED_CANDIDATES]
    selected = []
    for rank, group in enumerate(groups, 1):
        prefix = f"candidate {rank} of {len(groups)}: " if close or best.missing_evidence else ""
        for candidate in group:
            is_error = rank == 1 or (candidate.is_static_error and not best.missing_evidence)
            severity = Severity.ERROR if is_error else Severity.WARNING
            message = prefix + candidate.finding.message
            selected.append(
                (candidate, replace(candidate.finding, severity=severity, message=message))
            )
    return selected
