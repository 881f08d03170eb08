"""Finds the tensors in a value, and records the program's reads of them."""

import ast
from collections.abc import Callable
from itertools import product

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import Guard, is_contradictory
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    TRUE,
    AbstractValue,
    External,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    Method,
    Partial,
    Scalar,
    SequenceItems,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.intervals import are_disjoint
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.scopes import find_used_names

GuardedTensors = list[tuple[Guard, TensorValue]]

_ATOMIC_VALUES = frozenset({Scalar, External})
_CONTAINERS = (MappingValue, SequenceValue, SequenceItems, Instance, GuardedUnion)
_LOGGING_FUNCTIONS = ("print", "pprint", "debug", "info", "warning")


def get_tensors(state: InterpreterState, value: AbstractValue, depth: int = 0) -> GuardedTensors:
    """The tensors that `value` may be, or that it contains as a sequence."""
    if type(value) is TensorValue:
        return [(0, value)]
    if type(value) is GuardedUnion:
        tensors: GuardedTensors = []
        for guard, option in state.get_options(value):
            if type(option) is TensorValue:
                tensors.append((guard, option))
            elif type(option) is SequenceValue:
                tensors += [(guard | inner, t) for inner, t in get_tensors(state, option, depth)]
        return tensors
    if type(value) is SequenceValue and depth < LIMITS.max_list_depth:
        items = (*value.items, value.rest) if value.rest else value.items
        return [tensors for item in items for tensors in get_tensors(state, item, depth + 1)]
    return []


def get_reachable_tensors(value: AbstractValue, modules: bool = False) -> GuardedTensors:
    """Every tensor reachable from `value`. Modules are searched only if `modules` is set."""
    if type(value) is TensorValue and not value.attributes:
        return [(0, value)]
    if type(value) in _ATOMIC_VALUES:
        return []
    tensors: GuardedTensors = []
    visited: set[AbstractValue] = set()
    pending: list[tuple[Guard, AbstractValue]] = [(0, value)]
    while pending:
        guard, value = pending.pop()
        if type(value) is TensorValue:
            tensors.append((guard, value))
            if not value.attributes:
                continue
        if type(value) in _ATOMIC_VALUES or value in visited:
            continue
        visited.add(value)
        if type(value) is GuardedUnion:
            pending += [(guard | inner, option) for inner, option in value.options]
        elif modules or not (type(value) is Instance and value.is_module):
            children = get_children(value)
            pending += [(guard, child) for child in children if type(child) not in _ATOMIC_VALUES]
    return tensors


def get_children(value: AbstractValue) -> list[AbstractValue]:
    if isinstance(value, GuardedUnion):
        return [option for _, option in value.options]
    if isinstance(value, SequenceValue):
        return [*value.items, *filter(None, [value.rest])]
    if isinstance(value, SequenceItems):
        return list(value.values)
    if isinstance(value, MappingValue):
        return list(value.entries.values())
    if isinstance(value, Instance):
        return [*value.attributes.values(), *filter(None, [value.content])]
    if isinstance(value, TensorValue):
        return list((value.attributes or {}).values())
    if isinstance(value, Partial):
        return [value.function, *value.args, *(value.kwargs or {}).values()]
    if isinstance(value, Method):
        return [value.receiver]
    if isinstance(value, Function) and value.closure.parent:
        names = find_used_names(value.node)
        return [variable for name, variable in value.closure.scope.items() if name in names]
    return []


def get_true_literals(state: InterpreterState, value: AbstractValue) -> list[EvaluationSite]:
    """The sites of the `True` literals that `value` may be."""
    return [v.literal for _, v in state.get_options(value) if type(v) is Scalar and v.literal]


