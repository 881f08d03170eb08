"""Selecting an item of a container with an unknown or inexact key."""

from inplace_fix_analysis.domain.escape_analysis import read_and_escape
from inplace_fix_analysis.domain.join import TOO_MANY_PATHS, join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import NO_VALUE, AbstractValue, Scalar, get_constant
from inplace_fix_analysis.limits import LIMITS


def select_any_item(state: InterpreterState, values: list[AbstractValue]) -> AbstractValue:
    """Return the union of `values`, for an unknown key. Tensor options are marked UNCERTAIN."""
    if not values:
        return state.create_unknown()
    if len(values) > LIMITS.max_item_candidates:
        half = LIMITS.max_item_candidates // 2
        escape_candidates(state, values[half:-half])
        values = values[:half] + values[-half:]
    if all(isinstance(value, Scalar) for value in values) and len(values) > 1:
        return Scalar(get_constant(values[0], NO_VALUE))
    caveat = UNCERTAIN if len(values) > 1 and get_tensors(state, values[0]) else 0
    guards = state.conditions.create_exclusive_guards(len(values))
    options = ((guard | caveat, value) for guard, value in zip(guards, values, strict=True))
    return state.narrow_union(join_values(options))


def escape_candidates(state: InterpreterState, values: list[AbstractValue]) -> AbstractValue:
    """Mark `values` as escaped and return an unknown value: the program may select any of them."""
    if state.policy.is_precise:
        read_and_escape(state, state.create_sequence(values), None, TOO_MANY_PATHS)
    return state.create_unknown()


def join_other_items(
    state: InterpreterState, selected: AbstractValue, others: list[AbstractValue]
) -> AbstractValue:
    """Join `selected` with `others` as UNCERTAIN options, for a key that is only an example."""
    if isinstance(selected, Scalar):
        return Scalar(selected.value) if others else selected
    example_guard, other_guard = state.conditions.create_guard_pair(no=UNCERTAIN)
    if not others:
        return selected
    return join_values([(example_guard, selected), (other_guard, select_any_item(state, others))])
