"""Global objects that map a name to a layer class, as in `Conv["conv", dimensions]`.

A model repeats a few such lookups for each of its layers, so their results are memoized.
"""

from collections.abc import Hashable

from inplace_fix_analysis.domain.conditions import get_value_key
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Class,
    External,
    GuardedUnion,
    Instance,
    MappingValue,
    Scalar,
    TensorValue,
    get_facts,
)
from inplace_fix_analysis.interpreter import calls, subscripts


def call_getitem(
    state: InterpreterState, owner: Instance, method: AbstractValue, call: CallArguments
) -> AbstractValue:
    is_global = not owner.attributes.epoch and not owner.is_module
    parts = tuple(map(_get_part_key, subscripts.get_index_parts(call.args[0])))
    if not (is_global and state.constructor_depth and all(parts)):
        return calls.call_value(state, method, call)
    results = get_facts(owner).derived_values
    key = parts, _take_snapshot(owner)
    if key in results:
        return results[key]
    path, state.path = state.path, 0  # so that the result holds on every path
    try:
        result = calls.call_value(state, method, call)
    finally:
        state.path = path
    options = (value for _, value in state.get_options(result))
    classes = [value for value in options if not isinstance(value, TensorValue | Scalar)]
    if classes and all(isinstance(value, External | Class) for value in classes):
        results[key] = result
    return result


def _get_part_key(part: AbstractValue) -> Hashable:
    """None unless `part` is a number or a string on every path."""
    options = part.options if isinstance(part, GuardedUnion) else [(0, part)]
    if not all(isinstance(value, Scalar) for _, value in options):
        return None
    return tuple((guard, get_value_key(value)) for guard, value in options)


def _take_snapshot(owner: Instance) -> Hashable:
    """It differs once an attribute of `owner`, or an entry of a dict in one, has changed."""
    return tuple(
        tuple(value.entries.items()) if isinstance(value, MappingValue) else value
        for value in owner.attributes.values()
    )