def record_flag_reads(state: InterpreterState, value: AbstractValue) -> None:
    """Record that the program reads the `True` literals in the container `value`.

    Text that is only logged may show another `inplace` option, as that of a model does.
    """
    if not state.policy.is_precise or not isinstance(value, _CONTAINERS):
        return
    match state.frame.statement:
        case ast.Expr(ast.Call() as call) if get_called_name(call) in _LOGGING_FUNCTIONS:
            return
    # An option of a union that is itself a flag is not in a container.
    pending = [option for _, option in state.get_options(value) if not isinstance(option, Scalar)]
    visited: set[AbstractValue] = set()
    for part in pending:
        if isinstance(part, Scalar):
            state.trace.tested_literals += [part.literal] if part.literal else []
        elif isinstance(part, _CONTAINERS) and part not in visited:
            visited.add(part)
            pending += [] if getattr(part, "is_module", False) else get_children(part)


def record_read(
    state: InterpreterState, tensor: TensorValue, site: EvaluationSite | None, guard: Guard = 0
) -> None:
    """Record that the program reads the elements of `tensor` at `site`."""
    storage = tensor.storage
    storage.last_read = state.clock
    if state.modes.recorded_reads is not None and site:
        state.modes.recorded_reads.append((tensor, guard, site))
    if storage.unobserved_writes:
        record_stale_read(state, tensor, site, guard)
    restriction = tensor.restriction
    if restriction and restriction.is_split_output and storage.writes:
        _record_split_output_use(state, tensor, guard | state.path)


def record_stale_read(
    state: InterpreterState, tensor: TensorValue, site: EvaluationSite | None, guard: Guard = 0
) -> None:
    """Set the `reader` of each write that `tensor` would not reflect if it were out of place."""
    storage = tensor.storage
    missed = storage.unobserved_writes & ~tensor.visible_writes
    while missed:
        write = state.trace.tracked_writes[missed.bit_length() - 1]
        missed ^= write.bit
        if _are_disjoint(write.tensor, tensor):
            continue
        if state.conditions.is_feasible(write.guard | guard | state.path):
            statement = state.frame.statement
            write.reader = site or (state.create_site(statement) if statement else write.site)
            storage.unobserved_writes ^= write.bit


def _are_disjoint(first: TensorValue, second: TensorValue) -> bool:
    """Different outputs of one split, or disjoint slices, share only a version counter."""
    for one, other in product(first.selections, second.selections):
        if one.source == other.source and are_disjoint(one.intervals, other.intervals):
            return True
    if first.split_output is None or second.split_output is None or first.overlap_guard is not None:
        return False
    (first_site, first_index), (second_site, second_index) = first.split_output, second.split_output
    return first_site is second_site and first_index != second_index


def _record_split_output_use(state: InterpreterState, view: TensorValue, guard: Guard) -> None:
    restriction, node = view.restriction, view.autograd.node
    if restriction is None or node is None or state.modes.grad is not TRUE:
        return
    for write in view.storage.writes or ():
        if (
            write.time > restriction.time
            and write.tensor.version_counter is view.version_counter
            and not write.split_output_use
            and not is_contradictory(write.guard | guard)
        ):
            write.split_output_use = guard, node, restriction


def read_reachable(
    state: InterpreterState,
    value: AbstractValue,
    site: EvaluationSite | None,
    modules: bool = False,
) -> GuardedTensors:
    record_flag_reads(state, value)
    tensors = get_reachable_tensors(value, modules)
    for guard, tensor in tensors:
        record_read(state, tensor, site, guard)
    return tensors


def map_tensors(
    state: InterpreterState, value: AbstractValue, transform: Callable[[TensorValue], TensorValue]
) -> AbstractValue:
    """Apply `transform` to the tensors in `value`. As in PyTorch, only tuples are searched."""
    if isinstance(value, TensorValue):
        return transform(value)
    if isinstance(value, SequenceValue) and value.kind is tuple:
        items = [map_tensors(state, item, transform) for item in value.items]
        result = state.create_sequence(items, tuple, value.exact)
        result.fields = value.fields
        return result
    options = list(state.get_options(value))
    if not options or options[0][1] is value:
        return value
    return join_values((guard, map_tensors(state, option, transform)) for guard, option in options)
