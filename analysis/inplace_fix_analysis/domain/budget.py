"""The cost limits of one interpreter pass."""

from collections.abc import Callable
from contextvars import ContextVar

from inplace_fix_analysis.domain.path_conditions import BudgetExceeded, ConditionTable
from inplace_fix_analysis.limits import LIMITS

_STEPS_PER_CHECKPOINT = 32

# Called regularly during a pass. It may raise a `BaseException` to cancel the analysis.
checkpoint_callback: ContextVar[Callable[[], None]] = ContextVar("callback", default=lambda: None)


class Budget:
    """Counts interpreter steps: statements, branches, writes and module calls."""

    def __init__(self, conditions: ConditionTable) -> None:
        self._conditions = conditions
        self._steps = 0
        self._next_checkpoint = 0
        self.inline_until = LIMITS.max_inlining_cost  # above this cost, calls are not inlined
        self.abandon_at = LIMITS.max_steps * 2  # above this cost, the current call is abandoned

    @property
    def cost(self) -> int:
        return self._steps + self._conditions.count

    def consume_step(self) -> None:
        self._steps += 1
        if self._steps > self._next_checkpoint:
            if self._steps > LIMITS.max_steps:
                raise BudgetExceeded
            self._next_checkpoint = min(self._steps + _STEPS_PER_CHECKPOINT, LIMITS.max_steps)
            checkpoint_callback.get()()

    def consume_values(self, value_count: int) -> None:
        """Charge for a statement that visits `value_count` values."""
        self._steps += value_count // LIMITS.max_values_per_step

    def limit_inlining(self, additional_cost: int) -> None:
        self.inline_until = min(self.cost + additional_cost, LIMITS.max_inlining_cost)
