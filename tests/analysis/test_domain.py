"""Unit tests of path conditions, the join, the undo log and the model registry."""

import pytest

from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.model_registry import register_model
from inplace_fix_analysis.domain.path_conditions import ConditionTable, is_contradictory
from inplace_fix_analysis.domain.storage import (
    AbstractDType,
    AbstractShape,
    AutogradMeta,
    Origin,
    Storage,
)
from inplace_fix_analysis.domain.undo_log import UndoLog
from inplace_fix_analysis.domain.values import FALSE, TRUE, Scalar, SlotTable, TensorValue
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.plugins import import_submodules


@pytest.fixture
def conditions():
    return ConditionTable(is_precise=True)


def create_tensor():
    storage = Storage(Origin.FRESH, True, 0)
    return TensorValue(storage, AutogradMeta(), AbstractDType(), AbstractShape())


def test_outcomes_of_one_condition_contradict(conditions):
    first, second = conditions.create_condition(), conditions.create_condition()
    assert is_contradictory(first.yes | first.no)
    assert not is_contradictory(first.yes | second.no)


def test_failed_conjunction_excludes_both_operands_holding(conditions):
    first, second = conditions.create_condition(), conditions.create_condition()
    conjunction = conditions.combine_and(first, second)
    assert conditions.is_feasible(conjunction.no | first.yes)
    assert not conditions.is_feasible(conjunction.no | first.yes | second.yes)


def test_join_of_equal_constants_is_a_constant(conditions):
    yes, no = conditions.create_condition()
    assert join_values([(yes, Scalar(1, True)), (no, Scalar(1, True))]).value == 1


def test_join_drops_options_that_contradict_the_outer_guard(conditions):
    yes, no = conditions.create_condition()
    first, second, third = create_tensor(), create_tensor(), create_tensor()
    inner = join_values([(yes, first), (no, second)])
    assert join_values([(yes, inner), (no, third)]).options == ((yes, first), (no, third))


def test_tensors_dropped_from_a_large_union_escape(conditions):
    guards = conditions.create_exclusive_guards(LIMITS.max_tensor_union_size + 5)
    options = [(guard, create_tensor()) for guard in guards]
    retained = {tensor for _, tensor in join_values(options).options}
    dropped = [tensor for _, tensor in options if tensor not in retained]
    assert len(dropped) == 5
    assert all(tensor.storage.escape_reason for tensor in dropped)


def test_undo_log_restores_and_removes_slots():
    log = UndoLog()
    slots = SlotTable(log.epoch)
    log.store(slots, "old", TRUE)
    checkpoint = log.create_checkpoint()
    log.store(slots, "old", FALSE)
    log.store(slots, "new", TRUE)
    assert {key for _, key in log.get_changes(*checkpoint)} == {"old", "new"}
    log.undo_changes(*checkpoint)
    assert slots == {"old": TRUE}


def test_second_model_for_one_name_is_rejected():
    import_submodules("inplace_fix_analysis.models")
    with pytest.raises(ValueError, match=r"torch\.tensor"):
        register_model("torch.tensor")(lambda state, call: TRUE)
