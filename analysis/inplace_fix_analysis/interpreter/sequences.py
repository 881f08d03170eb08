"""Lists, tuples and sets: item access, updates and methods."""

import ast

from inplace_fix_analysis.domain.escape_analysis import IN_CONTAINER, mark_escaped
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import TOO_MANY_PATHS, join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    ABSENT,
    NONE,
    AbstractValue,
    External,
    Scalar,
    SequenceItems,
    SequenceValue,
    SliceValue,
    get_constant,
)
from inplace_fix_analysis.interpreter import calls, iteration, unknown_values
from inplace_fix_analysis.interpreter.item_selection import (
    escape_candidates,
    join_other_items,
    select_any_item,
)
from inplace_fix_analysis.interpreter.list_ownership import mark_stored
from inplace_fix_analysis.interpreter.optional_layers import (
    forget_layer_positions,
    group_added_layers,
    group_layers,
    separate_layers,
)
from inplace_fix_analysis.interpreter.value_predicates import has_constant, is_none, may_be_absent
from inplace_fix_analysis.limits import LIMITS


def set_items(state: InterpreterState, sequence: SequenceValue, items: list[AbstractValue]) -> None:
    if (
        sequence.slots.epoch < state.approximated_loop_epoch
        or len(items) > LIMITS.max_sequence_length
    ):
        sequence.exact = False
    _store_items(state, sequence, items[: LIMITS.max_sequence_length])


def _store_items(
    state: InterpreterState, sequence: SequenceValue, items: list[AbstractValue]
) -> None:
    state.store(sequence.slots, 0, SequenceItems(tuple(items)))


def extend_sequence(
    state: InterpreterState,
    sequence: SequenceValue,
    items: list[AbstractValue],
    is_temporary: bool = False,
    adds_item: bool = False,  # `items` has one, even if it represents an unknown number
) -> None:
    is_unconditional = adds_item and sequence.slots.epoch >= state.optional_loop_epoch
    is_nonempty = is_unconditional or sequence.is_nonempty
    if not is_temporary:
        mark_stored(state, sequence, items)
    group_added_layers(state, items, sequence.slots.epoch)
    set_items(state, sequence, [*sequence.items, *items][-(sequence.max_length or 0) :])
    sequence.mark_nonempty(is_nonempty)


def concatenate_sequences(
    state: InterpreterState,
    site: EvaluationSite,
    first: AbstractValue,
    second: AbstractValue,
    kind: type,
) -> SequenceValue:
    left, right = (iteration.convert_to_sequence(state, part, site) for part in (first, second))
    mark_escaped(state, [left, right], IN_CONTAINER)
    items = (left.items + right.items)[: LIMITS.max_sequence_length]
    exact = left.exact and right.exact and len(items) < LIMITS.max_sequence_length
    return state.create_sequence(items, kind, exact, left.ordered and right.ordered)


def get_sequence_item(
    state: InterpreterState, sequence: SequenceValue, key: AbstractValue
) -> AbstractValue:
    items = sequence.items
    bounds = key.bounds if isinstance(key, SliceValue) else [key]
    exact = sequence.exact and all(getattr(bound, "exact", False) for bound in bounds)
    if not exact and (sequence not in state.trace.owned_items or isinstance(key, SliceValue)):
        mark_escaped(state, items, TOO_MANY_PATHS)
    if isinstance(key, SliceValue):
        start, _, step = bounds
        is_prefix = is_none(step) and (is_none(start) or get_constant(start) == 0)
        is_shifted = not (exact or is_prefix) and separate_layers(state, items)
        if not exact and state.policy.is_precise:  # it may remove all of a loop's layers
            group_layers(items)
        if is_shifted or not sequence.ordered or not all(map(has_constant, bounds)):
            return state.create_sequence(items, sequence.kind, False, sequence.ordered)
        if (trimmed := _trim_present_items(state, items, *map(get_constant, bounds))) is not None:
            return state.create_sequence(trimmed, sequence.kind, exact)
        try:
            part = items[slice(*map(get_constant, bounds))]
        except TypeError, ValueError:
            part, exact = items, False
        return state.create_sequence(part if part or exact else items[-1:], sequence.kind, exact)
    position = _resolve_index(sequence, key)
    if position is None:
        return (escape_candidates if sequence.rest else select_any_item)(state, list(items))
    if position == len(items) - 1 and get_constant(key) == -1:
        return _get_last_item(state, items)
    if may_be_absent(items[position]):  # on those paths, a later item has this index
        later_items = list(items[position + 1 :])
        selected = state.fill_absent(items[position], lambda: select_any_item(state, later_items))
    else:
        selected = state.narrow_union(items[position])
    if isinstance(key, Scalar) and not key.exact and not key.is_counter:
        return join_other_items(state, selected, [item for item in items if item is not selected])
    return selected


def _trim_present_items(
    state: InterpreterState,
    items: tuple[AbstractValue, ...],
    start: object,
    stop: object,
    step: object,
) -> tuple[AbstractValue, ...] | None:
    """`items[start:stop]`, if some are conditional and the slice removes a count from each end."""
    start = start or 0
    if step is not None or not any(map(_is_conditional, items)):
        return None
    if not (isinstance(start, int) and start >= 0):
        return None
    if not (stop is None or (isinstance(stop, int) and stop < 0)):
        return None
    for index, count in ((0, start), (-1, -(stop or 0))):
        for _ in range(min(count, len(items))):
            items = _replace_present_item(state, items, index, ABSENT).values
    return items


