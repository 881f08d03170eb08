"""The result of comparing two runs."""

from dataclasses import dataclass

from inplace_fix_harness.probe.protocol import CodeLocation


@dataclass(frozen=True)
class Difference:
    """`error` and `tolerance` are relative to the value's scale; None if dtype or shape differ."""

    name: str
    detail: str
    site: CodeLocation | None = None
    step: int = 0
    process: str = ""
    error: float | None = None
    tolerance: float | None = None


@dataclass(frozen=True)
class Evidence:
    """Counts of the values that both versions produced."""

    compared: int = 0
    identical: int = 0
    informative: int = 0  # finite, non-zero and reproducible enough to show a change
    gradients: int = 0
    zero_gradients: int = 0
    nan_gradients: int = 0
    informative_gradients: int = 0
    nondeterministic: int = 0  # vary too much between runs of the original to count
    differing: int = 0
    largest_error: float = 0.0  # among the values that agree
    noise: float | None = None  # relative error between runs of the original, if measured
    devices: tuple[str, ...] = ()
    processes: int = 0


@dataclass(frozen=True)
class Comparison:
    difference: Difference | None  # the first
    evidence: Evidence
    has_rounding_error: bool  # a value differed by rounding, at most a step after `difference`
    forward_agrees: bool  # `difference`, if any, arose in or after a backward pass
    has_missing_value: bool  # one run lacks a gradient or a parameter of the other
    is_indirect: bool  # `difference` is in a stored activation or a written text file
    is_auxiliary: bool  # only exported values, live state or text differ
    is_reproducible: bool  # False if `difference` is in a value that varies between runs

    @property
    def is_identical(self) -> bool:
        return not self.difference and self.evidence.identical == self.evidence.compared
