"""Path conditions as bit sets.

Each undecided branch condition has two bits, one for each outcome. A guard is the set of outcomes
that lead to an event, so events can occur in one execution only if the union of their guards is
consistent.
"""

from typing import NamedTuple

from inplace_fix_analysis.limits import LIMITS

Guard = int

UNCERTAIN: Guard = 1  # possible but not proven: can block a rewrite, never causes a finding
CALLER_DEPENDENT: Guard = 4  # depends on code outside the project: at most a warning
CAVEATS: Guard = UNCERTAIN | CALLER_DEPENDENT

_YES_BITS = int("01" * LIMITS.max_conditions, 2)


class BranchCondition(NamedTuple):
    """The guard of each outcome. None means that the outcome is impossible."""

    yes: Guard | None
    no: Guard | None

    def negate(self) -> BranchCondition:
        return BranchCondition(self.no, self.yes)


ALWAYS = BranchCondition(0, None)
NEVER = BranchCondition(None, 0)


class BudgetExceeded(Exception):
    """The pass has exceeded `LIMITS.max_steps` or `LIMITS.max_conditions`."""


def is_contradictory(guard: Guard) -> bool:
    return guard & guard >> 1 & _YES_BITS != 0


def negate_outcomes(guard: Guard) -> Guard:
    """The opposite of each outcome in `guard`."""
    return (guard & _YES_BITS) << 1 | guard >> 1 & _YES_BITS


def split_outcomes(guard: Guard) -> list[Guard]:
    """Each outcome in `guard`, as a guard of its own."""
    outcomes = []
    while guard:
        outcomes.append(guard & -guard)
        guard ^= outcomes[-1]
    return outcomes


def differ_in_one_outcome(first: Guard, second: Guard) -> bool:
    difference = first ^ second
    length = difference.bit_length()
    is_pair = length > 0 and length % 2 == 0 and difference >> length - 2 == 0b11
    return is_pair and difference.bit_count() == 2


class ConditionTable:
    """Allocates the bits of branch conditions, and records the infeasible sets of outcomes."""

    def __init__(self, is_precise: bool) -> None:
        self.count = 2  # the first two bit pairs are reserved for `CAVEATS`
        self._is_precise = is_precise  # otherwise a condition takes its expected outcome
        self._infeasible: dict[int, list[Guard]] = {}  # by the position of their highest bit
        self._last_outcomes: Guard = 0  # the union of those highest bits

    def create_condition(self, yes: Guard = 0, no: Guard = 0) -> BranchCondition:
        if not self._is_precise and (yes | no) & UNCERTAIN:
            return ALWAYS if no & UNCERTAIN else NEVER
        return BranchCondition(*self.create_guard_pair(yes, no))

    def create_guard_pair(self, yes: Guard = 0, no: Guard = 0) -> tuple[Guard, Guard]:
        """Two guards that exclude each other."""
        if self.count == LIMITS.max_conditions:
            raise BudgetExceeded
        bit = 1 << 2 * self.count
        self.count += 1
        return bit | yes, bit << 1 | no

    def create_exclusive_guards(self, count: int) -> list[Guard]:
        guards, rest = [], 0
        for _ in range(count - 1):
            yes, no = self.create_guard_pair()
            guards.append(rest | yes)
            rest |= no
        return [*guards, rest]

    def mark_infeasible(self, guard: Guard) -> None:
        guard &= ~CAVEATS
        if guard and not is_contradictory(guard):
            self._infeasible.setdefault(guard.bit_length(), []).append(guard)
            self._last_outcomes |= 1 << guard.bit_length() - 1

    def is_feasible(self, guard: Guard) -> bool:
        if is_contradictory(guard):
            return False
        outcomes = guard & self._last_outcomes
        while outcomes:
            last = outcomes.bit_length()
            if any(excluded & guard == excluded for excluded in self._infeasible[last]):
                return False
            outcomes ^= 1 << last - 1
        return True

    def combine_and(self, first: BranchCondition, second: BranchCondition) -> BranchCondition:
        yes = None if first.yes is None or second.yes is None else first.yes | second.yes
        if yes is None or is_contradictory(yes):
            return NEVER
        return self.combine_cases([yes], [no for no in (first.no, second.no) if no is not None])

    def combine_or(self, first: BranchCondition, second: BranchCondition) -> BranchCondition:
        return self.combine_and(first.negate(), second.negate()).negate()

    def combine_cases(self, yes: list[Guard], no: list[Guard]) -> BranchCondition:
        """A condition that is true under any guard of `yes` and false under any of `no`."""
        if not yes or not no:
            return ALWAYS if yes else NEVER
        if len(yes) == len(no) == 1:
            return BranchCondition(yes[0], no[0])
        holds, fails = self.create_guard_pair(intersect_guards(yes), intersect_guards(no))
        for outcome, others in ((holds, no), (fails, yes)):
            for guard in others:
                self.mark_infeasible(outcome | guard)
        return BranchCondition(holds, fails)


def intersect_guards(guards: list[Guard]) -> Guard:
    shared = guards[0]
    for guard in guards:
        shared &= guard
    return shared
