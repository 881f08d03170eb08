"""The search for a fix, shared by static validation and by validation through a run."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from inplace_fix_codemods.fixes import Fix

NO_KNOWN_FIX = "no known rewrite fixes it"
MAX_ATTEMPTS = 8
MAX_UNSAFE_FIXES = 2

# Returns the fix, with `changes` updated, if it removes the fault. Otherwise returns the reason
# for the rejection, or None if that reason is of no interest to the user.
type Evaluator = Callable[[Fix], Fix | str | None]


class FixSearch:
    """`candidates` yields the fixes to evaluate, lazily. Each outcome goes to `add_outcome`."""

    def __init__(self, candidates: Iterable[Fix], max_attempts: int = MAX_ATTEMPTS) -> None:
        self.safe_fix: Fix | None = None
        self.unsafe_fixes: list[Fix] = []
        self.rejections: list[str] = []
        # Capturing `self` would form a cycle that keeps the candidates' syntax trees in memory.
        unsafe_fixes = self.unsafe_fixes
        eligible = (f for f in candidates if f.safe or len(unsafe_fixes) < MAX_UNSAFE_FIXES)
        self.candidates = islice(remove_duplicate_fixes(eligible), max_attempts)

    def add_outcome(self, outcome: Fix | str | None) -> None:
        if isinstance(outcome, str):
            self.rejections.append(outcome)
        elif outcome and outcome.safe:
            self.safe_fix = outcome
        elif outcome and len(self.unsafe_fixes) < MAX_UNSAFE_FIXES:
            self.unsafe_fixes.append(outcome)


def search_fixes(
    candidates: Iterable[Fix], evaluate: Evaluator, max_attempts: int = MAX_ATTEMPTS
) -> FixSearch:
    """Evaluate `candidates` in order, until one is safe."""
    search = FixSearch(candidates, max_attempts)
    while not search.safe_fix and (fix := next(search.candidates, None)):
        search.add_outcome(evaluate(fix))
    return search


def remove_duplicate_fixes(fixes: Iterable[Fix]) -> Iterator[Fix]:
    seen = set()
    for fix in fixes:
        if fix.edits not in seen:
            seen.add(fix.edits)
            yield fix
