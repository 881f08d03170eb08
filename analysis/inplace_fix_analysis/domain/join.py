"""Joins the values of different paths into one, with a bound on the size of a union."""

from collections.abc import Iterable
from itertools import zip_longest

from inplace_fix_analysis.domain.path_conditions import (
    CAVEATS,
    UNCERTAIN,
    Guard,
    differ_in_one_outcome,
    intersect_guards,
    is_contradictory,
    negate_outcomes,
)
from inplace_fix_analysis.domain.values import (
    ABSENT,
    AbstractValue,
    External,
    GuardedUnion,
    Scalar,
    SequenceItems,
    TensorValue,
)
from inplace_fix_analysis.limits import LIMITS

Option = tuple[Guard, AbstractValue]

TOO_MANY_PATHS = "too many paths lead here to track its aliases"


def join_values(options: Iterable[Option]) -> AbstractValue:
    """The value that equals each of `options` under its guard."""
    inputs = list(options)
    first = inputs[0][1]
    if len(inputs) == 1 and not inputs[0][0] & CAVEATS and type(first) is not GuardedUnion:
        return first
    identity = _get_identity(first)
    for _, value in inputs:
        if value is not first and _get_identity(value) != identity:
            break
    else:
        if len(inputs) > 1:
            return first
    if isinstance(first, SequenceItems):
        return _join_items(inputs)
    flattened: list[Option] = []
    indices: dict[object, list[int]] = {}
    for outer, value in inputs:
        if type(value) is GuardedUnion:
            ruled_out = negate_outcomes(outer)
            parts = [(outer | g, option) for g, option in value.options if not g & ruled_out]
        else:
            parts = [(outer, value)]
        for part in parts:
            option = part[1]
            identity = option if type(option) is TensorValue else _get_identity(option)
            if identity in indices:
                _add_option(flattened, indices[identity], part)
            else:
                indices[identity] = [len(flattened)]
                flattened.append(part)
    if not flattened:  # the path is infeasible, which only the combined guards show
        return first
    if len(flattened) > LIMITS.max_union_size:
        flattened = _truncate_options(_merge_similar_options(flattened))
    if len(flattened) == 1 and not flattened[0][0] & CAVEATS:
        return flattened[0][1]
    return GuardedUnion(tuple(flattened))


def _join_items(options: list[Option]) -> SequenceItems:
    rows = [(guard, value.values) for guard, value in options if isinstance(value, SequenceItems)]
    guards = [guard for guard, _ in rows]
    return SequenceItems(
        tuple(
            column[0]
            if column.count(column[0]) == len(column) > 1  # most items are equal on all paths
            else join_values(zip(guards, column, strict=True))
            for column in zip_longest(*(row for _, row in rows), fillvalue=ABSENT)
        )
    )


def _get_identity(value: AbstractValue) -> object:
    if type(value) is Scalar and value.exact:
        return type(value.value), value.value, value.literal
    return value.name if type(value) is External else value


def _add_option(options: list[Option], indices: list[int], option: Option) -> None:
    """Merge `option` into one at `indices`, which all have its value, or append it."""
    guard = option[0]
    for index in indices[-LIMITS.max_merge_candidates :]:
        other, existing = options[index]
        shared = guard & other
        if shared in (guard, other) or differ_in_one_outcome(guard, other):
            options[index] = shared, existing
            return
    indices.append(len(options))
    options.append(option)


def _merge_similar_options(options: list[Option]) -> list[Option]:
    """Of each group of similar options, keep the first certain one and merge the others.

    The merged guard also admits infeasible paths, so it is marked `UNCERTAIN`.
    """
    certain: dict[object, Option] = {}
    groups: dict[object, list[Option]] = {}
    for option in options:
        guard, value = option
        if type(value) is TensorValue:
            key: object = value.storage, value.autograd, value.split_output, value.selections
        else:
            key = _get_identity(value)
        if guard & UNCERTAIN or certain.setdefault(key, option) is not option:
            groups.setdefault((key, _get_missed_writes(guard, value)), []).append(option)
    return [*certain.values(), *map(_merge_group, groups.values())]


def _get_missed_writes(guard: Guard, value: AbstractValue) -> int:
    """Bit set of the writes that are possible under `guard` and not in `value.visible_writes`."""
    if not isinstance(value, TensorValue):
        return 0
    missed = value.storage.unobserved_writes & ~value.visible_writes
    if missed:
        ruled_out = -1 if is_contradictory(guard) else negate_outcomes(guard)
        for write in value.storage.writes or ():
            if write.bit & missed and (ruled_out < 0 or write.guard & ruled_out):
                missed ^= write.bit
    return missed


def _merge_group(group: list[Option]) -> Option:
    guard, value = group[0]
    if len(group) == 1:
        return group[0] if guard & UNCERTAIN else (guard | UNCERTAIN, value)
    if isinstance(value, TensorValue):
        merged = value.create_view(None)
        merged.facts, merged.attributes = value.facts, value.attributes
        # The weaker guard no longer excludes the writes on other paths.
        merged.visible_writes |= value.storage.unobserved_writes & ~_get_missed_writes(guard, value)
        value = merged
    return intersect_guards([guard for guard, _ in group]) | UNCERTAIN, value


def _truncate_options(options: list[Option]) -> list[Option]:
    limit = (
        LIMITS.max_tensor_union_size
        if isinstance(options[0][1], TensorValue)
        else LIMITS.max_union_size
    )
    if len(options) <= limit:
        return options
    if all(isinstance(value, Scalar) for _, value in options):
        return [(0, Scalar())]
    # Accesses to a dropped tensor are no longer tracked, so it escapes. So does the last retained
    # option, which blocks the rewrite of any write to this union.
    for _, value in options[limit - 1 :]:
        if isinstance(value, TensorValue):
            storage = value.storage
            storage.escape_reason = TOO_MANY_PATHS
            storage.untracked_writes |= storage.unobserved_writes & ~value.visible_writes
    return options[:limit]
