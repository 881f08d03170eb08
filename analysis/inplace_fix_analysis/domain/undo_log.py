"""Records each store, so that a branch can be undone and its changes joined with the others'."""

from collections.abc import Hashable
from itertools import count

from inplace_fix_analysis.domain.values import ABSENT, AbstractValue, SlotTable

type Changes = dict[tuple[int, Hashable], tuple[SlotTable, AbstractValue]]


class UndoLog:
    """An epoch starts at each branch. Stores to a scope of the current epoch need no entry."""

    def __init__(self) -> None:
        self.epoch = 1
        self.entries: list[tuple[SlotTable, Hashable, AbstractValue]] = []
        self.global_stores: list[AbstractValue] | None = None  # code outside can read these
        self._epochs = count(2)

    def start_epoch(self) -> int:
        self.epoch = next(self._epochs)
        return self.epoch

    def create_checkpoint(self) -> tuple[int, int]:
        """The `length` and `epoch` for `get_changes` and `undo_changes`."""
        return len(self.entries), self.start_epoch()

    def store(self, scope: SlotTable, key: Hashable, value: AbstractValue) -> None:
        if scope.epoch != self.epoch:
            self.entries.append((scope, key, scope.get(key, ABSENT)))
            if not scope.epoch and self.global_stores is not None:
                self.global_stores.append(value)
        scope[key] = value

    def get_changes(self, length: int, epoch: int, excluded: SlotTable | None = None) -> Changes:
        """The slots stored since the log had `length` entries, in scopes older than `epoch`."""
        return {
            (id(scope), key): (scope, scope.get(key, ABSENT))
            for scope, key, _ in self.entries[length:]
            if scope.epoch < epoch and scope is not excluded
        }

    def undo_changes(self, length: int, epoch: int, excluded: SlotTable | None = None) -> None:
        entries = self.entries
        while len(entries) > length:
            scope, key, previous = entries.pop()
            if scope.epoch < epoch and scope is not excluded:
                if previous is ABSENT:
                    scope.pop(key, None)
                else:
                    scope[key] = previous
