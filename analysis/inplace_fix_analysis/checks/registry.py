"""The functions that turn a trace into findings."""

from collections.abc import Callable, Iterable

lazy from inplace_fix_analysis.checks.context import CheckContext
lazy from inplace_fix_analysis.findings import Finding

type Check = Callable[[CheckContext], Iterable[Finding]]

CHECKS: list[Check] = []


def register_check(check: Check) -> Check:
    CHECKS.append(check)
    return check
