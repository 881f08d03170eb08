"""Decides how far the callers of code that hooks an unknown model are searched for that model."""

from collections.abc import Iterator
from contextlib import suppress

from inplace_fix_analysis.driver.task_types import EntryResult
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.call_sites import select_callers
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.module import is_main_guard
from inplace_fix_analysis.project.references import find_caller_files
from inplace_fix_analysis.source import SourceError


class HookSearch:
    """A cheap search follows every caller, and an expensive one only those that a script calls."""

    def __init__(self, project: Project) -> None:
        self.is_truncated = False  # a limit ended it before a script, which may hook any layer
        self._project = project
        self._searched: set[EntryPoint] = set()
        self._without_script: set[EntryPoint] = set()

    def select_entry(self, result: EntryResult, cost: int, depth: int) -> bool:
        """Whether the callers of `result` are run next. `cost` is that of its search so far."""
        entry = result.entry
        is_new = entry.name != "" and entry not in self._searched
        if self.is_truncated or not (is_new and result.hooks_unknown_module):
            return False
        is_too_deep = depth >= LIMITS.max_search_depth
        if is_too_deep or cost >= LIMITS.max_exhaustive_search_cost:
            if not self._is_called_by_script(entry):
                return False
            if is_too_deep or cost >= LIMITS.max_training_search_cost:
                self.is_truncated = True
                return False
        self._searched.add(entry)
        return True

    def _is_called_by_script(self, entry: EntryPoint) -> bool:
        """By names alone, through any number of callers."""
        pending, visited = [entry], {entry}
        for callee in pending:
            for caller in () if callee in self._without_script else self._iterate_callers(callee):
                if not caller.name:
                    return True
                if caller not in visited:
                    visited.add(caller)
                    pending.append(caller)
        self._without_script |= visited
        return False

    def _iterate_callers(self, callee: EntryPoint) -> Iterator[EntryPoint]:
        for path in find_caller_files(self._project, callee).paths:
            with suppress(SourceError):
                module = self._project.get_module(path)
                spellings = module.get_spellings(callee.caller_name)
                for code, _ in select_callers(module, [callee]):
                    # Module-level code that only registers or exports a name passes no model.
                    is_call = not code.facts.called.isdisjoint(spellings)
                    if (
                        code.entry.name
                        or is_call
                        or any(map(is_main_guard, module.source.tree.body))
                    ):
                        yield code.entry
