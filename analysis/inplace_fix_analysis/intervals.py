"""The ranges that basic indexing selects, and whether two of them are provably disjoint.

The interpreter and the syntactic alias check each derive their own bounds.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple


class Bound(NamedTuple):
    """The integer `factor * symbol`, or the constant `factor` if `symbol` is None."""

    factor: int
    symbol: Hashable = None
    is_size: bool = False  # `symbol` is not negative

    def scale_by(self, factor: int) -> Bound:
        return self._replace(factor=self.factor * factor)

    def is_at_most(self, other: Bound) -> bool:
        """As positions on one axis, where a negative bound counts from the end."""
        if self.symbol != other.symbol:
            return False
        has_known_sign = self.symbol is None or (self.is_size and self.factor > 0)
        is_ordered = self.factor < other.factor and (self.factor < 0) == (other.factor < 0)
        return self.factor == other.factor or (has_known_sign and is_ordered)


type Range = tuple[Bound | None, Bound | None]  # None is an omitted or unknown bound


class Interval(NamedTuple):
    axis: int  # negative after an ellipsis
    start: Bound | None
    stop: Bound | None


def create_index_range(index: int) -> Range:
    return Bound(index), None if index == -1 else Bound(index + 1)


def create_intervals(parts: Sequence[Range | EllipsisType]) -> Iterator[Interval]:
    """`parts` are those of an index, without the ones that add an axis."""
    offset = 0
    for position, part in enumerate(parts):
        if part is ...:
            offset = len(parts)
        elif any(part):
            yield Interval(position - offset, *part)


def are_disjoint(first: Iterable[Interval], second: Sequence[Interval]) -> bool:
    """For two selections from one tensor whose elements do not overlap."""
    return any(
        one.axis == other.axis and stop and start and stop.is_at_most(start)
        for one in first
        for other in second
        for stop, start in ((one.stop, other.start), (other.stop, one.start))
    )
