"""Lists that hold the only reference to each of their tensors.

`items[i] += value` then equals `items[i] = items[i] + value`. An index may select another item
than the one that the pass models, so every condition must hold for all items that the list has had.
"""

import ast
from collections.abc import Iterable

from inplace_fix_analysis.domain.autograd_graph import is_leaf
from inplace_fix_analysis.domain.escape_analysis import IN_CONTAINER, mark_escaped
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import Frame
from inplace_fix_analysis.domain.reachability import get_reachable_tensors, record_stale_read
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin, Storage
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    ContextManagerValue,
    GeneratorValue,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.project.local_lists import find_item_updates
from inplace_fix_analysis.write_facts import Promotion

_NEW_ORIGINS = (Origin.FRESH, Origin.LAYER_OUTPUT, Origin.SUPPLIED_OUTPUT)


def begin_ownership(state: InterpreterState, node: ast.expr, sequence: SequenceValue) -> None:
    """`sequence` is the new value of the display or comprehension `node`."""
    match state.frame.statement:
        case ast.Assign([ast.Name(name)], value) if value is node and state.policy.is_precise:
            if name in find_item_updates(state.frame.scope_node).values():
                state.trace.owned_items[sequence] = []


def mark_stored(
    state: InterpreterState, sequence: SequenceValue, values: Iterable[AbstractValue]
) -> None:
    """Mark `values` as escaped, unless `sequence` becomes their only reference."""
    if sequence in state.trace.owned_items:
        options = [option for value in values for _, option in state.get_options(value)]
        tensors = [o for o in options if isinstance(o, TensorValue) and _is_new(state, o)]
        if len(tensors) == len(options) and not _has_variable(state, sequence, tensors):
            for tensor in tensors:
                record_stale_read(state, tensor, None)
                tensor.storage.is_list_item = True
            state.trace.owned_items[sequence] += tensors
            return
        del state.trace.owned_items[sequence]
    mark_escaped(state, values, IN_CONTAINER)


def release_item_writes(
    state: InterpreterState,
    node: ast.AugAssign,
    sequence: SequenceValue,
    index: AbstractValue,
    writes: list[WriteEvent],
) -> None:
    """Let the writes of `node` become out of place, if no other alias of an item exists."""
    items = state.trace.owned_items.get(sequence)
    if not items or node not in find_item_updates(state.frame.scope_node):
        return
    if any(item.storage.escape_reason for item in items) or _has_variable(state, sequence, items):
        return
    is_exact = sequence.exact and getattr(index, "exact", False)
    is_exact &= not state.approximated_loop_epoch
    for write in (write for write in writes if write.site.node is node):
        storage = write.tensor.storage
        if any(operand.storage.is_list_item and operand.base for operand in write.operands):
            continue  # it may overlap the target
        if not all(i.storage.is_known_tensor or _has_same_site(i.storage, storage) for i in items):
            continue
        write.escape_reason = None
        storage.unobserved_writes &= ~write.bit
        for item in () if is_exact else items:
            write.promotion = max(write.promotion, _bound_promotion(item, write.tensor))


def _bound_promotion(item: TensorValue, target: TensorValue) -> Promotion:
    """What `item` adds to the promotion of a write that was modeled with `target`."""
    if item.dtype is target.dtype:
        return Promotion.NONE
    is_default = item.dtype.name in (None, "float") and not item.dtype.is_cast
    return Promotion.POSSIBLE if is_default and item.autograd.node else Promotion.REACHED


def _has_same_site(first: Storage, second: Storage) -> bool:
    return bool(first.site and second.site and first.site.node is second.site.node)


def _is_new(state: InterpreterState, tensor: TensorValue) -> bool:
    storage = tensor.storage
    if storage.escape_reason or storage.is_list_item or storage.origin not in _NEW_ORIGINS:
        return False
    is_plain = not (tensor.may_be_noncontiguous or tensor.is_array or is_leaf(tensor.autograd))
    return is_plain and storage.created_at >= state.frame.started_at


def _has_variable(
    state: InterpreterState, sequence: SequenceValue, tensors: list[TensorValue]
) -> bool:
    """Whether a variable may refer to the memory of `tensors`, other than through `sequence`."""
    storages = {tensor.storage for tensor in tensors}
    frame: Frame | None = state.frame
    while frame:
        for value in (o for v in frame.scope.values() for _, o in state.get_options(v)):
            if isinstance(value, GeneratorValue | ContextManagerValue):
                return True  # its arguments are not visible
            reachable = () if value is sequence else get_reachable_tensors(value)
            if any(tensor.storage in storages for _, tensor in reachable):
                return True
        frame = frame.parent if frame.is_comprehension else None
    return False
