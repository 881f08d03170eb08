"""Writes that a function transform or an indexing kernel rejects."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from inplace_fix_analysis.checks.registry import register_check
lazy from inplace_fix_analysis.checks.clone_sites import iterate_operands
lazy from inplace_fix_analysis.checks.context import CheckContext
lazy from inplace_fix_analysis.checks.locations import create_finding, create_location
lazy from inplace_fix_analysis.checks.path_feasibility import get_severity
lazy from inplace_fix_analysis.checks.transform_writes import (
    find_buffer_sites,
    is_unbatched,
)
lazy from inplace_fix_analysis.checks.unmodeled_uses import find_exposed_tensors
lazy from inplace_fix_analysis.domain.events import WriteEvent
lazy from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
lazy from inplace_fix_analysis.domain.storage import BOOL
lazy from inplace_fix_analysis.domain.values import AbstractValue, Scalar, TensorValue
lazy from inplace_fix_analysis.findings import CloneSite, Finding, Role
lazy from inplace_fix_analysis.rules import Rule
lazy from inplace_fix_analysis.source import Span
lazy from inplace_fix_analysis.write_facts import WriteKind

RULES = {
    "write-in-transform": (
        "a torch.func transform does not allow this write",
        "Under grad, vjp, jvp and the transforms built on them, PyTorch rejects a write to a "
        "tensor that the function captures, such as the statistics of a batch norm. Under vmap "
        "it rejects a write of a batched value into a tensor that is not batched.",
    )
}

_SCATTERING_METHODS = frozenset(
    {"scatter_", "scatter_add_", "scatter_reduce_", "index_add_", "index_copy_", "index_put_"}
)


@register_check
def check_rejected_writes(context: CheckContext) -> Iterator[Finding]:
    for write in context.state.trace.writes:
        if write.guard & UNCERTAIN or not write.tensor.storage.is_known_tensor:
            continue
        rejection = write.tensor.facts and write.tensor.facts.rejected_writes.get(write)
        overlap = _find_overlapping_operands(write)
        if not (rejection or overlap) or not context.state.conditions.is_feasible(write.guard):
            continue
        severity = get_severity(write.guard)
        if rejection:
            related = [create_location(Role.ORIGIN, *rejection)]
            copies = []
            if (site := write.tensor.storage.site) and is_unbatched(write):
                related.append(create_location(Role.ALIAS, site, "allocated here, without a batch"))
            else:
                has_only_statistics = _writes_only_statistics(context)
                sites = find_buffer_sites(write, rejection[0])
                copies = [replace(s, has_only_statistics=has_only_statistics) for s in sites]
            yield create_finding(Rule.WRITE_IN_TRANSFORM, severity, write, related, None, copies)
        else:
            spans = [Span.from_node(write.site.frame.module.path, node) for node in overlap]
            note = "the memory being written"
            related = [create_location(Role.ALIAS, write.site, note, span) for span in spans]
            copies = [CloneSite(span) for span in spans]
            yield create_finding(Rule.OVERLAPPING_WRITE, severity, write, related, None, copies)


def _writes_only_statistics(context: CheckContext) -> bool:
    """Whether the entry point is a script, in which transforms reject only batch norms.

    Unmodeled code must have no access to their statistics.
    """
    state = context.state
    rejected = (
        w for w in state.trace.writes if w.tensor.facts and w in w.tensor.facts.rejected_writes
    )
    values = [value for value, _ in state.trace.exposed_values]
    exposed = {tensor.storage for tensor in find_exposed_tensors(state, values)}
    return not context.entry.name and all(
        write.operation == "a batch norm" and write.tensor.storage not in exposed
        for write in rejected
    )


def _find_overlapping_operands(write: WriteEvent) -> list[ast.expr]:
    """The indices and source of a scattering write that PyTorch detects to overlap its target."""
    target, is_index = write.tensor, write.kind is WriteKind.INDEX
    if target.is_array or not (is_index or write.operation in _SCATTERING_METHODS):
        return []
    operands = list(iterate_operands(write.site))[1:]
    if is_index:
        index, source = operands[0][1] if operands else None, write.operand_value
        if not isinstance(index, TensorValue) or not (index.dtype is BOOL or _has_axis(index)):
            return []
        is_vector = isinstance(source, TensorValue) and source.shape.rank != 0
        if index.dtype is BOOL and (isinstance(source, Scalar) or not is_vector):
            return []  # PyTorch uses `masked_fill_`
        if isinstance(write.site.node, ast.AugAssign):
            operands = operands[:1]  # the source is combined into a new tensor first
    return [node for node, value in operands if value is target or _is_dense_part(value, target)]


def _has_axis(tensor: TensorValue) -> bool:
    return bool(tensor.shape.rank) or _is_dense_part(tensor, tensor.base)


def _is_dense_part(value: AbstractValue, tensor: TensorValue | None) -> bool:
    """Whether `value` is `tensor[a:b]`. PyTorch does not detect the overlap of a view with gaps."""
    if not (isinstance(value, TensorValue) and value.view_site and tensor):
        return False
    if value.base is not tensor or tensor.may_be_noncontiguous:
        return False
    match value.view_site.node:
        case ast.Subscript(slice=ast.Slice(step=None)):
            return True
    return False
