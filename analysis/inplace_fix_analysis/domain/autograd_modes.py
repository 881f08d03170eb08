"""The thread-local and global modes of PyTorch that affect saves and dtypes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import Guard
from inplace_fix_analysis.domain.values import TRUE, AbstractValue, SlotTable, TensorValue

type RecordedReads = list[tuple[TensorValue, Guard, EvaluationSite]]


@dataclass(slots=True)
class AutogradModes:
    # A scope, so that `set_grad_enabled` in one branch goes through the undo log.
    slots: SlotTable = field(default_factory=lambda: SlotTable(0))
    training: AbstractValue = TRUE
    autocast: bool = False
    autocast_scope: object = None  # differs wherever the real autocast state may differ
    inference: bool = False
    saving: str | bool = True  # False if saves are copies; a str says why they are unchecked
    recorded_reads: RecordedReads | None = None  # of a checkpointed function or a lazy iterator
    scripted: bool = False
    discards_errors: bool = False  # an enclosing handler continues after an op raises
    mixed_precision: bool = False  # monotone: some module or default dtype was cast

    @property
    def grad(self) -> AbstractValue:
        return self.slots["grad"]

    @grad.setter
    def grad(self, mode: AbstractValue) -> None:
        self.slots["grad"] = mode

    @contextmanager
    def override(self, **modes: object) -> Iterator[None]:
        previous = {name: getattr(self, name) for name in modes}
        try:
            for name, mode in modes.items():
                setattr(self, name, mode)
            yield
        finally:
            for name, mode in previous.items():
                setattr(self, name, mode)
