"""Select each finding's fix: the first candidate that is safe and passes validation."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from inplace_fix_analysis.driver.executor import SerialExecutor
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import Finding, Role, Severity
from inplace_fix_codemods.candidates import (
    STALE_GRAPH,
    create_request,
    find_step_facts,
    generate_fixes,
)
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import Proposal
from inplace_fix_codemods.search import NO_KNOWN_FIX, FixSearch
from inplace_fix_codemods.validation import FaultKey, FixValidator, get_fault_key

type _Candidates = dict[Finding, Fix]


class FixSelector:
    """Each fix is validated on top of those accepted before it, so they are compatible.

    The candidates for a batch of independent findings share one validation. Each validation
    analyzes whole entry points, so one for each fix would take quadratic time.
    """

    def __init__(
        self,
        runner: SerialExecutor,
        analysis: Analysis,
        get_rejection: Callable[[Fix], str | None],
        allows_promotion: bool = False,
    ) -> None:
        self._project, self._analysis, self._get_rejection = runner.project, analysis, get_rejection
        self._allows_promotion = allows_promotion
        self._validator = FixValidator(runner, analysis)
        self._findings: Sequence[Finding] = ()
        self._searches: dict[Finding, FixSearch] = {}
        self._accepted: _Candidates = {}
        self._fix_by_fault: dict[FaultKey, Fix] = {}

    def propose_fixes(self, findings: Sequence[Finding]) -> list[Proposal]:
        self._findings = findings
        proposals: dict[Finding, Proposal] = {}
        for batch in self._create_batches():
            proposals.update((each.finding, each) for each in self._propose_for_batch(batch))
        return [proposals[finding] for finding in findings]

    def _create_batches(self) -> Iterator[list[Finding]]:
        """Errors come first. A finding comes after each earlier one that shares a line with it."""
        for severity in Severity:
            findings = [finding for finding in self._findings if finding.severity is severity]
            batches: dict[int, list[Finding]] = defaultdict(list)
            last_batch_by_line: dict[tuple[str, int], int] = {}
            for finding in findings:
                lines = self._get_involved_lines(finding)
                index = max(last_batch_by_line.get(line, -1) for line in lines) + 1
                last_batch_by_line |= dict.fromkeys(lines, index)
                batches[index].append(finding)
            yield from batches.values()

    def _get_involved_lines(self, finding: Finding) -> set[tuple[str, int]]:
        """A shared backward connects two findings only if a fix may edit it."""
        step = find_step_facts(finding, self._analysis)
        spans = [finding.span, *finding.writes, *(site.span for site in finding.clone_sites)]
        spans += [each.span for each in finding.related if step or each.role is not Role.BACKWARD]
        return {(finding.path, finding.line), *((span.path, span.line) for span in spans)}

    def _propose_for_batch(self, findings: list[Finding]) -> Iterator[Proposal]:
        requests = {
            finding: create_request(self._project, self._analysis, finding, self._allows_promotion)
            for finding in findings
            if get_fault_key(finding) not in self._fix_by_fault
        }
        self._searches = {f: FixSearch(generate_fixes(r)) for f, r in requests.items()}
        while candidates := {f: fix for f in requests if (fix := self._get_next_candidate(f))}:
            for is_safe in (False, True):  # an unsafe fix could hide the effect of a safe one
                self._evaluate_candidates(
                    {f: c for f, c in candidates.items() if c.safe == is_safe}
                )
        for finding in findings:
            search = self._searches.get(finding) or FixSearch(())
            if safe_fix := search.safe_fix or self._fix_by_fault.get(get_fault_key(finding)):
                yield Proposal(finding, (safe_fix, *search.unsafe_fixes))
                continue
            reasons = (*reversed(search.rejections), *(fix.changes for fix in search.unsafe_fixes))
            is_stale = requests[finding].has_stale_graph
            reason = STALE_GRAPH if is_stale else next(iter(reasons), NO_KNOWN_FIX)
            yield Proposal(finding, tuple(search.unsafe_fixes), reason)

    def _get_next_candidate(self, finding: Finding) -> Fix | None:
        search = self._searches[finding]
        for fix in () if get_fault_key(finding) in self._fix_by_fault else search.candidates:
            if not (rejection := self._get_rejection(fix)):
                return fix
            search.add_outcome(rejection)
        return None

    def _evaluate_candidates(self, candidates: _Candidates) -> None:
        """Bisects `candidates` if their validation fails for a reason that names no finding."""
        accepted = self._accepted.values()
        candidates = {
            finding: fix
            for finding, fix in candidates.items()
            if get_fault_key(finding) not in self._fix_by_fault
            and not (fix.safe and fix.collides_with(*accepted))
        }
        if not candidates:
            return
        outcome = self._validator.validate_fixes(candidates, self._find_related_fixes(candidates))
        if outcome is None:
            pairs, middle = list(candidates.items()), len(candidates) // 2
            for half in (pairs[:middle], pairs[middle:]) if middle else ():
                self._evaluate_candidates(dict(half))
            return
        for finding, changes in outcome.changes.items():
            self._searches[finding].add_outcome(replace(candidates[finding], changes=changes))
        safe_fixes = {f: candidates[f] for f, changes in outcome.changes.items() if not changes}
        if safe_fixes:
            self._accept_fixes(safe_fixes, outcome.remaining_faults)

    def _find_related_fixes(self, candidates: _Candidates) -> list[Fix]:
        """The accepted fixes in the files or entry points of `candidates` that fit with them."""
        get_entries = self._analysis.get_reporting_entries
        paths = {finding.path for finding in candidates}
        entries = {entry for finding in candidates for entry in get_entries(finding)}
        unsafe_fixes = [fix for fix in candidates.values() if not fix.safe]
        return [
            fix
            for finding, fix in self._accepted.items()
            if (finding.path in paths or not entries.isdisjoint(get_entries(finding)))
            and not fix.collides_with(*unsafe_fixes)
        ]

    def _accept_fixes(self, fixes: _Candidates, remaining: frozenset[FaultKey]) -> None:
        self._accepted |= fixes
        self._fix_by_fault |= {get_fault_key(finding): fix for finding, fix in fixes.items()}
        get_entries = self._analysis.get_reporting_entries
        validated_entries = {entry for finding in fixes for entry in get_entries(finding)}
        fix_by_line = {
            line: fix for f, fix in fixes.items() for line in self._get_involved_lines(f)
        }
        first, first_fix = next(iter(fixes.items()))
        for other in self._findings:
            # If validation ran every entry point that reports `other`, absent means fixed.
            is_covered = validated_entries.issuperset(get_entries(other))
            is_comparable = first.severity in (other.severity, Severity.WARNING)
            if is_covered and is_comparable and get_fault_key(other) not in remaining:
                shared_lines = sorted(fix_by_line.keys() & self._get_involved_lines(other))
                if shared_lines or len(fixes) == 1:
                    fix = fix_by_line[shared_lines[0]] if shared_lines else first_fix
                    self._fix_by_fault.setdefault(get_fault_key(other), fix)