def _replace_present_item(
    state: InterpreterState, items: tuple[AbstractValue, ...], index: int, value: AbstractValue
) -> SequenceItems:
    """`index` counts only the items that are present, which differ from path to path."""
    if index < 0:
        return SequenceItems(_replace_present_item(state, items[::-1], ~index, value).values[::-1])
    position = next((i for i, item in enumerate(items) if _is_conditional(item)), len(items))
    if index < position:
        return SequenceItems((*items[:index], value, *items[index + 1 :]))
    if position == len(items):
        return SequenceItems(items)
    first, *rest = items[position:]

    def replace_after(is_present: bool) -> SequenceItems:
        if is_present and index == position:
            return SequenceItems((*items[:position], value, *rest))
        tail = _replace_present_item(state, tuple(rest), index - position - is_present, value)
        item = state.narrow_union(first) if is_present else ABSENT
        return SequenceItems((*items[:position], item, *tail.values))

    replaced = state.fork_options(first, lambda option: replace_after(option is not ABSENT))
    assert isinstance(replaced, SequenceItems)
    return replaced


def _is_conditional(item: AbstractValue) -> bool:
    return item is ABSENT or may_be_absent(item)


def _get_last_item(state: InterpreterState, items: tuple[AbstractValue, ...]) -> AbstractValue:
    if not items:
        return state.create_unknown()
    return state.fill_absent(items[-1], lambda: _get_last_item(state, items[:-1]))


def _resolve_index(sequence: SequenceValue, key: AbstractValue) -> int | None:
    index, count = get_constant(key), len(sequence.items)
    if not isinstance(index, int) or not count or not sequence.ordered:
        return None
    if -count <= index < count:
        return index % count
    return None if sequence.rest else count - 1 if index > 0 else 0


def set_sequence_item(
    state: InterpreterState,
    site: EvaluationSite,
    sequence: SequenceValue,
    key: AbstractValue,
    value: AbstractValue,
) -> None:
    # An augmented assignment stores the same tensor again.
    if sequence not in state.trace.owned_items or not isinstance(site.statement, ast.AugAssign):
        mark_stored(state, sequence, [value])
    items, position = list(sequence.items), _resolve_index(sequence, key)
    if isinstance(key, SliceValue):
        items += iteration.convert_to_sequence(state, value, site).items
        sequence.exact = sequence.ordered = False
    elif position is not None and get_constant(key) in (position, position - len(items)):
        items = list(_replace_present_item(state, sequence.items, get_constant(key), value).values)
    elif position is not None:
        items[position] = value
    else:
        replaced, unchanged = state.conditions.create_guard_pair(yes=UNCERTAIN)
        items = [join_values([(unchanged, old), (replaced, value)]) for old in items] or [value]
    _store_items(state, sequence, items)
    _check_position(state, sequence, key)


def _check_position(state: InterpreterState, sequence: SequenceValue, key: AbstractValue) -> None:
    if not (sequence.exact and isinstance(key, Scalar) and key.exact):
        forget_layer_positions(state, sequence)


def call_list_method(
    state: InterpreterState, sequence: SequenceValue, name: str, call: CallArguments
) -> AbstractValue:
    if name != "append" or sequence not in state.trace.owned_items:
        mark_escaped(state, [sequence, *call.get_values()], IN_CONTAINER)
    items = list(sequence.items)
    if name in ("append", "add"):
        extend_sequence(state, sequence, call.args[:1], adds_item=True)
    elif name in ("extend", "update"):
        added = iteration.convert_to_sequence(state, call.get_argument(0), call.site)
        extend_sequence(state, sequence, list(added.items))
        sequence.exact &= added.exact
    elif name in ("insert", "appendleft") and call.args:
        index = get_constant(call.args[0], len(items)) if name == "insert" else 0
        items.insert(index if isinstance(index, int) else 0, call.args[-1])
        set_items(state, sequence, items)
        if name == "insert" and not (index == 0 and getattr(call.args[0], "exact", False)):
            _check_position(state, sequence, call.args[0])
    elif name in ("pop", "popleft"):
        key = call.get_argument(0, default=Scalar(-1 if name == "pop" else 0, True))
        value, position = get_sequence_item(state, sequence, key), _resolve_index(sequence, key)
        if call.args or name == "popleft":
            _check_position(state, sequence, key)
        elif not sequence.exact and state.policy.is_precise:
            group_layers(items)
        if position is None:
            sequence.ordered = False
        else:
            set_items(state, sequence, items[:position] + items[position + 1 :])
        return value
    elif name == "clear":
        set_items(state, sequence, [])
    elif name == "reverse":
        _store_items(state, sequence, items[::-1])
    elif name in ("copy", "_replace"):
        for field, value in call.kwargs.items():
            if field in sequence.fields:
                items[sequence.fields.index(field)] = value
        copy = state.create_sequence(items, sequence.kind, sequence.exact, sequence.ordered)
        copy.fields = sequence.fields
        return copy
    elif name == "__len__":
        return calls.call_value(state, External("len"), call.replace_args([sequence]))
    elif name == "_asdict":
        return state.create_mapping(zip(sequence.fields, items, strict=False))
    else:
        if name not in ("index", "count"):
            sequence.exact = sequence.ordered = False
        unknown_values.call_unknown(state, call, name, sequence)
        return Scalar()
    return NONE
