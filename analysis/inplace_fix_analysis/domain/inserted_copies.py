"""Checks that a copy which a fix inserted cannot be observed.

A write to one side of the copy is mirrored on the other, where a later read blocks the fix.
"""

import ast

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.domain.autograd_graph import get_grad_guard, is_leaf
from inplace_fix_analysis.domain.escape_analysis import track_write
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import Guard
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import AbstractValue, TensorValue
from inplace_fix_analysis.write_facts import Blocker, WriteKind

_GRAD_DISABLED = "gradient recording is off here, so a copy would lose its graph"
POSSIBLE_WRITE = "a possible write"  # the operation of unknown code, which a caller may supply


def check_copy_receiver(
    state: InterpreterState, site: EvaluationSite, receiver: AbstractValue
) -> None:
    """Check that `receiver` has the copy method that a fix inserted at `site`."""
    name = get_called_name(site.node) if isinstance(site.node, ast.Call) else ""
    if name == "functional_call":
        return
    for _, option in state.get_options(receiver):
        if not isinstance(option, TensorValue) or option.created_as_array != (name == "copy"):
            state.trace.copy_blockers[site.span] = Blocker.NOT_A_TENSOR
            continue
        guard = option.storage.tensor_guard
        if option.created_as_array or guard is None or guard & ~state.path:
            state.trace.copy_receivers.append((site, option))


def record_copy(
    state: InterpreterState, site: EvaluationSite, original: AbstractValue, copy: TensorValue
) -> None:
    """If a fix inserted the copy at `site`, link the storages of `original` and `copy`."""
    span = site.span
    if span not in state.policy.inserted_copies:
        return
    state.trace.copy_blockers.setdefault(span, None)
    for _, value in state.get_options(original):
        if not isinstance(value, TensorValue):
            continue
        if value.autograd.node and get_grad_guard(state) is None:
            state.trace.copy_blockers[span] = _GRAD_DISABLED
        if is_leaf(value.autograd):
            state.trace.leaf_copies.append((span, copy.storage))
        copy.storage.is_copy_of_expanded |= value.overlap_guard is not None
        is_packed = any(storage is value.storage for _, storage in state.trace.packing_copies)
        if is_packed or value.may_be_noncontiguous:
            state.trace.packing_copies.append((span, copy.storage))
        for first, second in ((value.storage, copy.storage), (copy.storage, value.storage)):
            first.inserted_copies = [*(first.inserted_copies or ()), (second, site)]


def mirror_write(state: InterpreterState, event: WriteEvent) -> None:
    """Track `event` as a write to each storage that inserted copies connect with its target."""
    target = event.tensor.storage
    visited = {target}
    pending = [(storage, site, site) for storage, site in target.inserted_copies or ()]
    while pending:
        storage, first_copy, last_copy = pending.pop()
        if storage in visited:
            continue
        visited.add(storage)
        # A copy of a union copies one option, so it does not connect the options to each other.
        neighbors = storage.inserted_copies or ()
        pending += [(other, first_copy, site) for other, site in neighbors if site is not last_copy]
        previous = state.trace.mirrored_writes.get(storage)
        if previous and previous.site is event.site and previous.copy_site is first_copy:
            previous.guard &= event.guard  # the same write, to another option of a union
            storage.unobserved_writes |= previous.bit
            continue
        tensor = event.tensor.create_view(None)
        tensor.storage, tensor.split_output, tensor.selections = storage, None, ()
        mirror = WriteEvent(
            event.site, WriteKind.OTHER, event.operation, tensor, event.guard, event.time, False
        )
        mirror.copy_site = first_copy
        track_write(state, mirror)
        state.trace.mirrored_writes[storage] = mirror


def record_possible_copy_write(
    state: InterpreterState, site: EvaluationSite, tensor: TensorValue, guard: Guard
) -> None:
    """Assume that the unknown code at `site` writes to `tensor`, one side of an inserted copy."""
    path, time = state.path | guard, state.advance_clock()
    mirror_write(
        state, WriteEvent(site, WriteKind.OTHER, POSSIBLE_WRITE, tensor, path, time, False)
    )
