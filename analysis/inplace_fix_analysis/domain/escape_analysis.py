"""Escape analysis: a tensor is tracked only through variables, tuples and modeled calls.

Anything else that receives it may keep an alias and read it at any time, so no later write to it
is made out of place. Three functions set `Storage.escape_reason`:

- `mark_escaped`: for a store, or a call that may retain its arguments. It runs in the precise pass
  only, and does not search objects or dicts.
- `read_and_escape`: for unknown code, which may also read now. It runs in every pass, and searches
  everything reachable except modules.
- `escape_value`: for a value that may have an untracked alias. It runs in every pass, searches
  only unions and sequences, and records no read.
"""

import ast
from collections.abc import Iterable

from inplace_fix_analysis.ast_utils import RESHAPING_METHODS, may_change_shape
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite, Frame
from inplace_fix_analysis.domain.reachability import (
    GuardedTensors,
    get_children,
    get_reachable_tensors,
    get_tensors,
    read_reachable,
    record_stale_read,
)
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    ABSENT,
    AbstractValue,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    Method,
    Partial,
    Scalar,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.scopes import (
    find_captured_names,
    find_consumed_nodes,
)

IN_CONTAINER = "it is stored in a container or an attribute"
NOT_MODELED = "it is passed to unmodeled code, which may keep a reference"
_CAPTURED = "a closure, a generator or reflection can read its variable"
_IN_GLOBAL = "it is stored in a global, which outlives the call"
_COMPOUND_VALUES = (GuardedUnion, SequenceValue, Partial, Method)


def mark_escaped(state: InterpreterState, values: Iterable[AbstractValue], reason: str) -> None:
    """Mark the tensors and functions in `values` as escaped, and check for stale aliases.

    Objects and dicts are not searched: their tensors were marked when they were stored.
    """
    if not state.policy.is_precise:
        return
    pending = [(0, value) for value in values]
    visited: set[object] = set()
    for guard, value in pending:
        if type(value) is TensorValue:
            storage = value.storage
            if storage.unobserved_writes:
                record_stale_read(state, value, None, guard)
            storage.escape_reason = storage.escape_reason or reason
            if value.attributes and (guard, value) not in visited:  # as of a distribution
                visited.add((guard, value))
                pending += [(guard, part) for part in get_children(value)]
        elif type(value) is GuardedUnion:
            if value not in visited:  # its options have their own guards
                visited.add(value)
                pending += [option for option in value.options if option[1] is not ABSENT]
        elif type(value) is Function:
            state.trace.escaped_functions.add(value.node)
        elif type(value) in _COMPOUND_VALUES and (guard, value) not in visited:
            visited.add((guard, value))
            pending += [(guard, part) for part in get_children(value) if part not in visited]


def read_and_escape(
    state: InterpreterState, value: AbstractValue, site: EvaluationSite | None, reason: str
) -> GuardedTensors:
    """Record a read at `site` of every tensor reachable from `value`, and mark each as escaped."""
    state.trace.exposed_values.append((value, site))
    tensors = read_reachable(state, value, site)
    _set_escape_reason(tensors, reason)
    return tensors


def escape_value(state: InterpreterState, value: AbstractValue, reason: str) -> AbstractValue:
    """Mark the tensors of `value` as escaped without recording a read, and return `value`."""
    _set_escape_reason(get_tensors(state, value), reason)
    return value


def _set_escape_reason(tensors: GuardedTensors, reason: str) -> None:
    for _, tensor in tensors:
        tensor.storage.escape_reason = tensor.storage.escape_reason or reason


def track_write(state: InterpreterState, event: WriteEvent) -> None:
    """Record whether the target of `event` has escaped, and track later reads of its aliases."""
    if stored := state.undo_log.global_stores:
        _set_escape_reason(get_reachable_tensors(state.create_sequence(stored)), _IN_GLOBAL)
        stored.clear()
    event.bit = 1 << len(state.trace.tracked_writes)
    storage = event.tensor.storage
    event.escape_reason = storage.escape_reason or (IN_CONTAINER if storage.is_list_item else None)
    if event.operation in RESHAPING_METHODS or may_change_shape(event.site.node):
        state.trace.reshaping_writes |= event.bit
    state.trace.tracked_writes.append(event)
    storage.unobserved_writes |= event.bit


def mark_arguments_escaped(state: InterpreterState, call: CallArguments) -> None:
    values = call.get_values()
    mappings = (value for value in values if isinstance(value, MappingValue))
    entries = [entry for mapping in mappings for entry in mapping.entries.values()]
    mark_escaped(state, values + entries, NOT_MODELED)


def mark_if_captured(
    state: InterpreterState, frame: Frame, name: str, value: AbstractValue
) -> None:
    """Mark `value` as escaped if other code can read the variable `name` of `frame`."""
    if state.policy.is_precise and isinstance(value, (TensorValue, *_COMPOUND_VALUES)):
        if frame.function is None and frame.parent is not None and frame.lazy_bindings is not None:
            mark_escaped(state, [value], IN_CONTAINER)  # a class attribute
        elif name in find_captured_names(frame.scope_node):
            mark_escaped(state, [value], _CAPTURED)


def has_user_code(value: AbstractValue) -> bool:
    """Whether using `value` as an operand may run the project's code, as a callback or dunder."""
    if type(value) is TensorValue or type(value) is Scalar:
        return False
    if isinstance(value, GuardedUnion):
        return any(has_user_code(option) for _, option in value.options)
    if isinstance(value, Instance):
        return value.cls is not None and not value.is_module
    return isinstance(value, (Function, Partial))


def is_consumed_immediately(state: InterpreterState, node: ast.AST) -> bool:
    """Whether the current statement iterates or unpacks `node`, and keeps no reference to it."""
    statement = state.frame.statement
    return statement is not None and node in find_consumed_nodes(statement)
