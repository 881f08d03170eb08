"""The budget of each caller search."""

from collections import defaultdict

from inplace_fix_analysis.driver.task_types import (
    EntryResult,
)
from inplace_fix_analysis.project.entry_points import EntryPoint


class SearchCosts:
    """Tracks which searches have reached each entry point, and what they have cost."""

    def __init__(self, results: dict[EntryPoint, EntryResult]) -> None:
        self._results = results
        self._accessor_roots: set[EntryPoint] = set()
        self._roots: dict[EntryPoint, set[EntryPoint]] = defaultdict(set)
        self._callers_by_root: dict[EntryPoint, set[EntryPoint]] = defaultdict(set)

    def add_root(self, entry: EntryPoint) -> None:
        self._roots[entry].add(entry)

    def add_accessor(self, entry: EntryPoint) -> None:
        """Code that accesses submodules refers to no class, so it starts a search of its own."""
        self.add_root(entry)
        self._accessor_roots.add(entry)

    def leads_to_accessor(self, entry: EntryPoint) -> bool:
        return not self._accessor_roots.isdisjoint(self._roots[entry])

    def add_caller(self, caller: EntryPoint, callee: EntryPoint) -> None:
        for root in tuple(self._roots[callee]):
            self._roots[caller].add(root)
            self._callers_by_root[root].add(caller)

    def get_lowest_cost(self, entry: EntryPoint) -> int:
        """The cost so far of the cheapest search that has reached `entry`."""
        return min(map(self._get_search_cost, self._roots[entry] or [entry]))

    def _get_search_cost(self, root: EntryPoint) -> int:
        return sum(self._results[entry].cost for entry in {root, *self._callers_by_root[root]})
